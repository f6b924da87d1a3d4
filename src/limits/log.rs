//! `strata.query_log` and `strata.memory_usage`.

use super::meter;
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::shared::{self, Clipped, Logged};
use crate::pg::{Oid, background, role, text, transaction};
use pgrx::pg_sys::ROLE_PG_READ_ALL_STATS;
use strata_limits::advice::Holder;
use strata_limits::ledger::{self, Slot};

/// What a statement has used so far. It is moved at each phase, so the rare fields are boxed.
#[derive(Default)]
pub struct Tally {
    pub started_at: i64,
    pub peak_bytes: u64,
    pub spilled_bytes: u64,
    pub rows_read: u64,
    pub largest: Option<Box<Holder>>,
    pub has_hit_limit: bool,
    /// In the database's encoding.
    pub error: Option<Box<[u8]>>,
}

impl Tally {
    pub fn starting_now() -> Self {
        Self { started_at: transaction::clock(), ..Self::default() }
    }

    pub fn is_logged(&self) -> bool {
        self.has_hit_limit || meter::statement().ceilings().logs(self.peak_bytes)
    }
}

/// Logs a statement if it has hit a limit or reached `strata.log_min_memory`.
pub fn add(tally: &Tally, query: &[u8]) {
    if tally.is_logged() {
        let largest = tally.largest.as_ref().map(|holder| text::encode(&holder.label));
        shared::append(&Logged {
            started_at: tally.started_at,
            duration: transaction::clock() - tally.started_at,
            role: meter::own_slot().role.get() as u32,
            database: background::this_database().to_u32(),
            encoding: text::database_encoding(),
            peak_bytes: tally.peak_bytes,
            spilled_bytes: tally.spilled_bytes,
            rows_read: tally.rows_read,
            query: Clipped::of(query),
            largest_node: Clipped::of(&largest.unwrap_or_default()),
            error: Clipped::of(tally.error.as_deref().unwrap_or_default()),
        });
    }
}

sql_function!(strata_query_log, query_log);
sql_function!(strata_memory_usage, memory_usage);

/// Returns a test of whether the caller may see a role's statements.
fn visibility() -> impl Fn(u32) -> bool {
    if !background::is_preloaded() {
        Error::NotPreloaded.raise();
    }
    let sees_all = role::has_rights_of(Oid::from_u32(ROLE_PG_READ_ALL_STATS));
    move |owner| sees_all || role::has_rights_of(Oid::from_u32(owner))
}

fn query_log(call: &Call) -> Opaque {
    let is_visible = visibility();
    call.return_rows(shared::log().filter(|entry| is_visible(entry.role)).map(|entry| {
        let Logged { started_at, duration, peak_bytes, spilled_bytes, rows_read, encoding, .. } =
            entry;
        let numbers = [
            started_at,
            entry.role.into(),
            entry.database.into(),
            duration,
            peak_bytes as i64,
            spilled_bytes as i64,
            rows_read as i64,
        ];
        let texts = [
            entry.query.read(encoding),
            entry.largest_node.read(encoding),
            entry.error.read(encoding),
        ];
        let texts = texts.map(|text| Some(text).filter(|text| !text.is_empty()));
        numbers.map(|number| Some(number.to_string())).into_iter().chain(texts).collect()
    }))
}

fn memory_usage(call: &Call) -> Opaque {
    let is_visible = visibility();
    let row = |(index, slot): (usize, &Slot)| {
        let is_running = slot.is_running.is_set();
        let is_shown = slot.holds_anything()
            && (!is_running || slot.leader.get() == index as u64)
            && is_visible(slot.role.get() as u32);
        is_shown.then(|| {
            let (usage, statement) = (ledger::survey(shared::slots(), index), &slot.statement);
            let always = [
                slot.pid.get(),
                slot.role.get(),
                slot.database.get(),
                usage.statement + slot.parked_bytes.get(),
            ];
            let while_running = [
                statement.started_at.get(),
                statement.peak_bytes.get(),
                statement.rows_read.get(),
                usage.processes.saturating_sub(1),
            ];
            let numbers = always
                .map(Some)
                .into_iter()
                .chain(while_running.map(|number| is_running.then_some(number)));
            numbers.map(|number| number.map(|number| number.to_string())).collect()
        })
    };
    call.return_rows(shared::slots().iter().enumerate().filter_map(row))
}
