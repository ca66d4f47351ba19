# What users do to a job, and to the database around it, while it runs.

use strict;
use warnings FATAL => 'all';

use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source();
my $target = start_target(conf => <<~'CONF');
	max_worker_processes = 20
	bulkload.checkpoint_size = 64kB
	CONF

$target->safe_psql('postgres', 'CREATE ROLE ann LOGIN SUPERUSER');

# A job on t and on u, whose target it has to create, that has read a little of t.
sub slow_job
{
	my $mode = shift // 'copy';
	my $pair = gated_pair($source, $target, source_sql => 'CREATE TABLE u (id int PRIMARY KEY)');

	# Not as the owner of the staging tables, so that they get a privilege for pg_dump to find.
	$pair->on_target(<<~"SQL");
		CREATE USER MAPPING FOR ann SERVER old OPTIONS (user :'USER');
		SET ROLE ann;
		SELECT bulkload_start('legacy.*', mode => '$mode', workers => 1, max_rate => '1kB');
		SQL
	$pair->wait_until('SELECT rows_loaded > 0 FROM bulkload.jobs');
	return $pair;
}

# It takes more workers than t has batches for one to get to u.
sub await_draft
{
	my ($pair) = @_;

	$pair->on_target('SELECT bulkload_alter(1, workers => 10)');
	return $pair->wait_until(q{SELECT count(*) = 1 FROM pg_namespace WHERE nspname ~ '^bulkload_draft'});
}

sub ends_right
{
	my ($pair, $job) = @_;

	$job //= 1;
	$pair->on_target("SELECT bulkload_alter($job, max_rate => '1GB'); CALL bulkload_wait($job)");
	return $pair->same_rows_ok('t');
}

# Runs each piece of SQL in a session of its own, all at once; returns the outputs.
sub at_once
{
	my ($pair, @commands) = @_;
	my @outputs = ('') x @commands;
	my @sessions = map {
		IPC::Run::start([ 'psql', '-XAtq', '-c', 'SET client_min_messages = error', '-c', $commands[$_],
				$target->connstr($pair->name) ], '>&', \$outputs[$_])
	} 0 .. $#commands;

	$_->finish for @sessions;
	return join '', @outputs;
}

subtest 'pause, resume and alter' => sub {
	my $pair = slow_job();

	$pair->on_target('SELECT bulkload_alter(1, workers => 3)');
	$pair->wait_until(q{SELECT count(*) = 3 FROM bulkload.workers WHERE role = 'worker'});
	$pair->on_target('BEGIN; SELECT bulkload_cancel(1); ROLLBACK');
	await_event($pair, 'snapshot_lost');
	pass('a job goes on after a cancel that is rolled back');

	$pair->on_target('SELECT bulkload_pause(1)');
	is($pair->on_target('SELECT count(*) FROM bulkload.workers'), 0, 'a pause frees the workers');
	ok($source->poll_query_until('postgres', q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name ~ '^bulkload'}),
		'and the source');

	unlike(at_once($pair, map { "SELECT bulkload_$_" } ('resume(1)', 'pause(1)', 'alter(1, workers => 2)') x 3),
		qr/\S/, 'calls at the same time do not get in each other\'s way');
	$pair->on_target('SELECT bulkload_resume(1)');
	ends_right($pair);
};

subtest 'max_rate' => sub {
	my $pair = gated_pair($source, $target);

	$pair->load('legacy.t', 'workers => 3', q{max_rate => '400kB'});
	is( $pair->on_target(
			q{SELECT bytes_read / extract(epoch FROM finished_at - started_at + '0.2s') < 400 * 1024
			  FROM bulkload.jobs JOIN bulkload.tables USING (job_id)}),
		't',
		'holds for all workers together');
};

subtest 'repeated calls and restart' => sub {
	my $pair = gated_pair($source, $target);
	my $call = q{SELECT bulkload_start('legacy.t', max_rate => '1kB')};

	is(at_once($pair, ($call) x 4), "1\n" x 4, 'equal calls at once get one job');
	$pair->on_target('SELECT bulkload_pause(1)');
	is(at_once($pair, ($call) x 4), "1\n" x 4, 'and resume it');
	is(count_events($pair, 'job_resumed'), 1, 'once');
	is($pair->start('legacy.t', 'restart => true', q{max_rate => '1kB'}), 2, 'restart makes a new job');
	is($pair->on_target('SELECT state FROM bulkload.jobs WHERE job_id = 1'), 'cancelled', 'in place of the old');
	ends_right($pair, 2);
	nothing_left_ok($pair, 'nothing is left of either');
};

subtest 'ending a job leaves nothing' => sub {
	my @endings = (
		'SELECT bulkload_cancel(1)',
		'DROP SERVER old CASCADE',
		'DROP EXTENSION bulkload',
		"\\c postgres\nDROP DATABASE NAME");

	for my $ending (@endings)
	{
		my $pair = slow_job();

		await_draft($pair);
		$pair->on_target($ending =~ s/NAME/$pair->name/er);
		nothing_left_ok($pair, $ending =~ s/.*\n//r);
		next if $ending !~ /SERVER/;
		like($pair->error_of('CALL bulkload_wait(1)'), qr/was dropped during the load/, 'the job says why');
		like($pair->error_of('SELECT bulkload_resume(1)'), qr/repeat the call/, 'and cannot be resumed');
	}
};

subtest 'dropping the target' => sub {
	my $pair = gated_pair($source, $target, gate_at => 1000);

	$pair->start('legacy.t', 'workers => 1');
	await_gate($pair);
	$pair->on_target('DROP TABLE t');
	nothing_left_ok($pair, 'does not wait for a batch, and leaves nothing');
	like($pair->error_of('CALL bulkload_wait(1)'), qr/public.t was dropped/, 'fails the job');
	$pair->on_target('CREATE TABLE t (id int, v text); SELECT bulkload_resume(1); CALL bulkload_wait(1)');
	$pair->same_rows_ok('t', 'which loads a new one when resumed');
};

subtest 'a table that is lost after another was applied' => sub {
	my $pair = gated_pair(
		$source, $target,
		schema => 'CREATE TABLE u (id int REFERENCES t)',
		source_sql => 'INSERT INTO u VALUES (1)',
		target_sql => 'ALTER TABLE u ADD CHECK (gate(id = 1))');

	$pair->start('legacy.*', q{mode => 'append'});
	await_gate($pair);
	$pair->on_target('SELECT bulkload_pause(1); DROP TABLE u; CREATE TABLE u (id int); SELECT bulkload_resume(1)');
	like($pair->error_of('CALL bulkload_wait(1)'), qr/public.u: its rows are lost/, 'fails the job');
	$pair->on_target(q{SELECT bulkload_skip(1, 'legacy.u'); CALL bulkload_wait(1)});
	$pair->same_rows_ok('t');
};

subtest 'pg_dump' => sub {
	for my $mode (qw(copy append))
	{
		my $pair = slow_job($mode);
		my $copy = $pair->name . '_restored';

		await_draft($pair);
		my ($dump, $complaints) = run_command([ 'pg_dump', $target->connstr($pair->name) ]);
		is($complaints, '', "works during a $mode");
		unlike($dump, qr/job1_|bulkload_draft/, 'shows no work table');
		$target->safe_psql('postgres', "CREATE DATABASE $copy");
		$target->safe_psql($copy, $dump);
		is($target->safe_psql($copy, 'SELECT count(*) FROM bulkload.jobs'), 0, 'nor a job to start');
		ends_right($pair);
	}
};

subtest 'rewriting' => sub {
	my %replans = (
		q{SELECT format('VACUUM (FULL) %s', work)} => 0,
		q{SELECT format('CREATE INDEX rewrite ON %s (v); CLUSTER %1$s USING rewrite', work)} => 1);

	for my $command (sort keys %replans)
	{
		my $pair = gated_pair($source, $target, gate_at => 2000);

		$pair->start('legacy.t', 'workers => 1');
		await_gate($pair);
		$pair->on_target(<<~"SQL");
			SELECT bulkload_pause(1);
			$command FROM (SELECT work_table::regclass FROM bulkload.work_table) AS w (work) \\gexec
			DELETE FROM gates;
			SELECT bulkload_resume(1);
			CALL bulkload_wait(1);
			SQL
		$pair->same_rows_ok('t');
		is(count_events($pair, 'table_replanned'), $replans{$command}, "what is read again after $command");
	}

	my $pair = gated_pair($source, $target);
	$pair->start('legacy.t', q{max_rate => '300kB'});
	$pair->wait_until('SELECT rows_loaded > 0 FROM bulkload.jobs');
	$pair->on_target("VACUUM FULL;\nCALL bulkload_wait(1)");
	$pair->same_rows_ok('t', 'VACUUM FULL beside a running job');
	is(count_events($pair, 'table_replanned'), 0, 'costs no progress');
};

subtest 'a database that is closed for a while' => sub {
	my $pair = slow_job();
	my $allow = 'ALTER DATABASE ' . $pair->name . ' ALLOW_CONNECTIONS';

	$target->safe_psql('postgres', "$allow false");
	$target->restart;
	$target->safe_psql('postgres', "$allow true; SELECT pg_reload_conf()");
	ends_right($pair);
};

subtest 'history_retention' => sub {
	my $pair = gated_pair($source, $target, source_sql => 'CREATE TABLE u (id int)');

	$pair->load('legacy.t');
	$pair->on_target(q{BEGIN; SELECT bulkload_pause(bulkload_start('legacy.u')); COMMIT});
	$pair->on_target(
		q{UPDATE bulkload.job SET finished_at = now() - interval '2d';
		  ALTER SYSTEM SET bulkload.history_retention = '1d'; SELECT pg_reload_conf()});
	$pair->wait_until('SELECT count(*) = 0 FROM bulkload.jobs WHERE job_id = 1');
	is($pair->on_target("SELECT string_agg(DISTINCT job_id::text, ',') FROM bulkload.$_"),
		2, "$_ keeps just the unfinished job")
	  for qw(job job_table segment task event);
};

done_testing();
