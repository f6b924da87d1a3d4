-- See src/cluster. None of this is used without Citus.

CREATE TABLE strata_internal.distributed (
    id integer PRIMARY KEY,
    view regclass NOT NULL UNIQUE,
    storage regclass NOT NULL,
    partial regclass NOT NULL,
    states regclass,
    source regclass,
    keep_history boolean NOT NULL,
    horizon bigint,
    cut bigint
);

-- These two are never called. A node replaces each when it plans a query on a shard.
CREATE FUNCTION strata_internal.on_shard_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_on_shard_support';
CREATE FUNCTION strata_internal.on_shard(place "any", states regclass, lookups boolean) RETURNS boolean
    LANGUAGE c STABLE SUPPORT strata_internal.on_shard_support AS 'MODULE_PATHNAME', 'strata_on_shard';
CREATE FUNCTION strata_internal.for_shard_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_for_shard_support';
CREATE FUNCTION strata_internal.for_shard(place "any", relations regclass[], cut bigint, texts text[]) RETURNS boolean
    LANGUAGE c IMMUTABLE SUPPORT strata_internal.for_shard_support AS 'MODULE_PATHNAME', 'strata_on_shard';

-- It writes. It is STABLE so that the planner makes it a filter that runs once.
CREATE FUNCTION strata_internal.run_errand(shard oid, relations regclass[], cut bigint, texts text[]) RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_run_errand';
CREATE FUNCTION strata_internal.compute_shard(states oid, shard oid) RETURNS SETOF record
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_compute_shard';
CREATE FUNCTION strata_internal.rows_for_shards(target anyelement) RETURNS SETOF anyelement
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_rows_for_shards';
CREATE FUNCTION strata_internal.shard_status(rollup regclass) RETURNS TABLE (node text, shards jsonb)
    LANGUAGE c STABLE ROWS 4 AS 'MODULE_PATHNAME', 'strata_shard_status';
CREATE FUNCTION strata_internal.shard_rollups(states regclass) RETURNS TABLE (shard bigint, rollup regclass)
    LANGUAGE c STABLE ROWS 16 AS 'MODULE_PATHNAME', 'strata_shard_rollups';
CREATE PROCEDURE strata_internal.refresh_shards(states regclass, window_start bigint, window_end bigint, force boolean)
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_refresh_shards';

CREATE VIEW strata.shards AS
SELECT view AS rollup, node, figures.*
FROM strata_internal.distributed, strata_internal.shard_status(view), jsonb_to_recordset(shards) AS figures (
    shard bigint, watermark text, lag interval, integer_lag bigint, pending_buckets bigint, total_bytes bigint,
    row_reduction double precision, last_refresh timestamptz, last_error text
);

REVOKE ALL ON ROUTINE strata_internal.shard_rollups, strata_internal.refresh_shards FROM PUBLIC;
GRANT EXECUTE ON FUNCTION strata_internal.on_shard, strata_internal.for_shard, strata_internal.run_errand,
    strata_internal.compute_shard, strata_internal.rows_for_shards, strata_internal.shard_status TO PUBLIC;
GRANT SELECT ON strata.shards TO PUBLIC;
