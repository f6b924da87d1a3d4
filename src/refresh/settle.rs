//! A refresh that leaves nothing pending in its caller's snapshot, for rows that are about to leave.

use super::batch::{self, Request};
use crate::capture::{fence, notes};
use crate::catalog::Rollup;
use crate::pg::memory;
use crate::pg::snapshot::{self, Snapshot};
use strata_time::{EVERYTHING, FIRST, Tick};

/// Stores all that `bases` have before `end`, or all that is pending below their watermarks, and
/// lends the snapshot in which that holds. The caller has their refresh locks.
pub fn with_settled<R>(
    bases: &[Rollup],
    end: Option<Tick>,
    work: impl FnOnce(&Snapshot) -> R,
) -> R {
    let target = |base: &Rollup| {
        let definition = &base.definition;
        end.map(|end| if definition.takes_deltas { end } else { definition.grid.cut_above(end) })
    };
    for base in bases {
        base.require_ready();
        notes::log_early(base.id);
        target(base).into_iter().for_each(|target| fence::raise(base.id, target));
    }
    snapshot::with_next(|snapshot| {
        for base in bases {
            let mut request = Request {
                window: end.map_or(EVERYTHING, |end| base.definition.grid.cover(FIRST..end)),
                target: target(base),
                // What is pending in a rollup below is in no log of this one.
                force: base.below().is_some(),
                is_final: true,
                last_length: None,
            };
            batch::claim(base, snapshot);
            loop {
                let run = |snapshot: &Snapshot| {
                    batch::run(base, base.entry_at(snapshot), &request, snapshot)
                };
                let outcome = memory::scratch(|| snapshot.with_own_writes(run));
                let Some(rest) = outcome.rest else { break };
                (request.window.start, request.last_length) = (rest.start, outcome.length);
            }
        }
        snapshot.with_own_writes(work)
    })
}
