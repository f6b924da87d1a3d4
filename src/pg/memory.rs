//! Memory contexts.

use super::datum::Value;
use super::{sys, types};
use allocator_api2::alloc::{AllocError, Allocator};
use pgrx::pg_sys::{self, MemoryContext};
use std::alloc::Layout;
use std::panic::UnwindSafe;
use std::ptr::NonNull;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context(pub(super) MemoryContext);

impl Context {
    pub fn current() -> Self {
        // SAFETY: a backend has one thread.
        Self(unsafe { pg_sys::CurrentMemoryContext })
    }

    pub fn parent(self) -> Self {
        // SAFETY: a context's parent outlives it.
        Self(unsafe { (*self.0).parent })
    }

    /// Moves `value` into the context, which drops it when it is reset.
    pub(super) fn keep<T>(self, value: T) -> *mut T {
        pgrx::PgMemoryContexts::For(self.0).leak_and_drop_on_delete(value)
    }

    /// Drops `value` when the context is reset. Its destructor must not call PostgreSQL.
    pub fn drop_at_reset<T>(self, value: T) {
        self.keep(value);
    }

    /// Moves `value` into the context, which frees it without dropping it.
    pub(super) fn boxed<T>(self, value: T) -> *mut T {
        const { assert!(align_of::<T>() <= pg_sys::MAXIMUM_ALIGNOF as usize) };
        // SAFETY: the allocation has the size and alignment of a `T`.
        unsafe {
            let place = pg_sys::MemoryContextAlloc(self.0, size_of::<T>()).cast::<T>();
            place.write(value);
            place
        }
    }

    /// A context that goes with this one.
    pub fn child(self) -> Self {
        // SAFETY: the name is static.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                self.0,
                c"pg_strata".as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        })
    }

    /// Frees all that was made in it, and runs `work` in it.
    ///
    /// # Safety
    /// The context must come from `child`, and nothing that was made in it may be used again.
    pub unsafe fn refill<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { pg_sys::MemoryContextReset(self.0) };
        self.enter(work)
    }

    pub(super) fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: after an error, whoever catches it chooses the context.
        let outer = unsafe { pg_sys::MemoryContextSwitchTo(self.0) };
        let result = work();
        unsafe { pg_sys::MemoryContextSwitchTo(outer) };
        result
    }
}

pub(super) fn boxed<T>(value: T) -> *mut T {
    Context::current().boxed(value)
}

/// Runs `work`, and frees what it allocated from PostgreSQL.
///
/// The bounds keep handles to that memory in. No handle is `Send`, so none can be returned, and an
/// `UnwindSafe` closure has captured nothing that it could store one in.
pub fn scratch<R: Send>(work: impl FnOnce() -> R + UnwindSafe) -> R {
    scratch_with(&mut (), |()| work())
}

/// As `scratch`, for work that changes `state`.
pub fn scratch_with<S: Send, R: Send>(
    state: &mut S,
    work: impl FnOnce(&mut S) -> R + UnwindSafe,
) -> R {
    // SAFETY: see `scratch`.
    unsafe { scratch_unchecked(|| work(state)) }
}

/// # Safety
/// Nothing that `work` makes in the current context may be used afterwards.
pub(super) unsafe fn scratch_unchecked<R>(work: impl FnOnce() -> R) -> R {
    // After an error the context goes with its parent.
    let context = Context::current().child();
    let result = context.enter(work);
    unsafe { pg_sys::MemoryContextDelete(context.0) };
    result
}

// SAFETY: chunks stay valid until they are freed or the context is reset, and what uses a context
// as its allocator lives in that context. Running out of memory raises PostgreSQL's own error.
unsafe impl Allocator for Context {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let padding = u8::try_from(padding(layout)).map_err(|_| AllocError)?;
        let mut chunk: *mut u8 =
            unsafe { pg_sys::MemoryContextAllocHuge(self.0, layout.size() + usize::from(padding)) }
                .cast();
        if padding > 0 {
            let skipped = layout.align() - chunk.addr() % layout.align();
            chunk = unsafe { chunk.add(skipped) };
            unsafe { chunk.sub(1).write(skipped as u8) };
        }
        Ok(NonNull::slice_from_raw_parts(NonNull::new(chunk).ok_or(AllocError)?, layout.size()))
    }

    unsafe fn deallocate(&self, chunk: NonNull<u8>, layout: Layout) {
        if !std::thread::panicking() {
            unsafe {
                let skipped = if padding(layout) > 0 { chunk.sub(1).read() } else { 0 };
                pg_sys::pfree(chunk.sub(skipped.into()).as_ptr().cast());
            }
        }
    }
}

/// Room to align further than `palloc` does. The byte before the start then says how much was skipped.
fn padding(layout: Layout) -> usize {
    if layout.align() > pg_sys::MAXIMUM_ALIGNOF as usize { layout.align() } else { 0 }
}

/// Room in a context for one value at a time.
pub struct Kept {
    layout: types::Layout,
    context: Context,
    datum: Option<pg_sys::Datum>,
}

impl Kept {
    pub fn new(layout: types::Layout, context: Context) -> Self {
        Self { layout, context, datum: None }
    }

    /// The value lasts until the next `set`.
    #[inline]
    pub fn get(&self) -> Option<Value> {
        self.datum.map(|datum| Value { datum, type_oid: self.layout.type_oid })
    }

    #[inline]
    pub fn set(&mut self, value: Option<Value>) {
        assert!(value.is_none_or(|value| value.type_oid == self.layout.type_oid));
        if self.layout.by_value {
            self.datum = value.map(|value| value.datum);
            return;
        }
        // SAFETY: the layout is the value's, and what is freed is the copy that was made here before.
        let copy = |value: Value| {
            self.context
                .enter(|| unsafe { sys::datumCopy(value.datum, false, self.layout.length.into()) })
        };
        let new = value.map(copy);
        if let Some(old) = std::mem::replace(&mut self.datum, new) {
            unsafe { pg_sys::pfree(old.cast_mut_ptr()) };
        }
    }
}

/// Room for one value, and for all that it allocates, in a context of its own. The value is freed and never dropped.
pub struct Refillable<T> {
    context: Context,
    value: *mut T,
}

impl<T> Refillable<T> {
    /// It must not outlive `parent`.
    pub fn new(parent: Context) -> Self {
        Self { context: parent.child(), value: std::ptr::null_mut() }
    }

    pub fn get(&mut self) -> Option<&mut T> {
        // SAFETY: the value lives until the next `clear`.
        unsafe { self.value.as_mut() }
    }

    pub fn clear(&mut self) {
        self.value = std::ptr::null_mut();
        // SAFETY: the context holds only the value, which is no longer borrowed.
        unsafe { pg_sys::MemoryContextReset(self.context.0) };
    }

    /// Replaces the value with one that allocates only in the context that `make` is given.
    pub fn refill(&mut self, make: impl FnOnce(Context) -> T) -> (&mut T, Context) {
        self.clear();
        let context = self.context;
        self.value = context.boxed(make(context));
        (self.get().expect("it was just made"), context)
    }
}

/// Starts loading what lies just before `bytes`. A heap page is filled from its end, so in a scan
/// that is the next row, which the processor does not expect and would otherwise wait for.
#[inline]
pub fn prefetch_next_row(bytes: &[u8]) {
    const LINE: usize = 64;
    const LONGEST_IN_PAGE: usize = 2_048;
    if bytes.len() < LONGEST_IN_PAGE {
        for line in 1..=bytes.len() / LINE + 2 {
            let _address = bytes.as_ptr().wrapping_sub(line * LINE);
            // SAFETY: a prefetch reads nothing, and never faults.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
                    _address.cast(),
                )
            };
        }
    }
}
