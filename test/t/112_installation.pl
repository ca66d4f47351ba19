# CREATE EXTENSION in a database that others have set up, and dumps of such a database.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Roles;
use Bulkload::Test;

my $target = start_target();

$target->safe_psql('postgres', 'CREATE ROLE ann LOGIN; CREATE ROLE app');

# Each of these matches a call in the views better than the server's own.
my $pair = Bulkload::Pair->new(
	start_source(), $target,
	source_sql => 'CREATE TABLE t AS SELECT generate_series(1, 10) AS id',
	target_with => 'OWNER ann',
	target_sql => <<~'SQL');
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO app;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO app, PUBLIC;
		ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
		SET ROLE ann;
		CREATE FUNCTION format(text, name, name) RETURNS text LANGUAGE sql RETURN 'captured';
		CREATE FUNCTION divide(bigint, numeric) RETURNS numeric LANGUAGE sql RETURN 0;
		CREATE OPERATOR / (LEFTARG = bigint, RIGHTARG = numeric, FUNCTION = divide);
		SQL
my $name = $pair->name;

is(
	as_role($pair, 'ann', 'DROP FUNCTION format(text, name, name); DROP OPERATOR / (bigint, numeric)'),
	'', "the views use nothing that others have put in the extension's schema");
is(
	$pair->on_target(
		q{SELECT count(*) FROM pg_class WHERE relnamespace = 'bulkload'::regnamespace AND relacl::text ~ 'app=';
		  SELECT count(*) FROM pg_namespace
		  WHERE nspname ~ '^bulkload' AND has_schema_privilege('app', oid, 'USAGE, CREATE')}),
	"0\n0",
	'default privileges open nothing');

like(error_as($pair, 'ann', $_), qr/permission denied for schema bulkload/, "without the grant, no $_")
  for 'TABLE bulkload.jobs', q{SELECT bulkload_start('legacy.t')}, 'SELECT bulkload_cancel(1)', 'CALL bulkload_wait(1)';
admit($pair, 'ann');
is(load_as($pair, 'ann', q{'legacy.t'}), '', 'nor do they close anything: the one grant lets a role load');
is(
	error_as(
		$pair, 'ann', join ';', map { "TABLE bulkload.$_" } qw(jobs tables segments workers events rejects streams)),
	'',
	'and read the views');

like(load_as($pair, 'ann', q{'legacy.t', target => 'new', filter => '1 / (id - 3) > 0'}),
	qr/division by zero/, 'a job fails, and keeps its work tables');

my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
command_ok(
	[ 'pg_dump', '-U', 'ann', '-N', 'bulkload', '-f', $dump, $target->connstr($name) ],
	"a database's owner can dump it without the history");
command_ok([ 'pg_dump', '-Fc', '-f', $dump, $target->connstr($name) ], 'a superuser with it');
$target->safe_psql('postgres', "DROP DATABASE $name; CREATE DATABASE $name OWNER ann");
command_ok([ 'pg_restore', '-d', $target->connstr($name), $dump ], 'which restores');
is(as_role($pair, 'ann', 'SELECT target, matches FROM bulkload_verify(1)'), 't|t',
	'the grant is kept, and an old job can be verified');
is(as_role($pair, 'ann', 'SELECT sum(source_rows) FROM bulkload_validate(1)'), 10, 'and validated');

$pair->on_target('DROP EXTENSION bulkload; CREATE SCHEMA bulkload AUTHORIZATION ann');
like($pair->error_of('CREATE EXTENSION bulkload SCHEMA bulkload'), qr/must belong to a superuser/,
	"a role's own schema is refused");
$pair->on_target('ALTER SCHEMA bulkload OWNER TO CURRENT_USER; CREATE EXTENSION bulkload SCHEMA bulkload');
is(
	$pair->error_of(q{CALL bulkload.bulkload_wait(bulkload.bulkload_start('legacy.t', mode => 'replace'))}),
	'', "a superuser's can hold the functions too");
$pair->on_target('DROP SCHEMA bulkload CASCADE; CREATE SCHEMA "My Tools"; CREATE EXTENSION bulkload SCHEMA "My Tools"');
is(
	$pair->error_of(q{CALL "My Tools".bulkload_wait("My Tools".bulkload_start('legacy.t', mode => 'replace'))}),
	'', 'and so can any other');

is($pair->on_target('BEGIN; DROP EXTENSION bulkload; CREATE EXTENSION bulkload; SHOW search_path; COMMIT'),
	'"$user", public', "the script leaves the session's search path alone");

done_testing();
