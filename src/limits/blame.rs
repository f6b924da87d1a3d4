//! Finding what holds a statement's memory, for the error and the log.

use super::meter;
use crate::pg::plan::Running;
use crate::pg::statement::{self, Rewording};
use crate::pg::{Oid, role, shared};
use pgrx::PgSqlErrorCode::{
    ERRCODE_OUT_OF_MEMORY, ERRCODE_PROGRAM_LIMIT_EXCEEDED, ERRCODE_QUERY_CANCELED,
};
use strata_limits::advice::{Case, Holder};
use strata_limits::verdict::{Breach, Limit};

/// Returns the largest holder of memory: a node of a running query, or the memory outside all plans.
pub fn largest() -> Holder {
    let (queries, slot) = (statement::running(), meter::own_slot());
    let nodes = queries.iter().filter_map(|&query| Some((query, query.largest()?)));
    // Sum over all running queries: one that a function runs has its memory outside its caller's context.
    let in_queries: u64 = queries.iter().filter_map(|query| Some(query.context()?.bytes())).sum();
    let outside = Holder::outside_plan(slot.private_bytes.get().saturating_sub(in_queries));
    let Some((query, (node, bytes))) = nodes.max_by_key(|&(_, (_, bytes))| bytes) else {
        return outside;
    };
    if shared::leader_index().is_some() && Some(&query) == queries.last() {
        meter::statement().offer_largest(node, bytes);
    }
    query.describe(node, bytes).filter(|holder| holder.bytes >= outside.bytes).unwrap_or(outside)
}

/// Returns the largest node that a parallel worker has reported. Workers number the nodes as the leader does.
pub fn largest_of_workers(query: Running) -> Option<Holder> {
    let (node, bytes) = meter::statement().take_largest()?;
    query.describe(node, bytes)
}

/// Words the error for a breach. With `is_ignored` it keeps a cancel's SQLSTATE, which `WHEN OTHERS` cannot catch.
pub fn explain(breach: Breach, is_ignored: bool, largest: Holder) -> Rewording {
    let usage = meter::measure(false);
    let case = Case {
        breach,
        role: role::name(Oid::from_u32(meter::own_slot().account.get() as u32)).unwrap_or_default(),
        statement_bytes: if breach.limit == Limit::Query {
            breach.used.bytes
        } else {
            usage.statement
        },
        processes: usage.processes,
        largest,
        has_budget: meter::statement().ceilings().room(0).is_some(),
    };
    Rewording {
        code: match breach.limit {
            _ if is_ignored => ERRCODE_QUERY_CANCELED,
            Limit::Rows => ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            _ => ERRCODE_OUT_OF_MEMORY,
        },
        message: case.message(),
        detail: case.detail(),
        hint: case.hint(),
    }
}
