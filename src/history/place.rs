//! Locates a partition among its siblings, to decide whether it is the oldest.

use crate::capture::members;
use crate::pg::edit::as_portable_text;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind, SavedExpr};
use crate::pg::memory::Context;
use crate::pg::partition::Bound;
use crate::pg::query::Query;
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, relation, role, snapshot, transaction};
use crate::rollup::{Rollup, Timeline};
use crate::time::TimeType;
use strata_core::sql::Predicate;
use strata_time::{RangeSet, Tick};

/// What a table's partition key says about time.
#[derive(Clone, Copy)]
struct Key {
    /// Whether the key uses the rollup's time column, or any date or timestamp column.
    has_time: bool,
    /// Whether partitions can be put in time order by their bounds. `goes_by_rows`: by the times of their rows.
    goes_by_bounds: bool,
    goes_by_rows: bool,
    /// The column that has those times: the rollup's, or if it has none, the key's own.
    time_column: Option<i16>,
}

impl Key {
    fn of(base: &Rollup, table: Oid) -> Self {
        const KEY: &str = "SELECT partstrat::text, partnatts > 1, partexprs IS NOT NULL, (
                SELECT attname::text FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (objid, objsubid)
                WHERE (classid, objid, refobjid, deptype) = ('pg_class'::regclass, $1, $1, 'i')
                  AND (attname = $2::name OR atttypid = ANY ('{date, timestamp, timestamptz}'::regtype[])) ORDER BY attnum LIMIT 1)
            FROM pg_partitioned_table WHERE partrelid = $1";
        let source = base.source_rows();
        let (strategy, is_compound, is_computed, time) =
            (sql(KEY).bind(table).bind(source.column_name()))
                .first(|row| {
                    (
                        row.get::<String>(0),
                        row.get::<bool>(1),
                        row.get::<bool>(2),
                        row.optional::<String>(3),
                    )
                })
                .expect("a parent is partitioned");
        let (is_range, has_time) = (strategy == "r", time.is_some() && strategy != "h");
        Self {
            has_time,
            goes_by_bounds: is_range && !(is_computed && has_time),
            goes_by_rows: has_time && (!is_range || is_compound || is_computed),
            time_column: source.column.or_else(|| relation::column_number(source.table, &time?)),
        }
    }

    /// The source's rows by `time_column`.
    fn timeline(self, base: &Rollup) -> Timeline {
        let mut rows = base.source_rows();
        if let Some(column) = self.time_column.filter(|_| rows.column.is_none()) {
            rows.time_type = TimeType::of(relation::column_type(rows.table, column))
                .expect("the key has a time");
            rows.column = Some(column);
        }
        rows
    }

    fn is_ordered(self) -> bool {
        self.goes_by_bounds || self.goes_by_rows
    }
}

/// A partition's parent and bound, kept as text so that they outlive the partition.
pub struct Slot {
    pub parent: Oid,
    pub bound: String,
}

impl Slot {
    /// Parses the bound. `None` if the parent has been dropped, or the values are no longer valid for its key.
    pub fn parsed(&self) -> Option<Bound> {
        let owner = relation::owner(self.parent)?;
        let parse = || as_portable_text(|| Bound::parse(self.parent, &self.bound));
        transaction::attempt(|| role::run_as(owner, parse))
            .map_err(|failure| failure.is_about_rows() || failure.raise())
            .ok()
    }

    /// Returns the parent's partitions, except catch-alls such as the default partition.
    pub fn siblings(&self) -> Vec<(Oid, Bound)> {
        const CHILDREN: &str =
            "SELECT inhrelid FROM pg_inherits WHERE inhparent = $1 AND NOT inhdetachpending";
        let children = sql(CHILDREN).bind(self.parent).column::<Oid>().into_iter();
        let siblings = children.filter_map(|table| Some((table, Bound::of(table)?)));
        siblings.filter(|(_, bound)| !bound.is_catch_all()).collect()
    }
}

pub struct Place {
    /// The partition's own slot, then its ancestors' for as long as they are by time too, as with days within months.
    slots: Vec<(Slot, Key)>,
    /// For each slot that goes by rows, the time of the partition's first row.
    first_rows: Vec<Option<Tick>>,
    pub is_default: bool,
    /// Whether this partition has all the rows of its times. False under a key such as a list of tenants.
    pub is_alone: bool,
    /// The partition constraint, in terms of the source's columns.
    constraint: Option<SavedExpr>,
}

impl Place {
    /// Locates `partition`, which may be at any depth under the base's source.
    pub fn of(base: &Rollup, partition: Oid) -> Self {
        let source = base.definition.source();
        let chain = std::iter::once(partition).chain(relation::ancestors(partition));
        let bounds: Vec<Bound> =
            chain.take_while(|&table| table != source).filter_map(Bound::of).collect();
        let slot = |bound: &Bound| {
            (
                Slot { parent: bound.parent(), bound: bound.spelling() },
                Key::of(base, bound.parent()),
            )
        };
        let mut slots: Vec<(Slot, Key)> = bounds.iter().map(slot).collect();
        let is_alone = slots.iter().all(|(_, key)| key.is_ordered());
        slots.truncate(slots.iter().take_while(|(_, key)| key.has_time).count().max(1));
        let constraint = role::run_as(base.source_rows().by_table_owner().reader, || {
            as_portable_text(|| {
                let spelled: String =
                    sql("SELECT pg_get_partition_constraintdef($1)").bind(partition).value()?;
                let text =
                    format!("SELECT FROM {} WHERE {spelled}", relation::qualified_name(source));
                Query::of(&text, None).where_clause().map(SavedExpr::of)
            })
        });
        let first_row = |(_, key): &(Slot, Key)| {
            let rows = key.goes_by_rows.then(|| key.timeline(base).in_partition(partition))?;
            snapshot::with_latest(|snapshot| rows.first(&rows.time_type.range().into(), snapshot))
        };
        Self {
            first_rows: slots.iter().map(first_row).collect(),
            slots,
            is_default: bounds[0].is_default(),
            is_alone,
            constraint,
        }
    }

    pub fn slot(&self) -> &Slot {
        &self.slots[0].0
    }

    /// Whether the partition and its siblings can be put in time order.
    pub fn is_ordered(&self) -> bool {
        !self.is_default && self.slots[0].1.is_ordered()
    }

    pub fn is_by_time(&self) -> bool {
        !self.is_default && self.slots[0].1.has_time
    }

    /// Whether no earlier sibling has rows, ignoring those `leaving`. `None` if its parent has been dropped.
    pub fn is_oldest(&self, base: &Rollup, leaving: &[Oid]) -> Option<bool> {
        let mut is_oldest = self.is_ordered();
        for ((slot, key), first_row) in self.slots.iter().zip(&self.first_rows) {
            let (own, mut siblings) = (slot.parsed()?, slot.siblings());
            siblings.retain(|(table, bound)| !leaving.contains(table) && !bound.overlaps(own));
            let stays = members::is_in(leaving).is_not_true();
            let has_rows = |table: Oid, condition: &Predicate| {
                let from =
                    format!("{} WHERE {stays} AND {condition}", relation::qualified_name(table));
                relation::owner(table).is_some_and(|owner| has_rows(&from, owner))
            };
            let by_bounds = || {
                let mut earlier = siblings.iter().filter(|(_, bound)| bound.precedes(own));
                !earlier.any(|&(table, _)| has_rows(table, &Predicate::always()))
            };
            let by_rows = |first_row: Tick| {
                let rows = key.timeline(base);
                let earlier = RangeSet::from(rows.time_type.range().start..first_row);
                let earlier = rows.time_type.condition(&rows.quoted_column(), &earlier);
                !siblings.iter().any(|&(table, _)| has_rows(table, &earlier))
            };
            is_oldest = is_oldest
                && (key.goes_by_bounds && by_bounds()
                    || key.goes_by_rows && first_row.is_none_or(by_rows));
        }
        Some(is_oldest)
    }

    /// Returns a partition that has taken over some of this one's range.
    pub fn successor(&self) -> Option<Oid> {
        let own = self.slot().parsed()?;
        let mut siblings = self.slot().siblings().into_iter();
        siblings.find(|(_, bound)| bound.overlaps(own)).map(|(table, _)| table)
    }

    /// Whether the source now has rows that satisfy this partition's constraint.
    pub fn has_rows(&self, base: &Rollup) -> bool {
        // Skip a `satisfies_hash_partition` test whose parent table has been dropped.
        let is_testable = |condition: &Expr| match condition.node_kind() {
            NodeKind::FuncExpr { function, arguments }
                if function.to_u32() == pgrx::pg_sys::F_SATISFIES_HASH_PARTITION =>
            {
                let parent = arguments[0].constant().flatten();
                parent.is_some_and(|parent| relation::kind(parent.get()).is_some())
            }
            _ => true,
        };
        let source = base.source_rows().by_table_owner();
        let found = Rows::of_types(&[], Context::current());
        role::run_as(source.reader, || {
            let text = format!("SELECT FROM {} LIMIT 1", relation::qualified_name(source.table));
            let query = Query::of(&text, None);
            let conditions = self.constraint.iter().flat_map(|saved| saved.load().conjuncts());
            query.set_where(&Vec::from_iter(conditions.filter(is_testable)));
            snapshot::with_latest(|snapshot| found.append(query, None, snapshot));
        });
        let has_rows = !found.is_empty();
        found.close();
        has_rows
    }
}
