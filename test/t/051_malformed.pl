# Damaged data fails its segment, in either transport, and leaves the server running.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;

use Bulkload::Damage;
use Bulkload::Test;

my $pair = Bulkload::Pair->new(
	start_source(), start_target(conf => 'bulkload.trusted_servers = old'),
	native => 1,
	schema => 'CREATE TABLE t (name text, day date)',
	source_sql => q{INSERT INTO t SELECT 'name ' || i, '2020-01-01' FROM generate_series(1, 100) AS i});
$pair->on_target(q{ALTER SERVER old OPTIONS (ADD sslmode 'disable', ADD gssencmode 'disable')});

# Each of these returns a function that damages a message.
sub cut
{
	my ($length) = @_;
	return sub { substr $_[0], 0, $length };
}

sub overwrite
{
	my ($offset, $bytes) = @_;
	return sub { my ($body) = @_; substr $body, $offset, length $bytes, $bytes; $body };
}

my $binary = q{transport => 'binary'};
my $plain = q{transport => 'native', compression => 'none'};

# The arguments, which message to damage and how, and the error. A block has a header of
# 8 bytes and its first tuple one of 16.
my @trials = (
	[ $binary, 0, overwrite(0, 'X'), 'COPY header is wrong' ],
	[ $binary, 5, cut(-1), 'field is longer than its row' ],
	[ $binary, 5, overwrite(0, "\0\3"), 'wrong number of fields' ],
	[ $binary, 5, overwrite(6, "\xff"), 'invalid byte sequence' ],
	[ $binary, 5, overwrite(-4, "\x7f\xff\xff\xf0"), 'date out of range' ],
	[ $binary, 100, sub { () }, 'COPY data ends early' ],
	[ $plain, 0, cut(-8), 'block has the wrong length' ],
	[ $plain, 0, overwrite(8, "\xff\xff\xff\x7f"), 'tuple has the wrong length' ],
	[ $plain, 0, overwrite(24, "\1"), 'points into the source' ],
	[ $plain, 0, sub { () }, 'as many rows as were sent' ],
	[ $plain, 1, sub { () }, 'without a row count' ],
	[ q{compression => 'lz4'}, 0, cut(-3), 'does not decompress' ],
	[ q{compression => 'zstd'}, 0, cut(-3), 'does not decompress' ],);

sub connect_to
{
	my ($port) = @_;
	return $pair->on_target("ALTER SERVER old OPTIONS (SET port '$port')");
}

my $job;
for my $trial (@trials)
{
	my ($arguments, $victim, $damage, $error) = @$trial;
	my $relay = Bulkload::Damage->new($pair->source, sub { $_[1] == $victim ? $damage->($_[0]) : $_[0] });

	$pair->on_target("SELECT bulkload_cancel($job)") if $job;
	connect_to($relay->port);
	$job = $pair->start('legacy.t', $arguments);
	like($pair->error_of("CALL bulkload_wait($job)"), qr/\Q$error/, "$arguments: $error");
	is($pair->on_target("SELECT state, (SELECT count(*) FROM t) FROM bulkload.segments WHERE job_id = $job"),
		'failed|0', 'the segment has failed, and the target is untouched');
}

connect_to($pair->source->port);
$pair->on_target("SELECT bulkload_resume($job); CALL bulkload_wait($job)");
$pair->same_rows_ok('t', 'the job resumes over a sound link');
unlike(slurp_file($pair->target->logfile), qr/terminated by signal/, 'nothing has crashed');

done_testing();
