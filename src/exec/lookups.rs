//! Finds the groups that have gone stale by changes to those lookup tables that save no late rows.

use crate::capture::txn_changes::MOST_VERSIONS;
use crate::catalog::lookup_changes::Version;
use crate::pg::snapshot::Snapshot;
use crate::pg::{relation, text, types};
use crate::rollup::Rollup;
use crate::storage::is_any_of;
use std::collections::BTreeSet;
use strata_core::{Dirty, DirtyGroups, GroupSet, KeyTest, RANGES_PER_QUERY};
use strata_time::{RangeSet, Span};

/// If this many source rows join to the changed rows, all buckets are taken to be affected.
const MOST_ROWS: usize = 200_000;
const MOST_RANGES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Search the source only through an index. For readers, whose own query may be far cheaper than a full scan.
    IfIndexed,
    Always,
}

/// Returns the groups that the changed lookup rows can affect, and the buckets where they can affect any group.
pub fn affected(
    base: &Rollup,
    versions: &BTreeSet<Version>,
    stored: Span,
    search: Search,
    snapshot: &Snapshot,
) -> Dirty {
    let (definition, stored) = (&base.definition, RangeSet::from(stored));
    if versions.len() > MOST_VERSIONS {
        return stored.into();
    }
    let (mut tests, mut time, mut whole) = (Vec::new(), RangeSet::default(), RangeSet::default());
    let mut is_indexed = true;
    for (position, table) in definition.tables.iter().enumerate() {
        let versions = || versions.iter().filter(|version| version.position == position);
        if versions().next().is_none() {
            continue;
        }
        let join = table.link.join.as_ref().filter(|_| base.below().is_none());
        let has_index = join
            .is_some_and(|join| relation::has_index_on(definition.source(), join.source_column));
        // Searching the current rows is enough: `ChangedRows` takes the bucket of a removed row as dirty.
        let times = join.filter(|_| has_index || search == Search::Always).map(|join| {
            let column =
                text::quote(&relation::column_name(definition.source(), join.source_column));
            let values =
                versions().map(|version| version.joined.clone()).filter(Option::is_some).collect();
            let is_joined = is_any_of(&column, &values, &types::spelling(join.own.type_oid));
            base.source_rows().times_where(&stored, &is_joined, MOST_ROWS, snapshot)
        });
        let times = times.filter(|times| times.len() < MOST_ROWS);
        is_indexed &= has_index && times.is_some();
        let buckets = match times {
            Some(times) => {
                times.into_iter().map(|time| definition.grid.cover(time..time + 1)).collect()
            }
            None => stored.clone(),
        };
        match &table.link.group_key {
            _ if buckets.is_empty() => {}
            None => whole = whole.union(&buckets),
            Some(key) => {
                let mut values: BTreeSet<_> =
                    versions().map(|version| version.group_key.clone()).collect();
                values.extend(
                    (key.has_orphans && versions().any(|version| version.rematches))
                        .then_some(None),
                );
                let (name, type_name) =
                    (definition.names[key.output].clone(), types::spelling(key.own.type_oid));
                tests.push(KeyTest { key: name, type_name, values });
                time = time.union(&buckets);
            }
        }
    }
    // Each query reads all the rows with these keys whatever its ranges, so coarsen the ranges to need few queries.
    let has_nulls = tests.iter().any(|test| test.values.contains(&None));
    time.coarsen(if has_nulls { MOST_RANGES } else { RANGES_PER_QUERY });
    let is_indexed = is_indexed && !has_nulls && tests.len() == 1;
    let set = GroupSet { is_indexed, arms: tests.into_iter().map(|test| vec![test]).collect() };
    Dirty { whole, groups: DirtyGroups { time: definition.grid.cover_all(&time), set: set.into() } }
}
