# Following a source whose partitions change, also while the job lags behind.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Follow;
use Bulkload::Test;

my $source = start_source(conf => "wal_level = logical\nsynchronous_commit = local\nsynchronous_standby_names = 'nobody'");
my $target = start_target();
my $pair = Bulkload::Pair->new(
	$source, $target,
	schema => 'CREATE TABLE wide (id int PRIMARY KEY, shown boolean, body text)',
	source_sql => <<~'SQL',
		CREATE TABLE p (a int, b int, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
		CREATE TABLE one PARTITION OF p FOR VALUES IN (1) PARTITION BY LIST (b);
		CREATE TABLE one_rest PARTITION OF one DEFAULT;
		CREATE TABLE rest PARTITION OF p DEFAULT;
		INSERT INTO p SELECT a, b FROM generate_series(1, 9) a, generate_series(1, 3) b;

		CREATE TABLE deep (a int, b int, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
		CREATE TABLE deep_rest PARTITION OF deep DEFAULT PARTITION BY LIST (b);
		CREATE TABLE deep_1 PARTITION OF deep_rest FOR VALUES IN (1);
		CREATE TABLE deep_2 PARTITION OF deep_rest FOR VALUES IN (2);
		CREATE TABLE deep_0 PARTITION OF deep FOR VALUES IN (0);
		INSERT INTO deep SELECT a, b FROM generate_series(0, 3) a, generate_series(1, 2) b;

		ALTER TABLE wide ALTER body SET STORAGE EXTERNAL;
		CREATE PUBLICATION everything FOR ALL TABLES;
		SQL
	target_sql => 'CREATE TABLE p (a int, b int, PRIMARY KEY (a, b)); CREATE TABLE deep (LIKE p INCLUDING ALL)');
my $job = $pair->load(
	'legacy.p, legacy.deep, legacy.wide',
	'follow => true',
	q{publication => 'everything'},
	q{per_table => '{"legacy.wide": {"filter": "shown"}}'});

# The job gets to see the changes only once they have all been made.
sub lagging
{
	my ($sql) = @_;

	$pair->on_target("SELECT bulkload_pause($job)");
	$pair->on_source($sql);
	return $pair->on_target("SELECT bulkload_resume($job)");
}

sub lags_ok
{
	my ($name, $sql, $table) = @_;

	lagging($sql);
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return followed_ok($pair, $job, $name, 'SELECT', $table // 'p');
}

my $refill = 'INSERT INTO p SELECT a, b FROM generate_series(1, 9) a, generate_series(1, 3) b ON CONFLICT DO NOTHING';

lags_ok('a default partition is truncated and then gets a sibling',
	'TRUNCATE rest; CREATE TABLE two PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (2, 1)');
lags_ok('a sibling that an earlier leader has met keeps its rows', 'TRUNCATE rest');
lags_ok('a sibling before and one after, in the same transaction', <<~"SQL");
	BEGIN;
	CREATE TABLE three PARTITION OF p FOR VALUES IN (3);
	$refill;
	TRUNCATE rest;
	CREATE TABLE four PARTITION OF p FOR VALUES IN (4);
	COMMIT;
	SQL
lags_ok('the default of another parent keeps its rows',
	"$refill; TRUNCATE one_rest; CREATE TABLE one_one PARTITION OF one FOR VALUES IN (1)");
lags_ok('the root is truncated', "$refill; TRUNCATE p; CREATE TABLE five PARTITION OF p FOR VALUES IN (5)");

followed_ok($pair, $job, 'a table that is no partition',
	'CREATE TABLE six (LIKE p INCLUDING ALL); INSERT INTO six VALUES (6, 1); DELETE FROM six', 'p');
followed_ok($pair, $job, 'is followed once it is attached',
	'ALTER TABLE p ATTACH PARTITION six FOR VALUES IN (6); INSERT INTO p VALUES (6, 2)', 'p');

# The commit is streamed at once, but no query sees it until its wait for a standby is ended.
sub commit_unseen
{
	my ($sql) = @_;
	my $writer = $source->background_psql($pair->name);
	my $asked = q{SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name ~ '^bulkload job' AND query ~ 'pg_locks'};

	$writer->query_until(qr/sent/, "BEGIN; SET LOCAL synchronous_commit = on; $sql;\n\\echo sent\nCOMMIT;\n");
	$source->poll_query_until($pair->name, $asked) or die "the job does not wait for the transaction\n";
	$source->poll_query_until($pair->name, q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'});
	$writer->quit;
	return await_caught_up($pair, $job);
}

commit_unseen('CREATE TABLE seven PARTITION OF p FOR VALUES IN (7); INSERT INTO p VALUES (7, 1)');
$pair->same_rows_ok('p', 'a new partition whose commit waits for a standby');
commit_unseen(q{INSERT INTO wide VALUES (1, false, repeat('x', 5000)); UPDATE wide SET shown = true});
$pair->same_rows_ok('wide', 'likewise a row that a filter lets in, whose large value has to be fetched');

lags_ok('a part of a partitioned default', 'TRUNCATE deep_1; INSERT INTO deep VALUES (1, 1), (2, 1)', 'deep');
lags_ok('all of it, before it gets a sibling',
	'TRUNCATE deep_rest; CREATE TABLE deep_one PARTITION OF deep FOR VALUES IN (1); INSERT INTO deep VALUES (1, 1), (2, 1)', 'deep');
lagging('TRUNCATE deep_1; CREATE TABLE deep_two PARTITION OF deep FOR VALUES IN (2)');
$pair->wait_for_state($job, 'failed');
like($pair->error_of("CALL bulkload_wait($job)"), qr/cannot tell which rows/, 'a part of it and then a sibling stop the job');

$pair->on_target("SELECT bulkload_cancel($job)");
$pair = Bulkload::Pair->new(
	$source, $target,
	schema => <<~'SQL',
		CREATE TABLE h (id int PRIMARY KEY) PARTITION BY HASH (id);
		CREATE TABLE h0 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		SQL
	source_sql => 'CREATE TABLE h1 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO h SELECT generate_series(1, 50)',
	target_sql => join ';', map { "CREATE TABLE h$_ PARTITION OF h FOR VALUES WITH (MODULUS 4, REMAINDER $_)" } 1, 3);
$job = $pair->load('legacy.h', 'follow => true');
followed_ok($pair, $job, 'a hash partition is truncated by name', 'TRUNCATE h0', 'h');
$pair->on_source('TRUNCATE h1');
$pair->wait_for_state($job, 'failed');
like($pair->error_of("CALL bulkload_wait($job)"), qr/cannot tell which rows/, 'but not if its bounds differ here');

done_testing();
