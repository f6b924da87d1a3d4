//! When a job runs next.

use crate::Tick;
use crate::calendar::{MINUTE, SECOND};

/// The pause after the given number of failures in a row: doubling, from a second to a minute.
pub fn backoff(failures: u32) -> Tick {
    (SECOND << failures.saturating_sub(1).min(6)).min(MINUTE)
}
