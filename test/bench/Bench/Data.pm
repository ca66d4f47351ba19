package Bench::Data;

# Makes the source's databases, and checks a target against them.

use v5.26;
use warnings;

use Digest::MD5 qw(md5_hex);
use Exporter 'import';

use Bench::Shell;

our @EXPORT = qw(dataset generate digests check_contents check_counts check_ready);

# A table's name, row count and a hash that ignores the order of rows.
my $DIGEST = q{SELECT '%1$s', count(*), sum(%2$s) FROM %1$s t};

my $TYPES = <<'SQL';
SELECT format('CREATE TYPE %s AS ENUM (%s)', enumtypid::regtype,
			  string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
FROM pg_enum GROUP BY enumtypid
SQL

my $LAYOUT = <<'SQL';
SELECT relname, pg_relation_size(c.oid) / current_setting('block_size')::int, pg_table_size(c.oid),
	EXISTS (SELECT FROM pg_attribute JOIN pg_enum ON enumtypid = atttypid WHERE attrelid = c.oid),
	(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
	(SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
							  CASE WHEN attnotnull THEN ' NOT NULL' END), ', ' ORDER BY attnum)
	 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
FROM pg_class c
WHERE relkind IN ('r', 'p') AND NOT relispartition AND relnamespace = 'public'::regnamespace
ORDER BY c.oid
SQL

# Returns the database that these files of test/bench make with these psql variables, as
# { database, types, tables => [{ name, pages, bytes, has_enum, key, columns, rows, digest }] }.
# Makes it if it is new.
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
		generate($uri, $files, %variables);
		my @digests = digests($uri, _tables($uri));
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
	return { database => $database, types => [ query($uri, $TYPES) ], tables => \@tables };
}

sub generate
{
	my ($uri, $files, %variables) = @_;

	return run("PGOPTIONS='-c synchronous_commit=off' " . psql_command($uri) . ' '
		  . quoted((map { "--set=$_=$variables{$_}" } keys %variables), map { "--file=test/bench/$_" } @$files));
}

sub check_contents
{
	my ($uri, @tables) = @_;
	my @digests = digests($uri, @tables);

	for my $table (@tables)
	{
		my $digest = shift @digests;
		$digest eq $table->{digest} or die "contents differ: $digest, but $table->{digest} on the source\n";
	}
	return;
}

sub check_counts
{
	my ($uri, @tables) = @_;
	my @counts = _query_each($uri, map { "SELECT count(*) FROM $_->{name}" } @tables);

	for my $table (@tables)
	{
		my $count = shift @counts;
		$count == $table->{rows} or die "$table->{name} has $count rows, but $table->{rows} on the source\n";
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
		@table{qw(name pages bytes has_enum key columns)} = split /\|/, $line, 6;
		push @tables, \%table;
	}
	return @tables;
}

# An enum hashes by its OID, which differs from server to server.
sub digests
{
	my ($uri, @tables) = @_;
	my %hash = (f => 'hash_record_extended(t, 0)', t => 'hashtextextended(t::text, 0)');

	return _query_each($uri, map { sprintf $DIGEST, $_->{name}, $hash{ $_->{has_enum} } } @tables);
}

sub _query_each
{
	my ($uri, @statements) = @_;
	my @lines;

	# In batches, since a command line has a limit.
	while (my @batch = splice @statements, 0, 500)
	{
		push @lines, query($uri, @batch);
	}
	return @lines;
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
