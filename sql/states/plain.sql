-- The families whose state is the plain value.

CREATE FUNCTION strata_internal.lesser(anyelement, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_least';
CREATE FUNCTION strata_internal.greater(anyelement, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_greatest';
CREATE FUNCTION strata_internal.first_seen(anyelement, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_seen';

CREATE AGGREGATE count_state(*) (
    SFUNC = pg_catalog.int8inc, COMBINEFUNC = pg_catalog.int8pl, STYPE = bigint, INITCOND = 0, PARALLEL = SAFE);
CREATE AGGREGATE count_state(value "any") (
    SFUNC = pg_catalog.int8inc_any, COMBINEFUNC = pg_catalog.int8pl, STYPE = bigint, INITCOND = 0, PARALLEL = SAFE);

DO $$
DECLARE
    verbs CONSTANT text[] := '{state, merge, merge_state}';
    merges CONSTANT text[] := '{merge, merge_state}';
    adding CONSTANT text := 'SFUNC = pg_catalog.%1$s, COMBINEFUNC = pg_catalog.%1$s, STYPE = %2$s';
    choosing CONSTANT text := 'SFUNC = strata_internal.%1$s, COMBINEFUNC = strata_internal.%1$s, STYPE = anyelement';
    numeric_sum CONSTANT text := 'SFUNC = pg_catalog.%1$s_avg_accum, FINALFUNC = pg_catalog.%2$s, COMBINEFUNC = pg_catalog.%1$s_avg_combine,
        SERIALFUNC = pg_catalog.%1$s_avg_serialize, DESERIALFUNC = pg_catalog.%1$s_avg_deserialize, STYPE = internal, SSPACE = 128';
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE AGGREGATE %s_%s(%s) (%s, PARALLEL = SAFE)', family, verb, input, steps)
        FROM (VALUES
            ('count', merges, 'bigint', format(adding, 'int8pl', 'bigint, INITCOND = 0')),
            ('min', verbs, 'anyelement', format(choosing, 'lesser')),
            ('max', verbs, 'anyelement', format(choosing, 'greater')),
            -- Core has any_value from 16 on and hides this one, which restored views may still name.
            ('any', verbs || text 'value', 'anyelement', format(choosing, 'first_seen')),
            -- A state has the type that sum gives, and merging keeps that type.
            ('sum', verbs, 'smallint', 'SFUNC = pg_catalog.int2_sum, COMBINEFUNC = pg_catalog.int8pl, STYPE = bigint'),
            ('sum', verbs, 'integer', 'SFUNC = pg_catalog.int4_sum, COMBINEFUNC = pg_catalog.int8pl, STYPE = bigint'),
            ('sum', '{state}', 'bigint', format(numeric_sum, 'int8', 'numeric_poly_sum')),
            ('sum', merges, 'bigint', format(adding, 'int8pl', 'bigint')),
            ('sum', verbs, 'numeric', format(numeric_sum, 'numeric', 'numeric_sum')),
            ('sum', verbs, 'float4', format(adding, 'float4pl', 'float4')),
            ('sum', verbs, 'float8', format(adding, 'float8pl', 'float8')),
            ('sum', verbs, 'interval', format(adding, 'interval_pl', 'interval')),
            ('sum', verbs, 'money', format(adding, 'cash_pl', 'money'))
        ) AS families (family, its_verbs, input, steps), unnest(its_verbs) AS verb
        -- Many have made their own any_value for PostgreSQL 15, which then stays in place of ours.
        WHERE verb <> 'value' OR NOT EXISTS (
            SELECT FROM pg_proc JOIN pg_type ON pg_type.oid = proargtypes[0] JOIN pg_namespace ON pg_namespace.oid = pronamespace
            WHERE (nspname, proname, pronargs, typtype) = (current_schema(), 'any_value', 1, 'p'))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
