//! Creating a level: the same rollup with wider buckets, maintained from its parent's states.

use super::renaming;
use crate::analyze::forms::{self, Coarsening};
use crate::analyze::{Definition, check};
use crate::catalog::{self, Entry, Part, RollupId, SCHEMA, recipe, rollups};
use crate::error::{self, Error};
use crate::history::verdict;
use crate::pg::expr::Expr;
use crate::pg::lock::Mode;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role};
use crate::rollup::Rollup;
use crate::storage::{self, guards, parts};
use crate::{refresh, scan};
use strata_core::sql::Ident;
use strata_time::Tick;
use strata_time::calendar::month_start;

/// A level whose queries are stored, but whose parts and view are not yet built.
pub struct Defined {
    pub level: Rollup,
    pub columns: Vec<String>,
    /// Before this time, the parent's buckets do not nest in the level's, which are then read from the source.
    pub first_stored: Option<Tick>,
    /// The parent's outputs that the level keeps.
    kept: Vec<usize>,
}

/// Checks and stores a level's queries. `bucket` is an expression over the tables of the parent's query.
pub fn define(parent: &Rollup, parent_view: Oid, bucket: Expr, keys: &[usize]) -> Defined {
    storage::lock(parent.base_id()).acquire(Mode::AccessExclusive);
    verdict::make_final(&parent.base());
    let (level, kept, first_stored) =
        role::run_as(parent.owner, || store_checked(parent, parent_view, bucket, keys));
    let shown = kept.iter().filter(|&&output| output < relation::column_count(parent_view));
    let columns: Vec<String> =
        shown.map(|&output| relation::column_name(parent_view, output as i16 + 1)).collect();
    if columns.is_empty() {
        Error::invalid("the level would have no columns", "Keep a key that its parent selects.")
            .raise();
    }
    Defined { level, columns, first_stored, kept }
}

/// Makes the parts and the view, and stores the rows. Returns the view.
pub fn build(
    parent: &Rollup,
    parent_view: Oid,
    (schema, name): (Oid, &str),
    defined: Defined,
) -> Oid {
    let Defined { level, columns, first_stored, kept } = defined;
    let storage = parent.id.oid(Part::Storage);
    parts::build(&level, |output| {
        relation::has_index_on(storage, parent.stored_number(kept[output]))
    });
    let view = parts::build_view(
        &level,
        schema,
        name,
        &columns,
        &scan::view_query(&level, &Ident::outputs(columns.len())),
    );
    renaming::follow_view(&level, view);

    rollups::add_level(level.id, level.base_id(), view, parent_view, first_stored);
    guards::follow(&level);
    recipe::save(level.id);
    refresh::fill_level(&level);
    // Invalidate cached plans on the source, so that they can be routed to the new level.
    relation::invalidate(level.definition.source());
    if let Some(cut) = level.entry().cut {
        let cut = level.definition.bucket_type.display(cut);
        let message = format!(
            "\"{name}\" shows nothing before {cut}, because its parent has lost a part of each earlier bucket"
        );
        error::advice(
            message,
            "For a longer history, make it a level of one that is kept for longer.",
        );
    }
    if let Some(first) = first_stored.filter(|&first| first > month_start(-30 * 12)) {
        let first = level.definition.bucket_type.display(first);
        error::notice(format!(
            "before {first}, the buckets of \"{name}\" are not made of its parent's, and are read from the source"
        ));
    }
    view
}

/// Returns the parent's outputs that stay keys in the level: those in `names`, or by default all its keys.
pub fn keys(parent: &Rollup, view: Oid, names: Option<Vec<Option<String>>>) -> Vec<usize> {
    let definition = &parent.definition;
    let Some(names) = names else { return definition.keys.iter().map(|key| key.output).collect() };
    let find = |name: Option<String>| {
        let name = name.unwrap_or_else(|| error::null_argument("a key"));
        let mut shown =
            definition.grouping().filter(|&output| output < relation::column_count(view));
        let output = shown.find(|&output| relation::column_name(view, output as i16 + 1) == name);
        output.unwrap_or_else(|| Error::NotAKey { name, view }.raise())
    };
    names.into_iter().map(find).filter(|&output| output != definition.bucket_output).collect()
}

/// Returns the level, the parent's outputs that it keeps, and its `first_stored`.
fn store_checked(
    parent: &Rollup,
    parent_view: Oid,
    bucket: Expr,
    keys: &[usize],
) -> (Rollup, Vec<usize>, Option<Tick>) {
    let (finer, id) = (&parent.definition, catalog::fresh_id());
    let coarsening = Coarsening { bucket_output: finer.bucket_output, bucket, keys };
    let coarser = Definition::of(coarsen(parent, Part::Query, &coarsening).0);
    let since = coarser.grid.nests_since(&finer.grid);
    check::nesting(&coarser, finer, &relation::name(parent_view), since.is_some());

    let kept = store(id, parent, parent_view, &coarsening);
    let first_stored = since
        .max(Entry::of(parent.id, None).and_then(|entry| entry.first_stored))
        .filter(|&first| first > coarser.grid.finite().start);
    (Rollup::get(id), kept, first_stored.map(|first| coarser.grid.cut_above(first)))
}

fn coarsen(parent: &Rollup, part: Part, coarsening: &Coarsening<'_>) -> (Query, Vec<usize>) {
    coarsening.apply(parent.query(part)).unwrap_or_else(|| {
        Error::unsupported(
            "a level cannot leave out a key that HAVING compares with an aggregate",
            "Keep that key.",
        )
        .raise()
    })
}

/// Stores a level's query and definition views. Returns the parent's outputs that it keeps.
pub(super) fn store(
    id: RollupId,
    parent: &Rollup,
    parent_view: Oid,
    coarsening: &Coarsening<'_>,
) -> Vec<usize> {
    let finer = &parent.definition;
    if finer.has_series && coarsening.keys.len() < finer.keys.len() {
        Error::unsupported(
            "a level of a rollup with counter or time_avg cannot leave out a key, as the states of different series would overlap",
            "Keep all the keys, and sum the series up when you read the level.",
        )
        .raise();
    }
    let store = |query: Query, kept: &[usize], part: Part| {
        let names: Vec<String> = kept.iter().map(|&output| finer.names[output].clone()).collect();
        query.store_as_view(SCHEMA, &id.name(part), &names, parent.owner)
    };
    let (query, kept) = coarsen(parent, Part::Query, coarsening);
    let mut marked = vec![store(query, &kept, Part::Query), parent_view];
    marked.extend(
        finer.ancestors.iter().chain([&parent.id]).map(|ancestor| ancestor.oid(Part::Definition)),
    );
    let (with_states, kept) = coarsen(parent, Part::Definition, coarsening);
    store(forms::marked(with_states, &marked), &kept, Part::Definition);
    kept
}
