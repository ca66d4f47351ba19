package Bulkload::Chaos::Faults;

# What can go wrong.  A fault takes the Bulkload::Chaos object, the job and a random
# number, and leaves both servers running or on their way back.  It returns
# whether it found anything to hit.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use PostgreSQL::Test::Utils;

our @EXPORT = qw(%FAULTS);

# None of these changes a row's contents.
my @SOURCE_DDL = (
	'ALTER TABLE accounts ADD extra int DEFAULT 1; ALTER TABLE accounts DROP extra',
	'ALTER TABLE entries ALTER amount TYPE bigint USING amount + 0',
	'CREATE INDEX extra ON entries (amount); DROP INDEX extra',
	'CLUSTER archive USING archive_pkey',
	<<~'SQL',
		ALTER TABLE entries DETACH PARTITION entries_low;
		ALTER TABLE entries_low RENAME TO exchanged;
		CREATE TABLE entries_low (LIKE entries);
		INSERT INTO entries_low SELECT * FROM exchanged ORDER BY id DESC;
		DROP TABLE exchanged;
		ALTER TABLE entries ATTACH PARTITION entries_low FOR VALUES FROM (MINVALUE) TO (600)
		SQL
	<<~'SQL',
		SET LOCAL session_replication_role = replica;
		LOCK documents;
		CREATE TEMP TABLE saved AS TABLE documents;
		TRUNCATE documents;
		INSERT INTO documents SELECT * FROM saved ORDER BY id DESC
		SQL
);

my $VACUUM_FULL = <<'SQL';
SELECT format('VACUUM FULL %s', oid::regclass) FROM pg_class
WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('public', 'bulkload', 'bulkload_work') \gexec
SQL

our %FAULTS = (
	terminate_worker => _signal('target', 'TERM', q{backend_type = 'bulkload worker'}),
	terminate_leader => _signal('target', 'TERM', q{backend_type = 'bulkload leader'}),
	terminate_supervisor => _signal('target', 'TERM', q{backend_type = 'bulkload supervisor'}),
	terminate_session => _signal('source', 'TERM', q{application_name LIKE 'bulkload%'}),
	kill_process => _signal('target', 'KILL', q{backend_type LIKE 'bulkload%'}),
	kill_session => _signal('source', 'KILL', q{application_name LIKE 'bulkload%'}),
	crash_target => _stop('target', 'immediate'),
	crash_source => _stop('source', 'immediate'),
	restart_target => _stop('target', 'fast'),
	cut => sub ($chaos, @) { $chaos->cut_connections },
	stall => sub ($chaos, @) { $chaos->stall_connections },
	source_ddl => sub ($chaos, $job, $dice) {
		_maintain($chaos, 'source', "BEGIN; $SOURCE_DDL[ $dice % @SOURCE_DDL ]; COMMIT");
	},
	vacuum_source => sub ($chaos, @) { _maintain($chaos, 'source', $VACUUM_FULL) },
	vacuum_target => sub ($chaos, @) { _maintain($chaos, 'target', $VACUUM_FULL) },
	dump_source => _dump('source'),
	dump_target => _dump('target'),
	pause => sub ($chaos, $job, $dice) {
		$chaos->sql('target', "SELECT bulkload_pause($job); SELECT bulkload_resume($job)", qr/is already complete/);
		return 1;
	},
);

# To one of the server's processes that meet a condition.
sub _signal ($side, $signal, $condition)
{
	return sub ($chaos, $job, $dice) {
		my @pids = split /\n/, $chaos->sql($side, "SELECT pid FROM pg_stat_activity WHERE $condition ORDER BY pid");

		return 0 if !@pids;
		my $pid = $pids[ $dice % @pids ];
		kill $signal, $pid or return 0;
		$chaos->await($side, "SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $pid") if $signal eq 'KILL';
		return 1;
	};
}

sub _stop ($side, $mode)
{
	return sub ($chaos, @) {
		$chaos->pair->$side->stop($mode);
		return $chaos->pair->$side->start;
	};
}

# Maintenance may give up on a lock, or find a work table gone, as it might in real life.
sub _maintain ($chaos, $side, $sql)
{
	$chaos->sql($side, "SET lock_timeout = '4s'; $sql", qr/lock timeout|deadlock detected|_work\d*" does not exist/);
	return 1;
}

sub _dump ($side)
{
	return sub ($chaos, @) {
		my ($dump, $errors) = run_command([ 'pg_dump', $chaos->pair->$side->connstr($chaos->pair->name) ]);

		die "pg_dump failed: $errors\n" if $errors =~ /error/ && $errors !~ /deadlock detected/;
		die "the dump has a work table\n" if $dump =~ /^CREATE TABLE bulkload_work/m;
		return 1;
	};
}

1;
