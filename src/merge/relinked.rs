//! The groups that changes to lookup tables have put out of date.

use crate::capture::notes::MOST_VERSIONS;
use crate::catalog::Rollup;
use crate::catalog::relinking::Version;
use crate::definition::Definition;
use crate::pg::snapshot::Snapshot;
use crate::pg::{Oid, relation, text, types};
use std::collections::BTreeSet;
use strata_time::{RangeSet, Span};

/// With more source rows than this, finding their buckets is not worth it.
const MOST_ROWS: usize = 200_000;
const MOST_RANGES: usize = 256;

/// The groups in `ranges` that have one of some values as a key.
#[derive(Clone, Default)]
pub struct Relinked {
    pub ranges: RangeSet,
    /// The name of a key in the definition, and a test to follow it.
    tests: Vec<(String, String)>,
    /// Whether the way to their rows may not be through the lookup table and an index of the source.
    is_wide: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// For a reader, who may have wanted only the last hour.
    IfIndexed,
    Always,
}

fn is_any_of<'a>(values: impl Iterator<Item = &'a Option<String>>, type_oid: Oid) -> String {
    let literals: BTreeSet<String> = values.flatten().map(|value| text::literal(value)).collect();
    format!(
        "= ANY (ARRAY[{}]::{}[])",
        Vec::from_iter(literals).join(", "),
        types::spelling(type_oid)
    )
}

impl Relinked {
    /// Also returns the buckets in which any group can be affected.
    pub fn of(
        base: &Rollup,
        versions: &BTreeSet<Version>,
        stored: Span,
        search: Search,
        snapshot: &Snapshot,
    ) -> (Self, RangeSet) {
        let (definition, stored) = (&base.definition, RangeSet::from(stored));
        let (mut relinked, mut whole) = (Self::default(), RangeSet::default());
        if versions.len() > MOST_VERSIONS {
            return (relinked, stored);
        }
        for (position, table) in definition.tables.iter().enumerate() {
            let versions = || versions.iter().filter(|version| version.position == position);
            if versions().next().is_none() {
                continue;
            }
            let join = table.link.join.as_ref().filter(|join| {
                base.below().is_none()
                    && (search == Search::Always
                        || relation::has_index_on(definition.source(), join.source_column))
            });
            // A row that has left the source since it was stored has invalidated its bucket.
            let times = join.map(|join| {
                let column =
                    text::quote(&relation::column_name(definition.source(), join.source_column));
                let test = is_any_of(versions().map(|version| &version.joined), join.own.type_oid);
                base.source_rows().times_where(
                    &stored,
                    &format!("{column} {test}"),
                    MOST_ROWS,
                    snapshot,
                )
            });
            let times = times.filter(|times| times.len() < MOST_ROWS);
            relinked.is_wide |= times.is_none()
                || !join.is_some_and(|join| {
                    relation::has_index_on(definition.source(), join.source_column)
                });
            let ranges = match times {
                Some(times) => {
                    times.into_iter().map(|time| definition.grid.cover(time..time + 1)).collect()
                }
                None => stored.clone(),
            };
            match &table.link.witness {
                _ if ranges.is_empty() => {}
                None => whole = whole.union(&ranges),
                Some(witness) => {
                    let name = &definition.names[witness.output];
                    let test =
                        is_any_of(versions().map(|version| &version.witness), witness.own.type_oid);
                    relinked.tests.push((name.clone(), test));
                    if versions().any(|version| {
                        version.witness.is_none() || witness.has_orphans && version.rematches
                    }) {
                        relinked.tests.push((name.clone(), "IS NULL".into()));
                    }
                    relinked.ranges = relinked.ranges.union(&ranges);
                }
            }
        }
        // Each group of ranges reads all the rows with those keys, so a few ranges do.
        let has_nulls = relinked.tests.iter().any(|(_, test)| test == "IS NULL");
        relinked.is_wide |= has_nulls || relinked.tests.len() > 1;
        relinked.ranges.coarsen(if has_nulls { MOST_RANGES } else { super::RANGES_PER_QUERY });
        relinked.ranges = definition.grid.cover_all(&relinked.ranges);
        (relinked, whole)
    }

    /// Whether a level still has the keys that tell these groups from the others.
    pub fn shows_in(&self, definition: &Definition) -> bool {
        let is_key =
            |name: &String| definition.keys.iter().any(|key| definition.names[key.output] == *name);
        self.tests.iter().all(|(name, _)| is_key(name))
    }
}

#[derive(Clone, Copy)]
pub enum Groups<'a> {
    All,
    Only(&'a Relinked),
    Except(&'a Relinked),
}

impl Groups<'_> {
    /// For a query on the source. The planner takes each lookup row to have the mean number of
    /// source rows, where these are known to have few.
    pub fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Only(Relinked { is_wide: false, .. }) => &[
                ("enable_hashjoin", "off"),
                ("enable_mergejoin", "off"),
                ("enable_memoize", "off"),
                ("enable_material", "off"),
            ],
            _ => &[],
        }
    }

    /// As SQL, for a level that shows them. `name_of` names an output.
    pub fn condition(self, definition: &Definition, name_of: impl Fn(usize) -> String) -> String {
        let (Self::Only(relinked) | Self::Except(relinked)) = self else { return "true".into() };
        let test = |(name, test): &(String, String)| {
            let output = definition.names.iter().position(|known| known == name);
            format!("{} {test}", name_of(output.expect("the level has the key")))
        };
        let tests: Vec<String> = relinked.tests.iter().map(test).chain(["false".into()]).collect();
        format!(
            "({}){}",
            tests.join(" OR "),
            if let Self::Except(_) = self { " IS NOT TRUE" } else { "" }
        )
    }
}
