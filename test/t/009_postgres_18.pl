# The kinds of column and constraint that PostgreSQL 18 added.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my ($major) = (run_command([ 'pg_config', '--version' ]))[0] =~ /(\d+)/;
plan skip_all => 'these need PostgreSQL 18' if $major < 18;

my $unvalidated = 'ALTER TABLE loose ADD NOT NULL v NOT VALID';
my $pair = Bulkload::Pair->new(
	start_source(), start_target(),
	schema => <<~'SQL',
		CREATE TABLE loose (id int, v int, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
		CREATE TABLE room (id int4range, open int4range, PRIMARY KEY (id, open WITHOUT OVERLAPS));
		CREATE TABLE stay (room int4range, during int4range);
		SQL
	source_sql => <<~"SQL",
		INSERT INTO loose VALUES (1, NULL), (2, 2);
		INSERT INTO room VALUES ('[1,2)', '[0,10)'), ('[1,2)', '[10,20)');
		INSERT INTO stay VALUES ('[1,2)', '[5,15)');
		$unvalidated;
		SQL
	target_sql => <<~"SQL");
		ALTER TABLE stay ADD FOREIGN KEY (room, PERIOD during) REFERENCES room;
		ALTER TABLE loose ADD CHECK (twice < 10), ADD CHECK (id < 0) NOT ENFORCED;
		$unvalidated;
		SQL

$pair->load('legacy.*');
$pair->same_rows_ok('loose', 'constraints that are not valid or not enforced reject nothing');
$pair->same_rows_ok('stay', 'several rows may cover a period between them');

$pair->load('legacy.loose', q{target => 'created'});
is($pair->on_target('SELECT * FROM created ORDER BY id'), "1||2\n2|2|4", 'a created target takes the NULLs too');

$pair->on_source(q{INSERT INTO stay VALUES ('[1,2)', '[15,25)'); UPDATE loose SET id = 5, v = 5 WHERE id = 2});
like(
	$pair->load_error('legacy.room, legacy.stay', q{mode => 'replace'}),
	qr/would violate foreign key.*\[15,25\)/s,
	'a period that is covered only in part breaks its key');
like($pair->load_error('legacy.loose', q{mode => 'replace'}), qr/violates check constraint/, 'a check on a virtual column holds');

$pair->on_source(q{ALTER TABLE room DROP CONSTRAINT room_pkey; INSERT INTO room VALUES ('[1,2)', '[9,11)')});
$pair->on_target('CREATE TABLE crowded (LIKE room INCLUDING INDEXES)');
like($pair->load_error('legacy.room', q{target => 'crowded'}), qr/conflicts with key/, 'periods must not overlap');

done_testing();
