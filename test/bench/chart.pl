# Draws the suite "rows" as an SVG: perl test/bench/chart.pl build/bench.tsv >docs/rows.svg

use v5.26;
use warnings;

use FindBin;
use List::Util qw(max uniq);

use lib $FindBin::Bin;
use Bench::Report qw(median read_measurements);

use constant { WIDTH => 760, LEFT => 290, LONGEST => 410, ROW => 20, GAP => 14, TOP => 44 };

my @METHODS = (
	[ native => 'bulkload, native', '#1b4f8a' ],
	[ stock => 'bulkload, stock source', '#5b9bd5' ],
	[ pipes => 'psql binary COPY pipes', '#a6a6a6' ],
	[ pgcopydb => 'pgcopydb', '#a6a6a6' ],
	[ fdw => 'postgres_fdw', '#a6a6a6' ],
);

my $path = shift // 'build/bench.tsv';
my @measurements = grep { $_->{suite} eq 'rows' } read_measurements($path) or die "$path has no suite \"rows\"\n";
my @groups = map { [ $_, bars($_) ] } uniq map { $_->{case} } @measurements;
my $slowest = max(map { $_->{seconds} } map { @$_[ 1 .. $#$_ ] } @groups);
my @shapes = text(12, 24, 'Seconds to copy the rows of a table (median; shorter is better)', 'font-weight="bold"');
my $y = TOP;

for my $group (@groups)
{
	my ($table, @bars) = @$group;

	push @shapes, text(12, $y + 14, $table, 'font-weight="bold"');
	for my $bar (@bars)
	{
		my $length = int(LONGEST * $bar->{seconds} / $slowest + 0.5);

		push @shapes, text(LEFT - 8, $y + 14, $bar->{label}, 'text-anchor="end"'),
		  sprintf('<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>', LEFT, $y + 2, $length, ROW - 4, $bar->{colour}),
		  text(LEFT + $length + 6, $y + 14, sprintf '%.1f', $bar->{seconds});
		$y += ROW;
	}
	$y += GAP;
}

say sprintf '<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">',
  WIDTH, $y;
say for '<rect width="100%" height="100%" fill="white"/>', @shapes, '</svg>';

sub bars
{
	my ($table) = @_;
	my @bars;

	for my $method (@METHODS)
	{
		my ($name, $label, $colour) = @$method;
		my @values = map { $_->{value} } grep { $_->{case} eq $table && $_->{method} eq $name } @measurements or next;

		push @bars, { label => $label, colour => $colour, seconds => median(@values) };
	}
	return @bars;
}

sub text
{
	my ($left, $baseline, $words, @attributes) = @_;
	return join(' ', qq{<text x="$left" y="$baseline"}, @attributes) . ">$words</text>";
}
