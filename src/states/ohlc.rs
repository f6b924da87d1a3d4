//! The `ohlc` family.

use super::{load, merge, or_raise, state_type, store};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use strata_states::Kind;
use strata_states::ohlc::{Candle, Ohlc};

state_type!(Ohlc, strata_ohlc_in, strata_ohlc_out, strata_ohlc_receive);
sql_function!(strata_ohlc_add, add);
sql_function!(strata_ohlc_merge, merge::<Ohlc>);
sql_function!(strata_ohlc_store, store::<Ohlc>);
sql_function!(strata_ohlc_finish, |call| row(call, call.state()));
sql_function!(strata_ohlc_value, |call| row(call, load(call).as_ref()));

#[inline]
fn add(call: &Call) -> Opaque {
    match call.word(1).zip(call.float(2)) {
        Some((time, price)) => call.transition(
            |_| Ohlc::default(),
            |state| or_raise(state.add(time, price, call.float(3))),
        ),
        None => call.unchanged(),
    }
}

fn row(call: &Call, state: Option<&Ohlc>) -> Opaque {
    let row = |candle: Candle| call.return_row(candle.fields().map(|field| field.map(Value::of)));
    state.and_then(Ohlc::candle).map_or(Opaque::NULL, row)
}
