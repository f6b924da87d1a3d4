//! Finds the rollups that may answer a site. This is all that routing costs a query on a table with no rollup.

use super::site::{Site, SiteKind};
use crate::aggregates::Aggregate;
use crate::analyze::Definition;
use crate::catalog::{self, Part, RollupId, rollups};
use crate::pg::expr::NodeKind;
use crate::pg::query::Query;
use crate::pg::{Oid, lock, relation, routine};
use crate::rollup::Rollup;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub type Bases = Rc<[(RollupId, Rc<Definition>)]>;

/// The bases that read a relation, as its source or not. Their definitions are loaded only for a query that is worth that.
struct Readers {
    ids: Vec<RollupId>,
    bases: OnceCell<Bases>,
}

thread_local! {
    static READERS: RefCell<HashMap<Oid, Rc<Readers>>> = RefCell::default();
    static CHANGES: Cell<u64> = const { Cell::new(0) };
}

/// A change to any relation may be that of a rollup on another.
pub fn forget() {
    CHANGES.set(CHANGES.get() + 1);
    READERS.with_borrow_mut(HashMap::clear);
}

fn readers(relation: Oid) -> Rc<Readers> {
    READERS.with_borrow(|known| known.get(&relation).cloned()).unwrap_or_else(|| {
        let changes = CHANGES.get();
        let readers = Rc::new(Readers { ids: find_readers(relation), bases: OnceCell::new() });
        if changes == CHANGES.get() {
            READERS.with_borrow_mut(|known| known.insert(relation, Rc::clone(&readers)));
        }
        readers
    })
}

fn find_readers(relation: Oid) -> Vec<RollupId> {
    let mut ids = match relation::kind(relation) {
        Some(relation::Kind::View) if reads_our_relations(relation) && catalog::is_installed() => {
            rollups::bases_on(relation)
        }
        Some(relation::Kind::Table | relation::Kind::Partitioned) => {
            let names = relation::trigger_names(relation).into_iter();
            let ours =
                names.filter(|name| name.starts_with("strata_") && name.contains("_insert_"));
            ours.filter_map(|name| RollupId::in_name(&name)).collect()
        }
        _ => Vec::new(),
    };
    ids.dedup();
    if ids.is_empty() || catalog::is_installed() { ids } else { Vec::new() }
}

/// A query on any other view must not read our catalog, for which it might have to wait.
fn reads_our_relations(view: Oid) -> bool {
    !routine::is_builtin(view) && Query::of_view(view).is_some_and(Query::reads_internal)
}

/// Returns the bases whose source is a table or a rollup's view, those with fewer keys and wider buckets first.
pub fn bases_of(source: Oid) -> Bases {
    let readers = readers(source);
    let load = || {
        let found = readers
            .ids
            .iter()
            .filter_map(|&id| Rollup::find(id))
            .filter(|base| base.definition.source() == source);
        let mut bases = Vec::from_iter(found.map(|base| (base.id, base.definition)));
        bases.sort_by_key(|(id, definition)| (coarseness(definition), id.number()));
        bases.into()
    };
    Rc::clone(readers.bases.get_or_init(load))
}

/// Sorts a rollup that is likely to have fewer rows first.
fn coarseness(definition: &Definition) -> (usize, i128) {
    (
        definition.keys.len(),
        if definition.has_time() { -definition.width.ticks() } else { i128::MIN },
    )
}

/// It also holds for a table that rollups only join.
pub fn is_source(relation: Oid) -> bool {
    !readers(relation).ids.is_empty()
}

/// Returns a base and its levels, each before those that it is made from.
pub fn levels_of(base: RollupId) -> Vec<Rollup> {
    let mut levels =
        Vec::from_iter(rollups::members(base).into_iter().rev().filter_map(Rollup::find));
    levels.sort_by_key(|level| coarseness(&level.definition));
    levels
}

/// Locks a rollup and its finer levels, or returns `None` rather than wait for DDL, as the table can answer instead.
pub fn locked(id: RollupId) -> Option<Rollup> {
    let is_locked = |id: RollupId, part| {
        id.find(part).is_some_and(|table| {
            lock::try_relation(table, lock::Mode::AccessShare) && id.find(part) == Some(table)
        })
    };
    let are_locked = |id: RollupId| is_locked(id, Part::Live) && is_locked(id, Part::Storage);
    let rollup = are_locked(id).then(|| Rollup::find(id))??;
    let base = rollup.base_id();
    let is_whole = rollup.definition.ancestors.iter().all(|&finer| are_locked(finer));
    (is_whole && (base.find(Part::Late).is_none() || is_locked(base, Part::Late))).then_some(rollup)
}

/// The columns of its source that a site uses. They rule most rollups out at a glance.
#[derive(Default)]
pub struct UsedColumns {
    grouped: BTreeSet<i16>,
    aggregated: BTreeSet<i16>,
}

impl UsedColumns {
    pub fn of(site: &Site, index: usize) -> Self {
        let mut used = Self::default();
        let targets =
            site.query.targets().into_iter().map(|target| target.expr).chain(site.query.having());
        let of_rows = site.query.conditions().into_iter().map(|it| (it.expr, false));
        for (expr, is_picked) in
            targets.map(|it| (it, site.kind == SiteKind::FirstRow)).chain(of_rows)
        {
            for node in expr.nodes_down_to(|node| node.is_aggregate()) {
                let own = |(table, column): (usize, i16)| (table == index).then_some(column);
                match node.node_kind() {
                    NodeKind::Var { table, column } if !node.is_outer() => {
                        if is_picked { &mut used.aggregated } else { &mut used.grouped }
                            .extend(own((table, column)))
                    }
                    // The count of a column that is never NULL is that of the rows.
                    NodeKind::Aggref { .. }
                        if !Aggregate::called_by(node).is_some_and(|it| it.is_builtin("count")) =>
                    {
                        let columns = node
                            .nodes()
                            .into_iter()
                            .filter(|it| !it.is_outer() && it.children().is_empty());
                        used.aggregated.extend(columns.filter_map(|it| own(it.column()?)));
                    }
                    _ => {}
                }
            }
        }
        used
    }

    pub fn may_be_in(&self, definition: &Definition) -> bool {
        let stored = &definition.source_table().used_columns;
        self.grouped.iter().all(|column| definition.grouped_columns.contains(column))
            && self.aggregated.iter().all(|&column| stored.iter().any(|&(it, _)| it == column))
    }
}
