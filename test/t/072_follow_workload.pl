# Following pgbench and a random workload with several appliers, while processes and servers
# are stopped, and a reader checks that it sees whole transactions in commit order.

use strict;
use warnings FATAL => 'all';

use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Follow;
use Bulkload::Test;

my $seed = $ENV{SEED} // 1;
my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => 'synchronous_commit = off');
my $pair = Bulkload::Pair->new(
	$source, $target,
	schema => <<~'SQL',
		CREATE TABLE member (id int PRIMARY KEY, email int UNIQUE, seat int UNIQUE, purse int, body text);
		ALTER TABLE member ALTER body SET STORAGE EXTERNAL;
		CREATE TABLE bag (v int);
		ALTER TABLE bag REPLICA IDENTITY FULL;
		CREATE TABLE step (n int PRIMARY KEY, pad text);
		CREATE TABLE total (id int PRIMARY KEY, steps int, purses bigint, bags bigint);
		SQL
	source_sql => <<~'SQL');
		INSERT INTO member SELECT g, g, g, 0, repeat('x', 3000 * (g % 10 = 0)::int) FROM generate_series(1, 300) g;
		INSERT INTO total VALUES (1, 0, 0, 0);
		CREATE SEQUENCE fresh START 1000;

		CREATE PROCEDURE work(transactions int) LANGUAGE plpgsql AS $$
		DECLARE
			a member;
			b member;
		BEGIN
			FOR i IN 1 .. transactions LOOP
				FOR k IN 0 .. random() * 4 LOOP
					SELECT * INTO a FROM member ORDER BY id OFFSET floor(random() ^ 3 * 299) LIMIT 1;
					SELECT * INTO b FROM member WHERE id <> a.id ORDER BY id OFFSET floor(random() * 299) LIMIT 1;
					CASE floor(random() * 8)
					WHEN 0 THEN
						UPDATE member SET id = nextval('fresh') WHERE id = a.id;
						UPDATE member SET id = a.id WHERE id = b.id;
					WHEN 1 THEN
						UPDATE member SET email = nextval('fresh') WHERE id = a.id;
						UPDATE member SET email = a.email WHERE id = b.id;
					WHEN 2 THEN
						UPDATE member SET seat = NULL WHERE id = a.id;
						UPDATE member SET seat = a.seat WHERE id = b.id;
						UPDATE member SET seat = b.seat WHERE id = a.id;
					WHEN 3 THEN
						DELETE FROM member WHERE id = a.id;
						INSERT INTO member VALUES (a.id, a.email, a.seat, a.purse, repeat(i::text, (random() ^ 8 * 2000)::int));
					WHEN 4 THEN
						INSERT INTO bag VALUES (nullif(a.id % 4, 0));
					WHEN 5 THEN
						DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag);
						UPDATE bag SET v = nullif(b.id % 4, 0) WHERE ctid = (SELECT max(ctid) FROM bag);
					ELSE
						UPDATE member SET purse = purse + i WHERE id = a.id;
					END CASE;
				END LOOP;

				-- Now and then, many rows take over each other's unique values.
				IF random() < 0.01 THEN
					UPDATE member SET email = -email, seat = -seat;
					UPDATE member m SET email = -o.email, seat = -o.seat
					FROM (SELECT coalesce(lead(id) OVER w, first_value(id) OVER w) AS id, email, seat
						  FROM member WINDOW w AS (ORDER BY id)) o
					WHERE o.id = m.id;
				END IF;
				UPDATE total SET steps = steps + 1, purses = (SELECT sum(purse) FROM member), bags = (SELECT count(*) FROM bag);

				-- The padding fills batches.
				INSERT INTO step SELECT steps, repeat('p', 20000) FROM total;
				COMMIT;
			END LOOP;
		END $$;
		SQL

for my $node ($source, $target)
{
	my $steps = $node == $source ? 'dtgp' : 'dtp';
	run_log([ 'pgbench', '-iq', "-I$steps", $node->connstr($pair->name) ]) or die "pgbench failed\n";
}
$pair->on_source('ALTER TABLE pgbench_history REPLICA IDENTITY FULL');
$pair->import_schema;

$pair->on_target(<<~'SQL');
	CREATE TABLE sighting (steps int PRIMARY KEY, is_whole boolean);
	CREATE TABLE stop ();
	CREATE PROCEDURE watch() LANGUAGE plpgsql AS $$
	BEGIN
		SET synchronous_commit = on;
		WHILE NOT EXISTS (SELECT FROM stop) LOOP
			INSERT INTO sighting
			SELECT steps, purses = (SELECT sum(purse) FROM member) AND bags = (SELECT count(*) FROM bag)
				AND (steps, steps) = (SELECT count(*), coalesce(max(n), 0) FROM step)
				AND (SELECT count(seat) FROM member) = 300
				AND (SELECT sum(bbalance) FROM pgbench_branches) = ALL (
					SELECT sum(tbalance) FROM pgbench_tellers UNION SELECT coalesce(sum(delta), 0) FROM pgbench_history)
			FROM total
			ON CONFLICT (steps) DO UPDATE SET is_whole = false WHERE NOT excluded.is_whole;
			COMMIT;
			PERFORM pg_sleep(0.005);
		END LOOP;
	END $$;
	SQL

sub in_background
{
	my (@command) = @_;
	return IPC::Run::start(\@command, '>', \my $output, '2>', \my $errors);
}

sub start_reader { return in_background('psql', '-Xc', 'CALL watch()', $target->connstr($pair->name)) }

sub start_writers
{
	my $uri = $source->connstr($pair->name);

	$seed++;
	return (
		in_background('pgbench', '-n', '-c2', '-t150', "--random-seed=$seed", $uri),
		in_background('psql', '-Xc', "SELECT setseed(1.0 / $seed)", '-c', 'CALL work(250)', $uri));
}

sub end_one
{
	my ($role) = @_;
	return $pair->wait_until(
		"SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM bulkload.workers WHERE role = '$role' AND activity <> 'idle' LIMIT 1) w");
}

my @writers = start_writers();
my $job = $pair->load('legacy.*', 'follow => true', 'workers => 4');
my $reader = start_reader();
$_->finish for @writers;
await_caught_up($pair, $job);

# A backlog builds up behind a lock, so that several appliers have batches. One function is
# called just before the lock goes, the other just after.
sub with_backlog
{
	my ($name, %when) = @_;
	my $blocker = $target->background_psql($pair->name);

	$blocker->query_safe('BEGIN; SELECT FROM total FOR UPDATE');
	$_->finish for start_writers();
	$pair->wait_until(q{SELECT count(*) > 1 FROM bulkload.workers WHERE role = 'applier' AND activity <> 'idle'});
	$when{before}->() if $when{before};
	$blocker->quit;
	$when{after}->() if $when{after};
	await_caught_up($pair, $job);
	$pair->same_rows_ok('member', "several appliers, and $name");
	return;
}

with_backlog(
	'each commits changes',
	after => sub {
		$pair->wait_until(q{SELECT count(*) > 1 FROM bulkload.workers WHERE role = 'applier' AND rows_loaded > 0});
	});
is($pair->on_target(q{SELECT count(*) FROM bulkload.events WHERE kind = 'retry'}), 0, 'conflicts cost no new start');
with_backlog('one is terminated', before => sub { end_one('applier') });
is($pair->on_target(q{SELECT count(*) FROM bulkload.events WHERE message ~ '^applier .* ended'}), 1, 'which is recorded');
with_backlog('the leader is terminated', before => sub { end_one('leader') });
with_backlog(
	'the target crashes',
	after => sub {
		$target->stop('immediate');
		$reader->finish;
		$target->start;
		$reader = start_reader();
	});

my $steps = $pair->on_source('SELECT steps FROM total');
@writers = start_writers();
$pair->wait_until("SELECT steps > $steps FROM total");
$source->stop('immediate');
$_->finish for @writers;
$source->start;
$_->finish for start_writers();

$pair->on_target("CALL bulkload_finish($job)");
$pair->on_target('INSERT INTO stop DEFAULT VALUES');
ok($reader->finish, 'the reader lasted');
is($pair->on_target('SELECT count(*) > 5, bool_and(is_whole) FROM sighting'),
	't|t', 'it saw only whole transactions, in commit order');
$pair->same_rows_ok($_) for qw(member bag step total), map { "pgbench_$_" } qw(accounts branches tellers history);
$pair->sound_ok;
nothing_left_ok($pair, 'finishing');

done_testing();
