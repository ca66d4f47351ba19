# Loads into foreign partitions on two servers end exact, also when the target crashes
# after the others have committed and before it has.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Shards;
use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.max_attempts = 30");
my @shards = map { start_source(name => "shard$_") } 0, 1;
my $pair = gated_pair($source, $target, rows => 1000, source_sql => 'CREATE TABLE gone AS TABLE t LIMIT 0');

# A shard's commit waits at the gate, and goes through even if its client is gone.
my $shard_sql = <<~'SQL';
	CREATE TABLE t (id int, v text);
	CREATE INDEX ON t (id);
	CREATE TABLE parted (id int, v text) PARTITION BY LIST (id);
	CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		WHILE pg_sequence_last_value('public.closed') = 1 LOOP PERFORM pg_sleep(0.05); END LOOP;
		RETURN NULL;
	END $$;
	CREATE SEQUENCE closed MINVALUE 0;
	CREATE CONSTRAINT TRIGGER pass AFTER INSERT OR UPDATE OR DELETE ON t
		INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass();
	SQL
$pair->on_target('DROP TABLE t; CREATE TABLE t (v text, id int) PARTITION BY HASH (id)');
for my $i (0, 1)
{
	$shards[$i]->safe_psql('postgres', $shard_sql);
	$pair->on_target(<<~"SQL");
		CREATE SERVER shard$i FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '${\ $shards[$i]->port}', dbname 'postgres');
		CREATE USER MAPPING FOR CURRENT_USER SERVER shard$i OPTIONS (user :'USER');
		CREATE FOREIGN TABLE t$i PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER $i)
			SERVER shard$i OPTIONS (table_name 't');
		SQL
}
$pair->on_target('CREATE FOREIGN TABLE parted (id int, v text) SERVER shard0');

my $rows = '(SELECT id, v FROM t)';
my @by_id = (q{key => '{id}'});
my @delete_gone = ('legacy.gone', q{target => 't'}, q{mode => 'delete'}, @by_id);

refused_ok($pair, qr/cannot use mode append/, 'legacy.t', q{mode => 'append'});
refused_ok($pair, qr/cannot use mode merge/, 'legacy.t', q{mode => 'merge'}, @by_id,
	q{merge_clauses => 'WHEN MATCHED THEN DELETE'});
refused_ok($pair, qr/cannot use "max_errors"/, 'legacy.t', 'max_errors => 1');
like(
	$pair->error_of(q{SELECT bulkload_alter(bulkload_start('legacy.t'), max_errors => 1)}),
	qr/cannot use "max_errors"/,
	'nor can max_errors be raised later');
refused_ok($pair, qr/could not move/, 'legacy.t', q{mode => 'upsert'}, q{key => '{v}'});
refused_ok($pair, qr/plain remote table/, 'legacy.t', q{target => 'parted'}, q{mode => 'delete'}, @by_id);
like(
	$pair->error_of(q{BEGIN; SELECT bulkload_start('legacy.t'); SELECT 1 / 0}),
	qr/one at a time.*ALTER SERVER shard0 OPTIONS \(ADD batch_size/s,
	'a slow batch_size is pointed out');
$pair->on_target("ALTER SERVER shard$_ OPTIONS (batch_size '100')") for 0, 1;

# Returns trouble that crashes a node while the second shard is committing.
sub crash_in_commit
{
	my ($node) = @_;

	$shards[1]->safe_psql('postgres', q{SELECT setval('closed', 1)});
	return sub {
		my $committing = q{FROM pg_stat_activity WHERE wait_event = 'PgSleep'};

		$shards[1]->poll_query_until('postgres', "SELECT count(*) > 0 $committing") or die "no commit\n";
		crash($node);

		# The next attempt must not overtake that commit.
		$pair->wait_until(q{SELECT count(*) > 0 FROM bulkload.workers WHERE activity ~ '^waiting for writers'})
		  if $node == $target;
		$shards[1]->safe_psql('postgres', q{SELECT setval('closed', 0)});
	};
}

for my $node ($target, $shards[1])
{
	my $through = 'through a crash of ' . $node->name;

	$pair->on_target('DELETE FROM t');
	load_through($pair, crash_in_commit($node), 'legacy.t');
	$pair->same_rows_ok($rows, "copy $through");

	change_source($pair, 't');
	load_through($pair, crash_in_commit($node), 'legacy.t', q{mode => 'replace'});
	$pair->same_rows_ok($rows, "replace $through");

	change_source($pair, 't');
	load_through($pair, crash_in_commit($node), 'legacy.t', q{mode => 'upsert'}, @by_id);
	$pair->same_rows_ok($rows, "upsert $through");

	$pair->on_source('WITH d AS (DELETE FROM t WHERE id % 7 = 0 RETURNING *) INSERT INTO gone TABLE d');
	load_through($pair, crash_in_commit($node), @delete_gone);
	$pair->same_rows_ok($rows, "delete $through");
}
refused_ok($pair, qr/is not empty/, 'legacy.t');

$pair->on_source(q{INSERT INTO gone VALUES (NULL, 'x')});
like(
	$pair->load_error('legacy.gone', q{target => 't'}, q{mode => 'upsert'}, @by_id),
	qr/key column "id" is null/,
	'a null key cannot be upserted twice');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});

# An ordinary role, a local partition beside a foreign one, and keys that the remote
# server orders differently.
$pair->on_source(q{CREATE TABLE words AS SELECT chr(65 + i % 26 + i % 2 * 32) || i AS word, i AS n FROM generate_series(1, 2000) i});
$pair->import_schema;
my $collation = $shards[0]->safe_psql('postgres', q{SELECT collname FROM pg_collation WHERE collname = 'en-x-icu'}) || 'C';
$shards[0]->safe_psql('postgres', qq{CREATE TABLE words (word text COLLATE "$collation" PRIMARY KEY, n int)});
$pair->on_target(<<~'SQL');
	CREATE ROLE loader LOGIN;
	GRANT USAGE ON SCHEMA bulkload, legacy TO loader;
	GRANT SELECT ON legacy.words TO loader;
	GRANT CREATE ON SCHEMA public TO loader;
	GRANT USAGE ON FOREIGN SERVER shard0 TO loader;
	CREATE USER MAPPING FOR loader SERVER old OPTIONS (user :'USER', password_required 'false');
	CREATE USER MAPPING FOR loader SERVER shard0 OPTIONS (user :'USER', password_required 'false');
	ALTER SERVER shard0 OPTIONS (use_remote_estimate 'true');
	ALTER ROLE loader SET enable_hashjoin = off;
	SET ROLE loader;
	CREATE TABLE words (word text, n int) PARTITION BY HASH (word);
	CREATE TABLE near PARTITION OF words FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE FOREIGN TABLE far PARTITION OF words FOR VALUES WITH (MODULUS 2, REMAINDER 1)
		SERVER shard0 OPTIONS (table_name 'words');
	SQL
for my $mode (q{'copy'}, q{'replace'}, q{'upsert', key => '{word}'})
{
	$pair->on_source(q{UPDATE words SET n = n + 1 WHERE n % 3 = 0; INSERT INTO words VALUES (random())});
	$pair->on_target("SET ROLE loader; CALL bulkload_wait(bulkload_start('legacy.words', mode => $mode))");
	$pair->same_rows_ok('words', "mode $mode into local and foreign partitions");
}

$shards[0]->safe_psql('postgres', 'CREATE RULE keep AS ON DELETE TO words DO INSTEAD NOTHING');
like($pair->load_error('legacy.words', q{mode => 'replace'}), qr/still has rows/, 'replace sees that the old rows stay');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});

# A table that is being followed gains a foreign partition.
$pair->on_source('CREATE TABLE grown (id int PRIMARY KEY, v text)');
$pair->import_schema;
my $job = $pair->on_target(<<~'SQL');
	CREATE TABLE grown (id int, v text) PARTITION BY LIST (id);
	CREATE TABLE first PARTITION OF grown FOR VALUES IN (1);
	SELECT bulkload_start('legacy.grown', follow => true)
	SQL
$pair->wait_for_state($job, 'following');
$pair->on_target(q{CREATE FOREIGN TABLE rest PARTITION OF grown DEFAULT SERVER shard0 OPTIONS (table_name 't')});
$pair->on_source('INSERT INTO grown VALUES (2)');
$pair->wait_for_state($job, 'failed');
like($pair->on_target("SELECT error FROM bulkload.jobs WHERE job_id = $job"),
	qr/foreign partition rest/, 'follow stops at a foreign partition');
$job = $pair->on_target(<<~"SQL");
	SELECT FROM bulkload_cancel($job) \\gset
	ALTER TABLE grown DETACH PARTITION rest;
	BEGIN;
	SELECT bulkload_start('legacy.grown', mode => 'append');
	ALTER TABLE grown ATTACH PARTITION rest DEFAULT;
	COMMIT
	SQL
like($pair->error_of("CALL bulkload_wait($job)"), qr/cannot use mode append/, 'and so does append');
$pair->on_target("SELECT bulkload_cancel($job)");

# What the other server would object to is refused at the call.
$shards[0]->safe_psql('postgres', <<~'SQL');
	CREATE TABLE shaped ("No" int PRIMARY KEY, v text, twice int GENERATED ALWAYS AS (2 * "No") STORED, w int DEFAULT 7);
	CREATE VIEW seen AS SELECT "No" AS id, v FROM shaped;
	CREATE VIEW sums AS SELECT DISTINCT id, v FROM seen;
	CREATE TABLE counted (id int GENERATED ALWAYS AS IDENTITY, v text);
	CREATE TABLE lacking (id int);
	CREATE TABLE parent (id int PRIMARY KEY, v text);
	CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE INITIALLY DEFERRED, v text);
	CREATE ROLE guest LOGIN;
	GRANT SELECT, INSERT ON child TO guest;
	SQL
$pair->on_target('ALTER SERVER shard0 OPTIONS (DROP use_remote_estimate)');
$pair->on_target("CREATE FOREIGN TABLE $_ (id int, v text) SERVER shard0") for qw(seen sums counted lacking parent child);
refused_ok($pair, qr/cannot write to foreign table public.sums: cannot insert into view/, 'legacy.t', q{target => 'sums'});
refused_ok($pair, qr/GENERATED BY DEFAULT/, 'legacy.t', q{target => 'counted'});
refused_ok($pair, qr/column "v" of relation "lacking" does not exist/, 'legacy.t', q{target => 'lacking'});
refused_ok($pair, qr/rows of public.child that refer to it/, 'legacy.t', q{target => 'parent'}, q{mode => 'replace'});

$pair->on_source('CREATE TABLE parent AS TABLE t; CREATE TABLE child AS TABLE t LIMIT 10');
$pair->import_schema;
$pair->load('legacy.parent, legacy.child', q{mode => 'replace'});
$pair->same_rows_ok('child', 'but not if both are replaced');

$pair->on_target(<<~'SQL');
	CREATE FOREIGN TABLE shaped (id int OPTIONS (column_name 'No'), v text,
		twice int GENERATED ALWAYS AS (2 * id) STORED) SERVER shard0;
	CREATE TABLE heir () INHERITS (seen);
	INSERT INTO heir VALUES (0, 'stays');
	SQL
for my $load ([ 'seen', q{mode => 'replace'} ], [ 'shaped', q{mode => 'upsert'}, @by_id ])
{
	my ($table, @arguments) = @$load;
	my $digest = 'SELECT count(*), sum(hashtext(id || v)) FROM ONLY ';

	change_source($pair, 't');
	$pair->load('legacy.t', "target => '$table'", @arguments);
	is($pair->on_target("$digest seen"), $pair->on_source("$digest t"), "$arguments[0] into $table");
}
is($pair->on_target('TABLE heir'), '0|stays', "a foreign table's children are left alone");
$pair->on_target(q{BEGIN; TRUNCATE child; SELECT bulkload_start('legacy.child'); ROLLBACK});

$pair->on_target(q{ALTER USER MAPPING FOR CURRENT_USER SERVER shard0 OPTIONS (SET user 'guest')});
refused_ok($pair, qr/permission denied for table child/, 'legacy.child', q{mode => 'replace'});
$shards[0]->safe_psql('postgres', 'ALTER ROLE guest SET default_transaction_read_only = on');
refused_ok($pair, qr/is read-only/, 'legacy.child', q{mode => 'replace'});

nothing_left_ok($pair, 'nothing is left');
done_testing();
