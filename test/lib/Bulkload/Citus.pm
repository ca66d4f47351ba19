package Bulkload::Citus;

# A source, and a Citus coordinator with two workers.

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Cluster;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

our @EXPORT = qw(citus_pair);

# With Citus's own recovery off, only the job can finish what a crash leaves prepared.
my $node_conf = <<~'CONF';
	citus.enable_statistics_collection = off
	citus.local_hostname = '127.0.0.1'
	citus.node_conninfo = 'sslmode=disable'
	citus.recover_2pc_interval = -1
	citus.shard_count = 4
	max_prepared_transactions = 100
	max_worker_processes = 16
	CONF

# Returns a gated_pair named "citus" whose target is the coordinator, and then the workers.
# Skips the whole test without Citus.
sub citus_pair
{
	my (%options) = @_;
	my $source = start_source(conf => 'wal_level = logical');

	plan skip_all => 'Citus is not installed'
	  unless $source->safe_psql('postgres', q{SELECT 1 FROM pg_available_extensions WHERE name = 'citus'});

	my @workers = map { start_source(name => "worker$_", conf => "$node_conf shared_preload_libraries = 'citus'") } 0, 1;
	my $target = start_target(conf => <<~"CONF");
		$node_conf
		shared_preload_libraries = 'citus, bulkload'
		bulkload.checkpoint_size = 128kB
		bulkload.max_attempts = 30
		bulkload.trusted_servers = 'old'
		CONF
	my $pair = gated_pair($source, $target, %options, name => 'citus', target_sql => 'CREATE EXTENSION citus');

	$pair->on_target("SELECT citus_set_coordinator_host('127.0.0.1', ${\ $target->port})");
	for my $worker (@workers)
	{
		$worker->safe_psql('postgres', 'CREATE DATABASE citus');
		$worker->safe_psql('citus', 'CREATE EXTENSION citus');
		$pair->on_target("SELECT citus_add_node('127.0.0.1', ${\ $worker->port})");
	}
	$pair->on_target(q{SELECT create_distributed_table('t', 'id')});
	note 'Citus ' . $pair->on_target(q{SELECT extversion FROM pg_extension WHERE extname = 'citus'});
	return ($pair, @workers);
}

1;
