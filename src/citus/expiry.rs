//! Expiring rows from a distributed source, and buckets from a distributed rollup.

use super::define::{self, PLACE};
use super::nodes::NodeCommand;
use super::shard::{Blueprint, sibling};
use super::{distribution_column, hold_shards_still};
use crate::analyze::{bucket, used_columns};
use crate::catalog::distributed::Distributed;
use crate::code::{as_owner_of, as_role, clock};
use crate::error::Error;
use crate::history;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::memory::Context;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, snapshot, text};
use crate::rollup::Rollup;
use crate::storage::views;
use crate::time::TimeType;
use strata_time::{FIRST, LAST, Tick};

/// For a distributed source or rollup, returns the rollup that defines its time column and its clock.
pub fn timekeeper(relation: Oid) -> Option<Rollup> {
    let found =
        Distributed::rollup_of_view(relation).or_else(|| readers(relation).into_iter().next());
    let rollup = Rollup::get(found?.id);
    rollup.require_time(
        "expiry",
        "Create a rollup with a time bucket on the table too, and expire the table's rows.",
    );
    Some(rollup)
}

/// The rollups on a source, those with a time bucket first.
fn readers(source: Oid) -> Vec<Distributed> {
    let mut readers = Distributed::reading(source);
    readers.sort_by_cached_key(|reader| !Rollup::get(reader.id).definition.has_time());
    readers
}

pub fn expire(relation: Oid, cut: Tick) {
    let role = super::acting_role(relation);
    let source =
        Distributed::rollup_of_view(relation).and_then(|rollup| rollup.source).unwrap_or(relation);
    hold_shards_still(source);
    role::run_as(role, || match Distributed::rollup_of_view(relation) {
        Some(rollup) => cut_off(&rollup, cut),
        None => expire_source(relation, cut.min(LAST)),
    });
}

fn expire_source(source: Oid, cut: Tick) {
    history::require_unpublished(source);
    let readers = readers(source);
    let is_related = |other: Oid| {
        other != source
            && (relation::is_in_tree(other, source) || relation::is_in_tree(source, other))
    };
    if let Some(other) =
        Distributed::all().into_iter().find(|other| other.source.is_some_and(is_related))
    {
        let construct = format!(
            "rows cannot expire from \"{}\", as \"{}\" reads them through a parent or a partition",
            relation::name(source),
            relation::name(other.view)
        );
        Error::unsupported(construct, "Define all the rollups on the same table.").raise();
    }
    for reader in &readers {
        let (definition, name) = (Rollup::get(reader.id).definition, relation::name(reader.view));
        if definition.merging.is_none() {
            let construct = format!(
                "rows cannot expire from a distributed table under \"{name}\", which is not mergeable"
            );
            Error::unsupported(
                construct,
                "Use aggregates that have states, such as uniq and quantile.",
            )
            .raise();
        }
        if definition.has_time()
            && definition.time_column != Rollup::get(readers[0].id).definition.time_column
        {
            Error::unsupported(
                format!("\"{name}\" buckets another column than the other rollups do"),
                "Expiring needs one time column.",
            )
            .raise();
        }
    }
    const REFERENCED: &str = "SELECT true FROM pg_constraint WHERE confrelid = $1 AND confdeltype IN ('c', 'n', 'd') LIMIT 1";
    if sql(REFERENCED).bind(source).value() == Some(true) {
        Error::ExpiryCascades(source).raise();
    }
    let relations = readers.iter().filter_map(|reader| reader.states).collect();
    NodeCommand { relations, cut: Some(cut), texts: Vec::new() }
        .run_on_shards_of(source, role::current());
    Distributed::raise_horizon(source, cut);
}

fn cut_off(distributed: &Distributed, cut: Tick) {
    let rollup = Rollup::get(distributed.id);
    let (definition, now) = (&rollup.definition, clock::now(&rollup));
    let cut = definition
        .grid
        .cut_below(now.map_or(cut, |now| cut.min(now)).min(LAST))
        .max(distributed.cut.unwrap_or(FIRST));
    let bucket = text::quote(&definition.names[definition.bucket_output]);
    let is_old =
        definition.bucket_type.condition(&bucket, &(definition.grid.finite().start..cut).into());
    if Some(cut) > distributed.cut {
        define::show_from(distributed, cut);
        distributed.set_cut(cut);
    }
    sql(&format!("DELETE FROM {} WHERE {is_old}", relation::qualified_name(distributed.storage)))
        .by(role::current())
        .run();
}

/// Deletes a shard's old rows, and adds the states of exactly those rows to each rollup's history.
pub(super) fn on_shard(source: Oid, number: i64, states: &[Oid], cut: Tick) {
    let blueprints: Vec<Blueprint> = states
        .iter()
        .map(|&view| Blueprint::required(view))
        .filter(|blueprint| blueprint.source() == source)
        .collect();
    let Some(&first) = blueprints.first().filter(|_| blueprints.len() == states.len()) else {
        Error::NotByHand("run_errand").raise()
    };
    let shard = sibling(source, number).1;
    let time = role::run_as(first.owner, || bucket::find(&first.query_on(number).targets()));
    let is_old = TimeType::condition(
        time.time_type,
        &text::quote(&relation::column_name(
            shard,
            time.column.unwrap_or_else(|| Error::NotByHand("run_errand").raise()).1,
        )),
        &(FIRST + 1..cut).into(),
    );
    let names = views::live_column_names(shard);
    let types: Vec<Oid> =
        names.iter().map(|(column, _)| relation::column_type(shard, *column)).collect();
    let expired = Rows::of_types(&types, Context::current());
    let delete = format!(
        "WITH gone AS (DELETE FROM {} WHERE {is_old} RETURNING *) TABLE gone",
        relation::qualified_name(shard)
    );
    snapshot::with_next(|snapshot| {
        as_role(role::current(), &[], || {
            expired.append(Query::of(&delete, None).expanded(), None, snapshot)
        });
        let columns: Vec<i16> = names.iter().map(|(column, _)| *column).collect();
        let distributed_by = distribution_column(source);
        let place = 1 + names
            .iter()
            .position(|(_, name)| *name == distributed_by)
            .expect("the shard has it");
        for &blueprint in blueprints.iter().filter(|_| !expired.is_empty()) {
            let history = Rows::like(blueprint.states);
            as_owner_of(blueprint.states, || {
                let query = blueprint.query_on(number);
                let (index, nodes) = (
                    bucket::find(&query.targets()).source_in(query),
                    query.expressions().into_iter().flat_map(Expr::nodes).collect::<Vec<_>>(),
                );
                let used = used_columns(&nodes, index).into_iter().map(|(column, _)| column);
                if !relation::may_select_all(shard, used) {
                    Error::MissingPrivilege {
                        privilege: "SELECT",
                        object: format!("table {}", relation::name(source)),
                    }
                    .raise();
                }
                query.replace_table(index, Query::of("TABLE input", Some(&expired)), &columns);
                history.append(query.expanded(), Some(&expired), snapshot);
            });
            let placed = relation::column_number(blueprint.storage, PLACE)
                .map(|_| format!(", (SELECT c{place} FROM expired LIMIT 1)"));
            let target = relation::qualified_name(sibling(blueprint.storage, number).1);
            let insert =
                format!("INSERT INTO {target} SELECT *{} FROM input", placed.unwrap_or_default());
            sql(&insert)
                .by(blueprint.owner)
                .with_rows("input", &history)
                .with_rows("expired", &expired)
                .run();
            history.close();
        }
    });
    expired.close();
}
