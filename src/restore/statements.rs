//! The statements of a dump that are about our own objects.

use super::restoring;
use crate::aggregating::Aggregating;
use crate::capture::{self, fence};
use crate::catalog::{self, Entry, Part, Rollup, RollupId};
use crate::define::internals::is_internal;
use crate::error::Error;
use crate::feed::Feed;
use crate::pg::dump::Replayed;
use crate::pg::lock::{Lock, Mode};
use crate::pg::sql::sql;
use crate::pg::utility::{Command, Outcome};
use crate::pg::{Oid, relation, role};
use crate::{refresh, worker};

/// For a session that replays a dump. `--clean` drops parts and triggers one by one. That is left to
/// their view, which takes them all with it, so nothing is half dropped if the restore fails.
pub fn on_utility(command: &mut Command) -> Outcome {
    if !role::is_superuser() || !catalog::is_installed() {
        return Outcome::Proceed;
    }
    restoring().hold_for_session();
    match command.replayed() {
        Some(Replayed::Removal(relation)) => {
            if let Some(feed) = Feed::of_view(relation) {
                feed.remove();
                return Outcome::Done;
            }
            if is_internal(relation) && is_live(&relation::name(table_of(relation))) {
                return Outcome::Done;
            }
        }
        Some(Replayed::TriggerRemoval(name)) if name.starts_with("strata_") && is_live(&name) => {
            return Outcome::Done;
        }
        Some(Replayed::Load(table)) if is_internal(table) => make_room(table),
        _ => {}
    }
    command.tolerate_missing_internals();
    Outcome::Proceed
}

/// Itself, unless it is an index.
fn table_of(relation: Oid) -> Oid {
    sql("SELECT indrelid FROM pg_index WHERE indexrelid = $1")
        .bind(relation)
        .value()
        .unwrap_or(relation)
}

fn is_live(name: &str) -> bool {
    RollupId::in_name(name).is_some_and(|id| {
        Entry::of(id, None).is_some()
            || Aggregating::of(id, None).is_some()
            || Feed::of(id).is_some()
    })
}

/// For data that comes after its schema, when the rollups have been started empty meanwhile.
fn make_room(table: Oid) {
    worker::wake_at_commit();
    let started = || -> Vec<Rollup> {
        let bases = sql("SELECT id FROM strata_internal.rollup WHERE id = base_id ORDER BY 1")
            .column::<RollupId>();
        bases.into_iter().filter(|id| id.is_ready()).filter_map(Rollup::find).collect()
    };
    if !started().is_empty() {
        Lock::private(7, 0).acquire(Mode::Exclusive);
        started().iter().for_each(stop);
    }
    let name = relation::name(table);
    if ["rollup", "member", "job", "chore", "aggregating", "feed", "integer_clock"]
        .contains(&&*name)
    {
        sql(&format!("DELETE FROM {}", relation::qualified_name(table))).run();
    }
}

/// All that it has stored can be computed again.
fn stop(base: &Rollup) {
    refresh::lock(base.id).acquire(Mode::Exclusive);
    if base.entry().horizon.is_some() {
        Error::RestoreOverHistory(base.entry().view).raise();
    }
    capture::set_ready(base.id, false);
    fence::settle(base.id);
    for member in base.and_levels(None) {
        for part in Part::WITH_ROWS.into_iter().filter(|&part| member.id.find(part).is_some()) {
            sql(&format!("DELETE FROM {}", member.id.qualified(part))).by(member.owner).run();
        }
    }
    sql("UPDATE strata_internal.rollup SET watermark = NULL, compressed_rows = 0 WHERE base_id = $1").bind(base.id).run();
}
