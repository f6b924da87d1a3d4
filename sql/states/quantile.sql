-- The aggregates that give a value keep the asked quantiles beside the digest.
CREATE FUNCTION strata_internal.quantile_ask_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_ask_combine';
CREATE FUNCTION strata_internal.quantile_ask_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_ask_serialize';

CREATE FUNCTION strata_internal.quantile_ask_add(internal, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_ask_add';
CREATE FUNCTION strata_internal.quantile_ask_merge(internal, strata.quantile_partial, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_ask_merge';
CREATE FUNCTION strata_internal.quantile_answer(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_answer';
CREATE AGGREGATE quantile(value float8, q float8) (
    SFUNC = strata_internal.quantile_ask_add, FINALFUNC = strata_internal.quantile_answer,
    COMBINEFUNC = strata_internal.quantile_ask_combine, SERIALFUNC = strata_internal.quantile_ask_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE quantile_merge(state strata.quantile_partial, q float8) (
    SFUNC = strata_internal.quantile_ask_merge, FINALFUNC = strata_internal.quantile_answer,
    COMBINEFUNC = strata_internal.quantile_ask_combine, SERIALFUNC = strata_internal.quantile_ask_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION quantile_value(state strata.quantile_partial, q float8) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_value';

CREATE FUNCTION strata_internal.quantile_ask_add(internal, float8, float8[]) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_ask_add_many';
CREATE FUNCTION strata_internal.quantile_ask_merge(internal, strata.quantile_partial, float8[]) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_ask_merge_many';
CREATE FUNCTION strata_internal.quantile_answer_many(internal) RETURNS float8[]
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_answer_many';
CREATE AGGREGATE quantile(value float8, q float8[]) (
    SFUNC = strata_internal.quantile_ask_add, FINALFUNC = strata_internal.quantile_answer_many,
    COMBINEFUNC = strata_internal.quantile_ask_combine, SERIALFUNC = strata_internal.quantile_ask_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE quantile_merge(state strata.quantile_partial, q float8[]) (
    SFUNC = strata_internal.quantile_ask_merge, FINALFUNC = strata_internal.quantile_answer_many,
    COMBINEFUNC = strata_internal.quantile_ask_combine, SERIALFUNC = strata_internal.quantile_ask_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION quantile_value(state strata.quantile_partial, q float8[]) RETURNS float8[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_value_many';
