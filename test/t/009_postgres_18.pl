# The kinds of column and constraint that PostgreSQL 18 added.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Follow qw(followed_ok);
use Bulkload::Test;

my ($major) = (run_command([ 'pg_config', '--version' ]))[0] =~ /(\d+)/;
plan skip_all => 'these need PostgreSQL 18' if $major < 18;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => 'bulkload.trusted_servers = old');
my $unvalidated = 'ALTER TABLE loose ADD NOT NULL v NOT VALID';
my $pair = Bulkload::Pair->new(
	$source, $target,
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
like($pair->on_target('SELECT detail FROM bulkload.events'), qr/not carried over: NOT NULL constraints/, 'and says so');

$pair->on_source(q{INSERT INTO stay VALUES ('[1,2)', '[15,25)'); UPDATE loose SET id = 5, v = 5 WHERE id = 2});
like(
	$pair->load_error('legacy.room, legacy.stay', q{mode => 'replace'}),
	qr/would violate foreign key.*\[15,25\)/s,
	'a period that is covered only in part breaks its key');
like($pair->load_error('legacy.loose', q{mode => 'replace'}), qr/violates check constraint/, 'a check on a virtual column holds');

$pair->on_source(q{ALTER TABLE room DROP CONSTRAINT room_pkey; INSERT INTO room VALUES ('[1,2)', '[9,11)')});
$pair->on_target('CREATE TABLE crowded (LIKE room INCLUDING INDEXES)');
like($pair->load_error('legacy.room', q{target => 'crowded'}), qr/conflicts with key/, 'periods must not overlap');

$pair = Bulkload::Pair->new(
	$source, $target,
	native => 1,
	source_sql => <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL,
			n int, named int, own int, loose int);
		INSERT INTO t (id, n, named, own, loose) SELECT i, i, i, i, i FROM generate_series(1, 10) AS i;
		SQL

sub make_target
{
	my ($persistence) = @_;

	return $pair->on_target(<<~"SQL");
		DROP TABLE IF EXISTS t;
		CREATE $persistence TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL NOT NULL,
			n int, named int CONSTRAINT its_name NOT NULL, own int NOT NULL NO INHERIT, loose int);
		ALTER TABLE t ADD NOT NULL loose NOT VALID;
		SQL
}

sub not_null_holds
{
	my ($mode, $persistence) = @_;
	my @load = ('legacy.t', "mode => '$mode'", 'restart => true');

	for my $transport (qw(native binary text fdw))
	{
		make_target($persistence);
		$pair->load(@load, "transport => '$transport'");
		$pair->same_rows_ok('t', $transport);
	}
	$pair->on_source('UPDATE t SET n = nullif(n, 1), named = nullif(named, 2), own = nullif(own, 3)');
	make_target($persistence);
	my $job = $pair->load(@load, 'max_errors => 3');
	is( $pair->on_target(<<~"SQL"), 'twice named own', 'each kind of constraint rejects its row');
		SELECT string_agg(substring(message FROM 'column "(\\w+)"'), ' ' ORDER BY row_data ->> 'id')
		FROM bulkload.rejects WHERE job_id = $job
		SQL
	$pair->on_source('UPDATE t SET n = id, named = id, own = id');
	return;
}

subtest 'direct' => \&not_null_holds, 'copy', '';
subtest 'staged' => \&not_null_holds, 'copy', 'UNLOGGED';
subtest $_ => \&not_null_holds, $_, '' for qw(append upsert);

subtest 'NULLs that the foreign table rules out' => sub {
	$pair->on_source('UPDATE t SET loose = NULL WHERE id = 5; ALTER TABLE t ADD NOT NULL loose NOT VALID');
	$pair->import_schema;
	make_target('');
	for my $transport (qw(binary fdw))
	{
		for my $split (q{'{loose}', boundaries => '{3}'}, q{'{id,loose}', boundaries => '{{3,3}}'})
		{
			$pair->load('legacy.t', q{mode => 'replace'}, "transport => '$transport'", "split_columns => $split");
			$pair->same_rows_ok('t', "are loaded once by $transport, split on $split");
		}
	}
};

subtest 'following' => sub {
	like($pair->load_error('legacy.t', q{target => 'created'}, 'follow => true'),
		qr/generated/, 'a virtual column is not streamed');
	my $job = $pair->load('legacy.t', q{mode => 'replace'}, 'follow => true');
	followed_ok($pair, $job, 'but the target can compute it', 'UPDATE t SET n = -n WHERE id < 5', 't');
};

done_testing();
