//! `strata.verify`, which compares a rollup's view with its query in one snapshot.

use crate::aggregates::{Aggregate, state_kind};
use crate::catalog::{Entry, Part, SCHEMA};
use crate::exec::source;
use crate::pg::datum::Row;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, routine, types};
use crate::rollup::Rollup;
use crate::{error, scan};
use pgrx::pg_sys;
use strata_core::family::Verb;
use strata_core::sql::Ident;
use strata_states::agreement::{self, Tolerance};
use strata_states::top_k;
use strata_time::RangeSet;

/// The compared columns of one group as text, or `None` where that side lacks the group.
type Fields = Option<Vec<Option<String>>>;

struct Column {
    output: usize,
    name: String,
    tolerance: Tolerance,
}

/// Returns a row for each group that differs.
pub fn differences(rollup: &Rollup) -> Vec<Vec<Option<String>>> {
    let compare = || snapshot::with_active(|snapshot| compare(rollup, snapshot));
    role::with_settings(&[("extra_float_digits", "1"), ("jit", "off")], compare)
}

/// Returns the fraction argument, if the node reads a quantile from a digest.
fn quantile_fraction(node: Expr) -> Option<Expr> {
    let (NodeKind::Aggref { function, arguments, .. } | NodeKind::FuncExpr { function, arguments }) =
        node.node_kind()
    else {
        return None;
    };
    let reads = ["quantile", "quantile_merge", "quantile_value"]
        .contains(&&*routine::name(function))
        && routine::is_ours(function);
    // A named argument is left alone, and compared as any float is.
    reads.then(|| arguments[1]).filter(|fraction| !fraction.is_named_argument())
}

fn is_ranking(node: Expr) -> bool {
    Aggregate::called_by(node)
        .is_some_and(|it| it.family.name == "top_k" && it.verb == Verb::Compute)
}

/// Gives NULL in place of a `top_k` that may have more distinct values than it counts exactly.
fn only_if_exact(node: Expr) -> Option<Expr> {
    let NodeKind::Aggref { function, arguments, .. } =
        Some(node).filter(|&it| is_ranking(it))?.node_kind()
    else {
        return None;
    };
    let text = format!(
        "CASE WHEN {}.uniq_exact($1) <= {} THEN $2 END",
        routine::quoted_schema(function),
        top_k::LEAST_CAPACITY
    );
    Some(Expr::template(&text, &[arguments[0], node]).with_collations())
}

fn tolerance(expr: Expr) -> Tolerance {
    let scalar = |expr: &Expr| {
        let type_oid = types::base_type(expr.type_oid());
        types::element_type(type_oid).unwrap_or(type_oid)
    };
    // The types that an aggregate takes or returns, or that one of our functions reads from a state.
    let aggregated = |node: Expr| match node.node_kind() {
        NodeKind::Aggref { arguments, .. } => arguments.iter().chain([&node]).map(scalar).collect(),
        NodeKind::FuncExpr { function, .. } if routine::is_ours(function) => vec![scalar(&node)],
        _ => Vec::new(),
    };
    let involved: Vec<Oid> = expr.nodes().into_iter().flat_map(aggregated).collect();
    let has_floats = |&type_oid: &Oid| {
        type_oid == pg_sys::FLOAT8OID
            || types::field_types(type_oid)
                .is_some_and(|fields| fields.contains(&pg_sys::FLOAT8OID))
    };
    match state_kind(expr.type_oid()) {
        _ if expr.nodes().into_iter().any(is_ranking) => Tolerance::Ranking,
        Some(kind) => Tolerance::State(kind),
        None if !types::is_number(scalar(&expr)) && !has_floats(&scalar(&expr)) => Tolerance::Exact,
        None if involved.contains(&pg_sys::FLOAT4OID) => Tolerance::Relative(1e-3),
        None if involved.iter().any(has_floats) => Tolerance::Relative(agreement::ROUNDING),
        None => Tolerance::Numeric,
    }
}

/// Runs the query with each quantile's fraction a little lower or higher. A digest depends on the order of its rows,
/// and any order gives an answer between those two results.
fn nudged(rollup: &Rollup, function: &str, snapshot: &Snapshot) -> Rows {
    fn nudge(node: Expr, function: &str) -> Option<Expr> {
        let fraction = quantile_fraction(node)?;
        Some(node.with_last_argument(fraction.passed_through(routine::find(
            SCHEMA,
            function,
            &[fraction.type_oid()],
        ))))
    }
    let rows = Rows::like(rollup.id.oid(rollup.query_part()));
    source::run_query(rollup, snapshot, &rows, |query| {
        query.rewrite_outputs(|node| nudge(node, function).or_else(|| only_if_exact(node)))
    });
    rows
}

/// Returns the buckets that can be verified: those that the rollup shows and whose source rows have not expired.
fn provable(rollup: &Rollup, snapshot: &Snapshot) -> RangeSet {
    // A dropped partition vanishes from every snapshot, so the latest horizon counts too. Lock to keep it fixed.
    lock::relation(rollup.id.oid(Part::Storage), Mode::AccessShare);
    rollup.tables().into_iter().for_each(|table| lock::tree(table, Mode::AccessShare));
    let (grid, entry) = (&rollup.definition.grid, rollup.entry());
    let end_of_history = |entry: Entry| entry.horizon.max(entry.cut);
    let end =
        Entry::of(rollup.id, Some(snapshot)).and_then(end_of_history).max(end_of_history(entry));
    let Some(first) = end.map(|end| grid.cut_above(end)) else {
        return RangeSet::everything();
    };
    if !rollup.definition.has_time() {
        error::notice(format!(
            "\"{}\" cannot be verified, because it counts rows that have expired",
            relation::name(entry.view)
        ));
        return RangeSet::default();
    }
    error::notice(format!(
        "\"{}\" is verified from {} on, because earlier rows have expired",
        relation::name(entry.view),
        rollup.definition.bucket_type.display(first)
    ));
    RangeSet::from(grid.finite().start..first).complement()
}

fn compare(rollup: &Rollup, snapshot: &Snapshot) -> Vec<Vec<Option<String>>> {
    let definition = &rollup.definition;
    let provable = provable(rollup, snapshot);
    let query = Query::of_view(rollup.id.oid(rollup.query_part())).expect("the query is a view");
    let (names, shown) =
        (Ident::outputs(query.targets().len()), relation::column_count(rollup.entry().view));
    let name = |output: usize| rollup.stored_name(output);
    let columns: Vec<Column> = (query.targets().into_iter().enumerate().take(shown))
        .filter(|(_, target)| !target.is_key)
        .map(|(output, target)| Column {
            output,
            name: name(output),
            tolerance: tolerance(target.expr),
        })
        .collect();

    let has_estimates = query
        .expressions()
        .into_iter()
        .flat_map(Expr::nodes)
        .any(|node| quantile_fraction(node).is_some() || is_ranking(node));
    // Run the query separately from the comparison, so that its functions get their author's `search_path`.
    let exact = Rows::like(rollup.id.oid(rollup.query_part()));
    source::run_query(rollup, snapshot, &exact, |_| ());
    let nudges = ["nudge_down", "nudge_up"].into_iter().filter(|_| has_estimates);
    let bounds: Vec<(&str, Rows)> = std::iter::once(("exact", exact))
        .chain(nudges.map(|function| (function, nudged(rollup, function, snapshot))))
        .collect();
    // The stored query has a constant key, and so gives no row where a total shows one that counts nothing.
    let count = Ident::output(definition.row_count_output);
    let mut sides =
        vec![format!("({} AND {count} IS DISTINCT FROM 0)", scan::view_query(rollup, &names))];
    sides.extend(bounds.iter().map(|(name, _)| name.to_string()));

    let text = comparison(rollup, &columns, &sides, &names, &provable);
    let key_names: Vec<Option<String>> =
        definition.keys.iter().map(|key| Some(name(key.output))).collect();
    let column_names: Vec<Option<String>> =
        columns.iter().map(|column| Some(column.name.clone())).collect();
    let statement =
        bounds.iter().fold(sql(&text), |statement, (name, rows)| statement.with_rows(name, rows));
    let read = |row: &Row| {
        let fields: Vec<Fields> =
            (0..sides.len()).map(|side| row.optional(FIRST_SIDE + side)).collect();
        let problem = problem(&columns, row.get(4), &fields[0], &fields[1..])?;
        Some(vec![
            row.optional(0).filter(|_| definition.has_time()),
            row.optional(1),
            Some(problem),
            row.optional(2),
            row.optional(3),
        ])
    };
    let found = statement
        .by(rollup.owner)
        .at(snapshot)
        .bind(key_names)
        .bind(column_names)
        .rows_as_of_snapshot(read);
    bounds.into_iter().for_each(|(_, rows)| rows.close());
    found.into_iter().flatten().collect()
}

const FIRST_SIDE: usize = 5;

/// A query for the groups whose text differs between the first two sides: their bucket, keys,
/// expected and actual values, their number of rows in the view, and then each side's fields.
fn comparison(
    rollup: &Rollup,
    columns: &[Column],
    sides: &[String],
    names: &str,
    buckets: &RangeSet,
) -> String {
    let definition = &rollup.definition;
    let texts = |outputs: &mut dyn Iterator<Item = usize>| {
        format!(
            "ARRAY[{}]::text[]",
            outputs.map(|output| format!("c{}::text", output + 1)).collect::<Vec<_>>().join(", ")
        )
    };
    let (bucket, keys) =
        (Ident::output(definition.bucket_output), definition.keys.iter().map(|key| key.output));
    let grouping =
        keys.clone().fold(bucket.to_string(), |list, output| format!("{list}, c{}", output + 1));
    let fields = texts(&mut columns.iter().map(|column| column.output));
    let select = |(side, from): (usize, &String)| {
        format!(
            "SELECT {side} AS side, {grouping}, {fields} AS fields FROM {from} AS side ({names}) WHERE {}",
            definition.bucket_type.condition(&bucket, buckets)
        )
    };
    let of_side = |side: usize| format!("max(fields) FILTER (WHERE side = {side})");
    format!(
        "SELECT {bucket}::text, jsonb_object($1, {key_texts}), jsonb_object($2, {expected}), jsonb_object($2, {actual}),
                count(*) FILTER (WHERE side = 0), {all}
         FROM ({union}) AS sides GROUP BY {grouping}
         HAVING count(*) FILTER (WHERE side = 0) > 1 OR {actual} IS DISTINCT FROM {expected} ORDER BY {bucket}",
        key_texts = texts(&mut keys.clone()),
        actual = of_side(0),
        expected = of_side(1),
        all = (0..sides.len()).map(of_side).collect::<Vec<_>>().join(", "),
        union = sides.iter().enumerate().map(select).collect::<Vec<_>>().join(" UNION ALL "),
    )
}

/// Says how a group differs, if it does. `expected` has the query's own answer first, and then the nudged ones.
fn problem(
    columns: &[Column],
    rows_in_view: i64,
    actual: &Fields,
    expected: &[Fields],
) -> Option<String> {
    let Some(actual) = actual else {
        return expected.iter().all(Option::is_some).then(|| "missing from the rollup".into());
    };
    if rows_in_view > 1 {
        return Some("in the rollup more than once".into());
    }
    if expected.iter().all(Option::is_none) {
        return Some("not in the query's result".into());
    }
    let agrees = |position: usize, column: &Column| {
        let candidates: Vec<Option<&str>> =
            expected.iter().flatten().map(|fields| fields[position].as_deref()).collect();
        agreement::agrees(column.tolerance, actual[position].as_deref(), &candidates)
    };
    let wrong: Vec<&str> = columns
        .iter()
        .enumerate()
        .filter(|&(position, column)| !agrees(position, column))
        .map(|(_, column)| &*column.name)
        .collect();
    (!wrong.is_empty()).then(|| format!("differs in {}", wrong.join(", ")))
}
