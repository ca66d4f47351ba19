package Bench::Report;

# Records each measurement in bench.tsv, and prints medians and ratios.

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(max min sum);

our @EXPORT_OK = qw(median read_measurements record suite_table);

my @COLUMNS = qw(suite case method run value unit scale);

sub median
{
	my (@values) = @_;

	@values = sort { $a <=> $b } @values;
	return ($values[ $#values / 2 ] + $values[ @values / 2 ]) / 2;
}

# Returns the measurements of a file as hashes.
sub read_measurements
{
	my ($path) = @_;

	open my $tsv, '<', $path or die "cannot read $path: $!\n";
	chomp(my (undef, @lines) = <$tsv>);
	close $tsv;
	return map { _measurement(split /\t/) } @lines;
}

sub _measurement
{
	my (@fields) = @_;
	return { map { $COLUMNS[$_] => $fields[$_] } keys @COLUMNS };
}

# Earlier invocations keep their lines, except for this case and for other scales of its
# suite, so that what is compared was measured side by side.
sub record
{
	my (%new) = @_;
	state @all;
	state $was_read;

	@all = map { +{ %$_, is_earlier => 1 } } read_measurements('bench.tsv') if !$was_read++ && -e 'bench.tsv';
	@all = grep {
		!($_->{is_earlier} && $_->{suite} eq $new{suite} && ($_->{case} eq $new{case} || $_->{scale} != $new{scale}))
	} @all;
	$new{value} = sprintf '%.3f', $new{value};
	push @all, \%new;

	say STDERR "   @new{qw(suite case)}, run @new{qw(run method value unit)}";
	open my $tsv, '>', 'bench.tsv' or die "cannot write bench.tsv: $!\n";
	say {$tsv} join "\t", @$_ for \@COLUMNS, map { [ @$_{@COLUMNS} ] } @all;
	close $tsv or die "cannot write bench.tsv: $!\n";
	return;
}

# The text for a suite, whose cases have their values by method.
sub suite_table
{
	my ($suite, $ours, $peers, @cases) = @_;
	my @methods = (@$ours, @$peers);
	my @comparisons = _comparisons($suite, $ours, $peers);
	my @rows = [ '', @methods, map { $_->{title} } @comparisons ];
	my %medians;

	for my $case (@cases)
	{
		my $median = $medians{ $case->{name} } = { map { $_ => median(@{ $case->{values}{$_} }) } @methods };

		push @{ $_->{ratios} }, _ratio(min(@$median{ @{ $_->{peers} } }), $median->{ $_->{ours} }) for @comparisons;
		push @rows,
		  [
			"$case->{name} ($case->{unit})",
			(map { sprintf '%.2f', $_ } @$median{@methods}),
			(map { sprintf '%.2fx', $_->{ratios}[-1] } @comparisons)
		  ];
		my $base = $case->{relative_to} // next;
		push @rows,
		  [
			"  against $base",
			(map { sprintf '%.2fx', _ratio($median->{$_}, $medians{$base}{$_}) } @methods),
			('') x @comparisons
		  ];
	}
	push @rows, [ 'geometric mean', ('') x @methods, map { _geometric_mean(@{ $_->{ratios} }) } @comparisons ]
	  if @comparisons && @cases > 1;
	return "\n$suite->{name}: $suite->{title}\n" . _aligned(@rows);
}

# Each of our methods against the best of each group of peers.
sub _comparisons
{
	my ($suite, $ours, $peers) = @_;
	my %is_peer = map { $_ => 1 } @$peers;
	my @groups = grep { @$_ } map { [ grep { $is_peer{$_} } @$_ ] } @{ $suite->{against} // [] };
	my @comparisons;

	@groups = ($peers) if !@groups && @$peers;
	for my $group (@groups)
	{
		my $baseline = @$group == 1 ? $group->[0] : 'best peer';
		push @comparisons, map { +{ title => "$baseline/$_", peers => $group, ours => $_ } } @$ours;
	}
	return @comparisons;
}

sub _ratio
{
	my ($dividend, $divisor) = @_;
	return $dividend / max($divisor, 1e-9);
}

sub _geometric_mean
{
	my (@ratios) = @_;
	return sprintf '%.2fx', exp(sum(map { log max($_, 1e-9) } @ratios) / @ratios);
}

sub _aligned
{
	my (@rows) = @_;
	my @widths;

	for my $column (keys @{ $rows[0] })
	{
		push @widths, max(map { length $_->[$column] } @rows);
	}
	my $format = '%-' . join('s  %', @widths) . "s\n";
	return join '', map { sprintf $format, @$_ } @rows;
}

1;
