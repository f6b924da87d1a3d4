//! Computing buckets from the source.
//!
//! The query is planned each time, with its ranges and filters as constants. As a join to the
//! pending ranges it would get estimates that are far too high, and plan every partition.

use crate::catalog::{Part, Rollup};
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, Shape};
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::{memory, role, transaction};
use pgrx::PgSqlErrorCode::{
    ERRCODE_UNDEFINED_FUNCTION, ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_TABLE,
};
use strata_time::RangeSet;

/// A scan checks an OR of ranges one by one for each row, so long lists are read in groups.
const RANGES_PER_QUERY: usize = 32;

#[derive(Default)]
pub struct Narrowing<'a> {
    /// Conditions on the definition's outputs, as the columns of table 1. They run as its owner.
    pub filters: &'a [Expr],
    pub unused_outputs: &'a [usize],
}

fn parse(query: &str) -> Query {
    Query::parse(query).expect("the text is one SELECT")
}

/// Appends the groups whose buckets lie in `ranges`, which start and end on cuts.
pub fn compute(
    rollup: &Rollup,
    ranges: &RangeSet,
    narrowing: &Narrowing<'_>,
    snapshot: &Snapshot,
    rows: &Rows,
) {
    for group in ranges.groups(RANGES_PER_QUERY) {
        run_definition(rollup, snapshot, rows, |outer, inner| {
            if group != RangeSet::everything() {
                inner.add_condition(time_condition(rollup, inner, &group));
            }
            narrowing.filters.iter().for_each(|filter| outer.add_condition(filter.copy()));
            narrowing.unused_outputs.iter().for_each(|&output| outer.blank_output(output));
        });
    }
}

/// Runs `SELECT * FROM definition` as the owner, after `adjust` has changed it or the query inside.
pub fn run_definition(
    rollup: &Rollup,
    snapshot: &Snapshot,
    rows: &Rows,
    adjust: impl FnOnce(Query, Query),
) {
    let run = || {
        let (outer, inner) =
            parse(&format!("SELECT * FROM {}", rollup.id.qualified(Part::Definition)))
                .expand_view();
        adjust(outer, inner);
        rows.append(outer, snapshot);
    };
    let explained = || {
        let hint = "A rollup's query runs with search_path set to pg_catalog. Qualify the names inside its functions, \
                    or give each its own path with ALTER FUNCTION ... SET search_path.";
        transaction::with_hint(
            &[ERRCODE_UNDEFINED_FUNCTION, ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_TABLE],
            hint,
            run,
        )
    };
    let settings = [("jit", "off"), ("extra_float_digits", "1")];
    memory::scratch(|| role::run_as(rollup.owner, || role::with_settings(&settings, explained)));
}

fn time_condition(rollup: &Rollup, query: Query, ranges: &RangeSet) -> Expr {
    let is_column = |node: &Expr| matches!(node.shape(), Shape::Column { .. });
    let bucket = query.targets()[rollup.definition.bucket_output].expr;
    let time = bucket.nodes().into_iter().find(is_column).expect("the bucket has the time column");
    let time_type = rollup.definition.time_type;
    let template = format!(
        "SELECT FROM (SELECT NULL::{}) AS source (t) WHERE {}",
        time_type.sql_name(),
        time_type.condition("t", ranges)
    );
    let condition = parse(&template).where_clause().expect("the template has a WHERE clause");
    condition.rewrite(|node| is_column(&node).then(|| time.copy()))
}
