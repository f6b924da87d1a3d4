//! `Proposal`: one statement to suggest, and how several queries come to share one.

use super::buckets::Bucket;
use super::design::{Column, Design, Growth, unused_name};
use super::{LEAST_REDUCTION, sample};
use crate::aggregates::Aggregate;
use crate::catalog::RollupId;
use crate::ddl::indexes;
use crate::pg::edit::as_portable_text;
use crate::pg::expr::Expr;
use crate::pg::planner::{Parameters, row_cost};
use crate::pg::query::{FromItem, Query};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text};
use crate::rollup::Rollup;
use crate::routing::reason::Reason;
use crate::routing::site::Site;
use crate::routing::{self, attempt, candidates};
use crate::time::TimeType;
use strata_core::sql::list;

/// A site that should be routed, and its table.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub site: &'a Site,
    pub item: &'a FromItem,
    /// `None` for a query of pg_stat_statements. Its constants are guesses, and nothing in it may be run, as it is another role's.
    pub parameters: Option<Parameters>,
}

impl Need<'_> {
    pub fn table(&self) -> Oid {
        self.item.relation.expect("it is a table")
    }

    /// What the site groups by, or all its outputs if it has no groups.
    pub fn keys(&self) -> impl Iterator<Item = Expr> {
        let query = self.site.query;
        query
            .targets()
            .into_iter()
            .filter(move |it| it.is_key || !query.has_groups())
            .map(|it| it.expr)
    }

    /// With the values that are known before it runs.
    pub fn known(&self, expr: Expr) -> Expr {
        self.parameters.map_or_else(|| expr.simplified(), |it| it.estimate(expr))
    }

    /// The columns of dates and timestamps that the site groups or filters by.
    fn time_columns(&self) -> Vec<i16> {
        let query = self.site.query;
        let keys = self.keys();
        let exprs = keys
            .chain(query.conditions().into_iter().map(|it| it.expr))
            .chain(query.expressions().into_iter().flat_map(filters));
        let own = exprs
            .flat_map(Expr::columns)
            .filter(|&(table, column)| table == self.item.index && column > 0);
        let is_time = |&column: &i16| {
            let kind = relation::column_type(self.table(), column);
            [TimeType::Date, TimeType::Timestamp, TimeType::Timestamptz]
                .iter()
                .any(|it| it.oid() == kind)
        };
        let mut columns = Vec::new();
        for column in own.map(|(_, column)| column).filter(is_time) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    /// Whether the query wants only the first or the last row by a column, of the whole table.
    fn is_at_an_end_of(&self, column: i16) -> bool {
        let (query, targets) = (self.site.query, self.site.query.targets());
        let is_it = |expr: Expr| expr.column() == Some((self.item.index, column));
        let is_extreme = |expr: Expr| {
            let family = Aggregate::called_by(expr).map(|it| it.family.name);
            matches!(family, Some("min" | "max"))
                && expr.columns().all(|it| it == (self.item.index, column))
        };
        let takes_one = match query.order_by().first() {
            _ if query.has_groups() => targets.iter().all(|target| is_extreme(target.expr)),
            first => {
                query.distinct_on().is_none()
                    && first.is_some_and(|it| is_it(targets[it.target].expr))
            }
        };
        takes_one && query.conditions().is_empty()
    }
}

/// The FILTER clauses in an expression, and the conditions of its CASEs.
fn filters(expr: Expr) -> Vec<Expr> {
    expr.nodes()
        .into_iter()
        .filter(|node| node.is_value() && node.type_oid() == pgrx::pg_sys::BOOLOID)
        .collect()
}

#[derive(Clone)]
pub enum Change {
    Rollup(Box<Design>),
    Columns {
        base: RollupId,
        columns: Vec<Column>,
    },
    /// With the arguments of `add_level` after the name.
    Level {
        stem: String,
        arguments: String,
    },
}

#[derive(Clone)]
pub struct Proposal {
    pub change: Change,
    pub reduction: f64,
    pub reason: String,
}

impl Proposal {
    pub fn of_new_rollup(need: Need<'_>) -> Result<Self, Reason> {
        let (table, mut times) = (need.table(), need.time_columns());
        // A rollup with no time is not routed to once rows have expired.
        let bases = candidates::bases_of(table);
        let retained = bases
            .iter()
            .filter(|(id, _)| Rollup::find(*id).is_some_and(|it| it.entry().horizon.is_some()));
        if let Some(column) = retained
            .filter_map(|(_, it)| {
                it.time_column
                    .filter(|_| it.time_type == it.bucket_type && !it.time_type.is_integer())
            })
            .next()
        {
            times = vec![column];
        }
        let (mut best, mut refusal) = (None::<(Design, f64)>, None);
        for time in times.into_iter().map(Some).chain([None]) {
            for (has_expression_keys, keeps_written) in
                [(false, true), (false, false), (true, true)]
            {
                let mut start = Design::on(table, time.map(|column| Bucket::daily(table, column)));
                if has_expression_keys {
                    start.keys.extend(need.expression_keys(time));
                }
                start.keys.dedup();
                match attempt(|| Self::design(need, start, keeps_written)) {
                    Ok((design, reduction)) if reduction >= LEAST_REDUCTION => {
                        let reason = format!(
                            "no rollup of \"{}\" has the query's keys and buckets",
                            relation::name(table)
                        );
                        return Ok(Self {
                            change: Change::Rollup(design.into()),
                            reduction,
                            reason,
                        });
                    }
                    Ok(found) => {
                        best = best.into_iter().chain([found]).max_by(|a, b| a.1.total_cmp(&b.1))
                    }
                    Err(reason) => refusal = refusal.or(Some(reason)),
                }
            }
        }
        Err(match best {
            Some((design, reduction)) => format!(
                "a rollup by {} would not pay, with a row for each {reduction:.1} of the table",
                design.grouping().join(", ")
            )
            .into(),
            None => refusal.expect("each try gives one or the other"),
        })
    }

    fn design(need: Need<'_>, start: Design, keeps_written: bool) -> Result<(Design, f64), Reason> {
        let (design, fit) = start.grown(need, Growth { takes_keys: true, keeps_written })?;
        let Some(column) = design.bucket.as_ref().map(|it| it.column) else {
            return Ok((design.clone(), sample::reduction(&design)));
        };
        let buckets = Bucket::fitting(need, &fit, column, sample::extent(design.table, column));
        let with = |bucket: &Bucket| {
            let design = Design { bucket: Some(bucket.clone()), ..design.clone() };
            let reduction = sample::reduction(&design);
            (design, reduction)
        };
        let usual = buckets
            .iter()
            .find(|it| it.is_usual())
            .map(with)
            .filter(|(_, reduction)| *reduction >= LEAST_REDUCTION);
        usual
            .or_else(|| buckets.first().map(with))
            .ok_or("its buckets or its range are finer than a second".into())
    }

    /// Refuses it unless the planner would take it over a plan of this cost.
    pub fn if_cheaper_than(self, cost: f64, need: Need<'_>) -> Result<Self, Reason> {
        let own = |it: &Expr| it.nodes().into_iter().all(|node| node.sublink().is_none());
        let estimate = || {
            let query =
                Query::of(&format!("SELECT FROM {}", relation::qualified_name(need.table())), None);
            let conditions = routing::fit::time_conditions(need.site.query, need.item.index);
            conditions
                .iter()
                .filter(|it| own(it))
                .for_each(|it| query.add_condition(it.on_table_1()));
            Ok(query.estimate())
        };
        // A rollup needs the index on its time anyway.
        if let Change::Rollup(design) = &self.change
            && design.bucket.as_ref().is_some_and(|bucket| need.is_at_an_end_of(bucket.column))
        {
            return Err("an index on its time answers it as fast as a rollup would".into());
        }
        let rows = attempt(|| role::with_fixed_path(estimate))?;
        match routing::rough_cost(rows / self.reduction) + rows / 20.0 * row_cost() < cost {
            true => Ok(self),
            false => Err("the table answers it about as fast as a rollup would".into()),
        }
    }

    /// One that serves the queries of both, and still pays.
    fn merged(&self, other: &Self) -> Option<Self> {
        let (change, reduction) = match (&self.change, &other.change) {
            (Change::Rollup(one), Change::Rollup(another)) => {
                let design = one.merged(another)?;
                let reduction = match design.grouping() == one.grouping() {
                    true => self.reduction,
                    false => {
                        attempt(|| Ok(role::with_fixed_path(|| sample::reduction(&design)))).ok()?
                    }
                };
                // Sharing must not cost either query most of what it would gain.
                let least = self.reduction.min(other.reduction).min(12.0 * LEAST_REDUCTION) / 2.0;
                (
                    Change::Rollup(design.into()),
                    Some(reduction).filter(|&it| it >= least.max(LEAST_REDUCTION))?,
                )
            }
            (
                Change::Columns { base, columns },
                Change::Columns { base: another, columns: more },
            ) if base == another => {
                let columns = columns
                    .iter()
                    .chain(more.iter().filter(|it| !columns.contains(it)))
                    .cloned()
                    .collect();
                (Change::Columns { base: *base, columns }, self.reduction.min(other.reduction))
            }
            (Change::Level { arguments, .. }, Change::Level { arguments: others, .. })
                if arguments == others =>
            {
                (self.change.clone(), self.reduction)
            }
            _ => return None,
        };
        Some(Self { change, reduction, reason: self.reason.clone() })
    }

    /// `names` are those that earlier statements take.
    fn statement(&self, names: &mut Vec<String>) -> String {
        let mut new_name = |stem: &str| {
            let exists = |name: &str| {
                sql("SELECT true FROM pg_type WHERE typname = $1::name UNION SELECT true FROM pg_class WHERE relname = $1::name").bind(name).value::<bool>().is_some()
            };
            names.push(unused_name(stem, |name| names.iter().any(|it| it == name) || exists(name)));
            text::quote(names.last().expect("it was just added"))
        };
        match &self.change {
            Change::Rollup(design) => {
                let keys = design.keys.iter().map(|key| key.name.clone());
                let parts = [relation::name(design.table)]
                    .into_iter()
                    .chain(design.bucket.iter().map(|it| it.label.into()));
                let by = (!design.keys.is_empty() || design.bucket.is_none())
                    .then(|| if design.keys.is_empty() { "total" } else { "by" }.into());
                let name = new_name(&Vec::from_iter(parts.chain(by).chain(keys)).join("_"));
                let unindexed = design
                    .bucket
                    .as_ref()
                    .map(|it| it.column)
                    .filter(|&it| !indexes::is_indexed(design.table, it));
                let index = unindexed.map(|column| {
                    format!(
                        "; CREATE INDEX ON {} ({})",
                        relation::qualified_name(design.table),
                        text::quote(&relation::column_name(design.table, column))
                    )
                });
                format!(
                    "CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS {}{}",
                    design.query(),
                    index.unwrap_or_default()
                )
            }
            Change::Columns { base, columns } => {
                let base = Rollup::get(*base);
                let (view, mut added) = (base.entry().view, Vec::new());
                let call = |column: &Column| {
                    let is_taken = |name: &str| {
                        relation::column_number(view, name).is_some()
                            || added.iter().any(|it| it == name)
                    };
                    added.push(unused_name(&column.name, is_taken));
                    let arguments = [
                        &relation::qualified_name(view).to_string(),
                        added.last().expect("it was just added"),
                        &column.text,
                    ];
                    format!("strata.add_column({})", list(arguments.map(|it| text::literal(it))))
                };
                format!(
                    "SELECT {}; REFRESH MATERIALIZED VIEW {}",
                    list(columns.iter().map(call)),
                    relation::qualified_name(view)
                )
            }
            Change::Level { stem, arguments } => format!(
                "SELECT strata.add_level({}, {arguments})",
                text::literal(&new_name(stem).to_string())
            ),
        }
    }
}

/// Each with the number of queries that it serves, and the milliseconds that those have taken.
#[derive(Default)]
pub struct Proposals(Vec<(Proposal, (i64, f64))>);

impl Proposals {
    pub fn add(&mut self, new: Proposal, (queries, time): (i64, f64)) {
        for (known, served) in &mut self.0 {
            if let Some(merged) = as_portable_text(|| known.merged(&new)) {
                (*known, *served) = (merged, (served.0 + queries, served.1 + time));
                return;
            }
        }
        self.0.push((new, (queries, time)));
    }

    /// The columns of `strata.suggest()`, with the most time to save first.
    pub fn into_rows(mut self) -> Vec<Vec<Option<String>>> {
        let saving = |(proposal, (_, time)): &(Proposal, (i64, f64))| {
            time * (1.0 - 1.0 / proposal.reduction)
        };
        self.0.sort_by(|one, other| saving(other).total_cmp(&saving(one)));
        let mut names = Vec::new();
        let row = |(proposal, (queries, time)): (Proposal, (i64, f64))| {
            let fields = [
                proposal.statement(&mut names),
                format!("{:.1}", proposal.reduction),
                proposal.reason,
                queries.to_string(),
                time.to_string(),
            ];
            Vec::from(fields.map(Some))
        };
        self.0.into_iter().map(row).collect()
    }
}
