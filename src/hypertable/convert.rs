//! Turning a plain table into a partitioned one. A new table takes its name and all that belongs to it, and the old one
//! becomes the default chunk, with its rows and its indexes in place.

use super::chunks::default_name;
use crate::capture::members;
use crate::catalog::{self, rollups};
use crate::error::Error;
use crate::own_ddl::{ddl_by, make_private};
use crate::pg::edit::as_portable_text;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text};
use crate::rollup::Rollup;
use crate::storage::{self, views};

/// When a statement of `STATEMENTS` runs.
const BEFORE_RENAMING: i32 = 1;
const BEFORE_ATTACHING: i32 = 2;
const AFTER_ATTACHING: i32 = 3;

/// The statements that move things from table `$1` to its successor, with their stage and their role. They name both by
/// the name that it has now, and `$2` is its later one. `$3` is the role for our own triggers.
const STATEMENTS: &str = "WITH own AS (SELECT *, oid::regclass::text AS name FROM pg_class WHERE oid = $1),
    dependent AS (SELECT DISTINCT classid, objid FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, $1)),
    steps (turn, role, removal, stage, creation) AS (
        SELECT 1, relowner, CASE WHEN conindid <> 0 AND contype <> 'f' THEN format('ALTER INDEX %s RENAME TO %I', conindid::regclass, conindid || '_' || conname) END,
               2, format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(pg_constraint.oid))
        FROM own JOIN pg_constraint ON conrelid = $1 WHERE contype IN ('c', 'p', 'u', 'x', 'f') AND confrelid <> $1 AND conparentid = 0
        UNION ALL
        SELECT 2, own.relowner, format('ALTER INDEX %s RENAME TO %I', indexrelid::regclass, indexrelid || '_' || index.relname), 2, pg_get_indexdef(indexrelid)
        FROM own JOIN pg_index ON indrelid = $1 JOIN pg_class AS index ON index.oid = indexrelid
        WHERE indisvalid AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conindid) = ($1, indexrelid) AND contype <> 'f')
        UNION ALL
        SELECT 3, relowner, CASE deptype WHEN 'i' THEN format('ALTER SEQUENCE %s RENAME TO strata_replaced_%s', objid::regclass, objid) END, 2,
               CASE deptype WHEN 'a' THEN format('ALTER SEQUENCE %s OWNED BY %s.%I', objid::regclass, name, attname) ELSE format(
                   'ALTER TABLE %1$s ALTER %2$I ADD GENERATED %3$s AS IDENTITY (SEQUENCE NAME %4$s START %5$s INCREMENT %6$s MINVALUE %7$s MAXVALUE %8$s CACHE %9$s %10$s); '
                   'SELECT setval(to_regclass(%4$L), last_value, is_called) FROM %11$s.strata_replaced_%12$s; ALTER TABLE %13$s ALTER %2$I DROP IDENTITY',
                   name, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, objid::regclass, seqstart, seqincrement, seqmin, seqmax, seqcache,
                   CASE WHEN seqcycle THEN 'CYCLE' END, relnamespace::regnamespace, objid, $2) END
        FROM own JOIN pg_depend ON (classid, refclassid, refobjid) = ('pg_class'::regclass, 'pg_class'::regclass, $1)
        JOIN pg_sequence ON seqrelid = objid JOIN pg_attribute ON (attrelid, attnum) = ($1, refobjsubid)
        UNION ALL
        SELECT 4, relowner, NULL, 3, format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', relation::regclass,
               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM own, LATERAL (
            SELECT $1, NULL, own.relacl UNION ALL SELECT $1, attname, attacl FROM pg_attribute WHERE attrelid = $1 AND NOT attisdropped
            UNION ALL SELECT oid, NULL, relacl FROM pg_class JOIN dependent ON (classid, objid) = (tableoid, oid) WHERE relkind = 'S'
        ) AS lists (relation, attname, rights), aclexplode(rights) WHERE grantee <> relowner
        UNION ALL
        SELECT 5, relowner, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
               3, format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(pg_constraint.oid))
        FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid WHERE confrelid = $1 AND conparentid = 0
        UNION ALL
        -- A rollup's TRUNCATE trigger belongs on each leaf.
        SELECT 6, CASE pronamespace WHEN 'strata_internal'::regnamespace THEN $3 ELSE relowner END, format('DROP TRIGGER %I ON %s', tgname, name),
               3, format('%s; ALTER TABLE %s %s TRIGGER %I', pg_get_triggerdef(pg_trigger.oid), name,
                         CASE tgenabled WHEN 'O' THEN 'ENABLE' WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END, tgname)
        FROM own JOIN pg_trigger ON tgrelid = $1 JOIN pg_proc ON pg_proc.oid = tgfoid WHERE NOT tgisinternal AND tgfoid <> 'strata_internal.note_truncate'::regproc
        UNION ALL
        SELECT 7, relowner, format('DROP POLICY %I ON %s', polname, polrelid::regclass),
               3, format('CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, polrelid::regclass,
                         CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                         CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                         (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) AS role),
                         'USING (' || pg_get_expr(polqual, polrelid) || ')', 'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
        FROM pg_policy JOIN dependent ON (classid, objid) = (pg_policy.tableoid, pg_policy.oid) JOIN pg_class ON pg_class.oid = polrelid
        UNION ALL
        SELECT 8, relowner, format('DROP RULE %I ON %s', rulename, ev_class::regclass), 3, pg_get_ruledef(pg_rewrite.oid) ||
               CASE WHEN ev_enabled <> 'O' THEN format('ALTER TABLE %s %s RULE %I', ev_class::regclass,
                    CASE ev_enabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END, rulename) ELSE '' END
        FROM pg_rewrite JOIN dependent ON (classid, objid) = (pg_rewrite.tableoid, pg_rewrite.oid) JOIN pg_class ON pg_class.oid = ev_class WHERE rulename <> '_RETURN'
        UNION ALL
        SELECT 9, proowner, NULL, 3, pg_get_functiondef(oid) FROM pg_proc JOIN dependent ON (classid, objid) = (tableoid, oid)
        UNION ALL
        SELECT 10, stxowner, format('DROP STATISTICS %s.%I', stxnamespace::regnamespace, stxname), 3, pg_get_statisticsobjdef(oid) FROM pg_statistic_ext WHERE stxrelid = $1
        UNION ALL
        SELECT 11, relowner, NULL, 3, format('ALTER TABLE %s %s', name, step) FROM own, unnest(ARRAY[
            CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END, CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
            CASE relreplident WHEN 'f' THEN 'REPLICA IDENTITY FULL' WHEN 'n' THEN 'REPLICA IDENTITY NOTHING' END,
            (SELECT 'REPLICA IDENTITY USING INDEX ' || quote_ident(index.relname) FROM pg_index JOIN pg_class AS index ON index.oid = indexrelid
             WHERE indrelid = $1 AND indisreplident)]) AS step WHERE step IS NOT NULL
        UNION ALL
        SELECT 12, $3, NULL, 3, format('COMMENT ON %s %s IS %L', replace(replace(type, 'table c', 'c'), ' object', ''), identity, description)
        FROM pg_description, pg_identify_object(classoid, objoid, 0)
        WHERE objsubid = 0 AND ((classoid, objoid) IN (TABLE dependent) OR (classoid, objoid) = ('pg_class'::regclass, $1))
          AND type IN ('table', 'table constraint', 'index', 'trigger', 'policy', 'rule', 'statistics object', 'sequence')
    )
    SELECT 1, role, removal, -turn FROM steps WHERE removal IS NOT NULL UNION ALL SELECT stage, role, creation, turn FROM steps ORDER BY 1, 4";

/// Why table `$1` cannot be converted, and what to do.
const OBSTACLES: &str = "SELECT 'is no plain table, or is partitioned by something else', 'Create a plain table, and copy the rows.'
    FROM pg_class WHERE oid = $1 AND (relkind <> 'r' OR reloftype <> 0 OR relnamespace IN ('pg_catalog'::regnamespace, 'strata'::regnamespace, 'strata_internal'::regnamespace))
    UNION ALL SELECT 'is unlogged or temporary', 'Use a logged table.' FROM pg_class WHERE oid = $1 AND relpersistence <> 'p'
    UNION ALL SELECT 'has a parent or children', 'Use a table that stands alone.' FROM pg_inherits WHERE $1 IN (inhrelid, inhparent)
    UNION ALL SELECT format('is read with ONLY by %s', ev_class::regclass), 'Take ONLY out of that query first.'
    FROM pg_rewrite JOIN pg_depend ON (classid, objid) = (pg_rewrite.tableoid, pg_rewrite.oid)
    WHERE (refclassid, refobjid) = ('pg_class'::regclass, $1) AND strpos(pg_get_ruledef(objid), 'ONLY ' || $1::regclass) > 0
    UNION ALL SELECT 'is subscribed to', 'Convert it before you subscribe.' FROM pg_subscription_rel WHERE srrelid = $1
    UNION ALL SELECT format('is published by \"%s\"', pubname), 'Take it out of the publication first, and add it again with publish_via_partition_root.'
    FROM pg_publication WHERE oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = $1)
       OR NOT pubviaroot AND $1 IN (SELECT relid FROM pg_get_publication_tables(pubname::text)) AND pg_relation_size($1) > 0
    UNION ALL SELECT format('is needed by %s', pg_describe_object(classid, objid, objsubid)), 'Drop that first, and create it again afterwards.'
    FROM pg_depend WHERE deptype = 'n' AND (
        refclassid = 'pg_type'::regclass AND classid <> 'pg_rewrite'::regclass AND refobjid IN (SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = $1)
        OR (refclassid, refobjid) = ('pg_class'::regclass, $1) AND (classid, objid) NOT IN (
            SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = $1 UNION ALL SELECT tableoid, oid FROM pg_trigger WHERE tgrelid = $1
            UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE $1 IN (conrelid, confrelid) UNION ALL SELECT 'pg_class'::regclass, $1)
          AND classid <> ALL ('{pg_rewrite, pg_policy, pg_proc}'::regclass[]))";

const VIEWS: &str = "SELECT DISTINCT ev_class, pg_get_viewdef(ev_class) FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
    WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, $1) AND rulename = '_RETURN' ORDER BY 1";

/// Returns the new table.
pub fn partition(old: Oid, column: &str) -> Oid {
    relation::require_not_in_use(old, c"create_hypertable");
    let bases = || Vec::from_iter(rollups::reading(&[old]).into_iter().filter_map(Rollup::find));
    let lock_bases =
        || bases().iter().for_each(|it| storage::lock(it.id).acquire(Mode::AccessExclusive));
    lock_bases();
    // A reader locks a view before its table, and a writer may lock either end of a foreign key first.
    const NEIGHBOURS: &str = "SELECT ev_class FROM pg_rewrite JOIN pg_depend ON (classid, objid) = (pg_rewrite.tableoid, pg_rewrite.oid)
        WHERE (refclassid, refobjid) = ('pg_class'::regclass, $1)
        UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_constraint WHERE contype = 'f' AND $1 IN (conrelid, confrelid)";
    lock::without_queueing(&sql(NEIGHBOURS).bind(old).column(), &[old], Mode::AccessExclusive);
    lock_bases();
    if let Some((cause, instead)) =
        sql(OBSTACLES).bind(old).first(|row| (row.get::<String>(0), row.get::<String>(1)))
    {
        Error::unsupported(
            format!("\"{}\" cannot become a hypertable, because it {cause}", relation::name(old)),
            instead,
        )
        .raise();
    }
    let ids = Vec::from_iter(bases().iter().map(|it| it.id));
    let new = as_portable_text(|| take_place(old, column));
    catalog::follow_replacement(old, new);
    ids.into_iter().filter(|id| id.is_ready()).for_each(|id| members::watch_anew(&Rollup::get(id)));
    new
}

fn take_place(old: Oid, column: &str) -> Oid {
    const TABLESPACE: &str = "SELECT 'TABLESPACE ' || quote_ident(spcname) FROM pg_class JOIN pg_tablespace ON pg_tablespace.oid = reltablespace WHERE pg_class.oid = $1";
    let (schema, name, owner) =
        (relation::schema(old), relation::name(old), relation::owner(old).expect("it is locked"));
    let (table, column, later_name) =
        (relation::qualified_name(old), text::quote(column), default_name(old));
    let chunk = relation::qualify(schema, &later_name);
    ddl_by(owner, &format!("ALTER TABLE {table} ALTER {column} SET NOT NULL"));

    let statements = sql(STATEMENTS).bind(old).bind(chunk.clone()).bind(role::SYSTEM);
    let statements: Vec<(i32, Oid, String)> =
        statements.rows(|row| (row.get(0), row.get(1), row.get(2)));
    let run = |stage: i32| {
        statements
            .iter()
            .filter(|it| it.0 == stage)
            .for_each(|(_, role, statement)| ddl_by(*role, statement))
    };
    let readers: Vec<(Oid, String)> = sql(VIEWS).bind(old).rows(|row| (row.get(0), row.get(1)));
    let tablespace: String = sql(TABLESPACE).bind(old).value().unwrap_or_default();

    run(BEFORE_RENAMING);
    let like = "INCLUDING COMMENTS INCLUDING COMPRESSION INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE";
    ddl_by(owner, &format!("ALTER TABLE {table} RENAME TO {}", text::quote(&later_name)));
    ddl_by(
        owner,
        &format!(
            "CREATE TABLE {table} (LIKE {chunk} {like}) PARTITION BY RANGE ({column}) {tablespace}"
        ),
    );
    make_private(&table);
    make_private(&chunk);
    run(BEFORE_ATTACHING);
    ddl_by(
        owner,
        &format!(
            "ALTER TABLE {table} ATTACH PARTITION {chunk} DEFAULT; ALTER TABLE {chunk} NO FORCE ROW LEVEL SECURITY"
        ),
    );
    run(AFTER_ATTACHING);
    let new = relation::find(schema, &name).expect("it was just created");
    readers.iter().for_each(|(view, query)| views::repoint(*view, query, old, new));
    new
}
