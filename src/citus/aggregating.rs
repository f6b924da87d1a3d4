//! Aggregating tables that are distributed by a column of their key. Each shard merges its own rows.

use super::nodes::NodeCommand;
use super::shard::sibling;
use super::{colocate, ddl, distribution_column, follow, hold_shards_still, require_coordinator};
use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Part};
use crate::error::Error;
use crate::ingest::aggregating::rules::Rule;
use crate::ingest::aggregating::view::{self, Column};
use crate::ingest::aggregating::{Aggregating, sums, triggers};
use crate::ingest::feed::waiting::{Queue, Waiting};
use crate::own_ddl::{self, hand_over};
use crate::pg::call::{Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::sql::sql;
use crate::pg::transaction::Event;
use crate::pg::{Oid, relation, role, text};
use crate::storage::views;
use std::cell::Cell;

/// Replaces a distributed table with a view. The table becomes the storage, and keeps its rows and indexes.
pub fn replace(table: Oid, rules: Vec<Rule>, columns: &[Column], key: &[String]) -> Aggregating {
    require_coordinator();
    let (name, place) = (relation::name(table), distribution_column(table));
    if !key.contains(&place) {
        let construct = format!(
            "\"{name}\" is distributed by \"{place}\", which is not in the key, so a key's rows would be on several shards"
        );
        Error::unsupported(
            construct,
            "Add it to the key, or distribute the table by a column of the key.",
        )
        .raise();
    }
    let (id, schema, owner) = (
        catalog::fresh_id().for_distributed_table(),
        relation::schema(table),
        relation::owner(table).expect("the table is locked"),
    );
    let [storage, partial] = ["storage", "partial"].map(|part| format!("strata_{part}_{id}"));
    let qualified = |name: &str| relation::qualify(schema, name);
    let late = qualified(&partial);
    if let Some(steps) = sums::storage_steps(table, &rules, columns) {
        ddl(&format!("ALTER TABLE {} {steps}", relation::qualified_name(table)));
    }
    ddl(&format!("CREATE TABLE {late} (LIKE {})", relation::qualified_name(table)));
    own_ddl::on_all_nodes(|| hand_over(&late, owner));
    let partial = relation::find(schema, &partial).expect("it was just created");
    colocate(partial, &place, table);

    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let both = format!(
        "SELECT {0} FROM {1} UNION ALL SELECT {0} FROM {late}",
        text::quote_all(&names),
        qualified(&storage)
    );
    let rename =
        || ddl(&format!("ALTER TABLE {} RENAME TO {storage}", relation::qualified_name(table)));
    let view = own_ddl::on_all_nodes(|| {
        views::take_place(table, &names, &view::merging(&rules, columns, &both, None), &[], rename)
    });
    let in_order = names.iter().filter(|name| key.contains(name));
    ddl(&format!(
        "CREATE INDEX {storage}_groups ON {} (hash_record(ROW({})))",
        qualified(&storage),
        text::quote_all(in_order)
    ));
    // Citus needs a replica identity to move a shard by logical replication.
    [qualified(&storage), late]
        .iter()
        .for_each(|table| ddl(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")));

    let new = Distributed {
        id,
        view,
        storage: table,
        partial,
        states: None,
        source: None,
        keeps_history: false,
        horizon: None,
        cut: None,
    };
    new.register();
    follow::share_rights(&new);
    triggers::create(view);
    Aggregating::register(id, view, rules)
}

/// Merges the partial rows on every shard. Returns how many there were at the start.
pub fn merge(table: &Aggregating) -> i64 {
    let (storage, partial) = (table.id.oid(Part::Storage), table.id.oid(Part::Late));
    let role = super::acting_role(storage);
    let count = sql(&format!("SELECT count(*) FROM {}", relation::qualified_name(partial)))
        .by(role)
        .value()
        .unwrap_or(0);
    if count > 0 {
        hold_shards_still(storage);
        let columns = view::columns_of(storage);
        let keys = text::quote_all(table.keys().into_iter().map(|key| &columns[key].name));
        let merging =
            view::merging(&table.rules, &columns, "TABLE fresh UNION ALL TABLE stored", None);
        NodeCommand { relations: vec![storage], cut: None, texts: vec![keys, merging] }
            .run_on_shards_of(partial, role);
        catalog::aggregating::add_absorbed(table.id, count, None);
    }
    count
}

/// Merges one shard's partial rows. `texts` is SQL from the caller, so it runs with the caller's own rights.
pub(super) fn merge_shard(partial: Oid, number: i64, relations: &[Oid], texts: &[Option<String>]) {
    let (&[storage], [Some(keys), Some(merging)]) = (relations, texts) else {
        Error::NotByHand("run_errand").raise()
    };
    let [partial, storage] = [partial, sibling(storage, number).1].map(relation::qualified_name);
    let merge = format!(
        "WITH fresh AS (DELETE FROM {partial} RETURNING *),
         stored AS (DELETE FROM {storage} WHERE hash_record(ROW({keys})) = ANY (ARRAY(SELECT DISTINCT hash_record(ROW({keys})) FROM fresh)) RETURNING *)
         INSERT INTO {storage} {merging}"
    );
    role::with_settings(&[("jit", "off"), ("enable_seqscan", "off")], || {
        sql(&merge).by(role::current()).run()
    });
}

/// Buffers the rows that one statement inserts, to send them to the shards together when it ends.
pub struct Outbox {
    view: Oid,
    partial: Oid,
    waiting: Waiting<(Oid, Oid)>,
}

thread_local! {
    /// The buffered batches, each labelled with its view and its table of partial rows.
    static UNSENT: Queue<(Oid, Oid)> = const { Queue::new() };
    static SENDING: Cell<Option<Rows>> = const { Cell::new(None) };
}

impl Outbox {
    pub fn open(view: Oid, partial: Oid) -> Self {
        Self { view, partial, waiting: Waiting::default() }
    }

    pub fn push(&self, fields: &[Option<Value>]) {
        let start = || {
            let types =
                (1..=fields.len() as i16).map(|column| relation::column_type(self.view, column));
            ((self.view, self.partial), types.collect())
        };
        UNSENT.with(|unsent| self.waiting.push(unsent, fields, start));
    }

    pub fn send_all(view: Oid) {
        let send = |(_, partial): (Oid, Oid), rows: Rows| {
            let table = relation::qualified_name(partial);
            SENDING.set(Some(rows));
            sql(&format!(
                "INSERT INTO {table} SELECT * FROM strata_internal.rows_for_shards(NULL::{table})"
            ))
            .by(role::current())
            .run();
            SENDING.take().into_iter().for_each(Rows::close);
        };
        UNSENT.with(|unsent| unsent.drain(|&(own, _)| own == view, send));
    }

    pub fn on_transaction(event: Event) {
        SENDING.set(None);
        UNSENT.with(|unsent| unsent.on_transaction(event));
    }
}

// Citus cannot read a named tuplestore, so this function returns the buffered rows.
sql_function!(strata_rows_for_shards, |call| -> Opaque {
    call.return_buffer(
        SENDING.take().unwrap_or_else(|| Error::NotByHand("rows_for_shards").raise()),
    )
});

/// Returns the table, or raises an error if it is distributed.
pub fn local(table: Aggregating) -> Aggregating {
    if table.id.is_distributed_table() {
        Error::NotForDistributed(table.view).raise();
    }
    table
}
