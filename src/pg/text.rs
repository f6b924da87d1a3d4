//! Strings between Rust's UTF-8 and the database's encoding.

use pgrx::pg_sys;
use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use strata_core::sql::{Ident, Literal, list};

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

pub fn database_encoding() -> c_int {
    // SAFETY: reads a global.
    unsafe { pg_sys::GetDatabaseEncoding() }
}

/// Whether the database's text can be used as it is.
pub fn database_is_utf8() -> bool {
    let encoding = database_encoding();
    encoding == UTF8 || encoding == pg_sys::pg_enc::PG_SQL_ASCII as c_int
}

pub fn to_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.is_ascii() || database_is_utf8() {
        return bytes.into();
    }
    // SAFETY: a real conversion takes place, so the result is a new terminated string.
    unsafe {
        let converted = pg_sys::pg_server_to_any(bytes.as_ptr().cast(), bytes.len() as c_int, UTF8);
        CStr::from_ptr(converted).to_bytes().to_vec().into()
    }
}

pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&to_utf8(bytes)).into_owned()
}

/// # Safety
/// `string` must be null or terminated.
pub(super) unsafe fn read(string: *const c_char) -> Option<String> {
    // SAFETY: as the caller vouches.
    (!string.is_null()).then(|| decode(unsafe { CStr::from_ptr(string) }.to_bytes()))
}

/// A copy in the current memory context.
pub(super) fn c_string(string: &str) -> *mut c_char {
    // SAFETY: both calls read no more than the given length.
    unsafe {
        let copy = pg_sys::pnstrdup(string.as_ptr().cast(), string.len());
        if string.is_ascii() || database_is_utf8() {
            return copy;
        }
        pg_sys::pg_any_to_server(copy, string.len() as c_int, UTF8)
    }
}

/// In the database's encoding.
pub fn encode(string: &str) -> Vec<u8> {
    // SAFETY: the copy is terminated.
    unsafe { CStr::from_ptr(c_string(string)) }.to_bytes().to_vec()
}

/// A name as SQL text.
pub fn quote(name: &str) -> Ident {
    // SAFETY: takes and returns terminated strings.
    Ident::from_sql(unsafe { read(pg_sys::quote_identifier(c_string(name))) }.unwrap_or_default())
}

/// Names as SQL text, with commas between them.
pub fn quote_all(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    list(names.into_iter().map(|name| quote(name.as_ref())))
}

/// A string as SQL text.
pub fn literal(string: &str) -> Literal {
    // SAFETY: takes and returns terminated strings.
    Literal::from_sql(
        unsafe { read(pg_sys::quote_literal_cstr(c_string(string))) }.unwrap_or_default(),
    )
}

/// A boolean in any spelling that PostgreSQL accepts.
pub fn parse_bool(spelling: &str) -> Option<bool> {
    let mut value = false;
    // SAFETY: takes a terminated string.
    unsafe { pg_sys::parse_bool(c_string(spelling.trim()), &mut value) }.then_some(value)
}
