//! Refusing the tables and views that a rollup cannot read.

use crate::analyze::Definition;
use crate::analyze::check::{self, refuse};
use crate::catalog::SCHEMA;
use crate::error::Error;
use crate::pg::query::Query;
use crate::pg::relation::{self, Kind};
use crate::pg::sql::sql;
use crate::pg::{Oid, routine};
use crate::rollup::{Rollup, outer};

/// Checks the relations in FROM. `capture` checks their persistence and children later, once they are locked.
pub fn check(query: Query, definition: &Definition) {
    for (item, table) in query.relations().iter().zip(&definition.tables) {
        let name = relation::name(table.oid);
        if table.is_source && item.is_nullable {
            refuse(
                format!("an outer join that can leave out \"{name}\" and each of its other tables"),
                "Aggregate the table in a subquery, and join that.",
            );
        }
        let may_read = |&(column, _): &(i16, _)| relation::may_select_column(table.oid, column);
        if !relation::may_select(table.oid)
            && (table.used_columns.is_empty() || !table.used_columns.iter().all(may_read))
        {
            Error::MissingPrivilege { privilege: "SELECT", object: format!("table {name}") }
                .raise();
        }
        match Rollup::of_view(table.oid) {
            Some(below) if table.is_source => stacking(definition, &below, &name),
            Some(_) => refuse(
                format!("the rollup \"{name}\" as a lookup table"),
                "Join the two rollups when reading.",
            ),
            None if !outer::inner_rollups(table.oid).is_empty() => refuse(
                format!("the rollup \"{name}\", which is read from inner rollups"),
                "Write its query as a subquery, or read it in a plain view.",
            ),
            None => plain_table(table.oid, &name),
        }
    }
}

fn plain_table(table: Oid, name: &str) {
    if !matches!(relation::kind(table), Some(Kind::Table | Kind::Partitioned)) {
        refuse(
            format!("\"{name}\", which is not a table, a rollup or a view of those"),
            "Read plain or partitioned tables, or another rollup. To summarize a stream or an aggregating table, use strata.create_feed.",
        );
    }
    let schema = relation::schema_name(relation::schema(table));
    if routine::is_builtin(table) || schema == SCHEMA {
        refuse(
            format!("the internal table \"{name}\""),
            "Read your own tables, or a rollup's view.",
        );
    }
    const IS_HYPERTABLE: &str = "SELECT true FROM _timescaledb_catalog.hypertable WHERE (schema_name, table_name) = ($1, $2)";
    if routine::extension("timescaledb").is_some()
        && sql(IS_HYPERTABLE).bind(schema).bind(name).value() == Some(true)
    {
        refuse(
            format!("the TimescaleDB hypertable \"{name}\""),
            "Keep the rows in a plain or partitioned table.",
        );
    }
    if !relation::may_add_triggers(table) {
        Error::MissingPrivilege { privilege: "TRIGGER", object: format!("table {name}") }.raise();
    }
}

fn stacking(definition: &Definition, below: &Rollup, name: &str) {
    let below = &below.definition;
    let Some(time_column) = definition.time_column else {
        let construct = format!("a rollup with no time bucket cannot be stacked on \"{name}\"");
        Error::unsupported(construct, "Define it on the table, or add a level with fewer keys to one that has no time bucket.").raise()
    };
    if usize::try_from(time_column - 1) != Ok(below.bucket_output)
        || definition.time_type != definition.time_type.decoded()
    {
        refuse(
            format!("a column of rollup \"{name}\" other than its bucket as its time"),
            "Bucket the bucket column of the rollup below.",
        );
    }
    check::nesting(definition, below, name, definition.grid.nests(&below.grid));
}
