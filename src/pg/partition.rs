//! The bounds of partitions, compared as their parent's key compares them.

use super::datum::Value;
use super::table::with_cached_row;
use super::{list, relation, sys, text};
use pgrx::pg_sys::{self, Datum, Node, Oid, PartitionBoundSpec, PartitionRangeDatum};
use std::cmp::Ordering;

// SAFETY, for this file: a `Bound` holds a live, transformed bound of its parent, whose lists hold
// range datums or constants of the key's types.

#[derive(Clone, Copy)]
pub struct Bound {
    spec: *mut PartitionBoundSpec,
    parent: Oid,
}

impl Bound {
    /// `None` unless the table is a partition.
    pub fn of(partition: Oid) -> Option<Self> {
        let (cache, column) =
            (pg_sys::SysCacheIdentifier::RELOID, pg_sys::Anum_pg_class_relpartbound);
        let tree: String =
            with_cached_row(cache, partition, None, column, pg_sys::TEXTOID, Value::get)?;
        let spec = unsafe { pg_sys::stringToNode(text::c_string(&tree)) }.cast();
        Some(Self { spec, parent: unsafe { sys::get_partition_parent(partition, true) } })
    }

    /// From what `spelling` gave for a partition of `parent`. It runs the input functions of the key's types.
    pub fn parse(parent: Oid, spelling: &str) -> Self {
        assert!(relation::kind(parent) == Some(relation::Kind::Partitioned));
        let source = text::c_string(&format!("CREATE TABLE t PARTITION OF p {spelling}"));
        let spec = relation::with_open(parent, |open| unsafe {
            let statements = pg_sys::raw_parser(source, pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
            let statement = list::items::<pg_sys::RawStmt>(statements)[0].stmt;
            let given = (*statement.cast::<pg_sys::CreateStmt>()).partbound;
            sys::transformPartitionBound(pg_sys::make_parsestate(std::ptr::null_mut()), open, given)
        });
        Self { spec, parent }
    }

    /// `FOR VALUES …`, or `DEFAULT`.
    pub fn spelling(self) -> String {
        let deparse = || unsafe {
            let spelled =
                pg_sys::deparse_expression(self.spec.cast(), std::ptr::null_mut(), false, false);
            text::read(spelled).unwrap_or_default()
        };
        super::role::with_fixed_path(|| super::edit::as_portable_text(deparse))
    }

    pub fn parent(self) -> Oid {
        self.parent
    }

    pub fn is_default(self) -> bool {
        unsafe { (*self.spec).is_default }
    }

    /// DEFAULT, or a range from MINVALUE.
    pub fn is_catch_all(self) -> bool {
        let least = pg_sys::PartitionRangeDatumKind::PARTITION_RANGE_DATUM_MINVALUE;
        self.is_default() || self.lower().first().is_some_and(|first| first.kind == least)
    }

    fn lower<'a>(self) -> Vec<&'a mut PartitionRangeDatum> {
        unsafe { list::items((*self.spec).lowerdatums) }
    }

    fn upper<'a>(self) -> Vec<&'a mut PartitionRangeDatum> {
        unsafe { list::items((*self.spec).upperdatums) }
    }

    /// Compares two constants of one column of the key. NULL equals only NULL.
    fn compare(self, column: usize, one: *mut Node, other: *mut Node) -> Ordering {
        let value = |node: *mut Node| -> Option<Datum> {
            let constant = unsafe { &*node.cast::<pg_sys::Const>() };
            (!constant.constisnull).then_some(constant.constvalue)
        };
        let (Some(one), Some(other)) = (value(one), value(other)) else {
            return value(one).is_some().cmp(&value(other).is_some());
        };
        let [class, collation] = [sys::PG_PARTITIONED_PARTCLASS, sys::PG_PARTITIONED_PARTCOLLATION]
            .map(|field| {
                let read = |oids: Value| oids.get::<Vec<Option<Oid>>>()[column];
                let cache = pg_sys::SysCacheIdentifier::PARTRELID;
                let found =
                    with_cached_row(cache, self.parent, None, field, pg_sys::OIDARRAYOID, read);
                found.flatten().expect("the parent's key has the column")
            });
        unsafe {
            let (family, kind) =
                (pg_sys::get_opclass_family(class), pg_sys::get_opclass_input_type(class));
            let order = pg_sys::get_opfamily_proc(family, kind, kind, sys::BTORDER_PROC);
            (pg_sys::OidFunctionCall2Coll(order, collation, one, other).value() as i32).cmp(&0)
        }
    }

    /// Whether both are ranges of one parent, and this one starts before `end`, which is the other's.
    fn starts_before(self, other: Self, end: Vec<&mut PartitionRangeDatum>) -> bool {
        assert!(self.parent == other.parent);
        let columns = self.lower().into_iter().zip(end).enumerate();
        let mut orders = columns.map(|(column, (own, other))| match own.kind.cmp(&other.kind) {
            Ordering::Equal if !own.value.is_null() => self.compare(column, own.value, other.value),
            order => order,
        });
        orders.find(|order| order.is_ne()) == Some(Ordering::Less)
    }

    /// Whether both are ranges, and this one starts first.
    pub fn precedes(self, other: Self) -> bool {
        self.starts_before(other, other.lower())
    }

    /// Whether both are ranges or lists, and a row could belong to either.
    pub fn overlaps(self, other: Self) -> bool {
        let values = |bound: Self| unsafe { list::pointers::<Node>((*bound.spec).listdatums) };
        let is_listed = |own| values(other).iter().any(|&it| self.compare(0, own, it).is_eq());
        self.starts_before(other, other.upper()) && other.starts_before(self, self.upper())
            || values(self).into_iter().any(is_listed)
    }
}

/// Whether the running statement is DDL that the client sent by itself, outside a transaction block.
pub fn is_lone_ddl() -> bool {
    use pg_sys::CommandTag::*;
    let tags = [CMDTAG_ALTER_TABLE, CMDTAG_DROP_TABLE, CMDTAG_DROP_SCHEMA, CMDTAG_DROP_OWNED];
    // SAFETY: the active portal is null or live.
    !super::transaction::is_block()
        && unsafe { pg_sys::ActivePortal.as_ref() }.is_some_and(|it| tags.contains(&it.commandTag))
}
