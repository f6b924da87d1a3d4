//! Expires old rows from a source table, after adding them to the history of its rollups.

use super::preserve::{Leaving, preserve_history};
use super::{partitions, published, stacked, verdict};
use crate::capture::expiring::Expiring;
use crate::catalog::departure::{self, Departure};
use crate::catalog::fault::{self, Fault, Kind};
use crate::catalog::log::{self, DdlKind};
use crate::catalog::{self, RollupId, jobs, rollups};
use crate::error::{self, Error};
use crate::pg::lock::{self, Mode};
use crate::pg::partition::Bound;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, transaction};
use crate::refresh::with_caught_up;
use crate::rollup::{Rollup, TimePartition, Timeline};
use crate::settings;
use crate::storage::{self, views};
use pgrx::PgSqlErrorCode::{ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, ERRCODE_INSUFFICIENT_PRIVILEGE};
use strata_core::sql::list;
use strata_time::{FIRST, NO_TIME, RangeSet, Tick};

/// Returns the bases whose source is `table`, one of its ancestors, or one of its partitions.
pub fn readers(table: Oid) -> Vec<Rollup> {
    rollups::on_tree_of(table).into_iter().filter_map(Rollup::find).collect()
}

/// Returns a base that reads `table` itself and has a time column, by which its rows can expire.
pub fn timekeeper(table: Oid) -> Rollup {
    let mut own = readers(table);
    own.retain(|base| base.definition.source() == table);
    let base = own.into_iter().min_by_key(|base| !base.definition.has_time());
    let base = base.unwrap_or_else(|| Error::NotASource(table).raise());
    base.require_time(
        "expiring rows by their time",
        "Create a rollup with a time bucket on the table too, or drop old partitions.",
    );
    base
}

/// Returns the rows of a table that may expire, by its rollups' time. A table with no rollup goes by the column that
/// its policy has recorded, that it is partitioned by, or that is its only date or timestamp.
pub fn timeline(table: Oid) -> Timeline {
    let is_table =
        matches!(relation::kind(table), Some(relation::Kind::Table | relation::Kind::Partitioned));
    if !is_table || catalog::is_internal(table) || !readers(table).is_empty() {
        return timekeeper(table).source_rows().by_table_owner();
    }
    let (by, recorded) =
        (|column| Timeline::of_table(table, column), jobs::retention(table).time_column);
    let named = recorded.as_deref().and_then(|name| relation::column_number(table, name));
    let only = || {
        let columns =
            views::live_column_names(table).into_iter().filter_map(|(column, _)| by(column));
        let times = Vec::from_iter(columns.filter(|it| !it.time_type.is_integer()));
        (times.len() == 1 && recorded.is_none()).then(|| times[0])
    };
    named
        .or_else(|| relation::range_key(table))
        .and_then(by)
        .or_else(only)
        .unwrap_or_else(|| Error::NoTimeColumn(table).raise())
}

/// Returns the times of a base for those of its table.
fn times_in(base: &Rollup, times: &RangeSet) -> RangeSet {
    if base.definition.has_time() || times.is_empty() { times.clone() } else { NO_TIME.into() }
}

/// Refuses expiry unless the table's rollups that have a time bucket the same time column, and none reads an ancestor of it.
fn require_same_time(table: Oid, bases: &[Rollup]) {
    let name = relation::name(table);
    // With no time, only the order of FROM has made another table the source.
    let mut joining = rollups::joining(table).into_iter().filter_map(Rollup::find);
    if let Some(other) = joining.find(|other| !other.definition.has_time()) {
        Error::unsupported(
            format!("rows cannot expire from \"{name}\", because rollup \"{}\" keeps the history of only the first table in its FROM", other.view_name()),
            "Create it with this table first, or set keep_history = false on it to have the rows taken out.",
        )
        .raise();
    }
    let all = bases.iter().map(Rollup::source_rows);
    if let Some(above) = all.clone().find(|rows| !relation::is_in_tree(rows.table, table)) {
        Error::unsupported(
            format!("rows cannot expire from \"{name}\" alone, because a rollup reads a table that it is a partition of"),
            format!("Expire them from {}.", relation::qualified_name(above.table)),
        )
        .raise();
    }
    let mut all = all.filter(|rows| rows.column.is_some());
    let recorded = jobs::retention(table)
        .time_column
        .filter(|name| relation::column_number(table, name).is_some());
    if let Some(column) = recorded
        .filter(|column| all.clone().any(|rows| rows.description().as_ref() != Some(column)))
    {
        Error::unsupported(
            format!("the retention policy of \"{name}\" goes by \"{column}\", and a rollup buckets another time"),
            "Bucket that column, or remove the policy and add it again after the rollup.",
        ).raise();
    }
    let column = all.next().and_then(|rows| rows.description());
    if all.any(|rows| rows.description() != column) {
        Error::unsupported(
            format!("rows cannot expire from \"{name}\" while its rollups bucket different time columns"),
            "Keep only the rollups on one of them, or do without a retention policy and drop old partitions.",
        )
        .raise();
    }
}

/// Refuses a new rollup that would stop an existing retention policy from running.
pub fn require_one_time_column(new: &Rollup) {
    for table in new.tables().into_iter().flat_map(jobs::retained_in_tree_of) {
        require_same_time(table, &readers(table));
    }
}

/// Warns that a new rollup lacks the rows that have already expired from its table, and records that horizon.
pub fn inherit_horizon(new: &Rollup) {
    // A stacked rollup lacks nothing: it reads the history of the rollup below.
    if new.below().is_some() {
        return;
    }
    let grid = &new.definition.grid;
    let (table, column) = (new.definition.source(), new.source_rows().description());
    let older = readers(table).into_iter().filter(|it| it.source_rows().description() == column);
    if !new.definition.has_time() {
        if readers(table)
            .iter()
            .any(|base| base.entry().horizon.max(rollups::source_horizon(base.id)).is_some())
        {
            rollups::set_source_horizon(new.id, NO_TIME.end);
            let (name, table) = (new.view_name(), relation::name(table));
            let hint = "For figures that include them, regroup an older rollup when you read it.";
            error::warning(
                format!("rollup \"{name}\" lacks the rows of \"{table}\" that have expired"),
                hint.into(),
            );
        }
        return;
    }
    let horizons = older.map(|base| base.entry().horizon.max(rollups::source_horizon(base.id)));
    let Some(horizon) = horizons.max().flatten() else { return };
    rollups::set_source_horizon(new.id, horizon);
    let time_type = new.definition.time_type;
    let partial = match grid.cut_below(horizon) {
        start if start < horizon => {
            format!(", so its bucket {} has only a part of its rows", time_type.display(start))
        }
        _ => String::new(),
    };
    error::warning(
        format!(
            "rollup \"{}\" lacks the rows of \"{}\" that have expired, before {}{partial}",
            new.view_name(),
            relation::name(table),
            time_type.display(horizon)
        ),
        "For figures that include them, add a level to an older rollup, or stack this one on it."
            .into(),
    );
}

/// How a table's rows may be removed.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Any,
    /// Only by DELETE: dropping a partition has failed on a dependency or a privilege.
    Deletes,
    /// Only by dropping partitions, since deletes would be published, or the policy says so.
    Drops,
}

impl Removal {
    pub fn on_schedule(table: Oid) -> Self {
        let bases = readers(table);
        require_same_time(table, &bases);
        if timeline(table).time_partitions().is_empty() {
            published::require_no_obstacle(table);
        }
        if published::obstacle(table).is_some() || jobs::retention(table).drops_only {
            Self::Drops
        } else {
            Self::Any
        }
    }
}

pub(super) struct Source {
    /// The table's rows, read as its owner.
    rows: Timeline,
    /// The bases that read the table or its partitions.
    bases: Vec<Rollup>,
    /// The rollups on tables that a DELETE here cascades to.
    endangered: Vec<RollupId>,
}

impl Source {
    pub fn locked(table: Oid) -> Self {
        let lock_all = || {
            readers(table)
                .iter()
                .for_each(|base| storage::lock(base.id).acquire(Mode::AccessExclusive))
        };
        lock_all();
        // This lock blocks new rollups on the table. Then lock any that were created in the meantime.
        lock::tree(table, Mode::RowExclusive);
        lock_all();
        let (bases, rows) = (readers(table), timeline(table));
        require_same_time(table, &bases);
        bases.iter().for_each(verdict::conclude);
        Self { rows, bases, endangered: rollups::on_cascades_from(table) }
    }

    /// Returns the topmost partitions whose rows all lie within `times`.
    fn partitions_within(&self, times: &RangeSet, snapshot: &Snapshot) -> Vec<TimePartition> {
        let mut found = self.rows.time_partitions();
        let end = times.hull().map_or(FIRST, |hull| hull.end);
        let infinite = RangeSet::from(FIRST..end).without(times);
        found.retain(|partition| {
            partition.span.end <= end
                && !self.rows.has_any(&infinite.within(partition.span.clone()), snapshot)
        });
        let tables: Vec<Oid> = found.iter().map(|partition| partition.table).collect();
        found.retain(|partition| {
            !relation::ancestors(partition.table).iter().any(|above| tables.contains(above))
        });
        found
    }

    /// Calls `work` with a snapshot in which all rows before `end` are stored, except in buckets with faults.
    fn with_caught_up<R>(&self, end: Option<Tick>, work: impl FnOnce(&Snapshot) -> R) -> R {
        let above = self.bases.iter().flat_map(|base| stacked::at_risk(base, end));
        with_caught_up(&Vec::from_iter(self.bases.iter().cloned().chain(above)), end, work)
    }

    fn uncounted(&self, snapshot: &Snapshot) -> RangeSet {
        let of_base = |base: &Rollup| match fault::buckets(base.id, Kind::Row, snapshot) {
            buckets if base.definition.has_time() || buckets.is_empty() => buckets,
            _ => RangeSet::everything(),
        };
        self.bases.iter().fold(RangeSet::default(), |all, base| all.union(&of_base(base)))
    }

    fn preserve_history(&self, times: &RangeSet, snapshot: &Snapshot) {
        let is_leaving = self.rows.time_type.condition(&self.rows.quoted_column(), times);
        for base in &self.bases {
            let own = times_in(base, times);
            let leaving = match base.definition.has_time() {
                true => Leaving::all(times),
                false => Leaving {
                    condition: Some(&is_leaving),
                    ..Leaving::of(base.definition.source(), &own)
                },
            };
            preserve_history(base, leaving, None, snapshot);
            departure::raise_floor(base.id, own.hull().map_or(FIRST, |hull| hull.end));
        }
    }

    fn expiring(&self, times: &RangeSet) -> Expiring {
        let ids = |has_time: bool| {
            self.bases
                .iter()
                .filter(|it| it.definition.has_time() == has_time)
                .map(|it| it.id)
                .collect()
        };
        Expiring {
            bases: ids(true),
            timeless: ids(false),
            times: times.clone(),
            endangered: self.endangered.clone(),
        }
    }

    fn delete(&self, times: &RangeSet, snapshot: &Snapshot) {
        let delete = format!("DELETE FROM {}", self.rows.rows_in(times));
        let has_rows = || snapshot.with_own_writes(|it| self.rows.has_any(times, it));
        // On a published table with no replica identity, even a DELETE of nothing fails.
        if !has_rows() {
            return;
        }
        self.expiring(times).run(|| sql(&delete).by(self.rows.reader).at(snapshot).run());
        // A row survives if another transaction has updated it since the snapshot, so its stale version was counted.
        if has_rows() {
            Error::RowsSurvive(self.rows.table).raise();
        }
    }

    /// Removes all the rows at `times`, by dropping `partitions` and deleting the rest. Does
    /// nothing and returns false if one of those buckets has a fault.
    fn remove(&self, times: &RangeSet, partitions: &[TimePartition]) -> bool {
        let end = times.hull().map(|hull| hull.end);
        let tables: Vec<Oid> = partitions.iter().map(|partition| partition.table).collect();
        let has_rows = || snapshot::with_latest(|snapshot| self.rows.has_any(times, snapshot));
        if !tables.is_empty() {
            // Do the slow refresh first, before locking writers out.
            if has_rows() {
                self.with_caught_up(end, |_| ());
            }
            partitions::lock_out(&tables);
            if !has_rows() {
                self.drop(&tables);
                return true;
            }
        }
        self.with_caught_up(end, |snapshot| {
            if !self.uncounted(snapshot).intersection(times).is_empty() {
                return false;
            }
            let dropped: RangeSet =
                partitions.iter().map(|partition| partition.span.clone()).collect();
            partitions::require_all_seen(&self.rows, &dropped, snapshot);
            self.preserve_history(times, snapshot);
            for base in &self.bases {
                partitions.iter().for_each(|partition| self.release(base, partition, times));
                log::log_ddl(
                    base.id,
                    DdlKind::Expired,
                    &times_in(base, &dropped.intersection(times)),
                );
            }
            self.drop(&tables);
            published::marked(&self.rows, times, || self.delete(times, snapshot));
            true
        })
    }

    /// Records an expired partition's bound, so that `admission` can check any partition that later takes its range.
    fn release(&self, base: &Rollup, partition: &TimePartition, times: &RangeSet) {
        catalog::members::release(base.id, partition.table);
        let is_under = relation::ancestors(partition.table).contains(&base.definition.source());
        if let Some(bound) = Bound::of(partition.table).filter(|_| is_under) {
            let begun =
                Departure::begin(base.id, bound.parent(), &bound.spelling(), base.entry().horizon);
            Departure { times: times_in(base, &times.within(partition.span.clone())), ..begun }
                .save();
        }
    }

    /// On a subscriber, adds the rows at `times` to the history before the publisher's deletes arrive.
    pub fn await_deletes(&self, time_column: &str, times: &RangeSet) {
        if self.rows.description().as_deref() != Some(time_column) {
            Error::unsupported(
                format!("the publisher expires rows of \"{}\" by \"{time_column}\", which the rollups here do not bucket", relation::name(self.rows.table)),
                "Drop those rollups, or take strata.expiring out of the publication and run REFRESH PUBLICATION here.",
            )
            .raise();
        }
        // Block writers: replicated deletes ignore our snapshot, so they could remove a row that we have not counted.
        lock::trees_without_queueing(&[self.rows.table], Mode::ShareRowExclusive);
        self.with_caught_up(times.hull().map(|hull| hull.end), |snapshot| {
            self.preserve_history(times, snapshot)
        });
        published::mark(&self.rows, times);
        self.expiring(times).begin();
    }

    /// On a subscriber, deletes the rows still left at `times`, such as those of the publisher's dropped partitions. If
    /// other subscriptions share the table, the rows may be another publisher's, so it raises an error instead.
    pub fn finish_deletes(&self, times: &RangeSet, is_shared: bool) {
        Expiring::end();
        snapshot::with_latest(|snapshot| {
            let left = times.hull().filter(|_| self.rows.has_any(times, snapshot));
            if let Some(hull) = left.filter(|_| is_shared) {
                let name = relation::qualified_name(self.rows.table);
                let cut = self.rows.time_type.display(hull.end);
                Error::unsupported(
                    format!("a publisher has expired the rows of {name} before {cut}, and other subscriptions may have brought some too"),
                    format!("Expire them here, with SELECT strata.expire('{name}', '{cut}'), and keep rows for less time than the publishers do."),
                )
                .raise();
            }
            self.delete(times, snapshot);
        });
        published::unmark(self.rows.table);
    }

    fn drop(&self, partitions: &[Oid]) {
        let names = list(partitions.iter().copied().map(relation::qualified_name));
        if !names.is_empty() {
            let drop = || sql(&format!("DROP TABLE {}", names)).by(self.rows.reader).run();
            self.expiring(&RangeSet::default()).run(drop);
        }
    }
}

/// Deletes a batch of the rows before `cut` or, when only whole partitions are left, drops those.
/// Returns whether there may be more.
pub fn step(table: Oid, cut: Tick, removal: &mut Removal) -> bool {
    let source = Source::locked(table);
    let first = match source.bases.is_empty() {
        true => source.rows.time_type.range().start,
        false => timekeeper(table).definition.grid.finite().start,
    };
    let before_cut = RangeSet::from(first..cut);
    let uncounted = |snapshot: &Snapshot| source.uncounted(snapshot).intersection(&before_cut);
    let mut kept = snapshot::with_next(uncounted);
    if let Some(hull) = kept.hull() {
        // Retry the buckets with faults, since their rows may have been corrected.
        kept = source.with_caught_up(Some(hull.end), uncounted);
    }
    let mut all = before_cut.without(&kept);
    let (partitions, batch) = snapshot::with_next(|snapshot| {
        let partitions = match removal {
            Removal::Deletes => Vec::new(),
            _ => source.partitions_within(&all, snapshot),
        };
        let whole: RangeSet = partitions.iter().map(|partition| partition.span.clone()).collect();
        let rest = all.without(&whole);
        let has_rest = source.rows.has_any(&rest, snapshot);
        if *removal == Removal::Drops && has_rest {
            all = all.intersection(&whole);
            return (partitions, None);
        }
        let batch = has_rest.then(|| {
            // With a cascading foreign key to the table itself, all the rows must go in one batch.
            let is_one_batch = source.bases.iter().any(|base| source.endangered.contains(&base.id));
            let last = source
                .rows
                .nth(&rest, settings::BATCH_ROWS.get().into(), snapshot)
                .filter(|_| !is_one_batch);
            (rest.within(FIRST..last.map_or(cut, |last| last + 1)), last.is_some())
        });
        (partitions, batch)
    });
    // Avoid a subtransaction: once it has ended, a session waiting for one of its rows waits for the whole transaction.
    let has_more = match batch {
        Some((times, is_full)) => {
            published::require_no_obstacle(table);
            !source.remove(&times, &[]) || is_full || !partitions.is_empty()
        }
        None if partitions.is_empty() => false,
        None => match transaction::attempt(|| source.remove(&all, &partitions)) {
            Ok(is_done) => !is_done,
            Err(failure)
                if !jobs::retention(table).drops_only
                    && [ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, ERRCODE_INSUFFICIENT_PRIVILEGE]
                        .contains(&failure.code()) =>
            {
                *removal = Removal::Deletes;
                true
            }
            Err(failure) => failure.raise(),
        },
    };
    if !has_more && !kept.is_empty() {
        let faults = source.bases.iter().flat_map(|base| Fault::all(base.id, None));
        if let Some(fault) =
            faults.into_iter().find(|it| it.kind == Kind::Row && it.buckets.start < cut)
        {
            let (name, cause) = (relation::name(table), fault.message.clone().unwrap_or_default());
            error::warning(
                format!("some rows of \"{name}\" have not expired, as {cause}"),
                fault.hint(),
            );
        }
    }
    has_more
}
