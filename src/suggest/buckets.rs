//! The time buckets that a suggestion may have.

use super::proposal::Need;
use crate::analyze::bucket;
use crate::catalog;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, text, transaction};
use crate::routing::fit::Fit;
use crate::routing::steps;
use crate::scan::filters::BucketColumn;
use crate::time::{Grid, TimeType};
use strata_time::calendar::{DAY, HOUR};
use strata_time::{Span, Tick};

/// From coarse to fine, each with its part of a rollup's name.
const WIDTHS: [(&str, &str); 8] = [
    ("1 month", "1mo"),
    ("7 days", "1w"),
    ("1 day", "1d"),
    ("1 hour", "1h"),
    ("15 minutes", "15m"),
    ("5 minutes", "5m"),
    ("1 minute", "1m"),
    ("1 second", "1s"),
];

#[derive(Clone)]
pub struct Bucket {
    pub column: i16,
    pub text: String,
    pub width: &'static str,
    pub zone: Option<String>,
    pub label: &'static str,
    pub grid: Grid,
}

impl Bucket {
    fn of(
        table: Oid,
        column: i16,
        (width, label): (&'static str, &'static str),
        zone: Option<String>,
    ) -> Self {
        let (name, schema) =
            (text::quote(&relation::column_name(table, column)), catalog::extension_schema());
        let last =
            zone.as_ref().map(|zone| format!(", {}", text::literal(zone))).unwrap_or_default();
        let text = format!("{schema}.time_bucket('{width}', {name}{last})");
        let call =
            Query::of(&format!("SELECT {text} FROM {}", relation::qualified_name(table)), None)
                .targets()[0]
                .expr;
        Self {
            column,
            text,
            width,
            zone,
            label,
            grid: bucket::of_call(call).expect("it buckets a column").grid,
        }
    }

    /// One to grow a design with. Which width fits is settled afterwards.
    pub fn daily(table: Oid, column: i16) -> Self {
        Self::of(table, column, WIDTHS[2], None)
    }

    pub fn length(&self) -> Tick {
        self.grid.step().mean_width()
    }

    /// Whether it serves most other queries too, which one of a week, or in a time zone, does not.
    pub fn is_usual(&self) -> bool {
        self.zone.is_none() && self.length() <= DAY
    }

    /// The finer of two, if the other is made of its buckets.
    pub fn common(&self, other: &Self) -> Option<Self> {
        let (finer, coarser) =
            if self.length() <= other.length() { (self, other) } else { (other, self) };
        (self.column == other.column && coarser.grid.nests(&finer.grid)).then(|| finer.clone())
    }

    /// Returns the buckets that a site could be answered from, the coarsest first. `extent` is where the table has rows.
    pub fn fitting(need: Need<'_>, fit: &Fit, column: i16, extent: Option<Span>) -> Vec<Self> {
        let table = need.table();
        let time_type =
            TimeType::of(relation::column_type(table, column)).expect("it is a time column");
        let (comparisons, buckets): (Vec<_>, Vec<_>) =
            fit.steps().into_iter().partition(|step| step.is_comparison);
        let buckets = Vec::from_iter(buckets.into_iter().map(|step| need.known(step.expr)));
        let zones = steps::zones_and_shifts(&buckets).0.into_iter().map(|zone| zone.name());
        let mut zones = Vec::from_iter(zones.filter(|name| {
            name.contains('/') && name != "Etc/UTC" && time_type == TimeType::Timestamptz
        }));
        zones.dedup();

        let extent = extent
            .unwrap_or_else(|| transaction::clock().into()..Tick::from(transaction::clock()) + 1);
        let conditions = Vec::from_iter(
            fit.restrictions.iter().filter(|_| need.parameters.is_some()).map(|&it| need.known(it)),
        );
        let asked = BucketColumn { number: column, time_type }.passing(&conditions);
        let is_unknown = !comparisons.is_empty() && need.parameters.is_none();
        // The table supplies the parts of buckets at the ends of the range.
        let has_short_ends = |bucket: &Self| {
            let wanted = asked.within(extent.clone());
            let ends = wanted.intersection(&bucket.grid.cover_all(&asked.complement()));
            let is_narrow = if is_unknown {
                bucket.length() <= HOUR
            } else {
                ends.is_empty() || bucket.length() <= wanted.length() / 20
            };
            is_narrow || time_type == TimeType::Date && bucket.length() == DAY
        };
        let nests = |bucket: &Self| {
            buckets.iter().all(|&step| steps::nests(step, &bucket.grid, time_type, extent.end))
        };
        let widths =
            WIDTHS.into_iter().take(if time_type == TimeType::Date { 3 } else { WIDTHS.len() });
        let all = widths.enumerate().flat_map(|(at, width)| {
            let zones = zones.iter().filter(move |_| at < 3).cloned().map(Some);
            [None].into_iter().chain(zones).map(move |zone| Self::of(table, column, width, zone))
        });
        all.filter(|bucket| has_short_ends(bucket) && nests(bucket)).collect()
    }
}
