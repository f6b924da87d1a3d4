//! Refusing DDL after which an aggregating table's states would be unreadable, or mean something else.
//!
//! A state of `first`, `last`, `arg_min` or `arg_max` names its types and has their binary form, and
//! `uniq` counts an enum by its label. Unlike a rollup's, these states cannot be computed again.

use crate::catalog::{self, Part};
use crate::error::Error;
use crate::ingest::aggregating::Aggregating;
use crate::ingest::aggregating::rules::Rule;
use crate::ingest::feed::Feed;
use crate::pg::datum::Row;
use crate::pg::event::Ddl;
use crate::pg::event_objects::Object;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, setting, transaction, types, wire};
use strata_states::arg::Extreme;
use strata_states::{Kind, external, top_k};

/// For an event trigger, at the end of any command.
pub fn guard(command: &Ddl) {
    const NAMED: &str = "SELECT CASE classid WHEN 'pg_type'::regclass THEN objid
            WHEN 'pg_class'::regclass THEN (SELECT reltype FROM pg_class WHERE oid = objid) END
        FROM pg_event_trigger_ddl_commands()
        WHERE classid = ANY ('{pg_type, pg_class, pg_collation, pg_namespace, pg_extension}'::regclass[]) AND object_type <> 'index'";
    let renames = command.renames() && !command.renames_column();
    if !(renames || command.changes_binary_form()) || !catalog::has_had_rows("aggregating") {
        return;
    }
    let named: Vec<Option<Oid>> = sql(NAMED).rows(|row| row.optional(0));
    let former = command.former_name().unwrap_or_default();
    for table in Aggregating::all_local().iter().filter(|_| !named.is_empty()) {
        for (output, &rule) in table.rules.iter().enumerate() {
            let Rule::State(kind) = rule else { continue };
            let column = relation::column_name(table.view, output as i16 + 1);
            let is_changed = |&held: &Oid| {
                !renames && with_parts(held).into_iter().any(|part| named.contains(&Some(part)))
            };
            let is_harmed = match kind {
                Kind::Uniq | Kind::UniqExact => {
                    let feeds = Feed::filling(table.view);
                    feeds.iter().any(|feed| feed.argument_types(&column).iter().any(is_changed))
                        && table.any_state(output, kind).is_some()
                }
                _ if holds_values(kind) => table.any_state(output, kind).is_some_and(|stored| {
                    let Some(names) = names_in(kind, &stored) else { return false };
                    match types_of(names) {
                        Some(held) => held.iter().any(is_changed),
                        None => renames && names.iter().any(|name| name.contains(&former)),
                    }
                }),
                _ => false,
            };
            if is_harmed {
                refuse(table, &column);
            }
        }
    }
}

/// For what a command has dropped. A type of the same name could not be trusted to read the states.
pub fn guard_drop(dropped: &[Object]) {
    let types = Vec::from_iter(dropped.iter().filter(|it| it.kind == "type").map(|it| &it.name));
    if types.is_empty() || setting::is_replaying_dump() || !catalog::has_had_rows("aggregating") {
        return;
    }
    let has_lost_type = |[value_type, by_type, _]: [&str; 3]| {
        let is_lost = |name: &str| {
            types.iter().any(|&it| name.contains(it)) && wire::look_up_type(name).is_none()
        };
        is_lost(value_type) || is_lost(by_type)
    };
    // The command may have dropped the table too.
    let is_whole = |table: &&Aggregating| relation::kind(table.view).is_some();
    for table in Aggregating::all_local().iter().filter(is_whole) {
        for (output, &rule) in table.rules.iter().enumerate() {
            if let Rule::State(kind) = rule
                && holds_values(kind)
                && let Some(stored) = table.any_state(output, kind)
                && names_in(kind, &stored).is_some_and(has_lost_type)
            {
                refuse(table, &relation::column_name(table.view, output as i16 + 1));
            }
        }
    }
}

fn refuse(table: &Aggregating, column: &str) -> ! {
    Error::unsupported(
        format!(
            "the states in column \"{column}\" of \"{}\" would not survive this change, as they go by the names, fields and labels of their types",
            relation::name(table.view)
        ),
        "Drop that column first, with strata.drop_column. States of values that are cast to text stay free of this.",
    )
    .raise()
}

/// `None` if one of its names means nothing now.
fn types_of([value_type, by_type, collation]: [&str; 3]) -> Option<[Oid; 2]> {
    transaction::attempt(|| wire::find_collation(collation)).ok()?;
    Some([wire::look_up_type(value_type)?, wire::look_up_type(by_type)?])
}

fn holds_values(kind: Kind) -> bool {
    kind.keeps_a_row() || kind == Kind::TopK
}

/// The names of a state's type of value, of the type that it is compared by, and of its collation.
fn names_in(kind: Kind, stored: &[u8]) -> Option<[&str; 3]> {
    match kind {
        Kind::TopK => top_k::value_type(stored).ok().map(|name| [name, name, ""]),
        _ => Extreme::read(kind, stored).ok().map(|it| [it.value_type, it.by_type, it.collation]),
    }
}

fn with_parts(type_oid: Oid) -> Vec<Oid> {
    let base = types::base_type(type_oid);
    wire::parts(base).into_iter().flat_map(with_parts).chain([base]).collect()
}

impl Aggregating {
    /// States merge only with those of the same types, so one stands for its column.
    fn any_state(&self, output: usize, kind: Kind) -> Option<Vec<u8>> {
        let [stored, late] = [Part::Storage, Part::Late].map(|part| self.id.qualified(part));
        let query = format!(
            "SELECT state FROM (SELECT {0} FROM {stored} UNION ALL SELECT {0} FROM {late}) AS states (state) WHERE state IS NOT NULL LIMIT 1",
            self.columns()[output]
        );
        let read =
            |row: &Row| external::from_binary(kind, &row.field(0)?.sent()).ok().map(<[u8]>::to_vec);
        sql(&query).by(self.owner()).first(read)?
    }
}
