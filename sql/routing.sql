CREATE FUNCTION strata.explain_routing(query text) RETURNS TABLE (rollup regclass, used boolean, reason text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_explain_routing';
CREATE FUNCTION strata.suggest(query text) RETURNS TABLE (statement text, row_reduction double precision, reason text)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_suggest';
CREATE FUNCTION strata.suggest()
    RETURNS TABLE (statement text, row_reduction double precision, reason text, queries bigint, total_time double precision)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_suggest_for_statements';

-- A routed count(DISTINCT x).
CREATE FUNCTION strata_internal.routed_distinct_add(internal, strata.uniq_exact_partial) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_count_distinct_merge';
CREATE FUNCTION strata_internal.routed_distinct_finish(internal) RETURNS bigint
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_count_distinct_finish';
CREATE AGGREGATE strata_internal.routed_distinct(strata.uniq_exact_partial) (
    SFUNC = strata_internal.routed_distinct_add, FINALFUNC = strata_internal.routed_distinct_finish,
    FINALFUNC_MODIFY = READ_WRITE, STYPE = internal, SSPACE = 1024);

-- What the row of a state was compared by, for a routed query that asks for the first or the latest row.
CREATE FUNCTION strata_internal.routed_by(strata.first_partial, anyelement) RETURNS anyelement
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_first_by';
CREATE FUNCTION strata_internal.routed_by(strata.last_partial, anyelement) RETURNS anyelement
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_last_by';
GRANT EXECUTE ON FUNCTION strata_internal.routed_distinct, strata_internal.routed_by(strata.first_partial, anyelement),
    strata_internal.routed_by(strata.last_partial, anyelement) TO PUBLIC;

-- In a routed query, it carries the expressions of time to the scan, and is never called.
CREATE FUNCTION strata_internal.routed(VARIADIC "any") RETURNS boolean
    LANGUAGE c STABLE SUPPORT strata_internal.is_current_support AS 'MODULE_PATHNAME', 'strata_needs';
