//! Times that are stored as a count since 1970: in an integer, or in a version 7 UUID.

use crate::calendar::{SECOND, TIMESTAMPS};
use crate::{FIRST, LAST, Tick};

const UNIX_EPOCH: Tick = -946_684_800 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// The units in a second.
    pub per_second: i64,
    /// Whether a count goes to whole seconds by integer division, which rounds up before 1970.
    pub truncates: bool,
}

impl Epoch {
    pub const MILLISECONDS: Self = Self { per_second: 1_000, truncates: false };

    /// What a count before 1970 gains by rounding up.
    fn gain(self) -> Tick {
        if self.truncates { Tick::from(self.per_second) - 1 } else { 0 }
    }

    /// A time in the same second as the count's. It never falls as the count grows, and is infinite where no timestamp is.
    pub fn tick(self, count: i64) -> Tick {
        let count = if count < 0 { (Tick::from(count) + self.gain()).min(0) } else { count.into() };
        match UNIX_EPOCH + (count * SECOND).div_euclid(self.per_second.into()) {
            tick if tick < TIMESTAMPS.start => FIRST,
            tick if tick >= TIMESTAMPS.end => LAST,
            tick => tick,
        }
    }

    /// The least count whose tick is not below `tick`, if there is one.
    pub fn least_from(self, tick: Tick) -> Option<i64> {
        if tick <= FIRST {
            return Some(i64::MIN);
        }
        let since =
            (tick <= LAST).then(|| tick.clamp(TIMESTAMPS.start, TIMESTAMPS.end) - UNIX_EPOCH)?;
        let count = (since * Tick::from(self.per_second) + SECOND - 1).div_euclid(SECOND);
        (if count <= 0 { count - self.gain() } else { count }).max(i64::MIN.into()).try_into().ok()
    }
}
