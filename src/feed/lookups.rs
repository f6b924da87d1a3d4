//! Refusing a feed that looks up what its own rows change, as it would find more or less there
//! depending on how the rows were split into statements.

use super::Feed;
use crate::error::Error;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation};

/// The relations in which a row that is inserted into one of `starts` can show.
fn reached_from(starts: &[Oid]) -> Vec<Oid> {
    const REACHED: &str = "WITH RECURSIVE reached (relation) AS (
            SELECT relation::oid FROM unnest($1) AS start, strata_internal.family(start, NULL) UNION SELECT unnest($1)
            UNION
            SELECT next.relation FROM reached, LATERAL (
                SELECT inhparent FROM pg_inherits WHERE inhrelid = reached.relation
                UNION ALL SELECT target::oid FROM strata_internal.feed WHERE source = reached.relation
                UNION ALL SELECT view::oid FROM strata_internal.rollup WHERE reached.relation::regclass = ANY (tables || source)
                UNION ALL SELECT ev_class FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid JOIN pg_class ON pg_class.oid = ev_class
                WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, reached.relation)
                  AND (relkind, rulename) = ('v', '_RETURN')
            ) AS next (relation)
        ) TABLE reached";
    sql(REACHED).bind(starts.to_vec()).column()
}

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
