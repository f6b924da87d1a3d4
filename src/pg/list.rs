//! PostgreSQL's `List`.

use pgrx::pg_sys::{self, List, ListCell, Oid};

/// # Safety
/// `list` must be null or a live list, and stay unchanged while the slice is used.
pub unsafe fn cells<'a>(list: *const List) -> &'a [ListCell] {
    // SAFETY: a list has `length` initialized cells.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as _))
    }
}

/// # Safety
/// `list` must be null or a live list of pointers to `T`.
pub unsafe fn pointers<T>(list: *const List) -> Vec<*mut T> {
    // SAFETY: the caller vouches for the kind of cell.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()).collect() }
}

/// # Safety
/// `list` must be null or a live list of non-null pointers to `T`, which outlive `'a`.
pub unsafe fn items<'a, T>(list: *const List) -> Vec<&'a mut T> {
    // SAFETY: as the caller vouches.
    unsafe { pointers::<T>(list).into_iter().map(|item| &mut *item).collect() }
}

/// # Safety
/// `list` must be null or a live list of OIDs.
pub unsafe fn oids(list: *const List) -> Vec<Oid> {
    // SAFETY: the caller vouches for the kind of cell.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

pub fn of<T>(items: impl IntoIterator<Item = *mut T>) -> *mut List {
    // SAFETY: appending stores the pointer and does not follow it.
    items
        .into_iter()
        .fold(std::ptr::null_mut(), |list, item| unsafe { pg_sys::lappend(list, item.cast()) })
}
