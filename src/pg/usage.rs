//! How much memory and temporary disk this process uses. It may be asked in a signal handler.

use super::memory::Context;
use pgrx::pg_sys::{self, MemoryContext};
use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::io::Read;
use std::ptr::null_mut;
use strata_limits::ledger::Gauge;

static RUST_BYTES: Gauge = Gauge::zero();

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[inline(always)]
fn count(freed: usize, taken: usize) {
    RUST_BYTES.set(RUST_BYTES.get().wrapping_sub(freed as u64).wrapping_add(taken as u64));
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, chunk: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        unsafe { System.dealloc(chunk, layout) }
    }

    unsafe fn realloc(&self, chunk: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        unsafe { System.realloc(chunk, layout, size) }
    }
}

impl Context {
    /// With all below it.
    pub fn bytes(self) -> u64 {
        let (mut total, mut at) = (0, self.0);
        // SAFETY: a context is linked into the tree only once it is whole, and is unlinked before it
        // is freed, so the links are sound between any two instructions.
        unsafe {
            loop {
                total += (*at).mem_allocated as u64;
                if !(*at).firstchild.is_null() {
                    at = (*at).firstchild;
                    continue;
                }
                while at != self.0 && (*at).nextchild.is_null() {
                    at = (*at).parent;
                }
                if at == self.0 {
                    return total;
                }
                at = (*at).nextchild;
            }
        }
    }
}

/// All that goes with a statement or its transaction, and our own heap. The session's caches are left out.
pub fn allocated_bytes() -> u64 {
    // SAFETY: as above. The transaction's pointer can dangle, so it is only compared.
    let own = unsafe {
        let transaction = pg_sys::TopTransactionContext;
        let transaction = children(pg_sys::TopMemoryContext).find(|&child| child == transaction);
        [transaction.unwrap_or(null_mut()), pg_sys::MessageContext, portals()]
    };
    let own = own.into_iter().filter(|context| !context.is_null());
    RUST_BYTES.get() + own.map(|context| Context(context).bytes()).sum::<u64>()
}

/// Not for a signal handler.
pub fn held_cursor_bytes() -> u64 {
    // SAFETY: the portals' context lasts as long as the process.
    let held =
        unsafe { children(portals()).filter(|&child| is_named(child, c"PortalHoldContext")) };
    held.map(|child| Context(child).bytes()).sum()
}

/// Newest first.
///
/// # Safety
/// `parent` must be null or live.
unsafe fn children(parent: MemoryContext) -> impl Iterator<Item = MemoryContext> {
    let unless_null = |context: MemoryContext| (!context.is_null()).then_some(context);
    // SAFETY: as for `Context::bytes`.
    let first = unsafe { parent.as_ref() }.and_then(|parent| unless_null(parent.firstchild));
    std::iter::successors(first, move |&child| unless_null(unsafe { (*child).nextchild }))
}

/// # Safety
/// `context` must be live.
unsafe fn is_named(context: MemoryContext, name: &CStr) -> bool {
    // SAFETY: a context's name is a terminated constant.
    unsafe { CStr::from_ptr((*context).name) == name }
}

/// PostgreSQL keeps this context's variable to itself.
fn portals() -> MemoryContext {
    static PORTALS: Gauge = Gauge::zero();
    if !PORTALS.is_set() {
        // SAFETY: the top context lasts as long as the process.
        let found = unsafe {
            children(pg_sys::TopMemoryContext).find(|&child| is_named(child, c"TopPortalContext"))
        };
        PORTALS.set(found.map_or(0, |context| context as u64));
    }
    PORTALS.get() as MemoryContext
}

/// The private memory that the process has touched, where the system tells it.
pub fn touched_bytes() -> Option<u64> {
    let mut buffer = [0; 4096];
    let length = std::fs::File::open("/proc/self/status").ok()?.read(&mut buffer).ok()?;
    let field = |name: &[u8]| -> Option<u64> {
        let line = buffer[..length]
            .split(|&byte| byte == b'\n')
            .find_map(|line| line.strip_prefix(name))?;
        str::from_utf8(line.strip_suffix(b"kB")?.trim_ascii()).ok()?.parse().ok()
    };
    Some((field(b"RssAnon:")? + field(b"VmSwap:")?) << 10)
}

/// It only rises. A leader's includes its finished workers'.
pub fn spilled_bytes() -> u64 {
    // SAFETY: reads a counter.
    (unsafe { pg_sys::pgBufferUsage.temp_blks_written }) as u64 * u64::from(pg_sys::BLCKSZ)
}
