//! Bucket boundaries in a time zone, where the local clock can jump.

use crate::calendar::DAY;
use crate::{Step, Tick};

/// More than any two UTC offsets differ: POSIX zone strings allow a week either way.
const REACH: Tick = 15 * DAY;

#[derive(Clone, Copy, Debug)]
pub struct ZoneSpan {
    /// Local time minus UTC.
    pub offset: Tick,
    /// When the offset next changes, if it ever does.
    pub until: Option<Tick>,
}

pub trait Zone: Copy {
    fn span_at(&self, time: Tick) -> ZoneSpan;

    fn local(&self, time: Tick) -> Tick {
        time + self.span_at(time).offset
    }

    /// Hashes the zone's offsets from about 1800 to 2100. Digests are stored, so the arithmetic must not change.
    fn digest(&self) -> i64
    where
        Self: Sized,
    {
        let (from, to) = (-200 * 365 * DAY, 100 * 365 * DAY);
        let mut offset = self.span_at(from).offset;
        let mut words = vec![offset];
        for change in changes(self, from, to) {
            let before = std::mem::replace(&mut offset, self.span_at(change).offset);
            words.extend([change, offset].into_iter().filter(|_| offset != before));
        }
        let mix = |digest: i64, word: Tick| {
            (digest.rotate_left(23) ^ word as i64).wrapping_mul(0x5851_f42d_4c95_7f2d)
        };
        words.into_iter().fold(1, mix)
    }
}

/// The clock changes after `from`, up to and including `to`.
pub(crate) fn changes(zone: &impl Zone, from: Tick, to: Tick) -> impl Iterator<Item = Tick> {
    std::iter::successors(zone.span_at(from).until, |&change| zone.span_at(change).until)
        .take_while(move |&change| change <= to)
}

/// Buckets of a day or more start when the clock first reaches them, so a repeated midnight
/// starts one day. Shorter ones start each time that the clock shows or skips their start.
fn starts_once(step: Step) -> bool {
    step.mean_width() >= DAY
}

pub(crate) fn floor(zone: &impl Zone, step: Step, time: Tick) -> Tick {
    if starts_once(step) {
        return first_reaching(zone, step.floor(latest_shown(zone, time)));
    }
    let offset = zone.span_at(time).offset;
    let start = step.floor(time + offset) - offset;
    match changes(zone, start, time).last() {
        None => start,
        Some(change) if step.floor(change + offset) > zone.local(change - 1) => change,
        Some(change) => floor(zone, step, change - 1),
    }
}

pub(crate) fn next(zone: &impl Zone, step: Step, time: Tick) -> Tick {
    if starts_once(step) {
        return first_reaching(zone, step.next(latest_shown(zone, time)));
    }
    let ZoneSpan { offset, until } = zone.span_at(time);
    let start = step.next(time + offset) - offset;
    match until.filter(|&change| change <= start) {
        None => start,
        Some(change) if floor(zone, step, change) == change => change,
        Some(change) => next(zone, step, change),
    }
}

/// The highest reading of the clock up to `time`.
fn latest_shown(zone: &impl Zone, time: Tick) -> Tick {
    changes(zone, time - REACH, time)
        .map(|change| zone.local(change - 1))
        .fold(zone.local(time), Tick::max)
}

/// The first instant at which the clock shows `local` or later.
fn first_reaching(zone: &impl Zone, local: Tick) -> Tick {
    let mut from = local - REACH;
    loop {
        let ZoneSpan { offset, until } = zone.span_at(from);
        let reached = (local - offset).max(from);
        match until {
            Some(change) if change <= reached => from = change,
            _ => return reached,
        }
    }
}

/// What `date_trunc` returns. Near a few clock changes, that lies outside the times that it groups.
fn truncate(zone: &impl Zone, step: Step, time: Tick) -> Tick {
    let offset = zone.span_at(time).offset;
    let start = step.floor(time + offset);
    if !starts_once(step) {
        return start - offset;
    }
    let in_force = changes(zone, start - REACH, start + REACH)
        .filter(|&change| zone.local(change) <= start)
        .last();
    start - zone.span_at(in_force.unwrap_or(start - REACH)).offset
}

/// Whether `date_trunc` keeps every time on its own side of `cut`.
pub(crate) fn truncation_respects(zone: &impl Zone, step: Step, cut: Tick) -> bool {
    // Truncation never decreases between two changes, so only their edges can be on the wrong side.
    changes(zone, cut - REACH, cut + REACH)
        .chain([cut])
        .flat_map(|edge| [edge - 1, edge])
        .all(|time| (time < cut) == (truncate(zone, step, time) < cut))
}
