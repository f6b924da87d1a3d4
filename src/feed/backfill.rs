//! Counting the rows that a source has when its feed is created.
//!
//! The triggers lock writers out until the commit. So the rows of one snapshot are counted first,
//! while writers go on, and under the lock only those that have been inserted since.

use super::Feed;
use crate::aggregating::Aggregating;
use crate::catalog::Part;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Context;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, heap, relation, transaction};

/// Afterwards, writers to the source are locked out.
pub fn run(feed: &Feed) {
    lock::tree(feed.source, Mode::Read);
    match transaction::attempt(|| snapshot::with_next(|snapshot| in_two_steps(feed, snapshot))) {
        Ok(()) => {}
        Err(failure) if failure.is_conflict() => {
            lock::trees_politely(&[feed.source], Mode::NoWrites);
            snapshot::with_latest(|snapshot| count(feed, None, snapshot));
        }
        Err(failure) => failure.raise(),
    }
}

fn count(feed: &Feed, over: Option<(&Rows, &[i16])>, snapshot: &Snapshot) {
    let result = Rows::like(feed.view());
    feed.evaluate(over, &result, snapshot);
    feed.deliver(&result, snapshot);
    result.close();
}

/// The tables that writers append to, as the snapshot has them.
fn leaves(feed: &Feed, snapshot: &Snapshot) -> Vec<Oid> {
    const LEAVES: &str =
        "SELECT relation FROM strata_internal.family($1, NULL) WHERE is_leaf ORDER BY 1";
    match Aggregating::of_view(feed.source) {
        Some(table) => table.id.find(Part::Late).into_iter().collect(),
        None => sql(LEAVES).bind(feed.source).at(snapshot).column(),
    }
}

fn in_two_steps(feed: &Feed, first: &Snapshot) {
    let (before, (columns, types)) = (leaves(feed, first), feed.inputs());
    first.with_own_writes(|snapshot| count(feed, None, snapshot));
    lock::trees_politely(&[feed.source], Mode::NoWrites);

    let newer = Rows::of_types(&types, Context::current());
    let add_newer = |&leaf: &Oid| {
        let position = |&number: &i16| {
            relation::column_number(leaf, &relation::column_name(feed.source, number))
                .map(|number| number as usize - 1)
        };
        let positions: Option<Vec<usize>> = columns.iter().map(position).collect();
        positions.is_some_and(|positions| {
            heap::inserted_since(leaf, first, |row| {
                newer.push(&positions.iter().map(|&at| row.value(at)).collect::<Vec<_>>())
            })
        })
    };
    if snapshot::with_latest(|latest| leaves(feed, latest)) != before
        || !before.iter().all(add_newer)
    {
        crate::error::Error::Conflict("partitions or their rows have moved").raise();
    }
    if !newer.is_empty() {
        snapshot::with_latest(|latest| count(feed, Some((&newer, &columns)), latest));
    }
    newer.close();
}
