CREATE TYPE strata.avg_partial;
CREATE FUNCTION strata_internal.avg_in(cstring) RETURNS strata.avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_in';
CREATE FUNCTION strata_internal.avg_out(strata.avg_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_out';
CREATE FUNCTION strata_internal.avg_receive(internal) RETURNS strata.avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_receive';
CREATE FUNCTION strata_internal.avg_send(strata.avg_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.avg_partial (
    INPUT = strata_internal.avg_in, OUTPUT = strata_internal.avg_out,
    RECEIVE = strata_internal.avg_receive, SEND = strata_internal.avg_send, STORAGE = main);

CREATE FUNCTION strata_internal.avg_add_state(internal, strata.avg_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_merge';
CREATE FUNCTION strata_internal.avg_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_merge';
CREATE FUNCTION strata_internal.avg_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_store';
CREATE FUNCTION strata_internal.avg_store(internal) RETURNS strata.avg_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_store';
CREATE FUNCTION strata_internal.avg_finish(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_finish';
CREATE FUNCTION strata_internal.avg_add(internal, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_add';

CREATE AGGREGATE avg_state(value float8) (
    SFUNC = strata_internal.avg_add, FINALFUNC = strata_internal.avg_store,
    COMBINEFUNC = strata_internal.avg_combine, SERIALFUNC = strata_internal.avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE avg_merge(state strata.avg_partial) (
    SFUNC = strata_internal.avg_add_state, FINALFUNC = strata_internal.avg_finish,
    COMBINEFUNC = strata_internal.avg_combine, SERIALFUNC = strata_internal.avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE avg_merge_state(state strata.avg_partial) (
    SFUNC = strata_internal.avg_add_state, FINALFUNC = strata_internal.avg_store,
    COMBINEFUNC = strata_internal.avg_combine, SERIALFUNC = strata_internal.avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION avg_value(state strata.avg_partial) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_value';

CREATE TYPE strata.stats_summary AS (
    count bigint, mean float8, stddev float8, variance float8, stddev_pop float8, var_pop float8);

CREATE TYPE strata.stats_partial;
CREATE FUNCTION strata_internal.stats_in(cstring) RETURNS strata.stats_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_in';
CREATE FUNCTION strata_internal.stats_out(strata.stats_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_out';
CREATE FUNCTION strata_internal.stats_receive(internal) RETURNS strata.stats_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_receive';
CREATE FUNCTION strata_internal.stats_send(strata.stats_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.stats_partial (
    INPUT = strata_internal.stats_in, OUTPUT = strata_internal.stats_out,
    RECEIVE = strata_internal.stats_receive, SEND = strata_internal.stats_send, STORAGE = main);

CREATE FUNCTION strata_internal.stats_add_state(internal, strata.stats_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_merge';
CREATE FUNCTION strata_internal.stats_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_merge';
CREATE FUNCTION strata_internal.stats_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_store';
CREATE FUNCTION strata_internal.stats_store(internal) RETURNS strata.stats_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_store';
CREATE FUNCTION strata_internal.stats_finish(internal) RETURNS strata.stats_summary
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_finish';
CREATE FUNCTION strata_internal.stats_add(internal, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_add';

CREATE AGGREGATE stats(value float8) (
    SFUNC = strata_internal.stats_add, FINALFUNC = strata_internal.stats_finish,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE stats_state(value float8) (
    SFUNC = strata_internal.stats_add, FINALFUNC = strata_internal.stats_store,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE stats_merge(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stats_finish,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE stats_merge_state(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stats_store,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION stats_value(state strata.stats_partial) RETURNS strata.stats_summary
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_value';

CREATE FUNCTION strata_internal.stddev_finish(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stddev_finish';
CREATE AGGREGATE stddev_merge(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stddev_finish,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION stddev_value(state strata.stats_partial) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stddev_value';

CREATE FUNCTION strata_internal.variance_finish(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_variance_finish';
CREATE AGGREGATE variance_merge(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.variance_finish,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION variance_value(state strata.stats_partial) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_variance_value';
