//! Creating a feed.

use super::{Feed, backfill, check, lookups, settings};
use crate::catalog::{self, Part, SCHEMA, feeds, recipe};
use crate::code::claims;
use crate::error::Error;
use crate::ingest::aggregating::Aggregating;
use crate::own_ddl::make_private;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Lock, Mode};
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role, snapshot};

pub fn create(name: String, target: Oid, query: &str, backfills: bool) {
    if name.is_empty() || name.len() > 63 {
        Error::invalid("the name of a feed must have from 1 to 63 bytes", "Choose another.")
            .raise();
    }
    if Feed::named(&name).is_some() {
        Error::FeedExists(name).raise();
    }
    let find =
        || Aggregating::of_view(target).unwrap_or_else(|| Error::NotAggregating(target).raise());
    lock::relation(find().view, Mode::RowExclusive);
    let target = find();
    let query = Query::parse(query).unwrap_or_else(|| {
        Error::unsupported(
            "a feed's query must be one SELECT",
            "Remove INTO, and any other statement.",
        )
        .raise()
    });
    let (query, source, columns) = check::checked(query, &target);

    if relation::kind(source) == Some(relation::Kind::View) {
        // Serialize the check for cycles, or two concurrent new feeds could each close half of one.
        Lock::private(5, 0).acquire(Mode::AccessExclusive);
        if feeds::lead(target.view, source) {
            Error::FeedCycle { source, target: target.view }.raise();
        }
        relation::require_not_in_use(source, c"create a feed on");
    }
    let feed = Feed {
        id: catalog::fresh_id(),
        source,
        target: target.view,
        name,
        settings: settings::current(),
    };
    query.store_as_view(SCHEMA, &feed.id.name(Part::Feed), &columns, role::current());
    make_private(&feed.id.qualified(Part::Feed));
    check::stored(&feed);
    claims::record_path(feed.view());
    // Insert an empty result, to check the rights and the casts now.
    let none = Rows::like(feed.view());
    snapshot::with_next(|snapshot| feed.deliver(&none, snapshot));
    none.close();

    if !feed.insert() {
        Error::FeedExists(feed.name).raise();
    }
    lookups::require_still_independent(&[feed.target]);
    match backfills {
        false => lock::trees_without_queueing(&[source], Mode::ShareRowExclusive),
        true => backfill::run(&feed),
    }
    feed.create_triggers();
    recipe::save(feed.id);
}
