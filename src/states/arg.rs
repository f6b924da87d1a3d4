//! The `arg_min` and `arg_max` families.
//!
//! Of rows that tie, the one whose value has the lesser or greater binary form wins. That needs
//! no ordering of the value's type, and is the same before and after the state is stored.

use super::{or_raise, state_type};
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::memory::{Context, Kept};
use crate::pg::order::Order;
use crate::pg::types::{self, Layout};
use crate::pg::{Oid, wire};
use allocator_api2::vec::Vec as VecIn;
use std::cell::RefCell;
use std::cmp::Ordering;
use strata_states::arg::Extreme;
use strata_states::{Bytes, Kind};

state_type!(ArgMin, strata_arg_min_in, strata_arg_min_out, strata_arg_min_receive);
sql_function!(strata_arg_min_add, |call| add(call, Kind::ArgMin));
sql_function!(strata_arg_min_merge, |call| merge(call, Kind::ArgMin));
sql_function!(strata_arg_min_store, |call| call
    .state::<Best>()
    .map(|best| best.store(Kind::ArgMin)));
sql_function!(strata_arg_min_value, |call| value(call, Kind::ArgMin));

state_type!(ArgMax, strata_arg_max_in, strata_arg_max_out, strata_arg_max_receive);
sql_function!(strata_arg_max_add, |call| add(call, Kind::ArgMax));
sql_function!(strata_arg_max_merge, |call| merge(call, Kind::ArgMax));
sql_function!(strata_arg_max_store, |call| call
    .state::<Best>()
    .map(|best| best.store(Kind::ArgMax)));
sql_function!(strata_arg_max_value, |call| value(call, Kind::ArgMax));

sql_function!(strata_arg_finish, finish);

#[derive(Clone, Copy)]
struct Types {
    value: Layout,
    by: Layout,
    order: Order,
}

impl Types {
    fn new(value: Oid, by: Oid, collation: Oid) -> Self {
        let (value, by) = (types::base_type(value), types::base_type(by));
        if let Some(unfit) = [
            Some(value).filter(|&value| !wire::is_portable(value)),
            Some(by).filter(|&by| !wire::is_inert(by)),
        ]
        .into_iter()
        .flatten()
        .next()
        {
            let construct =
                format!("arg_min and arg_max cannot keep a value of type {}", types::name(unfit));
            Error::unsupported(
                construct,
                "Cast it to text, or a row to a named type. What is compared must have no domain inside it.",
            )
            .raise();
        }
        Self { value: Layout::of(value), by: Layout::of(by), order: Order::of(by, collation) }
    }

    fn named_in(extreme: &Extreme<'_>) -> Self {
        Self::new(
            wire::find_type(extreme.value_type),
            wire::find_type(extreme.by_type),
            wire::find_collation(extreme.collation),
        )
    }

    fn identity(&self) -> [Oid; 3] {
        [self.value.type_oid(), self.by.type_oid(), self.order.collation()]
    }
}

/// A value from a row stays a datum, and one from a state stays bytes, until it is asked for.
enum Candidate<'a> {
    Datum(Value),
    Sent(&'a [u8]),
}

impl Candidate<'_> {
    fn sent(&self) -> Vec<u8> {
        match *self {
            Self::Datum(value) => wire::send(value),
            Self::Sent(bytes) => bytes.to_vec(),
        }
    }
}

struct Best {
    types: Types,
    by: Kept,
    /// If this is empty, the value is in `sent`.
    value: Kept,
    sent: VecIn<u8, Context>,
}

impl Best {
    fn new(types: Types, memory: Context) -> Self {
        Self {
            types,
            by: Kept::new(types.by, memory),
            value: Kept::new(types.value, memory),
            sent: VecIn::new_in(memory),
        }
    }

    fn candidate(&self) -> Candidate<'_> {
        self.value.get().map_or(Candidate::Sent(&self.sent), Candidate::Datum)
    }

    #[inline]
    fn offer(&mut self, kind: Kind, value: Candidate<'_>, by: Value) {
        let better = if kind == Kind::ArgMin { Ordering::Less } else { Ordering::Greater };
        let beats = |best| {
            self.types
                .order
                .compare(by, best)
                .then_with(|| value.sent().cmp(&self.candidate().sent()))
                == better
        };
        if self.by.get().is_none_or(beats) {
            self.by.set(Some(by));
            self.sent.clear();
            match value {
                Candidate::Datum(value) => self.value.set(Some(value)),
                Candidate::Sent(bytes) => {
                    self.value.set(None);
                    self.sent.extend_from_slice(bytes);
                }
            }
        }
    }

    fn store(&self, kind: Kind) -> Vec<u8> {
        let [value_type, by_type, collation] = self.types.identity();
        Extreme {
            value_type: &wire::type_name(value_type),
            by_type: &wire::type_name(by_type),
            collation: &wire::collation_name(collation),
            value: Bytes(&self.candidate().sent()),
            by: Bytes(&wire::send(self.by.get().expect("a state is made for a row"))),
        }
        .store(kind)
    }
}

#[inline]
fn add(call: &Call, kind: Kind) -> Opaque {
    let types = call.cached(|| {
        let collation = call.collation_of_last_input().unwrap_or_else(|| {
            let construct = "one window cannot have several such aggregates that differ only in which input has a collation";
            Error::unsupported(construct, "Give the value and what it is compared by the same collation, with COLLATE.").raise()
        });
        Types::new(call.argument_type(1), call.argument_type(2), collation)
    });
    match call.typed(1, types.value.type_oid()).zip(call.typed(2, types.by.type_oid())) {
        Some((value, by)) => call.transition(
            |memory| Best::new(*types, memory),
            |best| best.offer(kind, Candidate::Datum(value), by),
        ),
        None => call.unchanged(),
    }
}

fn merge(call: &Call, kind: Kind) -> Opaque {
    let Some(stored) = call.bytes(1) else { return call.unchanged() };
    let extreme = or_raise(Extreme::read(kind, stored));
    let names = [extreme.value_type, extreme.by_type, extreme.collation];
    let mut last = call.cached(RefCell::<Option<([String; 3], Types)>>::default).borrow_mut();
    let types = match &*last {
        Some((last_names, types)) if *last_names == names => *types,
        _ => last.insert((names.map(String::from), Types::named_in(&extreme))).1,
    };
    call.transition(
        |memory| Best::new(types, memory),
        |best| {
            if best.types.identity() != types.identity() {
                let describe = |types: Types| {
                    let [value, by, collation] = types.identity();
                    let collation =
                        Some(wire::collation_name(collation)).filter(|name| !name.is_empty());
                    let collation =
                        collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default();
                    format!("{} by {}{collation}", types::name(value), types::name(by))
                };
                let problem = format!(
                    "cannot merge a state of {} with one of {}",
                    describe(best.types),
                    describe(types)
                );
                Error::TypeMismatch {
                    problem,
                    hint: "Make all the states from the same types and collation.".into(),
                }
                .raise();
            }
            best.offer(
                kind,
                Candidate::Sent(extreme.value.0),
                wire::receive(extreme.by.0, types.by.type_oid()),
            );
        },
    )
}

fn answer(call: &Call, value_type: Oid, candidate: Candidate<'_>) -> Opaque {
    let wanted = call.result_type();
    if types::base_type(wanted) != value_type {
        let name = types::name(value_type);
        let problem =
            format!("the state holds a value of type {name}, not {}", types::name(wanted));
        Error::TypeMismatch { problem, hint: format!("Pass NULL::{name}.") }.raise();
    }
    Opaque::value(match candidate {
        Candidate::Datum(value) if wanted == value_type => value.copy(),
        _ => wire::receive(&candidate.sent(), wanted),
    })
}

fn finish(call: &Call) -> Opaque {
    call.state::<Best>()
        .map_or(Opaque::NULL, |best| answer(call, best.types.value.type_oid(), best.candidate()))
}

fn value(call: &Call, kind: Kind) -> Opaque {
    let Some(stored) = call.bytes(0) else { return Opaque::NULL };
    let extreme = or_raise(Extreme::read(kind, stored));
    answer(call, wire::find_type(extreme.value_type), Candidate::Sent(extreme.value.0))
}

/// The start of a simple value, and otherwise its type. A dump prints every state, so this must
/// not fail, nor run a domain's check, which is somebody else's code.
pub fn describe(kind: Kind, stored: &[u8]) -> String {
    const LONGEST: usize = 60;
    let extreme = or_raise(Extreme::read(kind, stored));
    let simple = wire::look_up_type(extreme.value_type).filter(|&found| wire::is_simple(found));
    let printed =
        simple.and_then(|type_oid| wire::try_receive(extreme.value.0, type_oid)).map(Value::print);
    let printed = printed.as_deref().unwrap_or(extreme.value_type);
    printed
        .chars()
        .take(LONGEST)
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect()
}
