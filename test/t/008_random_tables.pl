# Random tables arrive identical on every transport, in a live table, and through the stream.
# SEED picks them, and TABLES says how many.

use strict;
use warnings FATAL => 'all';

use List::Util qw(shuffle);
use Test::More;

use Bulkload::Test;

my $seed = $ENV{SEED} // 1;
my $table_count = $ENV{TABLES} // 25;

srand $seed;
note "SEED=$seed";

my $target = start_target(conf => "bulkload.trusted_servers = old\nbulkload.checkpoint_size = 64kB");
my $method = (toast_methods($target))[-1];

sub pick { my (@choices) = @_; return $choices[ rand @choices ] }

# For each type, SQL for a random value, and then its extremes.
my $whole = '(random() * 2 - 1) * ';
my $moment = q{timestamp '2000-01-01' + (random() * 2 - 1) * interval '3000 years'};
my %types = (
	bool => ['random() < 0.5'],
	int2 => [ "${whole}32767", -32768 ],
	int4 => [ "${whole}2e9", -2147483648 ],
	int8 => [ "${whole}9e18", '-9223372036854775808' ],
	oid => [ '(random() * 4e9)::int8', 0 ],
	float4 => [ "${whole}10 ^ (${whole}30)", qw(NaN -Infinity -0 1e-45) ],
	float8 => [ "${whole}10 ^ (${whole}300)", qw(NaN Infinity -0 5e-324) ],
	numeric => [ "round((${whole}1)::numeric * 10::numeric ^ (${whole}90)::int, (random() * 99)::int)", qw(NaN -Infinity 0.000 1e1000) ],
	'numeric(12,3)' => [ "${whole}1e8", qw(NaN 0 0.001) ],
	money => [ "(${whole}1e9)::numeric", 0 ],
	text => [ 'words()', '', '\N', "\t\r\n" ],
	'varchar(200)' => [ 'words()', '' ],
	'char(7)' => [ 'words()', '' ],
	name => ['words()'],
	'"char"' => [ '(random() * 200 - 100)::int', '' ],
	bytea => [ q{convert_to(words(), 'UTF8')}, '', '\x00' ],
	date => [ $moment, 'infinity', '4713-01-01 BC' ],
	time => [ $moment, '24:00' ],
	timetz => [ "($moment)::time", '24:00-15:59' ],
	timestamp => [ $moment, '-infinity' ],
	'timestamptz(2)' => [ $moment, 'infinity' ],
	interval => [ "${whole}interval '99 years -40 days 900 hours'", '-178000000 years' ],
	uuid => ['md5(random()::text)'],
	inet => [ q{'10.0.0.0'::inet + (random() * 1e6)::int}, '::1/64' ],
	macaddr => ['left(md5(random()::text), 12)'],
	'bit(9)' => ['(random() * 511)::int'],
	varbit => [ '(random() * 511)::int::bit(11)', '' ],
	json => [ q{json_build_object('a', words(), 'a', random())}, ' [ 1.0 ] ' ],
	jsonb => [ q{jsonb_build_object(left(words(), 9), words(), 'n', ARRAY[random(), NULL])}, 'null', '{}', '1.50', '[[],{}]' ],
	jsonpath => [q{'$.a[' || (random() * 9)::int || '] ? (@ > 1)'}],
	xml => [ 'xmlelement(name a, words())', 'no root' ],
	tsvector => [ q{to_tsvector('simple', left(words(), 500))}, '' ],
	tsquery => [q{plainto_tsquery('simple', 'x ' || left(words(), 50))}],
	point => ['point(random(), random())'],
	polygon => ['circle(point(random(), 0), 1)'],
	pg_lsn => [q{'0/0'::pg_lsn + (random() * 1e15)::numeric(16)}],
	regtype => [ q{'mood'}, 'int4' ],
	int4range => [ 'int4range(-1, (random() * 99)::int)', 'empty', '(,)' ],
	nummultirange => [ 'nummultirange(numrange(0, random()::numeric), numrange(2, NULL))', '{}' ],
	mood => ['(enum_range(NULL::mood))[(random() * 3 + 0.5)::int]'],
	positive => ['random() * 1000 + 1'],
	bundle => [ q{ROW(random() * 9, words(), 'glad')}, '(,,)' ]);

my $schema = <<~'SQL';
	CREATE TYPE mood AS ENUM ('sad', 'so so', 'glad');
	CREATE DOMAIN positive AS int CHECK (VALUE > 0);
	CREATE TYPE bundle AS (n int, t text, m mood);
	SQL

# Sizes gather around the limits of short headers, of compression and of a page.
my $data = <<~"SQL" . <<~'SQL';
	SET client_encoding = UTF8;
	SELECT setseed(1.0 / (1 + $seed));
	SQL
	CREATE SEQUENCE ids;
	CREATE FUNCTION words() RETURNS text LANGUAGE sql AS $$
		SELECT left(string_agg(CASE WHEN packs THEN 'é "\, 😀{}' ELSE md5(random()::text) END, ' '), size)
		FROM (SELECT (CASE WHEN r < 0.6 THEN 10 WHEN r < 0.9 THEN 150 WHEN r < 0.98 THEN 3000 ELSE 20000 END
					  * random())::int AS size, random() < 0.5 AS packs
			  FROM random() r) AS shape, generate_series(0, size / 9)
		GROUP BY size
	$$;
	SQL

sub random_column
{
	my ($name) = @_;
	my $type = pick(sort keys %types);
	my ($random, @extremes) = @{ $types{$type} };
	my $nulls = pick(0, 0, 0.1, 0.9, 1);
	my $value = join ' ', "CASE WHEN random() < $nulls THEN NULL",
		(map { "WHEN random() < 0.05 THEN '$_'::$type" } @extremes), "ELSE ($random)::$type END";

	return { name => $name, type => $type, value => $value } if rand() < 0.75;
	return {
		name => $name,
		type => "$type\[]",
		value => pick("ARRAY[$value, $value]", "ARRAY[[$value], [$value]]", "array_fill($value, '{2}', '{-1}')", "'{}'::$type\[]")
	};
}

# The columns come in any order, between others that are dropped when there are rows.
sub create_table
{
	my ($table, @columns) = @_;
	my @doomed = map { "doomed_$_" } 1 .. pick(0, 0, 1, 3);
	my @definitions = ((map { "$_->{name} $_->{type}" } @columns), map { "$_ text DEFAULT repeat('x', 3000)" } @doomed);
	my $sql = "CREATE TABLE $table (" . join(', ', @definitions) . ') WITH (fillfactor = ' . pick(100, 100, 30) . ');';

	for my $column (grep { $_->{type} =~ /^(text|bytea|jsonb)$|\]$/ && rand() < 0.4 } @columns)
	{
		$sql .= "ALTER TABLE $table ALTER $column->{name} SET " . pick('STORAGE EXTERNAL', 'STORAGE MAIN', "COMPRESSION $method") . ';';
	}
	return ($sql, join '', map { "ALTER TABLE $table DROP $_;" } @doomed);
}

my @tables = map { "t$_" } 1 .. $table_count;
my ($target_sql, $changes, %selected) = ('', '');

for my $table (@tables)
{
	my @columns = map { random_column("c$_") } 1 .. pick(0, 1, 6, 7, 8, 20, 40);

	splice @columns, rand @columns, 0, { name => 'id', type => 'int', value => q{nextval('ids')} };
	my $names = join ', ', map { $_->{name} } @columns;
	my $insert = "INSERT INTO $table ($names) SELECT " . join(', ', map { $_->{value} } @columns)
		. ' FROM generate_series(1, ' . pick(0, 1, 30, 150) . ');';
	my ($create, $drop) = create_table($table, @columns);

	# Old rows keep the dropped columns' bytes, and lack the added one.
	$data .= "$create $insert $drop ALTER TABLE $table ADD added text DEFAULT 'later'; $insert"
		. "DELETE FROM $table WHERE random() < 0.1; UPDATE $table SET added = NULL WHERE random() < 0.1;\n";

	push @columns, { name => 'added', type => 'text' };
	$target_sql .= join '', create_table($table, rand() < 0.5 ? shuffle(@columns) : @columns) if rand() < 0.8;
	$changes .= "UPDATE $table SET added = 'changed' WHERE id % 3 = 0; $insert";
	$selected{$table} = "SELECT '$table', ROW($names, added)::text FROM $table";
}

my $pair = Bulkload::Pair->new(
	start_source(conf => 'wal_level = logical'), $target,
	native => 1,
	schema => $schema,
	source_sql => $data,
	target_sql => $target_sql);
my $digests = 'SELECT name, count(*), sum(hashtextextended(whole, 0)) FROM ('
	. join(' UNION ALL ', @selected{@tables})
	. ') AS rows (name, whole) GROUP BY name ORDER BY name';

for my $transport (qw(binary native text))
{
	my $job = $pair->load('legacy.*', q{mode => 'replace'}, "transport => '$transport'", 'segment_rows => 50');

	$pair->same_output_ok($digests, "identical by $transport, SEED=$seed");
	is($pair->on_target("SELECT * FROM bulkload_verify($job) WHERE NOT matches"), '', 'and verified');
	$pair->sound_ok;
}

$pair->on_source($changes);
$pair->load('legacy.*', q{mode => 'upsert'}, q{key => '{id}'});
$pair->same_output_ok($digests, 'identical after upsert');

$pair->load('legacy.*', q{mode => 'delete'}, q{key => '{id}'});
$pair->load('legacy.*', q{mode => 'append'});
$pair->same_output_ok($digests, 'identical after delete and append');

$pair->on_source(join '', map { "ALTER TABLE $_ REPLICA IDENTITY FULL;" } @tables);
my $job = $pair->load('legacy.*', q{mode => 'replace'}, 'follow => true');
$pair->on_source($changes . join '', map { "DELETE FROM $_ WHERE id % 5 = 0;" } @tables);
$pair->on_target("CALL bulkload_finish($job)");
$pair->same_output_ok($digests, 'identical after following');

done_testing();
