//! `strata.add_level`: the same rollup at a coarser width, kept from its parent's states.

use super::create::{lasting_schema, require_free};
use super::parts;
use crate::catalog::{self, Entry, Part, Rollup, RollupId, SCHEMA};
use crate::cluster::{self, Distributed};
use crate::definition::forms::{self, Coarsening};
use crate::definition::{Definition, Obstacle, bucket, check};
use crate::error::{self, Error};
use crate::merge::positional_names;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::utility::NewView;
use crate::pg::{Oid, relation, role, transaction};
use crate::time::Length;
use crate::{read, refresh, restore};
use strata_time::Tick;
use strata_time::calendar::month_start;

sql_function!(strata_add_level, add_level);

/// The mergeable rollup that the second argument names, locked against being dropped or altered.
pub(super) fn mergeable_argument(call: &Call) -> (Rollup, Oid) {
    let view: Oid = call.required(1, "the rollup");
    let owned = || {
        Distributed::owned(view)
            .map_or_else(|| Rollup::owned(view), |distributed| distributed.rollup())
    };
    owned();
    lock::relation(view, Mode::Read);
    let rollup = owned();
    if rollup.definition.merging.is_none() {
        let query = Query::of_view(rollup.id.oid(Part::Definition))
            .unwrap_or_else(|| Error::RollupDropped.raise());
        let found =
            role::run_as(rollup.owner, || forms::with_states(query, &catalog::extension_schema()))
                .err();
        let dropped = || Obstacle {
            what: "a column that it had when its rows expired".into(),
            instead: "Create a new rollup.",
        };
        Error::NotMergeable(view, found.unwrap_or_else(dropped)).raise();
    }
    (rollup, view)
}

fn add_level(call: &Call) -> Opaque {
    transaction::require_writable(c"strata.add_level");
    let target = NewView::parse(&call.required::<String>(0, "the name"));
    let (schema, (parent, parent_view)) = (lasting_schema(&target), mergeable_argument(call));
    require_free(schema, &target.name);
    let width = call.value(2).unwrap_or_else(|| Error::NullArgument("the width").raise());
    let width = Length::of(width, parent.definition.bucket_type);
    let keys = keys(&parent, parent_view, call.optional(3));

    refresh::lock(parent.base_id()).acquire(Mode::Exclusive);
    let zone: Option<String> = call.optional(4);
    let resized = || {
        bucket::find(&query_of(&parent, Part::Query).targets()).resized(
            width,
            zone.as_deref(),
            &catalog::extension_schema(),
        )
    };
    Opaque::of(add(
        &parent,
        parent_view,
        (schema, &target.name),
        role::run_as(parent.owner, resized),
        &keys,
    ))
}

/// `bucket` is over the tables of the parent's query. Returns the level's view.
pub fn add(
    parent: &Rollup,
    parent_view: Oid,
    (schema, name): (Oid, &str),
    bucket: Expr,
    keys: &[usize],
) -> Oid {
    refresh::lock(parent.base_id()).acquire(Mode::Exclusive);
    crate::history::verdict::make_final(&parent.base());
    let (level, kept, first_stored) =
        role::run_as(parent.owner, || define(parent, parent_view, bucket, keys));
    let shown = kept.iter().filter(|&&output| output < relation::column_count(parent_view));
    let columns: Vec<String> =
        shown.map(|&output| relation::column_name(parent_view, output as i16 + 1)).collect();
    if columns.is_empty() {
        Error::invalid("the level would have no columns", "Keep a key that its parent selects.")
            .raise();
    }
    if let Some(distributed) = Distributed::rollup_of_view(parent_view) {
        return cluster::define::add_level(
            &distributed,
            &level,
            (schema, name),
            &columns,
            first_stored,
        );
    }
    let storage = parent.id.oid(Part::Storage);
    parts::build(&level, |output| {
        relation::has_index_on(storage, parent.stored_number(kept[output]))
    });
    let view = parts::build_view(
        &level,
        schema,
        name,
        &columns,
        &read::view_query(&level, &positional_names(columns.len())),
    );
    parts::follow_view(&level, view);

    const REGISTER: &str = "INSERT INTO strata_internal.rollup (id, base_id, view, source, storage, tables, first_stored, last_refresh)
        SELECT $1, id, $3, $4, $5, '{}', $6, last_refresh FROM strata_internal.rollup WHERE id = $2";
    let register = sql(REGISTER).bind(level.id).bind(level.base_id()).bind(view).bind(parent_view);
    register.bind(level.id.oid(Part::Storage)).bind(first_stored.map(|tick| tick as i64)).run();
    read::security::follow(&level);
    restore::recipe::save(level.id);
    refresh::fill_level(&level);
    // So that cached plans on the source may be routed to it.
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

/// The parent's outputs that stay keys.
fn keys(parent: &Rollup, view: Oid, names: Option<Vec<Option<String>>>) -> Vec<usize> {
    let definition = &parent.definition;
    let Some(names) = names else { return definition.keys.iter().map(|key| key.output).collect() };
    let find = |name: Option<String>| {
        let name = name.unwrap_or_else(|| Error::NullArgument("a key").raise());
        let mut shown =
            definition.grouping().filter(|&output| output < relation::column_count(view));
        let output = shown.find(|&output| relation::column_name(view, output as i16 + 1) == name);
        output.unwrap_or_else(|| Error::NotAKey { name, view }.raise())
    };
    names.into_iter().map(find).filter(|&output| output != definition.bucket_output).collect()
}

/// Returns the level, which of the parent's outputs it has, and its first stored time.
fn define(
    parent: &Rollup,
    parent_view: Oid,
    bucket: Expr,
    keys: &[usize],
) -> (Rollup, Vec<usize>, Option<Tick>) {
    let (finer, id) = (&parent.definition, parts::fresh_id());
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

pub fn query_of(rollup: &Rollup, part: Part) -> Query {
    Query::of_view(rollup.id.oid(part)).unwrap_or_else(|| Error::RollupDropped.raise())
}

fn coarsen(parent: &Rollup, part: Part, coarsening: &Coarsening<'_>) -> (Query, Vec<usize>) {
    coarsening.apply(query_of(parent, part)).unwrap_or_else(|| {
        Error::unsupported(
            "a level cannot leave out a key that HAVING compares with an aggregate",
            "Keep that key.",
        )
        .raise()
    })
}

/// Stores a level's two queries. Returns which of the parent's outputs it has.
pub(super) fn store(
    id: RollupId,
    parent: &Rollup,
    parent_view: Oid,
    coarsening: &Coarsening<'_>,
) -> Vec<usize> {
    let finer = &parent.definition;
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
