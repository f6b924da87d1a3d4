//! How much memory and temporary disk this process uses. It may be asked in a signal handler.

use super::memory::Context;
use pgrx::pg_sys::{self, MemoryContext};
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Read;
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
    let mut total = RUST_BYTES.get();
    // SAFETY: as above. The transaction's pointer can dangle, so it is only compared.
    unsafe {
        let mut child: MemoryContext = (*pg_sys::TopMemoryContext).firstchild;
        while !child.is_null() {
            if child == pg_sys::TopTransactionContext
                || child == pg_sys::MessageContext
                || is_of_portals(child)
            {
                total += Context(child).bytes();
            }
            child = (*child).nextchild;
        }
    }
    total
}

/// Not for a signal handler.
pub fn held_cursor_bytes() -> u64 {
    // SAFETY: the portals' context lasts as long as the process.
    unsafe {
        let first = (PORTALS.get() as *const pg_sys::MemoryContextData)
            .as_ref()
            .and_then(|portals| portals.firstchild.as_mut());
        let children = std::iter::successors(first, |child| child.nextchild.as_mut());
        children
            .filter(|child| std::ffi::CStr::from_ptr(child.name) == c"PortalHoldContext")
            .map(|child| Context(child).bytes())
            .sum()
    }
}

static PORTALS: Gauge = Gauge::zero();

/// PostgreSQL keeps this context's variable to itself.
///
/// # Safety
/// `context` must be live.
unsafe fn is_of_portals(context: MemoryContext) -> bool {
    // SAFETY: a context's name is a terminated constant.
    if !PORTALS.is_set()
        && unsafe { std::ffi::CStr::from_ptr((*context).name) } == c"TopPortalContext"
    {
        PORTALS.set(context as u64);
    }
    PORTALS.get() == context as u64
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
