//! Grids on an invented zone that has every kind of clock change.

use strata_time::calendar::*;
use strata_time::{Expiry, FIRST, Grid, LAST, NULL, RangeSet, Step, Tick, Zone, ZoneSpan, chunks};

#[derive(Clone, Copy)]
struct Changes(&'static [(Tick, Tick)]);

impl Zone for Changes {
    fn span_at(&self, time: Tick) -> ZoneSpan {
        let passed = self.0.partition_point(|&(at, _)| at <= time);
        ZoneSpan {
            offset: passed.checked_sub(1).map_or(0, |last| self.0[last].1),
            until: self.0.get(passed).map(|&(at, _)| at),
        }
    }
}

const ODD: Changes = Changes(&[
    (10 * DAY + 2 * HOUR, HOUR),                 // forward at 02:00
    (20 * DAY, 0),                               // midnight repeats
    (30 * DAY, HOUR),                            // midnight is skipped
    (40 * DAY - 59 * MINUTE, 0),                 // back from 00:01 into the day before
    (50 * DAY + 2 * HOUR, -30 * MINUTE),         // back by half an hour
    (60 * DAY + 30 * MINUTE, DAY - 30 * MINUTE), // a whole day is skipped
    (70 * DAY + 5 * HOUR, 0),                    // most of a day repeats
]);

fn fixed(width: Tick) -> Step {
    Step::Fixed { width, origin: DEFAULT_ORIGIN }
}

fn steady(step: Step) -> Grid<Changes> {
    Grid::temporal(step, None, 0)
}

fn months(count: i64) -> Step {
    Step::Months { count, origin_month: 0 }
}

#[test]
fn months_are_numbered_without_gaps() {
    assert_eq!(month_start(2), 60 * DAY);
    assert_eq!(month_start(-30 * 12), -10_957 * DAY);
    for month in -81_000..40_000 {
        assert_eq!(month_of(month_start(month)), month);
        assert_eq!(month_of(month_start(month) - 1), month - 1);
    }
    assert_eq!(add_months(30 * DAY + HOUR, 1), 59 * DAY + HOUR);
}

#[test]
fn buckets_tile_time_across_clock_changes() {
    let widths = [20 * MINUTE, 45 * MINUTE, HOUR, 2 * HOUR, 7 * HOUR, DAY, 7 * DAY];
    for step in widths.map(fixed).into_iter().chain([months(1)]) {
        for shift in [0, 6 * HOUR] {
            let grid = Grid::temporal(step, Some(ODD), shift);
            let mut start = grid.bucket_start(0);
            while start < 80 * DAY {
                let end = grid.bucket_end(start);
                assert!(end > start);
                for time in (start..end).step_by(10 * MINUTE as usize).chain([end - 1]) {
                    assert_eq!(grid.bucket_start(time), start, "{step:?} at {time}");
                    assert_eq!(grid.bucket_end(time), end, "{step:?} at {time}");
                }
                start = end;
            }
        }
    }
}

#[test]
fn a_repeated_midnight_starts_one_day_and_two_hours() {
    let day = Grid::temporal(fixed(DAY), Some(ODD), 0);
    assert_eq!(day.cover(20 * DAY..20 * DAY + 1), 20 * DAY - HOUR..21 * DAY);
    let hour = Grid::temporal(fixed(HOUR), Some(ODD), 0);
    assert_eq!(hour.bucket_start(20 * DAY - 1), 20 * DAY - HOUR);
    assert_eq!(hour.bucket_start(20 * DAY + 1), 20 * DAY);
}

#[test]
fn truncation_is_not_cut_where_a_day_returns() {
    let grid = Grid::truncating(fixed(DAY), ODD);
    assert_eq!(grid.cover(40 * DAY..40 * DAY + 1), 39 * DAY - HOUR..41 * DAY);
}

#[test]
fn sentinels_are_buckets_of_their_own() {
    let grid = Grid::temporal(months(12), Some(ODD), 0);
    for tick in [FIRST, LAST, NULL] {
        assert_eq!(grid.cover(tick..tick + 1), tick..tick + 1);
    }
    assert_eq!(grid.cut_below(TIMESTAMPS.start), FIRST + 1);
    assert_eq!(grid.cut_above(TIMESTAMPS.end - 1), LAST);
    let integers = Grid::<Changes>::integer(10, 0);
    assert_eq!(integers.cover(FIRST..FIRST + 1), FIRST..FIRST + 8);
    assert_eq!(integers.cover(LAST..LAST + 1), LAST - 7..NULL);
}

#[test]
fn nesting_needs_shared_boundaries() {
    let nests = |coarse, fine| steady(coarse).nests(&steady(fine));
    assert!(nests(fixed(HOUR), fixed(MINUTE)));
    assert!(nests(fixed(HOUR), fixed(HOUR)));
    assert!(nests(months(1), fixed(DAY)));
    assert!(nests(months(12), months(3)));
    assert!(!nests(months(1), fixed(7 * DAY)));
    assert!(!nests(fixed(30 * DAY), months(1)));
    assert!(!nests(fixed(90 * MINUTE), fixed(HOUR)));
    assert!(!nests(fixed(MINUTE), fixed(HOUR)));
}

#[test]
fn chunks_hold_every_bucket_and_never_overlap() {
    let mut rng = fastrand::Rng::with_seed(2);
    let grid = Grid::temporal(fixed(DAY), Some(ODD), 0);
    let mut existing = RangeSet::default();
    for _ in 0..50 {
        let buckets: Vec<Tick> =
            (0..5).map(|_| grid.bucket_start(rng.i128(0..2_000 * DAY))).collect();
        let interval = Some(fixed(rng.i128(HOUR..30 * DAY)));
        for chunk in chunks::missing(&grid, interval, &existing, &buckets) {
            assert_eq!(grid.cover(chunk.clone()), chunk);
            assert!(existing.within(chunk.clone()).is_empty());
            existing.insert(chunk);
        }
        assert!(buckets.iter().all(|&bucket| existing.contains(bucket)));
    }
}

#[test]
fn sparse_buckets_share_chunks_by_default() {
    let buckets: Vec<Tick> = (0..5_000).map(|index| index * 1_000_000_000).collect();
    let grid = Grid::<Changes>::integer(10, 0);
    assert!(chunks::missing(&grid, None, &RangeSet::default(), &buckets).len() <= 128);
}

#[test]
fn a_zone_nests_only_since_its_last_odd_offset() {
    let (days, hours) = (Grid::temporal(fixed(DAY), Some(ODD), 0), steady(fixed(HOUR)));
    let since = days.nests_since(&hours).unwrap();
    assert!((70 * DAY + HOUR..=72 * DAY).contains(&since), "{since}");
    assert!((0..20).all(|day| days.cut_below(since + day * DAY) % HOUR == 0));
    assert_eq!(days.nests_since(&steady(fixed(MINUTE))), Some(FIRST + 1));
    assert_eq!(days.nests_since(&steady(fixed(7 * HOUR))), None);
}

#[test]
fn slices_are_whole_buckets_that_tile_the_span() {
    let grid = Grid::temporal(fixed(DAY), Some(ODD), 0);
    for (days, count) in [(1, 12), (5, 12), (80, 12), (80, 1)] {
        let span = grid.cover(0..days * DAY);
        let slices = grid.split(span.clone(), count);
        assert!(slices.len() as Tick <= count && slices.len() as Tick >= count.min(days) - 1);
        assert!(
            slices.iter().all(|slice| !slice.is_empty() && grid.cover(slice.clone()) == *slice)
        );
        assert!(slices.windows(2).all(|two| two[0].end == two[1].start));
        assert_eq!(slices.into_iter().collect::<RangeSet>(), span.into());
    }
}

#[test]
fn a_bucket_is_sealed_once_all_its_time_is_gone() {
    let grid = Grid::<Changes>::integer(10, 0);
    let expiry = Expiry::default().emptied(&(FIRST..25).into());
    assert_eq!((expiry.touched(&grid), expiry.sealed(&grid)), (FIRST..30, (FIRST..20).into()));
    let expiry = expiry.unsealed(&(3..4).into());
    assert_eq!(expiry.sealed(&grid), [FIRST..0, 10..20].into_iter().collect());
    let expiry = expiry.thinned(&(40..41).into());
    assert_eq!((expiry.touched(&grid).end, expiry.sealed(&grid).hull().unwrap().end), (50, 20));
    assert_eq!(expiry.emptied(&(0..30).into()).sealed(&grid), (FIRST..30).into());
}

#[test]
fn many_late_rows_leave_few_ranges_and_none_of_them_gone() {
    let late: RangeSet = (0..1000).map(|n| n * n..n * n + 1).collect();
    let expiry = Expiry::default().emptied(&(FIRST..2_000_000).into()).unsealed(&late);
    assert!(
        expiry.expired_ranges.len() <= 129 && expiry.expired_ranges.intersection(&late).is_empty()
    );
    assert!(expiry.expired_ranges.contains(-1) && expiry.expired_ranges.contains(1_999_999));
}

#[test]
fn steps_are_found_by_asking_even_where_a_clock_goes_back() {
    use strata_time::steps::{self, follow, test_points};
    let is_flat = |span: &strata_time::Span, step: &dyn Fn(Tick) -> Tick| {
        steps::is_flat(&test_points(span, &[ODD], &[-3 * DAY]), step)
    };
    let local_day = |time: Tick| (time + ODD.span_at(time).offset).div_euclid(DAY);
    let hour = |start: Tick| start..start + HOUR;
    assert!(is_flat(&hour(5 * DAY), &local_day));
    // It starts and ends in one day, with a minute of the next in between.
    let odd = hour(40 * DAY - 90 * MINUTE);
    assert_eq!(local_day(odd.start), local_day(odd.end - 1));
    assert!(!is_flat(&odd, &local_day));
    assert!(!is_flat(&hour(odd.start + 3 * DAY), &|time| local_day(time - 3 * DAY)));
    assert!(follow(&steady(fixed(HOUR)), 0..9 * DAY, local_day));
    assert!(!follow(&steady(fixed(HOUR)), 51 * DAY..59 * DAY, local_day));
}

#[test]
fn a_digest_changes_with_any_offset_or_its_time() {
    let digest = Changes(&[(DAY, HOUR), (9 * DAY, 0)]).digest();
    assert_eq!(digest, Changes(&[(DAY, HOUR), (2 * DAY, HOUR), (9 * DAY, 0)]).digest());
    for other in [
        Changes(&[(DAY, HOUR)]),
        Changes(&[(DAY, HOUR), (9 * DAY + SECOND, 0)]),
        Changes(&[(DAY, 2 * HOUR), (9 * DAY, 0)]),
    ] {
        assert_ne!(digest, other.digest());
    }
}

#[test]
fn a_format_is_constant_within_its_finest_pattern() {
    for (format, unit) in [
        ("YYYY", Some("year")),
        ("yyyy \"quarter\" Q", Some("quarter")),
        ("FMMonth YYYY", Some("month")),
        ("IYYY-IW", Some("day")),
        ("YYYY-MM-DD\"T\"HH24:00", Some("hour")),
        ("HH12:MI", Some("minute")),
        ("HH24:MI:SS", None),
        ("YYYY TZ", None),
        ("\\\"SS\\\"", None),
    ] {
        assert_eq!(strata_time::steps::unit_of_format(format), unit, "{format}");
    }
}
