//! Settings that need a hook.

use super::text;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_guard, pg_sys};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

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

/// The one privileged setting that is a large whole number. PostgreSQL would show a million as `1e+06`.
pub fn define_count(
    name: &'static CStr,
    short: &'static CStr,
    long: &'static CStr,
    setting: &'static GucSetting<f64>,
) {
    thread_local! {
        static SHOWN: Cell<Option<&'static GucSetting<f64>>> = const { Cell::new(None) };
    }
    #[pg_guard]
    unsafe extern "C-unwind" fn show() -> *const c_char {
        text::c_string(&SHOWN.get().map_or(0.0, |setting| setting.get().ceil()).to_string())
    }
    assert!(SHOWN.replace(Some(setting)).is_none());
    let (context, flags) = (GucContext::Suset, GucFlags::default());
    GucRegistry::define_float_guc_with_hooks(
        name,
        short,
        long,
        setting,
        0.0,
        1e18,
        context,
        flags,
        None,
        None,
        Some(show),
    );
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
