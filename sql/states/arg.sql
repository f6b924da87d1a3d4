CREATE FUNCTION strata_internal.arg_finish(internal, anyelement, "any") RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

-- Its text shows the value as the session prints it, so its output function is only stable.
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
CREATE FUNCTION strata_internal.arg_min_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_add';
CREATE FUNCTION strata_internal.arg_min_add_state(internal, strata.arg_min_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_merge';
CREATE FUNCTION strata_internal.arg_min_finish(internal, strata.arg_min_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE AGGREGATE arg_min(value anyelement, by "any") (
    SFUNC = strata_internal.arg_min_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_min_state(value anyelement, by "any") (
    SFUNC = strata_internal.arg_min_add, FINALFUNC = strata_internal.arg_min_store,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_min_merge(state strata.arg_min_partial, result_type anyelement) (
    SFUNC = strata_internal.arg_min_add_state, FINALFUNC = strata_internal.arg_min_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_min_merge_state(state strata.arg_min_partial) (
    SFUNC = strata_internal.arg_min_add_state, FINALFUNC = strata_internal.arg_min_store,
    COMBINEFUNC = strata_internal.arg_min_combine, SERIALFUNC = strata_internal.arg_min_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION arg_min_value(state strata.arg_min_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_value';

-- Its text shows the value as the session prints it, so its output function is only stable.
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
CREATE FUNCTION strata_internal.arg_max_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_add';
CREATE FUNCTION strata_internal.arg_max_add_state(internal, strata.arg_max_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_merge';
CREATE FUNCTION strata_internal.arg_max_finish(internal, strata.arg_max_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE AGGREGATE arg_max(value anyelement, by "any") (
    SFUNC = strata_internal.arg_max_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_max_state(value anyelement, by "any") (
    SFUNC = strata_internal.arg_max_add, FINALFUNC = strata_internal.arg_max_store,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_max_merge(state strata.arg_max_partial, result_type anyelement) (
    SFUNC = strata_internal.arg_max_add_state, FINALFUNC = strata_internal.arg_max_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE arg_max_merge_state(state strata.arg_max_partial) (
    SFUNC = strata_internal.arg_max_add_state, FINALFUNC = strata_internal.arg_max_store,
    COMBINEFUNC = strata_internal.arg_max_combine, SERIALFUNC = strata_internal.arg_max_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION arg_max_value(state strata.arg_max_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_value';
