# Following into Citus: random changes, gathered into batches, end exact.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Citus;
use Bulkload::Follow qw(await_caught_up);

my $seed = $ENV{SEED} // 1;
my @tables = qw(spread copied by_other);
my $schema = <<~'SQL';
	CREATE TABLE spread (k varchar, gone int, id int, n int, twice int GENERATED ALWAYS AS (2 * n) STORED, long text,
		PRIMARY KEY (k, id));
	ALTER TABLE spread DROP gone, ALTER long SET STORAGE EXTERNAL;
	CREATE TABLE copied (LIKE spread INCLUDING ALL);
	CREATE TABLE by_other (LIKE spread INCLUDING ALL, other serial);
	SQL
my ($pair, @workers) = citus_pair(source_sql => <<~"SQL");
	$schema
	ALTER TABLE copied REPLICA IDENTITY FULL;
	CREATE UNIQUE INDEX other ON by_other (other);
	ALTER TABLE by_other REPLICA IDENTITY USING INDEX other;
	SQL

$pair->on_target(<<~"SQL");
	$schema
	SELECT create_distributed_table('spread', 'k'), create_reference_table('copied'),
		create_distributed_table('by_other', 'k');
	SQL
my $job = $pair->start(join(',', map { "legacy.$_" } @tables), 'follow => true');
$pair->wait_for_state($job, 'following');

note "SEED=$seed";
srand $seed;

sub random_change
{
	my $table = $tables[ rand @tables ];
	my ($k, $id, $new) = ("'k" . int(rand 4) . "'", int rand 8, int rand 8);
	my $row = "k = $k AND id = $id";
	my $long = rand() < 0.1 ? q{repeat('x', 3000)} : 'NULL';
	my @changes = (
		("INSERT INTO $table (k, id, n, long) VALUES ($k, $id, 0, $long) ON CONFLICT DO NOTHING") x 3,
		("UPDATE $table SET n = n + 1 WHERE $row") x 3,
		"UPDATE $table SET id = $new WHERE $row AND NOT EXISTS (SELECT FROM $table WHERE k = $k AND id = $new)",
		"DELETE FROM $table WHERE $row");

	return rand() < 0.002 ? "TRUNCATE $table" : $changes[ rand @changes ];
}

sub caught_up_ok
{
	my ($test_name) = @_;

	await_caught_up($pair, $job);
	$pair->same_rows_ok("(SELECT * FROM $_ OFFSET 0)", "$test_name: $_") for @tables;
	return;
}

for my $round (1 .. 4)
{
	$pair->on_source(join ';', 'BEGIN', (map { random_change() } 1 .. 300), 'COMMIT');
	caught_up_ok("round $round");
}

my $log_start = -s $workers[0]->logfile;
$pair->on_source(<<~'SQL');
	INSERT INTO spread (k, id, n) SELECT i, i, 0 FROM generate_series(100, 40000) i;
	UPDATE spread SET n = 1 WHERE id >= 100;
	SQL
caught_up_ok('many rows');
cmp_ok(scalar(() = slurp_file($workers[0]->logfile, $log_start) =~ /LOG:/g), '<', 1000, 'they take few statements');

$pair->on_target('DELETE FROM spread WHERE id = 200');
$pair->on_source('UPDATE spread SET n = 2 WHERE id = 100; UPDATE spread SET n = 2 WHERE id BETWEEN 150 AND 250');
$pair->wait_for_state($job, 'failed');
like(
	$pair->on_target("SELECT error FROM bulkload.jobs WHERE job_id = $job"),
	qr/row to update is missing.*\(200, 200\)/s,
	'a missing row is named');
is($pair->on_target('SELECT id FROM spread WHERE n = 2 AND id >= 100'), 100, 'after all that came before it');
$pair->on_target("INSERT INTO spread (k, id) VALUES ('200', 200); SELECT bulkload_resume($job)");
caught_up_ok('mended');

done_testing();
