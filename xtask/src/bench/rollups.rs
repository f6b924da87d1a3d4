//! Refreshes and reads, beside TimescaleDB, a plain materialized view and the raw query.

use super::contenders::{END, System, late_rows, on_log, update_one};
use super::{chart, print_header, print_row, verdict};
use crate::workload::{NewRows, ROWS, median, time};
use anyhow::Result;
use postgres::Client;
use std::time::Duration;
use strata_devserver::Server;

const METHOD: &str = "\
Times are medians in ms, planning included. The systems take turns, each for the stated rounds or at least 3 rounds and
10 seconds. The rollups of pg_strata are a minute rollup with an hour and a day level; the others stack theirs.";
const PATIENCE: Duration = Duration::from_secs(10);

struct Contender {
    system: System,
    client: Client,
    new_rows: NewRows,
}

/// What one round runs first, and then against the clock.
struct Round {
    before: Vec<String>,
    timed: Vec<String>,
}

struct Contest {
    contenders: Vec<Contender>,
    /// For the chart: each measure, and how many times faster we are.
    ratios: Vec<(String, f64)>,
}

impl Contest {
    /// `raw` runs in place of a round, as a further side. `least` is the target, in times faster.
    fn measure(
        &mut self,
        name: &str,
        rounds: usize,
        least: Option<f64>,
        raw: Option<&str>,
        plan: impl Fn(&mut Contender) -> Option<Round>,
    ) -> Result<()> {
        let count = self.contenders.len();
        let mut times: Vec<Vec<Duration>> = vec![Vec::new(); count + 1];
        for round in 0..=rounds {
            for (side, times) in times.iter_mut().enumerate() {
                let contender = &mut self.contenders[side % count];
                if times.len() >= 3 && times.iter().sum::<Duration>() > PATIENCE {
                    continue;
                }
                let work = if side < count { plan(contender) } else { raw.and_then(read) };
                let Some(Round { before, timed }) = work else { continue };
                let mut run = |statements: Vec<String>| {
                    statements
                        .iter()
                        .try_for_each(|statement| Ok(contender.client.batch_execute(statement)?))
                };
                run(before)?;
                let taken = time(|| run(timed))?;
                times.extend((round > 0).then_some(taken));
            }
        }
        let of_side = |side: usize| {
            let mut times: Vec<f64> =
                times[side].iter().map(|time| time.as_secs_f64() * 1e3).collect();
            times.sort_by(f64::total_cmp);
            (!times.is_empty()).then(|| median(&times))
        };
        let of = |system| {
            of_side(self.contenders.iter().position(|contender| contender.system == system)?)
        };
        let ratio =
            of(System::Timescale).zip(of(System::Strata)).map(|(theirs, ours)| theirs / ours);
        let figures =
            [of(System::Strata), of(System::Timescale), of(System::Matview), of_side(count), ratio];
        let mut cells = vec![name.to_owned()];
        cells.extend(figures.map(|figure| figure.map(super::figure).unwrap_or_default()));
        cells.push(
            least
                .map(|least| {
                    verdict(
                        format!("{least:.2}").trim_end_matches('0').trim_end_matches('.').into(),
                        ratio.is_none_or(|ratio| ratio >= least),
                    )
                })
                .unwrap_or_default(),
        );
        print_row(&cells);
        self.ratios.extend(ratio.map(|ratio| (name.to_owned(), ratio)));
        Ok(())
    }

    fn run_on_each(&mut self, statements: impl Fn(System) -> Vec<String>) -> Result<()> {
        for Contender { system, client, .. } in &mut self.contenders {
            statements(*system).iter().try_for_each(|statement| client.batch_execute(statement))?;
        }
        Ok(())
    }
}

fn read(query: &str) -> Option<Round> {
    Some(Round { before: Vec::new(), timed: vec![query.into()] })
}

pub fn run(server: &Server) -> Result<()> {
    let mut contest = Contest { contenders: Vec::new(), ratios: Vec::new() };
    for system in [System::Strata, System::Timescale, System::Matview] {
        match system.database(server, "rollups")? {
            Some(mut client) => {
                system.load(&mut client)?;
                contest.contenders.push(Contender {
                    system,
                    client,
                    new_rows: NewRows::after(ROWS, END),
                });
            }
            None => println!(
                "TimescaleDB is not installed, so it is left out, and no target is checked."
            ),
        }
    }
    println!("{METHOD}");
    print_header(&[
        "ms",
        "pg_strata",
        "TimescaleDB",
        "materialized view",
        "raw query",
        "times faster",
        "target",
    ]);
    three_levels(&mut contest)?;
    daily(&mut contest)?;
    super::columnstore::run(contest.contenders.iter_mut().map(|on| (on.system, &mut on.client)))?;
    chart::save(&contest.ratios)
}

fn three_levels(contest: &mut Contest) -> Result<()> {
    let drop = || {
        ["by_day", "by_hour", "by_minute"]
            .map(|name| format!("DROP MATERIALIZED VIEW IF EXISTS {name}"))
            .to_vec()
    };
    contest.measure("first build of minute, hour and day", 3, Some(1.5), None, |on| {
        Some(Round { before: drop(), timed: on.system.create_three() })
    })?;
    contest.run_on_each(|_| vec!["VACUUM ANALYZE".into()])?;

    let one_endpoint = |from: &str| format!("SELECT * FROM {from} WHERE endpoint = '/api/7'");
    let raw = one_endpoint(&format!("({}) AS days", on_log("1 day")));
    contest.measure("read one endpoint from the day level", 301, Some(1.0), Some(&raw), |_| {
        read(&one_endpoint("by_day"))
    })?;
    const REGROUP: &str =
        "SELECT endpoint, sum(n), sum(total), min(fastest), max(slowest) FROM by_minute GROUP BY 1";
    let raw =
        format!("SELECT endpoint, {} FROM access_log GROUP BY 1", super::contenders::MEASURES);
    contest.measure("regroup all 201,600 minute rows", 31, Some(1.0 / 1.1), Some(&raw), |_| {
        read(REGROUP)
    })?;

    // Its default, under which it shows stale rows.
    let stored_only = |value: bool| {
        move |system| {
            let names = ["by_day", "by_hour", "by_minute"]
                .into_iter()
                .filter(|_| system == System::Timescale);
            names.map(|name| format!("ALTER MATERIALIZED VIEW {name} SET (timescaledb.materialized_only = {value})")).collect()
        }
    };
    contest.run_on_each(stored_only(true))?;
    contest.measure("one endpoint, with TimescaleDB materialized_only", 301, None, None, |_| {
        read(&one_endpoint("by_day"))
    })?;
    contest.measure("regroup, with TimescaleDB materialized_only", 31, None, None, |_| {
        read(REGROUP)
    })?;

    let after = |change: String| {
        move |on: &mut Contender| {
            Some(Round { before: vec![change.clone()], timed: on.system.refresh_three() })
        }
    };
    contest.measure(
        "refresh all three after one UPDATE",
        21,
        Some(1.0),
        None,
        after(update_one(END)),
    )?;
    contest.measure(
        "refresh all three after 1,000 late rows",
        7,
        Some(50.0),
        None,
        after(late_rows(1_000, END)),
    )?;
    contest.run_on_each(|_| drop())
}

fn daily(contest: &mut Contest) -> Result<()> {
    // TimescaleDB is exact only past its watermark, so the open day is left out of its refresh.
    let closed_days = "CALL refresh_continuous_aggregate('daily', NULL, '2024-01-07')";
    contest.run_on_each(|system| match system {
        System::Timescale => vec![
            format!("{} WITH NO DATA", system.create("daily", &on_log("1 day"))),
            closed_days.into(),
        ],
        _ => vec![system.create("daily", &on_log("1 day"))],
    })?;
    contest.measure(
        "read a daily rollup, exact, 1,000 rows after its refresh",
        21,
        Some(50.0),
        Some(&on_log("1 day")),
        |on| {
            let refresh = (on.system == System::Strata).then(|| on.system.refresh("daily"));
            let before = refresh.into_iter().chain([on.new_rows.insert(1_000)]).collect();
            (on.system != System::Matview)
                .then(|| Round { before, timed: vec!["SELECT * FROM daily".into()] })
        },
    )?;
    contest.measure(
        "refresh a daily rollup after 10,000 rows in order",
        7,
        Some(20.0),
        None,
        |on| {
            Some(Round {
                before: vec![on.new_rows.insert(10_000)],
                timed: vec![on.system.refresh("daily")],
            })
        },
    )
}
