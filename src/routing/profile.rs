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
use strata_time::calendar::{MINUTE, SECOND};
use strata_time::{Density, FIRST, LAST, RangeSet, Tick};

#[derive(Clone, Default)]
pub struct Profile {
    pub stored: Density,
    /// Those of them that are in the columnstore.
    pub compressed: Density,
    /// The source rows for each stored row.
    pub reduction: f64,
    pub rows_per_page: f64,
    watermark: Option<Tick>,
    measured_at: i64,
    /// The storage table and its chunks. VACUUM and ANALYZE tell of these when they have changed much.
    relations: Rc<[Oid]>,
}

thread_local! {
    static KNOWN: RefCell<HashMap<RollupId, Rc<Profile>>> = RefCell::default();
}

pub fn forget(relation: Option<Oid>) {
    KNOWN.with_borrow_mut(|all| {
        all.retain(|_, it| relation.is_some_and(|relation| !it.relations.contains(&relation)))
    });
}

impl Profile {
    /// The rollup must be locked.
    pub fn of(rollup: &Rollup) -> Rc<Self> {
        let (now, watermark) = (transaction::clock(), rollup.entry().watermark);
        let known = KNOWN
            .with_borrow(|all| all.get(&rollup.id).cloned())
            .and_then(|it| it.as_of(now, watermark));
        let profile = known.unwrap_or_else(|| {
            Rc::new(Self {
                watermark,
                measured_at: now,
                ..Self::measure(rollup, watermark.unwrap_or(FIRST))
            })
        });
        KNOWN.with_borrow_mut(|all| all.insert(rollup.id, Rc::clone(&profile)));
        profile
    }

    /// Carries a measurement forward to another watermark, as if rows had come at the same rate. `None` if it is too old for that.
    fn as_of(self: Rc<Self>, now: i64, watermark: Option<Tick>) -> Option<Rc<Self>> {
        /// With fewer source rows, one refresh can change the picture.
        const SETTLED: f64 = 10_000.0;
        let is_settled = self.stored.total() * self.reduction > SETTLED;
        (Tick::from(now - self.measured_at) < if is_settled { 10 * MINUTE } else { SECOND })
            .then_some(())?;
        if self.watermark == watermark {
            return Some(self);
        }
        let (mut later, (from, to)) =
            (Self { watermark, ..(*self).clone() }, self.watermark.zip(watermark)?);
        let (span, rows) =
            later.stored.0.last_mut().filter(|(span, _)| is_settled && span.end == from)?;
        (0..=self.stored.times().length() / 10).contains(&(to - from)).then_some(())?;
        (*rows, span.end) = (*rows * (to - span.start) as f64 / (from - span.start) as f64, to);
        Some(Rc::new(later))
    }

    fn measure(rollup: &Rollup, watermark: Tick) -> Self {
        let chunks = chunks::before(rollup, LAST + 1);
        let pages =
            Vec::from_iter(chunks.iter().map(|&(chunk, _)| f64::from(relation::page_count(chunk))));
        let (rows_per_page, sampled) = sample(rollup, pages.iter().sum(), FEW_PAGES);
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
        let relations =
            chunks.iter().map(|&(chunk, _)| chunk).chain([rollup.id.oid(Part::Storage)]).collect();
        Self { stored, compressed, reduction, rows_per_page, relations, ..Self::default() }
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

const FEW_PAGES: f64 = 10.0;

/// Reads about `wanted` pages of the storage table. Returns their rows for each page, and the mean of their row counts.
fn sample(rollup: &Rollup, pages: f64, wanted: f64) -> (f64, Option<f64>) {
    const MOST_PAGES: f64 = 1_000.0;
    const USUAL_ROWS: f64 = 80.0;
    let count = text::quote(&rollup.stored_name(rollup.definition.row_count_output));
    let percent = (100.0 * wanted / pages).min(100.0);
    let query = format!(
        "SELECT {count}, tableoid, (ctid::text::point)[0] FROM {} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)",
        rollup.id.qualified(Part::Storage)
    );
    let rows = sql(&query).by(rollup.owner).rows(|row| {
        (row.optional::<i64>(0).unwrap_or(0), (row.get::<Oid>(1), row.get::<f64>(2) as u32))
    });
    // Pages that hold only dead rows say nothing of the live ones.
    if rows.is_empty() && percent < 100.0 && wanted < MOST_PAGES {
        return sample(rollup, pages, 10.0 * wanted);
    }
    if rows.is_empty() {
        return (if percent < 100.0 { USUAL_ROWS } else { 0.0 }, None);
    }
    let seen = if percent < 100.0 && wanted == FEW_PAGES {
        HashSet::<_>::from_iter(rows.iter().map(|row| row.1)).len() as f64
    } else {
        pages.min(wanted)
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

/// How many values a key has. Without statistics it is the planner's own guess.
pub fn distinct(rollup: &Rollup, output: usize) -> f64 {
    let (table, column) = origin(rollup, output);
    distinct_values(table, column).unwrap_or(pgrx::pg_sys::DEFAULT_NUM_DISTINCT.into())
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
