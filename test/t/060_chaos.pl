# The short form of "make chaos": a round in each mode.

use v5.26;
use warnings;

use Test::More;

use Bulkload::Chaos;

my $chaos = Bulkload::Chaos->new;

$chaos->round_ok(($ENV{SEED} // 1) + $_) for 0 .. 7;
done_testing();
