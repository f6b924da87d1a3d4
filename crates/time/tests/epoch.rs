use strata_time::calendar::{SECOND, TIMESTAMPS};
use strata_time::epoch::Epoch;
use strata_time::{FIRST, LAST, Tick};

const ALL: [Epoch; 5] = [
    Epoch { per_second: 1, truncates: false },
    Epoch::MILLISECONDS,
    Epoch { per_second: 1_000, truncates: true },
    Epoch { per_second: 1_000_000, truncates: true },
    Epoch { per_second: 1_000_000_000, truncates: true },
];

fn counts(epoch: Epoch) -> impl Iterator<Item = i64> {
    let seconds = [-2, -1, 0, 1, 1_700_000_000].map(|it| it * epoch.per_second);
    seconds.into_iter().flat_map(|it| it - 2..it + 3).chain([i64::MIN, i64::MAX])
}

#[test]
fn a_tick_is_in_the_second_that_sql_computes() {
    for epoch in ALL {
        for count in counts(epoch).filter(|&it| TIMESTAMPS.contains(&epoch.tick(it))) {
            let second = if epoch.truncates {
                count / epoch.per_second
            } else {
                count.div_euclid(epoch.per_second)
            };
            assert_eq!(
                epoch.tick(count).div_euclid(SECOND) + 946_684_800,
                Tick::from(second),
                "{epoch:?} {count}"
            );
        }
    }
}

#[test]
fn a_bound_selects_just_the_counts_from_its_tick_on() {
    for epoch in ALL {
        let ticks = counts(epoch).flat_map(|it| epoch.tick(it) - 1..epoch.tick(it) + 2);
        for tick in ticks.chain([FIRST, TIMESTAMPS.start, TIMESTAMPS.end, LAST, LAST + 1]) {
            for count in counts(epoch) {
                let is_selected = epoch.least_from(tick).is_some_and(|least| count >= least);
                assert_eq!(is_selected, epoch.tick(count) >= tick, "{epoch:?} {count} {tick}");
            }
        }
    }
}
