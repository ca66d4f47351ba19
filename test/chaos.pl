# ROUNDS loads under random faults, with seeds from SEED on.  To repeat a round, give its
# seed and ROUNDS=1.  MODES chooses among the modes, "incremental" and "follow".

use v5.26;
use warnings;

use Test::More;

use Bulkload::Chaos;

my $first = $ENV{SEED} // int rand 1e6;
my $chaos = Bulkload::Chaos->new;

$chaos->round_ok($first + $_) for 0 .. ($ENV{ROUNDS} // 200) - 1;
note 'struck: ', $chaos->tally;
done_testing();
