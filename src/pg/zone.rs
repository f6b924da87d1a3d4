//! PostgreSQL's time zones.

use super::{compat, text};
use pgrx::pg_sys;
use strata_time::calendar::SECOND;
use strata_time::{Tick, Zone, ZoneSpan};

pub use compat::HAS_OWN_ABBREVIATIONS;

/// Seconds from 1970 to 2000.
const UNIX_TO_POSTGRES: i64 = 946_684_800;

/// Loaded zones are never freed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimeZone(*const pg_sys::pg_tz);

// SAFETY: a zone is never changed or freed.
unsafe impl Send for TimeZone {}
unsafe impl Sync for TimeZone {}

impl TimeZone {
    /// The zone that `AT TIME ZONE` takes the name for.
    pub fn named(name: &str) -> Self {
        Self(compat::decode_time_zone(text::c_string(name)))
    }

    pub fn of_session() -> Self {
        // SAFETY: reads a global.
        Self(unsafe { pg_sys::session_timezone })
    }

    pub fn name(self) -> String {
        // SAFETY: the zone is live, and has a terminated name.
        unsafe { text::read(pg_sys::pg_get_timezone_name(self.0.cast_mut())) }.unwrap_or_default()
    }

    /// Those that it gives a meaning of its own while it is the session's.
    pub fn abbreviations(self) -> Vec<String> {
        // SAFETY: the zone is live.
        unsafe { compat::abbreviations(self.0) }
    }
}

/// The value of `timezone_abbreviations`.
pub fn abbreviation_set() -> String {
    // SAFETY: the name is terminated, and the value is null or terminated.
    unsafe { text::read(pg_sys::GetConfigOption(c"timezone_abbreviations".as_ptr(), false, false)) }
        .unwrap_or_default()
}

/// The names of the zones that have `name` among their `abbreviations`. It reads every zone's file.
pub fn abbreviating(name: &str) -> Vec<String> {
    if !HAS_OWN_ABBREVIATIONS {
        return Vec::new();
    }
    let has_it =
        |zone: &TimeZone| zone.abbreviations().iter().any(|own| own.eq_ignore_ascii_case(name));
    map_all(|zone| has_it(&zone).then(|| zone.name())).into_iter().flatten().collect()
}

/// The digest of each zone's rules. It reads every zone's file.
pub fn all_digests() -> Vec<i64> {
    map_all(|zone| zone.digest())
}

/// A zone is live only until the next is read, so `read` must not keep it.
fn map_all<T>(read: impl Fn(TimeZone) -> T) -> Vec<T> {
    // SAFETY: the enumeration is live until its end, and this file's callers keep no zone.
    unsafe {
        let all = pg_sys::pg_tzenumerate_start();
        let next = || pg_sys::pg_tzenumerate_next(all).as_ref().map(|zone| TimeZone(zone));
        let results = std::iter::from_fn(next).map(read).collect();
        pg_sys::pg_tzenumerate_end(all);
        results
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
