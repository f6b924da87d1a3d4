-- Times are microseconds, since 2000-01-01 where they are moments. Each function gives only what its caller may see.

CREATE FUNCTION strata_internal.query_log() RETURNS TABLE (
    started_at bigint, role oid, database oid, duration bigint, peak_memory bigint, spilled_bytes bigint, rows_read bigint,
    query text, largest_node text, error text
) LANGUAGE c AS 'MODULE_PATHNAME', 'strata_query_log';
CREATE FUNCTION strata_internal.memory_usage() RETURNS TABLE (
    pid integer, role oid, database oid, memory bigint, started_at bigint, peak_memory bigint, rows_read bigint,
    parallel_workers integer
) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_memory_usage';

CREATE VIEW strata.query_log AS
SELECT timestamptz '2000-01-01 00:00Z' + started_at * interval '1 microsecond' AS started_at,
       pg_get_userbyid(role) AS role,
       datname AS database,
       query,
       duration * interval '1 microsecond' AS duration,
       peak_memory, spilled_bytes, rows_read, largest_node, error
FROM strata_internal.query_log() LEFT JOIN pg_catalog.pg_database ON oid = database;

CREATE VIEW strata.memory_usage AS
SELECT pid,
       pg_get_userbyid(role) AS role,
       datname AS database,
       timestamptz '2000-01-01 00:00Z' + started_at * interval '1 microsecond' AS started_at,
       (SELECT query FROM pg_catalog.pg_stat_get_activity(usage.pid)) AS query,
       memory, peak_memory, rows_read, parallel_workers
FROM strata_internal.memory_usage() AS usage LEFT JOIN pg_catalog.pg_database ON oid = database;

-- Statements that differ only in their constants are one query, shown by its latest text.
CREATE VIEW strata.query_memory AS
SELECT database,
       (array_agg(query ORDER BY started_at DESC))[1] AS query,
       count(*) AS calls,
       count(error) AS failures,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY peak_memory) AS p50,
       percentile_disc(0.95) WITHIN GROUP (ORDER BY peak_memory) AS p95,
       percentile_disc(0.99) WITHIN GROUP (ORDER BY peak_memory) AS p99,
       max(peak_memory) AS max,
       sum(spilled_bytes)::bigint AS spilled_bytes
FROM strata.query_log
GROUP BY database, regexp_replace(query, $$'([^']|'')*'|\m\d+(\.\d+)?\M$$, '?', 'g');

GRANT SELECT ON strata.query_log, strata.memory_usage, strata.query_memory TO PUBLIC;
GRANT EXECUTE ON FUNCTION strata_internal.query_log, strata_internal.memory_usage TO PUBLIC;
