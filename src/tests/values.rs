//! The wrappers of datums, text, orders, binary forms and time zones.

use super::session::{error_of, session};
use crate::pg::datum::{Interval, Value};
use crate::pg::order::Order;
use crate::pg::packed::PackedRows;
use crate::pg::sql::sql;
use crate::pg::types::Layout;
use crate::pg::zone::TimeZone;
use crate::pg::{Oid, text, wire};
use std::cmp::Ordering;
use strata_time::calendar::SECOND;
use strata_time::{Tick, Zone};

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn rust_values_print_as_their_sql_types() {
        let interval = Interval { months: 14, days: -3, microseconds: 1_500_000 };
        for (value, expected) in [
            (Value::of(i64::MIN), "-9223372036854775808"),
            (Value::of(-1), "-1"),
            (Value::of(-0.25), "-0.25"),
            (Value::of("é'\\"), "é'\\"),
            (Value::of(vec![0_u8, 255]), "\\x00ff"),
            (Value::of(interval), "1 year 2 mons -3 days +00:00:01.5"),
            (Value::of(vec![Some(1.5), None]), "{1.5,NULL}"),
            (Value::of(Vec::<i64>::new()), "{}"),
        ] {
            assert_eq!(value.print(), expected);
        }
    }

    #[pg_test]
    fn narrow_integers_keep_their_sign_and_other_types_are_not_read() {
        let db = session();
        for type_name in ["smallint", "integer", "bigint"] {
            assert_eq!(db.read::<i64>("-32768", type_name), -32768);
        }
        assert!(error_of(|| db.read::<i64>("1", "float8")).contains("unexpected value"));
        assert!(error_of(|| db.read::<i64>("one", "bigint")).starts_with("22P02"));
    }

    #[pg_test]
    fn arrays_of_any_shape_give_their_elements() {
        let db = session();
        assert_eq!(
            db.read::<Vec<Option<i64>>>("[0:1][5:6]={{1,NULL},{3,4}}", "smallint[]"),
            [Some(1), None, Some(3), Some(4)]
        );
        assert_eq!(db.read::<Vec<Option<String>>>("{}", "text[]"), []);
    }

    #[pg_test]
    fn a_row_s_fields_leave_out_dropped_columns() {
        let db = session();
        db.run("CREATE TABLE t (a integer, gone integer, b text COLLATE \"C\", c date); ALTER TABLE t DROP gone");
        let fields = db.datum("(1,x,)", "t").fields();
        let printed: Vec<_> = fields.iter().map(|(value, _)| value.map(Value::print)).collect();
        assert_eq!(printed, [Some("1".into()), Some("x".into()), None]);
        assert_eq!([fields[0].1, fields[1].1], [Oid::INVALID, db.oid("regcollation", "\"C\"")]);
    }

    #[pg_test]
    fn identical_means_the_same_bytes_once_detoasted() {
        let db = session();
        let [one, same, longer] = ["1.0", "1.0", "1.00"].map(|digits| db.datum(digits, "numeric"));
        let layout = Layout::of(one.type_oid());
        assert!(one.is_identical(same, layout) && !one.is_identical(longer, layout));
        assert_eq!(longer.normalized_numeric(), "1");

        db.run("CREATE TABLE t AS SELECT repeat('ab', 500000) AS long");
        db.expect("SELECT pg_column_size(long) < 100000 FROM t", "t");
        let plain = Value::of("ab".repeat(500_000));
        let query = format!("TABLE {}.t", db.value("SELECT current_schema()"));
        let is_same = sql(&query).first(|row| {
            row.field(0).unwrap().copy().is_identical(plain, Layout::of(plain.type_oid()))
        });
        assert_eq!(is_same, Some(true));
    }

    #[pg_test]
    fn quoted_names_and_literals_read_back() {
        let db = session();
        for odd in ["plain", "select", "Upper", "a \"b\" c", "it's", "back\\slash", "é"] {
            let name = text::quote(odd);
            db.expect(&format!("SELECT key, value FROM (SELECT {} AS {name}) AS one, json_each_text(to_json(one))", text::literal(odd)), &format!("{odd}|{odd}"));
        }
        assert_eq!(text::quote_all(["a", "B"]), "a, \"B\"");
    }

    #[pg_test]
    fn an_order_is_that_of_the_type() {
        let db = session();
        db.run("CREATE TYPE size AS ENUM ('small', 'large'); CREATE DOMAIN amount AS numeric");
        for (type_name, less, more) in [
            ("bigint", "-1", "1"),
            ("timestamptz", "-infinity", "1999-01-01"),
            ("float8", "Infinity", "NaN"),
            ("size", "small", "large"),
            ("amount", "9", "10"),
            ("text", "B", "a"),
        ] {
            let (less, more) = (db.datum(less, type_name), db.datum(more, type_name));
            let order = Order::of(less.type_oid(), db.oid("regcollation", "\"C\""));
            let found =
                [order.compare(less, more), order.compare(more, less), order.compare(less, less)];
            assert_eq!(found, [Ordering::Less, Ordering::Greater, Ordering::Equal], "{type_name}");
        }
        assert!(
            error_of(|| Order::of(db.oid("regtype", "point"), Oid::INVALID)).starts_with("42883")
        );
    }

    #[pg_test]
    fn binary_forms_read_back_and_damaged_ones_do_not() {
        let db = session();
        db.run("CREATE TYPE pair AS (n integer, s text)");
        for (spelling, type_name) in [
            ("-7", "bigint"),
            ("1.50", "numeric"),
            ("{1,NULL}", "integer[]"),
            ("(1,é)", "pair"),
            ("[1,5)", "int4range"),
        ] {
            let value = db.datum(spelling, type_name);
            let (bytes, type_oid) = (wire::send(value), value.type_oid());
            assert_eq!(
                wire::try_receive(&bytes, type_oid).map(Value::print).as_deref(),
                Some(spelling)
            );
            assert!(
                wire::try_receive(&bytes[..bytes.len() - 1], type_oid).is_none(),
                "{type_name}"
            );
            assert!(
                wire::try_receive(&[&bytes[..], &[0]].concat(), type_oid).is_none(),
                "{type_name}"
            );
        }
    }

    #[pg_test]
    fn packed_rows_read_back_and_a_long_one_leaves_no_trace() {
        let db = session();
        let field = |value: Value| (Some(value), Layout::of(value.type_oid()));
        let null = (None, Layout::of(db.oid("regtype", "text")));
        let mut rows = PackedRows::default();
        let first =
            rows.push([field(Value::of(-5)), null, field(Value::of("odd"))].into_iter()).unwrap();
        assert!(
            rows.push(
                [field(Value::of("short")), field(Value::of("x".repeat(1 << 20)))].into_iter()
            )
            .is_none()
        );
        let second = rows.push([field(db.datum("1 day", "interval"))].into_iter()).unwrap();
        let print = |place| {
            rows.get(place)
                .map(|value| value.map_or("NULL".into(), Value::print))
                .collect::<Vec<_>>()
        };
        assert_eq!(print(first), ["-5", "NULL", "odd"]);
        assert_eq!(print(second), ["1 day"]);
        assert_eq!(rows.len(), 2);
    }

    #[pg_test]
    fn a_zone_knows_its_offset_and_its_next_change() {
        let db = session();
        let at = |time| Tick::from(db.read::<i64>(time, "timestamptz"));
        for (zone, time, minutes, until) in [
            ("Europe/Berlin", "2024-03-31 00:59:59Z", 60, Some("2024-03-31 01:00Z")),
            ("Europe/Berlin", "2024-03-31 01:00Z", 120, Some("2024-10-27 01:00Z")),
            ("Europe/Berlin", "2037-10-25 01:00Z", 60, Some("2038-03-28 01:00Z")),
            ("UTC+0:07", "2024-01-01Z", -7, None),
        ] {
            let span = TimeZone::named(zone).span_at(at(time));
            assert_eq!(
                (span.offset, span.until),
                (minutes * 60 * SECOND, until.map(at)),
                "{zone} at {time}"
            );
        }
    }
}
