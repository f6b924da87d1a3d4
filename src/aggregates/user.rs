//! The family of users' aggregates that have a combine function.
//!
//! A stored state is NULL for no rows. Otherwise it is a byte that says whether the aggregate's own state is NULL, and
//! then that state in its binary wire format.

use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::combining::{Combinable, Prepared};
use crate::pg::datum::Value;
use crate::pg::memory::Kept;
use crate::pg::types::Layout;
use crate::pg::{Oid, routine, wire};

sql_function!(strata_user_add, add);
sql_function!(strata_user_merge, merge);
sql_function!(strata_user_store, |call| call
    .state::<State>()
    .filter(|it| it.has_value)
    .map(State::store));
sql_function!(strata_user_value, value);

struct State {
    kept: Kept,
    /// False until a row or the initial condition has given it a value, which may be NULL.
    has_value: bool,
}

impl State {
    fn set(&mut self, value: Option<Value>) {
        self.kept.set(value);
        self.has_value = true;
    }

    fn store(&self) -> Vec<u8> {
        self.kept.get().map_or(vec![0], |value| [vec![1], wire::send(value)].concat())
    }
}

fn read(stored: &[u8], state_type: Oid) -> Option<Value> {
    stored.strip_prefix(&[1]).map(|sent| wire::receive(sent, state_type))
}

/// Prepares one of the functions of the aggregate that is the argument `at`. The next has the type of its state.
fn prepared(
    call: &Call,
    at: usize,
    prepare: impl FnOnce(Combinable) -> Option<Prepared>,
) -> &(Oid, Prepared) {
    let aggregate = Oid::from(call.word(at).unwrap_or(0) as u32);
    let known = call.cached(|| {
        routine::require_execute(aggregate);
        let found = Combinable::with_state(aggregate, call.argument_type(at + 1)).and_then(prepare);
        (aggregate, found.unwrap_or_else(|| no_longer(aggregate)))
    });
    if known.0 == aggregate { known } else { no_longer(aggregate) }
}

fn no_longer(aggregate: Oid) -> ! {
    let construct = format!(
        "aggregate {} does not combine states of these types",
        routine::signature(aggregate)
    );
    Error::unsupported(construct, "If it has been replaced, restore its combine function and its type of state, or create the rollup again.").raise()
}

fn add(call: &Call) -> Opaque {
    const FIRST_INPUT: usize = 3;
    let inputs = Vec::from_iter((FIRST_INPUT..call.argument_count()).map(|at| call.value(at)));
    let types =
        || Vec::from_iter((FIRST_INPUT..call.argument_count()).map(|at| call.argument_type(at)));
    let (_, step) = prepared(call, 1, |it| it.transition(&types(), Some(call)));
    let start = |memory| {
        let mut kept = Kept::new(Layout::of(step.state_type), memory);
        kept.set(step.initial);
        State { kept, has_value: step.initial.is_some() }
    };
    call.transition(start, |state| match step.is_strict {
        true if inputs.iter().any(Option::is_none) => {}
        true if !state.has_value => state.set(step.as_state(inputs[0])),
        _ => {
            state.set(step.call(&[&[state.kept.get()], &inputs[..]].concat()));
            // With no initial condition, a function that is not strict cannot tell NULL from the start.
            state.has_value =
                step.is_strict || step.initial.is_some() || state.kept.get().is_some();
        }
    })
}

fn merge(call: &Call) -> Opaque {
    let Some(stored) = call.bytes(3) else { return call.unchanged() };
    let (_, combine) = prepared(call, 1, |it| it.combine(Some(call)));
    let start = |memory| State {
        kept: Kept::new(Layout::of(combine.state_type), memory),
        has_value: false,
    };
    let other = read(stored, combine.state_type);
    call.transition(start, |state| {
        state.set(if state.has_value { combine.call(&[state.kept.get(), other]) } else { other })
    })
}

fn value(call: &Call) -> Opaque {
    let (_, finish) = prepared(call, 0, |it| it.finish(call.result_type(), Some(call)));
    let state = call
        .bytes(2)
        .map_or_else(|| finish.initial.map(Value::copy), |stored| read(stored, finish.state_type));
    finish.call(&[state]).map_or(Opaque::NULL, Opaque::value)
}
