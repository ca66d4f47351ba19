package Bulkload::Chaos::Writer;

# Two sessions that repeat a statement in a database until they are stopped.

use v5.26;
use warnings;

use File::Temp;
use POSIX qw(_exit WNOHANG);

sub new
{
	my ($class, $node, $database, $statement) = @_;
	my $self = bless { node => $node, database => $database, script => File::Temp->new }, $class;

	say { $self->{script} } $statement;
	$self->{script}->flush;
	$self->revive;
	return $self;
}

# Starts them again if a fault has ended them.
sub revive
{
	my ($self) = @_;

	return if $self->{pid} && !waitpid $self->{pid}, WNOHANG;
	$self->{pid} = fork // die "cannot fork: $!\n";
	return if $self->{pid};
	local $ENV{PGAPPNAME} = 'pgbench';
	exec qw(pgbench --no-vacuum --client=2 --rate=40 --latency-limit=200 --time=600), "--file=$self->{script}",
	  $self->{node}->connstr($self->{database})
	  or _exit(1);
}

sub stop
{
	my ($self) = @_;

	kill 'TERM', $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

1;
