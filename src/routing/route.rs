//! `Route`: what planning has settled for a routed scan, which its `CARRIER` hands on.

use serde::{Deserialize, Serialize};
use strata_time::Tick;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Route {
    /// As in `Fit`.
    pub is_guarded: bool,
    pub has_own_groups: bool,
    /// Whether stored rows are merged by the keys that the query uses, before they are kept.
    pub regroups: bool,
    /// Whether a removed row can be taken out of the states that the query uses.
    pub takes_removals: bool,
    /// Under `strata.route_history`, the table's horizon, if the query's range reaches before it.
    pub horizon: Option<Tick>,
    /// The stacked rollups that supply rows before any level does, the coarsest first.
    pub stacks: Vec<Stack>,
    pub size: Size,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stack {
    pub id: i32,
    /// For each output of the routed rollup that the query uses, the stacked one's that has it.
    pub outputs: Vec<Option<usize>>,
    /// From here on, its buckets are made of whole buckets below.
    pub since: Tick,
}

/// Estimates, before any condition on the keys.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Size {
    pub partial_rows: f64,
    /// The cost of the stored rows, which an index on a key makes less, and that of all else.
    pub stored_cost: f64,
    pub other_cost: f64,
}
