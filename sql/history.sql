CREATE FUNCTION strata.expire(relation regclass, older_than "any") RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_expire';
CREATE FUNCTION add_retention_policy(
    relation regclass, drop_after "any" DEFAULT NULL, if_not_exists boolean DEFAULT false, schedule_interval interval DEFAULT NULL,
    initial_start timestamptz DEFAULT NULL, timezone text DEFAULT NULL, drop_created_before interval DEFAULT NULL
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
    hypertable regclass, after "any" DEFAULT NULL, if_not_exists boolean DEFAULT false, schedule_interval interval DEFAULT NULL,
    initial_start timestamptz DEFAULT NULL, timezone text DEFAULT NULL, created_before interval DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_columnstore_policy';
CREATE PROCEDURE remove_columnstore_policy(hypertable regclass, if_exists boolean DEFAULT false)
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_columnstore_policy';

-- Guards a column that was added after rows had expired.
CREATE FUNCTION strata_internal.since("time" anyelement, horizon anyelement) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT $1 OPERATOR(pg_catalog.>=) $2';
GRANT EXECUTE ON FUNCTION strata_internal.since TO PUBLIC;

-- See src/history/published.rs. A row is here only while the DELETE that it announces runs.
CREATE TABLE strata.expiring (relation text NOT NULL, time_column text NOT NULL, times bigint[] NOT NULL, publications text[] NOT NULL);
ALTER TABLE strata.expiring REPLICA IDENTITY FULL;
CREATE FUNCTION strata_internal.follow_expiry(subscription oid, is_start boolean, relation text, time_column text, times bigint[]) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_follow_expiry';
-- A mark counts only in a subscription to one of the publications that it names, which send the deletes too.
CREATE FUNCTION strata_internal.on_expiring() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark strata.expiring := CASE TG_OP WHEN 'INSERT' THEN NEW ELSE OLD END;
    subscription oid;
BEGIN
    SELECT oid INTO subscription FROM pg_stat_get_subscription(NULL) JOIN pg_subscription ON oid = subid
    WHERE pid = pg_backend_pid() AND relid IS NULL AND subpublications && mark.publications;
    IF FOUND THEN
        PERFORM strata_internal.follow_expiry(subscription, TG_OP = 'INSERT', mark.relation, mark.time_column, mark.times);
    END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION strata_internal.follow_expiry, strata_internal.on_expiring FROM PUBLIC;
CREATE TRIGGER follow AFTER INSERT OR DELETE ON strata.expiring FOR EACH ROW WHEN (pg_catalog.pg_trigger_depth() = 0)
    EXECUTE FUNCTION strata_internal.on_expiring();
ALTER TABLE strata.expiring ENABLE REPLICA TRIGGER follow;
