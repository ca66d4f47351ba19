# The transport "native": when it is chosen, what the source gives away, and how.

use strict;
use warnings FATAL => 'all';

use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $source = start_source(conf => 'shared_buffers = 16MB');
my $target = start_target(conf => 'bulkload.trusted_servers = old');
my $pair = Bulkload::Pair->new($source, $target, schema => 'CREATE TABLE t (id int)');

sub plan_of
{
	my ($of) = @_;
	return $of->on_target(<<~'SQL');
		BEGIN;
		SELECT bulkload_start('legacy.t') AS job \gset
		SELECT transport, reason FROM bulkload.tables WHERE job_id = :job;
		ROLLBACK
		SQL
}

# Returns the bytes that travelled.
sub load_natively
{
	my ($table, @arguments) = @_;
	my $job = $pair->load("legacy.$table", q{transport => 'native'}, q{mode => 'replace'}, @arguments);

	return $pair->on_target("SELECT sum(bytes_read) FROM bulkload.task WHERE job_id = $job")
	  || BAIL_OUT('no bytes are recorded');
}

like(plan_of($pair), qr/^binary.*CREATE EXTENSION bulkload on the source/, 'it needs the extension there');
$pair->on_source('CREATE EXTENSION bulkload');
like(plan_of($pair), qr/^native/, 'but no preloading');
$pair->on_target('ALTER SERVER old RENAME TO other');
like(plan_of($pair), qr/^binary.*"other" in bulkload.trusted_servers/, 'it needs a listed server');
$pair->on_target('ALTER SERVER other RENAME TO old; CREATE ROLE ann; ALTER SERVER old OWNER TO ann');
like(plan_of($pair), qr/^binary.*a superuser to own server "old"/, 'which a superuser owns');
$pair->on_target('ALTER SERVER old OWNER TO CURRENT_USER');
like(
	plan_of(
		Bulkload::Pair->new(
			$source, $target,
			native => 1,
			schema => 'CREATE TABLE t (id int)',
			source_with => q{ENCODING 'LATIN1' LOCALE 'C'})),
	qr/^binary.*the same encoding/,
	'and the same encoding');

$pair->on_source(<<~'SQL');
	CREATE TYPE mood AS ENUM ('sad', 'glad', 'new');
	CREATE TABLE altered (id int, secret text, mood mood);
	INSERT INTO altered SELECT i, 'classified', (enum_range(NULL::mood))[1 + i % 3] FROM generate_series(1, 500) AS i;
	ALTER TABLE altered DROP secret, ADD later text DEFAULT 'filled in';
	CREATE TABLE moods AS SELECT 'glad'::mood;
	CREATE TABLE documents AS SELECT i, repeat(md5(i::text), 20000) AS body FROM generate_series(1, 5) AS i;
	CREATE TABLE big AS SELECT i, repeat('filler ', 30) AS filler FROM generate_series(1, 100000) AS i;
	CREATE TABLE guarded (id int);
	ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
	CREATE SCHEMA closed CREATE TABLE t (id int);
	CREATE ROLE reader LOGIN;
	GRANT SELECT ON altered, moods, documents, big, guarded, closed.t TO reader;
	SQL
$pair->on_target(<<~'SQL');
	CREATE TYPE mood AS ENUM ('other', 'new', 'glad', 'sad');
	CREATE TABLE altered (later text, mood mood, id int);
	CREATE TABLE moods (mood mood);
	CREATE TABLE documents (i int, body text);
	CREATE TABLE big (i int, filler text);
	SQL
$pair->import_schema;
$pair->on_target(q{ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user 'reader')});

# What an ordinary role gets out of the function.
sub export
{
	my ($table, $columns, $forms) = @_;
	my (undef, $blocks, $error) = $source->psql($pair->name, <<~"SQL");
		SELECT '$table'::regclass::oid \\gset
		SET ROLE reader;
		COPY (SELECT bulkload_export(:oid, 0, -1, '$columns', '$forms', 'none', -1)) TO STDOUT
		SQL
	return $error || $blocks;
}

like(export('t', '{id}', 's'), qr/permission denied for table t/, 'the export needs SELECT');
like(export('closed.t', '{id}', 's'), qr/permission denied for schema closed/, 'and USAGE');
like(export('guarded', '{id}', 's'), qr/row-level security applies/, 'and respects row security');
like(export('moods', '{xmin}', 's'), qr/column "xmin" .* does not exist/, 'system columns are refused');
like(export('moods', '{mood}', 'x'), qr/each column needs one form/, 'and unknown forms');
my $blocks = export('altered', '{id,NULL,mood,later}', 'ssss');
ok($blocks =~ /filled in/ && $blocks !~ /classified/, 'added columns are filled in, and dropped ones left behind');

load_natively('altered');
$pair->same_rows_ok('(SELECT id, mood, later FROM altered)', 'other orders of columns and of labels are converted');
$pair->on_target(q{ALTER TYPE mood RENAME VALUE 'new' TO 'renamed'});
load_natively('moods');
$pair->same_rows_ok('moods', 'a missing label does no harm while no row has it');
like(
	$pair->load_error('legacy.altered', q{mode => 'replace'}),
	qr/invalid input value for enum .*mood: "new"/,
	'and is named if one has');

my $methods = 'SELECT DISTINCT pg_column_compression(body) FROM documents';
cmp_ok(load_natively('documents'), '<', 100_000, 'TOAST values travel compressed');
is($pair->on_target($methods), 'pglz', 'and are stored so');
$pair->same_rows_ok('documents');
my $method = (toast_methods($target))[-1];
for my $change ([ "COMPRESSION $method", $method ], [ 'STORAGE EXTERNAL', '' ])
{
	$pair->on_target("ALTER TABLE documents ALTER body SET $change->[0]");
	load_natively('documents');
	is($pair->on_target($methods), $change->[1], "the target's $change->[0] holds");
	$pair->same_rows_ok('documents');
}

# Pages that a scan has to set hints on leave its ring.
$pair->on_source('VACUUM big');
$source->restart;
my $raw = load_natively('big', q{compression => 'none'});
cmp_ok(
	$pair->on_source(
		q{CREATE EXTENSION pg_buffercache;
		SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('big')}),
	'<', 1024,
	"a table larger than the source's cache takes less than half of it");
for my $codec (qw(lz4 zstd))
{
	cmp_ok(load_natively('big', "compression => '$codec'"), '<', $raw / 3, "$codec compresses");
	$pair->same_rows_ok('big');
}

my $relay = IPC::Run::start([ $^X, 'test/bench/relay.pl', $source->port, 10_000_000, 0 ], '>', \my $port);
$relay->pump until ($port // '') =~ /\n/;
$pair->on_target(sprintf q{ALTER SERVER old OPTIONS (SET port '%d')}, $port);
cmp_ok(load_natively('big', 'workers => 1', q{split => 'none'}), '<', $raw * 3 / 4, 'auto compresses on a slow link');
$relay->kill_kill;
$pair->same_rows_ok('big');
$pair->sound_ok;

done_testing();
