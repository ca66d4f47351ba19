# The names that users' scripts rely on exist, are in the reference, and are used by other tests.
# The catalog keeps to the rules that dumps, publications and upgrades depend on.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $node = start_target();
$node->safe_psql('postgres', 'CREATE EXTENSION bulkload');

# Callers may pass arguments by position, so add to these lists only at the end.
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
	tables => 'job_id source target state step protocol transport split reason rows_loaded rows_rejected
		rows_inserted rows_updated rows_deleted bytes_read error',
	segments => 'job_id segment_id source target predicate state attempts checkpoint rows_loaded error',
	workers => 'pid role job_id target segment_id activity query rows_loaded heartbeat_at',
	events => 'event_id job_id at kind message detail',
	rejects => 'job_id target sqlstate message detail row_data',
	streams => 'job_id slot_name applied_lsn lag_bytes lag last_commit_at last_operation');
my $settings = 'alert_command alert_to checkpoint_size heartbeat_timeout history_retention max_attempts
	max_workers reconnect_timeout trusted_servers wal_alert_size';
my $kinds = 'job_complete job_failed job_paused job_resumed job_cancelled job_recovered job_following
	segment_failed table_failed table_skipped table_replanned retry source_away source_locked snapshot_lost
	publish_waiting worker_hung intervention_needed slot_left';
my %choices = (
	mode => 'copy replace append upsert delete merge',
	split => 'pages key partitions subpartitions none',
	transport => 'native binary text fdw',
	compression => 'none lz4 zstd');
my %values = (
	jobs => 'queued running following paused complete failed cancelled',
	tables => 'pending running complete failed skipped cancelled direct staged',
	segments => 'pending running complete failed',
	workers => 'leader worker applier');

my $reference = slurp_file('docs/reference.md');

# Without their comments, and with what pg_regress expects.
my $tests = join '',
  map { slurp_file($_) =~ s/^\s*(#|--).*//mgr } grep { !/101_interface/ } glob 'test/t/*.pl expected/*.out';

sub rows_of { my ($query) = @_; return split /\n/, $node->safe_psql('postgres', $query) }

sub section
{
	my ($heading) = @_;
	return ($reference =~ /^\#+ \Q$heading\E\n(.*?)(?=^\#|\z)/ms)[0];
}

# One test: a text matches the pattern with each of the names in the place of NAME.
sub has_each_ok
{
	my ($text, $pattern, $names, $test_name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(
		join(' ', grep { my $wanted = $pattern =~ s/NAME/$_/gr; $text !~ /$wanted/ } split ' ', $names),
		'', $test_name);
}

sub are_names_ok
{
	my ($query, $names, $test_name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(join(' ', rows_of($query)), join(' ', split ' ', $names), $test_name);
}

are_names_ok(
	q{SELECT substr(proname, 10) FROM pg_proc
	  WHERE proname ~ '^bulkload_' AND obj_description(oid) !~ '^Internal' ORDER BY 1},
	join(' ', sort keys %arguments), 'the functions');
for my $name (sort keys %arguments)
{
	my ($entry) =
	  $name eq 'start' ? section('bulkload_start') : section('Other calls') =~ /^(\| `[A-Z ]*bulkload_$name\(.*)/m;

	are_names_ok("SELECT unnest(proargnames) FROM pg_proc WHERE proname = 'bulkload_$name'", $arguments{$name},
		"bulkload_$name");
	has_each_ok($entry, '[`( ]NAME\b', $arguments{$name}, '... is documented');
	has_each_ok($tests, 'bulkload_NAME\(', $name, '... and tested');
}
has_each_ok($tests, '\bNAME =>', $arguments{start} =~ s/^source//r, 'each argument of bulkload_start is tested');
has_each_ok($tests, 'bulkload_alter\([^)]*\bNAME =>', $arguments{alter} =~ s/^job_id//r, 'and each of bulkload_alter');
has_each_ok($tests, q{bulkload_NAME\([^;\n]*, (timeout => )?'\d}, 'wait finish', 'and both timeouts');
for my $name (sort keys %choices)
{
	has_each_ok($reference, '`NAME`', $choices{$name}, "each $name is documented");
	has_each_ok($tests, "$name => 'NAME'|qw\\([^)]*\\bNAME\\b", $choices{$name}, '... and tested');
}

are_names_ok(
	q{SELECT relname FROM pg_class WHERE relnamespace = 'bulkload'::regnamespace AND relkind IN ('r', 'v')
	  AND obj_description(oid) !~ '^Internal' ORDER BY 1},
	join(' ', sort keys %columns), 'the views');
for my $name (sort keys %columns)
{
	my $selected = join ' ', slurp_file('test/t/113_views.pl') =~ /SELECT([^;]*?)FROM bulkload\.$name\b/g;

	are_names_ok(
		"SELECT attname FROM pg_attribute WHERE attrelid = 'bulkload.$name'::regclass ORDER BY attnum",
		$columns{$name}, "bulkload.$name");
	has_each_ok(section("bulkload.$name"), '`NAME`', $columns{$name} . ' ' . ($values{$name} // ''),
		'... is documented');
	has_each_ok($selected, '\bNAME\b', $columns{$name}, '... and 113_views.pl reads each column');
	has_each_ok($tests, '\bNAME\b', $values{$name}, '... and each value is tested') if $values{$name};
}

has_each_ok(section('bulkload.events'), '`NAME`', $kinds, 'each kind of event is documented');
has_each_ok($tests, '\bNAME\b', $kinds, '... and tested');

are_names_ok(q{SELECT substr(name, 10) FROM pg_settings WHERE name ~ '^bulkload\.' ORDER BY 1}, $settings,
	'the settings');
has_each_ok(section('Settings'), '\| `bulkload\.NAME`', $settings, '... are documented');
has_each_ok($tests, '\bNAME\b[^\n]{0,4}(=|,)', $settings, '... and tested');
for (section('Settings') =~ /^\| (`bulkload.*?\|.*?) \|/mg)
{
	my ($name, $default) = /`(.*?)` \| (?:`(.*)`|empty)/;
	is($node->safe_psql('postgres', "SHOW $name"), $default // '', "$name has its documented default");
}

# Row types and serial columns' sequences come with their tables.
are_names_ok(
	q{SELECT o.identity
	  FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid, pg_identify_object(d.classid, d.objid, 0) o
	  WHERE d.deptype = 'e' AND e.extname = 'bulkload' AND o.type <> 'sequence'
	    AND NOT EXISTS (SELECT FROM pg_type WHERE (tableoid, oid) = (d.classid, d.objid) AND typcategory IN ('A', 'C'))
	    AND obj_description(d.objid, d.classid::regclass::name) IS NULL},
	'', 'every object has a comment');

my $ours = q{SELECT relname FROM pg_class c WHERE relnamespace = 'bulkload'::regnamespace};
are_names_ok(
	"$ours AND relkind = 'r' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)",
	'', 'every table has a primary key');
are_names_ok(
	"$ours AND relkind = 'r' AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'guard')",
	'', 'and is guarded');
are_names_ok(
	"$ours AND relkind IN ('r', 'S') AND oid NOT IN (SELECT unnest(extconfig) FROM pg_extension) ORDER BY 1",
	'extent snapshot stream work_table', 'a dump leaves out only what a restore could not use');
are_names_ok(
	"$ours AND relkind = 'v' AND relacl::text ~ '[{,]=' AND reloptions IS DISTINCT FROM '{security_barrier=true}'",
	'', 'every view that is open to all is a security barrier');

done_testing();
