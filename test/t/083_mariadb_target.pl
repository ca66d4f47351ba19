# Loads into MariaDB end exact through crashes, and what mysql_fdw would alter is refused.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::MariaDB;
use Bulkload::Shards;
use Bulkload::Test;
use Bulkload::Trouble;

plan skip_all => 'MariaDB or mysql_fdw is not installed' unless Bulkload::MariaDB::available();

my $target = start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.max_attempts = 30");
my $pair = gated_pair(start_source(), $target, rows => 300, source_sql => 'CREATE TABLE gone AS TABLE t LIMIT 0');
my @by_id = (q{key => '{id}'});
my $mariadb = Bulkload::MariaDB->new(PostgreSQL::Test::Utils::tempdir(),
	PostgreSQL::Test::Cluster::get_free_port());
my $into = q{target => 'maria.t'};

$mariadb->query('CREATE DATABASE shop; CREATE TABLE shop.t (id int PRIMARY KEY, v text)');
$pair->on_target($mariadb->import_sql('shop', 'maria'));
refused_ok($pair, qr/sql_mode/, 'legacy.t', $into);
$pair->on_target(q{ALTER SERVER maria OPTIONS (sql_mode 'ANSI_QUOTES,STRICT_ALL_TABLES')});
refused_ok($pair, qr/zero in an AUTO_INCREMENT column/, 'legacy.t', $into);
$pair->on_source('CREATE SCHEMA maria; CREATE VIEW maria.t AS TABLE t');

# Each row commits by itself, and the twentieth waits at the gate.
$pair->on_target(<<~'SQL');
	ALTER SERVER maria OPTIONS (SET sql_mode 'ANSI_QUOTES,STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO');
	CREATE SEQUENCE written;
	CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN PERFORM gate(nextval(''written'') = 20); RETURN coalesce(NEW, OLD); END';
	CREATE TRIGGER pass BEFORE INSERT OR DELETE ON maria.t FOR EACH ROW EXECUTE FUNCTION pass();
	SQL
refused_ok($pair, qr/first column/, 'legacy.t', $into, q{mode => 'upsert'}, q{key => '{v}'});

sub kill_connections
{
	my $ids = $mariadb->query(q{SELECT id FROM information_schema.processlist WHERE db = 'shop'})
	  or die "no connection to kill\n";

	return $mariadb->query(join '', map { "KILL $_;" } split /\n/, $ids);
}

my %crash = (
	target => sub { crash($target) },
	MariaDB => sub { $mariadb->stop; $mariadb->start },
	connection => \&kill_connections);
for my $victim (sort keys %crash)
{
	my $load_ok = sub {
		my ($mode, @arguments) = @_;

		$pair->on_target(q{SELECT setval('written', 1); INSERT INTO gates VALUES ('gate') ON CONFLICT DO NOTHING});
		load_through($pair, sub { await_gate($pair); $crash{$victim}->(); open_gates($pair) },
			@arguments, $into, "mode => '$mode'");
		$pair->same_rows_ok('maria.t', "$mode into MariaDB through a crash of $victim");
	};

	$mariadb->query('TRUNCATE shop.t');
	$load_ok->('copy', 'legacy.t');
	change_source($pair, 't');
	$load_ok->('replace', 'legacy.t');
	change_source($pair, 't');
	$load_ok->('upsert', 'legacy.t', @by_id);
	$pair->on_source('WITH d AS (DELETE FROM t WHERE id % 7 = 0 RETURNING *) INSERT INTO gone TABLE d');
	$load_ok->('delete', 'legacy.gone', @by_id);
}

$mariadb->query(<<~'SQL');
	CREATE DATABASE odd;
	CREATE TABLE odd.numbers (id int AUTO_INCREMENT PRIMARY KEY, price decimal(9,2), f float) ENGINE = MyISAM;
	CREATE TABLE odd.keyless (id int, v text);
	CREATE TABLE odd.pairs (id varchar(9), v varchar(9), PRIMARY KEY (id, v));
	INSERT INTO odd.pairs VALUES ('a', '1'), ('A', '2');
	CREATE TABLE odd.narrow (id int PRIMARY KEY);
	CREATE TABLE odd.part (id int PRIMARY KEY, v text)
	SQL
$pair->on_source('CREATE TABLE numbers AS SELECT i AS id, 1.5 AS price, 1.0000001::real AS f FROM generate_series(0, 2) i');
$pair->import_schema;
$pair->on_target($mariadb->import_sql('odd', 'odd') . <<~'SQL');
	ALTER FOREIGN TABLE odd.narrow ADD v text;
	CREATE TABLE parted (id int, v text) PARTITION BY RANGE (id);
	CREATE TABLE near PARTITION OF parted FOR VALUES FROM (0) TO (100);
	CREATE FOREIGN TABLE far PARTITION OF parted DEFAULT SERVER maria OPTIONS (dbname 'odd', table_name 'part');
	SQL
refused_ok($pair, qr/must be unique/, 'legacy.t', q{target => 'odd.keyless'});
refused_ok($pair, qr/Unknown column 'v'/, 'legacy.t', q{target => 'odd.narrow'});
refused_ok($pair, qr/That is not unique/, 'legacy.t', q{target => 'odd.pairs'}, q{mode => 'delete'}, @by_id);
$pair->on_target('ALTER FOREIGN TABLE odd.part DROP v, ADD v text');
refused_ok($pair, qr/dropped column/, 'legacy.t', q{target => 'odd.part'});

$pair->on_source('CREATE VIEW parted AS TABLE t');
for my $mode (qw(copy replace))
{
	change_source($pair, 't');
	$pair->load('legacy.t', q{target => 'parted'}, "mode => '$mode'");
	$pair->same_rows_ok('(SELECT id, v FROM parted OFFSET 0)', "$mode into a partition on MariaDB");
}
refused_ok($pair, qr/through its parent/, 'legacy.t', q{target => 'parted'}, q{mode => 'upsert'}, @by_id);
like($pair->load_error('legacy.t', q{target => 'far'}, q{mode => 'upsert'}, @by_id),
	qr/do not belong in partition/, 'a partition takes only its own rows');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});
change_source($pair, 't');
$pair->load('legacy.t', "target => '$_->[0]'", "filter => 'id $_->[1] 100'", q{mode => 'upsert'}, @by_id)
  for [qw(near <)], [qw(far >=)];
$pair->same_rows_ok('(SELECT id, v FROM parted OFFSET 0)', 'upsert, one partition at a time');

$pair->on_source('UPDATE t SET v = NULL WHERE id = 1');
$pair->on_target('ALTER FOREIGN TABLE maria.t ALTER v SET NOT NULL');
like($pair->load_error('legacy.t', $into, q{mode => 'upsert'}, @by_id), qr/column "v" is null in the source/,
	'MariaDB gets no null to replace');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});

# As after a crash, the copy finds one of its rows, which reads back with another scale.
my @numbers = ('legacy.numbers', q{target => 'odd.numbers'});
my $numbers = 'SELECT group_concat(id ORDER BY id), sum(price), sum(f > 1) FROM odd.numbers';
my $job = $pair->on_target("BEGIN; SELECT bulkload_start('legacy.numbers', $numbers[1]);"
	  . 'INSERT INTO odd.numbers SELECT * FROM legacy.numbers WHERE id = 1; COMMIT');
$pair->wait_for_state($job, 'complete');
is($mariadb->query($numbers), '0,1,2|4.50|3', 'a copy starts over, and keeps a zero in an AUTO_INCREMENT column');
$pair->on_source('UPDATE numbers SET f = 1 WHERE id < 2');
$pair->load(@numbers, q{mode => 'upsert'}, @by_id);
is($mariadb->query($numbers), '0,1,2|4.50|1', "an upsert sees a change in a FLOAT's last digit");

$mariadb->query(<<~'SQL');
	CREATE DATABASE kinds;
	CREATE TABLE kinds.v (id int PRIMARY KEY, small decimal(9,2), big decimal(30,10), day date, at datetime(6),
		hour time, third double, words text, bytes longblob)
	SQL
$pair->on_source(<<~'SQL');
	CREATE TABLE v AS SELECT 1 AS id, 0.07 AS small, 1234.5 AS big, date '0044-03-15' AS day,
		timestamp '2020-03-29 02:30:01' AS at, time '23:59:59' AS hour, 1 / 3::float8 AS third,
		U&'a\+01F600\00E9' AS words, convert_to(repeat('ab', 3000), 'UTF8') AS bytes
	SQL
$pair->import_schema;
$pair->on_target($mariadb->import_sql('kinds', 'kinds'));

my @replace = ('legacy.v', q{target => 'kinds.v'}, q{mode => 'replace'});
my $stored = 'SELECT small, big, day, at, hour, third, hex(words), length(bytes), md5(bytes) FROM kinds.v';
my $bytes = 'SELECT length(bytes), md5(bytes) FROM v';

$pair->load(@replace);
is( $mariadb->query($stored),
	'0.07|1234.5000000000|0044-03-15|2020-03-29 02:30:01.000000|23:59:59|0.3333333333333333|61F09F9880C3A9|'
	  . $pair->on_source($bytes),
	'values arrive as they are, a compressed one too');

for my $change ([ big => '12345678901234567890.0123456789' ], [ at => '2020-01-01 00:00:00.000001' ])
{
	my ($column, $value) = @$change;
	my $before = $mariadb->query($stored);

	$pair->on_source("UPDATE v SET $column = '$value'");
	like(
		$pair->load_error(@replace),
		qr/would alter the value \Q$value\E in column "$column".*as text/s,
		"a value of $column that would lose digits fails the job");
	is($mariadb->query($stored), $before, 'before it has changed anything');
	$pair->on_target("ALTER FOREIGN TABLE kinds.v ALTER $column TYPE text");
	$pair->load(@replace);
	is($mariadb->query("SELECT $column FROM kinds.v"), $value, 'and arrives whole as text');
}

$pair->on_source(q{UPDATE v SET bytes = (SELECT string_agg(sha256(int4send(i)), '') FROM generate_series(1, 4000) i)});
$pair->load(@replace);
is($mariadb->query('SELECT length(bytes), md5(bytes) FROM kinds.v'), $pair->on_source($bytes), 'so does a TOASTed bytea');
like(
	$pair->load_error('legacy.v', q{target => 'kinds.v'}, q{mode => 'upsert'}, @by_id),
	qr/can read only 0 of the 1 rows/,
	'which an upsert could not compare');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});

$pair->on_target('ALTER FOREIGN TABLE kinds.v ALTER at TYPE timestamptz');
refused_ok($pair, qr/cannot write type timestamp with time zone/, @replace);
$pair->on_target('ALTER SERVER maria OPTIONS (DROP character_set)');
refused_ok($pair, qr/could garble the text/, 'legacy.t', $into, q{mode => 'replace'});
$pair->on_target(q{ALTER SERVER maria OPTIONS (reconnect 'true')});
refused_ok($pair, qr/"reconnect"/, 'legacy.t', $into, q{mode => 'replace'});

nothing_left_ok($pair, 'nothing is left');
done_testing();
