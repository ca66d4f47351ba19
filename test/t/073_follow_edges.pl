# Following: inheritance and partitions, changes to either end, hung processes, an ordinary
# role, and sources of other versions or in the same server.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Follow;
use Bulkload::Test;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => 'wal_level = logical');
my ($pair, $job);

sub follows_ok
{
	my ($name, $sql, @tables) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return followed_ok($pair, $job, $name, $sql, @tables);
}

$pair = Bulkload::Pair->new(
	$source, $target,
	schema => <<~'SQL',
		CREATE TABLE part (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE part_a PARTITION OF part FOR VALUES FROM (0) TO (10);
		CREATE TABLE animal (id int PRIMARY KEY, name text);
		CREATE TABLE t (id int PRIMARY KEY, v int);
		CREATE TABLE swapped (id int PRIMARY KEY);
		CREATE TABLE dropped (id int PRIMARY KEY);
		SQL
	source_sql => <<~'SQL',
		CREATE TABLE bird (wings int, PRIMARY KEY (id)) INHERITS (animal);
		INSERT INTO animal VALUES (1, 'cat');
		INSERT INTO bird VALUES (2, 'owl', 2);
		INSERT INTO part VALUES (1);
		INSERT INTO t VALUES (1, 0);
		SQL
	target_sql => 'CREATE TABLE part_b PARTITION OF part DEFAULT');

like($pair->load_error('legacy.animal', 'follow => true'),
	qr/key of public.bird is not unique in all of .*animal.*REPLICA IDENTITY FULL/s, 'keys that may recur in a tree are refused');
$pair->on_source('ALTER TABLE bird REPLICA IDENTITY FULL');

$pair->on_target(q{CREATE FOREIGN TABLE twin (id int, v int) SERVER old OPTIONS (table_name 't')});
like($pair->load_error('legacy.t, public.twin', 'follow => true', q{per_table => '{"public.twin": {"target": "t2"}}'}),
	qr/go to more than one target/, 'so is a source with two targets');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs});

$job = $pair->load(join(', ', map { "legacy.$_" } qw(part animal t swapped dropped)), 'follow => true');
follows_ok('a child with a column of its own', q{UPDATE animal SET name = name || 's'; INSERT INTO bird VALUES (3, 'jay', 2)}, 'animal');
follows_ok('a new partition', 'CREATE TABLE part_b PARTITION OF part FOR VALUES FROM (10) TO (20); INSERT INTO part VALUES (11)', 'part');
$pair->on_target("SELECT bulkload_pause($job)");
$pair->on_target("SELECT bulkload_resume($job)");
follows_ok('a new leader spares it when the other is truncated', 'TRUNCATE part_a', 'part');

$pair->on_target(<<~'SQL');
	CREATE TABLE log (n serial, v int);
	CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN INSERT INTO public.log (v) VALUES (NEW.v); RETURN NEW; END $$;
	CREATE TRIGGER log BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION log();
	ALTER TABLE t ENABLE ALWAYS TRIGGER log;
	SQL
follows_ok('a trigger that is added later', 'BEGIN; UPDATE t SET v = 1; UPDATE t SET v = 2; UPDATE t SET v = 3; COMMIT', 't');
is($pair->on_target('SELECT array_agg(v ORDER BY n) FROM log'), '{1,2,3}', 'sees each change once');

# One test: with a process stopped, and then something else done, a change still arrives.
sub outlives_ok
{
	my ($name, $pid, $then) = @_;

	kill 'STOP', $pid;
	my $arrived = eval {
		$then->();
		$pair->on_source('INSERT INTO t SELECT max(id) + 1 FROM t');
		await_caught_up($pair, $job);
		1;
	};
	kill 'CONT', $pid;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	ok($arrived, "the job outlives $name");
	return follows_ok('which does no harm when it wakes', 'UPDATE t SET v = v + 1', 't');
}

$pair->on_target(q{ALTER SYSTEM SET bulkload.heartbeat_timeout = '1s'; SELECT pg_reload_conf()});
my $sender = $pair->on_source('SELECT active_pid FROM pg_replication_slots');
outlives_ok(
	'a silent stream',
	$sender,
	sub {
		$pair->wait_until(q{SELECT count(*) > 0 FROM bulkload.events WHERE message ~ 'fallen silent'});
		kill 'CONT', $sender;
	});

my $blocker = $target->background_psql($pair->name);
my $waiter = q{FROM bulkload.workers JOIN pg_stat_activity USING (pid) WHERE wait_event = 'relation' AND role = 'applier'};
$blocker->query_safe('BEGIN; LOCK t IN SHARE MODE');
$pair->on_source('UPDATE t SET v = 0');
$pair->wait_until("SELECT count(*) = 1 $waiter AND clock_timestamp() - query_start > '0.3 s'");
outlives_ok('a hung applier', $pair->on_target("SELECT pid $waiter"), sub { $blocker->quit });
$pair->on_target('ALTER SYSTEM RESET bulkload.heartbeat_timeout; SELECT pg_reload_conf()');

like($pair->error_of('DROP EXTENSION bulkload'), qr/job $job has a replication slot/, 'the extension cannot be dropped');
$pair->on_target('DROP TABLE dropped');
$pair->on_source('INSERT INTO dropped VALUES (1)');
$pair->wait_for_state($job, 'failed');
like($pair->error_of("CALL bulkload_wait($job)"), qr/public.dropped was dropped.*bulkload_skip/s, 'a dropped target stops the job');
$pair->on_target("SELECT bulkload_skip($job, 'legacy.dropped')");
follows_ok('it goes on without that table', 'UPDATE t SET v = v + 1', 't');

$pair->on_source('DROP TABLE swapped; CREATE TABLE swapped AS SELECT 1 AS id');
like($pair->error_of("CALL bulkload_finish($job)"), qr/swapped.* was dropped, renamed/, 'a source that was replaced stops the cut-over');
$pair->on_target("SELECT bulkload_skip($job, 'swapped')");
$pair->on_target("CALL bulkload_finish($job)") for 1, 2;
nothing_left_ok($pair, 'finishing twice');
is($pair->error_of('DROP EXTENSION bulkload'), '', 'then the extension can be dropped');

# One migration as an ordinary role, from the given server or from another database of its own.
sub migrates_ok
{
	my ($name, $node) = @_;
	my $schema = <<~'SQL';
		GRANT CREATE ON SCHEMA public TO ann;
		SET ROLE ann;
		CREATE TABLE p (id serial, zone int, v text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
		CREATE TABLE p0 PARTITION OF p FOR VALUES IN (0);
		CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE g (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
		RESET ROLE
		SQL
	my $port = $node->port;

	$node->safe_psql('postgres', "CREATE ROLE ann LOGIN REPLICATION; CREATE DATABASE old_$name OWNER ann");
	$node->safe_psql("old_$name", "$schema; INSERT INTO p (zone) SELECT g % 2 FROM generate_series(1, 100) g");
	$target->safe_psql('postgres', "CREATE DATABASE new_$name");
	$target->safe_psql("new_$name", <<~"SQL");
		$schema;
		CREATE EXTENSION postgres_fdw;
		CREATE EXTENSION bulkload;
		CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '$port', dbname 'old_$name');
		CREATE USER MAPPING FOR ann SERVER old OPTIONS (user 'ann', password_required 'false');
		GRANT USAGE ON FOREIGN SERVER old TO ann;
		GRANT USAGE ON SCHEMA bulkload TO ann;
		CREATE SCHEMA legacy AUTHORIZATION ann;
		SET ROLE ann;
		IMPORT FOREIGN SCHEMA public FROM SERVER old INTO legacy;
		SELECT bulkload_start('legacy.*', follow => true);
		SQL
	$node->safe_psql("old_$name", 'INSERT INTO g VALUES (1)');
	$target->safe_psql("new_$name", 'CALL bulkload_wait(1)');
	$node->safe_psql("old_$name", <<~'SQL');
		UPDATE p SET zone = 1 - zone, v = 'moved' WHERE id < 10;
		TRUNCATE p0;
		INSERT INTO p (zone) VALUES (0);
		UPDATE g SET id = 2;
		SQL
	$target->safe_psql("new_$name", 'SET ROLE ann; CALL bulkload_finish(1)');

	my $contents = q{TABLE p ORDER BY id; TABLE g; SELECT nextval('p_id_seq'), count(*) FROM pg_replication_slots};
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($target->safe_psql("new_$name", $contents), $node->safe_psql("old_$name", $contents), "an ordinary role migrates: $name");
}

migrates_ok('same_server', $target);
for my $other ([ 12, other_postgres(12) ], [ 18, other_postgres(18) ])
{
	my ($major, $path) = @$other;
  SKIP:
	{
		skip "there is no PostgreSQL $major", 1 if !$path;
		my $node = start_source(name => "source_$major", install_path => $path, conf => 'wal_level = logical');

		migrates_ok("version_$major", $node);
		next if $major < 18;
		$node->safe_psql('old_version_18', 'ALTER TABLE g REPLICA IDENTITY FULL');
		my (undef, undef, $error) = $target->psql('new_version_18',
			q{SET ROLE ann; SELECT bulkload_start('legacy.g', mode => 'replace', follow => true)});
		like($error, qr/has a generated column/, 'a table that could not be updated once published is refused');
	}
}

done_testing();
