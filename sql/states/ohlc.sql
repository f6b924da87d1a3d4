CREATE TYPE strata.candle AS (open float8, high float8, low float8, close float8, volume float8, vwap float8);

CREATE TYPE strata.ohlc_partial;
CREATE FUNCTION strata_internal.ohlc_in(cstring) RETURNS strata.ohlc_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_in';
CREATE FUNCTION strata_internal.ohlc_out(strata.ohlc_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_out';
CREATE FUNCTION strata_internal.ohlc_receive(internal) RETURNS strata.ohlc_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_receive';
CREATE FUNCTION strata_internal.ohlc_send(strata.ohlc_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.ohlc_partial (
    INPUT = strata_internal.ohlc_in, OUTPUT = strata_internal.ohlc_out,
    RECEIVE = strata_internal.ohlc_receive, SEND = strata_internal.ohlc_send, STORAGE = main);

CREATE FUNCTION strata_internal.ohlc_add_state(internal, strata.ohlc_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_merge';
CREATE FUNCTION strata_internal.ohlc_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_merge';
CREATE FUNCTION strata_internal.ohlc_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_store';
CREATE FUNCTION strata_internal.ohlc_store(internal) RETURNS strata.ohlc_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_store';
CREATE FUNCTION strata_internal.ohlc_finish(internal) RETURNS strata.candle
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_finish';
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamptz, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamptz';
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamp, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamp';
CREATE FUNCTION strata_internal.ohlc_add(internal, bigint, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_integer';

CREATE AGGREGATE ohlc(ts timestamptz, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc_state(ts timestamptz, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamp, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc_state(ts timestamp, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts bigint, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc_state(ts bigint, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc_merge(state strata.ohlc_partial) (
    SFUNC = strata_internal.ohlc_add_state, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc_merge_state(state strata.ohlc_partial) (
    SFUNC = strata_internal.ohlc_add_state, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION ohlc_value(state strata.ohlc_partial) RETURNS strata.candle
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_value';
