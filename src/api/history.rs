//! The SQL functions that expire, forget and compress old rows.

use super::resolve;
use crate::history::forget;
use crate::ingest::aggregating::Aggregating;
use crate::pg::call::{Call, sql_function};
use crate::pg::transaction;
use crate::{catalog, columnstore};

sql_function!(strata_expire, expire);
sql_function!(strata_forget, forget);
sql_function!(strata_compress, compress);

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
    columnstore::compress(rollup.id, rollup.definition.bucket_type.point(older_than), usize::MAX)
        as i32
}
