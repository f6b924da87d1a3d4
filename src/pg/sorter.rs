//! Counting distinct byte strings in bounded memory, with PostgreSQL's sort.

use super::call::Call;
use super::memory::{self, Context};
use super::{compat, datum};
use pgrx::pg_sys::{self, Datum, Oid};

// SAFETY, for this file: a sort lives until it is ended, once, and its cell lives as long as the aggregate's memory.

/// `bytea < bytea`
const BYTEA_LESS: Oid = Oid::from_u32(1957);

/// A sort for one group of an aggregate. It is ended with the group, if it was never counted.
#[derive(Clone, Copy)]
pub struct Sorter(*mut *mut pg_sys::Tuplesortstate);

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn end(cell: Datum) {
    let sort =
        unsafe { cell.cast_mut_ptr::<*mut pg_sys::Tuplesortstate>().replace(std::ptr::null_mut()) };
    if !sort.is_null() {
        unsafe { pg_sys::tuplesort_end(sort) };
    }
}

impl Sorter {
    /// `memory` is that of the aggregate's states.
    pub fn new(call: &Call, memory: Context) -> Self {
        let begin = || unsafe {
            let (collation, shared) = (Oid::INVALID, std::ptr::null_mut());
            pg_sys::tuplesort_begin_datum(
                pg_sys::BYTEAOID,
                BYTEA_LESS,
                collation,
                false,
                pg_sys::work_mem,
                shared,
                0,
            )
        };
        let cell = memory.boxed(memory.enter(begin));
        unsafe { pg_sys::AggRegisterCallback(call.0, Some(end), cell.into()) };
        Self(cell)
    }

    fn sort(self) -> *mut pg_sys::Tuplesortstate {
        Some(unsafe { *self.0 }).filter(|sort| !sort.is_null()).expect("a sort is counted once")
    }

    pub fn add(self, bytes: &[u8]) {
        let value = datum::varlena(bytes);
        unsafe {
            pg_sys::tuplesort_putdatum(self.sort(), value, false);
            pg_sys::pfree(value.cast_mut_ptr());
        }
    }

    pub fn count_distinct(self) -> i64 {
        let (sort, mut count, mut last) = (self.sort(), 0, Vec::new());
        unsafe {
            pg_sys::tuplesort_performsort(sort);
            memory::scratch_unchecked(|| {
                while let Some(value) = compat::next_sorted(sort) {
                    let bytes = datum::varlena_bytes(value);
                    if count == 0 || bytes != last {
                        count += 1;
                        bytes.clone_into(&mut last);
                    }
                    pg_sys::pfree(value.cast_mut_ptr());
                }
            });
            end(self.0.into());
        }
        count
    }
}
