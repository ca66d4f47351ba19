package Bench::Schema;

# Steps on the target's schema that the methods share. Each takes a load (see Bench::Methods).

use v5.26;
use warnings;

use Exporter 'import';

use Bench::Shell;

our @EXPORT = qw(new_load table_names pg_dump_command create_bare_tables copy_schema create_server import_tables);

# Makes a database afresh on the target, and returns the load of a case into it.
sub new_load
{
	my ($options, $case, $database, $source_port) = @_;
	my $template = $case->{template} ? "TEMPLATE $case->{template} STRATEGY FILE_COPY" : '';

	query(
		uri($options->{target_port}, 'postgres'),
		"DROP DATABASE IF EXISTS $database WITH (FORCE)",
		"CREATE DATABASE $database $template");
	return {
		%$case,
		port => $source_port,
		source => uri($source_port, $case->{database}),
		target => uri($options->{target_port}, $database),
		streams => $options->{streams}
	};
}

sub table_names
{
	my ($load) = @_;
	return map { $_->{name} } @{ $load->{tables} };
}

sub pg_dump_command
{
	my ($load, @options) = @_;
	my @tables = $load->{whole} ? 'public.*' : table_names($load);

	return quoted('pg_dump', '-d', $load->{source}, @options, map { "--table=$_" } @tables);
}

sub create_bare_tables
{
	my ($load) = @_;
	my $constraints = join '', map { ", $_" } @{ $load->{constraints} // [] };

	return query(
		$load->{target},
		@{ $load->{types} // [] },
		map { "CREATE TABLE $_->{name} ($_->{columns}$constraints)" } @{ $load->{tables} });
}

# Applies pg_dump's output with these options.
sub copy_schema
{
	my ($load, @options) = @_;
	return run(pg_dump_command($load, @options) . ' | ' . psql_command($load->{target}) . ' -1 -f -');
}

sub create_server
{
	my ($load) = @_;

	return query($load->{target}, <<~"SQL");
		CREATE EXTENSION IF NOT EXISTS postgres_fdw;
		CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '$load->{port}', dbname '$load->{database}', fetch_size '10000');
		CREATE USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (user 'postgres');
		CREATE SCHEMA legacy;
		SQL
}

sub import_tables
{
	my ($load) = @_;
	my $limit = $load->{whole} ? '' : 'LIMIT TO (' . join(', ', table_names($load)) . ')';

	return query($load->{target}, "IMPORT FOREIGN SCHEMA public $limit FROM SERVER old INTO legacy");
}

1;
