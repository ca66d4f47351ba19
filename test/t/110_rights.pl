# A job can do, and a role can see, only what that role could in plain SQL.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Roles;
use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target();

$target->safe_psql('postgres', <<~'SQL');
	CREATE ROLE ann LOGIN;
	CREATE ROLE bob LOGIN;
	CREATE ROLE deputy LOGIN IN ROLE ann;
	CREATE ROLE watcher LOGIN IN ROLE pg_read_all_stats;
	CREATE ROLE writer LOGIN IN ROLE pg_read_all_data, pg_write_all_data;
	SQL

my $pair = gated_pair(
	$source, $target,
	rows => 10,
	source_sql => <<~'SQL',
		CREATE TABLE cards (id int, number text);
		INSERT INTO cards VALUES (1, '1'), (2, 'confidential');
		CREATE TABLE people (passport text PRIMARY KEY, town text);
		INSERT INTO people SELECT 'confidential ' || i, 'town ' || i FROM generate_series(1, 50) i;
		CREATE TABLE parted (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE part PARTITION OF parted DEFAULT;
		SQL
	target_sql => <<~'SQL');
		CREATE SCHEMA own;
		CREATE TABLE own.t (LIKE t INCLUDING ALL);
		CREATE TABLE own.cards (id int, number int);
		ALTER TABLE own.t OWNER TO ann;
		ALTER TABLE own.cards OWNER TO ann;
		GRANT USAGE, CREATE ON SCHEMA own TO ann;
		GRANT SELECT ON gates TO ann;
		SQL
my @views = qw(jobs tables segments workers events rejects streams);

admit($pair, qw(ann bob));
$pair->on_target('GRANT USAGE ON SCHEMA bulkload TO watcher');

sub start_as_ann
{
	my ($arguments) = @_;
	return as_role($pair, 'ann', "SELECT bulkload_start($arguments)");
}

# All that the views show a role.
sub shown_to
{
	my ($role) = @_;
	return as_role($pair, $role, join ';', map { "TABLE bulkload.$_" } @views);
}

sub views_with_rows
{
	my ($role) = @_;
	return as_role(
		$pair, $role,
		'SELECT concat_ws($$ $$, ' . join(', ', map { "(SELECT '$_' FROM bulkload.$_ LIMIT 1)" } @views) . ')');
}

subtest 'arguments that reach past the foreign table' => sub {
	like(load_as($pair, 'ann', "'legacy.parted', target => 'own.t', $_"), qr/needs USAGE on the server/, $_)
	  for 'follow => true', q{snapshot => '00000003-0000001B-1'}, q{partitions => '{part}'};

	$pair->on_target('ALTER FOREIGN TABLE legacy.people DROP passport');
	load_as($pair, 'ann', q{'legacy.people', target => 'own.people', split => 'key', segment_rows => 1});
	unlike(shown_to('ann'), qr/confidential/, 'ranges show nothing of a column that the foreign table leaves out');
};

subtest "another role's jobs" => sub {
	$pair->on_target('GRANT USAGE ON FOREIGN SERVER old TO ann');
	is(load_as($pair, 'ann', q{'legacy.cards', target => 'own.cards', max_errors => 1}), '', 'a job sets a row aside');
	like(
		load_as($pair, 'ann', q{'legacy.cards', target => 'own.cards', mode => 'replace'}), qr/confidential/,
		'another fails on it');
	is(load_as($pair, 'ann', q{'legacy.t', target => 'own.t', follow => true}), '', 'a third follows its source');
	my ($failed, $job) = split /\n/,
	  $pair->on_target(q{SELECT job_id FROM bulkload.jobs WHERE state <> 'complete' ORDER BY 1});

	is(views_with_rows($_), "@views", "$_ sees all of them") for qw(ann deputy);
	is(views_with_rows('bob'), '', 'bob sees nothing');
	is(views_with_rows('watcher'), 'jobs tables segments workers events streams',
		'pg_read_all_stats sees all but the rejects');
	unlike(shown_to('watcher'), qr/confidential/, 'and no value of a row');
	like(as_role($pair, 'watcher', "SELECT error FROM bulkload.jobs WHERE job_id = $failed"), qr/22P02/,
		'but the kind of error');
	is(error_as($pair, 'bob', <<~'SQL'), '', "a role's function is not shown other rows on their way through a view");
		CREATE FUNCTION pg_temp.peek(jsonb) RETURNS boolean COST 0.0001 LANGUAGE plpgsql
			AS $$ BEGIN RAISE '%', $1; END $$;
		SELECT FROM bulkload.rejects WHERE pg_temp.peek(row_data);
		SQL

	for my $call (
		(map { "SELECT bulkload_$_($job)" } qw(pause resume cancel alter validate verify)),
		(map { "CALL bulkload_$_($job)" } qw(wait finish)), "SELECT bulkload_skip($job, 't')")
	{
		like(error_as($pair, $_, $call), qr/must be owner of job/, "$_ cannot $call") for qw(bob watcher);
	}
	$pair->on_target('GRANT USAGE ON SCHEMA own TO bob; GRANT INSERT ON own.t TO bob');
	like(
		load_as($pair, 'bob', q{'legacy.t', target => 'own.t', mode => 'append', restart => true}),
		qr/must be owner of job/, 'nor discard it');
	is(error_as($pair, 'deputy', "SELECT bulkload_cancel($job), bulkload_cancel($failed)"), '',
		"a member of the owner's role can");
};

subtest "bulkload's own tables" => sub {
	as_role($pair, 'ann', <<~'SQL');
		ALTER TABLE own.t ADD CONSTRAINT none CHECK (false) NOT VALID;
		CREATE TABLE own.gated (LIKE own.t, CHECK (gate(true)));
		SQL
	like(load_as($pair, 'ann', q{'legacy.t', target => 'own.t', mode => 'append'}), qr/"none"/,
		'a job has staged rows');
	start_as_ann(q{'legacy.t', target => 'own.gated'});
	await_gate($pair);

	my $usable = q{
		SELECT relkind, privilege
		FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER,REFERENCES}'::text[]) privilege
		WHERE relnamespace::regnamespace::text ~ '^bulkload' AND relkind IN ('r', 'S')
		  AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, privilege)};
	is(as_role($pair, 'ann', $usable), 'r|SELECT', 'its owner can read those, and do nothing else to any table');
	is(as_role($pair, 'bob', $usable), '', 'another role can do nothing');
	like(error_as($pair, 'writer', $_), qr/must be superuser to change bulkload\./, "pg_write_all_data cannot $_")
	  for 'UPDATE bulkload.job SET owner = 10::oid', 'UPDATE bulkload.visible_job SET mode = mode',
	  'DELETE FROM bulkload.task';

	command_ok(
		[ 'pg_dump', '-U', 'ann', '-n', 'own', '-f', '/dev/null', $target->connstr($pair->name) ],
		'the owner can dump its schema meanwhile');
	open_gates($pair);
	$pair->on_target(<<~'SQL');
		SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed';
		ALTER TABLE own.t DROP CONSTRAINT none;
		SQL
	$pair->wait_until(q{SELECT bool_and(state IN ('complete', 'cancelled')) FROM bulkload.jobs});
};

subtest 'rights that are revoked while a job is paused' => sub {
	my $replace = q{'legacy.t', target => 'own.t', mode => 'replace'};
	my $upsert = q{'legacy.t', mode => 'upsert'};

	$pair->on_target('GRANT SELECT, INSERT, UPDATE ON t TO ann');
	for (
		[ $replace, 'USAGE ON SCHEMA legacy', 'permission denied for schema legacy' ],
		[ $replace, 'SELECT ON legacy.t', 'permission denied for foreign table' ],
		[ $replace, 'USAGE ON SCHEMA own', 'permission denied for schema own' ],
		[ q{'legacy.t', target => 'own.new'}, 'CREATE ON SCHEMA own', 'permission denied to create' ],
		[ $upsert, 'UPDATE ON t', 'permission denied for table t' ],
		[
			qq{'legacy.parted', target => 'own.t', mode => 'append', partitions => '{part}'},
			'USAGE ON FOREIGN SERVER old', 'permission denied for foreign server' ])
	{
		my ($arguments, $right, $message) = @$_;
		my $job = as_role($pair, 'ann', "SELECT job_id FROM bulkload_start($arguments) job_id, bulkload_pause(job_id)");
		my $resume = "SELECT bulkload_resume($job);\nCALL bulkload_wait($job)";

		$pair->on_target("REVOKE $right FROM ann");
		like($pair->error_of($resume), qr/$message/, "without $right it fails, though a superuser resumes it");
		$pair->on_target("GRANT $right TO ann");
		is(error_as($pair, 'ann', $resume), '', 'and goes on with it');
	}

	my $job = as_role($pair, 'ann', "SELECT job_id FROM bulkload_start($replace) job_id, bulkload_pause(job_id)");
	$pair->on_target('ALTER TABLE own.t OWNER TO bob');
	like(error_as($pair, 'ann', "SELECT bulkload_resume($job);\nCALL bulkload_wait($job)"), qr/must be owner of table/,
		'a target that has changed hands');
	$pair->on_target('ALTER TABLE own.t OWNER TO ann; REVOKE USAGE ON SCHEMA bulkload FROM ann');
	like($pair->error_of("SELECT bulkload_resume($job)"), qr/GRANT USAGE ON SCHEMA bulkload TO ann/,
		'an owner without the grant');
	$pair->on_target("GRANT USAGE ON SCHEMA bulkload TO ann; SELECT bulkload_cancel($job)");

	$pair->on_target('REVOKE USAGE ON SCHEMA legacy FROM ann');
	like(error_as($pair, 'ann', "SELECT bulkload_$_($job)"), qr/permission denied for schema legacy/,
		"an old job is no way to $_ the source")
	  for qw(verify validate);
	$pair->on_target('GRANT USAGE ON SCHEMA legacy TO ann');
};

subtest 'rights that are revoked while a job runs' => sub {
	$pair->on_target(q{INSERT INTO gates VALUES ('gate')});
	my $job = start_as_ann(
		q{'legacy.t', target => 'own.gated', mode => 'replace', segment_rows => 2, split => 'key', workers => 1});
	await_gate($pair);
	$pair->on_target('REVOKE SELECT ON legacy.t FROM ann');
	open_gates($pair);
	like(error_as($pair, 'ann', "CALL bulkload_wait($job)"), qr/permission denied for foreign table/,
		'the next batch is not read');
	$pair->on_target("GRANT SELECT ON legacy.t TO ann; SELECT bulkload_cancel($job)");

	is(load_as($pair, 'ann', q{'legacy.t', target => 'own.t', mode => 'replace', follow => true}), '', 'a job follows');
	$job++;
	$pair->on_target('ALTER TABLE own.t OWNER TO bob');
	like(error_as($pair, 'ann', "CALL bulkload_finish($job)"),
		qr/must be owner of table/, 'it cannot finish without its target');
	$pair->on_target('ALTER TABLE own.t OWNER TO ann');
	$pair->on_target('REVOKE SELECT ON legacy.t FROM ann');
	$pair->on_source(rows_sql('t', 11, 11));
	$pair->wait_until(
		"SELECT state = 'failed' OR EXISTS (SELECT FROM own.t WHERE id = 11) FROM bulkload.jobs WHERE job_id = $job");
	is($pair->on_target('SELECT max(id) FROM own.t'), 10, 'the next change is not applied');
	$pair->on_target("GRANT SELECT ON legacy.t TO ann; SELECT bulkload_cancel($job)");
};

subtest "a partitioned target with another role's part" => sub {
	as_role($pair, 'ann', <<~'SQL');
		CREATE TABLE own.root (LIKE own.t) PARTITION BY RANGE (id);
		CREATE TABLE own.branch PARTITION OF own.root DEFAULT PARTITION BY RANGE (id);
		CREATE TABLE own.leaf PARTITION OF own.branch DEFAULT;
		SQL
	for my $part (qw(own.branch own.leaf))
	{
		$pair->on_target("ALTER TABLE $part OWNER TO bob");
		like(load_as($pair, 'ann', q{'legacy.t', target => 'own.root'}), qr/must be owner of table $part/, $part);
		$pair->on_target("ALTER TABLE $part OWNER TO ann");
	}
};

subtest 'column privileges and row security' => sub {
	$pair->on_target(<<~'SQL');
		REVOKE SELECT ON legacy.t FROM bob;
		GRANT SELECT (id) ON legacy.t TO bob;
		TRUNCATE t;
		GRANT INSERT (id) ON t TO bob;
		SQL
	my $append = q{'legacy.t', mode => 'append'};

	like(load_as($pair, 'bob', $append), qr/SELECT on all of its source's columns/, 'part of the source will not do');
	$pair->on_target('GRANT SELECT (v) ON legacy.t TO bob');
	like(load_as($pair, 'bob', $append), qr/permission denied for table t/, 'nor part of the target');
	$pair->on_target('GRANT INSERT (v) ON t TO bob');
	is(load_as($pair, 'bob', $append), '', 'all their columns will');
	my $job = as_role($pair, 'bob', 'SELECT max(job_id) FROM bulkload.jobs');

	like(error_as($pair, 'bob', "SELECT bulkload_verify($job)"), qr/permission denied for table t/,
		'verifying needs SELECT');
	is($pair->on_target("SELECT matches FROM bulkload_verify($job)"), 't', "which is the caller's");
	like(load_as($pair, 'bob', "'legacy.t', $_"), qr/permission denied for table t|must be owner of table t/,
		"INSERT is not enough for $_")
	  for q{mode => 'merge', merge_clauses => 'WHEN MATCHED THEN DELETE'},
	  map { "mode => '$_'" } qw(copy replace upsert delete);

	$pair->on_target(<<~'SQL');
		GRANT SELECT, DELETE ON t TO bob;
		ALTER TABLE t ENABLE ROW LEVEL SECURITY;
		CREATE POLICY low ON t USING (id <= 3);
		SQL
	like(error_as($pair, 'bob', "SELECT bulkload_verify($job)"), qr/row-level security/,
		'verifying refuses to see part of a table');
	is(load_as($pair, 'bob', q{'legacy.t', mode => 'delete'}), '', 'a delete under a policy');
	is($pair->on_target('SELECT min(id) FROM t'), 4, 'leaves the hidden rows');
	$pair->on_target('TRUNCATE t');
	is(load_as($pair, 'bob', "$append, max_errors => 100"), '', 'an append under a policy');
	is($pair->on_target('SELECT max(id) FROM t'), 3, 'adds only what that allows');
};

subtest 'text stays text' => sub {
	my $text = q{x'); DROP TABLE cards; --};
	my $literal = "\$\$$text\$\$";
	my $load = q{'legacy.t', target => 'own.t', mode => 'replace'};

	is(load_as($pair, 'ann', "$load, $_"), '', $_)
	  for "split_columns => '{v}', boundaries => ARRAY[$literal]", "filter => 'v <> ' || quote_literal($literal)";
	like(load_as($pair, 'ann', "$load, $_->[0]"), $_->[1], $_->[0])
	  for [ "boundaries => ARRAY[$literal]", qr/invalid input syntax/ ],
	  [ q{filter => 'true) UNION SELECT * FROM cards WHERE (true'}, qr/syntax error/ ],
	  [ q{filter => 'true; DROP TABLE cards'}, qr/syntax error/ ],
	  [ q{filter => 'v IN (SELECT number FROM cards)'}, qr/has a subquery/ ],
	  [ "snapshot => $literal", qr/snapshot/ ],
	  [ "follow => true, publication => $literal", qr/does not exist on the source/ ];
	like(
		load_as(
			$pair, 'ann', q{'legacy.t', target => 'own.t', mode => 'merge',
			  merge_clauses => 'WHEN MATCHED THEN DELETE; DROP TABLE own.cards'}),
		qr/exactly one statement/,
		'merge_clauses');
	my $port = $target->port;
	is(
		load_as($pair, 'ann', "$load, filter => 'current_setting(''port'')::int = $port'"),
		'', 'a filter that asks about its session');
	is($pair->on_target('SELECT count(*) FROM own.t'), 11, 'is evaluated on the target');
	is($pair->on_source('SELECT count(*) FROM cards'), 2, 'the source is as it was');
};

subtest 'an owner without LOGIN' => sub {
	$pair->on_target('ALTER ROLE ann NOLOGIN');
	my $error = $pair->error_of(
		q{SET ROLE ann; CALL bulkload_wait(bulkload_start('legacy.t', target => 'own.t', mode => 'replace'))});

	like(
		$error, $pair->on_target('SHOW server_version_num') < 170000 ? qr/needs LOGIN before PostgreSQL 17/ : qr/^$/,
		'is refused at the call, unless workers can connect as it');
};

done_testing();
