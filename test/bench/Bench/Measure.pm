package Bench::Measure;

# The ways to measure. Each takes a method and a load, and returns one number.

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(max sum);
use POSIX qw(sysconf WNOHANG _SC_CLK_TCK);
use Time::HiRes qw(clock_gettime sleep CLOCK_MONOTONIC);

use Bench::Data;
use Bench::Report qw(median);
use Bench::Schema;
use Bench::Shell;

our @EXPORT = qw(elapsed_seconds elapsed_per_row target_cpu_per_row worker_megabytes
  job_milliseconds planning_seconds);

sub elapsed_seconds
{
	my ($method, $load) = @_;
	return _metered($method, $load, sub { clock_gettime(CLOCK_MONOTONIC) });
}

sub elapsed_per_row
{
	my ($method, $load) = @_;
	return _nanoseconds_per_row($load, elapsed_seconds($method, $load));
}

sub target_cpu_per_row
{
	my ($method, $load) = @_;
	my $postmaster = _postmaster();

	return _nanoseconds_per_row($load, _metered($method, $load, sub { _cpu_seconds($postmaster) }));
}

# The most private memory that any one worker has. The kernel keeps no such peak, so sample.
sub worker_megabytes
{
	my ($method, $load) = @_;
	my $postmaster = _postmaster();
	my $peak = 0;

	_prepare($method, $load);
	my $call = spawn(psql_command($load->{target}, _call($method, $load)));
	until (waitpid $call, WNOHANG)
	{
		$peak = max($peak, map { _worker_kilobytes($_) } keys %{ _children($postmaster) });
		sleep 0.005;
	}
	die "the load failed; see log/commands.log\n" if $?;
	_check($method, $load);
	return $peak / 1024;
}

# From the call to "complete", in a session that is open already.
sub job_milliseconds
{
	my ($method, $load) = @_;
	my $truncate = 'TRUNCATE ' . join ', ', table_names($load);

	_prepare_job($method, $load);
	my @times = _times($load, map { ($truncate, _timed(_call($method, $load))) } 1 .. 11);
	_check($method, $load);
	return median(@times);
}

sub planning_seconds
{
	my ($method, $load) = @_;

	_prepare_job($method, $load);
	my @times = _times($load, 'BEGIN', _timed('SELECT ' . $method->{start}->($load)), 'ROLLBACK');
	$method->{after}->($load);
	return $times[0] / 1000;
}

# How far the meter moves during a load and the checkpoint that follows it.
sub _metered
{
	my ($method, $load, $meter) = @_;

	_prepare($method, $load);
	my $start = $meter->();
	$method->{run}->($load);
	_checkpoint($load);
	my $used = $meter->() - $start;

	_check($method, $load);
	return $used;
}

sub _prepare
{
	my ($method, $load) = @_;

	create_bare_tables($load) if !$load->{ready} && !$load->{template};
	$load->{spread}->($load) if $load->{spread};
	$method->{before}->($load) if $method->{before};
	return _checkpoint($load);
}

sub _checkpoint
{
	my ($load) = @_;

	query($_, 'CHECKPOINT') for $load->{target}, @{ $load->{shards} // [] };
	return;
}

sub _call
{
	my ($method, $load) = @_;
	return 'CALL bulkload_wait(' . $method->{start}->($load) . ')';
}

sub _nanoseconds_per_row
{
	my ($load, $seconds) = @_;
	return 1e9 * $seconds / sum(map { $_->{rows} } @{ $load->{tables} });
}

sub _check
{
	my ($method, $load) = @_;

	$method->{after}->($load) if $method->{after};
	return if $method->{discards};
	$load->{mend}->($load) if $load->{mend};

	# A target that had all its rows before would pass a count.
	my $check = $load->{count_only} && !$load->{template} ? \&check_counts : \&check_contents;
	$check->($load->{target}, @{ $load->{tables} });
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
		$ticks = sum($ended, values %{ _children($parent) });
	} while ($ended != (_process_ticks($parent))[1]);
	return $ticks / sysconf(_SC_CLK_TCK);
}

sub _postmaster { return _contents('target/postmaster.pid') =~ s/\n.*//sr }

# The CPU ticks of each child of a process, by its id.
sub _children
{
	my ($parent) = @_;
	my %ticks;

	for my $pid (map { /(\d+)/ } glob '/proc/[0-9]*')
	{
		my ($its_parent, $its_ticks) = _process_ticks($pid) or next;
		$ticks{$pid} = $its_ticks if $its_parent == $parent;
	}
	return \%ticks;
}

sub _worker_kilobytes
{
	my ($pid) = @_;

	return if (_contents("/proc/$pid/cmdline") // '') !~ /bulkload worker/;
	return (_contents("/proc/$pid/status") // '') =~ /^RssAnon:\s*(\d+)/m;
}

# The parent of a process, and the CPU ticks of the process and of its ended children.
sub _process_ticks
{
	my ($pid) = @_;
	my @fields = split ' ', (_contents("/proc/$pid/stat") || return) =~ s/.*\)//r;

	return ($fields[1], sum(@fields[ 11 .. 14 ]));
}

sub _contents
{
	my ($path) = @_;
	my $contents;

	if (open my $file, '<', $path)
	{
		$contents = join '', <$file>;
		close $file;
	}
	return $contents;
}

1;
