-- The names of TimescaleDB and its Toolkit that would crowd the schemas of those who do not need them.

CREATE SCHEMA timescaledb_information;
CREATE SCHEMA timescaledb_experimental;
CREATE SCHEMA _timescaledb_catalog;
GRANT USAGE ON SCHEMA timescaledb_information, timescaledb_experimental, _timescaledb_catalog TO PUBLIC;

-- Views

CREATE VIEW _timescaledb_catalog.relation AS
SELECT pg_class.oid::regclass AS relation, nspname AS schema_name, relname AS table_name, pg_get_userbyid(relowner) AS owner
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace;

-- The hypertables, and the rollups that have a time bucket. `parent` has the chunks.
CREATE VIEW _timescaledb_catalog.partitioned AS
SELECT owners.*, attname AS column_name, atttypid::regtype AS column_type, atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) AS is_integer
FROM (SELECT id, relation, relation AS parent, age AS chunk_interval, false AS is_rollup FROM strata_internal.chore WHERE kind = 'chunks'
      UNION ALL
      SELECT id, view, storage, chunk_interval, true FROM strata_internal.visible_rollup WHERE strata_internal.bucket_width(view) IS NOT NULL) AS owners
JOIN pg_partitioned_table ON partrelid = parent JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0]);

CREATE VIEW timescaledb_information.hypertables AS
SELECT schema_name AS hypertable_schema, table_name AS hypertable_name, owner, 1::smallint AS num_dimensions,
       (SELECT count(*) FROM pg_inherits WHERE inhparent = parent) AS num_chunks, false AS compression_enabled, NULL::name[] AS tablespaces,
       column_name AS primary_dimension, column_type AS primary_dimension_type
FROM _timescaledb_catalog.partitioned JOIN _timescaledb_catalog.relation USING (relation) WHERE NOT is_rollup;

CREATE VIEW timescaledb_information.dimensions AS
SELECT schema_name AS hypertable_schema, table_name AS hypertable_name, 1::bigint AS dimension_number, column_name, column_type, 'Time'::text AS dimension_type,
       CASE WHEN NOT is_integer THEN chunk_interval::interval END AS time_interval, CASE WHEN is_integer THEN chunk_interval::bigint END AS integer_interval,
       (SELECT proname FROM strata_internal.integer_clock AS clock JOIN pg_rewrite ON ev_class = clock.view
        JOIN pg_depend ON (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, 'pg_proc'::regclass) JOIN pg_proc ON pg_proc.oid = refobjid
        WHERE source = relation LIMIT 1) AS integer_now_func,
       NULL::smallint AS num_partitions
FROM _timescaledb_catalog.partitioned JOIN _timescaledb_catalog.relation USING (relation) WHERE NOT is_rollup;

-- A default chunk has no range.
CREATE VIEW timescaledb_information.chunks AS
SELECT own.schema_name AS hypertable_schema, own.table_name AS hypertable_name, chunk.schema_name AS chunk_schema, chunk.table_name AS chunk_name,
       column_name AS primary_dimension, column_type AS primary_dimension_type,
       CASE WHEN NOT is_integer THEN timestamptz '2000-01-01Z' + bounds[1] / 1000000 * interval '1 second' + bounds[1] % 1000000 * interval '1 microsecond' END AS range_start,
       CASE WHEN NOT is_integer THEN timestamptz '2000-01-01Z' + bounds[2] / 1000000 * interval '1 second' + bounds[2] % 1000000 * interval '1 microsecond' END AS range_end,
       CASE WHEN is_integer THEN bounds[1] END AS range_start_integer, CASE WHEN is_integer THEN bounds[2] END AS range_end_integer,
       is_rollup AND strata_internal.is_compressed(inhrelid) AS is_compressed,
       (SELECT spcname FROM pg_class JOIN pg_tablespace ON pg_tablespace.oid = reltablespace WHERE pg_class.oid = inhrelid) AS chunk_tablespace,
       NULL::timestamptz AS chunk_creation_time
FROM _timescaledb_catalog.partitioned JOIN _timescaledb_catalog.relation AS own ON own.relation = parent
JOIN pg_inherits ON inhparent = parent JOIN _timescaledb_catalog.relation AS chunk ON chunk.relation = inhrelid, strata_internal.chunk_bounds(inhrelid) AS bounds;

CREATE VIEW timescaledb_information.continuous_aggregates AS
SELECT source.schema_name AS hypertable_schema, source.table_name AS hypertable_name, own.schema_name AS view_schema, own.table_name AS view_name,
       own.owner AS view_owner, materialized_only, columnstore AS compression_enabled, storage.schema_name AS materialization_hypertable_schema,
       storage.table_name AS materialization_hypertable_name, definition AS view_definition
FROM strata.rollups JOIN _timescaledb_catalog.relation AS own ON own.relation = rollup
JOIN _timescaledb_catalog.relation AS source ON source.relation = rollups.source LEFT JOIN _timescaledb_catalog.relation AS storage ON storage.relation = rollups.storage;

-- Default schedules and the making of chunks are left out, since a script would take them for policies that it has added.
CREATE VIEW timescaledb_information.jobs AS
SELECT job_id, application_name, settings.schedule_interval, max_runtime, max_retries, retry_period,
       coalesce(action.schema_name, '_timescaledb_functions') AS proc_schema,
       coalesce(action.proname, CASE kind WHEN 'refresh' THEN 'policy_refresh_continuous_aggregate' WHEN 'retention' THEN 'policy_retention' ELSE 'policy_compression' END::name) AS proc_name,
       owner::regrole AS owner, scheduled, fixed_schedule, config, next_start, initial_start,
       CASE WHEN kind <> 'action' THEN own.schema_name END AS hypertable_schema, CASE WHEN kind <> 'action' THEN table_name END AS hypertable_name,
       NULL::name AS check_schema, NULL::name AS check_name
FROM strata.jobs JOIN strata_internal.job_settings AS settings USING (job_id)
JOIN LATERAL (SELECT schema_name, table_name, quote_ident(owner) FROM _timescaledb_catalog.relation WHERE relation = rollup) AS own (schema_name, table_name, owner) ON true
LEFT JOIN LATERAL (
    SELECT nspname, proname FROM pg_rewrite JOIN pg_depend ON (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, 'pg_proc'::regclass)
    JOIN pg_proc ON pg_proc.oid = refobjid JOIN pg_namespace ON pg_namespace.oid = pronamespace WHERE ev_class = rollup AND kind = 'action'
) AS action (schema_name, proname) ON true
WHERE NOT is_default AND kind NOT IN ('chunks', 'merge');

-- Only a refresh keeps its runs, and only the last 100.
CREATE VIEW timescaledb_information.job_stats AS
SELECT hypertable_schema, hypertable_name, job_id, runs.started_at AS last_run_started_at, coalesce(runs.succeeded_at, chore.succeeded_at) AS last_successful_finish,
       CASE WHEN own.failures > 0 THEN 'Failed' WHEN coalesce(runs.succeeded_at, chore.succeeded_at) IS NOT NULL THEN 'Success' END AS last_run_status,
       CASE WHEN scheduled THEN 'Scheduled' ELSE 'Paused' END AS job_status, runs.duration AS last_run_duration, next_start,
       nullif(total, 0) AS total_runs, CASE WHEN total > 0 THEN successes END AS total_successes, CASE WHEN total > 0 THEN total - successes END AS total_failures
FROM timescaledb_information.jobs JOIN strata.jobs AS own USING (job_id) LEFT JOIN strata_internal.chore ON chore.id = job_id, LATERAL (
    SELECT max(started_at), max(started_at + duration) FILTER (WHERE error IS NULL), (array_agg(duration ORDER BY started_at DESC))[1], count(*), count(*) - count(error)
    FROM strata.job_history WHERE job_history.job_id = jobs.job_id
) AS runs (started_at, succeeded_at, duration, total, successes);

-- Raw rows are not compressed, and a rollup's segments have no settings.
CREATE VIEW timescaledb_information.compression_settings AS
SELECT NULL::name AS hypertable_schema, NULL::name AS hypertable_name, NULL::name AS attname, NULL::smallint AS segmentby_column_index,
       NULL::smallint AS orderby_column_index, NULL::boolean AS orderby_asc, NULL::boolean AS orderby_nullsfirst WHERE false;

-- Migrations look these up, to learn whether their work is done.
CREATE VIEW _timescaledb_catalog.hypertable AS
SELECT id, schema_name, table_name FROM _timescaledb_catalog.partitioned JOIN _timescaledb_catalog.relation AS own ON own.relation = parent;
CREATE VIEW _timescaledb_catalog.continuous_agg AS
SELECT id AS mat_hypertable_id, schema_name AS user_view_schema, table_name AS user_view_name, materialized_only
FROM strata_internal.visible_rollup JOIN _timescaledb_catalog.relation ON relation = coalesce(strata_internal.outer_view(view), view);

GRANT SELECT ON ALL TABLES IN SCHEMA timescaledb_information, _timescaledb_catalog TO PUBLIC;

-- Functions

CREATE FUNCTION add_job(
    proc regproc, schedule_interval interval, config jsonb = NULL, initial_start timestamptz = NULL, scheduled boolean = true,
    check_config regproc = NULL, fixed_schedule boolean = true, timezone text = NULL, job_name text = NULL
) RETURNS integer
    RETURN strata.add_job(proc, schedule_interval, config, initial_start, scheduled, check_config, fixed_schedule, timezone, job_name);

CREATE FUNCTION approximate_row_count(relation regclass) RETURNS bigint STRICT
    RETURN (SELECT sum(greatest(reltuples, 0)::bigint) FROM pg_class
            WHERE relkind <> 'p' AND (oid = relation OR oid IN (SELECT relid FROM pg_partition_tree(relation))));

CREATE PROCEDURE convert_to_columnstore(chunk regclass, if_not_columnstore boolean = true, recompress boolean = false)
BEGIN ATOMIC SELECT compress_chunk(chunk); END;
CREATE PROCEDURE convert_to_rowstore(chunk regclass, if_columnstore boolean = true)
BEGIN ATOMIC SELECT decompress_chunk(chunk); END;

-- What only lays rows out has no effect here, and says so.
CREATE FUNCTION timescaledb_experimental.ignore(hypertable regclass, what text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING '% has no effect on %', what, hypertable USING HINT = 'A hypertable is partitioned by time alone. Use an index for other columns.';
END $$;
CREATE FUNCTION by_hash(column_name name, number_partitions integer, partition_func regproc = NULL) RETURNS strata.dimension
    IMMUTABLE RETURN ROW(column_name, NULL)::strata.dimension;
CREATE FUNCTION add_dimension(hypertable regclass, dimension strata.dimension, if_not_exists boolean = false) RETURNS TABLE (dimension_id integer, created boolean)
BEGIN ATOMIC SELECT NULL::integer, false FROM timescaledb_experimental.ignore(hypertable, 'add_dimension'); END;
CREATE FUNCTION add_dimension(
    hypertable regclass, column_name name, number_partitions integer = NULL, chunk_time_interval anyelement = NULL::bigint,
    partitioning_func regproc = NULL, if_not_exists boolean = false
) RETURNS TABLE (dimension_id integer, schema_name name, table_name name, column_name name, created boolean) LANGUAGE sql AS $$
    SELECT NULL::integer, schema_name, table_name, $2, false
    FROM timescaledb_experimental.ignore($1, 'add_dimension'), _timescaledb_catalog.relation WHERE relation OPERATOR(pg_catalog.=) $1
$$;
CREATE FUNCTION add_reorder_policy(hypertable regclass, index_name name, if_not_exists boolean = false, initial_start timestamptz = NULL, timezone text = NULL)
    RETURNS integer RETURN (SELECT NULL::integer FROM timescaledb_experimental.ignore(hypertable, 'add_reorder_policy'));
CREATE FUNCTION enable_chunk_skipping(hypertable regclass, column_name name, if_not_exists boolean = false) RETURNS TABLE (column_stats_id integer, enabled boolean)
BEGIN ATOMIC SELECT NULL::integer, false FROM timescaledb_experimental.ignore(hypertable, 'enable_chunk_skipping'); END;

-- The Toolkit's two steps. Each aggregate has the functions of one of our `_state` or `_merge_state` aggregates, by which
-- src/aggregates/family.rs knows that it is mergeable.

CREATE FUNCTION timescaledb_experimental.refuse(argument text) RETURNS float8 LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = pg_catalog.format('unknown method or unit "%s"', argument),
        HINT = 'A method is sample or population, and a unit is microsecond, millisecond, second, minute or hour.';
END $$;

CREATE AGGREGATE percentile_agg(value float8) (
    SFUNC = strata_internal.quantile_add, FINALFUNC = strata_internal.quantile_store, COMBINEFUNC = strata_internal.quantile_combine,
    SERIALFUNC = strata_internal.quantile_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE tdigest(size integer, value float8) (
    SFUNC = strata_internal.quantile_add_sized, FINALFUNC = strata_internal.quantile_store, COMBINEFUNC = strata_internal.quantile_combine,
    SERIALFUNC = strata_internal.quantile_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE uddsketch(size integer, max_error float8, value float8) (
    SFUNC = strata_internal.quantile_add_sized, FINALFUNC = strata_internal.quantile_store, COMBINEFUNC = strata_internal.quantile_combine,
    SERIALFUNC = strata_internal.quantile_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE rollup(state strata.quantile_partial) (
    SFUNC = strata_internal.quantile_add_state, FINALFUNC = strata_internal.quantile_store, COMBINEFUNC = strata_internal.quantile_combine,
    SERIALFUNC = strata_internal.quantile_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION approx_percentile(percentile float8, state strata.quantile_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN quantile_value(state, percentile);
CREATE FUNCTION approx_percentile_array(percentiles float8[], state strata.quantile_partial) RETURNS float8[] IMMUTABLE STRICT PARALLEL SAFE
    RETURN quantile_value(state, percentiles);
CREATE FUNCTION num_vals(state strata.quantile_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[1];
CREATE FUNCTION mean(state strata.quantile_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[2];
CREATE FUNCTION min_val(state strata.quantile_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN quantile_value(state, 0::float8);
CREATE FUNCTION max_val(state strata.quantile_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN quantile_value(state, 1::float8);

CREATE AGGREGATE hyperloglog(size integer, value anyelement) (
    SFUNC = strata_internal.uniq_add_sized, FINALFUNC = strata_internal.uniq_store, COMBINEFUNC = strata_internal.uniq_combine,
    SERIALFUNC = strata_internal.uniq_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE approx_count_distinct(value anyelement) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_store, COMBINEFUNC = strata_internal.uniq_combine,
    SERIALFUNC = strata_internal.uniq_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE rollup(state strata.uniq_partial) (
    SFUNC = strata_internal.uniq_add_state, FINALFUNC = strata_internal.uniq_store, COMBINEFUNC = strata_internal.uniq_combine,
    SERIALFUNC = strata_internal.uniq_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION distinct_count(state strata.uniq_partial) RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE
    RETURN uniq_value(state);

CREATE AGGREGATE stats_agg(value float8) (
    SFUNC = strata_internal.stats_add, FINALFUNC = strata_internal.stats_store, COMBINEFUNC = strata_internal.stats_combine,
    SERIALFUNC = strata_internal.stats_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE rollup(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stats_store, COMBINEFUNC = strata_internal.stats_combine,
    SERIALFUNC = strata_internal.stats_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE rolling(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stats_store, COMBINEFUNC = strata_internal.stats_combine,
    SERIALFUNC = strata_internal.stats_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION num_vals(state strata.stats_partial) RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE
    RETURN (stats_value(state)).count;
CREATE FUNCTION average(state strata.stats_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (stats_value(state)).mean;
CREATE FUNCTION sum(state strata.stats_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (stats_value(state)).mean * (stats_value(state)).count;
CREATE FUNCTION stddev(state strata.stats_partial, method text = 'sample') RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN CASE lower(btrim(method)) WHEN 'sample' THEN (stats_value(state)).stddev WHEN 'samp' THEN (stats_value(state)).stddev
        WHEN 'population' THEN (stats_value(state)).stddev_pop WHEN 'pop' THEN (stats_value(state)).stddev_pop ELSE timescaledb_experimental.refuse(method) END;
CREATE FUNCTION variance(state strata.stats_partial, method text = 'sample') RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN CASE lower(btrim(method)) WHEN 'sample' THEN (stats_value(state)).variance WHEN 'samp' THEN (stats_value(state)).variance
        WHEN 'population' THEN (stats_value(state)).var_pop WHEN 'pop' THEN (stats_value(state)).var_pop ELSE timescaledb_experimental.refuse(method) END;

CREATE AGGREGATE candlestick_agg(ts timestamptz, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store, COMBINEFUNC = strata_internal.ohlc_combine,
    SERIALFUNC = strata_internal.ohlc_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE rollup(state strata.ohlc_partial) (
    SFUNC = strata_internal.ohlc_add_state, FINALFUNC = strata_internal.ohlc_store, COMBINEFUNC = strata_internal.ohlc_combine,
    SERIALFUNC = strata_internal.ohlc_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
-- As in the Toolkit, its volume is traded at the mean of the high, the low and the close.
CREATE FUNCTION candlestick(ts timestamptz, open float8, high float8, low float8, close float8, volume float8) RETURNS strata.ohlc_partial IMMUTABLE PARALLEL SAFE
    RETURN (SELECT ohlc_state(ts, price, traded, turn)
            FROM (VALUES (open, NULL, 1), (high, NULL, 2), (low, NULL, 2), (greatest(low, least(high, (high + low + close) / 3)), volume, 2), (close, NULL, 3)) AS trades (price, traded, turn));
CREATE FUNCTION open(state strata.ohlc_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (ohlc_value(state)).open;
CREATE FUNCTION high(state strata.ohlc_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (ohlc_value(state)).high;
CREATE FUNCTION low(state strata.ohlc_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (ohlc_value(state)).low;
CREATE FUNCTION close(state strata.ohlc_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (ohlc_value(state)).close;
CREATE FUNCTION volume(state strata.ohlc_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (ohlc_value(state)).volume;
CREATE FUNCTION vwap(state strata.ohlc_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (ohlc_value(state)).vwap;
CREATE FUNCTION open_time(state strata.ohlc_partial) RETURNS timestamptz IMMUTABLE STRICT PARALLEL SAFE
    RETURN to_timestamp((strata_internal.facts(state))[1] / 1e6 + 946684800);
CREATE FUNCTION close_time(state strata.ohlc_partial) RETURNS timestamptz IMMUTABLE STRICT PARALLEL SAFE
    RETURN to_timestamp((strata_internal.facts(state))[2] / 1e6 + 946684800);

CREATE AGGREGATE time_weight(method text, ts timestamptz, value float8) (
    SFUNC = strata_internal.time_avg_add_by_method, FINALFUNC = strata_internal.time_avg_store, COMBINEFUNC = strata_internal.time_avg_combine,
    SERIALFUNC = strata_internal.time_avg_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE rollup(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_store, COMBINEFUNC = strata_internal.time_avg_combine,
    SERIALFUNC = strata_internal.time_avg_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION average(state strata.time_avg_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN time_avg_value(state);
CREATE FUNCTION integral(state strata.time_avg_partial, unit text = 'second') RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[5] / CASE WHEN unit ~* '^(us|usecs?|microseconds?)$' THEN 1 WHEN unit ~* '^(ms|msecs?|milliseconds?)$' THEN 1e3
        WHEN unit ~* '^(s|secs?|seconds?)$' THEN 1e6 WHEN unit ~* '^(m|mins?|minutes?)$' THEN 6e7 WHEN unit ~* '^(h|hrs?|hours?)$' THEN 36e8
        ELSE timescaledb_experimental.refuse(unit) END;
CREATE FUNCTION first_time(state strata.time_avg_partial) RETURNS timestamptz IMMUTABLE STRICT PARALLEL SAFE
    RETURN to_timestamp((strata_internal.facts(state))[1] / 1e6 + 946684800);
CREATE FUNCTION last_time(state strata.time_avg_partial) RETURNS timestamptz IMMUTABLE STRICT PARALLEL SAFE
    RETURN to_timestamp((strata_internal.facts(state))[2] / 1e6 + 946684800);
CREATE FUNCTION first_val(state strata.time_avg_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[3];
CREATE FUNCTION last_val(state strata.time_avg_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[4];

CREATE AGGREGATE counter_agg(ts timestamptz, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store, COMBINEFUNC = strata_internal.counter_combine,
    SERIALFUNC = strata_internal.counter_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE rollup(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_store, COMBINEFUNC = strata_internal.counter_combine,
    SERIALFUNC = strata_internal.counter_serialize, DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION delta(state strata.counter_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (counter_value(state)).delta;
CREATE FUNCTION rate(state strata.counter_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (counter_value(state)).rate;
CREATE FUNCTION num_resets(state strata.counter_partial) RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE
    RETURN (counter_value(state)).resets;
CREATE FUNCTION time_delta(state strata.counter_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN ((strata_internal.facts(state))[2] - (strata_internal.facts(state))[1]) / 1e6;
CREATE FUNCTION first_time(state strata.counter_partial) RETURNS timestamptz IMMUTABLE STRICT PARALLEL SAFE
    RETURN to_timestamp((strata_internal.facts(state))[1] / 1e6 + 946684800);
CREATE FUNCTION last_time(state strata.counter_partial) RETURNS timestamptz IMMUTABLE STRICT PARALLEL SAFE
    RETURN to_timestamp((strata_internal.facts(state))[2] / 1e6 + 946684800);
CREATE FUNCTION first_val(state strata.counter_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[3];
CREATE FUNCTION last_val(state strata.counter_partial) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
    RETURN (strata_internal.facts(state))[4];
