//! Tests that run inside a server, each in one transaction, with the library not preloaded.

#[pgrx::pg_schema]
#[allow(clippy::module_inception)]
mod tests {
    use pgrx::prelude::*;

    fn holds(condition: &str) {
        assert_eq!(
            Spi::get_one::<bool>(&format!("SELECT {condition}")),
            Ok(Some(true)),
            "{condition}"
        );
    }

    #[pg_test]
    fn clock_changes_follow_the_contract() {
        holds(
            "time_bucket('1 hour', '2024-11-03 05:30Z'::timestamptz, 'America/New_York') = '2024-11-03 05:00Z'",
        );
        holds(
            "time_bucket('1 hour', '2024-11-03 06:30Z'::timestamptz, 'America/New_York') = '2024-11-03 06:00Z'",
        );
        holds(
            "time_bucket('1 day', '2024-11-04 04:59Z'::timestamptz, 'America/New_York') = '2024-11-03 04:00Z'",
        );
        holds(
            "time_bucket('1 day', '2024-03-31 12:00Z'::timestamptz, 'Europe/Berlin', \"offset\" => '6 hours')
             = '2024-03-31 07:00 Europe/Berlin'",
        );
    }

    #[pg_test]
    fn states_work_without_preloading() {
        holds(
            "(SELECT uniq(n % 300) = 300 AND quantile(n % 11, 0.5) = 5 FROM generate_series(1, 3300) AS n)",
        );
    }

    #[pg_test]
    fn a_rollup_stays_exact_without_preloading() {
        Spi::run(
            "CREATE TABLE readings (t integer, v integer);
             CREATE INDEX ON readings (t);
             INSERT INTO readings SELECT n, 1 FROM generate_series(0, 99) AS n;
             SELECT strata.create_rollup('tens', 'SELECT time_bucket(10, t) AS bucket, sum(v) FROM readings GROUP BY 1');",
        )
        .unwrap();
        holds("(SELECT watermark = '100' AND pending_buckets = 0 FROM strata.rollups)");
        Spi::run("UPDATE readings SET v = 5 WHERE t = 42").unwrap();
        holds("(SELECT sum = 14 FROM tens WHERE bucket = 40)");
        holds("(SELECT pending_buckets = 1 FROM strata.rollups)");
        Spi::run("CALL refresh_continuous_aggregate('tens')").unwrap();
        holds("(SELECT pending_buckets = 0 FROM strata.rollups)");
        Spi::run("SELECT strata.alter_rollup('tens', '{\"materialized_only\": true}')").unwrap();
        holds("(SELECT sum(sum) = 104 FROM tens)");
        Spi::run("DROP VIEW tens").unwrap();
        holds("NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'readings'::regclass)");
    }
}
