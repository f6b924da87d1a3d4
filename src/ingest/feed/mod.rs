//! Feeds: a query over the rows that each statement inserts, whose result goes into an aggregating table.

mod backfill;
mod check;
pub mod create;
pub mod intake;
mod lookups;
mod rounding;
mod running;
mod settings;
mod triggers;
pub mod waiting;

pub use crate::catalog::feeds::Feed;
pub use lookups::require_still_independent;

use crate::analyze;
use crate::catalog::{Part, RollupId, SCHEMA, recipe};
use crate::error::{self, Error};
use crate::own_ddl::{ddl, make_private};
use crate::pg::edit::as_portable_text;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text};
use crate::storage::views;

impl Feed {
    pub fn view(&self) -> Oid {
        self.id.find(Part::Feed).unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise())
    }

    fn owner(&self) -> Oid {
        relation::owner(self.view()).unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise())
    }

    fn query(&self) -> Query {
        Query::of_view(self.view()).unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise())
    }

    /// Returns the numbers and types of the source columns that the feed uses.
    fn inputs(&self) -> (Vec<i16>, Vec<Oid>) {
        let query = self.query();
        let nodes: Vec<Expr> = query.expressions().into_iter().flat_map(Expr::nodes).collect();
        let used = analyze::used_columns(&nodes, query.from()[0].index);
        used.into_iter().map(|(number, layout)| (number, layout.type_oid())).unzip()
    }

    /// Returns the types that occur in the arguments of the aggregates which fill a target column.
    pub fn argument_types(&self, column: &str) -> Vec<Oid> {
        let arguments = |node: Expr| match node.node_kind() {
            NodeKind::Aggref { arguments, .. } => arguments,
            _ => Vec::new(),
        };
        let outputs = self.outputs().into_iter().filter(|(_, name)| name == column);
        let all = outputs.flat_map(|(output, _)| output.nodes()).flat_map(arguments);
        all.flat_map(Expr::nodes).map(Expr::type_oid).collect()
    }

    /// Returns each output with its name, which is the name of the target column that it fills, if any.
    fn outputs(&self) -> Vec<(Expr, String)> {
        let exprs = self.query().targets().into_iter().map(|target| target.expr);
        exprs.zip(views::column_names(self.view())).collect()
    }

    /// Drops the feeds' views, runs `change`, which alters a source column's type, and creates the views again.
    pub fn parse_again_after(feeds: &[Self], change: impl FnOnce()) {
        let set_aside = |feed: &Self| {
            let text =
                as_portable_text(|| sql("SELECT pg_get_viewdef($1)").bind(feed.view()).value());
            let kept =
                (feed.id, feed.owner(), views::column_names(feed.view()), text.unwrap_or_default());
            ddl(&format!("DROP VIEW {}", feed.id.qualified(Part::Feed)));
            kept
        };
        let queries: Vec<(RollupId, Oid, Vec<String>, String)> =
            feeds.iter().map(set_aside).collect();
        change();
        for (id, owner, names, text) in queries {
            let query = role::run_as(owner, || as_portable_text(|| Query::of(&text, None)));
            query.store_as_view(SCHEMA, &id.name(Part::Feed), &names, owner);
            make_private(&id.qualified(Part::Feed));
            Self::of(id).iter().for_each(rounding::require_none);
        }
    }

    pub fn rename_output(&self, old: &str, new: &str) {
        if relation::column_number(self.view(), old).is_some() {
            ddl(&format!(
                "ALTER VIEW {} RENAME {} TO {}",
                self.id.qualified(Part::Feed),
                text::quote(old),
                text::quote(new)
            ));
        }
    }

    /// Stops filling a dropped target column, since a new column of that name could mean something else.
    pub fn stop_filling(&self, column: &str) {
        if let Some(number) = relation::column_number(self.view(), column) {
            self.rename_output(column, &format!("strata_dropped_{number}"));
            error::notice(format!("feed \"{}\" no longer fills column \"{column}\"", self.name));
        }
    }

    pub fn remove(&self) {
        self.drop_triggers();
        ddl(&format!("DROP VIEW IF EXISTS {} CASCADE", self.id.qualified(Part::Feed)));
        recipe::remove(self.id);
        self.delete();
    }
}

/// Drops these roles' feeds before DROP OWNED, which would fail on their triggers on other roles' tables.
pub fn drop_owned(roles: &[Oid]) {
    let is_owned = |feed: &Feed| {
        let owner = feed.id.find(Part::Feed).and_then(relation::owner);
        owner.is_some_and(|owner| roles.contains(&owner) && role::has_rights_of(owner))
    };
    if !roles.is_empty() {
        Feed::all().into_iter().filter(is_owned).for_each(|feed| feed.remove());
    }
}
