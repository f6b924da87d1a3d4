//! Stops a DROP from silently destroying history that cannot be recomputed.

use crate::catalog::{Entry, Part, rollups};
use crate::error::{self, Error};
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, relation, text};
use crate::settings;
use crate::time::TimeType;
use strata_time::{FIRST, Tick};

/// Whether a rollup or level has history that would be lost with the views `dropped`. Its definition may be dropped.
pub fn has_own_history(entry: Entry, dropped: &[Oid]) -> bool {
    let Some(mut end) = entry.horizon else { return false };
    if entry.id != entry.base {
        // A level can be rebuilt from a finer one that is not being dropped, except below that one's cut.
        let finer =
            std::iter::successors(below(entry), |&it| below(it).filter(|_| it.id != it.base));
        let mut staying = finer.filter(|finer| !dropped.contains(&finer.view)).peekable();
        if staying.peek().is_some() {
            end = end.min(staying.map(|finer| finer.cut).min().flatten().unwrap_or(FIRST));
        }
    }
    entry.cut.unwrap_or(FIRST) < end && has_rows_before(entry, end)
}

/// Returns the level's parent, or the rollup that this one is stacked on. That one's view may be dropped already.
fn below(entry: Entry) -> Option<Entry> {
    Entry::of(rollups::of_views(&[rollups::source(entry.id)?]).pop()?, None)
}

/// Returns the source table at the bottom of the stack.
pub fn raw_table(entry: Entry) -> Option<Oid> {
    rollups::source(std::iter::successors(Some(entry), |&above| below(above)).last()?.id)
}

fn has_rows_before(entry: Entry, end: Tick) -> bool {
    const BUCKET: &str = "SELECT attname::text, atttypid FROM pg_partitioned_table
        JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0]) WHERE partrelid = $1";
    let stored = || {
        let storage = entry.id.find(Part::Storage)?;
        let (bucket, type_oid) =
            sql(BUCKET).bind(storage).first(|row| (row.get::<String>(0), row.get(1)))?;
        let early = TimeType::of(type_oid)?.condition(&text::quote(&bucket), &(FIRST..end).into());
        let from = format!("{} WHERE {early}", relation::qualified_name(storage));
        Some(has_rows(&from, relation::owner(storage)?))
    };
    entry.compressed_rows > 0 || stored().unwrap_or(true)
}

/// Refuses to drop history unless `strata.discard_history` is on. Only warns if `is_meant`: the DROP plainly implies
/// it.
pub fn discard(name: &str, is_meant: bool) {
    if settings::DISCARD_HISTORY.get() {
        return;
    }
    if !is_meant {
        Error::HistoryDropped(name.to_owned()).raise();
    }
    error::warning(
        format!(
            "the history of rollup \"{name}\" is dropped with it, and the rows that it counted have expired"
        ),
        "It cannot be computed again. Roll back or restore a backup if it is still needed.".into(),
    );
}
