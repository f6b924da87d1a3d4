//! Adds a partition's rows to the history just before it is dropped or detached.
//!
//! Whether that counts as expiry is decided at commit (see `verdict`), when the rows can no longer
//! be read. So they go into the history now, recorded as a `Departure` that can be undone.

use super::place::Place;
use super::preserve::{Leaving, preserve_history, recount, share_of, spent};
use super::source::readers;
use super::verdict::{self, Left};
use super::{ignored, shares, stacked};
use crate::capture::{expiring, members, txn_changes};
use crate::catalog::departure::Departure;
use crate::catalog::log::{self, DdlKind};
use crate::catalog::{self, expiry};
use crate::code::clock;
use crate::error::{self, Error};
use crate::exec::Pending;
use crate::pg::edit::as_portable_text;
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, partition, relation, role, text, transaction, types};
use crate::refresh::with_caught_up;
use crate::rollup::{Rollup, Timeline};
use crate::storage;
use strata_core::sql::Predicate;
use strata_time::{LAST, RangeSet, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Drop,
    Detach,
    DetachConcurrently,
}

/// A partition that is leaving the source of one base.
struct Candidate {
    base: Rollup,
    table: Oid,
    place: Place,
    /// The span from the partition's first row to its last.
    extent: Option<Span>,
    /// The times that the partition would add to the history.
    times: Option<Span>,
    is_oldest: bool,
    /// Whether its rows go into the history now.
    is_counted: bool,
}

impl Candidate {
    fn of(base: &Rollup, table: Oid, leaving: &[Oid], way: Way) -> Self {
        let (place, finite) = (Place::of(base, table), base.definition.grid.finite());
        let extent =
            snapshot::with_latest(|snapshot| rows_in(base, table).extent(&finite.into(), snapshot));
        let may_expire = place.is_ordered() && base.entry().keeps_history;
        let is_oldest = may_expire && place.is_oldest(base, leaving) == Some(true);
        // Count even an empty partition in a concurrent detach, since rows can reach it until the detach ends.
        let is_counted = match &extent {
            Some(_) => is_oldest || may_expire && !partition::is_lone_ddl(),
            None => is_oldest && way == Way::DetachConcurrently,
        };
        let times = extent.clone().map(|extent| times_of(base, table, extent));
        Self { base: base.clone(), table, place, extent, times, is_oldest, is_counted }
    }

    fn all(bases: &[Rollup], leaving: &[Oid], way: Way) -> Vec<Self> {
        let is_topmost_under = |source: Oid, table: Oid| {
            let above = relation::ancestors(table);
            above.contains(&source) && !above.iter().any(|above| leaving.contains(above))
        };
        let mut all = Vec::new();
        for base in bases.iter().filter_map(|base| Rollup::find(base.id)) {
            let own = leaving.iter().filter(|&&it| is_topmost_under(base.definition.source(), it));
            all.extend(own.map(|&table| Self::of(&base, table, leaving, way)));
        }
        all.sort_by_key(|it| (it.base.id.number(), it.extent.as_ref().map(|rows| rows.start)));
        all
    }

    /// Stores all the partition's rows, then calls `work` with whether counting them can be undone, and the snapshot.
    fn with_caught_up<R>(&self, work: impl FnOnce(bool, &Snapshot) -> R) -> R {
        storage::lock(self.base.id).acquire(Mode::AccessExclusive);
        let end = self.times.as_ref().map(|times| times.end);
        let above = stacked::at_risk(&self.base, end);
        let bases = [vec![self.base.clone()], above].concat();
        with_caught_up(end.map_or(&[][..], |_| &bases), end, |it| work(bases.len() == 1, it))
    }

    /// Runs `work`. Errors are swallowed unless the partition is the oldest, since otherwise it may never expire.
    fn attempt<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        match transaction::attempt(work) {
            Ok(result) => Some(result),
            Err(failure) if self.is_oldest || failure.is_interruption() => failure.raise(),
            Err(_) => None,
        }
    }

    /// Adds the partition's rows to the history. Returns the id of its `Departure`, if one was recorded.
    fn count(&self, digest: Option<String>) -> Option<i32> {
        self.with_caught_up(|is_undoable, snapshot| {
            if !is_undoable && !self.is_oldest {
                return None;
            }
            let (base, slot) = (&self.base, self.place.slot());
            let entry = base.entry_at(snapshot);
            let times: RangeSet = self.times.clone().into_iter().collect();
            let departure = Departure {
                times: times.without(&spent(base, &expiry::of(entry, snapshot))),
                is_undoable,
                detached: digest.as_ref().map(|_| self.table),
                digest,
                ..Departure::begin(base.id, slot.parent, &slot.bound, entry.horizon)
            };
            departure.save();
            if let Some(span) = &self.times {
                require_all_seen(&rows_in(base, self.table), &times, snapshot);
                let cause = Some(&departure).filter(|_| is_undoable);
                self.preserve_history(span, cause, snapshot);
            }
            // Invalidate the rest of its bounds, where an old snapshot may see rows that have since been deleted.
            let bounds = members::time_bounds(base, self.table).unwrap_or_default();
            RangeSet::from(bounds)
                .without(&times)
                .iter()
                .for_each(|it| txn_changes::changed_by_ddl(base.id, it));
            catalog::members::release(base.id, self.table);
            if !self.is_oldest {
                snapshot.with_own_writes(|snapshot| set_counted(base, &departure, false, snapshot));
            }
            Some(departure.id)
        })
    }

    /// Moves `span` into the history, sealing the buckets before the first row that another partition has there.
    fn preserve_history(&self, span: &Span, departure: Option<&Departure>, snapshot: &Snapshot) {
        let (base, rows) = (&self.base, self.base.source_rows().by_table_owner());
        let stays = members::is_in(&[self.table]).is_not_true();
        let first_other = match may_seal(base, &self.place) {
            true => rows.first_where(&span.clone().into(), &stays, snapshot).unwrap_or(span.end),
            false => span.start,
        };
        if first_other > span.start {
            let start = base.definition.grid.finite().start;
            let has_earlier = rows.has_any(&(start..span.start).into(), snapshot);
            let times = RangeSet::from(if has_earlier { span.start } else { start }..first_other);
            preserve_history(base, Leaving::all(&times), departure, snapshot);
        }
        if first_other < span.end {
            let times = RangeSet::from(first_other..span.end);
            let leaving = Leaving::of(self.table, &times);
            snapshot
                .with_own_writes(|snapshot| preserve_history(base, leaving, departure, snapshot));
        }
    }
}

/// Whether buckets may be sealed. If the rollup is not mergeable, that would also freeze other tenants' groups.
pub(super) fn may_seal(base: &Rollup, place: &Place) -> bool {
    place.is_alone || base.definition.merging.is_some()
}

/// Counts the partitions among `tables`, for a command that is about to drop or detach them.
pub fn before_leaving(tables: &[Oid], way: Way) {
    // PostgreSQL checks ownership only later. Check now, so that other roles cannot cause this work or its locks.
    const MAY_LEAVE: &str = "SELECT own.oid FROM pg_class AS own JOIN pg_inherits ON inhrelid = own.oid AND own.relispartition AND NOT inhdetachpending
        JOIN pg_class AS parent ON parent.oid = inhparent JOIN pg_namespace ON pg_namespace.oid = own.relnamespace
        WHERE own.oid = ANY ($1) AND EXISTS (SELECT FROM unnest(ARRAY[own.relowner, parent.relowner, nspowner]) AS owner WHERE pg_has_role($2, owner, 'USAGE'))";
    let stays_under = |&table: &Oid| {
        let above = relation::ancestors(table);
        !above.is_empty() && !above.iter().any(|above| tables.contains(above))
    };
    let partitions: Vec<Oid> = tables.iter().copied().filter(stays_under).collect();
    // `strata.expire` has already counted the partitions that it drops.
    if partitions.is_empty() || expiring::is_expiring() {
        return;
    }
    let leaving: Vec<Oid> = sql(MAY_LEAVE).bind(partitions).bind(role::current()).column();
    let mut bases: Vec<Rollup> = leaving.iter().flat_map(|&table| readers(table)).collect();
    bases.sort_by_key(|base| base.id.number());
    bases.dedup_by_key(|base| base.id);
    if bases.is_empty() {
        return;
    }
    let sources: Vec<Oid> = bases.iter().map(|base| base.definition.source()).collect();
    lock::retry_on_lock_timeout(&sources, || {
        // Do the slow refresh and digests first, before locking writers out.
        let mut digests = Vec::new();
        for it in Candidate::all(&bases, &leaving, way).into_iter().filter(|it| it.is_counted) {
            if it.attempt(|| it.with_caught_up(|_, _| ())).is_some() && way != Way::Drop {
                digests.push((it.base.id, it.table, it.extent, digest(&it.base, it.table)));
            }
        }
        match way {
            Way::DetachConcurrently => {
                lock::trees_without_queueing(&leaving, Mode::ShareRowExclusive)
            }
            _ => lock_out(&leaving),
        }
        let candidates = Candidate::all(&bases, &leaving, way);
        digests.retain(|(id, table, extent, _)| {
            candidates.iter().any(|it| {
                (it.base.id, it.table, &it.extent) == (*id, *table, extent) && is_stored(it)
            })
        });
        for it in candidates {
            let known =
                digests.iter().find(|(id, table, ..)| (*id, *table) == (it.base.id, it.table));
            let digest =
                || known.map_or_else(|| digest(&it.base, it.table), |known| known.3.clone());
            let count = || it.count((way != Way::Drop).then(digest));
            let departure = it.is_counted.then(|| it.attempt(count)).flatten().flatten();
            if it.extent.is_some() {
                catalog::require_up_to_date();
                let may_expire = it.place.is_ordered() && it.base.entry().keeps_history;
                let extent = it.extent.filter(|_| may_expire);
                verdict::defer(Left::new(it.base.id, it.table, way, it.place, extent, departure));
            }
        }
    });
}

/// Whether none of the candidate's buckets is pending, so nothing has been written there since the catch-up.
fn is_stored(candidate: &Candidate) -> bool {
    let times: RangeSet = candidate.extent.clone().into_iter().collect();
    let buckets = candidate.base.definition.grid.cover_all(&times);
    snapshot::with_latest(|snapshot| {
        Pending::in_full(&candidate.base, snapshot).within(&buckets).is_empty()
    })
}

/// Returns the rows of a partition or a former partition, read as its owner.
pub(super) fn rows_in(base: &Rollup, table: Oid) -> Timeline {
    base.source_rows().in_partition(table)
}

/// Returns the times that expire with a partition: its bounds, cut at its newest row if it is still
/// being filled. If time does not bound the partition, returns `extent`.
fn times_of(base: &Rollup, table: Oid, extent: Span) -> Span {
    let Some(bounds) = members::time_bounds(base, table) else { return extent };
    let (finite, rows) = (base.definition.grid.finite(), base.source_rows().by_table_owner());
    let is_over = clock::now(base) >= Some(bounds.end)
        || snapshot::with_latest(|it| rows.has_any(&(bounds.end..finite.end).into(), it));
    bounds.start.max(finite.start)..if is_over { bounds.end } else { extent.end }.min(LAST)
}

/// Hashes the columns that `base` uses over all of a table's rows. Row order does not affect the result.
pub(super) fn digest(base: &Rollup, table: Oid) -> String {
    let source = base.definition.source_table();
    let field = |&(number, layout): &(i16, types::Layout)| {
        let name = text::quote(&relation::column_name(source.oid, number));
        // Hash other types as text: an enum hashes by its OID, which a restore changes.
        let is_hashable =
            types::is_number(layout.type_oid()) || Some(number) == base.definition.time_column;
        if is_hashable { name.to_string() } else { format!("{name}::text COLLATE \"C\"") }
    };
    let fields: Vec<String> = source.used_columns.iter().map(field).collect();
    let query = format!(
        "SELECT concat(count(*), ' ', sum(hash_record_extended(ROW({}), 0))) FROM {}",
        fields.join(", "),
        relation::qualified_name(table)
    );
    let run = || sql(&query).by(rows_in(base, table).reader).value();
    as_portable_text(|| role::with_settings(&[("TimeZone", "UTC"), ("bytea_output", "hex")], run))
        .unwrap_or_default()
}

/// Adds a departed partition's share to the history, or removes it. The share is kept, so this can be reversed.
pub(super) fn set_counted(
    base: &Rollup,
    departure: &Departure,
    is_counted: bool,
    snapshot: &Snapshot,
) {
    ignored::keep_count(base, None, None, snapshot, || {
        recount(base, &Departure { is_counted, ..departure.clone() }, true, snapshot)
    });
}

/// Adds a departure's share to the history, after it was first treated as a delete.
pub(super) fn count_after_all(base: &Rollup, departure: &Departure, may_seal: bool) {
    let (bases, times) = (std::slice::from_ref(base), &departure.times);
    let end = times.hull().map(|hull| hull.end);
    with_caught_up(bases, end, |snapshot| set_counted(base, departure, true, snapshot));
    with_caught_up(bases, end, |snapshot| {
        if may_seal && !base.source_rows().has_any(times, snapshot) {
            preserve_history(base, Leaving::all(times), None, snapshot);
        }
    });
}

/// Recounts a table at the end of a concurrent detach, if older writers have changed it since it was counted.
pub fn after_detaching(table: Oid, parent: Oid) {
    for base in readers(parent) {
        let Some(counted) = Departure::of_table(base.id, table) else { continue };
        let digest = Some(digest(&base, table));
        if digest == counted.digest {
            if counted.times.is_empty()
                && !has_rows(&relation::qualified_name(table), rows_in(&base, table).reader)
            {
                counted.delete();
            }
            continue;
        }
        storage::lock(base.id).acquire(Mode::AccessExclusive);
        let finite = RangeSet::from(base.definition.grid.finite());
        let extent = snapshot::with_latest(|it| rows_in(&base, table).extent(&finite, it));
        let times = counted.times.union(&extent.into_iter().collect());
        if !counted.is_undoable
            || !stacked::at_risk(&base, times.hull().map(|it| it.end)).is_empty()
        {
            error::warning(
                format!(
                    "rollup \"{}\" has not counted what was written to \"{}\" while it was being detached",
                    base.view_name(),
                    relation::name(table)
                ),
                "The rows are still in that table. Insert those that are new into its old parent."
                    .into(),
            );
            continue;
        }
        let departure = Departure { times, digest, is_counted: false, ..counted.clone() };
        snapshot::with_latest(|snapshot| {
            set_counted(&base, &counted, false, snapshot);
            shares::discard(&base, counted.id);
            departure.save();
            snapshot.with_own_writes(|snapshot| {
                for member in base.and_levels(Some(snapshot)) {
                    let leaving = Leaving::of(table, &departure.times);
                    let (share, stored) =
                        (share_of(&member, leaving, snapshot), member.storable(snapshot));
                    shares::insert(&member, departure.id, &share, &stored, snapshot);
                    share.close();
                }
            });
        });
        count_after_all(&base, &departure, base.definition.merging.is_some());
        log::log_ddl(base.id, DdlKind::Expired, &departure.times);
    }
}

/// Takes the locks that dropping partitions needs.
pub(super) fn lock_out(partitions: &[Oid]) {
    let parents =
        partitions.iter().filter_map(|&partition| relation::ancestors(partition).first().copied());
    lock::without_queueing(&parents.collect::<Vec<_>>(), partitions, Mode::AccessExclusive);
}

/// Raises a serialization failure if an old snapshot misses rows, which the DDL would then remove uncounted.
pub(super) fn require_all_seen(rows: &Timeline, times: &RangeSet, snapshot: &Snapshot) {
    const DIGEST: &str = "bit_xor(hashtidextended(ctid, tableoid::bigint))";
    let digest = |snapshot: &Snapshot| rows.total(DIGEST, times, &Predicate::always(), snapshot);
    if transaction::is_repeatable()
        && !times.is_empty()
        && digest(snapshot) != snapshot::with_latest(digest)
    {
        Error::Conflict("rows of an expiring partition have changed since this transaction began")
            .raise();
    }
}
