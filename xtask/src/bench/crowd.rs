//! Eight writers at once, for ten seconds, with their waits sampled.

use anyhow::Result;
use std::time::{Duration, Instant};
use strata_devserver::Server;

const WRITERS: usize = 8;
const LENGTH: Duration = Duration::from_secs(10);

pub struct Crowd {
    pub per_second: f64,
    /// How many of the `samples` found a writer waiting for a lock.
    pub waits: i64,
    pub samples: i64,
}

impl Crowd {
    /// Each writer repeats the statement for its number, in a transaction each time.
    pub fn run(
        server: &Server,
        database: &str,
        statement: impl Fn(usize) -> String,
    ) -> Result<Self> {
        // Any table's writers wait for each other now and then to extend it.
        const WAITING: &str = "SELECT count(*), count(*) FILTER (WHERE wait_event_type = 'Lock' AND wait_event <> 'extend')
            FROM pg_stat_activity WHERE query ~ '^(INSERT|UPDATE)' AND backend_type = 'client backend' AND datname = current_database()";
        let (mut observer, end) = (server.connect(database)?, Instant::now() + LENGTH);
        let write = |text: String| -> Result<u32> {
            let mut writer = server.connect(database)?;
            let (statement, mut count) = (writer.prepare(&text)?, 0);
            while Instant::now() < end {
                count += writer.execute(&statement, &[])? as u32;
            }
            Ok(count)
        };
        let (mut samples, mut waits) = (0, 0);
        let written = std::thread::scope(|scope| -> Result<u32> {
            let writers: Vec<_> =
                (0..WRITERS).map(statement).map(|text| scope.spawn(|| write(text))).collect();
            while Instant::now() < end {
                let counts = observer.query_one(WAITING, &[])?;
                (samples, waits) =
                    (samples + counts.get::<_, i64>(0), waits + counts.get::<_, i64>(1));
                std::thread::sleep(Duration::from_millis(10));
            }
            writers.into_iter().map(|writer| writer.join().expect("a writer does not panic")).sum()
        })?;
        Ok(Self { per_second: f64::from(written) / LENGTH.as_secs_f64(), waits, samples })
    }
}
