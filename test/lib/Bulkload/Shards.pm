package Bulkload::Shards;

# For tests of targets whose rows are on other servers.

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;

our @EXPORT = qw(crash load_through refused_ok change_source);

sub crash
{
	my ($node) = @_;

	$node->stop('immediate');
	$node->start;
	return;
}

# Starts a job, calls a function with its id, and waits for the job to complete.
sub load_through
{
	my ($pair, $trouble, @arguments) = @_;
	my $job = $pair->start(@arguments);

	$trouble->($job);
	$pair->wait_for_state($job, 'complete');
	return $job;
}

# One test: the call itself fails with this message.
sub refused_ok
{
	my ($pair, $message, $source, @arguments) = @_;
	my $call = 'SELECT bulkload_start(' . join(', ', "'$source'", @arguments) . ')';

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($pair->error_of($call), $message, "refused: $source @arguments");
}

# Updates some rows of a table (id, v) and adds a hundred.
sub change_source
{
	my ($pair, $table) = @_;

	return $pair->on_source(<<~"SQL");
		UPDATE $table SET v = md5(v) WHERE id % 10 = 0;
		INSERT INTO $table (id, v) SELECT (SELECT max(id) FROM $table) + i, 'new' FROM generate_series(1, 100) i;
		SQL
}

1;
