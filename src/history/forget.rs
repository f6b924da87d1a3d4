//! `strata.forget`: erases groups from a rollup's history.

use crate::analyze::check;
use crate::catalog::{Part, RollupId, log};
use crate::code::as_owner;
use crate::columnstore;
use crate::error::{self, Error};
use crate::exec::{source, writes};
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::Mode;
use crate::pg::parse::Spelled;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::{Oid, relation};
use crate::refresh::with_caught_up;
use crate::rollup::Rollup;
use crate::storage::{self, Pushdown, chunks, expired_states, groups};
use pgrx::pg_sys::BOOLOID;
use std::collections::HashMap;
use strata_core::MOST_UNINDEXED_RANGES;
use strata_time::{NULL, RangeSet};

/// Erases the groups that match the condition `text`. Returns how many stored rows were erased from rollup `id`.
pub fn forget(id: RollupId, text: &str) -> i64 {
    storage::lock(Rollup::get(id).base_id()).acquire(Mode::AccessExclusive);
    let rollup = Rollup::get(id);
    let (base, view) = (rollup.base(), rollup.entry().view);
    let predicate = predicate(view, &rollup.definition.grouping().collect::<Vec<_>>(), text);

    super::verdict::make_final(&base);
    let erased = with_caught_up(std::slice::from_ref(&base), None, |snapshot| {
        require_gone_from_source(&rollup, predicate, snapshot);
        // Erase from the base too, or the groups would come back when a level is recomputed from it.
        let in_base = in_terms_of_base(&base, &rollup, predicate);
        let (mut erased, mut changed) = (0, HashMap::<RollupId, RangeSet>::new());
        for member in base.and_levels(Some(snapshot)) {
            let own = match member.id {
                id if id == rollup.id => Some(predicate),
                id if id == base.id => Some(in_base),
                _ => in_terms_of(&member, &base, in_base),
            };
            let (count, buckets) = match own {
                Some(predicate) => erase(&member, predicate, snapshot),
                None => (0, subtract(&member, &changed, snapshot)),
            };
            erased += if member.id == rollup.id { count } else { 0 };
            changed.insert(member.id, buckets);
        }
        for (above, read) in base.above() {
            changed.get(&read).into_iter().for_each(|buckets| log::invalidate(above, buckets));
        }
        erased
    });
    mention_those_above(&base, "strata.forget");
    erased
}

/// Says which stacked rollups have history that `function` has not changed.
pub(super) fn mention_those_above(base: &Rollup, function: &str) {
    for entry in base
        .all_above()
        .into_iter()
        .map(|above| Rollup::get(above).entry())
        .filter(|entry| entry.horizon.is_some())
    {
        let message = format!(
            "rollup \"{}\" has a history of its own, which is unchanged",
            relation::name(entry.view)
        );
        error::advice(message, &format!("Call {function} on it too."));
    }
}

/// Parses `text` as a condition on the view, which is range table entry 1. It may use only the outputs in `keys`.
pub fn predicate(view: Oid, keys: &[usize], text: &str) -> Expr {
    let query = Query::of(&format!("SELECT FROM {}", relation::qualified_name(view)), None);
    let predicate = check::expression(query, Spelled::Text(text));
    let not_a_key =
        predicate.columns().find(|&(_, number)| keys.iter().all(|&key| key as i16 + 1 != number));
    if predicate.type_oid() != BOOLOID
        || not_a_key.is_some()
        || predicate.nodes().into_iter().any(Expr::is_aggregate)
    {
        Error::invalid(
            "the predicate must be a condition on the keys and the bucket",
            "Write it as in a WHERE clause, such as 'tenant_id = 42'.",
        )
        .raise();
    }
    predicate
}

fn in_terms_of_base(base: &Rollup, rollup: &Rollup, predicate: Expr) -> Expr {
    let definition = &rollup.definition;
    predicate.rewrite(|node| {
        let NodeKind::Var { column, .. } = node.node_kind() else { return None };
        let own = node
            .as_column(1, base.definition.output_like(definition, column as usize - 1)? as i16 + 1);
        let is_coarser = rollup.is_level() && column as usize == definition.bucket_output + 1;
        Some(
            definition
                .merging
                .as_ref()
                .filter(|_| is_coarser)
                .map_or(own, |merging| merging.bucket.load().with_columns(|_| own)),
        )
    })
}

/// Translates a predicate on `rollup` to `level`. `None` if it uses the bucket, or a key that the level lacks.
fn in_terms_of(level: &Rollup, rollup: &Rollup, predicate: Expr) -> Option<Expr> {
    let output = |output: usize| {
        level
            .definition
            .output_like(&rollup.definition, output)
            .filter(|_| output != rollup.definition.bucket_output)
    };
    predicate.columns().all(|(_, number)| output(number as usize - 1).is_some()).then(|| {
        predicate.rewrite(|node| match node.node_kind() {
            NodeKind::Var { column, .. } => {
                Some(node.as_column(1, output(column as usize - 1)? as i16 + 1))
            }
            _ => None,
        })
    })
}

fn require_gone_from_source(rollup: &Rollup, predicate: Expr, snapshot: &Snapshot) {
    let (rows, all) = (rollup.no_rows(), Vec::from_iter(0..rollup.definition.output_count()));
    let pushdown = Pushdown { filters: &[predicate], unused_outputs: &all };
    source::compute(rollup, &RangeSet::everything().into(), pushdown, snapshot, &rows);
    if !rows.is_empty() {
        Error::SourceHasGroups(rollup.definition.source()).raise();
    }
    rows.close();
}

fn select(rollup: &Rollup, query: &str, condition: Expr, snapshot: &Snapshot) -> Rows {
    let rows = rollup.no_rows();
    as_owner(rollup, &[], || {
        let query = Query::of(&format!("SELECT * FROM ({query}) AS given"), None);
        query.add_condition(condition.copy());
        rows.append(query, None, snapshot);
    });
    rows
}

/// Deletes the matching stored rows and expired states. Returns the number of stored rows, and their buckets.
fn erase(rollup: &Rollup, predicate: Expr, snapshot: &Snapshot) -> (i64, RangeSet) {
    columnstore::thaw(rollup, &RangeSet::everything(), &predicate.conjuncts(), snapshot);
    snapshot.with_own_writes(|snapshot| {
        if rollup.id.find(Part::ExpiredStates).is_some() {
            let all = format!("TABLE {}", rollup.id.qualified(Part::ExpiredStates));
            let kept =
                select(rollup, &all, Expr::template("$1 IS NOT TRUE", &[predicate]), snapshot);
            expired_states::discard(rollup, &RangeSet::everything(), snapshot);
            expired_states::insert(rollup, &kept, snapshot);
            kept.close();
        }
        relation::learn_partitions(rollup.id.oid(Part::Storage));
        let found = select(rollup, &groups::select_all(rollup), predicate, snapshot);
        let grid = &rollup.definition.grid;
        let buckets = chunks::buckets_of(rollup, &found)
            .into_iter()
            .map(|bucket| grid.cover(bucket..bucket + 1))
            .collect();
        let erased = groups::remove(rollup, &found, snapshot);
        found.close();
        (erased, buckets)
    })
}

/// Recomputes a level that lacks the predicate's keys from its parent. Returns the buckets that changed.
fn subtract(
    level: &Rollup,
    changed: &HashMap<RollupId, RangeSet>,
    snapshot: &Snapshot,
) -> RangeSet {
    let (parent, grid) = (level.parent().expect("a level has a parent"), &level.definition.grid);
    let (first, entry) =
        (grid.cut_above(parent.entry_at(snapshot).cut_off(grid).end), level.entry_at(snapshot));
    if entry.horizon.is_some() && entry.cut_off(grid).end < first {
        error::notice(format!(
            "before {}, \"{}\" still counts the groups in its totals, which no longer tell them from others",
            level.definition.bucket_type.display(first),
            relation::name(entry.view)
        ));
    }
    let mut buckets = grid
        .cover_all(&changed[&parent.id])
        .within(first..NULL)
        .intersection(&level.storable(snapshot));
    buckets.coarsen(MOST_UNINDEXED_RANGES);
    snapshot.with_own_writes(|snapshot| columnstore::thaw(level, &buckets, &[], snapshot));
    writes::plan_and_apply(&level.base(), snapshot, |writer| {
        writer.refill(&level.spec(), &buckets)
    });
    buckets
}
