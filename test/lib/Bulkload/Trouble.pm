package Bulkload::Trouble;

# For tests that hold a job still at a chosen point, and then do something to it.
#
# A gate is a function that does not return while its name is in the table "gates".
# Called from a constraint, an index or a trigger of the target, it keeps a worker
# there, also after a restart.

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Pair;

our @EXPORT = qw(gated_pair rows_sql await_gate open_gates await_event count_events
  process_ids end_processes nothing_left_ok through_relay upgrade_ok);

my $gate_sql = <<~'SQL';
	CREATE TABLE gates (name text PRIMARY KEY);
	INSERT INTO gates VALUES ('gate');
	CREATE FUNCTION is_closed(text) RETURNS boolean VOLATILE LANGUAGE plpgsql AS $$
	BEGIN
		RETURN EXISTS (SELECT FROM public.gates WHERE name = $1);
	END $$;
	CREATE FUNCTION gate(applies boolean, name text DEFAULT 'gate')
	RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		WHILE applies AND public.is_closed(name) LOOP
			PERFORM pg_sleep(0.05);
		END LOOP;
		RETURN true;
	END $$;
	SQL

# A Bulkload::Pair with a table t (id, v) of "rows" rows, and the gate "gate" closed.
# With "gate_at", reading stops at the row with that id.
sub gated_pair
{
	my ($source, $target, %options) = @_;
	my $check = $options{gate_at} && "ALTER TABLE t ADD CHECK (gate(id = $options{gate_at}))";

	return Bulkload::Pair->new(
		$source, $target, %options,
		schema => 'CREATE TABLE t (id int PRIMARY KEY, v text);' . ($options{schema} // ''),
		source_sql => rows_sql('t', 1, $options{rows} // 3000) . ($options{source_sql} // ''),
		target_sql => join ';', grep { $_ } $gate_sql, $check, $options{target_sql});
}

sub rows_sql
{
	my ($table, $from, $to) = @_;
	return "INSERT INTO $table SELECT i, repeat(md5(i::text), 4) FROM generate_series($from, $to) i;";
}

sub await_gate
{
	my ($pair) = @_;
	return $pair->wait_until(
		q{SELECT count(*) > 0 FROM bulkload.workers JOIN pg_stat_activity USING (pid)
		  WHERE wait_event = 'PgSleep'});
}

sub open_gates
{
	my ($pair) = @_;
	return $pair->on_target('DELETE FROM gates');
}

sub await_event
{
	my ($pair, $kind, $condition) = @_;
	$condition //= 'true';
	return $pair->wait_until("SELECT count(*) > 0 FROM bulkload.events WHERE kind = '$kind' AND $condition");
}

sub count_events
{
	my ($pair, $kind) = @_;
	return $pair->on_target("SELECT count(*) FROM bulkload.events WHERE kind = '$kind'");
}

sub process_ids
{
	my ($pair, $role) = @_;
	return split /\n/, $pair->on_target("SELECT pid FROM bulkload.workers WHERE role = '$role'");
}

# Terminates all of a server's processes of one role, and waits until they are gone.
sub end_processes
{
	my ($node, $role) = @_;
	my $pids = $node->safe_psql('postgres',
		"SELECT array_agg(pid) FROM pg_stat_activity WHERE backend_type = 'bulkload $role'");

	$node->safe_psql('postgres', "SELECT pg_terminate_backend(unnest('$pids'::int[]))");
	return $node->poll_query_until('postgres',
		"SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = ANY ('$pids')");
}

# One test: in time, the pair has no leader, worker, source session, work table or draft.
sub nothing_left_ok
{
	my ($pair, $test_name) = @_;
	my $name = $pair->name;
	my $sessions = "SELECT count(*) = 0 FROM pg_stat_activity
		WHERE datname = '$name' AND application_name LIKE 'bulkload%job%'";
	my $objects = q{SELECT count(*) = 0 FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid
		WHERE nspname ~ '^bulkload_draft' OR nspname ~ '^bulkload' AND relname ~ '^job[0-9]'};
	my $exists = $pair->target->safe_psql('postgres', "SELECT 1 FROM pg_database WHERE datname = '$name'");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return ok(
		$pair->target->poll_query_until('postgres', $sessions)
		  && $pair->source->poll_query_until('postgres', $sessions)
		  && (!$exists || $pair->target->poll_query_until($name, $objects)),
		$test_name);
}

# Calls a function with the port and the process id of a relay to a server.
sub through_relay
{
	my ($node, $function) = @_;
	my $pid = open my $output, '-|', $^X, 'test/bench/relay.pl', $node->port, 1e9, 0
	  or die "cannot start the relay: $!\n";
	my $worked = eval { $function->(readline($output) + 0, $pid); 1 };
	my $error = $@;

	kill 'TERM', $pid;
	close $output;
	die "$error\n" unless $worked;
	return;
}

# One test: pg_upgrade works from one stopped server to another. Returns the servers' log.
sub upgrade_ok
{
	my ($old, $new, $test_name) = @_;

	chdir $new->basedir or die "cannot change directory: $!\n";
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	command_ok(
		[
			'pg_upgrade', '--no-sync', '--retain',
			'-b' => $old->config_data('--bindir'),
			'-d' => $old->data_dir,
			'-D' => $new->data_dir,
			'-p' => $old->port,
			'-P' => $new->port,
			'-s' => $new->host
		],
		$test_name);
	return slurp_file(glob $new->data_dir . '/pg_upgrade_output.d/*/log/pg_upgrade_server.log');
}

1;
