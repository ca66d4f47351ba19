# Loads between the oldest and the newest major version, both ways.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Follow qw(followed_ok);
use Bulkload::Test;

my %paths = (15 => other_postgres(15), 18 => other_postgres(18));
plan skip_all => 'needs PostgreSQL 15 and 18' if grep { !defined } values %paths;

my $conf = "bulkload.trusted_servers = old\nwal_level = logical";
my %nodes = map { $_ => start_target(name => "v$_", install_path => $paths{$_}, conf => $conf) } keys %paths;
my @transports = qw(native binary text fdw);

my $table = <<~'SQL';
	CREATE TABLE t (id int PRIMARY KEY, n numeric, j jsonb, p jsonpath, a text[], r int4range, v tsvector,
		i interval NOT NULL, m mood, acl aclitem, body text);
	SQL
my $rows = <<~'SQL';
	INSERT INTO t
	SELECT i, i / 7.0, jsonb_build_object('k', i), '$.k[*] ? (@ > 1)', ARRAY['é', NULL], int4range(0, i),
		'a:1 b:2', i * interval '1 hour', 'glad', makeaclitem(0, 10, 'SELECT', false),
		CASE WHEN i % 100 = 0 THEN repeat(md5(i::text), 20000) END
	FROM generate_series(1, 500) AS i;
	CREATE TABLE parted (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n serial, UNIQUE (n, id))
		PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (50);
	CREATE TABLE high PARTITION OF parted DEFAULT;
	INSERT INTO parted (n) SELECT generate_series(1, 100);
	SQL

sub reload_ok
{
	my ($pair, $name, $test_name, @arguments) = @_;

	$pair->load("legacy.$name", q{mode => 'replace'}, @arguments);
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $pair->same_rows_ok($name, $test_name);
}

sub load_across
{
	my ($from, $to) = @_;
	my $pair = Bulkload::Pair->new(
		@nodes{ $from, $to },
		native => 1,
		schema => q{CREATE TYPE mood AS ENUM ('sad', 'glad')},
		source_sql => $table . $rows);

	for my $transport (@transports)
	{
		$pair->on_target('DROP TABLE IF EXISTS t, parted');
		$pair->load('legacy.*', "transport => '$transport'");
		$pair->same_rows_ok($_, "$transport creates $_") for qw(t parted);
		$pair->sound_ok;
		$pair->same_output_ok(<<~'SQL', 'with partitions, keys and NOT NULL') if $transport ne 'fdw';
			SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = ANY ('{t,low,high}'::regclass[]) ORDER BY 1;
			SELECT attname, attnotnull, attidentity FROM pg_attribute
			WHERE attrelid = ANY ('{t,parted}'::regclass[]) AND attnum > 0 ORDER BY attrelid::regclass::text, attnum
			SQL
	}

	$pair->on_target('DROP TABLE t, parted');
	my $job = $pair->load('legacy.*', 'follow => true');
	followed_ok($pair, $job, 'following', <<~'SQL', qw(t parted));
		UPDATE t SET n = -n, m = 'sad' WHERE id % 50 = 0;
		DELETE FROM t WHERE id < 10;
		TRUNCATE low;
		INSERT INTO parted DEFAULT VALUES;
		SQL
	$pair->on_target("CALL bulkload_finish($job)");
	is($pair->on_target("SELECT bool_and(matches) FROM bulkload_verify($job)"), 't', 'and verifying');
	return;
}

subtest 'from 15 to 18' => \&load_across, 15, 18;
subtest 'from 18 to 15' => \&load_across, 18, 15;

subtest 'what 15 lacks' => sub {
	my $pair = Bulkload::Pair->new(
		@nodes{ 18, 15 },
		native => 1,
		source_sql => <<~'SQL');
			CREATE TABLE t (id int CONSTRAINT named NOT NULL NO INHERIT, v int,
				twice int GENERATED ALWAYS AS (id * 2) VIRTUAL NOT NULL);
			INSERT INTO t SELECT i, nullif(i, 7) FROM generate_series(1, 100) AS i;
			ALTER TABLE t ADD NOT NULL v NOT VALID;
			CREATE TABLE endless AS SELECT interval 'infinity' AS i;
			SQL

	for my $transport (@transports)
	{
		reload_ok($pair, 't', "$transport reads virtual columns, and NULLs under NOT VALID",
			"transport => '$transport'");
		like($pair->load_error('legacy.endless', "transport => '$transport'", 'restart => true'),
			qr/invalid input syntax for type interval/, 'and refuses an infinite interval');
	}
};

subtest 'what 18 adds' => sub {
	my $pair = Bulkload::Pair->new(
		@nodes{ 15, 18 },
		native => 1,
		source_sql => 'CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
			INSERT INTO t SELECT generate_series(1, 100)',
		target_sql => 'CREATE TABLE t (id int PRIMARY KEY,
			twice int GENERATED ALWAYS AS (id * 2) VIRTUAL NOT NULL CHECK (twice > 0))');

	reload_ok($pair, 't', "$_ loads a table with a virtual column", "transport => '$_'") for @transports;
	my $job = $pair->load('legacy.t', q{mode => 'replace'}, 'follow => true');
	followed_ok($pair, $job, 'following', 'UPDATE t SET id = id + 100 WHERE id < 5', 't');
};

done_testing();
