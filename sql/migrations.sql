-- Bringing history along, changing the query under it, and erasing from it.

CREATE FUNCTION strata.import_history(rollup regclass, query text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_import_history';
CREATE FUNCTION strata.replace_rollup(rollup regclass, query text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_replace_rollup';
CREATE FUNCTION strata.forget_value(rollup regclass, "column" name, value "any") RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_forget_value';

-- See src/analyze/gaps.rs. Both return their last argument, and are there to be recognized in a definition.
CREATE FUNCTION strata_internal.slot(number integer, value anyelement) RETURNS anyelement
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT $2';
CREATE FUNCTION strata_internal.imported(value anyelement) RETURNS anyelement
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT $1';

-- See src/aggregates/editing.rs.
CREATE FUNCTION strata_internal.retyped(state anyelement, value "any", by "any") RETURNS anyelement
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_retyped';
CREATE FUNCTION strata_internal.without_value(state anyelement, value "any") RETURNS anyelement
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'strata_without_value';
-- See src/aggregates/facts.rs.
CREATE FUNCTION strata_internal.facts(state anyelement) RETURNS float8[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_facts';

-- Transition functions with the arguments of the Toolkit's aggregates, for pg_strata_timescale.
CREATE FUNCTION strata_internal.uniq_add_sized(internal, integer, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_add_sized';
CREATE FUNCTION strata_internal.quantile_add_sized(internal, integer, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_add_sized';
CREATE FUNCTION strata_internal.quantile_add_sized(internal, integer, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_add_sized';
CREATE FUNCTION strata_internal.time_avg_add_by_method(internal, text, timestamptz, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_by_method';

GRANT EXECUTE ON FUNCTION strata_internal.slot, strata_internal.imported, strata_internal.retyped, strata_internal.without_value,
    strata_internal.facts TO PUBLIC;
