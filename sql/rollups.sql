-- Managing rollups

CREATE FUNCTION strata.create_rollup(name text, query text, options jsonb DEFAULT '{}') RETURNS regclass
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_create_rollup';
CREATE FUNCTION strata.alter_rollup(rollup regclass, options jsonb) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_alter_rollup';

CREATE FUNCTION strata.add_level(name text, parent regclass, width "any" DEFAULT NULL, keys name[] DEFAULT NULL, timezone text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_level';
CREATE FUNCTION strata.add_state_view(name text, rollup regclass) RETURNS regclass
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_state_view';

CREATE PROCEDURE refresh_continuous_aggregate(
    continuous_aggregate regclass, window_start "any" DEFAULT NULL, window_end "any" DEFAULT NULL,
    force boolean DEFAULT false, options jsonb DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME', 'strata_refresh';

CREATE FUNCTION add_continuous_aggregate_policy(
    continuous_aggregate regclass, start_offset "any", end_offset "any", schedule_interval interval,
    if_not_exists boolean DEFAULT false, initial_start timestamptz DEFAULT NULL, timezone text DEFAULT NULL, include_tiered_data boolean DEFAULT NULL,
    buckets_per_batch integer DEFAULT NULL, max_batches_per_execution integer DEFAULT NULL, refresh_newest_first boolean DEFAULT NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_policy';
CREATE FUNCTION remove_continuous_aggregate_policy(continuous_aggregate regclass, if_not_exists boolean DEFAULT false, if_exists boolean DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_policy';
CREATE FUNCTION set_integer_now_func(hypertable regclass, integer_now_func regproc, replace_if_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_set_integer_now_func';

-- The first time after now that is a whole number of periods from the start.
CREATE FUNCTION strata_internal.next_on_schedule(start timestamptz, period interval) RETURNS timestamptz
    LANGUAGE sql STRICT
BEGIN ATOMIC
    SELECT min(candidate)
    FROM clock_timestamp() AS now, generate_series(-1, 2) AS slack,
         -- Months vary, so the count is estimated with their mean length, and its neighbours are tried.
         LATERAL (SELECT extract(year FROM period) * 12 + extract(month FROM period)) AS length (months),
         LATERAL (SELECT extract(epoch FROM period - months * interval '1 month') + months * 2629746) AS mean (seconds),
         LATERAL (SELECT start + period * (floor(extract(epoch FROM now - start) / seconds) + slack)::float8) AS tried (candidate)
    WHERE candidate > now;
END;

-- Reading. Whoever reads a view runs the functions in it, so these are open to all.

CREATE FUNCTION strata_internal.live_handler() RETURNS fdw_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_live_handler';
CREATE FOREIGN DATA WRAPPER strata_live HANDLER strata_internal.live_handler;
CREATE SERVER strata_live FOREIGN DATA WRAPPER strata_live;

CREATE FUNCTION strata_internal.is_current_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_is_current_support';
-- Restricted, because a parallel worker does not know the leader's uncommitted changes.
CREATE FUNCTION strata_internal.is_current(definition regclass, bucket anyelement) RETURNS boolean
    LANGUAGE c STABLE PARALLEL RESTRICTED SUPPORT strata_internal.is_current_support
    AS 'MODULE_PATHNAME', 'strata_is_current';

-- The planner replaces it with the policies of the source, on the given keys.
CREATE FUNCTION strata_internal.is_visible_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_is_visible_support';
CREATE FUNCTION strata_internal.is_visible(definition regclass, VARIADIC keys "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL RESTRICTED SUPPORT strata_internal.is_visible_support
    AS 'MODULE_PATHNAME', 'strata_is_visible';

-- The policy on the parts of a rollup whose source has row security.
-- It is IMMUTABLE so that it fails in the planner. Failing for a row would tell that there is one.
CREATE FUNCTION strata_internal.refuse_reader() RETURNS boolean
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_refuse_reader';
GRANT EXECUTE ON FUNCTION strata_internal.refuse_reader TO PUBLIC;

-- An outer view repeats a group with this for each of its rows. Most have one, where the planner would expect 1,000 of generate_series.
CREATE FUNCTION strata_internal.series(first bigint, last bigint) RETURNS SETOF bigint
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE ROWS 1 AS 'generate_series_int8';
GRANT EXECUTE ON FUNCTION strata_internal.series TO PUBLIC;

-- Capture. Writers run these, and so does whoever adds a partition.

CREATE FUNCTION strata_internal.note_row(definition regclass, relation oid, "time" anyelement) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_row';
CREATE FUNCTION strata_internal.note_signed(definition regclass, relation oid, "position" integer, VARIADIC sign_and_columns "any")
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_signed';
-- The hidden key of a rollup that has no time bucket.
CREATE FUNCTION strata_internal.no_time() RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN 0::bigint;
GRANT EXECUTE ON FUNCTION strata_internal.note_signed, strata_internal.no_time TO PUBLIC;
-- The triggers in a dump of 0.1.0 name this.
CREATE FUNCTION strata_internal.note_insert(definition regclass, relation oid, VARIADIC columns "any") RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_insert';
CREATE FUNCTION strata_internal.note_inputs(definition regclass, relation oid, VARIADIC columns "any") RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_inputs';
CREATE FUNCTION strata_internal.note_lookup(
    definition regclass, relation oid, "position" integer, joined "any", witness "any", rematches boolean
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_lookup';
CREATE FUNCTION strata_internal.differ(old anyelement, new anyelement) RETURNS boolean
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_differ';
CREATE FUNCTION strata_internal.never_fires() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_never_fires';
CREATE FUNCTION strata_internal.note_truncate() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_truncate';
REVOKE ALL ON FUNCTION strata_internal.note_truncate FROM PUBLIC;

-- Default privileges may have withheld these, and readers and writers must need no new rights.
GRANT EXECUTE ON FUNCTION strata_internal.is_current, strata_internal.is_visible, strata_internal.note_row,
    strata_internal.note_lookup, strata_internal.note_insert, strata_internal.note_inputs, strata_internal.differ,
    strata_internal.never_fires TO PUBLIC;

-- A table and its descendants, without locking them. bounded_by lists the partitions on the way
-- down that are ranges of time_column alone. obstacle says why a member cannot be captured.
CREATE FUNCTION strata_internal.family(root oid, time_column text)
    RETURNS TABLE (relation oid, is_leaf boolean, bounded_by oid[], obstacle text)
    LANGUAGE sql STABLE ROWS 10 SET jit = off SET enable_hashjoin = off SET enable_mergejoin = off
    SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree (relation, bounded_by) AS (
        SELECT root, '{}'::oid[]
        UNION ALL
        SELECT inhrelid, CASE WHEN by_time THEN bounded_by || inhrelid ELSE bounded_by END
        FROM tree
        JOIN LATERAL (
            SELECT partstrat = 'r' AND partnatts = 1 AND attname = time_column AND opcdefault
            FROM pg_partitioned_table
            JOIN pg_opclass ON pg_opclass.oid = partclass[0]
            LEFT JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
            WHERE partrelid = relation
        ) AS key (by_time) ON true
        JOIN pg_inherits ON inhparent = relation AND NOT inhdetachpending
    )
    SELECT relation, relkind <> 'p', bounded_by, CASE
        WHEN relkind = 'f' THEN 'foreign'
        WHEN relpersistence <> 'p' THEN 'persistence'
        WHEN relkind = 'r' AND relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation) THEN 'inheritance'
        WHEN relation = root AND relrowsecurity THEN 'row security'
    END
    FROM tree JOIN pg_class ON pg_class.oid = relation
$$;
