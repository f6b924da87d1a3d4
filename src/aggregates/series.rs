//! The `counter` and `time_avg` families.

use super::{load, merge, or_raise, state_type, store};
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::memory::Context;
use crate::pg::text;
use strata_states::ohlc::TimeType;
use strata_states::series::{MOST_SPANS, Method, Series};
use strata_states::{Kind, State};

type Counter = strata_states::series::Counter<Context>;
type TimeAvg = strata_states::series::TimeAvg<Context>;

state_type!(Counter, strata_counter_in, strata_counter_out, strata_counter_receive);
sql_function!(strata_counter_add_timestamptz, |call| add::<true>(call, TimeType::Timestamptz));
sql_function!(strata_counter_add_timestamp, |call| add::<true>(call, TimeType::Timestamp));
sql_function!(strata_counter_add_integer, |call| add::<true>(call, TimeType::Integer));
sql_function!(strata_counter_merge, merge::<Counter>);
sql_function!(strata_counter_serialize, store::<Counter>);
sql_function!(strata_counter_store, |call| call
    .state()
    .map(|it: &Counter| or_raise(it.finish(MOST_SPANS))));
sql_function!(strata_counter_join, |call| call.state().map(|it: &Counter| or_raise(it.finish(1))));
sql_function!(strata_counter_finish, |call| summary(call, call.state()));
sql_function!(strata_counter_value, |call| summary(call, load(call).as_ref()));

state_type!(TimeAvg, strata_time_avg_in, strata_time_avg_out, strata_time_avg_receive);
sql_function!(strata_time_avg_add_timestamptz, |call| add::<false>(call, TimeType::Timestamptz));
sql_function!(strata_time_avg_add_timestamp, |call| add::<false>(call, TimeType::Timestamp));
sql_function!(strata_time_avg_add_integer, |call| add::<false>(call, TimeType::Integer));
sql_function!(strata_time_avg_add_by_method, |call| add_from::<false>(
    call,
    TimeType::Timestamptz,
    [2, 3, 1]
));
sql_function!(strata_time_avg_merge, merge::<TimeAvg>);
sql_function!(strata_time_avg_serialize, store::<TimeAvg>);
sql_function!(strata_time_avg_store, |call| call
    .state()
    .map(|it: &TimeAvg| or_raise(it.finish(MOST_SPANS))));
sql_function!(strata_time_avg_join, |call| call.state().map(|it: &TimeAvg| or_raise(it.finish(1))));
sql_function!(strata_time_avg_finish, |call| average(call.state()?));
sql_function!(strata_time_avg_value, |call| average(&load(call)?));

#[inline]
fn add<const IS_COUNTER: bool>(call: &Call, time_type: TimeType) -> Opaque {
    add_from::<IS_COUNTER>(call, time_type, [1, 2, 3])
}

/// The positions are those of the time, the value and the method.
#[inline]
fn add_from<const IS_COUNTER: bool>(
    call: &Call,
    time_type: TimeType,
    positions: [usize; 3],
) -> Opaque {
    // A counter's NaN is how Prometheus marks a series that has gone.
    let Some((time, value)) = call
        .word(positions[0])
        .zip(call.float(positions[1]))
        .filter(|(_, value)| !(IS_COUNTER && value.is_nan()))
    else {
        return call.unchanged();
    };
    if time_type != TimeType::Integer && [i64::MIN, i64::MAX].contains(&time) {
        Error::invalid(
            "the time of a row of a series must be finite",
            "Leave the others out with FILTER (WHERE isfinite(…)).",
        )
        .raise();
    }
    let method = if IS_COUNTER {
        Method::Counter
    } else {
        call.bytes(positions[2]).map_or(Method::Linear, method_named)
    };
    call.transition(Series::<Context, IS_COUNTER>::empty, |state| {
        or_raise(state.add((time, value), time_type, method))
    })
}

#[inline]
fn method_named(name: &[u8]) -> Method {
    let is = |known: &str| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
    match () {
        _ if is("linear") || is("trapezoidal") => Method::Linear,
        _ if is("locf") => Method::Locf,
        _ => Error::invalid(
            format!("time_avg has no method \"{}\"", text::decode(name)),
            "Use 'linear' or 'locf'.",
        )
        .raise(),
    }
}

fn summary(call: &Call, state: Option<&Counter>) -> Opaque {
    let Some((span, time_type)) = state.and_then(|it| or_raise(it.whole())) else {
        return Opaque::NULL;
    };
    let rate =
        (span.duration() > 0.0).then(|| span.delta() / (span.duration() / time_type.per_rate()));
    call.return_row([
        Some(Value::of(span.delta())),
        rate.map(Value::of),
        Some(Value::of(span.resets as i64)),
    ])
}

fn average(state: &TimeAvg) -> Option<f64> {
    or_raise(state.whole())?.0.average()
}
