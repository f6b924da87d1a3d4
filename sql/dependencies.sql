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
