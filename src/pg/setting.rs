//! The settings that pgrx's own cannot be, and what PostgreSQL's tell.

use super::text;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_guard, pg_sys};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

/// A setting that any session can change, and that has cached plans made again when it does.
pub fn define_switch(
    name: &'static CStr,
    short: &'static CStr,
    long: &'static CStr,
    setting: &'static GucSetting<bool>,
) {
    #[pg_guard]
    unsafe extern "C-unwind" fn on_change(_is_on: bool, _extra: *mut c_void) {
        // SAFETY: it only marks plans.
        unsafe { pg_sys::ResetPlanCache() };
    }
    let (context, flags) = (GucContext::Userset, GucFlags::default());
    // SAFETY: the hook is guarded.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(
            name,
            short,
            long,
            setting,
            context,
            flags,
            None,
            Some(on_change),
            None,
        )
    };
}

/// A privileged setting in kilobytes. Unlike pgrx's, it is read with no check of the thread, which each statement would pay for.
pub struct Size(AtomicI32);

impl Size {
    pub const fn new(kilobytes: i32) -> Self {
        Self(AtomicI32::new(kilobytes))
    }

    pub fn kilobytes(&self) -> i32 {
        self.0.load(Relaxed)
    }

    pub fn define(
        &'static self,
        name: &'static CStr,
        short: &'static CStr,
        long: &'static CStr,
        least: i32,
    ) {
        // SAFETY: the texts and the variable are static.
        unsafe {
            pg_sys::DefineCustomIntVariable(
                name.as_ptr(),
                short.as_ptr(),
                long.as_ptr(),
                self.0.as_ptr(),
                self.kilobytes(),
                least,
                i32::MAX,
                pg_sys::GucContext::PGC_SUSET,
                pg_sys::GUC_UNIT_KB as _,
                None,
                None,
                None,
            );
        }
    }
}

/// The one privileged setting that is a large whole number. It has a float's bits, as an integer setting ends at two billion.
pub struct Count(AtomicU64);

impl Count {
    pub const fn zero() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Rounded up.
    pub fn get(&self) -> u64 {
        let given = f64::from_bits(self.0.load(Relaxed));
        let whole = given as i64;
        whole as u64 + u64::from((whole as f64) < given)
    }

    pub fn define(&'static self, name: &'static CStr, short: &'static CStr, long: &'static CStr) {
        thread_local! {
            static SHOWN: Cell<Option<&'static Count>> = const { Cell::new(None) };
        }
        /// PostgreSQL would show a million as `1e+06`.
        #[pg_guard]
        unsafe extern "C-unwind" fn show() -> *const c_char {
            text::c_string(&SHOWN.get().map_or(0, Count::get).to_string())
        }
        assert!(SHOWN.replace(Some(self)).is_none());
        // SAFETY: the texts and the variable are static, and the hook is guarded.
        unsafe {
            pg_sys::DefineCustomRealVariable(
                name.as_ptr(),
                short.as_ptr(),
                long.as_ptr(),
                self.0.as_ptr().cast(),
                0.0,
                0.0,
                1e18,
                pg_sys::GucContext::PGC_SUSET,
                0,
                None,
                None,
                Some(show),
            );
        }
    }
}

/// Every dump starts by setting these three, and nothing else does.
pub fn is_replaying_dump() -> bool {
    // SAFETY: reads settings, of which the path is a terminated string.
    unsafe {
        !pg_sys::check_function_bodies
            && !super::sys::row_security
            && *pg_sys::namespace_search_path == 0
    }
}

/// Whether this server has loaded Citus, which it does before any other library.
pub fn has_citus() -> bool {
    thread_local! {
        // SAFETY: the name is terminated, and an unknown one gives null.
        static HAS_CITUS: bool = unsafe { !pg_sys::GetConfigOption(c"citus.version".as_ptr(), true, false).is_null() };
    }
    HAS_CITUS.with(|&has| has)
}

pub fn is_upgrading() -> bool {
    // SAFETY: it is set when the server starts.
    unsafe { pg_sys::IsBinaryUpgrade }
}

/// Whether Citus is replacing a table with another, to distribute it otherwise.
pub fn is_citus_converting() -> bool {
    // SAFETY: the symbol is a `bool` of a library that is loaded, or is not found.
    has_citus()
        && unsafe {
            let (library, name) =
                (c"citus".as_ptr(), c"InTableTypeConversionFunctionCall".as_ptr());
            pg_sys::load_external_function(library, name, false, std::ptr::null_mut())
                .cast::<bool>()
                .as_ref()
                == Some(&true)
        }
}

/// As the session has set it.
pub fn search_path() -> String {
    // SAFETY: the setting exists, and its text is copied at once.
    unsafe {
        super::text::read(pgrx::pg_sys::GetConfigOption(c"search_path".as_ptr(), false, false))
    }
    .unwrap_or_default()
}
