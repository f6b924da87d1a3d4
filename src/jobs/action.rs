//! Actions: a user's routine, called on a schedule with the job's number and its configuration.
//!
//! The job's relation is a view that names the routine and the author's `search_path`. So PostgreSQL follows the routine
//! through renames, drops and dumps, and the view's owner is the job's.

use crate::catalog;
use crate::catalog::jobs::{self, Kind, Schedule, Timing};
use crate::error::Error;
use crate::own_ddl::{ddl, hand_over};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, setting, text};

/// Returns the job, which belongs to the current role.
pub fn add(routine: Oid, config: Option<String>, timing: Timing) -> Option<Schedule> {
    const ROUTINE: &str = "SELECT oid::regprocedure::text FROM pg_proc
        WHERE oid = $1 AND prokind IN ('f', 'p') AND oidvectortypes(proargtypes) = 'integer, jsonb' AND has_function_privilege($2, oid, 'EXECUTE')";
    let routine: String = sql(ROUTINE).bind(routine).bind(role::current()).value().unwrap_or_else(|| {
        let hint = "Name a function or a procedure of (job_id integer, config jsonb) that you may execute.";
        Error::invalid("a job cannot call that routine", hint).raise()
    });
    let name = format!("action_{}", catalog::fresh_id());
    let (view, path) = (catalog::qualified(&name), text::literal(&setting::search_path()));
    ddl(&format!(
        "CREATE VIEW {view} AS SELECT {}::regprocedure AS routine, {path}::text AS path",
        text::literal(&routine)
    ));
    hand_over(&view, role::current());
    let job = jobs::numbered(jobs::add(
        catalog::table(&name),
        Kind::Action,
        &config.unwrap_or_default(),
        timing.every,
    )?)?;
    job.reschedule(timing, None, None, None);
    Some(job)
}

/// It runs as its owner in a security-restricted operation, since the worker is a superuser.
pub fn run(job: &Schedule) {
    let owner = relation::owner(job.relation).unwrap_or_else(|| Error::NoSuchJob(job.id).raise());
    let query = format!(
        "SELECT format('%s %s.%I($1, $2::jsonb)', CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END, pronamespace::regnamespace, proname), path
         FROM {} JOIN pg_proc ON oid = routine",
        relation::qualified_name(job.relation)
    );
    let config = job.offsets[1].clone().filter(|it| !it.is_empty());
    for (call, path) in
        sql(&query).by(owner).rows(|row| (row.get::<String>(0), row.get::<String>(1)))
    {
        sql(&format!("SELECT set_config('search_path', $3, true); {call}"))
            .by(owner)
            .bind(job.id)
            .bind(config.clone())
            .bind(path)
            .run();
    }
}

pub fn remove(job: &Schedule) {
    ddl(&format!("DROP VIEW {}", relation::qualified_name(job.relation)));
}
