//! Rewrites of one block that turn more of it into joins and groups.

use super::Keeper;
use super::tree::{
    self, Block, From, Grouping, Source, Tree, has_subquery, is_column, numbers, push_new,
};
use crate::analyze::check::refuse;
use crate::analyze::spelling::has_one_spelling;
use crate::pg::clauses::{FunctionCall, JoinKind, Order};
use crate::pg::expr::Expr;
use crate::pg::query::{Clause, Query};
use crate::pg::types;
use pgrx::pg_sys::RECORDOID;
use strata_core::sql::list;

/// The topmost nodes of `expr` that are among `keys`, as their positions.
fn keys_in(expr: Expr, keys: &[Expr]) -> Vec<usize> {
    let position = |node: Expr| keys.iter().position(|key| key.same_as(node));
    let nodes = expr.nodes_down_to(|node| node.is_aggregate() || position(node).is_some());
    nodes.into_iter().filter_map(position).collect()
}

/// A grouping set nulls a key wherever its expression stands, so writing out a subquery must not make it stand anywhere else.
pub fn require_same_sets(query: Query, block: &Block) {
    if block.grouping.as_ref().is_none_or(|it| it.sets.is_none()) {
        return;
    }
    let written = query.targets();
    let keys: Vec<Expr> = written.iter().filter(|it| it.is_key).map(|it| it.expr).collect();
    let before =
        written.iter().map(|it| it.expr).chain(query.having()).flat_map(|it| keys_in(it, &keys));
    if !before.eq(block.results().into_iter().flat_map(|it| keys_in(it, block.keys()))) {
        refuse(
            "grouping sets over outputs of a subquery that have the same expression",
            "Group by that expression once.",
        );
    }
}

/// Makes a block that only filters and projects the groups of one subquery into that subquery.
pub fn merge_grouped_subquery(tree: &Tree, block: &mut Block, minds_order: bool) {
    let ([From::Item(item, Source::Subquery(number))], None) = (&block.from[..], &block.grouping)
    else {
        return;
    };
    let (item, below) = (*item, &tree.subqueries[*number].block);
    let is_ordered = below.top.is_some_and(|top| !top.order_by().is_empty());
    let Some(mut grouping) = below.grouping.clone().filter(|it| it.sets.is_none()) else { return };
    if below.has_top()
        || is_ordered && minds_order
        || block.targets.iter().chain(&block.filter).any(|&it| has_subquery(it))
    {
        return;
    }
    let bind = |&expr: &Expr| tree::bound(expr, item, below.outputs());
    grouping.having.extend(block.filter.iter().map(bind));
    *block = Block {
        from: below.from.clone(),
        filter: below.filter.clone(),
        targets: block.targets.iter().map(bind).collect(),
        grouping: Some(grouping),
        ..*block
    };
}

/// Moves the set-returning functions that run before grouping from the select list into FROM.
pub fn move_set_functions(block: &mut Block, mut next_item: impl FnMut() -> usize) {
    if block.grouping.is_none()
        && (block.has(Clause::Window) || block.top.is_some_and(|it| it.distinct_on().is_some()))
    {
        return;
    }
    let before =
        if block.grouping.is_some() { block.keys().to_vec() } else { block.targets.clone() };
    let mut after = before.clone();
    // Those at the same depth advance together, as the functions of one ROWS FROM do.
    loop {
        let is_innermost = |node: &Expr| {
            node.returns_set() && !node.nodes().into_iter().skip(1).any(Expr::returns_set)
        };
        let mut calls = Vec::new();
        for call in after.iter().flat_map(|it| it.nodes()).filter(is_innermost) {
            if types::is_row(call.type_oid()) || call.is_operator() {
                refuse("a function that returns rows in the select list", "Call it in FROM.");
            }
            push_new(&mut calls, call);
        }
        if calls.is_empty() {
            break;
        }
        let item = next_item();
        let column = |node: Expr| {
            Some(node.as_column(item, calls.iter().position(|it| it.same_as(node))? as i16 + 1))
        };
        after.iter_mut().for_each(|it| *it = it.rewrite(column));
        let (width, calls) =
            (calls.len(), calls.iter().map(|&call| FunctionCall { call, columns: Vec::new() }));
        block.from.push(From::Item(
            item,
            Source::Functions { calls: calls.collect(), has_ordinality: false, width },
        ));
    }
    let moved = |expr: &mut Expr| {
        *expr = expr.rewrite(|node| Some(after[before.iter().position(|it| it.same_as(node))?]))
    };
    block.targets.iter_mut().for_each(moved);
    if let Some(Grouping { keys, sets, having, aliases }) = &mut block.grouping {
        let aliased = aliases.iter_mut().map(|(_, key)| key);
        keys.iter_mut()
            .chain(sets.iter_mut().flatten().flatten())
            .chain(having)
            .chain(aliased)
            .for_each(moved);
    }
}

/// Turns DISTINCT and DISTINCT ON over the rows of tables into groups.
pub fn group_distinct(block: &mut Block, keeper: &dyn Keeper) {
    let reads_tables = block
        .from
        .iter()
        .flat_map(From::items)
        .any(|(_, it, _)| matches!(it, Source::Table { .. } | Source::SetOperation { .. }));
    let Some(top) = block.top.filter(|top| top.has(Clause::Distinct) && !top.has(Clause::Window))
    else {
        return;
    };
    if block.grouping.is_some() || !reads_tables || block.targets.iter().any(|&it| has_subquery(it))
    {
        return;
    }
    let keys = match top.distinct_on() {
        None => block.targets.clone(),
        Some(_) if top.has(Clause::SetFunction) => return,
        Some(on) => {
            let orders = top.order_by().into_iter().filter(|it| !on.contains(&it.target));
            let keys: Vec<Expr> = on.iter().map(|&at| block.targets[at]).collect();
            pick_first_rows(block, &keys, &Vec::from_iter(orders), keeper);
            keys
        }
    };
    (block.grouping, block.top) =
        (Some(Grouping { keys, ..Grouping::default() }), Some(top.without_distinct()));
}

/// Takes the targets from the least or the greatest row of each group. Rows compare field by field with NULL last,
/// and in an array they have a `min` and a `max` in every version.
fn pick_first_rows(block: &mut Block, keys: &[Expr], orders: &[Order], keeper: &dyn Keeper) {
    let is_descending = orders.first().map_or(Some(true), |first| first.is_descending);
    let Some(is_descending) =
        is_descending.filter(|&it| orders.iter().all(|order| order.is_descending == Some(it)))
    else {
        refuse(
            "DISTINCT ON with both ASC and DESC after its keys, or with USING",
            "Sort them all the same way, and negate a number to turn it round.",
        )
    };
    let mut fields = Vec::new();
    for order in orders {
        let sorted = block.targets[order.target];
        if order.has_nulls_first != is_descending {
            fields.push(Expr::template("num_nonnulls($1)", &[sorted]));
        }
        fields.push(sorted);
    }
    let own = numbers(&block.from);
    // A key that has several spellings comes from the row too.
    let is_key = |node: Expr| keys.iter().any(|key| key.same_as(node) && has_one_spelling(node));
    let is_field = |node: Expr| {
        is_column(node) && !is_key(node) && node.column().is_some_and(|it| own.contains(&it.0))
    };
    for column in
        block.targets.iter().flat_map(|it| it.nodes_down_to(is_key)).filter(|&it| is_field(it))
    {
        push_new(&mut fields, column);
    }
    if fields.is_empty() {
        return;
    }
    if let Some(field) =
        fields.iter().find(|it| !types::is_sortable(it.type_oid()) || it.type_oid() == RECORDOID)
    {
        refuse(
            format!(
                "DISTINCT ON with a value of type {}, which cannot be both sorted and stored",
                types::name(field.type_oid())
            ),
            "Sort by single columns, or use GROUP BY with last(value, time) for each column.",
        );
    }
    // A domain inside a stored row could not be altered.
    let base_type = |field: &Expr| {
        Some(types::base_type(field.type_oid())).filter(|&it| it != field.type_oid())
    };
    let declared = fields.iter().map(|field| match base_type(field) {
        Some(base) => format!("NULL::{}{}", types::spelling(base), field.collate_clause()),
        None => field.as_constant(None).text(&|_| None),
    });
    let row_type = keeper.row_type(Query::of(&format!("SELECT {}", list(declared)), None));
    let (parameters, extreme) = (
        list((1..=fields.len()).map(|at| format!("${at}"))),
        if is_descending { "max" } else { "min" },
    );
    let field = |node: Expr| {
        let number = fields.iter().position(|field| field.same_as(node))? + 1;
        let cast = base_type(&node)
            .map(|_| format!("::{}", types::spelling(node.type_oid())))
            .unwrap_or_default();
        let text =
            format!("(({extreme}(ARRAY[ROW({parameters})::{row_type}]))[1]).c{number}{cast}");
        Some(Expr::template(&text, &fields).with_collations())
    };
    for target in &mut block.targets {
        *target = target.rewrite(|node| {
            if is_key(node) { Some(node) } else { is_field(node).then(|| field(node))? }
        });
    }
}

/// Adds the columns that the block may use because it groups by their primary key, which an inner rollup does not have.
pub fn add_dependent_keys(tree: &Tree, block: &mut Block, may_have_some: bool) {
    let (own, results) = (numbers(&block.from), block.results());
    let Some(Grouping { keys, sets, .. }) = &mut block.grouping else { return };
    let is_grouped = |node: Expr| node.is_aggregate() || keys.iter().any(|key| key.same_as(node));
    let nodes = results.into_iter().flat_map(|it| it.nodes_down_to(is_grouped));
    let leaves = nodes.filter(|&node| is_column(node) || node.subquery_number().is_some());
    let columns: Vec<Expr> = leaves.flat_map(|leaf| tree.columns(leaf)).collect();
    for column in
        columns.into_iter().filter(|it| it.column().is_some_and(|(item, _)| own.contains(&item)))
    {
        if !keys.iter().any(|key| key.same_as(column)) {
            if !may_have_some {
                refuse(
                    "this key inside a subquery or another expression",
                    "Group in a subquery, and use its outputs.",
                );
            }
            keys.push(column);
            sets.iter_mut().flatten().for_each(|set| set.push(column));
        }
    }
}

/// An aggregate that mentions only the columns of another query would, once printed, be an aggregate of that query.
pub fn require_own_aggregates(tree: &Tree, block: &Block) {
    let own = numbers(&block.from);
    for aggregate in
        block.results().into_iter().flat_map(Expr::nodes).filter(|it| it.is_aggregate())
    {
        let items = tree.items(aggregate);
        if !items.is_empty() && !items.iter().any(|item| own.contains(item)) {
            refuse(
                "an aggregate of only the columns of a query around it",
                "Use those columns outside the subquery.",
            );
        }
    }
}

/// Makes inner joins of the outer joins whose rows of NULLs cannot pass WHERE.
pub fn reduce_outer_joins(block: &mut Block) {
    fn require(from: &mut From, item: usize) {
        let From::Join { kind, sides, .. } = from else { return };
        let Some(side) =
            sides.iter().position(|it| numbers(std::slice::from_ref(it)).contains(&item))
        else {
            return;
        };
        *kind = match (*kind, side) {
            (JoinKind::Left, 1) | (JoinKind::Right, 0) => JoinKind::Inner,
            (JoinKind::Full, _) => [JoinKind::Left, JoinKind::Right][side],
            (other, _) => other,
        };
        require(&mut sides[side], item);
    }
    let operands =
        block.filter.iter().filter(|it| it.is_strict_operator()).flat_map(|it| it.children());
    for (item, _) in Vec::from_iter(operands.filter_map(Expr::column)) {
        block.from.iter_mut().for_each(|from| require(from, item));
    }
    for from in std::mem::take(&mut block.from) {
        from.spread(&mut block.from, &mut block.filter);
    }
}

/// VALUES as `unnest` of an array for each column, which the engine can join. `None` where that would change a column's type.
pub fn as_functions(rows: &[Vec<Expr>]) -> Option<Source> {
    const MOST_ROWS: usize = 1_000;
    let call = |column: usize| {
        let values = Vec::from_iter(rows.iter().map(|row| row[column]));
        let (first, kind) = (values[0], values[0].type_oid());
        let is_plain = |it: &Expr| {
            it.type_oid() == kind
                && it.collation() == first.collation()
                && !it.nodes().into_iter().any(Expr::is_collate)
        };
        let keeps_type = types::array_type(kind).is_some()
            && types::element_type(kind).is_none()
            && !types::is_row(kind)
            && (first.modifier() < 0 || values.iter().any(|it| it.modifier() != first.modifier()));
        let text =
            format!("unnest(ARRAY[{}])", list((1..=values.len()).map(|at| format!("${at}"))));
        (keeps_type && values.iter().all(is_plain)).then(|| FunctionCall {
            call: Expr::template(&text, &values).with_collations(),
            columns: Vec::new(),
        })
    };
    let width = rows.first().filter(|_| rows.len() <= MOST_ROWS)?.len();
    Some(Source::Functions {
        calls: (0..width).map(call).collect::<Option<_>>()?,
        has_ordinality: false,
        width,
    })
}
