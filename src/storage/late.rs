//! The table of late rows: those that were added or removed below the fence, or in a joined table.
//!
//! Each has a tick, its table's position in FROM, a sign, and then the columns of a joined row, with NULL for those
//! of other tables. Domains are stored as their base types, since a row that is gone could fail a new constraint.

use super::parts::declarations;
use crate::analyze::Table;
use crate::analyze::spelling::has_plain_text;
use crate::catalog::{self, Part, RollupId, log};
use crate::error;
use crate::own_ddl::{ddl, hand_over};
use crate::pg::datum::{Row, Value};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{self, Key};
use crate::pg::{relation, role, types};
use crate::rollup::Rollup;
use crate::time::TimeType;
use strata_core::sql::{Ident, list};
use strata_core::{LateRows, RANGES_PER_QUERY};
use strata_time::{FIRST, LAST, RangeSet, Span, Tick};

/// The tick of a joined table's row, which has no time. No row of the source is saved with it.
pub const JOINED: Tick = FIRST;
/// A longer value might not fit in a B-tree.
pub const LONGEST_KEY: usize = 2_600;
/// Each index costs the writers, so only this many keys get one.
const MOST_INDEXED_KEYS: usize = 3;

pub struct LateRow<Fields> {
    pub tick: Tick,
    /// Its table's position in FROM.
    pub position: usize,
    pub sign: i32,
    pub fields: Fields,
}

fn index_name(id: RollupId) -> String {
    format!("{}_tick", id.name(Part::Late))
}

/// The columns by which a reader of a few groups finds their rows. Only PostgreSQL's scalars are sure to compare without failing.
pub fn indexed_columns(base: &Rollup) -> Vec<usize> {
    let layouts = base.definition.joined_layouts();
    let keys = base.definition.keys.iter().filter(|key| key.is_sortable && !base.has_lookups());
    let is_scalar = |&column: &usize| {
        let kind = types::base_type(layouts[column].type_oid());
        has_plain_text(kind) || types::is_enum(kind)
    };
    keys.filter_map(|key| key.joined_column).filter(is_scalar).take(MOST_INDEXED_KEYS).collect()
}

pub fn create(base: &Rollup) {
    let (definition, late) = (&base.definition, base.id.qualified(Part::Late));
    if !definition.buffers_late_rows() {
        return;
    }
    let of_table = |table: &Table| {
        declarations(table.oid, &table.column_numbers(), |place, type_oid, kind| {
            let base = types::base_type(type_oid);
            let kind = if base == type_oid { kind } else { types::spelling(base) };
            format!("{} {kind}", Ident::output(table.offset + place))
        })
    };
    let heading = ["tick bigint NOT NULL", "position integer NOT NULL", "sign integer NOT NULL"];
    let columns =
        heading.map(String::from).into_iter().chain(definition.tables.iter().flat_map(of_table));
    // `vacuum_truncate` is off because truncating the table would block writers.
    ddl(&format!(
        "CREATE TABLE {late} ({}) USING heap
             WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off, toast.vacuum_truncate = off);
         ALTER TABLE {late} REPLICA IDENTITY FULL; CREATE INDEX {} ON {late} (tick)",
        list(columns),
        index_name(base.id)
    ));
    for column in indexed_columns(base) {
        ddl(&format!("CREATE INDEX ON {late} ({})", Ident::output(column)));
    }
    hand_over(&late, base.owner);
}

/// Whether the table is as `create` makes it. That of version 0.1.0 has no signs, until its rollup is converted.
pub fn is_signed(id: RollupId) -> bool {
    id.find(Part::Late).is_some_and(|late| relation::column_number(late, "sign").is_some())
}

/// Appends late rows. This waits for no lock, and needs no snapshot or privileges.
pub fn append(
    base: &Rollup,
    rows: impl Iterator<Item = LateRow<impl Iterator<Item = Option<Value>>>>,
) {
    let (tables, width) = (&base.definition.tables, base.definition.width_of_tables());
    let rows = rows.map(|LateRow { tick, position, sign, fields }| {
        let heading = [Value::of(tick as i64), Value::of(position as i32), Value::of(sign)];
        let mut row = Vec::from(heading.map(Some));
        row.resize(heading.len() + tables[position].offset, None);
        row.extend(fields.map(|field| field.map(Value::as_base_type)));
        row.resize(heading.len() + width, None);
        row
    });
    table::append(base.id.oid(Part::Late), rows);
}

/// Reads the times of all the late rows.
pub fn read(base: &Rollup, snapshot: &Snapshot) -> LateRows {
    read_times(base, FIRST..LAST, usize::MAX, snapshot)
}

/// As `read`, for some times. It skips the rest of a bucket that has many, so that a backlog costs a reader little.
pub fn sample(base: &Rollup, times: Span, snapshot: &Snapshot) -> LateRows {
    const MOST_IN_BUCKET: usize = 16;
    // The rows of joined tables come first, and can change any time.
    let start = if base.has_lookups() { FIRST } else { times.start.max(FIRST) };
    read_times(base, start..times.end.min(LAST), MOST_IN_BUCKET, snapshot)
}

/// Reads the first `most` of the source's late rows at `times`. Also returns whether any of them is a removed row.
pub fn first_rows(
    base: &Rollup,
    times: Span,
    most: usize,
    snapshot: &Snapshot,
) -> (LateRows, bool) {
    let (mut found, mut has_removed, is_signed) = (LateRows::default(), false, is_signed(base.id));
    visit_rows(base, times.start.max(JOINED + 1)..times.end.min(LAST), snapshot, &mut |row| {
        found.times.push(row.get(0));
        has_removed |= is_signed && row.get::<i32>(2) < 0;
        found.times.len() < most
    });
    (found, has_removed)
}

/// Whether a joined table has late rows.
pub fn has_joined(base: &Rollup, snapshot: &Snapshot) -> bool {
    read_times(base, JOINED..JOINED + 1, 1, snapshot).joined.is_some()
}

/// Visits the late rows at `times` in order, for as long as `visit` returns true.
fn visit_rows(
    base: &Rollup,
    times: Span,
    snapshot: &Snapshot,
    visit: &mut dyn FnMut(&Row) -> bool,
) {
    let Some(late) = base.id.find(Part::Late).filter(|_| !times.is_empty()) else { return };
    let index = catalog::find(&index_name(base.id)).unwrap_or_else(|| error::internals_altered());
    table::scan_while(
        late,
        index,
        Key::FirstIn(times.start as i64, times.end as i64),
        Some(snapshot),
        visit,
    );
}

fn read_times(base: &Rollup, times: Span, most_in_bucket: usize, snapshot: &Snapshot) -> LateRows {
    let (mut found, mut next, before) = (LateRows::default(), Some(times.start), times.end);
    while let Some(start) = next.take().filter(|&start| start < before) {
        let (mut bucket_end, mut in_bucket) = (start, 0);
        let mut visit = |row: &Row| {
            let tick: Tick = row.get(0);
            if tick == JOINED {
                (found.joined, next) = (Some(RangeSet::default()), Some(JOINED + 1));
                return false;
            }
            found.times.push(tick as i64);
            if tick >= bucket_end {
                (bucket_end, in_bucket) = (base.definition.grid.cut_above(tick + 1), 0);
            }
            in_bucket += 1;
            next = (in_bucket >= most_in_bucket).then_some(bucket_end);
            next.is_none()
        };
        visit_rows(base, start..before, snapshot, &mut visit);
    }
    found
}

/// Invalidates all that the late rows can change, so that the source supplies it instead.
pub fn invalidate(base: &Rollup, snapshot: &Snapshot) {
    let rows = sample(base, FIRST..LAST, snapshot);
    let buckets = if rows.joined.is_some() {
        RangeSet::everything()
    } else {
        rows.buckets(&base.definition.grid)
    };
    log::invalidate(base.id, &buckets);
}

/// Deletes the late rows that were read under `snapshot`, except those at the times `kept`.
pub fn consume(base: &Rollup, rows: &LateRows, kept: &RangeSet, snapshot: &Snapshot) {
    let joined = rows.joined.as_ref().map(|_| JOINED);
    let mut consumed = joined.into_iter().chain(rows.ticks()).filter(|&tick| !kept.contains(tick));
    let Some(first) = consumed.next() else { return };
    let hull = RangeSet::from(first..consumed.last().unwrap_or(first) + 1);
    for times in hull.without(kept).groups(RANGES_PER_QUERY) {
        let delete = format!("DELETE FROM {}", rows_at(base, &times));
        role::with_settings(BY_INDEX, || sql(&delete).by(base.owner).at(snapshot).run());
    }
}

/// The table's statistics are always out of date, and most of its pages may be empty.
pub const BY_INDEX: &[(&str, &str)] =
    &[("enable_seqscan", "off"), ("jit", "off"), ("max_parallel_workers_per_gather", "0")];

/// Returns `table WHERE ...` for the late rows at `times`, to follow FROM.
pub fn rows_at(base: &Rollup, times: &RangeSet) -> String {
    let condition = match *times == RangeSet::everything() {
        true => strata_core::sql::Predicate::always(),
        false => TimeType::BigInt.condition(&Ident::from_sql("tick"), times),
    };
    format!("{} WHERE {condition}", base.id.qualified(Part::Late))
}
