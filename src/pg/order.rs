//! Comparing values of any type.

use super::datum::Value;
use pgrx::PgSqlErrorCode::ERRCODE_UNDEFINED_FUNCTION;
use pgrx::pg_sys::{self, Oid};
use std::cmp::Ordering;

/// A type's default B-tree order.
#[derive(Clone, Copy)]
pub struct Order {
    type_oid: Oid,
    collation: Oid,
    /// Entries of the type cache are never freed.
    entry: *mut pg_sys::TypeCacheEntry,
}

impl Order {
    pub fn of(type_oid: Oid, collation: Oid) -> Self {
        // SAFETY: both look-ups take any type.
        let (entry, is_collatable) = unsafe {
            let base = super::types::base_type(type_oid);
            (
                pg_sys::lookup_type_cache(base, pg_sys::TYPECACHE_CMP_PROC_FINFO as i32),
                pg_sys::type_is_collatable(base),
            )
        };
        let order = Self {
            type_oid,
            collation: if is_collatable { collation } else { Oid::INVALID },
            entry,
        };
        order.function();
        order
    }

    fn function(self) -> *mut pg_sys::FmgrInfo {
        // SAFETY: the entry is live.
        let function = unsafe { &mut (*self.entry).cmp_proc_finfo };
        if function.fn_oid == Oid::INVALID {
            let message =
                format!("values of type {} have no order", super::types::name(self.type_oid));
            super::error::raise(
                ERRCODE_UNDEFINED_FUNCTION,
                message,
                "Cast them to a type that can be sorted.",
            );
        }
        function
    }

    pub fn type_oid(self) -> Oid {
        self.type_oid
    }

    pub fn collation(self) -> Oid {
        self.collation
    }

    #[inline]
    pub fn compare(self, one: Value, other: Value) -> Ordering {
        assert!(one.type_oid == self.type_oid && other.type_oid == self.type_oid);
        match self.type_oid {
            pg_sys::TIMESTAMPTZOID | pg_sys::TIMESTAMPOID | pg_sys::INT8OID => {
                one.word().cmp(&other.word())
            }
            // SAFETY: the function compares two values of this type.
            _ => (unsafe {
                pg_sys::FunctionCall2Coll(self.function(), self.collation, one.datum, other.datum)
            }
            .value() as i32)
                .cmp(&0),
        }
    }
}
