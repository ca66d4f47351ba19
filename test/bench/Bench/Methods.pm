package Bench::Methods;

# The ways to move tables. Only a method's "run" is timed; "before" and "after" are
# optional, and "start" is the call that begins a job, for the methods that are ours.
# Each step takes a load:
#   source, target  URIs of the databases
#   port, database  where a foreign server finds the source
#   tables          as Bench::Data describes them
#   whole           these are all the tables of the source
#   ready           create the tables too, and leave them with keys, vacuumed and analyzed;
#                   otherwise bare tables are there already, and only rows move
#   streams         pipes or jobs for a peer to run at once

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(sum);
use POSIX qw(ceil);

use Bench::Schema;
use Bench::Shell;

our @EXPORT = qw(%METHODS);

our %METHODS = (
	stock => _bulkload('binary', q{bulkload_start('legacy.*', transport => 'binary')}),
	native => _bulkload('native', q{bulkload_start('legacy.*')}),
	pipes => { run => \&_pipes },
	pgcopydb => { before => \&_prepare_pgcopydb, run => \&_pgcopydb },
	fdw => { before => \&_prepare_fdw, run => \&_fdw },
	dump => { before => sub { run('rm -rf dump') }, run => \&_dump },
);

sub _bulkload
{
	my ($transport, $start) = @_;

	return {
		start => $start,
		before => sub {
			my ($load) = @_;
			query($load->{source}, 'CREATE EXTENSION bulkload') if $transport eq 'native';
			query($load->{target}, 'CREATE EXTENSION bulkload');
			_prepare_fdw($load);
		},
		run => sub {
			my ($load) = @_;
			_create_and_import($load, '--schema-only') if $load->{ready};
			run(psql_command($load->{target}, "CALL bulkload_wait($start)"));
		},
		after => sub {
			my ($load) = @_;
			my @others = query($load->{target},
				"SELECT DISTINCT transport FROM bulkload.tables WHERE transport IS DISTINCT FROM '$transport'");
			die "expected the $transport transport, but the job used: @others\n" if @others;
			query($load->{source}, 'DROP EXTENSION IF EXISTS bulkload');
		},
	};
}

sub _prepare_fdw
{
	my ($load) = @_;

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
	run_all($load->{streams}, map { _pipe_commands($load, $_) } @{ $load->{tables} });
	_make_ready($load) if $load->{ready};
	return;
}

sub _pipe_commands
{
	my ($load, $table) = @_;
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
		push @commands, "$reader | " . psql_command($load->{target}, "COPY $table->{name} FROM STDIN (FORMAT binary)");
	}
	return @commands;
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
	open my $filters, '>', 'filters.ini' or die "cannot write filters.ini: $!\n";
	say {$filters} $_ for '[include-only-table]', map { "public.$_" } table_names($load);
	close $filters or die "cannot write filters.ini: $!\n";
	return;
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

1;
