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

-- The rollups that depend, however indirectly, on a function or type that the command names.
CREATE FUNCTION strata_internal.rollups_using_touched_objects() RETURNS SETOF integer
    LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE users (classid, objid, objsubid) AS (
        SELECT coalesce(row_type.classid, command.classid), coalesce(reltype, objid), 0
        FROM pg_event_trigger_ddl_commands() AS command
        LEFT JOIN LATERAL (SELECT 'pg_type'::regclass::oid AS classid, reltype FROM pg_class WHERE oid = objid OFFSET 0) AS row_type
            ON command.classid = 'pg_class'::regclass
        UNION
        SELECT next.* FROM users, LATERAL (
            SELECT classid, objid, objsubid FROM pg_depend
            WHERE (refclassid, refobjid) = (users.classid, users.objid) AND users.objsubid IN (0, refobjsubid)
            UNION ALL
            SELECT 'pg_type'::regclass, reltype, 0 FROM pg_class
            WHERE users.classid = 'pg_class'::regclass AND users.objsubid > 0 AND oid = users.objid
        ) AS next
    )
    SELECT DISTINCT rollup.id
    FROM users
    JOIN pg_rewrite ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
    JOIN (SELECT id FROM strata_internal.rollup UNION ALL SELECT id FROM strata_internal.distributed) AS rollup
        ON ev_class = to_regclass('strata_internal.definition_' || rollup.id)
$$;

-- What a view depends on, and what the functions, operators and types among that depend on.
CREATE FUNCTION strata_internal.objects_used_by(view oid) RETURNS TABLE (classid oid, objid oid)
    LANGUAGE sql STABLE SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE used (classid, objid) AS (
        SELECT 'pg_rewrite'::regclass::oid, oid FROM pg_rewrite WHERE ev_class = view
        UNION
        SELECT refclassid, refobjid FROM used JOIN pg_depend USING (classid, objid)
        WHERE classid <> 'pg_class'::regclass
    )
    SELECT * FROM used
$$;

CREATE FUNCTION strata_internal.on_ddl_start() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_ddl_start';
CREATE FUNCTION strata_internal.on_ddl_end() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_ddl_end';
CREATE FUNCTION strata_internal.on_rewrite() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_rewrite';
CREATE FUNCTION strata_internal.on_drop() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_drop';

CREATE EVENT TRIGGER strata_ddl_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA')
    EXECUTE FUNCTION strata_internal.on_ddl_start();
CREATE EVENT TRIGGER strata_ddl_end ON ddl_command_end EXECUTE FUNCTION strata_internal.on_ddl_end();
CREATE EVENT TRIGGER strata_rewrite ON table_rewrite EXECUTE FUNCTION strata_internal.on_rewrite();
CREATE EVENT TRIGGER strata_drop ON sql_drop EXECUTE FUNCTION strata_internal.on_drop();

-- They must fire under session_replication_role = replica too.
ALTER EVENT TRIGGER strata_ddl_start ENABLE ALWAYS;
ALTER EVENT TRIGGER strata_ddl_end ENABLE ALWAYS;
ALTER EVENT TRIGGER strata_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER strata_drop ENABLE ALWAYS;
