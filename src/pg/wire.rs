//! Values, types and collations in forms that survive a dump and a restore.

use super::datum::{self, Value};
use super::table::with_cached_row;
use super::transaction::{self, Failure};
use super::{list, relation, routine, text, types};
use pgrx::PgSqlErrorCode::ERRCODE_INVALID_BINARY_REPRESENTATION;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};
use std::ffi::c_int;

// SAFETY, for this file: catalog look-ups take any OID or name, and each type's own functions make
// and read its datums. Receive functions are written to be given any bytes.

/// The types of the elements, the fields or the bounds that a value of this type is made of.
pub fn parts(type_oid: Oid) -> Vec<Oid> {
    let range = [unsafe { pg_sys::get_multirange_range(type_oid) }, unsafe {
        pg_sys::get_range_subtype(type_oid)
    }];
    let whole = types::element_type(type_oid)
        .into_iter()
        .chain(types::field_types(type_oid).unwrap_or_default());
    whole.chain(range.into_iter().filter(|&part| part != Oid::INVALID)).collect()
}

fn kind(type_oid: Oid) -> u8 {
    unsafe { pg_sys::get_typtype(type_oid) as u8 }
}

/// Whether the binary form can be read back in another database, from the type's name alone.
pub fn is_portable(type_oid: Oid) -> bool {
    let type_oid = types::base_type(type_oid);
    let column = pg_sys::Anum_pg_type_typreceive;
    let receive = with_cached_row(
        SysCacheIdentifier::TYPEOID,
        type_oid,
        None,
        column,
        pg_sys::REGPROCOID,
        Value::get::<Oid>,
    );
    // The reg* types are sent as OIDs, and the system catalogs' own types are not all read back.
    let is_internal = |name: String| {
        name.starts_with("reg")
            || name.starts_with("pg_") && name != "pg_lsn"
            || name == "int2vector"
            || name == "oidvector"
    };
    receive != Some(Oid::INVALID)
        && kind(type_oid) != pg_sys::TYPTYPE_PSEUDO
        && !(routine::is_builtin(type_oid) && is_internal(type_name(type_oid)))
        && parts(type_oid).into_iter().all(is_portable)
}

/// Whether it is portable, and reading it runs no domain's check. A state names the type that it
/// is compared by, and whoever merges it must not run code that the state's author chose.
pub fn is_inert(type_oid: Oid) -> bool {
    is_portable(type_oid)
        && kind(type_oid) != pg_sys::TYPTYPE_DOMAIN
        && parts(type_oid).into_iter().all(is_inert)
}

/// Whether it is an enum, or a built-in type with no parts.
pub fn is_simple(type_oid: Oid) -> bool {
    types::is_enum(type_oid) || routine::is_builtin(type_oid) && parts(type_oid).is_empty()
}

/// Arrays and rows carry the OIDs of their parts' types. This zeroes those that a restore would
/// change, which their receive functions allow. `None` if the lengths inside do not add up.
fn erase_oids(mut bytes: &mut [u8], type_oid: Oid) -> Option<()> {
    fn word<'a>(bytes: &mut &'a mut [u8]) -> Option<&'a mut [u8; 4]> {
        bytes.split_off_mut(..4)?.try_into().ok()
    }
    fn erase(bytes: &mut &mut [u8], type_oid: Oid) -> Option<()> {
        let place = word(bytes)?;
        if !routine::is_builtin(type_oid) {
            *place = [0; 4];
        }
        Some(())
    }
    fn part(bytes: &mut &mut [u8], type_oid: Oid) -> Option<()> {
        match usize::try_from(i32::from_be_bytes(*word(bytes)?)) {
            Ok(length) => erase_oids(bytes.split_off_mut(..length)?, type_oid),
            Err(_null) => Some(()),
        }
    }
    let type_oid = types::base_type(type_oid);
    if let Some(element) = types::element_type(type_oid) {
        let (dimensions, _flags) = (u32::from_be_bytes(*word(&mut bytes)?), word(&mut bytes)?);
        erase(&mut bytes, element)?;
        let mut count = u64::from(dimensions > 0);
        for _ in 0..dimensions {
            count = count.checked_mul(u32::from_be_bytes(*word(&mut bytes)?).into())?;
            word(&mut bytes)?;
        }
        (0..count).try_for_each(|_| part(&mut bytes, element))?;
    } else if let Some(fields) = types::field_types(type_oid) {
        word(&mut bytes)?;
        fields.into_iter().try_for_each(|field| {
            erase(&mut bytes, field).and_then(|()| part(&mut bytes, field))
        })?;
    }
    Some(())
}

/// Send and receive functions convert text to the client's encoding. This makes that UTF-8.
fn in_utf8<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // It only picks a conversion that was prepared, so it is safe while an error unwinds.
            unsafe extern "C" {
                fn SetClientEncoding(encoding: c_int) -> c_int;
            }
            unsafe { SetClientEncoding(self.0) };
        }
    }
    let (client, database) =
        unsafe { (pg_sys::pg_get_client_encoding(), pg_sys::GetDatabaseEncoding()) };
    let wanted = if text::database_is_utf8() { database } else { pg_sys::pg_enc::PG_UTF8 as c_int };
    if client == wanted {
        return work();
    }
    let _restore = Restore(client);
    unsafe {
        pg_sys::PrepareClientEncoding(wanted);
        pg_sys::SetClientEncoding(wanted);
    }
    work()
}

pub fn send(value: Value) -> Vec<u8> {
    let (mut function, mut is_varlena) = (Oid::INVALID, false);
    let mut bytes = in_utf8(|| unsafe {
        pg_sys::getTypeBinaryOutputInfo(value.type_oid, &mut function, &mut is_varlena);
        datum::varlena_bytes(pg_sys::OidSendFunctionCall(function, value.datum).into()).to_vec()
    });
    erase_oids(&mut bytes, value.type_oid).expect("the server's own bytes are well formed");
    bytes
}

/// `None` if the receive function leaves some bytes unread.
fn call_receive(bytes: &[u8], type_oid: Oid) -> Option<Value> {
    unsafe {
        let (mut function, mut parameter, message) =
            (Oid::INVALID, Oid::INVALID, pg_sys::makeStringInfo());
        pg_sys::appendBinaryStringInfo(message, bytes.as_ptr().cast(), bytes.len() as c_int);
        pg_sys::getTypeBinaryInputInfo(type_oid, &mut function, &mut parameter);
        let datum = pg_sys::OidReceiveFunctionCall(function, message, parameter, -1);
        ((*message).cursor == (*message).len).then_some(Value { datum, type_oid })
    }
}

/// An array's receive function allocates for the length that it is told, before it reads on.
fn has_true_lengths(bytes: &[u8], type_oid: Oid) -> bool {
    erase_oids(&mut bytes.to_vec(), type_oid).is_some()
}

/// `None` if the bytes are no value of the type.
pub fn try_receive(bytes: &[u8], type_oid: Oid) -> Option<Value> {
    let read = || transaction::unless(Failure::is_malformed, || call_receive(bytes, type_oid));
    has_true_lengths(bytes, type_oid).then(|| in_utf8(read)).flatten().flatten()
}

pub fn receive(bytes: &[u8], type_oid: Oid) -> Value {
    let damaged = (
        Some(ERRCODE_INVALID_BINARY_REPRESENTATION),
        Some("the state holds no valid value of its type"),
        DAMAGED,
    );
    let read = || {
        transaction::with_wording(Failure::is_malformed, damaged, || call_receive(bytes, type_oid))
    };
    has_true_lengths(bytes, type_oid)
        .then(|| in_utf8(read))
        .flatten()
        .unwrap_or_else(|| not_a_value(type_oid))
}

/// As SQL text, with the schema unless that is `pg_catalog`.
fn name_in(
    cache: SysCacheIdentifier::Type,
    object: Oid,
    name_column: u32,
    schema_column: u32,
) -> String {
    let name: Option<String> =
        with_cached_row(cache, object, None, name_column, pg_sys::NAMEOID, Value::get);
    let schema: Option<Oid> =
        with_cached_row(cache, object, None, schema_column, pg_sys::OIDOID, Value::get);
    let schema = schema
        .filter(|schema| schema.to_u32() != pg_sys::PG_CATALOG_NAMESPACE)
        .map(relation::schema_name);
    // Quoted by a rule of its own, since keywords and `quote_all_identifiers` must not change a state.
    let quote = |part: String| match part
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
    {
        true => part,
        false => format!("\"{}\"", part.replace('"', "\"\"")),
    };
    schema.into_iter().chain(name).map(quote).collect::<Vec<_>>().join(".")
}

pub fn type_name(type_oid: Oid) -> String {
    name_in(
        SysCacheIdentifier::TYPEOID,
        type_oid,
        pg_sys::Anum_pg_type_typname,
        pg_sys::Anum_pg_type_typnamespace,
    )
}

pub fn collation_name(collation: Oid) -> String {
    name_in(
        SysCacheIdentifier::COLLOID,
        collation,
        pg_sys::Anum_pg_collation_collname,
        pg_sys::Anum_pg_collation_collnamespace,
    )
}

/// The schema and the name, as C strings.
fn split(name: &str) -> Option<(*mut std::ffi::c_char, *mut std::ffi::c_char)> {
    let mut parts = std::ptr::null_mut();
    unsafe { pg_sys::SplitIdentifierString(text::c_string(name), b'.' as _, &mut parts) }
        .then_some(())?;
    match unsafe { list::pointers(parts) }[..] {
        [name] => Some((text::c_string("pg_catalog"), name)),
        [schema, name] => Some((schema, name)),
        _ => None,
    }
}

pub fn look_up_type(name: &str) -> Option<Oid> {
    let (schema, name) = split(name)?;
    let (cache, column, none) = (
        SysCacheIdentifier::TYPENAMENSP as c_int,
        pg_sys::Anum_pg_type_oid as i16,
        pg_sys::Datum::null(),
    );
    let found = unsafe {
        pg_sys::GetSysCacheOid(
            cache,
            column,
            name.into(),
            pg_sys::get_namespace_oid(schema, true).into(),
            none,
            none,
        )
    };
    Some(found).filter(|&found| found != Oid::INVALID && is_portable(found))
}

pub fn find_type(name: &str) -> Oid {
    look_up_type(name).unwrap_or_else(|| unknown_in_state("type", name))
}

/// An empty name is no collation.
pub fn find_collation(name: &str) -> Oid {
    let look_up = |(schema, name)| unsafe {
        pg_sys::get_collation_oid(
            list::of([pg_sys::makeString(schema), pg_sys::makeString(name)]),
            true,
        )
    };
    match split(name).map(look_up) {
        _ if name.is_empty() => Oid::INVALID,
        Some(found) if found != Oid::INVALID => found,
        _ => unknown_in_state("collation", name),
    }
}

const DAMAGED: &str = "It is damaged, or the type has changed since it was made.";

pub fn not_a_value(type_oid: Oid) -> ! {
    let message =
        format!("the state holds no valid value of type {}", super::types::name(type_oid));
    super::error::raise(ERRCODE_INVALID_BINARY_REPRESENTATION, message, DAMAGED)
}

fn unknown_in_state(kind: &str, name: &str) -> ! {
    let message = format!("the state names {kind} {name}, which does not exist");
    let hint = "States keep names. Give it its old name and schema again.";
    super::error::raise(ERRCODE_INVALID_BINARY_REPRESENTATION, message, hint)
}
