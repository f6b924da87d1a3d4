//! `strata.forget_value`: erases one value from the states of a column, in a base and its levels.

use super::{forget, verdict};
use crate::aggregates::Aggregate;
use crate::analyze::gaps;
use crate::catalog::{Part, RollupId, log};
use crate::code::as_owner;
use crate::columnstore;
use crate::error::Error;
use crate::exec::{PartialRows, source};
use crate::pg::datum::Value;
use crate::pg::edit::as_portable_text;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::Mode;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::{relation, text, types};
use crate::refresh::with_caught_up;
use crate::rollup::Rollup;
use crate::storage::{self, chunks, expired_states, groups, views};
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use strata_core::sql::{Ident, list};
use strata_time::RangeSet;

/// A state that holds values, by its name in the definition, and the value to erase as SQL.
struct Holder {
    name: String,
    value: String,
    /// Whether the state is the value itself, as an imported one is.
    is_plain: bool,
}

fn holds_values(aggregate: Aggregate) -> bool {
    // A `max` is not among them: with its value gone, a lesser one would pass for the greatest.
    aggregate.family.name == "uniq_exact"
        || aggregate.family.own_state().is_some_and(|it| it.reading.holds_values())
}

fn first_argument(call: Expr) -> Option<Expr> {
    if let NodeKind::Aggref { arguments, .. } = call.node_kind() {
        arguments.first().copied()
    } else {
        None
    }
}

/// The value as the type that an aggregate takes, unless that takes states.
fn spelled(value: Value, call: Expr, aggregate: Aggregate) -> String {
    let takes_values = aggregate.takes_rows() || aggregate.family.own_state().is_none();
    let own = Some(value.type_oid())
        .filter(|&it| it != pgrx::pg_sys::UNKNOWNOID)
        .unwrap_or(pgrx::pg_sys::TEXTOID);
    let kind = first_argument(call)
        .filter(|_| takes_values)
        .map_or(own, |it| types::base_type(it.type_oid()));
    as_portable_text(|| format!("{}::{}", text::literal(&value.print()), types::spelling(kind)))
}

fn holders(base: &Rollup, output: usize, value: Value) -> Vec<Holder> {
    let targets = base.query(Part::Definition).targets();
    let written = base.definition.merging.as_ref().map(|it| {
        it.written(output)
            .map(|(expr, _)| Vec::from_iter(expr.columns().map(|(_, number)| number as usize - 1)))
    });
    let mut states = written.map(|it| it.unwrap_or(vec![output])).unwrap_or_default();
    let holder = |at: usize| {
        let aggregate = Aggregate::called_by(targets[at].expr)
            .filter(|&it| holds_values(it) || gaps::slot_in(targets[at].expr).is_some())?;
        Some(Holder {
            name: base.definition.names[at].clone(),
            value: spelled(value, targets[at].expr, aggregate),
            is_plain: aggregate.family.own_state().is_none(),
        })
    };
    // An imported value of such a column, as of `last`, is one of the values too.
    let held = states
        .iter()
        .filter(|&&it| holder(it).is_some())
        .filter_map(|&it| first_argument(targets[it].expr))
        .map(|it| it.type_oid())
        .next();
    let is_count = states.iter().any(|&it| {
        Aggregate::called_by(targets[it].expr).is_some_and(|it| it.family.name == "uniq_exact")
    });
    let slot = gaps::slot_in(targets[output].expr)
        .filter(|_| held == Some(targets[output].expr.type_oid()) && !is_count);
    states.extend((0..targets.len()).filter(|&it| {
        slot.is_some()
            && gaps::slot_in(targets[it].expr) == slot
            && Aggregate::called_by(targets[it].expr).is_some_and(|it| it.family.name == "any")
    }));
    states.into_iter().filter_map(holder).collect()
}

/// Returns how many stored rows of rollup `id` had the value.
pub fn forget_value(id: RollupId, column: &str, value: Value) -> i64 {
    storage::lock(Rollup::get(id).base_id()).acquire(Mode::AccessExclusive);
    let rollup = Rollup::get(id);
    let (base, own) = (rollup.base(), views::position_of(rollup.entry().view, column));
    let output = base
        .definition
        .output_like(&rollup.definition, own)
        .expect("a level has the columns of its base");
    let holders = holders(&base, output, value);
    if holders.is_empty() {
        let hint = "A value can be erased from uniq_exact, top_k, first, last, arg_min and arg_max, in a mergeable rollup. For any other, use strata.drop_column or strata.forget.";
        Error::invalid(
            format!("column \"{column}\" has no state from which a value can be erased"),
            hint,
        )
        .raise();
    }
    verdict::make_final(&base);
    let mut erased = 0;
    for (member, count, compressed) in
        with_caught_up(std::slice::from_ref(&base), None, |snapshot| {
            require_gone_from_source(&base, output, value, snapshot);
            let erase = |member: Rollup| {
                let (count, compressed) =
                    snapshot.with_own_writes(|snapshot| erase(&member, &holders, snapshot));
                (member.id, count, compressed)
            };
            Vec::from_iter(base.and_levels(Some(snapshot)).into_iter().map(erase))
        })
    {
        erased += if member == id { count } else { 0 };
        if !compressed.is_empty() {
            columnstore::compress(member, &compressed, usize::MAX);
        }
    }
    base.above().into_iter().for_each(|(above, _)| log::invalidate(above, &RangeSet::everything()));
    forget::mention_those_above(&base, "strata.forget_value");
    erased
}

fn require_gone_from_source(base: &Rollup, output: usize, value: Value, snapshot: &Snapshot) {
    let rows = Rows::like(base.id.oid(base.query_part()));
    source::run_query(base, snapshot, &rows, |query| {
        let has_it = |call: Expr| {
            let (aggregate, argument) =
                (Aggregate::called_by(call).filter(|&it| holds_values(it))?, first_argument(call)?);
            let text = match spelled(value, call, aggregate) {
                value if aggregate.takes_rows() => {
                    format!("$1 = {value}")
                }
                value => format!(
                    "strata_internal.differ($1, strata_internal.without_value($1, {value}))"
                ),
            };
            let NodeKind::Aggref { filter, .. } = call.node_kind() else { return None };
            Expr::all(
                &[
                    vec![Expr::template(&text, &[argument]).with_collations()],
                    Vec::from_iter(filter),
                ]
                .concat(),
            )
        };
        let conditions =
            gaps::unwrap(query.targets()[output].expr).0.nodes().into_iter().filter_map(has_it);
        conditions
            .reduce(|one, other| Expr::template("$1 OR $2", &[one, other]))
            .into_iter()
            .for_each(|it| query.add_condition(it));
        query.remove_having();
    });
    if !rows.is_empty() {
        Error::Explained {
            code: ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            message: format!(
                "\"{}\" still has rows with the value to forget",
                relation::name(base.definition.source())
            ),
            hint: "Remove them there first, or it would be counted again.".into(),
        }
        .raise();
    }
    rows.close();
}

/// Returns the number of stored rows that it has changed, and the times of the chunks that it has thawed.
fn erase(member: &Rollup, holders: &[Holder], snapshot: &Snapshot) -> (i64, RangeSet) {
    let (names, everything) = (&member.definition.names, RangeSet::everything());
    let edit = |output: usize| {
        let (Holder { value, is_plain, .. }, state) =
            (holders.iter().find(|it| it.name == names[output])?, Ident::output(output));
        Some(if *is_plain {
            format!("nullif({state}, {value})")
        } else {
            format!("strata_internal.without_value({state}, {value})")
        })
    };
    let columns = list(
        (0..names.len()).map(|output| edit(output).unwrap_or(Ident::output(output).to_string())),
    );
    let changes = (0..names.len()).filter_map(|output| {
        Some(format!("strata_internal.differ({}, {})", Ident::output(output), edit(output)?))
    });
    let is_changed = changes.chain(["false".into()]).collect::<Vec<_>>().join(" OR ");
    let edited = |target: &Rollup, from: &str, input: Option<&Rows>, condition: &str| {
        let (text, rows) = (
            format!(
                "SELECT {columns} FROM {from} AS given ({}) WHERE {condition}",
                Ident::outputs(names.len())
            ),
            target.no_rows(),
        );
        as_owner(target, &[], || {
            rows.append(as_portable_text(|| Query::of(&text, input)), input, snapshot)
        });
        let merged = PartialRows::of(target).with_history(&rows, snapshot).merged_history(snapshot);
        rows.close();
        merged
    };
    if member.id.find(Part::ExpiredStates).is_some() {
        let kept = edited(
            &member.without_values(),
            &member.id.qualified(Part::ExpiredStates).to_string(),
            None,
            "true",
        );
        expired_states::discard(member, &everything, snapshot);
        expired_states::insert(member, &kept, snapshot);
        kept.close();
    }
    let stored = PartialRows::of(member);
    stored.add_stored(member, &everything.into(), snapshot);
    let changed = edited(member, "input", Some(&stored.rows), &is_changed);
    let (count, buckets) = (
        changed.count(),
        chunks::buckets_of(member, &changed).into_iter().map(|it| it..it + 1).collect(),
    );
    let compressed = columnstore::thaw_chunks(member, &buckets, snapshot);
    snapshot.with_own_writes(|snapshot| groups::upsert(member, &changed, snapshot));
    [stored.rows, changed].into_iter().for_each(Rows::close);
    (count, compressed)
}
