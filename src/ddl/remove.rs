//! Removing what is left of a rollup once its view is dropped.

use crate::capture::triggers;
use crate::catalog::{Entry, Part, RollupId, recipe, rollups};
use crate::own_ddl::ddl;
use crate::pg::lock::{self, Mode};
use crate::storage;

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
}
