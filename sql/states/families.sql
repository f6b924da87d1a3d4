-- `cargo xtask families` writes this file from crates/core/src/family.rs.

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
CREATE AGGREGATE avg_merge_state(state strata.avg_partial) (
    SFUNC = strata_internal.avg_add_state, FINALFUNC = strata_internal.avg_store,
    COMBINEFUNC = strata_internal.avg_combine, SERIALFUNC = strata_internal.avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.avg_finish(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_finish';
CREATE AGGREGATE avg_merge(state strata.avg_partial) (
    SFUNC = strata_internal.avg_add_state, FINALFUNC = strata_internal.avg_finish,
    COMBINEFUNC = strata_internal.avg_combine, SERIALFUNC = strata_internal.avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION avg_value(state strata.avg_partial) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_value';
CREATE FUNCTION strata_internal.avg_add(internal, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_add';
CREATE AGGREGATE avg_state(value float8) (
    SFUNC = strata_internal.avg_add, FINALFUNC = strata_internal.avg_store,
    COMBINEFUNC = strata_internal.avg_combine, SERIALFUNC = strata_internal.avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);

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
CREATE AGGREGATE stats_merge_state(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stats_store,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.stats_finish(internal) RETURNS strata.stats_summary
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_finish';
CREATE AGGREGATE stats_merge(state strata.stats_partial) (
    SFUNC = strata_internal.stats_add_state, FINALFUNC = strata_internal.stats_finish,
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
CREATE FUNCTION strata_internal.stats_add(internal, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_add';
CREATE AGGREGATE stats_state(value float8) (
    SFUNC = strata_internal.stats_add, FINALFUNC = strata_internal.stats_store,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);
CREATE AGGREGATE stats(value float8) (
    SFUNC = strata_internal.stats_add, FINALFUNC = strata_internal.stats_finish,
    COMBINEFUNC = strata_internal.stats_combine, SERIALFUNC = strata_internal.stats_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 32, PARALLEL = SAFE);

CREATE TYPE strata.uniq_partial;
CREATE FUNCTION strata_internal.uniq_in(cstring) RETURNS strata.uniq_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_in';
CREATE FUNCTION strata_internal.uniq_out(strata.uniq_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_out';
CREATE FUNCTION strata_internal.uniq_receive(internal) RETURNS strata.uniq_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_receive';
CREATE FUNCTION strata_internal.uniq_send(strata.uniq_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.uniq_partial (
    INPUT = strata_internal.uniq_in, OUTPUT = strata_internal.uniq_out,
    RECEIVE = strata_internal.uniq_receive, SEND = strata_internal.uniq_send, STORAGE = external);
CREATE FUNCTION strata_internal.uniq_add_state(internal, strata.uniq_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_merge';
CREATE FUNCTION strata_internal.uniq_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_merge';
CREATE FUNCTION strata_internal.uniq_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_store';
CREATE FUNCTION strata_internal.uniq_store(internal) RETURNS strata.uniq_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_store';
CREATE AGGREGATE uniq_merge_state(state strata.uniq_partial) (
    SFUNC = strata_internal.uniq_add_state, FINALFUNC = strata_internal.uniq_store,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.uniq_finish(internal) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_finish';
CREATE AGGREGATE uniq_merge(state strata.uniq_partial) (
    SFUNC = strata_internal.uniq_add_state, FINALFUNC = strata_internal.uniq_finish,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION uniq_value(state strata.uniq_partial) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_value';
CREATE FUNCTION strata_internal.uniq_add(internal, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_add';
CREATE AGGREGATE uniq_state(value anyelement) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_store,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq(value anyelement) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_finish,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.uniq_add(internal, anyelement, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_add';
CREATE AGGREGATE uniq_state(value anyelement, "precision" integer) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_store,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq(value anyelement, "precision" integer) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_finish,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);

CREATE TYPE strata.uniq_exact_partial;
CREATE FUNCTION strata_internal.uniq_exact_in(cstring) RETURNS strata.uniq_exact_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_in';
CREATE FUNCTION strata_internal.uniq_exact_out(strata.uniq_exact_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_out';
CREATE FUNCTION strata_internal.uniq_exact_receive(internal) RETURNS strata.uniq_exact_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_receive';
CREATE FUNCTION strata_internal.uniq_exact_send(strata.uniq_exact_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.uniq_exact_partial (
    INPUT = strata_internal.uniq_exact_in, OUTPUT = strata_internal.uniq_exact_out,
    RECEIVE = strata_internal.uniq_exact_receive, SEND = strata_internal.uniq_exact_send, STORAGE = extended);
CREATE FUNCTION strata_internal.uniq_exact_add_state(internal, strata.uniq_exact_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_merge';
CREATE FUNCTION strata_internal.uniq_exact_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_merge';
CREATE FUNCTION strata_internal.uniq_exact_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_store';
CREATE FUNCTION strata_internal.uniq_exact_store(internal) RETURNS strata.uniq_exact_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_store';
CREATE AGGREGATE uniq_exact_merge_state(state strata.uniq_exact_partial) (
    SFUNC = strata_internal.uniq_exact_add_state, FINALFUNC = strata_internal.uniq_exact_store,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.uniq_exact_finish(internal) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_finish';
CREATE AGGREGATE uniq_exact_merge(state strata.uniq_exact_partial) (
    SFUNC = strata_internal.uniq_exact_add_state, FINALFUNC = strata_internal.uniq_exact_finish,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION uniq_exact_value(state strata.uniq_exact_partial) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_value';
CREATE FUNCTION strata_internal.uniq_exact_add(internal, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_add';
CREATE AGGREGATE uniq_exact_state(value anyelement) (
    SFUNC = strata_internal.uniq_exact_add, FINALFUNC = strata_internal.uniq_exact_store,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE uniq_exact(value anyelement) (
    SFUNC = strata_internal.uniq_exact_add, FINALFUNC = strata_internal.uniq_exact_finish,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);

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
CREATE AGGREGATE quantile_merge_state(state strata.quantile_partial) (
    SFUNC = strata_internal.quantile_add_state, FINALFUNC = strata_internal.quantile_store,
    COMBINEFUNC = strata_internal.quantile_combine, SERIALFUNC = strata_internal.quantile_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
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

CREATE TYPE strata.arg_min_partial;
CREATE FUNCTION strata_internal.arg_min_in(cstring) RETURNS strata.arg_min_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_in';
CREATE FUNCTION strata_internal.arg_min_out(strata.arg_min_partial) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_out';
CREATE FUNCTION strata_internal.arg_min_receive(internal) RETURNS strata.arg_min_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_receive';
CREATE FUNCTION strata_internal.arg_min_send(strata.arg_min_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.arg_min_partial (
    INPUT = strata_internal.arg_min_in, OUTPUT = strata_internal.arg_min_out,
    RECEIVE = strata_internal.arg_min_receive, SEND = strata_internal.arg_min_send, STORAGE = extended);
CREATE FUNCTION strata_internal.arg_min_add_state(internal, strata.arg_min_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_merge';
CREATE FUNCTION strata_internal.arg_min_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_merge';
CREATE FUNCTION strata_internal.arg_min_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_store';
CREATE FUNCTION strata_internal.arg_min_store(internal) RETURNS strata.arg_min_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_store';
CREATE AGGREGATE arg_min_merge_state(state strata.arg_min_partial) (
    SFUNC = strata_internal.arg_min_add_state, FINALFUNC = strata_internal.arg_min_store,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.arg_min_add_state(internal, strata.arg_min_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_merge';
CREATE FUNCTION strata_internal.arg_min_finish(internal, strata.arg_min_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';
CREATE AGGREGATE arg_min_merge(state strata.arg_min_partial, result_type anyelement) (
    SFUNC = strata_internal.arg_min_add_state, FINALFUNC = strata_internal.arg_min_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION arg_min_value(state strata.arg_min_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_value';
CREATE FUNCTION strata_internal.arg_min_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_add';
CREATE AGGREGATE arg_min_state(value anyelement, by "any") (
    SFUNC = strata_internal.arg_min_add, FINALFUNC = strata_internal.arg_min_store,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_min(value anyelement, by "any") (
    SFUNC = strata_internal.arg_min_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);

CREATE TYPE strata.arg_max_partial;
CREATE FUNCTION strata_internal.arg_max_in(cstring) RETURNS strata.arg_max_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_in';
CREATE FUNCTION strata_internal.arg_max_out(strata.arg_max_partial) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_out';
CREATE FUNCTION strata_internal.arg_max_receive(internal) RETURNS strata.arg_max_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_receive';
CREATE FUNCTION strata_internal.arg_max_send(strata.arg_max_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.arg_max_partial (
    INPUT = strata_internal.arg_max_in, OUTPUT = strata_internal.arg_max_out,
    RECEIVE = strata_internal.arg_max_receive, SEND = strata_internal.arg_max_send, STORAGE = extended);
CREATE FUNCTION strata_internal.arg_max_add_state(internal, strata.arg_max_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_merge';
CREATE FUNCTION strata_internal.arg_max_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_merge';
CREATE FUNCTION strata_internal.arg_max_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_store';
CREATE FUNCTION strata_internal.arg_max_store(internal) RETURNS strata.arg_max_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_store';
CREATE AGGREGATE arg_max_merge_state(state strata.arg_max_partial) (
    SFUNC = strata_internal.arg_max_add_state, FINALFUNC = strata_internal.arg_max_store,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.arg_max_add_state(internal, strata.arg_max_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_merge';
CREATE FUNCTION strata_internal.arg_max_finish(internal, strata.arg_max_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';
CREATE AGGREGATE arg_max_merge(state strata.arg_max_partial, result_type anyelement) (
    SFUNC = strata_internal.arg_max_add_state, FINALFUNC = strata_internal.arg_max_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION arg_max_value(state strata.arg_max_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_value';
CREATE FUNCTION strata_internal.arg_max_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_add';
CREATE AGGREGATE arg_max_state(value anyelement, by "any") (
    SFUNC = strata_internal.arg_max_add, FINALFUNC = strata_internal.arg_max_store,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_max(value anyelement, by "any") (
    SFUNC = strata_internal.arg_max_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);

CREATE TYPE strata.first_partial;
CREATE FUNCTION strata_internal.first_in(cstring) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_in';
CREATE FUNCTION strata_internal.first_out(strata.first_partial) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_out';
CREATE FUNCTION strata_internal.first_receive(internal) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_receive';
CREATE FUNCTION strata_internal.first_send(strata.first_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.first_partial (
    INPUT = strata_internal.first_in, OUTPUT = strata_internal.first_out,
    RECEIVE = strata_internal.first_receive, SEND = strata_internal.first_send, STORAGE = extended);
CREATE FUNCTION strata_internal.first_add_state(internal, strata.first_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_store';
CREATE FUNCTION strata_internal.first_store(internal) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_store';
CREATE AGGREGATE first_merge_state(state strata.first_partial) (
    SFUNC = strata_internal.first_add_state, FINALFUNC = strata_internal.first_store,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.first_add_state(internal, strata.first_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_finish(internal, strata.first_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';
CREATE AGGREGATE first_merge(state strata.first_partial, result_type anyelement) (
    SFUNC = strata_internal.first_add_state, FINALFUNC = strata_internal.first_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION first_value(state strata.first_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_value';
CREATE FUNCTION strata_internal.first_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_add';
CREATE AGGREGATE first_state(value anyelement, by "any") (
    SFUNC = strata_internal.first_add, FINALFUNC = strata_internal.first_store,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first(value anyelement, by "any") (
    SFUNC = strata_internal.first_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);

CREATE TYPE strata.last_partial;
CREATE FUNCTION strata_internal.last_in(cstring) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_in';
CREATE FUNCTION strata_internal.last_out(strata.last_partial) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_out';
CREATE FUNCTION strata_internal.last_receive(internal) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_receive';
CREATE FUNCTION strata_internal.last_send(strata.last_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.last_partial (
    INPUT = strata_internal.last_in, OUTPUT = strata_internal.last_out,
    RECEIVE = strata_internal.last_receive, SEND = strata_internal.last_send, STORAGE = extended);
CREATE FUNCTION strata_internal.last_add_state(internal, strata.last_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_store';
CREATE FUNCTION strata_internal.last_store(internal) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_store';
CREATE AGGREGATE last_merge_state(state strata.last_partial) (
    SFUNC = strata_internal.last_add_state, FINALFUNC = strata_internal.last_store,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.last_add_state(internal, strata.last_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_finish(internal, strata.last_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';
CREATE AGGREGATE last_merge(state strata.last_partial, result_type anyelement) (
    SFUNC = strata_internal.last_add_state, FINALFUNC = strata_internal.last_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION last_value(state strata.last_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_value';
CREATE FUNCTION strata_internal.last_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_add';
CREATE AGGREGATE last_state(value anyelement, by "any") (
    SFUNC = strata_internal.last_add, FINALFUNC = strata_internal.last_store,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last(value anyelement, by "any") (
    SFUNC = strata_internal.last_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);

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
CREATE AGGREGATE ohlc_merge_state(state strata.ohlc_partial) (
    SFUNC = strata_internal.ohlc_add_state, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_finish(internal) RETURNS strata.candle
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_finish';
CREATE AGGREGATE ohlc_merge(state strata.ohlc_partial) (
    SFUNC = strata_internal.ohlc_add_state, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION ohlc_value(state strata.ohlc_partial) RETURNS strata.candle
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_value';
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamptz, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamptz';
CREATE AGGREGATE ohlc_state(ts timestamptz, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamptz, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamp, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamp';
CREATE AGGREGATE ohlc_state(ts timestamp, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamp, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, bigint, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_integer';
CREATE AGGREGATE ohlc_state(ts bigint, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts bigint, price float8, volume float8) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamptz, float8, float8, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamptz';
CREATE AGGREGATE ohlc_state(ts timestamptz, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamptz, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamp, float8, float8, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamp';
CREATE AGGREGATE ohlc_state(ts timestamp, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamp, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, bigint, float8, float8, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_integer';
CREATE AGGREGATE ohlc_state(ts bigint, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts bigint, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);

CREATE TYPE strata.histogram_partial;
CREATE FUNCTION strata_internal.histogram_in(cstring) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_in';
CREATE FUNCTION strata_internal.histogram_out(strata.histogram_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_out';
CREATE FUNCTION strata_internal.histogram_receive(internal) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_receive';
CREATE FUNCTION strata_internal.histogram_send(strata.histogram_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.histogram_partial (
    INPUT = strata_internal.histogram_in, OUTPUT = strata_internal.histogram_out,
    RECEIVE = strata_internal.histogram_receive, SEND = strata_internal.histogram_send, STORAGE = extended);
CREATE FUNCTION strata_internal.histogram_add_state(internal, strata.histogram_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_merge';
CREATE FUNCTION strata_internal.histogram_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_merge';
CREATE FUNCTION strata_internal.histogram_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_store';
CREATE FUNCTION strata_internal.histogram_store(internal) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_store';
CREATE AGGREGATE histogram_merge_state(state strata.histogram_partial) (
    SFUNC = strata_internal.histogram_add_state, FINALFUNC = strata_internal.histogram_store,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.histogram_finish(internal) RETURNS integer[]
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_finish';
CREATE AGGREGATE histogram_merge(state strata.histogram_partial) (
    SFUNC = strata_internal.histogram_add_state, FINALFUNC = strata_internal.histogram_finish,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION histogram_value(state strata.histogram_partial) RETURNS integer[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_value';
CREATE FUNCTION strata_internal.histogram_add(internal, float8, float8, float8, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_add';
CREATE AGGREGATE histogram_state(value float8, min float8, max float8, nbuckets integer) (
    SFUNC = strata_internal.histogram_add, FINALFUNC = strata_internal.histogram_store,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE histogram(value float8, min float8, max float8, nbuckets integer) (
    SFUNC = strata_internal.histogram_add, FINALFUNC = strata_internal.histogram_finish,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);

CREATE TYPE strata.top_k_partial;
CREATE FUNCTION strata_internal.top_k_in(cstring) RETURNS strata.top_k_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_in';
CREATE FUNCTION strata_internal.top_k_out(strata.top_k_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_out';
CREATE FUNCTION strata_internal.top_k_receive(internal) RETURNS strata.top_k_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_receive';
CREATE FUNCTION strata_internal.top_k_send(strata.top_k_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.top_k_partial (
    INPUT = strata_internal.top_k_in, OUTPUT = strata_internal.top_k_out,
    RECEIVE = strata_internal.top_k_receive, SEND = strata_internal.top_k_send, STORAGE = extended);
CREATE FUNCTION strata_internal.top_k_add_state(internal, strata.top_k_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_merge';
CREATE FUNCTION strata_internal.top_k_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_merge';
CREATE FUNCTION strata_internal.top_k_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_store';
CREATE FUNCTION strata_internal.top_k_store(internal) RETURNS strata.top_k_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_store';
CREATE AGGREGATE top_k_merge_state(state strata.top_k_partial) (
    SFUNC = strata_internal.top_k_add_state, FINALFUNC = strata_internal.top_k_store,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.top_k_add_state(internal, strata.top_k_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_merge';
CREATE FUNCTION strata_internal.top_k_finish(internal, strata.top_k_partial, anyelement) RETURNS anyarray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_finish';
CREATE FUNCTION strata_internal.top_k_finish(internal, anyelement, integer) RETURNS anyarray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_finish';
CREATE AGGREGATE top_k_merge(state strata.top_k_partial, result_type anyelement) (
    SFUNC = strata_internal.top_k_add_state, FINALFUNC = strata_internal.top_k_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);
CREATE FUNCTION top_k_value(state strata.top_k_partial, result_type anyelement) RETURNS anyarray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_value';
CREATE FUNCTION strata_internal.top_k_add(internal, anyelement, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_add';
CREATE AGGREGATE top_k_state(value anyelement, k integer) (
    SFUNC = strata_internal.top_k_add, FINALFUNC = strata_internal.top_k_store,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);
CREATE AGGREGATE top_k(value anyelement, k integer) (
    SFUNC = strata_internal.top_k_add, FINALFUNC = strata_internal.top_k_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);

CREATE TYPE strata.counter_partial;
CREATE FUNCTION strata_internal.counter_in(cstring) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_in';
CREATE FUNCTION strata_internal.counter_out(strata.counter_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_out';
CREATE FUNCTION strata_internal.counter_receive(internal) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_receive';
CREATE FUNCTION strata_internal.counter_send(strata.counter_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.counter_partial (
    INPUT = strata_internal.counter_in, OUTPUT = strata_internal.counter_out,
    RECEIVE = strata_internal.counter_receive, SEND = strata_internal.counter_send, STORAGE = main);
CREATE FUNCTION strata_internal.counter_add_state(internal, strata.counter_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_merge';
CREATE FUNCTION strata_internal.counter_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_merge';
CREATE FUNCTION strata_internal.counter_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_serialize';
CREATE FUNCTION strata_internal.counter_store(internal) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_store';
CREATE AGGREGATE counter_merge_state(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.counter_join(internal) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_join';
CREATE AGGREGATE strata_internal.merge_counter(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_join,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
GRANT EXECUTE ON FUNCTION strata_internal.merge_counter TO PUBLIC;
CREATE FUNCTION strata_internal.counter_finish(internal) RETURNS strata.counter_summary
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_finish';
CREATE AGGREGATE counter_merge(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION counter_value(state strata.counter_partial) RETURNS strata.counter_summary
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_value';
CREATE FUNCTION strata_internal.counter_add(internal, timestamptz, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_add_timestamptz';
CREATE AGGREGATE counter_state(ts timestamptz, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE counter(ts timestamptz, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.counter_add(internal, timestamp, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_add_timestamp';
CREATE AGGREGATE counter_state(ts timestamp, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE counter(ts timestamp, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.counter_add(internal, bigint, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_add_integer';
CREATE AGGREGATE counter_state(ts bigint, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE counter(ts bigint, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);

CREATE TYPE strata.time_avg_partial;
CREATE FUNCTION strata_internal.time_avg_in(cstring) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_in';
CREATE FUNCTION strata_internal.time_avg_out(strata.time_avg_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_out';
CREATE FUNCTION strata_internal.time_avg_receive(internal) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_receive';
CREATE FUNCTION strata_internal.time_avg_send(strata.time_avg_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.time_avg_partial (
    INPUT = strata_internal.time_avg_in, OUTPUT = strata_internal.time_avg_out,
    RECEIVE = strata_internal.time_avg_receive, SEND = strata_internal.time_avg_send, STORAGE = main);
CREATE FUNCTION strata_internal.time_avg_add_state(internal, strata.time_avg_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_merge';
CREATE FUNCTION strata_internal.time_avg_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_merge';
CREATE FUNCTION strata_internal.time_avg_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_serialize';
CREATE FUNCTION strata_internal.time_avg_store(internal) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_store';
CREATE AGGREGATE time_avg_merge_state(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_join(internal) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_join';
CREATE AGGREGATE strata_internal.merge_time_avg(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_join,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
GRANT EXECUTE ON FUNCTION strata_internal.merge_time_avg TO PUBLIC;
CREATE FUNCTION strata_internal.time_avg_finish(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_finish';
CREATE AGGREGATE time_avg_merge(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION time_avg_value(state strata.time_avg_partial) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_value';
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamptz, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamptz';
CREATE AGGREGATE time_avg_state(ts timestamptz, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamptz, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamp, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamp';
CREATE AGGREGATE time_avg_state(ts timestamp, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamp, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, bigint, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_integer';
CREATE AGGREGATE time_avg_state(ts bigint, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts bigint, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamptz, float8, text) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamptz';
CREATE AGGREGATE time_avg_state(ts timestamptz, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamptz, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamp, float8, text) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamp';
CREATE AGGREGATE time_avg_state(ts timestamp, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamp, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, bigint, float8, text) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_integer';
CREATE AGGREGATE time_avg_state(ts bigint, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts bigint, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);

CREATE TYPE strata.regression_partial;
CREATE FUNCTION strata_internal.regression_in(cstring) RETURNS strata.regression_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_in';
CREATE FUNCTION strata_internal.regression_out(strata.regression_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_out';
CREATE FUNCTION strata_internal.regression_receive(internal) RETURNS strata.regression_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_receive';
CREATE FUNCTION strata_internal.regression_send(strata.regression_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.regression_partial (
    INPUT = strata_internal.regression_in, OUTPUT = strata_internal.regression_out,
    RECEIVE = strata_internal.regression_receive, SEND = strata_internal.regression_send, STORAGE = main);
CREATE FUNCTION strata_internal.regression_add_state(internal, strata.regression_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_merge';
CREATE FUNCTION strata_internal.regression_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_merge';
CREATE FUNCTION strata_internal.regression_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_store';
CREATE FUNCTION strata_internal.regression_store(internal) RETURNS strata.regression_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_store';
CREATE AGGREGATE regression_merge_state(state strata.regression_partial) (
    SFUNC = strata_internal.regression_add_state, FINALFUNC = strata_internal.regression_store,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.regression_finish(internal) RETURNS strata.regression_summary
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_finish';
CREATE AGGREGATE regression_merge(state strata.regression_partial) (
    SFUNC = strata_internal.regression_add_state, FINALFUNC = strata_internal.regression_finish,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
CREATE FUNCTION regression_value(state strata.regression_partial) RETURNS strata.regression_summary
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_value';
CREATE FUNCTION strata_internal.regression_add(internal, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_add';
CREATE AGGREGATE regression_state(y float8, x float8) (
    SFUNC = strata_internal.regression_add, FINALFUNC = strata_internal.regression_store,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
CREATE AGGREGATE regression(y float8, x float8) (
    SFUNC = strata_internal.regression_add, FINALFUNC = strata_internal.regression_finish,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
