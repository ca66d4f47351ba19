# After a lost snapshot, a batch is kept only if the source proves it unchanged.
# Most changes here keep a batch's row count, and show only old xmins.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source(conf => <<~'CONF');
	max_prepared_transactions = 1
	restart_after_crash = on
	autovacuum = off
	CONF
my $target = start_target(conf => 'bulkload.checkpoint_size = 64kB');

# Larger tables come first, so a job that stands at the gate in t has read all others.
# They have room for an updated row to stay on its page.
sub pair_with
{
	my ($tables, %options) = @_;
	my @schema = map { "CREATE TABLE $_ (id int, v text) WITH (fillfactor = 50);" } @$tables;

	return gated_pair(
		$source, $target, %options,
		rows => 1,
		gate_at => 1,
		schema => join('', @schema, $options{schema} // ()),
		source_sql => join('', (map { rows_sql($_, 1, 500) } @$tables), $options{source_sql} // ()));
}

sub read_and_pause
{
	my ($pair, $tables, @arguments) = @_;

	$pair->start($tables, 'workers => 1', @arguments);
	await_gate($pair);
	return $pair->on_target('SELECT bulkload_pause(1)');
}

sub finish
{
	my ($pair) = @_;

	open_gates($pair);
	return $pair->on_target('SELECT bulkload_resume(1); CALL bulkload_wait(1)');
}

sub bytes_read
{
	my ($pair, $table) = @_;
	return $pair->on_target("SELECT bytes_read FROM bulkload.tables WHERE target = '$table'");
}

sub pass_transactions
{
	my ($node) = @_;
	return $node->safe_psql('postgres', 'SELECT txid_current(); SELECT pg_switch_wal();' x 2 . 'SELECT txid_current();' x 20);
}

subtest 'changes of rows and definitions' => sub {
	my $pair = pair_with(
		[qw(quiet updated deleted nested filtered rejected readded rewritten limited)],
		schema => q{CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE labelled (id int, v mood);
			CREATE TABLE moods (id int, v mood[]);},
		source_sql => q{INSERT INTO labelled SELECT generate_series(1, 1000), 'sad';
			INSERT INTO moods SELECT generate_series(1, 1000), '{sad}';
			CREATE TABLE parted (id int, v text) PARTITION BY RANGE (id);
			CREATE TABLE part PARTITION OF parted DEFAULT;
			INSERT INTO parted TABLE quiet;
			CREATE TABLE spare AS SELECT id, upper(v) AS v FROM quiet;},
		target_sql => q{CREATE TABLE parted (id int, v text);
			ALTER TABLE rejected ADD CHECK (id <> 1);
			ALTER TYPE mood ADD VALUE 'blue';
			CREATE FUNCTION is_wanted(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
				AS 'BEGIN RETURN $1 <> 1; END'});

	# The snapshot lists this transaction as running, but not its subtransaction.
	$pair->on_source(
		q{BEGIN; SAVEPOINT s; UPDATE nested SET v = 'new' WHERE id = 1; PREPARE TRANSACTION 'nested';
		  SELECT txid_current()});
	read_and_pause(
		$pair, 'legacy.*', q{exclude => 'legacy.spare'},
		q{per_table => '{"legacy.filtered": {"filter": "is_wanted(id)"},
			"legacy.rejected": {"max_errors": 1}, "legacy.limited": {"max_rows": 10}}'});
	my %before = map { $_ => bytes_read($pair, $_) } qw(quiet updated);

	$pair->on_source(<<~'SQL');
		COMMIT PREPARED 'nested';
		UPDATE updated SET v = 'new' WHERE id = 1;
		DELETE FROM deleted WHERE id = 1;
		DELETE FROM filtered WHERE id = 2;
		DELETE FROM rejected WHERE id = 2;
		DELETE FROM limited WHERE id NOT BETWEEN 11 AND 20;
		ALTER TABLE readded DROP v, ADD v text DEFAULT 'new';
		DELETE FROM rewritten WHERE id = 1;
		VACUUM FULL rewritten;
		ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
		ALTER TABLE parted DETACH PARTITION part;
		DROP TABLE part;
		ALTER TABLE spare RENAME TO part;
		ALTER TABLE parted ATTACH PARTITION part DEFAULT;
		SQL
	finish($pair);

	$pair->same_rows_ok($_) for qw(quiet updated deleted nested readded rewritten labelled moods parted);
	$pair->same_rows_ok("(SELECT * FROM $_ WHERE id <> 1)", "$_ rows count") for qw(filtered rejected);
	is($pair->on_target('SELECT count(*) FROM bulkload.rejects'), 1, 'a row is rejected once');
	is($pair->on_target('SELECT count(*), min(id) > 10 FROM limited'), '10|t', 'max_rows is read again');
	is(bytes_read($pair, 'quiet'), $before{quiet}, 'a quiet table is not read again');
	cmp_ok(bytes_read($pair, 'updated'), '<', 2 * $before{updated}, 'nor are the quiet batches of another');
	is(count_events($pair, 'snapshot_lost'), 1, 'the new snapshot is on record');
	$pair->sound_ok;
};

subtest 'views and row security' => sub {
	$source->safe_psql('postgres', 'CREATE ROLE reader LOGIN IN ROLE pg_read_all_data');
	my $pair = pair_with(
		[qw(secured one other)],
		source_sql => q{UPDATE other SET v = 'new'; CREATE VIEW viewed AS TABLE one;},
		target_sql => 'CREATE TABLE viewed (id int, v text)');

	# A view has no size, and so comes last.
	$pair->on_target(
		q{ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user 'reader');
		  ALTER FOREIGN TABLE legacy.viewed RENAME TO a_view;
		  CREATE TABLE z (id int CHECK (gate(id = 1)), v text)});
	$pair->on_source('CREATE VIEW z AS TABLE t');
	$pair->on_target('IMPORT FOREIGN SCHEMA public LIMIT TO (z) FROM SERVER old INTO legacy');
	read_and_pause($pair, 'legacy.secured, legacy.a_view, legacy.z');
	is($pair->on_target('SELECT rows_loaded FROM bulkload.jobs'), 1000, 'both are read');
	$pair->on_source('CREATE OR REPLACE VIEW viewed AS TABLE other; ALTER TABLE secured ENABLE ROW LEVEL SECURITY');
	open_gates($pair);
	like($pair->error_of('SELECT bulkload_resume(1); CALL bulkload_wait(1)'),
		qr/row-level security would hide rows/, 'new row security fails the job');
	$pair->on_target(q{SELECT bulkload_skip(1, 'secured'); CALL bulkload_wait(1)});
	$pair->same_rows_ok('viewed');
};

subtest 'transaction ids that have wrapped around' => sub {
	my $pair = pair_with(['u']);

	read_and_pause($pair, 'legacy.*');
	my $before = bytes_read($pair, 'u');
	$pair->on_target('UPDATE bulkload.snapshot SET oldest_xid = oldest_xid - 2 ^ 32');
	finish($pair);
	is(bytes_read($pair, 'u'), 2 * $before, 'prove nothing');
};

subtest 'a source that has lost a commit' => sub {
	my %pairs = map { $_ => pair_with(['u']) } qw(copy standby promoted);

	$source->backup('early');
	for my $pair (values %pairs)
	{
		$pair->on_source(q{UPDATE u SET v = 'lost' WHERE id = 1; SELECT pg_switch_wal(); CREATE TABLE flush ()});
		read_and_pause($pair, 'legacy.*');
	}

	my $copy = PostgreSQL::Test::Cluster->new('copy');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$_->init_from_backup($source, 'early') for $copy, $standby;
	$standby->set_standby_mode;
	$_->start for $copy, $standby;

	for my $case (qw(copy standby promoted))
	{
		my $pair = $pairs{$case};
		my $node = $pair->{source} = $case eq 'copy' ? $copy : $standby;

		if ($case eq 'promoted')
		{
			$node->promote;
			pass_transactions($node) for 1 .. 4;
		}
		$pair->on_target(sprintf q{ALTER SERVER old OPTIONS (SET port '%d')}, $node->port);
		finish($pair);
		$pair->same_rows_ok('u', "an older $case is read again");
	}
	$_->stop('immediate') for $copy, $standby;
};

subtest 'an asynchronous commit that a crash takes back' => sub {
	my $pair = pair_with(['u']);
	my $writer = $pair->on_source(q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'});
	my $log_size = -s $source->logfile;

	kill 'STOP', $writer;
	$pair->on_source(q{SET synchronous_commit = off; UPDATE u SET v = 'lost' WHERE id = 1});
	read_and_pause($pair, 'legacy.*');
	kill 'KILL', $writer;
	$source->wait_for_log(qr/ready to accept connections/, $log_size);
	is($pair->on_source(q{SELECT count(*) FROM u WHERE v = 'lost'}), 0, 'is lost');
	pass_transactions($source);
	finish($pair);
	$pair->same_rows_ok('u');
};

# What the relay has written is what crossed the wire.
sub relayed_bytes
{
	my ($relay) = @_;
	return slurp_file("/proc/$relay/io") =~ /^wchar: (\d+)/m ? $1 : die "no count of bytes\n";
}

sub bytes_of_load
{
	my ($port, $relay, $interrupt) = @_;
	my $pair = gated_pair($source, $target, port => $port, rows => 30_000, gate_at => $interrupt && 21_000);
	my $before = relayed_bytes($relay);

	$pair->start('legacy.t', 'workers => 1');
	if ($interrupt)
	{
		await_gate($pair);

		# Workers commit asynchronously; this stands in for the moment that flushing takes.
		$pair->on_target('CREATE TABLE flush ()');
		$target->stop('immediate');
		$interrupt->($pair);
		$target->start;
		open_gates($pair);
	}
	$pair->wait_for_state(1, 'complete');
	$pair->same_rows_ok('t');
	return relayed_bytes($relay) - $before;
}

sub compare_bytes
{
	my @relay = @_;
	my $clean = bytes_of_load(@relay);
	my $quiet = bytes_of_load(@relay, sub { });
	my $grown = bytes_of_load(@relay, sub { shift->on_source(rows_sql('t', 30_001, 36_000)) });

	note "bytes: $clean clean, $quiet quiet, $grown grown";
	cmp_ok($quiet, '<=', 1.1 * $clean, 'a crash at 70% of a quiet table costs under a tenth');
	return cmp_ok($grown, '<=', 1.3 * $clean, 'and of one that has grown by a fifth, that fifth more');
}

subtest 'bytes fetched' => sub {
	plan skip_all => 'this system does not count what a process writes' unless -r '/proc/self/io';
	$target->append_conf('postgresql.conf', 'bulkload.checkpoint_size = 128kB');
	$target->reload;
	through_relay($source, \&compare_bytes);
};

done_testing();
