//! The same three rollups, as each system has them.

use super::database_with;
use crate::workload::{CREATE_LOG, ROWS, access_log_rows};
use anyhow::Result;
use postgres::Client;
use strata_devserver::Server;

/// Four hours before midnight, so that the rows that follow fall in a day that is nearly full.
pub const END: &str = "2024-01-07 20:00";
pub const MEASURES: &str = "count(*) AS n, sum(latency_ms) AS total, min(latency_ms) AS fastest, max(latency_ms) AS slowest";
pub const SKETCHES: &str = "SELECT time_bucket('1 minute', ts) AS bucket, endpoint, count(*), avg(latency_ms), uniq(user_id), quantile(latency_ms, 0.95) FROM access_log GROUP BY 1, 2";
const MERGES: &str =
    "sum(n) AS n, sum(total) AS total, min(fastest) AS fastest, max(slowest) AS slowest";

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Strata,
    Timescale,
    Matview,
}

pub fn on_log(width: &str) -> String {
    format!(
        "SELECT time_bucket('{width}', ts) AS bucket, endpoint, {MEASURES} FROM access_log GROUP BY 1, 2"
    )
}

impl System {
    /// A new database, or `None` if the system is not installed.
    pub fn database(self, server: &Server, name: &str) -> Result<Option<Client>> {
        let extension = if self == Self::Timescale { "timescaledb" } else { "pg_strata" };
        database_with(server, &format!("{name}_{}", self as u8), &[extension])
    }

    pub fn create_log(self) -> String {
        match self {
            Self::Timescale => format!(
                "{CREATE_LOG}; SELECT create_hypertable('access_log', 'ts', chunk_time_interval => interval '1 day')"
            ),
            _ => CREATE_LOG.into(),
        }
    }

    pub fn load(self, client: &mut Client) -> Result<()> {
        self.load_times(client, 1)
    }

    /// Loads `times` as many rows, over as many more days.
    pub fn load_times(self, client: &mut Client, times: i64) -> Result<()> {
        client.batch_execute(&self.create_log())?;
        client.batch_execute(&format!(
            "SELECT setseed(0.5); INSERT INTO access_log {}",
            access_log_rows((1 - times) * ROWS..ROWS, END)
        ))?;
        Ok(client.batch_execute("VACUUM ANALYZE")?)
    }

    pub fn create(self, name: &str, query: &str) -> String {
        let options = match self {
            Self::Strata => "WITH (strata.continuous)",
            Self::Timescale => {
                "WITH (timescaledb.continuous, timescaledb.materialized_only = false)"
            }
            Self::Matview => "",
        };
        format!("CREATE MATERIALIZED VIEW {name} {options} AS {query}")
    }

    /// `by_minute`, `by_hour` and `by_day`, each on the one before.
    pub fn create_three(self) -> Vec<String> {
        let coarser = [("by_hour", "by_minute", "1 hour"), ("by_day", "by_hour", "1 day")].map(|(name, below, width)| match self {
            Self::Strata => format!("SELECT strata.add_level('{name}', '{below}', '{width}')"),
            _ => self.create(name, &format!("SELECT time_bucket('{width}', bucket) AS bucket, endpoint, {MERGES} FROM {below} GROUP BY 1, 2")),
        });
        [&[self.create("by_minute", &on_log("1 minute"))], &coarser[..]].concat()
    }

    pub fn refresh(self, name: &str) -> String {
        match self {
            Self::Matview => format!("REFRESH MATERIALIZED VIEW {name}"),
            _ => format!("CALL refresh_continuous_aggregate('{name}', NULL, NULL)"),
        }
    }

    pub fn refresh_three(self) -> Vec<String> {
        let names = ["by_minute", "by_hour", "by_day"];
        names[if self == Self::Strata { 2 } else { 0 }..]
            .iter()
            .map(|name| self.refresh(name))
            .collect()
    }
}

/// Rows at random times in the six days before the last.
pub fn late_rows(count: i64, end: &str) -> String {
    format!(
        "INSERT INTO access_log SELECT timestamptz '{end}' - interval '1 day' - random() * interval '6 days',
             '/api/' || floor(random() * 20), floor(random() * 100000), 20 FROM generate_series(1, {count})"
    )
}

pub fn update_one(end: &str) -> String {
    format!(
        "UPDATE access_log SET latency_ms = latency_ms + 1
         WHERE ts BETWEEN timestamptz '{end}' - interval '3 days 60 milliseconds' AND timestamptz '{end}' - interval '3 days -60 milliseconds'"
    )
}
