-- Hypertables, chunks and jobs, with the arguments and the result columns of TimescaleDB.

CREATE TYPE strata.dimension AS (column_name name, chunk_interval text);
CREATE FUNCTION by_range(column_name name, partition_interval "any" = NULL, partition_func regproc = NULL) RETURNS strata.dimension
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_by_range';

CREATE FUNCTION create_hypertable(
    relation regclass, time_column_name name, partitioning_column name = NULL, number_partitions integer = NULL,
    associated_schema_name name = NULL, associated_table_prefix name = NULL, chunk_time_interval "any" = NULL,
    create_default_indexes boolean = true, if_not_exists boolean = false, partitioning_func regproc = NULL,
    migrate_data boolean = false, time_partitioning_func regproc = NULL
) RETURNS TABLE (hypertable_id integer, schema_name name, table_name name, created boolean)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_create_hypertable';
CREATE FUNCTION create_hypertable(
    relation regclass, dimension strata.dimension, create_default_indexes boolean = true, if_not_exists boolean = false,
    migrate_data boolean = false
) RETURNS TABLE (hypertable_id integer, created boolean)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_create_hypertable_by_range';
CREATE FUNCTION set_chunk_time_interval(hypertable regclass, chunk_time_interval "any", dimension_name name = NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_set_chunk_time_interval';
CREATE FUNCTION strata.add_chunks(hypertable regclass, since "any", until "any" = NULL) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_chunks';

CREATE FUNCTION show_chunks(
    relation regclass, older_than "any" = NULL, newer_than "any" = NULL, created_before "any" = NULL, created_after "any" = NULL
) RETURNS SETOF regclass
    LANGUAGE c STABLE ROWS 50 AS 'MODULE_PATHNAME', 'strata_show_chunks';
CREATE FUNCTION drop_chunks(
    relation regclass, older_than "any" = NULL, newer_than "any" = NULL, "verbose" boolean = false,
    created_before "any" = NULL, created_after "any" = NULL
) RETURNS SETOF text
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_drop_chunks';
CREATE FUNCTION hypertable_size(hypertable regclass) RETURNS bigint STRICT
    RETURN coalesce((SELECT total_bytes FROM strata.rollups WHERE rollup = hypertable),
                    (SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree(hypertable)));

CREATE FUNCTION compress_chunk(uncompressed_chunk regclass, if_not_compressed boolean = true, recompress boolean = false) RETURNS regclass
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_compress_chunk';
CREATE FUNCTION decompress_chunk(uncompressed_chunk regclass, if_compressed boolean = true) RETURNS regclass
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_decompress_chunk';
CREATE FUNCTION add_compression_policy(
    hypertable regclass, compress_after "any" = NULL, if_not_exists boolean = false, schedule_interval interval = NULL,
    initial_start timestamptz = NULL, timezone text = NULL, compress_created_before interval = NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_columnstore_policy';
CREATE FUNCTION remove_compression_policy(hypertable regclass, if_exists boolean = false) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_columnstore_policy';

-- The jobs that the current role may see, in TimescaleDB's terms.
CREATE VIEW strata_internal.job_settings WITH (security_barrier) AS
SELECT job_id, coalesce(jobs.schedule_interval, interval '1 hour') AS schedule_interval, interval '0' AS max_runtime, -1 AS max_retries,
       interval '1 minute' AS retry_period, NOT jobs.is_paused AS scheduled,
       CASE jobs.kind WHEN 'refresh' THEN jsonb_build_object('start_offset', jobs.start_offset, 'end_offset', jobs.end_offset, 'mat_hypertable_id', rollup_id)
                      WHEN 'retention' THEN jsonb_build_object(CASE WHEN drops_only THEN 'drop_created_before' ELSE 'drop_after' END, age)
                      WHEN 'columnstore' THEN jsonb_build_object('compress_after', age)
                      WHEN 'action' THEN nullif(age, '')::jsonb END AS config,
       jobs.next_run AS next_start, NULL::text AS check_config, coalesce(job.schedule_start, chore.schedule_start) IS NOT NULL AS fixed_schedule,
       coalesce(job.schedule_start, chore.schedule_start) AS initial_start, coalesce(job.timezone, chore.timezone) AS timezone,
       format('%s [%s]', CASE jobs.kind WHEN 'refresh' THEN 'Refresh Continuous Aggregate Policy' WHEN 'action' THEN 'User-Defined Action'
                                        ELSE initcap(jobs.kind) || ' Policy' END, job_id)::name AS application_name
FROM strata.jobs LEFT JOIN strata_internal.job ON job.id = job_id LEFT JOIN strata_internal.chore ON chore.id = job_id;

CREATE FUNCTION alter_job(
    job_id integer, schedule_interval interval = NULL, max_runtime interval = NULL, max_retries integer = NULL, retry_period interval = NULL,
    scheduled boolean = NULL, config jsonb = NULL, next_start timestamptz = NULL, if_exists boolean = false, check_config regproc = NULL,
    fixed_schedule boolean = NULL, initial_start timestamptz = NULL, timezone text = NULL, job_name text = NULL
) RETURNS TABLE (job_id integer, schedule_interval interval, max_runtime interval, max_retries integer, retry_period interval, scheduled boolean,
                 config jsonb, next_start timestamptz, check_config text, fixed_schedule boolean, initial_start timestamptz, timezone text,
                 application_name name)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_alter_job';
CREATE PROCEDURE run_job(job_id integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_run_job';
CREATE FUNCTION delete_job(job_id integer) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_delete_job';
-- pg_strata_timescale shows it as add_job.
CREATE FUNCTION strata.add_job(
    proc regproc, schedule_interval interval, config jsonb = NULL, initial_start timestamptz = NULL, scheduled boolean = true,
    check_config regproc = NULL, fixed_schedule boolean = true, timezone text = NULL, job_name text = NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_job';

-- For the views of pg_strata_timescale. The bounds are ticks.
CREATE FUNCTION strata_internal.chunk_bounds(chunk oid) RETURNS bigint[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'strata_chunk_bounds';
CREATE FUNCTION strata_internal.is_compressed(chunk oid) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'strata_is_compressed';
GRANT EXECUTE ON FUNCTION strata_internal.chunk_bounds, strata_internal.is_compressed TO PUBLIC;
