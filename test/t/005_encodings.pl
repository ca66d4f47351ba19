# Pairs of encodings, and sessions whose defaults are as odd as can be on both sides.

use strict;
use warnings FATAL => 'all';

use Test::More;

use Bulkload::Test;

my $source = start_source();
my $target = start_target(conf => 'bulkload.trusted_servers = old');

sub pair_of
{
	my ($from, $to, $word) = @_;

	return Bulkload::Pair->new(
		$source, $target,
		native => 1,
		source_with => "ENCODING '$from' LOCALE 'C'",
		target_with => "ENCODING '$to' LOCALE 'C'",
		schema => "SET client_encoding = UTF8; CREATE TYPE label AS ENUM ('$word')",
		source_sql => <<~"SQL");
			CREATE TABLE "t$word" ("c$word" text PRIMARY KEY, c bpchar, v varchar(20), n name, a text[],
				j json, b jsonb, x xml, s tsvector, e label, raw bytea, long text);
			INSERT INTO "t$word" VALUES ('$word', '$word', '$word', '$word', '{$word}', '"$word"',
				'{"$word": "$word"}', '<a>$word</a>', '$word', '$word', '\\xe9ff', repeat('$word', 9000));
			SQL
}

for (
	[qw(UTF8 LATIN1 é)], [qw(LATIN1 UTF8 é)], [qw(LATIN1 LATIN1 é)], [qw(WIN1251 KOI8R ж)],
	[qw(EUC_JP UTF8 日)], [qw(SQL_ASCII UTF8 é)], [qw(UTF8 SQL_ASCII é)])
{
	my ($from, $to, $word) = @$_;
	my $pair = pair_of($from, $to, $word);

	for my $transport (qw(auto text))
	{
		my $job = $pair->load('legacy.*', q{mode => 'replace'}, "transport => '$transport'");

		$pair->same_output_ok(qq{SET client_encoding = UTF8; TABLE "t$word"}, "$from to $to by $transport");
		is($pair->on_target("SELECT matches FROM bulkload_verify($job)"), 't', 'and verified');
	}
}

my $pair = pair_of('UTF8', 'LATIN1', 'e');
$pair->on_source(q{SET client_encoding = UTF8; UPDATE te SET v = '日'});
like($pair->load_error('legacy.*'), qr/public.te: .*has no equivalent in encoding "LATIN1"/,
	'a character that the target lacks is an error');

$pair = pair_of('SQL_ASCII', 'UTF8', 'e');
$pair->on_source(q{UPDATE te SET v = E'\351'});
like($pair->load_error('legacy.*'), qr/public.te: .*invalid byte sequence/, 'and so are bytes that are no text');

$pair = Bulkload::Pair->new(
	$source, $target,
	native => 1,
	schema => <<~'SQL',
		CREATE TYPE bundle AS (d date, i interval, f float8, b bytea, a text[]);
		CREATE SCHEMA odd;
		CREATE FUNCTION odd.md5(bytea) RETURNS text LANGUAGE sql RETURN 'shadowed';
		CREATE TABLE odd.pg_class ();
		SQL
	source_sql => <<~'SQL');
		CREATE TABLE parent (id serial PRIMARY KEY, d date, t timestamptz, i interval, f float8, r real, b bytea,
			a text[], x xml, m money, c bundle, class regclass, s text) PARTITION BY RANGE (id);
		CREATE TABLE part PARTITION OF parent DEFAULT;
		CREATE INDEX ON parent (s) WHERE s <> 'back\slash' AND d > '2001-02-03';
		CREATE TABLE child (id int REFERENCES parent);
		INSERT INTO parent VALUES (DEFAULT, '2001-02-03', '2001-02-03 04:05:06+07', '-1 day -02:03:04', 0.1::float8 + 0.2,
			1.1234567, '\x005c', '{NULL,"NULL"}', 'text<a/>', 12.34,
			('2001-02-03', '-1 day +02:03', 1 / 3.0, '\x5c', '{NULL}'), 'odd.pg_class', 'a\b');
		INSERT INTO child VALUES (1);
		SQL

my %odd = (
	DateStyle => [ q{'SQL, DMY'}, q{'Postgres, MDY'} ],
	IntervalStyle => [qw(sql_standard iso_8601)],
	TimeZone => [ q{'Asia/Kolkata'}, q{'America/St_Johns'} ],
	client_encoding => [qw(LATIN2 WIN1250)],
	map { $_->[0] => [ $_->[1], $_->[1] ] } (
		[ extra_float_digits => -10 ], [ bytea_output => 'escape' ], [ array_nulls => 'off' ],
		[ xmloption => 'document' ], [ standard_conforming_strings => 'off' ], [ quote_all_identifiers => 'on' ],
		[ transform_null_equals => 'on' ], [ search_path => 'odd, pg_catalog, public' ],
		[ default_transaction_isolation => 'serializable' ], [ default_transaction_read_only => 'on' ],
		[ row_security => 'off' ], [ enable_tidscan => 'off' ], [ enable_seqscan => 'off' ],
		[ enable_indexscan => 'off' ], [ work_mem => q{'64kB'} ], [ idle_in_transaction_session_timeout => q{'20s'} ],
		[ session_replication_role => 'replica' ], [ exit_on_error => 'on' ]));
my $name = $pair->name;

$source->safe_psql('postgres', join '', map { "ALTER DATABASE $name SET $_ = $odd{$_}[0];" } sort keys %odd);
$target->safe_psql('postgres', join '', map { "ALTER DATABASE $name SET $_ = $odd{$_}[1];" } sort keys %odd);
for my $transport (qw(auto binary text))
{
	is($pair->on_target(<<~"SQL"), "t\nt", "odd defaults, by $transport");
		SET default_transaction_read_only = off;
		SELECT bulkload_start('legacy.*', mode => 'replace', transport => '$transport') AS job \\gset
		CALL bulkload_wait(:job);
		SELECT matches FROM bulkload_verify(:job);
		SQL
}
$_->safe_psql('postgres', "ALTER DATABASE $name RESET ALL") for $source, $target;
$pair->same_rows_ok('parent');
$pair->same_output_ok(q{SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1}, 'the indexes are alike');

done_testing();
