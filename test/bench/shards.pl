# Loads into two shards: Citus beside COPY pipes, foreign partitions beside INSERT ... SELECT.
# It needs servers of its own, so it runs as a test does:
#   SCALE=1 RUNS=3 make test TESTS=test/bench/shards.pl

use v5.26;
use warnings;

use lib 'test/bench';

use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

use Bench::Report qw(median);
use Bench::Shell qw(psql_command run_all);
use Bulkload::Test;

my $rows = int(2e6 * ($ENV{SCALE} // 1));
my $runs = $ENV{RUNS} // 3;
my $streams = $ENV{STREAMS} // 2;
my $columns = '(id bigint NOT NULL, customer int, total numeric(12,2), note text)';
my $conf = "fsync = on\nlog_statement = none\nautovacuum = off\nmax_wal_size = 8GB\nmax_worker_processes = 16\n";

my $source = start_source(conf => $conf);
my $has_citus = $source->safe_psql('postgres', q{SELECT 1 FROM pg_available_extensions WHERE name = 'citus'});

$conf .= <<~'CONF' if $has_citus;
	shared_preload_libraries = 'citus, bulkload'
	citus.enable_statistics_collection = off
	citus.local_hostname = '127.0.0.1'
	citus.node_conninfo = 'sslmode=disable'
	max_prepared_transactions = 100
	CONF
my $target = start_target(conf => $conf);
my @shards = map { start_source(name => "shard$_", conf => $conf) } 0, 1;
my $pair = Bulkload::Pair->new($source, $target, name => 'bench', source_sql => <<~"SQL");
	CREATE TABLE orders $columns;
	INSERT INTO orders SELECT i, i % 100000, i % 1000000 / 100.0, md5(i::text) FROM generate_series(1, $rows) i;
	VACUUM (FREEZE, ANALYZE) orders;
	SQL

$_->safe_psql('postgres', 'CREATE DATABASE bench') for @shards;
$pair->on_target(q{ALTER SERVER old OPTIONS (fetch_size '10000')});

sub on_target
{
	my ($sql) = @_;
	return psql_command($target->connstr('bench'), $sql);
}

# Each method is a list of command lines, which run at once.
sub compare
{
	my ($table, %methods) = @_;
	my %seconds;

	$methods{bulkload} =
	  [ on_target("CALL bulkload_wait(bulkload_start('legacy.orders', target => '$table', workers => $streams))") ];
	for my $method (map { sort keys %methods } 1 .. $runs)
	{
		$pair->on_target("TRUNCATE $table");
		my $start = clock_gettime(CLOCK_MONOTONIC);
		run_all($streams, @{ $methods{$method} });
		push @{ $seconds{$method} }, clock_gettime(CLOCK_MONOTONIC) - $start;
		is($pair->on_target("SELECT count(*) FROM $table"), $rows, "$method loads $table");
	}
	diag sprintf '%-12s %-14s %8.2f s', $table, $_, median(@{ $seconds{$_} }) for sort keys %seconds;
	return;
}

$pair->on_target("CREATE TABLE partitioned $columns PARTITION BY HASH (id)");
for my $i (0, 1)
{
	$shards[$i]->safe_psql('bench', "CREATE TABLE part$i $columns");
	$pair->on_target(<<~"SQL");
		CREATE SERVER shard$i FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '${\ $shards[$i]->port}', dbname 'bench', batch_size '1000');
		CREATE USER MAPPING FOR CURRENT_USER SERVER shard$i OPTIONS (user :'USER');
		CREATE FOREIGN TABLE part$i PARTITION OF partitioned FOR VALUES WITH (MODULUS 2, REMAINDER $i) SERVER shard$i;
		SQL
}
compare('partitioned', insert_select => [ on_target('INSERT INTO partitioned TABLE legacy.orders') ]);

SKIP:
{
	skip 'Citus is not installed', 1 unless $has_citus;
	$_->safe_psql('bench', 'CREATE EXTENSION citus') for $target, @shards;
	$pair->on_target("SELECT citus_add_node('127.0.0.1', ${\ $_->port})") for @shards;
	$pair->on_target("CREATE TABLE distributed $columns; SELECT create_distributed_table('distributed', 'id')");

	my $pipe = sub {
		my $share = "SELECT * FROM orders WHERE id % $streams = $_[0]";
		return psql_command($source->connstr('bench'), "COPY ($share) TO STDOUT (FORMAT binary)") . ' | '
		  . on_target('COPY distributed FROM STDIN (FORMAT binary)');
	};
	compare('distributed', pipes => [ map { $pipe->($_) } 0 .. $streams - 1 ]);
}

done_testing();
