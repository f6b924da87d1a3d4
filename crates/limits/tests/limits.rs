use strata_limits::MB;
use strata_limits::advice::{Case, Cause, Holder};
use strata_limits::budget::{MemoryBackoff, work_mem};
use strata_limits::ledger::{Slot, survey};
use strata_limits::verdict::{Breach, Ceilings, Limit, Share, Usage};

fn running(leader: u64, account: u64, private: u64, shared: u64) -> Slot {
    let slot = Slot::default();
    slot.is_running.set(1);
    slot.leader.set(leader);
    slot.account.set(account);
    slot.private_bytes.set(private);
    slot.shared_bytes.set(shared);
    slot
}

#[test]
fn workers_count_toward_their_statement_and_shared_memory_counts_once() {
    let idle_with_cursor = running(4, 7, 0, 0);
    idle_with_cursor.stop();
    idle_with_cursor.parked_bytes.set(5);
    let slots = [
        running(0, 7, 10, 0),
        running(0, 7, 20, 100),
        running(0, 7, 30, 100),
        running(3, 8, 1000, 0),
        idle_with_cursor,
        Slot::default(),
    ];
    let (user, server) =
        (Share { bytes: 165, statements: 2 }, Share { bytes: 1165, statements: 3 });
    assert_eq!(survey(&slots, 0), Usage { statement: 160, processes: 3, user, server });
}

#[test]
fn a_shared_ceiling_spares_what_is_small_or_not_growing() {
    let ceilings = Ceilings { server: 100 * MB, ..Ceilings::default() };
    let usage = |statement| Usage {
        statement,
        server: Share { bytes: 101 * MB, statements: 2 },
        ..Usage::default()
    };
    assert_eq!(
        ceilings.judge(&usage(2 * MB), true).map(|breach| breach.limit),
        Some(Limit::Server)
    );
    assert_eq!(ceilings.judge(&usage(2 * MB), false), None);
    assert_eq!(ceilings.judge(&usage(MB / 2), true), None);
}

#[test]
fn it_looks_more_often_near_a_ceiling() {
    let ceilings = Ceilings { query: 64 * MB, ..Ceilings::default() };
    let pause = |statement| ceilings.pause(&Usage { statement, ..Usage::default() });
    assert!(pause(0) > pause(60 * MB) && pause(60 * MB) > pause(64 * MB));
}

#[test]
fn the_first_look_comes_before_workers_can_overshoot() {
    let own = Ceilings { query: 64 * MB, ..Ceilings::default() };
    assert_eq!(own.first_pause(0), own.pause(&Usage { processes: 4, ..Usage::default() }));
    let shared = Ceilings { server: 64 * MB, ..Ceilings::default() };
    assert_eq!(shared.first_pause(0), own.first_pause(64 * MB), "others may have filled it");
}

#[test]
fn budgets_shrink_and_end() {
    assert_eq!(work_mem(64 * MB, 8.0), 4 * MB);
    assert_eq!(work_mem(MB, 1000.0), 64 << 10);
    let tries =
        std::iter::successors(Some(MemoryBackoff::default()), |backoff| backoff.tighter(500_000));
    assert_eq!(
        tries.map(|backoff| backoff.batch_rows(500_000)).collect::<Vec<_>>(),
        [500_000, 500_000, 62_500, 7_812, 976]
    );
}

#[test]
fn the_cheapest_fix_comes_first() {
    let cause = Cause::Grouping { is_hashed: true, counts_distinct: true, collector: None };
    let case = Case {
        breach: Breach {
            limit: Limit::User,
            ceiling: 64 * MB,
            used: Share { bytes: 64 * MB + 1, statements: 2 },
        },
        role: "analyst".into(),
        statement_bytes: 60 * MB,
        processes: 3,
        largest: Holder { label: "HashAggregate".into(), bytes: 20 * MB, cause },
        has_budget: false,
    };
    assert_eq!(
        case.message(),
        "2 statements of role \"analyst\" hold 64.1 MB of memory, more than strata.max_user_memory (64 MB)"
    );
    let places = ["uniq", "coarser", "spills", "index", "parallel", "at once", "raise"]
        .map(|word| case.hint().find(word).unwrap());
    assert!(places.is_sorted(), "{}", case.hint());
}
