//! New rules for a time zone, which come with an update of the system and with no DDL.

use crate::capture::notes;
use crate::catalog::Rollup;
use crate::code::Code;
use crate::pg::sql::sql;
use strata_time::EVERYTHING;

/// Invalidates what a base and its levels have stored under other rules. The caller holds the refresh lock.
pub fn follow(base: &Rollup) {
    const KNOWN: &str = "SELECT zone_rules FROM strata_internal.rollup WHERE id = $1";
    const RECORD: &str = "UPDATE strata_internal.rollup SET zone_rules = $2 WHERE id = $1";
    for member in base.and_levels(None) {
        let Some(rules) = Code::of(&member).reach.zones.digest_of_rules() else { continue };
        let known = sql(KNOWN).bind(member.id).value::<i64>();
        if known != Some(rules) {
            sql(RECORD).bind(member.id).bind(rules).run();
            known.into_iter().for_each(|_| notes::restructured(base.id, EVERYTHING));
        }
    }
}
