//! Creates, finds and drops chunks, the partitions of a rollup's storage table.

use super::guards;
use crate::catalog::log::{self, DdlKind};
use crate::catalog::{self, Part, rollups};
use crate::error::Error;
use crate::own_ddl::{ddl, ddl_by, hand_over};
use crate::pg::Oid;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Bounds};
use crate::rollup::Rollup;
use crate::time::Length;
use std::collections::BTreeSet;
use strata_core::sql::{Ident, Literal, list};
use strata_time::calendar::DEFAULT_ORIGIN;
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

/// The chunks that end at or before `end`, oldest first.
pub fn before(rollup: &Rollup, end: Tick) -> Vec<(Oid, Span)> {
    let with_span = |chunk: Oid| {
        let (start, end) = relation::own_bounds(chunk)?;
        Some((chunk, spans(rollup, &[(start.map(Value::word), end.map(Value::word))]).pop()?))
    };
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

pub fn buckets_of(rollup: &Rollup, rows: &Rows) -> BTreeSet<Tick> {
    let (definition, mut buckets) = (&rollup.definition, BTreeSet::<Tick>::new());
    rows.for_each(|row| {
        let word = row.word(definition.bucket_output);
        buckets.insert(definition.bucket_type.tick_or_null(word));
    });
    buckets
}

/// Fills a new chunk with the rows of a span, before it has indexes.
pub type Load<'a> = &'a mut dyn FnMut(Ident, Span);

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
                Some(load) => load(chunk.clone(), span.clone()),
                None => chunks.push(span.clone()),
            }
            attach(rollup, &chunk, span);
        }
    }
    chunks.into_iter().filter(|chunk| buckets.range(chunk.clone()).next().is_some()).collect()
}

/// Creates a table to attach later, because CREATE TABLE ... PARTITION OF would block readers.
fn create_chunk(rollup: &Rollup) -> Ident {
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
    chunk
}

fn attach(rollup: &Rollup, chunk: &Ident, span: Span) {
    let (storage, time_type) = (rollup.id.qualified(Part::Storage), rollup.definition.bucket_type);
    let [start, end] = [span.start, span.end]
        .map(|bound| time_type.least_from(bound).unwrap_or(Literal::from_sql("MAXVALUE")));
    // Attaching builds the owner's indexes, and so runs the owner's code.
    ddl_by(
        rollup.owner,
        &format!(
            "ALTER TABLE {storage} ATTACH PARTITION {chunk} FOR VALUES FROM ({start}) TO ({end})"
        ),
    );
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
