//! Compresses old chunks into segments.

use super::column::{Builder, Format};
use super::segments;
use crate::catalog::{Part, RollupId, rollups};
use crate::code::as_owner;
use crate::error::Error;
use crate::pg::edit::as_portable_text;
use crate::pg::lock::Mode;
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::{memory, relation};
use crate::rollup::Rollup;
use crate::storage::{self, chunks, groups};
use strata_core::sql::{Ident, list};
use strata_time::{NULL, RangeSet, Span, Tick};

/// A slab is about this many rows of neighbouring buckets, sorted by key together. Larger slabs
/// would give longer runs of one key, but more to decode or thaw for one bucket.
const SLAB_ROWS: i64 = 32_768;
/// A segment ends early once its dictionaries have this many bytes.
const MOST_BYTES: usize = 4 << 20;
/// With more outputs, a segment's heading and a TOAST pointer for each column would not fit in a page.
const MOST_OUTPUTS: usize = 200;

/// Compresses at most `most` of the chunks that lie wholly in `times`. Returns how many.
pub fn compress(id: RollupId, times: &RangeSet, most: usize) -> usize {
    storage::lock(Rollup::get(id).base_id()).acquire(Mode::AccessExclusive);
    let rollup = Rollup::get(id);
    rollup.require_ready();
    if rollup.definition.output_count() > MOST_OUTPUTS {
        let construct =
            format!("a rollup that stores more than {MOST_OUTPUTS} columns cannot be compressed");
        Error::unsupported(construct, "Split it into rollups with fewer columns.").raise();
    }
    super::enable(&rollup);
    let mut old = chunks::before(&rollup, NULL);
    old.retain(|(chunk, span)| {
        RangeSet::from(span.clone()).without(times).is_empty()
            && !relation::is_empty_on_disk(*chunk)
    });
    old.truncate(most);
    if old.is_empty() {
        return 0;
    }
    if id.find(Part::Segments).is_none() {
        segments::create(&rollup);
    }
    relation::learn_partitions(id.oid(Part::Storage));
    snapshot::with_next(|snapshot| {
        storage::claim(&rollup.base(), snapshot);
        let mut rows = 0;
        for (_, chunk) in &old {
            let mut start = chunk.start;
            while start < chunk.end {
                let last =
                    rollup.stored_rows().nth(&(start..chunk.end).into(), SLAB_ROWS, snapshot);
                let end = last.map_or(chunk.end, |last| last + 1);
                rows += memory::scratch(|| compress_slab(&rollup, start..end, snapshot));
                start = end;
            }
        }
        rollups::add_compressed_rows(id, rows, snapshot);
    });
    // Truncate last, since that blocks readers until the commit.
    chunks::discard(&rollup, "TRUNCATE", &old);
    old.len()
}

/// Writes one slab's rows as segments. Returns the number of rows.
fn compress_slab(rollup: &Rollup, slab: Span, snapshot: &Snapshot) -> i64 {
    let (definition, rows) = (&rollup.definition, rollup.no_rows());
    let keys = definition.keys.iter().filter(|key| key.is_sortable).map(|key| key.output);
    let query = format!(
        "SELECT * FROM ({}) AS stored ({}) WHERE {} ORDER BY {}",
        groups::select_all(rollup),
        Ident::outputs(definition.output_count()),
        definition
            .bucket_type
            .condition(&Ident::output(definition.bucket_output), &RangeSet::from(slab)),
        list(keys.chain([definition.bucket_output]).map(Ident::output)),
    );
    as_owner(rollup, &[], || rows.append(Query::of(&query, None), None, snapshot));

    let mut builders: Vec<Builder> =
        Format::of_outputs(rollup).into_iter().map(Builder::new).collect();
    let (mut buckets, total, mut seen) = (Vec::<Tick>::new(), rows.count(), 0);
    as_portable_text(|| {
        rows.for_each(|row| {
            builders
                .iter_mut()
                .enumerate()
                .for_each(|(output, builder)| builder.push(row.field(output)));
            buckets.push(definition.bucket_type.tick_or_null(row.word(definition.bucket_output)));
            seen += 1;
            let bytes: usize = builders.iter().map(Builder::dictionary_bytes).sum();
            if seen == total || buckets.len() == segments::MOST_ROWS || bytes > MOST_BYTES {
                buckets.sort_unstable();
                let span = buckets[0]..buckets[buckets.len() - 1] + 1;
                memory::scratch_with(&mut builders, |builders| {
                    segments::insert(
                        rollup,
                        span,
                        buckets.len(),
                        builders.iter_mut().map(Builder::take).collect(),
                        snapshot,
                    )
                });
                buckets.clear();
            }
        })
    });
    rows.close();
    total
}
