package Bench::Data;

# Makes the source's databases, and checks a target against them.

use v5.26;
use warnings;

use Digest::MD5 qw(md5_hex);
use Exporter 'import';

use Bench::Shell;

our @EXPORT = qw(dataset check_contents check_ready);

# A table's name, row count and a hash that ignores the order of rows.
my $DIGEST = q{SELECT '%1$s', count(*), sum(hash_record_extended(t, 0)) FROM %1$s t};

my $LAYOUT = <<'SQL';
SELECT relname, pg_relation_size(c.oid) / current_setting('block_size')::int, pg_table_size(c.oid),
	(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
	(SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
							  CASE WHEN attnotnull THEN ' NOT NULL' END), ', ' ORDER BY attnum)
	 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
FROM pg_class c
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
ORDER BY c.oid
SQL

# Returns the database that these files of test/bench make with these psql variables, as
# { database, tables => [{ name, pages, bytes, key, columns, rows, digest }] }. Makes it if new.
sub dataset
{
	my ($port, $files, %variables) = @_;
	my @paths = map { "test/bench/$_" } @$files;
	my @settings = map { "$_=$variables{$_}" } sort keys %variables;
	my $database = 'data_' . substr md5_hex(@settings, qx{cat @paths}), 0, 12;
	my ($admin, $uri) = (uri($port, 'postgres'), uri($port, $database));

	# The digests are stored last, so they also mark the database as whole.
	query($admin, 'CREATE TABLE IF NOT EXISTS digests (database name, digest text)');
	my $stored = "SELECT digest FROM digests WHERE database = '$database'";
	if (!query($admin, $stored))
	{
		say STDERR "== generating @$files with @settings";
		query($admin, "DROP DATABASE IF EXISTS $database", "CREATE DATABASE $database");
		run("PGOPTIONS='-c synchronous_commit=off' " . psql_command($uri) . ' '
			  . quoted((map { "--set=$_" } @settings), map { "--file=$_" } @paths));
		my @digests = _digests($uri, map { $_->{name} } _tables($uri));
		open my $copy, '|-', psql_command($admin, 'COPY digests FROM STDIN', 'CHECKPOINT')
		  or die "cannot run psql: $!\n";
		print {$copy} map { "$database\t$_\n" } @digests;
		close $copy or die "cannot store the digests\n";
	}

	# An interrupted run may have left the extension, which the peers would try to copy.
	query($uri, 'DROP EXTENSION IF EXISTS bulkload');
	_warm_cache($uri);

	my %digest = map { (split /\|/)[0] => $_ } query($admin, $stored);
	my @tables = _tables($uri);
	for my $table (@tables)
	{
		$table->{digest} = $digest{ $table->{name} };
		$table->{rows} = (split /\|/, $table->{digest})[1];
	}
	return { database => $database, tables => \@tables };
}

sub check_contents
{
	my ($uri, @tables) = @_;
	my @digests = _digests($uri, map { $_->{name} } @tables);

	for my $table (@tables)
	{
		my $digest = shift @digests;
		$digest eq $table->{digest} or die "contents differ: $digest, but $table->{digest} on the source\n";
	}
	return;
}

sub check_ready
{
	my ($uri) = @_;
	my @unready = query($uri, <<~'SQL');
		SELECT relname FROM pg_class c
		WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
			AND NOT (oid IN (SELECT conrelid FROM pg_constraint WHERE contype = 'p')
					 AND oid IN (SELECT starelid FROM pg_statistic))
		LIMIT 5
		SQL

	die "no primary key or no statistics: @unready\n" if @unready;
	return;
}

sub _tables
{
	my ($uri) = @_;
	my @tables;

	for my $line (query($uri, $LAYOUT))
	{
		my %table;
		@table{qw(name pages bytes key columns)} = split /\|/, $line, 5;
		push @tables, \%table;
	}
	return @tables;
}

sub _digests
{
	my ($uri, @names) = @_;
	my @digests;

	# In batches, since a command line has a limit.
	while (my @batch = splice @names, 0, 500)
	{
		push @digests, query($uri, map { sprintf $DIGEST, $_ } @batch);
	}
	return @digests;
}

# Otherwise the first method would pay for reading a kept source from disk.
sub _warm_cache
{
	my ($uri) = @_;
	my $directory = query($uri,
		q{SELECT current_setting('data_directory') || '/base/' || oid FROM pg_database WHERE datname = current_database()});

	run('find ' . quoted($directory) . ' -type f -exec cat {} + >/dev/null');
	return;
}

1;
