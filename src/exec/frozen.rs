//! History for rollups that are not mergeable. A group that loses a row to expiry is *frozen*: it keeps its
//! finished row and ignores later changes. A group that HAVING hid is kept too, with NULL for its row count.

use crate::code::as_owner;
use crate::pg::executor::Rows;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::group_table::GroupTable;
use crate::storage::groups;
use strata_core::sql::Ident;
use strata_time::RangeSet;

/// Which groups `first_of_each` returns.
#[derive(Clone, Copy)]
pub enum Wanted {
    Shown,
    All,
    /// The groups that have a row after the first N. Those later rows only identify a group, and carry no values.
    NamedAfter(i64),
}

/// Returns a condition that the rows `stored` and `fresh`, with positional column names, are in the same group.
pub fn is_same_group(rollup: &Rollup) -> String {
    let columns = (0..rollup.definition.output_count()).map(Ident::output).collect();
    GroupTable { columns, ..groups::group_table(rollup, &RangeSet::default(), None) }
        .is_same_group()
}

/// Appends each group's first row in `rows` to `out`.
pub fn first_of_each(
    rollup: &Rollup,
    rows: &Rows,
    wanted: Wanted,
    out: &Rows,
    snapshot: &Snapshot,
) {
    let definition = &rollup.definition;
    let count = Ident::output(definition.row_count_output);
    let has = |twin: &str| {
        format!(
            "EXISTS (SELECT FROM numbered AS stored WHERE {} AND {twin})",
            is_same_group(rollup)
        )
    };
    let (condition, counted) = match wanted {
        Wanted::Shown => (format!("{count} IS NOT NULL"), count.to_string()),
        Wanted::All => ("true".into(), count.to_string()),
        Wanted::NamedAfter(last) => (
            has(&format!("stored.place > {last}")),
            format!("CASE WHEN place <= {last} THEN {count} END"),
        ),
    };
    let mut outputs: Vec<String> =
        (0..definition.output_count()).map(|at| Ident::output(at).to_string()).collect();
    outputs[definition.row_count_output] = counted;
    let text = format!(
        "WITH numbered (place, {}) AS MATERIALIZED (SELECT row_number() OVER (), * FROM input)
         SELECT {} FROM numbered AS fresh WHERE {condition} AND NOT {}",
        Ident::outputs(definition.output_count()),
        outputs.join(", "),
        has("stored.place < fresh.place"),
    );
    as_owner(rollup, &[("enable_hashjoin", "on"), ("enable_nestloop", "off")], || {
        out.append(Query::of(&text, Some(rows)), Some(rows), snapshot)
    });
}
