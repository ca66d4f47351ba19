package Bulkload::Pair;

# A database on a source node and one of the same name on a target node, joined by the
# foreign server "old", with the source's public schema imported into "legacy".

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use PostgreSQL::Test::Utils;
use Test::More;

my $pairs_made = 0;

# Options, all optional:
#   name                    of the databases
#   schema                  SQL for both sides
#   source_sql, target_sql  SQL for one side, run after that
#   source_with, target_with  options of CREATE DATABASE
#   port                    where the target finds the source, for a relay or a pooler
#   native                  create the extension on the source too
sub new
{
	my ($class, $source, $target, %options) = @_;
	my $name = $options{name} // 'pair_' . ++$pairs_made;
	my $port = $options{port} // $source->port;
	my $self = bless { source => $source, target => $target, name => $name }, $class;

	for my $side (qw(source target))
	{
		my $with = $options{"${side}_with"} // '';
		my @sql = grep { defined } @options{ 'schema', "${side}_sql" };

		unshift @sql, 'CREATE EXTENSION bulkload' if $side eq 'source' && $options{native};
		$self->{$side}->safe_psql('postgres', qq{CREATE DATABASE "$name" TEMPLATE template0 $with});
		$self->{$side}->safe_psql($name, join "\n;\n", @sql) if @sql;
	}
	$self->on_target(<<~"SQL");
		CREATE EXTENSION IF NOT EXISTS postgres_fdw;
		CREATE EXTENSION IF NOT EXISTS bulkload;
		CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '$port', dbname '$name');
		CREATE USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (user :'USER');
		SQL
	$self->import_schema;
	return $self;
}

sub name   { my ($self) = @_; return $self->{name} }
sub source { my ($self) = @_; return $self->{source} }
sub target { my ($self) = @_; return $self->{target} }

# Both return the output of psql -At, and die on an error.
sub on_source
{
	my ($self, $sql) = @_;
	return $self->source->safe_psql($self->name, $sql, timeout => _timeout());
}

sub on_target
{
	my ($self, $sql) = @_;
	return $self->target->safe_psql($self->name, $sql, timeout => _timeout());
}

# Returns the messages of SQL that fails on the target, and '' if it succeeds.
sub error_of
{
	my ($self, $sql) = @_;
	my ($status, undef, $messages) = $self->target->psql($self->name, $sql, timeout => _timeout());
	return $status ? $messages : '';
}

# Makes "legacy" afresh, for use after DDL on the source.
sub import_schema
{
	my ($self) = @_;

	# A source's short timeouts are there to try bulkload, not postgres_fdw.
	$self->on_target(<<~'SQL');
		SET client_min_messages = warning;
		DROP SCHEMA IF EXISTS legacy CASCADE;
		CREATE SCHEMA legacy;
		ALTER SERVER old OPTIONS (ADD options '-c statement_timeout=0 -c idle_in_transaction_session_timeout=0');
		IMPORT FOREIGN SCHEMA public FROM SERVER old INTO legacy;
		ALTER SERVER old OPTIONS (DROP options);
		SQL
	return;
}

# Starts a job and returns its id: start('legacy.t', 'workers => 2', q{mode => 'replace'}).
sub start
{
	my ($self, @arguments) = @_;
	return $self->on_target('SELECT ' . _start_call(@arguments));
}

# Like start, but waits for the job, and dies if it fails.
sub load
{
	my ($self, @arguments) = @_;
	my $job = $self->start(@arguments);

	$self->on_target("CALL bulkload_wait($job)");
	return $job;
}

# Like load, but returns the error of the call or of the job, and '' if there is none.
sub load_error
{
	my ($self, @arguments) = @_;
	return $self->error_of('CALL bulkload_wait(' . _start_call(@arguments) . ')');
}

# Polls the target, also across a restart, until a query returns true. Dies on timeout.
sub wait_until
{
	my ($self, $query) = @_;

	$self->target->poll_query_until($self->name, $query) or croak "timed out waiting for: $query";
	return;
}

# Waits for a job to be in the given state. Dies if it ends in another.
sub wait_for_state
{
	my ($self, $job, $state) = @_;
	my $from = "FROM bulkload.jobs WHERE job_id = $job";

	$self->wait_until("SELECT state IN ('$state', 'complete', 'failed', 'cancelled') $from");
	my $other = $self->on_target("SELECT state, error $from AND state <> '$state'");
	croak "job $job is not $state: $other" if $other;
	return;
}

# One test: a table, or a subquery in parentheses, has the same rows on both sides.
sub same_rows_ok
{
	my ($self, $table, $test_name) = @_;
	my $digest = <<~"SQL";
		SET client_encoding = 'UTF8'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres';
		SET TimeZone = 'GMT'; SET extra_float_digits = 3; SET bytea_output = 'hex';
		SELECT count(*), sum(('x' || left(md5(convert_to(ROW(r.*)::text, 'UTF8')), 16))::bit(64)::bigint)
		FROM $table AS r
		SQL

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $self->same_output_ok($digest, $test_name // "$table has the source's rows");
}

# One test: some SQL prints the same on both sides.
sub same_output_ok
{
	my ($self, $sql, $test_name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($self->on_target($sql), $self->on_source($sql), $test_name);
}

# One test: amcheck and pg_visibility find nothing wrong with a table of the target, its
# partitions, TOAST and B-trees. Without a table, checks all that are the user's.
sub sound_ok
{
	my ($self, $table, $test_name) = @_;
	my (undef, $findings, $errors) = $self->target->psql(
		$self->name,
		slurp_file(__FILE__ =~ s/Pair\.pm$/soundness.sql/r),
		extra_params => [ '-v', 'table=' . ($table // '') ],
		timeout => _timeout());

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($findings . $errors, '', $test_name // ($table // 'every table') . ' is sound');
}

sub _start_call
{
	my ($source, @arguments) = @_;
	return 'bulkload_start(' . join(', ', "'" . $source =~ s/'/''/gr . "'", @arguments) . ')';
}

sub _timeout { return $PostgreSQL::Test::Utils::timeout_default }

1;
