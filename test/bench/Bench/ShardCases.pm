package Bench::ShardCases;

# Targets whose rows are on two more servers. Each function takes the options and plain
# cases, and returns them with a step that spreads their tables by the first column.

use v5.26;
use warnings;

use Exporter 'import';

use Bench::Shell;

our @EXPORT = qw(citus_cases partition_cases);

sub citus_cases
{
	my ($options, @cases) = @_;

	if (!query(uri($options->{target_port}, 'postgres'), q{SELECT 1 FROM pg_settings WHERE name = 'citus.version'}))
	{
		say STDERR '== Citus is not installed; skipping its cases';
		return;
	}
	return _spread($options, 'Citus', \&_distribute, @cases);
}

sub partition_cases
{
	my ($options, @cases) = @_;
	return _spread($options, 'foreign partitions', \&_partition, @cases);
}

sub _spread
{
	my ($options, $kind, $step, @cases) = @_;
	my @ports = @{ $options->{shard_ports} };
	my $spread = sub {
		my ($load) = @_;
		my ($table) = @{ $load->{tables} };

		query(uri($_, 'postgres'), 'DROP DATABASE IF EXISTS bench WITH (FORCE)', 'CREATE DATABASE bench') for @ports;
		return $step->($load, $table, $table->{columns} =~ /(\w+)/, @ports);
	};

	return map { +{ %$_, name => "$_->{name}, $kind", spread => $spread, shards => [ map { uri($_, 'bench') } @ports ] } }
	  @cases;
}

sub _distribute
{
	my ($load, $table, $column, @ports) = @_;

	query($_, 'CREATE EXTENSION citus') for $load->{target}, @{ $load->{shards} };
	return query(
		$load->{target},
		(map { "SELECT citus_add_node('127.0.0.1', $_)" } @ports),
		"SELECT create_distributed_table('$table->{name}', '$column')");
}

sub _partition
{
	my ($load, $table, $column, @ports) = @_;
	my $create = "CREATE TABLE $table->{name} ($table->{columns})";

	query($_, $create) for @{ $load->{shards} };
	query($load->{target}, 'CREATE EXTENSION postgres_fdw', "DROP TABLE $table->{name}", "$create PARTITION BY HASH ($column)");
	return query($load->{target}, map { <<~"SQL" } keys @ports);
		CREATE SERVER shard$_ FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '$ports[$_]', dbname 'bench', batch_size '1000', fetch_size '10000');
		CREATE USER MAPPING FOR CURRENT_USER SERVER shard$_ OPTIONS (user 'postgres');
		CREATE FOREIGN TABLE part$_ PARTITION OF $table->{name} FOR VALUES WITH (MODULUS ${\ scalar @ports}, REMAINDER $_)
			SERVER shard$_ OPTIONS (table_name '$table->{name}');
		SQL
}

1;
