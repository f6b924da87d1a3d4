//! A refresh stays within `strata.refresh_memory`.

use strata_server_tests::{Session, database, database_on, start_server};

/// One bucket. All its groups appear at once, and only then grow, so that a hash table cannot spill them.
fn one_huge_bucket(db: &mut Session) {
    db.run(
        "CREATE TABLE hits AS SELECT timestamptz '2024-01-01' + n * interval '1 second' AS ts, n % 200 AS k, lpad(n::text, 500) AS visitor
         FROM generate_series(0, 59999) AS n;
         CREATE INDEX ON hits (ts); ANALYZE hits; SET strata.refresh_memory = '16MB'; SET strata.log_min_memory = 0; SET enable_sort = off",
    );
}

fn query(aggregate: &str) -> String {
    format!(
        "SELECT time_bucket('1 day', ts) AS bucket, k, {aggregate} AS figure FROM hits GROUP BY 1, 2"
    )
}

#[test]
fn groups_that_outgrow_a_hash_table_are_taken_one_at_a_time() {
    let mut db = database();
    one_huge_bucket(&mut db);
    for (name, aggregate) in
        [("exact", "uniq_exact(visitor)"), ("collected", "length(string_agg(visitor, ''))")]
    {
        db.rollup(name, &query(aggregate));
        assert_eq!(db.status(name, "watermark IS NOT NULL, pending_buckets"), "t|0");
    }
    db.expect("SELECT count(*), count(error), min(peak_memory) > 16 << 20 FROM strata.query_log WHERE database = current_database() AND query ~ '^CREATE MAT'", "2|0|t");
    db.check();
}

#[test]
fn a_mergeable_bucket_is_taken_in_parts() {
    let mut db = database();
    one_huge_bucket(&mut db);
    // Its memory grows with the rows of a batch.
    db.run(
        "CREATE FUNCTION hoard(at timestamptz) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             IF current_setting('test.hoards', true) = 'on' AND extract(epoch FROM at)::bigint % 100 = 0 THEN
                 DECLARE kept refcursor; one text; BEGIN OPEN kept FOR SELECT repeat('x', 99999 + length(at::text)); FETCH kept INTO one; END;
             END IF;
             RETURN 1;
         END $$;
         SET strata.batch_rows = 40000; SET test.hoards = on",
    );
    db.rollup("parts", &query("sum(hoard(ts))"));
    assert!(db.notices().contains("% refreshed"));
    assert_eq!(db.status("parts", "watermark"), "2024-01-01 16:39:59.000001+00");
    db.run("RESET test.hoards");
    db.check();
}

#[test]
fn a_group_that_cannot_fit_fails_the_refresh_and_not_the_rollup() {
    let mut db = database_on(&start_server(&["strata.refresh_memory = 16MB"]));
    db.run(&format!("ALTER DATABASE {} SET strata.max_rows_to_read = 1000", db.database));
    one_huge_bucket(&mut db);
    for (name, query) in [
        ("whole", query("length(string_agg(visitor, ''))").replace(" k,", " 1 AS k,")),
        ("counted", query("count(*)")),
    ] {
        db.run(&format!(
            "CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS {query} WITH NO DATA"
        ));
        db.must_equal(name, &query);
    }
    db.wait_for("SELECT last_error ~ 'refresh holds .* strata.refresh_memory' FROM strata.rollups WHERE rollup = 'whole'::regclass", "t");
    db.wait_for(
        "SELECT watermark IS NOT NULL FROM strata.rollups WHERE rollup = 'counted'::regclass",
        "t",
    );
    db.expect("SELECT DISTINCT largest_node FROM strata.query_log WHERE query = 'REFRESH MATERIALIZED VIEW public.whole'", "GroupAggregate (count, string_agg)");
    db.expect_error("REFRESH MATERIALIZED VIEW whole", "53200", "raise strata.refresh_memory");
    db.check();
}

#[test]
fn a_long_backlog_of_late_rows_fits() {
    let mut db = crate::fixtures::hourly();
    for _ in 0..8 {
        db.run("INSERT INTO events (ts, v) SELECT timestamptz '2024-01-01' + n * interval '1 minute', 1 FROM generate_series(1, 9000) AS n");
    }
    db.change("SET strata.refresh_memory = '4MB'");
}
