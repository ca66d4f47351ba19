# The manual's links lead somewhere, and the README lists all its pages.

use strict;
use warnings FATAL => 'all';

use File::Basename;
use PostgreSQL::Test::Utils;
use Test::More;

# As GitHub makes them from the headings.
sub anchors
{
	my ($page) = @_;
	return map { lc =~ s/[^\w -]//gr =~ tr/ /-/r } slurp_file($page) =~ /^#+ (.*)/gm;
}

sub leads_somewhere
{
	my ($page, $link) = @_;
	my ($file, $anchor) = split /#/, $link;
	my $path = $file ? dirname($page) . "/$file" : $page;

	return -e $path && (!$anchor || grep { $_ eq $anchor } anchors($path));
}

my @pages = glob 'docs/*.md';
for my $page ('README.md', @pages)
{
	my @links = grep { !/^https?:/ } slurp_file($page) =~ /\]\(([^)]+)\)/g;

	is_deeply([ grep { !leads_somewhere($page, $_) } @links ], [], "$page has no broken link");
}

my %listed = map { $_ => 1 } slurp_file('README.md') =~ /^\| \[.*?\]\((.*?)\)/gm;
is_deeply([ grep { !$listed{$_} } @pages ], [], 'the README lists every page');

done_testing();
