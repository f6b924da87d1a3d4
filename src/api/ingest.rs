//! The SQL functions that create and change aggregating tables, streams and feeds.

use super::resolve;
use crate::catalog::feeds::Feed;
use crate::error::Error;
use crate::ingest::aggregating::{self, Aggregating};
use crate::ingest::feed;
use crate::pg::call::{Call, sql_function};
use crate::pg::sharding::{self, Spread};
use crate::pg::{Oid, role, transaction};
use crate::{catalog, citus, restore};

sql_function!(strata_create_aggregating_table, create_aggregating_table);
sql_function!(strata_create_stream, |call| aggregating::create::stream(locked_table(call)));
sql_function!(strata_add_merged_column, add_merged_column);
sql_function!(strata_merge_now, merge_now);
sql_function!(strata_create_feed, create_feed);
sql_function!(strata_drop_feed, drop_feed);

fn locked_table(call: &Call) -> Oid {
    let table = call.required(0, "the relation");
    aggregating::create::lock_table(table);
    table
}

fn create_aggregating_table(call: &Call) -> Oid {
    let table = locked_table(call);
    let replace = match sharding::spread_of(table) {
        Some(Spread::Hashed) => citus::aggregating::replace,
        _ => aggregating::create::replace_and_merge,
    };
    let merge = call.optional(2).unwrap_or("{}".into());
    aggregating::create::table(table, call.required(1, "the key"), merge, replace)
}

fn add_merged_column(call: &Call) {
    transaction::require_writable(c"strata.add_merged_column");
    let table = resolve::aggregating(call.required(0, "the relation")).locked();
    let (name, rule) = (resolve::column_argument(call), call.optional::<String>(3));
    aggregating::columns::add(table, name, call.required(2, "the type"), rule.as_deref());
}

/// Returns how many partial rows it merged.
fn merge_now(call: &Call) -> i64 {
    transaction::require_writable(c"strata.merge_now");
    let table = resolve::aggregating_anywhere(call.required(0, "the relation")).locked();
    crate::jobs::merge(&table, Aggregating::merge_all)
}

fn create_feed(call: &Call) {
    transaction::require_writable(c"strata.create_feed");
    catalog::require_up_to_date();
    restore::adopt();
    let (name, target) = (call.required(0, "the name"), call.required(1, "the target"));
    feed::create::create(
        name,
        target,
        &call.required::<String>(2, "the query"),
        call.optional(3) != Some(false),
    );
}

/// The owner of the feed, of its source or of its target may drop it.
fn drop_feed(call: &Call) {
    transaction::require_writable(c"strata.drop_feed");
    restore::adopt();
    let name: String = call.required(0, "the name");
    let feed = Feed::named(&name).unwrap_or_else(|| Error::NoFeed(name).raise());
    if ![feed.view(), feed.source, feed.target].into_iter().any(role::owns) {
        role::require_owner(feed.target);
    }
    feed.remove();
}
