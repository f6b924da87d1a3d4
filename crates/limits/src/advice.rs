//! The wording of the error that stops a statement.

use crate::verdict::{Breach, Limit};
use crate::{KB, MB};

/// What holds memory: a plan node, or the part of a statement that is outside any node.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    /// The node's name, as EXPLAIN prints it.
    pub label: String,
    pub bytes: u64,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Grouping {
        is_hashed: bool,
        counts_distinct: bool,
        /// The name of an aggregate in this node that keeps all its input values, if there is one.
        collector: Option<String>,
    },
    BuildSide,
    /// A sort or a buffer of rows.
    Spillable,
    /// A set operation or a subquery whose hash table cannot spill.
    Table,
    Expressions,
}

impl Holder {
    pub fn outside_plan(bytes: u64) -> Self {
        Self { label: "functions and expressions".into(), bytes, cause: Cause::Expressions }
    }

    /// Returns ways to use less memory here, cheapest first.
    fn fixes(&self, has_budget: bool) -> Vec<String> {
        let spill = (!has_budget)
            .then_some("lower work_mem or set strata.max_query_memory, so that it spills to disk");
        let fewer = match &self.cause {
            Cause::Grouping { collector: Some(name), .. } => format!(
                "give {name} fewer or smaller values, since it keeps them all and cannot spill"
            ),
            _ => "aggregate fewer or smaller values in each group".into(),
        };
        let fixes: Vec<Option<&str>> = match &self.cause {
            Cause::Grouping { is_hashed, counts_distinct, collector } => vec![
                (collector.is_some() || !is_hashed && !counts_distinct).then_some(&fewer),
                counts_distinct.then_some("use uniq in place of an exact distinct count"),
                (*is_hashed && collector.is_none()).then_some("group by a coarser key"),
                spill.filter(|_| *is_hashed),
                is_hashed.then_some(IN_ORDER),
            ],
            Cause::BuildSide => vec![
                Some(
                    "shrink the join's build side by filtering it or selecting fewer of its columns, and ANALYZE its tables so that the smaller side is hashed",
                ),
                spill,
            ],
            Cause::Spillable => vec![
                Some("select fewer rows or columns"),
                spill,
                Some("add an index that gives the rows in order"),
            ],
            Cause::Table => {
                vec![Some("write it as a join, a GROUP BY or NOT EXISTS, which can spill to disk")]
            }
            Cause::Expressions => {
                vec![
                    Some("build smaller values, or do the work in several statements"),
                    Some(
                        "lower work_mem, if the result is kept before it is sent (RETURNING, EXECUTE, FETCH, WITH HOLD)",
                    ),
                ]
            }
        };
        fixes.into_iter().flatten().map(String::from).collect()
    }
}

const IN_ORDER: &str =
    "add an index on the group keys, so that it can aggregate in order, one group at a time";

/// What is known of a statement at the moment that it is stopped.
pub struct Case {
    pub breach: Breach,
    pub role: String,
    pub statement_bytes: u64,
    pub processes: u64,
    pub largest: Holder,
    /// Whether a ceiling already caps `work_mem`, so that lowering it would not help.
    pub has_budget: bool,
}

impl Case {
    pub fn message(&self) -> String {
        let Breach { limit, ceiling, used } = self.breach;
        let (setting, held, most) = (limit.setting(), size(used.bytes), size(ceiling));
        let subject = match (limit, used.statements) {
            (Limit::Rows, _) => {
                return format!(
                    "statement has read {} rows, more than {setting} ({ceiling})",
                    used.bytes
                );
            }
            (Limit::Query, _) => "statement holds".into(),
            (Limit::Refresh, _) => "refresh holds".into(),
            (Limit::User, 1) => format!("1 statement of role \"{}\" holds", self.role),
            (Limit::User, count) => format!("{count} statements of role \"{}\" hold", self.role),
            (Limit::Server, 1) => "1 statement on this server holds".into(),
            (Limit::Server, count) => format!("{count} statements on this server hold"),
        };
        format!("{subject} {held} of memory, more than {setting} ({most})")
    }

    pub fn detail(&self) -> String {
        if self.breach.limit == Limit::Rows {
            return "Rows count as they are scanned, before any filter.".into();
        }
        let workers = match self.processes.saturating_sub(1) {
            0 => String::new(),
            1 => " with its parallel worker".into(),
            count => format!(" with its {count} parallel workers"),
        };
        format!(
            "This statement holds {}{workers}. The largest part, {}{}, is in {}.",
            size(self.statement_bytes),
            size(self.largest.bytes.min(self.statement_bytes)),
            if self.processes > 1 { " in one process" } else { "" },
            self.largest.label
        )
    }

    pub fn hint(&self) -> String {
        let Breach { limit, ceiling, used } = self.breach;
        let mut fixes = match limit {
            Limit::Rows => vec![
                "narrow the WHERE clause".into(),
                "add an index that it can use".into(),
                "read a rollup in place of the table".into(),
            ],
            _ => self.largest.fixes(self.has_budget),
        };
        if limit != Limit::Rows
            && self.processes > 1
            && self.largest.bytes < self.statement_bytes / 4 * 3
        {
            fixes.push("use fewer parallel workers, with max_parallel_workers_per_gather".into());
        }
        if used.statements > 1 {
            let is_modest = self.statement_bytes < ceiling / 2;
            let retry =
                "run fewer statements at once, or retry later (strata.memory_usage shows them)";
            fixes.insert(if is_modest { 0 } else { fixes.len() }, retry.into());
        }
        let value = if limit == Limit::Rows { ceiling.to_string() } else { spelling(ceiling) };
        format!(
            "First, {}. Failing that, raise {} above {value}.",
            fixes.join("; or "),
            limit.setting()
        )
    }
}

/// Formats a size. Whole units get no decimals, so that a ceiling reads as it was set.
fn size(bytes: u64) -> String {
    let units = [(1024 * MB, "GB"), (MB, "MB"), (KB, "kB")];
    let fits =
        |&(unit, _): &(u64, &str)| bytes >= unit && (bytes.is_multiple_of(unit) || unit <= MB);
    match units.into_iter().find(fits) {
        Some((unit, name)) if bytes.is_multiple_of(unit) => format!("{} {name}", bytes / unit),
        Some((unit, name)) => {
            format!("{:.1} {name}", (bytes as f64 / unit as f64 * 10.0).ceil() / 10.0)
        }
        None => format!("{bytes} bytes"),
    }
}

/// Formats a size as SHOW prints it, in quotes.
fn spelling(bytes: u64) -> String {
    let unit =
        [(1024 * MB, "GB"), (MB, "MB")].into_iter().find(|&(unit, _)| bytes.is_multiple_of(unit));
    let (unit, name) = unit.unwrap_or((KB, "kB"));
    format!("'{}{name}'", bytes / unit)
}
