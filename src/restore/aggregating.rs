//! Restoring data into aggregating tables whose feeds are already at work.
//!
//! A dump may bring an aggregating table's own rows, which have counted those of its sources, or only
//! the sources. Tables come in any order, and from several sessions, so feeds run as usual and leave a
//! mark. When the table's row in the catalog arrives, what the restore has fed it is taken back, and it
//! is fed no more. A mark counts for as long as its session is restoring, and until then nothing is merged.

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
    /// The number that this session's marks have.
    static SESSION: Cell<Option<i32>> = const { Cell::new(None) };
    /// A cascade runs with the settings and the role of a feed, and so cannot tell that it is part of a restore.
    static IS_FEEDING: Cell<bool> = const { Cell::new(false) };
}

/// Sessions take turns from a mark to their commit, so each sees the marks and the rows of the others.
fn turn() -> Lock {
    Lock::private(21, 0)
}

/// Held by the session for as long as it is restoring.
fn presence(session: i32) -> Lock {
    Lock::private(22, session as u32)
}

/// The caller has the turn, since two that ask at once would each take the other for that session.
fn is_present(session: i32) -> bool {
    SESSION.get() == Some(session) || !presence(session).try_acquire(Mode::AccessExclusive)
}

/// Only a superuser can restore the catalog. It has no marks until the extension is updated from 0.1.0.
pub fn is_restoring() -> bool {
    setting::is_replaying_dump() && role::is_superuser() && catalog::is_up_to_date()
}

fn leave() {
    SESSION.take().into_iter().for_each(|session| presence(session).release_for_session());
}

/// What a script inserts from here on is new. The jobs of pg_restore keep no such order, and end by themselves.
pub fn on_end_of_data() {
    const IS_SCRIPT: &str = "SELECT current_setting('application_name') <> 'pg_restore'";
    if SESSION.get().is_some() && sql(IS_SCRIPT).value() == Some(true) {
        leave();
    }
}

/// A session that has put its settings back is restoring no more.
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

/// The arguments are the number and the view of a row that is inserted into the catalog.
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
    // In a whole restore, no trigger is there until all rows are.
    if !table.is_dumped() || !table.has_triggers() {
        return;
    }
    turn().acquire(Mode::AccessExclusive);
    let marks = restoring::marks(table.id, None).into_iter();
    let feeders = marks.filter(|mark| !mark.is_loaded && is_present(mark.session));
    // A mark is written by the same transaction as the rows that it stands for.
    let writers =
        restoring::unmark_fed(table.id, feeders.map(|mark| mark.session.into()).collect());
    let take_back = format!(
        "DELETE FROM {} WHERE xmin::text::bigint IN (SELECT unnest($1))",
        table.id.qualified(Part::Late)
    );
    sql(&take_back).by(table.owner()).bind(writers).run();
    table.mark(true);
}

/// After DDL. A restore with `--disable-triggers` turns off the catalog's trigger, and then on for origins only.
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
    /// Whether its rows are in `strata_internal`, as neither a stream's nor a distributed table's are.
    fn is_dumped(&self) -> bool {
        !self.id.is_distributed_table() && self.id.find(Part::Late).is_some()
    }

    fn mark(&self, is_loaded: bool) {
        let session = SESSION.get().unwrap_or_else(|| transaction::clock() as i32);
        presence(session).hold_for_session();
        SESSION.set(Some(session));
        restoring::mark(self.id, Mark { session, is_loaded });
    }

    /// For a merge, which must wait if this returns false. Otherwise no two merged rows share a key any more.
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
        // The restored rows have joined those that it had.
        if marks.iter().any(|mark| mark.is_loaded) {
            self.unmerge_repeated_keys(snapshot);
        }
        true
    }
}
