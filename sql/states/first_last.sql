-- A state of arg_min or arg_max is the state of first or last over the rows that it did not skip.
CREATE FUNCTION strata_internal.first_of_arg_min(strata.arg_min_partial) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_of_arg_min';
CREATE FUNCTION strata_internal.last_of_arg_max(strata.arg_max_partial) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_of_arg_max';
CREATE CAST (strata.arg_min_partial AS strata.first_partial) WITH FUNCTION strata_internal.first_of_arg_min;
CREATE CAST (strata.arg_max_partial AS strata.last_partial) WITH FUNCTION strata_internal.last_of_arg_max;

-- For a state view whose columns must keep the types that version 0.1.0 gave them. A NULL value stays in the state.
CREATE FUNCTION strata_internal.arg_min_of(strata.first_partial) RETURNS strata.arg_min_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_of_first';
CREATE FUNCTION strata_internal.arg_max_of(strata.last_partial) RETURNS strata.arg_max_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_of_last';
GRANT EXECUTE ON FUNCTION strata_internal.first_of_arg_min, strata_internal.last_of_arg_max,
    strata_internal.arg_min_of, strata_internal.arg_max_of TO PUBLIC;
