# Nothing stays behind on the source: no slot after a drop, and no session after a stop.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Follow qw(followed_ok);
use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => 'bulkload.checkpoint_size = 64kB');

subtest 'what a slot depends on cannot be dropped' => sub {
	my $pair = gated_pair($source, $target, rows => 10);
	my $drop_database = "\\c postgres\nDROP DATABASE " . $pair->name;
	my $refusal = qr/job 2 has a replication slot.*HINT.*bulkload_cancel/s;
	my @drops = (
		$drop_database,
		"$drop_database WITH (FORCE)",
		'DROP SERVER old CASCADE',
		'DROP USER MAPPING FOR CURRENT_USER SERVER old',
		'DROP EXTENSION postgres_fdw CASCADE',
		'DROP EXTENSION bulkload',
		'DROP SCHEMA public CASCADE',
		'BEGIN; SELECT bulkload_cancel(2); DROP SERVER old CASCADE; COMMIT');

	$pair->on_target(q{BEGIN; SAVEPOINT s; SELECT bulkload_start('legacy.t', follow => true); ROLLBACK TO s; COMMIT});
	$pair->load('legacy.t', 'follow => true');
	for my $drop (@drops)
	{
		like($pair->error_of($drop), $refusal, $drop =~ s/.*\n//r);
		followed_ok($pair, 2, 'the job goes on', q{UPDATE t SET v = v || '.'}, 't');
	}

	is( $pair->error_of(
			q{CREATE SERVER spare FOREIGN DATA WRAPPER postgres_fdw;
			  CREATE USER MAPPING FOR CURRENT_USER SERVER spare; DROP SERVER spare CASCADE;
			  CREATE USER MAPPING FOR PUBLIC SERVER old; DROP USER MAPPING FOR PUBLIC SERVER old}),
		'',
		'other servers and mappings can');

	$pair->on_target('SELECT bulkload_pause(2)');
	$target->restart;
	like($pair->error_of($_), $refusal, 'paused, and after a restart: ' . s/.*\n//r) for @drops[ 0, 2 ];

	is($pair->error_of("SELECT bulkload_cancel(2);\n$drop_database"), '', 'once the job has ended, they can');
	is($pair->on_source('SELECT count(*) FROM pg_replication_slots'), 0, 'and the slot is gone');
};

sub stop_behind_silent_link
{
	my ($port, $relay) = @_;
	my %pairs = map { $_ => gated_pair($source, $target, port => $port) } qw(pause cancel);
	my $sessions = q{FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^bulkload job'};

	$_->start('legacy.t', 'workers => 1', q{max_rate => '1kB'}) for values %pairs;
	$_->wait_until('SELECT rows_loaded > 0 FROM bulkload.jobs') for values %pairs;
	kill 'USR2', $relay;
	for my $call (sort keys %pairs)
	{
		my $pair = $pairs{$call};

		is($pair->on_source("SELECT count(*) $sessions"), 2, 'leader and worker have a session each');
		$pair->on_target("SELECT bulkload_$call(1)");
		ok($source->poll_query_until($pair->name, "SELECT count(*) = 0 $sessions"), "bulkload_$call ends them");
	}
	return;
}

subtest 'a stop behind a silent link' => sub { through_relay($source, \&stop_behind_silent_link) };

done_testing();
