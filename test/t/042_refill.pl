# Modes copy and replace into targets that must see SQL, with a real subscriber.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $source = start_source();
my $target = start_target(conf => 'wal_level = logical');
my $published = <<~'SQL';
	CREATE TABLE keyed (id int PRIMARY KEY, v text);
	CREATE TABLE keyless (id int NOT NULL UNIQUE, v text);
	CREATE TABLE parted (id int, v text) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF parted (PRIMARY KEY (id)) FOR VALUES FROM (0) TO (50);
	CREATE TABLE high (v text, id int);
	ALTER TABLE parted ATTACH PARTITION high DEFAULT;
	SQL
my @published = qw(keyed keyless parted);
my @tables = (@published, qw(direct unlogged other_am watched));
my $pair = Bulkload::Pair->new(
	$source, $target,
	source_sql => join(';', map { "CREATE TABLE $_ (id int, v text)" } @tables),
	target_sql => $published . <<~'SQL');
	CREATE PUBLICATION pub FOR TABLE keyed, keyless, parted WITH (publish_via_partition_root);
	CREATE TABLE direct (id int PRIMARY KEY REFERENCES keyless (id), v text);
	ALTER TABLE keyed ADD FOREIGN KEY (id) REFERENCES direct;
	CREATE UNLOGGED TABLE unlogged (id serial PRIMARY KEY DEFERRABLE, v text,
	                                size int GENERATED ALWAYS AS (length(v)) STORED);
	CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler;
	CREATE TABLE other_am (id int PRIMARY KEY, v text) USING heap2;
	CREATE TABLE watched (id int, v text) PARTITION BY RANGE (id);
	CREATE TABLE watched_rows (v text, id int);
	ALTER TABLE watched ATTACH PARTITION watched_rows DEFAULT;

	CREATE TABLE fired (what text, n bigint);
	CREATE TABLE gate ();
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	    WHILE EXISTS (SELECT FROM gate) LOOP
	        PERFORM pg_sleep(0.02);
	    END LOOP;
	    IF TG_NARGS = 0 THEN
	        INSERT INTO fired VALUES (TG_NAME || ' ' || TG_OP, 1);
	    ELSE
	        INSERT INTO fired SELECT TG_NAME || ' ' || TG_OP, max(id) FROM changed;
	    END IF;
	    RETURN NULL;
	END $$;
	CREATE TRIGGER ordinary AFTER INSERT OR DELETE ON watched FOR EACH ROW EXECUTE FUNCTION note();
	CREATE TRIGGER ordinary AFTER TRUNCATE ON keyless EXECUTE FUNCTION note();
	CREATE TRIGGER emptied AFTER TRUNCATE ON keyless EXECUTE FUNCTION note();
	CREATE TRIGGER always AFTER INSERT OR DELETE ON watched FOR EACH ROW EXECUTE FUNCTION note();
	CREATE TRIGGER replica AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION note();
	CREATE TRIGGER added AFTER INSERT ON watched REFERENCING NEW TABLE changed EXECUTE FUNCTION note(1);
	CREATE TRIGGER gone AFTER DELETE ON watched REFERENCING OLD TABLE changed EXECUTE FUNCTION note(1);
	ALTER TABLE keyless ENABLE REPLICA TRIGGER emptied;
	ALTER TABLE watched ENABLE ALWAYS TRIGGER always, ENABLE REPLICA TRIGGER replica,
	                    ENABLE ALWAYS TRIGGER added, ENABLE ALWAYS TRIGGER gone
	SQL

# The subscriber is another database of the source's server.
my $address = $target->connstr($pair->name) =~ s/'/''/gr;
$source->safe_psql('postgres', "$published CREATE SUBSCRIPTION sub CONNECTION '$address' PUBLICATION pub WITH (copy_data = false)");

sub refill_source
{
	my ($count) = @_;
	my $value = qq{CASE i WHEN 1 THEN (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) AS n) ELSE '$count' END};

	return $pair->on_source(join ';',
		map { "TRUNCATE $_; INSERT INTO $_ SELECT i, $value FROM generate_series(1, $count) AS i" } @tables);
}

sub all_arrived_ok
{
	my ($mode) = @_;
	my $digests = sub {
		return join ';', map { "SELECT count(*), sum(hashtext(id || v)) FROM $_" } @_;
	};

	$pair->same_output_ok($digests->(@tables), "$mode: the targets have the source's rows");
	$pair->sound_ok($_, "$mode: $_ is sound") for @published;
	$target->wait_for_catchup('sub');
	is($source->safe_psql('postgres', $digests->(@published)),
		$pair->on_source($digests->(@published)), "$mode: so has the subscriber");
	return;
}

sub fired
{
	return $pair->on_target(<<~'SQL');
		WITH f AS (DELETE FROM fired RETURNING *), s AS (SELECT what, sum(n) FROM f GROUP BY what)
		SELECT string_agg(what || ' ' || sum, ', ' ORDER BY what COLLATE "C") FROM s
		SQL
}

refill_source(100);
my $job = $pair->load('legacy.*');
is($pair->on_target("SELECT target FROM bulkload.tables WHERE job_id = $job AND protocol = 'direct'"),
	'direct', 'one job has both protocols');
all_arrived_ok('copy');
is(fired(), 'added INSERT 100, always INSERT 100, replica INSERT 100', 'only ALWAYS and REPLICA triggers fire');
is($pair->on_target(q{SELECT nextval('unlogged_id_seq'), max(size) FROM unlogged}),
	'101|31968', 'sequences move and columns are generated');

refill_source(80);
$pair->load('legacy.*', q{mode => 'replace'});
all_arrived_ok('replace');
is( fired(),
	'added INSERT 80, always DELETE 100, always INSERT 80, emptied TRUNCATE 1, gone DELETE 100, replica INSERT 80',
	'and so for the old rows');

refill_source(60);
$pair->on_target('INSERT INTO gate DEFAULT VALUES');
$job = $pair->start('legacy.other_am, legacy.unlogged, legacy.watched', q{mode => 'replace'});
$pair->wait_until(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
my $sizes = 'SELECT (SELECT count(*) FROM other_am), (SELECT count(*) FROM unlogged), count(*) FROM watched';
is($pair->on_target($sizes), '80|80|80', 'readers see the old rows meanwhile');
$pair->on_target('DELETE FROM gate');
$pair->wait_for_state($job, 'complete');
is($pair->on_target($sizes), '60|60|60', 'and then the new');

like(
	$pair->load_error('legacy.keyless', q{mode => 'replace'}),
	qr/would violate foreign key constraint "direct_id_fkey"/,
	'a replace that would orphan rows fails');
is($pair->on_target('SELECT count(*) FROM keyless'), 80, 'and changes nothing');

# A parent that a trigger turns down takes its children along.
$pair->on_target(<<~'SQL');
	CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'vetoed'; END$$;
	CREATE TRIGGER veto BEFORE INSERT ON keyless FOR EACH ROW WHEN (NEW.id = 7) EXECUTE FUNCTION veto();
	ALTER TABLE keyless ENABLE ALWAYS TRIGGER veto
	SQL
$job = $pair->load('legacy.keyless, legacy.direct, legacy.keyed', q{mode => 'replace'}, 'max_errors => 1',
	'restart => true');
is( $pair->on_target(
		"SELECT target, sqlstate, row_data -> 'id' FROM bulkload.rejects WHERE job_id = $job ORDER BY 1"),
	"direct|23503|7\nkeyed|23503|7\nkeyless|P0001|7",
	'a vetoed row is set aside with those that refer to it');

# Such a publication takes in the work tables too, from which bad rows are deleted.
$pair->on_source('INSERT INTO other_am VALUES (1)');
$pair->on_target(<<~'SQL');
	CREATE PUBLICATION everything FOR ALL TABLES;
	SELECT pg_create_logical_replication_slot('everything', 'pgoutput')
	SQL
$pair->load('legacy.other_am', q{mode => 'replace'}, 'max_errors => 1');
is( $pair->on_target(<<~'SQL'), 'f|t', 'FOR ALL TABLES sends the target, and no work table');
	SELECT bool_or(position('bulkload_work' IN data) = 6), bool_or(position('other_am' IN data) = 13)
	FROM pg_logical_slot_get_binary_changes('everything', NULL, NULL,
	                                        'proto_version', '1', 'publication_names', 'everything')
	WHERE get_byte(data, 0) = ascii('R');
	DROP PUBLICATION everything
	SQL

$pair->on_target(q{ALTER PUBLICATION pub SET (publish = 'insert, update, delete')});
like(
	$pair->load_error('legacy.parted', q{mode => 'replace'}),
	qr/subscribers of publication "pub" would keep the old rows of parted/,
	'a replace that subscribers could not follow is refused');

done_testing();
