//! Creates, finds and drops chunks, the partitions of a rollup's storage table.

use super::{guards, parts};
use crate::catalog::log::{self, DdlKind};
use crate::catalog::{self, Part, rollups};
use crate::error::Error;
use crate::own_ddl::{ddl, ddl_by, hand_over};
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Bounds};
use crate::pg::sql::sql;
use crate::pg::{Oid, role, text, vacuum};
use crate::rollup::Rollup;
use crate::time::Length;
use std::collections::BTreeSet;
use strata_core::sql::{Ident, Literal, list};
use strata_time::calendar::{DEFAULT_ORIGIN, MINUTE};
use strata_time::{FIRST, LAST, RangeSet, Span, Step, Tick};

pub fn spans(rollup: &Rollup, chunks: &[Bounds]) -> Vec<Span> {
    let tick = |word| rollup.definition.bucket_type.tick(word);
    chunks
        .iter()
        .map(|(start, end)| start.map_or(FIRST, tick)..end.map_or(LAST + 1, tick))
        .collect()
}

fn existing(rollup: &Rollup) -> Vec<Span> {
    let storage = rollup.id.oid(Part::Storage);
    relation::learn_partitions(storage);
    spans(rollup, &relation::partition_bounds(storage))
}

/// Returns the times that the existing chunks cover.
pub fn of(rollup: &Rollup) -> RangeSet {
    existing(rollup).into_iter().collect()
}

pub fn span_of(rollup: &Rollup, chunk: Oid) -> Option<Span> {
    let (start, end) = relation::own_bounds(chunk)?;
    spans(rollup, &[(start.map(Value::word), end.map(Value::word))]).pop()
}

/// The chunks that end at or before `end`, oldest first.
pub fn before(rollup: &Rollup, end: Tick) -> Vec<(Oid, Span)> {
    let with_span = |chunk: Oid| Some((chunk, span_of(rollup, chunk)?));
    let all = super::chunks_of(rollup.id.oid(Part::Storage)).into_iter();
    let mut chunks: Vec<_> =
        all.filter_map(with_span).filter(|(_, span)| span.end <= end).collect();
    chunks.sort_by_key(|(_, span)| span.start);
    chunks
}

/// Runs DROP TABLE or TRUNCATE on chunks, after waiting for the storage table's readers.
pub fn discard(rollup: &Rollup, command: &str, chunks: &[(Oid, Span)]) {
    if chunks.is_empty() {
        return;
    }
    let (tables, times): (Vec<Oid>, Vec<Span>) = chunks.iter().cloned().unzip();
    lock::without_queueing(&[rollup.id.oid(Part::Storage)], &tables, Mode::AccessExclusive);
    let names = list(tables.into_iter().map(relation::qualified_name));
    // Run as the owner, because TRUNCATE rebuilds indexes, which can run the owner's code.
    ddl_by(rollup.owner, &format!("{command} {}", names));
    log::log_ddl(rollup.id, DdlKind::Moved, &times.into_iter().collect());
}

/// Rewrites a chunk that is mostly free space, and takes back the room for updates from one that the watermark has left.
/// `tables` are the chunk and its TOAST table. The caller holds the refresh lock.
///
/// The chunk's readers wait for a rewrite, so it is done only for a small one, and only while it has none.
pub fn shrink(rollup: &Rollup, tables: &[Oid], has_room: bool) -> Option<()> {
    const LEAST_FREE: u64 = 1 << 20;
    const MOST_USED: u64 = 32 << 20;
    const INDEX: &str = "SELECT inhrelid FROM pg_inherits JOIN pg_index ON indexrelid = inhrelid WHERE inhparent = $1 AND indrelid = $2";
    let chunk = Some(tables[0]).filter(|&it| lock::try_relation(it, Mode::ShareUpdateExclusive))?;
    let (name, span) = (relation::qualified_name(chunk), span_of(rollup, chunk)?);
    let is_closing = has_room && rollup.entry().watermark >= Some(span.end);
    if is_closing {
        ddl(&format!("ALTER TABLE {name} RESET (fillfactor)"));
    }
    let spaces = tables.iter().map(|&it| vacuum::used_and_free_bytes(it));
    let (used, free) = spaces.fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
    // A chunk that is still written needs as much again for its next versions, and half of each page may be kept free.
    let spare = if is_closing {
        used / 2
    } else if has_room {
        3 * used
    } else {
        2 * used
    };
    (used <= MOST_USED && free > LEAST_FREE.max(spare)).then_some(())?;
    let index: Oid =
        sql(INDEX).bind(catalog::find(&parts::groups_index(rollup))?).bind(chunk).value()?;
    lock::try_relation(chunk, Mode::AccessExclusive).then(|| {
        let index = text::quote(&relation::name(index));
        ddl_by(
            rollup.owner,
            &format!("CLUSTER {name} USING {index}; ALTER TABLE {name} SET WITHOUT CLUSTER"),
        );
    })
}

pub fn buckets_of(rollup: &Rollup, rows: &Rows) -> BTreeSet<Tick> {
    let (definition, mut buckets) = (&rollup.definition, BTreeSet::<Tick>::new());
    rows.for_each(|row| {
        let word = row.word(definition.bucket_output);
        buckets.insert(definition.bucket_type.tick_or_null(word));
    });
    buckets
}

/// Fills a new chunk with the rows of a span, before it has indexes.
pub type Load<'a> = &'a mut dyn FnMut(Oid, Span);

/// Creates any missing chunks for the `rows` from `cut` on. Returns the spans of all the chunks that they belong in,
/// but for those that `load` has filled. It is called if there are enough rows for each new chunk to gain from that.
pub fn provide(
    rollup: &Rollup,
    rows: &Rows,
    cut: Option<Tick>,
    load: Option<Load<'_>>,
) -> RangeSet {
    const LEAST_LOADED: i64 = 5_000;
    /// Each load goes through all the rows.
    const MOST_LOADS: usize = 16;
    let definition = &rollup.definition;
    let buckets = buckets_of(rollup, rows).split_off(&cut.unwrap_or(FIRST));
    if buckets.is_empty() {
        return RangeSet::default();
    }
    let mut chunks = existing(rollup);
    let covered: RangeSet = chunks.iter().cloned().collect();
    let homeless: Vec<Tick> =
        buckets.iter().copied().filter(|&bucket| !covered.contains(bucket)).collect();
    if !homeless.is_empty() {
        let missing = strata_time::chunks::missing(
            &definition.grid,
            rollups::chunk_interval(rollup.id)
                .map(|it| step(Length::parse(&it, definition.bucket_type))),
            &covered,
            &homeless,
        );
        let mut load = load.filter(|_| {
            missing.len() <= MOST_LOADS && rows.count() >= LEAST_LOADED * missing.len() as i64
        });
        for span in missing {
            let chunk = create_chunk(rollup);
            match &mut load {
                Some(load) => load(chunk, span.clone()),
                None => chunks.push(span.clone()),
            }
            let chunk = relation::qualified_name(chunk);
            keep_room(rollup, &chunk, &span);
            attach(rollup, &chunk, span);
        }
    }
    chunks.into_iter().filter(|chunk| buckets.range(chunk.clone()).next().is_some()).collect()
}

/// Creates a table to attach later, because CREATE TABLE ... PARTITION OF would block readers.
fn create_chunk(rollup: &Rollup) -> Oid {
    let storage = rollup.id.qualified(Part::Storage);
    let number = relation::partition_bounds(rollup.id.oid(Part::Storage)).len() + 1;
    let is_free = |name: &String| catalog::find(name).is_none();
    let name = (number..)
        .map(|number| format!("{}_chunk_{number}", rollup.id.name(Part::Storage)))
        .find(is_free)
        .unwrap_or_default();
    let chunk = catalog::qualified(&name);
    // A publication of all tables allows DELETE only with a replica identity.
    ddl(&format!(
        "CREATE TABLE {chunk} (LIKE {storage}) USING heap; ALTER TABLE {chunk} REPLICA IDENTITY FULL"
    ));
    hand_over(&chunk, rollup.owner);
    guards::guard_part(rollup, catalog::table(&name));
    catalog::table(&name)
}

/// Keeps half of each page free from now on, if a group's row is updated by many refreshes. One refresh may update all
/// the rows of a page, and only a version that fits on its own page needs no new index entries.
fn keep_room(rollup: &Rollup, chunk: &Ident, span: &Span) {
    let definition = &rollup.definition;
    let is_wide =
        definition.grid.is_integer() || definition.grid.step().mean_width() >= 10 * MINUTE;
    if definition.takes_deltas && is_wide && rollup.entry().watermark < Some(span.end) {
        ddl(&format!("ALTER TABLE {chunk} SET (fillfactor = 50)"));
    }
}

fn attach(rollup: &Rollup, chunk: &Ident, span: Span) {
    let (storage, time_type) = (rollup.id.qualified(Part::Storage), rollup.definition.bucket_type);
    let [start, end] = [span.start, span.end]
        .map(|bound| time_type.least_from(bound).unwrap_or(Literal::from_sql("MAXVALUE")));
    // Attaching builds the owner's indexes, and so runs the owner's code.
    let attach = format!(
        "ALTER TABLE {storage} ATTACH PARTITION {chunk} FOR VALUES FROM ({start}) TO ({end})"
    );
    // Sorting these rows costs far more than scanning them, so parallel workers pay on a small table too.
    role::with_settings(&[("min_parallel_table_scan_size", "2MB")], || {
        ddl_by(rollup.owner, &attach)
    });
}

pub fn step(length: Length) -> Step {
    match length {
        _ if length.ticks() <= 0 => Error::invalid(
            "chunk_interval must be greater than zero",
            "Give a span of many buckets.",
        )
        .raise(),
        Length::Interval(interval) if interval.elapsed() == 0 => {
            Step::Months { count: interval.months.into(), origin_month: 0 }
        }
        Length::Interval(_) => Step::Fixed { width: length.ticks(), origin: DEFAULT_ORIGIN },
        Length::Integer(width) => Step::Fixed { width: width.into(), origin: 0 },
    }
}
