-- Takes back what the installing role's default privileges have given, and leaves the grants of this script.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH objects (classid, objid, rights, owner, for_public) AS (
            SELECT tableoid, oid, relacl, relowner, CASE relnamespace WHEN 'strata'::regnamespace THEN 'SELECT' END FROM pg_class
            UNION ALL SELECT tableoid, oid, nspacl, nspowner, 'USAGE' FROM pg_namespace
            UNION ALL SELECT tableoid, oid, proacl, proowner, 'EXECUTE' FROM pg_proc WHERE pronamespace = 'strata_internal'::regnamespace
        )
        SELECT format('REVOKE %s ON %s %s FROM %s', privilege_type,
                      CASE classid WHEN 'pg_class'::regclass THEN 'TABLE' WHEN 'pg_proc'::regclass THEN 'ROUTINE' ELSE 'SCHEMA' END,
                      (pg_identify_object(classid, objid, 0)).identity, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM objects JOIN pg_depend USING (classid, objid), aclexplode(rights)
        WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_strata') AND deptype = 'e'
          AND grantee <> owner AND (grantee, privilege_type) IS DISTINCT FROM (0::oid, for_public)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
