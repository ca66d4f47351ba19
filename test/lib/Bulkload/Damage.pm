package Bulkload::Damage;

# A relay on loopback, in front of a source node, that damages COPY data on its way to the
# target. All else passes untouched.

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use IO::Select;
use IO::Socket::INET;
use POSIX qw(_exit);

# The function gets the body of each CopyData message and its position in that COPY, from 0.
# It returns the bodies to send instead. The relay ends with the object.
sub new
{
	my ($class, $node, $damage) = @_;
	my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 16) or croak "cannot listen: $@";
	my $pid = fork // croak "cannot fork: $!";

	# _exit keeps a child from running the END blocks, which would stop the nodes.
	_exit(eval { _serve($listener, $node->port, $damage); 1 } ? 0 : 1) if $pid == 0;
	return bless { pid => $pid, port => $listener->sockport }, $class;
}

sub port { my ($self) = @_; return $self->{port} }

sub DESTROY
{
	my ($self) = @_;

	local $? = 0;
	kill 'KILL', $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

sub _serve
{
	my ($listener, $port, $damage) = @_;

	local $SIG{CHLD} = 'IGNORE';
	while (my $client = $listener->accept)
	{
		next if fork;
		close $listener;
		return _relay($client, IO::Socket::INET->new("127.0.0.1:$port"), $damage);
	}
	return;
}

# The client must not ask for encryption, whose answer is not a message.
sub _relay
{
	my ($client, $server, $damage) = @_;
	my $sockets = IO::Select->new($client, $server);
	my ($pending, $position) = ('', 0);

	while (my ($ready) = $sockets->can_read)
	{
		sysread $ready, my $bytes, 65_536 or last;
		if ($ready == $client)
		{
			print {$server} $bytes;
			next;
		}

		my $out = '';
		$pending .= $bytes;
		while (length $pending >= 5 && length $pending > (my $length = unpack 'xN', $pending))
		{
			my ($type, $body) = unpack 'a x4 a*', substr $pending, 0, $length + 1, '';

			$position = 0 if $type ne 'd';
			$out .= pack 'a N a*', $type, 4 + length, $_ for $type eq 'd' ? $damage->($body, $position++) : $body;
		}
		print {$client} $out;
	}
	return;
}

1;
