//! Feeds: a query over the rows that each statement inserts, whose result goes into an aggregating table.

mod backfill;
mod check;
mod create;
mod intake;
mod triggers;

pub use intake::{Intake, on_transaction};

use crate::catalog::{self, Part, RollupId};
use crate::define::{ddl, views};
use crate::definition;
use crate::error::{self, Error};
use crate::merge::as_owner_of;
use crate::pg::datum::Row;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use crate::pg::{Oid, relation, text};

/// A row of `strata_internal.feed`. Its query is a view, whose outputs have the target's names.
#[derive(Clone)]
pub struct Feed {
    pub id: RollupId,
    pub source: Oid,
    pub target: Oid,
    pub name: String,
}

impl Feed {
    fn read(row: &Row) -> Self {
        Self { id: row.get(0), source: row.get(1), target: row.get(2), name: row.get(3) }
    }

    pub fn of(id: RollupId) -> Option<Self> {
        scan(
            catalog::table("feed"),
            catalog::table("feed_pkey"),
            Key::First(id.number()),
            None,
            Self::read,
        )
        .pop()
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        Self::of(RollupId::of_part(view, Part::Feed)?)
    }

    pub fn reading(source: Oid) -> Vec<Self> {
        scan(
            catalog::table("feed"),
            catalog::table("feed_source"),
            Key::Second(source),
            None,
            Self::read,
        )
    }

    pub fn all() -> Vec<Self> {
        sql("SELECT * FROM strata_internal.feed ORDER BY id").rows(Self::read)
    }

    pub fn filling(target: Oid) -> Vec<Self> {
        Self::all().into_iter().filter(|feed| feed.target == target).collect()
    }

    pub fn view(&self) -> Oid {
        self.id.find(Part::Feed).unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise())
    }

    fn owner(&self) -> Oid {
        relation::owner(self.view()).unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise())
    }

    fn query(&self) -> Query {
        Query::of_view(self.view()).unwrap_or_else(|| Error::NoFeed(self.name.clone()).raise())
    }

    /// The columns of the source that it uses, and their types.
    fn inputs(&self) -> (Vec<i16>, Vec<Oid>) {
        let query = self.query();
        let nodes: Vec<Expr> = query.expressions().into_iter().flat_map(Expr::nodes).collect();
        let used = definition::used_columns(&nodes, query.from()[0].index);
        used.into_iter().map(|(number, layout)| (number, layout.type_oid())).unzip()
    }

    /// Appends the result of the query over rows with the columns `inputs`, or over its source.
    fn evaluate(&self, over: Option<(&Rows, &[i16])>, result: &Rows, snapshot: &Snapshot) {
        as_owner_of(self.view(), || {
            let query =
                Query::of(&format!("TABLE {}", self.id.qualified(Part::Feed)), None).expanded();
            if let Some((rows, inputs)) = over {
                let inner = query.subquery(1);
                inner.replace_table(
                    self.query().from()[0].index,
                    Query::of("TABLE input", Some(rows)),
                    inputs,
                );
            }
            result.append(query, over.map(|(rows, _)| rows), snapshot);
        });
    }

    /// Inserts a result as any writer would, so that rights, defaults and further feeds apply.
    fn deliver(&self, result: &Rows, snapshot: &Snapshot) {
        let mut names = views::column_names(self.view());
        names.retain(|name| relation::column_number(self.target, name).is_some());
        let names = text::quote_all(&names);
        if !names.is_empty() {
            let insert = format!(
                "INSERT INTO {} ({names}) SELECT {names} FROM input",
                relation::qualified_name(self.target)
            );
            sql(&insert).by(self.owner()).at(snapshot).with_rows("input", result).run();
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

    /// For a column that its target loses, and may get again with another meaning.
    pub fn stop_filling(&self, column: &str) {
        if let Some(number) = relation::column_number(self.view(), column) {
            self.rename_output(column, &format!("strata_dropped_{number}"));
            error::notice(format!("feed \"{}\" no longer fills column \"{column}\"", self.name));
        }
    }

    pub fn remove(&self) {
        self.drop_triggers();
        ddl(&format!("DROP VIEW IF EXISTS {} CASCADE", self.id.qualified(Part::Feed)));
        crate::restore::recipe::remove(self.id);
        sql("DELETE FROM strata_internal.feed WHERE id = $1").bind(self.id).run();
    }
}
