//! Reclaims the space of dead rows in the logs and the chunks, sooner and further than autovacuum does.

use super::step::{look, try_as_deadlock_victim};
use crate::catalog::bloat::{self, Chunk};
use crate::pg::lock::Mode;
use crate::pg::{transaction, vacuum};
use crate::rollup::Rollup;
use crate::storage::{self, chunks};
use crate::{error, settings};

/// A chunk is vacuumed at most once in this many refresh intervals.
const INTERVALS_BETWEEN_VACUUMS: i64 = 4;

pub fn all() {
    // Every read scans the logs. Their rows live for seconds, and autovacuum comes once a minute at best.
    for (log, may_shrink) in look(bloat::logs).unwrap_or_default() {
        transaction::run(|| vacuum::attempt(log, may_shrink));
    }
    let pause = INTERVALS_BETWEEN_VACUUMS * settings::refresh_interval();
    for chunk in look(|| bloat::chunks(pause)).unwrap_or_default() {
        for &table in &chunk.with_dead_rows {
            transaction::run(|| vacuum::attempt(table, false));
        }
        if let Err(failure) = try_as_deadlock_victim(|| shrink(&chunk)) {
            error::warning(
                format!("could not shrink a chunk: {}", failure.message()),
                "Nothing is lost, and it will be tried again.".into(),
            );
        }
    }
}

fn shrink(chunk: &Chunk) -> Option<()> {
    let rollup = Rollup::find(chunk.rollup).filter(|it| it.base_id().is_ready())?;
    storage::lock(rollup.base_id())
        .try_acquire(Mode::AccessExclusive)
        .then(|| chunks::shrink(&rollup, &chunk.tables, chunk.has_room))?
}
