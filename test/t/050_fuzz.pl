# Runs test/fuzz in a server under AddressSanitizer. SEED and ROUNDS change the run.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $seed = $ENV{SEED} // 1;
my $rounds = $ENV{ROUNDS} // 15_000;

# Some characters of each encoding, in hexadecimal.
my %letters = (
	UTF8 => [qw(c3a9 e282ac f09f9880)],
	LATIN1 => [qw(e9 ff)],
	EUC_JP => [qw(a4a2 8eb1 8fb0a1)],
	SQL_ASCII => [qw(80 ff)],);

my $node = start_source(name => 'fuzz');
$node->stop;
{
	my ($sanitizer) = run_command([qw(gcc -print-file-name=libasan.so)]);
	my ($modules) = run_command([qw(pg_config --pkglibdir)]);

	local $ENV{LD_PRELOAD} = "$sanitizer $modules/bulkload_fuzz_first.so";
	local $ENV{ASAN_OPTIONS} = 'detect_leaks=0:abort_on_error=1';
	$node->start;
}

for my $encoding (sort keys %letters)
{
	my $array = '{' . join(',', map { "\\\\x$_" } @{ $letters{$encoding} }) . '}';

	$node->safe_psql('postgres', qq{CREATE DATABASE "$encoding" TEMPLATE template0 LOCALE 'C' ENCODING '$encoding'});
	$node->safe_psql(
		$encoding,
		slurp_file('test/fuzz/samples.sql'),
		extra_params => [ '-v', "seed=$seed", '-v', "letters=$array" ]);

	# Blocks are the same in any encoding.
	for my $part ('rows', $encoding eq 'UTF8' ? 'blocks' : ())
	{
		my (undef, $accepted, $findings) = $node->psql($encoding, <<~"SQL");
			SET client_encoding = '$encoding';
			SELECT fuzz('$part', 'TABLE samples', jsonb_object_agg(enumlabel, oid::int8), $seed, $rounds)
			FROM pg_enum
			SQL

		is($findings, '', "bulkload_fuzz finds no fault with $part in $encoding, seed $seed") or next;
		ok($accepted > $rounds / 10 && $accepted < $rounds * 9 / 10, 'the inputs are both good and bad');
	}
}
unlike(slurp_file($node->logfile), qr/Sanitizer|runtime error/, 'the sanitizers report nothing');

done_testing();
