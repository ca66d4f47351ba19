# Each column of each view tells the truth, at known points in the life of a job.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.max_workers = 1");
my $pair = gated_pair(
	$source, $target,
	gate_at => 2500,
	schema => 'CREATE TABLE small (id int PRIMARY KEY, v text);',
	source_sql => q{INSERT INTO small VALUES (1, 'kept'), (2, 'new'), (3, 'bad'), (4, 'gone');
		CREATE TABLE doomed (id int)},
	target_sql => q{INSERT INTO small VALUES (1, 'old'), (4, 'old'); ALTER TABLE small ADD CHECK (v <> 'bad')});

sub shows_ok
{
	my ($query, $expected, $test_name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($pair->on_target($query), $expected, $test_name);
}

sub kinds_of
{
	my ($job) = @_;
	return $pair->on_target("SELECT string_agg(kind, ' ' ORDER BY event_id) FROM bulkload.events WHERE job_id = $job");
}

shows_ok(<<~'SQL', "1\n1|queued||copy|[....................]|0.0|0|||snapshot|||", 'a job that has not begun');
	BEGIN;
	SELECT bulkload_start('legacy.t', workers => 3, split => 'key', boundaries => '{1001}', follow => true);
	SELECT job_id, state, phase, mode, progress, percent, rows_loaded, rows_per_sec, eta, consistency,
	       started_at, finished_at, error FROM bulkload.jobs;
	COMMIT
	SQL

await_gate($pair);
shows_ok(<<~'SQL', 'running|reading|t|t|t|t|t|t', 'one that is reading');
	SELECT state, phase, percent BETWEEN 30 AND 80, progress ~ '^\[#+\.+\]$', rows_loaded BETWEEN 1000 AND 2499,
	       rows_per_sec > 0, eta >= '0', started_at < now() AND finished_at IS NULL FROM bulkload.jobs
	SQL
shows_ok(<<~'SQL', "1|1|legacy.t|t|t|complete|1|t|t|\n1|2|legacy.t|t|f|running|1|f|t|", 'its segments');
	SELECT job_id, segment_id, source, target, predicate ~ '< .?1001', state, attempts,
	       checkpoint ~ '^(\d+) of \1 batches$', rows_loaded BETWEEN 1000 AND 1499, error
	FROM bulkload.segments ORDER BY segment_id
	SQL
my $processes = "leader|1|||reading|f|f|t|bulkload leader\nworker|1|t|2|reading legacy.t|t|t|t|bulkload worker";
shows_ok(<<~'SQL', $processes, 'its processes, as many as bulkload.max_workers allows');
	SELECT role, job_id, target, segment_id, activity, query ~ '^COPY', rows_loaded >= 1000,
	       heartbeat_at < clock_timestamp(), (SELECT backend_type FROM pg_stat_get_activity(pid))
	FROM bulkload.workers ORDER BY role
	SQL

open_gates($pair);
$pair->wait_for_state(1, 'following');
my $before = $pair->on_source('SELECT pg_current_wal_lsn()');
$pair->on_source('DELETE FROM t WHERE id = 1');
$pair->wait_until(q{SELECT last_operation IS NOT NULL AND lag = '0' FROM bulkload.streams});
my $slot = $pair->on_source('SELECT slot_name FROM pg_replication_slots');
shows_ok(<<~"SQL", "1|$slot|t|t|t|DELETE public.t", 'one that follows');
	SELECT job_id, slot_name, applied_lsn > '$before', lag_bytes < 1000000,
	       last_commit_at BETWEEN now() - interval '10 min' AND now(), last_operation
	FROM bulkload.streams
	SQL

# With its source down, the job cannot remove its slot.
$pair->on_target('SELECT bulkload_pause(1)');
$source->stop;
$pair->on_target('SELECT bulkload_cancel(1)');
$source->start;
is(kinds_of(1), 'job_following job_paused job_cancelled slot_left', 'the events of its life');
$pair->on_source(
	$pair->on_target(q{SELECT substring(detail FROM 'run: (.*)') FROM bulkload.events WHERE kind = 'slot_left'}));
is($pair->on_source('TABLE pg_replication_slots; TABLE pg_publication'), '', 'the last says how to clean up');

$pair->load('legacy.small', q{mode => 'merge', max_errors => 1, transport => 'fdw'}, <<~'SQL');
	merge_clauses => $$WHEN MATCHED AND s.v = 'gone' THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v
	                   WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)$$
	SQL
shows_ok(<<~'SQL', 'complete||merge|[####################]|100.0|3||per segment|t', 'a complete job');
	SELECT state, phase, mode, progress, percent, rows_loaded, eta, consistency, started_at < finished_at
	FROM bulkload.jobs WHERE job_id = 2
	SQL
shows_ok(<<~'SQL', '2|legacy.small|small|complete|complete|staged|fdw|t|t|3|1|1|1|1|t|', 'its table');
	SELECT job_id, source, target, state, step, protocol, transport,
	       reason ~ ('\. ' || split || ': '), reason ~ '^staged: .*fdw: ',
	       rows_loaded, rows_rejected, rows_inserted, rows_updated, rows_deleted, bytes_read > 0, error
	FROM bulkload.tables WHERE job_id = 2
	SQL
shows_ok(
	'SELECT job_id, target, sqlstate, message ~ $$small_v_check$$, detail, row_data FROM bulkload.rejects',
	'2|small|23514|t|Failing row contains (3, bad).|{"v": "bad", "id": 3}', 'its rejected row');
shows_ok(<<~'SQL', '2|t|job_complete|1 inserted, 1 updated, 1 deleted; 1 set aside|', 'its summary');
	SELECT job_id, at BETWEEN now() - interval '10 min' AND now(), kind, substring(message FROM 'rows/s. (.*aside)'), detail
	FROM bulkload.events ORDER BY event_id DESC LIMIT 1
	SQL

like($pair->load_error('legacy.small, legacy.doomed', q{mode => 'replace'}), qr/job 3 failed/, 'a job fails');
like(
	$pair->on_target("SELECT state, error FROM bulkload.$_ WHERE job_id = 3 AND error IS NOT NULL"),
	qr/^failed\|could not load public.small: .*small_v_check.*\(3, bad\)\.$/, "$_ has the cause"
) for qw(jobs tables segments);
$pair->on_target('DROP FOREIGN TABLE legacy.doomed');
is(kinds_of(3), 'segment_failed job_failed table_failed', 'and so have its events');
$pair->on_target('SELECT bulkload_cancel(3)');
shows_ok('SELECT DISTINCT state FROM bulkload.tables WHERE job_id = 3', 'cancelled', 'until it is cancelled');

done_testing();
