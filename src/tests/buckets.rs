//! `time_bucket`.

use super::session::session;

/// The session's zone must not matter, so it is one that no case names.
#[track_caller]
fn assert_buckets(cases: &[(&str, &str)]) {
    let db = session();
    db.run("SET timezone = 'Asia/Tokyo'");
    for (call, expected) in cases {
        db.expect(&format!("SELECT time_bucket({call})"), expected);
    }
}

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn fixed_widths_start_at_the_origin_or_the_offset() {
        assert_buckets(&[
            ("'1 week', timestamptz '2024-01-07 23:00Z'", "2024-01-01 09:00:00+09"),
            ("'15 min', timestamp '1969-12-31 23:59:59.9'", "1969-12-31 23:45:00"),
            (
                "'1 hour', timestamp '2024-05-05 10:10', timestamp '2030-01-01 00:20'",
                "2024-05-05 09:20:00",
            ),
            (
                "'1 hour', timestamp '2024-05-05 10:10', \"offset\" => '-5 min'",
                "2024-05-05 09:55:00",
            ),
            (
                "'1 day', timestamp '2024-03-31 10:00', interval '1 month 2 hours'",
                "2024-03-29 02:00:00",
            ),
        ]);
    }

    #[pg_test]
    fn months_and_dates_follow_the_calendar() {
        assert_buckets(&[
            ("'3 months', timestamp '2024-05-31'", "2024-04-01 00:00:00"),
            ("'5 months', timestamp '1999-12-31'", "1999-08-01 00:00:00"),
            ("'1 year', date '2024-02-10', origin => '2000-04-15'", "2023-04-01"),
            ("'1 year', date '2024-02-10', interval '3 months'", "2023-04-01"),
            ("'1 week', date '2024-01-07', interval '-1 day'", "2024-01-07"),
            ("'1 month', date '0044-03-15 BC'", "0044-03-01 BC"),
        ]);
    }

    #[pg_test]
    fn a_zone_s_clock_decides_the_bucket() {
        assert_buckets(&[
            (
                "'1 month', timestamptz '2024-03-31 23:00Z', 'Europe/Berlin'",
                "2024-04-01 07:00:00+09",
            ),
            (
                "'1 day', timestamptz '2024-07-01 12:00Z', 'Europe/Berlin', '2000-01-01 05:00Z'",
                "2024-07-01 13:00:00+09",
            ),
            (
                "'2 hours', timestamptz '2024-03-10 07:30Z', 'America/New_York'",
                "2024-03-10 16:00:00+09",
            ),
            (
                "'1 day', timestamptz '3024-07-01 12:00Z', 'America/New_York'",
                "3024-07-01 13:00:00+09",
            ),
        ]);
    }

    #[pg_test]
    fn infinities_and_null_are_their_own_buckets() {
        assert_buckets(&[
            ("'1 day', timestamptz 'infinity', 'Europe/Berlin'", "infinity"),
            ("'1 month', date '-infinity'", "-infinity"),
            ("'1 day', NULL::timestamptz, 'UTC'", ""),
        ]);
    }

    #[pg_test]
    fn integers_round_down() {
        assert_buckets(&[
            ("10, -1", "-10"),
            ("10::smallint, 27::smallint, 8::smallint", "18"),
            ("1000::bigint, 9223372036854775807, -1", "9223372036854774999"),
        ]);
    }

    #[pg_test]
    fn bad_bucket_arguments_are_refused() {
        let db = session();
        for (call, code, words) in [
            ("interval '0', now()", "22023", "greater than zero"),
            ("'-1 month', now()", "22023", "greater than zero"),
            ("0, 5", "22023", "greater than zero"),
            ("'1 month 1 day', now()", "0A000", "mix"),
            ("'36 hours', current_date", "0A000", "whole days"),
            ("'1 day', now(), 'Mars/Olympus'", "22023", "Mars/Olympus"),
            ("'1 day', now(), origin => 'infinity'", "22023", "finite"),
            ("'1 year', timestamp '4714-11-24 BC'", "22008", "out of range"),
            ("'1 day', date '999999-01-01'", "22008", "out of range"),
            (
                "'178000000 years', now(), 'Europe/Berlin', \"offset\" => '2147483647 days'",
                "22008",
                "out of range",
            ),
            ("10::smallint, (-32768)::smallint", "22003", "out of range"),
        ] {
            db.expect_error(&format!("SELECT time_bucket({call})"), code, words);
        }
    }

    #[pg_test]
    fn buckets_agree_with_date_bin_and_date_trunc() {
        let db = session();
        db.run("SELECT setseed(0.1); CREATE TABLE times AS SELECT timestamptz '2000-01-01' + (random() - 0.5) * interval '60000 days' AS t FROM generate_series(1, 5000)");
        for (ours, theirs) in [
            ("time_bucket('7 min', t)", "date_bin('7 min', t, '2000-01-03')"),
            ("time_bucket('1 week', t)", "date_trunc('week', t)"),
            ("time_bucket('3 months', t::timestamp)", "date_trunc('quarter', t::timestamp)"),
            ("time_bucket('1 year', t::date)", "date_trunc('year', t)::date"),
            (
                "time_bucket('1 hour', t, 'America/New_York')",
                "date_trunc('hour', t, 'America/New_York')",
            ),
            (
                "time_bucket('1 day', t, 'America/New_York')",
                "date_trunc('day', t, 'America/New_York')",
            ),
            (
                "time_bucket('1 month', t, 'Australia/Sydney')",
                "date_trunc('month', t, 'Australia/Sydney')",
            ),
        ] {
            db.expect(&format!("SELECT t FROM times WHERE {ours} IS DISTINCT FROM {theirs}"), "");
        }
    }

    #[pg_test]
    fn clock_changes_follow_the_contract() {
        let db = session();
        for (arguments, start) in [
            ("'1 hour', '2024-11-03 05:30Z'::timestamptz, 'America/New_York'", "2024-11-03 05:00"),
            ("'1 hour', '2024-11-03 06:30Z'::timestamptz, 'America/New_York'", "2024-11-03 06:00"),
            ("'1 day', '2024-11-04 04:59Z'::timestamptz, 'America/New_York'", "2024-11-03 04:00"),
            (
                "'1 day', '2024-03-31 12:00Z'::timestamptz, 'Europe/Berlin', \"offset\" => '6 hours'",
                "2024-03-31 05:00",
            ),
        ] {
            db.expect(&format!("SELECT time_bucket({arguments})"), &format!("{start}:00+00"));
        }
    }
}
