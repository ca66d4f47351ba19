# incremental fetches what the last run may not have seen, or else everything, and says why.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use Test::More;

use Bulkload::Test;

# Nothing else may hold back the source's oldest transaction.
my $source = start_source(conf => "max_prepared_transactions = 2\nautovacuum = off");
my $pair = Bulkload::Pair->new(
	$source, start_target(),
	schema => <<~'SQL',
		CREATE TYPE mood AS ENUM ('glad');
		CREATE TABLE t (id int PRIMARY KEY, v text, m mood DEFAULT 'glad');
		CREATE TABLE u (id int PRIMARY KEY)
		SQL
	source_sql => <<~'SQL');
	INSERT INTO t SELECT i, 'first' FROM generate_series(1, 1000) AS i;
	INSERT INTO u VALUES (1);
	CREATE VIEW shown AS TABLE t
	SQL
my @call = (q{mode => 'upsert'}, 'incremental => true');

# How many rows a run fetches for t, and why.
sub run
{
	my ($from, @arguments) = @_;
	my $job = $pair->load($from // 'legacy.t, legacy.u', @call, @arguments);

	return $pair->on_target(
		"SELECT rows_loaded, substring(reason FROM 'incremental: (.*)') FROM bulkload.tables WHERE job_id = $job AND target = 't'");
}

sub reads_all_ok
{
	my ($why, @arguments) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like(run(@arguments), qr/^[1-9]\d\d+\|everything is read, as .*$why/, "everything is read, as $why");
}

reads_all_ok('this call has not completed before');
like(run(), qr/^0\|only rows written since job \d+/, 'nothing is fetched if nothing has changed');

$pair->on_source(q{UPDATE t SET v = 'second' WHERE id <= 5; INSERT INTO t VALUES (1001); VACUUM FREEZE t});
like(run(), qr/^6\|/, 'changed and new rows are fetched, even once they are frozen');

# It writes before one run, with more subtransactions than a snapshot lists, and commits after the next.
$pair->on_source(<<~'SQL');
	BEGIN;
	UPDATE t SET v = 'late' WHERE id = 10;
	DO $$BEGIN FOR i IN 101..200 LOOP
	    BEGIN UPDATE t SET v = 'late' WHERE id = i; EXCEPTION WHEN OTHERS THEN RAISE; END;
	END LOOP; END$$;
	PREPARE TRANSACTION 'late';
	UPDATE t SET v = 'prompt' WHERE id = 11
	SQL
like(run(), qr/^1\|/, 'uncommitted rows are not fetched');
run();
$pair->on_source(q{COMMIT PREPARED 'late'});
like(run(), qr/^102\|/, 'a late commit is, subtransactions and all');
$pair->same_rows_ok('t');

$pair->import_schema;
like(run(), qr/^0\|/, 'importing the same foreign tables again costs nothing');

$pair->on_source('VACUUM FULL t');
reads_all_ok('the source was altered or rewritten');
$_->safe_psql($pair->name, q{ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'}) for $source, $pair->target;
reads_all_ok('the source was altered or rewritten');
$pair->on_target('TRUNCATE t');
reads_all_ok('the target was altered, truncated or rewritten');

$pair->on_target('ALTER FOREIGN TABLE legacy.t DROP v; UPDATE t SET v = NULL');
run();
$pair->on_target('ALTER FOREIGN TABLE legacy.t ADD v text');
reads_all_ok('the foreign table was altered');
$pair->same_rows_ok('t', 'so a column that is added there gets filled');

reads_all_ok('only whole PostgreSQL tables', 'legacy.shown', q{target => 't'});
reads_all_ok('only whole PostgreSQL tables', 'legacy.t', q{transport => 'fdw'});
reads_all_ok('only whole PostgreSQL tables', 'legacy.t', 'max_rows => 500');

my @moving = ('legacy.t', q{filter => 'id < extract(epoch FROM now())'});
run(@moving);
reads_all_ok('the filter means other rows', @moving);

$pair->on_target(q{CREATE FUNCTION wanted(int) RETURNS boolean STABLE LANGUAGE plpgsql AS 'BEGIN RETURN true; END'});
reads_all_ok('the filter is not immutable', 'legacy.t', q{filter => 'wanted(id)'});

# A row that was set aside has not changed, yet the target may take it now.
$pair->on_target(<<~'SQL');
	CREATE TABLE known AS SELECT id FROM t;
	ALTER TABLE known ADD PRIMARY KEY (id);
	ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES known
	SQL
run();
$pair->on_source('INSERT INTO t VALUES (1002)');
run(undef, 'max_errors => 1');
$pair->on_target('INSERT INTO known VALUES (1002)');
reads_all_ok('the last run set rows aside');
$pair->same_rows_ok('t', 'and that row gets in');

# The target is emptied while the job is failed.
$pair->on_source('INSERT INTO t VALUES (1003)');
like($pair->load_error('legacy.t, legacy.u', @call, q{workers => 1}), qr/violates foreign key/, 'a run fails');
$pair->on_target('INSERT INTO known VALUES (1003); TRUNCATE t');
run();
$pair->same_rows_ok('t', 'a resumed run notices that the target was truncated');

# The source is restored to a time before the last run.
$source->backup('earlier');
$pair->on_source(q{UPDATE t SET v = 'undone' WHERE id = 1});
run();
$source->stop;
my $restored = PostgreSQL::Test::Cluster->new('restored');
$restored->init_from_backup($source, 'earlier');
$restored->start;
$pair->on_target(q{ALTER SERVER old OPTIONS (SET port '} . $restored->port . q{')});
reads_all_ok('the source is behind where it was');

# And fails over.
$restored->stop;
$restored->set_standby_mode;
$restored->start;
$restored->promote;
reads_all_ok('the source is on another timeline');

done_testing();
