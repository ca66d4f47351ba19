# A slow link on loopback: perl relay.pl PORT BYTES_PER_SECOND ROUND_TRIP_SECONDS
# Prints the port that it listens on. All connections share the rate, in each direction.
# SIGUSR1 cuts the open connections, and SIGUSR2 makes them silent; new ones work.

use v5.26;
use warnings;

use IO::Select;
use IO::Socket::INET;
use List::Util qw(max min);
use Socket qw(IPPROTO_TCP SOL_SOCKET SO_RCVBUF TCP_NODELAY);
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

use constant {
	CHUNK => 64 * 1024,
	WINDOW => 4 * 1024 * 1024,    # most bytes under way on one connection
	BACKLOG => 0.010,             # most seconds of data waiting for the link
};

my ($port, $rate, $round_trip) = @ARGV;
my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 64) or die "cannot listen: $@\n";

# A flow is one direction of a connection. Its queue holds [arrival time, bytes], and no
# bytes means the end. The flows of one direction share a link, which is busy until "free_at".
my @links = ({ free_at => 0 }, { free_at => 0 });
my (@flows, @stalled, @signals);

local $SIG{PIPE} = 'IGNORE';
local @SIG{qw(USR1 USR2)} = (sub { push @signals, @_ }) x 2;
STDOUT->autoflush;
say $listener->sockport;
step() while 1;

sub now { return clock_gettime(CLOCK_MONOTONIC) }

sub step
{
	my ($readers, $writers) = (IO::Select->new($listener), IO::Select->new);
	my $now = now();
	my $wait = 1;

	for my $flow (@flows)
	{
		my $busy = $flow->{link}{free_at} - BACKLOG - $now;

		if    ($busy > 0)                                    { $wait = min($wait, $busy) }
		elsif (!$flow->{ended} && $flow->{queued} < WINDOW) { $readers->add($flow->{from}) }

		my $next = $flow->{queue}[0] or next;
		if ($next->[0] > $now) { $wait = min($wait, $next->[0] - $now) }
		else                   { $writers->add($flow->{to}) }
	}

	my ($readable) = IO::Select->select($readers, $writers, undef, $wait);
	my %is_readable = map { $_ => 1 } @{ $readable // [] };

	obey(shift @signals) while @signals;
	receive($_) for grep { $is_readable{ $_->{from} } } @flows;
	deliver($_) for @flows;
	@flows = grep { !$_->{ended} || @{ $_->{queue} } } @flows;
	connect_client() if $is_readable{$listener};
	return;
}

# A socket closes when no flow refers to it.
sub obey
{
	my ($signal) = @_;

	push @stalled, splice @flows;
	@stalled = () if $signal eq 'USR1';
	return;
}

sub connect_client
{
	my $client = $listener->accept or return;
	my $server = IO::Socket::INET->new(PeerAddr => '127.0.0.1', PeerPort => $port) or return;

	for my $socket ($client, $server)
	{
		$socket->blocking(0);
		$socket->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1);

		# Loopback's large buffers would hide the slow link from the sender.
		$socket->setsockopt(SOL_SOCKET, SO_RCVBUF, 4 * CHUNK);
	}
	push @flows,
	  { from => $client, to => $server, link => $links[0], queue => [], queued => 0 },
	  { from => $server, to => $client, link => $links[1], queue => [], queued => 0 };
	return;
}

sub receive
{
	my ($flow) = @_;
	my $link = $flow->{link};
	my $bytes = '';
	my $length = sysread $flow->{from}, $bytes, CHUNK;

	return if !defined $length && $!{EAGAIN};
	$flow->{ended} = !$length;
	$flow->{queued} += length $bytes;
	$link->{free_at} = max($link->{free_at}, now()) + length($bytes) / $rate;
	push @{ $flow->{queue} }, [ $link->{free_at} + $round_trip / 2, $bytes ];
	return;
}

sub deliver
{
	my ($flow) = @_;
	my $queue = $flow->{queue};

	while (@$queue && $queue->[0][0] <= now())
	{
		my $bytes = \$queue->[0][1];
		$flow->{to}->shutdown(1) if $$bytes eq '';

		# What cannot be written, because the other end is gone, is dropped.
		my $length = syswrite($flow->{to}, $$bytes) // ($!{EAGAIN} ? return : length $$bytes);
		substr $$bytes, 0, $length, '';
		$flow->{queued} -= $length;
		shift @$queue if $$bytes eq '';
	}
	return;
}
