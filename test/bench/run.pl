# Runs the chosen suites between the servers on the two given ports.
# The other arguments are the parent of MariaDB's directory, a port for it, and those of
# the servers that hold shards.
# test/scripts/bench lists the variables that choose.

use v5.26;
use warnings;

use List::Util qw(uniq);
use Scalar::Util qw(looks_like_number);

use Bench::Measure;
use Bench::Methods;
use Bench::Report qw(record suite_table);
use Bench::Schema;
use Bench::Suites;

my ($source_port, $target_port, $source_parent, $mariadb_port, @shard_ports) = @ARGV;
my %options = (
	source_port => $source_port,
	target_port => $target_port,
	mariadb_directory => "$source_parent/mariadb",
	mariadb_port => $mariadb_port,
	shard_ports => \@shard_ports,
	scale => number('SCALE', 1, qr/[1-9]/),
	runs => number('RUNS', 3, qr/^[1-9]\d*$/),
	streams => number('STREAMS', 2, qr/^[1-9]\d*$/),
	tables => [ words('TABLES') ]);
my %is_suite = chosen('SUITES', map { $_->{name} } @SUITES);
my %is_method = chosen('METHODS', sort keys %METHODS);

my @tables = map { run_suite($_) } grep { $is_suite{ $_->{name} } } @SUITES;
@tables or die "none of those suites has any of those methods\n";
say "\nMedians of $options{runs} at scale $options{scale}; stock, native and wrapper are bulkload.";
print @tables;

sub number
{
	my ($variable, $default, $pattern) = @_;
	my $value = $ENV{$variable} // $default;

	die "$variable cannot be \"$value\"\n" unless looks_like_number($value) && $value > 0 && $value =~ $pattern;
	return $value;
}

sub words
{
	my ($variable) = @_;
	return ($ENV{$variable} // '') =~ /[^\s,]+/g;
}

sub chosen
{
	my ($variable, @known) = @_;
	my %is_known = map { $_ => 1 } @known;
	my @words = words($variable) or return %is_known;

	return map { $_ => $is_known{$_} // die "$variable takes @{[ uniq @known ]}; not $_\n" } @words;
}

sub run_suite
{
	my ($suite) = @_;
	my @methods = grep { $is_method{$_} } @{ $suite->{methods} } or return;
	my @cases = map { +{ measure => $suite->{measure} // \&elapsed_seconds, unit => $suite->{unit} // 's', %$_ } }
	  $suite->{cases}->(\%options)
	  or return;
	my ($port, $relay) = $suite->{link} ? start_relay(@{ $suite->{link} }) : $source_port;
	my @order = @methods;

	for my $run (1 .. $options{runs})
	{
		for my $case (@cases)
		{
			measure($suite, $case, $_, $run, $port) for @order;
		}

		# No method is always the first.
		push @order, shift @order;
	}
	kill 'TERM', $relay->{pid} if $relay;

	my @ours = grep { $METHODS{$_}{start} } @methods;
	my @peers = grep { !$METHODS{$_}{start} } @methods;
	return suite_table($suite, \@ours, \@peers, @cases);
}

sub measure
{
	my ($suite, $case, $method, $run, $port) = @_;
	my $load = new_load(\%options, $case, 'bench', $port);

	# Hashing every row takes as long as loading it, so later runs only count them.
	$load->{count_only} = $run > 1;
	my $value = $case->{measure}->($METHODS{$method}, $load);

	push @{ $case->{values}{$method} }, $value;
	record(
		suite => $suite->{name},
		case => $case->{name},
		method => $method,
		run => $run,
		value => $value,
		unit => $case->{unit},
		scale => $options{scale});
	return;
}

# Returns the relay's port, and what must be kept for as long as it runs.
sub start_relay
{
	my (@limits) = @_;
	my %relay;

	$relay{pid} = open $relay{output}, '-|', $^X, 'test/bench/relay.pl', $source_port, @limits
	  or die "cannot start the relay: $!\n";
	my $port = readline($relay{output}) // die "the relay did not start\n";
	return ($port + 0, \%relay);
}
