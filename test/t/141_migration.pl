# Follows docs/migration.md word for word, while an application writes to the source.

use strict;
use warnings FATAL => 'all';

use IPC::Run qw(run start);
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Manual;
use Bulkload::Test;

my %nodes = (db1 => start_source(), db2 => start_target());
my ($db1, $db2) = @nodes{qw(db1 db2)};

$db1->safe_psql('postgres', 'CREATE ROLE shop_owner LOGIN; CREATE DATABASE shop OWNER shop_owner');
$db1->safe_psql('shop', <<~'SQL');
	SET ROLE shop_owner;
	CREATE TYPE status AS ENUM ('open', 'paid');
	CREATE TABLE customers (id serial PRIMARY KEY, name text UNIQUE, orders int DEFAULT 0);
	CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customers,
		status status DEFAULT 'open', net numeric, gross numeric GENERATED ALWAYS AS (net * 1.2) STORED)
		PARTITION BY HASH (id);
	CREATE TABLE even PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE odd PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE INDEX ON orders (customer);
	CREATE VIEW open_orders AS SELECT * FROM orders WHERE status = 'open';
	CREATE MATERIALIZED VIEW turnover AS SELECT sum(net) FROM orders;
	CREATE FUNCTION count_order() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN UPDATE customers SET orders = orders + 1 WHERE id = NEW.customer; RETURN NULL; END';
	CREATE TRIGGER counted AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION count_order();
	INSERT INTO customers (name) SELECT 'customer ' || i FROM generate_series(1, 100) i;
	INSERT INTO orders (customer, net) SELECT 1 + i % 100, i FROM generate_series(1, 2000) i;
	SQL
require_passwords($db1);

my $script = PostgreSQL::Test::Utils::tempdir . '/application.sql';
append_to_file($script, <<~'SQL');
	\set customer random(1, 100)
	\set order random(1, 2000)
	BEGIN;
	INSERT INTO customers (name) VALUES (gen_random_uuid());
	INSERT INTO orders (customer, net) VALUES (:customer, :order);
	UPDATE orders SET status = 'paid' WHERE id = :order;
	DELETE FROM orders WHERE id = :order + 1;
	COMMIT;
	SQL

# Runs the examples in one step of the guide, and returns the output of their SQL.
sub take_step
{
	my ($number, $node) = @_;
	my @examples = grep { $_->{heading} =~ /^$number\./ } examples('docs/migration.md', 'sql', 'sh');
	my $output = '';

	ok(@examples, "the guide has a step $number");
	for my $example (@examples)
	{
		my $code = $example->{code};

		$code =~ s/-h (\w+)/-h ${\ $nodes{$1}->host} -p ${\ $nodes{$1}->port}/g;
		$code =~ s/host '(\w+)'/host '127.0.0.1', port '${\ $nodes{$1}->port}'/g;
		if ($example->{language} eq 'sh')
		{
			command_ok([ 'bash', '-e', '-o', 'pipefail', '-c', $code ], "$example->{name} runs");
			next;
		}
		my ($status, $rows, $messages) = $node->psql('shop', $code, timeout => $PostgreSQL::Test::Utils::timeout_default);
		ok($status == 0 && $messages !~ /WARNING/, "$example->{name} runs") or diag $messages;
		$output .= "$rows\n";
	}
	return $output;
}

# The application's objects and rows, and the positions of its sequences.
sub contents
{
	my ($node) = @_;

	run([ 'pg_dump', '--schema=public', '--exclude-table-data=turnover', $node->connstr('shop') ], '>', \my $dump)
	  or die "pg_dump failed\n";
	return [ sort grep { !/^(--|\\(un)?restrict|REFRESH|$)/ } split /\n/, $dump ];
}

take_step(1, $db1);
$db1->restart;

my $application = start([ qw(pgbench --no-vacuum --time=3600 --rate=200 --file), $script, $db1->connstr('shop') . ' user=shop_owner' ]);
END { local $? = 0; $application->kill_kill if $application }

take_step(2);
take_step(3, $db2);

my $next = $db1->safe_psql('shop', 'SELECT max(id) + 50 FROM customers');
ok($db2->poll_query_until('shop', "SELECT max(id) >= $next FROM customers"), "the target follows the application's writes");

$application->kill_kill;
undef $application;
$db1->poll_query_until('postgres', q{SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = 'shop_owner'});

is_deeply(
	[ sort map { join '|', (split /\|/)[ 0, 3 ] } grep { $_ } split /\n/, take_step(4, $db2) ],
	[ 'customers|t', 'orders|t' ],
	'bulkload_verify finds that the tables match');
is_deeply(contents($db2), contents($db1), 'so does pg_dump, sequences included');
is($db1->safe_psql('shop', 'SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication'),
	'', 'the source keeps no slot and no publication');
command_ok([ qw(pgbench --no-vacuum --transactions=20 --file), $script, $db2->connstr('shop') . ' user=shop_owner' ],
	'the application works on the target');

done_testing();
