package Bulkload::Follow;

# Checks for jobs with follow => true, on a Bulkload::Pair.

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use Exporter 'import';
use Test::More;

our @EXPORT = qw(await_caught_up followed_ok nothing_left_ok);

# Waits until all that the source has committed is applied. Dies if the job fails.
sub await_caught_up
{
	my ($pair, $job) = @_;
	my $lsn = $pair->on_source('SELECT pg_current_wal_flush_lsn()');
	my $from = "FROM bulkload.jobs JOIN bulkload.streams USING (job_id) WHERE job_id = $job";

	$pair->wait_until("SELECT applied_lsn >= '$lsn' OR state = 'failed' $from");
	my $error = $pair->on_target("SELECT error $from");
	croak "job $job failed: $error" if $error;
	return;
}

# A test for each table: after some SQL on the source, the target has the same rows.
sub followed_ok
{
	my ($pair, $job, $name, $sql, @tables) = @_;

	$pair->on_source($sql);
	await_caught_up($pair, $job);
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$pair->same_rows_ok($_, "$name: $_") for @tables;
	return;
}

# One test: the source has no slot and no publication.
sub nothing_left_ok
{
	my ($pair, $after) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(
		$pair->on_source(<<~'SQL'), '', "$after leaves no slot or publication");
			SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
			UNION ALL SELECT pubname FROM pg_publication
			SQL
}

1;
