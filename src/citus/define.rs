//! Creating a distributed rollup, a level or a state view, on the coordinator.
//!
//! Its parts are in the view's schema, not ours, because Citus creates a moved shard as its table's owner.

use super::{
    colocate, ddl, distribution_column, follow, hold_shards_still, nodes, require_coordinator,
};
use crate::aggregates::plain_merger;
use crate::analyze::merging::{Column, Merging};
use crate::analyze::{Obstacle, forms, marker};
use crate::catalog::Part;
use crate::catalog::distributed::Distributed;
use crate::code::claims;
use crate::ddl::create::{Defined, Request};
use crate::error::{self, Error};
use crate::own_ddl::{self, hand_over};
use crate::pg::edit::{Output, as_portable_text};
use crate::pg::query::Query;
use crate::pg::sharding::{Spread, spread_of};
use crate::pg::sql::{has_rows, sql};
use crate::pg::transaction::Control;
use crate::pg::{Oid, relation, role, routine, text, types};
use crate::rollup::Rollup;
use crate::storage::parts;
use pgrx::pg_sys::INT8OID;
use strata_core::family::PlainRule;
use strata_core::sql::{Ident, Role, list, merge_query};
use strata_time::{NULL, RangeSet, Tick};

/// The distribution column of the history table, when the source's distribution column is not a group key.
pub const PLACE: &str = "strata_place";

/// The outputs that shards return: the keys and the states, or every output if the rollup is not mergeable.
fn carried(rollup: &Rollup) -> Vec<usize> {
    let definition = &rollup.definition;
    let is_carried = |&output: &usize| {
        definition
            .merging
            .as_ref()
            .is_none_or(|merging| !matches!(merging.columns[output], Column::Value { .. }))
    };
    (0..definition.output_count()).filter(is_carried).collect()
}

fn names(rollup: &Rollup) -> Vec<Ident> {
    carried(rollup)
        .into_iter()
        .map(|output| text::quote(&rollup.definition.names[output]))
        .collect()
}

/// Returns the output that is the source's distribution column, if that is a group key.
fn placing_key(rollup: &Rollup) -> Option<usize> {
    let (definition, source) = (&rollup.definition, rollup.definition.source());
    let column = relation::column_number(source, &distribution_column(source));
    definition.keys.iter().find(|key| key.source_column == column).map(|key| key.output)
}

fn placing_name(rollup: &Rollup) -> &str {
    placing_key(rollup).map_or(PLACE, |output| &rollup.definition.names[output])
}

fn check(rollup: &Rollup, obstacle: Option<Obstacle>) {
    require_coordinator();
    let (source, name) = (rollup.definition.source(), relation::name);
    if let Some(&lookup) = rollup
        .tables()
        .iter()
        .find(|&&table| table != source && spread_of(table) != Some(Spread::Reference))
    {
        let construct = format!(
            "a rollup on a distributed table cannot join \"{}\", which is no reference table",
            name(lookup)
        );
        Error::unsupported(
            construct,
            "Make it one with create_reference_table, or join it when reading.",
        )
        .raise();
    }
    if rollup.tables().iter().filter(|&&table| table == source).count() > 1 {
        Error::unsupported(
            "a rollup cannot join a distributed table to itself",
            "Join the rollup when reading.",
        )
        .raise();
    }
    follow::require_no_row_security(&rollup.tables());
    if rollup.definition.names.iter().any(|name| name == PLACE) {
        let construct = format!("a distributed rollup cannot have a column named \"{PLACE}\"");
        Error::unsupported(construct, "Give it another name.").raise();
    }
    if let Some(Obstacle { what, instead }) = obstacle.filter(|_| placing_key(rollup).is_none()) {
        let column = distribution_column(source);
        Error::unsupported(
            format!("the shards of \"{}\" cannot be merged, because of {what}", name(source)),
            format!("Group by the distribution column \"{column}\" too. Otherwise: {instead}"),
        )
        .raise();
    }
}

/// Creates a distributed rollup whose definition is already stored. Returns its view.
pub fn create(schema: Oid, request: &Request, defined: Defined) -> Oid {
    let Defined { rollup, columns, obstacle, .. } = defined;
    let (rollup, columns) = (&rollup, &columns);
    if rollup.definition.time_type != rollup.definition.time_type.decoded() {
        Error::unsupported(
            "a rollup on a distributed table cannot bucket a UUID or to_timestamp of a column",
            "Add a generated column for the time.",
        )
        .raise();
    }
    claims::require_default_path(rollup);
    claims::claim(rollup);
    check(rollup, obstacle);
    let keeps_history = request.options.for_shards();
    let new = build(rollup, (schema, &request.target.name), columns, None, keeps_history);
    if request.may_commit && request.options.with_data != Some(false) {
        Control::take(|_| nodes::refresh(&new, Default::default(), false));
    }
    new.view
}

fn build(
    rollup: &Rollup,
    (schema, name): (Oid, &str),
    columns: &[String],
    parent: Option<&Distributed>,
    keeps_history: bool,
) -> Distributed {
    let (id, definition, source) = (rollup.id, &rollup.definition, rollup.definition.source());
    let qualified = |name: &str| relation::qualify(schema, name);
    let made = |name: &str, statement: &dyn Fn(&Ident) -> String| {
        ddl(&statement(&qualified(name)));
        if role::current() != rollup.owner {
            own_ddl::on_all_nodes(|| hand_over(&qualified(name), rollup.owner));
        }
        relation::find(schema, name).expect("it was just created")
    };
    // Block expiry, which cannot see this rollup yet and would delete rows without keeping their history.
    hold_shards_still(source);

    let all = parts::columns(rollup, &definition.names);
    let mut declarations: Vec<String> =
        carried(rollup).into_iter().map(|output| all[output].clone()).collect();
    if placing_key(rollup).is_none() {
        let column = relation::column_number(source, &distribution_column(source))
            .expect("the table has it");
        declarations
            .extend(parts::declarations(source, &[column], |_, _, kind| format!("{PLACE} {kind}")));
    }
    let bucket = text::quote(&definition.names[definition.bucket_output]);
    let storage = made(&format!("strata_storage_{id}"), &|table| {
        format!(
            "CREATE TABLE {table} ({}); ALTER TABLE {table} REPLICA IDENTITY FULL; CREATE INDEX ON {table} ({bucket})",
            declarations.join(", ")
        )
    });
    colocate(storage, placing_name(rollup), source);

    let finer = parent
        .filter(|parent| has_same_rows(rollup, &Rollup::get(parent.id)))
        .map(|parent| parent.storage);
    let query = portable(rollup, || states_query(rollup, &[&[storage], finer.as_slice()].concat()));
    let states = made(&format!("strata_states_{id}"), &|view| {
        format!("CREATE VIEW {view} ({}) AS {query}", list(names(rollup)))
    });
    let cut = parent.and_then(|parent| parent.cut).map(|cut| definition.grid.cut_above(cut));
    let partial = made(&format!("strata_shards_{id}"), &|view| {
        format!("CREATE VIEW {view} AS {}", partial_query(rollup, storage, states, cut))
    });

    let horizon = parent.and_then(|parent| parent.horizon);
    let mut new = Distributed {
        id,
        view: Oid::INVALID,
        storage,
        partial,
        states: Some(states),
        source: Some(source),
        keeps_history,
        horizon,
        cut,
    };
    let query = view_query(&new, &Ident::outputs(columns.len()), parent.map(|parent| parent.view));
    new.view =
        made(name, &|view| format!("CREATE VIEW {view} ({}) AS {query}", text::quote_all(columns)));
    new.register();
    follow::share_rights(&new);
    new
}

fn portable(rollup: &Rollup, query: impl FnOnce() -> Query) -> String {
    role::run_as(rollup.owner, || as_portable_text(|| query().text()))
}

/// Whether both aggregate the same source rows. A HAVING condition with no aggregate may filter only the level's.
fn has_same_rows(level: &Rollup, parent: &Rollup) -> bool {
    let conditions = |rollup: &Rollup| marker::split(rollup.query(Part::Definition)).1.len();
    conditions(level) == conditions(parent)
}

/// The query of the states view. Its markers name `marked`: the rollup's storage, then its parent's.
fn states_query(rollup: &Rollup, marked: &[Oid]) -> Query {
    let query = forms::marked(rollup.query(Part::Definition), marked);
    let all = forms::outputs(query);
    let outputs: Vec<Output> = carried(rollup).into_iter().map(|output| all[output]).collect();
    query.regrouped(&outputs, query.where_clause().as_slice(), query.having().as_slice())
}

fn partial_query(rollup: &Rollup, storage: Oid, states: Oid, cut: Option<Tick>) -> String {
    let definition = &rollup.definition;
    let shown = cut.map(|cut| {
        let kept = RangeSet::from(definition.grid.finite().start..cut).complement();
        format!(
            " AND {}",
            definition
                .bucket_type
                .condition(&text::quote(&definition.names[definition.bucket_output]), &kept)
        )
    });
    // Naming the lookup tables makes Citus read on the connection that has this transaction's changes to them.
    let lookups = rollup.tables().into_iter().filter(|&table| table != definition.source());
    let lookups =
        lookups.map(|table| format!("EXISTS (SELECT FROM {})", relation::qualified_name(table)));
    format!(
        "SELECT {} FROM {} WHERE strata_internal.on_shard({}, {}, {}){}",
        list(names(rollup)),
        relation::qualified_name(storage),
        text::quote(placing_name(rollup)),
        relation::regclass(states),
        lookups.chain(["true".into()]).collect::<Vec<_>>().join(" AND "),
        shown.unwrap_or_default(),
    )
}

pub(super) fn show_from(distributed: &Distributed, cut: Tick) {
    let states = distributed.states.expect("it is a rollup");
    let query = partial_query(&Rollup::get(distributed.id), distributed.storage, states, Some(cut));
    ddl(&format!(
        "CREATE OR REPLACE VIEW {} AS {query}",
        relation::qualified_name(distributed.partial)
    ));
}

/// Like `scan::view_query`. The view will depend on `needed`, and be dropped with it.
fn view_query(distributed: &Distributed, outputs: &str, needed: Option<Oid>) -> String {
    let rollup = Rollup::get(distributed.id);
    let mut conditions: Vec<String> = needed.map(marker::spelling).into_iter().collect();
    let rows = match &rollup.definition.merging {
        Some(merging) => {
            conditions
                .extend(merging.shown_output().map(|output| Ident::output(output).to_string()));
            portable(&rollup, || merging_query(&rollup, merging, distributed.partial))
        }
        None => format!("TABLE {}", relation::qualified_name(distributed.partial)),
    };
    conditions.push("true".into());
    let all = Ident::outputs(rollup.definition.output_count());
    format!("SELECT {outputs} FROM ({rows}) AS buckets ({all}) WHERE {}", conditions.join(" AND "))
}

/// Returns a query that merges the shards' rows, read through the view `partial`, into one row for each group.
fn merging_query(rollup: &Rollup, merging: &Merging, partial: Oid) -> Query {
    let mut columns = merging.merge_columns();
    for ((merged, column), name) in
        columns.iter_mut().zip(&merging.columns).zip(&rollup.definition.names)
    {
        merged.input = text::quote(name);
        // Citus cannot EXPLAIN ANALYZE its own way of splitting an aggregate that is not built in, and
        // does not know `min` and `max` of an enum or an array.
        let &Column::State(aggregate, state_type) = column else { continue };
        let is_polymorphic =
            !routine::is_builtin(state_type) || types::element_type(state_type).is_some();
        match aggregate.family.plain_rule().filter(|_| routine::is_builtin(aggregate.function)) {
            Some(PlainRule::Sum) if state_type == INT8OID => {
                (merged.role, merged.cast) =
                    (Role::State(Ident::from_sql("sum").into()), Some("bigint".into()));
            }
            Some(rule @ (PlainRule::Min | PlainRule::Max)) if is_polymorphic => {
                merged.role = Role::State(plain_merger(rule, state_type).into())
            }
            _ => {}
        }
    }
    let merged = merge_query(&columns, &relation::qualified_name(partial).to_string(), None);
    let text = format!("SELECT * FROM ({merged}) AS merged");
    let query = Query::of(&text, None);
    merging.fill_in_values(query);
    query
}

/// Creates a level whose definition is already stored. Before `first_stored`, its parent's buckets do not nest in it.
pub fn add_level(
    parent: &Distributed,
    level: &Rollup,
    target: (Oid, &str),
    columns: &[String],
    first_stored: Option<Tick>,
) -> Oid {
    require_coordinator();
    hold_shards_still(level.definition.source());
    let parent = Distributed::of(parent.id).unwrap_or_else(|| Error::RollupDropped.raise());
    let (finer, history) = (Rollup::get(parent.id), relation::qualified_name(parent.storage));
    let unfit = if has_same_rows(level, &finer) { first_stored } else { Some(NULL) };
    let is_before = |end: Tick| {
        let definition = &finer.definition;
        let early = definition.bucket_type.condition(
            &text::quote(&definition.names[definition.bucket_output]),
            &(strata_time::FIRST..end).into(),
        );
        has_rows(&format!("{history} WHERE {early}"), role::current())
    };
    if parent.horizon.is_some() && unfit.is_some_and(is_before) {
        Error::unsupported(
            "this level cannot be made from the history of its parent",
            "Keep the parent's time zone and the keys that HAVING uses.",
        )
        .raise();
    }
    let new = build(level, target, columns, Some(&parent), parent.keeps_history);
    if let Some(cut) = new.cut {
        let cut = level.definition.bucket_type.display(cut);
        error::notice(format!(
            "\"{}\" shows nothing before {cut}, because its parent has expired there",
            target.1
        ));
    }
    if parent.horizon.is_some() {
        let mut given = names(level);
        given.extend(placing_key(level).is_none().then(|| text::quote(placing_name(&finer))));
        let at = carried(level)
            .iter()
            .position(|&output| output == level.definition.bucket_output)
            .expect("the bucket is a key");
        let coarser = portable(level, || {
            let query = Query::of(&format!("SELECT {} FROM {history}", list(&given)), None);
            let bucket = &level.definition.merging.as_ref().expect("a level is mergeable").bucket;
            query.set_output(at, bucket.load().with_columns(|_| query.targets()[at].expr.copy()));
            query
        });
        sql(&format!("INSERT INTO {} {coarser}", relation::qualified_name(new.storage)))
            .by(role::current())
            .run();
    }
    new.view
}

pub fn add_state_view(
    distributed: &Distributed,
    (schema, name): (Oid, &str),
    columns: &[String],
    outputs: &str,
) -> Oid {
    require_coordinator();
    let view = relation::qualify(schema, name);
    ddl(&format!(
        "CREATE VIEW {view} ({}) AS {}",
        text::quote_all(columns),
        view_query(distributed, outputs, Some(distributed.view))
    ));
    ddl(&format!(
        "ALTER VIEW {view} OWNER TO {}",
        role::quoted_name(Rollup::get(distributed.id).owner)
    ));
    follow::share_rights(distributed);
    relation::find(schema, name).expect("it was just created")
}
