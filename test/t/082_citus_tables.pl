# Loads into each kind of Citus table, and what is refused at the call.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Citus;
use Bulkload::Follow qw(await_caught_up);
use Bulkload::Manual;
use Bulkload::Pair;
use Bulkload::Shards;
use Bulkload::Trouble;

my @kinds = qw(ref managed single tenant.t parted);
my $columns = '(id int PRIMARY KEY, v text)';
my ($pair, $worker) = citus_pair(native => 1, source_sql => "CREATE TABLE small $columns;" . rows_sql('small', 1, 200));

$pair->on_target(<<~"SQL");
	CREATE TABLE ref $columns;
	SELECT create_reference_table('ref');
	CREATE TABLE managed $columns;
	SELECT citus_add_local_table_to_metadata('managed');
	CREATE TABLE single $columns;
	SELECT create_distributed_table('single', 'id', shard_count => 1);
	CREATE SCHEMA tenant;
	SELECT citus_schema_distribute('tenant');
	CREATE TABLE tenant.t $columns;
	CREATE TABLE parted (gone int, v text, id bigserial PRIMARY KEY, w int DEFAULT 7) PARTITION BY RANGE (id);
	ALTER TABLE parted DROP gone;
	CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (100);
	CREATE TABLE high PARTITION OF parted DEFAULT;
	SELECT create_distributed_table('parted', 'id');
	SQL

my $merge = q{merge_clauses => 'WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)'};

refused_ok($pair, qr/distribution column "id"/, 'legacy.t', q{mode => 'upsert'}, q{key => '{v}'});
refused_ok($pair, qr/merges only into distributed/, 'legacy.t', q{target => 'ref'}, q{mode => 'merge'}, $merge);
refused_ok($pair, qr/distribution column/, 'legacy.t', q{mode => 'merge'},
	q{merge_clauses => 'WHEN MATCHED THEN UPDATE SET id = s.id + 1'});
refused_ok($pair, qr/distributed schema/, 'legacy.small', q{target_schema => 'tenant'});

$pair->on_target(q{
	CREATE FOREIGN TABLE far (id int, v text) SERVER old OPTIONS (table_name 'small');
	SELECT citus_add_local_table_to_metadata('far');
	CREATE TABLE appended (id int, v text);
	SELECT create_distributed_table('appended', 'id', 'append')});
refused_ok($pair, qr/commits by itself/, 'legacy.t', q{target => 'far'}, q{mode => 'append'});
refused_ok($pair, qr/append-distributed/, 'legacy.t', q{target => 'appended'});

sub error_on_worker
{
	my ($table) = @_;
	return ($worker->psql('citus', "SELECT bulkload_start('small', target => '$table')", timeout => 180))[2];
}

$worker->append_conf('postgresql.conf', q{shared_preload_libraries = 'citus, bulkload'});
$worker->restart;
$worker->safe_psql('citus', <<~"SQL");
	SET citus.enable_ddl_propagation = off;
	CREATE SERVER own FOREIGN DATA WRAPPER postgres_fdw
		OPTIONS (host '127.0.0.1', port '${\ $pair->source->port}', dbname 'citus');
	CREATE USER MAPPING FOR CURRENT_USER SERVER own;
	CREATE FOREIGN TABLE small (id int, v text) SERVER own;
	SQL
like(error_on_worker('t'), qr/Start the job on the coordinator/, 'a worker starts no job');
my $shard = $pair->on_target(
	"SELECT min(shard_name) FROM citus_shards WHERE table_name = 't'::regclass AND nodeport = ${\ $worker->port}");
like(error_on_worker($shard), qr/is a shard of a Citus table/, 'and a shard is no target');

sub holds_small_ok
{
	my ($table, $test_name) = @_;
	my $digest = q{SELECT count(*), sum(hashtext(id || v)) FROM };

	return is($pair->on_target($digest . $table), $pair->on_source($digest . 'small'), $test_name);
}

for my $table (@kinds)
{
	my @load = ('legacy.small', "target => '$table'");

	$pair->load(@load);
	holds_small_ok($table, "copy into $table");
	refused_ok($pair, qr/is not empty/, @load);
	for my $mode (qw(replace upsert))
	{
		change_source($pair, 'small');
		$pair->load(@load, "mode => '$mode'");
		holds_small_ok($table, "$mode into $table");
	}
	$pair->load(@load, q{mode => 'delete'});
	$pair->load(@load, q{mode => 'append'});
	holds_small_ok($table, "delete from and append to $table");
}
cmp_ok($pair->on_target(q{SELECT nextval('parted_id_seq')}), '>', 200, 'a sequence is moved past the rows');

$pair->on_target(<<~'SQL');
	CREATE ROLE loader LOGIN;
	GRANT USAGE ON SCHEMA bulkload, legacy TO loader;
	GRANT SELECT ON legacy.small TO loader;
	CREATE USER MAPPING FOR loader SERVER old OPTIONS (user :'USER', password_required 'false');
	ALTER TABLE parted OWNER TO loader;
	ALTER TABLE low OWNER TO loader;
	ALTER TABLE high OWNER TO loader;
	SQL
my $as_loader = q{SET ROLE loader; CALL bulkload_wait(bulkload_start('legacy.small', target => 'parted', mode => 'replace'))};
like($pair->error_of($as_loader), qr/may not use schema bulkload on the nodes/, 'a role needs a grant on the workers');
$pair->on_target("SELECT run_command_on_workers('GRANT USAGE ON SCHEMA bulkload TO loader'); $as_loader");
holds_small_ok('parted', 'an ordinary role loads its own table');

# A superuser loads the tables of a role that cannot connect to the nodes.
$pair->on_target('CREATE ROLE app;' . join '', map { "ALTER TABLE $_ OWNER TO app;" } qw(ref parted low high));
for my $mode (qw(replace upsert))
{
	change_source($pair, 'small');
	for my $table (qw(ref parted))
	{
		$pair->load('legacy.small', "target => '$table'", "mode => '$mode'");
		holds_small_ok($table, "$mode into another role's $table");
	}
}
refused_ok($pair, qr/cannot log in/, 'legacy.small', q{target => 'ref'}, q{mode => 'replace'}, 'follow => true');
$pair->on_target('ALTER ROLE app LOGIN');
$pair->load('legacy.small', q{target => 'ref'}, q{mode => 'replace'});
holds_small_ok('ref', "nor does the owner's lock on a replicated table get in the way");

# Another role than the owner, with no more rights than its statement needs.
$pair->on_target(<<~'SQL');
	GRANT SELECT, DELETE ON single TO loader;
	SET ROLE loader;
	CALL bulkload_wait(bulkload_start('legacy.small', target => 'single', mode => 'delete'));
	SQL
is($pair->on_target('SELECT count(*) FROM single'), 0, 'a role that may only delete does');
like(
	$pair->error_of(q{SET ROLE loader; SELECT bulkload_start('legacy.small', target => 'single', mode => 'append')}),
	qr/permission denied for table single/,
	'and cannot append');

# Creates tables on both sides, fills the source's, and then distributes the target's.
sub create_tables
{
	my ($schema, $source_sql, $target_sql) = @_;

	$pair->on_source("$schema; $source_sql");
	$pair->on_target("$schema; $target_sql");
	$pair->import_schema;
	return;
}

sub same_ok
{
	my ($table, $test_name) = @_;
	return $pair->same_rows_ok("(SELECT * FROM $table OFFSET 0)", "$test_name: $table");
}

sub last_counts
{
	return $pair->on_target(
		'SELECT rows_inserted, rows_updated FROM bulkload.tables WHERE job_id = (SELECT max(job_id) FROM bulkload.jobs)');
}

create_tables(<<~'SCHEMA', <<~'SOURCE', q{SELECT create_distributed_table('"Odd One"', 'the key')});
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE DOMAIN positive AS int CHECK (VALUE > 0);
	CREATE TABLE "Odd One" ("the key" varchar(9) COLLATE "C", part int GENERATED ALWAYS AS IDENTITY,
		r positive, twice int GENERATED ALWAYS AS (2 * r) STORED, moods mood[], doc json, third float8,
		span interval, spot point, long text, PRIMARY KEY ("the key", part))
	SCHEMA
	INSERT INTO "Odd One" ("the key", r, moods, doc, third, span, spot, long)
	SELECT 'k' || i % 7, i, '{sad,glad}', '{"a":  1.10}', i / 3::float8, '-1 day +2 hours', '(0.1,0.3)',
		(SELECT string_agg(md5(j::text), '') FROM generate_series(1, 5 * i) j) || repeat('x', 100 * i)
	FROM generate_series(1, 60) i
	SOURCE
for my $transport (qw(native binary))
{
	$pair->load('legacy."Odd One"', q{mode => 'replace'}, "transport => '$transport'");
	same_ok('"Odd One"', "awkward columns, $transport");
}
$pair->on_source(q{UPDATE "Odd One" SET r = 99 WHERE part < 4; INSERT INTO "Odd One" VALUES ('new')});
$pair->load('legacy."Odd One"', q{mode => 'upsert'});
same_ok('"Odd One"', 'upsert on a key of two columns');
is(last_counts(), '1|3', 'and it counts what it changes');

my $job = $pair->start('legacy."Odd One"', q{mode => 'replace'}, 'follow => true');
$pair->wait_for_state($job, 'following');
$pair->on_source(<<~'SQL');
	UPDATE "Odd One" SET r = r + 1, doc = NULL WHERE part > 50;
	UPDATE "Odd One" SET "the key" = 'moved' WHERE part BETWEEN 40 AND 55;
	UPDATE "Odd One" SET part = DEFAULT WHERE part = 30;
	UPDATE "Odd One" SET r = r WHERE part = 31;
	DELETE FROM "Odd One" WHERE part < 5;
	SQL
await_caught_up($pair, $job);
same_ok('"Odd One"', 'follow keeps unchanged TOAST, and moves rows');
$pair->on_target("CALL bulkload_finish($job)");

create_tables(
	'CREATE TABLE nulls (a int, b int, v int, UNIQUE NULLS NOT DISTINCT (a, b))',
	'INSERT INTO nulls VALUES (1, NULL, 1), (1, 1, 1), (2, NULL, 1)',
	q{SELECT create_distributed_table('nulls', 'a'); INSERT INTO nulls VALUES (1, NULL, 0)});
my @upsert_nulls = ('legacy.nulls', q{mode => 'upsert'}, q{key => '{a,b}'});
$pair->load(@upsert_nulls);
same_ok('nulls', 'a null matches where the index says so');
$pair->on_source('INSERT INTO nulls VALUES (NULL, 1, 1)');
like($pair->load_error(@upsert_nulls), qr/distribution column "a" is null in the source/, 'but places no row');
$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed'});

# The stage has to be like the target, also if that changes.
create_tables(
	'CREATE DOMAIN code AS text COLLATE "C"; CREATE TABLE coded (id code PRIMARY KEY, v text)',
	rows_sql('coded', 1, 500), '');
for my $change (q{create_distributed_table('coded', 'id')}, q{update_distributed_table_colocation('coded', 'none')})
{
	$pair->on_source('UPDATE coded SET v = v || 1');
	$job = $pair->start('legacy.coded', q{mode => 'merge'}, $merge, q{max_rate => '1kB'});
	$pair->wait_until("SELECT count(*) > 0 FROM bulkload.work_table WHERE job_id = $job");
	$pair->on_target("SELECT $change; SELECT bulkload_alter($job, max_rate => '1GB'); CALL bulkload_wait($job)");
	same_ok('coded', "merge on a domain, through $change");
}

# The largest table comes first, before anything tells Citus of the reference table.
my @family = qw(t country customer purchase);
my $family = join ',', map { "legacy.$_" } @family;
create_tables(<<~'SCHEMA', <<~'SOURCE', <<~'TARGET');
	CREATE TABLE country (id int PRIMARY KEY);
	CREATE TABLE customer (id int PRIMARY KEY, country int);
	CREATE TABLE purchase (customer int, id int, next int, PRIMARY KEY (customer, id))
	SCHEMA
	INSERT INTO country SELECT generate_series(0, 9);
	INSERT INTO customer SELECT i, i % 10 FROM generate_series(1, 100) i;
	INSERT INTO purchase SELECT c, i, nullif(i + 1, 4) FROM generate_series(1, 100) c, generate_series(1, 3) i
	SOURCE
	SELECT create_reference_table('country'), create_distributed_table('customer', 'id'),
		create_distributed_table('purchase', 'customer');
	ALTER TABLE customer ADD FOREIGN KEY (country) REFERENCES country;
	ALTER TABLE purchase ADD FOREIGN KEY (customer) REFERENCES customer ON DELETE CASCADE;
	ALTER TABLE purchase ADD FOREIGN KEY (customer, next) REFERENCES purchase
	TARGET
for my $mode (qw(copy replace upsert))
{
	$pair->on_source(<<~'SQL');
		WITH last AS (UPDATE purchase SET next = id + 1 WHERE next IS NULL RETURNING customer, next)
		INSERT INTO purchase TABLE last
		SQL
	$pair->load($family, "mode => '$mode'");
	same_ok($_, "$mode with foreign keys") for @family;
}
refused_ok($pair, qr/rows of public.purchase that refer to it/, 'legacy.customer', q{mode => 'replace'});
refused_ok($pair, qr/actions of its foreign keys/, $family, q{mode => 'replace'}, 'follow => true');

create_tables(
	'CREATE TABLE facts (id int, v text)', rows_sql('facts', 1, 100), <<~'SQL');
	CREATE EXTENSION IF NOT EXISTS citus_columnar;
	ALTER TABLE facts SET ACCESS METHOD columnar;
	CREATE TABLE near (LIKE facts) USING columnar;
	SELECT create_distributed_table('facts', 'id')
	SQL
for my $mode (qw(copy replace))
{
	change_source($pair, 'facts');
	$pair->load('legacy.facts', "mode => '$mode'", "target => '$_'") for qw(facts near);
	same_ok('facts', "$mode into columnar shards");
	is($pair->on_target('SELECT count(*) FROM near'), $pair->on_source('SELECT count(*) FROM facts'),
		'and into a local columnar table');
}
refused_ok($pair, qr/columnar table cannot change/, 'legacy.facts', q{mode => 'upsert'}, q{key => '{id}'});

# With this setting, any new table becomes a Citus table.
$pair->on_source('CREATE TABLE fresh AS TABLE small');
$pair->import_schema;
$pair->on_target('ALTER DATABASE citus SET citus.use_citus_managed_tables = on');
$pair->load('legacy.fresh, legacy.t', q{mode => 'replace'});
same_ok($_, 'with citus.use_citus_managed_tables') for qw(fresh t);
$pair->on_target('ALTER DATABASE citus RESET citus.use_citus_managed_tables');

create_tables('CREATE TABLE times (id int, at timestamptz)', 'INSERT INTO times VALUES (1, now())',
	q{SELECT create_distributed_table('times', 'id')});
$job = $pair->on_target(q{SET TimeZone = 'Asia/Kolkata'; SELECT bulkload_start('legacy.times')});
is($pair->on_target("CALL bulkload_wait($job); SELECT matches FROM bulkload_verify($job)"),
	't', 'bulkload_verify does not mind the time zone of the nodes');

# The shards are on the coordinator.
my $alone = Bulkload::Pair->new(
	$pair->source, $pair->target,
	schema => "CREATE TABLE t $columns",
	source_sql => rows_sql('t', 1, 2000),
	target_sql => q{CREATE EXTENSION citus; SELECT create_distributed_table('t', 'id')});
for my $mode ([q{mode => 'replace'}], [q{mode => 'upsert'}], [ q{mode => 'merge'}, $merge ])
{
	change_source($alone, 't');
	$alone->load('legacy.t', @$mode);
	$alone->same_rows_ok('(SELECT * FROM t OFFSET 0)', "$mode->[0] on a single node");
}

my $documented = (examples('docs/scaling-out.md', 'sql'))[0]{code};
create_tables('CREATE TABLE orders (id int, customer_id int)', 'INSERT INTO orders VALUES (1, 2)', $documented =~ s/;.*//sr);
$pair->on_target($documented =~ s/.*?;//sr);
same_ok('orders', "the manual's example");

# Its stage stays beside the target when shards move, and goes with the extension.
$job = $pair->start('legacy.t', q{mode => 'replace'}, q{max_rate => '100kB'});
$pair->wait_until("SELECT count(*) > 0 FROM bulkload.task WHERE job_id = $job AND kind = 'read' AND state = 'complete'");
$pair->on_target(<<~'SQL');
	SELECT citus_move_shard_placement(shardid, nodename, nodeport, nodename,
		(SELECT min(nodeport) FROM pg_dist_node WHERE groupid > 0 AND nodeport <> s.nodeport), 'block_writes')
	FROM (SELECT * FROM citus_shards WHERE table_name = 't'::regclass LIMIT 1) s
	SQL
$pair->on_target("SELECT bulkload_alter($job, max_rate => '1GB'); CALL bulkload_wait($job)");
same_ok('t', 'a shard moves during the load');

$pair->start('legacy.t', q{mode => 'replace'}, q{max_rate => '1kB'});
$pair->wait_until(q{SELECT count(*) > 0 FROM pg_class WHERE relname ~ '_stage$'});
$pair->on_target('DROP EXTENSION bulkload CASCADE');
is($pair->on_target(q{SELECT count(*) FROM pg_dist_shard WHERE logicalrelid::oid NOT IN (SELECT oid FROM pg_class)}),
	0, 'dropping the extension leaves no shard behind');

is( $worker->safe_psql('citus', q{SET citus.show_shards_for_app_name_prefixes = '*';
		SELECT count(*) FROM pg_class WHERE relname ~ '_stage'}),
	0, 'nor on a worker');

done_testing();
