//! Running SQL as a user does. `pg::sql` would restrict it, and fix its role and `search_path`.

use crate::pg::datum::{FromValue, Value};
use crate::pg::{Oid, transaction};
use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgTryBuilder, Spi, pg_sys};
use std::ffi::CStr;
use std::panic::AssertUnwindSafe;

pub struct Session(());

/// With a schema of its own first in its path. Tests run side by side in one database, and would wait for each other's names.
pub fn session() -> Session {
    let (db, schema) = (Session(()), format!("test_{}", std::process::id()));
    db.run(&format!("CREATE SCHEMA {schema}; SET LOCAL search_path = {schema}, public"));
    db
}

/// A session with the table `events`: a row every ten minutes for two days, with keys a, b, c and NULL.
pub fn events() -> Session {
    let db = session();
    db.run(
        "CREATE TABLE events (id serial, ts timestamptz, k text, v integer); CREATE INDEX ON events (ts);
         INSERT INTO events (ts, k, v) SELECT timestamptz '2024-01-01' + n * interval '10 minutes', (ARRAY['a', 'b', 'c'])[n % 4], n % 50 + 1
         FROM generate_series(0, 287) AS n",
    );
    db
}

impl Session {
    /// The rows of the last statement, one to a line, with `|` between values and nothing for NULL.
    pub fn value(&self, sql: &str) -> String {
        Spi::connect_mut(|client| {
            client.update(sql, None, &[]).unwrap();
            // SAFETY: the statement's result lasts until we disconnect, and we stay within its counts.
            unsafe {
                let Some(table) = pg_sys::SPI_tuptable.as_ref() else { return String::new() };
                let print = |row: usize, column| {
                    let text = pg_sys::SPI_getvalue(*table.vals.add(row), table.tupdesc, column);
                    if text.is_null() { "".into() } else { CStr::from_ptr(text).to_string_lossy() }
                };
                let line = |row| {
                    (1..=(*table.tupdesc).natts)
                        .map(|column| print(row, column))
                        .collect::<Vec<_>>()
                        .join("|")
                };
                (0..table.numvals as usize).map(line).collect::<Vec<_>>().join("\n")
            }
        })
    }

    pub fn run(&self, sql: &str) {
        self.value(sql);
    }

    #[track_caller]
    pub fn expect(&self, sql: &str, expected: &str) {
        assert_eq!(self.value(sql), expected, "{sql}");
    }

    /// Asserts the SQLSTATE, and that the message, the detail or the hint has `words` in it.
    #[track_caller]
    pub fn expect_error(&self, sql: &str, code: &str, words: &str) {
        let error = error_of(|| self.run(sql));
        assert!(
            error.starts_with(code) && error.contains(words),
            "{sql}\nshould fail with {code} and \"{words}\", but gave: {error}"
        );
    }

    /// The OID of an object, as in `oid("regclass", "events")`.
    pub fn oid(&self, kind: &str, name: &str) -> Oid {
        self.value(&format!("SELECT $name${name}$name$::{kind}::oid"))
            .parse::<u32>()
            .unwrap()
            .into()
    }

    /// A value of the type with that name.
    pub fn datum(&self, spelling: &str, type_name: &str) -> Value {
        Value::parse(spelling, self.oid("regtype", type_name))
    }

    /// The same, read as a Rust type.
    pub fn read<T: FromValue>(&self, spelling: &str, type_name: &str) -> T {
        self.datum(spelling, type_name).get()
    }
}

/// Runs `work` in a subtransaction, and returns its SQLSTATE with its message, detail and hint, or `no error`.
pub fn error_of<R>(work: impl FnOnce() -> R) -> String {
    let described = std::cell::RefCell::new(String::from("no error"));
    let place = AssertUnwindSafe(&described);
    let describe = move |error: CaughtError| {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = &error;
        // A SQLSTATE has six bits for each character, the first lowest.
        let code: String = (0..5)
            .map(|at| char::from(b'0' + (report.sql_error_code() as u32 >> (6 * at) & 63) as u8))
            .collect();
        let parts = [Some(&*code), Some(report.message()), report.detail(), report.hint()];
        place.replace(parts.into_iter().flatten().collect::<Vec<_>>().join(" "));
        error.rethrow()
    };
    transaction::attempt(|| {
        PgTryBuilder::new(AssertUnwindSafe(|| drop(work()))).catch_others(describe).execute()
    })
    .ok();
    described.into_inner()
}
