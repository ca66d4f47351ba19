# A real database loads with one call. SAMPLES names the directory of Chinook_PostgreSql.sql.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Test;

my $script = ($ENV{SAMPLES} // '') . '/Chinook_PostgreSql.sql';
plan skip_all => 'SAMPLES does not lead to Chinook' unless $ENV{SAMPLES} && -r $script;

my $pair = Bulkload::Pair->new(start_source(), start_target(),
	source_sql => slurp_file($script) =~ s/\A.*^\\c chinook;//msr);

sub schema_of
{
	my ($node) = @_;
	my ($dump, $errors) = run_command([ 'pg_dump', '--schema-only', $node->connstr($pair->name) ]);

	die $errors if $errors;
	return $dump =~ s/^\\(un)?restrict .*//mgr;
}

$pair->on_target(schema_of($pair->source));
my $before = schema_of($pair->target);

my $job = $pair->start('legacy.*');
is(schema_of($pair->target), $before, 'a load under way does not show in a dump');
is($pair->on_target("CALL bulkload_wait($job); SELECT count(*) FROM bulkload_verify($job) WHERE matches"),
	11, 'all tables verify');
$pair->same_rows_ok($_) for split /\n/, $pair->on_source(q{SELECT tablename FROM pg_tables WHERE schemaname = 'public'});
$pair->sound_ok;
is(schema_of($pair->target), $before, 'the schema is as it was');

$pair->load('legacy.*', q{mode => 'replace'});
is(schema_of($pair->target), $before, 'also after replacing');

$pair->on_target('DROP TABLE ' . $pair->on_source(q{SELECT string_agg(tablename, ',') FROM pg_tables WHERE schemaname = 'public'}));
$pair->load('legacy.*');
is(schema_of($pair->target), $before, 'and when the job creates the tables');

done_testing();
