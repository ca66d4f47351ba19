# Loads into Citus end exact through crashes of the coordinator and of a worker.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Citus;
use Bulkload::Follow qw(await_caught_up);
use Bulkload::Shards;
use Bulkload::Trouble;

my $columns = '(id int PRIMARY KEY, v text)';
my ($pair, @workers) = citus_pair(source_sql => "CREATE TABLE gone $columns");
my $target = $pair->target;
my $merge = q{merge_clauses => 'WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)'};

# Waiting for a standby that does not exist stops a commit between its two phases.
sub require_standby
{
	my ($name) = @_;

	$target->append_conf('postgresql.conf', "synchronous_standby_names = '$name'");
	$target->reload;
	return;
}

# Crashes a node once the coordinator has committed what the workers have only prepared.
sub crash_in_doubt
{
	my ($node, $pid) = @_;
	my $waiting = q{FROM pg_stat_activity WHERE wait_event = 'SyncRep'};

	$pair->wait_until("SELECT count(*) > 0 $waiting AND pid = $pid");
	isnt(join('', map { $_->safe_psql('citus', 'SELECT gid FROM pg_prepared_xacts') } @workers),
		'', 'the change is in doubt');
	$node->stop('immediate');
	$target->append_conf('postgresql.conf', q{synchronous_standby_names = ''});
	if ($node != $target)
	{
		$target->reload;
		$pair->wait_until("SELECT count(*) = 0 $waiting");
	}
	$node->start;
	return;
}

# The transaction that changes the target waits at the gate, and then for any standby.
$pair->on_target(<<~'SQL');
	SET citus.enable_ddl_propagation = off;
	CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN PERFORM public.gate(true); RETURN NULL; END';
	CREATE TRIGGER publishes AFTER INSERT ON bulkload.task FOR EACH ROW
		WHEN (NEW.kind = 'finish') EXECUTE FUNCTION pass();
	CREATE TRIGGER applies AFTER UPDATE ON bulkload.task FOR EACH ROW
		WHEN (NEW.kind = 'apply' AND NEW.state = 'complete') EXECUTE FUNCTION pass();
	DELETE FROM gates;
	SQL

# Crashes a node while the job reads, and again in the commit that changes the target.
sub load_through_crashes
{
	my ($node, @arguments) = @_;
	my $trouble = sub {
		my ($job) = @_;

		$pair->wait_until(
			"SELECT count(*) > 0 FROM bulkload.task WHERE job_id = $job AND kind = 'read' AND state = 'complete'");
		crash($node);
		$pair->on_target("SELECT bulkload_alter($job, max_rate => '1GB')");
		await_gate($pair);
		is($pair->on_target('SELECT sum(pg_table_size(work_table)) <= 8192 FROM bulkload.work_table'),
			't', 'the coordinator holds no rows');
		my $pid = $pair->on_target(q{SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
		require_standby('absent');
		$pair->on_target('CHECKPOINT; SET synchronous_commit = local; DELETE FROM gates');
		crash_in_doubt($node, $pid);
	};

	$pair->on_target(q{INSERT INTO gates VALUES ('gate')});
	return load_through($pair, $trouble, @arguments, q{max_rate => '100kB'});
}

# The digest is to be taken on the coordinator.
my $rows = '(SELECT id, v FROM t OFFSET 0)';

for my $node ($target, $workers[1])
{
	my $through = 'through crashes of ' . $node->name;

	$pair->on_target('TRUNCATE t');
	load_through_crashes($node, 'legacy.t');
	$pair->same_rows_ok($rows, "copy $through");
	for my $mode ([q{mode => 'replace'}], [q{mode => 'upsert'}], [ q{mode => 'merge'}, $merge ])
	{
		change_source($pair, 't');
		load_through_crashes($node, 'legacy.t', @$mode);
		$pair->same_rows_ok($rows, "$mode->[0] $through");
	}

	$pair->on_source('TRUNCATE gone; WITH d AS (DELETE FROM t WHERE id % 2 = 0 RETURNING *) INSERT INTO gone TABLE d');
	load_through_crashes($node, 'legacy.gone', q{target => 't'}, q{mode => 'delete'});
	$pair->same_rows_ok($rows, "delete $through");

	$pair->on_source('INSERT INTO t TABLE gone');
	load_through_crashes($node, 'legacy.gone', q{target => 't'}, q{mode => 'append'});
	$pair->same_rows_ok($rows, "append $through");
}
$pair->on_target('DROP FUNCTION pass CASCADE');

# A job that fails is read again, and the rows of its first reading must not count.
$pair->on_target(q{TRUNCATE t; ALTER TABLE t ADD CONSTRAINT picky CHECK (id <> 3000)});
like($pair->load_error('legacy.t', q{mode => 'append'}), qr/picky/, "a node's error fails the job");
my $job = $pair->on_target('SELECT max(job_id) FROM bulkload.jobs');
change_source($pair, 't');
$pair->on_target("ALTER TABLE t DROP CONSTRAINT picky; SELECT bulkload_resume($job); CALL bulkload_wait($job)");
$pair->same_rows_ok($rows, 'the resumed job has the rows of its second reading');

$job = $pair->start('legacy.t', q{mode => 'replace'}, 'follow => true');
$pair->wait_for_state($job, 'following');
for my $node ($target, $workers[1])
{
	await_caught_up($pair, $job);
	$pair->on_source(<<~'SQL');
		BEGIN;
		UPDATE t SET v = md5(v) WHERE id % 100 = 1;
		UPDATE t SET id = id + 100000 WHERE id % 100 = 2;
		DELETE FROM t WHERE id IN (SELECT id FROM t ORDER BY id LIMIT 20);
		INSERT INTO t SELECT min(id) - 1 FROM t;
		COMMIT;
		SQL
	crash($node);
	$pair->on_source('UPDATE t SET v = 1 WHERE id % 100 = 2');
	await_caught_up($pair, $job);
	$pair->same_rows_ok($rows, 'follow through a crash of ' . $node->name);
}
$pair->on_source('TRUNCATE t;' . rows_sql('t', 1, 10));
$pair->on_target("CALL bulkload_finish($job)");
$pair->same_rows_ok($rows, 'follow takes a TRUNCATE');
is($pair->on_target("SELECT matches FROM bulkload_verify($job)"), 't', 'bulkload_verify reads the shards');

# The coordinator's WAL and temporary files do not grow with a table of 3 or 54 MB.
$pair->on_target(q{ALTER SYSTEM SET bulkload.checkpoint_size = '64MB'; SELECT pg_reload_conf()});
for my $count (20_000, 400_000)
{
	$pair->on_source('TRUNCATE t;' . rows_sql('t', 1, $count));
	for my $mode ([q{mode => 'replace'}], [q{mode => 'upsert'}], [ q{mode => 'merge'}, $merge ])
	{
		my $before = $pair->on_target('SELECT pg_current_wal_insert_lsn()');

		$pair->load('legacy.t', @$mode);
		my $written = $pair->on_target(<<~"SQL");
			SELECT pg_current_wal_insert_lsn() - '$before' + temp_bytes FROM pg_stat_database WHERE datname = 'citus'
			SQL
		cmp_ok($written, '<', 2**21, "$mode->[0], $count rows: the coordinator writes $written bytes");
	}
}

$job = $pair->start('legacy.gone', q{target => 't'}, q{mode => 'replace'}, q{max_rate => '1kB'});
$pair->wait_until(q{SELECT count(*) > 0 FROM pg_class WHERE relname ~ '_stage$'});
$workers[1]->stop;
$pair->on_target("SELECT bulkload_cancel($job)");
$workers[1]->start;
nothing_left_ok($pair, 'a job is cancelled while a node is down, and leaves nothing on the coordinator');
$pair->on_target('CALL citus_cleanup_orphaned_resources()');
is( $_->safe_psql('citus', q{SET citus.override_table_visibility = off; SET citus.show_shards_for_app_name_prefixes = '*';
		SELECT relname FROM pg_class WHERE relname ~ '_stage'}),
	'', 'nor on ' . $_->name) for @workers;

done_testing();
