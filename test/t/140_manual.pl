# Runs each SQL example of the manual, on a fresh target as test/manual describes it.
# docs/contributing.md says how to write one.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Manual;
use Bulkload::MariaDB;
use Bulkload::Test;

# These need other servers, and have tests of their own.
my @pages = grep { !/migration|scaling-out/ } 'README.md', glob 'docs/*.md';

my $source = start_source(conf => 'wal_level = logical');
my $target = start_target(conf => 'max_worker_processes = 16');
my %available = map { $_ => 1 } split /\n/, $target->safe_psql('postgres', 'SELECT name FROM pg_available_extensions');
my $files = PostgreSQL::Test::Utils::tempdir;
my $mariadb;

$source->safe_psql('postgres', 'CREATE DATABASE shop');
$source->safe_psql('shop', slurp_file('test/manual/source.sql'));
require_passwords($source);
append_to_file("$files/prices.csv", "item,price\n1,9.99\n");

if ($available{pg_cron})
{
	$target->append_conf('postgresql.conf', "shared_preload_libraries = 'bulkload, pg_cron'\ncron.database_name = shop");
	$target->restart;
}
if (Bulkload::MariaDB::available())
{
	$mariadb = Bulkload::MariaDB->new("$files/mariadb", PostgreSQL::Test::Cluster::get_free_port());
	$mariadb->query('CREATE DATABASE shop; CREATE TABLE shop.InvoiceLine AS SELECT 1 AS id');
}

# Points some SQL at our servers and files.
sub localized
{
	my ($sql) = @_;
	my $server = $sql =~ /mysql_fdw/ ? $mariadb : $source;

	$sql =~ s/\bhost '[^']*'(, port '\d+')?/host '127.0.0.1', port '${\ $server->port}'/g;
	$sql =~ s/(username 'reader', password) '...'/$1 'secret'/g;
	$sql =~ s{'/data/}{'$files/}g;
	return $sql;
}

sub prepare_target
{
	my ($code) = @_;
	my @drops;

	while ($code =~ /^CREATE (EXTENSION|SERVER|SCHEMA|(?:FOREIGN )?TABLE|ROLE) ([\w.]+)/gm)
	{
		push @drops, "DROP $1 IF EXISTS $2" . ($1 eq 'ROLE' ? ';' : ' CASCADE;');
	}
	$target->safe_psql('postgres', <<~'SQL');
		DROP DATABASE IF EXISTS shop (FORCE);
		SELECT format('DROP ROLE %I', rolname) FROM pg_roles WHERE oid >= 16384 \gexec
		ALTER SYSTEM RESET ALL;
		SELECT pg_reload_conf();
		CREATE DATABASE shop;
		SQL
	$target->safe_psql('shop', localized(slurp_file('test/manual/target.sql')) . "@drops");
	return;
}

# Dies if a job fails.
sub await_jobs
{
	$target->safe_psql('shop', <<~'SQL');
		SELECT to_regclass('bulkload.jobs') IS NULL AS missing \gset
		\if :missing \q \endif
		SELECT format('CALL bulkload_wait(%s)', job_id) FROM bulkload.jobs
		WHERE state NOT IN ('paused', 'cancelled') \gexec
		SQL
	return;
}

# Starts a job that fits a statement with a job's number in it, and puts its number there.
sub with_a_job
{
	my ($statement) = @_;
	my $number = qr/(?:bulkload_\w+\(|job_id = )\K\d+/;
	return $statement if $statement !~ $number;

	my $pause = $statement =~ /bulkload_(alter|resume|cancel|skip)/ ? 'SELECT bulkload_pause(:job);' : '';
	my $job = $target->safe_psql('shop', <<~"SQL");
		BEGIN;
		SELECT bulkload_start('legacy.erased', target => 'job_' || txid_current()) AS job \\gset
		$pause
		COMMIT;
		\\echo :job
		SQL

	await_jobs();
	return $statement =~ s/$number/$job + 0/ger;
}

# Runs an example's statements, each after the jobs of the last have ended. Dies on a complaint.
sub run_example
{
	my ($code) = @_;
	my ($where, $snapshot, %sessions) = ('on the target');

	for my $statement (statements(localized($code)))
	{
		$where = lc $1 if $statement =~ /--\N*\b(on the source|on the target|as ann)\b/i;
		my $session = $sessions{$where} //= ($where =~ /source/ ? $source : $target)->background_psql(
			'shop',
			on_error_stop => 0,
			extra_params => [ $where =~ /^as (\w+)/ ? "--username=$1" : () ]);

		# Mode copy needs empty targets, and a block may show several ways to fill the same.
		$target->safe_psql('shop', 'TRUNCATE orders, prices') if $statement =~ /bulkload_start/ && $statement !~ /mode =>/;
		$statement =~ s/snapshot => '\K[^']*/$snapshot/ if $snapshot;

		my $output = $session->query(with_a_job($statement));
		die "$statement$session->{stderr}\n" if $session->{stderr} =~ /ERROR|WARNING|error:|invalid command/;
		$snapshot = $output if $statement =~ /pg_export_snapshot/;
		await_jobs();
	}
	$_->quit for values %sessions;
	return;
}

# Runs now what an example has scheduled.
sub run_schedule
{
	for (split /\n/, $target->safe_psql('shop', 'SELECT jobid, username FROM cron.job'))
	{
		my ($id, $role) = split /\|/;
		$target->safe_psql('shop', "SELECT command FROM cron.job WHERE jobid = $id \\gexec", extra_params => ["--username=$role"]);
	}
	return;
}

for my $example (map { examples($_, 'sql') } @pages)
{
	my $code = $example->{code};
	my ($missing) = grep { !$available{$_} } $code =~ /^CREATE EXTENSION (pg_cron|mysql_fdw)/gm;

  SKIP:
	{
		skip "$example->{name}: $example->{not_run}", 1 if $example->{not_run};
		skip "$example->{name}: $missing is not installed", 1 if $missing;

		my $worked = eval {
			prepare_target($code);
			run_example($code);
			run_schedule() if $code =~ /cron\.schedule/;
			$target->safe_psql('shop', <<~'SQL') if $code =~ /follow =>/;
				SELECT format('CALL bulkload_finish(%s)', job_id) FROM bulkload.jobs WHERE state = 'following' \gexec
				SQL
			1;
		};
		ok($worked, "$example->{name}, $example->{heading}") or diag $@;
	}
}

done_testing();
