package Bench::Report;

# Records each measurement in bench.tsv, and prints medians and ratios.

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(max min sum);

our @EXPORT_OK = qw(median record suite_table);

my @COLUMNS = qw(suite case method run value unit scale);

sub median
{
	my (@values) = @_;

	@values = sort { $a <=> $b } @values;
	return ($values[ $#values / 2 ] + $values[ @values / 2 ]) / 2;
}

sub record
{
	my (%measurement) = @_;
	my $is_new = !-e 'bench.tsv';

	$measurement{value} = sprintf '%.3f', $measurement{value};
	say STDERR "   @measurement{qw(suite case)}, run @measurement{qw(run method value unit)}";
	open my $tsv, '>>', 'bench.tsv' or die "cannot write bench.tsv: $!\n";
	say {$tsv} join "\t", @COLUMNS if $is_new;
	say {$tsv} join "\t", @measurement{@COLUMNS};
	close $tsv or die "cannot write bench.tsv: $!\n";
	return;
}

# The text for a suite, whose cases have their values by method.
sub suite_table
{
	my ($suite, $ours, $peers, @cases) = @_;
	my @against = grep { $_ eq ($suite->{against} // '') } @$peers;
	@against = @$peers if !@against;
	my @compared = @against ? @$ours : ();
	my $baseline = @against == 1 ? $against[0] : 'best peer';
	my @rows = [ '', @$ours, @$peers, map { "$baseline/$_" } @compared ];
	my %ratios;

	for my $case (@cases)
	{
		my %median = map { $_ => median(@{ $case->{values}{$_} }) } @$ours, @$peers;

		push @{ $ratios{$_} }, min(@median{@against}) / max($median{$_}, 1e-9) for @compared;
		push @rows,
		  [
			"$case->{name} ($case->{unit})",
			(map { sprintf '%.2f', $_ } @median{ @$ours, @$peers }),
			(map { sprintf '%.2fx', $ratios{$_}[-1] } @compared)
		  ];
	}
	push @rows, [ 'geometric mean', ('') x (@$ours + @$peers), map { _geometric_mean(@$_) } @ratios{@compared} ]
	  if @compared && @cases > 1;
	return "\n$suite->{name}: $suite->{title}\n" . _aligned(@rows);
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
