package Bench::Suites;

# What is compared. A suite has:
#   name, title  several may share a name, and are then chosen together
#   methods   from Bench::Methods
#   against   groups of peers; ratios refer to the best of each, by default of all
#   cases     given the options, returns its cases
#   measure   from Bench::Measure, with its "unit"; by default elapsed seconds
#   link      arguments of relay.pl, to reach the source through it
# A case is a name and the start of a load, and may have its own measure and unit.
# It may be "relative_to" an earlier case, by name.

use v5.26;
use warnings;

use Exporter 'import';

use Bench::Data;
use Bench::FollowCases;
use Bench::LiveCases;
use Bench::MariaDBCases;
use Bench::Measure;
use Bench::ShardCases;

our @EXPORT = qw(@SUITES);

our @SUITES = (
	{
		name => 'rows',
		title => 'Rows only (pgcopydb always vacuums, and bulkload always analyzes)',
		methods => [qw(stock native pipes pgcopydb fdw)],
		against => [ ['pipes'] ],
		cases => sub { _each_table(_large(@_, 1)) },
	},
	{
		name => 'ready',
		title => 'Ready to query: created, with primary key, vacuumed or frozen, analyzed',
		methods => [qw(stock native pipes pgcopydb fdw)],
		cases => sub { _each_table(_large(@_, 1), ready => 1) },
	},
	{
		name => 'schema',
		title => 'The tables as one job, ready to query',
		methods => [qw(stock native pipes pgcopydb dump)],
		cases => sub { _all_tables(_large(@_, 1), ready => 1) },
	},
	{
		name => 'small',
		title => 'Tables of 100 rows, ready to query',
		methods => [qw(stock native pgcopydb dump)],
		cases => sub { _all_tables(_small(@_, 2000, 100), ready => 1) },
	},
	{
		name => 'latency',
		title => 'From call to complete, and planning alone',
		methods => [qw(stock native)],
		cases => sub {
			return (
				_all_tables(_small(@_, 1, 1000), name => '1000 rows', measure => \&job_milliseconds, unit => 'ms'),
				_all_tables(_small(@_, 5000, 10), name => 'plan 5000 tables', measure => \&planning_seconds));
		},
	},
	{
		name => 'cpu',
		title => "The target server's CPU time per row; with pipes it runs binary COPY FROM",
		methods => [qw(stock native pipes)],
		cases => sub { _each_table(_large(@_, 1)) },
		measure => \&target_cpu_per_row,
		unit => 'ns',
	},
	{
		name => 'link',
		title => 'Rows only, a tenth of them, at 20 MB/s with 50 ms round trips',
		methods => [qw(stock native pipes)],
		cases => sub { _each_table(_large(@_, 0.1)) },
		link => [ 20e6, 0.050 ],
	},
	{
		name => 'memory',
		title => "A worker's peak private memory, rows only, at a tenth of the rows and at all",
		methods => [qw(stock native)],
		cases => \&_memory_cases,
		measure => \&worker_megabytes,
		unit => 'MB',
	},
	{
		name => 'shapes',
		title => 'Rows only, of tables that nothing was tuned for',
		methods => [qw(stock native pipes)],
		cases => sub { _each_table(dataset($_[0]{source_port}, ['shapes.sql'], scale => $_[0]{scale})) },
	},
	{
		name => 'scaling',
		title => 'Time per row as a table grows, rows only',
		methods => [qw(stock native)],
		cases => \&_scaling_cases,
		measure => \&elapsed_per_row,
		unit => 'ns',
	},
	{
		name => 'skew',
		title => 'Two workers and four segments, of equal size or with 90% of the rows in one',
		methods => [qw(stock)],
		cases => \&_skew_cases,
	},
	{
		name => 'upsert',
		title => 'Upsert into a table that has every row, skipping the unchanged ones',
		methods => [qw(stock native on_conflict staging)],
		cases => \&upsert_cases,
	},
	{
		name => 'upsert',
		title => 'The same, with incremental => true',
		methods => [qw(stock on_conflict staging)],
		cases => \&incremental_cases,
	},
	{
		name => 'upsert',
		title => 'Append to a table with a primary key',
		methods => [qw(stock native pipes)],
		cases => \&append_cases,
	},
	{
		name => 'upsert',
		title => 'Setting aside rows that fail a CHECK',
		methods => [qw(stock)],
		cases => \&bad_row_cases,
	},
	{
		name => 'follow',
		title => "Draining a backlog: pgbench's transactions, and single updates of a table with five indexes",
		methods => [qw(stock subscription)],
		cases => \&backlog_cases,
	},
	{
		name => 'follow',
		title => 'The greatest lag under a steady rate of pgbench transactions',
		methods => [qw(stock subscription)],
		cases => \&lag_cases,
		unit => 'ms',
	},
	{
		name => 'mariadb',
		title => 'Rows only, from MariaDB; scan is mysql_fdw alone, storing nothing',
		methods => [qw(wrapper pgloader fdw scan)],
		against => [ [qw(pgloader fdw)], ['scan'] ],
		cases => \&mariadb_cases,
	},
	{
		name => 'shards',
		title => 'Rows only, half of them, into 32 shards on two Citus workers',
		methods => [qw(stock pipes)],
		cases => sub { citus_cases(@_, _each_table(_large(@_, 0.5))) },
	},
	{
		name => 'shards',
		title => 'Rows only, a tenth of them, into two postgres_fdw partitions',
		methods => [qw(stock fdw)],
		cases => sub { partition_cases(@_, _each_table(_large(@_, 0.1))) },
	},
);

# The chosen tables of tables.sql, at this fraction of the scale.
sub _large
{
	my ($options, $fraction) = @_;
	my $data = dataset($options->{source_port}, [qw(tables.sql keys.sql)], scale => $options->{scale} * $fraction);
	my %table = map { $_->{name} => $_ } @{ $data->{tables} };
	my @names = @{ $options->{tables} };

	return { %$data, whole => 1 } if !@names;
	return { %$data, tables => [ map { $table{$_} // die "TABLES: there is no table $_\n" } @names ] };
}

sub _small
{
	my ($options, $tables, $rows) = @_;
	return { %{ dataset($options->{source_port}, ['small.sql'], tables => $tables, rows => $rows) }, whole => 1 };
}

sub _memory_cases
{
	my ($options) = @_;
	my @tenths = map { +{ %$_, name => "a tenth of $_->{name}" } } _each_table(_large($options, 0.1));

	return map { (shift @tenths, { %$_, relative_to => "a tenth of $_->{name}" }) } _each_table(_large($options, 1));
}

sub _scaling_cases
{
	my ($options) = @_;
	my @cases;

	for my $rows (map { int($_ * 1e6 * $options->{scale}) } 1, 10, 50)
	{
		my $data = dataset($options->{source_port}, ['scaling.sql'], rows => $rows);
		push @cases, _each_table($data, name => "$rows rows", relative_to => @cases ? $cases[0]{name} : undef);
	}
	return @cases;
}

sub _skew_cases
{
	my ($options) = @_;
	my $rows = int(4e6 * $options->{scale});
	my ($even, $skewed) = _each_table(dataset($options->{source_port}, ['skew.sql'], rows => $rows));
	my $by_partitions = q{workers => 2, split => 'partitions'};
	my $by_key = sub { 'workers => 2, boundaries => ' . q('{) . join(',', map { int($_ * $rows) } @_) . q(}') };

	return (
		{ %$even, name => 'even partitions', arguments => $by_partitions },
		{ %$skewed, name => 'skewed partitions', arguments => $by_partitions, relative_to => 'even partitions' },
		{ %$even, name => 'even ranges', arguments => $by_key->(0.25, 0.5, 0.75) },
		{ %$even, name => 'skewed ranges', arguments => $by_key->(0.03, 0.06, 0.1), relative_to => 'even ranges' });
}

sub _each_table
{
	my ($data, %more) = @_;
	return map { +{ %$data, name => $_->{name}, tables => [$_], whole => 0, %more } } @{ $data->{tables} };
}

sub _all_tables
{
	my ($data, %more) = @_;
	return { %$data, name => @{ $data->{tables} } . ' tables', %more };
}

1;
