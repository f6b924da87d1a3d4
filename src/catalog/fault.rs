//! The table `fault`: buckets on which a rollup's query raises an error. A refresh records them, and stores the others.

use super::{Entry, RollupId, log};
use crate::error::Error;
use crate::pg::datum::Row;
use crate::pg::relation;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use pgrx::PgSqlErrorCode;
use strata_time::{RangeSet, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A source row cannot be aggregated. The base's bucket stays invalid until it changes again.
    Row,
    /// The bucket's states are stored, but computing a value from them fails. Readers try to compute it themselves.
    Value,
}

#[derive(Clone)]
pub struct Fault {
    pub id: RollupId,
    pub kind: Kind,
    pub buckets: Span,
    pub code: PgSqlErrorCode,
    /// `None` if the bucket is only partly stored, as its remaining rows may fix the value.
    pub message: Option<String>,
}

impl Fault {
    /// Reads a rollup's faults as `snapshot` sees them or, with `None`, as last committed.
    pub fn all(id: RollupId, snapshot: Option<&Snapshot>) -> Vec<Self> {
        let Some((table, index)) = super::find("fault").zip(super::find("fault_rollup")) else {
            return Vec::new();
        };
        let read = |row: &Row| Self {
            id,
            buckets: log::span(row),
            kind: if row.get(3) { Kind::Value } else { Kind::Row },
            code: row.get::<i32>(4).into(),
            message: row.optional(5),
        };
        scan(table, index, Key::First(id.number()), snapshot, read)
    }

    pub fn record(&self) {
        let insert = sql("INSERT INTO strata_internal.fault VALUES ($1, $2, $3, $4, $5, $6)");
        let insert = insert.bind(self.id).bind(self.buckets.start as i64);
        let insert = insert.bind((self.buckets.end - 1) as i64).bind(self.kind == Kind::Value);
        insert.bind(self.code as i32).bind(self.message.clone()).run();
    }

    pub fn hint(&self) -> String {
        match self.kind {
            Kind::Row => {
                "Correct or delete the row. Until then, its bucket is neither stored nor expired."
            }
            Kind::Value => {
                "Correct the rows of that group, or drop the column. Only reads of that value fail."
            }
        }
        .into()
    }

    pub fn raise(&self) -> ! {
        let name = Entry::of(self.id, None)
            .map(|entry| relation::name(super::inner::shown_view(entry.view)));
        let vague = || format!("the query of rollup \"{}\" fails", name.unwrap_or_default());
        let message = self.message.clone().unwrap_or_else(vague);
        Error::Explained { code: self.code, message, hint: self.hint() }.raise()
    }
}

pub fn buckets(id: RollupId, kind: Kind, snapshot: &Snapshot) -> RangeSet {
    spans(id, kind, snapshot).into_iter().collect()
}

/// Returns the span of each fault, without merging adjacent ones as `buckets` does.
pub fn spans(id: RollupId, kind: Kind, snapshot: &Snapshot) -> Vec<Span> {
    let faults = Fault::all(id, Some(snapshot)).into_iter();
    faults.filter(|fault| fault.kind == kind).map(|fault| fault.buckets).collect()
}

/// Removes `cleared` from the recorded faults, splitting any that it covers only in part.
pub fn clear(id: RollupId, kind: Kind, cleared: &RangeSet, snapshot: &Snapshot) {
    const DELETE: &str = "DELETE FROM strata_internal.fault WHERE (rollup_id, is_of_value) = ($1, $2) AND first = ANY ($3)";
    let mut faults = snapshot.with_own_writes(|snapshot| Fault::all(id, Some(snapshot)));
    faults.retain(|fault| fault.kind == kind && !cleared.within(fault.buckets.clone()).is_empty());
    if faults.is_empty() {
        return;
    }
    let starts: Vec<i64> = faults.iter().map(|fault| fault.buckets.start as i64).collect();
    sql(DELETE).bind(id).bind(kind == Kind::Value).bind(starts).at(snapshot).run();
    for fault in faults {
        for buckets in RangeSet::from(fault.buckets.clone()).without(cleared).iter() {
            Fault { buckets, ..fault.clone() }.record();
        }
    }
}
