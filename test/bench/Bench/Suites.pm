package Bench::Suites;

# What is compared. A suite has:
#   name, title
#   methods   from Bench::Methods
#   against   the peer that ratios refer to; by default the best in each case
#   cases     given the options, returns its cases
#   measure   from Bench::Measure, with its "unit"; by default elapsed seconds
#   link      arguments of relay.pl, to reach the source through it
# A case is a name and the start of a load, and may have its own measure and unit.

use v5.26;
use warnings;

use Exporter 'import';

use Bench::Data;
use Bench::Measure;

our @EXPORT = qw(@SUITES);

our @SUITES = (
	{
		name => 'rows',
		title => 'Rows only (pgcopydb always vacuums, and bulkload always analyzes)',
		methods => [qw(stock native pipes pgcopydb fdw)],
		against => 'pipes',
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
