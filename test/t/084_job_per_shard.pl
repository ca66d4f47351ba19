# The examples of docs/scaling-out.md that need no Citus, as they are written.

use strict;
use warnings FATAL => 'all';

use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Manual;
use Bulkload::Test;

my ($export, $start) = map { $_->{code} } grep { $_->{heading} eq 'One job per shard' } examples('docs/scaling-out.md', 'sql');
my ($upsert) = map { $_->{code} } grep { $_->{heading} eq 'Foreign tables' } examples('docs/scaling-out.md', 'sql');
my $columns = '(id int, customer_id int)';

my $source = start_source();
my @shards = map { start_target(name => "shard$_") } 0, 1;
my @pairs = (
	Bulkload::Pair->new(
		$source, $shards[0],
		name => 'shop',
		schema => "CREATE TABLE orders $columns",
		source_sql => 'INSERT INTO orders SELECT i, i * 1000 - 1 FROM generate_series(1, 2000) i'),
	Bulkload::Pair->new($source, $shards[1], name => 'other', schema => "CREATE TABLE orders $columns"));

$pairs[1]->on_target(q{ALTER SERVER old OPTIONS (SET dbname 'shop')});

my ($input, $snapshot) = ($export, '');
my $exporter = IPC::Run::start([ 'psql', '-XAtq', $source->connstr('shop') ],
	\$input, \$snapshot, IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
$exporter->pump until $snapshot =~ s/\n//;

for my $i (0, 1)
{
	my ($from, $to) = ($i * 1_000_000, ($i + 1) * 1_000_000);
	my $call = $start =~ s/(?<=snapshot => ')[^']*/$snapshot/r =~ s/>= \d+/>= $from/r =~ s/< \d+/< $to/r;

	# Rows move from one share to the other between the jobs.
	$pairs[0]->on_source('UPDATE orders SET customer_id = 1999999 - customer_id WHERE id % 3 = ' . $i);
	$pairs[$i]->wait_for_state($pairs[$i]->on_target($call), 'complete');
	is( $pairs[$i]->on_target('SELECT count(*), min(id), max(id) FROM orders WHERE customer_id = id * 1000 - 1'),
		join('|', 1000, $i * 1000 + 1, $i * 1000 + 1000),
		"shard $i has its share, as of the snapshot");
}
$exporter->finish;

$pairs[0]->on_target(<<~"SQL");
	CREATE SERVER shard1 FOREIGN DATA WRAPPER postgres_fdw
		OPTIONS (host '127.0.0.1', port '${\ $shards[1]->port}', dbname 'other');
	CREATE USER MAPPING FOR CURRENT_USER SERVER shard1 OPTIONS (user :'USER');
	DROP TABLE orders;
	CREATE FOREIGN TABLE orders $columns SERVER shard1;
	$upsert
	SQL
$pairs[0]->same_rows_ok('orders', 'the upsert into a foreign table');

done_testing();
