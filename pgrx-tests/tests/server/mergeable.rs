//! Aggregates as states, without the user asking.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// Rows from `n`, a hundred to a day. Every float is exact in binary, so that sums are in any order.
const ROWS: &str = "SELECT timestamptz '2024-01-01' + n * interval '864 seconds', (ARRAY['a', 'b'])[n % 3], (n * 7 % 90 - 20)::smallint,
    nullif(n * 7919 % 1000, 0) * 2000000, n * 3037000499 * 1000, round(n * 1.37, n % 4), n % 16 / 4.0, n % 64 / 8.0 - 2,
    n * interval '1 day 1.5 seconds', n::numeric::money, n % 5 > 0, (n % 16)::bit(4), 'word ' || n * 31 % 17";

fn typed() -> Session {
    let mut db = database();
    db.run(&format!(
        "CREATE TABLE t (ts timestamptz, k text, i2 smallint, i4 integer, i8 bigint, exact numeric, f4 real, f8 float8,
                         span interval, cash money, flag boolean, bits bit(4), word varchar(20));
         CREATE INDEX ON t (ts); INSERT INTO t {ROWS} FROM generate_series(0, 449, 2) AS n"
    ));
    db
}

/// A daily rollup of `aggregates`, and a weekly level without the key.
fn roll_up(db: &mut Session, aggregates: &[String], having: &str) {
    let outputs: Vec<String> = aggregates
        .iter()
        .enumerate()
        .map(|(at, aggregate)| format!("{aggregate} AS a{at}"))
        .collect();
    let outputs = outputs.join(", ");
    db.rollup(
        "daily",
        &format!("SELECT time_bucket('1 day', ts), k, {outputs} FROM t GROUP BY 1, 2 {having}"),
    );
    let weekly = format!("SELECT time_bucket('1 week', ts), {outputs} FROM t GROUP BY 1 {having}");
    level(db, "weekly", "daily", "'1 week', '{}'", &weekly);
    db.run(&format!("CREATE VIEW plain AS {weekly}"));
    const TYPES: &str = "SELECT atttypid, atttypmod, attcollation FROM pg_attribute WHERE attrelid = '{}'::regclass ORDER BY attnum";
    assert_eq!(db.value(&TYPES.replace("{}", "weekly")), db.value(&TYPES.replace("{}", "plain")));
}

/// New rows, late ones, and then changes to stored ones.
fn changes() -> [String; 4] {
    [
        format!("INSERT INTO t {ROWS} FROM generate_series(450, 520) AS n"),
        format!("INSERT INTO t {ROWS} FROM generate_series(1, 449, 4) AS n"),
        "INSERT INTO t (ts, k) VALUES ('2024-01-02', 'nulls'), ('2024-02-20', 'nulls'), (NULL, 'a'), ('-infinity', 'a')".into(),
        "DELETE FROM t WHERE i2 > 60".into(),
    ]
}

fn over(functions: &[&str], columns: &[&str]) -> Vec<String> {
    functions
        .iter()
        .flat_map(|function| columns.iter().map(move |column| format!("{function}({column})")))
        .collect()
}

fn owned(aggregates: &[&str]) -> Vec<String> {
    aggregates.iter().map(|&aggregate| aggregate.into()).collect()
}

const SPREADS: [&str; 6] =
    ["variance", "var_pop", "var_samp", "stddev", "stddev_pop", "stddev_samp"];

#[test]
fn exact_aggregates_keep_every_digit() {
    let numbers = ["i2", "i4", "i8", "exact"];
    let aggregates = [
        over(
            &["count", "sum", "avg", "min", "max"],
            &[&numbers[..], &["f4", "f8", "span"]].concat(),
        ),
        over(&SPREADS, &numbers),
        over(&["bool_and", "bool_or", "every"], &["flag"]),
        over(&["bit_and", "bit_or", "bit_xor"], &["i2", "i8", "bits"]),
        over(&["min", "max", "uniq", "uniq_exact", "min_state", "count_state"], &["word", "ts"]),
        owned(&[
            "sum(cash)",
            "sum(i4) / count(*)",
            "round(avg(i2), 2)::numeric(9, 2)",
            "max(word COLLATE \"POSIX\")",
            "max(ARRAY[i2, i4])",
            "avg(i2) FILTER (WHERE flag)",
            "stddev(i4) FILTER (WHERE k = 'a')",
            "quantile(i2, 0.25)",
            "quantile(i2, ARRAY[0.1, 1]) FILTER (WHERE flag)",
            "first(word, ts)",
            "last(exact, ts)",
            "arg_max(i2, i8)",
            "ohlc(ts, f8, f4)",
            "uniq(ROW(k, i2), 12)",
            "uniq_state(i4)",
            "sum_state(i8)",
            "sum_merge(i8 / 1000)",
            "avg_value(avg_state(f8))",
            "any_value(7)",
            "avg(-0.0::float8)",
        ]),
    ];
    let mut db = typed();
    roll_up(&mut db, &aggregates.concat(), "");
    changes().iter().for_each(|change| db.change(change));
    db.change("INSERT INTO t (ts, k, exact) VALUES ('2024-01-02', 'a', 'NaN'), ('2024-01-03', 'odd', 'Infinity'), ('2024-01-03', 'odd', 1)");
}

#[test]
fn the_spread_of_floats_agrees_within_rounding() {
    let mut db = typed();
    roll_up(
        &mut db,
        &[over(&SPREADS, &["f4", "f8", "f8 + 1e6"]), over(&["stats", "stats_state"], &["f8"])]
            .concat(),
        "",
    );
    for change in changes()
        .into_iter()
        .chain(["INSERT INTO t (ts, k, f8) VALUES ('2024-01-02', 'a', 'Infinity')".into()])
    {
        for step in [&*change, "REFRESH MATERIALIZED VIEW daily"] {
            db.run(step);
            db.expect("SELECT * FROM strata.verify('daily') UNION ALL SELECT * FROM strata.verify('weekly')", "");
        }
    }
}

#[test]
fn having_follows_the_rows_that_come_later() {
    let mut db = typed();
    let guarded = owned(&[
        "count(*)",
        "sum(i2) / (count(*) / 20)",
        "(sum(exact) / count(exact))::numeric(9, 1)",
    ]);
    roll_up(&mut db, &guarded, "HAVING count(*) >= 20 AND max(i2) > 0");
    db.rollup("keyed", "SELECT time_bucket('1 day', ts), i2, sum(100 / i2) FROM t GROUP BY 1, 2 HAVING i2 <> 0 AND count(*) < 2");
    db.expect("SELECT count(*) FROM daily", "0");
    changes().iter().for_each(|change| db.change(change));
    db.expect("SELECT count(*) > 5 FROM daily", "t");
}

#[test]
fn aggregates_that_share_a_state_store_it_once() {
    let mut db = typed();
    let aggregates = [
        "sum(i4)",
        "avg(i4)",
        "stddev(i4)",
        "variance(i4)",
        "quantile(f8, 0.5)",
        "quantile(f8, 0.99)",
        "count(*)",
    ];
    roll_up(&mut db, &owned(&aggregates), "");
    let storage = db.status("daily", "storage");
    let hidden = format!(
        "SELECT atttypid::regtype FROM pg_attribute WHERE attrelid = '{storage}'::regclass AND attnum > 9 ORDER BY attnum"
    );
    db.expect(&hidden, "bigint\nnumeric\nstrata.quantile_partial");
    db.run("CREATE INDEX ON daily (a1); CREATE INDEX ON daily (a5)");
}

#[test]
fn create_names_the_aggregate_that_has_no_state() {
    let mut db = typed();
    db.run("CREATE DOMAIN small AS smallint; CREATE AGGREGATE own(integer) (SFUNC = int4larger, STYPE = integer)");
    let cases = [
        ("count(DISTINCT i2)", "count(DISTINCT ...)", "uniq"),
        ("percentile_cont(0.5) WITHIN GROUP (ORDER BY f8)", "percentile_cont", "quantile"),
        ("string_agg(word, ',' ORDER BY ts)", "string_agg with DISTINCT or ORDER BY", "first"),
        ("own(i4)", "own", "Mergeable are"),
        ("first(i2::small, ts)", "first of a domain", "Cast"),
    ];
    for (number, (aggregate, what, instead)) in cases.into_iter().enumerate() {
        let name = format!("rollup_{number}");
        db.rollup(
            &name,
            &format!("SELECT time_bucket('1 day', ts), avg(i2), {aggregate} FROM t GROUP BY 1"),
        );
        let notice = db.notices();
        assert!(
            notice.contains(&format!("not mergeable because of {what},"))
                && notice.contains(instead),
            "{notice}"
        );
        assert_eq!(db.status(&name, "mergeable"), "f");
        db.expect_error(
            &format!("SELECT strata.add_level('weekly', '{name}', '1 week')"),
            "0A000",
            "not mergeable",
        );
        db.expect_error(
            &format!("SELECT strata.add_state_view('states', '{name}')"),
            "0A000",
            "not mergeable",
        );
    }
    changes().iter().for_each(|change| db.change(change));
}

#[test]
fn states_follow_the_renaming_of_a_type_that_they_name() {
    let mut db = events();
    db.run("CREATE SCHEMA kinds; CREATE TYPE kinds.mood AS ENUM ('low', 'high'); ALTER TABLE events ADD mood kinds.mood DEFAULT 'low'");
    db.rollup("moods", "SELECT time_bucket('1 day', ts), last(mood, ts) FROM events GROUP BY 1");
    for renaming in [
        "TYPE kinds.mood RENAME TO temper",
        "SCHEMA kinds RENAME TO sorts",
        "TYPE sorts.temper SET SCHEMA public",
    ] {
        db.run(&format!("ALTER {renaming}"));
        db.change("INSERT INTO events (ts, mood) VALUES ('2024-01-02 23:59', 'high')");
    }
}

#[test]
fn a_state_view_answers_for_any_range() {
    let mut db = typed();
    let aggregates = [
        "count(*)",
        "uniq(i2)",
        "quantile(i2, 0.5)",
        "round(avg(i4), 1)",
        "stddev(exact)",
        "var_pop(f8)",
        "sum(i2) / count(i4)",
        "last(word, ts)",
        "avg(f8)",
    ];
    roll_up(&mut db, &owned(&aggregates), "HAVING count(*) > 0");
    db.run("SELECT strata.add_state_view('states', 'daily'), strata.add_state_view('weekly_states', 'weekly')");
    for change in changes() {
        db.run(&change);
        for (view, column) in [("states", "time_bucket"), ("weekly_states", "time_bucket")] {
            let merged = format!(
                "SELECT count_merge(a0), uniq_merge(a1), quantile_merge(a2, 0.9), round(avg_merge(a3)), stddev_merge(a4)::float4, variance_merge(a5)::float4,
                        sum(a6_1) / sum(a6_2), last_merge(a7, NULL::varchar), avg_merge(a8) FROM {view} WHERE {column} >= '2024-01-01'"
            );
            let direct = "SELECT count(*), uniq(i2), quantile(i2, 0.9), round(avg(i4)), stddev(exact)::float4, variance(f8)::float4,
                                 sum(i2)::numeric / count(i4), last(word, ts), avg(f8) FROM t WHERE ts >= '2024-01-01'";
            assert_eq!(db.value(&merged), db.plain_value(direct));
        }
        db.refresh_all();
    }
    db.expect_error("DROP MATERIALIZED VIEW weekly", "2BP01", "depend");
    db.run("DROP VIEW weekly_states; DROP MATERIALIZED VIEW weekly");
}

#[test]
fn a_value_that_fails_on_part_of_a_bucket_fails_no_refresh() {
    let mut db = database();
    db.run("CREATE TABLE t (ts timestamptz, v integer); CREATE INDEX ON t (ts)");
    db.run("INSERT INTO t VALUES (now() - interval '1 minute', 0), (now() + interval '1 hour', 5)");
    db.rollup(
        "centuries",
        "SELECT date_trunc('century', ts, 'UTC'), 10 / sum(v) FROM t GROUP BY 1",
    );
    db.check();
    db.run("TRUNCATE t; INSERT INTO t VALUES ('2024-01-01', 1), ('2024-01-01 02:00', -1), ('2024-01-01 05:00', 5), ('2024-01-05', 1)");
    let query =
        |width: &str| format!("SELECT time_bucket('{width}', ts), 10 / sum(v) FROM t GROUP BY 1");
    db.run(&format!(
        "CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS {} WITH NO DATA",
        query("1 hour")
    ));
    level(&mut db, "daily", "hourly", "'1 day'", &query("1 day"));
    db.change("CALL refresh_continuous_aggregate('hourly', NULL, '2024-01-01 04:00')");
    // Where the level's own query fails, the error says so.
    db.run("INSERT INTO t VALUES ('2024-01-01 06:00', -5)");
    db.expect_error("REFRESH MATERIALIZED VIEW hourly", "22012", "rollup \"daily\" cannot compute");
}
