package Bench::Methods;

# The ways to move tables. Only a method's "run" is timed; "before" and "after" are
# optional, "start" returns the call that begins a job, for the methods that are ours, and
# one that "discards" only reads.
# Each step takes a load:
#   source, target  URIs of the databases
#   port, database  where a foreign server finds the source
#   tables          as Bench::Data describes them
#   whole           these are all the tables of the source
#   ready           create the tables too, and leave them with keys, vacuumed and analyzed;
#                   otherwise bare tables are there already, and only rows move
#   streams         pipes or jobs for a peer to run at once
# and where they apply:
#   arguments       more arguments of bulkload_start
#   constraints     that the bare tables have after all
#   template        a database of the target, to begin with instead of bare tables
#   connected       that has the extensions and the foreign tables already
#   mariadb         the Bulkload::MariaDB that is the source
#   shards, spread  URIs of the databases that hold the rows, and the step that makes it so
#   mend            makes the target equal to the source afterwards, for the check

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(sum);
use POSIX qw(ceil);

use Bench::Schema;
use Bench::Shell;

our @EXPORT = qw(%METHODS);

our %METHODS = (
	stock => _bulkload('binary', q{transport => 'binary'}),
	native => _bulkload('native'),
	wrapper => _bulkload('fdw'),
	pipes => { run => \&_pipes },
	pgcopydb => { before => \&_prepare_pgcopydb, run => \&_pgcopydb },
	fdw => { before => \&_prepare_fdw, run => \&_fdw },
	dump => { before => sub { run('rm -rf dump') }, run => \&_dump },
	on_conflict => { before => \&_prepare_fdw, run => \&_on_conflict },
	staging => { run => \&_staging },
	pgloader => { before => \&_prepare_pgloader, run => \&_pgloader },
	subscription => {},    # Bench::FollowCases has its steps
	scan => { before => \&_prepare_fdw, run => \&_scan, discards => 1 },
);

sub _bulkload
{
	my ($transport, @arguments) = @_;
	my $start = sub {
		my ($load) = @_;
		return 'bulkload_start(' . join(', ', q{'legacy.*'}, @arguments, $load->{arguments} // ()) . ')';
	};

	return {
		start => $start,
		before => sub {
			my ($load) = @_;
			query($load->{source}, 'CREATE EXTENSION bulkload') if $transport eq 'native';
			query($load->{target}, 'CREATE EXTENSION IF NOT EXISTS bulkload');
			_prepare_fdw($load);
		},
		run => sub {
			my ($load) = @_;
			_create_and_import($load, '--schema-only') if $load->{ready};
			run(psql_command($load->{target}, 'CALL bulkload_wait(' . $start->($load) . ')'));
		},
		after => sub {
			my ($load) = @_;
			my @others = query($load->{target},
				"SELECT DISTINCT transport FROM bulkload.tables WHERE transport IS DISTINCT FROM '$transport'");
			die "expected the $transport transport, but the job used: @others\n" if @others;
			query($load->{source}, 'DROP EXTENSION bulkload') if $transport eq 'native';
		},
	};
}

sub _prepare_fdw
{
	my ($load) = @_;

	return if $load->{connected};
	return query($load->{target}, $load->{mariadb}->import_sql($load->{database}, 'legacy')) if $load->{mariadb};
	create_server($load);
	import_tables($load) if !$load->{ready};
	return;
}

sub _create_and_import
{
	my ($load, $section) = @_;

	copy_schema($load, $section);
	import_tables($load);
	return;
}

sub _fdw
{
	my ($load) = @_;

	_create_and_import($load, '--section=pre-data') if $load->{ready};
	run_all($load->{streams},
		map { psql_command($load->{target}, "INSERT INTO $_ SELECT * FROM legacy.$_") } table_names($load));
	_make_ready($load) if $load->{ready};
	return;
}

sub _pipes
{
	my ($load) = @_;

	copy_schema($load, '--section=pre-data') if $load->{ready};
	run_all($load->{streams}, map { _pipe_commands($load, $_, $_->{name}) } @{ $load->{tables} });
	_make_ready($load) if $load->{ready};
	return;
}

sub _pipe_commands
{
	my ($load, $table, $into) = @_;
	my $pages = ceil($table->{pages} / $load->{streams});
	my @commands;

	for my $first (map { $_ * $pages } 0 .. $load->{streams} - 1)
	{
		my $range = sprintf q{ctid >= '(%d,0)' AND ctid < '(%d,0)'}, $first, $first + $pages;

		# Any plan but a plain TID range scan would be slower.
		my $reader = psql_command(
			$load->{source},
			'SET enable_seqscan = off; SET jit = off; SET max_parallel_workers_per_gather = 0',
			"COPY (SELECT * FROM $table->{name} WHERE $range) TO STDOUT (FORMAT binary)");
		push @commands, "$reader | " . psql_command($load->{target}, "COPY $into FROM STDIN (FORMAT binary)");
	}
	return @commands;
}

sub _scan
{
	my ($load) = @_;
	return run(map { psql_command($load->{target}, "EXPLAIN (ANALYZE, TIMING OFF) TABLE legacy.$_") } table_names($load));
}

# Both upserts are of one table, whose key is its first column, and skip unchanged rows.
sub _upsert_parts
{
	my ($load, $new) = @_;
	my ($table) = @{ $load->{tables} };
	my ($key, @others) = map { /(\w+)/ } split /, /, $table->{columns};
	my ($old_row, $new_row) = map { "($_." . join(", $_.", @others) . ')' } 't', $new;

	return ($table, $key, 'UPDATE SET (' . join(', ', @others) . ") = $new_row", "$old_row IS DISTINCT FROM $new_row");
}

sub _on_conflict
{
	my ($load) = @_;
	my ($table, $key, $update, $differs) = _upsert_parts($load, 'excluded');

	return query($load->{target},
		"INSERT INTO $table->{name} AS t TABLE legacy.$table->{name} ON CONFLICT ($key) DO $update WHERE $differs");
}

sub _staging
{
	my ($load) = @_;
	my ($table, $key, $update, $differs) = _upsert_parts($load, 's');

	query($load->{target}, "CREATE UNLOGGED TABLE staging ($table->{columns})");
	run_all($load->{streams}, _pipe_commands($load, $table, 'staging'));
	return query($load->{target}, 'ANALYZE staging', q{SET work_mem = '256MB'}, <<~"SQL", 'DROP TABLE staging');
		MERGE INTO $table->{name} t USING staging s ON t.$key = s.$key
		WHEN MATCHED AND $differs THEN $update
		WHEN NOT MATCHED THEN INSERT VALUES (s.*)
		SQL
}

# Keys and vacuum, several tables at once, the largest first.
sub _make_ready
{
	my ($load) = @_;

	run_all($load->{streams},
		map { psql_command($load->{target}, "ALTER TABLE $_->{name} ADD $_->{key}", "VACUUM (ANALYZE) $_->{name}") }
		sort { $b->{bytes} <=> $a->{bytes} } @{ $load->{tables} });
	return;
}

sub _dump
{
	my ($load) = @_;
	my $jobs = "--jobs=$load->{streams}";

	return run(
		pg_dump_command($load, qw(--format=directory --file=dump --compress=0 --no-sync), $jobs),
		quoted('pg_restore', $jobs, '-d', $load->{target}, 'dump'),
		quoted('vacuumdb', $jobs, '--analyze', '-d', $load->{target}));
}

sub _prepare_pgcopydb
{
	my ($load) = @_;

	run('rm -rf pgcopydb');
	return _write_file('filters.ini', '[include-only-table]', map { "public.$_" } table_names($load));
}

sub _pgcopydb
{
	my ($load) = @_;

	# Split just the tables that would hold up the rest: a whole one is copied with FREEZE.
	my $share = ceil(sum(map { $_->{bytes} } @{ $load->{tables} }) / $load->{streams} / 1024);

	# It signals its whole process group when it fails, so it gets its own.
	return run(
		"PGCOPYDB_SPLIT_TABLES_LARGER_THAN=${share}kB " . quoted(
			qw(setsid --wait pgcopydb),
			$load->{ready}
			? (qw(clone --skip-large-objects --skip-extensions --index-jobs), $load->{streams})
			: qw(copy table-data),
			'--source' => $load->{source},
			'--target' => $load->{target},
			'--dir' => "$ENV{PWD}/pgcopydb",
			'--table-jobs' => $load->{streams},
			$load->{whole} ? () : ('--filters' => 'filters.ini')));
}

sub _prepare_pgloader
{
	my ($load) = @_;
	my $workers = 2 * $load->{streams};

	return _write_file(
		'pgloader.load',
		'LOAD DATABASE FROM ' . $load->{mariadb}->url($load->{database}),
		"INTO $load->{target}",
		"WITH data only, on error stop, reset no sequences, workers = $workers, concurrency = $load->{streams},",
		'multiple readers per thread, rows per range = 50000',
		"ALTER SCHEMA '$load->{database}' RENAME TO 'public';");
}

sub _pgloader
{
	return run(quoted('pgloader', '--root-dir', "$ENV{PWD}/pgloader/", 'pgloader.load'));
}

sub _write_file
{
	my ($path, @lines) = @_;

	open my $file, '>', $path or die "cannot write $path: $!\n";
	say {$file} $_ for @lines;
	close $file or die "cannot write $path: $!\n";
	return;
}

1;
