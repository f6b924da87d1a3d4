//! What the catalogs say about tables and views.

use super::datum::{FromValue, Value};
use super::depend::count_partitions;
use super::expr::Expr;
use super::table::with_cached_row;
use super::{list, sys, text};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, LOCKMODE, Oid};
use std::cell::Cell;
use strata_core::sql::{Ident, Literal};

// SAFETY, for this file: catalog look-ups take any OID, and give a null or zero for an unknown one.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Table,
    Partitioned,
    View,
    /// An index or a sequence.
    Accessory,
    Other,
}

/// `None` if there is no such relation.
pub fn kind(relation: Oid) -> Option<Kind> {
    match unsafe { pg_sys::get_rel_relkind(relation) } as u8 {
        0 => None,
        pg_sys::RELKIND_RELATION => Some(Kind::Table),
        pg_sys::RELKIND_PARTITIONED_TABLE => Some(Kind::Partitioned),
        pg_sys::RELKIND_VIEW => Some(Kind::View),
        pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX | pg_sys::RELKIND_SEQUENCE => {
            Some(Kind::Accessory)
        }
        _ => Some(Kind::Other),
    }
}

pub fn find_schema(name: &str) -> Option<Oid> {
    Some(unsafe { pg_sys::get_namespace_oid(text::c_string(name), true) })
        .filter(|&oid| oid != Oid::INVALID)
}

pub fn find(schema: Oid, name: &str) -> Option<Oid> {
    Some(unsafe { pg_sys::get_relname_relid(text::c_string(name), schema) })
        .filter(|&oid| oid != Oid::INVALID)
}

pub fn schema(relation: Oid) -> Oid {
    unsafe { pg_sys::get_rel_namespace(relation) }
}

pub fn schema_name(schema: Oid) -> String {
    unsafe { text::read(pg_sys::get_namespace_name(schema)) }.unwrap_or_default()
}

pub fn name(relation: Oid) -> String {
    unsafe { text::read(pg_sys::get_rel_name(relation)) }.unwrap_or_default()
}

/// The name with its schema, as SQL text.
pub fn qualified_name(relation: Oid) -> Ident {
    qualify(schema(relation), &name(relation))
}

/// As `qualified_name`, for one that need not exist yet.
pub fn qualify(schema: Oid, name: &str) -> Ident {
    Ident::from_sql(format!("{}.{}", text::quote(&schema_name(schema)), text::quote(name)))
}

/// Columns count from one.
pub fn column_name(relation: Oid, column: i16) -> String {
    unsafe { text::read(pg_sys::get_attname(relation, column, false)) }.unwrap_or_default()
}

pub fn column_number(relation: Oid, name: &str) -> Option<i16> {
    Some(unsafe { pg_sys::get_attnum(relation, text::c_string(name)) }).filter(|&number| number > 0)
}

/// Columns count from one.
pub fn column_type(relation: Oid, column: i16) -> Oid {
    unsafe { pg_sys::get_atttype(relation, column) }
}

/// For each column that is not dropped, whether it is NOT NULL.
pub fn required_columns(table: Oid) -> Vec<bool> {
    with_open(table, |open| {
        // SAFETY: the relation is open.
        let columns = unsafe { pgrx::PgTupleDesc::from_pg_unchecked((*open).rd_att) };
        columns
            .iter()
            .filter(|column| !column.attisdropped)
            .map(|column| column.attnotnull)
            .collect()
    })
}

/// Whether a column has a NOT NULL constraint that holds for all rows.
pub fn is_required(table: Oid, column: i16) -> bool {
    // SAFETY: the relation is open, and the column is within its descriptor.
    with_open(table, |open| unsafe {
        (1..=(*(*open).rd_att).natts).contains(&column.into())
            && super::compat::is_never_null((*open).rd_att, column as usize - 1)
    })
}

/// The pages that a table has now.
pub fn page_count(table: Oid) -> u32 {
    // SAFETY: a plain table has storage.
    let count = |open| unsafe {
        pg_sys::RelationGetNumberOfBlocksInFork(open, pg_sys::ForkNumber::MAIN_FORKNUM)
    };
    if kind(table) == Some(Kind::Table) { with_open(table, count) } else { 0 }
}

pub fn trigger_names(table: Oid) -> Vec<String> {
    // SAFETY: the relation is open, and has as many triggers as it says.
    with_open(table, |open| unsafe {
        let triggers = (*open)
            .trigdesc
            .as_ref()
            .map(|all| std::slice::from_raw_parts(all.triggers, all.numtriggers as usize));
        triggers.into_iter().flatten().filter_map(|trigger| text::read(trigger.tgname)).collect()
    })
}

/// Makes every backend read what the catalogs say of a relation again.
pub fn invalidate(relation: Oid) {
    unsafe {
        pg_sys::CacheInvalidateRelcacheByRelid(relation);
        pg_sys::CommandCounterIncrement();
    }
}

fn class_column<T: FromValue>(relation: Oid, column: u32, type_oid: Oid) -> Option<T> {
    with_cached_row(
        pg_sys::SysCacheIdentifier::RELOID,
        relation,
        None,
        column,
        type_oid,
        Value::get,
    )
}

pub fn owner(relation: Oid) -> Option<Oid> {
    class_column(relation, pg_sys::Anum_pg_class_relowner, pg_sys::OIDOID)
}

pub fn has_row_security(table: Oid) -> bool {
    class_column(table, pg_sys::Anum_pg_class_relrowsecurity, pg_sys::BOOLOID) == Some(true)
}

pub fn is_populated(relation: Oid) -> bool {
    class_column(relation, pg_sys::Anum_pg_class_relispopulated, pg_sys::BOOLOID) == Some(true)
}

/// The rows that the last VACUUM or ANALYZE found. It is negative before the first.
pub fn row_estimate(table: Oid) -> f64 {
    let bits = |rows: Value| f32::from_bits(rows.word() as u32).into();
    let (cache, column) = (pg_sys::SysCacheIdentifier::RELOID, pg_sys::Anum_pg_class_reltuples);
    with_cached_row(cache, table, None, column, pg_sys::FLOAT4OID, bits).unwrap_or(0.0)
}

/// With those that were dropped.
pub fn column_count(relation: Oid) -> usize {
    class_column::<i64>(relation, pg_sys::Anum_pg_class_relnatts, pg_sys::INT2OID).unwrap_or(0)
        as usize
}

/// The tables that it is a partition of, from its parent up.
pub fn ancestors(table: Oid) -> Vec<Oid> {
    match unsafe { pg_sys::get_rel_relispartition(table) } {
        true => unsafe { list::oids(sys::get_partition_ancestors(table)) },
        false => Vec::new(),
    }
}

/// Whether `table` is `root`, or a partition somewhere under it.
pub fn is_in_tree(table: Oid, root: Oid) -> bool {
    table == root || ancestors(table).contains(&root)
}

/// As `is_in_tree`, also while it is being detached.
pub fn is_or_was_in_tree(table: Oid, root: Oid) -> bool {
    let parent = |&table: &Oid| unsafe {
        pg_sys::get_rel_relispartition(table).then(|| sys::get_partition_parent(table, true))
    };
    std::iter::successors(Some(table), parent).any(|above| above == root)
}

fn has_privilege(relation: Oid, privilege: u32) -> bool {
    unsafe {
        pg_sys::pg_class_aclcheck(relation, pg_sys::GetUserId(), privilege as _)
            == pg_sys::AclResult::ACLCHECK_OK
    }
}

pub fn may_select(relation: Oid) -> bool {
    has_privilege(relation, pg_sys::ACL_SELECT)
}

/// By a grant on the relation, or on each of the columns.
pub fn may_select_all(relation: Oid, columns: impl IntoIterator<Item = i16>) -> bool {
    may_select(relation) || columns.into_iter().all(|column| may_select_column(relation, column))
}

/// By a grant on the column itself.
pub fn may_select_column(relation: Oid, column: i16) -> bool {
    let right = pg_sys::ACL_SELECT as _;
    let verdict =
        unsafe { pg_sys::pg_attribute_aclcheck(relation, column, pg_sys::GetUserId(), right) };
    verdict == pg_sys::AclResult::ACLCHECK_OK
}

pub fn may_use_schema_of(relation: Oid) -> bool {
    let (schema, right) = (schema(relation).into(), super::datum::varlena(b"USAGE"));
    unsafe {
        pg_sys::DirectFunctionCall2Coll(
            sys::builtin!(has_schema_privilege_id),
            Oid::INVALID,
            schema,
            right,
        )
    }
    .value()
        != 0
}

pub fn may_add_triggers(relation: Oid) -> bool {
    has_privilege(relation, pg_sys::ACL_TRIGGER)
}

/// Refuses `command` inside a statement of this session that has the relation open.
pub fn require_not_in_use(relation: Oid, command: &std::ffi::CStr) {
    with_open(relation, |open| unsafe { pg_sys::CheckTableNotInUse(open, command.as_ptr()) });
}

/// Opens a relation, and leaves it locked against being dropped.
pub(super) fn with_open<R>(relation: Oid, work: impl FnOnce(pg_sys::Relation) -> R) -> R {
    let open = unsafe { pg_sys::relation_open(relation, pg_sys::AccessShareLock as LOCKMODE) };
    let result = work(open);
    unsafe { pg_sys::relation_close(open, pg_sys::NoLock as LOCKMODE) };
    result
}

pub fn is_empty_on_disk(table: Oid) -> bool {
    let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: a plain table has storage.
    kind(table) != Some(Kind::Table)
        || unsafe {
            let open = pg_sys::table_open(table, lock);
            let blocks =
                pg_sys::RelationGetNumberOfBlocksInFork(open, pg_sys::ForkNumber::MAIN_FORKNUM);
            pg_sys::table_close(open, lock);
            blocks == 0
        }
}

/// Whether a valid index over all rows starts with the column.
pub fn has_index_on(table: Oid, column: i16) -> bool {
    // SAFETY: the relation is open.
    let indexes =
        with_open(table, |open| unsafe { list::oids(pg_sys::RelationGetIndexList(open)) });
    indexes.into_iter().any(|index| {
        let read = |attribute, type_oid, test: &dyn Fn(Value) -> bool| {
            with_cached_row(
                pg_sys::SysCacheIdentifier::INDEXRELID,
                index,
                None,
                attribute,
                type_oid,
                test,
            )
        };
        let leads = |columns: Value| columns.get::<Vec<Option<i64>>>()[0] == Some(column.into());
        read(pg_sys::Anum_pg_index_indkey, pg_sys::INT2ARRAYOID, &leads) == Some(true)
            && read(pg_sys::Anum_pg_index_indisvalid, pg_sys::BOOLOID, &Value::get) == Some(true)
            && read(pg_sys::Anum_pg_index_indpred, pg_sys::TEXTOID, &|_| true).is_none()
    })
}

/// The bits of the lower and upper bound of a range partition. `None` is unbounded.
pub type Bounds = (Option<i64>, Option<i64>);

/// The bounds of the partitions of a table that is partitioned by range on one by-value column.
pub fn partition_bounds(table: Oid) -> Vec<Bounds> {
    // SAFETY: the relation is open, and its descriptor is read at once.
    with_open(table, |open| unsafe {
        bounds_of((*pg_sys::RelationGetPartitionDesc(open, true)).boundinfo)
    })
}

/// The one column that a table is partitioned by range on, if it is.
pub fn range_key(table: Oid) -> Option<i16> {
    let cache = pg_sys::SysCacheIdentifier::PARTRELID;
    let is_range = |strategy: Value| strategy.word() as u8 == b'r';
    with_cached_row(cache, table, None, sys::PG_PARTITIONED_PARTSTRAT, pg_sys::CHAROID, is_range)
        .filter(|&it| it)?;
    let columns = with_cached_row(
        cache,
        table,
        None,
        sys::PG_PARTITIONED_PARTATTRS,
        pg_sys::INT2ARRAYOID,
        Value::get::<Vec<Option<i64>>>,
    )?;
    Some(columns[0]? as i16).filter(|&column| column > 0 && columns.len() == 1)
}

/// Makes this backend know every partition that has been committed, and so all that a snapshot sees.
///
/// A commit is visible a moment before other backends are told of its DDL. And since ATTACH locks
/// no reader out, word of it is lost for good if it comes while the list is being built.
pub fn learn_partitions(table: Oid) {
    // SAFETY: the relation is open, and its descriptor is read at once.
    let known = |open| unsafe { (*pg_sys::RelationGetPartitionDesc(open, false)).nparts } as usize;
    while kind(table) == Some(Kind::Partitioned) {
        unsafe { pg_sys::InvalidateCatalogSnapshot() };
        if with_open(table, known) == count_partitions(table) {
            return;
        }
        super::transaction::check_for_cancel();
        unsafe { pg_sys::RelationCacheInvalidateEntry(table) };
    }
}

/// # Safety
/// `info` must be null or live.
pub(super) unsafe fn bounds_of(info: pg_sys::PartitionBoundInfo) -> Vec<Bounds> {
    // SAFETY: a range strategy has `ndatums` bounds, and `indexes[i]` is the partition below bound `i`.
    unsafe {
        let Some(info) = info.as_ref().filter(|info| info.strategy as u8 == b'r') else {
            return Vec::new();
        };
        let bound = |at: usize| {
            let is_value =
                **info.kind.add(at) == pg_sys::PartitionRangeDatumKind::PARTITION_RANGE_DATUM_VALUE;
            is_value.then(|| (**info.datums.add(at)).value() as i64)
        };
        (1..info.ndatums as usize)
            .filter(|&at| *info.indexes.add(at) >= 0)
            .map(|at| (bound(at - 1), bound(at)))
            .collect()
    }
}

/// The first column of the bounds of a range partition, unless it is the default one.
pub fn own_bounds(partition: Oid) -> Option<(Option<Value>, Option<Value>)> {
    let tree: String =
        class_column(partition, pg_sys::Anum_pg_class_relpartbound, pg_sys::TEXTOID)?;
    // SAFETY: the column holds a `PartitionBoundSpec`, whose datums are `PartitionRangeDatum`s.
    unsafe {
        let spec =
            &*pg_sys::stringToNode(text::c_string(&tree)).cast::<pg_sys::PartitionBoundSpec>();
        let first = |datums| {
            let datum = list::items::<pg_sys::PartitionRangeDatum>(datums).into_iter().next()?;
            Some(Expr::new(datum.value).and_then(Expr::constant).flatten())
        };
        Some((first(spec.lowerdatums)?, first(spec.upperdatums)?))
    }
}

thread_local! {
    static LISTENER: Cell<fn(Option<Oid>)> = const { Cell::new(|_| ()) };
}

/// Reports each relation that changes, or `None` for all. The listener must not call PostgreSQL.
pub fn listen(listener: fn(Option<Oid>)) {
    #[pg_guard]
    unsafe extern "C-unwind" fn on_change(_argument: pg_sys::Datum, relation: Oid) {
        LISTENER.get()(Some(relation).filter(|&oid| oid != Oid::INVALID));
    }
    LISTENER.set(listener);
    unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(on_change), pg_sys::Datum::null()) };
}

/// Brings the caches up to date with what others have committed, as taking a new lock does.
pub fn hear_of_ddl() {
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

/// The constant that names a relation in SQL.
pub fn regclass(relation: Oid) -> Literal {
    Literal::from_sql(format!("{}::regclass", text::literal(&qualified_name(relation).to_string())))
}

/// The name as PostgreSQL's reports write it: with its schema, unless that is on the search path.
pub fn reported_name(relation: Oid) -> String {
    Value { datum: relation.into(), type_oid: pg_sys::REGCLASSOID }.print()
}

pub fn is_security_invoker(view: Oid) -> bool {
    const OPTION: &str = "SELECT option_value::boolean FROM pg_class, pg_options_to_table(reloptions) WHERE oid = $1 AND option_name = 'security_invoker'";
    super::sql::sql(OPTION).bind(view).value() == Some(true)
}

pub fn is_internal(relation: Oid) -> bool {
    find_schema(super::SCHEMA) == Some(schema(relation))
}
