# PostgreSQL as a source in its other guises: a hot standby, behind PgBouncer, and old.

use strict;
use warnings FATAL => 'all';

use IO::Socket::INET;
use IPC::Run ();
use List::Util qw(first);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

use Bulkload::Test;

my $tables = <<~'SQL';
	CREATE TABLE t (id serial PRIMARY KEY, at timestamptz, doc jsonb, filler text);
	INSERT INTO t (at, doc, filler)
	SELECT '2020-01-01Z'::timestamptz + i * interval '1 day', jsonb_build_array(i), repeat('x', 100)
	FROM generate_series(1, 3000) i;
	CREATE TABLE p (id int, filler text) PARTITION BY HASH (id);
	CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE INDEX ON p0 (id);
	INSERT INTO p SELECT id, filler FROM t;
	CREATE TABLE keyless AS TABLE p;
	CREATE VIEW v AS SELECT id, at FROM t;
	SQL
my $source = start_source();

# An installation without time zone files knows only GMT.
my $target = start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.trusted_servers = old\nTimeZone = GMT");

sub loads_all
{
	my ($pair, @arguments) = @_;
	my $job = $pair->load('legacy.*, legacy.v', q{mode => 'replace'}, 'workers => 2', @arguments);

	$pair->same_rows_ok($_) for qw(t p keyless v);
	is($pair->on_target("SELECT bool_and(matches) FROM bulkload_verify($job)"), 't', 'verify agrees');
	is($pair->on_target("SELECT sum(source_rows) FROM bulkload_validate($job)"), 12000, 'validate agrees');
	return $job;
}

# Rows change on the source after the job has begun to read them.
sub keeps_snapshot
{
	my ($pair, $change) = @_;
	my $job = $pair->start('legacy.t', q{mode => 'replace'}, 'workers => 2', q{max_rate => '50kB'});

	$pair->wait_until("SELECT rows_loaded > 0 FROM bulkload.jobs WHERE job_id = $job");
	$change->(q{UPDATE t SET filler = 'new', id = -id});
	$pair->on_target("SELECT bulkload_alter($job, max_rate => '0'); CALL bulkload_wait($job)");
	is($pair->on_target('SELECT count(*), min(id) FROM t'), '3000|1', 'all workers read under one snapshot');
	return;
}

subtest 'a hot standby' => sub {
	my $pair = Bulkload::Pair->new($source, $target, native => 1, source_sql => $tables);
	my $standby = PostgreSQL::Test::Cluster->new('standby');

	$source->backup('backup');
	$standby->init_from_backup($source, 'backup', has_streaming => 1);
	$standby->append_conf('postgresql.conf', 'hot_standby_feedback = on');
	$standby->start;
	$pair->on_target("ALTER SERVER old OPTIONS (SET port '@{[ $standby->port ]}')");

	loads_all($pair);
	loads_all($pair, q{transport => 'binary'});
	keeps_snapshot(
		$pair,
		sub {
			$pair->on_source(shift);
			$source->wait_for_catchup($standby, 'replay', $source->lsn('flush'));
		});
	$standby->stop;
};

subtest 'PgBouncer in transaction mode' => sub {
	my $program = first { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';
	plan skip_all => 'there is no pgbouncer' if !$program;

	my $pair = Bulkload::Pair->new($source, $target, native => 1, source_sql => $tables);
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my $port = PostgreSQL::Test::Cluster::get_free_port();
	my $user = $pair->on_source('SELECT current_user');
	my $pooled = "host=127.0.0.1 port=$port dbname=" . $pair->name;

	append_to_file("$directory/pgbouncer.ini", <<~"INI");
		[databases]
		* = host=127.0.0.1 port=@{[ $source->port ]} user=$user
		[pgbouncer]
		listen_addr = 127.0.0.1
		listen_port = $port
		unix_socket_dir =
		auth_type = any
		pool_mode = transaction
		default_pool_size = 3
		INI
	my $pooler = IPC::Run::start([ $program, "$directory/pgbouncer.ini" ], '>&', "$directory/log");
	for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default)
	{
		last if IO::Socket::INET->new("127.0.0.1:$port");
		sleep 0.1;
	}
	$pair->on_target("ALTER SERVER old OPTIONS (SET port '$port')");

	loads_all($pair);
	loads_all($pair, q{transport => 'text'}, q{per_table => '{"legacy.t": {"split": "key"}}'});
	keeps_snapshot($pair, sub { $pair->on_source(shift) });
	is( $source->safe_psql(
			$pair->name, q{SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name'},
			connstr => $pooled),
		0,
		'no setting is left behind in the pool');
	$pooler->kill_kill;
};

subtest 'PostgreSQL 12' => sub {
	my $path = other_postgres(12) or plan skip_all => 'there is no PostgreSQL 12';
	my $pair = Bulkload::Pair->new(start_source(name => 'old', install_path => $path), $target, source_sql => $tables);
	my $job = loads_all($pair);

	is( $pair->on_target(<<~"SQL"), "keyless|none|t\np|subpartitions|t\nt|key|t", 'auto does without page ranges');
		SELECT target, split, reason LIKE '%need PostgreSQL 14%' FROM bulkload.tables
		WHERE job_id = $job AND target <> 'v' ORDER BY target
		SQL
	like($pair->load_error('legacy.t', q{mode => 'replace'}, q{split => 'pages'}),
		qr/page ranges need PostgreSQL 14/, 'and refuses them');

	$pair->load('legacy.t', q{mode => 'replace'}, q{filter => 'id <= 50 AND regexp_like(filler, ''^x'')'});
	is($pair->on_target('SELECT count(*) FROM t'), 50, 'a function that it lacks is evaluated here');
	keeps_snapshot($pair, sub { $pair->on_source(shift) });
};

done_testing();
