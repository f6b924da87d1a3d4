CREATE FUNCTION strata_internal.bucket_width(regclass) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_bucket_width';
CREATE FUNCTION strata_internal.watermark(regclass) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_watermark';
CREATE FUNCTION strata_internal.lag(regclass) RETURNS interval
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_lag';
CREATE FUNCTION strata_internal.integer_lag(regclass) RETURNS bigint
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_integer_lag';
CREATE FUNCTION strata_internal.pending_buckets(regclass) RETURNS bigint
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_pending_buckets';
CREATE FUNCTION strata_internal.is_mergeable(regclass) RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_is_mergeable';
CREATE FUNCTION strata_internal.total_bytes(regclass) RETURNS bigint
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_total_bytes';
CREATE FUNCTION strata_internal.row_reduction(regclass) RETURNS double precision
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_row_reduction';

CREATE FUNCTION strata_internal.horizon(regclass) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_horizon';
CREATE FUNCTION strata_internal.cut(regclass) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_cut';
CREATE FUNCTION strata_internal.ignored_rows(regclass) RETURNS bigint
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_ignored_rows';
CREATE FUNCTION strata_internal.is_readable_by_owner(regclass) RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_is_readable_by_owner';
CREATE FUNCTION strata_internal.kept_by(regclass) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_kept_by';
CREATE FUNCTION strata_internal.definition(regclass) RETURNS text
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_definition';
-- The view that reads an inner rollup, and NULL for any other.
CREATE FUNCTION strata_internal.outer_view(regclass) RETURNS regclass
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_outer_view';

-- The rollups that the current role may read. An error can quote a raw row, so only owners see it.
CREATE VIEW strata_internal.visible_rollup WITH (security_barrier) AS
SELECT id, view, materialized_only, watermark, base_id, first_stored, horizon, cut, keep_history, compressed_rows, gone, ignored_offset,
       columnstore, source, storage, tables, chunk_interval, progress, last_refresh, pg_has_role(relowner, 'USAGE') AS is_own
FROM strata_internal.rollup JOIN pg_catalog.pg_class ON pg_class.oid = rollup.view
WHERE pg_has_role(relowner, 'USAGE') OR has_table_privilege(coalesce(strata_internal.outer_view(view), view), 'SELECT');

CREATE VIEW strata_internal.local_rollups AS
SELECT view AS rollup,
       source,
       storage,
       strata_internal.bucket_width(view) AS bucket_width,
       strata_internal.watermark(view) AS watermark,
       strata_internal.lag(view) AS lag,
       strata_internal.integer_lag(view) AS integer_lag,
       strata_internal.pending_buckets(view) AS pending_buckets,
       progress,
       materialized_only,
       strata_internal.is_mergeable(view) AS mergeable,
       strata_internal.total_bytes(view) AS total_bytes,
       strata_internal.row_reduction(view) AS row_reduction,
       last_refresh,
       CASE WHEN NOT (SELECT relispopulated FROM pg_catalog.pg_class
                      WHERE relnamespace = 'strata_internal'::regnamespace AND relname = ('ready_' || base_id)::name)
                THEN 'capture is incomplete: finish the restore, or repair it with REFRESH MATERIALIZED VIEW'
            WHEN NOT strata_internal.is_readable_by_owner(view)
                THEN 'its owner may not read all the rows of its tables'
            WHEN failed_at > coalesce(last_refresh, '-infinity')
                THEN CASE WHEN is_own THEN last_error ELSE 'the refresh failed' END
            ELSE (SELECT CASE WHEN is_own THEN message ELSE 'the refresh failed' END FROM strata_internal.fault
                  WHERE (rollup_id = rollup.id OR rollup_id = base_id AND NOT is_of_value) AND message IS NOT NULL
                  ORDER BY first LIMIT 1)
       END AS last_error,
       strata_internal.horizon(view) AS horizon,
       strata_internal.cut(view) AS cut,
       strata_internal.ignored_rows(view) AS ignored_rows,
       keep_history,
       columnstore,
       compressed_rows,
       strata_internal.kept_by(view) AS kept_by,
       strata_internal.definition(view) AS definition
FROM strata_internal.visible_rollup AS rollup
LEFT JOIN LATERAL (SELECT failed_at, last_error FROM strata_internal.job WHERE rollup_id = base_id ORDER BY failed_at DESC NULLS LAST LIMIT 1) AS job ON true;

CREATE VIEW strata.inner_rollups AS
SELECT strata_internal.outer_view(rollup) AS rollup, rollup AS inner_rollup, source, storage, bucket_width, watermark, lag, integer_lag,
       pending_buckets, progress, materialized_only, mergeable, total_bytes, row_reduction, last_refresh, last_error, horizon,
       ignored_rows, keep_history, kept_by,
       pg_get_viewdef(coalesce(to_regclass(replace(storage::text, 'storage_', 'query_')), to_regclass(replace(storage::text, 'storage_', 'definition_')))) AS query
FROM strata_internal.local_rollups
WHERE strata_internal.outer_view(rollup) IS NOT NULL;

CREATE VIEW strata.rollups AS
SELECT * FROM strata_internal.local_rollups WHERE strata_internal.outer_view(rollup) IS NULL
UNION ALL
SELECT rollup, (array_agg(source ORDER BY inner_rollup))[1], NULL, min(bucket_width), min(watermark), max(lag), max(integer_lag),
       sum(pending_buckets)::bigint, min(progress), bool_or(materialized_only), false, sum(total_bytes)::bigint, min(row_reduction),
       CASE WHEN count(last_refresh) = count(*) THEN min(last_refresh) END, min(last_error), max(horizon), NULL, sum(ignored_rows)::bigint,
       bool_and(keep_history), false, 0,
       count(*) || CASE count(*) WHEN 1 THEN ' inner rollup: ' ELSE ' inner rollups: ' END || string_agg(DISTINCT kept_by, '; '),
       strata_internal.definition(rollup)
FROM strata.inner_rollups
GROUP BY rollup
UNION ALL
SELECT view, source, storage, strata_internal.bucket_width(view), shards.*, strata_internal.horizon(view), strata_internal.cut(view),
       0, keep_history, false, 0, strata_internal.kept_by(view), strata_internal.definition(view)
FROM strata_internal.distributed JOIN pg_catalog.pg_class ON pg_class.oid = view, LATERAL (
    SELECT (array_agg(watermark ORDER BY coalesce(extract(epoch FROM lag), integer_lag) DESC NULLS LAST, length(watermark), watermark)
               FILTER (WHERE watermark IS NOT NULL))[1],
           max(lag), max(integer_lag), sum(pending_buckets)::bigint, NULL::float8, false, strata_internal.is_mergeable(view),
           sum(total_bytes)::bigint, avg(row_reduction), min(last_refresh), min(node || ': ' || last_error)
    FROM strata.shards WHERE rollup = view
) AS shards
WHERE states IS NOT NULL AND (pg_has_role(relowner, 'USAGE') OR has_table_privilege(view, 'SELECT'));

CREATE VIEW strata.jobs AS
SELECT job.id AS job_id,
       coalesce(strata_internal.outer_view(view), view) AS rollup,
       schedule_interval IS NULL AS is_default,
       coalesce(schedule_interval, current_setting('strata.refresh_interval', true)::interval) AS schedule_interval,
       start_offset,
       end_offset,
       greatest(next_run, now()) AS next_run,
       failures,
       CASE WHEN is_own THEN last_error END AS last_error,
       'refresh' AS kind,
       is_paused
FROM strata_internal.job JOIN strata_internal.visible_rollup AS rollup ON rollup.id = rollup_id
UNION ALL
SELECT id, relation, false, schedule_interval, NULL, CASE WHEN kind <> 'action' THEN nullif(age, '') END, greatest(next_run, now()), failures,
       CASE WHEN pg_has_role(relowner, 'USAGE') THEN last_error END, kind, is_paused
FROM strata_internal.chore JOIN pg_catalog.pg_class ON pg_class.oid = relation
WHERE pg_has_role(relowner, 'USAGE') OR has_table_privilege(relation, 'SELECT');

CREATE VIEW strata.job_history AS
SELECT job_id, coalesce(strata_internal.outer_view(view), view) AS rollup,
       started_at,
       duration,
       rows_read,
       rows_written,
       CASE WHEN is_own THEN error WHEN error IS NOT NULL THEN 'the refresh failed' END AS error
FROM strata_internal.job_run JOIN strata_internal.visible_rollup AS rollup ON rollup.id = rollup_id;

GRANT SELECT ON strata.rollups, strata.inner_rollups, strata.jobs, strata.job_history TO PUBLIC;
GRANT EXECUTE ON FUNCTION strata_internal.bucket_width, strata_internal.watermark, strata_internal.lag,
    strata_internal.integer_lag, strata_internal.pending_buckets, strata_internal.is_mergeable,
    strata_internal.total_bytes, strata_internal.row_reduction, strata_internal.horizon, strata_internal.cut,
    strata_internal.ignored_rows, strata_internal.is_readable_by_owner,
    strata_internal.kept_by, strata_internal.definition, strata_internal.outer_view TO PUBLIC;

CREATE FUNCTION strata.verify(rollup regclass)
    RETURNS TABLE (bucket text, keys jsonb, problem text, expected jsonb, actual jsonb)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'strata_verify';

-- strata.verify asks each quantile again, lower and higher by a digest's error.
CREATE FUNCTION strata_internal.nudge(q float8, direction float8) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_nudge';
CREATE FUNCTION strata_internal.nudge_down(q float8) RETURNS float8
    IMMUTABLE STRICT PARALLEL SAFE RETURN strata_internal.nudge(q, -1);
CREATE FUNCTION strata_internal.nudge_up(q float8) RETURNS float8
    IMMUTABLE STRICT PARALLEL SAFE RETURN strata_internal.nudge(q, 1);
CREATE FUNCTION strata_internal.nudge_down(q float8[]) RETURNS float8[]
    IMMUTABLE STRICT PARALLEL SAFE RETURN ARRAY(SELECT strata_internal.nudge(unnest(q), -1));
CREATE FUNCTION strata_internal.nudge_up(q float8[]) RETURNS float8[]
    IMMUTABLE STRICT PARALLEL SAFE RETURN ARRAY(SELECT strata_internal.nudge(unnest(q), 1));
