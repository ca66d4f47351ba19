package Bench::MariaDBCases;

# A table in MariaDB, whose server is started on demand.

use v5.26;
use warnings;

use Exporter 'import';

use Bench::Data;
use Bench::Schema;
use Bench::Shell;
use Bulkload::MariaDB;

our @EXPORT = qw(mariadb_cases);

my $COLUMNS = 'id bigint NOT NULL, customer int, status varchar(12), total decimal(12,2), placed date, note varchar(80)';

sub mariadb_cases
{
	my ($options) = @_;

	Bulkload::MariaDB::available() or die "the suite \"mariadb\" needs MariaDB, and mysql_fdw for this PostgreSQL\n";
	my $mariadb = Bulkload::MariaDB->new(@$options{qw(mariadb_directory mariadb_port)},
		qw(--innodb-buffer-pool-size=1G --innodb-log-file-size=256M));
	my $rows = int(2e6 * $options->{scale});
	my $table = { name => 'orders', columns => $COLUMNS, rows => $rows, has_enum => 'f' };
	my $case = {
		name => 'orders',
		mariadb => $mariadb,
		database => _generate($mariadb, $rows),
		tables => [$table],
		arguments => q{split_columns => '{id}'}
	};
	my $load = new_load($options, $case, 'bench', $options->{source_port});

	# This scan also warms MariaDB's cache.
	query($load->{target}, $mariadb->import_sql($case->{database}, 'legacy'), 'CREATE VIEW orders AS TABLE legacy.orders');
	($table->{digest}) = digests($load->{target}, $table);
	$table->{digest} =~ /^orders\|$rows\|/ or die "mysql_fdw did not return $rows rows\n";
	return $case;
}

# Returns the database. One statement makes the table, so it is whole if it is there.
sub _generate
{
	my ($mariadb, $rows) = @_;
	my $database = "orders_$rows";

	$mariadb->query(<<~"SQL");
		CREATE DATABASE IF NOT EXISTS $database;
		USE $database;
		CREATE TABLE IF NOT EXISTS orders ($COLUMNS, PRIMARY KEY (id))
		SELECT seq AS id, crc32(seq) % 100000 AS customer, elt(1 + seq % 3, 'open', 'shipped', 'returned') AS status,
			crc32(seq) % 1000000 / 100 AS total, DATE '2020-01-01' + INTERVAL seq % 2000 DAY AS placed,
			if(seq % 5, concat('Bestellung für ', md5(seq)), NULL) AS note
		FROM seq_1_to_$rows;
		FLUSH TABLES orders FOR EXPORT;
		UNLOCK TABLES;
		SQL
	return $database;
}

1;
