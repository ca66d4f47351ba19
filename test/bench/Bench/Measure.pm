package Bench::Measure;

# The ways to measure. Each takes a method and a load, and returns one number.

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(sum);
use POSIX qw(sysconf _SC_CLK_TCK);
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

use Bench::Data;
use Bench::Report qw(median);
use Bench::Schema;
use Bench::Shell;

our @EXPORT = qw(elapsed_seconds target_cpu_per_row job_milliseconds planning_seconds);

sub elapsed_seconds
{
	my ($method, $load) = @_;
	return _metered($method, $load, sub { clock_gettime(CLOCK_MONOTONIC) });
}

sub target_cpu_per_row
{
	my ($method, $load) = @_;
	my ($postmaster) = _first_line('target/postmaster.pid') =~ /(\d+)/;
	my $seconds = _metered($method, $load, sub { _cpu_seconds($postmaster) });

	return 1e9 * $seconds / sum(map { $_->{rows} } @{ $load->{tables} });
}

# From the call to "complete", in a session that is open already.
sub job_milliseconds
{
	my ($method, $load) = @_;
	my $truncate = 'TRUNCATE ' . join ', ', table_names($load);

	_prepare_job($method, $load);
	my @times = _times($load, map { ($truncate, _timed("CALL bulkload_wait($method->{start})")) } 1 .. 11);
	_check($method, $load);
	return median(@times);
}

sub planning_seconds
{
	my ($method, $load) = @_;

	_prepare_job($method, $load);
	my @times = _times($load, 'BEGIN', _timed("SELECT $method->{start}"), 'ROLLBACK');
	$method->{after}->($load);
	return $times[0] / 1000;
}

# How far the meter moves during a load and the checkpoint that follows it.
sub _metered
{
	my ($method, $load, $meter) = @_;

	create_bare_tables($load) if !$load->{ready};
	$method->{before}->($load) if $method->{before};
	query($load->{target}, 'CHECKPOINT');

	my $start = $meter->();
	$method->{run}->($load);
	query($load->{target}, 'CHECKPOINT');
	my $used = $meter->() - $start;

	_check($method, $load);
	return $used;
}

sub _check
{
	my ($method, $load) = @_;

	$method->{after}->($load) if $method->{after};
	check_contents($load->{target}, @{ $load->{tables} });
	check_ready($load->{target}) if $load->{ready};
	return;
}

sub _prepare_job
{
	my ($method, $load) = @_;

	copy_schema($load, '--schema-only');
	$method->{before}->($load);
	query($load->{target}, 'CHECKPOINT');
	return;
}

sub _timed
{
	my ($statement) = @_;
	return ('\timing on', $statement, '\timing off');
}

sub _times
{
	my ($load, @statements) = @_;
	return map { /^Time: ([\d.]+) ms/ } query($load->{target}, @statements);
}

# CPU time of a process and its children, living or ended.
sub _cpu_seconds
{
	my ($parent) = @_;
	my ($ended, $ticks);

	# A child that ends meanwhile would count twice or not at all, so then look again.
	do
	{
		$ended = (_process_ticks($parent))[1];
		$ticks = $ended;
		for my $pid (map { /(\d+)/ } glob '/proc/[0-9]*')
		{
			my ($its_parent, $its_ticks) = _process_ticks($pid) or next;
			$ticks += $its_ticks if $its_parent == $parent;
		}
	} while ($ended != (_process_ticks($parent))[1]);
	return $ticks / sysconf(_SC_CLK_TCK);
}

# The parent of a process, and the CPU ticks of the process and of its ended children.
sub _process_ticks
{
	my ($pid) = @_;
	my @fields = split ' ', (_first_line("/proc/$pid/stat") // return) =~ s/.*\)//r;

	return ($fields[1], sum(@fields[ 11 .. 14 ]));
}

sub _first_line
{
	my ($path) = @_;
	my $line;

	if (open my $file, '<', $path)
	{
		$line = <$file>;
		close $file;
	}
	return $line;
}

1;
