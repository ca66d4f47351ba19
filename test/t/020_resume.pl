# A job in each phase, each in a database of its own, goes through every kind of
# interruption of the target, and ends with the right rows.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source();
my $target = start_target(conf => <<~'CONF');
	max_worker_processes = 20
	max_prepared_transactions = 5
	restart_after_crash = on
	bulkload.checkpoint_size = 64kB
	bulkload.max_attempts = 30
	CONF

my %pairs = (
	reading => gated_pair($source, $target, name => 'reading', gate_at => 2000),
	indexing => gated_pair($source, $target, name => 'indexing', target_sql => 'CREATE INDEX ON t (gate(id = 1))'),
	checking => gated_pair(
		$source, $target,
		name => 'checking',
		target_sql => "CREATE TABLE outside (id int PRIMARY KEY);
			INSERT INTO outside SELECT generate_series(1, 3000);
			ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES outside"),
	publishing => gated_pair($source, $target, name => 'publishing'),
	applying => gated_pair(
		$source, $target,
		name => 'applying',
		target_sql => q{ALTER TABLE t DROP CONSTRAINT t_pkey;
			CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS
				'BEGIN PERFORM gate(NEW.id = 2000); RETURN NEW; END';
			CREATE TRIGGER pass BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION pass()}),
	finishing => gated_pair(
		$source, $target,
		name => 'finishing',
		target_sql => q{CREATE STATISTICS gated ON (gate(id = 1)) FROM t}));
my @phases = sort keys %pairs;

# A prepared transaction keeps its locks through all that follows.
sub hold_lock
{
	my ($phase, $command) = @_;
	return $pairs{$phase}->on_target("BEGIN; $command; PREPARE TRANSACTION '$phase'");
}

sub all_in_place
{
	my ($after) = @_;

	for my $phase (@phases)
	{
		my $pair = $pairs{$phase};

		if ($phase eq 'publishing')
		{
			$pair->wait_until(q{SELECT count(*) = 1 FROM bulkload.workers WHERE activity ~ '^waiting to lock'});
		}
		elsif ($phase eq 'checking')
		{
			$pair->wait_until(
				q{SELECT count(*) > 0 FROM bulkload.workers JOIN pg_stat_activity USING (pid)
				  WHERE wait_event_type = 'Lock'});
		}
		else
		{
			await_gate($pair);
		}
		$pair->wait_until("SELECT state = 'running' AND phase = '$phase' FROM bulkload.jobs");
	}
	return pass("every job is at work in its phase $after");
}

hold_lock('publishing', 'LOCK t IN ACCESS SHARE MODE');
hold_lock('checking', 'REINDEX INDEX outside_pkey');

# With max_errors, a key to another table is checked ahead of publishing.
my %arguments = (applying => q{mode => 'append'}, checking => 'max_errors => 1');
$pairs{$_}->start('legacy.t', 'workers => 1', $arguments{$_} // ()) for @phases;
all_in_place('at first');

my $built_index = $pairs{indexing}->on_target(
	q{SELECT relfilenode FROM pg_class WHERE relname LIKE format('index_%s_on_%%', 't_pkey'::regclass::oid)});
cmp_ok($pairs{applying}->on_target('SELECT count(*) FROM t'), '>', 0, 'some batches are applied');

my @interruptions = (
	[ 'its worker is terminated' => sub { end_processes($target, 'worker') } ],
	[ 'its leader is terminated' => sub { end_processes($target, 'leader') } ],
	[ 'all are terminated' => sub { end_processes($target, $_) for qw(supervisor leader) } ],
	[ 'a restart' => sub { $target->restart } ],
	[ 'a crash' => \&crash ],
	[ 'a promotion' => \&promote ]);

sub crash
{
	my ($pid) = process_ids($pairs{reading}, 'worker');
	my $log_size = -s $target->logfile;

	kill 'KILL', $pid;
	return $target->wait_for_log(qr/ready to accept connections/, $log_size);
}

sub promote
{
	my $standby = PostgreSQL::Test::Cluster->new('standby');

	$target->backup('base');
	$standby->init_from_backup($target, 'base', has_streaming => 1);
	$standby->start;
	$target->wait_for_catchup($standby);
	$target->stop('immediate');
	$target = $_->{target} = $standby for values %pairs;

	is($pairs{reading}->on_target('SELECT state, (SELECT count(*) FROM bulkload.workers) FROM bulkload.jobs'),
		'running|0', 'a standby shows the job and runs nothing');
	like($pairs{reading}->error_of('SELECT bulkload_pause(1)'), qr/standby/, 'and refuses to change it');
	return $standby->promote;
}

for my $interruption (@interruptions)
{
	my ($name, $interrupt) = @$interruption;

	# This moves rows from finished batches to the end of the table.
	$pairs{reading}->on_source('UPDATE t SET v = v || 1 WHERE id IN (1, 900)') if $name !~ /worker/;
	$interrupt->();
	all_in_place("after $name");
}

$pairs{$_}->on_target("ROLLBACK PREPARED '$_'") for qw(checking publishing);
open_gates($_) for values %pairs;
for my $phase (@phases)
{
	my $pair = $pairs{$phase};

	$pair->wait_for_state(1, 'complete');
	$pair->same_rows_ok('t', "$phase: the rows are the source's");
	$pair->sound_ok('t', "$phase: the table is sound");
	nothing_left_ok($pair, "$phase: nothing is left");
	is(count_events($pair, 'job_recovered'), 5, "$phase: each new leader is on record");
}
is($pairs{indexing}->on_target(q{SELECT pg_relation_filenode('t_pkey')}),
	$built_index, 'a finished index is not built again');

done_testing();
