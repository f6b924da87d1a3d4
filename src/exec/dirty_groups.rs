//! Collects the groups that have to be computed again, as a superset that SQL can select through an index.

use crate::analyze::Key;
use crate::analyze::spelling::has_plain_text;
use crate::catalog::Part;
use crate::pg::datum::Row;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role, text, types};
use crate::rollup::Rollup;
use crate::storage::is_any_of;
use crate::time::TimeType;
use std::collections::BTreeSet;
use strata_core::{Dirty, DirtyGroups, KeyTest, MOST_UNINDEXED_RANGES, RANGES_PER_QUERY};
use strata_time::{NO_TIME, RangeSet};

/// A key whose values take more text than this no longer narrows the set.
const MOST_BYTES: usize = 1 << 20;

struct Values<'a> {
    key: &'a Key,
    column: usize,
    type_oid: Oid,
    texts: BTreeSet<Option<String>>,
    bytes: usize,
}

/// Notes the buckets of some rows, and the values of each of their keys. Use it under `as_portable_text`.
pub struct GroupCollector<'a> {
    base: &'a Rollup,
    time_column: Option<(usize, TimeType)>,
    buckets: RangeSet,
    keys: Vec<Values<'a>>,
}

impl<'a> GroupCollector<'a> {
    /// For rows whose columns are the outputs of the base.
    pub fn of_outputs(base: &'a Rollup) -> Self {
        Self::new(base, (base.definition.bucket_output, base.definition.bucket_type), |key| {
            Some(key.output)
        })
    }

    /// For joined rows. They tell only the keys that are plain columns, but no expression has to run on them.
    pub fn of_joined_rows(base: &'a Rollup) -> Self {
        Self::new(base, (base.definition.source_table().offset, base.definition.time_type), |key| {
            key.joined_column
        })
    }

    fn new(
        base: &'a Rollup,
        time_column: (usize, TimeType),
        column_of: impl Fn(&Key) -> Option<usize>,
    ) -> Self {
        let (definition, layouts) = (&base.definition, base.definition.joined_layouts());
        let values = |key: &'a Key| {
            let type_oid = types::base_type(relation::column_type(
                base.id.oid(Part::Definition),
                key.output as i16 + 1,
            ));
            let is_plain = key
                .joined_column
                .is_none_or(|at| has_plain_text(types::base_type(layouts[at].type_oid())));
            let column = column_of(key).filter(|_| is_plain && has_plain_text(type_oid))?;
            Some(Values { key, column, type_oid, texts: BTreeSet::new(), bytes: 0 })
        };
        Self {
            base,
            time_column: definition.has_time().then_some(time_column),
            buckets: RangeSet::default(),
            keys: definition.keys.iter().filter_map(values).collect(),
        }
    }

    pub fn add(&mut self, row: &Row) {
        let tick = self
            .time_column
            .map_or(NO_TIME.start, |(at, time_type)| time_type.tick_or_null(row.word(at)));
        if !self.buckets.contains(tick) {
            self.buckets.insert(self.base.definition.grid.cover(tick..tick + 1));
        }
        self.keys.retain_mut(|values| {
            let text = row.field(values.column).map(|field| field.print());
            let bytes = text.as_ref().map_or(0, String::len) + 1;
            values.bytes += if values.texts.insert(text) { bytes } else { 0 };
            values.bytes <= MOST_BYTES
        });
    }

    pub fn finish(self) -> Dirty {
        let Some(time) = self.time_by_keys() else { return self.buckets.into() };
        let names = &self.base.definition.names;
        let test = |values: Values<'_>| KeyTest {
            key: names[values.key.output].clone(),
            type_name: types::spelling(values.type_oid),
            values: values.texts,
        };
        let set = Vec::from_iter(self.keys.into_iter().map(test));
        Dirty { whole: RangeSet::default(), groups: DirtyGroups { time, set: set.into() } }
    }

    /// Returns the times at which to read these keys, in one query. `None` if reading the whole buckets is cheaper.
    fn time_by_keys(&self) -> Option<RangeSet> {
        let (hull, source) =
            (self.buckets.hull().filter(|_| !self.keys.is_empty())?, self.base.source_rows());
        let mut time = self.buckets.clone();
        time.coarsen(if source.is_searchable() { RANGES_PER_QUERY } else { MOST_UNINDEXED_RANGES });
        if time == self.buckets || !source.is_searchable() {
            return Some(time);
        }
        let condition = |values: &Values<'_>| {
            let column =
                values.key.source_column.filter(|&it| relation::has_index_on(source.table, it))?;
            let name = text::quote(&relation::column_name(source.table, column));
            let is_wanted = is_any_of(&name, &values.texts, &types::spelling(values.type_oid));
            let text =
                format!("SELECT FROM {} WHERE {is_wanted}", relation::qualified_name(source.table));
            role::run_as(source.reader, || Query::of(&text, None).where_clause())
        };
        let by_keys =
            source.estimate(&time, &Vec::from_iter(self.keys.iter().filter_map(condition)));
        let share = self.buckets.length() as f64 / (hull.end - hull.start) as f64;
        (by_keys < source.estimate(&hull.into(), &[]) * share).then_some(time)
    }
}
