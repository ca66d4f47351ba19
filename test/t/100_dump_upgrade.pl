# History and drafts across pg_dump, pg_upgrade and the promotion of a standby.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;
use Bulkload::Trouble;

my $source = start_source();
my $target = start_target(conf => 'bulkload.checkpoint_size = 64kB');
my $other = start_target(name => 'other');
my $pair = gated_pair(
	$source, $target,
	gate_at => 2500,
	schema => 'CREATE TABLE done (id int PRIMARY KEY, v text);',
	source_sql => 'CREATE TABLE fresh (id int PRIMARY KEY, v text);' . rows_sql('done', 1, 10) . rows_sql('fresh', 1, 10),
	target_sql => 'ALTER TABLE done ADD CHECK (id <> 3)');
my $name = $pair->name;
my $history = q{
	SET search_path = '';
	SELECT job_id, state, rows_loaded, finished_at FROM bulkload.jobs WHERE state = 'complete';
	SELECT source, target, rows_loaded, rows_rejected FROM bulkload.tables WHERE job_id = 1;
	SELECT segment_id, state FROM bulkload.segments WHERE job_id = 1 ORDER BY 1;
	SELECT kind, message FROM bulkload.events WHERE job_id = 1 ORDER BY event_id;
	SELECT target, row_data FROM bulkload.rejects};

# A finished job of a role that the other cluster lacks, and a half-read one with a draft target.
$pair->on_target(
	q{CREATE ROLE ann SUPERUSER LOGIN;
	  CREATE USER MAPPING FOR PUBLIC SERVER old OPTIONS (user :'USER');
	  SET ROLE ann;
	  CALL bulkload_wait(bulkload_start('legacy.done', max_errors => 1))});
my $job = $pair->start('legacy.fresh, legacy.t', 'workers => 1');
await_gate($pair);
$pair->on_target("SELECT bulkload_pause($job)");
open_gates($pair);
my $failed = $pair->start('legacy.done', q{target => 'spare'}, q{filter => '1 / (id - 3) > 0'});
$pair->wait_for_state($failed, 'failed');
my $expected = $pair->on_target($history);

my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
command_ok([ 'pg_dump', '-Fc', '-f', $dump, $target->connstr($name) ], 'pg_dump works beside an unfinished job');

for my $case ([ $target, 'the same cluster' ], [ $other, 'a cluster without the owner', '--no-owner' ])
{
	my ($node, $where, @options) = @$case;

	$node->safe_psql('postgres', 'CREATE DATABASE restored');
	command_ok([ 'pg_restore', @options, '-d', $node->connstr('restored'), $dump ], "restored into $where");
	is($node->safe_psql('restored', $history), $expected, "$where: the history is kept");
	is( $node->safe_psql('restored', 'SELECT owner FROM bulkload.job'),
		$node == $target ? 'ann' : '',
		"$where: the job belongs to the role of that name, if any");
	is( $node->safe_psql(
			'restored', q{
			SELECT (SELECT count(*) FROM bulkload.jobs WHERE state <> 'complete'), (SELECT count(*) FROM t),
			       (SELECT count(*) FROM pg_namespace WHERE nspname ~ '^bulkload_draft'),
			       (SELECT count(*) FROM pg_tables WHERE tablename ~ '^job[0-9]|^fresh')}),
		'0|0|0|0',
		"$where: nothing of the unfinished job arrives");
	is( $node->safe_psql(
			'restored', q{CALL bulkload_wait(bulkload_start('legacy.fresh, legacy.t')); SELECT count(*) FROM t}),
		3000,
		"$where: a new load works");
	$node->safe_psql('postgres', 'DROP DATABASE restored');
}
$other->stop;

$target->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($target, 'base', has_streaming => 1);
$standby->start;
is($standby->safe_psql($name, $history), $expected, 'a standby shows the history');
$standby->promote;
resumes_ok($standby, 'promotion');
$standby->stop;

my $upgraded = start_target(name => 'upgraded');
$_->stop for $target, $upgraded;
upgrade_ok($target, $upgraded, 'pg_upgrade works with a paused job');
$upgraded->start;
is($upgraded->safe_psql($name, $history), $expected, 'pg_upgrade keeps the history');

resumes_ok($upgraded, 'pg_upgrade');
is( $upgraded->safe_psql(
		$name, q{SELECT count(*) FROM pg_depend WHERE deptype = 'e' AND objid IN ('fresh'::regtype, 'fresh[]'::regtype)}),
	0,
	'a published draft leaves the extension with its types');

# Schemas have other OIDs now.
my $drafts = q{SELECT count(*) FROM pg_namespace WHERE nspname ~ '^bulkload_draft'};
is($upgraded->safe_psql($name, $drafts), 1, 'the failed job still has its draft');
$upgraded->safe_psql($name, "SELECT bulkload_cancel($failed)");
ok($upgraded->poll_query_until($name, "SELECT ($drafts) = 0"), 'cancelling after pg_upgrade drops that draft');

done_testing();

sub resumes_ok
{
	my ($node, $after) = @_;
	my $rows = q{SELECT md5(string_agg(r::text, '' ORDER BY id, v)) FROM (TABLE t UNION ALL TABLE fresh) r};
	my ($status, undef, $messages) =
	  $node->psql($name, "SELECT bulkload_resume($job); CALL bulkload_wait($job, '150s')");

	is($status, 0, "the job resumes after $after") or return diag $messages;
	return is($node->safe_psql($name, $rows), $pair->on_source($rows), "the rows are right after $after");
}
