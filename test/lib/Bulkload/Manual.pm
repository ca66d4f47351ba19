package Bulkload::Manual;

# Reads the examples out of the manual, for tests that run them.

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;

our @EXPORT = qw(examples statements);

# The fenced blocks of a page that are in one of the given languages, in order. Each is a hash:
#   language, code
#   heading  of its section
#   name     "page:line", to name a test
#   not_run  the reason in a line "<!-- not run: reason -->" just above the block, if there is one
sub examples
{
	my ($page, @languages) = @_;
	my $text = slurp_file($page);
	my ($heading, @examples) = ('');

	while (
		$text =~ m{
			^\#+[ ] (?<heading>\N*)
			| (?: <!--[ ]not[ ]run:[ ] (?<not_run>\N*) [ ]-->\n+ )?
			  ^(?<indent>[ ]*) ``` (?<language>\w*)\n (?<code>.*?) ^\k<indent> ```$
		}gmsx)
	{
		my %found = %+;
		my $line = substr($text, 0, $+[0]) =~ tr/\n//;

		$heading = $found{heading} // $heading;
		next if defined $found{heading} || !grep { $_ eq $found{language} } @languages;
		$line -= $found{code} =~ tr/\n//;
		$found{code} =~ s/^$found{indent}//gm;
		push @examples, { %found{qw(language code not_run)}, heading => $heading, name => "$page:$line" };
	}
	return @examples;
}

# Splits SQL after each line that ends a statement. Comments stay with their statement.
sub statements
{
	my ($sql) = @_;
	my $token = qr/--\N*+ | '[^']*' | "[^"]*" | (?<tag>\$\w*\$).*?\k<tag> | ./sx;
	my @statements;

	push @statements, $1 while $sql =~ /\G( (?>$token)+? (?: (?:;|\\g\w*) \h* (?:--\N*)? \n | \z) )/gx;
	return grep { /\S/ } @statements;
}

1;
