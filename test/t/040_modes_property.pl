# On random tables and data, each mode leaves the rows, fires the triggers and reports the
# counts that one plain statement does. SEED and ROUNDS vary the run.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $seed = $ENV{SEED} // 1;
srand $seed;
note "SEED=$seed";

sub pick { my (@choices) = @_; return $choices[ rand @choices ] }

# How to make a value of each type from an integer.
my %values = (
	int => '%s',
	text => q{'k' || %s},
	numeric => '%s / 4.0',
	date => q{date '2020-01-01' + %s},
	json => q{json_build_object('n', %s)},
	point => 'point(%s, 0)',
	'int[]' => 'ARRAY[%s, NULL]');
my @key_types = qw(int text numeric date);

my @merges = (
	'WHEN MATCHED AND s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = t.n + s.n',
	'WHEN MATCHED AND t.n > s.n THEN UPDATE SET v = s.v '
	  . 'WHEN NOT MATCHED AND s.n > 0 THEN INSERT (k1, k2, n) VALUES (s.k1, s.k2, -s.n)',

	# These would see what earlier batches have done.
	'WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (k1, k2, n) VALUES (s.k1, 1 - s.k2, 7)',
	'WHEN NOT MATCHED THEN INSERT (k1, k2, n) VALUES (s.k1, s.k2, (SELECT count(*) FROM t))');

my $insert = 'INSERT INTO t (k1, k2, n, v, pad) SELECT k1, k2, n, v, pad FROM legacy.t';
my $on = 't.k1 = s.k1 AND t.k2 = s.k2';

sub plain_statement
{
	my ($mode, $clauses) = @_;

	return {
		append => $insert,
		replace => "TRUNCATE t; ALTER TABLE t DISABLE TRIGGER log; $insert",
		upsert => "$insert ON CONFLICT (k1, k2) DO UPDATE SET n = excluded.n, v = excluded.v "
		  . 'WHERE (t.n, t.v)::text <> (excluded.n, excluded.v)::text',
		delete => "DELETE FROM t USING legacy.t AS s WHERE $on",
		merge => "MERGE INTO t USING legacy.t AS s ON $on $clauses"
	}->{$mode};
}

sub random_rows
{
	my ($table, $key_type, $value_type) = @_;
	my $key = sprintf $values{$key_type}, '(i / 2)';
	my $value = sprintf $values{$value_type}, '(random() * 2)::int';
	my $share = pick(0, 0.1, 0.5, 0.5, 0.9, 0.9, 1, 1);

	return 'SELECT setseed(' . rand() . ');' . <<~"SQL";
		INSERT INTO $table (k1, k2, n, v, pad)
		SELECT $key, i % 2, random() * 2, CASE WHEN random() < 0.8 THEN $value END, repeat('.', 200)
		FROM generate_series(0, 1500) AS i WHERE random() < $share ORDER BY random();
		SQL
}

# Unless the mode needs it, the key is not unique.
sub make_target
{
	my ($schema, $columns, $index, $partitioned) = @_;
	my $table = "CREATE TABLE t ($columns, d int DEFAULT 7, g int GENERATED ALWAYS AS (n * 2) STORED)";

	$table .= <<~'SQL' if $partitioned;
		PARTITION BY HASH (k1);
		CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)
		SQL
	return <<~"SQL";
		DROP SCHEMA IF EXISTS $schema CASCADE; CREATE SCHEMA $schema; SET search_path = $schema;
		$table; $index;
		CREATE TABLE log (op text, old_row text, new_row text);
		SQL
}

my $pair = Bulkload::Pair->new(
	start_source(), start_target(conf => "bulkload.checkpoint_size = 64kB\nbulkload.trusted_servers = old"),
	native => 1,
	target_sql => <<~'SQL');
	CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
	AS $$BEGIN INSERT INTO log VALUES (TG_OP, OLD, NEW); RETURN NULL; END$$
	SQL

sub run_round
{
	my ($transport, $mode, $clauses) = @_;
	my @types = (pick(@key_types), pick(sort keys %values));
	my $columns = "k1 $types[0], k2 int, n int, v $types[1], pad text";
	my $index = $mode eq 'upsert' ? 'CREATE UNIQUE INDEX ON t (k1, k2)' : pick('', ('CREATE INDEX ON t (k1, k2)') x 3);
	my $partitioned = pick(0, 1);
	my $trigger = 'CREATE TRIGGER log AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION public.log();';
	my $old_rows = random_rows('t', @types);
	my @arguments = ("mode => '$mode'", 'workers => ' . pick(1, 2, 3), 'max_errors => ' . pick(0, 5));
	my $label = "$transport, $mode $clauses, (@types), partitioned $partitioned";

	push @arguments, "transport => '$transport'";
	push @arguments, q{key => '{k1,k2}'} if $mode !~ /append|replace/;
	push @arguments, "merge_clauses => '$clauses'" if $clauses;
	$pair->on_source("DROP TABLE IF EXISTS t; CREATE TABLE t ($columns);" . random_rows('t', @types));
	$pair->import_schema;
	$pair->on_target(
		join('', map { make_target($_, $columns, $index, $partitioned) . $old_rows . $trigger } qw(loaded plain))
		  . plain_statement($mode, $clauses) . <<~"SQL");
		; SET search_path = loaded, public;
		CALL bulkload_wait(bulkload_start('legacy.t', target_schema => 'loaded', segment_rows => 400,
		                                  @{[ join ', ', @arguments ]}))
		SQL

	my ($loaded, $plain) = map { <<~"SQL" } qw(loaded plain);
		(SELECT t::text FROM $_.t UNION ALL SELECT log::text FROM $_.log)
		SQL
	my ($differences, $counts, $fired) = split /\n/, $pair->on_target(<<~"SQL");
		SELECT count(*) FROM (($loaded EXCEPT ALL $plain) UNION ALL ($plain EXCEPT ALL $loaded)) AS d;
		SELECT rows_inserted, rows_updated, rows_deleted FROM bulkload.tables ORDER BY job_id DESC LIMIT 1;
		SELECT count(*) FILTER (WHERE op = 'INSERT'), count(*) FILTER (WHERE op = 'UPDATE'),
		       count(*) FILTER (WHERE op = 'DELETE') FROM plain.log
		SQL
	is($differences, 0, "$label: same rows and triggers");
	is($counts, $fired, "$label: same counts") if $mode ne 'replace';
	return;
}

for my $round (1 .. $ENV{ROUNDS} // 3)
{
	my $transport = $round % 2 ? 'native' : 'binary';

	run_round($transport, $_, '') for qw(append upsert upsert delete replace);
	run_round($transport, 'merge', $_) for @merges;
}

done_testing();
