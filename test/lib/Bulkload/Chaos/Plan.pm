package Bulkload::Chaos::Plan;

# Draws a round from its seed:
#   mode         and whether it is incremental, or is to follow
#   bad_rows     how many rows the target's constraints refuse
#   published    the target is in a publication, so that even a copy is staged
#   async        the source's writers commit asynchronously, so that a crash loses commits
#   arguments    for bulkload_start
#   faults       each with its name, the phase and percent at which it strikes, and a number
#   stream_faults  those that strike once the job follows

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

use Bulkload::Chaos::Faults;

our @EXPORT = qw(draw_plan describe_plan);

my @MODES = split /[\s,]+/, $ENV{MODES} // 'copy replace append upsert incremental delete merge follow';

my $MERGE = <<'SQL' =~ s/\s+/ /gr;
merge_clauses => 'WHEN MATCHED THEN UPDATE SET account = s.account, amount = s.amount, body = s.body
	WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.account, s.amount, s.body)',
per_table => '{"legacy.ledger": {"merge_clauses":
	"WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.name, s.rows, s.keys, s.contents)"}}'
SQL

# Consecutive seeds take the modes in turn, and the first of their faults too.
sub draw_plan ($seed)
{
	srand $seed;
	my $kind = $MODES[ $seed % @MODES ];
	my %plan = (seed => $seed, map { $_ => $kind eq $_ } qw(incremental follow));
	my $is_plain = $kind ne 'incremental' && $kind ne 'delete';
	my $transport = _pick(qw(binary text), $plan{incremental} ? () : 'native');

	$plan{mode} = $plan{follow} ? _pick(qw(copy replace)) : $plan{incremental} ? 'upsert' : $kind;
	$plan{publishes} = $plan{mode} eq 'copy' || $plan{mode} eq 'replace';
	$plan{published} = $plan{publishes} && rand() < 0.3;
	$plan{bad_rows} = $is_plain && !$plan{follow} && rand() < 0.4 ? 5 : 0;
	$plan{async} = $is_plain && rand() < 0.5;
	$plan{arguments} = [
		"mode => '$plan{mode}'",
		"transport => '$transport'",
		"max_errors => $plan{bad_rows}",
		'workers => ' . _pick(1 .. 3),
		_split($transport, $kind),
		(map { "$_ => true" } grep { $plan{$_} } qw(incremental follow)),
		$kind eq 'merge' ? $MERGE : ()
	];
	$plan{faults} = [ _faults($seed, $plan{publishes} ? qw(indexing checking publishing finishing) : ('applying') x 4) ];
	$plan{stream_faults} = [ map { +{ name => _pick(sort keys %FAULTS), dice => int rand 1000 } } 1 .. _pick(1, 2) ]
	  if $plan{follow};
	return \%plan;
}

sub describe_plan ($plan)
{
	return join ' ', "seed $plan->{seed}:", (map { /^(?:mode|transport|split) => '(\w+)'/ } @{ $plan->{arguments} }),
	  grep { $plan->{$_} } qw(incremental follow published bad_rows async);
}

sub _pick (@choices) { return $choices[ rand @choices ] }

sub _split ($transport, $kind)
{
	my $split = _pick(qw(auto pages none partitions subpartitions), $transport eq 'native' ? () : qw(key key));

	return "split => '$split'" if $split !~ /partitions/;

	# Only one table can be split so, and a merge has its own per_table.
	return $kind eq 'merge' ? () : qq{per_table => '{"legacy.entries": {"split": "$split"}}'};
}

sub _faults ($seed, @late_phases)
{
	my @names = sort keys %FAULTS;
	my @phases = (('reading') x 5, @late_phases);
	my @moments = sort { $a <=> $b } map { rand @phases } 1 .. _pick(1, 2, 2, 3);
	my @faults;

	for my $moment (@moments)
	{
		my $phase = $phases[$moment];

		push @faults,
		  {
			name => @faults ? _pick(@names) : $names[ $seed % @names ],
			phase => $phase,
			percent => int($phase eq 'reading' ? $moment * 16 : $phase eq 'applying' ? 80 + ($moment - 5) * 5 : 0),
			dice => int rand 1000
		  };
	}
	return @faults;
}

1;
