-- What the manual's examples take for granted on the target. An example that creates
-- one of these objects gets to do so.
CREATE ROLE ann LOGIN;
CREATE ROLE monitor LOGIN;

CREATE EXTENSION postgres_fdw;
CREATE EXTENSION bulkload;
CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host 'db1', dbname 'shop');
CREATE USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (user 'reader', password '...');
CREATE SCHEMA legacy;
IMPORT FOREIGN SCHEMA public FROM SERVER old INTO legacy;

CREATE TABLE orders (LIKE legacy.orders, PRIMARY KEY (id));
CREATE TABLE prices (LIKE legacy.prices, PRIMARY KEY (item));
CREATE TABLE stock (item int PRIMARY KEY, amount int);
CREATE TABLE customers (id int PRIMARY KEY);
