//! Removing what is left of a rollup once its view is dropped.

use crate::capture::triggers;
use crate::catalog::{Entry, Part, RollupId, inner, recipe, rollups};
use crate::own_ddl::ddl;
use crate::pg::lock::{self, Mode};
use crate::pg::relation;
use crate::storage::{self, views};

pub fn remove(id: RollupId) {
    storage::lock(Entry::of(id, None).map_or(id, |entry| entry.base))
        .acquire(Mode::AccessExclusive);
    let drop = |part: Part| {
        ddl(&format!("DROP {} IF EXISTS {} CASCADE", part.keyword(), id.qualified(part)))
    };
    // Drop the parts that readers lock first, so that writers are not blocked while we wait for readers. A routed query
    // locks the source before these parts, so on a lock timeout we back off and retry.
    lock::retry_on_lock_timeout(&[], || {
        [Part::Live, Part::Storage, Part::ExpiredStates, Part::Shares, Part::Segments, Part::Ready]
            .into_iter()
            .for_each(drop);
        triggers::drop_all(id);
    });
    [Part::Definition, Part::Query, Part::Late, Part::Fence].into_iter().for_each(drop);
    recipe::remove(id);
    rollups::delete(id);
    drop_unused_accessories();
}

/// Drops the written queries and the row types that no rollup has any longer.
pub fn drop_unused_accessories() {
    for view in inner::accessories().into_iter().filter(|&view| !views::has_dependents(view)) {
        ddl(&format!("DROP VIEW IF EXISTS {}", relation::qualified_name(view)));
    }
}
