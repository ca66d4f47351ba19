# What "auto" chooses, how lopsided segments are shared, and "snapshot", "filter" and
# "max_rows" together with the native transport.

use strict;
use warnings FATAL => 'all';

use IPC::Run ();
use Test::More;

use Bulkload::Test;

my $pair = Bulkload::Pair->new(
	start_source(),
	start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.trusted_servers = old"),
	native => 1,
	source_sql => <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, kind int, loose int, filler text);
		INSERT INTO t SELECT i, CASE WHEN i % 10 = 0 THEN i ELSE 7 END, i, repeat('x', 100)
		FROM generate_series(1, 8000) i;
		CREATE INDEX ON t (kind);
		CREATE TABLE p (id int, filler text) PARTITION BY RANGE (id);
		CREATE TABLE small PARTITION OF p FOR VALUES FROM (1) TO (801);
		CREATE TABLE large PARTITION OF p DEFAULT;
		INSERT INTO p SELECT id, filler FROM t;
		CREATE VIEW v AS SELECT id, upper(filler) FROM t;
		CREATE MATERIALIZED VIEW m AS TABLE t;
		CREATE MATERIALIZED VIEW unfilled AS TABLE t WITH NO DATA;
		CREATE VIEW over_m AS TABLE m;
		SQL

sub load
{
	my ($table, @arguments) = @_;
	return $pair->load("legacy.$table", q{mode => 'replace'}, 'workers => 2', @arguments);
}

sub plan_of
{
	my ($job) = @_;
	return $pair->on_target("SELECT transport, split, reason FROM bulkload.tables WHERE job_id = $job");
}

# One test: the job has that many segments, and no batch holds over a quarter of the rows.
sub shared_ok
{
	my ($job, $segments, $test_name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($pair->on_target(<<~"SQL"), "$segments|8000|t", $test_name);
		SELECT count(DISTINCT segment_id), sum(rows_loaded), max(rows_loaded) <= 2000
		FROM bulkload.task WHERE job_id = $job
		SQL
}

like(plan_of(load('t')), qr/^native\|pages\|.*need no index/, 'a table is split by pages');
like(plan_of(load('m')), qr/^native\|pages\|/, 'so is a materialized view');
$pair->same_rows_ok('m');
like(plan_of(load('v')), qr/^binary\|none\|.*with "split_columns"/, 'a view is read whole');
$pair->same_rows_ok('v');
like($pair->load_error('legacy.unfilled'), qr/has not been populated/, 'an unfilled one is refused');
like($pair->load_error('legacy.v', q{split => 'pages'}, q{mode => 'replace'}),
	qr/cannot split legacy.v by pages/, 'a view has no pages');

shared_ok(load('t', q{boundaries => '{800}'}), 2, 'a lopsided range has batches');
shared_ok(load('t', q{split_columns => '{kind}'}, q{boundaries => '{7,8}'}), 3, 'so has one frequent value');
$pair->same_rows_ok('t');
shared_ok(load('v', q{split_columns => '{id}'}, q{boundaries => '{800}'}), 2, 'so has a range of a view');
$pair->same_rows_ok('v');

my $job = load('t', q{split_columns => '{loose}'}, q{boundaries => '{4000}'});
shared_ok($job, 2, 'so has a range of a column without an index');
like(plan_of($job), qr/an index would spare/, 'the reason asks for an index');
is( $pair->on_target("SELECT count(*) FROM bulkload.task WHERE job_id = $job AND kind = 'read' AND first_page IS NULL"),
	1, 'only the batch for NULLs reads the whole table');

$job = $pair->start('legacy.p', q{split => 'partitions'}, 'workers => 2', q{max_rate => '20kB'});
$pair->wait_until(<<~"SQL");
	SELECT count(*) = 2 FROM bulkload.workers JOIN bulkload.segments USING (segment_id)
	WHERE predicate LIKE '%small%'
	SQL
pass('two workers share one segment');
$pair->on_target("SELECT bulkload_alter($job, max_rate => '0'); CALL bulkload_wait($job)");
shared_ok($job, 2, 'a lopsided partition has batches');
$pair->same_rows_ok('p');

for my $split (qw(pages partitions none))
{
	load('p', "split => '$split'", q{transport => 'native'}, 'max_rows => 4321');
	is($pair->on_target('SELECT count(*), count(DISTINCT id) FROM p'), '4321|4321', "max_rows with split $split");
}
load('t', q{transport => 'native'}, q{filter => 'id % 3 = 0'});
is($pair->on_target('SELECT count(*), max(id % 3) FROM t'), '2666|0', 'native filters here');
like(plan_of(load('t', q{filter => 'loose = 9'})), qr/^binary\|pages\|/, 'auto rather lets the source filter');
like(plan_of(load('t', q{filter => 'id = 9'})), qr/^binary\|none\|.*an index finds/, 'through an index, if one serves');

# The materialized view would otherwise change between two batches.
$job = $pair->start('legacy.over_m', q{split_columns => '{id}'}, 'workers => 1', q{max_rate => '20kB'});
$pair->wait_until("SELECT rows_loaded > 0 FROM bulkload.jobs WHERE job_id = $job");
is( $pair->on_source(<<~'SQL'), 1, 'the leader locks what a view reads');
	SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
	WHERE relation = 'm'::regclass AND application_name LIKE '%leader%'
	SQL
$pair->on_target("SELECT bulkload_cancel($job)");

# A snapshot lasts as long as the session that exported it.
$pair->on_source('CREATE TABLE s AS TABLE t');
$pair->import_schema;
my ($input, $output) = ('', '');
my $exporter = IPC::Run::start([ 'psql', '-XAtq', $pair->source->connstr($pair->name) ],
	\$input, \$output, IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
$input = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot();\n";
$exporter->pump until $output =~ /\n/;
my $snapshot = "snapshot => '" . $output =~ s/\n//r . "'";

$pair->on_source('DELETE FROM t WHERE id > 10; TRUNCATE s');
for my $way (q{transport => 'native'}, q{split => 'key'})
{
	load('t', $snapshot, $way);
	is($pair->on_target('SELECT count(*) FROM t'), 8000, "a given snapshot holds with $way");
}
like($pair->load_error('legacy.s', $snapshot), qr/rewritten or replaced after the snapshot/,
	'a table truncated since does not load as empty');
like($pair->load_error('legacy.v', $snapshot, q{mode => 'replace'}, q{transport => 'fdw'}),
	qr/"snapshot" needs/, 'a wrapper cannot import a snapshot');
$exporter->finish;
like($pair->load_error('legacy.t', $snapshot, q{mode => 'replace'}), qr/must stay open/, 'one that has ended is refused');
like($pair->load_error('legacy.t', q{snapshot => 'x''y'}, q{mode => 'replace'}),
	qr/invalid value "x'y" for "snapshot"/, 'so is a malformed one');

# Column grants hide tableoid, so a partition that joins mid-load cannot be left out.
$pair = Bulkload::Pair->new($pair->source, $pair->target, source_sql => <<~'SQL');
	CREATE TABLE q (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE q_low PARTITION OF q FOR VALUES FROM (0) TO (5000);
	CREATE TABLE q_more PARTITION OF q FOR VALUES FROM (5000) TO (6000);
	CREATE TABLE q_late (id int PRIMARY KEY);
	INSERT INTO q SELECT generate_series(1, 4000);
	INSERT INTO q_late VALUES (9000);
	CREATE ROLE column_reader LOGIN;
	GRANT SELECT (id) ON q TO column_reader;
	SQL
$pair->on_target(q{ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user 'column_reader')});
$job = $pair->start('legacy.q', 'segment_rows => 500', 'workers => 1', q{max_rate => '4kB'});
$pair->wait_until("SELECT rows_loaded > 0 FROM bulkload.jobs WHERE job_id = $job");
$pair->on_source('ALTER TABLE q ATTACH PARTITION q_late FOR VALUES FROM (6000) TO (10000)');
$pair->on_target("SELECT bulkload_alter($job, max_rate => '0')");
like($pair->error_of("CALL bulkload_wait($job)"), qr/partitions have changed/, 'the job fails instead');
$pair->on_target("SELECT bulkload_resume($job)");
$pair->on_target("CALL bulkload_wait($job)");
$pair->same_rows_ok('q', 'and resumes with the new partition');

done_testing();
