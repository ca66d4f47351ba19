# The cut-over takes the source's positions of sequences, and the call says where it could not.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $pair = Bulkload::Pair->new(
	start_source(conf => 'wal_level = logical'), start_target(),
	schema => 'CREATE TABLE t (id serial PRIMARY KEY)',
	source_sql => <<~'SQL');
		INSERT INTO t SELECT FROM generate_series(1, 10);
		DELETE FROM t WHERE id > 5;
		CREATE ROLE reader LOGIN REPLICATION;
		GRANT SELECT ON t TO reader;
		CREATE PUBLICATION shop FOR TABLE t;
		SQL

$pair->on_target(q{ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user 'reader')});
my (undef, undef, $messages) = $pair->target->psql($pair->name,
	q{CALL bulkload_wait(bulkload_start('legacy.t', follow => true, publication => 'shop'))});
my ($grant) = $messages =~ /run on the source: (.*)/;

is($grant, 'GRANT SELECT ON SEQUENCE public.t_id_seq TO reader;', 'the call names a sequence that it cannot read');
$pair->on_source($grant);
$pair->on_target('CALL bulkload_finish(1)');
is($pair->on_target(q{SELECT nextval('t_id_seq')}), 11, 'with that grant, no deleted id is given out again');

done_testing();
