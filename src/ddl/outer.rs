//! Creating what a decomposed query needs: the view of the query as written, inner rollups, and their outer view.

use super::create::{self, Defined, Request};
use super::options::Options;
use crate::analyze::{check, forms, marker};
use crate::catalog::{self, Part, SCHEMA};
use crate::code::claims;
use crate::decompose::{Keeper, Outer};
use crate::error;
use crate::own_ddl::{ddl, ddl_by, make_private};
use crate::pg::edit::as_portable_text;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role, text};
use crate::rollup::Rollup;
use std::cell::RefCell;
use strata_core::sql::{Ident, list};

/// Defines inner rollups for the current role, or finds them among those that there are.
#[derive(Default)]
pub struct Maker {
    pub trusts_aggregates: bool,
    pub existing: Vec<Rollup>,
    pub(super) new: RefCell<Vec<Defined>>,
}

impl Maker {
    pub fn new(trusts_aggregates: bool, existing: Vec<Rollup>) -> Self {
        Self { trusts_aggregates, existing, ..Self::default() }
    }
}

fn positional_names(query: Query) -> Vec<String> {
    let outputs = query.targets().into_iter().filter(|it| it.is_output);
    outputs.enumerate().map(|(at, _)| Ident::output(at).to_string()).collect()
}

/// Whether a rollup keeps just this query.
pub(super) fn has_query(rollup: &Rollup, query: Query) -> bool {
    check::clauses(query);
    role::with_fixed_path(|| {
        let own = forms::marked(rollup.query(rollup.query_part()), &[]);
        as_portable_text(|| own.text() == forms::completed(query).0.text())
    })
}

impl Keeper for Maker {
    fn rollup(&self, query: Query) -> Ident {
        let names = positional_names(query);
        let is_same = |it: &&Rollup| {
            it.id.find(Part::Inner).is_some_and(|view| relation::column_count(view) == names.len())
                && has_query(it, query)
        };
        if let Some(same) = self.existing.iter().find(is_same) {
            return same.id.qualified(Part::Inner);
        }
        let defined = create::store(query, names, self.trusts_aggregates, None);
        let name = defined.rollup.id.qualified(Part::Inner);
        self.new.borrow_mut().push(defined);
        name
    }

    fn row_type(&self, query: Query) -> Ident {
        let is_same = |&view: &Oid| {
            let (own, wanted) =
                (Query::of_view(view).map(Query::targets).unwrap_or_default(), query.targets());
            own.len() == wanted.len()
                && own.iter().zip(wanted).all(|(own, wanted)| own.expr.has_type_of(wanted.expr))
        };
        let known = self.existing.iter().flat_map(Rollup::row_types).find(is_same);
        relation::qualified_name(known.unwrap_or_else(|| {
            store_accessory(Part::Row, query, &positional_names(query), role::current())
        }))
    }
}

fn store_accessory(part: Part, query: Query, columns: &[String], owner: Oid) -> Oid {
    let view = query.copy().store_as_view(SCHEMA, &catalog::fresh_id().name(part), columns, owner);
    make_private(&relation::qualified_name(view));
    view
}

/// Stores a query as it was written. It makes DROP and dumps see the views that it reads, and is decomposed again when one is replaced.
pub fn store_written(query: Query, columns: &[String], owner: Oid) -> Oid {
    let view = store_accessory(Part::Written, query, columns, owner);
    // A member of `pg_read_all_data` can select from it, and must not get the owner's rows.
    ddl(&format!("ALTER VIEW {} SET (security_invoker = true)", relation::qualified_name(view)));
    claims::require_lasting(view);
    view
}

pub(super) fn view_query(outer: &Outer, written: Oid) -> String {
    format!(
        "SELECT * FROM ({}) AS rollup WHERE {}",
        outer.text,
        role::with_fixed_path(|| marker::spelling(written))
    )
}

pub(super) fn build_inner(defined: &Defined, options: &Options) {
    let schema = relation::find_schema(SCHEMA).expect("the extension is installed");
    create::build_parts((schema, &defined.rollup.id.name(Part::Inner)), options, defined);
}

/// Creates the inner rollups that `maker` has defined, and the outer view. Returns that.
pub fn build(schema: Oid, request: &Request, maker: Maker, outer: &Outer) -> Oid {
    let (name, owner) = (&request.target.name, role::current());
    let (columns, all) =
        (create::column_names(request.query, &request.column_names), maker.new.take());
    let written = store_written(request.query, &columns, owner);
    for defined in &all {
        claims::record_path(defined.rollup.id.oid(Part::Definition));
        build_inner(defined, &request.options);
    }
    let statement = format!(
        "CREATE VIEW {} ({}) AS {}",
        relation::qualify(schema, name),
        text::quote_all(&columns),
        view_query(outer, written)
    );
    as_portable_text(|| ddl_by(owner, &statement));
    let view = relation::find(schema, name).expect("the view was just created");
    if !outer.costs.is_empty() {
        error::advice(
            format!("rollup \"{name}\" has its reads go through {}", list(&outer.costs)),
            "That is slow if those are many. strata.inner_rollups shows what is stored.",
        );
    }
    create::start_and_fill(view, all, request);
    view
}
