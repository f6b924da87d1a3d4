//! Running a feed's query, and inserting its result.

use super::Feed;
use super::rounding::without_modifier;
use crate::catalog::Part;
use crate::code::as_owner_of;
use crate::error::Error;
use crate::ingest::aggregating::Aggregating;
use crate::ingest::aggregating::rules::Rule;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::modifier::Declared;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text, types};
use crate::storage::views;
use pgrx::pg_sys::{INTERVALOID, NUMERICOID};
use strata_core::family::PlainRule;
use strata_core::sql::Ident;

/// Rows of the source, and the numbers of their columns.
pub(super) type Input<'a> = (&'a Rows, &'a [i16]);

/// Called with the target and a closure that inserts the feed's result. During a restore it may skip the insert.
pub type Delivery = fn(Oid, &dyn Fn());

impl Feed {
    /// Locks the target. If a column change has replaced its view meanwhile, looks the feed up again.
    pub(super) fn with_locked_target(mut self) -> Self {
        loop {
            lock::relation(self.target, Mode::RowExclusive);
            if relation::kind(self.target).is_some() {
                return self;
            }
            let is_new = |now: &Self| now.target != self.target;
            self = Self::of(self.id)
                .filter(is_new)
                .unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise());
        }
    }

    /// Checks that the feed's owner may still read the source. Rows come through a trigger, so nothing else checks.
    pub(super) fn require_right_to_read(&self, columns: &[i16]) {
        let may_read = || relation::may_select_all(self.source, columns.iter().copied());
        if !role::with_identity(self.owner(), may_read) {
            let (feed, source) = (&self.name, relation::name(self.source));
            Error::Explained {
                code: pgrx::PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
                message: format!("the owner of feed \"{feed}\" may no longer read \"{source}\""),
                hint: format!(
                    "Grant it SELECT again, or run SELECT strata.drop_feed({}).",
                    text::literal(feed)
                ),
            }
            .raise();
        }
    }

    /// Runs the feed over the given rows, or over the whole source if `over` is `None`.
    pub(super) fn run(&self, over: Option<Input<'_>>, snapshot: &Snapshot) {
        self.run_with(over, |_, deliver| deliver(), snapshot);
    }

    pub(super) fn run_with(
        &self,
        over: Option<Input<'_>>,
        delivery: Delivery,
        snapshot: &Snapshot,
    ) {
        self.with_settings(|| self.evaluate_and_deliver(over, delivery, snapshot));
    }

    fn evaluate_and_deliver(
        &self,
        over: Option<Input<'_>>,
        delivery: Delivery,
        snapshot: &Snapshot,
    ) {
        let unrounded = self.unrounded_outputs();
        let result = Rows::like(self.view());
        for (output, declared) in unrounded.iter().enumerate() {
            declared.iter().for_each(|&declared| result.redeclare(output, declared));
        }
        as_owner_of(self.view(), || {
            result.append(self.query_over(over, &unrounded), over.map(|(rows, _)| rows), snapshot)
        });
        if !result.is_empty() {
            delivery(self.target, &|| self.deliver(&result, snapshot));
        }
        result.close();
    }

    /// For each output that fills a sum which the target's view rounds, returns that column's type. The result is
    /// declared with that type, so that the INSERT does not round its values.
    fn unrounded_outputs(&self) -> Vec<Option<Declared>> {
        let view = self.view();
        let of = |(name, output): (String, i16)| {
            let number = relation::column_number(self.target, &name)?;
            let (declared, given) =
                (Declared::of_column(self.target, number), relation::column_type(view, output));
            let is_of_its_kind = match declared.type_oid {
                NUMERICOID => types::is_number(given),
                INTERVALOID => types::base_type(given) == INTERVALOID,
                _ => false,
            };
            (is_of_its_kind && declared.has_modifier()).then_some(())?;
            let stored = Aggregating::of_view(self.target)?.stored_type(number as usize - 1);
            (!stored.has_modifier()).then_some(declared)
        };
        views::column_names(view).into_iter().zip(1..).map(of).collect()
    }

    fn query_over(&self, over: Option<Input<'_>>, unrounded: &[Option<Declared>]) -> Query {
        let output = |(output, declared): (usize, &Option<Declared>)| match declared {
            Some(declared) => {
                format!("{}::{}", Ident::output(output), types::spelling(declared.type_oid))
            }
            None => Ident::output(output).to_string(),
        };
        let text = format!(
            "SELECT {} FROM {} AS feed ({})",
            unrounded.iter().enumerate().map(output).collect::<Vec<_>>().join(", "),
            self.id.qualified(Part::Feed),
            Ident::outputs(unrounded.len()),
        );
        let query = Query::of(&text, None).expanded();
        let (inner, source) = (query.subquery(1), self.query().from()[0].index);
        unround(inner, |output| unrounded[output].is_some());
        match over {
            Some((rows, inputs)) => {
                inner.replace_table(source, Query::of("TABLE input", Some(rows)), inputs);
            }
            // Partial rows reach a feed unrounded, so a backfill must read the merged rows unrounded too.
            None => {
                if let Some(table) = Aggregating::of_view(self.source) {
                    unround(inner.subquery(source), |output| {
                        table.rules.get(output) == Some(&Rule::Plain(PlainRule::Sum))
                    });
                }
            }
        }
        query
    }

    /// Inserts a result as any writer would, so that rights, defaults and further feeds apply.
    pub(super) fn deliver(&self, result: &Rows, snapshot: &Snapshot) {
        let mut names = views::column_names(self.view());
        names.retain(|name| relation::column_number(self.target, name).is_some());
        let names = text::quote_all(&names);
        if !names.is_empty() {
            let insert = format!(
                "INSERT INTO {} ({names}) SELECT {names} FROM input",
                relation::qualified_name(self.target)
            );
            sql(&insert).by(self.owner()).at(snapshot).with_rows("input", result).run();
        }
    }
}

/// Strips the outer type modifier from each aggregated output that `is_sum` selects.
fn unround(query: Query, is_sum: impl Fn(usize) -> bool) {
    for (output, target) in query.targets().into_iter().enumerate() {
        if is_sum(output) && target.expr.nodes().into_iter().any(Expr::is_aggregate) {
            query.set_output(output, without_modifier(target.expr));
        }
    }
}
