//! Detects changed time zone rules, which arrive with a tzdata update and so fire no event trigger.

use crate::capture::txn_changes;
use crate::catalog::rollups;
use crate::code::Code;
use crate::rollup::Rollup;
use strata_time::EVERYTHING;

/// Invalidates a base and its levels if they were stored under different rules. The caller holds the refresh lock.
pub fn follow(base: &Rollup) {
    for member in base.and_levels(None) {
        let Some(rules) = Code::of(&member).reach.zones.digest_of_rules() else { continue };
        let known = rollups::zone_rules(member.id);
        if known != Some(rules) {
            rollups::set_zone_rules(member.id, rules);
            known.into_iter().for_each(|_| txn_changes::changed_by_ddl(base.id, EVERYTHING));
        }
    }
}
