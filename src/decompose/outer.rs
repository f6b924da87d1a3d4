//! Prints the outer query: each block, with inner rollups in place of its inputs.
//!
//! An input is grouped by all that the rest of its block needs. If those are the block's own groups, the inner rollup has the
//! *final* values. Otherwise one input has *states*, which the block merges, and each other repeats a group for each of its rows.

use super::inputs::{self, Split};
use super::keys::{Keys, is_null_with_its_row};
use super::summary::Summary;
use super::tree::{
    self, Block, From, Source, Speller, Tree, clause, has_subquery, is_immutable, is_stored,
    numbers, push_new,
};
use super::{Keeper, MOST_INNER_ROLLUPS, Outer, too_complex};
use crate::aggregates::Aggregate;
use crate::analyze::check::{self, refuse};
use crate::analyze::{Obstacle, from_states, is_row_count, stability};
use crate::catalog;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Clause, Query};
use crate::pg::sublink::SubLinkKind;
use crate::pg::{relation, routine};
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use strata_core::sql::{Ident, list};

pub struct Printer<'a> {
    tree: &'a Tree,
    keeper: &'a dyn Keeper,
    /// The text of each column of an input that is a key.
    columns: RefCell<HashMap<(usize, i16), String>>,
    subqueries: RefCell<HashMap<usize, Printed>>,
    rollups: RefCell<HashMap<String, Ident>>,
    costs: RefCell<BTreeSet<String>>,
}

#[derive(Clone)]
struct Printed {
    text: String,
    /// Whether it reads groups somewhere, and not only copies of rows.
    summarizes: bool,
}

/// How a block gets its aggregates.
enum Mode {
    Final,
    /// The input that has states, and the aggregates that follow from them.
    States(usize, Vec<Merged>),
    Rows,
}

struct Merged {
    aggregate: Expr,
    recipe: Expr,
    /// Its FILTER, if that is applied to the stored groups.
    filter: Option<Expr>,
}

fn aggregates_in(exprs: &[Expr]) -> Vec<Expr> {
    let mut found = Vec::new();
    for node in exprs
        .iter()
        .flat_map(|it| it.nodes_down_to(Expr::is_aggregate))
        .filter(|it| it.is_aggregate())
    {
        push_new(&mut found, node);
    }
    found
}

fn ignores_duplicates(aggregate: Expr) -> bool {
    aggregate.is_distinct()
        || Aggregate::called_by(aggregate).is_some_and(|it| it.family.ignores_duplicates)
}

impl<'a> Printer<'a> {
    pub fn new(tree: &'a Tree, keeper: &'a dyn Keeper) -> Self {
        let (columns, subqueries, rollups, costs) = Default::default();
        Self { tree, keeper, columns, subqueries, rollups, costs }
    }

    /// The block as one query that the engine can keep, if it is one.
    pub fn as_one_rollup(&self, block: &Block) -> Option<String> {
        let grouping =
            block.grouping.as_ref().filter(|it| it.sets.is_none() && !block.has_top())?;
        let input =
            inputs::split(self.tree, block).into_whole().filter(|it| it.bounds.is_empty())?;
        let (keys, outputs, having) =
            (grouping.keys.clone(), block.outputs().to_vec(), grouping.having.clone());
        let is_stored_part = |node: Expr| {
            (node.is_aggregate() || keys.iter().any(|key| key.same_as(node))) && is_stored(node)
        };
        let is_fit = |node: Expr| {
            is_stored_part(node) || node.sublink().is_none() && stability::fault(node).is_none()
        };
        let results = || outputs.iter().chain(&having).chain(&keys);
        if !results().flat_map(|it| it.nodes_down_to(is_stored_part)).all(is_fit)
            || keys.is_empty() && aggregates_in(&[&outputs[..], &having].concat()).is_empty()
        {
            return None;
        }
        match &(Summary { input, keys, outputs, having }).arms()[..] {
            [only] if only.input.bounds.is_empty() => Some(only.text(Vec::new())),
            _ => None,
        }
    }

    pub fn finish(self, block: &Block) -> Outer {
        let Printed { text, summarizes } = self.block(block, true);
        if self.rollups.borrow().is_empty() {
            crate::error::Error::unsupported("a rollup must read a table", "Name it in FROM.")
                .raise();
        }
        if !summarizes {
            check::refuse_plain_rows();
        }
        Outer { text, costs: self.costs.take().into_iter().collect() }
    }

    fn keep(&self, query: &str) -> Ident {
        let known = self.rollups.borrow().get(query).cloned();
        known.unwrap_or_else(|| {
            if self.rollups.borrow().len() == MOST_INNER_ROLLUPS {
                too_complex(format!("need more than {MOST_INNER_ROLLUPS} inner rollups"));
            }
            let name = self.keeper.rollup(Query::of(query, None));
            self.rollups.borrow_mut().insert(query.to_owned(), name.clone());
            name
        })
    }

    fn subquery(&self, number: usize, counts_rows: bool) -> Printed {
        let known = self.subqueries.borrow().get(&number).cloned();
        known.unwrap_or_else(|| {
            let printed = self.block(&self.tree.subqueries[number].block, counts_rows);
            self.subqueries.borrow_mut().insert(number, printed.clone());
            printed
        })
    }

    /// Without `counts_rows`, it does not matter how often the block gives each row.
    fn block(&self, block: &Block, counts_rows: bool) -> Printed {
        let split = inputs::split(self.tree, block);
        let (mut keys, aggregates) =
            (Keys::new(self.tree, &split.inputs), aggregates_in(&block.results()));
        let has_whole_keys =
            block.keys().iter().filter(|&&key| !keys.add_group_key(key)).count() == 0;
        let key_count = keys.all.concat().len();
        let joins = split.from.iter().flat_map(|from| self.tree.expressions(from));
        joins.chain(split.filter.iter().copied()).for_each(|it| keys.add_used_by(it, true));
        let is_final = has_whole_keys
            && keys.all.concat().len() == key_count
            && self.can_be_final(block, &split, &keys, &aggregates);
        let (mode, obstacle) =
            if is_final { (Mode::Final, None) } else { self.states(&split, &aggregates) };
        let from_keys: Vec<Expr> = match &mode {
            Mode::Final => Vec::new(),
            Mode::States(_, merged) => aggregates
                .iter()
                .copied()
                .filter(|it| !merged.iter().any(|own| own.aggregate.same_as(*it)))
                .collect(),
            Mode::Rows => aggregates.clone(),
        };
        if let Mode::States(_, merged) = &mode {
            merged.iter().filter_map(|it| it.filter).for_each(|it| keys.add_used_by(it, true));
        }
        for &aggregate in &from_keys {
            aggregate.children().into_iter().for_each(|it| keys.add_used_by(it, !is_stored(it)));
        }
        if block.grouping.is_none() {
            block.targets.iter().for_each(|&it| keys.add_used_by(it, has_subquery(it)));
        }
        let repeats = match block.grouping {
            Some(_) => !aggregates.iter().copied().all(ignores_duplicates),
            None => counts_rows || block.has(Clause::Window) || block.has(Clause::Limit),
        };
        let mut level = Level {
            printer: self,
            keys: Vec::new(),
            values: Vec::new(),
            states: Vec::new(),
            inputs: Vec::new(),
            summarizes: Cell::new(false),
        };
        for (at, (input, keys)) in split.inputs.iter().zip(&keys.all).enumerate() {
            let summary = Summary {
                input: input.clone(),
                keys: keys.clone(),
                outputs: keys.clone(),
                having: Vec::new(),
            };
            level.add_input(summary, &mode, at, &aggregates, repeats);
        }
        let has_states = |at: usize| matches!(mode, Mode::States(home, _) if home == at);
        let grouped = keys.added.iter().filter(|&&(at, _)| !repeats || is_final || has_states(at));
        self.costs
            .borrow_mut()
            .extend(grouped.map(|(_, column)| format!("each value of {column}")));
        if let Mode::States(at, merged) = &mode {
            level.values = merged
                .iter()
                .map(|it| (it.aggregate, level.merge(it, split.inputs[*at].is_nullable)))
                .collect();
        }
        for &(item, key) in block.aliases() {
            let column =
                level.keys.iter().find(|(it, _)| it.same_as(key)).map(|(_, text)| text.clone());
            let column = column.unwrap_or_else(|| {
                refuse("this key inside a subquery", "Group in a subquery, and use its outputs.")
            });
            self.columns.borrow_mut().insert((item, 1), column);
        }
        let text = level.text(block, &split, is_final);
        let goes_through_rows = from_keys
            .iter()
            .find(|&&it| !ignores_duplicates(it) && !level.has_groups_in(&split, it));
        let has_input = !split.inputs.is_empty();
        if let Some(&aggregate) = goes_through_rows.filter(|_| has_input) {
            refuse_aggregate(aggregate, obstacle);
        }
        let summarizes = level.summarizes.get() || has_input && block.grouping.is_some();
        let reads_rollups =
            has_input || split.from.iter().flat_map(From::items).any(|it| self.reads_tables(it.1));
        if !summarizes && reads_rollups && (block.grouping.is_some() || block.has_top()) {
            refuse_rows(block);
        }
        Printed { text, summarizes }
    }

    fn reads_tables(&self, source: &Source) -> bool {
        let of_block = |&number: &usize| {
            self.tree.subqueries[number]
                .block
                .from
                .iter()
                .flat_map(From::items)
                .any(|it| self.reads_tables(it.1))
        };
        match source {
            Source::Table { .. } | Source::Input(_) => true,
            Source::Subquery(number) => of_block(number),
            Source::SetOperation { arms, .. } => arms.iter().any(of_block),
            Source::Functions { .. } | Source::Values(_) => false,
        }
    }

    /// Whether each group of the block is one row of one inner rollup, given that they have the same keys.
    fn can_be_final(
        &self,
        block: &Block,
        split: &Split,
        keys: &Keys<'_>,
        aggregates: &[Expr],
    ) -> bool {
        let (Some(grouping), [From::Item(_, Source::Input(_))]) =
            (&block.grouping, &split.from[..])
        else {
            return false;
        };
        let summary = || Summary {
            input: split.inputs[0].clone(),
            keys: keys.all[0].clone(),
            outputs: Vec::new(),
            having: Vec::new(),
        };
        grouping.sets.is_none()
            && !block.results().into_iter().flat_map(Expr::nodes).any(Expr::is_grouping_call)
            && (!grouping.keys.is_empty() || split.filter.is_empty())
            && aggregates.iter().all(|&it| keys.home(it).is_some())
            && matches!(&summary().arms()[..], [only] if only.has_own_bucket())
    }

    /// Finds an input whose states give all the aggregates that count rows, or else says why the first of those has none.
    fn states(&self, split: &Split, aggregates: &[Expr]) -> (Mode, Option<Obstacle>) {
        let recipe = |at: usize, aggregate: Expr| {
            let (input, NodeKind::Aggref { filter, arguments, .. }) =
                (&split.inputs[at], aggregate.node_kind())
            else {
                return None;
            };
            let is_own = |expr: Expr| input.has_all(&self.tree.items(expr)) && is_stored(expr);
            let filter = filter.filter(|&it| input.is_nullable || !is_own(it));
            let stored = if filter.is_some() { aggregate.without_filter() } else { aggregate };
            // A row of NULLs has no state, so the aggregate must skip it. `count(*)` is put right when it is merged.
            let skips_nulls = match arguments[..] {
                [] => true,
                [first, ref rest @ ..] => {
                    is_null_with_its_row(first)
                        && rest.iter().all(|it| it.constant().is_some())
                        && Aggregate::called_by(aggregate).is_some_and(|it| {
                            routine::is_builtin(it.function)
                                || ["uniq", "uniq_exact", "quantile", "histogram", "top_k"]
                                    .contains(&it.family.name)
                        })
                }
            };
            // Merging an input's groups would merge different series.
            let is_series = Aggregate::called_by(aggregate).is_some_and(|it| it.family.is_series());
            (is_own(stored) && !is_series && (!input.is_nullable || skips_nulls)).then(|| {
                from_states(stored, catalog::extension_schema).map(|recipe| Merged {
                    aggregate,
                    recipe,
                    filter,
                })
            })
        };
        let (mut best, mut most, mut obstacle) = (Mode::Rows, 0, None);
        // Of several that would do, the one with the most rows gains the most.
        let mut order = Vec::from_iter(0..split.inputs.len());
        order.sort_by_key(|&at| {
            Reverse((
                split.inputs[at].tables().map(|it| relation::row_estimate(it) as i64).max(),
                split.inputs[at].is_nullable,
            ))
        });
        for at in order {
            let (mut merged, mut is_complete) = (Vec::new(), true);
            for &aggregate in aggregates {
                match recipe(at, aggregate) {
                    Some(Ok(found)) => merged.push(found),
                    _ if ignores_duplicates(aggregate) => {}
                    failed => {
                        (is_complete, obstacle) = (false, obstacle.or(failed.and_then(Result::err)))
                    }
                }
            }
            if is_complete && merged.len() > most {
                (most, best) = (merged.len(), Mode::States(at, merged));
            }
        }
        (best, obstacle)
    }
}

fn refuse_aggregate(aggregate: Expr, obstacle: Option<Obstacle>) -> ! {
    if let Some(Obstacle { what, instead }) = obstacle {
        refuse(
            format!(
                "{what} where groups have to be merged, as for grouping sets, UNION ALL, a moving window or a subquery"
            ),
            instead,
        );
    }
    let NodeKind::Aggref { function, .. } = aggregate.node_kind() else {
        panic!("it is an aggregate")
    };
    refuse(
        format!("this {}, as each read would go through all its rows", routine::name(function)),
        "Aggregate each table in a subquery of its own, and combine those. Keep now() and subqueries out of an aggregate's arguments. \
         Give each arm of a UNION ALL a table, and the same collations.",
    )
}

fn refuse_rows(block: &Block) -> ! {
    let (construct, instead) = match () {
        _ if block.has(Clause::Window) => (
            "a window function over rows that are not aggregated",
            "Use it above a GROUP BY. For the latest row of each key, use DISTINCT ON.",
        ),
        _ if block.has(Clause::Limit) => (
            "LIMIT or OFFSET on rows that are not aggregated",
            "Use it above a GROUP BY. For the latest row of each key, use DISTINCT ON.",
        ),
        _ => (
            "this subquery in FROM, as each read would go through all its rows",
            "Aggregate inside it. If it has ORDER BY, move that into the aggregate.",
        ),
    };
    refuse(construct, instead)
}

/// Prints one block.
struct Level<'a> {
    printer: &'a Printer<'a>,
    /// The texts of its inputs' keys, of the aggregates that they give, and of the states behind those.
    keys: Vec<(Expr, String)>,
    values: Vec<(Expr, String)>,
    states: Vec<(Expr, String)>,
    /// What stands in FROM for each input.
    inputs: Vec<String>,
    summarizes: Cell<bool>,
}

/// The text of a node that is read from a column. That loses the force of a COLLATE inside it, which is therefore repeated.
fn text_among(known: &[(Expr, String)], node: Expr) -> Option<String> {
    let (_, text) = known.iter().find(|(it, _)| it.same_as(node))?;
    let is_forced =
        node.nodes().into_iter().any(|it| it.is_collate() && it.collation() == node.collation());
    Some(if is_forced { format!("({text}{})", node.collate_clause()) } else { text.clone() })
}

impl Level<'_> {
    fn add_input(
        &mut self,
        mut summary: Summary,
        mode: &Mode,
        position: usize,
        aggregates: &[Expr],
        repeats: bool,
    ) {
        let alias = format!("q{}", numbers(&summary.input.from)[0]);
        let column = |at: usize| format!("{alias}.{}", Ident::output(at));
        for (at, &key) in summary.keys.iter().enumerate() {
            self.keys.push((key, column(at)));
            self.printer
                .columns
                .borrow_mut()
                .extend(key.column().filter(|_| tree::is_column(key)).map(|it| (it, column(at))));
        }
        let tables = Vec::from_iter(summary.input.tables());
        let count = Ident::output(push_new(&mut summary.outputs, Expr::template("count(*)", &[])));
        let mut has_states = false;
        match mode {
            Mode::Final => self.values.extend(
                aggregates.iter().map(|&it| (it, column(push_new(&mut summary.outputs, it)))),
            ),
            Mode::States(home, merged) if *home == position => {
                has_states = true;
                for state in merged.iter().flat_map(|it| aggregates_in(&[it.recipe])) {
                    self.states.push((state, column(push_new(&mut summary.outputs, state))));
                }
            }
            _ => {}
        }
        let (is_final, is_total) = (matches!(mode, Mode::Final), summary.keys.is_empty());
        let reads = summary
            .arms()
            .into_iter()
            .flat_map(|arm| arm.reads(|query| self.printer.keep(query), |limit| self.expr(limit)));
        let groups = Vec::from_iter(reads).join(" UNION ALL ");
        let rows = match () {
            _ if is_final => groups,
            _ if repeats && !has_states => {
                let rows = tables
                    .into_iter()
                    .map(|table| format!("each row of {}", relation::name(table)));
                self.printer.costs.borrow_mut().extend(rows);
                format!(
                    "SELECT groups.* FROM ({groups}) AS groups, strata_internal.series(1, groups.{count})"
                )
            }
            // With no keys, it has a row even where it counts nothing.
            _ if is_total => format!("SELECT * FROM ({groups}) AS groups WHERE {count} > 0"),
            _ => groups,
        };
        self.inputs.push(format!("({rows}) AS {alias}"));
    }

    /// The text that merges the states of an aggregate.
    fn merge(&self, &Merged { recipe, filter, .. }: &Merged, is_nullable: bool) -> String {
        let filter =
            filter.map(|it| format!(" FILTER (WHERE {})", self.expr(it))).unwrap_or_default();
        let merged = recipe.text(&|state| {
            let (family, mut column) =
                (Aggregate::called_by(state)?, text_among(&self.states, state)?);
            if is_nullable && is_row_count(state) {
                column = format!("coalesce({column}, 1)");
            }
            let text = family.merger(state.type_oid()).of(column) + &filter;
            Some(if family.is_builtin("count") { format!("coalesce({text}, 0)") } else { text })
        });
        format!("({merged})")
    }

    /// Whether an aggregate is over the groups of a subquery in FROM, which the inputs only join.
    fn has_groups_in(&self, split: &Split, aggregate: Expr) -> bool {
        let items = self.printer.tree.items(aggregate);
        let summarizes = |number: &usize| {
            self.printer.subqueries.borrow().get(number).is_some_and(|it| it.summarizes)
        };
        split.from.iter().flat_map(From::items).any(|(item, source, _)| {
            (items.is_empty() || items.contains(&item))
                && match source {
                    Source::Subquery(number) => summarizes(number),
                    Source::SetOperation { keyword, arms, .. } => {
                        !keyword.ends_with("ALL") || arms.iter().any(summarizes)
                    }
                    _ => false,
                }
        })
    }

    fn subquery(&self, number: usize, counts_rows: bool) -> String {
        let Printed { text, summarizes } = self.printer.subquery(number, counts_rows);
        self.summarizes.set(self.summarizes.get() || summarizes);
        text
    }

    /// Names a node of an expression of joined rows.
    fn of_rows(&self, node: Expr) -> Option<String> {
        if let Some(link) = node.sublink() {
            let number = node.children().into_iter().find_map(Expr::subquery_number)?;
            self.subquery(number, link.kind == SubLinkKind::Value);
            return None;
        }
        if let Some(number) = node.subquery_number() {
            return Some(
                self.subquery(number, true)
                    .strip_prefix("SELECT")
                    .expect("a block is a SELECT")
                    .to_owned(),
            );
        }
        text_among(&self.keys, node).filter(|_| node.columns().next().is_some()).or_else(|| {
            let NodeKind::Var { table, column } = node.node_kind() else { return None };
            let of_input = self.printer.columns.borrow().get(&(table, column)).cloned();
            Some(
                of_input
                    .unwrap_or_else(|| format!("q{table}.{}", Ident::output(column as usize - 1))),
            )
        })
    }

    /// Names a node of an expression of groups.
    fn of_groups(&self, node: Expr, keys: &[Expr]) -> Option<String> {
        if node.is_aggregate() {
            return Some(text_among(&self.values, node).unwrap_or_else(|| self.expr(node)));
        }
        if keys.iter().any(|key| key.same_as(node)) {
            return Some(format!("({})", self.key(node)));
        }
        (tree::is_column(node) || node.sublink().is_some() || node.subquery_number().is_some())
            .then(|| self.of_rows(node))?
    }

    fn text(&self, block: &Block, split: &Split, is_final: bool) -> String {
        let from = list(split.from.iter().map(|from| from.text(self)));
        let name = |node: Expr| {
            if block.grouping.is_some() {
                self.of_groups(node, block.keys())
            } else {
                self.of_rows(node)
            }
        };
        let mut filter = Vec::from_iter(split.filter.iter().map(|&it| self.expr(it)));
        let mut groups = String::new();
        if let Some(grouping) = &block.grouping {
            let having = grouping.having.iter().map(|it| it.text(&name));
            let keys = |keys: &[Expr]| list(keys.iter().map(|&key| self.key(key)));
            if is_final {
                filter.extend(having);
            } else {
                let keys = match &grouping.sets {
                    Some(sets) => format!(
                        "GROUPING SETS ({})",
                        list(sets.iter().map(|set| format!("({})", keys(set))))
                    ),
                    None if grouping.keys.is_empty() => "()".into(),
                    None => keys(&grouping.keys),
                };
                groups = format!(" GROUP BY {keys}{}", clause("HAVING", having.collect()));
            }
        }
        let middle = format!(
            "{}{from}{}{groups}",
            if from.is_empty() { "" } else { "FROM " },
            clause("WHERE", filter)
        );
        match block.top {
            Some(top) => top.text_with(&block.targets, &name, &middle),
            None => {
                let output = |(at, target): (usize, &Expr)| {
                    format!("{} AS {}", target.text(&name), Ident::output(at))
                };
                format!("SELECT {} {middle}", list(block.targets.iter().enumerate().map(output)))
            }
        }
    }
}

impl Speller for Level<'_> {
    fn expr(&self, expr: Expr) -> String {
        expr.text(&|node| self.of_rows(node))
    }

    fn key(&self, key: Expr) -> String {
        text_among(&self.keys, key).unwrap_or_else(|| tree::key_text(key, self.expr(key)))
    }

    fn item(&self, number: usize, source: &Source) -> String {
        let alias = format!("q{number}");
        match source {
            Source::Input(at) => self.inputs[*at].clone(),
            Source::Subquery(number) => {
                format!("LATERAL ({}) AS {alias}", self.subquery(*number, true))
            }
            Source::SetOperation { keyword, arms, .. } => {
                let counts_rows = keyword.ends_with("ALL");
                let arms = arms.iter().map(|&arm| format!("({})", self.subquery(arm, counts_rows)));
                let text = Vec::from_iter(arms).join(&format!(" {keyword} "));
                self.summarizes.set(self.summarizes.get() || !counts_rows);
                format!("LATERAL ({text}) AS {alias}")
            }
            Source::Values(rows) => {
                let row =
                    |row: &Vec<Expr>| format!("({})", list(row.iter().map(|&it| self.expr(it))));
                format!(
                    "LATERAL (VALUES {}) AS {alias} ({})",
                    list(rows.iter().map(row)),
                    Ident::outputs(rows[0].len())
                )
            }
            Source::Functions { calls, .. } => {
                // A user's function that is not immutable may read any table, and would do so at each read.
                let called = calls
                    .iter()
                    .filter(|it| !is_immutable(it.call))
                    .flat_map(|it| it.call.functions());
                if let Some(function) = called
                    .into_iter()
                    .find(|&it| !routine::is_builtin(it) && !routine::is_immutable(it))
                {
                    stability::not_immutable(function, false).raise();
                }
                self.plain_item(source, &alias).expect("functions are a plain item")
            }
            Source::Table { .. } => panic!("each table is in an input"),
        }
    }
}
