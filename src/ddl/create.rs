//! Creating a rollup.

use super::options::Options;
use super::{indexes, remove, tables};
use crate::analyze::{Definition, Obstacle, check, forms, is_row_count};
use crate::catalog::{self, Part, SCHEMA, jobs, recipe, rollups};
use crate::code::claims;
use crate::error::{self, Error};
use crate::exec::source;
use crate::own_ddl::ddl;
use crate::pg::executor::Rows;
use crate::pg::lock::Mode;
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
    let defined = role::with_fixed_path(|| store_query(request.query, &request.column_names));
    capture::members::check(&defined.rollup);
    defined
}

/// Creates the parts and the view, starts capture and, unless WITH NO DATA, stores the rows. Returns the view.
pub fn build(schema: Oid, request: &Request, defined: Defined) -> Oid {
    let (name, Defined { rollup, columns, dependent, obstacle }) = (&request.target.name, defined);
    // A rollup in our own schema was created by the extension, so the session's `search_path` does not apply.
    if relation::schema_name(schema) != SCHEMA {
        claims::record_path(rollup.id.oid(Part::Definition));
    }
    claims::claim(&rollup);
    rollup.tables().into_iter().for_each(|table| rollup::require_local(table, "this rollup"));
    // Block refreshes of the rollups below. They log their changes for those above, and cannot see this one yet.
    for below in rollup.and_below().skip(1).collect::<Vec<_>>().iter().rev() {
        storage::lock(below.base_id()).acquire(Mode::AccessExclusive);
    }
    parts::build(&rollup, |output| {
        request.options.create_group_indexes != Some(false) && !dependent.contains(&output)
    });
    let view = parts::build_view(
        &rollup,
        schema,
        name,
        &columns,
        &scan::view_query(&rollup, &Ident::outputs(columns.len())),
    );
    rollups::add_base(rollup.id, view, rollup.definition.source(), rollup.tables());
    request.options.store(&rollup);
    history::require_one_time_column(&rollup);
    history::inherit_horizon(&rollup);
    jobs::add_default_refresh(rollup.id);

    security::require_owner_sees_all(&rollup);
    let with_data = request.options.with_data != Some(false);
    let may_build_here =
        with_data && !request.may_commit && (transaction::is_block() || is_quick_to_build(&rollup));
    capture::start(&rollup);
    guards::follow(&rollup);
    recipe::save(rollup.id);
    indexes::warn_if_missing(&rollup);
    obstacle.into_iter().for_each(|obstacle| say_why_not_mergeable(name, obstacle));
    if with_data && request.may_commit {
        build_in_batches(&rollup, view);
    } else if may_build_here {
        refresh(&rollup, Window::default(), false, false, |_| ());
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
    view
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

fn store_query(query: Query, given_names: &[String]) -> Defined {
    check::depth(query.depth());
    check::clauses(query);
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

    let (query, dependent) = forms::completed(query);
    check::require_immutable(query);
    tables::check(query, &Definition::of(query));
    let id = catalog::fresh_id();
    let store = |query: Query, part| {
        query.store_as_view(SCHEMA, &id.name(part), &all_names(query, &columns), role::current())
    };
    let obstacle = match forms::with_states(query) {
        Ok(with_states) => {
            store(forms::marked(with_states, &[store(query, Part::Query)]), Part::Definition);
            None
        }
        Err(obstacle) => {
            store(query, Part::Definition);
            Some(obstacle)
        }
    };
    Defined { rollup: Rollup::get(id), columns, dependent, obstacle }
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
fn is_quick_to_build(rollup: &Rollup) -> bool {
    if rollup.tables().is_empty() {
        return true;
    }
    const SIZE: &str =
        "SELECT sum(pg_relation_size(relation))::bigint FROM strata_internal.family($1, NULL)";
    if sql(SIZE).bind(rollup.bottom().definition.source()).value::<i64>() > Some(SMALL_SOURCE) {
        return false;
    }
    let (started, trial) = (transaction::clock(), Rows::like(rollup.id.oid(rollup.query_part())));
    snapshot::with_next(|snapshot| source::run_query(rollup, snapshot, &trial, |_| ()));
    trial.close();
    transaction::clock() - started < A_MOMENT
}

/// Builds with a commit for each batch. A failure drops the rollup; after a cancel, the worker finishes the build.
fn build_in_batches(rollup: &Rollup, view: Oid) {
    let levels = Window::default().bottom_up(rollup);
    Control::take(|control| {
        if let Err(failure) = run_levels(&levels, false, Some(control), |_| ()) {
            if !failure.is_cancel() && relation::kind(view).is_some() {
                ddl(&format!("DROP VIEW {}", relation::qualified_name(view)));
                remove::remove(rollup.id);
                control.commit();
            }
            failure.raise();
        }
    });
}
