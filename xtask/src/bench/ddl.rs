//! What the extension adds to DDL on a table that has no rollup.

use super::{figure, print_header, print_row, strata_database, verdict};
use crate::workload::{median, time};
use anyhow::Result;
use strata_devserver::Server;

const ROUNDS: usize = 501;

const COMMANDS: [&str; 9] = [
    "CREATE TABLE other (id integer, note integer)",
    "CREATE INDEX by_note ON other (note)",
    "ALTER TABLE other ADD COLUMN more integer",
    "ALTER TABLE other DROP COLUMN more",
    "COMMENT ON TABLE other IS 'a note'",
    "GRANT SELECT ON other TO PUBLIC",
    "TRUNCATE other",
    "DROP INDEX by_note",
    "DROP TABLE other",
];

/// `plain` does not load the library.
pub fn run(server: &Server, plain: &Server) -> Result<()> {
    plain.connect("postgres")?.batch_execute("CREATE DATABASE ddl")?;
    let mut sides = [plain.connect("ddl")?, strata_database(server, "ddl")?];
    for number in 0..20 {
        sides[0].batch_execute(&format!("CREATE TABLE hits_{number} (at timestamptz)"))?;
        sides[1].batch_execute(&format!(
            "CREATE TABLE hits_{number} (at timestamptz); CREATE MATERIALIZED VIEW daily_{number} WITH (strata.continuous)
             AS SELECT time_bucket('1 day', at), count(*) FROM hits_{number} GROUP BY 1"
        ))?;
    }
    let mut times = COMMANDS.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (side, client) in sides.iter_mut().enumerate() {
            for (command, times) in COMMANDS.iter().zip(&mut times) {
                times[side].push(time(|| Ok(client.batch_execute(command)?))?.as_secs_f64() * 1e6);
            }
        }
    }
    println!(
        "\nThe database has 20 rollups on other tables. The sides take turns, and times are medians of {ROUNDS}."
    );
    print_header(&["µs", "without the extension", "with it", "ratio", "target"]);
    for (command, times) in COMMANDS.iter().zip(times) {
        let [without, with] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            median(&times)
        });
        let (ratio, target) = (with / without, "at most 1.3".into());
        print_row(&[
            format!("`{command}`"),
            figure(without),
            figure(with),
            figure(ratio),
            verdict(target, ratio <= 1.3),
        ]);
    }
    Ok(())
}
