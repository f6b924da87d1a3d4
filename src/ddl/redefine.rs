//! Giving a base and its levels a new query, while keeping their stored rows.
//!
//! An output keeps its name in the definition for as long as its expression stays the same. That name matches each new
//! output to its stored column.

use super::create::{all_names, say_why_not_mergeable, store_views};
use super::rebuilding::Rebuilding;
use super::relayout::{Heir, Layout};
use super::state_view::{self, StateColumn};
use super::{carrying, first_last, level, renaming, replace, tables};
use crate::analyze::forms::{self, Coarsening};
use crate::analyze::{Definition, bucket, check, stability};
use crate::capture::{self, txn_changes};
use crate::catalog::log::{self, DdlKind};

use crate::catalog::{Part, fault, inner, rollups};
use crate::code::claims;
use crate::error::{self, Error};
use crate::history::{self, verdict};
use crate::own_ddl::ddl;
use crate::pg::edit::Output;
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role, snapshot};
use crate::rollup::{self, Rollup};
use crate::storage::{self, groups, guards, parts, views};
use crate::{columnstore, scan};
use strata_core::sql::{Ident, list};
use strata_time::{EVERYTHING, NULL, RangeSet};

#[derive(Clone, Copy)]
pub enum Revision<'a> {
    /// Adds a column after the view's other columns.
    Add {
        name: &'a str,
    },
    Drop {
        output: usize,
    },
    /// Keeps the query, and converts its `first` and `last` states from version 0.1.0.
    Convert,
    /// Keeps the columns, and computes them anew by a query that may read other tables. It must pass `can_replace`.
    Replace,
    /// Takes any query with the same buckets, whose first outputs are the `columns`, and carries the history over.
    Carry {
        columns: &'a [String],
    },
}

/// A base or a level, as it was before the change.
struct Member {
    layout: Layout,
    view: Oid,
    columns: Vec<String>,
    bucket: Expr,
    /// Each state view, with its columns under their current names.
    state_views: Vec<(Oid, Vec<StateColumn>)>,
}

impl Member {
    fn of(rollup: Rollup) -> Self {
        let view = rollup.entry().view;
        let with_columns = |state_view: Oid| {
            let mut columns = state_view::columns(&rollup, view);
            columns
                .iter_mut()
                .zip(views::column_names(state_view))
                .for_each(|(column, name)| column.name = name);
            (state_view, columns)
        };
        let others =
            views::readers(rollup.id.oid(Part::Live)).into_iter().filter(|&reader| reader != view);
        Self {
            view,
            columns: views::column_names(view),
            bucket: rollup.query(Part::Definition).targets()[rollup.definition.bucket_output].expr,
            state_views: others
                .filter(|_| rollup.definition.merging.is_some())
                .map(with_columns)
                .collect(),
            layout: Layout::of(rollup),
        }
    }

    fn rollup(&self) -> &Rollup {
        &self.layout.rollup
    }

    fn has_key(&self, name: &str) -> bool {
        let definition = &self.rollup().definition;
        definition.keys.iter().any(|key| definition.names[key.output] == name)
    }
}

/// Whether a query has the buckets, keys and column types that the base's storage and levels are made for.
pub fn can_replace(base: &Rollup, query: Query) -> bool {
    let (old, new) = (base.query(base.query_part()).targets(), forms::completed(query).0);
    let (definition, targets, shown) =
        (Definition::of(new), new.targets(), relation::column_count(base.entry().view));
    let (old_bucket, bucket) = (bucket::find(&old), bucket::find(&targets));
    let is_stacked =
        [&definition, &*base.definition].iter().any(|it| Rollup::of_view(it.source()).is_some());
    old.iter()
        .zip(&targets)
        .take(shown)
        .all(|(old, new)| old.is_key == new.is_key && old.expr.has_type_of(new.expr))
        && old_bucket.output.min(shown) == bucket.output.min(shown)
        && old_bucket.of_column().same_as(bucket.of_column())
        && definition.has_time() == base.definition.has_time()
        && (!is_stacked || definition.source() == base.definition.source())
}

/// Takes the refresh locks of the rollups above a base. Returns the relations that their readers and its own lock, in that order.
pub(super) fn lock_refreshes(base: &Rollup) -> Vec<Oid> {
    let mut above = base.all_above();
    above.sort_by_key(|above| above.number());
    above.iter().for_each(|&above| storage::lock(above).acquire(Mode::AccessExclusive));
    let bases = above.iter().rev().filter_map(|&above| Rollup::find(above)).chain([base.clone()]);
    let members = bases.flat_map(|base| base.and_levels(None).into_iter().rev());
    members
        .flat_map(|it| [it.entry().view, it.id.oid(Part::Live), it.id.oid(Part::Storage)])
        .collect()
}

/// The caller holds the base's refresh lock. `written` is the view of the query that `query` stands for.
pub fn redefine(base: &Rollup, query: Query, revision: Revision<'_>, written: Option<Oid>) {
    verdict::make_final(base);
    let above = base.all_above();
    lock::trees_without_queueing(&lock_refreshes(base), Mode::AccessExclusive);
    let members: Vec<Member> = base.and_levels(None).into_iter().map(Member::of).collect();
    let dropped_key = match revision {
        Revision::Drop { output } => {
            Some(&*base.definition.names[output]).filter(|name| members[0].has_key(name))
        }
        _ => None,
    };
    let queries = role::run_as(base.owner, || Queries::of(&members, query, revision));
    if dropped_key.is_some() && base.definition.merging.is_none() && base.entry().horizon.is_some()
    {
        Error::unsupported(
            "a key cannot be dropped from history that is not mergeable",
            "Create a new rollup without it.",
        )
        .raise();
    }
    txn_changes::log_early(base.id);
    snapshot::with_next(|snapshot| {
        storage::claim(base, snapshot);
        for member in
            members.iter().filter(|member| dropped_key.is_some_and(|name| member.has_key(name)))
        {
            columnstore::thaw(member.rollup(), &RangeSet::everything(), &[], snapshot);
        }
    });

    let is_carried = matches!(revision, Revision::Carry { .. });
    let is_replaced = is_carried || matches!(revision, Revision::Replace);
    if is_replaced && base.entry().horizon.is_none() {
        start_over(base);
    }
    let rebuildings = Vec::from_iter(
        members.iter().filter(|_| is_carried).map(|it| Rebuilding::start(it.rollup())),
    );
    // A stacked rollup follows new types by taking its own query again, which is printed while its names still hold.
    let stacked =
        base.above().into_iter().filter(|_| is_carried).filter_map(|(id, _)| Rollup::find(id));
    let stacked = stacked.filter(|it| inner::outer_view(it.entry().view).is_none());
    let stacked = Vec::from_iter(stacked.map(|it| (replace::own_definition(&it), it)));
    let left = Vec::from_iter(stacked.iter().flat_map(|(_, it)| replace::query_views(it)));
    let mut replaced = Vec::new();
    let mut set_aside = |rollup: &Rollup, part: Part| {
        rollup.id.find(part).inspect(|&old| {
            views::set_aside(old);
            replaced.push(old);
        })
    };
    let in_triggers: Vec<Oid> = [Part::Definition, Part::Query]
        .into_iter()
        .filter_map(|part| set_aside(base, part))
        .collect();
    for member in &members {
        for part in [Part::Definition, Part::Query, Part::Live] {
            set_aside(member.rollup(), part);
        }
    }
    role::run_as(base.owner, || {
        store_views(
            (base.id, base.owner),
            queries.plain,
            queries.with_states,
            &queries.names,
            written,
        )
    });
    for member in &members {
        if member.rollup().is_level() {
            store_level(member, &members);
        }
        let new = Rollup::get(member.rollup().id);
        if is_carried {
            Rebuilding::create_tables(&new)
        } else {
            member.layout.add_columns(&new)
        }
        replace_views((member, &members[0]), &new, revision, &mut replaced, &left);
    }
    for (text, above) in stacked.iter().filter(|(_, it)| replaced.contains(&it.definition.source()))
    {
        replace::renew(above, text, &[]);
    }
    replaced.retain(|old| !in_triggers.contains(old));
    drop_all(&replaced);

    let new = Rollup::get(base.id);
    if matches!(revision, Revision::Add { .. }) {
        claims::extend_path(&new);
    }
    claims::claim(&new);
    for (at, member) in members.iter().enumerate() {
        let new = Rollup::get(member.rollup().id);
        match rebuildings.get(at) {
            Some(rebuilding) => rebuilding.copy(
                &new,
                &Vec::from_iter(queries.heirs.iter().map(|it| (it.name.clone(), it.from.clone()))),
            ),
            None => member.layout.finish(&new, &queries.heirs),
        }
        renaming::follow_view(&new, new.entry().view);
        rebuildings.get(at).into_iter().for_each(|it| it.finish(&new));
        log::log_ddl(new.id, DdlKind::Moved, &RangeSet::everything());
    }
    let starts_over = base.definition.merging.is_some() != new.definition.merging.is_some()
        || dropped_key.is_some() && new.definition.merging.is_none();
    if starts_over {
        start_over(&new);
    }
    if starts_over || is_replaced || dropped_key.is_some() {
        above.iter().for_each(|&above| log::invalidate(above, &RangeSet::everything()));
    }
    // This comes last, as it blocks writers until commit.
    if is_replaced {
        new.tables().into_iter().for_each(|table| rollup::require_local(table, "this rollup"));
        rollups::set_tables(new.id, new.definition.source(), new.tables());
        history::require_one_time_column(&new);
        let tables = |it: &Rollup| {
            Vec::from_iter(it.definition.tables.iter().map(|table| (table.oid, table.is_source)))
        };
        if !is_carried
            || tables(&new) != tables(base)
            || new.definition.time_column != base.definition.time_column
            || new.definition.time_type != base.definition.time_type
        {
            capture::move_to_other_tables(&new);
        }
    }
    capture::rebuild(base, &new);
    if starts_over || !matches!(revision, Revision::Drop { .. }) {
        txn_changes::changed(new.id, EVERYTHING);
    }
    drop_all(&in_triggers);
    guards::follow(&new);
    new.and_levels(None).iter().for_each(|member| parts::hand_over_parts(member, member.owner));
}

/// The base's new queries, and the names of their outputs.
struct Queries {
    plain: Query,
    with_states: Option<Query>,
    names: Vec<String>,
    heirs: Vec<Heir>,
}

impl Queries {
    fn of(members: &[Member], query: Query, revision: Revision<'_>) -> Self {
        let (base, view) = (members[0].rollup(), members[0].view);
        // A conversion keeps the query, so skip the checks: they could fail on a right that the owner has since lost.
        let is_new = !matches!(revision, Revision::Convert);
        check::clauses(query);
        let (plain, _) = forms::completed(query);
        if is_new {
            stability::require_immutable(plain, rollups::trusts_aggregates(base.id));
        }
        let definition = Definition::of(plain);
        let has_same_time = definition.time_column == base.definition.time_column
            && definition.bucket_type == base.definition.bucket_type;
        if !has_same_time && !matches!(revision, Revision::Replace | Revision::Carry { .. }) {
            Error::unsupported(
                "a rollup cannot gain or lose its time bucket",
                "Add a level, or a rollup on this one.",
            )
            .raise();
        }
        if is_new {
            tables::check(plain, &definition);
        }
        let (was_mergeable, has_history) =
            (base.definition.merging.is_some(), base.entry().horizon.is_some());
        let with_states = match forms::with_states(plain) {
            Ok(with_states) => Some(with_states).filter(|_| was_mergeable || !has_history),
            Err(_) if !was_mergeable => None,
            Err(obstacle)
                if has_history || members.len() > 1 || !members[0].state_views.is_empty() =>
            {
                Error::unsupported(
                    format!(
                        "{} has no state, which the history, levels or state views of \"{}\" need",
                        obstacle.what,
                        relation::name(view)
                    ),
                    obstacle.instead,
                )
                .raise()
            }
            Err(obstacle) => {
                say_why_not_mergeable(&relation::name(view), obstacle);
                None
            }
        };
        let stored = with_states.unwrap_or(plain);
        if let Revision::Carry { columns } = revision {
            let predecessors = carrying::predecessors(base, plain, stored);
            let names = carried_names(&members[0], stored, columns, &predecessors);
            let heir = |(name, from): (&String, &Option<usize>)| {
                Some(Heir { name: name.clone(), from: base.definition.names[(*from)?].clone() })
            };
            let heirs = names.iter().zip(&predecessors).filter_map(heir).collect();
            return Self { plain, with_states, names, heirs };
        }
        let before = forms::outputs(forms::reparsed(base.query(Part::Definition)));
        let names = inherited_names(&members[0], &before, stored, revision);
        let heir = |(output, name): (Output, &String)| {
            let from =
                base.definition.names[first_last::predecessor(output.expr, &before)?].clone();
            Some(Heir { name: name.clone(), from })
        };
        let outputs = forms::outputs(stored).into_iter().zip(&names);
        let heirs = outputs.filter(|_| !is_new).filter_map(heir).collect();
        Self { plain, with_states, names, heirs }
    }
}

/// Names the new query's outputs. The view's columns keep their names by position, and the others by expression.
fn inherited_names(
    old: &Member,
    before: &[Output],
    query: Query,
    revision: Revision<'_>,
) -> Vec<String> {
    let old_names = &old.rollup().definition.names;
    let in_place = match (revision, &old.rollup().definition.merging) {
        // The HAVING output's expression changes with the states, so match it by position to keep its stored values.
        (Revision::Convert, Some(merging)) => {
            merging.shown_output().map_or(merging.query_outputs, |output| output + 1)
        }
        _ => old.columns.len(),
    };
    let (mut shown, mut others): (Vec<usize>, Vec<usize>) =
        (0..before.len()).partition(|&output| output < in_place);
    if let Revision::Drop { output } = revision {
        others.push(shown.remove(output));
    }
    let mut names: Vec<String> = shown.iter().map(|&output| old_names[output].clone()).collect();
    let defaults = all_names(query, &names);
    let buckets = (old.rollup().definition.bucket_output, bucket::find(&query.targets()).output);
    for ((output, default), at) in
        forms::outputs(query).into_iter().zip(defaults).zip(0..).skip(names.len())
    {
        let same = others.iter().position(|&old| match old == buckets.0 || at == buckets.1 {
            true => (old, at) == buckets,
            false => before[old].is_key == output.is_key && before[old].expr.same_as(output.expr),
        });
        let is_free = |name: &String| !names.contains(name) && !old_names.contains(name);
        let fresh = || {
            std::iter::successors(Some(default), |taken| Some(format!("{taken}_"))).find(is_free)
        };
        let name = same.map(|at| old_names[others.remove(at)].clone()).or_else(fresh);
        names.extend(name);
    }
    names
}

/// Names the outputs of a query that the history is carried to. A key keeps the name of its predecessor, by which levels
/// have it, and another column that of the old one which the view showed under the same name.
fn carried_names(
    old: &Member,
    query: Query,
    columns: &[String],
    predecessors: &[Option<usize>],
) -> Vec<String> {
    let (definition, mut names) = (&old.rollup().definition, Vec::<String>::new());
    for (at, (output, default)) in
        forms::outputs(query).into_iter().zip(all_names(query, columns)).enumerate()
    {
        let namesake = || {
            old.columns
                .iter()
                .position(|name| Some(name) == columns.get(at))
                .filter(|&it| definition.grouping().all(|key| key != it))
        };
        let kept = if output.is_key { predecessors[at] } else { namesake() }
            .map(|it| definition.names[it].clone());
        let is_free = |name: &String| !names.contains(name) && !definition.names.contains(name);
        let fresh = || {
            std::iter::successors(
                Some(format!("strata_{at}_{}", &default[..default.floor_char_boundary(30)])),
                |taken| Some(format!("{taken}_")),
            )
            .find(is_free)
        };
        names.extend(kept.filter(|name| !names.contains(name)).or_else(fresh));
    }
    names
}

/// Stores a level's new queries. A level that had all of its parent's keys also gets a newly added key.
fn store_level(level: &Member, members: &[Member]) {
    let parent = level.rollup().parent().expect("a level has a parent");
    let old_parent = members
        .iter()
        .find(|member| member.rollup().id == parent.id)
        .expect("its parent is a member");
    let had_all = level.rollup().definition.keys.len() == old_parent.rollup().definition.keys.len();
    let outputs = parent.definition.keys.iter().map(|key| key.output);
    let keys: Vec<usize> = outputs
        .filter(|&output| had_all || level.has_key(&parent.definition.names[output]))
        .collect();
    // A new query may number its tables in another way.
    let finer = parent.query(Part::Definition).targets()[parent.definition.bucket_output].expr;
    let time = finer.nodes().into_iter().rfind(|node| node.column().is_some()).unwrap_or(finer);
    let coarsening = Coarsening {
        bucket_output: parent.definition.bucket_output,
        bucket: level.bucket.with_columns(|_| time.copy()),
        keys: &keys,
    };
    let view = parent.entry().view;
    role::run_as(parent.owner, || level::store(level.rollup().id, &parent, view, &coarsening));
}

/// The views in `left` are not pointed at a new view.
fn replace_views(
    (old, old_base): (&Member, &Member),
    new: &Rollup,
    revision: Revision<'_>,
    replaced: &mut Vec<Oid>,
    left: &[Oid],
) {
    let base = new.base();
    let shown_in_base = &base.definition.names[..match revision {
        _ if new.is_level() => relation::column_count(base.entry().view),
        Revision::Carry { columns } => columns.len(),
        Revision::Add { .. } => old.columns.len() + 1,
        Revision::Drop { .. } => old.columns.len() - 1,
        Revision::Convert | Revision::Replace => old.columns.len(),
    }];
    let was = |output: usize| {
        old.rollup()
            .definition
            .output_like(&new.definition, output)
            .filter(|&was| was < old.columns.len())
    };
    let name = |output: usize| match (was(output), revision) {
        (was, Revision::Carry { columns }) => {
            // A level keeps a name that it did not have from its base.
            let in_base = |was| {
                old_base
                    .rollup()
                    .definition
                    .output_like(&old.rollup().definition, was)
                    .and_then(|it| old_base.columns.get(it))
            };
            let own = was
                .map(|was| (&old.columns[was], in_base(was)))
                .filter(|(own, of_base)| Some(*own) != *of_base);
            let given =
                || base.definition.output_like(&new.definition, output).map(|it| &columns[it]);
            own.map(|it| it.0).or_else(given).unwrap_or_else(|| error::internals_altered()).clone()
        }
        (Some(was), _) => old.columns[was].clone(),
        (None, Revision::Add { name }) => name.to_owned(),
        (None, _) => error::internals_altered(),
    };
    let shown = new.definition.names.iter().take_while(|name| shown_in_base.contains(name)).count();
    let columns: Vec<String> = (0..shown).map(name).collect();
    if columns.is_empty() {
        let construct = format!("the level \"{}\" would have no columns", relation::name(old.view));
        Error::unsupported(construct, "Drop it first.").raise();
    }
    let state_views: Vec<Oid> = old.state_views.iter().map(|&(view, _)| view).collect();
    let view = views::replace(
        old.view,
        &columns,
        &scan::view_query(new, &Ident::outputs(shown)),
        replaced,
        &[&state_views, left].concat(),
    );

    for (state_view, old_columns) in &old.state_views {
        let mut columns = state_view::columns(new, view);
        state_view::take_over(*state_view, old_columns, &mut columns, was);
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        views::replace(*state_view, &names, &state_view::query(new, view, &columns), replaced, &[]);
    }
}

fn drop_all(relations: &[Oid]) {
    let (views, tables): (Vec<Oid>, Vec<Oid>) =
        relations.iter().partition(|&&old| relation::kind(old) == Some(relation::Kind::View));
    for (keyword, relations) in [("VIEW", views), ("FOREIGN TABLE", tables)]
        .into_iter()
        .filter(|(_, relations)| !relations.is_empty())
    {
        ddl(&format!(
            "DROP {keyword} {}",
            list(relations.into_iter().map(relation::qualified_name))
        ));
    }
}

/// Discards all stored rows and resets the watermark. The base must have no history.
pub(super) fn start_over(base: &Rollup) {
    snapshot::with_next(|snapshot| {
        rollups::set_watermark(base.id, None, snapshot);
        for member in base.and_levels(Some(snapshot)) {
            columnstore::discard_before(&member, NULL, snapshot);
            groups::clear(&member, &RangeSet::everything(), snapshot);
            for kind in [fault::Kind::Row, fault::Kind::Value] {
                fault::clear(member.id, kind, &RangeSet::everything(), snapshot);
            }
        }
    });
}
