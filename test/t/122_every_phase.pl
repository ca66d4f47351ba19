# A standby's promotion and pg_upgrade, with a running and a paused job in every phase.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $conf = "max_worker_processes = 40\nbulkload.checkpoint_size = 64kB";
my $source = start_source(conf => 'wal_level = logical');

# What holds a job on table T in each phase, and the job's arguments.
my %phases = (
	reading => ['ALTER TABLE T ADD CHECK (gate(id = 900))'],
	indexing => ['CREATE INDEX ON T (gate(id = 900))'],
	checking => [ 'ALTER TABLE T ADD FOREIGN KEY (id) REFERENCES locked', 'max_errors => 1' ],
	publishing => [q{ALTER TABLE T ALTER v SET DEFAULT 'none'}],
	applying => [ 'ALTER TABLE T ADD CHECK (gate(id = 900))', q{mode => 'append'} ],
	finishing => ['CREATE STATISTICS T_gate ON (gate(id = 900)) FROM T'],
	following => [ '', 'follow => true' ]);
my @tables = map { ("running_$_", "paused_$_") } sort keys %phases;

sub phase_of { my ($table) = @_; return $table =~ s/.*_//r }
sub job_of { my ($table) = @_; return "(SELECT job_id FROM bulkload.tables WHERE target = '$table')" }

# Returns the pair, and the session whose locks hold up some of its jobs.
sub jobs_in_every_phase
{
	my ($target) = @_;
	my $pair = gated_pair(
		$source, $target,
		rows => 1,
		schema => join('', map { "CREATE TABLE $_ (LIKE t INCLUDING ALL);" } @tables),
		source_sql => join('', map { rows_sql($_, 1, 1000) } @tables),
		target_sql => 'CREATE TABLE locked (id int PRIMARY KEY); INSERT INTO locked SELECT generate_series(2, 1000);'
		  . join(';', map { $phases{ phase_of($_) }[0] =~ s/\bT(?=\b|_)/$_/gr } @tables));
	my $blocker = $target->background_psql($pair->name);

	$blocker->query_safe('BEGIN; LOCK locked; LOCK running_publishing, paused_publishing IN ACCESS SHARE MODE');
	for my $table (@tables)
	{
		my (undef, @arguments) = @{ $phases{ phase_of($table) } };

		$pair->start("legacy.$table", 'workers => 1', @arguments);
	}
	for my $table (@tables)
	{
		my ($phase, $job) = (phase_of($table), job_of($table));

		$pair->wait_until("SELECT phase = '$phase' AND rows_loaded > 0 FROM bulkload.jobs WHERE job_id = $job");
		$pair->on_target("SELECT bulkload_pause($job)") if $table =~ /paused/;
	}
	return ($pair, $blocker);
}

sub jobs_end_exact
{
	my ($pair, $node) = @_;
	my $name = $pair->name;

	$pair->on_source("UPDATE ${_}_following SET v = 'changed' WHERE id = 7") for qw(running paused);
	like(($node->psql($name, 'DROP SERVER old CASCADE'))[2], qr/has a replication slot/, 'the slots are known');
	$node->safe_psql($name, q{DELETE FROM gates; SELECT bulkload_resume(job_id) FROM bulkload.jobs WHERE state = 'paused'});
	for my $table (@tables)
	{
		my $call = $table =~ /following/ ? 'bulkload_finish' : 'bulkload_wait';
		my $rows = "SELECT md5(string_agg(r::text, '' ORDER BY id)) FROM $table r";
		my (undef, $digest, $messages) =
		  $node->psql($name, 'SELECT ' . job_of($table) . " \\gset\nCALL $call(:job_id, '150s'); $rows");

		is($digest, $pair->on_source($table =~ /checking/ ? "$rows WHERE id > 1" : $rows), $table) or diag $messages;
	}
	is($pair->on_source('SELECT count(*) FROM pg_replication_slots'), 0, 'no slot is left');
	return $node->stop;
}

subtest 'promotion' => sub {
	my $target = start_target(name => 'primary', conf => $conf);
	my $standby = PostgreSQL::Test::Cluster->new('standby');

	$target->backup('base');
	$standby->init_from_backup($target, 'base', has_streaming => 1);
	$standby->start;

	my ($pair, $blocker) = jobs_in_every_phase($target);
	my @calls = (
		q{SELECT bulkload_start('legacy.t')},
		q{SELECT bulkload_skip(1, 't')},
		(map { "SELECT bulkload_$_(1)" } qw(pause resume cancel alter)),
		(map { "CALL bulkload_$_(1)" } qw(wait finish)));

	$target->wait_for_catchup($standby);
	is($standby->safe_psql('postgres', q{SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'bulkload%'}),
		0, 'a standby runs no process of ours');
	like(($standby->psql($pair->name, $_))[2], qr/loads cannot run on a standby/, "and refuses $_") for @calls;

	$target->stop;
	$blocker->quit;
	$standby->promote;
	jobs_end_exact($pair, $standby);
};

subtest 'pg_upgrade' => sub {
	my $old = start_target(name => 'old', conf => $conf);
	my $new = start_target(name => 'new', conf => $conf);
	my ($pair, $blocker) = jobs_in_every_phase($old);

	$_->stop for $old, $new;
	$blocker->quit;
	unlike(upgrade_ok($old, $new, 'pg_upgrade works'), qr/job_recovered/, 'no job runs meanwhile');
	$new->start;
	jobs_end_exact($pair, $new);
};

done_testing();
