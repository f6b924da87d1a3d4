//! Predicts from a sample of a table how many of its rows a rollup has one for. It reads as the current role.

use super::design::Design;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text};
use crate::time::TimeType;
use strata_core::sql::{Ident, list};
use strata_time::Span;

/// A table with no more pages is sampled by row, and a larger one by a row from each of so many pages.
const MOST_PAGES: f64 = 30_000.0;
const ROWS: f64 = 100_000.0;

pub fn pages(table: Oid) -> i64 {
    const PAGES: &str = "SELECT coalesce(sum(pg_relation_size(relation)), 0)::bigint / current_setting('block_size')::integer
        FROM strata_internal.family($1, NULL)";
    sql(PAGES).bind(table).value().unwrap_or(0)
}

/// Returns a query for some expressions of the sampled rows, and the share of the rows that it has, where that is known.
fn sampled(table: Oid, expressions: &str) -> (String, Option<f64>) {
    let (name, pages) = (relation::qualified_name(table), pages(table) as f64);
    if pages <= MOST_PAGES {
        let share = (ROWS / row_count(table)).min(1.0);
        return (
            format!(
                "SELECT {expressions} FROM {name} TABLESAMPLE BERNOULLI ({}) REPEATABLE (0)",
                100.0 * share
            ),
            Some(share),
        );
    }
    // The rows of one page are often of one group, which would make all groups look large.
    let (page, percent) = ("tableoid, (ctid::text::point)[0]", 100.0 * MOST_PAGES / pages);
    let text = format!(
        "SELECT DISTINCT ON ({page}) {expressions} FROM {name} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0) ORDER BY {page}, hashtid(ctid)"
    );
    (text, None)
}

fn row_count(table: Oid) -> f64 {
    Query::of(&format!("SELECT FROM {}", relation::qualified_name(table)), None).estimate()
}

/// The rows for each group, by the estimator of Haas and Stokes that ANALYZE also uses.
pub fn reduction(design: &Design) -> f64 {
    let keys = [design.grouping(), vec!["true".into()]].concat();
    let ((rows, share), names) =
        (sampled(design.table, &keys.join(", ")), Ident::outputs(keys.len()));
    let query = format!(
        "SELECT coalesce(sum(n), 0)::float8, count(*)::float8, (count(*) FILTER (WHERE n = 1))::float8
         FROM (SELECT count(*) AS n FROM ({rows}) AS sample ({names}) GROUP BY {}) AS groups",
        list((0..keys.len()).map(Ident::output))
    );
    let counts =
        sql(&query).by(role::current()).first(|row| [0, 1, 2].map(|at| row.get::<f64>(at)));
    let [rows, groups, single] = counts.expect("an aggregate gives a row");
    let share = share.unwrap_or_else(|| rows / row_count(design.table)).min(1.0);
    if rows == 0.0 { 1.0 } else { ((rows - single + single * share) / (groups * share)).max(1.0) }
}

/// From the first to the last finite time that the sample has.
pub fn extent(table: Oid, column: i16) -> Option<Span> {
    let time_type = TimeType::of(relation::column_type(table, column))?;
    let (rows, _) = sampled(table, &text::quote(&relation::column_name(table, column)).to_string());
    let query =
        format!("SELECT min(time), max(time) FROM ({rows}) AS sample (time) WHERE isfinite(time)");
    sql(&query)
        .by(role::current())
        .first(|row| Some(time_type.tick(row.word(0)?)..time_type.tick(row.word(1)?) + 1))?
}
