//! The aggregates and functions of the state families.

mod arg;
mod editing;
mod facts;
mod family;
mod histogram;
mod keys;
mod moments;
mod ohlc;
mod plain;
mod quantile;
mod series;
mod top_k;
mod uniq;
mod user;

pub use family::{Aggregate, own_merger, own_states, plain_merger, state_kind, user_arguments};

use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::memory::{self, Context};
use pgrx::pg_sys::CSTRINGOID;
use strata_states::{Kind, State, external};

/// Exports the input, output and receive functions of a state type.
macro_rules! state_type {
    ($kind:ident, $input:ident, $output:ident, $receive:ident) => {
        sql_function!($input, |call| super::from_text(call, Kind::$kind));
        sql_function!($output, |call| super::to_text(call, Kind::$kind));
        sql_function!($receive, |call| super::from_binary(call, Kind::$kind));
    };
}
use state_type;

#[inline]
fn or_raise<T>(result: strata_states::Result<T>) -> T {
    result.unwrap_or_else(|error| Error::State { error, is_text: false }.raise())
}

fn from_text(call: &Call, kind: Kind) -> Option<Vec<u8>> {
    let stored = external::from_text(kind, &call.typed(0, CSTRINGOID)?.print());
    Some(stored.unwrap_or_else(|error| Error::State { error, is_text: true }.raise()))
}

fn to_text(call: &Call, kind: Kind) -> Opaque {
    let text = |stored| match kind {
        _ if kind.keeps_a_row() => external::to_text_as(kind, &arg::describe(kind, stored), stored),
        _ => or_raise(external::to_text(kind, stored)),
    };
    call.bytes(0).map_or(Opaque::NULL, |stored| Opaque::c_string(&text(stored)))
}

fn from_binary(call: &Call, kind: Kind) -> Vec<u8> {
    or_raise(external::from_binary(kind, call.received())).to_vec()
}

sql_function!(strata_state_send, |call| call.bytes(0).map(external::to_binary));

// Deserializing does nothing: the combine function merges a parallel worker's state from its stored bytes.
sql_function!(strata_state_deserialize, Call::unchanged);

/// The transition function of `f_merge`, and the combine function of every aggregate.
#[inline]
fn merge<S: State<Context> + 'static>(call: &Call) -> Opaque {
    let Some(stored) = call.bytes(1) else { return call.unchanged() };
    memory::prefetch_next_row(stored);
    call.transition(S::empty, |state| or_raise(state.merge(stored)))
}

/// The final function of `f_state`, and the serialize function of every aggregate.
fn store<S: State<Context> + 'static>(call: &Call) -> Option<Vec<u8>> {
    call.state::<S>().map(S::store)
}

/// Loads the stored state in a scalar function's first argument.
fn load<S: State<Context> + 'static>(call: &Call) -> Option<S> {
    call.bytes(0).map(|stored| or_raise(S::load(stored, Context::current())))
}
