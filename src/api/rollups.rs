//! The SQL functions that create, change and refresh rollups.

use super::resolve;
use crate::analyze::bucket;
use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Part};
use crate::code::clock;
use crate::ddl::create::{self, Request, lasting_schema, require_free};
use crate::ddl::options::Options;
use crate::ddl::outer::{self, Maker};
use crate::ddl::{costs, level, replace, state_view};
use crate::decompose::{Shape, decompose};
use crate::error::{self, Error};
use crate::ingest::aggregating::{self, Aggregating};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::lock::Mode;
use crate::pg::parse::Spelled;
use crate::pg::query::Query;
use crate::pg::sharding::{self, Spread};
use crate::pg::utility::NewView;
use crate::pg::{Oid, relation, role, transaction};
use crate::refresh::{self, Window};
use crate::rollup::Rollup;
use crate::storage::{self, guards, parts};
use crate::time::Length;
use crate::{citus, restore, upgrade};

sql_function!(strata_create_rollup, create_rollup);
sql_function!(strata_alter_rollup, |call| alter(
    call.required(0, "the rollup"),
    &Options::from_json(call.optional(1))
));
sql_function!(strata_replace_rollup, |call| {
    transaction::require_writable(c"strata.replace_rollup");
    catalog::require_up_to_date();
    replace::replace(&resolve::rollup_argument(call), query_argument(call))
});
sql_function!(strata_add_level, add_level);
sql_function!(strata_add_state_view, add_state_view);
sql_function!(strata_add_column, add_column);
sql_function!(strata_drop_column, drop_column);
sql_function!(strata_refresh, refresh_window);
sql_function!(strata_verify, verify);
sql_function!(strata_set_integer_now_func, |call| {
    clock::set(
        call.required(0, "the source"),
        call.required(1, "integer_now_func"),
        call.optional(2) == Some(true),
    )
});

fn query_argument(call: &Call) -> Query {
    Query::parse(&call.required::<String>(1, "the query")).unwrap_or_else(|| {
        Error::unsupported(
            "a rollup's query must be one SELECT",
            "Remove INTO, and any other statement.",
        )
        .raise()
    })
}

fn create_rollup(call: &Call) -> Opaque {
    let options = Options::from_json(call.optional(2));
    if options.continuous == Some(false) {
        Error::invalid("a rollup is always continuous", "Remove the option.").raise();
    }
    let query = query_argument(call);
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

/// Creates a rollup and returns its view, or `None` if IF NOT EXISTS found the name taken.
pub fn create(request: Request) -> Option<Oid> {
    transaction::require_writable(c"CREATE MATERIALIZED VIEW");
    catalog::require_up_to_date();
    restore::adopt();
    let (name, schema) = (&request.target.name, lasting_schema(&request.target));
    if request.if_not_exists && relation::find(schema, name).is_some() {
        error::notice(format!("relation \"{name}\" already exists, skipping"));
        return None;
    }
    citus::require_no_distributed_rollup(request.query);
    require_free(schema, name);
    costs::warn_of_shadowed_bucket(request.query);
    let maker = Maker::new(request.options.immutable_aggregates == Some(true), Vec::new());
    Some(match decompose(request.query, &maker, false) {
        Shape::AsWritten => {
            let defined = create::define(schema, &request);
            match sharding::spread_of(defined.rollup.definition.source()) {
                Some(Spread::Hashed) => citus::define::create(schema, &request, defined),
                _ => create::build(schema, &request, defined),
            }
        }
        Shape::Rewritten(query) => {
            let columns = create::column_names(request.query, &request.column_names);
            let written = outer::store_written(request.query, &columns, role::current());
            create::build(
                schema,
                &request,
                create::store(query, columns, maker.trusts_aggregates, Some(written)),
            )
        }
        Shape::Outer(text) => outer::build(schema, &request, maker, &text),
    })
}

pub fn alter(view: Oid, options: &Options) {
    resolve::rollups(view).iter().for_each(|rollup| options.alter(rollup));
}

fn add_level(call: &Call) -> Opaque {
    transaction::require_writable(c"strata.add_level");
    let target = NewView::parse(&call.required::<String>(0, "the name"));
    let (schema, (parent, parent_view)) =
        (lasting_schema(&target), resolve::mergeable_argument(call));
    require_free(schema, &target.name);
    let zone: Option<String> = call.optional(4);
    if call.value(2).is_some() || zone.is_some() {
        parent.require_time(
            "a level's width or time zone",
            "Leave it out, and name the keys to keep, as in keys => '{region}'.",
        );
    }
    let width = (parent.definition.has_time())
        .then(|| Length::of(call.required_value(2, "the width"), parent.definition.bucket_type));
    let keys = level::keys(&parent, parent_view, call.optional(3));

    storage::lock(parent.base_id()).acquire(Mode::AccessExclusive);
    let resized = || {
        let finer = bucket::find(&parent.query(Part::Query).targets());
        width.map_or(finer.time, |width| {
            finer.resized(width, zone.as_deref(), &catalog::extension_schema())
        })
    };
    let defined = level::define(&parent, parent_view, role::run_as(parent.owner, resized), &keys);
    let name = (schema, &*target.name);
    Opaque::of(match Distributed::rollup_of_view(parent_view) {
        Some(distributed) => citus::define::add_level(
            &distributed,
            &defined.level,
            name,
            &defined.columns,
            defined.first_stored,
        ),
        None => level::build(&parent, parent_view, name, defined),
    })
}

fn add_state_view(call: &Call) -> Opaque {
    transaction::require_writable(c"strata.add_state_view");
    let target = NewView::parse(&call.required::<String>(0, "the name"));
    let (schema, (rollup, view)) = (lasting_schema(&target), resolve::mergeable_argument(call));
    require_free(schema, &target.name);

    let columns = state_view::columns(&rollup, view);
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    if let Some(distributed) = Distributed::rollup_of_view(view) {
        return Opaque::of(citus::define::add_state_view(
            &distributed,
            (schema, &target.name),
            &names,
            &state_view::outputs(&columns),
        ));
    }
    let new = parts::build_view(
        &rollup,
        schema,
        &target.name,
        &names,
        &state_view::query(&rollup, view, &columns),
    );
    guards::follow(&rollup);
    Opaque::of(new)
}

fn add_column(call: &Call) {
    transaction::require_writable(c"strata.add_column");
    let (rollup, name) = (resolve::rollup_argument(call), resolve::column_argument(call));
    crate::ddl::columns::add(
        &rollup,
        &name,
        Spelled::Text(&call.required::<String>(2, "the expression")),
    );
}

fn drop_column(call: &Call) {
    transaction::require_writable(c"strata.drop_column");
    let view = call.required(0, "the rollup");
    if Aggregating::of_view(view).is_none() {
        return crate::ddl::columns::drop(&resolve::rollup(view), &resolve::column_argument(call));
    }
    let mut table = resolve::aggregating(view).locked();
    if aggregating::columns::drop(&mut table, &resolve::column_argument(call)) {
        crate::jobs::merge(&table, Aggregating::merge_all);
    }
}

fn verify(call: &Call) -> Opaque {
    call.return_rows(match citus::owned(call.required(0, "the rollup")) {
        Some(distributed) => citus::nodes::verify(&distributed),
        None => resolve::rollups(call.required(0, "the rollup"))
            .iter()
            .flat_map(crate::verify::differences)
            .collect(),
    })
}

fn refresh_window(call: &Call) {
    let window = |rollup: &Rollup| {
        if call.value(1).or(call.value(2)).is_some() {
            rollup.require_time("a refresh window", "Pass NULL for both of its ends.");
        }
        let [start, end] = [1, 2].map(|index| {
            call.value(index).map(|argument| rollup.definition.bucket_type.point(argument))
        });
        if start.zip(end).is_some_and(|(start, end)| start >= end) {
            Error::invalid(
                "the refresh window must start before it ends",
                "Give window_start first, then window_end.",
            )
            .raise();
        }
        Window { start, end }
    };
    refresh_view(
        call.required(0, "the rollup"),
        window,
        call.optional(3) == Some(true),
        call.may_commit(),
    );
}

/// Refreshes the local or distributed rollup of a view, which the current role must own.
pub fn refresh_view(view: Oid, window: impl Fn(&Rollup) -> Window, force: bool, may_commit: bool) {
    if let Some(distributed) = citus::owned(view) {
        return citus::nodes::refresh_if_free(
            &distributed,
            window(&Rollup::get(distributed.id)),
            force,
            may_commit,
        );
    }
    let all = resolve::rollups(view);
    let own = |rollup: &Rollup| {
        if resolve::takes_times(rollup, &all) { window(rollup) } else { Window::default() }
    };
    let windows = Vec::from_iter(all.iter().map(|rollup| (rollup, own(rollup))));
    refresh::command::refresh_all(&windows, force, may_commit, upgrade::convert_one);
}
