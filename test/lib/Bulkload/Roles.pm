package Bulkload::Roles;

# For tests that work as ordinary roles.

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use Exporter 'import';
use PostgreSQL::Test::Utils;

our @EXPORT = qw(admit as_role error_as load_as);

# Gives roles what a load of "legacy" takes, but for rights on its targets.
sub admit
{
	my ($pair, @roles) = @_;

	$pair->on_target(<<~"SQL") for @roles;
		GRANT USAGE ON SCHEMA bulkload, legacy TO $_;
		GRANT SELECT ON ALL TABLES IN SCHEMA legacy TO $_;
		CREATE USER MAPPING FOR $_ SERVER old OPTIONS (user :'USER', password_required 'false');
		SQL
	return;
}

# Like on_target, in a session of that role.
sub as_role
{
	my ($pair, $role, $sql) = @_;
	my ($status, $output, $messages) = _run($pair, $role, $sql);

	croak "as $role: $messages" if $status;
	return $output;
}

# Like error_of.
sub error_as
{
	my ($pair, $role, $sql) = @_;
	my ($status, undef, $messages) = _run($pair, $role, $sql);

	return $status ? $messages : '';
}

# Like load_error, but with the arguments of bulkload_start as one text.
sub load_as
{
	my ($pair, $role, $arguments) = @_;
	return error_as($pair, $role, "CALL bulkload_wait(bulkload_start($arguments))");
}

sub _run
{
	my ($pair, $role, $sql) = @_;

	return $pair->target->psql(
		$pair->name, $sql,
		extra_params => [ '-U', $role ],
		timeout => $PostgreSQL::Test::Utils::timeout_default);
}

1;
