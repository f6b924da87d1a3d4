//! Restoring data into aggregating tables whose feeds are already active.
//!
//! A dump may bring an aggregating table's own rows, which already count its sources' rows, or only the sources. Tables
//! arrive in any order and from several sessions, so feeds run as usual and leave a mark. If the table's catalog row
//! arrives, the rows that the restore has fed it are deleted, and it is fed no more. A mark counts while its session is
//! restoring, and nothing is merged until then.

use crate::catalog::restoring::{self, Mark};
use crate::catalog::{self, Part};
use crate::ingest::aggregating::Aggregating;
use crate::own_ddl::ddl;
use crate::pg::call::{Call, sql_function};
use crate::pg::lock::{Lock, Mode};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Event};
use crate::pg::{Oid, relation, role, scoped, setting};
use crate::restore;
use std::cell::Cell;

sql_function!(strata_note_restored, |call| {
    note_restored(call);
    false
});

thread_local! {
    /// The number that identifies this session in its marks.
    static SESSION: Cell<Option<i32>> = const { Cell::new(None) };
    /// Set while a restore runs a feed. Feeds further down run with that feed's settings, and could not tell otherwise.
    static IS_FEEDING: Cell<bool> = const { Cell::new(false) };
}

/// Held from writing a mark until the commit, so that each session sees the others' marks and rows.
fn turn() -> Lock {
    Lock::private(21, 0)
}

/// Held by a session for as long as it is restoring.
fn presence(session: i32) -> Lock {
    Lock::private(22, session as u32)
}

/// Whether a session is still restoring. Hold `turn()`, or two callers could mistake each other for that session.
fn is_present(session: i32) -> bool {
    SESSION.get() == Some(session) || !presence(session).try_acquire(Mode::AccessExclusive)
}

/// Whether this session may be restoring our catalog. Only a superuser can, and version 0.1.0 has no marks.
pub fn is_restoring() -> bool {
    setting::is_replaying_dump() && role::is_superuser() && catalog::is_up_to_date()
}

fn leave() {
    SESSION.take().into_iter().for_each(|session| presence(session).release_for_session());
}

/// Ends a script's restore: later inserts are new rows. pg_restore's jobs keep no such order, and end by exiting.
pub fn on_end_of_data() {
    const IS_SCRIPT: &str = "SELECT current_setting('application_name') <> 'pg_restore'";
    if SESSION.get().is_some() && sql(IS_SCRIPT).value() == Some(true) {
        leave();
    }
}

/// Ends the session's restore at a commit, if it no longer has the settings of a dump.
pub fn on_transaction(event: Event) {
    if matches!(event, Event::BeforeCommit) && !setting::is_replaying_dump() {
        leave();
    }
}

/// Runs `deliver`, which inserts a feed's result, unless a restore brings the target's own rows.
pub fn feeding(target: Oid, deliver: &dyn Fn()) {
    if !IS_FEEDING.get() && !is_restoring() {
        return deliver();
    }
    let table = restore::or_adopted_for_writer(|| Aggregating::of_view(target));
    if let Some(table) = table.filter(Aggregating::is_dumped) {
        turn().acquire(Mode::AccessExclusive);
        if restoring::marks(table.id, None)
            .iter()
            .any(|mark| mark.is_loaded && is_present(mark.session))
        {
            return;
        }
        table.mark(false);
    }
    scoped::with(&IS_FEEDING, true, deliver);
}

/// Called for each row inserted into the catalog of aggregating tables. The arguments are its number and its view.
fn note_restored(call: &Call) {
    if !is_restoring() {
        return;
    }
    let table = Aggregating {
        id: call.required(0, "the number"),
        view: call.required(1, "the view"),
        rules: Vec::new(),
        cut: None,
    };
    // A full restore creates the triggers after all the rows, so nothing has been fed.
    if !table.is_dumped() || !table.has_triggers() {
        return;
    }
    turn().acquire(Mode::AccessExclusive);
    let marks = restoring::marks(table.id, None).into_iter();
    let feeders = marks.filter(|mark| !mark.is_loaded && is_present(mark.session));
    // A mark has the same `xmin` as the rows that were fed with it.
    let writers =
        restoring::unmark_fed(table.id, feeders.map(|mark| mark.session.into()).collect());
    let take_back = format!(
        "DELETE FROM {} WHERE xmin::text::bigint IN (SELECT unnest($1))",
        table.id.qualified(Part::Late)
    );
    sql(&take_back).by(table.owner()).bind(writers).run();
    table.mark(true);
}

/// Sets the catalog's trigger back to ENABLE ALWAYS, which a restore with `--disable-triggers` leaves as ENABLE.
pub fn keep_watching(touched: &[Oid]) {
    let table = catalog::table("aggregating");
    if touched.contains(&table) && catalog::is_up_to_date() {
        ddl(&format!(
            "ALTER TABLE {} ENABLE ALWAYS TRIGGER strata_restored",
            relation::qualified_name(table)
        ));
    }
}

impl Aggregating {
    /// Whether the table has rows in `strata_internal`. A stream and a distributed table do not.
    fn is_dumped(&self) -> bool {
        !self.id.is_distributed_table() && self.id.find(Part::Late).is_some()
    }

    fn mark(&self, is_loaded: bool) {
        let session = SESSION.get().unwrap_or_else(|| transaction::clock() as i32);
        presence(session).hold_for_session();
        SESSION.set(Some(session));
        restoring::mark(self.id, Mark { session, is_loaded });
    }

    /// Called before a merge, which must wait if this returns false. After true, no two merged rows share a key.
    pub fn finish_restore(&self, snapshot: &Snapshot) -> bool {
        if !catalog::is_up_to_date() {
            return true;
        }
        let marks = restoring::marks(self.id, Some(snapshot));
        if marks.is_empty() {
            return true;
        }
        if !turn().try_acquire(Mode::AccessExclusive)
            || marks.iter().any(|mark| is_present(mark.session))
        {
            return false;
        }
        self.claim(0, snapshot);
        restoring::unmark_all(self.id, Some(snapshot));
        // Restored merged rows may share keys with those that the table already had.
        if marks.iter().any(|mark| mark.is_loaded) {
            self.unmerge_repeated_keys(snapshot);
        }
        true
    }
}
