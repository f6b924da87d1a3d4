//! `uniq` and `quantile` beside the other sketches for PostgreSQL.

use super::{database_with, memory, print_header, print_row, verdict};
use crate::workload::{access_log_rows, alternate, median, time_query};
use anyhow::{Context, Result};
use postgres::Client;
use strata_devserver::Server;

const METHOD: &str = "\
One core, no JIT. Times are medians of 7 runs, with the contenders taking turns. HyperLogLog has precision 14 and
t-digest size 100. Build: one state from 2,000,000 rows. Small: merge 20,000 stored states of 100 rows each. Large: merge
2,000 stored states of 100,000 rows each (100 different ones, each stored 20 times). Bytes are means of pg_column_size.";

const FAMILIES: [&str; 2] = ["uniq", "quantile"];

struct Contender {
    name: &'static str,
    extensions: &'static [&'static str],
    /// For each family, the aggregate that builds a state, and the one that merges states `s` to a value.
    queries: [(&'static str, &'static str); 2],
}

const CONTENDERS: [Contender; 3] = [
    Contender {
        name: "pg_strata",
        extensions: &["pg_strata"],
        queries: [
            ("uniq_state(user_id)", "uniq_merge(s)"),
            ("quantile_state(latency_ms)", "quantile_merge(s, 0.99)"),
        ],
    },
    Contender {
        name: "hll, tdigest",
        extensions: &["hll", "tdigest"],
        queries: [
            ("hll_add_agg(hll_hash_bigint(user_id), 14)", "hll_cardinality(hll_union_agg(s))"),
            ("tdigest(latency_ms, 100)", "tdigest_percentile(s, 0.99)"),
        ],
    },
    Contender {
        name: "Toolkit",
        extensions: &["timescaledb_toolkit"],
        queries: [
            ("hyperloglog(16384, user_id)", "distinct_count(rollup(s))"),
            ("tdigest(100, latency_ms)", "approx_percentile(0.99, rollup(s))"),
        ],
    },
];

/// For each family: times faster than the best peer for build, small and large; and the most bytes.
const SPEEDUPS: [[f64; 3]; 2] = [[1.0, 2.0, 2.0], [1.3, 2.0, 2.0]];
const BYTES: [[f64; 2]; 2] = [[500.0, 12_500.0], [1_000.0, 1_700.0]];

fn load(client: &mut Client, contender: &Contender) -> Result<()> {
    client.batch_execute(&format!(
        "SET max_parallel_workers_per_gather = 0; SET jit = off; SELECT setseed(0.5);
         CREATE TABLE log (ts, endpoint, user_id, latency_ms) AS {};
         CREATE TEMP TABLE numbered AS SELECT row_number() OVER () - 1 AS n, user_id, latency_ms FROM log; CREATE INDEX ON numbered (n)",
        access_log_rows(0..2_000_000, "2024-01-08")
    ))?;
    for (family, (build, _)) in FAMILIES.iter().zip(contender.queries) {
        let state = |start: &str, rows: i32| {
            format!(
                "SELECT (SELECT {build} FROM numbered WHERE n >= {start} AND n < {start} + {rows}) AS s"
            )
        };
        client.batch_execute(&format!(
            "CREATE TABLE {family}_small AS {} FROM generate_series(0, 19999) AS i;
             CREATE TABLE {family}_large AS WITH states AS MATERIALIZED ({} FROM generate_series(0, 99) AS i)
             SELECT s FROM generate_series(1, 20), states",
            state("i * 100", 100),
            state("i * 19000", 100_000)
        ))?;
    }
    Ok(client.batch_execute("VACUUM (FREEZE, ANALYZE)")?)
}

pub fn run(server: &Server) -> Result<()> {
    let mut present = Vec::new();
    for (number, contender) in CONTENDERS.iter().enumerate() {
        match database_with(server, &format!("contender_{number}"), contender.extensions)? {
            Some(mut client) => {
                load(&mut client, contender)?;
                present.push((contender, client));
            }
            None => println!("Skipped, because it is not installed: {}.", contender.name),
        }
    }
    println!("{METHOD}\n{}", memory::METHOD);
    let names = present.iter().map(|(contender, _)| contender.name);
    print_header(
        &["measure"].into_iter().chain(names).chain(["times faster", "target"]).collect::<Vec<_>>(),
    );

    for (index, family) in FAMILIES.iter().enumerate() {
        for (case, target) in ["build", "small", "large"].into_iter().zip(SPEEDUPS[index]) {
            let times = alternate(present.len(), 7, |side| {
                let (contender, client) = &mut present[side];
                let (build, merge) = contender.queries[index];
                let query = if case == "build" {
                    format!("SELECT pg_column_size({build}) FROM log")
                } else {
                    format!("SELECT {merge} FROM {family}_{case}")
                };
                time_query(client, &query)
            })?;
            let times: Vec<f64> = times.iter().map(|times| median(times)).collect();
            let speedup = times[1..].iter().copied().reduce(f64::min).map(|best| best / times[0]);
            let judged = [
                speedup.map_or("no peer".into(), |speedup| format!("{speedup:.2}")),
                verdict(target.to_string(), speedup.is_none_or(|speedup| speedup >= target)),
            ];
            print_row(
                &[
                    vec![format!("{family} {case}, ms")],
                    times.iter().map(|time| format!("{time:.1}")).collect(),
                    judged.into(),
                ]
                .concat(),
            );
        }
        for (case, most) in ["small", "large"].into_iter().zip(BYTES[index]) {
            let query = format!("SELECT avg(pg_column_size(s))::float8 FROM {family}_{case}");
            let sizes = present
                .iter_mut()
                .map(|(_, client)| Ok(client.query_one(&query, &[])?.get(0)))
                .collect::<Result<Vec<f64>>>()?;
            let judged = [String::new(), verdict(format!("at most {most}"), sizes[0] <= most)];
            print_row(
                &[
                    vec![format!("{family} {case}, bytes")],
                    sizes.iter().map(|size| format!("{size:.0}")).collect(),
                    judged.into(),
                ]
                .concat(),
            );
        }
    }

    let (peak, growth) =
        memory::measure(&mut server.connect("contender_0").context("pg_strata is not installed")?)?;
    let blanks = vec![String::new(); present.len()];
    print_row(
        &[
            vec!["a million groups, MB".into(), format!("{peak:.0}")],
            blanks.clone(),
            vec![verdict("under 150".into(), peak < 150.0)],
        ]
        .concat(),
    );
    print_row(
        &[
            vec!["growth over 20 cancels, MB".into(), format!("{growth:.1}")],
            blanks,
            vec![verdict("none".into(), growth < 1.0)],
        ]
        .concat(),
    );
    Ok(())
}
