//! A Citus coordinator with two workers. The tests are skipped where Citus is not installed.

use crate::feeds::{BY_HOUR, create_target, feed, must_count};
use crate::fixtures::*;
use crate::random::setting;
use fastrand::Rng;
use std::sync::Arc;
use strata_server_tests::{Server, Session, output, place_for_server, skip, with_common};

const BY_TENANT: &str = "SELECT time_bucket('1 hour', ts) AS bucket, tenant, k, count(*) AS n, avg(v) AS mean, uniq(v) AS kinds FROM events GROUP BY 1, 2, 3";
const NAMED: &str = "SELECT time_bucket('6 hours', ts) AS bucket, name, stddev(v), quantile(v, 0.5), sum(v) / count(*) AS share
    FROM events JOIN names USING (k) WHERE v <> 3 GROUP BY 1, 2 HAVING count(*) <> 2";
const EXACT: &str = "SELECT time_bucket('1 day', ts), tenant, count(DISTINCT v) FROM events GROUP BY 1, 2 HAVING count(*) > 1";

struct Cluster {
    db: Session,
    workers: Vec<Arc<Server>>,
}

fn node(settings: &[&str]) -> Arc<Server> {
    let server = place_for_server("STRATA_PG_CONFIG");
    let quick = [
        "citus.shard_count = 4",
        "citus.recover_2pc_interval = 500ms",
        "citus.defer_shard_delete_interval = 200ms",
        "deadlock_timeout = 200ms",
    ];
    server.create_node(&with_common(&[&quick, settings].concat())).unwrap();
    Arc::new(server)
}

fn cluster(settings: &[&str]) -> Option<Cluster> {
    if !Server::has_extension(std::env::var_os("STRATA_PG_CONFIG").unwrap().as_ref(), "citus")
        .unwrap()
    {
        skip("Citus is not installed");
        return None;
    }
    let mut cluster =
        Cluster { db: Session::open(&node(settings), "postgres"), workers: Vec::new() };
    cluster.db.run(&format!("SELECT citus_set_coordinator_host({})", cluster.db.server.address()));
    cluster.add_worker(settings);
    cluster.add_worker(settings);
    cluster.db.run("CREATE EXTENSION pg_strata");
    Some(cluster)
}

const FILL: &str = "INSERT INTO events SELECT timestamptz '2024-01-01' + n * interval '10 minutes', n % 7, (ARRAY['a', 'b', 'c'])[n % 4], n % 50 + 1
    FROM generate_series(0, 1439) AS n";

impl Cluster {
    fn add_worker(&mut self, settings: &[&str]) {
        let worker = node(settings);
        self.db.run(&format!("SELECT citus_add_node({})", worker.address()));
        self.workers.push(worker);
    }

    fn create_events(&mut self) {
        self.db.run("CREATE TABLE events (gone integer, ts timestamptz, tenant integer, k text, v integer); ALTER TABLE events DROP gone; CREATE INDEX ON events (ts)");
        self.db.run("ALTER TABLE events REPLICA IDENTITY FULL; SELECT create_distributed_table('events', 'tenant')");
        self.db.run("CREATE TABLE names (k text PRIMARY KEY, name text); SELECT create_reference_table('names')");
        self.db.run(&format!("INSERT INTO names VALUES ('a', 'x'), ('b', 'y'); {FILL}"));
    }

    fn create_rollups(&mut self) {
        self.create_events();
        for (name, query) in [("by_tenant", BY_TENANT), ("hourly", HOURLY), ("named", NAMED)] {
            self.db.rollup(name, query);
        }
        level(
            &mut self.db,
            "tenant_daily",
            "by_tenant",
            "'1 day', '{tenant}'",
            &BY_TENANT.replace("1 hour", "1 day").replace(" k,", "").replace(", 3", ""),
        );
        level(
            &mut self.db,
            "weekly",
            "tenant_daily",
            "'7 days', '{}'",
            &BY_TENANT.replace("1 hour", "7 days").replace(" tenant, k,", "").replace(", 2, 3", ""),
        );
        level(&mut self.db, "named_daily", "named", "'1 day'", &NAMED.replace("6 hours", "1 day"));
    }

    /// From here on, the oracle is a copy from which nothing expires.
    fn keep_archive(&mut self) {
        self.db.run("CREATE TABLE archive (LIKE events); ALTER TABLE archive REPLICA IDENTITY FULL; SELECT create_distributed_table('archive', 'tenant', colocate_with => 'events')");
        self.db.run("INSERT INTO archive TABLE events");
        self.db.change_oracles(|query| query.replace("events", "archive"));
    }

    fn write_both(&mut self, statement: &str) {
        self.db.run(&format!("{statement}; {}", statement.replace("events", "archive")));
    }

    fn wait_until_stored(&mut self) {
        self.db.wait_for("SELECT bool_and(pending_buckets = 0 AND lag = '0' AND last_error IS NULL), count(*) = count(lag) FROM strata.shards", "t|t");
    }
}

/// Citus cannot run `Session::check`'s query, so the two sides are fetched one after the other.
#[track_caller]
fn check(db: &mut Session) {
    for (name, query) in db.oracles().to_vec() {
        // Citus computes no deviation and no quantile of the raw rows as PostgreSQL does.
        let local = ["events", "archive"].iter().fold(query, |query, table| {
            query.replace(
                &format!("FROM {table}"),
                &format!("FROM (TABLE {table} OFFSET 0) AS {table}"),
            )
        });
        let [mut actual, mut expected] =
            [format!("SELECT * FROM {name} AS rows"), local].map(|query| db.rows(&query));
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected, "{name} differs from its query");
    }
}

#[test]
fn rollups_and_levels_equal_their_queries() {
    let Some(mut cluster) = cluster(&["strata.worker = off"]) else { return };
    cluster.create_rollups();
    let db = &mut cluster.db;
    db.rollup("exact", EXACT);
    db.rollup("least", "SELECT time_bucket('1 day', ts), min(ARRAY[v]) FROM events GROUP BY 1");
    db.run("SELECT strata.add_state_view('states', 'tenant_daily')");
    db.must_equal(
        "(SELECT uniq_merge(kinds), count_merge(n) FROM states)",
        "SELECT count(DISTINCT v), count(*) FROM events",
    );
    check(db);
    for change in [
        "INSERT INTO events VALUES ('2024-01-02 03:00', 1, 'a', 7), ('2024-03-01', 2, 'b', 8), (NULL, 3, 'a', 1)",
        "UPDATE events SET v = 0, ts = '2024-01-07 08:00' WHERE v = 9",
        "UPDATE names SET name = 'z' WHERE k = 'a'",
        "DELETE FROM events WHERE tenant = 4",
        "TRUNCATE events",
        FILL,
    ] {
        db.run(&format!("BEGIN; {change}"));
        check(db);
        db.run("COMMIT");
        check(db);
        for rollup in ["weekly", "hourly", "named_daily", "exact", "least"] {
            db.run(&format!("CALL refresh_continuous_aggregate('{rollup}')"));
        }
        db.expect("SELECT count(*), sum(pending_buckets), max(lag), count(last_error) FROM strata.rollups", "8|0|00:00:00|0");
        check(db);
    }
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    check(&mut db.copy_on(&cluster.workers[0], "postgres"));

    db.expect("SELECT count(DISTINCT colocationid) FROM pg_dist_partition, strata.rollups WHERE logicalrelid IN (source, storage)", "1");
    for view in ["by_tenant", "tenant_daily", "exact"] {
        assert!(
            db.value(&format!("EXPLAIN SELECT * FROM {view} WHERE tenant = 3"))
                .contains("Task Count: 1\n"),
            "{view}"
        );
    }
    let plan = db.value(
        "EXPLAIN (VERBOSE, ANALYZE) SELECT * FROM hourly WHERE bucket = '2024-01-05' AND k = 'b'",
    );
    assert!(
        plan.contains("Read Live: none")
            && plan.lines().any(|line| line.contains("Query: ") && line.contains("2024-01-05")),
        "{plan}"
    );

    db.run("ALTER TABLE events RENAME v TO value");
    db.run("ALTER MATERIALIZED VIEW hourly RENAME TO by_hour");
    db.expect("SELECT sum(n) FROM by_hour", "1440");
    db.expect_error("DROP MATERIALIZED VIEW by_tenant", "2BP01", "CASCADE");
    db.run("DROP MATERIALIZED VIEW by_tenant, exact CASCADE");
    db.run("DROP TABLE events CASCADE");
    for server in cluster.workers.iter().chain([&db.server]) {
        Session::open(server, "postgres").expect("SET citus.override_table_visibility = off; SELECT relname FROM pg_class WHERE relname ~ '^(strata_\\w+|storage|definition|shard)_\\d+'", "");
    }
}

#[test]
fn history_outlives_the_rows_a_move_and_a_new_node() {
    let Some(mut cluster) = cluster(&[]) else { return };
    cluster.create_rollups();
    cluster.keep_archive();
    cluster.db.run(&format!("BEGIN; {}; ROLLBACK", expire("events", "2024-01-08")));
    cluster.db.run(&expire("events", "2024-01-03 12:25"));
    cluster.db.expect("SELECT min(ts) FROM events", "2024-01-03 12:30:00+00");
    cluster.write_both("INSERT INTO events VALUES ('2024-01-02 03:00', 1, 'a', 7)");
    cluster.db.run(&expire("events", "2024-01-04 01:05"));
    level(
        &mut cluster.db,
        "daily",
        "hourly",
        "'1 day'",
        &HOURLY.replace("1 hour", "1 day").replace("events", "archive"),
    );
    cluster.db.run(&expire("hourly", "2024-01-02 00:30"));
    cluster.db.must_equal("hourly", &HOURLY.replace("events", "archive WHERE ts >= '2024-01-02'"));
    check(&mut cluster.db);

    cluster.add_worker(&[]);
    cluster.db.run("SELECT replicate_reference_tables('block_writes')");
    for (worker, mode) in [(0, "block_writes"), (1, "force_logical")] {
        let (from, to) = (cluster.workers[worker].address(), cluster.workers[2].address());
        cluster.db.run(&format!(
            "SELECT citus_move_shard_placement(min(shardid), {from}, {to}, '{mode}') FROM citus_shards WHERE table_name = 'events'::regclass AND (nodename, nodeport) = ({from})"
        ));
        cluster.write_both("UPDATE events SET v = v + 1 WHERE ts > '2024-01-09'");
        check(&mut cluster.db);
        cluster.wait_until_stored();
        check(&mut cluster.db);
    }
    cluster.db.run("SELECT isolate_tenant_to_new_shard('events', 1, 'CASCADE', 'block_writes')");
    check(&mut cluster.db);
    cluster.db.run("SELECT add_retention_policy('events', '1 day')");
    cluster.db.wait_for("SELECT count(*) FROM events", "0");
    check(&mut cluster.db);
    cluster.db.expect("SELECT count(DISTINCT node), count(last_error) FROM strata.shards", "3|0");
}

#[test]
fn a_node_that_is_killed_in_a_refresh_loses_nothing() {
    let Some(mut cluster) = cluster(&["strata.worker = off", "strata.batch_rows = 50"]) else {
        return;
    };
    cluster.create_events();
    create_pause_function(&mut cluster.db);
    let paused = HOURLY.replace("max(v)", "max(CASE WHEN ts > '2024-01-06' THEN pause(v) END)");
    cluster.db.run(&format!(
        "CREATE MATERIALIZED VIEW paused WITH (strata.continuous) AS {paused} WITH NO DATA"
    ));
    cluster.db.must_equal("paused", &paused);
    let mut holder = Session::open(&cluster.workers[0], "postgres");
    holder.run("SELECT pg_advisory_lock(1)");
    let mut refresher = cluster.db.another();
    let refreshing = std::thread::spawn(move || {
        refresher.try_rows("REFRESH MATERIALIZED VIEW paused").unwrap_err()
    });
    holder.wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted", "1");
    holder.expect("SELECT count(progress) FROM strata.rollups", "1");
    cluster.workers[0].stop("immediate").unwrap();
    assert!(refreshing.join().unwrap().message().contains("node "));
    cluster.db.expect("SELECT last_error IS NOT NULL FROM strata.rollups", "t");
    cluster.workers[0].start().unwrap();
    let mut db = cluster.db.another();
    check(&mut db);
    db.run("REFRESH MATERIALIZED VIEW paused");
    db.expect("SELECT pending_buckets, lag, (SELECT count(*) FROM strata.verify(rollup)) FROM strata.rollups", "0|00:00:00|0");
    check(&mut db);
}

#[test]
fn an_aggregating_table_merges_on_its_shards() {
    let Some(mut cluster) = cluster(&[]) else { return };
    let db = &mut cluster.db;
    db.run("CREATE TABLE hours (top integer, bucket timestamptz, k text, n bigint, total bigint DEFAULT 7, kinds strata.uniq_partial); SELECT create_distributed_table('hours', 'k')");
    let create = |key: &str| {
        format!(
            "SELECT strata.create_aggregating_table('hours', '{key}', '{{\"top\": \"max\", \"k\": \"any\", \"*\": \"sum\"}}')"
        )
    };
    db.expect_error(&create("{bucket}"), "0A000", "not in the key");
    db.run(&create("{k, bucket}").replace("\"k\": \"any\", ", ""));
    create_events(db);
    db.run("DELETE FROM events WHERE k IS NULL");
    db.run(&feed("by_hour", "hours", BY_HOUR));
    must_count(db, "hours", "1 hour", "events");
    db.run("INSERT INTO events (ts, k, v) SELECT ts, k, v + 1 FROM events");
    db.run("BEGIN; INSERT INTO events (ts, k, v) VALUES ('2024-01-02', 'a', 1); SELECT strata.merge_now('hours')");
    check(db);
    db.run("ROLLBACK");
    db.wait_for("SELECT pending_rows, stored_rows FROM strata.aggregating_tables", "0|720");
    check(db);
    assert!(db.value("EXPLAIN SELECT * FROM hours WHERE k = 'a'").contains("Task Count: 1\n"));
    db.run("COPY hours (bucket, k, n) FROM PROGRAM 'printf \"2020-01-01,z,5\\n2020-01-01,z,6\\n\"' (FORMAT csv)");
    db.expect("SELECT n FROM hours WHERE k = 'z'", "11");
    db.run("INSERT INTO hours (bucket, k) VALUES ('2020-01-01', 'y')");
    db.expect("SELECT total FROM hours WHERE k = 'y'", "7");
    Session::open(&cluster.workers[0], "postgres").expect_error(
        "INSERT INTO hours (bucket, k) VALUES ('2020-01-01', 'y')",
        "55000",
        "cannot insert into view",
    );
    for statement in [
        "TRUNCATE hours",
        "SELECT strata.forget('hours', 'true')",
        "SELECT strata.add_merged_column('hours', 'x', 'bigint', 'sum')",
        &expire("hours", "2024-01-02"),
    ] {
        db.expect_error(statement, "0A000", "which Citus distributes");
    }
    db.run("DROP TABLE hours");
    db.expect("SELECT count(*) FROM pg_dist_partition", "0");
}

#[test]
fn an_ordinary_owner_needs_no_more_rights_and_the_rest_is_refused() {
    let Some(mut cluster) = cluster(&[]) else { return };
    cluster.db.run(
        "CREATE ROLE owner LOGIN; CREATE ROLE reader LOGIN; GRANT CREATE ON SCHEMA public TO owner",
    );
    let (mut admin, mut reader) = (cluster.db.another(), cluster.db.log_in_as("reader"));
    cluster.db = cluster.db.log_in_as("owner");
    cluster.create_rollups();
    cluster.wait_until_stored();
    let db = &mut cluster.db;
    db.run(&expire("events", "2024-01-02"));
    reader.expect_error("TABLE weekly", "42501", "");
    db.run("GRANT SELECT ON weekly TO reader");
    reader.expect("SELECT sum(n) FROM weekly", "1440");
    reader.expect("SELECT rollup, lag FROM strata.rollups", "weekly|00:00:00");
    reader.expect_error(&expire("weekly", "2024-01-09"), "42501", "");

    // Citus would end a passing deadlock between DDL and a node's worker by cancelling the DDL.
    admin.run("ALTER SYSTEM SET citus.distributed_deadlock_detection_factor = 100");
    admin.run("SELECT pg_reload_conf()");
    db.run("CREATE TABLE local (ts timestamptz, k text); CREATE INDEX ON local (ts)");
    let create = |query: &str| {
        format!("CREATE MATERIALIZED VIEW refused WITH (strata.continuous) AS {query}")
    };
    for (statement, words) in [
        (
            create("SELECT time_bucket('1 day', ts), count(DISTINCT v) FROM events GROUP BY 1"),
            "Group by the distribution column \"tenant\"",
        ),
        (
            create(
                "SELECT time_bucket('1 day', events.ts), count(*) FROM events JOIN local USING (k) GROUP BY 1",
            ),
            "no reference table",
        ),
        (
            create(
                "SELECT time_bucket('1 day', ts), count(*) FROM local JOIN names USING (k) GROUP BY 1",
            ),
            "keeps in shards",
        ),
        (create("SELECT time_bucket('1 day', bucket), max(n) FROM hourly GROUP BY 1"), "add_level"),
        (
            create(HOURLY).replace("continuous", "continuous, strata.materialized_only"),
            "materialized_only",
        ),
        (create(&HOURLY.replace("AS top", "AS strata_place")), "another name"),
        (create(&BY_TENANT.replace("AS kinds", "AS strata_place")), "another name"),
        ("SELECT strata.add_column('hourly', 'least', 'min(v)')".into(), "which Citus distributes"),
        ("SELECT strata.compress('hourly', now())".into(), "which Citus distributes"),
        (
            "SELECT add_continuous_aggregate_policy('hourly', NULL, NULL, '1 hour')".into(),
            "which Citus distributes",
        ),
        ("CREATE INDEX ON hourly (n)".into(), "which Citus distributes"),
        ("ALTER MATERIALIZED VIEW hourly RENAME k TO key".into(), "its columns"),
        ("SELECT alter_distributed_table('events', shard_count => 2, cascade_to_colocated => false)".into(), "cannot redistribute"),
        ("SELECT undistribute_table(storage) FROM strata.rollups WHERE rollup = 'hourly'::regclass".into(), "cannot redistribute"),
        ("ALTER TABLE events ENABLE ROW LEVEL SECURITY".into(), "row-level security"),
        (format!("{}; {}", create(EXACT), expire("events", "2024-01-03")), "not mergeable"),
    ] {
        db.expect_error(&statement, "0A000", words);
    }
    db.expect_error("DROP MATERIALIZED VIEW by_tenant CASCADE", "55000", "history");
    db.run("SET strata.discard_history = on; DROP MATERIALIZED VIEW by_tenant CASCADE");

    db.run(&create("SELECT time_bucket('1 day', ts), count(*) FROM local GROUP BY 1"));
    db.run("CREATE TABLE fed (LIKE local); ALTER TABLE fed ADD v integer");
    create_target(db, "hours");
    db.run(&feed("by_hour", "hours", &BY_HOUR.replace("events", "fed")));
    for taking_over in [
        "ALTER TABLE fed ADD FOREIGN KEY (k) REFERENCES names",
        "ALTER TABLE local ADD FOREIGN KEY (k) REFERENCES names",
        "SELECT citus_add_local_table_to_metadata('local')",
    ] {
        db.expect_error(taking_over, "0A000", "metadata");
    }
    admin.run("SET citus.enable_unsafe_triggers = on");
    if admin.try_rows("SELECT create_distributed_table('local', 'k')").is_ok() {
        db.expect_error("TABLE refused", "0A000", "keeps in shards");
    }
}

#[test]
fn partitions_of_a_distributed_source_come_and_go() {
    let Some(mut cluster) = cluster(&[]) else { return };
    cluster.db.run("CREATE TABLE events (ts timestamptz, tenant integer, k text, v integer) PARTITION BY RANGE (ts); CREATE INDEX ON events (ts)");
    cluster.db.run(&format!(
        "SELECT citus_set_node_property({}, 'shouldhaveshards', true)",
        cluster.db.server.address()
    ));
    cluster.db.run("SELECT create_distributed_table('events', 'tenant')");
    let add = |name: &str, from: u32, to: u32| {
        format!(
            "CREATE TABLE {name} PARTITION OF events FOR VALUES FROM ('2024-01-{from}') TO ('2024-01-{to}')"
        )
    };
    cluster.db.run(&add("early", 1, 5));
    cluster.db.rollup("hourly", HOURLY);
    cluster.db.run(&add("late", 5, 20));
    cluster.db.run(FILL);
    cluster.keep_archive();
    let detach = "ALTER TABLE events DETACH PARTITION early";
    let with_schema =
        "CREATE SCHEMA old; ALTER TABLE early SET SCHEMA old; DROP SCHEMA old CASCADE";
    for leaving in ["DROP TABLE early", detach, &format!("{detach} CONCURRENTLY"), with_schema] {
        cluster.db.expect_error(leaving, "0A000", "strata.expire first");
    }
    cluster.db.run(&format!(
        "SELECT strata.create_rollup('part', $${}$$)",
        HOURLY.replace("events", "early")
    ));
    for table in ["events", "early"] {
        cluster.db.expect_error(
            &expire(table, "2024-01-05"),
            "0A000",
            "through a parent or a partition",
        );
    }
    cluster.db.run("DROP VIEW part");
    cluster.db.run(&expire("events", "2024-01-05"));
    cluster.db.run("DROP TABLE early");
    check(&mut cluster.db);

    let attach = "ALTER TABLE events ATTACH PARTITION backup FOR VALUES FROM ('2024-01-01') TO ('2024-01-05')";
    cluster.db.run("CREATE TABLE backup AS SELECT * FROM archive WHERE ts < '2024-01-02'");
    cluster.db.expect_error(attach, "55000", "whose rows have expired");
    cluster
        .db
        .run("SELECT create_distributed_table('backup', 'tenant', colocate_with => 'events')");
    cluster.db.expect_error(attach, "55000", "whose rows have expired");
    cluster.db.run("INSERT INTO archive TABLE backup; SET strata.attach_as_new = on");
    cluster.db.run(attach);
    cluster.db.run("RESET strata.attach_as_new; CREATE TABLE later AS SELECT ts + '20 days' AS ts, tenant, k, v FROM backup");
    cluster.db.run("INSERT INTO archive TABLE later");
    cluster.db.run("ALTER TABLE events ATTACH PARTITION later FOR VALUES FROM ('2024-01-20') TO ('2024-01-25')");
    check(&mut cluster.db);
    cluster.wait_until_stored();
    check(&mut cluster.db);
}

#[test]
fn types_that_history_names_cannot_change() {
    let Some(mut cluster) = cluster(&[]) else { return };
    let db = &mut cluster.db;
    db.run(
        "CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TYPE pair AS (x integer); CREATE SCHEMA other",
    );
    db.run("CREATE TABLE events (ts timestamptz, tenant integer, m mood, p pair); CREATE INDEX ON events (ts)");
    db.run("SELECT create_distributed_table('events', 'tenant')");
    db.run("INSERT INTO events VALUES ('2024-01-01', 1, 'a', ROW(1))");
    db.rollup(
        "firsts",
        "SELECT time_bucket('1 day', ts), first(m, ts), last(p, ts) FROM events GROUP BY 1",
    );
    db.run("ALTER TYPE mood RENAME VALUE 'a' TO 'c'");
    check(db);
    db.run(&expire("events", "2024-01-02"));
    for change in [
        "mood RENAME VALUE 'c' TO 'z'",
        "mood RENAME TO temper",
        "mood SET SCHEMA other",
        "pair ADD ATTRIBUTE y integer",
    ] {
        db.expect_error(&format!("ALTER TYPE {change}"), "0A000", "could not be read");
    }
    db.run("ALTER TABLE events ADD note text");
    db.run("ALTER TABLE events RENAME TO happenings");
    db.expect("SELECT first, last FROM firsts", "c|(1)");
}

/// Citus has no snapshot across nodes, so each writer has tenants of its own, and checks only those as it goes.
fn write_at_random(mut db: Session, first_tenant: u32, mut rng: Rng) {
    for _ in 0..setting("STRATA_TRANSACTIONS", 120) {
        let (tenant, other) = (first_tenant + 3 * rng.u32(..2), first_tenant + 3);
        let time = format!("timestamptz '2024-01-01' + interval '{} minutes'", rng.u32(..20_000));
        let (recent, value) = (
            format!("ts >= '2024-01-06' AND ts BETWEEN {time} AND {time} + '9 hours'"),
            rng.u8(..50),
        );
        let change = match rng.u8(..6) {
            0..=2 => format!(
                "INSERT INTO events VALUES ({time}, {tenant}, 'a', {value}), ({time}, {other}, 'b', 1)"
            ),
            3 => format!(
                "UPDATE events SET v = {value}, ts = greatest({time}, '2024-01-06') WHERE tenant = {tenant} AND {recent}"
            ),
            4 => format!("DELETE FROM events WHERE tenant = {tenant} AND {recent}"),
            _ => format!(
                "UPDATE events SET k = 'c' WHERE tenant IN ({tenant}, {other}) AND {recent}"
            ),
        };
        let own = |query: &str| {
            format!("SELECT * FROM ({query}) AS own WHERE tenant = {tenant} ORDER BY 1, 2, 3")
        };
        let mut run = || {
            // A worker answers the oracle, so it must learn that routing is off.
            db.try_rows("BEGIN; SET LOCAL citus.propagate_set_commands = 'local'")?;
            db.try_rows(&format!("{change}; {}", change.replace("events", "archive")))?;
            for (name, query) in
                db.oracles().to_vec().into_iter().filter(|(name, _)| name.contains("tenant"))
            {
                // Citus sends a worker the whole query string of a SET LOCAL, so each statement goes alone.
                let shown = db.try_rows(&own(&format!("TABLE {name}")))?;
                db.try_rows("SET LOCAL strata.route = off")?;
                assert_eq!(shown, db.try_rows(&own(&query))?, "{name} after {change}");
                db.try_rows("SET LOCAL strata.route TO DEFAULT")?;
            }
            db.try_rows(if rng.u8(..6) == 0 { "ROLLBACK" } else { "COMMIT" })
        };
        if let Err(error) = run() {
            assert!(["40001", "40P01"].contains(&error.code().code()), "{change}: {error}");
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn random_writes_beside_refreshes_expiry_and_moves() {
    let Some(mut cluster) = cluster(&["strata.batch_rows = 100"]) else { return };
    cluster.create_rollups();
    cluster.keep_archive();
    let seed = setting("STRATA_SEED", 1);
    let start = |first_tenant: u32| {
        let (db, rng) = (cluster.db.another(), Rng::with_seed(seed * 10 + u64::from(first_tenant)));
        std::thread::spawn(move || write_at_random(db, first_tenant, rng))
    };
    let (writers, mut rng) = ([0, 1, 2].map(start), Rng::with_seed(seed));
    while !writers.iter().all(|writer| writer.is_finished()) {
        let statement = match rng.u8(..6) {
            0 => format!(
                "SELECT citus_move_shard_placement(shardid, nodename, nodeport, {0}, 'block_writes')
                 FROM (SELECT * FROM citus_shards WHERE table_name = 'events'::regclass AND (nodename, nodeport) <> ({0}) LIMIT 1) AS moved",
                cluster.workers[rng.usize(..2)].address()
            ),
            1..=2 => expire("events", &format!("2024-01-0{} 0{}:17", rng.u8(1..6), rng.u8(..10))),
            _ => format!("REFRESH MATERIALIZED VIEW {}", rng.choice(["weekly", "hourly", "named"]).unwrap()),
        };
        if let Err(error) = cluster.db.try_rows(&statement) {
            // A move waits for the last one's old shards to be dropped.
            assert!(
                ["40001", "40P01"].contains(&error.code().code())
                    || error.to_string().contains("orphan"),
                "{statement}: {error}"
            );
        }
    }
    writers.into_iter().for_each(|writer| writer.join().unwrap());
    check(&mut cluster.db);
    cluster.wait_until_stored();
    check(&mut cluster.db);
}

#[test]
fn a_dump_that_could_not_bring_a_rollup_back_fails() {
    let Some(mut cluster) = cluster(&[]) else { return };
    cluster.create_events();
    let server = cluster.db.server.clone();
    let dump = |options: &[&str]| output(server.client("pg_dump", "postgres").args(options));
    dump(&[]).unwrap();
    cluster.db.rollup("hourly", HOURLY);
    cluster.db.run(&expire("events", "2024-01-03"));
    for options in [&[][..], &["--data-only"], &["--schema-only"], &["--schema=public"]] {
        let error = format!("{:#}", dump(options).unwrap_err());
        assert!(error.contains("cannot dump \"hourly\""), "{error}");
    }
    assert!(dump(&["--table=events"]).unwrap().contains("2024-01-03"));
}

#[test]
fn rows_do_not_expire_from_a_published_table_unasked() {
    let Some(mut cluster) = cluster(&[]) else { return };
    cluster.create_events();
    cluster.db.rollup("hourly", HOURLY);
    cluster.db.run("CREATE PUBLICATION changes FOR TABLE events");
    cluster.db.expect_error(&expire("events", "2024-01-03"), "55000", "strata.expire_published");
    cluster
        .db
        .run(&format!("SET strata.expire_published = on; {}", expire("events", "2024-01-03")));
    cluster.db.expect("SELECT sum(n) FROM hourly", "1440");
}

#[test]
fn a_rollup_needs_no_time_bucket() {
    let Some(mut cluster) = cluster(&["strata.worker = off"]) else { return };
    cluster.create_events();
    let total = "SELECT count(*) AS n, avg(v) AS mean, max(v) AS top FROM events";
    cluster.db.rollup("by_key", &format!("{} GROUP BY 1", total.replace("SELECT", "SELECT k,")));
    level(&mut cluster.db, "total", "by_key", "keys => '{}'", total);
    cluster.db.run(&format!("SELECT strata.create_rollup('nothing', '{total} WHERE v < 0')"));
    cluster.db.must_equal("nothing", &format!("{total} WHERE v < 0"));
    cluster.db.rollup("kinds", "SELECT tenant, count(DISTINCT v) FROM events GROUP BY 1");
    check(&mut cluster.db);
    cluster.db.refresh_all();
    cluster.db.run("UPDATE events SET v = v - 1 WHERE v > 45; DELETE FROM events WHERE k = 'c'");
    check(&mut cluster.db);
    cluster.db.run("DROP VIEW kinds");
    cluster.db.forget_oracle("kinds");

    cluster.db.expect_error(&expire("events", "2024-01-03"), "0A000", "needs a time bucket");
    cluster.db.rollup("hourly", HOURLY);
    cluster.keep_archive();
    cluster.db.run(&expire("events", "2024-01-03"));
    cluster.write_both("DELETE FROM events WHERE ts > '2024-01-09'");
    check(&mut cluster.db);
    cluster.db.refresh_all();
    check(&mut cluster.db);
}
