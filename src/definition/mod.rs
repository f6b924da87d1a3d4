//! What a rollup's query means. The query is kept as a real view, and read from there.

mod bucket;
pub mod check;
mod stability;

use crate::error::Error;
use crate::pg::expr::Shape;
use crate::pg::query::Query;
use crate::pg::{Oid, memory, routine};
use crate::time::{Grid, Length, TimeType};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub struct Definition {
    pub grid: Grid,
    pub width: Length,
    /// Outputs count from zero.
    pub bucket_output: usize,
    pub bucket_type: TimeType,
    /// The group keys besides the bucket.
    pub keys: Vec<Key>,
    pub output_count: usize,
    /// Everything in FROM, in order.
    pub tables: Vec<Table>,
    source: usize,
    pub time_column: i16,
    pub time_type: TimeType,
    pub is_mergeable: bool,
}

pub struct Key {
    pub output: usize,
    pub is_sortable: bool,
}

pub struct Table {
    pub oid: Oid,
    pub is_source: bool,
    pub used_columns: BTreeSet<i16>,
}

thread_local! {
    static LOADED: RefCell<HashMap<Oid, Rc<Definition>>> = RefCell::default();
}

pub fn forget(view: Option<Oid>) {
    LOADED.with_borrow_mut(|loaded| match view {
        Some(view) => drop(loaded.remove(&view)),
        None => loaded.clear(),
    });
}

impl Definition {
    /// It runs none of the query's functions and takes no lock, so any writer may call it.
    pub fn load(view: Oid) -> Rc<Self> {
        if let Some(known) = LOADED.with_borrow(|loaded| loaded.get(&view).cloned()) {
            return known;
        }
        let query = || Query::of_view(view).unwrap_or_else(|| Error::RollupDropped.raise());
        let definition = Rc::new(memory::scratch(|| Self::of(query())));
        LOADED.with_borrow_mut(|loaded| loaded.insert(view, Rc::clone(&definition)));
        definition
    }

    /// The query must have passed `check::clauses`.
    pub fn of(query: Query) -> Self {
        let (targets, from) = (query.targets(), query.from());
        let bucket = bucket::find(&targets);
        let nodes: Vec<_> = query.expressions().into_iter().flat_map(|expr| expr.nodes()).collect();
        let tables = from.iter().map(|item| Table {
            oid: item.relation.expect("everything in FROM is a relation"),
            is_source: item.index == bucket.table,
            used_columns: nodes
                .iter()
                .filter_map(|node| match node.shape() {
                    Shape::Column { table, column } if table == item.index => Some(column),
                    _ => None,
                })
                .collect(),
        });
        let keys = targets
            .iter()
            .enumerate()
            .filter(|&(output, target)| target.is_key && output != bucket.output);
        Self {
            grid: bucket.grid,
            width: bucket.width,
            bucket_output: bucket.output,
            bucket_type: bucket.result_type,
            keys: keys
                .map(|(output, target)| Key { output, is_sortable: target.is_sortable_key })
                .collect(),
            output_count: targets.len(),
            tables: tables.collect(),
            source: from
                .iter()
                .position(|item| item.index == bucket.table)
                .expect("the time column has a table"),
            time_column: bucket.column,
            time_type: bucket.time_type,
            is_mergeable: nodes.iter().all(|node| match node.shape() {
                Shape::Aggregate { function, is_distinct_or_ordered, .. } => {
                    !is_distinct_or_ordered && has_state(function)
                }
                _ => true,
            }),
        }
    }

    pub fn source(&self) -> Oid {
        self.tables[self.source].oid
    }

    /// The last output counts the source rows of each group.
    pub fn row_count_output(&self) -> usize {
        self.output_count - 1
    }
}

fn has_state(aggregate: Oid) -> bool {
    const BUILTIN: [&str; 18] = [
        "count",
        "sum",
        "min",
        "max",
        "avg",
        "any_value",
        "stddev",
        "stddev_pop",
        "stddev_samp",
        "variance",
        "var_pop",
        "var_samp",
        "bool_and",
        "bool_or",
        "every",
        "bit_and",
        "bit_or",
        "bit_xor",
    ];
    routine::is_ours(aggregate)
        || routine::is_builtin(aggregate) && BUILTIN.contains(&&*routine::name(aggregate))
}
