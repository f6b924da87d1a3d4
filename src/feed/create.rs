//! `strata.create_feed` and `strata.drop_feed`.

use super::{Feed, backfill, check, lookups, settings};
use crate::aggregating::Aggregating;
use crate::catalog::{Part, SCHEMA};
use crate::define::{make_private, parts};
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Lock, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, snapshot, transaction};
use crate::restore;

sql_function!(strata_create_feed, create_feed);
sql_function!(strata_drop_feed, drop_feed);

fn named(name: &str) -> Option<Feed> {
    Feed::all().into_iter().find(|feed| feed.name == name)
}

fn create_feed(call: &Call) {
    transaction::require_writable(c"strata.create_feed");
    crate::catalog::require_up_to_date();
    restore::adopt();
    let (name, target): (String, Oid) =
        (call.required(0, "the name"), call.required(1, "the target"));
    if name.is_empty() || name.len() > 63 {
        Error::invalid("the name of a feed must have from 1 to 63 bytes", "Choose another.")
            .raise();
    }
    if named(&name).is_some() {
        Error::FeedExists(name).raise();
    }
    let find =
        || Aggregating::of_view(target).unwrap_or_else(|| Error::NotAggregating(target).raise());
    lock::relation(find().view, Mode::Write);
    let target = find();
    let query = Query::parse(&call.required::<String>(2, "the query")).unwrap_or_else(|| {
        Error::unsupported(
            "a feed's query must be one SELECT",
            "Remove INTO, and any other statement.",
        )
        .raise()
    });
    let (query, source, columns) = check::checked(query, &target);

    if relation::kind(source) == Some(relation::Kind::View) {
        // Two new feeds could each close half of a cycle.
        Lock::private(5, 0).acquire(Mode::Exclusive);
        require_no_cycle(source, target.view);
        relation::require_not_in_use(source, c"create a feed on");
    }
    let feed = Feed {
        id: parts::fresh_id(),
        source,
        target: target.view,
        name,
        settings: settings::current(),
    };
    query.store_as_view(SCHEMA, &feed.id.name(Part::Feed), &columns, role::current());
    make_private(&feed.id.qualified(Part::Feed));
    check::stored(&feed);
    crate::define::dependencies::record_path(feed.view());
    // With no rows, this still tries the rights and the casts.
    let none = Rows::like(feed.view());
    snapshot::with_next(|snapshot| feed.deliver(&none, snapshot));
    none.close();

    const ADD: &str =
        "INSERT INTO strata_internal.feed VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
    let add = sql(ADD).bind(feed.id).bind(source).bind(feed.target).bind(feed.name.as_str());
    if add.bind(feed.settings.iter().cloned().map(Some).collect::<Vec<_>>()).run() == 0 {
        Error::FeedExists(feed.name).raise();
    }
    lookups::require_still_independent(&[feed.target]);
    match call.optional(3) {
        Some(false) => lock::trees_politely(&[source], Mode::NoWrites),
        _ => backfill::run(&feed),
    }
    feed.create_triggers();
    restore::recipe::save(feed.id);
}

fn require_no_cycle(source: Oid, target: Oid) {
    const REACHES: &str = "WITH RECURSIVE reached (relation) AS (
            SELECT $1 UNION SELECT target FROM reached JOIN strata_internal.feed ON source = relation
        ) SELECT $2 IN (TABLE reached)";
    if sql(REACHES).bind(target).bind(source).value() == Some(true) {
        Error::FeedCycle { source, target }.raise();
    }
}

/// The owner of its source or its target may drop it too.
fn drop_feed(call: &Call) {
    transaction::require_writable(c"strata.drop_feed");
    restore::adopt();
    let name: String = call.required(0, "the name");
    let feed = named(&name).unwrap_or_else(|| Error::NoFeed(name).raise());
    if ![feed.view(), feed.source, feed.target]
        .into_iter()
        .filter_map(relation::owner)
        .any(role::has_rights_of)
    {
        Error::NotOwner(feed.target).raise();
    }
    feed.remove();
}
