# Random boundaries over random data cover each row exactly once, and so do the ranges of
# each transport. SEED chooses both.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $seed = $ENV{SEED} // 1;
my $tables = 60;
my $rows = 200;

note "SEED=$seed";
srand $seed;

my $pair = Bulkload::Pair->new(
	start_source(), start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.trusted_servers = old"),
	native => 1,
	schema => <<~'SQL');
		CREATE EXTENSION citext;
		CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy', 'Ecstatic');
		CREATE TYPE couple AS (n int, word text);
		CREATE DOMAIN code AS varchar(20) COLLATE "POSIX";
		SQL

my @collations = ('"default"', '"C"');
if ($pair->on_source(q{SELECT count(*) FROM pg_collation WHERE collname = 'sv-x-icu'}))
{
	my $sql = q{CREATE COLLATION loose (provider = icu, locale = '@colStrength=primary', deterministic = false)};

	$pair->on_source($sql);
	$pair->on_target($sql);
	push @collations, '"sv-x-icu"', '"und-x-icu"', 'loose';
}

sub pick { my (@choices) = @_; return $choices[ rand @choices ] }

sub word
{
	return join '', map { pick(qw(a A b z Z ä Å 0 _ ' \\ " { 😀), ' ', ',') } 1 .. rand 4;
}

my %generators = (
	smallint => sub { pick(-32768, 32767, int(rand 20) - 10) },
	bigint => sub { pick('-9223372036854775808', '9223372036854775807', int(rand(30)**9)) },
	numeric => sub { pick(qw(NaN Infinity -Infinity 1 1.0 1.00 1e-30), rand) },
	real => sub { pick(qw(NaN Infinity -Infinity 0 -0 1e-45 0.1), rand) },
	float8 => sub { pick(qw(NaN -Infinity 5e-324 0.3 0.30000000000000004), rand) },
	boolean => sub { pick(qw(t f)) },
	date => sub { pick('infinity', '-infinity', '4713-01-01 BC', '2020-01-' . (1 + int rand 28)) },
	timestamptz => sub { pick('infinity', '1800-01-01', sprintf '2020-01-01 00:00:00.%06d+05', rand 9) },
	interval => sub { pick('1 mon', '30 days', '-1 day +24:00', '0', int(rand 999) . ' hours') },
	bytea => sub { '\\x' . join '', map { pick(qw(00 27 5c ff)) } 1 .. rand 3 },
	'int[]' => sub { '{' . join(',', map { pick(qw(NULL 1 2)) } 1 .. rand 3) . '}' },
	jsonb => sub { pick('null', '1', '1.0', '"a"', '[1]', '{}', '{"a": 1}', 'true') },
	'char(4)' => \&word,
	citext => \&word,
	code => \&word,
	mood => sub { pick(qw(sad ok happy Ecstatic)) },
	couple => sub { '(' . pick('', 1, 2) . ',' . pick('', 'a', 'B') . ')' },
	map { ("text COLLATE $_" => \&word) } @collations);

sub literal
{
	my ($type, $null_rate) = @_;
	return rand() < $null_rate ? 'NULL' : "'" . $generators{$type}->() =~ s/'/''/gr . "'";
}

sub random_rows
{
	my ($count, $null_rate, @types) = @_;
	return join ', ', map { '(' . join(', ', map { literal($_, $null_rate) } @types) . ')' } 1 .. $count;
}

# The source puts each table's boundaries in order. Without any, they are sampled.
my $setup = "SET client_encoding = 'UTF8'; CREATE TABLE arguments (name text, arguments json);\n";
for my $n (1 .. $tables)
{
	my @types = map { pick(sort keys %generators) } 1 .. pick(1, 1, 2, 3);
	my @names = map { "k$_" } 0 .. $#types;
	my $key = join ', ', @names;
	my $null_rate = pick(0, 0.1, 0.6);
	my $not_null = $null_rate ? '' : 'NOT NULL';
	my $columns = join ', ', map { "k$_ $types[$_] $not_null" } 0 .. $#types;
	my $texts = join ', ', map { "concat($_)" } @names;
	my $bound_count = pick(0, 1, 3, 8);

	$setup .= <<~"SQL";
		CREATE TABLE t$n (id serial, $columns, filler text DEFAULT repeat('x', @{[ pick(1, 1500) ]}));
		INSERT INTO t$n ($key) VALUES @{[ random_rows($rows, $null_rate, @types) ]};
		CREATE TEMP TABLE bounds$n ($columns);
		SQL
	$setup .= "CREATE INDEX ON t$n ($key);\n" if pick(0, 1);
	$setup .= "INSERT INTO bounds$n VALUES @{[ random_rows($bound_count, 0, @types) ]};\n" if $bound_count;
	$setup .= <<~"SQL";
		INSERT INTO arguments
		SELECT 'legacy.t$n', json_strip_nulls(json_build_object(
			'split_columns', '{$key}'::text[], 'boundaries', json_agg(ARRAY[$texts] ORDER BY $key)))
		FROM (SELECT DISTINCT $key FROM bounds$n) AS bounds;
		SQL
}
$pair->on_source($setup);
$pair->import_schema;

sub load_once_ok
{
	my ($transport, @arguments) = @_;
	my $job = $pair->load('legacy.t*', q{mode => 'replace'}, 'workers => 2', 'segment_rows => 60', @arguments);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is($pair->on_target("SELECT DISTINCT transport FROM bulkload.tables WHERE job_id = $job"),
		$transport, "the transport is $transport");
	return $pair->same_rows_ok('(' . join(' UNION ALL ', map { "SELECT $_, t::text FROM t$_ AS t" } 1 .. $tables) . ')',
		"$transport loads each row once (SEED=$seed)");
}

load_once_ok('binary', 'per_table => (SELECT jsonb_object_agg(name, arguments) FROM legacy.arguments)');
is( $pair->on_target(<<~'SQL'), '', 'n boundaries give n + 1 segments');
	SELECT name FROM legacy.arguments
	WHERE json_array_length(arguments -> 'boundaries') + 1 <>
	      (SELECT count(*) FROM bulkload.segments WHERE source = name)
	SQL

my $counts = $pair->on_target(<<~'SQL');
	SELECT string_agg(format('SELECT count(*) FROM %s WHERE %s;', target, predicate), '' ORDER BY segment_id)
	FROM bulkload.segments
	SQL
is( $pair->on_source($counts),
	$pair->on_target('SELECT rows_loaded FROM bulkload.segments ORDER BY segment_id'),
	'each segment holds the rows that its predicate names');

load_once_ok('native');
load_once_ok('fdw', q{transport => 'fdw'}, q{split_columns => '{k0}'});

done_testing();
