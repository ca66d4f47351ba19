# The pg_cron recipes of docs/modes.md, as an ordinary role, in both of pg_cron's ways to run a job.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Roles;
use Bulkload::Test;
use Bulkload::Trouble;

my $target = start_target();
plan skip_all => 'pg_cron is not installed'
  unless $target->safe_psql('postgres', q{SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_cron'});

my $pair = gated_pair(
	start_source(), $target,
	name => 'shop',
	rows => 10,
	gate_at => 5,
	schema => <<~'SQL',
		CREATE TABLE prices (id int PRIMARY KEY);
		CREATE TABLE orders (id int PRIMARY KEY);
		CREATE TABLE visits (id int PRIMARY KEY, day date DEFAULT current_date)
		SQL
	source_sql => q{CREATE TABLE erased (id int); INSERT INTO visits VALUES (0, '2000-01-01')},
	target_sql => <<~'SQL');
		CREATE TABLE customers AS SELECT generate_series(1, 4) AS id;
		ALTER TABLE customers ADD PRIMARY KEY (id);
		ALTER TABLE t DROP CONSTRAINT t_pkey;
		CREATE ROLE ann LOGIN;
		ALTER TABLE prices OWNER TO ann;
		GRANT SELECT, INSERT, UPDATE, DELETE ON orders, visits, customers, t, gates TO ann
		SQL
admit($pair, 'ann');

$target->append_conf('postgresql.conf', <<~'CONF');
	shared_preload_libraries = 'bulkload, pg_cron'
	max_worker_processes = 16
	cron.database_name = 'shop'
	cron.host = '127.0.0.1'
	CONF
$target->restart;

my ($setup, $recipes) = slurp_file('docs/modes.md') =~ /^## Nightly.*?^```sql\n(.*?)\n\n(.*?)^```/ms;
$pair->on_target("$setup\nGRANT USAGE ON SCHEMA cron TO ann");
as_role($pair, 'ann', $recipes);

# Each restart then stands for a night.
$pair->on_target(q{UPDATE cron.job SET schedule = '@reboot'});

sub begin_night
{
	my ($in_workers) = @_;

	$pair->on_target('TRUNCATE cron.job_run_details');
	$target->append_conf('postgresql.conf', "cron.use_background_workers = $in_workers");
	return $target->restart;
}

# Returns the runs that failed, as ann sees them.
sub end_night
{
	$pair->wait_until(
		q{SELECT count(*) = (SELECT count(*) FROM cron.job)
		  FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')});
	return as_role(
		$pair, 'ann',
		q{SELECT jobname, return_message FROM cron.job JOIN cron.job_run_details USING (jobid)
		  WHERE status = 'failed'});
}

sub night
{
	my ($id, $in_workers) = @_;

	$pair->on_source(join ';', map { "INSERT INTO $_ VALUES ($id)" } qw(prices orders visits erased));
	begin_night($in_workers);
	return end_night();
}

my $failure = qr/\Aprices\|ERROR: +job \d+ failed: .*"few"[^|]*\z/;

is(night(1, 'off'), '', 'the recipes run over connections');
$pair->on_target('ALTER TABLE prices ADD CONSTRAINT few CHECK (id < 2)');
like(night(2, 'off'), $failure, 'a failed load fails its run, with the cause');
like(night(3, 'on'), $failure, 'also in background workers');
$pair->on_target('ALTER TABLE prices DROP CONSTRAINT few');
is(night(4, 'on'), '', 'where the next night resumes it');

$pair->same_rows_ok($_) for qw(prices orders);
is($pair->on_target('SELECT min(id), count(*) FROM visits'), '1|4', 'only recent visits are loaded');
is($pair->on_target('SELECT count(*) FROM customers'), 0, 'erased customers are gone');
is($pair->on_target('SELECT DISTINCT owner::oid::regrole FROM bulkload.job'), 'ann', 'the jobs belong to that role');

# Were two runs of this to overlap, t would get its rows twice.
as_role($pair, 'ann', <<~'SQL');
	SELECT cron.unschedule(jobid) FROM cron.job;
	SELECT cron.schedule('slow', '@reboot', $$CALL bulkload_wait(bulkload_start('legacy.t', mode => 'append'))$$);
	SQL
for my $in_workers (qw(off on))
{
	$pair->on_target(q{TRUNCATE t, gates; INSERT INTO gates VALUES ('gate')});
	begin_night($in_workers);
	await_gate($pair);

	my $offset = -s $target->logfile;
	$target->append_conf('postgresql.conf', 'log_min_messages = notice');
	begin_night($in_workers);
	$target->wait_for_log(qr/NOTICE:  job \d+ is already running this load.*NOTICE:  job \d+: \[/s, $offset);
	is(
		$pair->on_target(q{SELECT status FROM cron.job_run_details ORDER BY runid DESC LIMIT 1}),
		'running', "workers $in_workers: a run waits for the load of the night before");
	open_gates($pair);
	is(end_night(), '', 'and succeeds with it');
	$pair->same_rows_ok('t', 'the rows are loaded once');
}

done_testing();
