//! The `avg`, `stats` and `regression` families.

use super::{load, merge, or_raise, state_type, store};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::memory::Context;
use strata_states::moments::{Average, Stats};
use strata_states::regression::Regression;
use strata_states::{Kind, State};

state_type!(Avg, strata_avg_in, strata_avg_out, strata_avg_receive);
sql_function!(strata_avg_add, |call| add(call, Average::add));
sql_function!(strata_avg_merge, merge::<Average>);
sql_function!(strata_avg_store, store::<Average>);
sql_function!(strata_avg_finish, |call| call.state::<Average>()?.value());
sql_function!(strata_avg_value, |call| load::<Average>(call)?.value());
sql_function!(strata_avg_of, |call| Average::of(call.word(0)?, call.float(1)?).map(stored));

state_type!(Stats, strata_stats_in, strata_stats_out, strata_stats_receive);
sql_function!(strata_stats_add, |call| add(call, Stats::add));
sql_function!(strata_stats_merge, merge::<Stats>);
sql_function!(strata_stats_store, store::<Stats>);
sql_function!(strata_stats_finish, |call| summary(call, call.state().copied()));
sql_function!(strata_stats_value, |call| summary(call, load(call)));
sql_function!(strata_variance_finish, |call| call.state::<Stats>()?.variance(1));
sql_function!(strata_variance_value, |call| load::<Stats>(call)?.variance(1));
sql_function!(strata_stddev_finish, |call| call.state::<Stats>()?.variance(1).map(f64::sqrt));
sql_function!(strata_stddev_value, |call| load::<Stats>(call)?.variance(1).map(f64::sqrt));
sql_function!(strata_stats_of, |call| Stats::of(
    call.word(0)?,
    [call.float(1)?, call.float(2)?],
    call.float(3)?
)
.map(stored));

fn stored(state: impl State<Context>) -> Vec<u8> {
    state.store()
}

#[inline]
fn add<S: Default + 'static>(
    call: &Call,
    add: impl FnOnce(&mut S, f64) -> strata_states::Result<()>,
) -> Opaque {
    match call.float(1) {
        Some(value) => call.transition(|_| S::default(), |state| or_raise(add(state, value))),
        None => call.unchanged(),
    }
}

fn summary(call: &Call, stats: Option<Stats>) -> Opaque {
    let Some(stats) = stats else { return Opaque::NULL };
    let spreads = [1, 0]
        .into_iter()
        .map(|correction| stats.variance(correction))
        .flat_map(|variance| [variance.map(f64::sqrt), variance]);
    let floats = std::iter::once(stats.mean()).chain(spreads).map(|float| float.map(Value::of));
    call.return_row(std::iter::once(Some(Value::of(stats.count()))).chain(floats))
}

state_type!(Regression, strata_regression_in, strata_regression_out, strata_regression_receive);
sql_function!(strata_regression_add, add_pair);
sql_function!(strata_regression_merge, merge::<Regression>);
sql_function!(strata_regression_store, store::<Regression>);
sql_function!(strata_regression_finish, |call| line(call, call.state().copied()));
sql_function!(strata_regression_value, |call| line(call, load(call)));

#[inline]
fn add_pair(call: &Call) -> Opaque {
    match call.float(1).zip(call.float(2)) {
        Some((y, x)) => {
            call.transition(|_| Regression::default(), |state| or_raise(state.add(y, x)))
        }
        None => call.unchanged(),
    }
}

fn line(call: &Call, state: Option<Regression>) -> Opaque {
    let Some(state) = state else { return Opaque::NULL };
    call.return_row(
        [Some(Value::of(state.count()))]
            .into_iter()
            .chain(state.figures().map(|it| it.map(Value::of))),
    )
}
