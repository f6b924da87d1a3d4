use strata_time::schedule::{LONGEST_PAUSE, Pace, WorkerArgs};

const SECOND: i64 = 1_000_000;
const INTERVAL: i64 = 5 * SECOND;

#[test]
fn writes_bring_a_visit_and_many_bring_it_early() {
    let mut pace = Pace::new(u64::MAX, 0);
    assert_eq!(pace.due(u64::MAX, INTERVAL), None);
    assert_eq!(pace.due(10, INTERVAL), Some(INTERVAL));
    assert!(pace.due(50_000, INTERVAL) < Some(SECOND));
    assert_eq!(
        pace.start_run(50_000, INTERVAL, SECOND),
        WorkerArgs { is_early: true, is_quiet: false, idle_pause: INTERVAL }
    );
    pace.end_run(2 * SECOND);
    assert_eq!(pace.due(50_001, INTERVAL), Some(2 * SECOND + INTERVAL));
}

#[test]
fn a_quiet_database_is_visited_ever_less_often() {
    let (mut pace, mut now, mut visits) = (Pace::new(0, 0), 0, 0);
    while now < 3_600 * SECOND {
        let args = pace.start_run(0, INTERVAL, now);
        assert!(!args.is_early && (INTERVAL..=LONGEST_PAUSE).contains(&args.idle_pause));
        (now, visits) = (now + args.idle_pause, visits + 1);
    }
    assert!(visits < 70, "{visits}");
    assert_eq!(pace.start_run(1, INTERVAL, now).idle_pause, INTERVAL);
}

#[test]
fn a_policy_waits_for_a_partition_unless_that_doubles_the_age() {
    use strata_time::calendar::{DAY, HOUR, MINUTE};
    let pause = |age, wait| i128::from(strata_time::schedule::policy_pause(age, wait));
    assert_eq!(pause(Some(100 * MINUTE), None), MINUTE);
    assert_eq!(pause(Some(7 * DAY), Some(5 * HOUR)), 5 * HOUR);
    assert_eq!(pause(Some(7 * DAY), Some(20 * DAY)), HOUR);
}
