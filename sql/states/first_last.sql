-- Its text shows the value as the session prints it, so its output function is only stable.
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
CREATE FUNCTION strata_internal.first_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_add';
CREATE FUNCTION strata_internal.first_add_state(internal, strata.first_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_finish(internal, strata.first_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE AGGREGATE first(value anyelement, by "any") (
    SFUNC = strata_internal.first_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first_state(value anyelement, by "any") (
    SFUNC = strata_internal.first_add, FINALFUNC = strata_internal.first_store,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first_merge(state strata.first_partial, result_type anyelement) (
    SFUNC = strata_internal.first_add_state, FINALFUNC = strata_internal.first_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first_merge_state(state strata.first_partial) (
    SFUNC = strata_internal.first_add_state, FINALFUNC = strata_internal.first_store,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION first_value(state strata.first_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_value';

-- Its text shows the value as the session prints it, so its output function is only stable.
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
CREATE FUNCTION strata_internal.last_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_add';
CREATE FUNCTION strata_internal.last_add_state(internal, strata.last_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_finish(internal, strata.last_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE AGGREGATE last(value anyelement, by "any") (
    SFUNC = strata_internal.last_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last_state(value anyelement, by "any") (
    SFUNC = strata_internal.last_add, FINALFUNC = strata_internal.last_store,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last_merge(state strata.last_partial, result_type anyelement) (
    SFUNC = strata_internal.last_add_state, FINALFUNC = strata_internal.last_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last_merge_state(state strata.last_partial) (
    SFUNC = strata_internal.last_add_state, FINALFUNC = strata_internal.last_store,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION last_value(state strata.last_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_value';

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
