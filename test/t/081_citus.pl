# Loads into each kind of Citus table, on a coordinator with two workers.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use Test::More;

use Bulkload::Follow qw(await_caught_up);
use Bulkload::Shards;
use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => 'wal_level = logical');

plan skip_all => 'Citus is not installed'
  unless $source->safe_psql('postgres', q{SELECT 1 FROM pg_available_extensions WHERE name = 'citus'});

# With Citus's own recovery off, only the job can finish what a crash leaves prepared.
my $conf = <<~'CONF';
	citus.enable_statistics_collection = off
	citus.local_hostname = '127.0.0.1'
	citus.node_conninfo = 'sslmode=disable'
	citus.recover_2pc_interval = -1
	citus.shard_count = 4
	max_prepared_transactions = 100
	max_worker_processes = 16
	CONF
my @workers = map { start_source(name => "worker$_", conf => "$conf shared_preload_libraries = 'citus'") } 0, 1;
my $target = start_target(conf => <<~"CONF");
	$conf
	shared_preload_libraries = 'citus, bulkload'
	bulkload.checkpoint_size = 128kB
	bulkload.max_attempts = 30
	bulkload.trusted_servers = 'old'
	CONF

my @kinds = qw(ref managed single tenant.t parted);
my $columns = '(id int PRIMARY KEY, v text)';
my $pair = gated_pair(
	$source, $target,
	name => 'citus',
	source_sql => "CREATE TABLE gone $columns; CREATE TABLE small $columns;" . rows_sql('small', 1, 200),
	target_sql => 'CREATE EXTENSION citus');

$_->safe_psql('postgres', 'CREATE DATABASE citus') for @workers;
$_->safe_psql('citus', 'CREATE EXTENSION citus') for @workers;
$pair->on_target(<<~"SQL");
	SELECT citus_set_coordinator_host('127.0.0.1', ${\ $target->port});
	SELECT citus_add_node('127.0.0.1', ${\ $workers[0]->port});
	SELECT citus_add_node('127.0.0.1', ${\ $workers[1]->port});
	SELECT create_distributed_table('t', 'id');
	CREATE TABLE ref $columns;
	SELECT create_reference_table('ref');
	CREATE TABLE managed $columns;
	SELECT citus_add_local_table_to_metadata('managed');
	CREATE TABLE single $columns;
	SELECT create_distributed_table('single', 'id', shard_count => 1);
	CREATE SCHEMA tenant;
	SELECT citus_schema_distribute('tenant');
	CREATE TABLE tenant.t $columns;
	CREATE TABLE parted (gone int, v text, id bigserial PRIMARY KEY, w int DEFAULT 7) PARTITION BY RANGE (id);
	ALTER TABLE parted DROP gone;
	CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (100);
	CREATE TABLE high PARTITION OF parted DEFAULT;
	SELECT create_distributed_table('parted', 'id');
	SQL
note 'Citus ' . $pair->on_target(q{SELECT extversion FROM pg_extension WHERE extname = 'citus'});

my $merge = q{merge_clauses => 'WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)'};

refused_ok($pair, qr/distribution column "id"/, 'legacy.t', q{mode => 'upsert'}, q{key => '{v}'});
refused_ok($pair, qr/merges only into distributed/, 'legacy.t', q{target => 'ref'}, q{mode => 'merge'}, $merge);
refused_ok($pair, qr/distribution column/, 'legacy.t', q{mode => 'merge'},
	q{merge_clauses => 'WHEN MATCHED THEN UPDATE SET id = s.id + 1'});
refused_ok($pair, qr/distributed schema/, 'legacy.small', q{target_schema => 'tenant'});

sub holds_small_ok
{
	my ($table, $test_name) = @_;
	my $digest = q{SELECT count(*), sum(hashtext(id || v)) FROM };

	return is($pair->on_target($digest . $table), $pair->on_source($digest . 'small'), $test_name);
}

for my $table (@kinds)
{
	my @load = ('legacy.small', "target => '$table'");

	$pair->load(@load);
	holds_small_ok($table, "copy into $table");
	refused_ok($pair, qr/is not empty/, @load);
	for my $mode (qw(replace upsert))
	{
		change_source($pair, 'small');
		$pair->load(@load, "mode => '$mode'");
		holds_small_ok($table, "$mode into $table");
	}
	$pair->load(@load, q{mode => 'delete'});
	$pair->load(@load, q{mode => 'append'});
	holds_small_ok($table, "delete from and append to $table");
}
cmp_ok($pair->on_target(q{SELECT nextval('parted_id_seq')}), '>', 200, 'a sequence is moved past the rows');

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
		await_gate($pair);
		is($pair->on_target('SELECT sum(pg_table_size(work_table)) <= 8192 FROM bulkload.work_table'),
			't', 'the coordinator holds no rows');
		my $pid = $pair->on_target(q{SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
		require_standby('absent');
		$pair->on_target('CHECKPOINT; SET synchronous_commit = local; DELETE FROM gates');
		crash_in_doubt($node, $pid);
	};

	$pair->on_target(q{INSERT INTO gates VALUES ('gate')});
	return load_through($pair, $trouble, @arguments, q{max_rate => '500kB'});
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

$pair->on_target(<<~'SQL');
	CREATE ROLE loader LOGIN;
	GRANT USAGE ON SCHEMA bulkload, legacy TO loader;
	GRANT SELECT ON legacy.small TO loader;
	CREATE USER MAPPING FOR loader SERVER old OPTIONS (user :'USER', password_required 'false');
	ALTER TABLE parted OWNER TO loader;
	ALTER TABLE low OWNER TO loader;
	ALTER TABLE high OWNER TO loader;
	SQL
my $as_loader = q{SET ROLE loader; CALL bulkload_wait(bulkload_start('legacy.small', target => 'parted', mode => 'replace'))};
like($pair->error_of($as_loader), qr/may not use schema bulkload on the nodes/, 'a role needs a grant on the workers');
$pair->on_target("SELECT run_command_on_workers('GRANT USAGE ON SCHEMA bulkload TO loader'); $as_loader");
holds_small_ok('parted', 'an ordinary role loads its own table');

$job = $pair->start('legacy.small', q{target => 't'}, q{mode => 'replace'}, q{max_rate => '1kB'});
$pair->wait_until(q{SELECT count(*) > 0 FROM pg_class WHERE relname ~ '_stage$'});
$pair->on_target("SELECT bulkload_cancel($job)");
nothing_left_ok($pair, 'nothing is left on the coordinator');
$pair->on_target('CALL citus_cleanup_orphaned_resources()');
is( $_->safe_psql('citus', q{SET citus.override_table_visibility = off; SET citus.show_shards_for_app_name_prefixes = '*';
		SELECT relname FROM pg_class WHERE relname ~ '_stage'}),
	'', 'nor on ' . $_->name) for @workers;

done_testing();
