# What counts as hung and what does not, and the alerts that follow.

use strict;
use warnings FATAL => 'all';

use IO::Socket::INET;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source();
my $target = start_target(conf => <<~'CONF');
	max_worker_processes = 20
	bulkload.checkpoint_size = 64kB
	bulkload.heartbeat_timeout = 2s
	bulkload.max_attempts = 100
	CONF

# Holds once a worker has been at one thing for well over the timeout.
sub await_long_activity
{
	my ($pair) = @_;
	return $pair->wait_until(
		q{SELECT count(*) > 0 FROM bulkload.workers w JOIN pg_stat_activity USING (pid)
		  WHERE role = 'worker' AND xact_start < now() - interval '3s'});
}

subtest 'slow is not hung' => sub {
	my %pairs = (
		'a build that only computes' => gated_pair(
			$source, $target,
			rows => 200,
			target_sql => q{CREATE INDEX ON t ((factorial(30000 + id) > 0 AND factorial(31000 + id) > 0))}),
		'a slow function that returns' => gated_pair(
			$source, $target,
			target_sql => q{CREATE FUNCTION slow() RETURNS boolean LANGUAGE plpgsql
					AS 'BEGIN PERFORM pg_sleep(0.2); RETURN true; END';
				ALTER TABLE t ADD CHECK (slow())}),
		'a throttled job' => gated_pair($source, $target),
		'a source that computes' => gated_pair(
			$source, $target,
			source_sql => 'CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(1000)'));

	$pairs{$_}->start(/source/ ? 'legacy.slow' : 'legacy.t', /throttled/ ? q{max_rate => '1kB'} : ())
	  for keys %pairs;
	my $wrapped = gated_pair($source, $target, source_sql => 'CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(3)');
	$wrapped->start('legacy.slow', q{transport => 'fdw'});

	await_long_activity($_) for values %pairs;
	ok( $target->poll_query_until(
			'postgres', q{SELECT current_setting('server_version_num')::int < 170000 OR
			                     array_agg(wait_event) @> '{BulkloadSupervisor,BulkloadSource,BulkloadIdle}'
			              FROM pg_stat_activity}),
		'waits have names where the server allows that');
	for my $name (sort keys %pairs)
	{
		is(count_events($pairs{$name}, 'worker_hung'), 0, $name);
		$pairs{$name}->on_target('SELECT bulkload_cancel(1)');
	}
	nothing_left_ok($pairs{$_}, "$_ can be cancelled") for sort keys %pairs;

	$wrapped->wait_for_state(1, 'complete');
	$wrapped->same_rows_ok('slow', 'a wrapper that is slow to its first row gets more time');
};

# Stops it while it sleeps, and so holds no lock that the whole server needs.
sub stop_process
{
	my ($pair, $role) = @_;
	my ($pid) = process_ids($pair, $role);
	my $sleeps = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $pid";

	kill 'STOP', $pid;
	until ($pair->on_target($sleeps) eq 't')
	{
		kill 'CONT', $pid;
		$pair->wait_until($sleeps);
		kill 'STOP', $pid;
	}
	return $pid;
}

sub check_hangs
{
	my ($port, $relay) = @_;
	my $endless = <<~'SQL';
		CREATE FUNCTION spin() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN LOOP END LOOP; END';
		ALTER TABLE t ADD CHECK (NOT is_closed('gate') OR spin())
		SQL
	my $looping = gated_pair($source, $target, target_sql => $endless);
	my $silent = gated_pair($source, $target, port => $port);
	my $stopped = gated_pair($source, $target);
	my $headless = gated_pair($source, $target);
	my @pairs = ($looping, $silent, $stopped, $headless);

	$_->start('legacy.t', 'workers => 1', q{max_rate => '20kB'}) for @pairs;
	$_->wait_until('SELECT rows_loaded > 0 FROM bulkload.jobs') for $silent, $stopped, $headless;

	my $worker = stop_process($stopped, 'worker');
	my $leader = stop_process($headless, 'leader');
	kill 'USR2', $relay;
	$_->on_target(q{SELECT bulkload_alter(1, max_rate => '1GB')}) for @pairs;

	await_event($looping, 'worker_hung', q{message ~ '^worker.*reading'});
	open_gates($looping);
	await_event($silent, 'worker_hung', q{message ~ '^leader'});
	$headless->wait_for_state(1, 'complete');
	kill 'CONT', $leader;
	for my $pair ($looping, $silent, $headless)
	{
		$pair->wait_for_state(1, 'complete');
		$pair->same_rows_ok('t');
		nothing_left_ok($pair, 'the hung sessions on the source are ended');
	}

	await_event($stopped, 'intervention_needed');
	ok( $source->poll_query_until(
			'postgres', "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name ~ 'worker $worker '"),
		'the leader ends the session of a hung worker');
	$stopped->on_target('SELECT bulkload_cancel(1)');
	ok(kill(0, $worker), 'a process that will not die is left alive, and does not hold up a cancel');
	kill 'CONT', $worker;
	$stopped->on_target('SELECT pg_reload_conf()');
	nothing_left_ok($stopped, 'what it held goes after it');
	return is(count_events($stopped, 'intervention_needed'), 1, 'it is reported once');
}

subtest 'an endless loop, a silent link and a stopped process' => sub { through_relay($source, \&check_hangs) };

sub set_alert_command
{
	my ($command) = @_;

	$target->safe_psql('postgres', "ALTER SYSTEM SET bulkload.alert_command = '$command'; SELECT pg_reload_conf()");
	return $target->poll_query_until('postgres', 'SHOW bulkload.alert_command', $command);
}

# Speaks just enough SMTP to take one mail, and returns all that the client said.
sub receive_mail
{
	my ($listener) = @_;
	my $client = $listener->accept or return '';
	my ($said, $in_data) = ('', 0);

	print {$client} "220 sink\r\n";
	while (my $line = <$client>)
	{
		$said .= $line;
		next if $in_data && $line ne ".\r\n";
		$in_data = $line eq "DATA\r\n";
		print {$client} $in_data ? "354 go on\r\n" : "250 ok\r\n";
	}
	return $said =~ s/\r//gr;
}

subtest 'alerts' => sub {
	my $pair = gated_pair($source, $target, target_sql => 'ALTER TABLE t ADD CHECK (id <> 7)');
	my $listener = IO::Socket::INET->new(
		LocalAddr => '127.0.0.1',
		Listen => 1,
		Timeout => $PostgreSQL::Test::Utils::timeout_default);

	$pair->on_target(q{ALTER SYSTEM SET bulkload.alert_to = 'ann@example.org, bob@example.org'});
	set_alert_command('msmtp -C /dev/null --host=127.0.0.1 --from=db@example.org -t --port=' . $listener->sockport);
	my (undef, $heard) = $target->psql($pair->name,
		q{LISTEN bulkload; CALL bulkload_wait(bulkload_start('legacy.t')); SELECT;},
		on_error_stop => 0);
	like($heard, qr/payload "\{"event_id": \d+, "job_id": 1, "kind": "job_failed"\}"/, 'an event is notified');
	like(slurp_file($target->logfile), qr/bulkload job 1: job_failed: could not load/, 'and logged');

	my $mail = receive_mail($listener);
	like($mail, qr/^RCPT TO:<$_\@example.org>$/m, "the mail goes to $_") for qw(ann bob);
	like($mail, qr/^Subject: bulkload: job_failed in job 1$/m, 'names the kind');
	like($mail, qr/in database @{[ $pair->name ]}.*violates check constraint/s, 'and tells where and why');

	my $hung = gated_pair($source, $target, gate_at => 1);
	$hung->start('legacy.t', 'workers => 1');
	like(receive_mail($listener), qr/^Subject: bulkload: worker_hung/m, 'a hung worker is mailed');
	$hung->on_target('SELECT bulkload_cancel(1)');

	set_alert_command('exit 3');
	$pair->load_error('legacy.t');
	ok($target->wait_for_log(qr/alert_command failed: .*exit code 3/), 'a failing command is logged');

	# This one lasts as long as the file.
	my $file = $target->basedir . '/mailing';
	append_to_file($file, '');
	set_alert_command("while [ -e $file ]; do sleep 1; done");
	$pair->load_error('legacy.t');
	$pair->load('legacy.t', 'max_errors => 1');
	pass('a slow command holds up no job');
	unlink $file;
};

done_testing();
