# What a role needs for a load, and postgres_fdw's rules on passwords; a server without the preload.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Roles;
use Bulkload::Test;

my $source = start_source();
my $mail = PostgreSQL::Test::Utils::tempdir() . '/mail';
my $target = start_target(conf => "bulkload.alert_command = 'cat >> $mail'");

$source->safe_psql('postgres', q{CREATE ROLE reader LOGIN PASSWORD 'secret'; CREATE ROLE trusted LOGIN});
unlink $source->data_dir . '/pg_hba.conf';
$source->append_conf('pg_hba.conf', <<~'HBA');
	host all reader 127.0.0.1/32 scram-sha-256
	host all all 127.0.0.1/32 trust
	local all all trust
	HBA
$source->restart;
$target->safe_psql('postgres', 'CREATE ROLE ann LOGIN');

my $pair = Bulkload::Pair->new(
	$source, $target,
	source_sql => <<~'SQL',
		CREATE TABLE t (id int PRIMARY KEY);
		CREATE TABLE filtered (id int);
		CREATE TABLE closed (id int);
		INSERT INTO t VALUES (1), (2);
		ALTER TABLE filtered ENABLE ROW LEVEL SECURITY;
		GRANT SELECT ON t, filtered TO PUBLIC;
		SQL
	target_sql => q{CREATE TABLE t (id int PRIMARY KEY, loaded_by name DEFAULT session_user, n serial)});
my $name = $pair->name;

sub load_as_ann
{
	my ($arguments) = @_;
	return load_as($pair, 'ann', $arguments);
}

# Each refusal names what is missing; the SQL beside it supplies that.
my $mapping = 'ALTER USER MAPPING FOR ann SERVER old OPTIONS';
for (
	[ 'permission denied for schema bulkload', 'GRANT USAGE ON SCHEMA bulkload TO ann' ],
	[ 'permission denied for schema legacy', 'GRANT USAGE ON SCHEMA legacy TO ann' ],
	[ 'permission denied for foreign table', 'GRANT SELECT ON ALL TABLES IN SCHEMA legacy TO ann' ],
	[ 'user mapping not found', q{CREATE USER MAPPING FOR ann SERVER old OPTIONS (user 'trusted')} ],
	[ 'must provide a password', "$mapping (ADD password 'wrong')" ],
	[ 'does not ask for a password', "$mapping (SET user 'reader')" ],
	[ 'password authentication failed', "$mapping (SET password 'secret')" ],
	[ 'must be owner of table t', 'ALTER SEQUENCE t_n_seq OWNED BY NONE; ALTER TABLE t OWNER TO ann' ],
	[ 'permission denied for sequence t_n_seq', 'GRANT UPDATE ON t_n_seq TO ann' ])
{
	my ($message, $remedy) = @$_;

	like(load_as_ann(q{'legacy.t'}), qr/\Q$message\E/, $message);
	$pair->on_target($remedy);
}
is($pair->on_target('SELECT count(*) FROM bulkload.jobs'), 0, 'all of these come at the call');
is(load_as_ann(q{'legacy.t'}), '', 'an ordinary role can load');
is($pair->on_target('SELECT DISTINCT loaded_by FROM t'), 'ann', 'workers connect as that role');

my $job = $pair->on_target('SELECT job_id FROM bulkload.jobs');
is(as_role($pair, 'ann', "SELECT matches FROM bulkload_verify($job)"), 't', 'it can verify');

# A job's own connections keep to the rules too.
my $paused = as_role(
	$pair, 'ann',
	q{SELECT job_id FROM bulkload_start('legacy.t', mode => 'replace') job_id, bulkload_pause(job_id)});
my $log_offset = -s $target->logfile;
my $told = '';
for (
	[ "SET password 'secret-no-more'", 'password authentication failed' ],
	[ "SET user 'trusted'", 'does not ask for a password' ],
	[ "SET user 'reader', DROP password", 'must provide a password' ])
{
	my ($change, $message) = @$_;

	$pair->on_target("SET log_statement = none;\n$mapping ($change)");
	my $refusal = error_as($pair, 'ann', "SELECT bulkload_resume($paused);\nCALL bulkload_wait($paused)");
	like($refusal, qr/job $paused failed.*\Q$message\E/s, "a resumed job: $message");
	$told .= $refusal;
}
$pair->on_target("SET log_statement = none;\n$mapping (ADD password 'secret')");
is(error_as($pair, 'ann', "SELECT bulkload_resume($paused);\nCALL bulkload_wait($paused)"), '',
	'it goes on with the right one');

$pair->wait_until("SELECT pg_read_file('$mail', 0, 100000, true) ~ 'must provide a password'");
$told .= $pair->on_target("TABLE $_") for split /\n/, $pair->on_target(
	q{SELECT oid::regclass FROM pg_class
	  WHERE relnamespace = 'bulkload'::regnamespace AND relkind IN ('r', 'v')});
unlike(
	$told . slurp_file($mail) . slurp_file($target->logfile, $log_offset),
	qr/secret/, 'no error, table, view, mail or log has the password');

$pair->on_target("ALTER SERVER old OPTIONS (SET dbname 'dbname=$name')");
like(load_as_ann(q{'legacy.t', mode => 'replace'}), qr/database "dbname=.*" does not exist/,
	'dbname is no connection string');
$pair->on_target("ALTER SERVER old OPTIONS (SET dbname '$name')");

like(load_as_ann(q{'legacy.t', target => 'new'}), qr/permission denied to create a table/, 'creating needs CREATE');
like(load_as_ann(q{'legacy.t', target_schema => 'new'}), qr/grant CREATE on the database/, 'also for a schema');
$pair->on_target('GRANT CREATE ON SCHEMA public TO ann');
like(load_as_ann(q{'legacy.filtered'}), qr/row-level security would hide rows/, 'a filtered source is refused');
like(load_as_ann(q{'legacy.closed'}), qr/permission denied for table closed/, 'and so is one that it may not read');

$pair->on_target("$mapping (SET user 'trusted', DROP password, ADD password_required 'false')");
is(load_as_ann(q{'legacy.t', target => 'new'}), '', 'a superuser can waive the password');
is($pair->on_target(q{SELECT relowner::regrole FROM pg_class WHERE relname = 'new'}), 'ann',
	"a created target is the role's");

# A foreign key from a table that the role cannot read holds all the same, and gives nothing away.
$pair->on_target('CREATE TABLE private (id int REFERENCES t); INSERT INTO private VALUES (2)');
my $error = load_as_ann(q{'legacy.t', mode => 'replace', filter => 'id = 1'});
like($error, qr/would violate foreign key/, "another role's foreign key holds");
unlike($error, qr/Key \(id\)/, 'its values are not shown');

# The source has not preloaded the library.
$pair->on_source('CREATE EXTENSION bulkload');
is($pair->on_source('SELECT count(*) FROM bulkload.jobs, bulkload.workers'), 0, 'the views work without preloading');
like(
	($source->psql($pair->name, q{SELECT bulkload_start('t')}))[2],
	qr/not preloaded.*shared_preload_libraries/s, 'a call says what to set');

$source->stop;
like($pair->load_error('legacy.closed'), qr/ERROR:  could not connect to server "old"/,
	'an unreachable source fails the call');

done_testing();
