-- What the families have beyond their five forms.
CREATE FUNCTION top_k_counts(state strata.top_k_partial, result_type anyelement) RETURNS TABLE (value anyelement, count bigint, error bigint)
    LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 10 AS 'MODULE_PATHNAME', 'strata_top_k_counts';
CREATE FUNCTION strata_internal.histogram_negated(strata.histogram_partial) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_negated';

-- A user's aggregate with a combine function. Each takes that aggregate, and a NULL of the type of its state.
CREATE FUNCTION strata_internal.user_add(internal, regprocedure, anyelement, VARIADIC "any") RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_add';
CREATE FUNCTION strata_internal.user_add_state(internal, regprocedure, anyelement, bytea) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_merge';
CREATE FUNCTION strata_internal.user_store(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_store';
CREATE AGGREGATE strata_internal.user_state(regprocedure, anyelement, VARIADIC "any") (
    SFUNC = strata_internal.user_add, FINALFUNC = strata_internal.user_store, STYPE = internal, SSPACE = 128);
CREATE AGGREGATE strata_internal.user_merge_state(regprocedure, anyelement, bytea) (
    SFUNC = strata_internal.user_add_state, FINALFUNC = strata_internal.user_store, STYPE = internal, SSPACE = 128);
CREATE FUNCTION strata_internal.user_value(regprocedure, anyelement, bytea, result_type anycompatible) RETURNS anycompatible
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_value';

GRANT EXECUTE ON FUNCTION strata_internal.histogram_negated, strata_internal.user_state, strata_internal.user_merge_state,
    strata_internal.user_value TO PUBLIC;
