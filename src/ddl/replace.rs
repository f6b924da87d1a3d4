//! `strata.replace_rollup`, and ALTER COLUMN TYPE on a table that rollups read, which gives each its own query again.

use super::outer::{self, Maker};
use super::redefine::{Revision, lock_refreshes, redefine};
use super::{carrying, create, remove};
use crate::analyze::{Definition, check, forms, gaps};
use crate::catalog::{self, Part, clocks, inner, jobs, recipe, rollups};
use crate::code::claims;
use crate::decompose::{Shape, decompose};
use crate::error::{self, Error};
use crate::pg::edit::as_portable_text;
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::modifier::Declared;
use crate::pg::query::Query;
use crate::pg::retyping::Retyping;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, snapshot, types};
use crate::refresh::{Window, command};
use crate::rollup::Rollup;
use crate::storage::{self, views};
use crate::{history, settings};
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use strata_core::sql::Predicate;
use strata_time::{FIRST, RangeSet};

/// Returns a rollup's query, as text that `replace` takes, with the names that `view` has now.
pub fn definition(view: Oid, written: Option<Oid>, rollup: Option<&Rollup>) -> Option<String> {
    let query = match written {
        Some(written) => Query::of_view(written)?,
        None => rollup.map(|it| it.query(it.query_part()))?,
    };
    let is_no_time = |key: Expr| {
        written.is_none()
            && rollup.is_some_and(|it| {
                !it.definition.has_time()
                    && key.same_as(query.targets()[it.definition.bucket_output].expr)
            })
    };
    for (output, target) in query.targets().into_iter().enumerate().filter(|_| written.is_none()) {
        query.set_output(output, gaps::unwrap(target.expr).0);
    }
    query.name_outputs(&views::column_names(view), is_no_time);
    Some(role::with_fixed_path(|| as_portable_text(|| query.text())))
}

pub(super) fn own_definition(base: &Rollup) -> String {
    definition(base.entry().view, base.written_query(), Some(base))
        .unwrap_or_else(|| error::internals_altered())
}

/// Gives a base the query that its owner has written.
pub fn replace(named: &Rollup, query: Query) {
    if named.is_level() {
        let hint = format!(
            "Replace {}, and its levels follow.",
            relation::qualified_name(named.base().entry().view)
        );
        Error::unsupported("a level has the query of its base", hint).raise();
    }
    lock::retry_on_lock_timeout(&named.tables(), || {
        storage::lock(named.id).acquire(Mode::AccessExclusive);
        let base = Rollup::get(named.id);
        base.require_ready();
        carry(&base, query.copy(), &[]);
        claims::extend_path(&Rollup::get(base.id));
        claims::claim(&Rollup::get(base.id));
    });
    fill(&Rollup::get(named.id));
}

/// As `replace`, with the query that the base had before DDL changed the types under it.
pub(super) fn renew(base: &Rollup, text: &str, rewritten: &[(Oid, i16)]) {
    carry(base, role::run_as(base.owner, || as_portable_text(|| Query::of(text, None))), rewritten);
}

fn carry(base: &Rollup, query: Query, rewritten: &[(Oid, i16)]) {
    let refuse = |reason: &str| -> ! {
        Error::unsupported(
            format!("rollup \"{}\" cannot take this query, because {reason}", base.view_name()),
            "Create a new rollup.",
        )
        .raise()
    };
    let (columns, maker) = (
        create::column_names(query, &[]),
        Maker::new(rollups::trusts_aggregates(base.id), Vec::new()),
    );
    let (kept, written) = match role::run_as(base.owner, || decompose(query, &maker, false)) {
        Shape::AsWritten => (query, None),
        Shape::Rewritten(kept) => (kept, Some(outer::store_written(query, &columns, base.owner))),
        Shape::Outer(_) => refuse("it would have to be read from inner rollups"),
    };
    let (old_source, completed) = (
        base.definition.source(),
        role::run_as(base.owner, || {
            check::depth(kept.depth());
            check::clauses(kept);
            forms::completed(kept).0
        }),
    );
    let definition = Definition::of(completed);
    let is_stacked = |source: Oid| relation::kind(source) == Some(relation::Kind::View);
    if (is_stacked(old_source) || is_stacked(definition.source()))
        && catalog::successor(old_source) != Some(definition.source())
    {
        refuse("it would stand on another rollup");
    }
    let wrapped =
        role::run_as(base.owner, || carrying::with_gaps(base, completed, columns.len(), rewritten));
    if wrapped.is_some() && written.is_some() {
        refuse("its history lacks a column, and it would not keep the query as it was written");
    }
    let is_swapped = definition.source() != old_source && !is_stacked(old_source);
    let earlier_rows = is_swapped.then(|| rows_before_horizon(base));
    redefine(base, wrapped.unwrap_or(completed), Revision::Carry { columns: &columns }, written);
    let new = Rollup::get(base.id);
    if let Some(earlier_rows) = earlier_rows {
        require_no_expired_rows(&new, earlier_rows);
        hand_on(old_source, &new);
    }
    remove::drop_unused_accessories();
    recipe::save(base.id);
}

fn rows_before_horizon(base: &Rollup) -> i64 {
    let early = RangeSet::from(FIRST..base.entry().horizon.unwrap_or(FIRST));
    snapshot::with_latest(|snapshot| {
        base.source_rows().total("count(*)", &early, &Predicate::always(), snapshot)
    })
}

/// Refuses a new source that has more old rows than the former one, as they may be those that the history counts.
fn require_no_expired_rows(base: &Rollup, earlier_rows: i64) {
    if rows_before_horizon(base) > earlier_rows && !settings::ATTACH_AS_NEW.get() {
        Error::Explained {
            code: ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            message: format!("\"{}\" has rows at times that have expired into the history of rollup \"{}\"", relation::name(base.definition.source()), base.view_name()),
            hint: "Delete those that the history counts. If all are new, SET strata.attach_as_new = on.".into(),
        }
        .raise();
    }
}

/// Gives a new source the clock and the retention policy of the former one, once no rollup reads that.
fn hand_on(former: Oid, base: &Rollup) {
    let source = base.definition.source();
    if !history::source::readers(former).is_empty()
        || relation::owner(source).is_none_or(|owner| !role::has_rights_of(owner))
    {
        return;
    }
    clocks::hand_on(former, source);
    if relation::owner(former).is_some_and(role::has_rights_of)
        && jobs::move_retention(former, source)
    {
        error::notice(format!(
            "the retention policy of \"{}\" has moved to \"{}\"",
            relation::name(former),
            relation::name(source)
        ));
    }
    recipe::save_for(source);
}

/// Reads are exact at once, and the worker stores the rows. Under `materialized_only`, reads would find none.
pub(super) fn fill(base: &Rollup) {
    for rollup in [base.id].into_iter().chain(base.all_above()).filter_map(Rollup::find) {
        if rollup.and_levels(None).iter().any(|it| it.entry().materialized_only) {
            command::refresh(&rollup, Window::default(), false, false, |_| ());
        }
    }
}

/// The internal views that have a base's query.
pub(super) fn query_views(base: &Rollup) -> Vec<Oid> {
    let parts = base
        .and_levels(None)
        .into_iter()
        .flat_map(|it| [Part::Definition, Part::Query].map(|part| it.id.find(part)));
    parts.chain([base.written_query()]).flatten().collect()
}

fn numbers(table: Oid, retypings: &[&Retyping]) -> Vec<(Oid, i16)> {
    retypings
        .iter()
        .filter_map(|it| Some((table, relation::column_number(table, &it.column)?)))
        .collect()
}

/// The bases that use a column whose type an ALTER TABLE changes.
fn users(table: Oid, retypings: &[Retyping]) -> Vec<Rollup> {
    let columns = numbers(table, &Vec::from_iter(retypings));
    let uses_one = |base: &Rollup| {
        base.definition
            .tables
            .iter()
            .any(|it| it.column_numbers().iter().any(|&number| columns.contains(&(it.oid, number))))
    };
    rollups::reading(&[table])
        .into_iter()
        .filter(|id| id.is_ready())
        .filter_map(Rollup::find)
        .filter(uses_one)
        .collect()
}

/// Before ALTER COLUMN TYPE: hides from PostgreSQL that rollups use the columns. Returns whether any does, in which case
/// `after_retyping` must follow, as their views and triggers are then of the old types.
pub fn before_retyping(table: Oid, retypings: &[Retyping]) -> bool {
    const HIDE: &str = "DELETE FROM pg_depend USING pg_attribute, strata_internal.family($1, NULL)
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum) AND attrelid = relation AND attname = ANY ($2::name[])
          AND (classid, objid) IN (SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = ANY ($3)
                                   UNION ALL SELECT tableoid, oid FROM pg_trigger WHERE tgrelid = relation AND starts_with(tgname, $4))";
    if users(table, retypings).is_empty() {
        return false;
    }
    role::require_owner(table);
    catalog::require_up_to_date();
    // All that the change will lock is taken at once, as the command cannot start over after it has run.
    let relations = |base: Rollup| {
        storage::lock(base.id).acquire(Mode::AccessExclusive);
        [lock_refreshes(&base), query_views(&base), base.tables()].concat()
    };
    lock::retry_on_lock_timeout(&[table], || {
        lock::trees_without_queueing(
            &Vec::from_iter(users(table, retypings).into_iter().flat_map(relations)),
            Mode::AccessExclusive,
        )
    });
    for base in users(table, retypings) {
        storage::lock(base.id).acquire(Mode::AccessExclusive);
        require_renewable(&base, table, retypings);
        history::verdict::make_final(&base);
        let names = Vec::from_iter(retypings.iter().map(|it| it.column.clone()));
        sql(HIDE)
            .bind(table)
            .bind(names)
            .bind(query_views(&base))
            .bind(format!("strata_{}_", base.id))
            .run();
    }
    snapshot::with_latest(|_| true)
}

fn require_renewable(base: &Rollup, table: Oid, retypings: &[Retyping]) {
    let refuse = |reason: &str| -> ! {
        let construct = format!(
            "rollup \"{}\" cannot follow this change of type, because {reason}",
            base.view_name()
        );
        Error::unsupported(construct, "Drop it first, and create it again afterwards. To keep its history, copy it to a table, for strata.import_history.").raise()
    };
    if inner::outer_view(base.entry().view).is_some() {
        refuse("it is read from inner rollups");
    }
    // A stored query does not tell a cast that its author wrote from one that PostgreSQL added.
    let query = base.query(base.query_part());
    for it in retypings {
        let column = relation::column_number(table, &it.column);
        let is_it = |(index, number): (usize, i16)| {
            Some(number) == column
                && query
                    .from()
                    .iter()
                    .any(|item| (item.index, item.relation) == (index, Some(table)))
        };
        let would_round = |node: Expr| {
            let Some(input) = node.cast_input().filter(|input| input.columns().any(is_it)) else {
                return false;
            };
            let to = Declared::of(node);
            Declared::of(input).widens_to(to)
                && types::is_number(to.type_oid)
                && to.type_oid != pgrx::pg_sys::FLOAT8OID
                && !it.declared.widens_to(to)
        };
        if query.expressions().into_iter().flat_map(Expr::nodes).any(would_round) {
            refuse(&format!("it casts \"{}\" to a type that would now be narrower", it.column));
        }
    }
}

pub fn after_retyping(table: Oid, retypings: &[Retyping]) {
    let rewritten = numbers(table, &Vec::from_iter(retypings.iter().filter(|it| !it.is_plain)));
    let bases = Vec::from_iter(
        users(table, retypings).into_iter().map(|base| (own_definition(&base), base)),
    );
    bases.iter().for_each(|(text, base)| renew(base, text, &rewritten));
    bases.iter().for_each(|(_, base)| fill(&Rollup::get(base.id)));
}
