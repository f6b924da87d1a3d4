//! Following a user's DDL on aggregating tables, streams and the sources of feeds.

use crate::catalog::{self, Part, RollupId, recipe};
use crate::error::{self, Error};
use crate::ingest::aggregating::{self, Aggregating, view};
use crate::ingest::feed::{self, Feed};
use crate::own_ddl::{ddl, hand_over};
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, setting, text};
use crate::storage::views;
use crate::{restore, upgrade};
use strata_core::sql::Ident;

fn tables(id: RollupId) -> impl Iterator<Item = Ident> {
    [Part::Storage, Part::Late]
        .into_iter()
        .filter(move |&part| id.find(part).is_some())
        .map(move |part| id.qualified(part))
}

/// Gives the tables the view's owner and column names, and keeps feeds following.
pub fn altered(command: &Ddl, touched: &[Oid]) {
    restore::aggregating::keep_watching(touched);
    if restore::aggregating::is_restoring() {
        touched.iter().copied().for_each(upgrade::aggregating::convert_restored);
    }
    if !catalog::has_had_rows("aggregating") {
        return;
    }
    // A restore with `--disable-triggers` may turn them off.
    let is_restoring = setting::is_replaying_dump();
    touched
        .iter()
        .flat_map(|&table| Feed::reading(table))
        .for_each(|feed| feed.follow_source(is_restoring));
    if let Some((parent, partition)) = command.attached() {
        let sources = std::iter::once(parent).chain(relation::ancestors(parent));
        sources.flat_map(Feed::reading).for_each(|feed| feed.follow_attached(partition));
    }
    if command.sets_expression() {
        touched.iter().flat_map(|&table| Feed::reading(table)).for_each(|feed| feed.warn_of_miss());
    }
    if command.redefines_view() {
        feed::require_still_independent(touched);
    }
    for table in touched
        .iter()
        .copied()
        .filter(|&touched| relation::kind(touched) == Some(relation::Kind::View))
        .filter_map(Aggregating::of_view)
    {
        if command.redefines_view() {
            let construct =
                "the view of an aggregating table or a stream cannot be replaced or given rules";
            Error::unsupported(construct, "Use strata.add_merged_column and strata.drop_column.")
                .raise();
        }
        if let Some(owner) = relation::owner(table.view).filter(|&owner| owner != table.owner()) {
            tables(table.id).for_each(|name| hand_over(&name, owner));
        }
        let stored = view::columns_of(table.id.oid(Part::Storage));
        for (old, new) in
            stored.iter().zip(views::column_names(table.view)).filter(|(old, new)| old.name != *new)
        {
            let renaming =
                format!("RENAME COLUMN {} TO {}", text::quote(&old.name), text::quote(&new));
            tables(table.id).for_each(|name| ddl(&format!("ALTER TABLE {name} {renaming}")));
            Feed::filling(table.view).iter().for_each(|feed| feed.rename_output(&old.name, &new));
        }
    }
}

/// `ours` are the dropped triggers, marked as such, and internal tables, by name.
pub fn dropped(relations: &[Oid], ours: &[(bool, String)]) {
    if !catalog::has_had_rows("aggregating") {
        return;
    }
    for id in catalog::aggregating::delete(relations) {
        tables(id).for_each(|name| ddl(&format!("DROP TABLE {name} CASCADE")));

        recipe::remove(id);
    }
    for feed in Feed::all().into_iter().filter(|feed| {
        relations.contains(&feed.target)
            || relations.contains(&feed.source)
            || feed.id.find(Part::Feed).is_none() && !relations.is_empty()
    }) {
        if feed.id.find(Part::Feed).is_some() {
            error::notice(format!("drop cascades to feed \"{}\"", feed.name));
        }
        feed.remove();
    }
    for (is_trigger, name) in ours {
        let Some(id) = RollupId::in_name(name) else { continue };
        let feed = Feed::of(id)
            .filter(|feed| *is_trigger && !feed.has_triggers())
            .map(|feed| format!("feed \"{}\"", feed.name));
        let table =
            Aggregating::of(id, None).map(|table| format!("\"{}\"", relation::name(table.view)));
        if let Some(user) = feed.or(table) {
            refuse_drop(name, &user);
        }
    }
    // A restore with `--clean` drops the triggers before their view.
    if ours.iter().any(|(is_trigger, _)| *is_trigger) && !setting::is_replaying_dump() {
        require_own_triggers();
    }
}

/// Without one of its triggers, rows would go past an aggregating table or its feeds.
fn require_own_triggers() {
    const DROPPED: &str = "SELECT address_names[3], pg_class.oid FROM pg_event_trigger_dropped_objects()
        JOIN pg_namespace ON nspname = address_names[1] JOIN pg_class ON (relnamespace, relname) = (pg_namespace.oid, address_names[2])
        WHERE object_type = 'trigger' AND address_names[3] = ANY ($1)";
    let dropped = sql(DROPPED).bind(Vec::from(aggregating::triggers::NAMES.map(String::from)));
    for (name, view) in dropped.rows(|row| (row.get::<String>(0), row.get(1))) {
        if Aggregating::of_view(view).is_some() {
            refuse_drop(&name, &format!("\"{}\"", relation::name(view)));
        }
    }
}

fn refuse_drop(name: &str, user: &str) -> ! {
    Error::Explained {
        code: pgrx::PgSqlErrorCode::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
        message: format!("cannot drop {name} because {user} needs it"),
        hint: "Drop that instead.".into(),
    }
    .raise()
}
