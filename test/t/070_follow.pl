# Following a source: each kind of change, partitions, filters, the views, and the cut-over.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Follow;
use Bulkload::Test;

my $source = start_source(conf => "wal_level = logical\nlogical_decoding_work_mem = 64kB");
my $target = start_target();
my $big = q{(SELECT string_agg(md5(g || 'x' || random()), '') FROM generate_series(1, 400) g)};

my $pair = Bulkload::Pair->new(
	$source, $target,
	schema => <<~'SQL',
		CREATE TABLE item (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text UNIQUE, n int,
			twice int GENERATED ALWAYS AS (n * 2) STORED, body text, at timestamptz, price money);
		CREATE TABLE note (id serial PRIMARY KEY, item int REFERENCES item ON DELETE CASCADE);
		CREATE TABLE click (page int, extra json, spot point, body text);
		ALTER TABLE click REPLICA IDENTITY FULL;
		CREATE TABLE pair (a text, b int, rank int UNIQUE DEFERRABLE, PRIMARY KEY (a, b));
		CREATE TABLE part (id int, zone int, v text, PRIMARY KEY (id, zone)) PARTITION BY RANGE (zone);
		CREATE TABLE part_a PARTITION OF part FOR VALUES FROM (0) TO (10);
		CREATE TABLE part_b (v text, zone int NOT NULL, id int NOT NULL);
		ALTER TABLE part ATTACH PARTITION part_b FOR VALUES FROM (10) TO (20);
		CREATE TABLE audit (id int PRIMARY KEY);
		CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NULL; END $$;
		CREATE TRIGGER remember AFTER INSERT ON note FOR EACH ROW EXECUTE FUNCTION remember();
		SQL
	source_sql => <<~"SQL",
		CREATE TABLE recut (id int PRIMARY KEY, zone int, score int);
		CREATE TABLE other (id int PRIMARY KEY);
		INSERT INTO item (email, n, body) SELECT 'm' || g, g, $big FROM generate_series(1, 100) g;
		INSERT INTO note (item) SELECT generate_series(1, 100);
		INSERT INTO click SELECT nullif(g % 3, 0), '{"a":  1}', point(1, 2), $big FROM generate_series(1, 30) g;
		INSERT INTO pair SELECT 'k', g, g FROM generate_series(1, 50) g;
		INSERT INTO part SELECT g, g % 20, 'v' FROM generate_series(1, 200) g;
		INSERT INTO recut SELECT g, g % 2, g FROM generate_series(1, 50) g;
		SQL
	target_sql => <<~'SQL');
		CREATE TABLE part_rest PARTITION OF part DEFAULT;
		CREATE TABLE recut (score numeric, id bigint, zone int, seen int DEFAULT 7) PARTITION BY LIST (zone);
		CREATE TABLE recut_0 PARTITION OF recut FOR VALUES IN (0);
		CREATE TABLE recut_1 PARTITION OF recut FOR VALUES IN (1);
		CREATE INDEX ON recut (id);
		SQL

my $job = $pair->load('legacy.*', q{exclude => 'legacy.other'}, 'follow => true');
is($pair->on_target("SELECT state, percent FROM bulkload.jobs WHERE job_id = $job"),
	'following|100.0', 'bulkload_wait returns once the job follows');

sub follows_ok
{
	my ($name, $sql, @tables) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return followed_ok($pair, $job, $name, $sql, @tables);
}

follows_ok('inserts, updates and deletes', <<~'SQL', qw(item note audit));
	INSERT INTO item (email, n, at, price) VALUES ('new', 5, now(), 1.5), (NULL, NULL, '-infinity', NULL);
	INSERT INTO note (item) VALUES (101);
	UPDATE item SET n = n + 1 WHERE id < 20;
	DELETE FROM item WHERE id BETWEEN 20 AND 29;
	SQL
is($pair->on_target("SELECT last_operation, last_commit_at <= now() FROM bulkload.streams WHERE job_id = $job"),
	'DELETE public.note|t', 'the last operation is shown');
is($pair->on_target("SELECT count(*) > 0 FROM bulkload.workers WHERE job_id = $job AND role = 'applier'"),
	't', 'appliers are listed');

follows_ok('unchanged TOAST values, also within one transaction', <<~"SQL", 'item');
	BEGIN;
	UPDATE item SET body = $big WHERE id = 1;
	UPDATE item SET n = 0 WHERE id = 1;
	UPDATE item SET n = 1 WHERE id = 1;
	INSERT INTO item (body) VALUES ($big);
	UPDATE item SET n = 2 WHERE body IS NOT NULL AND id > 100;
	COMMIT;
	SQL
follows_ok('keys and unique values that trade places', <<~'SQL', qw(item pair));
	BEGIN;
	UPDATE item SET email = 'parked' WHERE id = 1;
	UPDATE item SET email = 'm1' WHERE id = 2;
	UPDATE item SET email = 'm2' WHERE id = 1;
	UPDATE pair SET b = -b, a = 'l' WHERE b < 10;
	UPDATE pair SET rank = rank + 1;
	COMMIT;
	SQL
follows_ok('a full identity with NULLs, duplicates and json', <<~'SQL', 'click');
	UPDATE click SET page = 9 WHERE ctid = (SELECT min(ctid) FROM click WHERE page IS NULL);
	DELETE FROM click WHERE ctid = (SELECT max(ctid) FROM click WHERE page = 1);
	INSERT INTO click VALUES (NULL, NULL, NULL), (NULL, NULL, NULL);
	UPDATE click SET extra = '[]' WHERE ctid = (SELECT min(ctid) FROM click WHERE extra IS NULL);
	SQL
follows_ok('rows that move between partitions, and a new partition', <<~'SQL', 'part');
	UPDATE part SET zone = 19 - zone WHERE id <= 40;
	CREATE TABLE part_c PARTITION OF part FOR VALUES FROM (20) TO (30);
	INSERT INTO part VALUES (1, 25, 'late');
	UPDATE part SET v = 'w' WHERE id % 7 = 1;
	SQL
follows_ok('other types and partitions than the source has', <<~'SQL', '(SELECT id, zone, score FROM recut)');
	UPDATE recut SET zone = 1 - zone, score = -score WHERE id < 10;
	DELETE FROM recut WHERE id = 11;
	INSERT INTO recut VALUES (51, 1, 1);
	SQL
is($pair->on_target('SELECT count(*) FROM recut WHERE seen IS DISTINCT FROM 7'), 0, 'an extra column takes and keeps its default');

follows_ok('TRUNCATE of a partition', 'TRUNCATE part_a; INSERT INTO part VALUES (5, 5)', 'part');
follows_ok('TRUNCATE within a transaction', <<~'SQL', qw(item note click part));
	BEGIN;
	INSERT INTO click VALUES (1);
	TRUNCATE item, click, part CASCADE;
	INSERT INTO click VALUES (2);
	INSERT INTO item (n) VALUES (1);
	COMMIT;
	SQL
follows_ok('a transaction larger than any buffer', <<~'SQL', 'item');
	BEGIN;
	INSERT INTO item (n, body) SELECT g, repeat('x', 1000) FROM generate_series(1, 12000) g;
	SAVEPOINT s;
	DELETE FROM item;
	ROLLBACK TO s;
	UPDATE item SET n = -n WHERE n % 100 = 0;
	COMMIT;
	SQL

my $lsn = $pair->on_source('INSERT INTO other SELECT generate_series(1, 1000); SELECT pg_current_wal_lsn()');
ok($source->poll_query_until($pair->name, "SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots"),
	'the slot advances while our tables are idle');
$pair->wait_until("SELECT lag = '0' AND lag_bytes = 0 FROM bulkload.streams WHERE job_id = $job");

my $writer = $source->background_psql($pair->name);
$writer->query_safe(q{BEGIN; INSERT INTO item (email) VALUES ('last')});
like($pair->error_of("CALL bulkload_finish($job, '1s')"), qr/the source still writes/, 'an open transaction holds up the cut-over');
is($pair->on_target("SELECT state FROM bulkload.jobs WHERE job_id = $job"), 'following', 'the job keeps following');
$writer->query_safe(q{SET LOCAL synchronous_commit = off; SELECT nextval('note_id_seq') FROM generate_series(1, 50); COMMIT});
$writer->quit;

$pair->on_target("CALL bulkload_finish($job)");
$pair->same_rows_ok('item', 'the cut-over takes the last commit');
$pair->same_output_ok(q{SELECT nextval('item_id_seq'), nextval('note_id_seq')}, 'and the positions of sequences');
is($pair->on_target("SELECT state FROM bulkload.jobs WHERE job_id = $job"), 'complete', 'the job is complete');
nothing_left_ok($pair, 'finishing');
$pair->sound_ok;

# A filter, and a trigger that wants to see replicated rows.
$pair = Bulkload::Pair->new(
	$source, $target,
	schema => 'CREATE TABLE doc (id int PRIMARY KEY, region int, body text)',
	source_sql => "INSERT INTO doc SELECT g, g % 2, $big FROM generate_series(1, 20) g; CREATE PUBLICATION \"Mine\" FOR ALL TABLES",
	target_sql => <<~'SQL');
		CREATE TABLE log (n serial, what text);
		CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN INSERT INTO public.log (what) VALUES (TG_OP || NEW.id); RETURN NULL; END $$;
		CREATE TRIGGER log AFTER UPDATE ON doc FOR EACH ROW EXECUTE FUNCTION log();
		ALTER TABLE doc ENABLE REPLICA TRIGGER log;
		SQL
$job = $pair->load('legacy.doc', 'follow => true', q{publication => 'Mine'}, q{filter => $$region = 1 AND body <> 'x'$$});
follows_ok('rows enter and leave a filter', <<~'SQL', q{(SELECT * FROM doc WHERE region = 1 AND body <> 'x')});
	CREATE TABLE unrelated AS SELECT 1;
	UPDATE doc SET region = 1 - region WHERE id IN (1, 2);
	UPDATE doc SET body = 'x' WHERE id = 3;
	BEGIN; UPDATE doc SET body = 'y' WHERE id = 5; UPDATE doc SET body = 'z' WHERE id = 5; COMMIT;
	DELETE FROM doc WHERE id IN (7, 8);
	INSERT INTO doc VALUES (21, 1, 'in'), (22, 0, 'out');
	SQL
is($pair->on_target('SELECT count(*) FROM doc'), 9, 'no other row is there');
is($pair->on_target(q{SELECT string_agg(what, ' ' ORDER BY n) FROM log}), 'UPDATE5 UPDATE5', 'a REPLICA trigger sees every change');

$pair->on_target("BEGIN; SELECT bulkload_cancel($job); ROLLBACK");
follows_ok('after a cancellation that was rolled back', q{UPDATE doc SET body = 'still' WHERE id = 21}, '(SELECT * FROM doc WHERE id = 21)');
$pair->on_target("SELECT bulkload_cancel($job)");
is($pair->on_source('SELECT count(*) FROM pg_replication_slots; SELECT pubname FROM pg_publication'),
	"0\nMine", "cancelling removes the slot, and not the user's publication");

# Types of the user's, into the same types, into their base types, and under a filter.
my $columns = 'id positive PRIMARY KEY, n positive, ns positive[], s short, m mood, ms mood[], p parcel, r positive_range';
$pair = Bulkload::Pair->new(
	$source, $target,
	schema => <<~"SQL",
		CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE DOMAIN word AS varchar(5) COLLATE "C";
		CREATE DOMAIN short AS word NOT NULL;
		CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE TYPE parcel AS (n positive, m mood);
		CREATE TYPE positive_range AS RANGE (subtype = positive);
		CREATE TABLE same ($columns);
		CREATE TABLE chosen ($columns);
		SQL
	source_sql => "CREATE TABLE plain ($columns)",
	target_sql => 'CREATE TABLE plain (id bigint PRIMARY KEY, n int, ns int[], s text, m text, ms text[], p text, r text)');
my $filter = q{n > 1 AND s <> 'out' AND m = 'glad' AND ns[1] > 0 AND (p).n > 0};
$job = $pair->load('legacy.*', 'follow => true', qq{per_table => \$\${"legacy.chosen": {"filter": "$filter"}}\$\$});
follows_ok('domains, enums, composites and ranges', join('', map { <<~"SQL" } qw(same chosen plain)),
	INSERT INTO $_ SELECT g, g, '{1,2}', 'in', 'glad', '{sad}', '(1,sad)', '[1,5)' FROM generate_series(1, 5) g;
	INSERT INTO $_ (id, s) VALUES (6, '');
	UPDATE $_ SET n = 3 - n WHERE id < 3;
	UPDATE $_ SET id = 7, s = 'out' WHERE id = 3;
	DELETE FROM $_ WHERE id = 4;
	SQL
	'same', 'plain', "(SELECT * FROM chosen WHERE $filter)");
is($pair->on_target('SELECT count(*) FROM chosen'), 2, 'the filter keeps the other rows out');

done_testing();
