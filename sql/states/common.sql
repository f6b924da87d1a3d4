CREATE FUNCTION strata_internal.state_deserialize(bytea, internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_deserialize';

CREATE FUNCTION strata_internal.arg_finish(internal, anyelement, "any") RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE TYPE strata.stats_summary AS (
    count bigint, mean float8, stddev float8, variance float8, stddev_pop float8, var_pop float8);
CREATE TYPE strata.candle AS (open float8, high float8, low float8, close float8, volume float8, vwap float8);
CREATE TYPE strata.counter_summary AS (delta float8, rate float8, resets bigint);
CREATE TYPE strata.regression_summary AS (
    count bigint, avgx float8, avgy float8, sxx float8, syy float8, sxy float8, covar_pop float8, covar_samp float8,
    corr float8, slope float8, intercept float8, r2 float8);
