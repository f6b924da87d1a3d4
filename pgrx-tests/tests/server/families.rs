//! States in other databases and encodings, under ICU's collations, and in an example.

use crate::fixtures::has_icu;
use strata_server_tests::{database, empty_database_on, output, skip};

#[test]
fn states_mean_the_same_after_a_restore_into_another_encoding() {
    let mut db = database();
    db.run(
        r#"CREATE TYPE "Mood" AS ENUM ('élan', 'calm');
           CREATE TABLE kept AS SELECT arg_max_state('é' || n, m) AS by_enum, arg_min_state(ARRAY[m], n::text COLLATE "POSIX") AS of_enums,
               uniq_exact_state(m) AS exact, uniq_state(m) AS rough
           FROM unnest(enum_range(NULL::"Mood")) WITH ORDINALITY AS moods (m, n)"#,
    );
    let script = db.server.folder().join(&db.database);
    output(db.server.client("pg_dump", &db.database).arg("--file").arg(&script)).unwrap();
    let mut copy = empty_database_on(&db.server, "ENCODING LATIN1");
    output(
        db.server
            .client("psql", &copy.database)
            .args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"])
            .arg(&script),
    )
    .unwrap();
    copy.run(r#"INSERT INTO kept SELECT arg_max_state(text 'new', m), NULL, uniq_exact_state(m), uniq_state(m) FROM (SELECT 'élan'::"Mood" AS m) AS one"#);
    copy.expect(r#"SELECT arg_max_merge(by_enum, ''::text), arg_min_merge(of_enums, NULL::"Mood"[]), uniq_exact_merge(exact), uniq_merge(rough) FROM kept"#, "é2|{élan}|2|2");
    let tie = r#"SELECT of_enums AS s FROM kept UNION ALL SELECT arg_min_state(ARRAY['calm'::"Mood"], text '1' COLLATE "POSIX")"#;
    for session in [&mut db, &mut copy] {
        session.expect(
            &format!(r#"SELECT arg_min_merge(s, NULL::"Mood"[]) FROM ({tie}) AS tied"#),
            "{calm}",
        );
    }
    copy.run(r#"ALTER TYPE "Mood" RENAME TO mood"#);
    copy.run("TABLE kept");
    copy.expect_error("SELECT arg_max_merge_state(by_enum) FROM kept", "22P03", "Mood");
}

#[test]
fn the_candles_example_runs() {
    let mut db = database();
    output(db.server.client("psql", &db.database).args([
        "--no-psqlrc",
        "--file",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/candles.sql"),
    ]))
    .unwrap();
    db.expect("SELECT (ohlc_value(candle)).close FROM market.candles_1m WHERE bucket = '2024-03-04 12:00' AND symbol = 'ACME'", "95");
    let summary = |from: &str| {
        format!(
            "SELECT open, high, low, close, volume, round(vwap::numeric, 9) FROM (SELECT ({from}).* {{}} GROUP BY symbol) AS candles ORDER BY 1"
        )
    };
    let expected = db.value(&summary("ohlc(at, price, size)").replace("{}", "FROM market.trades"));
    db.expect(&summary("ohlc_merge(candle)").replace("{}", "FROM market.candles_1d"), &expected);
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
}

#[test]
fn collations_are_respected_or_refused() {
    let mut db = database();
    if !has_icu(&mut db) {
        return skip("this PostgreSQL has no ICU");
    }
    db.run(
        r#"CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false); CREATE TYPE span AS RANGE (subtype = float8);
           CREATE TABLE w (t integer, c text COLLATE "C", u text COLLATE loose, d text); INSERT INTO w VALUES (1, 'a', 'a', 'a'), (2, 'B', 'B', 'B')"#,
    );
    db.expect("SELECT arg_max(u, d), arg_max(c, u), arg_max(t, span(0, t)) FROM w", "a|B|2");
    db.expect("SELECT arg_max(u, d) OVER (), arg_max(c, u) OVER () FROM w LIMIT 1", "a|B");
    db.expect_error(
        "SELECT arg_max(u, d) OVER (), arg_max(d, u) OVER () FROM w",
        "0A000",
        "COLLATE",
    );
    db.expect_error("SELECT strata.create_rollup('r', 'SELECT time_bucket(1, t), arg_max(c, u) FROM w GROUP BY 1')", "42P22", "COLLATE");
    for counted in ["u", "(t, u)", "w"] {
        db.expect_error(
            &format!("SELECT uniq_exact({counted}) FROM w"),
            "0A000",
            "nondeterministic",
        );
    }
}

#[test]
fn names_that_are_not_utf8_stay_distinct() {
    let mut db = empty_database_on(&database().server, "ENCODING SQL_ASCII");
    db.run("CREATE EXTENSION pg_strata");
    db.expect(
        r"SELECT uniq_exact(n) FROM (VALUES (E'caf\351'::name), (E'caf\350')) AS names (n)",
        "2",
    );
}
