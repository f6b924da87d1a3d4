//! What the catalogs say about types.

use super::text;
use pgrx::pg_sys::{self, Oid};
use std::ffi::c_char;

// SAFETY, for this file: catalog look-ups take any OID, and raise an error for an unknown one.

#[derive(Clone, Copy)]
pub struct Layout {
    pub(super) type_oid: Oid,
    pub(super) length: i16,
    pub(super) by_value: bool,
    pub(super) align: c_char,
}

impl Layout {
    pub fn type_oid(self) -> Oid {
        self.type_oid
    }

    pub fn is_variable(self) -> bool {
        self.length == -1
    }

    pub fn of(type_oid: Oid) -> Self {
        let (mut length, mut by_value, mut align) = (0, false, 0);
        unsafe { pg_sys::get_typlenbyvalalign(type_oid, &mut length, &mut by_value, &mut align) };
        Self { type_oid, length, by_value, align }
    }
}

pub fn name(type_oid: Oid) -> String {
    unsafe { text::read(pg_sys::format_type_be(type_oid)) }.unwrap_or_default()
}

/// As SQL text that sets no length. The name `character` would mean one of length 1.
pub fn spelling(type_oid: Oid) -> String {
    super::role::with_fixed_path(|| unsafe {
        text::read(pg_sys::format_type_with_typemod(type_oid, -1))
    })
    .unwrap_or_default()
}

pub fn base_type(type_oid: Oid) -> Oid {
    unsafe { pg_sys::getBaseType(type_oid) }
}

pub fn element_type(type_oid: Oid) -> Option<Oid> {
    Some(unsafe { pg_sys::get_base_element_type(type_oid) }).filter(|&oid| oid != Oid::INVALID)
}

/// `None` for a type that is an array itself.
pub fn array_type(type_oid: Oid) -> Option<Oid> {
    Some(unsafe { pg_sys::get_array_type(type_oid) }).filter(|&oid| oid != Oid::INVALID)
}

pub fn is_row(type_oid: Oid) -> bool {
    unsafe { pg_sys::type_is_rowtype(type_oid) }
}

/// The table or view whose row type this is.
pub fn relation(type_oid: Oid) -> Option<Oid> {
    Some(unsafe { pg_sys::get_typ_typrelid(type_oid) }).filter(|&oid| oid != Oid::INVALID)
}

pub fn is_number(type_oid: Oid) -> bool {
    let (mut category, mut is_preferred) = (0, false);
    unsafe { pg_sys::get_type_category_preferred(type_oid, &mut category, &mut is_preferred) };
    category as u8 == pg_sys::TYPCATEGORY_NUMERIC
}

/// Whether GROUP BY can both sort and hash it.
pub fn is_groupable(type_oid: Oid) -> bool {
    let wanted = pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_HASH_PROC;
    let entry = unsafe { &*pg_sys::lookup_type_cache(type_oid, wanted as i32) };
    ![entry.lt_opr, entry.eq_opr, entry.hash_proc].contains(&Oid::INVALID)
}

pub fn is_sortable(type_oid: Oid) -> bool {
    unsafe {
        (*pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_LT_OPR as i32)).lt_opr
            != Oid::INVALID
    }
}

pub fn is_enum(type_oid: Oid) -> bool {
    unsafe { pg_sys::type_is_enum(type_oid) }
}

/// The types of the fields of a named row type.
pub fn field_types(type_oid: Oid) -> Option<Vec<Oid>> {
    if type_oid == pg_sys::RECORDOID || !is_row(type_oid) {
        return None;
    }
    let descriptor = unsafe { pg_sys::lookup_rowtype_tupdesc_copy(base_type(type_oid), -1) };
    // SAFETY: the descriptor is a fresh copy.
    let types = (1..=unsafe { (*descriptor).natts })
        .map(|at| unsafe { pg_sys::SPI_gettypeid(descriptor, at) });
    Some(types.filter(|&oid| oid != Oid::INVALID).collect())
}

pub fn output_function(type_oid: Oid) -> Oid {
    let (mut function, mut is_varlena) = (Oid::INVALID, false);
    unsafe { pg_sys::getTypeOutputInfo(type_oid, &mut function, &mut is_varlena) };
    function
}

/// Whether strings are equal under the collation only if their bytes are.
pub fn compares_bytes(collation: Oid) -> bool {
    collation == Oid::INVALID || unsafe { pg_sys::get_collation_isdeterministic(collation) }
}
