//! Finding some of a buffer's rows by the value of one column.

use super::datum::{Row, Value};
use super::executor::Rows;
use super::expr::{Expr, NodeKind};
use super::routine;
use pgrx::pg_sys::{self, Oid};
use std::collections::HashMap;

const MOST_BYTES: usize = 128 << 20;

/// It lasts as long as the memory context of the rows that it was made from.
pub struct RowIndex {
    by_hash: HashMap<u32, Vec<pg_sys::HeapTuple>>,
    /// The position of the value among the arguments of the equality, and its hash function.
    side: usize,
    function: Oid,
    collation: Oid,
    found: Rows,
}

fn hash(function: Oid, collation: Oid, value: Value) -> u32 {
    // SAFETY: the function is the operator's own for the side that the value is on.
    unsafe { pg_sys::OidFunctionCall1Coll(function, collation, value.datum) }.value() as u32
}

impl RowIndex {
    /// `None` unless `equality` compares a column of `rows` with a value, by a built-in operator that can hash, and the rows fit in memory.
    pub fn of(rows: &Rows, equality: Expr) -> Option<Self> {
        let NodeKind::OpExpr { operator, arguments } = equality.node_kind() else { return None };
        let own = arguments
            .iter()
            .position(|it| it.column().is_some())
            .filter(|_| arguments.len() == 2)?;
        let (mut left, mut right, collation) =
            (Oid::INVALID, Oid::INVALID, equality.input_collation());
        // SAFETY: these look the operator up in the catalogs.
        let can_hash = routine::is_builtin(operator)
            && unsafe {
                pg_sys::op_hashjoinable(operator, arguments[0].type_oid())
                    && pg_sys::get_op_hash_functions(operator, &mut left, &mut right)
            };
        if !can_hash || arguments[1 - own].constant().is_none() {
            return None;
        }
        let (column, mut by_hash) =
            (arguments[own].column()?.1 as usize - 1, HashMap::<u32, Vec<_>>::new());
        for tuple in rows.copies(MOST_BYTES)? {
            if let Some(field) = (Row { tuple, descriptor: rows.descriptor }).field(column) {
                by_hash
                    .entry(hash([left, right][own], collation, field.0))
                    .or_default()
                    .push(tuple);
            }
        }
        let found = rows.context.enter(|| Rows::new(rows.descriptor));
        Some(Self { by_hash, side: 1 - own, function: [left, right][1 - own], collation, found })
    }

    /// Has `found` be a superset of the rows that pass `equality`, which differs from the first only in its value.
    pub fn search(&self, equality: Expr) {
        let value = equality.children()[self.side].constant().expect("the value is a constant");
        let tuples =
            value.and_then(|value| self.by_hash.get(&hash(self.function, self.collation, value)));
        // SAFETY: the store is live, and the tuples have its descriptor.
        unsafe {
            pg_sys::tuplestore_clear(self.found.store);
            tuples
                .into_iter()
                .flatten()
                .for_each(|&tuple| pg_sys::tuplestore_puttuple(self.found.store, tuple));
        }
    }

    pub fn found(&self) -> &Rows {
        &self.found
    }

    pub fn close(self) {
        self.found.close();
    }
}
