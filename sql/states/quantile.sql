CREATE TYPE strata.quantile_partial;
CREATE FUNCTION strata_internal.quantile_in(cstring) RETURNS strata.quantile_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_in';
CREATE FUNCTION strata_internal.quantile_out(strata.quantile_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_out';
CREATE FUNCTION strata_internal.quantile_receive(internal) RETURNS strata.quantile_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_receive';
CREATE FUNCTION strata_internal.quantile_send(strata.quantile_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.quantile_partial (
    INPUT = strata_internal.quantile_in, OUTPUT = strata_internal.quantile_out,
    RECEIVE = strata_internal.quantile_receive, SEND = strata_internal.quantile_send, STORAGE = external);

CREATE FUNCTION strata_internal.quantile_add_state(internal, strata.quantile_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_merge';
CREATE FUNCTION strata_internal.quantile_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_merge';
CREATE FUNCTION strata_internal.quantile_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_store';
CREATE FUNCTION strata_internal.quantile_store(internal) RETURNS strata.quantile_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_store';
CREATE FUNCTION strata_internal.quantile_add(internal, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_add';
CREATE AGGREGATE quantile_state(value float8) (
    SFUNC = strata_internal.quantile_add, FINALFUNC = strata_internal.quantile_store,
    COMBINEFUNC = strata_internal.quantile_combine, SERIALFUNC = strata_internal.quantile_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.quantile_add(internal, float8, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_add';
CREATE AGGREGATE quantile_state(value float8, compression integer) (
    SFUNC = strata_internal.quantile_add, FINALFUNC = strata_internal.quantile_store,
    COMBINEFUNC = strata_internal.quantile_combine, SERIALFUNC = strata_internal.quantile_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE quantile_merge_state(state strata.quantile_partial) (
    SFUNC = strata_internal.quantile_add_state, FINALFUNC = strata_internal.quantile_store,
    COMBINEFUNC = strata_internal.quantile_combine, SERIALFUNC = strata_internal.quantile_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);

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
