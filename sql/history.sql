CREATE FUNCTION strata.expire(relation regclass, older_than "any") RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_expire';
CREATE FUNCTION add_retention_policy(
    relation regclass, drop_after "any", if_not_exists boolean DEFAULT false, schedule_interval interval DEFAULT NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_retention_policy';
CREATE FUNCTION remove_retention_policy(relation regclass, if_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_retention_policy';

CREATE FUNCTION strata.add_column(rollup regclass, name text, expression text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_column';
CREATE FUNCTION strata.drop_column(rollup regclass, name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_drop_column';
CREATE FUNCTION strata.forget(relation regclass, predicate text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_forget';

CREATE FUNCTION strata.compress(rollup regclass, older_than "any") RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_compress';
CREATE PROCEDURE add_columnstore_policy(
    rollup regclass, after "any", if_not_exists boolean DEFAULT false, schedule_interval interval DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_columnstore_policy';
CREATE PROCEDURE remove_columnstore_policy(rollup regclass, if_exists boolean DEFAULT false)
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_columnstore_policy';

-- Guards a column that was added after rows had expired.
CREATE FUNCTION strata_internal.since("time" anyelement, horizon anyelement) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT $1 OPERATOR(pg_catalog.>=) $2';
GRANT EXECUTE ON FUNCTION strata_internal.since TO PUBLIC;
