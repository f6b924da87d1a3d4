-- The relations that the current DDL command names, and their ancestors.
CREATE FUNCTION strata_internal.touched_relations() RETURNS SETOF oid
    LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE touched (relation) AS (
        SELECT CASE classid
            WHEN 'pg_class'::regclass THEN objid
            WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = objid)
            WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = objid)
            WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = objid)
        END
        FROM pg_event_trigger_ddl_commands()
        UNION
        SELECT unnest(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = relation)) FROM touched
    )
    SELECT relation FROM touched WHERE relation IS NOT NULL
$$;

CREATE FUNCTION strata_internal.on_ddl_start() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_ddl_start';
CREATE FUNCTION strata_internal.on_ddl_end() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_ddl_end';
CREATE FUNCTION strata_internal.on_rewrite() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_rewrite';
CREATE FUNCTION strata_internal.on_drop() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_drop';

CREATE EVENT TRIGGER strata_ddl_start ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA', 'DROP OWNED', 'DROP EXTENSION') EXECUTE FUNCTION strata_internal.on_ddl_start();
CREATE EVENT TRIGGER strata_ddl_end ON ddl_command_end EXECUTE FUNCTION strata_internal.on_ddl_end();
CREATE EVENT TRIGGER strata_rewrite ON table_rewrite EXECUTE FUNCTION strata_internal.on_rewrite();
CREATE EVENT TRIGGER strata_drop ON sql_drop EXECUTE FUNCTION strata_internal.on_drop();

-- They must fire under session_replication_role = replica too.
ALTER EVENT TRIGGER strata_ddl_start ENABLE ALWAYS;
ALTER EVENT TRIGGER strata_ddl_end ENABLE ALWAYS;
ALTER EVENT TRIGGER strata_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER strata_drop ENABLE ALWAYS;
