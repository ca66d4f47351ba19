package Bulkload::Test;

# Servers for the TAP tests. Bulkload::Pair has the calls that work on their databases.
#
#   my $pair = Bulkload::Pair->new(start_source(), start_target(),
#       schema => 'CREATE TABLE t (id int PRIMARY KEY)',
#       source_sql => 'INSERT INTO t SELECT generate_series(1, 1000)');
#   $pair->load('legacy.t', 'workers => 2');
#   $pair->same_rows_ok('t');
#   $pair->sound_ok('t');

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Cluster;

use Bulkload::Pair;

our @EXPORT = qw(start_source start_target other_postgres require_passwords toast_methods);

# Both return a running PostgreSQL::Test::Cluster, with checksums and ready for a standby.
# Options: name, conf (lines for postgresql.conf), install_path (another PostgreSQL).
sub start_source
{
	my (%options) = @_;
	return _start_node('', name => 'source', %options);
}

sub start_target
{
	my (%options) = @_;
	return _start_node('bulkload', name => 'target', %options);
}

# The install_path of that major version, or undef if there is none. Write the number in
# the call itself: "make test" looks for it there. From 15 on, it has bulkload installed.
sub other_postgres
{
	my ($major) = @_;
	return $ENV{"INSTALL_PATH_$major"};
}

# Makes a node ask for a password over TCP, as it must to serve a role that is no superuser.
sub require_passwords
{
	my ($node) = @_;

	unlink $node->data_dir . '/pg_hba.conf';
	$node->append_conf('pg_hba.conf', "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256");
	$node->restart;
	return;
}

# The ways in which a node can compress a column: pglz, and lz4 if it was built with that.
sub toast_methods
{
	my ($node) = @_;
	return split /\n/,
	  $node->safe_psql('postgres', q{SELECT unnest(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'});
}

sub _start_node
{
	my ($preload, %options) = @_;
	my $node = PostgreSQL::Test::Cluster->new($options{name}, install_path => $options{install_path});

	$node->init(allows_streaming => 1, extra => [ '--data-checksums', '--encoding=UTF8' ]);

	# allows_streaming shrinks the server and logs hints; put the defaults back.
	$node->append_conf('postgresql.conf', <<~"CONF");
		listen_addresses = '127.0.0.1'
		shared_preload_libraries = '$preload'
		shared_buffers = 128MB
		max_connections = 100
		max_wal_size = 1GB
		wal_log_hints = off
		CONF
	$node->append_conf('postgresql.conf', $options{conf}) if $options{conf};
	$node->start;
	return $node;
}

1;
