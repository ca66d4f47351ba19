package Bench::Shell;

# Runs programs and SQL. A database is named by its URI.

use v5.26;
use warnings;

use Exporter 'import';
use POSIX qw(_exit);

our @EXPORT = qw(uri quoted psql_command query run spawn run_all);

sub uri
{
	my ($port, $database) = @_;
	return "postgres://postgres\@127.0.0.1:$port/$database?sslmode=disable";
}

sub quoted
{
	my (@words) = @_;
	return join ' ', map { "'" . s/'/'\\''/gr . "'" } @words;
}

# The command line that runs these statements, or else standard input.
sub psql_command
{
	my ($uri, @statements) = @_;
	return quoted(qw(psql -XqAt -v ON_ERROR_STOP=1 -d), $uri, map { ('-c', $_) } @statements);
}

# Returns the lines that the statements print; in scalar context, the first.
sub query
{
	my ($uri, @statements) = @_;

	open my $psql, '-|', psql_command($uri, 'SET client_min_messages = warning', @statements)
	  or die "cannot run psql: $!\n";
	chomp(my @lines = <$psql>);
	close $psql or die 'failed: ' . substr("@statements", 0, 300) . "\n";
	return wantarray ? @lines : $lines[0];
}

# Starts a command line, with its output in log/commands.log, and returns its process id.
sub spawn
{
	my ($command) = @_;
	my $pid = fork // die "cannot fork: $!\n";

	return $pid if $pid;
	open STDOUT, '>>', 'log/commands.log' and open STDERR, '>&', \*STDOUT or _exit(1);
	exec qw(bash -o pipefail -c), $command or _exit(1);
}

# Runs command lines in order, so many at once. Dies if one fails.
sub run_all
{
	my ($at_once, @commands) = @_;
	my %running;

	while (@commands || %running)
	{
		if (@commands && keys %running < $at_once)
		{
			my $command = shift @commands;
			$running{ spawn($command) } = $command;
			next;
		}
		my $command = delete $running{ wait() } // next;
		next if $? == 0;
		system 'tail -n 15 log/commands.log >&2';
		die 'failed: ' . substr($command, 0, 300) . "\n";
	}
	return;
}

sub run
{
	my (@commands) = @_;
	return run_all(1, @commands);
}

1;
