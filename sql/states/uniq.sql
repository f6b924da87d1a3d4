-- Registers do not compress, so they are stored as they are.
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
CREATE FUNCTION strata_internal.uniq_finish(internal) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_finish';
CREATE FUNCTION strata_internal.uniq_add(internal, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_add';
CREATE FUNCTION strata_internal.uniq_add(internal, anyelement, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_add';

CREATE AGGREGATE uniq(value anyelement) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_finish,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq_state(value anyelement) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_store,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq(value anyelement, "precision" integer) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_finish,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq_state(value anyelement, "precision" integer) (
    SFUNC = strata_internal.uniq_add, FINALFUNC = strata_internal.uniq_store,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq_merge(state strata.uniq_partial) (
    SFUNC = strata_internal.uniq_add_state, FINALFUNC = strata_internal.uniq_finish,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE uniq_merge_state(state strata.uniq_partial) (
    SFUNC = strata_internal.uniq_add_state, FINALFUNC = strata_internal.uniq_store,
    COMBINEFUNC = strata_internal.uniq_combine, SERIALFUNC = strata_internal.uniq_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION uniq_value(state strata.uniq_partial) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_value';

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
CREATE FUNCTION strata_internal.uniq_exact_finish(internal) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_finish';
CREATE FUNCTION strata_internal.uniq_exact_add(internal, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_add';

CREATE AGGREGATE uniq_exact(value anyelement) (
    SFUNC = strata_internal.uniq_exact_add, FINALFUNC = strata_internal.uniq_exact_finish,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE uniq_exact_state(value anyelement) (
    SFUNC = strata_internal.uniq_exact_add, FINALFUNC = strata_internal.uniq_exact_store,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE uniq_exact_merge(state strata.uniq_exact_partial) (
    SFUNC = strata_internal.uniq_exact_add_state, FINALFUNC = strata_internal.uniq_exact_finish,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE uniq_exact_merge_state(state strata.uniq_exact_partial) (
    SFUNC = strata_internal.uniq_exact_add_state, FINALFUNC = strata_internal.uniq_exact_store,
    COMBINEFUNC = strata_internal.uniq_exact_combine, SERIALFUNC = strata_internal.uniq_exact_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION uniq_exact_value(state strata.uniq_exact_partial) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_exact_value';
