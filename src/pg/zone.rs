//! PostgreSQL's time zones.

use super::{compat, text};
use pgrx::pg_sys;
use strata_time::calendar::SECOND;
use strata_time::{Tick, Zone, ZoneSpan};

/// Seconds from 1970 to 2000.
const UNIX_TO_POSTGRES: i64 = 946_684_800;

/// Loaded zones are never freed.
#[derive(Clone, Copy)]
pub struct TimeZone(*const pg_sys::pg_tz);

impl TimeZone {
    /// The zone that `AT TIME ZONE` takes the name for.
    pub fn named(name: &str) -> Self {
        Self(compat::decode_time_zone(text::c_string(name)))
    }

    pub fn of_session() -> Self {
        // SAFETY: reads a global.
        Self(unsafe { pg_sys::session_timezone })
    }
}

/// The `DTK_*` number of a unit of time, in any spelling that `date_trunc` accepts.
pub fn decode_unit(unit: &str) -> Option<u32> {
    let mut number = 0;
    // SAFETY: takes a terminated string.
    let kind =
        unsafe { pg_sys::DecodeUnits(0, text::c_string(&unit.to_ascii_lowercase()), &mut number) };
    (kind as u32 == pg_sys::UNITS).then_some(number as u32)
}

impl Zone for TimeZone {
    fn span_at(&self, time: Tick) -> ZoneSpan {
        // It only searches the loaded rules and cannot raise an error, so it needs no guard.
        unsafe extern "C" {
            fn pg_next_dst_boundary(
                time: *const i64,
                offset_before: *mut std::ffi::c_long,
                is_dst_before: *mut i32,
                boundary: *mut i64,
                offset_after: *mut std::ffi::c_long,
                is_dst_after: *mut i32,
                zone: *const pg_sys::pg_tz,
            ) -> i32;
        }
        let seconds = time.div_euclid(SECOND) as i64 + UNIX_TO_POSTGRES;
        let (mut offset, mut boundary) = (0, 0);
        // SAFETY: every pointer is to a live value.
        let mut search = |from: i64| unsafe {
            pg_next_dst_boundary(&from, &mut offset, &mut 0, &mut boundary, &mut 0, &mut 0, self.0)
                > 0
        };
        // Asked at the very last change in its table, it overlooks the rule that repeats from there.
        let changes = search(seconds) || search(seconds + 1);
        ZoneSpan {
            offset: Tick::from(offset) * SECOND,
            until: changes.then(|| Tick::from(boundary - UNIX_TO_POSTGRES) * SECOND),
        }
    }
}
