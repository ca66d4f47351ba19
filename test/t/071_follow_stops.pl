# What following refuses at the call, what stops it later, and how it goes on.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Follow;
use Bulkload::Test;

my $source = start_source(conf => 'wal_level = replica');
my $target = start_target(conf => 'bulkload.wal_alert_size = 1MB');
my $pair = Bulkload::Pair->new(
	$source, $target,
	schema => 'CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE keyless (v int)',
	source_sql => <<~'SQL');
		INSERT INTO t SELECT g, g FROM generate_series(1, 1000) g;
		CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
		CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
		CREATE VIEW seen AS TABLE t;
		CREATE ROLE reader LOGIN;
		GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
		SQL

sub refused_ok
{
	my ($pattern, $table, @arguments) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($pair->load_error("legacy.$table", 'follow => true', @arguments), $pattern, "refused: $pattern");
}

sub map_to
{
	my ($role) = @_;
	return $pair->on_target("ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user $role)");
}

refused_ok(qr/ALTER SYSTEM SET wal_level = logical/, 't');
$source->append_conf('postgresql.conf', 'wal_level = logical');
$source->restart;

refused_ok(qr/ALTER TABLE public.keyless REPLICA IDENTITY FULL/, 'keyless');
refused_ok(qr/generated column "twice"/, 'computed');
refused_ok(qr/is not a logged table/, $_) for qw(scratch seen);
refused_ok(qr/mode append/, 't', q{mode => 'append'});
refused_ok(qr/max_rows/, 't', 'max_rows => 5');
refused_ok(qr/through its wrapper/, 't', q{transport => 'fdw'});
refused_ok(qr/publication "nope" does not exist/, 't', q{publication => 'nope'});
like($pair->load_error('legacy.t', q{publication => 'p'}), qr/needs follow => true/, 'a publication needs follow');

map_to(q{'reader'});
refused_ok(qr/ALTER ROLE reader REPLICATION/, 't');
$pair->on_source('ALTER ROLE reader REPLICATION');
refused_ok(qr/GRANT CREATE ON DATABASE/, 't');
$pair->on_source(q{CREATE PUBLICATION p WITH (publish = 'insert')});
refused_ok(qr/ALTER PUBLICATION p SET/, 't', q{publication => 'p'});
$pair->on_source(q{ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')});
refused_ok(qr/ALTER PUBLICATION p ADD TABLE public.t/, 't', q{publication => 'p'});
$pair->on_source('DROP PUBLICATION p');
map_to(q{:'USER'});

$pair->on_target(q{BEGIN; SELECT bulkload_start('legacy.t', follow => true); ROLLBACK});
nothing_left_ok($pair, 'a refusal or a dry run');

# Creating the slot waits for open transactions.
my $writer = $source->background_psql($pair->name);
my $pid = $writer->query_safe('BEGIN; INSERT INTO keyless VALUES (1); SELECT pg_backend_pid()');
my $job = $pair->start('legacy.t', 'follow => true');
$pair->wait_until("SELECT bool_or(activity LIKE '%open transaction of process $pid%') FROM bulkload.workers");
$pair->on_target("SELECT bulkload_cancel($job)");
nothing_left_ok($pair, 'cancelling that wait');
$writer->quit;

# The snapshot is replaced during the load, with changes before and after.
$job = $pair->start('legacy.t', 'follow => true', q{max_rate => '8kB'}, 'segment_rows => 200', 'workers => 1');
$pair->wait_until("SELECT count(*) > 0 FROM bulkload.segments WHERE job_id = $job AND state = 'complete'");
$pair->on_source('UPDATE t SET v = -v WHERE id % 500 = 0; INSERT INTO t VALUES (1001, 1)');
$pair->on_target(q{SELECT pg_terminate_backend(pid) FROM bulkload.workers WHERE role = 'leader'});
$pair->wait_until("SELECT count(*) = 1 FROM bulkload.events WHERE job_id = $job AND kind = 'snapshot_lost'");
$pair->on_source('INSERT INTO t VALUES (1002, 1); DELETE FROM t WHERE id = 1001');
$pair->on_target("SELECT bulkload_alter($job, max_rate => '0', workers => 2)");
$pair->on_target("CALL bulkload_wait($job)");
await_caught_up($pair, $job);
$pair->same_rows_ok('t', 'the stream meets a snapshot that was replaced');

my $marker = 2000;

# The change comes between two transactions that are fine, and all three are in one batch.
sub stops_ok
{
	my ($change, $pattern, $mend) = @_;
	my ($before, $after) = ($marker++, $marker++);

	$pair->on_target("SELECT bulkload_pause($job)");
	$pair->on_source("INSERT INTO t VALUES ($before); $change; INSERT INTO t VALUES ($after)");
	$pair->on_target("SELECT bulkload_resume($job)");
	$pair->wait_for_state($job, 'failed');

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	like($pair->error_of("CALL bulkload_wait($job)"), $pattern, "stops at: $change");
	is($pair->on_target("SELECT id FROM t WHERE id IN ($before, $after)"), $before, 'just before that transaction');
	$pair->on_target("$mend; SELECT bulkload_resume($job)");
	await_caught_up($pair, $job);
	$pair->same_rows_ok('t', 'and goes on once the target is mended');
	return;
}

$pair->on_target('DELETE FROM t WHERE id = 5');
stops_ok('UPDATE t SET v = 0 WHERE id IN (4, 5)', qr/row to update is missing.*\(id\)=\(5\).*Insert the row/s, 'INSERT INTO t VALUES (5)');
$pair->on_target('INSERT INTO t VALUES (3000)');
stops_ok('INSERT INTO t VALUES (3000, 1)', qr/duplicate key/, 'DELETE FROM t WHERE id = 3000');
stops_ok('ALTER TABLE t ADD w text', qr/column "w" was added on the source/, 'ALTER TABLE t ADD w text');
stops_ok('DROP VIEW seen; ALTER TABLE t ALTER v TYPE bigint', qr/column "v" was given another type/, 'ALTER TABLE t ALTER v TYPE bigint');
stops_ok('ALTER TABLE t DROP v', qr/column "v" was dropped/, 'ALTER TABLE t DROP v');

$pair->on_target("SELECT bulkload_pause($job)");
$pair->on_source('INSERT INTO keyless SELECT generate_series(1, 50000)');
$target->reload;
$pair->wait_until("SELECT count(*) = 1 FROM bulkload.events WHERE job_id = $job AND kind = 'intervention_needed' AND message LIKE '%MB of WAL%'");
pass('a paused job that holds back WAL raises an alert');

$pair->on_source('SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) FROM pg_replication_slots');
$pair->on_target("SELECT bulkload_resume($job)");
like($pair->error_of("CALL bulkload_wait($job)"), qr/no longer has the changes/, 'a slot that has moved on stops the job');
$pair->on_source('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
$pair->on_target("SELECT bulkload_resume($job)");
like($pair->error_of("CALL bulkload_wait($job)"), qr/is gone from the source.*restart => true/s, 'so does a lost one');

$pair->import_schema;
$job = $pair->load('legacy.t', q{mode => 'replace'}, 'follow => true', 'restart => true');
is($pair->on_source('SELECT count(*) FROM pg_publication'), 1, "restart removes the old job's publication");

$source->stop('immediate');
my (undef, undef, $warning) = $target->psql($pair->name, "SELECT bulkload_cancel($job)");
$source->start;
my ($remedy) = $warning =~ /On the source, run: (.*)/;
like($warning, qr/is left on the source/, 'cancelling while the source is away says what is left');
$pair->on_source($remedy);
nothing_left_ok($pair, 'its advice');

done_testing();
