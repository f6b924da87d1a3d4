//! Scheduled jobs. Refreshes are in the table `job` and all other kinds in `chore`, to match
//! released dumps. Code outside this file does not see the difference.

use super::RollupId;
use crate::pg::datum::{Instant, Interval, Row, ToValue};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, wakeup};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Refresh,
    Retention,
    Columnstore,
    /// Merges an aggregating table's partial rows.
    Merge,
    /// Makes a hypertable's next chunks. Its age is their length.
    Chunks,
    /// Calls a user's routine. Its age is the configuration to pass.
    Action,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Refresh => "refresh",
            Self::Retention => "retention",
            Self::Columnstore => "columnstore",
            Self::Merge => "merge",
            Self::Chunks => "chunks",
            Self::Action => "action",
        }
    }
}

pub struct Schedule {
    pub id: i32,
    pub kind: Kind,
    pub relation: Oid,
    /// Offsets back from now. A refresh covers the first to the second, and a policy everything before the second.
    pub offsets: [Option<String>; 2],
    /// Whether this is the default schedule, not a user's. Such a job runs early when many rows are pending.
    pub is_default: bool,
    pub failures: i32,
    /// Only for a refresh: its rollup, the base that this is stacked on, and whether it has never been refreshed.
    pub rollup: Option<RollupId>,
    pub below: Option<RollupId>,
    pub is_first: bool,
    /// The zone on whose calendar its runs are spaced, if not the server's.
    pub zone: Option<String>,
}

/// When a job runs.
#[derive(Default)]
pub struct Timing {
    pub every: Option<Interval>,
    pub first_run: Option<i64>,
    pub zone: Option<String>,
}

/// What a retention policy has beyond its age.
#[derive(Default)]
pub struct Retention {
    /// What it goes by, if no rollup said so when it was added.
    pub time_column: Option<String>,
    pub drops_only: bool,
}

/// `condition` may use `$1`.
fn select(condition: &str, argument: impl ToValue) -> Vec<Schedule> {
    const ALL: &str = "SELECT * FROM (
            SELECT job.id, 'refresh', rollup.view, start_offset, end_offset, schedule_interval IS NULL, failures,
                   below.base_id, rollup.last_refresh IS NULL, next_run, rollup.id, timezone, is_paused
            FROM strata_internal.job JOIN strata_internal.rollup ON rollup.id = rollup_id
            LEFT JOIN strata_internal.rollup AS below ON below.view = rollup.source
            UNION ALL
            SELECT id, kind, relation, NULL, age, kind = 'merge', failures, NULL, false, next_run, NULL, timezone, is_paused
            FROM strata_internal.chore
        ) AS jobs (id, kind, relation, start_offset, end_offset, is_default, failures, below, is_first, next_run, rollup, zone, is_paused)";
    let kinds = [
        Kind::Refresh,
        Kind::Retention,
        Kind::Columnstore,
        Kind::Merge,
        Kind::Chunks,
        Kind::Action,
    ];
    sql(&format!("{ALL} WHERE {condition} ORDER BY id")).bind(argument).rows(|row: &Row| Schedule {
        id: row.get(0),
        kind: kinds
            .into_iter()
            .find(|kind| kind.name() == row.get::<String>(1))
            .expect("the catalog checks it"),
        relation: row.get(2),
        offsets: [row.optional(3), row.optional(4)],
        is_default: row.get(5),
        failures: row.get(6),
        rollup: row.optional(10),
        below: row.optional(7),
        is_first: row.get(8),
        zone: row.optional(11),
    })
}

/// Returns the jobs that are due. With `is_early`, also returns each default job whose last run did not fail.
pub fn due(is_early: bool) -> Vec<Schedule> {
    select("NOT is_paused AND (next_run <= now() OR $1 AND is_default AND failures = 0)", is_early)
}

pub fn numbered(id: i32) -> Option<Schedule> {
    select("id = $1", id).pop()
}

/// Returns a rollup's refresh policies, without its default schedule.
pub fn refresh_policies(rollup: RollupId) -> Vec<Schedule> {
    select("rollup = $1 AND NOT is_default", rollup)
}

/// Returns when the next job is due. A job that is due already was idle or blocked, and counts as due at `retry`.
pub fn next_due(retry: i64) -> Option<i64> {
    const NEXT: &str = "SELECT min(CASE WHEN next_run > now() THEN next_run ELSE least($1, now() + schedule_interval) END)
        FROM (SELECT next_run, schedule_interval FROM strata_internal.job WHERE NOT is_paused
              UNION ALL SELECT next_run, schedule_interval FROM strata_internal.chore WHERE NOT is_paused) AS scheduled";
    sql(NEXT).bind(Instant(retry)).value()
}

impl Schedule {
    /// Locks a policy against removal until the commit. Returns false if it was already removed.
    pub fn hold(&self) -> bool {
        const HOLD: &str =
            "SELECT true FROM strata_internal.chore WHERE (id, relation) = ($1, $2) FOR KEY SHARE";
        sql(HOLD).bind(self.id).bind(self.relation).value() == Some(true)
    }

    /// Clears the failures and schedules the next run. `next_run` is used only if the job has no interval of its own.
    pub fn record_success(&self, next_run: i64) {
        let (start, is_due) = match self.kind {
            Kind::Refresh => ("strata_internal.job SET failed_at = NULL", "next_run <= now()"),
            _ => ("strata_internal.chore SET succeeded_at = clock_timestamp()", "true"),
        };
        let update = format!(
            "UPDATE {start}, failures = 0, last_error = NULL,
                 next_run = coalesce(strata_internal.next_on_schedule(schedule_start, schedule_interval), now() + schedule_interval, $2)
             WHERE id = $1 AND {is_due}"
        );
        let zone = self.zone.as_deref().map(|zone| ("TimeZone", zone));
        role::with_settings(zone.as_slice(), || {
            sql(&update).bind(self.id).bind(Instant(next_run)).run()
        });
    }

    fn table(&self) -> &'static str {
        if self.kind == Kind::Refresh { "strata_internal.job" } else { "strata_internal.chore" }
    }

    /// Changes what is given. Its runs keep to a fixed schedule if it has a first run, which `is_fixed` adds or removes.
    pub fn reschedule(
        &self,
        timing: Timing,
        is_fixed: Option<bool>,
        next_run: Option<i64>,
        is_paused: Option<bool>,
    ) {
        let update = format!(
            "UPDATE {} SET schedule_interval = coalesce($2, schedule_interval), timezone = coalesce($4, timezone),
                 schedule_start = CASE WHEN $5 IS NOT FALSE THEN coalesce($3, schedule_start, CASE WHEN $5 THEN now() END) END,
                 next_run = coalesce($6, $3, least(next_run, now() + $2)), is_paused = coalesce($7, is_paused) WHERE id = $1",
            self.table()
        );
        let update = sql(&update)
            .bind(self.id)
            .bind(timing.every)
            .bind(timing.first_run.map(Instant))
            .bind(timing.zone);
        update.bind(is_fixed).bind(next_run.map(Instant)).bind(is_paused).run();
        wakeup::wake_at_commit();
    }

    pub fn set_offsets(&self, [start, end]: [Option<String>; 2]) {
        let columns = if self.kind == Kind::Refresh {
            "start_offset = $2, end_offset = $3"
        } else {
            "age = $3"
        };
        sql(&format!("UPDATE {} SET {columns} WHERE id = $1", self.table()))
            .bind(self.id)
            .bind(start)
            .bind(end)
            .run();
    }

    pub fn delete(&self) {
        sql(&format!("DELETE FROM {} WHERE id = $1", self.table())).bind(self.id).run();
    }

    /// Records an error and schedules the retry. Returns false if the job has been removed.
    pub fn record_failure(&self, message: &str, next_run: i64) -> bool {
        let start = match self.kind {
            Kind::Refresh => "strata_internal.job SET failed_at = clock_timestamp(),",
            _ => "strata_internal.chore SET",
        };
        let update = format!(
            "UPDATE {start} failures = failures + 1, last_error = $2, next_run = $3 WHERE id = $1"
        );
        sql(&update).bind(self.id).bind(message).bind(Instant(next_run)).run() > 0
    }
}

pub fn add_default_refresh(rollup: RollupId) {
    sql("INSERT INTO strata_internal.job (rollup_id) VALUES ($1)").bind(rollup).run();
    wakeup::wake_at_commit();
}

/// Adds a refresh policy, which replaces the default schedule.
pub fn add_refresh_policy(
    rollup: RollupId,
    [start, end]: [Option<String>; 2],
    timing: &Timing,
) -> Option<i32> {
    const ADD: &str = "WITH replaced AS (DELETE FROM strata_internal.job WHERE rollup_id = $1 AND schedule_interval IS NULL)
        INSERT INTO strata_internal.job (rollup_id, start_offset, end_offset, schedule_interval, schedule_start, next_run, timezone)
        VALUES ($1, $2, $3, $4, coalesce($5, now()), coalesce($5, now()), $6) RETURNING id";
    wakeup::wake_at_commit();
    let add = sql(ADD).bind(rollup).bind(start).bind(end).bind(timing.every);
    add.bind(timing.first_run.map(Instant)).bind(timing.zone.clone()).value()
}

/// Removes a rollup's refresh schedules, default or not. Returns whether there were any.
pub fn remove_refresh(rollup: RollupId) -> bool {
    sql("DELETE FROM strata_internal.job WHERE rollup_id = $1").bind(rollup).run() > 0
}

/// Adds a job, or returns `None` if the relation has one of that kind. Like `find` and `remove`, not for refreshes.
pub fn add(relation: Oid, kind: Kind, age: &str, every: Option<Interval>) -> Option<i32> {
    const ADD: &str = "INSERT INTO strata_internal.chore (relation, kind, age, schedule_interval) VALUES ($1, $2, $3, $4)
        ON CONFLICT DO NOTHING RETURNING id";
    wakeup::wake_at_commit();
    sql(ADD).bind(relation).bind(kind.name()).bind(age).bind(every).value()
}

pub fn of(relation: Oid, kind: Kind) -> Option<Schedule> {
    select("relation = $1", relation).into_iter().find(|it| it.kind == kind)
}

/// That of a table's retention policy, or the default.
pub fn retention(table: Oid) -> Retention {
    const FIND: &str = "SELECT time_column::text, drops_only FROM strata_internal.chore WHERE (relation, kind) = ($1, 'retention')";
    let read = |row: &Row| Retention { time_column: row.optional(0), drops_only: row.get(1) };
    super::is_up_to_date().then(|| sql(FIND).bind(table).first(read)).flatten().unwrap_or_default()
}

pub fn set_retention(job: i32, Retention { time_column, drops_only }: Retention) {
    const SET: &str =
        "UPDATE strata_internal.chore SET time_column = $2, drops_only = $3 WHERE id = $1";
    sql(SET).bind(job).bind(time_column).bind(drops_only).run();
}

/// Moves a table's retention policy to another, unless that has one. Returns whether it did.
pub fn move_retention(from: Oid, to: Oid) -> bool {
    const MOVE: &str = "UPDATE strata_internal.chore SET relation = $2, time_column = NULL WHERE (relation, kind) = ($1, 'retention')";
    find(to, Kind::Retention).is_none() && sql(MOVE).bind(from).bind(to).run() > 0
}

pub fn find(relation: Oid, kind: Kind) -> Option<i32> {
    const FIND: &str = "SELECT id FROM strata_internal.chore WHERE (relation, kind) = ($1, $2)";
    sql(FIND).bind(relation).bind(kind.name()).value()
}

/// Removes a job. Returns whether there was one.
pub fn remove(relation: Oid, kind: Kind) -> bool {
    const REMOVE: &str = "DELETE FROM strata_internal.chore WHERE (relation, kind) = ($1, $2)";
    sql(REMOVE).bind(relation).bind(kind.name()).run() > 0
}

pub fn remove_all(relations: &[Oid]) {
    sql("DELETE FROM strata_internal.chore WHERE relation = ANY ($1)")
        .bind(relations.to_vec())
        .run();
}

/// Returns those of a table, its partitions and its ancestors that have a retention policy.
pub fn retained_in_tree_of(table: Oid) -> Vec<Oid> {
    const RETAINED: &str = "SELECT relation FROM strata_internal.chore WHERE kind = 'retention'
        AND (relation = ANY ($2) OR relation IN (SELECT relation FROM strata_internal.family($1, NULL)))";
    sql(RETAINED).bind(table).bind(relation::ancestors(table)).column()
}

/// Overwrites the recorded error messages of a rollup, and those of the policies on it or on its source.
pub fn replace_errors(rollup: RollupId, own: &str, of_policies: &str) {
    const REDACT: &str = "WITH faults AS (UPDATE strata_internal.fault SET message = $2 WHERE rollup_id = $1 AND message IS NOT NULL),
             runs AS (UPDATE strata_internal.job_run SET error = $2 WHERE rollup_id = $1 AND error IS NOT NULL),
             jobs AS (UPDATE strata_internal.job SET last_error = $2 WHERE rollup_id = $1 AND last_error IS NOT NULL)
        UPDATE strata_internal.chore SET last_error = $3 FROM strata_internal.rollup
        WHERE rollup.id = $1 AND relation IN (view, source) AND last_error IS NOT NULL";
    sql(REDACT).bind(rollup).bind(own).bind(of_policies).run();
}
