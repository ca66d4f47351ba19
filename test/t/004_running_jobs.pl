# Jobs under way: one snapshot of a busy source, live views, and a shared pool of workers.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $source = start_source();
my $target = start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.trusted_servers = old");
my %tables = (
	schema => <<~'SQL',
		CREATE TABLE account (id int PRIMARY KEY, balance int, filler char(50) DEFAULT '');
		CREATE TABLE history (id int, amount int);
		SQL
	source_sql => 'INSERT INTO account SELECT generate_series(1, 20000), 0');
my $pair = Bulkload::Pair->new($source, $target, %tables, native => 1);

# Updates move rows from page to page, and each changes both tables alike.
my $writer = $source->background_psql($pair->name);
$pair->on_source('CREATE TABLE stop ()');
$writer->query_until(qr/writing/, <<~'SQL' . "\n");
	\echo writing
	DO $$ BEGIN
		WHILE NOT EXISTS (SELECT FROM stop) LOOP
			WITH first AS (SELECT (random() * 20000)::int AS id),
				changed AS (UPDATE account SET balance = balance + 1
							WHERE id BETWEEN (TABLE first) AND (TABLE first) + 20 RETURNING id)
			INSERT INTO history SELECT id, 1 FROM changed;
			COMMIT;
			PERFORM pg_sleep(0.002);
		END LOOP;
	END $$;
	SQL
for my $transport (qw(binary native))
{
	$pair->load('legacy.*', q{mode => 'replace'}, 'workers => 3', q{max_rate => '3MB'}, "transport => '$transport'");
	is($pair->on_target(<<~'SQL'), '20000|t|t', "a busy source arrives as one snapshot by $transport");
		SELECT count(*), bool_and(balance = coalesce(amount, 0)), sum(balance) > 0
		FROM account LEFT JOIN (SELECT id, sum(amount) AS amount FROM history GROUP BY id) h USING (id)
		SQL
}
$pair->on_source('INSERT INTO stop DEFAULT VALUES');
$writer->quit;

my $job = $pair->start('legacy.account', q{target => 'watched'}, 'workers => 2', q{max_rate => '50kB'});
$pair->wait_until(<<~"SQL");
	SELECT state = 'running' AND phase = 'reading' AND percent BETWEEN 0.1 AND 99 AND progress ~ '^\\[#*\\.+\\]\$'
		AND rows_loaded > 0 AND rows_per_sec > 0 AND eta > '0' AND started_at < now() AND finished_at IS NULL
	FROM bulkload.jobs WHERE job_id = $job
	SQL
pass('bulkload.jobs shows progress');
$pair->wait_until(<<~"SQL");
	SELECT count(*) = 2 FROM bulkload.workers w
	JOIN bulkload.segments s USING (job_id, segment_id, target) JOIN pg_stat_activity a USING (pid)
	WHERE job_id = $job AND role = 'worker' AND w.rows_loaded > 0 AND heartbeat_at IS NOT NULL
		AND s.state = 'running' AND a.backend_type = 'bulkload worker'
		AND a.application_name = 'bulkload worker for job $job'
	SQL
pass('each worker shows, with its segment and count, also in pg_stat_activity');
is($pair->on_source("SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^bulkload job $job (leader|worker)'"),
	3, 'the source can tell them too');
is($pair->on_target(q{SELECT to_regclass('watched')}), '', 'the target is not there yet');
like(
	(run_command([ 'pg_dump', '--schema-only', $target->connstr($pair->name) ]))[0],
	qr/\A(?!.*(watched|bulkload_(draft|work))).*CREATE TABLE public.account/s,
	'nor in a dump');
like(
	$pair->error_of("CALL bulkload_wait($job, '1.5s')"),
	qr/NOTICE:  job $job: .*\[[#.]+\].*timed out waiting/s,
	'bulkload_wait() shows progress until its time is up');
$pair->on_target("SELECT bulkload_cancel($job)");
$pair->wait_until('SELECT count(*) = 0 FROM bulkload.workers');
$pair->wait_until(q{SELECT count(*) = 0 FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'bulkload\_%'});
pass('cancelling frees the workers and drops the work tables');

# Of the eight slots, six are left: two greedy jobs get a leader and two workers each.
my $other = Bulkload::Pair->new($source, $target, %tables);
my @greedy = ('workers => 8', q{max_rate => '100kB'});
my $workers = q{SELECT count(*) FROM bulkload.workers WHERE role = 'worker'};

$job = $pair->start('legacy.account', q{target => 'greedy'}, @greedy);
$pair->wait_until("SELECT ($workers) >= 4");
my $other_job = $other->start('legacy.account', @greedy);
$_->wait_until("SELECT ($workers) = 2") for $other, $pair;
pass('a job gives up workers to one in another database');

my @jobs = map { [ $_, $_->start('legacy.account', q{target => 'more_' || txid_current()}) ] } ($pair, $other) x 3;
$pair->on_target("SELECT bulkload_alter($job, max_rate => '0')");
$other->on_target("SELECT bulkload_alter($other_job, max_rate => '0')");
for (@jobs, [ $pair, $job ], [ $other, $other_job ])
{
	my ($own, $id) = @$_;

	is($own->on_target("CALL bulkload_wait($id); SELECT matches FROM bulkload_verify($id)"),
		't', 'more jobs than slots all finish');
}

done_testing();
