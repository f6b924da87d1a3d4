//! Reads an analyzed query into a `Tree`. Views, CTEs and subqueries that only join, filter and project are merged
//! into the block that reads them.

use super::tree::{self, Block, From, Grouping, Source, Tree, is_column, numbers};
use super::{DEEPEST, Keeper, MOST_ITEMS, MOST_NODES, inputs, is_expanded, reshape, too_complex};
use crate::aggregates::Aggregate;
use crate::analyze::check::{self, refuse};
use crate::analyze::{marker, stability};
use crate::error::Error;
use crate::pg::clauses::{FunctionCall, JoinKind, JoinTree, RangeEntry, SetTree};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::{self, Mode};
use crate::pg::query::{Clause, Query};
use crate::pg::sublink::{SubLink, SubLinkKind};
use crate::pg::{Oid, policy, relation, role, routine, types};
use std::cell::RefCell;
use std::collections::HashMap;

pub fn import(query: Query, keeper: &dyn Keeper) -> (Tree, Block) {
    let mut importer = Importer { tree: Tree::default(), keeper, item_count: 0, depth: 0 };
    let block = importer.block(query, None, Around::default());
    (importer.tree, block)
}

/// Refuses an expression that writing out subqueries has made too large, or has given other collations.
pub fn checked(expr: Expr) -> Expr {
    let mut unvisited = vec![expr];
    for _ in 0..MOST_NODES {
        let Some(node) = unvisited.pop() else {
            check::depth(expr.depth());
            // COLLATE in a subquery's output is only a column's collation to its reader, and so gives way to others.
            if expr.nodes().into_iter().any(Expr::is_collate)
                && !expr.copy().with_collations().same_as(expr)
            {
                refuse(
                    "an output of a subquery that has COLLATE beside a value of another collation",
                    "Put COLLATE where the two meet.",
                );
            }
            return expr;
        };
        unvisited.extend(node.children());
    }
    too_complex(format!(
        "have an expression of more than {MOST_NODES} terms, with its subqueries written out"
    ))
}

struct Importer<'a> {
    tree: Tree,
    keeper: &'a dyn Keeper,
    item_count: usize,
    depth: usize,
}

/// What a query takes over from those that read it.
#[derive(Clone, Copy, Default)]
struct Around {
    /// Whether the order of its rows can show.
    minds_order: bool,
    /// The owner of the view whose rights and policies apply.
    view_owner: Option<Oid>,
}

/// A query that is being read, and what its range table entries have become.
struct Scope<'a> {
    query: Query,
    bindings: RefCell<HashMap<usize, Binding>>,
    parent: Option<&'a Scope<'a>>,
    around: Around,
    /// While an expression of its groups is read: each key as it was written, and as it has been read.
    keys: RefCell<Vec<(Expr, Expr)>>,
    /// As `Grouping::aliases`.
    aliases: RefCell<Vec<(usize, Expr)>>,
}

enum Binding {
    Item(usize),
    /// The outputs of a subquery that was merged.
    Outputs(Vec<Expr>),
}

impl Scope<'_> {
    fn up(&self, levels: usize) -> &Self {
        std::iter::successors(Some(self), |scope| scope.parent)
            .nth(levels)
            .expect("the parser has found that query")
    }

    fn bind(&self, index: usize, binding: Binding) {
        self.bindings.borrow_mut().insert(index, binding);
    }
}

/// Where in the join tree a subquery stands.
#[derive(Clone, Copy, Default)]
struct Place {
    /// Whether a join needs an item in its place.
    needs_item: bool,
    is_nullable: bool,
    /// Whether its conditions have no ON or WHERE to go to, as under a FULL JOIN.
    is_walled: bool,
    /// The number of the first item of the outer join around it.
    first_visible: usize,
}

impl Importer<'_> {
    fn next_item(&mut self) -> usize {
        self.item_count += 1;
        if self.item_count > MOST_ITEMS {
            too_complex(format!(
                "have more than {MOST_ITEMS} tables, functions and subqueries, with its views and CTEs written out"
            ));
        }
        self.item_count
    }

    fn block(&mut self, query: Query, parent: Option<&Scope<'_>>, mut around: Around) -> Block {
        self.depth += 1;
        if self.depth > DEEPEST {
            too_complex(format!("nest views, CTEs and subqueries more than {DEEPEST} deep"));
        }
        check_level(query);
        let is_ordered_by_rows = |node: Expr| {
            matches!(node.node_kind(), NodeKind::Aggref { is_distinct_or_ordered: false, .. })
                && Aggregate::called_by(node).is_none()
        };
        around.minds_order = around.minds_order && !query.has_groups()
            || [Clause::Limit, Clause::Window, Clause::Distinct]
                .into_iter()
                .any(|it| query.has(it))
            || query.expressions().into_iter().flat_map(Expr::nodes).any(is_ordered_by_rows);
        let scope = Scope {
            query,
            bindings: RefCell::default(),
            parent,
            around,
            keys: RefCell::default(),
            aliases: RefCell::default(),
        };
        let (mut from, mut filter) = (Vec::new(), Vec::new());
        if let Some(operation) = query.set_operation() {
            let item = self.next_item();
            from.push(From::Item(item, self.set_operation(&operation, &scope)));
            // Its outputs are the Vars of its first arm.
            query
                .targets()
                .iter()
                .filter_map(|it| it.expr.column())
                .for_each(|(arm, _)| scope.bind(arm, Binding::Item(item)));
        }
        for node in query.join_trees() {
            let joined = self.from(node, &scope, Place::default(), &mut filter);
            joined.into_iter().for_each(|joined| joined.spread(&mut from, &mut filter));
        }
        filter.extend(self.conjuncts(query.where_clause(), &scope));
        let written = query.targets();
        let keys =
            written.iter().filter(|it| it.is_key).map(|it| (it.expr, self.expr(it.expr, &scope)));
        scope.keys.replace(keys.collect());
        let targets: Vec<Expr> =
            written.iter().map(|target| self.expr(target.expr, &scope)).collect();
        let grouping = query.has_groups().then(|| Grouping {
            keys: written
                .iter()
                .zip(&targets)
                .filter(|(it, _)| it.is_key)
                .map(|(_, &key)| key)
                .collect(),
            sets: query.grouping_sets().map(|sets| {
                sets.iter().map(|set| set.iter().map(|&at| targets[at]).collect()).collect()
            }),
            having: self.conjuncts(query.having(), &scope),
            aliases: scope.aliases.take(),
        });
        let output_count = written.iter().filter(|it| it.is_output).count();
        let mut block = Block { from, filter, targets, output_count, grouping, top: Some(query) };
        reshape::require_same_sets(query, &block);
        reshape::reduce_outer_joins(&mut block);
        reshape::merge_grouped_subquery(&self.tree, &mut block, around.minds_order);
        reshape::move_set_functions(&mut block, || self.next_item());
        reshape::group_distinct(&mut block, self.keeper);
        reshape::add_dependent_keys(&self.tree, &mut block, query.has_dependent_columns());
        reshape::require_own_aggregates(&self.tree, &block);
        self.depth -= 1;
        block
    }

    fn conjuncts(&mut self, condition: Option<Expr>, scope: &Scope<'_>) -> Vec<Expr> {
        condition.map(|it| self.expr(it, scope).conjuncts()).unwrap_or_default()
    }

    fn expr(&mut self, expr: Expr, scope: &Scope<'_>) -> Expr {
        checked(expr.rewrite(|node| {
            if let Some(&(_, key)) =
                scope.keys.borrow().iter().find(|(written, _)| written.same_as(node))
            {
                return Some(key);
            }
            if node.is_aggregate() && !scope.keys.borrow().is_empty() {
                let keys = scope.keys.take();
                return Some((self.expr(node, scope), scope.keys.replace(keys)).0);
            }
            if let Some(link) = node.sublink() {
                return Some(self.sublink(node, link, scope));
            }
            let NodeKind::Var { table, column } = node.node_kind() else { return None };
            let (inner, scope) = (scope, scope.up(node.levels_up()));
            if column <= 0 {
                check::refuse_row_reference();
            }
            if let Some(aliased) = scope.query.aliased(table, column) {
                return Some(self.expr(aliased.seen_from(node.levels_up()), inner));
            }
            let value = match &scope.bindings.borrow()[&table] {
                Binding::Item(item) => node.as_column(*item, column),
                Binding::Outputs(outputs) => outputs[column as usize - 1],
            };
            if !node.is_outer()
                || is_column(value)
                || !scope.keys.borrow().iter().any(|(_, key)| key.same_as(value))
            {
                return Some(value);
            }
            let item = self.next_item();
            scope.aliases.borrow_mut().push((item, value));
            Some(value.as_column(item, 1))
        }))
    }

    fn sublink(
        &mut self,
        node: Expr,
        SubLink { kind, test, query }: SubLink,
        scope: &Scope<'_>,
    ) -> Expr {
        let is_row = query.targets().iter().filter(|it| it.is_output).count() > 1;
        if is_row
            && test.is_some_and(|it| {
                it.conjuncts()
                    .into_iter()
                    .flat_map(Expr::functions)
                    .any(|it| !routine::is_builtin(it))
            })
        {
            check::no_implied_operator(
                "a rollup",
                Some(crate::pg::implied::Implied::RowComparison),
            );
        }
        let query = if kind == SubLinkKind::Exists { query.for_existence() } else { query };
        let block = self.block(
            query,
            Some(scope),
            Around { minds_order: kind == SubLinkKind::Value, ..scope.around },
        );
        let number = self.tree.add(block);
        node.with_subquery_number(test.map(|test| self.expr(test, scope)), number)
    }

    /// `None` for a subquery that has no FROM. The conditions of merged subqueries that belong further up go to `filter`.
    fn from(
        &mut self,
        node: JoinTree,
        scope: &Scope<'_>,
        place: Place,
        filter: &mut Vec<Expr>,
    ) -> Option<From> {
        let (kind, sides, on) = match node {
            JoinTree::Entry(index) => return self.entry(index, scope, place, filter),
            JoinTree::Join { kind, sides, on } => (kind, *sides, on),
        };
        let has_one_row = |side: &JoinTree| match side {
            JoinTree::Entry(index) => matches!(scope.query.entry(*index), RangeEntry::Subquery(it)
                if it.join_trees().is_empty() && it.where_clause().is_none() && !it.has_groups() && it.unusual_clause().is_none()),
            JoinTree::Join { .. } => false,
        };
        let is_always = on.is_none_or(|it| it.constant().flatten().is_some_and(|it| it.get()));
        let kind = if kind == JoinKind::Left && is_always && has_one_row(&sides[1]) {
            JoinKind::Inner
        } else {
            kind
        };
        let first_visible =
            if kind == JoinKind::Inner { place.first_visible } else { self.item_count + 1 };
        let (mut own, mut positions) =
            (Vec::new(), From::nulls(kind).into_iter().zip([place.needs_item, false]));
        let sides = sides.map(|side| {
            let (is_nulled, is_last_resort) = positions.next().expect("a join has two sides");
            let is_walled = if is_nulled { kind == JoinKind::Full } else { place.is_walled };
            let needs_item = kind != JoinKind::Inner || is_last_resort || is_walled;
            let place = Place {
                needs_item,
                is_nullable: place.is_nullable || is_nulled,
                is_walled,
                first_visible,
            };
            self.from(side, scope, place, if is_nulled { &mut own } else { filter })
        });
        own.extend(self.conjuncts(on, scope));
        match sides {
            [Some(left), Some(right)] => {
                Some(From::Join { kind, sides: Box::new([left, right]), on: own })
            }
            [left, right] => {
                filter.extend(own);
                left.or(right)
            }
        }
    }

    fn entry(
        &mut self,
        index: usize,
        scope: &Scope<'_>,
        place: Place,
        filter: &mut Vec<Expr>,
    ) -> Option<From> {
        let item = self.next_item();
        scope.bind(index, Binding::Item(item));
        let plain = |source| Some(From::Item(item, source));
        let block = match scope.query.entry(index) {
            RangeEntry::Relation { is_sampled: true, .. } => check::refuse_sampling(),
            RangeEntry::Relation { oid, is_only, .. } => {
                lock::relation(oid, Mode::AccessShare);
                if !is_expanded(oid) {
                    scope
                        .around
                        .view_owner
                        .into_iter()
                        .for_each(|owner| require_unfiltered(oid, owner));
                    return plain(Source::Table { oid, is_only });
                }
                self.view(oid, scope.around)
            }
            RangeEntry::Subquery(query) => self.block(query, Some(scope), scope.around),
            RangeEntry::Cte { name, levels_up } => {
                let home = scope.up(levels_up);
                let query = home.query.cte(&name).unwrap_or_else(|| {
                    refuse(
                        "a CTE that is recursive or changes data",
                        "Keep its rows in a table, and read that.",
                    )
                });
                self.block(query, Some(home), scope.around)
            }
            RangeEntry::Functions { calls, has_ordinality, width } => {
                let calls = calls
                    .into_iter()
                    .map(|it| FunctionCall { call: self.expr(it.call, scope), ..it });
                return plain(Source::Functions { calls: calls.collect(), has_ordinality, width });
            }
            RangeEntry::Values(rows) => {
                let rows =
                    rows.iter().map(|row| row.iter().map(|&it| self.expr(it, scope)).collect());
                let rows: Vec<Vec<Expr>> = rows.collect();
                return plain(reshape::as_functions(&rows).unwrap_or(Source::Values(rows)));
            }
            RangeEntry::Other => refuse(
                "XMLTABLE or JSON_TABLE",
                "Use a function in FROM, such as jsonb_to_recordset.",
            ),
        };
        if !self.can_merge(&block, place, scope.around) {
            return plain(Source::Subquery(self.tree.add(block)));
        }
        scope.bind(index, Binding::Outputs(block.outputs().to_vec()));
        filter.extend(block.filter);
        From::cross_join(block.from)
    }

    fn view(&mut self, view: Oid, around: Around) -> Block {
        let (query, owner) =
            Query::of_view(view).zip(relation::owner(view)).expect("the view is locked");
        let may_select = || {
            relation::may_select(view)
                || (1..=relation::column_count(view))
                    .any(|at| relation::may_select_column(view, at as i16))
        };
        if around.view_owner.is_none() && !may_select() {
            Error::MissingPrivilege {
                privilege: "SELECT",
                object: format!("view {}", relation::name(view)),
            }
            .raise();
        }
        check::depth(query.depth());
        self.block(
            query,
            None,
            Around {
                view_owner: (!relation::is_security_invoker(view)).then_some(owner),
                ..around
            },
        )
    }

    fn can_merge(&self, block: &Block, place: Place, around: Around) -> bool {
        let own = numbers(&block.from);
        let goes_with_its_row = |&output: &Expr| {
            let items = self.tree.items(output);
            output.is_strict() && !items.is_empty() && items.iter().all(|item| own.contains(item))
        };
        let is_visible =
            |column: &Expr| column.column().is_some_and(|(item, _)| item >= place.first_visible);
        block.is_simple()
            && !(around.minds_order && block.top.is_some_and(|top| !top.order_by().is_empty()))
            && !(place.needs_item && block.from.is_empty())
            && (!place.is_walled || block.filter.is_empty())
            && (!place.is_nullable || block.outputs().iter().all(goes_with_its_row))
            && self.tree.outer_columns(block).iter().all(is_visible)
    }

    fn set_operation(&mut self, operation: &SetTree, scope: &Scope<'_>) -> Source {
        let SetTree::Operation { keyword, columns, .. } = operation else {
            panic!("an arm is no operation")
        };
        // A chain of one operation is one list, where that resolves the same types.
        let (mut first, mut rest) = (operation, Vec::new());
        while let SetTree::Operation { keyword: own, sides, columns: types } = first
            && own == keyword
            && types.iter().zip(columns).all(|(one, other)| one.type_oid() == other.type_oid())
        {
            first = &sides[0];
            rest.push(&sides[1]);
        }
        let mut arms = Vec::new();
        for arm in std::iter::once(first).chain(rest.into_iter().rev()) {
            let item = self.next_item();
            let block = match arm {
                SetTree::Arm(index) => {
                    let RangeEntry::Subquery(query) = scope.query.entry(*index) else {
                        panic!("an arm is a subquery")
                    };
                    self.block(query, Some(scope), scope.around)
                }
                SetTree::Operation { columns, .. } => Block {
                    from: vec![From::Item(item, self.set_operation(arm, scope))],
                    filter: Vec::new(),
                    targets: columns
                        .iter()
                        .zip(1..)
                        .map(|(column, at)| column.as_column(item, at))
                        .collect(),
                    output_count: columns.len(),
                    grouping: None,
                    top: None,
                },
            };
            arms.push(self.tree.add(block));
        }
        let stored = |&arm: &usize| {
            let block = &self.tree.subqueries[arm].block;
            let cast = |(&output, column): (&Expr, &Expr)| {
                let output = match output.type_oid() == column.type_oid() {
                    true => output,
                    false => Expr::template(
                        &format!("$1::{}", types::spelling(column.type_oid())),
                        &[output],
                    )
                    .with_collations(),
                };
                Some(output)
                    .filter(|it| tree::is_stored(*it) && it.collation() == column.collation())
            };
            let is_unordered =
                !scope.around.minds_order || block.top.is_none_or(|top| top.order_by().is_empty());
            let is_fit = *keyword == "UNION ALL"
                && block.is_simple()
                && is_unordered
                && self.tree.subqueries[arm].outer_columns.is_empty();
            let input = is_fit.then(|| inputs::split(&self.tree, block).into_whole())??;
            Some(tree::Arm {
                input,
                outputs: block.outputs().iter().zip(columns).map(cast).collect::<Option<_>>()?,
            })
        };
        Source::SetOperation { keyword, stored: arms.iter().map(stored).collect(), arms }
    }
}

/// Refuses what no block may have.
fn check_level(query: Query) {
    if query.has(Clause::RowLocking) {
        refuse("FOR UPDATE or FOR SHARE", "Remove the locking clause.");
    }
    if !marker::split(query).0.is_empty() {
        refuse("strata_internal.needs", "Remove it.");
    }
    check::no_implied_operator("a rollup", query.implied_operator());
    let counts = || query.counts().into_iter().flat_map(Expr::nodes);
    if counts().any(|node| is_column(node) || node.sublink().is_some()) {
        refuse(
            "a subquery or a column in LIMIT, OFFSET or the frame of a window",
            "Give a constant.",
        );
    }
    for node in query.expressions().into_iter().flat_map(Expr::nodes).chain(counts()) {
        if node.is_aggregate() && node.is_outer() {
            refuse(
                "an aggregate of one query inside another",
                "Aggregate in a subquery in FROM, and use its output.",
            );
        }
        if let Some(function) = node.functions().into_iter().find(|&it| routine::is_volatile(it)) {
            stability::not_immutable(function, false).raise();
        }
    }
}

/// A view gives its readers the rows that its owner's policies let through, and a rollup those that each reader's do.
pub fn require_unfiltered(table: Oid, view_owner: Oid) {
    if relation::has_row_security(table)
        && role::with_identity(view_owner, || policy::applies(table))
    {
        refuse(
            format!(
                "a view to whose owner the row-level security of \"{}\" applies",
                relation::name(table)
            ),
            "Set security_invoker on the view, or read the table.",
        );
    }
}
