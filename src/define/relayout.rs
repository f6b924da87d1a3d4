//! Bringing the tables of a base or a level in line with its new definition.

use super::{ddl, parts, views};
use crate::catalog::{Part, Rollup, SCHEMA};
use crate::columnstore::segments;
use crate::history::remains;
use crate::merge::relinked::Groups;
use crate::merge::{Gathering, Narrowing};
use crate::pg::sql::sql;
use crate::pg::{relation, snapshot, text};
use crate::refresh::{chunks, storage};
use strata_time::{NULL, RangeSet};

/// A rollup as it was.
pub struct Layout {
    pub rollup: Rollup,
    stored_names: Vec<String>,
    has_key_indexes: bool,
}

impl Layout {
    pub fn of(rollup: Rollup) -> Self {
        let (definition, storage) = (&rollup.definition, rollup.id.oid(Part::Storage));
        let is_indexed =
            |output: usize| relation::has_index_on(storage, rollup.stored_number(output));
        Self {
            stored_names: (0..definition.output_count())
                .map(|output| rollup.stored_name(output))
                .collect(),
            has_key_indexes: definition.keys.is_empty()
                || definition.keys.iter().any(|key| is_indexed(key.output)),
            rollup,
        }
    }

    /// Each output of `new` that it had, with the position that it had.
    fn kept(&self, new: &Rollup) -> Vec<(usize, usize)> {
        let was =
            |output| Some((output, self.rollup.definition.output_like(&new.definition, output)?));
        (0..new.definition.output_count()).filter_map(was).collect()
    }

    /// Adds the new outputs to the hypertable, as NULL, and makes the foreign table.
    pub fn add_columns(&self, new: &Rollup) {
        let mut names: Vec<String> = Vec::new();
        for (output, name) in new.definition.names.iter().enumerate() {
            let is_free =
                |name: &String| !self.stored_names.contains(name) && !names.contains(name);
            let fresh = || {
                std::iter::successors(Some(name.clone()), |taken| Some(format!("{taken}_")))
                    .find(is_free)
            };
            let kept = self
                .rollup
                .definition
                .output_like(&new.definition, output)
                .map(|was| self.stored_names[was].clone());
            names.extend(kept.or_else(fresh));
        }
        for (name, declaration) in names.iter().zip(parts::columns(new, &names)) {
            if !self.stored_names.contains(name) {
                super::ddl_by(
                    new.owner,
                    &format!(
                        "ALTER TABLE {} ADD COLUMN {declaration}",
                        new.id.qualified(Part::Storage)
                    ),
                );
            }
        }
        parts::build_live(new, &names);
    }

    /// Once no view has the old columns.
    pub fn finish(&self, new: &Rollup) {
        let (before, kept, storage) =
            (&self.rollup.definition, self.kept(new), new.id.qualified(Part::Storage));
        let is_kept = |old: usize| kept.iter().any(|&(_, was)| was == old);
        let is_new = |output: usize| kept.iter().all(|&(now, _)| now != output);
        let has_lost_key = before.keys.iter().any(|key| !is_kept(key.output));
        let new_keys = || new.definition.keys.iter().filter(|key| is_new(key.output));
        let has_other_keys = has_lost_key || new_keys().next().is_some();
        if has_other_keys {
            ddl(&format!("DROP INDEX {SCHEMA}.{}", parts::groups_index(new)));
        }
        for (_, name) in self.stored_names.iter().enumerate().filter(|&(old, _)| !is_kept(old)) {
            ddl(&format!("ALTER TABLE {storage} DROP COLUMN {}", text::quote(name)));
        }
        let names: Vec<String> =
            kept.iter().map(|&(output, _)| text::quote(&new.definition.names[output])).collect();
        copy(new, Part::Remains, remains::create, &names, &names);
        let of_segments = |side: fn(&(usize, usize)) -> usize| {
            let columns = kept.iter().map(side).flat_map(segments::column_names);
            segments::HEADING.map(String::from).into_iter().chain(columns).collect::<Vec<_>>()
        };
        copy(
            new,
            Part::Segments,
            segments::create,
            &of_segments(|pair| pair.1),
            &of_segments(|pair| pair.0),
        );
        if has_lost_key && new.definition.merging.is_some() && before.merging.is_some() {
            regroup(new);
        }
        if has_other_keys {
            parts::index_groups(new);
        }
        new_keys()
            .filter(|key| key.is_sortable && self.has_key_indexes)
            .for_each(|key| parts::index_key(new, key.output));
    }
}

/// Makes a part anew, if it is there, with the rows that it had.
fn copy(rollup: &Rollup, part: Part, create: fn(&Rollup), from: &[String], to: &[String]) {
    let Some(old) = rollup.id.find(part) else { return };
    const INDEXES: &str = "SELECT indexrelid FROM pg_index WHERE indrelid = $1";
    sql(INDEXES).bind(old).column().into_iter().chain([old]).for_each(views::set_aside);
    create(rollup);
    let (old, new) = (relation::qualified_name(old), rollup.id.qualified(part));
    sql(&format!("INSERT INTO {new} ({}) SELECT {} FROM {old}", to.join(", "), from.join(", ")))
        .by(rollup.owner)
        .run();
    ddl(&format!("DROP TABLE {old}"));
}

/// Merges the stored rows that only a dropped key told apart.
fn regroup(rollup: &Rollup) {
    let merged = rollup.no_rows();
    snapshot::with_latest(|snapshot| {
        Gathering::new(rollup, Narrowing::default()).regroup_into(
            rollup,
            &RangeSet::everything(),
            Groups::All,
            &merged,
            snapshot,
        );
    });
    chunks::discard(rollup, "TRUNCATE", &chunks::before(rollup, NULL));
    snapshot::with_latest(|snapshot| storage::insert(rollup, &merged, snapshot));
    merged.close();
}
