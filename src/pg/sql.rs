//! Running SQL through SPI.

use super::datum::{FromValue, Row, ToValue, Value};
use super::executor::Rows;
use super::snapshot::{self, Snapshot};
use super::{role, text};
use pgrx::pg_sys::{self, Datum, Oid};
use std::ffi::c_char;

/// A statement that runs as the system role, and sees all that has committed, unless told otherwise.
/// What is read from its rows must be `Send`, which no handle to SPI's memory is.
pub struct Sql<'a> {
    text: &'a str,
    role: Oid,
    snapshot: Option<&'a Snapshot>,
    types: Vec<Oid>,
    parameters: Vec<Option<Datum>>,
    named_rows: Vec<(&'a str, &'a Rows)>,
}

pub fn sql(text: &str) -> Sql<'_> {
    Sql {
        text,
        role: role::SYSTEM,
        snapshot: None,
        types: Vec::new(),
        parameters: Vec::new(),
        named_rows: Vec::new(),
    }
}

/// `from` is what follows FROM: a table, and perhaps a WHERE clause.
pub fn has_rows(from: &impl std::fmt::Display, reader: Oid) -> bool {
    sql(&format!("SELECT FROM {from} LIMIT 1")).by(reader).first(|_| ()).is_some()
}

impl<'a> Sql<'a> {
    /// Gives the next of `$1`, `$2` and so on.
    pub fn bind<T: ToValue>(mut self, value: T) -> Self {
        self.types.push(T::TYPE);
        self.parameters.push(value.to_datum());
        self
    }

    pub fn bind_value(mut self, value: Value) -> Self {
        self.types.push(value.type_oid);
        self.parameters.push(Some(value.datum));
        self
    }

    pub fn by(self, role: Oid) -> Self {
        Self { role, ..self }
    }

    pub fn at(self, snapshot: impl Into<Option<&'a Snapshot>>) -> Self {
        Self { snapshot: snapshot.into(), ..self }
    }

    /// Lets the statement read `rows` as a table.
    pub fn with_rows(mut self, name: &'a str, rows: &'a Rows) -> Self {
        self.named_rows.push((name, rows));
        self
    }

    /// Returns the number of rows that were written.
    pub fn run(self) -> u64 {
        self.execute(false, |_| ()).0
    }

    pub fn rows<T: Send>(self, read: impl FnMut(&Row) -> T) -> Vec<T> {
        self.execute(false, read).1
    }

    /// As `rows`, for a query that must not see what the transaction wrote after its snapshot.
    pub fn rows_as_of_snapshot<T: Send>(self, read: impl FnMut(&Row) -> T) -> Vec<T> {
        self.execute(true, read).1
    }

    /// As `rows`, for a query on catalogs. A parallel query can take no snapshot, so there it uses the query's.
    pub fn catalog_rows<T: Send>(self, read: impl FnMut(&Row) -> T) -> Vec<T> {
        role::with_settings(&[("jit", "off")], || match super::transaction::is_parallel() {
            true => snapshot::with_active(|snapshot| {
                Sql { snapshot: Some(snapshot), ..self }.rows_as_of_snapshot(read)
            }),
            false => self.rows(read),
        })
    }

    pub fn column<T: FromValue>(self) -> Vec<T> {
        self.rows(|row| row.get(0))
    }

    pub fn first<T: Send>(self, read: impl FnMut(&Row) -> T) -> Option<T> {
        self.rows(read).into_iter().next()
    }

    /// The first column of the first row, unless there is none or it is NULL.
    pub fn value<T: FromValue>(self) -> Option<T> {
        self.first(|row| row.optional(0)).flatten()
    }

    fn execute<T>(self, read_only: bool, mut read: impl FnMut(&Row) -> T) -> (u64, Vec<T>) {
        let mut rows = Vec::new();
        (self.visit_all(read_only, &mut |row| rows.push(read(row))), rows)
    }

    #[inline(never)]
    fn visit_all(mut self, read_only: bool, read: &mut dyn FnMut(&Row)) -> u64 {
        let given = self.snapshot;
        let mut run = move |snapshot: &Snapshot| {
            connected(self.role, || {
                for (name, rows) in &self.named_rows {
                    // SAFETY: we are connected, and the rows outlive the statement.
                    unsafe { pg_sys::SPI_register_relation(rows.named(name)) };
                }
                execute(
                    prepare(self.text, &mut self.types),
                    &self.parameters,
                    snapshot,
                    read_only,
                    read,
                )
            })
        };
        match given {
            Some(snapshot) => run(snapshot),
            None => snapshot::with_latest(run),
        }
    }
}

fn connected<R>(role: Oid, work: impl FnOnce() -> R) -> R {
    role::run_as(role, || {
        // SAFETY: an aborting transaction closes the connection itself.
        unsafe { pg_sys::SPI_connect() };
        let result = work();
        unsafe { pg_sys::SPI_finish() };
        result
    })
}

fn prepare(text: &str, types: &mut [Oid]) -> pg_sys::SPIPlanPtr {
    // SAFETY: we are connected, and the count is that of the slice.
    unsafe { pg_sys::SPI_prepare(text::c_string(text), types.len() as i32, types.as_mut_ptr()) }
}

fn execute(
    plan: pg_sys::SPIPlanPtr,
    parameters: &[Option<Datum>],
    snapshot: &Snapshot,
    read_only: bool,
    read: &mut dyn FnMut(&Row),
) -> u64 {
    let mut datums: Vec<Datum> =
        parameters.iter().map(|datum| datum.unwrap_or(Datum::null())).collect();
    let nulls: Vec<c_char> = parameters
        .iter()
        .map(|datum| if datum.is_some() { b' ' } else { b'n' } as c_char)
        .collect();
    // SAFETY: the plan was prepared with these parameters' types; the result lasts until we disconnect.
    unsafe {
        let crosscheck = std::ptr::null_mut();
        let status = pg_sys::SPI_execute_snapshot(
            plan,
            datums.as_mut_ptr(),
            nulls.as_ptr(),
            snapshot.0,
            crosscheck,
            read_only,
            true,
            0,
        );
        assert!(status > 0, "SPI refused a statement with status {status}");
        let (processed, table) = (pg_sys::SPI_processed, pg_sys::SPI_tuptable);
        if let Some(table) = table.as_ref() {
            (0..table.numvals as usize).for_each(|at| {
                read(&Row { tuple: *table.vals.add(at), descriptor: table.tupdesc })
            });
        }
        processed
    }
}

/// A query that keeps its plan for as long as its text stays the same.
#[derive(Default)]
pub struct KeptQuery(std::cell::Cell<Option<(String, pg_sys::SPIPlanPtr)>>);

impl KeptQuery {
    pub fn rows<T: Send>(
        &self,
        text: String,
        role: Oid,
        snapshot: &Snapshot,
        mut read: impl FnMut(&Row) -> T,
    ) -> Vec<T> {
        connected(role, || {
            // SAFETY: a kept plan is valid until it is freed, and the cell holds the only pointer.
            let plan = unsafe {
                match self.0.take() {
                    Some((kept_text, plan)) if kept_text == text => plan,
                    outdated => {
                        outdated.map(|(_, plan)| pg_sys::SPI_freeplan(plan));
                        let plan = prepare(&text, &mut []);
                        pg_sys::SPI_keepplan(plan);
                        plan
                    }
                }
            };
            self.0.set(Some((text, plan)));
            let mut rows = Vec::new();
            execute(plan, &[], snapshot, true, &mut |row| rows.push(read(row)));
            rows
        })
    }
}
