# Which faults are retried, which are waited out, and which fail a job.

use strict;
use warnings FATAL => 'all';

use IO::Socket::INET;
use IPC::Run;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source();
my $target = start_target(conf => <<~'CONF');
	bulkload.checkpoint_size = 64kB
	bulkload.max_attempts = 3
	CONF

# The row with id 1000 raises the given error, the first so many times.
sub faulty_pair
{
	my ($condition, $times) = @_;

	return gated_pair($source, $target, target_sql => <<~"SQL");
		CREATE SEQUENCE tries;
		CREATE FUNCTION fault() RETURNS boolean LANGUAGE plpgsql AS \$\$
		BEGIN
			IF is_closed('gate') AND nextval('tries') <= $times THEN
				RAISE $condition;
			END IF;
			RETURN true;
		END \$\$;
		ALTER TABLE t ADD CHECK (id <> 1000 OR fault());
		SQL
}

sub ends_right
{
	my ($pair) = @_;

	open_gates($pair);
	$pair->wait_for_state(1, 'complete');
	return $pair->same_rows_ok('t');
}

subtest 'a passing fault' => sub {
	my $pair = faulty_pair('deadlock_detected', 2);

	$pair->load('legacy.t');
	is(count_events($pair, 'retry'), 2, 'is retried');
	$pair->same_rows_ok('t');

	$pair = faulty_pair('deadlock_detected', 100);
	like($pair->load_error('legacy.t'), qr/deadlock_detected.*tried 3 times/, 'up to max_attempts');
	is($pair->on_target('SELECT last_value FROM tries'), 3, 'and no more');
};

subtest 'a lasting fault' => sub {
	my $pair = faulty_pair('division_by_zero', 100);

	like($pair->load_error('legacy.t', 'segment_rows => 500'), qr/division_by_zero/, 'fails the job');
	is($pair->on_target('SELECT last_value FROM tries'), 1, 'without a retry');
	is( $pair->on_target(
			q{SELECT count(*) FILTER (WHERE state = 'failed'), count(*) FILTER (WHERE state = 'pending'),
			         count(*) > 1 FROM bulkload.segments}),
		'1|0|t',
		'the other segments go on');
	is(count_events($pair, $_), 1, "$_ is on record") for qw(segment_failed job_failed);
	is($pair->on_target('SELECT count(*) FROM t'), 0, 'the target is untouched');

	$pair->on_source(q{UPDATE t SET v = 'new' WHERE id = 1});
	open_gates($pair);
	$pair->on_target('SELECT bulkload_resume(1)');
	ends_right($pair);
};

# An ordinary user cannot mount a small disk, so the error and the room are made up.
subtest 'a full disk' => sub {
	for my $room ('free_space = 0', q{free_space = 2 ^ 60, finished_at = now() - interval '1h'})
	{
		my $pair = faulty_pair('disk_full', 100);

		like($pair->load_error('legacy.t'), qr/disk_full/, 'fails the job');
		open_gates($pair);
		$pair->on_target("UPDATE bulkload.job SET $room; SELECT pg_reload_conf()");
		await_event($pair, 'job_resumed', q{message ~ 'room'});
		ends_right($pair);
	}
};

subtest 'an owner who has lost a right' => sub {
	my $pair = gated_pair($source, $target, gate_at => 1000);

	$pair->on_target(<<~'SQL');
		CREATE ROLE ann LOGIN;
		GRANT USAGE ON SCHEMA bulkload, legacy TO ann;
		GRANT SELECT ON legacy.t, gates TO ann;
		ALTER TABLE t OWNER TO ann;
		CREATE USER MAPPING FOR ann SERVER old OPTIONS (user :'USER', password_required 'false');
		SET ROLE ann;
		SELECT bulkload_start('legacy.t');
		SQL
	await_gate($pair);
	$pair->on_target('REVOKE CONNECT ON DATABASE ' . $pair->name . ' FROM PUBLIC');
	end_processes($target, 'leader');
	like($pair->error_of('CALL bulkload_wait(1)'), qr/ann may not connect/, 'fails the job');
	$pair->on_target('GRANT CONNECT ON DATABASE ' . $pair->name . ' TO ann; SELECT bulkload_resume(1)');
	ends_right($pair);
};

subtest 'too many connections' => sub {
	$source->safe_psql('postgres', 'CREATE ROLE reader LOGIN CONNECTION LIMIT 1 IN ROLE pg_read_all_data');
	my $pair = gated_pair($source, $target);

	$pair->on_target(q{ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user 'reader')});
	$pair->start('legacy.t', 'workers => 3');
	await_event($pair, 'source_away', q{message ~ 'too many connections'});
	$pair->wait_until('SELECT max(attempts) > 3 FROM bulkload.segments');
	$pair->on_source('ALTER ROLE reader CONNECTION LIMIT 2');
	ends_right($pair);
};

subtest 'DDL that queues on the source' => sub {
	my $pair = gated_pair($source, $target, gate_at => 1000);

	$pair->start('legacy.t', 'workers => 1');
	await_gate($pair);
	my $ddl = IPC::Run::start([ 'psql', '-Xqc', 'TRUNCATE t;' . rows_sql('t', 5, 2000), $source->connstr($pair->name) ]);
	$source->poll_query_until('postgres', 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
	open_gates($pair);
	ok($ddl->finish, 'is let through');
	ends_right($pair);
	is(count_events($pair, $_), 1, "$_ is on record") for qw(source_locked table_replanned);
};

# Lets a client log in, as a pooler would, and hangs up at its first query.
sub act_as_pooler
{
	my ($listener) = @_;
	my $client = $listener->accept or return 0;
	my $version = "server_version\00015.0\0";

	# Eight bytes are a request for encryption.
	syswrite $client, 'N' while sysread($client, my $startup, 1000) == 8;
	syswrite $client, pack 'aNN aNa* aNa', 'R', 8, 0, 'S', 4 + length $version, $version, 'Z', 5, 'I';
	sysread $client, my $query, 1;
	return $query eq 'Q';
}

subtest 'a source that is away' => sub {
	my $pair = gated_pair($source, $target, gate_at => 1000);
	my $port = $source->port;

	$pair->start('legacy.t', 'workers => 1');
	await_gate($pair);
	$source->stop('immediate');
	await_event($pair, 'source_away');

	# Meanwhile a pooler takes the calls, more of them than max_attempts.
	my $listener = IO::Socket::INET->new(
		LocalAddr => "127.0.0.1:$port",
		Listen => 1,
		ReuseAddr => 1,
		Timeout => $PostgreSQL::Test::Utils::timeout_default);
	ok(act_as_pooler($listener), "is tried again ($_)") for 1 .. 4;
	close $listener;
	$source->start;
	ends_right($pair);
	is(count_events($pair, 'source_away'), 1, 'is reported once');

	$pair = gated_pair($source, $target, gate_at => 1000);
	$pair->on_target(q{ALTER SYSTEM SET bulkload.reconnect_timeout = '100ms'; SELECT pg_reload_conf()});
	$pair->start('legacy.t', 'workers => 1');
	await_gate($pair);
	$source->stop;
	like(
		$pair->error_of('CALL bulkload_wait(1)'),
		qr/could not connect.*reconnect_timeout/s,
		'fails the job after reconnect_timeout');
	$source->start;
	$pair->on_target('SELECT bulkload_resume(1)');
	ends_right($pair);
};

done_testing();
