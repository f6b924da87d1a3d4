//! Removing what is left of a rollup once its view is dropped.

use super::ddl;
use crate::capture::triggers;
use crate::catalog::{self, Entry, Part, RollupId};
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::refresh;

pub fn remove(id: RollupId) {
    refresh::lock(Entry::of(id, None).map_or(id, |entry| entry.base)).acquire(Mode::Exclusive);
    let drop = |part: Part| {
        ddl(&format!("DROP {} IF EXISTS {} CASCADE", part.keyword(), id.qualified(part)))
    };
    // What readers may hold goes first, so that writers are not locked out while it is waited for.
    // A routed query locks its table first, so this has to give way to one.
    lock::yielding(&[], || {
        [Part::Live, Part::Storage, Part::Remains, Part::Shares, Part::Segments, Part::Ready]
            .into_iter()
            .for_each(drop);
        triggers::drop_all(id);
    });
    [Part::Definition, Part::Query, Part::Late, Part::Fence].into_iter().for_each(drop);
    crate::restore::recipe::remove(id);
    let tables = [
        "invalidation",
        "relinking",
        "restructuring",
        "fault",
        "departure",
        "member",
        "job",
        "job_run",
    ];
    for table in tables.into_iter().filter(|table| catalog::find(table).is_some()) {
        sql(&format!("DELETE FROM strata_internal.{table} WHERE rollup_id = $1")).bind(id).run();
    }
    sql("DELETE FROM strata_internal.rollup WHERE id = $1").bind(id).run();
}
