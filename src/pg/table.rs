//! Direct access to the extension's tables and to the system caches, where SQL is too slow.
//!
//! It checks no rights and fires no triggers.

use super::datum::{self, Row, Value};
use super::snapshot::{self, Snapshot};
use super::sys::builtin;
use super::{role, text};
use pgrx::pg_sys::{self, Datum, LOCKMODE, Oid};

/// Reads the rows of `table` that match `key`, through an index that starts with its column.
///
/// With no snapshot, it reads all that has committed.
pub fn scan<T>(
    table: Oid,
    index: Oid,
    key: Key,
    snapshot: Option<&Snapshot>,
    mut read: impl FnMut(&Row) -> T,
) -> Vec<T> {
    let mut found = Vec::new();
    scan_while(table, index, key, snapshot, &mut |row| {
        found.push(read(row));
        true
    });
    found
}

/// As `scan`, in the index's order, for as long as `visit` returns true.
#[inline(never)]
pub fn scan_while(
    table: Oid,
    index: Oid,
    key: Key,
    snapshot: Option<&Snapshot>,
    visit: &mut dyn FnMut(&Row) -> bool,
) {
    // SAFETY: the key's comparison matches its type, and each tuple is read before the next is
    // fetched. After an error, the resource owner closes the scan and the table.
    unsafe {
        let relation = pg_sys::table_open(table, pg_sys::AccessShareLock as LOCKMODE);
        let snapshot = snapshot.map_or(std::ptr::null_mut(), |snapshot| snapshot.0);
        let mut keys = key.conditions();
        let (count, has_index) = (keys.len() as i32, index != Oid::INVALID);
        let scan = pg_sys::systable_beginscan(
            relation,
            index,
            has_index,
            snapshot,
            count,
            keys.as_mut_ptr(),
        );
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut()
            && visit(&Row { tuple, descriptor: (*relation).rd_att })
        {}
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(relation, pg_sys::AccessShareLock as LOCKMODE);
    }
}

/// Whether a table has a row from `start` and below `end` in a column, that any snapshot may see. `index` is a B-tree that
/// starts with the column, in its default order. Without one, it reads the whole table.
pub fn has_any_version(
    table: Oid,
    index: Option<Oid>,
    column: i16,
    start: Value,
    end: Option<Value>,
) -> bool {
    let kind = super::types::base_type(super::relation::column_type(table, column));
    assert!(start.type_oid == kind && end.is_none_or(|end| end.type_oid == kind));
    // SAFETY: each comparison is of the column's type, and no tuple is read. After an error, the resource owner closes all.
    unsafe {
        let family =
            (*pg_sys::lookup_type_cache(kind, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32)).btree_opf;
        let condition = |strategy: u32, value: Value| {
            let mut key = pg_sys::ScanKeyData::default();
            let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(
                family,
                kind,
                kind,
                strategy as i16,
            ));
            pg_sys::ScanKeyInit(&mut key, column, strategy as u16, function, value.datum);
            key
        };
        let mut keys = vec![condition(pg_sys::BTGreaterEqualStrategyNumber, start)];
        keys.extend(end.map(|end| condition(pg_sys::BTLessStrategyNumber, end)));
        let relation = pg_sys::table_open(table, pg_sys::AccessShareLock as LOCKMODE);
        let (any, count) = (&raw mut pg_sys::SnapshotAnyData, keys.len() as i32);
        let scan = pg_sys::systable_beginscan(
            relation,
            index.unwrap_or_default(),
            index.is_some(),
            any,
            count,
            keys.as_mut_ptr(),
        );
        let is_found = !pg_sys::systable_getnext(scan).is_null();
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(relation, pg_sys::AccessShareLock as LOCKMODE);
        is_found
    }
}

/// A column by its position, and the value to look for.
pub enum Key {
    First(i32),
    /// From the first value, and below the second.
    FirstIn(i64, i64),
    FirstOid(Oid),
    Second(Oid),
    ThirdFrom(i64),
    Fifth(i32),
    /// In `pg_depend`: a catalog, and an object in it.
    Referenced(Oid, Oid),
    /// Every row. The scan then needs no index.
    All,
}

impl Key {
    fn conditions(self) -> Vec<pg_sys::ScanKeyData> {
        use pg_sys::{F_INT4EQ, F_INT8GE, F_INT8LT, F_OIDEQ};
        let (equal, less) = (pg_sys::BTEqualStrategyNumber, pg_sys::BTLessStrategyNumber);
        let condition = |column, strategy: u32, function: u32, value: pg_sys::Datum| {
            let mut key = pg_sys::ScanKeyData::default();
            // SAFETY: the function is a built-in comparison.
            unsafe {
                pg_sys::ScanKeyInit(&mut key, column, strategy as u16, function.into(), value)
            };
            key
        };
        match self {
            Self::First(id) => vec![condition(1, equal, F_INT4EQ, id.into())],
            Self::FirstIn(start, end) => vec![
                condition(1, pg_sys::BTGreaterEqualStrategyNumber, F_INT8GE, start.into()),
                condition(1, less, F_INT8LT, end.into()),
            ],
            Self::ThirdFrom(bound) => {
                vec![condition(3, pg_sys::BTGreaterEqualStrategyNumber, F_INT8GE, bound.into())]
            }
            Self::Fifth(id) => vec![condition(5, equal, F_INT4EQ, id.into())],
            Self::FirstOid(oid) => vec![condition(1, equal, F_OIDEQ, oid.into())],
            Self::Second(oid) => vec![condition(2, equal, F_OIDEQ, oid.into())],
            Self::Referenced(catalog, object) => vec![
                condition(4, equal, F_OIDEQ, catalog.into()),
                condition(5, equal, F_OIDEQ, object.into()),
            ],
            Self::All => Vec::new(),
        }
    }
}

/// Appends rows to a table whose indexes are on plain columns.
pub fn append(table: Oid, rows: impl IntoIterator<Item = Vec<Option<Value>>>) {
    // SAFETY: each row's width and types are checked.
    snapshot::with_any(|| unsafe {
        let relation = pg_sys::table_open(table, pg_sys::RowExclusiveLock as LOCKMODE);
        let descriptor = (*relation).rd_att;
        let types: Vec<Oid> =
            (1..=(*descriptor).natts).map(|at| pg_sys::SPI_gettypeid(descriptor, at)).collect();
        let indexes = pg_sys::CatalogOpenIndexes(relation);
        for index in (0..(*indexes).ri_NumIndices as usize)
            .map(|at| &**(*indexes).ri_IndexRelationInfo.add(at))
        {
            if !index.ii_Expressions.is_null() || !index.ii_Predicate.is_null() {
                super::error::internals_altered();
            }
        }
        for mut row in rows {
            for (dropped, _) in
                types.iter().enumerate().filter(|&(_, &type_oid)| type_oid == Oid::INVALID)
            {
                row.insert(dropped.min(row.len()), None);
            }
            let fits = |(field, &wanted): (&Option<Value>, &Oid)| {
                field.is_none_or(|field| field.type_oid == wanted)
            };
            if row.len() != types.len() || !row.iter().zip(&types).all(fits) {
                super::error::internals_altered();
            }
            let (mut datums, mut nulls) = datum::unzip(&row);
            let tuple =
                pg_sys::heap_form_tuple(descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::CatalogTupleInsertWithInfo(relation, tuple, indexes);
            pg_sys::heap_freetuple(tuple);
        }
        pg_sys::CatalogCloseIndexes(indexes);
        pg_sys::table_close(relation, pg_sys::NoLock as LOCKMODE);
    })
}

impl Row {
    /// Where a scanned row lies, as the text of a `tid`.
    pub fn address(&self) -> RowAddress {
        // SAFETY: the tuple is live.
        let place = unsafe { (*self.tuple).t_self };
        RowAddress(
            u32::from(place.ip_blkid.bi_hi) << 16 | u32::from(place.ip_blkid.bi_lo),
            place.ip_posid,
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowAddress(u32, u16);

impl std::fmt::Display for RowAddress {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "({},{})", self.0, self.1)
    }
}

/// `None` for a sequence that has not been set, as after a restore with no data.
pub fn sequence_value(sequence: Oid) -> Option<i64> {
    #[repr(C)]
    struct Call(pg_sys::FunctionCallInfoBaseData, pg_sys::NullableDatum);
    let header = pg_sys::FunctionCallInfoBaseData { nargs: 1, ..Default::default() };
    let mut call = Call(header, pg_sys::NullableDatum { value: sequence.into(), isnull: false });
    let (function, place): (pg_sys::PGFunction, _) =
        (builtin!(pg_sequence_last_value), (&raw mut call).cast());
    // SAFETY: the function takes an OID, which follows the header as it does in C.
    let read =
        || unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| function.unwrap_unchecked()(place)) };
    let value = role::with_identity(role::SYSTEM, read);
    (!call.0.isnull).then(|| value.value() as i64)
}

/// Sets a sequence. No rollback undoes that.
pub fn set_sequence(sequence: Oid, value: i64) {
    // SAFETY: the arguments are an OID and a bigint.
    role::with_identity(role::SYSTEM, || unsafe {
        pg_sys::DirectFunctionCall2Coll(
            builtin!(setval_oid),
            Oid::INVALID,
            sequence.into(),
            value.into(),
        )
    });
}

/// Reads one column, of the given type, of a row in a system cache. It takes no lock on the object.
pub(super) fn with_cached_row<T>(
    cache: pg_sys::SysCacheIdentifier::Type,
    object: Oid,
    name: Option<&str>,
    column: u32,
    type_oid: Oid,
    read: impl FnOnce(Value) -> T,
) -> Option<T> {
    let name = name.map_or(Datum::null(), |name| text::c_string(name).into());
    with_row_of(cache, [object.into(), name], column, type_oid, read)
}

/// As `with_cached_row`, in a cache whose key is a name alone.
pub(super) fn with_named_row<T>(
    cache: pg_sys::SysCacheIdentifier::Type,
    name: &str,
    column: u32,
    type_oid: Oid,
    read: impl FnOnce(Value) -> T,
) -> Option<T> {
    with_row_of(cache, [text::c_string(name).into(), Datum::null()], column, type_oid, read)
}

fn with_row_of<T>(
    cache: pg_sys::SysCacheIdentifier::Type,
    [first, second]: [Datum; 2],
    column: u32,
    type_oid: Oid,
    read: impl FnOnce(Value) -> T,
) -> Option<T> {
    // SAFETY: callers give the keys of the cache and the type of the column; the row is pinned.
    unsafe {
        let tuple =
            pg_sys::SearchSysCache(cache as i32, first, second, Datum::null(), Datum::null())
                .as_mut()?;
        let mut is_null = true;
        let datum = pg_sys::SysCacheGetAttr(cache as i32, tuple, column as i16, &mut is_null);
        let result = (!is_null).then(|| read(Value { datum, type_oid }));
        pg_sys::ReleaseSysCache(tuple);
        result
    }
}
