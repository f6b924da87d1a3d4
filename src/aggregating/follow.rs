//! Following a user's DDL on aggregating tables, streams and the sources of feeds.

use super::{Aggregating, release, restoring, triggers, view};
use crate::catalog::{self, Part, RollupId};
use crate::define::{ddl, hand_over, views};
use crate::error::{self, Error};
use crate::feed::{self, Feed};
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, setting, text};

fn tables(id: RollupId) -> impl Iterator<Item = String> {
    [Part::Storage, Part::Late]
        .into_iter()
        .filter(move |&part| id.find(part).is_some())
        .map(move |part| id.qualified(part))
}

/// Gives the tables the view's owner and column names, and keeps feeds following.
pub fn altered(command: &Ddl, touched: &[Oid]) {
    restoring::keep_watching(touched);
    touched.iter().for_each(|&view| release::convert_restored(view));
    if !catalog::has_had_rows("aggregating") {
        return;
    }
    touched.iter().flat_map(|&table| Feed::reading(table)).for_each(|feed| feed.follow_source());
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
    const GONE: &str = "DELETE FROM strata_internal.aggregating WHERE view = ANY ($1) RETURNING id";
    for id in sql(GONE).bind(relations.to_vec()).column::<RollupId>() {
        tables(id).for_each(|name| ddl(&format!("DROP TABLE {name} CASCADE")));
        restoring::forget(id);
        crate::restore::recipe::remove(id);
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
        triggers::require_none_dropped();
    }
}

pub(super) fn refuse_drop(name: &str, user: &str) -> ! {
    Error::Explained {
        code: pgrx::PgSqlErrorCode::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
        message: format!("cannot drop {name} because {user} needs it"),
        hint: "Drop that instead.".into(),
    }
    .raise()
}
