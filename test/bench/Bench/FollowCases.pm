package Bench::FollowCases;

# Following a source, against a built-in subscription. The source is a server of its own,
# as the other suites' does not write enough WAL.
#
# Each backlog is made once. Before that, every run gets what it will start from: a paused
# job in a database of its own, or a slot.

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(max);
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

use Bench::Data;
use Bench::Schema;
use Bench::Shell;

our @EXPORT = qw(backlog_cases lag_cases);

my $RATE = 2000;
my @TABLES = map { +{ name => $_, has_enum => 'f' } } 'profile',
  map { "pgbench_$_" } qw(accounts branches tellers history);

sub backlog_cases
{
	my ($options) = @_;
	return map { _backlog_case($options, $_) } qw(pgbench updates);
}

sub lag_cases
{
	my ($options) = @_;
	my $case = _new_source($options, 'steady');
	my $seconds = _scaled($options, 20);

	return {
		%$case,
		name => "$RATE a second",
		measure => sub {
			my ($method) = @_;
			return _lag($case->{uri}, _followers($options, $case, 1, $method)->($method), $seconds);
		}
	};
}

sub _scaled
{
	my ($options, $number) = @_;
	return max(int($number * $options->{scale}), 1);
}

sub _source_port
{
	my ($options) = @_;
	state $port;

	return $port if $port;
	$port = qx{bash -c '. test/scripts/servers.sh; free_port'};
	run('. test/scripts/servers.sh; '
		  . quoted(
			'start_server', 'follow_source', $port, 'wal_level = logical',
			'shared_buffers = 512MB', 'autovacuum = off', 'max_wal_size = 16GB', 'checkpoint_timeout = 1h',
			'max_replication_slots = ' . (4 * $options->{runs} + 2)));

	# Or a subscription might be timed while it waits for its launcher.
	query(
		uri($options->{target_port}, 'postgres'),
		q{ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'},
		'SELECT pg_reload_conf()');
	return $port;
}

# Makes a database on the source. Only the tables that its workload changes are filled.
sub _new_source
{
	my ($options, $database) = @_;
	my $port = _source_port($options);
	my $uri = uri($port, $database);
	my $is_pgbench = $database ne 'updates';

	query(uri($port, 'postgres'), "CREATE DATABASE $database");
	run(quoted('pgbench', '-iq', $is_pgbench ? '-IdtGp' : '-Idtp', '-s', _scaled($options, 10), $uri));
	generate($uri, ['follow.sql'], rows => $is_pgbench ? 0 : _scaled($options, 1e6));
	return { database => $database, uri => $uri, whole => 1 };
}

sub _paused_job
{
	my ($load) = @_;

	copy_schema($load, '--schema-only');
	create_server($load);
	import_tables($load);
	query(
		$load->{target},
		'CREATE EXTENSION bulkload',
		q{CALL bulkload_wait(bulkload_start('legacy.*', follow => true))},
		'SELECT bulkload_pause(1)');
	return { target => $load->{target}, start => 'SELECT bulkload_resume(1)', end => 'SELECT bulkload_cancel(1)' };
}

sub _subscription
{
	my ($load, $slot) = @_;

	query($load->{target}, <<~"SQL");
		CREATE SUBSCRIPTION s CONNECTION '$load->{source}' PUBLICATION everything
		WITH (enabled = false, copy_data = false, create_slot = false, slot_name = '$slot')
		SQL
	return { target => $load->{target}, start => 'ALTER SUBSCRIPTION s ENABLE', end => 'DROP SUBSCRIPTION s' };
}

# Prepares so many runs from the source's present position, for one method or else for both.
# Returns a function that gives a method its next: the target, and the SQL to start and end.
sub _followers
{
	my ($options, $case, $runs, $only) = @_;
	my $name = $case->{database};
	my $new = sub {
		my ($database, %more) = @_;
		return new_load($options, { %$case, %more }, $database, _source_port($options));
	};
	my @jobs = map { _paused_job($new->("${name}_$_")) } 1 .. (!$only || $only->{start} ? $runs : 0);
	my @slots = map { "${name}_$_" } 1 .. (!$only || !$only->{start} ? $runs : 0);

	if (@slots)
	{
		my $load = $new->($name);

		copy_schema($load);
		query($load->{target}, 'VACUUM (FREEZE, ANALYZE)');
		query($case->{uri}, map { "SELECT pg_create_logical_replication_slot('$_', 'pgoutput')" } @slots);
	}
	return sub {
		my ($method) = @_;
		return $method->{start} ? shift @jobs : _subscription($new->('subscriber', template => $name), shift @slots);
	};
}

# Commits a beat on the source. Returns what a target needs to catch up with it.
sub _last_beat
{
	my ($source) = @_;
	my $at = query($source, 'UPDATE beat SET at = now() RETURNING at');
	my @digests = digests($source, @TABLES);

	return {
		tables => [ map { +{ %$_, digest => shift @digests } } @TABLES ],
		await => [ q{SET statement_timeout = '10min'}, <<~"SQL" ] };
			DO \$\$ BEGIN
				WHILE NOT EXISTS (SELECT FROM beat WHERE at >= '$at') LOOP COMMIT; PERFORM pg_sleep(0.01); END LOOP;
			END \$\$
			SQL
}

sub _end
{
	my ($follower, $goal) = @_;

	query($follower->{target}, @{ $goal->{await} }, $follower->{end});
	return check_contents($follower->{target}, @{ $goal->{tables} });
}

sub _backlog_case
{
	my ($options, $workload) = @_;
	my $case = _new_source($options, $workload);
	my $followers = _followers($options, $case, $options->{runs});
	my $transactions = _scaled($options, 200_000);

	query($case->{uri}, 'SET synchronous_commit = off', "CALL load.$workload($transactions)", 'CHECKPOINT');
	my $goal = _last_beat($case->{uri});

	return { %$case, name => "$transactions $workload", measure => sub { _drain($followers->(@_), $goal) } };
}

sub _drain
{
	my ($follower, $goal) = @_;

	# Reading the tables once has them cached alike for both methods.
	digests($follower->{target}, @TABLES);
	query($follower->{target}, 'CHECKPOINT');
	my $start = clock_gettime(CLOCK_MONOTONIC);
	query($follower->{target}, $follower->{start}, @{ $goal->{await} });
	my $seconds = clock_gettime(CLOCK_MONOTONIC) - $start;

	_end($follower, $goal);
	return $seconds;
}

# The greatest age, in milliseconds, that the latest beat reaches on the target.
sub _lag
{
	my ($source, $follower, $seconds) = @_;
	my $count = 'SELECT count(*) FROM pgbench_history';

	query($follower->{target}, 'CHECKPOINT', $follower->{start}, @{ _last_beat($source)->{await} });
	my $before = query($source, $count);
	my @writers = map { spawn($_) } psql_command($source, "CALL load.beats($seconds + 2)"),
	  "PGOPTIONS='-c synchronous_commit=off' " . quoted(qw(pgbench -n -Mprepared -c4), "-R$RATE", "-T$seconds", $source);
	my $lag = query($follower->{target}, <<~"SQL", 'SELECT 1000 * extract(epoch FROM max(lag)) FROM sample');
		DO \$\$
		DECLARE
			began timestamptz := now();
		BEGIN
			CREATE TEMPORARY TABLE sample (lag interval);
			WHILE now() < began + interval '$seconds s' LOOP
				INSERT INTO sample SELECT clock_timestamp() - greatest(at, began) FROM beat;
				PERFORM pg_sleep(0.02);
				COMMIT;
			END LOOP;
		END \$\$
		SQL

	for my $writer (@writers)
	{
		waitpid $writer, 0;
		die "a writer failed; see log/commands.log\n" if $?;
	}
	my $rate = int((query($source, $count) - $before) / $seconds);
	warn "pgbench reached only $rate transactions a second\n" if $rate < 0.95 * $RATE;
	_end($follower, _last_beat($source));
	return $lag;
}

1;
