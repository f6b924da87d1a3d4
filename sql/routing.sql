CREATE FUNCTION strata.explain_routing(query text) RETURNS TABLE (rollup regclass, used boolean, reason text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_explain_routing';

-- In a routed query, it carries the expressions of time to the scan, and is never called.
CREATE FUNCTION strata_internal.routed(VARIADIC "any") RETURNS boolean
    LANGUAGE c STABLE SUPPORT strata_internal.is_current_support AS 'MODULE_PATHNAME', 'strata_needs';
