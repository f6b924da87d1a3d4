//! Stops a rollup's internal relations and views from revealing rows that the source's row security hides.

use super::views;
use crate::catalog::{self, Entry, Part, jobs};
use crate::error::Error;
use crate::own_ddl::ddl;
use crate::pg::call::sql_function;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, policy, relation};
use crate::rollup::Rollup;
use crate::rollup::security::{self, HIDDEN, raw_columns, raw_table, refuse_column};

sql_function!(strata_refuse_reader, |_| -> bool { Error::GuardedPart.raise() });

/// Adds or removes the guard on one part. A member of `pg_read_all_data` can select from any relation, and only row
/// security stops it. So while the source has row security, reading a part is an error for all but its owner and roles
/// that bypass row security. An error, rather than no rows, keeps a dump from silently missing data.
pub fn guard_part(rollup: &Rollup, part: Oid) {
    let (name, is_wanted) =
        (relation::qualified_name(part), relation::has_row_security(raw_table(rollup)));
    if relation::kind(part) == Some(relation::Kind::View) {
        if is_wanted && !relation::is_security_invoker(part) {
            ddl(&format!("ALTER VIEW {name} SET (security_invoker = true)"));
        }
    } else if is_wanted != relation::has_row_security(part) {
        lock::without_queueing(&[part], &[], Mode::AccessExclusive);
        let statement = match is_wanted {
            true => format!(
                "ALTER TABLE {name} ENABLE ROW LEVEL SECURITY; CREATE POLICY guard ON {name} USING (strata_internal.refuse_reader())"
            ),
            false => format!("ALTER TABLE {name} DISABLE ROW LEVEL SECURITY"),
        };
        ddl(&format!("DROP POLICY IF EXISTS guard ON {name}; {statement}"));
    }
}

pub fn guard_parts(rollup: &Rollup) {
    let Some(storage) = rollup.id.find(Part::Storage).filter(|_| catalog::is_up_to_date()) else {
        return;
    };

    if relation::has_row_security(raw_table(rollup)) || relation::has_row_security(storage) {
        // Errors that were recorded before the table had row security may quote its rows.
        if !relation::has_row_security(storage) && Entry::of(rollup.id, None).is_some() {
            jobs::replace_errors(rollup.id, &security::redacted(rollup, ""), HIDDEN);
        }
        let parts = [Part::Definition, Part::Query].into_iter().chain(Part::WITH_ROWS);
        let parts = parts.filter_map(|part| rollup.id.find(part));
        parts.chain(super::chunks_of(storage)).for_each(|part| guard_part(rollup, part));
    }
}

/// Brings a rollup, its levels and those above in line with the source's row security: guards their
/// parts, refuses policies that they cannot apply, and makes their views security barriers.
pub fn follow(rollup: &Rollup) {
    follow_but(rollup, |_| false);
}

/// As `follow`, but does not guard the parts of `is_unfinished` rollups, which get their guards elsewhere.
pub fn follow_but(rollup: &Rollup, is_unfinished: impl Fn(&Rollup) -> bool) {
    let table = raw_table(rollup);
    lock::relation(table, Mode::AccessShare);
    let bases =
        rollup.base().all_above().into_iter().filter_map(Rollup::find).chain([rollup.base()]);
    let members: Vec<Rollup> = bases.flat_map(|base| base.and_levels(None)).collect();
    members.iter().filter(|member| !is_unfinished(member)).for_each(guard_parts);
    if !relation::has_row_security(table) {
        return;
    }
    const POLICIES: &str = "SELECT polname::text, polqual::text FROM pg_policy WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL ORDER BY 1";
    let policies = sql(POLICIES)
        .bind(table)
        .rows(|row| (row.get::<String>(0), policy::columns_in(&row.get::<String>(1))));
    for member in members {
        security::require_owner_sees_all(&member);
        let keys = raw_columns(&member);
        for (name, columns) in &policies {
            if let Some(&column) = columns.iter().find(|&&column| !keys.contains(&Some(column))) {
                refuse_column(&member, table, Some(name), column);
            }
        }
        // Without a barrier, a reader's own function could see rows before the policies filter them out.
        const OPEN: &str = "SELECT oid FROM pg_class WHERE oid = ANY ($1) AND NOT EXISTS (
            SELECT FROM pg_options_to_table(reloptions) WHERE CASE option_name WHEN 'security_barrier' THEN option_value::boolean END)";
        for view in sql(OPEN).bind(views::readers(member.id.oid(Part::Live))).column() {
            ddl(&format!("ALTER VIEW {} SET (security_barrier)", relation::qualified_name(view)));
        }
    }
}
