# The pg_cron recipes of docs/modes.md, in both of pg_cron's ways to run a job.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $target = start_target();
plan skip_all => 'pg_cron is not installed'
  unless $target->safe_psql('postgres', q{SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_cron'});

my $pair = Bulkload::Pair->new(
	start_source(), $target,
	name => 'shop',
	schema => <<~'SQL',
		CREATE TABLE prices (id int PRIMARY KEY);
		CREATE TABLE orders (id int PRIMARY KEY);
		CREATE TABLE visits (id int PRIMARY KEY, day date DEFAULT current_date)
		SQL
	source_sql => q{CREATE TABLE erased (id int); INSERT INTO visits VALUES (0, '2000-01-01')},
	target_sql => 'CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1), (2), (3)');

$target->append_conf('postgresql.conf', <<~'CONF');
	shared_preload_libraries = 'bulkload, pg_cron'
	max_worker_processes = 16
	cron.database_name = 'shop'
	cron.host = '127.0.0.1'
	CONF
$target->restart;

my ($recipes) = slurp_file('docs/modes.md') =~ /^## Nightly.*?^```sql\n(.*?)^```/ms;
$pair->on_target($recipes);

# Each restart then stands for a night.
$pair->on_target(q{UPDATE cron.job SET schedule = '@reboot'});

sub night
{
	my ($id, $in_workers) = @_;

	$pair->on_source(join ';', map { "INSERT INTO $_ VALUES ($id)" } qw(prices orders visits erased));
	$pair->on_target('TRUNCATE cron.job_run_details');
	$target->append_conf('postgresql.conf', "cron.use_background_workers = $in_workers");
	$target->restart;
	$pair->wait_until(q{SELECT count(*) = 4 FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')});
	return $pair->on_target(
		q{SELECT jobname FROM cron.job JOIN cron.job_run_details USING (jobid) WHERE status = 'failed'});
}

is(night(1, 'off'), '', 'the recipes run over connections');
$pair->on_target('ALTER TABLE prices ADD CONSTRAINT few CHECK (id < 2)');
is(night(2, 'on'), 'prices', 'and in background workers, where a failed load fails its run');
$pair->on_target('ALTER TABLE prices DROP CONSTRAINT few');
is(night(3, 'on'), '', 'the next night resumes it');

$pair->same_rows_ok($_) for qw(prices orders);
is($pair->on_target('SELECT min(id), count(*) FROM visits'), '1|3', 'only recent visits are loaded');
is($pair->on_target('SELECT count(*) FROM customers'), 0, 'erased customers are gone');

done_testing();
