package Bulkload::Chaos;

# Loads a source that is under constant writes while random faults strike, and proves that
# the target got exactly one snapshot of it.  A seed fixes a round's plan, not its timing.
#
#   Chaos/Plan.pm    what a round does      Chaos/tables.sql  the tables and their ledger
#   Chaos/Faults.pm  what can go wrong      Chaos/check.sql   what must hold afterwards

use v5.26;
use warnings;
use experimental 'signatures';

use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(time);

use Bulkload::Chaos::Faults;
use Bulkload::Chaos::Plan;
use Bulkload::Chaos::Writer;
use Bulkload::Follow;
use Bulkload::Test;

my $PATIENCE = $PostgreSQL::Test::Utils::timeout_default;

my $CONF = <<'CONF';
restart_after_crash = on
log_statement = none
shared_buffers = 32MB
autovacuum_naptime = 5s
deadlock_timeout = 200ms
jit = off
wal_level = logical
CONF

sub new ($class)
{
	my $self = bless {}, $class;
	my $source = start_source(conf => $CONF);
	my $target = start_target(conf => $CONF . <<~'CONF');
		bulkload.trusted_servers = old
		bulkload.checkpoint_size = 64kB
		bulkload.heartbeat_timeout = 2s
		CONF

	$self->{relay} = open $self->{relay_output}, '-|', $^X, 'test/bench/relay.pl', $source->port, 1e9, 0
	  or die "cannot start the relay: $!\n";
	$self->{pair} = Bulkload::Pair->new(
		$source, $target,
		native => 1,
		port => readline($self->{relay_output}) + 0,
		schema => _script('common') . _script('tables'),
		source_sql => _script('source'),
		target_sql => _script('target') . 'CREATE EXTENSION amcheck; CREATE EXTENSION pg_visibility');

	# A connection that stalls while it is being made is timed by this, not by the heartbeat.
	$self->sql('target', q{ALTER SERVER old OPTIONS (connect_timeout '3')});
	return $self;
}

sub DESTROY ($self)
{
	kill 'TERM', $self->{relay} if $self->{relay};
	return;
}

sub pair ($self) { return $self->{pair} }

sub cut_connections ($self)   { return kill 'USR1', $self->{relay} }
sub stall_connections ($self) { return kill 'USR2', $self->{relay} }

# Runs SQL on the source or the target.  Dies on an error, unless it is an expected one.
sub sql ($self, $side, $sql, $expected = undef)
{
	my ($status, $output, $errors) = $self->pair->$side->psql($self->pair->name, $sql, timeout => 2 * $PATIENCE);

	die "on the $side: $errors\n" if $status && !($expected && $errors =~ $expected);
	return $output;
}

sub await ($self, $side, $query)
{
	return $self->pair->$side->poll_query_until($self->pair->name, $query) || die "timed out on the $side: $query\n";
}

# One test.
sub round_ok ($self, $seed)
{
	my $round = draw_plan($seed);
	my $began = time;

	$round->{log_starts} = { map { $_ => -s $self->pair->$_->logfile } qw(source target) };
	return subtest describe_plan($round) => sub {
		my $error = eval { $self->_play($round); 1 } ? '' : $@;

		$_->stop for values %{ $round->{writers} };
		note sprintf '%s; %.1f s', join(', ', @{ $round->{struck} }) || 'no fault struck', time - $began;
		is($error, '', 'the job completes') and $self->_check($round);
		is($self->_complaints($round), '', 'the logs show no other crash, and no leak');
		$self->_explain($round) if !Test::More->builder->is_passing;
		$self->_reset if $error;
	};
}

# How often each fault, and each phase, was hit.
sub tally ($self)
{
	return join ', ', map { "$_ $self->{tally}{$_}" } sort keys %{ $self->{tally} };
}

sub _script ($name) { return slurp_file(__FILE__ =~ s/\.pm$/\/$name.sql/r) }

sub _play ($self, $round)
{
	@$round{qw(writers struck)} = ({}, []);
	$self->_prepare($round);
	$round->{lines} = $round->{async} ? 1 : $self->sql('source', 'SELECT count(*) FROM ledger');

	# The rate leaves the faults about half a second of reading to hit.
	$round->{job} = $self->pair->start('legacy.*', @{ $round->{arguments} }, q{max_rate => '2MB'});
	$self->_strike($round, $_) for @{ $round->{faults} };
	$self->_follow($round) if $round->{follow};

	my $state = $self->_await_job($round);
	die "the job is $state\n" if $state ne 'complete';
	return;
}

# Faults strike the stream while changes flow. After the cut-over, no line may be missing.
sub _follow ($self, $round)
{
	for my $fault (@{ $round->{stream_faults} })
	{
		$self->_await_change($round);
		$self->_strike($round, $fault);
	}
	$self->_await_change($round);
	delete($round->{writers}{source})->stop;
	$self->_await_no_writer('source');
	$round->{lines} = $self->sql('source', 'SELECT count(*) FROM ledger');
	$self->sql('target', "CALL bulkload_finish($round->{job}, '$PATIENCE s')");
	return;
}

sub _await_change ($self, $round)
{
	my $state = $self->_await_job($round);

	die "the job is $state\n" if $state ne 'following';
	my $lines = $self->sql('target', 'SELECT count(*) FROM ledger');
	my $deadline = time + $PATIENCE;
	until ($self->sql('target', "SELECT count(*) > $lines FROM ledger, pg_sleep(0.05)") eq 't')
	{
		$state = $self->_await_job($round);
		die "no change arrives, and the job is $state\n" if $state ne 'following' || time > $deadline;
	}
	return;
}

sub _await_no_writer ($self, $side)
{
	return $self->await($side, q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'});
}

sub _prepare ($self, $round)
{
	my $is_strict = $round->{bad_rows} ? 'true' : 'false';
	my $may_delete = $round->{incremental} ? 'false' : 'true';
	my $commit = $round->{async} ? 'off' : 'on';

	$self->sql('source', 'BEGIN;' . _script('tables') . 'CALL chaos.fill(); COMMIT; CHECKPOINT');
	$self->sql('target',
			'BEGIN;' . _script('tables')
		  . "CALL chaos.fill('$round->{mode}', $is_strict); DROP PUBLICATION IF EXISTS onward;"
		  . ($round->{published} ? 'CREATE PUBLICATION onward FOR TABLE entries, archive;' : '')
		  . 'COMMIT; CHECKPOINT');
	$self->_add_writer($round, 'source', "SET synchronous_commit = $commit; CALL chaos.write($may_delete);");

	if ($round->{incremental})
	{
		$self->pair->load('legacy.*', @{ $round->{arguments} });
		$self->sql('target', 'TRUNCATE chaos.audit');
	}
	$self->_add_writer($round, 'target', $round->{publishes} ? 'CALL chaos.read();' : 'CALL chaos.write();');
	return;
}

sub _add_writer ($self, $round, $side, $statement)
{
	$round->{writers}{$side} = Bulkload::Chaos::Writer->new($self->pair->$side, $self->pair->name, $statement);
	return;
}

# Without a phase, waits for the job to end or to follow.
sub _await_job ($self, $round, $phase = undef, $percent = undef)
{
	my $least = $phase ? "'$phase', $percent" : 'NULL, NULL';

	$_->revive for values %{ $round->{writers} };
	return $self->sql('target', "CALL chaos.await($round->{job}, $least, '$PATIENCE s', NULL)");
}

sub _strike ($self, $round, $fault)
{
	my $phase = $self->_await_job($round, @$fault{qw(phase percent)});

	return if $phase eq 'complete' || $phase eq 'failed';
	$FAULTS{ $fault->{name} }->($self, $round->{job}, $fault->{dice}) or return;
	push @{ $round->{struck} }, "$fault->{name} while $phase";
	$self->{tally}{$_}++ for $fault->{name}, "while $phase";
	return;
}

sub _check ($self, $round)
{
	my $variables = join '', map { "\\set $_ $round->{$_}\n" } qw(job mode bad_rows lines);

	# A stalled connection cannot tell the source that it was closed.
	$self->cut_connections;
	$self->_await_no_writer('target');
	is($self->sql('target', $variables . _script('check')), '', 'one snapshot, applied once, within the constraints');
	$self->pair->sound_ok;
	ok($self->pair->target->poll_query_until($self->pair->name, <<~'SQL'), 'nothing is left on the target');
		SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type IN ('bulkload leader', 'bulkload worker'))
		   AND NOT EXISTS (SELECT FROM pg_class WHERE relname ~ '^job\d+_')
		   AND NOT EXISTS (SELECT FROM bulkload.work_table)
		   AND NOT EXISTS (SELECT FROM bulkload.extent)
		SQL
	ok($self->pair->source->poll_query_until($self->pair->name, <<~'SQL'), 'nothing is left on the source');
		SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'bulkload%')
		SQL
	nothing_left_ok($self->pair, 'the cut-over') if $round->{follow};
	return;
}

sub _complaints ($self, $round)
{
	return join "\n", grep { /terminated by signal (?!9:)|PANIC|TRAP|WARNING:.*(leak|not closed|still active)/ }
	  map { split /\n/, slurp_file($self->pair->$_->logfile, $round->{log_starts}{$_}) } qw(source target);
}

sub _explain ($self, $round)
{
	diag "bulkload_start with: @{[ join ', ', @{ $round->{arguments} } ]}";
	diag "faults: @{[ join ', ', @{ $round->{struck} } ]}";
	diag $self->sql('target', <<~"SQL", qr//) if $round->{job};
		SELECT state, phase, percent, error FROM bulkload.jobs WHERE job_id = $round->{job};
		SELECT target, step, protocol, error FROM bulkload.tables WHERE job_id = $round->{job};
		SELECT pid, role, target, activity FROM bulkload.workers;
		SELECT at::time(3), kind, message, detail FROM bulkload.events WHERE job_id = $round->{job}
		ORDER BY event_id LIMIT 40;
		SQL
	return;
}

# So that one bad round does not spoil the next.
sub _reset ($self)
{
	$self->cut_connections;
	$self->await($_, 'SELECT true') for qw(source target);
	$self->sql('target', q{SELECT bulkload_cancel(job_id) FROM bulkload.jobs WHERE state NOT IN ('complete', 'cancelled')});
	return;
}

1;
