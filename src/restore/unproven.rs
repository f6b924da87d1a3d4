//! The last step of a restore: looking for signs that the dump left something out.

use crate::catalog::{self, Entry, log};
use crate::error;
use crate::pg::{Oid, relation, snapshot};
use crate::rollup::Rollup;
use strata_time::{FIRST, LAST, RangeSet, Span};

/// Invalidates the buckets whose source tables were restored empty, and the whole of a rollup restored empty.
pub fn on_ready(entry: Entry) {
    // Catalog rows from a dump of another database may have the numbers of other rollups.
    let rollup = Rollup::shown_by(entry.view)
        .filter(|rollup| rollup.id == entry.id)
        .unwrap_or_else(|| error::internals_altered());
    let grid = &rollup.definition.grid;
    let stored = entry.stored(grid);
    // Any stored bucket is safe to invalidate: a sealed one does not change, and others are merged with their history.
    let provable = RangeSet::from(stored);
    let leaves = catalog::members::of(entry.id, None).into_iter();
    let leaves: Vec<(Oid, Span)> = leaves.map(|leaf| (leaf.table, leaf.span)).collect();
    let is_empty = |root: Oid| {
        leaves
            .iter()
            .filter(|(leaf, _)| relation::is_in_tree(*leaf, root))
            .all(|(leaf, _)| relation::is_empty_on_disk(*leaf))
    };
    snapshot::with_latest(|snapshot| {
        let has_rows = |member: &Rollup, times: &RangeSet| {
            member.entry().compressed_rows > 0
                || member.stored_rows().has_any(&member.definition.grid.cover_all(times), snapshot)
        };
        let lacks_rows = |member: &Rollup| {
            member.entry().cut.is_none() && !has_rows(member, &RangeSet::everything())
        };
        if rollup.tables().into_iter().any(is_empty)
            || rollup.and_levels(None).iter().any(lacks_rows)
        {
            return log::invalidate(entry.id, &provable);
        }
        let is_bounded = |span: &Span| span.start > FIRST || span.end <= LAST;
        let emptied = leaves
            .iter()
            .filter(|(leaf, span)| is_bounded(span) && relation::is_empty_on_disk(*leaf));
        let emptied = emptied
            .map(|(_, span)| provable.within(span.clone()))
            .filter(|times| !times.is_empty() && has_rows(&rollup, times));
        emptied.for_each(|times| log::invalidate(entry.id, &grid.cover_all(&times)));
    });
}
