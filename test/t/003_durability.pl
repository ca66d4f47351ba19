# Loaded rows are sound, and are there after a crash and on a standby, on every WAL level.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my @tables = qw(lineitem accounts events documents);
my $source = start_source();
my $target = start_target(conf => 'bulkload.checkpoint_size = 256kB');

# The benchmark's tables, in small.
my $pair = Bulkload::Pair->new(
	$source, $target,
	source_sql => "\\set scale 0.002\n" . slurp_file('test/bench/tables.sql') . <<~'SQL');
		ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
		ALTER TABLE accounts ADD PRIMARY KEY (aid);
		ALTER TABLE events ADD PRIMARY KEY (id);
		ALTER TABLE documents ADD PRIMARY KEY (id);
		SQL

sub all_there_ok
{
	my ($when) = @_;

	$pair->same_rows_ok($_, "$_ is identical $when") for @tables;
	$pair->sound_ok(undef, "all are sound $when");
	is($pair->on_target(<<~'SQL'), 't', "every page is frozen $when");
		CREATE EXTENSION IF NOT EXISTS pg_visibility;
		SELECT bool_and(all_visible AND all_frozen) FROM pg_visibility_map('lineitem')
		SQL
	return;
}

sub crash
{
	$target->stop('immediate');
	$target->start;
	return;
}

$target->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($target, 'base', has_streaming => 1);
$standby->start;

$pair->load('legacy.*', 'workers => 2');
crash();
all_there_ok('after an immediate stop');

my $job = $pair->load('legacy.*', q{mode => 'replace'});
$target->wait_for_catchup($standby);
is($standby->safe_psql($pair->name, "SELECT count(*) FROM bulkload_verify($job) WHERE matches"),
	4, 'the standby has the rows');
is($standby->safe_psql($pair->name, 'SET enable_seqscan = off; SELECT count(*) FROM accounts WHERE aid > 0'),
	20000, 'and the indexes');
is($standby->safe_psql($pair->name, "SELECT state FROM bulkload.jobs WHERE job_id = $job"),
	'complete', 'its views work');
like(($standby->psql($pair->name, q{SELECT bulkload_start('legacy.*')}))[2],
	qr/loads cannot run on a standby/, 'it refuses to load');

$standby->promote;
is( $standby->safe_psql($pair->name, <<~'SQL'), 120, 'until it is promoted');
	CALL bulkload_wait(bulkload_start('legacy.documents', target => 'again'));
	SELECT count(*) FROM again JOIN documents USING (id, body)
	SQL
$standby->stop;
$standby->command_ok([ 'pg_checksums', '--check', '-D', $standby->data_dir ], 'its checksums hold');

$target->append_conf('postgresql.conf', "wal_level = minimal\nmax_wal_senders = 0\nwal_skip_threshold = 0");
$target->restart;
$pair->on_source('UPDATE accounts SET abalance = aid');
$pair->load('legacy.*', q{mode => 'replace'}, 'workers => 2');
crash();
all_there_ok('under wal_level = minimal');
$target->stop;
$target->command_ok([ 'pg_checksums', '--check', '-D', $target->data_dir ], 'the checksums hold');

done_testing();
