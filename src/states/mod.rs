//! The aggregates and functions of the state families.

mod hasher;
mod quantile;
mod uniq;

use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::memory::Context;
use pgrx::pg_sys::CSTRINGOID;
use strata_states::{Kind, State, external};

#[inline]
fn or_raise<T>(result: strata_states::Result<T>) -> T {
    result.unwrap_or_else(|error| Error::State { error, is_text: false }.raise())
}

fn from_text(call: &Call, kind: Kind) -> Option<Vec<u8>> {
    let stored = external::from_text(kind, &call.typed(0, CSTRINGOID)?.print());
    Some(stored.unwrap_or_else(|error| Error::State { error, is_text: true }.raise()))
}

fn to_text(call: &Call, kind: Kind) -> Opaque {
    call.bytes(0)
        .map_or(Opaque::NULL, |stored| Opaque::c_string(&or_raise(external::to_text(kind, stored))))
}

fn from_binary(call: &Call, kind: Kind) -> Vec<u8> {
    or_raise(external::from_binary(kind, call.received())).to_vec()
}

sql_function!(strata_state_send, |call| call.bytes(0).map(external::to_binary));

// A worker's state reaches the combine function as its stored bytes, and is merged from those.
sql_function!(strata_state_deserialize, Call::unchanged);

/// The transition function of `f_merge`, and the combine function of every aggregate.
#[inline]
fn merge<S: State<Context>>(call: &Call) -> Opaque {
    match call.bytes(1) {
        None => call.unchanged(),
        Some(stored) => call.transition(S::empty, |state| or_raise(state.merge(stored))),
    }
}

/// The final function of `f_state`, and the serialize function of every aggregate.
fn store<S: State<Context>>(call: &Call) -> Option<Vec<u8>> {
    call.state::<S>().map(S::store)
}
