# Unique indexes that are written without a sort must be the ones that a sort would give.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $seed = $ENV{SEED} // 1;
srand $seed;
note "SEED=$seed";

my $target = start_target(conf => 'bulkload.checkpoint_size = 256kB');
my $pair = Bulkload::Pair->new(start_source(), $target, target_sql => 'CREATE EXTENSION pageinspect');

# Each makes a value that rises with g, and passes through zero.
my %values = (
	smallint => 'g / 7 - 15000',
	int => 'g - 20000',
	bigint => '(g - 20000)::bigint * 40000000000000',
	date => q{date '1990-01-01' + g},
	timestamptz => q{timestamptz '1999-12-31' + g * interval '3 s'});
my @types = sort keys %values;

# Returns whether the index was written by bulkload, which puts the root last.
sub load_table
{
	my ($name, $columns, $rows, @arguments) = @_;

	$pair->on_source("SELECT setseed(0.5); CREATE TABLE $name AS $rows");
	$pair->on_target("CREATE TABLE $name ($columns)");
	$pair->import_schema;
	$pair->load("legacy.$name", 'workers => 2', @arguments);
	$pair->sound_ok($name);
	return $pair->on_target("SELECT root + 1 = pg_relation_size('${name}_key') / 8192 FROM bt_metap('${name}_key')");
}

for my $round (1 .. 5)
{
	my @key = ((map { $types[ rand @types ] } 1 .. int rand 3), (qw(int bigint date))[ rand 3 ]);
	my $columns = join ', ', map { "k$_ $key[$_]" } 0 .. $#key;
	my $names = join ', ', map { "k$_" } 0 .. $#key;
	my $select = join ', ', map { "($values{$key[$_]})::$key[$_] AS k$_" } 0 .. $#key;
	my ($count, $jitter, $fill) = (10000 + int rand 90000, (0, 50, 5000)[ rand 3 ], (10, 90, 100)[ rand 3 ]);

	is( load_table(
			"t$round",
			"note text, $columns, CONSTRAINT t${round}_key UNIQUE ($names) WITH (fillfactor = $fill)",
			"SELECT nullif(g % 3, 0)::text AS note, $select FROM generate_series(1, $count) g ORDER BY g + random() * $jitter"),
		't',
		"no sort for $count rows of ($columns) that are up to $jitter late, at fillfactor $fill");
}

sub keyed
{
	my ($name, $rows, @arguments) = @_;
	return load_table($name, "id int, CONSTRAINT ${name}_key UNIQUE (id)", "SELECT $rows", @arguments);
}

my $series = 'FROM generate_series(1, 80000) g';

is(keyed('shuffled', "g AS id $series ORDER BY random()"), 'f', 'shuffled rows are sorted');
is(keyed('late', "g AS id $series ORDER BY g = 1, g"), 'f', 'so are rows of which one is very late');
is(keyed('holes', "nullif(g, 70000) AS id $series"), 'f', 'and rows with a NULL');
is(keyed('twice', "least(g, 79999) AS id $series", 'max_errors => 1'), 'f', 'a repeated key is left to the sort');
is($pair->on_target('SELECT row_data FROM bulkload.rejects'), '{"id": 79999}', 'and set aside');

is(keyed('kept', "g * 2 AS id $series"), 't', 'rows in order need none');
$pair->on_target('INSERT INTO kept SELECT generate_series(1, 160001, 2); DELETE FROM kept WHERE id % 1000 < 900; VACUUM kept');
$target->stop('immediate');
$target->start;
$pair->sound_ok(undef, 'the indexes take changes, and survive a crash');

done_testing();
