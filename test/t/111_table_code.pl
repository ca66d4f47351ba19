# Code that a role has attached to its tables and types never runs with another's rights.
#
# witness() logs who runs it.  It is immutable, so even planning an expression calls it.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Roles;
use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => "bulkload.trusted_servers = 'old'");

$target->safe_psql('postgres', 'CREATE ROLE ann LOGIN; CREATE ROLE app; GRANT app TO ann');

my $pair = Bulkload::Pair->new(
	$source, $target,
	native => 1,
	source_sql => <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, v int);
		INSERT INTO t SELECT i, i FROM generate_series(1, 20) i;
		CREATE TABLE spans (span int4range);
		INSERT INTO spans SELECT int4range(i, 2 * i) FROM generate_series(1, 20) i;
		SQL
my $name = $pair->name;

admit($pair, 'ann');
$pair->on_target("GRANT CREATE ON SCHEMA public TO ann; GRANT CREATE ON DATABASE $name TO ann");
as_role($pair, 'ann', <<~'SQL');
	CREATE FUNCTION witness(place text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
	SET search_path = pg_catalog, pg_temp AS $$
	BEGIN
		RAISE LOG 'witness of % is %', place, current_user;
		RETURN true;
	END $$;
	CREATE FUNCTION witness_trigger() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM public.witness(tg_name);
		RETURN coalesce(new, old);
	END $$;
	CREATE DOMAIN checked AS int CHECK (witness('domain'));

	CREATE TABLE t (
		id int PRIMARY KEY,
		v checked CHECK (witness('check')),
		filled boolean DEFAULT witness('default'),
		computed boolean GENERATED ALWAYS AS (witness('generated')) STORED,
		serial serial);
	CREATE TABLE watched (LIKE t INCLUDING ALL);
	CREATE TABLE parted (id int, v int) PARTITION BY LIST ((id > 0 AND witness('partitioning')));
	CREATE TABLE part PARTITION OF parted DEFAULT;
	CREATE TABLE plain (id int PRIMARY KEY, v int);
	SQL
$pair->on_target('CREATE TABLE private (id int REFERENCES t, other int REFERENCES watched)');
as_role($pair, 'ann', <<~"SQL") for qw(t watched);
	CREATE INDEX ON $_ ((id > 0 AND witness('index')));
	CREATE TRIGGER trigger BEFORE INSERT OR UPDATE OR DELETE ON $_
		FOR EACH ROW EXECUTE FUNCTION witness_trigger();
	CREATE CONSTRAINT TRIGGER deferred AFTER INSERT OR UPDATE OR DELETE ON $_ INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION witness_trigger();
	SQL
as_role($pair, 'ann', <<~'SQL');
	ALTER TABLE watched ENABLE ALWAYS TRIGGER trigger, ENABLE ALWAYS TRIGGER deferred;
	CREATE STATISTICS estimates ON (id > 0 AND witness('planning')) FROM watched;
	SQL

# Two tests: the code at those places runs, and no code runs as anyone but ann.
sub runs_as_ann_ok
{
	my ($test_name, $places, $action) = @_;
	my $offset = -s $target->logfile;
	my (%seen, %strangers);

	$action->();
	for (split /\n/, slurp_file($target->logfile, $offset))
	{
		my ($place, $role) = /LOG:  witness of (.*) is (.*)/ or next;

		$seen{$place} = 1;
		$strangers{"$place as $role"} = 1 if $role ne 'ann';
	}

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(join(' ', grep { !$seen{$_} } split ' ', $places), '', "$test_name: the code runs");
	return is(join(', ', sort keys %strangers), '', "$test_name: only as its owner");
}

sub load_ok
{
	my ($test_name, $places, $arguments) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return runs_as_ann_ok(
		$test_name, $places,
		sub { as_role($pair, 'ann', "CALL bulkload_wait(bulkload_start('legacy.t', $arguments))") });
}

sub last_job { return $pair->on_target('SELECT max(job_id) FROM bulkload.jobs') }

# The foreign keys of "private", a superuser's table, are checked along with these.
my $shaping = 'domain check default generated index';
load_ok("replace, $_", $shaping, "mode => 'replace', transport => '$_'") for qw(native binary text fdw);
load_ok('replace, row by row', "$shaping trigger deferred planning", q{target => 'watched', mode => 'replace'});
load_ok('copy into partitions', 'partitioning', q{target => 'parted'});
load_ok('a created target', 'filter', q{target => 'new', filter => $$witness('filter' || left(v::text, 0))$$});

$pair->on_target('DROP TABLE private');
load_ok($_->[0], $_->[1], "mode => '$_->[0]'" . ($_->[2] // ''))
  for [ delete => 'trigger deferred' ], [ append => "$shaping trigger deferred" ],
  [ merge => 'clause trigger deferred', q{, merge_clauses => $$WHEN MATCHED AND witness('clause') THEN DELETE$$} ],
  [ upsert => "$shaping trigger deferred" ];

$pair->on_target('GRANT USAGE ON FOREIGN SERVER old TO ann');
load_ok('follow', $shaping, q{target => 'watched', mode => 'replace', follow => true});
runs_as_ann_ok(
	'changes, and a superuser who finishes the job',
	"$shaping trigger deferred",
	sub {
		$pair->on_source('INSERT INTO t VALUES (21, 21)');
		$pair->on_target('CALL bulkload_finish(' . last_job() . ')');
	});

# The role's trigger is on each partition, also on one that a superuser adds meanwhile.
as_role($pair, 'ann', <<~'SQL');
	CREATE TABLE growing (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
	CREATE TABLE early PARTITION OF growing FOR VALUES FROM (0) TO (100);
	CREATE TRIGGER trigger BEFORE INSERT OR DELETE ON growing FOR EACH ROW EXECUTE FUNCTION witness_trigger();
	ALTER TABLE growing ENABLE ALWAYS TRIGGER trigger;
	SQL
load_ok('a partitioned table follows', 'trigger', q{target => 'growing', follow => true});
$pair->on_target('CREATE TABLE late PARTITION OF growing DEFAULT');
runs_as_ann_ok(
	"TRUNCATE reaches a superuser's partition",
	'trigger',
	sub {
		$pair->on_source('INSERT INTO t VALUES (100, 100)');
		$pair->wait_until('SELECT count(*) = 1 FROM late');
		$pair->on_source('BEGIN; TRUNCATE t; INSERT INTO t SELECT i, i FROM generate_series(1, 20) i; COMMIT');
		$pair->wait_until(
			q{SELECT NOT EXISTS (TABLE late) OR EXISTS (SELECT FROM bulkload.jobs WHERE state = 'failed')});
	});
$pair->on_target('SELECT bulkload_cancel(' . last_job() . ')');

load_ok('a filter', 'filter',
	q{target => 'plain', transport => 'fdw', filter => $$witness('filter' || left(v::text, 0))$$});
runs_as_ann_ok(
	'a superuser who verifies the job',
	'filter', sub { is($pair->on_target('SELECT matches FROM bulkload_verify(' . last_job() . ')'), 't', 'it matches') }
);

# A job that fails for lack of room is resumed by the clerk, which is a superuser too.
as_role($pair, 'ann', <<~'SQL');
	CREATE FUNCTION no_room() RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
	CREATE TABLE crowded (id int, v checked, failing int DEFAULT no_room());
	SQL
like(load_as($pair, 'ann', q{'legacy.t', target => 'crowded'}), qr/disk_full/, 'a job fails');
my $job = last_job();
runs_as_ann_ok(
	'the clerk, and a superuser who resumes the job',
	'domain',
	sub {
		$pair->on_target("UPDATE bulkload.job SET free_space = 0 WHERE job_id = $job; SELECT pg_reload_conf()");
		await_event($pair, 'job_resumed', "job_id = $job");
		$pair->wait_for_state($job, 'failed');
		$pair->on_target("SELECT bulkload_resume($job)");
		$pair->wait_for_state($job, 'failed');
		$pair->on_target("SELECT bulkload_cancel($job)");
	});

# ANALYZE calls a range type's function as the owner of the table, which for staged rows is a superuser.
as_role($pair, 'ann', <<~'SQL');
	CREATE FUNCTION distance(int, int) RETURNS float8 IMMUTABLE LANGUAGE sql
		RETURN CASE WHEN witness('statistics') THEN $1 - $2 END;
	CREATE TYPE span AS RANGE (subtype = int, subtype_diff = distance);
	CREATE TABLE spans (span span CHECK (false) NOT NULL);
	CREATE TABLE sample AS SELECT span(1, 2);
	SQL
like(load_as($pair, 'ann', q{'legacy.spans', mode => 'append'}), qr/violates check/,
	'a job fails with its rows staged');
runs_as_ann_ok('ANALYZE of the database', 'statistics', sub { $pair->on_target('ANALYZE') });
$pair->on_target('SELECT bulkload_cancel(' . last_job() . ')');

# Names that bulkload's own statements use, in a schema that comes first and in pg_temp.
my $shadows = <<~'SQL';
	SET search_path = shadow, pg_catalog, public;
	CREATE DOMAIN pg_temp.regclass AS pg_catalog.regclass CHECK (witness('temporary'));
	CREATE DOMAIN pg_temp.name AS pg_catalog.name CHECK (witness('temporary'));
	SELECT 'x'::name;
	SQL
as_role($pair, 'ann', <<~'SQL');
	CREATE SCHEMA shadow;
	CREATE FUNCTION shadow.clock_timestamp() RETURNS timestamptz LANGUAGE sql
		RETURN CASE WHEN witness('function') THEN now() END;
	CREATE FUNCTION shadow.equal(bigint, bigint) RETURNS boolean LANGUAGE sql
		RETURN witness('operator') AND $1 = $2;
	CREATE OPERATOR shadow.= (LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = shadow.equal);
	CREATE FUNCTION shadow.max(int) RETURNS int LANGUAGE sql RETURN witness('aggregate')::int;
	SQL
runs_as_ann_ok(
	'search_path',
	'temporary function operator',
	sub {
		as_role($pair, 'ann', <<~"SQL");
			$shadows
			SELECT clock_timestamp(), 1::int8 = 1::int8;
			CALL bulkload_wait(bulkload_start('legacy.t', mode => 'replace'));
			CALL bulkload_wait(bulkload_start('legacy.t', mode => 'upsert'));
			SELECT bulkload_cancel(bulkload_start('legacy.t', target => 'other'));
			TABLE bulkload.jobs;
			SQL
	});

as_role($pair, 'ann', 'ALTER TABLE t ADD who name DEFAULT current_user');
$pair->load('legacy.t', q{mode => 'replace'});
is($pair->on_target('SELECT DISTINCT who FROM t'), 'ann',
	"in a superuser's copy, rows are completed as the table's owner");

$pair->on_target('ALTER ROLE ann SET role = app');
is(
	error_as($pair, 'ann', q{SET ROLE NONE; CALL bulkload_wait(bulkload_start('legacy.t', mode => 'replace'), '60s')}),
	'',
	"workers stay the job's owner, whatever role it takes at login");

done_testing();
