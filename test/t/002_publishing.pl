# Publishing among other sessions: readers, writers, DDL and a small lock table.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $source = start_source();
my $target = start_target(conf => "max_locks_per_transaction = 10\nmax_connections = 20");
my $pair = Bulkload::Pair->new(
	$source, $target,
	schema => <<~'SQL',
		CREATE TABLE a (id int PRIMARY KEY, version int);
		CREATE TABLE b (id int REFERENCES a, version int);
		CREATE TABLE t (id int, v int);
		CREATE TABLE gate (id int);
		SQL
	source_sql => <<~'SQL',
		INSERT INTO a SELECT generate_series(1, 1000), 1;
		INSERT INTO b TABLE a;
		INSERT INTO t SELECT i, i FROM generate_series(1, 1000) i;
		INSERT INTO gate VALUES (1);
		SQL
	target_sql => <<~'SQL');
		CREATE DOMAIN amount AS int;
		CREATE TABLE flag (name text);
		CREATE FUNCTION await_flag(wanted text) RETURNS boolean LANGUAGE plpgsql AS $$
		BEGIN
			WHILE NOT EXISTS (SELECT FROM public.flag WHERE name = wanted) LOOP
				PERFORM pg_sleep(0.01);
			END LOOP;
			RETURN true;
		END $$;
		ALTER TABLE gate ADD CHECK (await_flag('open'));
		SQL
my $session = $target->background_psql($pair->name);
my $versions = 'SELECT count(*), min(a.version), max(b.version) FROM a FULL JOIN b USING (id)';

sub next_version
{
	$pair->on_source('UPDATE a SET version = version + 1; UPDATE b SET version = version + 1');
	return $pair->start('legacy.a, legacy.b', q{mode => 'replace'}, 'segment_rows => 300');
}

sub wait_until_blocked
{
	my ($table) = @_;
	my $pid = $session->query_safe('SELECT pg_backend_pid()');

	$pair->wait_until(<<~"SQL");
		SELECT count(*) = 1 FROM bulkload.workers
		WHERE role = 'leader' AND activity = 'waiting to lock $table, held by process $pid'
		SQL
	return;
}

$pair->load('legacy.a, legacy.b');

# The reader takes the tables in both orders, and notes each different thing that it sees.
$session->query_until(qr/looping/, <<~"SQL" . "\n");
	CREATE TEMP TABLE seen (n bigint, least int, greatest int, PRIMARY KEY (n, least, greatest));
	\\echo looping
	DO \$\$ BEGIN
		WHILE NOT EXISTS (SELECT FROM seen WHERE least = 5) LOOP
			PERFORM FROM b WHERE random() < 0.5 LIMIT 1;
			INSERT INTO seen $versions ON CONFLICT DO NOTHING;
			COMMIT;
			INSERT INTO seen $versions ON CONFLICT DO NOTHING;
			COMMIT;
		END LOOP;
	END \$\$;
	SQL
$pair->wait_for_state(next_version(), 'complete') for 2 .. 5;
is($session->query_safe('SELECT bool_and(n = 1000 AND least = greatest), count(*) > 1 FROM seen'),
	't|t', 'a looping reader sees only complete sets');

$session->query_safe('BEGIN; SELECT FROM b');
my $job = next_version();
wait_until_blocked('b');
$pair->wait_until("SELECT count(*) = 1 FROM bulkload.events WHERE job_id = $job AND kind = 'publish_waiting'");
is($pair->on_target("SET lock_timeout = '5s'; $versions"), '1000|5|5', 'nobody queues behind a swap that waits');
is($session->query_safe("$versions; COMMIT"), '1000|5|5', 'a long reader keeps the old rows');
$pair->wait_for_state($job, 'complete');
is($pair->on_target($versions), '1000|6|6', 'the swap follows when it has ended');

$pair->on_target('CREATE TABLE outside (id int REFERENCES a)');
$pair->on_source('DELETE FROM b WHERE id = 1; DELETE FROM a WHERE id = 1');
$session->query_safe('BEGIN; INSERT INTO outside VALUES (1)');
$job = next_version();
wait_until_blocked('outside');
$session->query_safe('COMMIT');
like($pair->error_of("CALL bulkload_wait($job)"), qr/Key \(id\)=\(1\) is not present/,
	'a reference that commits late still counts');
$pair->on_target("SELECT bulkload_cancel($job)");

# Runs SQL on the target once "t" is ready to publish, and returns the job's error.
sub load_around
{
	my ($sql, $mode) = @_;

	$pair->on_target(<<~'SQL');
		SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed';
		DROP TABLE IF EXISTS t, kept, tree;
		CREATE TABLE t (id int PRIMARY KEY, v amount);
		TRUNCATE flag, gate;
		SQL
	$job = $pair->start('legacy.t, legacy.gate', 'workers => 2', "mode => '$mode'");
	$pair->wait_until("SELECT step = 'ready' FROM bulkload.tables WHERE job_id = $job AND target = 't'");
	$pair->on_target("$sql; INSERT INTO flag VALUES ('open')");
	return $pair->error_of("CALL bulkload_wait($job)");
}

like(load_around('INSERT INTO t VALUES (0, 0)', 'copy'), qr/target public.t is not empty/, 'a write fails a copy');
is($pair->on_target('TABLE t; TABLE gate'), '0|0', 'it is kept, and nothing is published');

like(load_around('INSERT INTO t VALUES (0, 0); ALTER TABLE t RENAME TO kept', 'replace'),
	qr/target public.t was renamed/, 'a table that is renamed away is not replaced');
is($pair->on_target('TABLE kept'), '0|0', 'it keeps its rows');

for my $ddl (
	'ALTER TABLE t ADD extra int DEFAULT 7',
	'ALTER TABLE t ALTER v TYPE bigint',
	'ALTER TABLE t ADD CHECK (v > 0)',
	'ALTER DOMAIN amount ADD CHECK (VALUE >= 0)',
	'CREATE UNIQUE INDEX ON t (v)',
	'CREATE TABLE tree (LIKE t) PARTITION BY RANGE (id); ALTER TABLE tree ATTACH PARTITION t FOR VALUES FROM (0) TO (5000)',
	'ALTER TABLE t SET UNLOGGED')
{
	like(load_around($ddl, 'copy'), qr/target public.t was altered during the load/, "fails after $ddl");
	$pair->on_target("SELECT bulkload_resume($job)");
	$pair->wait_for_state($job, 'complete');
	$pair->same_rows_ok('(SELECT id, v FROM t)', 'and resumes');
}

like(
	load_around('CREATE TABLE kept (id int PRIMARY KEY); ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES kept', 'copy'),
	qr/violate foreign key constraint "t_v_fkey"/,
	'a foreign key that is added meanwhile is checked');
is(load_around('TRUNCATE t; VACUUM FULL t; REINDEX TABLE t; GRANT SELECT ON t TO PUBLIC', 'copy'),
	'', 'what leaves the target as it was does no harm');
$pair->same_rows_ok('t');
$pair->sound_ok;
$session->quit;

# Forty families of a parent and a child are more than this lock table can hold.
my $many = Bulkload::Pair->new(
	$source, $target,
	schema => <<~'SQL',
		SELECT format('CREATE TABLE p%s (id serial PRIMARY KEY, v text)', i),
			format('CREATE TABLE c%1$s (id int REFERENCES p%1$s, v text)', i)
		FROM generate_series(1, 40) i \gexec
		SQL
	source_sql => <<~'SQL');
		SELECT format('INSERT INTO p%1$s VALUES (%1$s); INSERT INTO c%1$s VALUES (%1$s)', i)
		FROM generate_series(1, 40) i \gexec
		SQL
like(
	$many->load_error('legacy.*', q{mode => 'replace'}),
	qr/too low to publish 80 tables at once.*Raise max_locks_per_transaction to \d+/s,
	'replace is refused at the call');

for my $schema (qw(public created))
{
	my (undef, undef, $messages) =
		$target->psql($many->name, "CALL bulkload_wait(bulkload_start('legacy.*', target_schema => '$schema'))");

	like($messages, qr/published in \d groups.*loaded 80 rows/s, "copy publishes in groups into $schema");
	is($many->on_target('SELECT count(*) FROM bulkload_verify((SELECT max(job_id) FROM bulkload.jobs)) WHERE matches'),
		80, 'all have their rows');
}

done_testing();
