//! Analyzes a rollup's query into a `Definition`. The query is stored as a real view, and loaded from there.

pub mod bucket;
pub mod check;
pub mod failing;
pub mod forms;
pub mod gaps;
pub mod joins;
pub mod marker;
pub mod merging;
mod recipes;
pub mod removal;
pub mod spelling;
pub mod stability;

pub use recipes::{Obstacle, from_states};

use crate::catalog::{Part, RollupId};
use crate::error;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{FromItem, Query};
use crate::pg::types::Layout;
use crate::pg::{Oid, memory, relation};
use crate::time::{Grid, Length, TimeType};

use merging::Merging;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// A trigger passes each used column as an argument, and a function takes at most 100.
pub const MOST_COPIED_COLUMNS: usize = 96;
/// The used columns of all tables have to fit in one table, which has at most 1,600.
const MOST_JOINED_COLUMNS: usize = 1_500;

pub struct Definition {
    pub grid: Grid,
    pub width: Length,
    /// The bucket's position among the outputs, counting from zero.
    pub bucket_output: usize,
    pub bucket_type: TimeType,
    /// The group keys besides the bucket.
    pub keys: Vec<Key>,
    /// The columns of the source that its bucket, its keys and its conditions use.
    pub grouped_columns: Vec<i16>,
    pub fingerprints: Fingerprints,
    /// The names of the outputs, which never change. A level has its parent's.
    pub names: Vec<String>,
    /// The output that counts the source rows of each group.
    pub row_count_output: usize,
    /// The tables in FROM, in order, and then those in EXISTS conditions.
    pub tables: Vec<Table>,
    /// The functions in FROM, which have no OID. Their columns come last in a joined row.
    pub functions: Vec<Table>,
    source: usize,
    /// `None` for a rollup with no time bucket. Its rows all count as having the `bigint` time 0.
    pub time_column: Option<i16>,
    pub time_type: TimeType,
    /// `None` unless every aggregate has a state.
    pub merging: Option<Merging>,
    /// Whether the watermark can stand inside a bucket, and late rows be merged in.
    pub takes_deltas: bool,
    /// Whether it merges the states of a series, which cannot take a row inside their span.
    pub has_series: bool,
    is_stacked: bool,
    /// For a level, the rollups that it is made from, from its base to its parent.
    pub ancestors: Vec<RollupId>,
    /// Whether it stores the name of a type, a label or a collation that can be renamed.
    pub keeps_names: bool,
}

/// What a query aggregates and what it selects by, as `Expr::fingerprint`s. They tell which of many rollups to try first.
pub struct Fingerprints {
    pub arguments: Vec<u64>,
    pub conditions: Vec<u64>,
}

impl Fingerprints {
    pub fn of(query: Query) -> Self {
        let arguments = |node: Expr| match node.node_kind() {
            NodeKind::Aggref { arguments, filter, .. } => {
                [arguments, Vec::from_iter(filter)].concat()
            }
            _ => Vec::new(),
        };
        let outputs = query
            .targets()
            .into_iter()
            .flat_map(|target| target.expr.nodes_down_to(Expr::is_aggregate));
        Self {
            arguments: outputs.flat_map(arguments).map(Expr::fingerprint).collect(),
            conditions: marker::split(query).1.into_iter().map(Expr::fingerprint).collect(),
        }
    }

    /// How much of this query a rollup lacks, and how many of the rollup's conditions the query does.
    pub fn distance_to(&self, rollup: &Self) -> usize {
        let lacking =
            |wanted: &[u64], given: &[u64]| wanted.iter().filter(|it| !given.contains(it)).count();
        lacking(&self.arguments, &rollup.arguments)
            + 2 * lacking(&rollup.conditions, &self.conditions)
    }
}

pub struct Key {
    pub output: usize,
    pub is_sortable: bool,
    pub is_hashable: bool,
    /// The source column, if the key is a plain column of the source.
    pub source_column: Option<i16>,
    /// Its position in a joined row, if it is a plain column of any table.
    pub joined_column: Option<usize>,
}

pub struct Table {
    pub oid: Oid,
    /// The table's range table index in the query.
    pub index: usize,
    pub is_source: bool,
    /// The columns that the query uses, in order of first use, which survives a restore. The time column is first.
    pub used_columns: Vec<(i16, Layout)>,
    /// Where they start in a *joined row*, which has the used columns of each table in turn.
    pub offset: usize,
}

impl Table {
    /// The positions of its columns in a joined row.
    pub fn joined_columns(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.used_columns.len()
    }

    pub fn column_numbers(&self) -> Vec<i16> {
        self.used_columns.iter().map(|&(number, _)| number).collect()
    }
}

fn joined_column(items: [&[Table]; 2], (index, column): (usize, i16)) -> Option<usize> {
    let table = items.into_iter().flatten().find(|table| table.index == index)?;
    Some(table.offset + table.used_columns.iter().position(|&(number, _)| number == column)?)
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

pub fn is_row_count(expr: Expr) -> bool {
    matches!(expr.node_kind(), NodeKind::Aggref { function, filter: None, .. } if function.to_u32() == pgrx::pg_sys::F_COUNT_)
}

/// Returns the columns of table `index` that `nodes` mention, in order of first use, which survives a restore.
pub fn used_columns(nodes: &[Expr], index: usize) -> Vec<(i16, Layout)> {
    let mut used: Vec<(i16, Layout)> = Vec::new();
    for node in nodes {
        if let NodeKind::Var { table, column } = node.node_kind()
            && table == index
            && used.iter().all(|&(known, _)| known != column)
        {
            used.push((column, Layout::of(node.type_oid())));
        }
    }
    used
}

impl Definition {
    /// Loads and caches a definition. Any writer may call it: it takes no lock and runs none of the query's functions.
    pub fn load(view: Oid) -> Option<Rc<Self>> {
        if let Some(known) = LOADED.with_borrow(|loaded| loaded.get(&view).cloned()) {
            return Some(known);
        }
        let definition = Rc::new(memory::scratch(|| Query::of_view(view).map(Self::of))?);
        LOADED.with_borrow_mut(|loaded| loaded.insert(view, Rc::clone(&definition)));
        Some(definition)
    }

    /// The query must have passed `check::clauses`, and come from `forms`.
    pub fn of(query: Query) -> Self {
        let targets = query.targets();
        let bucket = bucket::find(&targets);
        let exprs = std::iter::once(bucket.time).chain(query.expressions());
        let nodes: Vec<Expr> = exprs.flat_map(Expr::nodes).collect();
        let (source_index, mut width) = (bucket.source_in(query), 0);
        let mut table = |item: &FromItem| {
            let (is_source, used_columns) =
                (item.index == source_index, used_columns(&nodes, item.index));
            width += used_columns.len();
            Table {
                oid: item.relation.unwrap_or(Oid::INVALID),
                index: item.index,
                is_source,
                offset: width - used_columns.len(),
                used_columns,
            }
        };
        let tables: Vec<Table> = query.relations().iter().map(&mut table).collect();
        let functions: Vec<Table> =
            query.from().iter().filter(|item| item.relation.is_none()).map(table).collect();
        let source =
            tables.iter().position(|table| table.is_source).expect("the source is in FROM");
        let is_stacked = relation::kind(tables[source].oid) == Some(relation::Kind::View);
        let keys = targets
            .iter()
            .enumerate()
            .filter(|&(output, target)| target.is_key && output != bucket.output);
        let grouped = targets
            .iter()
            .filter(|it| it.is_key)
            .map(|it| it.expr)
            .chain(query.conditions().into_iter().map(|it| it.expr));
        let grouped = used_columns(&Vec::from_iter(grouped.flat_map(Expr::nodes)), source_index);
        let marked = marker::split(query).0;
        let merging = (marked.iter().find(|&&view| RollupId::of_part(view, Part::Query).is_some()))
            .map(|&view| Merging::of(&targets, relation::column_count(view), bucket.of_column()));
        Self {
            grid: bucket.grid,
            width: bucket.width,
            bucket_output: bucket.output,
            bucket_type: bucket.result_type,
            keys: keys
                .map(|(output, key)| Key {
                    output,
                    is_sortable: key.is_sortable_key,
                    is_hashable: key.is_hashable_key,
                    source_column: key
                        .expr
                        .column()
                        .filter(|&(table, _)| table == source_index)
                        .map(|(_, column)| column),
                    joined_column: key
                        .expr
                        .column()
                        .and_then(|it| joined_column([&tables, &functions], it)),
                })
                .collect(),
            fingerprints: Fingerprints::of(query),
            grouped_columns: grouped.into_iter().map(|(column, _)| column).collect(),
            names: targets.iter().map(|target| target.name.clone().unwrap_or_default()).collect(),
            row_count_output: (targets.iter().position(|target| is_row_count(target.expr)))
                .unwrap_or_else(|| error::internals_altered()),
            time_column: bucket.column.map(|(_, column)| column),
            time_type: bucket.time_type,
            takes_deltas: merging.is_some() && !is_stacked,
            has_series: merging.as_ref().is_some_and(Merging::has_series),
            is_stacked,
            merging,
            ancestors: marked
                .iter()
                .filter_map(|&view| RollupId::of_part(view, Part::Definition))
                .collect(),
            keeps_names: nodes
                .iter()
                .any(|&node| recipes::keeps_names(node) || stability::uses_labels(node)),
            tables,
            functions,
            source,
        }
    }

    /// Whether a row that arrives among expired ones is counted. Otherwise it is ignored.
    pub fn adds_to_history(&self) -> bool {
        self.takes_deltas && !self.has_series
    }

    pub fn source_table(&self) -> &Table {
        &self.tables[self.source]
    }

    pub fn source(&self) -> Oid {
        self.source_table().oid
    }

    pub fn output_count(&self) -> usize {
        self.names.len()
    }

    /// The bucket and the other keys.
    pub fn grouping(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.bucket_output).chain(self.keys.iter().map(|key| key.output))
    }

    /// Returns this rollup's position for an output of `other`, another level of the same base.
    pub fn output_like(&self, other: &Self, output: usize) -> Option<usize> {
        self.names.iter().position(|name| *name == other.names[output])
    }

    pub fn has_time(&self) -> bool {
        self.time_column.is_some()
    }

    /// Whether the query has no GROUP BY, and so gives one row even for no input.
    pub fn is_total(&self) -> bool {
        !self.has_time() && self.keys.is_empty()
    }

    /// Returns the position in a joined row of a column, given as its range table index and its number.
    pub fn joined_column(&self, column: (usize, i16)) -> usize {
        joined_column([&self.tables, &self.functions], column)
            .unwrap_or_else(|| error::internals_altered())
    }

    pub fn joined_layouts(&self) -> Vec<Layout> {
        let items = self.tables.iter().chain(&self.functions);
        items.flat_map(|item| &item.used_columns).map(|&(_, layout)| layout).collect()
    }

    /// How many columns of a joined row are those of tables.
    pub fn width_of_tables(&self) -> usize {
        self.tables.last().map_or(0, |table| table.joined_columns().end)
    }

    /// Whether writers can save late rows for this rollup, instead of invalidating their buckets.
    pub fn buffers_late_rows(&self) -> bool {
        !self.is_stacked
            && self.ancestors.is_empty()
            && self.source_table().used_columns.len() <= MOST_COPIED_COLUMNS
            && self
                .tables
                .iter()
                .chain(&self.functions)
                .all(|item| item.joined_columns().end <= MOST_JOINED_COLUMNS)
    }
}
