//! Filling a new table, without the executor.

use super::datum::Row;
use super::executor::Rows;
use super::{memory, relation};
use pgrx::pg_sys::{self, Datum, LOCKMODE, Oid};

/// Appends the rows that `keep` picks to a new heap that has no index, a page at a time. `names` are the table's columns
/// for theirs. Returns how many it took.
pub fn load(table: Oid, names: &[String], rows: &Rows, mut keep: impl FnMut(&Row) -> bool) -> i64 {
    const MOST_ROWS: usize = 1_000;
    const MOST_BYTES: u32 = 1 << 18;
    let place = |name: &String| {
        relation::column_number(table, name).unwrap_or_else(|| super::error::internals_altered())
            as usize
            - 1
    };
    let places = Vec::from_iter(names.iter().map(place));
    // SAFETY: the types are checked, and a slot's tuple is in `memory` until it has been inserted.
    unsafe {
        let relation = pg_sys::table_open(table, pg_sys::RowExclusiveLock as LOCKMODE);
        let (descriptor, width) = ((*relation).rd_att, (*(*relation).rd_att).natts as usize);
        let fits = |(&place, number): (&usize, i32)| {
            pg_sys::SPI_gettypeid(descriptor, place as i32 + 1)
                == pg_sys::SPI_gettypeid(rows.descriptor, number)
        };
        assert!(
            (*rows.descriptor).natts as usize == places.len() && places.iter().zip(1..).all(fits)
        );
        assert!(
            !(*(*relation).rd_rel).relhasindex
                && (*relation).rd_tableam == pg_sys::GetHeapamTableAmRoutine()
        );
        let loaded = memory::scratch_unchecked(|| {
            let own = pg_sys::CreateTupleDescCopy(descriptor);
            let mut slots = Vec::from_iter(
                (0..MOST_ROWS)
                    .map(|_| pg_sys::MakeSingleTupleTableSlot(own, &pg_sys::TTSOpsHeapTuple)),
            );
            let (memory, bulk) = (memory::Context::current().child(), pg_sys::GetBulkInsertState());
            let flush = |slots: &mut [*mut pg_sys::TupleTableSlot]| {
                let (command, options) =
                    (pg_sys::GetCurrentCommandId(true), pg_sys::HEAP_INSERT_SKIP_FSM as i32);
                memory.enter(|| {
                    pg_sys::heap_multi_insert(
                        relation,
                        slots.as_mut_ptr(),
                        slots.len() as i32,
                        command,
                        options,
                        bulk,
                    )
                });
                slots.iter().for_each(|&slot| _ = pg_sys::ExecClearTuple(slot));
                memory.refill(|| slots.len() as i64)
            };
            let (mut given, mut given_nulls) =
                (vec![Datum::null(); places.len()], vec![true; places.len()]);
            let (mut datums, mut nulls) = (vec![Datum::null(); width], vec![true; width]);
            let (mut loaded, mut waiting, mut bytes) = (0, 0, 0);
            rows.for_each(|row| {
                if !keep(row) {
                    return;
                }
                pg_sys::heap_deform_tuple(
                    row.tuple,
                    row.descriptor,
                    given.as_mut_ptr(),
                    given_nulls.as_mut_ptr(),
                );
                for (at, &place) in places.iter().enumerate() {
                    (datums[place], nulls[place]) = (given[at], given_nulls[at]);
                }
                let tuple = memory.enter(|| {
                    pg_sys::heap_form_tuple(own, datums.as_mut_ptr(), nulls.as_mut_ptr())
                });
                pg_sys::ExecStoreHeapTuple(tuple, slots[waiting], true);
                (waiting, bytes) = (waiting + 1, bytes + (*tuple).t_len);
                if waiting == MOST_ROWS || bytes > MOST_BYTES {
                    loaded += flush(&mut slots[..waiting]);

                    (waiting, bytes) = (0, 0);
                }
            });
            loaded += flush(&mut slots[..waiting]);
            pg_sys::FreeBulkInsertState(bulk);
            loaded
        });
        pg_sys::table_close(relation, pg_sys::NoLock as LOCKMODE);
        pg_sys::CommandCounterIncrement();
        loaded
    }
}
