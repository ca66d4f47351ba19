# Loads each schema of test/cases, whose check.sql must then print the same on both sides.
# CASES and VARIANTS, lists of names, choose among them.

use strict;
use warnings FATAL => 'all';

use File::Basename qw(basename);
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

# Every case runs once for each variant. Beside its name, a variant may have:
#   arguments  more arguments for bulkload_start
#   conf       lines for the target's postgresql.conf
#   pair       options for Bulkload::Pair->new
#   skip       the cases that it cannot serve
my @variants = (
	{ name => 'default' },
	{ name => 'text', arguments => [q{transport => 'text'}] },
	{ name => 'native', conf => 'bulkload.trusted_servers = old', pair => { native => 1 } },
);

sub chosen
{
	my ($variable, $name) = @_;
	return !$ENV{$variable} || grep { $_ eq $name } split /[\s,]+/, $ENV{$variable};
}

sub run_case
{
	my ($source, $target, $variant, $case) = @_;
	my $label = "$case ($variant->{name})";
	my $pair = Bulkload::Pair->new(
		$source, $target,
		name => "$variant->{name}_$case",
		source_sql => slurp_file("test/cases/$case/source.sql"),
		target_sql => slurp_file("test/cases/$case/target.sql"),
		%{ $variant->{pair} // {} });
	my $error = $pair->load_error('legacy.*', 'segment_rows => 500', @{ $variant->{arguments} // [] });

	is($error, '', "$label loads") or return;
	$pair->same_output_ok(slurp_file("test/cases/$case/check.sql"), "$label is identical");
	$pair->sound_ok(undef, "$label is sound");
	return;
}

my @cases = grep { chosen('CASES', $_) } map { basename($_) } glob 'test/cases/*';
my $source = start_source();

for my $variant (grep { chosen('VARIANTS', $_->{name}) } @variants)
{
	my $target = start_target(name => "target_$variant->{name}", conf => $variant->{conf});
	my %skip = map { $_ => 1 } @{ $variant->{skip} // [] };

	run_case($source, $target, $variant, $_) for grep { !$skip{$_} } @cases;
	$target->stop;
}

done_testing();
