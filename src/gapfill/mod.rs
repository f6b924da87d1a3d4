//! `time_bucket_gapfill`, `locf` and `interpolate`.
//!
//! Before planning, such a query is split at its GROUP BY. The lower half groups by plain `time_bucket`, so it can be routed.
//! A plan node adds the missing buckets to its rows, and the upper half computes the outputs and windows from those.

mod filler;
mod rewrite;

pub use filler::Filler;
pub use rewrite::rewrite_all;

use crate::error::Error;
use crate::pg::call::{Opaque, sql_function};
use serde::{Deserialize, Serialize};

sql_function!(strata_gapfill, |_| -> bool { misplaced() });
sql_function!(strata_unfilled, |call| call.value(0).map_or(Opaque::NULL, Opaque::value));

fn misplaced() -> ! {
    Error::unsupported(
        "time_bucket_gapfill must be a key of GROUP BY by itself, and the library must be in shared_preload_libraries",
        "Group by the call, and put any expression around it in the outputs. With no GROUP BY, use time_bucket.",
    )
    .raise()
}

/// What a column of the groups has in a gap. A number is the position of one of the node's expressions.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Role {
    Bucket,
    /// What it has in the rest of its series. A key also tells the series apart.
    Carried {
        is_key: bool,
    },
    Null,
    Locf {
        before: usize,
        treats_null_as_missing: bool,
    },
    Interpolated {
        before: usize,
        after: usize,
    },
}

/// A bound on the time, from an argument or from WHERE.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bound {
    expression: usize,
    /// Whether the range starts or ends just after its value, as with `>` and `<=`.
    is_past: bool,
}

#[derive(Serialize, Deserialize)]
struct Spec {
    roles: Vec<Role>,
    width: usize,
    zone: Option<usize>,
    starts: Vec<Bound>,
    finishes: Vec<Bound>,
}
