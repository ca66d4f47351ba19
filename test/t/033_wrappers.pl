# The transport "fdw", with a CSV file through file_fdw and MariaDB through mysql_fdw.
# SAMPLES names a directory with Chinook_MySql.sql and Chinook_PostgreSql.sql.

use strict;
use warnings FATAL => 'all';

use File::Spec;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::MariaDB;
use Bulkload::Test;

my $target = start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.max_attempts = 2");
my $pair = Bulkload::Pair->new(start_source(), $target);
my $directory = File::Spec->rel2abs(PostgreSQL::Test::Utils::tempdir());

sub plan_of
{
	my ($job) = @_;
	return $pair->on_target(<<~"SQL");
		SELECT transport, split, consistency, reason
		FROM bulkload.tables JOIN bulkload.jobs USING (job_id) WHERE job_id = $job
		SQL
}

subtest 'file_fdw' => sub {
	append_to_file("$directory/good.csv", join '', map { "$_,\"a,\n$_\"\n" } 1 .. 1000);
	append_to_file("$directory/bad.csv", "1,1\n2,two\n3,3\nfour,4\n");
	$pair->on_target(<<~"SQL");
		CREATE EXTENSION file_fdw;
		CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
		CREATE FOREIGN TABLE legacy.good (id int, word text) SERVER files
			OPTIONS (filename '$directory/good.csv', format 'csv');
		CREATE FOREIGN TABLE legacy.bad (id int, n text) SERVER files
			OPTIONS (filename '$directory/bad.csv', format 'csv');
		CREATE TABLE good (id bigint PRIMARY KEY, word text);
		CREATE TABLE bad (id int, n int);
		SQL

	like(plan_of($pair->load('legacy.good')), qr/^fdw\|none\|per segment\|.*does not push ranges down/,
		'a file is read once');
	is($pair->on_target(q{SELECT count(*) FROM good WHERE word = E'a,\n' || id}), 1000, 'and whole');
	$pair->load('legacy.good', q{mode => 'replace'}, q{filter => 'id > 500'}, 'max_rows => 7');
	is($pair->on_target('SELECT count(*), min(id) FROM good'), '7|501', 'max_rows counts what the filter keeps');
	like($pair->load_error('legacy.good', q{mode => 'replace'}, q{split => 'pages'}),
		qr/shows no pages or partitions/, 'it has no pages');

	like($pair->load_error('legacy.bad', 'max_errors => 5'), qr/"four".*declare the column as text/s,
		"the wrapper's own error fails the job");
	$pair->on_target('ALTER FOREIGN TABLE legacy.bad ALTER id TYPE text');
	$pair->load('legacy.bad', 'max_errors => 5', 'restart => true');
	is($pair->on_target('SELECT sum(id), (SELECT count(*) FROM bulkload.rejects) FROM bad'),
		'4|2', 'read as text, bad rows are set aside');
};

if (!Bulkload::MariaDB::available())
{
	note 'there is no MariaDB with mysql_fdw';
	done_testing();
	exit;
}

my $mariadb = Bulkload::MariaDB->new("$directory/mariadb", PostgreSQL::Test::Cluster::get_free_port());
$mariadb->query(<<~'SQL');
	CREATE DATABASE shop;
	USE shop;
	CREATE TABLE t (id bigint PRIMARY KEY, n int, word varchar(40), day date, KEY (word));
	INSERT INTO t SELECT seq * seq * seq, nullif(seq % 100, 0), concat(elt(seq % 3 + 1, 'a', 'B', 'c'), '😀', seq),
	                     '2020-01-01' + INTERVAL seq DAY
	FROM seq_1_to_6000;
	INSERT INTO t (id) VALUES (-9223372036854775808), (9223372036854775807);
	CREATE TABLE blobs (id int, data blob);
	INSERT INTO blobs VALUES (1, 'a'), (2, repeat('b', 9000)), (3, 'c');
	CREATE VIEW hex_blobs AS SELECT id, concat('\\x', hex(data)) AS data FROM blobs;
	CREATE TABLE zero (code char(3), word varchar(10), body text);
	INSERT INTO zero VALUES ('a', 'a', 'a'), ('b', 'b\0c', NULL);
	CREATE TABLE floats (id int, x float, `a``b` float, fixed float(9, 2), d double);
	INSERT INTO floats VALUES (1, 1.2345678, 16777215, 1234567.5, 0.1e0 + 0.2e0), (2, 3.4028234e38, 1e-44, NULL, 1e308);
	SET sql_mode = '';
	CREATE TABLE keyed (code varchar(40) PRIMARY KEY, number varchar(9), day date NOT NULL, at datetime, KEY (day));
	INSERT INTO keyed SELECT concat(elt(seq % 4 + 1, 'a', 'B', '\\', "'"), md5(seq)), IF(seq = 1, 9, 100 + seq % 800),
	                         IF(seq % 10, '2020-01-01' + INTERVAL seq DIV 3 DAY, '0000-00-00'), now()
	FROM seq_1_to_1000;
	CREATE TABLE letters (id int PRIMARY KEY, body text);
	INSERT INTO letters SELECT seq, repeat('x', 20000) FROM seq_1_to_30;
	SQL
$pair->on_target($mariadb->import_sql('shop', 'shop') . <<~'SQL');
	CREATE TABLE t (id bigint PRIMARY KEY, n int, word text, day date);
	CREATE TABLE blobs (id int, data bytea);
	SQL

# Loads shop.t; two tests, that it has the source's rows and the expected batches.
sub load_ok
{
	my ($test_name, $expected, @arguments) = @_;
	my $job = $pair->load('shop.t', q{mode => 'replace'}, 'workers => 2', @arguments);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	same_rows_ok("$test_name: the rows");
	return is($pair->on_target(<<~"SQL"), 't', "$test_name: the split");
		SELECT $expected
		FROM (SELECT count(DISTINCT segment_id) AS segments, max(rows_loaded) AS largest
		      FROM bulkload.task WHERE job_id = $job) AS batches
		SQL
}

sub same_rows_ok
{
	my ($test_name) = @_;
	my $query = q{SELECT concat_ws(' ', id, n, word, day) FROM %s ORDER BY id};

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return ok($pair->on_target(sprintf $query, 't') eq $mariadb->query(sprintf $query, 'shop.t'), $test_name);
}

sub error_of
{
	my ($table, @arguments) = @_;
	return $pair->load_error("shop.$table", q{mode => 'replace'}, @arguments);
}

subtest 'ranges in MariaDB' => sub {
	load_ok('sparse keys', 'segments = 4 AND largest < 2000', 'segment_rows => 1600');
	load_ok('a lopsided range', 'segments = 2 AND largest < 2000', q{boundaries => '{1000}'});
	load_ok('NULLs', 'largest < 2000', q{split_columns => '{n}'});
	load_ok('text in its collation', 'segments = 3', q{split_columns => '{word}'}, q{boundaries => '{b,C}'});
	load_ok('two columns', 'segments = 3', q{split_columns => '{n,day}'},
		q{boundaries => '{{5,2025-01-01},{5,2030-01-01}}'});
	load_ok("$_ without boundaries", 'segments > 2 AND largest < 2000', "split_columns => '{$_}'", 'segment_rows => 1600')
	  for qw(word day);

	like(error_of('t', q{split_columns => '{word}'}, q{boundaries => '{C,b}'}),
		qr/boundary \{b\} is repeated or out of order/, 'the order is that of the source');
	like(error_of('t', q{split_columns => '{day}'}, q{boundaries => '{2025-01-01,infinity}'}),
		qr/boundary \{infinity\} is repeated or out of order/, 'also for a value that it lacks');

	my $job = $pair->load('shop.t', q{mode => 'replace'}, q{filter => 'n < 3 AND day::text LIKE ''2020%'''});
	is($pair->on_target('SELECT count(*) FROM t'), 8, 'a filter runs partly here');
	is($pair->on_target("SELECT sum(source_rows) FROM bulkload_validate($job)"), 120, 'and partly there');
};

subtest 'keys that are hard to cut' => sub {
	$pair->on_target('ALTER FOREIGN TABLE shop.keyed ALTER day TYPE text, ALTER number TYPE int');
	for my $column (qw(code number day at))
	{
		my $job = $pair->load('shop.keyed', q{mode => 'replace'}, "split_columns => '{$column}'", 'segment_rows => 100');

		is($pair->on_target('SELECT count(*), count(DISTINCT code) FROM keyed'), '1000|1000', "split on $column");
		like(plan_of($job), qr/no bounds can be found.*give "boundaries"/, 'but not by itself') if $column eq 'at';
		is($pair->on_target("SELECT max(rows_loaded) <= 150 FROM bulkload.task WHERE job_id = $job"), 't', 'evenly')
		  if $column eq 'code';
	}

	my $job = $pair->load('shop.letters', q{split_columns => '{id}'});
	is($pair->on_target("SELECT max(rows_loaded) < 5 FROM bulkload.task WHERE job_id = $job"),
		't', 'long rows make short batches');
};

subtest 'what mysql_fdw gets wrong silently' => sub {
	like(error_of('blobs'), qr/"data" has a value that is too long.*hex\(data\)/s, 'a long BLOB fails the job');
	$pair->load('shop.hex_blobs', q{target => 'blobs'}, 'restart => true');
	is($pair->on_target('SELECT sum(length(data)) FROM blobs'), 9002, "the hint's way works");
	like(error_of('zero'), qr/text with a zero byte/, 'text that was cut fails the job');

	$pair->on_target('ALTER FOREIGN TABLE shop.letters ALTER body TYPE varchar');
	$mariadb->query(q{ALTER TABLE shop.letters MODIFY body mediumtext;
		UPDATE shop.letters SET body = repeat('x', 70000) WHERE id = 3});
	like(error_of('letters'), qr/returned 2 of 30 rows.*as text/s, 'so does any scan that ends early');
	$pair->on_target('ALTER FOREIGN TABLE shop.letters ALTER body TYPE int');
	like(error_of('letters', q{split_columns => '{body}'}, 'restart => true'),
		qr/returned no row/, 'and an aggregate that does so is an error');

	$pair->on_target('ALTER FOREIGN TABLE shop.floats ALTER "a`b" TYPE float8');
	my $job = $pair->load('shop.floats', 'max_rows => 2');
	is( $pair->on_target('SELECT * FROM floats ORDER BY id'),
		"1|1.2345678|16777215|1.2345675e+06|0.30000000000000004\n2|3.4028235e+38|9.80908925027372e-45||1e+308",
		'a FLOAT has all its digits');
	is($pair->on_target("SELECT matches FROM bulkload_verify($job)"), 't', 'also when it is verified');

	$pair->on_target('ALTER SERVER maria OPTIONS (DROP character_set)');
	like(error_of('t'), qr/could garble.*ADD character_set 'utf8mb4'/s, 'the default character set is refused');
	$pair->on_target(q{ALTER SERVER maria OPTIONS (ADD character_set 'utf8mb4')});
};

subtest 'killing MariaDB' => sub {

	# Each worker may spend an attempt on finding its connection dead.
	$pair->on_target('ALTER SYSTEM SET bulkload.max_attempts = 10; SELECT pg_reload_conf()');
	my $job = $pair->start('shop.t', q{mode => 'replace'}, 'workers => 2', q{max_rate => '5kB'});

	$pair->wait_until("SELECT rows_loaded > 0 FROM bulkload.jobs WHERE job_id = $job");
	$mariadb->stop;
	$pair->on_target("SELECT bulkload_alter($job, max_rate => '0')");
	$pair->wait_until("SELECT away_since IS NOT NULL FROM bulkload.job WHERE job_id = $job");
	$mariadb->start;
	$pair->on_target("CALL bulkload_wait($job)");
	same_rows_ok('the job goes on');
	is($pair->on_target("SELECT max(attempts) > 1 FROM bulkload.segments WHERE job_id = $job"),
		't', 'after a retry');
};

subtest 'Chinook' => sub {
	plan skip_all => 'SAMPLES is not set' if !$ENV{SAMPLES};

	# Its tables and keys for PostgreSQL, named as they are for MySQL but for the case.
	my $schema = join '', slurp_file("$ENV{SAMPLES}/Chinook_PostgreSql.sql") =~ /^(?:CREATE (?:TABLE|INDEX)|ALTER TABLE).*?;/msg;
	$schema =~ tr/_//d;

	$mariadb->query(slurp_file("$ENV{SAMPLES}/Chinook_MySql.sql"));
	$pair->on_target($mariadb->import_sql('Chinook', 'chinook')
		  . "CREATE SCHEMA created; CREATE SCHEMA prepared; SET search_path = prepared; $schema");

	for my $into (qw(created prepared))
	{
		my $job = $pair->load('chinook.*', "target_schema => '$into'");

		is($pair->on_target("SELECT count(*), sum(target_rows), bool_and(matches) FROM bulkload_verify($job)"),
			'11|15607|t', "one call fills the $into tables");
	}
	is($pair->on_target('SELECT name FROM prepared.track ORDER BY trackid'),
		$mariadb->query('SELECT Name FROM Chinook.Track ORDER BY TrackId'), 'text is unaltered');
};

done_testing();
