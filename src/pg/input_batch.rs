//! Reading a plan's rows into columns, a batch at a time, and writing some of them out for a later pass.

use super::datum::{self, Value};
use super::decoded::Decoded;
use super::memory::Context;
use super::types::Layout;
use pgrx::pg_sys::{self, Datum, PlanState, TupleTableSlot};
use strata_kernel::Column;

// SAFETY, for this file: the plan and the contexts last as long as the query. A word of a type that
// is not passed by value points to a whole value, which lasts until the batch is filled again.

pub const MOST_ROWS: usize = 1_024;
/// A batch ends early once its values take this much.
const MOST_BYTES: usize = 256 << 10;

// A guard for each row would cost as much as the row, so `copy_rows` calls these inside a single one.
unsafe extern "C-unwind" {
    fn slot_getsomeattrs_int(slot: *mut TupleTableSlot, count: i32);
    fn ExecReScan(node: *mut PlanState);
    fn MemoryContextAlloc(context: pg_sys::MemoryContext, size: usize) -> *mut u8;
    fn pg_detoast_datum_packed(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena;
    fn tuplestore_gettupleslot(
        store: *mut pg_sys::Tuplestorestate,
        forward: bool,
        copy: bool,
        slot: *mut TupleTableSlot,
    ) -> bool;
}

pub(super) struct Cells {
    pub(super) layout: Layout,
    pub(super) words: Box<[i64; MOST_ROWS]>,
    pub(super) nulls: Box<[bool; MOST_ROWS]>,
    /// Whether its values are detoasted as they come. An aggregate such as `count` never looks at them.
    is_detoasted: bool,
}

/// Rows that wait in a temporary file.
pub struct Spill(*mut pg_sys::Tuplestorestate);

impl Spill {
    pub fn close(self) {
        unsafe { pg_sys::tuplestore_end(self.0) }
    }
}

/// The current batch of a plan's rows.
pub struct InputBatch {
    plan: *mut PlanState,
    decoded: Option<Decoded>,
    /// Not every plan may be asked again after its last row.
    pub(super) has_ended: bool,
    pub(super) columns: Vec<Cells>,
    rows: usize,
    memory: Context,
    spilled_row: *mut TupleTableSlot,
    /// The rows that came straight from the columnstore.
    pub decoded_rows: u64,
}

impl InputBatch {
    /// # Safety
    /// `plan` must be initialized.
    pub(super) unsafe fn of(plan: *mut PlanState) -> Self {
        unsafe {
            let (descriptor, state) = (pg_sys::ExecGetResultType(plan), (*plan).state);
            let column = |number| Cells {
                layout: Layout::of(pg_sys::SPI_gettypeid(descriptor, number)),
                words: Box::new([0; MOST_ROWS]),
                nulls: Box::new([false; MOST_ROWS]),
                is_detoasted: false,
            };
            let columns = Vec::from_iter((1..=(*descriptor).natts).map(column));
            Self {
                plan,
                decoded: Decoded::of(plan),
                has_ended: false,
                columns,
                rows: 0,
                memory: Context((*state).es_query_cxt).child(),
                spilled_row: pg_sys::ExecInitExtraTupleSlot(
                    state,
                    descriptor,
                    &pg_sys::TTSOpsMinimalTuple,
                ),
                decoded_rows: 0,
            }
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn layout(&self, column: usize) -> Layout {
        self.columns[column].layout
    }

    /// Equal words are equal values. Only for a type that is passed by value do they say more.
    #[inline]
    pub fn column(&self, column: usize) -> Column<'_> {
        let Cells { words, nulls, .. } = &self.columns[column];
        Column { words: &words[..self.rows], nulls: &nulls[..self.rows] }
    }

    /// Lets `bytes` be asked of a column, from the next batch on.
    pub fn detoast(&mut self, column: usize) {
        self.columns[column].is_detoasted = true;
    }

    /// The bytes of a value that is neither NULL nor passed by value.
    #[inline]
    pub fn bytes(&self, column: usize, row: usize) -> &[u8] {
        let Cells { layout, words, nulls, is_detoasted } = &self.columns[column];
        assert!(*is_detoasted && row < self.rows && !nulls[row] && !layout.by_value);
        match usize::try_from(layout.length) {
            Ok(length) => unsafe { std::slice::from_raw_parts(words[row] as *const u8, length) },
            Err(_) => unsafe { datum::varlena_bytes(words[row].into()) },
        }
    }

    /// Reads the next rows of a spill, or else of the plan. Returns false once there are none.
    pub fn fill(&mut self, spill: Option<&Spill>) -> bool {
        super::transaction::check_for_cancel();
        unsafe { pg_sys::MemoryContextReset(self.memory.0) };
        self.rows = 0;
        while self.rows == 0
            && let Some(decoded) = self.decoded.as_ref().filter(|it| it.has_rows())
        {
            self.rows = decoded.take(&mut self.columns);
            self.decoded_rows += self.rows as u64;
        }
        if self.rows == 0 && (spill.is_some() || !self.has_ended) {
            unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| self.copy_rows(spill)) };
        }
        for Cells { layout, words, .. } in &mut self.columns {
            if layout.by_value && layout.length < 8 {
                let unused = 64 - 8 * layout.length;
                words[..self.rows].iter_mut().for_each(|word| *word = *word << unused >> unused);
            }
        }
        self.rows > 0
    }

    /// An error jumps over this, so it must neither panic nor have anything to drop.
    unsafe fn copy_rows(&mut self, spill: Option<&Spill>) {
        let (mut room, count) = (
            Room { context: self.memory, next: std::ptr::null_mut(), left: 0, used: 0 },
            self.columns.len(),
        );
        while self.rows < MOST_ROWS && room.used < MOST_BYTES {
            let Some(slot) = (unsafe { self.next_row(spill) }) else { return };
            unsafe {
                if ((*slot).tts_nvalid as usize) < count {
                    slot_getsomeattrs_int(slot, count as i32);
                }
                for (at, Cells { layout, words, nulls, is_detoasted }) in
                    self.columns.iter_mut().enumerate()
                {
                    let (datum, is_null) =
                        (*(*slot).tts_values.add(at), *(*slot).tts_isnull.add(at));
                    let kept = if is_null || layout.by_value {
                        datum
                    } else {
                        room.keep(datum, layout.length, *is_detoasted)
                    };
                    (words[self.rows], nulls[self.rows]) = (kept.value() as i64, is_null);
                }
            }
            self.rows += 1;
            if self.decoded.as_ref().is_some_and(Decoded::has_rows) {
                return;
            }
        }
    }

    #[inline]
    unsafe fn next_row(&mut self, spill: Option<&Spill>) -> Option<*mut TupleTableSlot> {
        unsafe {
            if let Some(Spill(store)) = spill {
                return tuplestore_gettupleslot(*store, true, false, self.spilled_row)
                    .then_some(self.spilled_row);
            }
            if !(*self.plan).chgParam.is_null() {
                ExecReScan(self.plan);
            }
            let slot = (*self.plan).ExecProcNode.unwrap_unchecked()(self.plan);
            self.has_ended =
                slot.is_null() || u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_EMPTY != 0;
            (!self.has_ended).then_some(slot)
        }
    }

    /// Appends a row to a spill, which it makes if there is none.
    pub fn spill(&self, row: usize, spill: &mut Option<Spill>) {
        const KILOBYTES_IN_MEMORY: i32 = 16;
        assert!(row < self.rows);
        let begin = || {
            Spill(self.memory.parent().enter(|| unsafe {
                pg_sys::tuplestore_begin_heap(false, false, KILOBYTES_IN_MEMORY)
            }))
        };
        let Spill(store) = *spill.get_or_insert_with(begin);
        unsafe {
            let slot = self.spilled_row;
            let cell = |it: &Cells| (Datum::from(it.words[row]), it.nulls[row]);
            let (mut datums, mut nulls): (Vec<Datum>, Vec<bool>) =
                self.columns.iter().map(cell).unzip();
            pg_sys::tuplestore_putvalues(
                store,
                (*slot).tts_tupleDescriptor,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
    }
}

/// Copies values into blocks of a context, which costs less than allocating each.
struct Room {
    context: Context,
    next: *mut u8,
    left: usize,
    used: usize,
}

impl Room {
    #[inline]
    unsafe fn keep(&mut self, datum: Datum, length: i16, detoasts: bool) -> Datum {
        const BLOCK: usize = 4_096;
        unsafe {
            let value = datum.cast_mut_ptr::<pg_sys::varlena>();
            let is_external = length < 0 && pgrx::varatt_is_1b_e(value);
            let is_compressed =
                length < 0 && !(pgrx::varatt_is_1b(value) || pgrx::varatt_is_4b_u(value));
            // A pointer to anything but a TOAST table does not outlast its row.
            let is_fleeting = is_external
                && u32::from(pgrx::vartag_external(value))
                    != pg_sys::vartag_external::VARTAG_ONDISK;
            if is_fleeting || detoasts && (is_external || is_compressed) {
                let outer = (&raw mut pg_sys::CurrentMemoryContext).replace(self.context.0);
                let whole = pg_detoast_datum_packed(value);
                pg_sys::CurrentMemoryContext = outer;
                self.used += pgrx::varsize_any(whole);
                return whole.into();
            }
            let size = usize::try_from(length).unwrap_or_else(|_| pgrx::varsize_any(value));
            let padded = size.next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize);
            if padded > self.left {
                self.left = padded.max(BLOCK);
                self.next = MemoryContextAlloc(self.context.0, self.left);
            }
            let copy = self.next;
            copy.copy_from_nonoverlapping(value.cast(), size);
            (self.next, self.left, self.used) =
                (copy.add(padded), self.left - padded, self.used + padded);
            copy.into()
        }
    }
}

impl Layout {
    pub fn is_by_value(self) -> bool {
        self.by_value
    }

    /// Whether a batch can hold it. A C string has no length.
    pub fn fits_batch(self) -> bool {
        self.length >= -1
    }

    pub fn of_word(self, word: i64) -> Value {
        assert!(self.by_value);
        Value { datum: word.into(), type_oid: self.type_oid }
    }

    /// A copy in the current context of the `bytes` that `InputBatch::bytes` or the kernel gave for a value of this type.
    pub fn of_bytes(self, bytes: &[u8]) -> Value {
        assert!(!self.by_value && (self.is_variable() || bytes.len() == self.length as usize));
        let datum = match self.is_variable() {
            true => datum::varlena(bytes),
            false => unsafe {
                super::sys::datumCopy(bytes.as_ptr().into(), false, self.length.into())
            },
        };
        Value { datum, type_oid: self.type_oid }
    }
}
