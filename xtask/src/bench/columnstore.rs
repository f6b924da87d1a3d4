//! The minute rollup as rows and in the columnstore.

use super::contenders::{System, on_log};
use super::{figure, print_header, print_row, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::Result;
use postgres::Client;

const METHOD: &str = "Two copies of the minute rollup, one of them compressed. Sizes include the indexes. Times are medians of 31, in turns.";
const MOST_MEGABYTES: f64 = 5.5;
const LEAST_SPEED: f64 = 1.2;

struct Figures {
    /// As rows, and compressed.
    megabytes: [f64; 2],
    regroup: [f64; 2],
    one_key: [f64; 2],
}

fn measure(system: System, client: &mut Client) -> Result<Figures> {
    const NAMES: [&str; 2] = ["as_rows", "as_columns"];
    for name in NAMES {
        client.batch_execute(&system.create(name, &on_log("1 minute")))?;
    }
    let (compress, size) = match system {
        System::Timescale => (
            "ALTER MATERIALIZED VIEW as_columns SET (timescaledb.enable_columnstore); SELECT compress_chunk(show_chunks('as_columns'))",
            "SELECT hypertable_size($1::text::regclass)",
        ),
        _ => (
            "SELECT strata.compress('as_columns', now())",
            "SELECT total_bytes FROM strata.rollups WHERE rollup = $1::text::regclass",
        ),
    };
    client.batch_execute(compress)?;
    client.batch_execute("VACUUM ANALYZE")?;
    let mut megabytes = [0.0; 2];
    for (megabytes, name) in megabytes.iter_mut().zip(NAMES) {
        *megabytes = client.query_one(size, &[&name])?.get::<_, i64>(0) as f64 / 1e6;
    }
    let mut read = |rest: &str| -> Result<[f64; 2]> {
        let query = |side: usize| {
            format!(
                "SELECT endpoint, sum(n), sum(total), min(fastest), max(slowest) FROM {} {rest}",
                NAMES[side]
            )
        };
        let times = alternate(2, 31, |side| time_query(client, &query(side)))?;
        Ok([median(&times[0]), median(&times[1])])
    };
    Ok(Figures {
        megabytes,
        regroup: read("GROUP BY 1")?,
        one_key: read("WHERE endpoint = '/api/7' GROUP BY 1")?,
    })
}

/// Each client's database has the log, and pg_strata's is first.
pub fn run<'a>(systems: impl Iterator<Item = (System, &'a mut Client)>) -> Result<()> {
    let systems = systems.filter(|(system, _)| *system != System::Matview);
    let all =
        systems.map(|(system, client)| measure(system, client)).collect::<Result<Vec<_>>>()?;
    println!("\n{METHOD}");
    print_header(&[
        "",
        "rows",
        "columnstore",
        "ratio",
        "target",
        "TimescaleDB's rows",
        "its columnstore",
        "ratio",
    ]);
    let row = |name: &str, of: fn(&Figures) -> [f64; 2], target: String| {
        let mut cells = vec![name.to_owned()];
        cells.extend(
            all.iter()
                .map(of)
                .flat_map(|[rows, columns]| [rows, columns, rows / columns].map(figure)),
        );
        cells.insert(4, target);
        print_row(&cells);
    };
    let Figures { megabytes, regroup, .. } = all[0];
    let most = all.get(1).map_or(MOST_MEGABYTES, |peer| peer.megabytes[1].min(MOST_MEGABYTES));
    row(
        "size, MB",
        |figures| figures.megabytes,
        verdict(format!("at most {} MB", figure(most)), megabytes[1] <= most),
    );
    row(
        "regroup all rows, ms",
        |figures| figures.regroup,
        verdict(LEAST_SPEED.to_string(), regroup[0] / regroup[1] >= LEAST_SPEED),
    );
    row("one endpoint, ms", |figures| figures.one_key, String::new());
    Ok(())
}
