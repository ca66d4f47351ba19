# What the call works out from the source's catalogs.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $pair = Bulkload::Pair->new(
	start_source(),
	start_target(conf => "max_locks_per_transaction = 10\nmax_connections = 20"),
	source_sql => <<~'SQL');
		CREATE TABLE few (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE many (id int PRIMARY KEY) PARTITION BY LIST (id);
		SELECT format('CREATE TABLE %s_%s PARTITION OF %1$s FOR VALUES IN (%2$s)', name, i),
		       format('INSERT INTO %s VALUES (%s)', name, i)
		FROM (VALUES ('few', 30), ('many', 100)) AS t (name, count), generate_series(1, count) AS i \gexec

		CREATE TABLE people (secret int PRIMARY KEY, id int UNIQUE);
		INSERT INTO people SELECT i, -i FROM generate_series(1, 100) AS i;

		CREATE TABLE tagged (tags int[]);
		INSERT INTO tagged SELECT ARRAY[(i <= 500)::int] FROM generate_series(1, 20000) AS i;
		CREATE INDEX ON tagged USING gin (tags);
		ANALYZE tagged;
		ALTER ROLE CURRENT_USER IN DATABASE :DBNAME SET gin_fuzzy_search_limit = 10;
		SQL

for my $mode (qw(copy append))
{
	like(
		$pair->error_of("SELECT bulkload_start('legacy.many', mode => '$mode')"),
		qr/too low to publish public.many at once/,
		"$mode refuses to create more partitions than can be locked");
}
$pair->load('legacy.few');
$pair->same_rows_ok('few', 'fewer are created');

$pair->on_target('ALTER FOREIGN TABLE legacy.people DROP secret');
my $job = $pair->load('legacy.people', q{split => 'key'}, 'segment_rows => 50');
is( $pair->on_target("SELECT predicate FROM bulkload.segments WHERE job_id = $job ORDER BY segment_id LIMIT 1"),
	q{"id" < '-50'::integer},
	'the key is among the columns of the foreign table');

$pair->load('legacy.tagged', q{filter => $$tags @> '{1}'$$}, q{split => 'none'});
is($pair->on_target('SELECT count(*) FROM tagged'), 500, "a filter finds all rows, whatever limits the source's indexes");

$pair->on_target('CREATE RULE hidden AS ON INSERT TO tagged DO INSTEAD NOTHING');
like(
	$pair->error_of(q{SELECT bulkload_start('legacy.few, legacy.tagged', mode => 'append')}),
	qr/through a rule.*planning the load of legacy.tagged/s,
	'an error says which of several tables it is about');

done_testing();
