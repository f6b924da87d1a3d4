//! Creating a rollup.

use super::options::Options;
use super::{costs, indexes, remove, tables};
use crate::analyze::{Definition, Obstacle, check, forms, is_row_count, stability};
use crate::catalog::{self, Part, RollupId, SCHEMA, jobs, recipe, rollups};
use crate::code::claims;
use crate::error::{self, Error};
use crate::exec::source;
use crate::own_ddl::ddl;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Control};
use crate::pg::utility::NewView;
use crate::pg::{Oid, background, relation, role, snapshot};
use crate::refresh::Window;
use crate::refresh::command::{refresh, run_levels};
use crate::rollup::{self, Rollup, security};
use crate::storage::{self, guards, parts};
use crate::{capture, history, scan};
use strata_core::sql::Ident;

/// The longest that a first build may block writers when it cannot commit, in microseconds.
const A_MOMENT: i64 = 250_000;
/// A source of more bytes than this is assumed to take longer than `A_MOMENT` to build.
const SMALL_SOURCE: i64 = 32 << 20;

pub struct Request {
    pub target: NewView,
    pub column_names: Vec<String>,
    pub query: Query,
    pub options: Options,
    pub if_not_exists: bool,
    pub may_commit: bool,
}

/// Checks the query and stores it. The caller has checked the right to create in `schema`.
pub fn define(schema: Oid, request: &Request) -> Defined {
    require_free(schema, &request.target.name);
    let columns = column_names(request.query, &request.column_names);
    store(request.query, columns, request.options.immutable_aggregates == Some(true), None)
}

/// Creates the parts and the view, starts capture and, unless WITH NO DATA, stores the rows. Returns the view.
pub fn build(schema: Oid, request: &Request, defined: Defined) -> Oid {
    // A rollup in our own schema was created by the extension, so the session's `search_path` does not apply.
    if relation::schema_name(schema) != SCHEMA {
        claims::record_path(defined.rollup.id.oid(Part::Definition));
    }
    let view = build_parts((schema, &request.target.name), &request.options, &defined);
    start_and_fill(view, vec![defined], request);
    view
}

/// Creates the parts and the view, and registers the rollup. Returns the view.
pub(super) fn build_parts(
    (schema, name): (Oid, &str),
    options: &Options,
    defined: &Defined,
) -> Oid {
    let Defined { rollup, columns, dependent, .. } = defined;
    claims::claim(rollup);
    rollup.tables().into_iter().for_each(|table| rollup::require_local(table, "this rollup"));
    // Block refreshes of the rollups below. They log their changes for those above, and cannot see this one yet.
    for below in rollup.and_below().skip(1).collect::<Vec<_>>().iter().rev() {
        storage::lock(below.base_id()).acquire(Mode::AccessExclusive);
    }
    parts::build(rollup, |output| {
        options.create_group_indexes != Some(false) && !dependent.contains(&output)
    });
    let view = parts::build_view(
        rollup,
        schema,
        name,
        columns,
        &scan::view_query(rollup, &Ident::outputs(columns.len())),
    );
    rollups::add_base(rollup.id, view, rollup.definition.source(), rollup.tables());
    options.store(rollup);
    jobs::add_default_refresh(rollup.id);
    view
}

/// Starts capture. All the tables are locked at once, as a writer could deadlock with us between two.
pub(super) fn start(all: &[Rollup]) {
    lock::trees_without_queueing(
        &Vec::from_iter(all.iter().flat_map(Rollup::tables)),
        Mode::ShareRowExclusive,
    );
    for rollup in all {
        history::require_one_time_column(rollup);
        history::inherit_horizon(rollup);
        capture::start(rollup);
        guards::follow(rollup);
        recipe::save(rollup.id);
    }
    indexes::warn_if_missing(all);
    all.iter().for_each(costs::say_what_recomputes);
}

/// Starts the rollups behind a new view, and stores their rows or leaves that for later.
pub(super) fn start_and_fill(view: Oid, defined: Vec<Defined>, request: &Request) {
    let (name, all) =
        (&request.target.name, Vec::from_iter(defined.iter().map(|it| it.rollup.clone())));
    all.iter().for_each(security::require_owner_sees_all);
    let with_data = request.options.with_data != Some(false);
    let may_build_here =
        with_data && !request.may_commit && (transaction::is_block() || is_quick_to_build(&all));
    start(&all);
    defined
        .into_iter()
        .filter_map(|it| it.obstacle)
        .take(1)
        .for_each(|obstacle| say_why_not_mergeable(name, obstacle));
    if with_data && request.may_commit {
        build_in_batches(&all, view);
    } else if may_build_here {
        all.iter().for_each(|rollup| refresh(rollup, Window::default(), false, false, |_| ()));
    } else if with_data {
        let who = if background::is_preloaded() {
            "the background worker"
        } else {
            "refresh_continuous_aggregate"
        };
        error::notice(format!(
            "rollup \"{name}\" can be read now, and is left for {who} to store, so that writers need not wait"
        ));
    }
}

pub(super) fn say_why_not_mergeable(name: &str, Obstacle { what, instead }: Obstacle) {
    let message = format!(
        "rollup \"{name}\" is not mergeable because of {what}, so it computes a changed group again and can have no levels"
    );
    error::advice(message, instead);
}

pub fn lasting_schema(target: &NewView) -> Oid {
    let (schema, is_temporary) = target.resolve_schema();
    if is_temporary {
        Error::unsupported("a rollup cannot be temporary", "Create it in a lasting schema.")
            .raise();
    }
    schema
}

pub fn require_free(schema: Oid, name: &str) {
    if relation::find(schema, name).is_some() {
        Error::NameTaken(name.to_owned()).raise();
    }
}

pub struct Defined {
    pub rollup: Rollup,
    /// The names of the columns that the user sees.
    pub columns: Vec<String>,
    /// The outputs that became keys only because they are functionally dependent on other keys.
    dependent: Vec<usize>,
    pub obstacle: Option<Obstacle>,
}

/// The names of the columns that the user sees.
pub fn column_names(query: Query, given_names: &[String]) -> Vec<String> {
    let outputs = query.targets().into_iter().filter(|target| target.is_output);
    let mut columns: Vec<String> = outputs.map(|target| target.name.unwrap_or_default()).collect();
    columns
        .get_mut(..given_names.len())
        .unwrap_or_else(|| Error::TooManyColumnNames.raise())
        .clone_from_slice(given_names);
    if columns.is_empty() {
        Error::unsupported(
            "a rollup must have at least one column",
            "Select the bucket and an aggregate.",
        )
        .raise();
    }
    columns
}

/// Checks and stores a query that the engine can keep. `written` is the view of the query that it stands for.
pub fn store(
    query: Query,
    columns: Vec<String>,
    trusts_aggregates: bool,
    written: Option<Oid>,
) -> Defined {
    let defined = role::with_fixed_path(|| {
        check::depth(query.depth());
        check::clauses(query);
        let (query, dependent) = forms::completed(query);
        stability::require_immutable(query, trusts_aggregates);
        tables::check(query, &Definition::of(query));
        let (id, with_states) = (catalog::fresh_id(), forms::with_states(query));
        let names = all_names(*with_states.as_ref().unwrap_or(&query), &columns);
        store_views(
            (id, role::current()),
            query,
            with_states.as_ref().ok().copied(),
            &names,
            written,
        );
        Defined { rollup: Rollup::get(id), columns, dependent, obstacle: with_states.err() }
    });
    capture::members::check(&defined.rollup);
    defined
}

/// Stores a base's query and its definition, which are one view unless it has states.
pub(super) fn store_views(
    (id, owner): (RollupId, Oid),
    query: Query,
    with_states: Option<Query>,
    names: &[String],
    written: Option<Oid>,
) {
    let store = |query: Query, part: Part| {
        query.store_as_view(SCHEMA, &id.name(part), &names[..query.targets().len()], owner)
    };
    let marked =
        Vec::from_iter(with_states.map(|_| store(query, Part::Query)).into_iter().chain(written));
    store(
        if marked.is_empty() {
            query
        } else {
            forms::marked(with_states.unwrap_or(query), &marked)
        },
        Part::Definition,
    );
}

/// Returns a name for every output: `shown`, followed by generated names for the hidden outputs.
pub(super) fn all_names(query: Query, shown: &[String]) -> Vec<String> {
    let mut names = shown.to_vec();
    for (target, number) in query.targets().into_iter().zip(1..).skip(shown.len()) {
        let base = match target.expr {
            _ if target.is_key => format!("strata_key_{number}"),
            expr if is_row_count(expr) => "strata_rows".into(),
            expr if expr.is_aggregate() => format!("strata_state_{number}"),
            _ => "strata_shown".into(),
        };
        let free = std::iter::successors(Some(base), |taken| Some(format!("{taken}_")))
            .find(|name| !names.contains(name));
        names.extend(free);
    }
    names
}

/// Times a trial run of the query, before the triggers block writers. Inside a function we cannot commit the triggers
/// before building, so writers would wait for the whole build.
fn is_quick_to_build(all: &[Rollup]) -> bool {
    const SIZE: &str =
        "SELECT sum(pg_relation_size(relation))::bigint FROM strata_internal.family($1, NULL)";
    let started = transaction::clock();
    all.iter().filter(|rollup| !rollup.tables().is_empty()).all(|rollup| {
        if sql(SIZE).bind(rollup.bottom().definition.source()).value::<i64>() > Some(SMALL_SOURCE) {
            return false;
        }
        let trial = Rows::like(rollup.id.oid(rollup.query_part()));
        snapshot::with_next(|snapshot| source::run_query(rollup, snapshot, &trial, |_| ()));
        trial.close();
        transaction::clock() - started < A_MOMENT
    })
}

/// Builds with a commit for each batch. A failure drops the rollup; after a cancel, the worker finishes the build.
fn build_in_batches(all: &[Rollup], view: Oid) {
    let levels = Vec::from_iter(all.iter().flat_map(|rollup| Window::default().bottom_up(rollup)));
    Control::take(|control| {
        if let Err(failure) = run_levels(&levels, &[], Some(control), |_| ()) {
            if !failure.is_cancel() && relation::kind(view).is_some() {
                ddl(&format!("DROP VIEW {}", relation::qualified_name(view)));
                all.iter().for_each(|rollup| remove::remove(rollup.id));
                control.commit();
            }
            failure.raise();
        }
    });
}
