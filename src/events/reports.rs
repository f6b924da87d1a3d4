//! Naming the user's objects, and not our parts, in what PostgreSQL reports of a DROP or an ALTER.

use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Entry, Part, RollupId, inner};
use crate::ddl::following;
use crate::ingest::aggregating::Aggregating;
use crate::ingest::feed::Feed;
use crate::pg::{relation, text};
use strata_core::reports::{self, Owner};

pub fn reword(message: &str, detail: &str) -> Option<(String, String)> {
    reports::reworded(message, detail, |number| {
        catalog::is_installed().then(|| owner(RollupId::new(number)))?
    })
}

fn owner(id: RollupId) -> Option<Owner> {
    let named = |kind, view| {
        relation::kind(view).map(|_| Owner { kind, name: relation::reported_name(view) })
    };
    if let Some(table) = Aggregating::of(id, None) {
        return named(if table.is_stream() { "stream" } else { "aggregating table" }, table.view);
    }
    if let Some(feed) = Feed::of(id) {
        return Some(Owner { kind: "feed", name: text::quote(&feed.name).to_string() });
    }
    let of_written = || Some(following::rollups_of(id.find(Part::Written)?)?.0);
    let local = Entry::of(id, None).map(|it| inner::shown_view(it.view)).or_else(of_written);
    named("rollup", local.or_else(|| Some(Distributed::of(id)?.view))?)
}
