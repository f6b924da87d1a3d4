//! The table `job_run`: a record of recent refreshes.

use super::RollupId;
use crate::pg::datum::Instant;
use crate::pg::sql::sql;
use crate::pg::transaction;

const RUNS_KEPT: i32 = 100;

pub struct Record {
    pub id: RollupId,
    pub started_at: i64,
    pub is_scheduled: bool,
    pub rows_read: i64,
    pub rows_written: i64,
}

impl Record {
    pub fn starting_now(id: RollupId) -> Self {
        Self {
            id,
            started_at: transaction::clock(),
            is_scheduled: false,
            rows_read: 0,
            rows_written: 0,
        }
    }
}

pub fn add(record: &Record, error: Option<&str>) {
    const ADD: &str = "INSERT INTO strata_internal.job_run
        VALUES ($1, (SELECT id FROM strata_internal.job WHERE rollup_id = $1 AND $2 ORDER BY is_paused, next_run LIMIT 1), $3, clock_timestamp() - $3, $4, $5, $6)";
    let add = sql(ADD).bind(record.id).bind(record.is_scheduled).bind(Instant(record.started_at));
    add.bind(record.rows_read).bind(record.rows_written).bind(error).run();
    const TRIM: &str = "DELETE FROM strata_internal.job_run WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM strata_internal.job_run WHERE rollup_id = $1 ORDER BY started_at DESC OFFSET $2))";
    sql(TRIM).bind(record.id).bind(RUNS_KEPT).run();
}
