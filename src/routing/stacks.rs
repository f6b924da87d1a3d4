//! Finds the stacked rollups that have what a query takes from a rollup, in coarser buckets or with fewer keys.

use super::route::Stack;
use super::{candidates, rights};
use crate::analyze::{Definition, marker};
use crate::catalog::Part;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, relation, routine};
use crate::rollup::Rollup;
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use strata_time::{FIRST, Tick};

/// Returns each with its `Stack`, for the outputs `used` of `target`.
pub fn above(target: &Rollup, used: &[usize]) -> Vec<(Rollup, Stack)> {
    let definition = &target.definition;
    let is_needed = |output: &usize| used.contains(output) || *output == definition.bucket_output;
    let own =
        Vec::from_iter((0..definition.output_count()).map(|output| Some(output).filter(is_needed)));
    let start = Stack { id: target.id.number(), outputs: own, since: FIRST };
    let (mut found, mut visited) = (Vec::new(), 0);
    for level in target.and_finer() {
        found.extend(
            in_level(target, &start, &level)
                .into_iter()
                .flat_map(|stack| stacked_on(&level, &stack)),
        );
    }
    while let Some((rollup, stack)) = found.get(visited).cloned() {
        found.extend(stacked_on(&rollup, &stack));
        visited += 1;
    }
    found
}

/// The same outputs in another level of the same base. `None` if that lacks one.
pub fn in_level(of: &Rollup, stack: &Stack, level: &Rollup) -> Option<Stack> {
    let output = |output: &Option<usize>| {
        output.map_or(Some(None), |it| level.definition.output_like(&of.definition, it).map(Some))
    };
    Some(Stack {
        id: level.id.number(),
        outputs: stack.outputs.iter().map(output).collect::<Option<_>>()?,
        since: stack.since,
    })
}

fn stacked_on(below: &Rollup, stack: &Stack) -> Vec<(Rollup, Stack)> {
    let bases = candidates::bases_of(below.entry().view);
    let with_levels = |base: Rollup| {
        let own = of_base(below, stack, &base)?;
        let levels =
            candidates::levels_of(base.id).into_iter().filter_map(|it| candidates::locked(it.id));
        Some(Vec::from_iter(
            levels.filter_map(|level| Some((level.clone(), in_level(&base, &own, &level)?))),
        ))
    };
    bases.iter().filter_map(|&(id, _)| with_levels(candidates::locked(id)?)).flatten().collect()
}

fn of_base(below: &Rollup, stack: &Stack, base: &Rollup) -> Option<Stack> {
    let (lower, upper, query) = (&below.definition, &base.definition, base.query(Part::Definition));
    let (lower_query, shown) =
        (below.query(Part::Definition), relation::column_count(below.entry().view));
    let has_all_rows = lower_query.having().is_none()
        && lower.merging.as_ref().is_none_or(|merging| merging.shown_output().is_none())
        && query.having().is_none()
        && marker::split(query).1.is_empty()
        && !base.has_lookups();
    let has_same_time = upper.time_column == Some(lower.bucket_output as i16 + 1)
        && upper.bucket_type == lower.bucket_type;
    (has_all_rows && has_same_time && rights::require_usable(base).is_ok()).then_some(())?;
    let (targets, lower_targets) = (query.targets(), lower_query.targets());
    let output = |output: usize| {
        let is_column = |expr: Expr| {
            output < shown
                && matches!(expr.node_kind(), NodeKind::Var { column, .. } if column as usize == output + 1)
        };
        let merges = |expr: Expr| match expr.node_kind() {
            NodeKind::Aggref {
                function,
                arguments,
                filter: None,
                is_distinct_or_ordered: false,
            } => {
                matches!(arguments[..], [only] if is_column(only))
                    && merging_name(lower_targets[output].expr) == builtin_name(function)
            }
            _ => false,
        };
        match lower_targets[output].is_key {
            true if output == lower.bucket_output => Some(upper.bucket_output),
            true => targets.iter().position(|it| it.is_key && is_column(it.expr)),
            false => merging_name(lower_targets[output].expr)
                .and_then(|_| targets.iter().position(|it| merges(it.expr))),
        }
    };
    let outputs = stack
        .outputs
        .iter()
        .map(|it| it.map_or(Some(None), |it| output(it).map(Some)))
        .collect::<Option<_>>()?;
    Some(Stack {
        id: base.id.number(),
        outputs,
        since: stack.since.max(nests_since(upper, lower)?),
    })
}

fn builtin_name(function: Oid) -> Option<String> {
    routine::is_builtin(function).then(|| routine::name(function))
}

/// The aggregate of PostgreSQL's that merges the results of `call`.
fn merging_name(call: Expr) -> Option<String> {
    let NodeKind::Aggref { function, is_distinct_or_ordered: false, .. } = call.node_kind() else {
        return None;
    };
    let name =
        builtin_name(function).map(|name| if name == "count" { "sum".into() } else { name })?;
    ["sum", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or"]
        .contains(&&*name)
        .then_some(name)
}

/// `Grid::nests_since`, which takes milliseconds for a time zone, once for each stacked definition.
fn nests_since(upper: &Rc<Definition>, lower: &Definition) -> Option<Tick> {
    thread_local! {
        static KNOWN: RefCell<Vec<(Weak<Definition>, Option<Tick>)>> = RefCell::default();
    }
    let known = KNOWN.with_borrow(|all| {
        all.iter().find(|(it, _)| it.ptr_eq(&Rc::downgrade(upper))).map(|it| it.1)
    });
    known.unwrap_or_else(|| {
        let since = upper.grid.nests_since(&lower.grid);
        KNOWN.with_borrow_mut(|all| {
            all.retain(|(it, _)| it.strong_count() > 0);
            all.push((Rc::downgrade(upper), since));
        });
        since
    })
}
