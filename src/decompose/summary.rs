//! The query of one inner rollup: an input, grouped.

use super::existence::Test;
use super::inputs::{Input, anchor};
use super::tree::{self, From, Source, Speller, all, clause, push_new};
use super::window::{self, Window};
use super::{MOST_INNER_ROLLUPS, buckets, too_complex};
use crate::analyze::bucket;
use crate::analyze::check::refuse;
use crate::pg::clauses::JoinKind;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{relation, text};
use strata_core::sql::{Ident, list};

#[derive(Clone)]
pub struct Summary {
    pub input: Input,
    pub keys: Vec<Expr>,
    pub outputs: Vec<Expr>,
    pub having: Vec<Expr>,
}

/// The first part of a join that `is_it` picks, and that no outer join can null.
fn find<'a>(from: &'a mut From, is_it: &dyn Fn(&From) -> bool) -> Option<&'a mut From> {
    if is_it(from) {
        return Some(from);
    }
    let From::Join { kind, sides, .. } = from else { return None };
    sides
        .iter_mut()
        .zip(From::nulls(*kind))
        .filter(|(_, is_nulled)| !is_nulled)
        .find_map(|(side, _)| find(side, is_it))
}

fn has_arms(from: &From) -> bool {
    matches!(
        from,
        From::Join { kind: JoinKind::Full, .. } | From::Item(_, Source::SetOperation { .. })
    )
}

impl Summary {
    fn rewrite(&mut self, change: &dyn Fn(Expr) -> Expr) {
        let Input { from, filter, tests, bounds, .. } = &mut self.input;
        from.iter_mut().for_each(|from| from.rewrite(change));
        let conditions =
            filter.iter_mut().chain(tests.iter_mut().flat_map(|it| &mut it.conditions));
        let results = self.keys.iter_mut().chain(&mut self.outputs).chain(&mut self.having);
        conditions
            .chain(bounds.iter_mut().map(|it| &mut it.time))
            .chain(results)
            .for_each(|it| *it = change(*it));
    }

    fn place_of_arms(&mut self) -> Option<&mut From> {
        self.input.from.iter_mut().find_map(|from| find(from, &has_arms))
    }

    /// Splits it at one UNION ALL or FULL JOIN. `None` if it has neither.
    fn split(&self) -> Option<Vec<Self>> {
        let with = |from: From| {
            let mut arm = self.clone();
            *arm.place_of_arms().expect("it has arms") = from;
            arm
        };
        Some(match self.clone().place_of_arms()?.clone() {
            // One side's rows, matched or not, and then the other's that have no match.
            From::Join { sides, on, .. } => {
                let (side, operand) = anchor(&sides, &on).expect("the input can be stored");
                let kinds =
                    [[JoinKind::Left, JoinKind::Right], [JoinKind::Right, JoinKind::Left]][side];
                let mut arms = kinds
                    .map(|kind| with(From::Join { kind, sides: sides.clone(), on: on.clone() }));
                arms[1].input.filter.push(Expr::template("$1 IS NULL", &[operand]));
                arms.into()
            }
            From::Item(item, source) => {
                let Source::SetOperation { stored: Some(arms), .. } = source else {
                    panic!("the input can be stored")
                };
                let arm = |tree::Arm { input, outputs }: &tree::Arm| {
                    let mut arm =
                        with(From::cross_join(input.from.clone()).expect("an input has a table"));
                    arm.rewrite(&|expr| tree::bound(expr, item, outputs));
                    arm.input.restrict(input.clone());
                    arm
                };
                arms.iter().map(arm).collect()
            }
        })
    }

    /// Returns summaries that the engine can keep, and whose joined rows together are this one's.
    pub fn arms(self) -> Vec<Self> {
        let (mut done, mut left) = (Vec::new(), vec![self]);
        while let Some(mut arm) = left.pop() {
            match arm.split() {
                Some(arms) => left.extend(arms.into_iter().rev()),
                None => {
                    arm.reveal_bucket();
                    done.push(arm);
                }
            }
            if done.len() + left.len() > MOST_INNER_ROLLUPS {
                too_complex(format!("need more than {MOST_INNER_ROLLUPS} inner rollups"));
            }
        }
        done
    }

    fn reveal_bucket(&mut self) {
        let Some(buckets::Hidden { position, bucket, key }) = buckets::hidden_in(&self.keys) else {
            return;
        };
        let written = self.keys[position];
        self.keys.iter_mut().filter(|it| it.same_as(written)).for_each(|it| *it = bucket);
        let is_opaque =
            |node: Expr| node.is_aggregate() || self.keys.iter().any(|it| it.same_as(node));
        for result in self.outputs.iter_mut().chain(&mut self.having) {
            *result = result.rewrite(|node| {
                if node.same_as(written) { Some(key) } else { is_opaque(node).then_some(node) }
            });
        }
    }

    /// Whether each group lies in one bucket of its window, if it has one.
    pub fn has_own_bucket(&self) -> bool {
        self.input
            .bounds
            .first()
            .is_none_or(|bound| window::bucket_of(bound.time, &self.keys).is_some())
    }

    /// Returns SELECTs that together give the outputs. `keep` makes an inner rollup, and `limit` prints the limit of a window.
    pub fn reads(
        mut self,
        keep: impl Fn(&str) -> Ident,
        limit: impl Fn(Expr) -> String,
    ) -> Vec<String> {
        let (columns, bounds) = (Ident::outputs(self.outputs.len()), self.input.bounds.clone());
        let Some(time) = bounds.first().map(|it| it.time) else {
            return vec![format!("SELECT {columns} FROM {}", keep(&self.text(Vec::new())))];
        };
        let column = time
            .nodes()
            .into_iter()
            .find(|&it| tree::is_column(it))
            .filter(|_| bucket::time_column(time).is_some());
        let is_source = |(item, source, is_nullable): (usize, &Source, bool)| {
            matches!(source, Source::Table { .. })
                && !is_nullable
                && column.and_then(Expr::column).is_some_and(|it| it.0 == item)
        };
        if !self.input.from.iter().flat_map(From::items).any(is_source)
            || bounds.iter().any(|it| !it.time.same_as(time))
        {
            refuse(
                "a moving window on two columns, on an expression, or on a table that an outer join can leave out",
                "Compare one time column with now(), and apply any other condition when you read the rollup.",
            );
        }
        for (_, source, _) in self.items() {
            if let Source::Table { oid, .. } = source {
                window::require_no_row_security(*oid);
            }
        }
        if !self.has_own_bucket() {
            self.keys.insert(0, window::default_bucket(&bounds));
        }
        let (position, bucket) = window::bucket_of(time, &self.keys).expect("it has one now");
        let (window, key) = (Window::of(&bounds, &bucket, limit), self.keys[position]);
        let edges = self.text(window.edges(
            &self.expr(time),
            &self.expr(column.expect("it is the source's")),
            &self.expr(key),
        ));
        let mut stored = self.clone();
        let at = push_new(&mut stored.outputs, key);
        let covers = window.covers(&Ident::output(at).to_string());
        vec![
            format!("SELECT {columns} FROM {} WHERE {covers}", keep(&stored.text(Vec::new()))),
            edges,
        ]
    }

    fn items(&self) -> Vec<(usize, &Source, bool)> {
        self.input
            .from
            .iter()
            .chain(self.input.tests.iter().map(|it| &it.table))
            .flat_map(From::items)
            .collect()
    }

    /// Aliases go by position, so that equal summaries have equal texts.
    fn alias(&self, item: usize) -> String {
        format!(
            "t{}",
            self.items().iter().position(|it| it.0 == item).expect("the item is the summary's") + 1
        )
    }

    pub fn text(&self, more_conditions: Vec<String>) -> String {
        let test = |Test { table, conditions, is_negated }: &Test| {
            let conditions = all(conditions.iter().map(|&it| self.expr(it)));
            format!(
                "{}EXISTS (SELECT FROM {} WHERE {conditions})",
                if *is_negated { "NOT " } else { "" },
                table.text(self)
            )
        };
        let filter = self
            .input
            .filter
            .iter()
            .map(|&it| self.expr(it))
            .chain(self.input.tests.iter().map(test));
        let output = |(at, &output): (usize, &Expr)| {
            format!("{} AS {}", self.expr(output), Ident::output(at))
        };
        let keys = list(self.keys.iter().map(|&key| self.key(key)));
        format!(
            "SELECT {} FROM {}{}{}{}",
            list(self.outputs.iter().enumerate().map(output)),
            list(self.input.from.iter().map(|from| from.text(self))),
            clause("WHERE", filter.chain(more_conditions).collect()),
            if keys.is_empty() { keys } else { format!(" GROUP BY {keys}") },
            clause("HAVING", self.having.iter().map(|&it| self.expr(it)).collect()),
        )
    }
}

impl Speller for Summary {
    fn expr(&self, expr: Expr) -> String {
        expr.text(&|node| {
            let NodeKind::Var { table, column } = node.node_kind() else { return None };
            let name = match self.items().into_iter().find(|it| it.0 == table)?.1 {
                Source::Table { oid, .. } => text::quote(&relation::column_name(*oid, column)),
                _ => Ident::output(column as usize - 1),
            };
            Some(format!("{}.{name}", self.alias(table)))
        })
    }

    fn item(&self, number: usize, source: &Source) -> String {
        self.plain_item(source, &self.alias(number)).expect("an arm has only tables and functions")
    }
}
