-- What the other files build on.  Each of them begins with CALL start_afresh(),
-- so that its output is the same whatever ran before.
--
-- The source is a second database on this server, behind the foreign server
-- "old".  on_source() runs SQL there, as does \c contrib_regression_source.
SET client_min_messages = warning;
DROP DATABASE IF EXISTS contrib_regression_source;
CREATE DATABASE contrib_regression_source;
RESET client_min_messages;
ALTER DATABASE contrib_regression SET search_path = public, helpers;
SET search_path = public, helpers;

CREATE SCHEMA helpers;
GRANT USAGE ON SCHEMA helpers TO PUBLIC;
CREATE EXTENSION dblink SCHEMA helpers;
CREATE EXTENSION postgres_fdw SCHEMA helpers;

CREATE FUNCTION helpers.source_address() RETURNS text LANGUAGE sql
RETURN format('host=127.0.0.1 port=%s dbname=contrib_regression_source user=%s',
              current_setting('port'), session_user);

CREATE PROCEDURE helpers.on_source(commands text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM dblink_exec(source_address(), 'SET client_min_messages = warning; ' || commands);
END $$;

CREATE PROCEDURE helpers.on_both(commands text) LANGUAGE plpgsql AS $$
BEGIN
    CALL on_source(commands);
    EXECUTE commands;
END $$;

-- Makes "legacy" anew from the source's public schema.
CREATE PROCEDURE helpers.import() LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    DROP SCHEMA IF EXISTS legacy CASCADE;
    CREATE SCHEMA legacy;
    IMPORT FOREIGN SCHEMA public FROM SERVER old INTO legacy;
END $$;

-- Leaves both sides with an empty public schema, and no jobs.
CREATE PROCEDURE helpers.start_afresh() LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    DROP EXTENSION IF EXISTS bulkload CASCADE;
    DROP SERVER IF EXISTS old CASCADE;
    CALL on_both($both$
        DO $do$
        DECLARE
            doomed regnamespace;
        BEGIN
            FOR doomed IN SELECT oid FROM pg_namespace
                          WHERE nspname !~ '^(pg_.*|information_schema|helpers)$' LOOP
                EXECUTE format('DROP SCHEMA %s CASCADE', doomed);
            END LOOP;
            CREATE SCHEMA public;
            GRANT USAGE ON SCHEMA public TO PUBLIC;
        END $do$
    $both$);
    CREATE EXTENSION bulkload SCHEMA public;
    EXECUTE format('CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw
                    OPTIONS (host %L, port %L, dbname %L)',
                   '127.0.0.1', current_setting('port'), 'contrib_regression_source');
    EXECUTE format('CREATE USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (user %L)', session_user);
    CREATE SCHEMA legacy;
END $$;

CREATE FUNCTION helpers.last_job() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT max(job_id) FROM bulkload.jobs);
END $$;

-- Hides job ids and the server's port.
CREATE FUNCTION helpers.masked(message text) RETURNS text LANGUAGE sql
RETURN replace(regexp_replace(message, '([Jj]ob |bulkload_\w+\()\d+', '\1N', 'g'),
               current_setting('port'), 'PORT');

CREATE PROCEDURE helpers.show_error(verdict text, code text, message text, detail text, hint text)
LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% (%): %', verdict, code,
        masked(concat_ws(E'\n', message, 'DETAIL:  ' || nullif(detail, ''),
                         'HINT:  ' || nullif(hint, '')));
END $$;

-- Runs a command, and shows its error with the SQLSTATE.
CREATE PROCEDURE helpers.try(command text, INOUT worked boolean) LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    EXECUTE command;
    worked := true;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    CALL show_error('refused', SQLSTATE, SQLERRM, detail, hint);
    worked := false;
END $$;

CREATE PROCEDURE helpers.try(command text) LANGUAGE plpgsql AS $$
DECLARE
    worked boolean;
BEGIN
    CALL try(command, worked);
END $$;

-- The error of a job, whoever asks.
CREATE FUNCTION helpers.job_error(id bigint) RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    RETURN (SELECT error FROM bulkload.job WHERE job_id = id);
END $$;

-- Commits and waits for a job, by default the last.  Silent unless it fails.
CREATE PROCEDURE helpers.await(job bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + interval '3 minutes';
    error jsonb;
BEGIN
    job := coalesce(job, last_job());
    COMMIT;
    WHILE (SELECT state IN ('queued', 'running') FROM bulkload.jobs WHERE job_id = job) LOOP
        COMMIT;
        ASSERT clock_timestamp() < deadline, 'the job does not end';
        PERFORM pg_sleep(0.01);
    END LOOP;
    error := job_error(job);
    IF error IS NOT NULL THEN
        CALL show_error('failed', error ->> 'sqlstate', error ->> 'message', error ->> 'detail',
                        error ->> 'hint');
    END IF;
END $$;

-- CALL load($$'legacy.t', mode => 'replace'$$) shows the error of the call or of the job.
-- A failed job holds its targets until it is resumed or cancelled.
CREATE PROCEDURE helpers.load(arguments text) LANGUAGE plpgsql AS $$
DECLARE
    worked boolean;
BEGIN
    CALL try(format('SELECT set_config(%L, bulkload_start(%s)::text, true)', 'helpers.job', arguments),
             worked);
    IF worked THEN
        CALL await(current_setting('helpers.job')::bigint);
    END IF;
END $$;

-- Does a table, or a subquery in parentheses, have the same rows on both sides?
CREATE FUNCTION helpers.same_rows(relation text) RETURNS boolean LANGUAGE plpgsql
SET DateStyle = 'ISO' SET IntervalStyle = 'postgres' SET TimeZone = 'UTC' AS $$
DECLARE
    query text := format('SELECT md5(coalesce(string_agg(h, '''' ORDER BY h), ''''))
                          FROM (SELECT md5(ROW(r.*)::text) AS h FROM %s AS r) AS hashes', relation);
    here text;
BEGIN
    EXECUTE query INTO here;
    RETURN here = there
    FROM dblink(source_address(),
                'SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; ' || query)
         AS remote (there text);
END $$;

CALL start_afresh();
CALL on_source('CREATE TABLE t AS SELECT generate_series(1, 100) AS id');
CALL import();
CALL load($$'legacy.t'$$);
SELECT same_rows('t');
CALL load($$'legacy.t'$$);
CALL on_both('CREATE TABLE u (id int); INSERT INTO u VALUES (1), (1)');
DELETE FROM u;
ALTER TABLE u ADD PRIMARY KEY (id);
CALL import();
CALL load($$'legacy.u'$$);
CALL start_afresh();
SELECT last_job();
