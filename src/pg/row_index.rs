//! Finding some of a buffer's rows by the values of some columns.

use super::datum::{Row, Value};
use super::executor::Rows;
use super::expr::{Expr, NodeKind};
use super::routine;
use pgrx::pg_sys::{self, Oid};
use std::collections::HashMap;

const MOST_BYTES: usize = 128 << 20;

/// It lasts as long as the memory context of the rows that it was made from.
pub struct RowIndex {
    by_hash: HashMap<u64, Vec<pg_sys::HeapTuple>>,
    keys: Vec<Key>,
    found: Rows,
}

/// A comparison of a column with a value, by a built-in equality that can hash.
struct Key {
    /// Its position among the conditions.
    condition: usize,
    column: usize,
    /// Which argument the value is.
    side: usize,
    /// The hash function of each argument.
    functions: [Oid; 2],
    collation: Oid,
}

impl Key {
    fn of(condition: usize, equality: Expr) -> Option<Self> {
        let NodeKind::OpExpr { operator, arguments } = equality.node_kind() else { return None };
        let side = arguments
            .iter()
            .position(|it| it.constant().is_some())
            .filter(|_| arguments.len() == 2)?;
        let column = arguments[1 - side].column()?.1 as usize - 1;
        let [mut left, mut right] = [Oid::INVALID; 2];
        // SAFETY: these look the operator up in the catalogs.
        let can_hash = routine::is_builtin(operator)
            && unsafe {
                pg_sys::op_hashjoinable(operator, arguments[0].type_oid())
                    && pg_sys::get_op_hash_functions(operator, &mut left, &mut right)
            };
        can_hash.then(|| Self {
            condition,
            column,
            side,
            functions: [left, right],
            collation: equality.input_collation(),
        })
    }

    /// Mixes the hash of a value on one side into `so_far`.
    fn mix(&self, so_far: u64, side: usize, value: Value) -> u64 {
        // SAFETY: the function is the operator's own for that side.
        let hash = unsafe {
            pg_sys::OidFunctionCall1Coll(self.functions[side], self.collation, value.datum)
        };
        so_far.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ u64::from(hash.value() as u32)
    }
}

impl RowIndex {
    /// Indexes `rows` for those of the `conditions` at `positions` that are equalities. `None` if there are none, or the rows do not fit in memory.
    pub fn of(
        rows: &Rows,
        conditions: &[Expr],
        positions: impl Iterator<Item = usize>,
    ) -> Option<Self> {
        let keys = Vec::from_iter(positions.filter_map(|at| Key::of(at, conditions[at])));
        keys.first()?;
        let mut by_hash = HashMap::<u64, Vec<_>>::new();
        for tuple in rows.copies(MOST_BYTES)? {
            let row = Row { tuple, descriptor: rows.descriptor };
            let mix =
                |so_far, key: &Key| Some(key.mix(so_far, 1 - key.side, row.field(key.column)?.0));
            if let Some(hash) = keys.iter().try_fold(0, mix) {
                by_hash.entry(hash).or_default().push(tuple);
            }
        }
        Some(Self { by_hash, keys, found: rows.context.enter(|| Rows::new(rows.descriptor)) })
    }

    /// Has `found` be a superset of the rows that pass `conditions`, which differ from the first ones only in their values.
    pub fn search(&self, conditions: &[Expr]) {
        let mix = |so_far, key: &Key| {
            let value = conditions[key.condition].children()[key.side]
                .constant()
                .expect("the value is a constant");
            Some(key.mix(so_far, key.side, value?))
        };
        let tuples = self.keys.iter().try_fold(0, mix).and_then(|hash| self.by_hash.get(&hash));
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
