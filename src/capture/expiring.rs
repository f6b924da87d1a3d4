//! The DELETE with which rows expire. Capture ignores it, since the rollups keep those rows as history.

use crate::catalog::RollupId;
use crate::error::Error;
use crate::rollup::Rollup;
use std::cell::RefCell;
use strata_time::{RangeSet, Tick};

thread_local! {
    static EXPIRING: RefCell<Option<Expiring>> = const { RefCell::new(None) };
}

/// A DELETE of all the rows of a table at `times`.
pub struct Expiring {
    /// The bases that bucket those times.
    pub bases: Vec<RollupId>,
    /// The table's bases that have no time, and so cannot tell whether a row is at `times`.
    pub timeless: Vec<RollupId>,
    pub times: RangeSet,
    /// Rollups whose source the DELETE could cascade to. Deleting a row that one of them still needs is an error.
    pub endangered: Vec<RollupId>,
}

/// What a change to a source is, to one of its rollups.
pub(super) enum Cause {
    Expiry,
    /// Another change, as by a trigger. These rollups may have taken it for expiry, and must be invalidated.
    Other(Vec<RollupId>),
}

impl Expiring {
    pub fn run<R>(self, delete: impl FnOnce() -> R) -> R {
        struct Restore(Option<Expiring>);
        impl Drop for Restore {
            fn drop(&mut self) {
                EXPIRING.set(self.0.take());
            }
        }
        let _restore = Restore(EXPIRING.replace(Some(self)));
        delete()
    }

    /// As `run`, for replicated deletes that arrive one by one. Lasts until `end` or the end of the transaction.
    pub fn begin(self) {
        EXPIRING.set(Some(self));
    }

    pub fn end() {
        EXPIRING.set(None);
    }
}

pub fn is_expiring() -> bool {
    EXPIRING.with_borrow(Option::is_some)
}

/// `sign` is the changed row's, if its trigger tells.
#[inline]
pub(super) fn cause(rollup: &Rollup, tick: Tick, sign: Option<i32>) -> Cause {
    EXPIRING.with_borrow(|expiring| match expiring {
        None => Cause::Other(Vec::new()),
        Some(it) if it.timeless.contains(&rollup.id) => match sign {
            Some(..0) => Cause::Expiry,
            _ => Cause::Other(vec![rollup.id]),
        },
        Some(_) if sign > Some(0) => Cause::Other(Vec::new()),
        Some(it) if it.bases.contains(&rollup.id) && it.times.contains(tick) => Cause::Expiry,
        Some(it) if it.endangered.contains(&rollup.id) => {
            Error::ExpiryCascades(rollup.definition.source()).raise()
        }
        Some(it) if it.bases.contains(&rollup.id) => Cause::Other(it.timeless.clone()),
        Some(_) => Cause::Other(Vec::new()),
    })
}
