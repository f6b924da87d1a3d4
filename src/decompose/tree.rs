//! A query as blocks over numbered items.
//!
//! Each item of any FROM has a number of its own, and that is the table of its Vars at any depth. So a subquery is
//! correlated where it mentions an item that is not its own, and moving an expression changes nothing in it.

use super::inputs::Input;
use crate::analyze::stability;
use crate::pg::clauses::{FunctionCall, JoinKind};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Clause, Query};
use crate::pg::{Oid, relation, types};
use std::rc::Rc;
use strata_core::sql::{Ident, list};

#[derive(Default)]
pub struct Tree {
    /// The blocks that are subqueries, by their numbers.
    pub subqueries: Vec<Subquery>,
}

pub struct Subquery {
    pub block: Block,
    /// The columns that it takes from the blocks around it.
    pub outer_columns: Vec<Expr>,
}

/// One SELECT.
#[derive(Clone)]
pub struct Block {
    /// No inner join is at the top of it: its sides stand here, and its conditions in `filter`.
    pub from: Vec<From>,
    pub filter: Vec<Expr>,
    /// The outputs, and then what only other clauses mention.
    pub targets: Vec<Expr>,
    pub output_count: usize,
    pub grouping: Option<Grouping>,
    /// The query whose DISTINCT, windows, ORDER BY and LIMIT apply to the targets.
    pub top: Option<Query>,
}

#[derive(Clone, Default)]
pub struct Grouping {
    pub keys: Vec<Expr>,
    pub sets: Option<Vec<Vec<Expr>>>,
    pub having: Vec<Expr>,
    /// Items of one column, which stand for keys in the subqueries of its results. Those may use a key, and not its columns.
    pub aliases: Vec<(usize, Expr)>,
}

#[derive(Clone)]
pub enum From {
    Item(usize, Source),
    Join { kind: JoinKind, sides: Box<[From; 2]>, on: Vec<Expr> },
}

#[derive(Clone)]
pub enum Source {
    Table {
        oid: Oid,
        is_only: bool,
    },
    Functions {
        calls: Vec<FunctionCall>,
        has_ordinality: bool,
        width: usize,
    },
    Values(Vec<Vec<Expr>>),
    Subquery(usize),
    /// `stored` is there for a UNION ALL whose arms can each be stored.
    SetOperation {
        keyword: &'static str,
        arms: Vec<usize>,
        stored: Option<Rc<[Arm]>>,
    },
    /// In place of the items of one of the block's inputs.
    Input(usize),
}

/// An arm of a UNION ALL that only projects one input.
pub struct Arm {
    pub input: Input,
    pub outputs: Vec<Expr>,
}

pub fn is_column(node: Expr) -> bool {
    matches!(node.node_kind(), NodeKind::Var { .. })
}

pub fn has_subquery(expr: Expr) -> bool {
    expr.nodes().into_iter().any(|node| node.sublink().is_some())
}

pub fn is_immutable(expr: Expr) -> bool {
    expr.nodes()
        .into_iter()
        .all(|node| node.sublink().is_none() && stability::fault(node).is_none())
}

/// Whether an expression of rows is for the engine to compute, as it has no subquery and no value like `now()`.
/// The engine refuses it if it is not immutable for another reason.
pub fn is_stored(expr: Expr) -> bool {
    let moves = |node: Expr| {
        !node.is_aggregate() && stability::fault(node).is_some() && node.columns().next().is_none()
    };
    !expr.nodes().into_iter().any(|node| node.sublink().is_some() || moves(node))
}

pub fn push_new(all: &mut Vec<Expr>, one: Expr) -> usize {
    all.iter().position(|known| known.same_as(one)).unwrap_or_else(|| {
        all.push(one);
        all.len() - 1
    })
}

/// Replaces the columns of an item with `outputs`.
pub fn bound(expr: Expr, item: usize, outputs: &[Expr]) -> Expr {
    super::import::checked(expr.rewrite(|node| match node.node_kind() {
        NodeKind::Var { table, column } if table == item => Some(outputs[column as usize - 1]),
        _ => None,
    }))
}

impl Tree {
    /// The columns that an expression mentions, also in its subqueries.
    pub fn columns(&self, expr: Expr) -> Vec<Expr> {
        let of_node = |node: Expr| match node.subquery_number() {
            Some(number) => self.subqueries[number].outer_columns.clone(),
            None => Vec::from_iter(is_column(node).then_some(node)),
        };
        expr.nodes().into_iter().flat_map(of_node).collect()
    }

    /// The items that an expression mentions.
    pub fn items(&self, expr: Expr) -> Vec<usize> {
        self.columns(expr).into_iter().filter_map(|it| Some(it.column()?.0)).collect()
    }

    /// The expressions in a part of FROM, and the columns that its subqueries take from outside.
    pub fn expressions(&self, from: &From) -> Vec<Expr> {
        let outer = |&number: &usize| self.subqueries[number].outer_columns.clone();
        match from {
            From::Join { sides, on, .. } => sides
                .iter()
                .flat_map(|side| self.expressions(side))
                .chain(on.iter().copied())
                .collect(),
            From::Item(_, Source::Functions { calls, .. }) => {
                calls.iter().map(|it| it.call).collect()
            }
            From::Item(_, Source::Values(rows)) => rows.concat(),
            From::Item(_, Source::Subquery(number)) => outer(number),
            From::Item(_, Source::SetOperation { arms, .. }) => {
                arms.iter().flat_map(outer).collect()
            }
            From::Item(_, Source::Table { .. } | Source::Input(_)) => Vec::new(),
        }
    }

    pub fn outer_columns(&self, block: &Block) -> Vec<Expr> {
        let (own, mut found) = (block.own_items(), Vec::new());
        let of_from = block.from.iter().flat_map(|from| self.expressions(from));
        let all = of_from
            .chain(block.filter.iter().copied())
            .chain(block.keys().iter().copied())
            .chain(block.results());
        for column in all.flat_map(|expr| self.columns(expr)) {
            if column.column().is_some_and(|(item, _)| !own.contains(&item)) {
                push_new(&mut found, column);
            }
        }
        found
    }

    /// Returns the block's number.
    pub fn add(&mut self, block: Block) -> usize {
        self.subqueries.push(Subquery { outer_columns: self.outer_columns(&block), block });
        self.subqueries.len() - 1
    }
}

impl Block {
    pub fn outputs(&self) -> &[Expr] {
        &self.targets[..self.output_count]
    }

    pub fn keys(&self) -> &[Expr] {
        self.grouping.as_ref().map_or(&[], |grouping| &grouping.keys)
    }

    pub fn aliases(&self) -> &[(usize, Expr)] {
        self.grouping.as_ref().map_or(&[], |grouping| &grouping.aliases)
    }

    pub fn own_items(&self) -> Vec<usize> {
        numbers(&self.from).into_iter().chain(self.aliases().iter().map(|it| it.0)).collect()
    }

    /// The targets and HAVING.
    pub fn results(&self) -> Vec<Expr> {
        self.targets.iter().chain(self.grouping.iter().flat_map(|it| &it.having)).copied().collect()
    }

    pub fn has(&self, clause: Clause) -> bool {
        self.top.is_some_and(|top| top.has(clause))
    }

    /// Whether its rows are other than one for each joined row or group, whatever their order.
    pub fn has_top(&self) -> bool {
        [Clause::Distinct, Clause::Window, Clause::Limit].into_iter().any(|clause| self.has(clause))
            || self.targets.iter().flat_map(|target| target.nodes()).any(Expr::returns_set)
    }

    /// Whether it only joins, filters and projects.
    pub fn is_simple(&self) -> bool {
        self.grouping.is_none() && !self.has_top()
    }
}

/// The numbers of the items in some parts of FROM.
pub fn numbers(from: &[From]) -> Vec<usize> {
    from.iter().flat_map(From::items).map(|(number, ..)| number).collect()
}

impl From {
    /// Whether an outer join of this kind can null each of its sides.
    pub fn nulls(kind: JoinKind) -> [bool; 2] {
        [JoinKind::Right, JoinKind::Left].map(|one| kind == one || kind == JoinKind::Full)
    }

    /// Its items, each with whether an outer join in it can null that.
    pub fn items(&self) -> Vec<(usize, &Source, bool)> {
        match self {
            Self::Item(number, source) => vec![(*number, source, false)],
            Self::Join { kind, sides, .. } => (sides.iter().zip(Self::nulls(*kind)))
                .flat_map(|(side, is_nulled)| {
                    side.items().into_iter().map(move |(number, source, is_nullable)| {
                        (number, source, is_nullable || is_nulled)
                    })
                })
                .collect(),
        }
    }

    pub fn cross_join(from: Vec<Self>) -> Option<Self> {
        from.into_iter().reduce(|left, right| Self::Join {
            kind: JoinKind::Inner,
            sides: Box::new([left, right]),
            on: Vec::new(),
        })
    }

    /// Appends the sides of its top inner joins to `from`, and their conditions to `filter`.
    pub fn spread(self, from: &mut Vec<Self>, filter: &mut Vec<Expr>) {
        match self {
            Self::Join { kind: JoinKind::Inner, sides, on } => {
                sides.into_iter().for_each(|side| side.spread(from, filter));
                filter.extend(on);
            }
            other => from.push(other),
        }
    }

    pub fn rewrite(&mut self, change: &dyn Fn(Expr) -> Expr) {
        match self {
            Self::Join { sides, on, .. } => {
                sides.iter_mut().for_each(|side| side.rewrite(change));
                on.iter_mut().for_each(|part| *part = change(*part));
            }
            Self::Item(_, Source::Functions { calls, .. }) => {
                calls.iter_mut().for_each(|it| it.call = change(it.call))
            }
            Self::Item(..) => {}
        }
    }

    pub fn text(&self, speller: &dyn Speller) -> String {
        match self {
            Self::Item(number, source) => speller.item(*number, source),
            Self::Join { kind, sides, on } => {
                let kind = match kind {
                    JoinKind::Inner => "INNER",
                    JoinKind::Left => "LEFT",
                    JoinKind::Right => "RIGHT",
                    JoinKind::Full => "FULL",
                };
                let [left, right] = sides.each_ref().map(|side| side.text(speller));
                format!(
                    "({left} {kind} JOIN {right} ON {})",
                    all(on.iter().map(|&part| speller.expr(part)))
                )
            }
        }
    }
}

/// Prints the parts of a query.
pub trait Speller {
    fn expr(&self, expr: Expr) -> String;

    fn item(&self, number: usize, source: &Source) -> String;

    fn key(&self, key: Expr) -> String {
        key_text(key, self.expr(key))
    }

    /// A table or some functions under an alias. `None` for any other source.
    fn plain_item(&self, source: &Source, alias: &str) -> Option<String> {
        Some(match source {
            Source::Table { oid, is_only } => format!(
                "{}{} AS {alias}",
                if *is_only { "ONLY " } else { "" },
                relation::qualified_name(*oid)
            ),
            Source::Functions { calls, has_ordinality, width } => {
                let call = |FunctionCall { call, columns }: &FunctionCall| match columns.is_empty()
                {
                    true => self.expr(*call),
                    false => format!("{} AS ({})", self.expr(*call), list(columns)),
                };
                let ordinality = if *has_ordinality { " WITH ORDINALITY" } else { "" };
                format!(
                    "LATERAL ROWS FROM ({}){ordinality} AS {alias} ({})",
                    list(calls.iter().map(call)),
                    Ident::outputs(*width)
                )
            }
            _ => return None,
        })
    }
}

/// The text of a key for GROUP BY, where a bare constant would be a position.
pub fn key_text(key: Expr, text: String) -> String {
    if key.constant().is_some() {
        format!("({text})::{}", types::spelling(key.type_oid()))
    } else {
        text
    }
}

/// Joins conditions with AND.
pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<String> = conditions.into_iter().map(|it| format!("({it})")).collect();
    if parts.is_empty() { "true".into() } else { parts.join(" AND ") }
}

/// `keyword` and the conditions, or nothing if there are none.
pub fn clause(keyword: &str, conditions: Vec<String>) -> String {
    if conditions.is_empty() { String::new() } else { format!(" {keyword} {}", all(conditions)) }
}
