//! `strata.add_column` and `strata.drop_column`. This builds the rollup's new query, and `redefine` applies it.

use super::outer::{self, Maker};
use super::redefine::{Revision, redefine};
use super::remove;
use crate::analyze::gaps::Gap;
use crate::analyze::{check, forms};
use crate::catalog::rollups;
use crate::decompose::{Shape, decompose};
use crate::error::Error;
use crate::pg::edit::Output;
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::parse::Spelled;
use crate::pg::query::{Clause, Query};
use crate::pg::{Oid, relation, role, text, types};
use crate::rollup::Rollup;
use crate::storage::{self, views};

struct Subject {
    base: Rollup,
    view: Oid,
    /// The rollup's query as the user wrote it, parsed again.
    query: Query,
    shown: Vec<Output>,
    unselected_keys: Vec<Output>,
    name: String,
}

impl Subject {
    fn of(named: &Rollup, name: &str) -> Self {
        storage::lock(named.base_id()).acquire(Mode::AccessExclusive);
        let base = Rollup::get(named.id);
        if base.is_level() {
            let name = relation::qualified_name(base.base().entry().view);
            Error::unsupported(
                "a level has the columns of its base",
                format!("Change {name}, and its levels follow."),
            )
            .raise();
        }
        base.require_ready();
        let view = base.entry().view;
        let written = base.written_query().and_then(Query::of_view);
        let is_plain = |it: Query| {
            it.is_aggregating() && it.unusual_clauses().all(|clause| clause == Clause::Subquery)
        };
        if written.is_some_and(|it| !is_plain(it)) {
            refuse_change(
                &base,
                "its query has a CTE, DISTINCT or a set-returning function, or does not itself aggregate",
            );
        }
        let query = role::run_as(base.owner, || {
            forms::reparsed(written.unwrap_or_else(|| base.query(base.query_part())))
        });
        let mut shown = forms::outputs(query);
        let mut unselected_keys = shown.split_off(relation::column_count(view));
        unselected_keys.retain(|output| output.is_key);
        let name = name.to_owned();
        Self { base, view, query, shown, unselected_keys, name }
    }

    fn with_shown(&self, shown: &[Output]) -> Query {
        let (filter, having) = (self.query.where_clause(), self.query.having());
        self.query.regrouped(
            &[shown, &self.unselected_keys].concat(),
            filter.as_slice(),
            having.as_slice(),
        )
    }

    /// Gives the rollup `query`, whose first outputs are the `columns`.
    fn apply(&self, query: Query, columns: &[String], revision: Revision<'_>) {
        let base = &self.base;
        if base.written_query().is_none() {
            return redefine(base, query, revision, None);
        }
        query.hide_outputs_from(columns.len());
        let maker = Maker::new(rollups::trusts_aggregates(base.id), Vec::new());
        let kept = match role::run_as(base.owner, || decompose(query, &maker, false)) {
            Shape::AsWritten => query,
            Shape::Rewritten(kept) => kept,
            Shape::Outer(_) => {
                refuse_change(base, "it would then have to be read from inner rollups")
            }
        };
        redefine(base, kept, revision, Some(outer::store_written(query, columns, base.owner)));
        remove::drop_unused_accessories();
    }
}

fn refuse_change(base: &Rollup, reason: &str) -> ! {
    let construct = format!(
        "the columns of rollup \"{}\" cannot be changed, because {reason}",
        base.view_name()
    );
    Error::unsupported(construct, "Create a new rollup.").raise()
}

pub fn add(rollup: &Rollup, name: &str, expression: Spelled<'_>) {
    lock::retry_on_lock_timeout(&rollup.tables(), || add_to(Subject::of(rollup, name), expression));
}

pub fn drop(rollup: &Rollup, name: &str) {
    lock::retry_on_lock_timeout(&rollup.tables(), || drop_from(Subject::of(rollup, name)));
}

fn add_to(subject: Subject, expression: Spelled<'_>) {
    let Subject { base, view, name, .. } = &subject;
    views::require_new_column(*view, name);
    let expr = check::expression(subject.query, expression);
    check::no_implied_operator("a rollup", expr.implied_operator());
    if base.written_query().is_some() && base.entry().horizon.is_some() {
        refuse_change(base, "it has history, and does not keep its query as it was written");
    }
    let is_key = !expr.nodes().into_iter().any(Expr::is_aggregate);
    let query = role::run_as(base.owner, || {
        // Use a domain's base type: stored rows start with NULL in the new column, which the domain may forbid.
        let base_type = types::base_type(expr.type_oid());
        let expr = if base_type == expr.type_oid() {
            expr
        } else {
            Expr::template(&format!("$1::{}", types::spelling(base_type)), &[expr])
        };
        let expr =
            Gap { since: base.entry().horizon, ..Gap::default() }.wrap(subject.query, expr, is_key);
        subject.with_shown(&[&subject.shown[..], &[Output { expr, is_key }]].concat())
    });
    subject.apply(
        query,
        &[views::column_names(*view), vec![name.clone()]].concat(),
        Revision::Add { name },
    );
}

fn drop_from(subject: Subject) {
    let Subject { base, view, name, .. } = &subject;
    let names = views::column_names(*view);
    let output = views::position_of(*view, name);
    if output == base.definition.bucket_output || names.len() == 1 {
        Error::unsupported(
            "a rollup cannot do without its bucket, or with no column",
            "Drop the rollup instead.",
        )
        .raise();
    }
    let mut shown = subject.shown.clone();
    if shown.remove(output).is_key {
        let keys: Vec<Expr> = shown
            .iter()
            .chain(&subject.unselected_keys)
            .filter(|output| output.is_key)
            .map(|key| key.expr)
            .collect();
        let columns = subject
            .shown
            .iter()
            .zip(&names)
            .map(|(column, name)| (column.expr, format!("column {}", text::quote(name))));
        let mut users = columns
            .enumerate()
            .filter(|&(at, _)| at != output)
            .map(|(_, user)| user)
            .chain(subject.query.having().map(|having| (having, "HAVING".into())));
        if let Some((_, user)) =
            users.find(|(expr, _)| !forms::loose_columns(*expr, &keys).is_empty())
        {
            Error::ColumnInUse { name: name.clone(), user }.raise();
        }
    }
    let columns = [&names[..output], &names[output + 1..]].concat();
    subject.apply(
        role::run_as(base.owner, || subject.with_shown(&shown)),
        &columns,
        Revision::Drop { output },
    );
}
