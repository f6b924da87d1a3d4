//! Refusing a feed that looks up what its own rows change, as it would find more or less there
//! depending on how the rows were split into statements.

use super::Feed;
use crate::catalog::feeds::reached_from;
use crate::error::Error;
use crate::pg::{Oid, relation};

impl Feed {
    fn lookups(&self) -> Vec<Oid> {
        self.query().from().into_iter().skip(1).filter_map(|item| item.relation).collect()
    }

    /// Needs its view.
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

/// After relations have got their rows from elsewhere: by a new feed, a new query or a new partition.
pub fn require_still_independent(changed: &[Oid]) {
    let reached = reached_from(changed);
    for feed in Feed::all() {
        feed.require_unreached(
            feed.lookups().into_iter().filter(|it| reached.contains(it)).collect(),
        );
    }
}
