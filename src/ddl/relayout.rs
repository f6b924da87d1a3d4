//! Altering the tables of a base or a level to match its new definition.

use crate::catalog::{Part, SCHEMA};
use crate::columnstore::segments;
use crate::error;
use crate::exec::PartialRows;
use crate::own_ddl::{ddl, ddl_by};
use crate::pg::sql::sql;
use crate::pg::{relation, snapshot, text, types};
use crate::rollup::Rollup;
use crate::storage::{chunks, expired_states, groups, parts, views};
use strata_time::{NULL, RangeSet};

/// A new output that starts with the values of an old one, cast to its type. Both names are the definition's.
pub struct Heir {
    pub name: String,
    pub from: String,
}

/// A rollup's stored columns, as they were before the change.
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

    /// Returns the new and the old position of each output that both definitions have.
    fn kept(&self, new: &Rollup) -> Vec<(usize, usize)> {
        let was =
            |output| Some((output, self.rollup.definition.output_like(&new.definition, output)?));
        (0..new.definition.output_count()).filter_map(was).collect()
    }

    /// Adds the new outputs to the storage table, as NULL, and makes the foreign table.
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
                ddl_by(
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

    /// Returns each heir's position, the position of its old output, and its type as SQL.
    fn casts(&self, new: &Rollup, heirs: &[Heir]) -> Vec<(usize, usize, String)> {
        let cast = |heir: &Heir| {
            let output = new.definition.names.iter().position(|name| *name == heir.name)?;
            let was = self.rollup.definition.names.iter().position(|name| *name == heir.from)?;
            let kind = relation::column_type(new.id.oid(Part::Definition), output as i16 + 1);
            Some((output, was, types::spelling(kind)))
        };
        heirs.iter().map(|heir| cast(heir).unwrap_or_else(|| error::internals_altered())).collect()
    }

    /// Copies the old outputs' values into their heirs' columns in the storage table.
    fn fill(&self, new: &Rollup, casts: &[(usize, usize, String)]) {
        if casts.is_empty() {
            return;
        }
        let columns = new.stored_columns();
        let assignment = |(output, was, kind): &(usize, usize, String)| {
            format!("{} = {}::{kind}", columns[*output], text::quote(&self.stored_names[*was]))
        };
        let assignments = casts.iter().map(assignment).collect::<Vec<_>>().join(", ");
        relation::learn_partitions(new.id.oid(Part::Storage));
        sql(&format!("UPDATE {} SET {assignments}", new.id.qualified(Part::Storage)))
            .by(new.owner)
            .run();
    }

    /// Drops the old columns, and rebuilds the other parts and the indexes. No view may still use the old columns.
    pub fn finish(&self, new: &Rollup, heirs: &[Heir]) {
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
        let casts = self.casts(new, heirs);
        self.fill(new, &casts);
        for (_, name) in self.stored_names.iter().enumerate().filter(|&(old, _)| !is_kept(old)) {
            ddl(&format!("ALTER TABLE {storage} DROP COLUMN {}", text::quote(name)));
        }
        let (mut of_expired_states, mut of_segments) = (
            Vec::new(),
            Vec::from(segments::HEADING.map(|name| (name.to_owned(), name.to_owned()))),
        );
        let plain = kept.iter().map(|&(output, was)| (output, was, None));
        for (output, was, kind) in
            plain.chain(casts.iter().map(|(output, was, kind)| (*output, *was, Some(kind))))
        {
            let cast =
                |array: &str| kind.map(|kind| format!("::{kind}{array}")).unwrap_or_default();
            let ([codes, dictionary], [old_codes, old_dictionary]) =
                (segments::column_names(output), segments::column_names(was));
            of_expired_states.push((
                text::quote(&new.definition.names[output]).to_string(),
                format!("{}{}", text::quote(&before.names[was]), cast("")),
            ));
            of_segments.extend([(codes, old_codes), (dictionary, old_dictionary + &cast("[]"))]);
        }
        copy(new, Part::ExpiredStates, expired_states::create, of_expired_states);
        copy(new, Part::Segments, segments::create, of_segments);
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

/// Recreates a part, if it exists, and copies its rows over. `columns` has each new column's name, and its value as SQL
/// over the old columns.
fn copy(rollup: &Rollup, part: Part, create: fn(&Rollup), columns: Vec<(String, String)>) {
    let Some(old) = rollup.id.find(part) else { return };
    const INDEXES: &str = "SELECT indexrelid FROM pg_index WHERE indrelid = $1";
    sql(INDEXES).bind(old).column().into_iter().chain([old]).for_each(views::set_aside);
    create(rollup);
    let (to, from): (Vec<String>, Vec<String>) = columns.into_iter().unzip();
    let (old, new) = (relation::qualified_name(old), rollup.id.qualified(part));
    sql(&format!("INSERT INTO {new} ({}) SELECT {} FROM {old}", to.join(", "), from.join(", ")))
        .by(rollup.owner)
        .run();
    ddl(&format!("DROP TABLE {old}"));
}

/// Merges the stored rows that differed only in a dropped key.
fn regroup(rollup: &Rollup) {
    let everything = RangeSet::everything().into();
    let merged =
        snapshot::with_latest(|it| PartialRows::of(rollup).regrouped(rollup, &everything, it));
    chunks::discard(rollup, "TRUNCATE", &chunks::before(rollup, NULL));
    snapshot::with_latest(|snapshot| groups::insert(rollup, &merged, snapshot));
    merged.close();
}
