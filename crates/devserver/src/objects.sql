-- A row for each fact about each object of the extension. None has an OID in it.
WITH members AS (
    SELECT classid, objid FROM pg_depend JOIN pg_extension ON (refclassid, refobjid) = (pg_extension.tableoid, oid)
    WHERE extname = 'pg_strata' AND deptype = 'e'
), rights (classid, objid, part, acl) AS (
    SELECT tableoid, oid, '', coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
    UNION ALL SELECT tableoid, oid, '', coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner)) FROM pg_class
    UNION ALL SELECT tableoid, oid, '', coalesce(nspacl, acldefault('n', nspowner)) FROM pg_namespace
    UNION ALL SELECT tableoid, oid, '', coalesce(typacl, acldefault('T', typowner)) FROM pg_type
    UNION ALL SELECT 'pg_class'::regclass, attrelid, attname, attacl FROM pg_attribute
), facts (classid, objid, fact) AS (
    SELECT classid, objid, concat('comment ', obj_description(objid, classid::regclass::name)) FROM members
    UNION ALL SELECT classid, objid, concat_ws(' ', 'right', part, unnest(acl)) FROM rights
    UNION ALL SELECT classid, objid, CASE prokind WHEN 'a' THEN concat_ws(' ', pg_get_function_arguments(oid), prorettype::regtype, proparallel)
                                                  ELSE regexp_replace(pg_get_functiondef(oid), '\s+', ' ', 'g') END
              FROM pg_proc JOIN members ON (classid, objid) = (tableoid, oid)
    UNION ALL SELECT 'pg_proc'::regclass, aggfnoid,
                     concat(to_jsonb(pg_aggregate) - 'aggtranstype' - 'aggmtranstype' - 'aggsortop', aggtranstype::regtype, aggmtranstype::regtype, aggsortop::regoperator)
              FROM pg_aggregate
    UNION ALL SELECT classid, objid, concat_ws(' ', relkind, relpersistence, relrowsecurity, relforcerowsecurity, relreplident, reloptions, pg_get_viewdef(oid))
              FROM pg_class JOIN members ON (classid, objid) = (tableoid, oid)
    -- The library reads the catalog's columns by position. A composite type's fields are with its type.
    UNION ALL SELECT CASE relkind WHEN 'c' THEN 'pg_type' ELSE 'pg_class' END::regclass, CASE relkind WHEN 'c' THEN reltype ELSE attrelid END,
                     concat_ws(' ', 'column', attnum, attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
                               attidentity, attgenerated, attstorage, pg_get_expr(adbin, adrelid), col_description(attrelid, attnum))
              FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
              WHERE attnum > 0 AND NOT attisdropped
    UNION ALL SELECT 'pg_class'::regclass, indrelid, pg_get_indexdef(indexrelid) FROM pg_index
    UNION ALL SELECT CASE conrelid WHEN 0 THEN 'pg_type' ELSE 'pg_class' END::regclass, greatest(conrelid, contypid), pg_get_constraintdef(oid) FROM pg_constraint
    UNION ALL SELECT 'pg_class'::regclass, tgrelid, concat(pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT 'pg_class'::regclass, polrelid,
                     concat_ws(' ', 'policy', polname, polcmd, polpermissive, polroles::regrole[], pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
              FROM pg_policy
    UNION ALL SELECT 'pg_class'::regclass, seqrelid, (to_jsonb(pg_sequence) - 'seqrelid')::text FROM pg_sequence
    UNION ALL SELECT 'pg_class'::regclass, dumped, 'dumped ' || filter FROM pg_extension, unnest(extconfig, extcondition) AS config (dumped, filter)
    UNION ALL SELECT tableoid, oid, concat_ws(' ', typtype, typlen, typalign, typstorage, typcategory, typinput, typoutput, typreceive, typsend, typbasetype::regtype)
              FROM pg_type
    UNION ALL SELECT 'pg_type'::regclass, enumtypid, string_agg(enumlabel, ' ' ORDER BY enumsortorder) FROM pg_enum GROUP BY enumtypid
    UNION ALL SELECT tableoid, oid, concat_ws(' ', castfunc::regprocedure, castcontext, castmethod) FROM pg_cast
    UNION ALL SELECT tableoid, oid, concat_ws(' ', evtevent, evtfoid::regproc, evtenabled, evttags) FROM pg_event_trigger
    UNION ALL SELECT tableoid, oid, concat_ws(' ', fdwhandler::regproc, fdwvalidator::regproc, fdwacl) FROM pg_foreign_data_wrapper
    UNION ALL SELECT tableoid, oid, concat_ws(' ', 'server', srvoptions, srvacl) FROM pg_foreign_server
)
SELECT concat(pg_describe_object(classid, objid, 0), ': ', fact) FROM members JOIN facts USING (classid, objid)
