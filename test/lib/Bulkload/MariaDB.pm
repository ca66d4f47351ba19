package Bulkload::MariaDB;

# A throw-away MariaDB on loopback, which stops when the script ends.
#
#   my $mariadb = Bulkload::MariaDB->new($directory, $port);
#   $mariadb->query('CREATE DATABASE shop; CREATE TABLE shop.t (id int)');
#   $node->safe_psql('postgres', $mariadb->import_sql('shop', 'legacy'));

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use File::Path qw(make_path);
use IPC::Run qw(run);
use List::Util qw(first);
use POSIX qw(WNOHANG);
use Time::HiRes qw(sleep);

my ($user, $password) = qw(reader secret);
my @servers;

sub _server_program
{
	return first { -x } map { "$_/mariadbd" } split(/:/, $ENV{PATH}), '/usr/sbin';
}

# Are MariaDB, and mysql_fdw for the PostgreSQL on the PATH, installed?
sub available
{
	run([ 'pg_config', '--sharedir' ], '>', \my $share) or return 0;
	chomp $share;
	return _server_program() && -e "$share/extension/mysql_fdw.control";
}

# Starts a server in a new directory. Further arguments are options of mariadbd.
sub new
{
	my ($class, $directory, $port, @options) = @_;
	my $self = bless { directory => $directory, port => $port, owner => $$ }, $class;

	$self->{options} = [
		"--datadir=$directory/data", "--tmpdir=$directory",
		'--innodb-log-file-size=16M', '--character-set-server=utf8mb4', @options
	];
	my $output;
	make_path($directory);
	run(
		[
			'mariadb-install-db', '--no-defaults', @{ $self->{options} },
			'--skip-test-db', '--skip-name-resolve', '--auth-root-authentication-method=socket'
		],
		'>&', \$output) or croak "mariadb-install-db failed: $output";

	# It runs at every start.
	open my $file, '>', "$directory/init.sql" or croak "$directory/init.sql: $!";
	print {$file} "GRANT ALL ON *.* TO $user\@'127.0.0.1' IDENTIFIED BY '$password';\n";
	close $file or croak "$directory/init.sql: $!";

	push @servers, $self;
	$self->start;
	return $self;
}

sub port { my ($self) = @_; return $self->{port} }
sub url  { my ($self, $database) = @_; return "mysql://$user:$password\@127.0.0.1:$self->{port}/$database" }

sub start
{
	my ($self) = @_;
	my $directory = $self->{directory};

	$self->{pid} = fork // croak "fork: $!";
	if ($self->{pid} == 0)
	{
		open STDOUT, '>>', "$directory/log" and open STDERR, '>&', \*STDOUT or POSIX::_exit(1);
		exec _server_program(), '--no-defaults', @{ $self->{options} },
		  '--bind-address=127.0.0.1', "--port=$self->{port}", '--socket=socket',
		  '--skip-name-resolve', "--init-file=$directory/init.sql"
		  or POSIX::_exit(1);
	}
	for (1 .. 1800)
	{
		return if eval { $self->query('SELECT 1') };
		last if waitpid($self->{pid}, WNOHANG);
		sleep 0.1;
	}
	croak "MariaDB did not start; see $directory/log";
}

# As in a crash.
sub stop
{
	my ($self) = @_;
	my $pid = delete $self->{pid} or return;

	kill 'KILL', $pid;
	waitpid $pid, 0;
	return;
}

# Returns the rows as psql -At would print them, and dies on an error.
sub query
{
	my ($self, $sql) = @_;
	my @client = (
		'mariadb', '--no-defaults', '--protocol=tcp', '--host=127.0.0.1', "--port=$self->{port}",
		"--user=$user", "--password=$password", '--default-character-set=utf8mb4',
		'--batch', '--raw', '--skip-column-names');
	my ($rows, $errors);

	run(\@client, '<', \$sql, '>', \$rows, '2>', \$errors) or croak "MariaDB: $errors";
	chomp $rows;
	return $rows =~ tr/\t/|/r;
}

# SQL for PostgreSQL: the foreign server "maria", and a database imported into a new schema.
sub import_sql
{
	my ($self, $database, $schema) = @_;

	return <<~"SQL";
		SET client_min_messages = warning;
		CREATE EXTENSION IF NOT EXISTS mysql_fdw;
		CREATE SERVER IF NOT EXISTS maria FOREIGN DATA WRAPPER mysql_fdw
			OPTIONS (host '127.0.0.1', port '$self->{port}', character_set 'utf8mb4');
		CREATE USER MAPPING IF NOT EXISTS FOR CURRENT_USER SERVER maria
			OPTIONS (username '$user', password '$password');
		CREATE SCHEMA $schema;
		IMPORT FOREIGN SCHEMA "$database" FROM SERVER maria INTO $schema;
		SQL
}

END
{
	local $? = 0;
	$_->stop for grep { $_->{owner} == $$ } @servers;
}

1;
