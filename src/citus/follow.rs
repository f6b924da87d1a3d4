//! Reacting to DDL on distributed sources, rollups and aggregating tables, on the coordinator and the nodes.

use super::{ddl, shard};
use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Part, rollups};
use crate::error::Error;
use crate::pg::event::Ddl;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, relation, role, setting, sharding};
use crate::rollup::Rollup;
use crate::storage::views;
use crate::{own_ddl, settings};
use strata_time::RangeSet;

pub fn require_no_row_security(tables: &[Oid]) {
    if let Some(&table) = tables.iter().find(|&&table| relation::has_row_security(table)) {
        let construct = format!(
            "a distributed rollup cannot read \"{}\" if it has row-level security",
            relation::name(table)
        );
        Error::unsupported(
            construct,
            "Turn row security off, and grant rights on the rollup instead.",
        )
        .raise();
    }
}

/// Copies the view's grants to its tables. On a node, Citus checks those tables with the rights of the view's user.
pub fn share_rights(distributed: &Distributed) {
    const STATEMENTS: &str = "WITH rights AS (
            SELECT pg_class.oid, grantee, privilege_type FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = ANY ($1 || $2) AND grantee <> relowner
        ), wanted AS (SELECT DISTINCT grantee, privilege_type FROM rights WHERE oid = ANY ($1) AND privilege_type = ANY ($3)
        ), given AS (SELECT grantee, privilege_type FROM rights WHERE oid = $2)
        SELECT format(form, privilege_type, $2::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT 'GRANT %s ON %s TO %s', * FROM (TABLE wanted EXCEPT TABLE given) AS missing
              UNION ALL SELECT 'REVOKE %s ON %s FROM %s CASCADE', * FROM (TABLE given EXCEPT TABLE wanted) AS extra) AS changes (form)";
    let share = |shown_by: Vec<Oid>, table: Oid, rights: &[&str]| {
        let rights: Vec<Option<String>> =
            rights.iter().map(|&right| Some(right.to_owned())).collect();
        sql(STATEMENTS)
            .bind(shown_by)
            .bind(table)
            .bind(rights)
            .column::<String>()
            .iter()
            .for_each(|statement| ddl(statement));
    };
    if distributed.states.is_some() {
        return share(views::readers(distributed.partial), distributed.storage, &["SELECT"]);
    }
    share(vec![distributed.view], distributed.storage, &["SELECT"]);
    share(vec![distributed.view], distributed.partial, &["SELECT", "INSERT"]);
}

/// Called after any DDL. Copies changed grants, and refuses changes that a distributed object cannot follow.
pub fn altered(command: &Ddl, touched: &[Oid]) {
    if command.renames() && sharding::is_installed() {
        require_no_new_shard(touched);
    }
    for distributed in Distributed::all() {
        let (owner, name) =
            (relation::owner(distributed.storage), relation::name(distributed.view));
        if command.grants() && owner.is_some_and(role::has_rights_of) {
            share_rights(&distributed);
        }
        let is_part = |part: &Oid| {
            [Some(distributed.storage), Some(distributed.partial), distributed.states]
                .contains(&Some(*part))
        };
        let is_changed = || {
            command.redefines_view()
                || relation::owner(distributed.view) != owner
                || command.renames_column()
        };
        if touched.iter().any(is_part) || touched.contains(&distributed.view) && is_changed() {
            Error::unsupported(format!("\"{name}\" is distributed, and neither its owner, its columns, its query nor its parts can be changed"), "Drop it and create it again.").raise();
        }
        if distributed.states.is_some() && !touched.is_empty() {
            require_no_row_security(&Rollup::get(distributed.id).tables());
        }
    }
}

/// Refuses to let Citus add a table with our triggers to its metadata. The only sign is its renaming to a shard.
fn require_no_new_shard(renamed: &[Oid]) {
    const WATCHED: &str = "SELECT left(relname, -length('_' || last_value)) FROM pg_class, pg_dist_shardid_seq
        WHERE oid = ANY ($1) AND relname ~ ('_' || last_value || '$') AND last_value NOT IN (SELECT shardid FROM pg_dist_shard)
          AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND starts_with(tgname, 'strata_'))";
    if let Some(table) = sql(WATCHED).bind(renamed.to_vec()).value::<String>() {
        Error::unsupported(
            format!("Citus cannot take \"{table}\" into its metadata while a rollup or a feed reads it"),
            "A foreign key to a reference table asks for that. Leave the key out, or distribute the table before creating the rollup.",
        )
        .raise();
    }
}

/// Checks ATTACH and DETACH from the utility hook. Inside ALTER TABLE, Citus returns no rows for a query on shards.
pub fn before_altering(command: &Ddl) {
    // Check only for the owner. PostgreSQL itself refuses anyone else.
    let owns = |&table: &Oid| role::owns(table);
    if !sharding::is_installed() || !catalog::is_installed() {
        return;
    }
    before_leaving(command.detached().filter(owns).as_slice());
    if let Some((parent, partition)) =
        command.attached().filter(|(parent, partition)| owns(parent) && owns(partition))
    {
        admit(parent, partition);
    }
}

/// Refuses a partition with rows below the horizon, which history may already count. Only the coordinator can tell.
fn admit(parent: Oid, partition: Oid) {
    if settings::ATTACH_AS_NEW.get() || Distributed::reading(parent).is_empty() {
        return;
    }
    // Take the locks that ATTACH will take, to keep out expiry and new rows.
    lock::relation(parent, Mode::ShareUpdateExclusive);
    lock::relation(partition, Mode::AccessExclusive);
    // A rollup with no time cannot tell old rows from new ones, so it decides only if no other has history.
    let mut readers = Distributed::reading(parent);
    readers.retain(|reader| reader.horizon.is_some());
    let has_time = |reader: &Distributed| Rollup::get(reader.id).definition.has_time();
    let any_has_time = readers.iter().any(has_time);
    for reader in readers.iter().filter(|reader| has_time(reader) == any_has_time) {
        let horizon = reader.horizon.filter(|_| any_has_time).unwrap_or(strata_time::NO_TIME.end);
        let definition = Rollup::get(reader.id).definition;
        let time = Rollup::get(reader.id).source_rows().quoted_column();
        let below = RangeSet::from(definition.grid.finite().start..horizon);
        let early = format!(
            "{} WHERE {}",
            relation::qualified_name(partition),
            definition.time_type.condition(&time, &below)
        );
        if has_rows(&early, role::current()) {
            Error::OverExpired { partition, view: reader.view, is_changed: false }.raise();
        }
    }
}

/// Refuses to drop or detach a partition with rows. Only the nodes could keep its history, and a shard move loses that.
pub fn before_leaving(partitions: &[Oid]) {
    for &partition in partitions.iter().filter(|_| sharding::is_installed()) {
        let sources = relation::ancestors(partition)
            .into_iter()
            .filter(|source| !partitions.contains(source));
        let Some(rollup) =
            sources.flat_map(Distributed::reading).find(|rollup| rollup.keeps_history)
        else {
            continue;
        };
        if has_rows(&relation::qualified_name(partition), role::current()) {
            Error::unsupported(
                format!("\"{}\" has rows that the distributed rollup \"{}\" would lose", relation::name(partition), relation::name(rollup.view)),
                "To keep them counted, call strata.expire first. To take them out, TRUNCATE it first.",
            )
            .raise();
        }
    }
}

/// Called by the `sql_drop` event trigger, to drop the parts of the dropped views. Calls `guard_history` with each view
/// whose history would be lost, and its source.
pub fn dropped(relations: &[Oid], guard_history: impl Fn(Oid, Option<Oid>)) {
    if !sharding::is_installed() {
        return;
    }
    if setting::is_citus_converting()
        && (!Distributed::of_views(relations).is_empty()
            || !rollups::of_views(relations).is_empty())
    {
        Error::unsupported(
            "Citus cannot redistribute a table that a rollup or an aggregating table uses",
            "Drop that first. Shards can be moved and split with it in place.",
        )
        .raise();
    }
    const SHARDS: &str = "SELECT object_name FROM pg_event_trigger_dropped_objects()
        WHERE object_type = 'table' AND starts_with(object_name, 'strata_storage_')";
    sql(SHARDS).column::<String>().iter().for_each(|name| shard::drop_rollup_of(name));
    for distributed in Distributed::of_views(relations).into_iter().rev() {
        if distributed.horizon.is_some_and(|horizon| distributed.cut < Some(horizon)) {
            guard_history(distributed.view, distributed.source);
        }
        distributed.delete();
        for part in [Some(distributed.partial), distributed.states, Some(distributed.storage)]
            .into_iter()
            .flatten()
        {
            let keyword = relation::kind(part)
                .map(|kind| if kind == relation::Kind::View { "VIEW" } else { "TABLE" });
            keyword.inspect(|keyword| {
                super::with_events(&format!(
                    "DROP {keyword} {} CASCADE",
                    relation::qualified_name(part)
                ))
            });
        }
        for part in
            [Part::Definition, Part::Query].into_iter().filter(|_| distributed.states.is_some())
        {
            own_ddl::ddl(&format!(
                "DROP VIEW IF EXISTS {} CASCADE",
                distributed.id.qualified(part)
            ));
        }
    }
}
