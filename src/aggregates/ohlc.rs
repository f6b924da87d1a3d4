//! The `ohlc` family.

use super::{load, or_raise, state_type, store};
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::memory::{self, Context};
use strata_states::ohlc::{Candle, Ohlc, TimeType};
use strata_states::{Kind, State};

state_type!(Ohlc, strata_ohlc_in, strata_ohlc_out, strata_ohlc_receive);
sql_function!(strata_ohlc_add_timestamptz, |call| add(call, Some(TimeType::Timestamptz)));
sql_function!(strata_ohlc_add_timestamp, |call| add(call, Some(TimeType::Timestamp)));
sql_function!(strata_ohlc_add_integer, |call| add(call, Some(TimeType::Integer)));
// The SQL script of version 0.1.0 refers to this symbol.
sql_function!(strata_ohlc_add, |call| add(call, None));
sql_function!(strata_ohlc_merge, merge);
sql_function!(strata_ohlc_store, store::<Ohlc>);
sql_function!(strata_ohlc_finish, |call| row(call, call.state()));
sql_function!(strata_ohlc_value, |call| row(call, load(call).as_ref()));

#[inline]
fn add(call: &Call, time_type: Option<TimeType>) -> Opaque {
    match call.word(1).zip(call.float(2)) {
        Some((time, price)) => call.transition(
            |_| Ohlc::new(time_type),
            |state| or_raise(state.add(time, price, call.float(3), call.word(4))),
        ),
        None => call.unchanged(),
    }
}

#[inline]
fn merge(call: &Call) -> Opaque {
    let Some(stored) = call.bytes(1) else { return call.unchanged() };
    memory::prefetch_next_row(stored);
    call.transition(
        |_| Ohlc::default(),
        |state| {
            let merged = State::<Context>::merge(state, stored);
            if merged.is_err() {
                require_same_time_type(state, &or_raise(Ohlc::load(stored, Context::current())));
            }
            or_raise(merged)
        },
    )
}

fn require_same_time_type(one: &Ohlc, other: &Ohlc) {
    if let Some((one, other)) = one.clash_with(other) {
        Error::TypeMismatch {
            problem: format!(
                "cannot merge an ohlc state by {} with one by {}",
                one.name(),
                other.name()
            ),
            hint: "Cast the time to one type wherever ohlc_state is called.".into(),
        }
        .raise();
    }
}

fn row(call: &Call, state: Option<&Ohlc>) -> Opaque {
    let row = |candle: Candle| call.return_row(candle.fields().map(|field| field.map(Value::of)));
    state.and_then(Ohlc::candle).map_or(Opaque::NULL, row)
}
