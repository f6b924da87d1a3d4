//! The `histogram` family.

use super::{load, merge, or_raise, state_type};
use crate::error::{self, Error};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::memory::Context;
use pgrx::pg_sys::INT4OID;
use strata_states::{Kind, State};

type Histogram = strata_states::histogram::Histogram<Context>;

state_type!(Histogram, strata_histogram_in, strata_histogram_out, strata_histogram_receive);
sql_function!(strata_histogram_add, add);
sql_function!(strata_histogram_merge, merge::<Histogram>);
sql_function!(strata_histogram_store, |call| call
    .state::<Histogram>()
    .filter(|it| it.counts().is_some())
    .map(Histogram::store));
sql_function!(strata_histogram_finish, |call| counts(call.state()));
sql_function!(strata_histogram_value, |call| counts(load(call).as_ref()));
sql_function!(strata_histogram_negated, |call| load(call).map(|mut state: Histogram| {
    state.negate();
    state.store()
}));

#[inline]
fn add(call: &Call) -> Opaque {
    let Some(value) = call.float(1) else { return call.unchanged() };
    let (bounds, buckets) = call
        .float(2)
        .zip(call.float(3))
        .zip(call.word(4))
        .unwrap_or_else(|| error::null_argument("the bounds and the buckets of a histogram"));
    call.transition(Histogram::empty, |state| or_raise(state.add(value, bounds, buckets as i32)))
}

fn counts(state: Option<&Histogram>) -> Opaque {
    let count = |&count: &i64| {
        Value::of(i32::try_from(count).unwrap_or_else(|_| Error::HistogramOutOfRange.raise()))
    };
    let array = |counts: &[i64]| {
        Opaque::value(Value::array(&Vec::from_iter(counts.iter().map(count)), INT4OID))
    };
    state.and_then(Histogram::counts).map_or(Opaque::NULL, array)
}
