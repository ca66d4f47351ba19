# Applying batches to a live target: their plans, other writers, and bad rows across a crash.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $target = start_target(conf => <<~'CONF');
	shared_preload_libraries = 'bulkload, auto_explain'
	bulkload.checkpoint_size = 64kB
	autovacuum = off
	CONF
my $pair = Bulkload::Pair->new(
	start_source(), $target,
	source_sql => <<~'SQL',
		CREATE TABLE t (id int PRIMARY KEY, v text);
		INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 6000) AS i
		SQL
	target_sql => <<~'SQL');
	-- A row waits here until the table "gate" lets it pass.
	CREATE TABLE gate (id int);
	CREATE FUNCTION pass_gate(row_id int) RETURNS boolean LANGUAGE plpgsql AS $$
	BEGIN
	    WHILE EXISTS (SELECT FROM public.gate WHERE id = row_id) LOOP
	        PERFORM pg_sleep(0.02);
	    END LOOP;
	    RETURN true;
	END $$
	SQL
my $rows = 6000;

sub wait_at_gate
{
	return $pair->wait_until(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
}

# At most how many rows a job's statements have read from the target, and how many statements.
sub scanned
{
	my (@arguments) = @_;
	my $offset = -s $target->logfile;
	my $total = 0;

	$pair->load('legacy.t', @arguments);
	my $log = slurp_file($target->logfile, $offset);
	my @plans = grep { /^\s*Query Text: (?:MERGE INTO|DELETE FROM) public\.big/ } split /plan:\n/, $log;

	# Each loop of a scan without an index condition reads a whole table, whatever it returns.
	for my $plan (map { s/^\S.*//msr } @plans)
	{
		while ($plan =~ /(Seq )?Scan .*on (?:big|part\d)\b.*actual rows=[\d.]+ loops=(\d+)/g)
		{
			$total += $2 * ($1 ? 20_000 : 1);
		}
	}
	return ($total, scalar @plans);
}

my $database = $pair->name;
$pair->on_target(<<~"SQL");
	ALTER DATABASE $database SET auto_explain.log_min_duration = 0;
	ALTER DATABASE $database SET auto_explain.log_analyze = on;
	ALTER DATABASE $database SET auto_explain.log_timing = off;
	SQL

my $keyed = 'CREATE TABLE big (id int PRIMARY KEY, v text)';
my $unkeyed = 'CREATE TABLE big (id int, v text)';
my $fill = q{INSERT INTO big SELECT generate_series(3001, 23000), 'old'};
my @shapes = (
	[ 'a full table', 1, "$keyed; $fill; ANALYZE big" ],
	[ 'a table that was empty when analyzed', 1, "$keyed; VACUUM ANALYZE big" ],
	[ 'a table of two rows', 1, "$keyed; INSERT INTO big VALUES (-1), (0); VACUUM ANALYZE big" ],
	[ 'no index', 0, "$unkeyed; $fill" ],
	[ 'no index and no rows', 0, "$unkeyed; VACUUM ANALYZE big" ],
	[ 'only a partial index', 0, "$unkeyed; CREATE INDEX ON big (id) WHERE id < 0; $fill" ],
	[ 'an empty partition', 1, <<~"SQL" ]);
		$keyed PARTITION BY RANGE (id);
		CREATE TABLE part1 PARTITION OF big FOR VALUES FROM (0) TO (3001);
		CREATE TABLE part2 PARTITION OF big DEFAULT;
		$fill; VACUUM ANALYZE big
		SQL

for my $shape (@shapes)
{
	my ($name, $has_index, $sql) = @$shape;

	$pair->on_target("DROP TABLE IF EXISTS big; $sql");
	for my $mode (qw(upsert delete))
	{
		my ($read, $statements) = scanned("mode => '$mode'", q{target => 'big'}, q{key => '{id}'});

		# The planner may prefer a scan where that costs no more than a few dozen rows for each lookup.
		cmp_ok($read, '<', 60 * $rows, "$mode, $name: the work is linear");
		is($statements > 1 ? 1 : 0, $has_index, "$mode, $name: batches only with an index") if $mode eq 'upsert';
	}
}
$pair->on_target("ALTER DATABASE $database RESET ALL");

# While the upsert is under way, another session inserts, changes and deletes rows that it will meet.
for my $trigger ('', 'CREATE TRIGGER once AFTER INSERT ON t EXECUTE FUNCTION nothing()')
{
	my $how = $trigger ? 'one statement' : 'batches';

	$pair->on_target(<<~"SQL");
		DROP TABLE IF EXISTS t;
		CREATE OR REPLACE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v = 'theirs' OR pass_gate(id)));
		INSERT INTO t VALUES (3, 'theirs'), (4, 'theirs');
		INSERT INTO gate VALUES (1);
		$trigger
		SQL
	my $job = $pair->start('legacy.t', q{mode => 'upsert'}, 'workers => 1', q{filter => 'id <= 4'});
	wait_at_gate();
	$pair->on_target(<<~'SQL');
		INSERT INTO t VALUES (2, 'theirs');
		UPDATE t SET v = 'theirs' WHERE id = 3;
		DELETE FROM t WHERE id = 4;
		DELETE FROM gate
		SQL
	$pair->wait_for_state($job, 'complete');
	$pair->same_rows_ok('(SELECT * FROM t WHERE id <= 4)', "$how: the upsert has the last word");
	is($pair->on_target("SELECT rows_inserted, rows_updated FROM bulkload.tables WHERE job_id = $job"),
		'2|2', "$how: and counts what it did");
}

# Two batches take the same two locks in opposite orders, each waiting for the other's first.
$pair->on_target(<<~'SQL');
	DROP TABLE t;
	CREATE TABLE t (id int PRIMARY KEY, v text);
	CREATE FUNCTION cross_locks() RETURNS trigger LANGUAGE plpgsql SET deadlock_timeout = '50ms' AS $$
	BEGIN
	    PERFORM pg_advisory_xact_lock(NEW.id), pass_gate(0), pg_advisory_xact_lock(6001 - NEW.id);
	    RETURN NEW;
	END $$;
	CREATE TRIGGER cross_locks BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id IN (1, 6000))
	    EXECUTE FUNCTION cross_locks();
	INSERT INTO gate VALUES (0)
	SQL
my $crossed = $pair->start('legacy.t', q{mode => 'append'}, 'workers => 2', 'max_errors => 9');
$pair->wait_until(q{SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
$pair->on_target('DELETE FROM gate');
$pair->wait_for_state($crossed, 'complete');
like($pair->on_target("SELECT message FROM bulkload.events WHERE job_id = $crossed AND kind = 'retry'"),
	qr/deadlock detected/, 'a batch that loses a deadlock runs again');
$pair->same_rows_ok('t', 'and no row is blamed for it');

SKIP:
{
	skip 'WHEN NOT MATCHED BY SOURCE needs PostgreSQL 17', 3
	  if $pair->on_target('SHOW server_version_num') < 170_000;
	my @sync = (q{mode => 'merge'}, q{merge_clauses => 'WHEN NOT MATCHED BY SOURCE THEN DELETE'});

	$pair->on_target('INSERT INTO t VALUES (0)');
	$pair->load('legacy.t', @sync);
	$pair->same_rows_ok('t', 'BY SOURCE sees the whole source');

	$pair->on_target('ALTER FOREIGN TABLE legacy.t ALTER v TYPE int');
	like(
		$pair->load_error('legacy.t', @sync, 'max_errors => 9', q{filter => 'id = 1'}),
		qr/WHEN NOT MATCHED BY SOURCE needs every row/,
		'and takes no bad row for a deleted one');
	is($pair->on_target('SELECT count(*) FROM t'), $rows, 'so nothing is deleted');
	$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});
	$pair->import_schema;
}

# Bad rows before the crash, in the batch that it interrupts, and after it.
for my $mode (qw(copy append))
{
	$pair->on_target(<<~'SQL');
		DROP TABLE t;
		CREATE TABLE t (id int PRIMARY KEY CHECK (id % 100 <> 0), v text CHECK (pass_gate(id)));
		INSERT INTO gate VALUES (3101)
		SQL
	my $job = $pair->start('legacy.t', "mode => '$mode'", 'workers => 1', 'max_errors => 50', 'segment_rows => 1000');
	wait_at_gate();
	$pair->on_target('CREATE TABLE flushed (); DROP TABLE flushed');
	cmp_ok($pair->on_target("SELECT count(*) FROM bulkload.rejects WHERE job_id = $job"),
		'>', 0, "$mode: some rows are set aside before the crash");
	$target->stop('immediate');
	$target->start;
	$pair->on_target('DELETE FROM gate');

	$pair->wait_for_state($job, 'failed');
	$pair->on_target("SELECT bulkload_alter($job, max_errors => 60), bulkload_resume($job)");
	$pair->wait_for_state($job, 'complete');
	is( $pair->on_target(
			"SELECT count(*), count(DISTINCT row_data -> 'id') FROM bulkload.rejects WHERE job_id = $job"),
		'60|60',
		"$mode: each bad row is set aside once, across a crash and a resume");
	$pair->same_rows_ok('(SELECT * FROM t WHERE id % 100 <> 0)', "$mode: and each good one is loaded");
	is($pair->on_target("SELECT rows_inserted FROM bulkload.tables WHERE job_id = $job"), 5940, "$mode: and counted");
}

done_testing();
