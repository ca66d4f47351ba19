# Loads each schema of test/cases, whose check.sql must then print the same on both sides.
# CASES and VARIANTS, lists of names, choose among them.

use strict;
use warnings FATAL => 'all';

use File::Basename qw(basename);
use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

# Emptying a database costs far less than creating one, so one pair serves throughout,
# with its extensions out of the way in the schema "bulkload".
my $pair = Bulkload::Pair->new(
	start_source(conf => 'wal_level = logical'),
	start_target(conf => "bulkload.trusted_servers = old\nsearch_path = 'public, bulkload'"),
	name => 'cases',
	schema => 'CREATE SCHEMA bulkload; CREATE EXTENSION bulkload SCHEMA bulkload',
	target_sql => join '', map { "CREATE EXTENSION $_ SCHEMA bulkload;" } qw(postgres_fdw amcheck pg_visibility));

my $empty = <<~'SQL';
	SET default_transaction_read_only = off;
	SET statement_timeout = 0;
	SET lock_timeout = 0;
	SET client_min_messages = warning;
	ALTER DATABASE cases RESET ALL;
	DROP PUBLICATION IF EXISTS everything;
	SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace
	WHERE nspname !~ '^(pg_|information_schema|bulkload)' \gexec
	CREATE SCHEMA public;
	\connect
	SQL

# By the primary key, or else by a column that has an order.
sub split_by_key
{
	return $pair->on_source(<<~'SQL');
		SET client_encoding = 'UTF8';
		SET statement_timeout = 0;
		SELECT format('per_table => %L', json_object_agg(format('legacy.%I', relname), arguments))
		FROM pg_class c,
		     LATERAL ((SELECT json_build_object('split', 'key') FROM pg_index
		               WHERE indrelid = c.oid AND indisprimary)
		              UNION ALL
		              (SELECT json_build_object('split_columns', ARRAY[attname])
		               FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
		               WHERE attrelid = c.oid AND attnum > 0 AND typcategory IN ('B', 'D', 'E', 'N', 'S')
		               ORDER BY attnum)
		              LIMIT 1) AS best (arguments)
		WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
		SQL
}

# Runs a statement for each table of the source, given its name, the columns that take
# values, and one that an UPDATE may set.
sub each_table
{
	my ($statement) = @_;

	return $pair->on_source(<<~"SQL");
		SET default_transaction_read_only = off;
		SET statement_timeout = 0;
		SET session_replication_role = replica;
		SELECT format(\$\$$statement\$\$, c.oid::regclass, written, settable)
		FROM pg_class c,
		     LATERAL (SELECT string_agg(quote_ident(attname), ', '), min(quote_ident(attname)) FILTER (WHERE attidentity <> 'a')
		              FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')
		             AS columns (written, settable)
		WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' \\gexec
		SQL
}

# Sends every row through the stream as an update, a delete and an insert.
sub stream_all_rows
{
	each_table(<<~'SQL');
		DO $do$ BEGIN
			CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE ONLY %1$s;
			DELETE FROM ONLY %1$s;
			INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM kept;
			UPDATE ONLY %1$s SET %3$s = %3$s;
		END $do$
		SQL
	return $pair->error_of('SELECT max(job_id) FROM bulkload.jobs \gset' . "\nCALL bulkload_finish(:max)");
}

# Every case runs once for each variant, which gives an argument for bulkload_start.
# "auto" is the native transport, wherever that can serve. "with_follow" rewrites the
# source's rows, and so has to sort last.
my %variants = (
	auto => sub { q{transport => 'auto'} },
	binary => sub { q{transport => 'binary'} },
	text => sub { q{transport => 'text'} },
	key => \&split_by_key,
	staged => sub { $pair->on_target('CREATE PUBLICATION everything FOR ALL TABLES'); return },
	with_follow => sub { each_table('ALTER TABLE %s REPLICA IDENTITY FULL'); return 'follow => true' });

# A generated column is not sent, no statement can name the columns, or the source would
# refuse its own rows.
my %cannot_stream = map { $_ => 1 } qw(generated_columns no_copyable_columns not_valid_check);

sub chosen
{
	my ($variable, @names) = @_;
	my %wanted = map { $_ => 1 } split /[\s,]+/, $ENV{$variable} // '';

	return grep { !%wanted || $wanted{$_} } @names;
}

for my $case (chosen('CASES', map { basename($_) } glob 'test/cases/*'))
{
	my %sql = map { $_ => slurp_file("test/cases/$case/$_.sql") } qw(source target check);

	$pair->on_source($empty . $sql{source});
	my $expected = $pair->on_source($sql{check});

	for my $variant (chosen('VARIANTS', sort keys %variants))
	{
		next if $variant eq 'with_follow' && $cannot_stream{$case};
		my $label = "$case ($variant)";

		$pair->on_target(q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state NOT IN ('complete', 'cancelled')});
		$pair->on_target($empty . $sql{target});
		$pair->import_schema;
		is($pair->load_error('legacy.*', 'segment_rows => 500', $variants{$variant}->()), '', "$label loads")
		  or next;
		is(stream_all_rows(), '', "$label follows") if $variant eq 'with_follow';
		is($pair->on_target($sql{check}), $expected, "$label is identical");
		$pair->sound_ok(undef, "$label is sound");
	}
}

done_testing();
