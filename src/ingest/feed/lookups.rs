//! Refusing a feed that looks up a table which its own rows change. What it found there would depend on how the rows
//! were split into statements.

use super::Feed;
use crate::catalog::feeds::reached_from;
use crate::error::Error;
use crate::pg::{Oid, relation};

impl Feed {
    fn lookups(&self) -> Vec<Oid> {
        self.query().from().into_iter().skip(1).filter_map(|item| item.relation).collect()
    }

    /// The feed's view must exist.
    pub(super) fn require_independent_lookups(&self) {
        self.require_unreached(self.lookups());
    }

    fn require_unreached(&self, lookups: Vec<Oid>) {
        if lookups.is_empty() {
            return;
        }
        let reached = reached_from(&[self.source, self.target]);
        if let Some(lookup) = lookups.into_iter().find(|lookup| reached.contains(lookup)) {
            let [lookup, source] = [lookup, self.source].map(relation::name);
            Error::unsupported(
                format!(
                    "feed \"{}\" cannot look up \"{lookup}\", which changes with its source \"{source}\" or its target",
                    self.name
                ),
                "Join other tables only, and join this one in the query that reads the target.",
            )
            .raise();
        }
    }
}

/// Checks all feeds again after a new feed, view query or partition has changed where `changed` get their rows.
pub fn require_still_independent(changed: &[Oid]) {
    let reached = reached_from(changed);
    for feed in Feed::all() {
        feed.require_unreached(
            feed.lookups().into_iter().filter(|it| reached.contains(it)).collect(),
        );
    }
}
