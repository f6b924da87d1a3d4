//! Failing a dump that would silently lack rows, or have them twice.

use crate::catalog::distributed::Distributed;
use crate::catalog::log::InvisibleDdl;
use crate::catalog::{self, Entry, Part, RollupId, rollups};
use crate::error::Error;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::utility::Command;
use crate::pg::{Oid, relation, snapshot, transaction};

/// Checks the LOCK TABLE that pg_dump runs on each table after taking its snapshot. Ignores other statements.
pub fn on_lock(command: &Command) {
    let tables = command.awaited_locks();
    let is_dumping =
        transaction::is_repeatable() && transaction::is_read_only() && snapshot::is_taken();
    if tables.is_empty() || !is_dumping || !catalog::is_installed() {
        return;
    }
    for table in tables {
        if let Some(distributed) = Distributed::stored_in(table) {
            Error::DumpOfDistributed(distributed.view).raise();
        }
        if let Some(entry) =
            RollupId::of_part(table, Part::Storage).and_then(|id| Entry::of(id, None))
            && relation::may_select(table)
        {
            require_unmoved(entry, table);
            require_no_pending_detach(entry);
        }
    }
}

/// Fails the dump if rows moved after its snapshot. A chunk compressed since would look empty, with no segments.
fn require_unmoved(entry: Entry, storage: Oid) {
    let read = rollups::tables(entry.id);
    read.into_iter().chain([storage]).for_each(|table| lock::tree(table, Mode::AccessShare));
    if !snapshot::with_next(|snapshot| InvisibleDdl::by(entry.id, snapshot)).is_empty() {
        Error::DumpOvertaken(entry.view).raise();
    }
}

/// Fails the dump during a detach. The partition's rows may be history already, and a restore would attach it again.
fn require_no_pending_detach(entry: Entry) {
    const PENDING: &str = "SELECT inhrelid FROM strata_internal.family($1, NULL) JOIN pg_inherits ON inhparent = relation AND inhdetachpending";
    if let Some(partition) =
        entry.horizon.and_then(|_| sql(PENDING).bind(rollups::source(entry.id)).value())
    {
        Error::DumpWhileDetaching { partition, view: entry.view }.raise();
    }
}
