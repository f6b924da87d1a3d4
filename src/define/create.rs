//! Creating a rollup.

use super::options::Options;
use super::{dependencies, parts, remove};
use crate::catalog::{self, Part, Rollup, SCHEMA};
use crate::definition::{Definition, Obstacle, bucket, check, forms, is_row_count};
use crate::error::{self, Error};
use crate::merge::{positional_names, source};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::lock::Mode;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Control};
use crate::pg::utility::NewView;
use crate::pg::{Oid, background, relation, role, snapshot};
use crate::refresh::command::{refresh, run_levels};
use crate::refresh::{self, Window};
use crate::{capture, cluster, history, read, restore, worker};

sql_function!(strata_create_rollup, create_rollup);

/// How long writers may be held up for a first build that cannot commit, in microseconds.
const A_MOMENT: i64 = 250_000;
/// No source of more bytes than this is built in a moment.
const SMALL_SOURCE: i64 = 32 << 20;

pub struct Request {
    pub target: NewView,
    pub column_names: Vec<String>,
    pub query: Query,
    pub options: Options,
    pub if_not_exists: bool,
    pub may_commit: bool,
}

fn create_rollup(call: &Call) -> Opaque {
    let options = Options::from_json(call, 2);
    if options.continuous == Some(false) {
        Error::invalid("a rollup is always continuous", "Remove the option.").raise();
    }
    let query = Query::parse(&call.required::<String>(1, "the query")).unwrap_or_else(|| {
        Error::unsupported(
            "a rollup's query must be one SELECT",
            "Remove INTO, and any other statement.",
        )
        .raise()
    });
    let target = NewView::parse(&call.required::<String>(0, "the name"));
    Opaque::of(create(Request {
        target,
        column_names: Vec::new(),
        query,
        options,
        if_not_exists: false,
        may_commit: false,
    }))
}

/// Returns the view, unless the name was taken.
pub fn create(request: Request) -> Option<Oid> {
    transaction::require_writable(c"CREATE MATERIALIZED VIEW");
    catalog::require_up_to_date();
    restore::adopt();
    let (name, schema) = (&request.target.name, lasting_schema(&request.target));
    if request.if_not_exists && relation::find(schema, name).is_some() {
        error::notice(format!("relation \"{name}\" already exists, skipping"));
        return None;
    }
    Some(create_in(schema, request))
}

/// The caller has checked the right to create in `schema`.
pub fn create_in(schema: Oid, request: Request) -> Oid {
    let name = &request.target.name;
    require_free(schema, name);
    let Defined { rollup, columns, dependent, obstacle } =
        role::with_fixed_path(|| define(request.query, &request.column_names));
    capture::members::check(&rollup);
    let is_distributed =
        cluster::spread_of(rollup.definition.source()) == Some(cluster::Spread::Hashed);
    if is_distributed {
        dependencies::require_default_path(&rollup);
    } else if relation::schema_name(schema) != SCHEMA {
        // Only a shard's rollup is in our schema, and its author is not this session.
        dependencies::record_path(rollup.id.oid(Part::Definition));
    }
    dependencies::claim(&rollup);
    if is_distributed {
        return cluster::define::create(&rollup, &request, schema, &columns, obstacle);
    }
    rollup.tables().into_iter().for_each(|table| cluster::require_local(table, "this rollup"));
    // A refresh below hands its changes to the rollups that it sees, and cannot see this one yet.
    for below in rollup.and_below().skip(1).collect::<Vec<_>>().iter().rev() {
        refresh::lock(below.base_id()).acquire(Mode::Exclusive);
    }
    parts::build(&rollup, |output| {
        request.options.create_group_indexes != Some(false) && !dependent.contains(&output)
    });
    let view = parts::build_view(
        &rollup,
        schema,
        name,
        &columns,
        &read::view_query(&rollup, &positional_names(columns.len())),
    );
    const REGISTER: &str =
        "INSERT INTO strata_internal.rollup (id, base_id, view, source, storage, tables, format)
        VALUES ($1, $1, $2, $3, $4, $5::regclass[], $6)";
    let register = sql(REGISTER).bind(rollup.id).bind(view).bind(rollup.definition.source());
    register.bind(rollup.id.oid(Part::Storage)).bind(rollup.tables()).bind(catalog::FORMAT).run();
    history::require_one_time_column(&rollup);
    history::inherit_horizon(&rollup);
    request.options.store(&rollup);
    worker::policy::add_default(rollup.id);

    read::security::require_owner_sees_all(&rollup);
    let with_data = request.options.with_data != Some(false);
    let may_build_here =
        with_data && !request.may_commit && (transaction::is_block() || is_quick_to_build(&rollup));
    capture::start(&rollup);
    read::security::follow(&rollup);
    restore::recipe::save(rollup.id);
    warn_if_unindexed(&rollup);
    obstacle.into_iter().for_each(|obstacle| say_why_not_mergeable(name, obstacle));
    if with_data && request.may_commit {
        build_in_batches(&rollup, view);
    } else if may_build_here {
        refresh(&rollup, Window::default(), false, false);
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
        "rollup \"{name}\" is not mergeable because of {what}, so it computes whole buckets and can have no levels"
    );
    error::advice(message, instead);
}

pub(super) fn lasting_schema(target: &NewView) -> Oid {
    let (schema, is_temporary) = target.resolve_schema();
    if is_temporary {
        Error::unsupported("a rollup cannot be temporary", "Create it in a lasting schema.")
            .raise();
    }
    schema
}

pub(super) fn require_free(schema: Oid, name: &str) {
    if relation::find(schema, name).is_some() {
        Error::NameTaken(name.to_owned()).raise();
    }
}

struct Defined {
    rollup: Rollup,
    /// The names of the columns that the user sees.
    columns: Vec<String>,
    /// The outputs that are keys only because others decide them.
    dependent: Vec<usize>,
    obstacle: Option<Obstacle>,
}

/// Checks the query and stores it.
fn define(query: Query, given_names: &[String]) -> Defined {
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
    bucket::find(&query.targets());

    let (query, dependent) = forms::completed(query);
    check::require_immutable(query);
    check::tables(query, &Definition::of(query));
    let id = parts::fresh_id();
    let store = |query: Query, part| {
        query.store_as_view(SCHEMA, &id.name(part), &all_names(query, &columns), role::current())
    };
    let obstacle = match forms::with_states(query, &catalog::extension_schema()) {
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

/// `shown`, and names for the outputs after those.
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

/// A function cannot commit the triggers before it builds, so writers would wait for the build.
/// This tries the query first, while they are still free.
fn is_quick_to_build(rollup: &Rollup) -> bool {
    if rollup.tables().is_empty() {
        return true;
    }
    const SIZE: &str =
        "SELECT sum(pg_relation_size(relation))::bigint FROM strata_internal.family($1, NULL)";
    if sql(SIZE).bind(rollup.bottom().definition.source()).value::<i64>() > Some(SMALL_SOURCE) {
        return false;
    }
    let (started, trial) =
        (transaction::clock(), crate::pg::executor::Rows::like(rollup.id.oid(rollup.query_part())));
    snapshot::with_next(|snapshot| source::run_query(rollup, snapshot, &trial, |_| ()));
    trial.close();
    transaction::clock() - started < A_MOMENT
}

/// If the query fails, so does CREATE. If the user cancels, the worker finishes the build.
fn build_in_batches(rollup: &Rollup, view: Oid) {
    let levels = Window::default().bottom_up(rollup);
    Control::take(|control| {
        if let Err(failure) = run_levels(&levels, false, Some(control)) {
            if !failure.is_cancel() && relation::kind(view).is_some() {
                super::ddl(&format!("DROP VIEW {}", relation::qualified_name(view)));
                remove::remove(rollup.id);
                control.commit();
            }
            failure.raise();
        }
    });
}

fn warn_if_unindexed(rollup: &Rollup) {
    let source = rollup.source_rows();
    const LEAVES: &str = "SELECT relation, attnum::integer FROM strata_internal.family($1, NULL)
        JOIN pg_attribute ON (attrelid, attname) = (relation, $2::name) WHERE is_leaf OR relation = $1";
    let name = relation::column_name(source.table, source.column);
    let tables = sql(LEAVES)
        .bind(source.table)
        .bind(name.as_str())
        .rows(|row| (row.get::<Oid>(0), row.get::<i32>(1) as i16));
    let (root, leaves): (Vec<_>, Vec<_>) =
        tables.into_iter().partition(|&(table, _)| table == source.table);
    let all_indexed = |tables: &[(Oid, i16)]| {
        !tables.is_empty()
            && tables.iter().all(|&(table, column)| relation::has_index_on(table, column))
    };
    if crate::pg::generated::is_virtual(source.table, source.column) {
        error::warning(
            format!(
                "the time column \"{name}\" is virtual, so reads and refreshes of the rollup will scan its table"
            ),
            "Make it a STORED generated column, and index it.".into(),
        );
    } else if !all_indexed(&root) && !all_indexed(&leaves) {
        let command = format!(
            "CREATE INDEX ON {} ({})",
            relation::qualified_name(source.table),
            source.quoted_column()
        );
        error::warning(
            format!(
                "\"{}\" has no index on its time column \"{name}\", so reads and refreshes of the rollup will scan it",
                relation::name(source.table)
            ),
            format!("Run: {command};"),
        );
    }
}
