package Bench::LiveCases;

# The cases that write into live tables, all of customers.sql. Each function takes the options.

use v5.26;
use warnings;

use Exporter 'import';
use List::Util qw(max);

use Bench::Data;
use Bench::Methods;
use Bench::Schema;
use Bench::Shell;

our @EXPORT = qw(upsert_cases incremental_cases append_cases bad_row_cases);

sub upsert_cases
{
	my ($options) = @_;
	my $case = _customers($options, name => '10% changed', arguments => q{mode => 'upsert'});

	_fill_template($options, $case, 'stale', 10);
	return { %$case, template => 'stale' };
}

sub incremental_cases
{
	my ($options) = @_;
	my $case = _customers($options, name => '1% changed', arguments => q{mode => 'upsert', incremental => true});
	my $load = _fill_template($options, $case, 'loaded_once', 0);

	$METHODS{stock}{$_}->($load) for qw(before run);

	# The source gets new versions and the target the differences, so a kept source keeps its contents.
	query($load->{source}, 'UPDATE customers SET balance = balance WHERE id % 100 = 0', 'VACUUM (FREEZE)', 'CHECKPOINT');
	query($load->{target}, 'UPDATE customers SET balance = -1 WHERE id % 100 = 0', 'VACUUM (FREEZE)');

	# The table has grown, which the pipes' ranges must know.
	return _customers($options, %$case{qw(name arguments)}, template => 'loaded_once', connected => 1);
}

sub append_cases
{
	my ($options) = @_;
	return _customers($options, name => 'append', arguments => q{mode => 'append'}, constraints => ['PRIMARY KEY (id)']);
}

sub bad_row_cases
{
	my ($options) = @_;
	my $case = _customers($options);
	my $step = int(_rows($options) / 100);
	my @cases;

	for my $mode (qw(copy append))
	{
		my %common = (%$case, arguments => "mode => '$mode', max_errors => 100");

		push @cases, { %common, name => "$mode, no bad row", constraints => ["CHECK (id % $step <> -1)"] };
		push @cases,
		  {
			%common,
			name => "$mode, 100 bad rows",
			relative_to => $cases[-1]{name},
			constraints => ["CONSTRAINT picky CHECK (id % $step <> 0)"],
			mend => \&_take_rejects
		  };
	}
	return @cases;
}

sub _rows
{
	my ($options) = @_;
	return 100 * max(int(50_000 * $options->{scale}), 1);
}

sub _customers
{
	my ($options, %more) = @_;
	return { %{ dataset($options->{source_port}, ['customers.sql'], rows => _rows($options), stale => 0) }, %more };
}

# Copying a database's files for each run is far quicker than filling it. Returns its load.
sub _fill_template
{
	my ($options, $case, $database, $stale) = @_;
	my $load = new_load($options, $case, $database, $options->{source_port});

	generate($load->{target}, ['customers.sql'], rows => _rows($options), stale => $stale);
	return $load;
}

sub _take_rejects
{
	my ($load) = @_;

	return query($load->{target}, 'ALTER TABLE customers DROP CONSTRAINT picky', <<~'SQL');
		INSERT INTO customers
		SELECT r.* FROM bulkload.rejects, jsonb_populate_record(NULL::customers, row_data) r
		SQL
}

1;
