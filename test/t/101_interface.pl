# The names that users' scripts rely on exist, and every SQL object has a comment.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $node = start_target();
$node->safe_psql('postgres', 'CREATE EXTENSION bulkload');

my %arguments = (
	start => 'source target target_schema exclude mode workers split split_columns boundaries partitions
		segment_rows filter max_rows key merge_clauses incremental max_errors max_rate transport
		compression snapshot follow publication per_table restart',
	wait => 'job_id timeout',
	finish => 'job_id timeout',
	pause => 'job_id',
	resume => 'job_id',
	cancel => 'job_id',
	skip => 'job_id target',
	alter => 'job_id workers max_rate max_errors',
	validate => 'job_id segment_id predicate source_rows',
	verify => 'job_id target source_rows target_rows matches detail');
my %columns = (
	jobs => 'job_id state phase mode progress percent rows_loaded rows_per_sec eta consistency
		started_at finished_at error',
	tables => 'job_id source target state protocol transport split reason rows_loaded rows_rejected
		rows_inserted rows_updated rows_deleted error',
	segments => 'job_id segment_id source target predicate state attempts checkpoint rows_loaded error',
	workers => 'pid role job_id target segment_id activity query rows_loaded heartbeat_at',
	events => 'event_id job_id at kind message detail',
	rejects => 'job_id target sqlstate message row_data',
	streams => 'job_id slot_name applied_lsn lag_bytes lag last_commit_at last_operation');
my $settings = 'max_workers heartbeat_timeout max_attempts reconnect_timeout checkpoint_size
	alert_command alert_to trusted_servers history_retention';

sub has_names_ok
{
	my ($names, $query, $test_name) = @_;
	my %found = map { $_ => 1 } split /\n/, $node->safe_psql('postgres', $query);

	return is(join(' ', grep { !$found{$_} } split ' ', $names), '', $test_name);
}

has_names_ok($arguments{$_}, "SELECT unnest(proargnames) FROM pg_proc WHERE proname = 'bulkload_$_'", "bulkload_$_")
  for sort keys %arguments;
has_names_ok($columns{$_}, "SELECT attname FROM pg_attribute WHERE attrelid = 'bulkload.$_'::regclass", "bulkload.$_")
  for sort keys %columns;
has_names_ok($settings, q{SELECT substring(name FROM '^bulkload\.(.*)') FROM pg_settings}, 'the settings');

# Row types and serial columns' sequences come with their tables.
is( $node->safe_psql(
		'postgres', q{
		SELECT o.identity
		FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid, pg_identify_object(d.classid, d.objid, 0) o
		WHERE d.deptype = 'e' AND e.extname = 'bulkload' AND o.type NOT IN ('type', 'sequence')
		  AND obj_description(d.objid, d.classid::regclass::name) IS NULL}),
	'',
	'every object has a comment');

done_testing();
