//! Writes to a table that has one row for each group: a rollup's storage table, or the merged rows of
//! an aggregating table. The SQL here calls the rows to write `input`.

use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{Oid, role, transaction};
use strata_core::sql::{Ident, Predicate, list};

/// Planner settings that force an index lookup for each group, on `GroupTable::indexed`. Statistics
/// lag behind the rows, and a plan that trusted them could take quadratic time.
pub const BY_INDEX: &[(&str, &str)] = &[
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_nestloop", "on"),
    ("enable_seqscan", "off"),
    ("enable_indexscan", "on"),
    ("enable_bitmapscan", "off"),
    ("enable_material", "off"),
    ("enable_memoize", "off"),
];
const BY_HASH: &[(&str, &str)] = &[("enable_hashjoin", "on"), ("enable_nestloop", "off")];

pub struct GroupTable {
    pub table: Ident,
    pub owner: Oid,
    /// The column of each output.
    pub columns: Vec<Ident>,
    /// The output that is the bucket: a key that is never NULL, and the index's first column.
    pub bucket: Option<usize>,
    /// The other keys, and those of them that can be hashed.
    pub keys: Vec<usize>,
    pub hashed: Vec<usize>,
    /// The output that counts a group's rows, if a count of zero says that the group has gone.
    pub row_count: Option<usize>,
    /// Selects the rows of `input` to write. `scope` selects the stored rows that they can match.
    pub input_filter: Predicate,
    pub scope: Predicate,
}

fn row(outputs: impl IntoIterator<Item = usize>, name_of: &dyn Fn(usize) -> Ident) -> String {
    format!("ROW({})", named(outputs, name_of))
}

fn named(outputs: impl IntoIterator<Item = usize>, name_of: &dyn Fn(usize) -> Ident) -> String {
    list(outputs.into_iter().map(name_of))
}

pub fn fresh(output: usize) -> Ident {
    Ident::output(output).of("fresh")
}

impl GroupTable {
    pub fn stored(&self, output: usize) -> Ident {
        self.columns[output].of("stored")
    }

    /// Returns the index's expressions: the bucket and a hash of the keys, which works for many, NULL or long keys.
    pub fn indexed(&self, name_of: &dyn Fn(usize) -> Ident) -> Vec<String> {
        let hash = (!self.hashed.is_empty())
            .then(|| format!("hash_record({})", row(self.hashed.clone(), name_of)));
        self.bucket.map(|bucket| name_of(bucket).to_string()).into_iter().chain(hash).collect()
    }

    fn input(&self) -> String {
        let names = Ident::outputs(self.columns.len());
        format!("(SELECT * FROM input AS fresh ({names}) WHERE {}) AS fresh", self.input_filter)
    }

    /// Returns a condition that a stored row's index expressions equal `others`.
    fn is_found_by(&self, others: Vec<String>) -> String {
        let pairs = self.indexed(&|output| self.stored(output)).into_iter().zip(others);
        pairs.map(|(own, other)| format!("{own} = {other}")).collect::<Vec<_>>().join(" AND ")
    }

    pub fn is_same_group(&self) -> String {
        let [own, other] =
            [row(self.keys.clone(), &|output| self.stored(output)), row(self.keys.clone(), &fresh)];
        format!("{} AND record_eq({own}, {other})", self.is_found_by(self.indexed(&fresh)))
    }

    /// Returns a query for the rows of `input`, and `stored_for_input`.
    pub fn input_and_stored(&self) -> String {
        format!("TABLE input UNION ALL {}", self.stored_for_input())
    }

    /// Returns a query for the stored rows of the groups in `input`. A hash collision can add
    /// another group's row. Plan it with `BY_INDEX`. OFFSET keeps the stored rows off the outer side of the loop.
    pub fn stored_for_input(&self) -> String {
        let wanted = self.indexed(&fresh);
        format!(
            "SELECT stored.* FROM (SELECT DISTINCT {} FROM {}) AS wanted ({}),
                LATERAL (SELECT {} FROM {} AS stored WHERE {} AND {} OFFSET 0) AS stored",
            wanted.join(", "),
            self.input(),
            Ident::outputs(wanted.len()),
            named(0..self.columns.len(), &|output| self.stored(output)),
            self.table,
            self.is_found_by(
                (0..wanted.len()).map(|at| format!("wanted.{}", Ident::output(at))).collect()
            ),
            self.scope,
        )
    }

    fn write(
        &self,
        statement: &str,
        settings: &[(&str, &str)],
        rows: &Rows,
        snapshot: &Snapshot,
    ) -> i64 {
        let run = || sql(statement).by(self.owner).at(snapshot).with_rows("input", rows).run();
        let hint = format!(
            "A value may be too long for an index that was added to {}. Find that in pg_indexes, and drop it with DROP INDEX.",
            self.table
        );
        let is_too_long = |failure: &transaction::Failure| {
            failure.code() == pgrx::PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED
        };
        let explained = || transaction::with_hint(is_too_long, &hint, run);
        role::with_settings(&[settings, &[("jit", "off")]].concat(), explained) as i64
    }

    /// Inserts groups that are not stored yet. Like the other writes here, it returns the number of rows written.
    pub fn insert(&self, rows: &Rows, snapshot: &Snapshot) -> i64 {
        let statement = format!(
            "INSERT INTO {} ({}) SELECT * FROM {}",
            self.table,
            list(&self.columns),
            self.input()
        );
        self.write(&statement, &[], rows, snapshot)
    }

    /// Stores the groups that are new or have changed, and deletes those that have gone.
    pub fn upsert(&self, rows: &Rows, snapshot: &Snapshot) -> i64 {
        let changeable = || (0..self.columns.len()).filter(|&output| Some(output) != self.bucket);
        let has_gone =
            self.row_count.map_or("false".into(), |output| format!("{} = 0", fresh(output)));
        let statement = format!(
            "MERGE INTO {} AS stored USING {} ON {} AND {}
             WHEN MATCHED AND {has_gone} THEN DELETE
             WHEN MATCHED AND NOT record_image_eq({}, {new}) THEN UPDATE SET ({}) = {new}
             WHEN NOT MATCHED AND NOT {has_gone} THEN INSERT ({}) VALUES ({})",
            self.table,
            self.input(),
            self.is_same_group(),
            self.scope,
            row(changeable(), &|output| self.stored(output)),
            named(changeable(), &|output| self.columns[output].clone()),
            list(&self.columns),
            named(0..self.columns.len(), &fresh),
            new = row(changeable(), &fresh),
        );
        self.write(&statement, BY_INDEX, rows, snapshot)
    }

    /// Deletes the groups of `rows`.
    pub fn remove(&self, rows: &Rows, snapshot: &Snapshot) -> i64 {
        self.delete_where("EXISTS", rows, snapshot)
    }

    /// Deletes the groups in `scope` that are not in `rows`.
    pub fn remove_others(&self, rows: &Rows, snapshot: &Snapshot) -> i64 {
        self.delete_where("NOT EXISTS", rows, snapshot)
    }

    fn delete_where(&self, test: &str, rows: &Rows, snapshot: &Snapshot) -> i64 {
        let statement = format!(
            "DELETE FROM {} AS stored WHERE {} AND {test} (SELECT FROM {} WHERE {})",
            self.table,
            self.scope,
            self.input(),
            self.is_same_group(),
        );
        self.write(&statement, BY_HASH, rows, snapshot)
    }
}
