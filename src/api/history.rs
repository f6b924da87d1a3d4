//! The SQL functions that expire, import, forget and compress old rows.

use super::resolve;
use crate::ddl::importing;
use crate::error::Error;
use crate::history::{forget, forget_value};
use crate::ingest::aggregating::Aggregating;
use crate::pg::call::{Call, sql_function};
use crate::pg::query::Query;
use crate::pg::transaction;
use crate::{catalog, columnstore};
use strata_time::FIRST;

sql_function!(strata_expire, expire);
sql_function!(strata_forget, forget);
sql_function!(strata_compress, compress);
sql_function!(strata_forget_value, |call| {
    transaction::require_writable(c"strata.forget_value");
    let (rollup, column) =
        (resolve::rollup_argument(call), call.required_value(1, "the column").print());
    forget_value::forget_value(
        rollup.id,
        &column,
        call.required_value(2, "the value").as_base_type(),
    )
});
sql_function!(strata_import_history, |call| {
    transaction::require_writable(c"strata.import_history");
    let (rollup, text) = (resolve::rollup_argument(call), call.required::<String>(1, "the query"));
    // As a subquery, it can change nothing.
    let nested = || {
        Query::parse(&format!(
            "SELECT * FROM ({}\n) AS given",
            text.trim_end().trim_end_matches(';')
        ))
    };
    let query = Query::parse(&text).and_then(|_| nested());
    importing::import_history(
        &rollup,
        query.unwrap_or_else(|| {
            Error::invalid("the query must be one SELECT", "Remove INTO, and any other statement.")
                .raise()
        }),
    )
});

fn expire(call: &Call) {
    transaction::require_writable(c"strata.expire");
    catalog::require_up_to_date();
    let target = resolve::expirable(call);
    let cut = target.time_type().point(call.required_value(1, "older_than"));
    target.expire(cut);
}

fn forget(call: &Call) -> i64 {
    transaction::require_writable(c"strata.forget");
    let (named, text) =
        (call.required(0, "the relation"), call.required::<String>(1, "the predicate"));
    if Aggregating::of_view(named).is_none() {
        return forget::forget(resolve::rollup(named).id, &text);
    }
    let table = resolve::aggregating(named).locked();
    table.forget(forget::predicate(table.view, &table.keys(), &text))
}

fn compress(call: &Call) -> i32 {
    transaction::require_writable(c"strata.compress");
    let rollup = resolve::rollup_argument(call);
    columnstore::require_time(&rollup);
    let older_than = call.required_value(1, "older_than");
    let times = FIRST..rollup.definition.bucket_type.point(older_than);
    columnstore::compress(rollup.id, &times.into(), usize::MAX) as i32
}
