//! The table `rollup`, which has a row for each base and each level.

use super::{FORMAT, Part, RollupId, table};
use crate::pg::datum::{FromValue, Row, ToValue};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{self, Key};
use crate::pg::{Oid, relation};
use crate::time::Grid;
use strata_core::Marks;
use strata_time::{Span, Tick};

/// A row of `strata_internal.rollup`.
#[derive(Clone, Copy)]
pub struct Entry {
    pub id: RollupId,
    pub view: Oid,
    pub materialized_only: bool,
    /// `None` until something is stored.
    pub watermark: Option<Tick>,
    /// The id of its base, which is `id` unless this is a level.
    pub base: RollupId,
    /// Before this, a level's buckets are not stored, and are always read live.
    pub first_stored: Option<Tick>,
    /// No source row at or after this time has expired.
    pub horizon: Option<Tick>,
    /// The rollup shows no bucket before this time.
    pub cut: Option<Tick>,
    pub keeps_history: bool,
    pub compressed_rows: i64,
}

impl Entry {
    fn scan(index: &str, key: Key, snapshot: Option<&Snapshot>) -> Option<Self> {
        let read = |row: &Row| Self {
            id: row.get(0),
            view: row.get(1),
            materialized_only: row.get(2),
            watermark: row.optional(3),
            base: row.get(4),
            first_stored: row.optional(5),
            horizon: row.optional(6),
            cut: row.optional(7),
            keeps_history: row.get(8),
            compressed_rows: row.get(9),
        };
        table::scan(table("rollup"), table(index), key, snapshot, read).pop()
    }

    /// Reads the entry as `snapshot` sees it or, with `None`, as last committed.
    pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Option<Self> {
        Self::scan("rollup_pkey", Key::First(id.number()), snapshot)
    }

    pub fn marks(self) -> Marks {
        let Self { first_stored, watermark, horizon, cut, .. } = self;
        Marks { first_stored, watermark, horizon, cut }
    }

    /// The times whose rows have been stored.
    pub fn stored(self, grid: &Grid) -> Span {
        self.marks().stored(grid)
    }

    /// The buckets that have expired from the rollup itself.
    pub fn cut_off(self, grid: &Grid) -> Span {
        self.marks().cut_off(grid)
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        let is_view = relation::kind(view) == Some(relation::Kind::View);
        is_view.then(|| Self::scan("rollup_view_key", Key::Second(view), None))?
    }
}

/// A base and then its levels, each after its parent, as last committed.
pub fn members(base: RollupId) -> Vec<RollupId> {
    members_at(base, None)
}

pub fn members_at(base: RollupId, snapshot: Option<&Snapshot>) -> Vec<RollupId> {
    let mut ids: Vec<RollupId> = table::scan(
        table("rollup"),
        table("rollup_base"),
        Key::Fifth(base.number()),
        snapshot,
        |row| row.get(0),
    );
    ids.sort_by_key(|id| id.number());
    ids
}

/// The bases whose source is a relation, as last committed.
pub fn bases_on(source: Oid) -> Vec<RollupId> {
    const SOURCE: usize = 13;
    let read = |row: &Row| {
        Some(row.get::<RollupId>(0))
            .filter(|&id| id == row.get(4) && row.get::<Oid>(SOURCE) == source)
    };
    table::scan(table("rollup"), Oid::INVALID, Key::All, None, read).into_iter().flatten().collect()
}

/// Registers a base. `tables` are all the relations that it reads, except a rollup that it is stacked on.
pub fn add_base(id: RollupId, view: Oid, source: Oid, tables: Vec<Oid>) {
    const ADD: &str =
        "INSERT INTO strata_internal.rollup (id, base_id, view, source, storage, tables, format)
        VALUES ($1, $1, $2, $3, $4, $5::regclass[], $6)";
    let add = sql(ADD).bind(id).bind(view).bind(source).bind(id.oid(Part::Storage));
    add.bind(tables).bind(FORMAT).run();
}

pub fn add_level(
    id: RollupId,
    base: RollupId,
    view: Oid,
    parent_view: Oid,
    first_stored: Option<Tick>,
) {
    const ADD: &str = "INSERT INTO strata_internal.rollup (id, base_id, view, source, storage, tables, first_stored, last_refresh)
        SELECT $1, id, $3, $4, $5, '{}', $6, last_refresh FROM strata_internal.rollup WHERE id = $2";
    let add = sql(ADD).bind(id).bind(base).bind(view).bind(parent_view);
    add.bind(id.oid(Part::Storage)).bind(first_stored).run();
}

/// Gives a new level the watermark and the history of its base.
pub fn start_level(id: RollupId, cut: Option<Tick>, snapshot: &Snapshot) {
    const INHERIT: &str = "UPDATE strata_internal.rollup AS level
        SET (watermark, horizon, gone, keep_history, cut) = (base.watermark, base.horizon, base.gone, base.keep_history, $2)
        FROM strata_internal.rollup AS base WHERE level.id = $1 AND base.id = level.base_id";
    sql(INHERIT).bind(id).bind(cut).at(snapshot).run();
}

/// Deletes a rollup's row, and its rows in the other catalog tables.
pub fn delete(id: RollupId) {
    let tables = [
        "invalidation",
        "relinking",
        "restructuring",
        "fault",
        "departure",
        "member",
        "job",
        "job_run",
    ];
    for table in tables.into_iter().filter(|table| super::find(table).is_some()) {
        sql(&format!("DELETE FROM strata_internal.{table} WHERE rollup_id = $1")).bind(id).run();
    }
    sql("DELETE FROM strata_internal.rollup WHERE id = $1").bind(id).run();
}

/// Returns the matching rollups, oldest first, so each comes after its parent and after the rollups below it.
fn select(condition: &str, relations: &[Oid], others: &[Oid]) -> Vec<RollupId> {
    let query = format!("SELECT id FROM strata_internal.rollup WHERE {condition} ORDER BY id");
    sql(&query).bind(relations.to_vec()).bind(others.to_vec()).column()
}

pub fn all() -> Vec<RollupId> {
    select("true", &[], &[])
}

pub fn bases() -> Vec<RollupId> {
    select("id = base_id", &[], &[])
}

/// Returns the bases that version 0.1.0 created, and that are not converted yet.
pub fn in_old_format() -> Vec<RollupId> {
    select(&format!("id = base_id AND format < {FORMAT}"), &[], &[])
}

/// Returns the rollups that have these views, even if the views have been dropped.
pub fn of_views(views: &[Oid]) -> Vec<RollupId> {
    select("view = ANY ($1)", views, &[])
}

pub fn owned_by(roles: &[Oid]) -> Vec<RollupId> {
    select(
        "id = base_id AND (SELECT relowner FROM pg_class WHERE oid = view) = ANY ($1)",
        roles,
        &[],
    )
}

/// The bases that read one of the tables, as their source or as a lookup table.
pub fn reading(tables: &[Oid]) -> Vec<RollupId> {
    select("tables && $1::regclass[]", tables, &[])
}

/// As `reading`, plus the rollups whose storage is read by a view among `relations`.
pub fn reading_or_shown_by(relations: &[Oid]) -> Vec<RollupId> {
    const READS: &str = "tables && $1::regclass[] OR EXISTS (
        SELECT FROM pg_rewrite JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
        WHERE ev_class = ANY ($1) AND refobjid = storage)";
    select(READS, relations, &[])
}

/// Returns the bases whose source is `table`, one of its ancestors, or one of its partitions.
pub fn on_tree_of(table: Oid) -> Vec<RollupId> {
    const ON: &str = "id = base_id AND (source = ANY ($2) OR source IN (SELECT relation FROM strata_internal.family($1[1], NULL)))";
    select(ON, &[table], &relation::ancestors(table))
}

/// The bases that keep history and join this table, without having it as their source.
pub fn joining(table: Oid) -> Vec<RollupId> {
    select(
        "id = base_id AND keep_history AND source <> $1[1] AND $1[1] = ANY (tables)",
        &[table],
        &[],
    )
}

/// The rollups on tables that a DELETE from this one cascades to.
pub fn on_cascades_from(table: Oid) -> Vec<RollupId> {
    const ON: &str = "source IN (WITH RECURSIVE reached (relation, is_child) AS (
            SELECT relation, false FROM strata_internal.family($1[1], NULL)
            UNION SELECT conrelid, true FROM reached JOIN pg_constraint ON confrelid = relation AND confdeltype = 'c'
        ) SELECT relation FROM reached WHERE is_child)";
    select(ON, &[table], &[])
}

/// The rollups whose queries read this one or a level of it, each with the one that it reads.
pub fn above(id: RollupId) -> Vec<(RollupId, RollupId)> {
    const ABOVE: &str = "SELECT above.id, below.id FROM strata_internal.rollup AS below
        JOIN strata_internal.rollup AS above ON above.source = below.view AND above.base_id = above.id
        WHERE $1 IN (below.id, below.base_id)";
    sql(ABOVE).bind(id).rows(|row| (row.get(0), row.get(1)))
}

fn get<T: FromValue>(id: RollupId, column: &str, snapshot: Option<&Snapshot>) -> Option<T> {
    let query = format!("SELECT {column} FROM strata_internal.rollup WHERE id = $1");
    sql(&query).bind(id).at(snapshot).value()
}

/// Returns the source or, for a level, its parent's view. That relation may have been dropped.
pub fn source(id: RollupId) -> Option<Oid> {
    get(id, "source", None)
}

pub fn tables(id: RollupId) -> Vec<Oid> {
    get::<Vec<Option<Oid>>>(id, "tables", None).into_iter().flatten().flatten().collect()
}

pub fn chunk_interval(id: RollupId) -> Option<String> {
    get(id, "chunk_interval", None)
}

/// Returns the time before which source rows had already expired when the rollup was created.
pub fn source_horizon(id: RollupId) -> Option<Tick> {
    super::is_up_to_date().then(|| get(id, "source_horizon", None))?
}

/// Whether the owner of a rollup's base has vouched for its aggregates.
pub fn trusts_aggregates(id: RollupId) -> bool {
    let base = Entry::of(id, None).filter(|_| super::is_up_to_date()).map(|entry| entry.base);
    base.and_then(|base| get(base, "immutable_aggregates", None)) == Some(true)
}

/// Returns the digest of the rollup's time zone rules, as of its last refresh.
pub fn zone_rules(id: RollupId) -> Option<i64> {
    get(id, "zone_rules", None)
}

/// Returns the offset that turns the count of source rows in frozen buckets into the count of ignored rows.
pub fn ignored_offset(id: RollupId, snapshot: &Snapshot) -> Option<i64> {
    get(id, "ignored_offset", Some(snapshot))
}

/// `change` is the SET and WHERE clauses, with the rollup as `$1` and the value as `$2`.
fn update(change: &str, id: RollupId, value: impl ToValue, snapshot: Option<&Snapshot>) {
    sql(&format!("UPDATE strata_internal.rollup SET {change}"))
        .bind(id)
        .bind(value)
        .at(snapshot)
        .run();
}

/// Sets the watermark. Like the other functions that take a `base`, it updates the base's levels too.
pub fn set_watermark(base: RollupId, watermark: Option<Tick>, snapshot: &Snapshot) {
    update("watermark = $2 WHERE base_id = $1", base, watermark, Some(snapshot));
}

/// Updates the rows without changing them, to conflict with any concurrent update.
pub fn touch(base: RollupId, snapshot: &Snapshot) {
    update("watermark = watermark WHERE base_id = $1", base, true, Some(snapshot));
}

pub fn last_refresh(base: RollupId) -> Option<i64> {
    sql("SELECT last_refresh FROM strata_internal.rollup WHERE id = $1").bind(base).value()
}

pub fn set_progress(base: RollupId, share: f64) {
    update("progress = $2 WHERE base_id = $1", base, share, None);
}

pub fn finish_refresh(base: RollupId, snapshot: &Snapshot) {
    update(
        "last_refresh = clock_timestamp(), progress = NULL WHERE base_id = $1",
        base,
        true,
        Some(snapshot),
    );
}

pub fn forget_storage(base: RollupId) {
    update("watermark = NULL, compressed_rows = 0 WHERE base_id = $1", base, true, None);
}

pub fn follow_storage(id: RollupId) {
    const FOLLOW: &str = "UPDATE strata_internal.rollup SET storage = $2 WHERE id = $1";
    sql(FOLLOW).bind(id).bind(id.oid(super::Part::Storage)).run();
}

pub fn set_keeps_history(base: RollupId, is_on: bool) {
    update("keep_history = $2 WHERE base_id = $1", base, is_on, None);
}

pub fn set_cut(id: RollupId, cut: Tick, snapshot: &Snapshot) {
    update("cut = $2 WHERE id = $1", id, cut, Some(snapshot));
}

pub fn set_materialized_only(id: RollupId, is_on: bool) {
    update("materialized_only = $2 WHERE id = $1", id, is_on, None);
}

pub fn set_trusts_aggregates(id: RollupId) {
    update("immutable_aggregates = $2 WHERE id = $1", id, true, None);
}

pub fn set_tables(id: RollupId, source: Oid, tables: Vec<Oid>) {
    update("source = $2 WHERE id = $1", id, source, None);
    update("tables = $2::regclass[] WHERE id = $1", id, tables, None);
}

pub fn set_columnstore(id: RollupId, is_on: bool) {
    update("columnstore = $2 WHERE id = $1 AND columnstore <> $2", id, is_on, None);
}

pub fn set_chunk_interval(id: RollupId, interval: Option<String>) {
    update("chunk_interval = $2 WHERE id = $1", id, interval, None);
}

pub fn set_source_horizon(id: RollupId, horizon: Tick) {
    update("source_horizon = $2 WHERE id = $1", id, horizon, None);
}

pub fn set_zone_rules(id: RollupId, digest: i64) {
    update("zone_rules = $2 WHERE id = $1", id, digest, None);
}

pub fn set_converted(id: RollupId) {
    update("format = $2 WHERE id = $1", id, FORMAT, None);
}

pub fn add_compressed_rows(id: RollupId, more: i64, snapshot: &Snapshot) {
    update("compressed_rows = compressed_rows + $2 WHERE id = $1", id, more, Some(snapshot));
}

pub fn add_ignored_offset(id: RollupId, more: i64) {
    update("ignored_offset = ignored_offset + $2 WHERE id = $1 AND $2 <> 0", id, more, None);
}
