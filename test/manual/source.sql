-- The source's tables that the manual's examples name.
CREATE TABLE orders (id int PRIMARY KEY, order_no int UNIQUE, created_at timestamptz DEFAULT now());
CREATE TABLE lines (shop int, day date, PRIMARY KEY (shop, day));
CREATE TABLE items (id int PRIMARY KEY);
CREATE TABLE prices (item int PRIMARY KEY, price numeric);
CREATE TABLE movements (item int, amount int);
CREATE TABLE visits (id int PRIMARY KEY, day date);
CREATE TABLE cancelled (order_no int);
CREATE TABLE erased (id int);
CREATE VIEW open_orders AS SELECT id AS order_id FROM orders;

INSERT INTO orders SELECT i, i FROM generate_series(1, 100) i;
INSERT INTO lines SELECT i, '2024-01-01' FROM generate_series(1, 30) i;
INSERT INTO items VALUES (1), (2);
INSERT INTO prices VALUES (1, 9.99), (2, 5);
INSERT INTO movements VALUES (1, 5), (2, 7);
INSERT INTO visits VALUES (1, current_date);
INSERT INTO cancelled VALUES (3);
INSERT INTO erased VALUES (1);

CREATE ROLE reader LOGIN REPLICATION PASSWORD '...';
GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;

-- To follow a table takes its owner's rights.
ALTER TABLE items OWNER TO reader;
GRANT CREATE ON DATABASE shop TO reader;
