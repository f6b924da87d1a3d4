//! `Profile`: how many rows a rollup stores, and for how many of the source. It serves estimates only.

use crate::catalog::{Part, RollupId};
use crate::columnstore::{self, segments};
use crate::pg::sql::sql;
use crate::pg::statistics::{Borrowed, distinct_values};
use crate::pg::{Oid, relation, snapshot, text, transaction};
use crate::rollup::Rollup;
use crate::storage::chunks;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use strata_time::calendar::SECOND;
use strata_time::{Density, FIRST, LAST, RangeSet, Tick};

#[derive(Default)]
pub struct Profile {
    pub stored: Density,
    /// Those of them that are in the columnstore.
    pub compressed: Density,
    /// The source rows for each stored row.
    pub reduction: f64,
    pub rows_per_page: f64,
    watermark: Option<Tick>,
    measured_at: i64,
}

thread_local! {
    static KNOWN: RefCell<HashMap<RollupId, Rc<Profile>>> = RefCell::default();
}

impl Profile {
    /// The rollup must be locked.
    pub fn of(rollup: &Rollup) -> Rc<Self> {
        const KEPT_FOR: i64 = 10 * SECOND as i64;
        /// With fewer rows, one refresh can change the picture.
        const SETTLED: f64 = 10_000.0;
        let (now, watermark) = (transaction::clock(), rollup.entry().watermark);
        let is_current = |it: &Rc<Self>| {
            now - it.measured_at < KEPT_FOR
                && (it.watermark == watermark || it.stored.total() * it.reduction > SETTLED)
        };
        KNOWN.with_borrow(|all| all.get(&rollup.id).cloned()).filter(is_current).unwrap_or_else(
            || {
                let profile = Rc::new(Self {
                    watermark,
                    measured_at: now,
                    ..Self::measure(rollup, watermark.unwrap_or(FIRST))
                });
                KNOWN.with_borrow_mut(|all| {
                    all.retain(|_, it| now - it.measured_at < KEPT_FOR);
                    all.insert(rollup.id, Rc::clone(&profile))
                });
                profile
            },
        )
    }

    fn measure(rollup: &Rollup, watermark: Tick) -> Self {
        let chunks = chunks::before(rollup, LAST + 1);
        let pages =
            Vec::from_iter(chunks.iter().map(|&(chunk, _)| f64::from(relation::page_count(chunk))));
        let (rows_per_page, sampled) = sample(rollup, pages.iter().sum());
        let (segments, counts, first) = snapshot::with_latest(|snapshot| {
            let all = RangeSet::everything();
            let counts =
                if sampled.is_none() { columnstore::counts(rollup, 2, snapshot) } else { (0, 0) };
            let oldest = chunks
                .iter()
                .zip(&pages)
                .find(|(_, pages)| **pages > 0.0)
                .map(|((_, span), _)| span.clone().into());
            (
                segments::overlapping(rollup, &all, snapshot),
                counts,
                oldest.and_then(|it| rollup.stored_rows().first(&it, snapshot)),
            )
        });
        let (mut stored, mut compressed) = (Density::default(), Density::default());
        for ((_, chunk), pages) in chunks.iter().zip(pages) {
            let within = || segments.iter().filter(|it| chunk.contains(&it.span.start));
            let starts =
                within().map(|it| it.span.start).chain(first.filter(|first| chunk.contains(first)));
            let span = starts.min().unwrap_or(chunk.start)..chunk.end.min(watermark);
            let in_segments = within().map(|it| it.rows as f64).sum::<f64>();
            if !span.is_empty() {
                stored.0.push((span.clone(), pages * rows_per_page + in_segments));
                compressed.0.push((span, in_segments));
            }
        }
        let reduction = sampled.unwrap_or(counts.1 as f64 / counts.0.max(1) as f64).max(1.0);
        Self { stored, compressed, reduction, rows_per_page, ..Self::default() }
    }

    pub fn source_rows(&self, times: &RangeSet) -> f64 {
        self.stored.rows_in(times) * self.reduction
    }

    /// How many buckets with rows lie in `times`.
    pub fn buckets(&self, rollup: &Rollup, times: &RangeSet) -> f64 {
        let length = self.stored.times().intersection(times).length() as f64;
        (length / rollup.definition.grid.step().mean_width() as f64)
            .ceil()
            .min(self.stored.rows_in(times))
            .max(1.0)
    }
}

/// Reads a few pages of the storage table. Returns their rows for each page, and the mean of their row counts.
fn sample(rollup: &Rollup, pages: f64) -> (f64, Option<f64>) {
    const PAGES: f64 = 10.0;
    const USUAL_ROWS: f64 = 80.0;
    let count = text::quote(&rollup.stored_name(rollup.definition.row_count_output));
    let percent = (100.0 * PAGES / pages).min(100.0);
    let query = format!(
        "SELECT {count}, tableoid, (ctid::text::point)[0] FROM {} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)",
        rollup.id.qualified(Part::Storage)
    );
    let rows = sql(&query).by(rollup.owner).rows(|row| {
        (row.optional::<i64>(0).unwrap_or(0), (row.get::<Oid>(1), row.get::<f64>(2) as u32))
    });
    if rows.is_empty() {
        return (if percent < 100.0 { USUAL_ROWS } else { 0.0 }, None);
    }
    let seen = if percent < 100.0 {
        HashSet::<_>::from_iter(rows.iter().map(|row| row.1)).len() as f64
    } else {
        pages
    };
    (
        rows.len() as f64 / seen.max(1.0),
        Some(rows.iter().map(|row| row.0 as f64).sum::<f64>() / rows.len() as f64),
    )
}

/// The column of a table whose values a key has: the one that it is, or else that of the storage table.
fn origin(rollup: &Rollup, output: usize) -> (Oid, i16) {
    let definition = &rollup.definition;
    let joined =
        definition.keys.iter().find(|key| key.output == output).and_then(|key| key.joined_column);
    let of_table = |at: usize| {
        let table = definition.tables.iter().find(|table| table.joined_columns().contains(&at))?;
        Some((table.oid, table.used_columns[at - table.offset].0))
    };
    joined
        .and_then(of_table)
        .unwrap_or_else(|| (rollup.id.oid(Part::Storage), rollup.stored_number(output)))
}

/// How many values a key has, if ANALYZE has found that out.
pub fn distinct(rollup: &Rollup, output: usize) -> Option<f64> {
    let (table, column) = origin(rollup, output);
    distinct_values(table, column)
}

/// The statistics for a column of a routed scan. Its keys have the values that they have in the source.
pub fn statistics(live: Oid, column: i16) -> Option<Borrowed> {
    let rollup = Rollup::find(RollupId::of_part(live, Part::Live)?)?;
    let (definition, output) = (&rollup.definition, column as usize - 1);
    if output == definition.bucket_output {
        let distinct = Profile::of(&rollup).buckets(&rollup, &RangeSet::everything());
        return Some(Borrowed {
            table: definition.source(),
            column: definition.time_column?,
            distinct,
        });
    }
    definition.keys.iter().find(|key| key.output == output)?;
    let (table, column) = origin(&rollup, output);
    Some(Borrowed { table, column, distinct: distinct_values(table, column)? })
}
