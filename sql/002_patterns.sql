-- Which tables a call loads, and into what.
CALL start_afresh();
CALL on_source($$
    CREATE TABLE orders (id int);
    CREATE TABLE order_lines (id int);
    CREATE TABLE "Customers" ("Id" int, "Name" text);
    CREATE TABLE "a.b, ""c""*" (id int);
    CREATE TABLE "Twin" (id int);
    CREATE TABLE "TWIN" (id int);
    CREATE VIEW recent AS TABLE orders;
    INSERT INTO orders SELECT generate_series(1, 10);
    INSERT INTO order_lines SELECT generate_series(1, 1000);
    INSERT INTO "Customers" VALUES (1, 'Ann');
$$);
CALL import();

-- Shows the sources and targets of a dry run.
CREATE PROCEDURE plan(arguments text) LANGUAGE plpgsql AS $$
DECLARE
    worked boolean;
BEGIN
    CALL try(format('SELECT bulkload_start(%s)', arguments), worked);
    IF worked THEN
        RAISE NOTICE '%', (SELECT string_agg(source || ' -> ' || target, E'\n' ORDER BY source COLLATE "C")
                           FROM bulkload.tables WHERE job_id = last_job());
    END IF;
    ROLLBACK;
END $$;

CALL plan($$'legacy.*'$$);
CALL plan($$'legacy.order*, legacy.orders,'$$);
CALL plan($$' LEGACY . Order? '$$);
CALL plan($$'leg*.(orders|order_l[a-z]{1,4})'$$);
CALL plan($$'legacy."a.b, ""c""*"'$$);
CALL plan($$'legacy.recent'$$);
SET search_path = legacy, public, helpers;
CALL plan($$'orders'$$);
RESET search_path;

-- Case is ignored where one candidate remains.
CALL plan($$'legacy.customers'$$);
CALL plan($$'legacy.twin'$$);
CALL plan($$'legacy."TWIN"'$$);

CALL plan($$'legacy.nothing*'$$);
CALL plan($$'legacy.orders, legacy.nothing'$$);
CALL plan($$'legacy.rec*'$$);
CALL plan($$'pg_catalog.pg_class'$$);
CALL plan($$''$$);
CALL plan($$'a.b.c'$$);
CALL plan($$'legacy."orders'$$);
CALL plan($$'legacy.(orders'$$);
CALL plan($$'{legacy.orders}'$$);
CALL plan($$'legacy.order%'$$);
CALL plan($$'legacy'$$);
CALL plan($$'orders'$$);

-- exclude
CALL plan($$'legacy.*', exclude => 'legacy.*r*, twi*'$$);
CALL plan($$'legacy.order*', exclude => '*'$$);
CALL plan($$'legacy.order*', exclude => 'order_lines'$$);
CALL plan($$'legacy.orders', exclude => 'order_lines, tmp_*'$$);
CALL plan($$'legacy.order*', exclude => 'ordres'$$);
CALL plan($$'legacy.order*', exclude => 'public.orders'$$);

-- target and target_schema
CALL plan($$'legacy.orders', target => 'Sales.Archive'$$);
CALL plan($$'legacy.orders', target => '"Old Orders"', target_schema => 'attic'$$);
CALL plan($$'legacy.order*', target_schema => '"My Copy"'$$);
CALL plan($$'legacy.orders', target => '"".orders'$$);
CREATE SCHEMA "Stage";
CREATE TABLE "Stage"."ORDERS" (id int);
CALL plan($$'legacy.orders', target_schema => 'stage'$$);
CREATE TABLE twin (id int);
CALL plan($$'legacy.twi*'$$);
CREATE TABLE "Twin" (id int);
DROP TABLE twin;
CALL plan($$'legacy.twi*'$$);

-- per_table
CALL plan($$'legacy.order*', per_table => '{"legacy.*": {"target_schema": "a"}, "orders": {"target": "b.o"}}'$$);
CALL plan($$'legacy.order*', per_table => '{"legacy.*": {"target": "same"}}'$$);
CALL plan($$'legacy.order*', per_table => '{"orders": {" Target ": "by_name"}, "legacy.*rs": {"target": "one"},
                                            "order*": {"target": "both"}}'$$);
CALL plan($$'legacy.orders', per_table => '[]'$$);
CALL plan($$'legacy.orders', per_table => '{"orders": 1}'$$);
CALL plan($$'legacy.orders', per_table => '{"order_lines": {}}'$$);
CALL plan($$'legacy.orders', per_table => '{"orders": {"mode": "append"}}'$$);
CALL plan($$'legacy.orders', per_table => '{"orders": {"workers": "many"}}'$$);
CALL plan($$'legacy.orders', per_table => '{"orders": {"workers": 1.5}}'$$);
CALL plan($$'legacy.orders', per_table => '{"orders": {"target": ["a"]}}'$$);

CREATE TABLE customers (name text, id bigint, since date DEFAULT '2000-01-01');
CALL load($$'legacy.order*, legacy.customers', filter => 'id <= 5',
            per_table => '{"orders": {"filter": "id > 8"}, "customers": {"filter": null}}'$$);
SELECT source, target, rows_loaded FROM bulkload.tables ORDER BY rows_loaded;
SELECT name, id, since = '2000-01-01' AS has_default FROM customers;
