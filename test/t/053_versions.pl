# The transport "native" between the oldest and the newest major version, both ways.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my %paths = (15 => other_postgres(15), 18 => other_postgres(18));
plan skip_all => 'needs PostgreSQL 15 and 18' if grep { !defined } values %paths;

my %nodes =
  map { $_ => start_target(name => "v$_", install_path => $paths{$_}, conf => 'bulkload.trusted_servers = old') }
  keys %paths;

my $schema = <<~'SQL';
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TABLE t (id int PRIMARY KEY, n numeric, j jsonb, p jsonpath, a text[], r int4range, v tsvector,
		i interval, m mood, acl aclitem, body text)
	SQL
my $rows = <<~'SQL';
	INSERT INTO t
	SELECT i, i / 7.0, jsonb_build_object('k', i), '$.k[*] ? (@ > 1)', ARRAY['é', NULL], int4range(0, i),
		'a:1 b:2', i * interval '1 hour', 'glad', makeaclitem(0, 10, 'SELECT', false),
		CASE WHEN i % 100 = 0 THEN repeat(md5(i::text), 20000) END
	FROM generate_series(1, 1000) AS i
	SQL

for my $way ([ 15, 18 ], [ 18, 15 ])
{
	my $pair = Bulkload::Pair->new(@nodes{@$way}, native => 1, schema => $schema, source_sql => $rows);

	$pair->load('legacy.t', q{transport => 'native'});
	$pair->same_rows_ok('t', "from $way->[0] to $way->[1]");
	$pair->sound_ok('t');
}

my %targets = (
	15 => $nodes{15},
	18 => start_target(install_path => $paths{18}, conf => 'bulkload.trusted_servers = old'));

# A virtual column is stored as NULL.
for my $way ([ 15, '' ], [ 18, 'GENERATED ALWAYS AS (id * 2) VIRTUAL NOT NULL' ])
{
	my $pair = Bulkload::Pair->new(
		$nodes{18}, $targets{ $way->[0] },
		native => 1,
		source_sql => 'CREATE TABLE t (id int, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
			INSERT INTO t SELECT generate_series(1, 100)',
		target_sql => "CREATE TABLE t (id int PRIMARY KEY, twice int $way->[1] CHECK (twice > 0))");

	$pair->load('legacy.t', q{transport => 'native'});
	$pair->same_rows_ok('t', "a virtual column arrives on $way->[0]");
}

done_testing();
