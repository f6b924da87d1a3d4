//! The aggregates that keep the value of one row. `first` and `last` keep it even if it is NULL, while `arg_min` and
//! `arg_max` skip such a row.
//!
//! When rows tie, a value wins over a NULL, and then the lesser or greater binary form wins. That needs no ordering for
//! the value's type, and gives the same result before and after the state is stored.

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

state_type!(First, strata_first_in, strata_first_out, strata_first_receive);
sql_function!(strata_first_add, |call| add(call, Kind::First));
sql_function!(strata_first_merge, |call| merge(call, Kind::First));
sql_function!(strata_first_store, |call| call.state::<Best>().map(|best| best.store(Kind::First)));
sql_function!(strata_first_value, |call| value(call, Kind::First));
sql_function!(strata_first_of_arg_min, |call| relabel(call, Kind::ArgMin, Kind::First));
sql_function!(strata_arg_min_of_first, |call| relabel(call, Kind::First, Kind::ArgMin));

state_type!(Last, strata_last_in, strata_last_out, strata_last_receive);
sql_function!(strata_last_add, |call| add(call, Kind::Last));
sql_function!(strata_last_merge, |call| merge(call, Kind::Last));
sql_function!(strata_last_store, |call| call.state::<Best>().map(|best| best.store(Kind::Last)));
sql_function!(strata_last_value, |call| value(call, Kind::Last));
sql_function!(strata_last_of_arg_max, |call| relabel(call, Kind::ArgMax, Kind::Last));
sql_function!(strata_arg_max_of_last, |call| relabel(call, Kind::Last, Kind::ArgMax));

sql_function!(strata_arg_finish, finish);
sql_function!(strata_first_by, |call| by(call, Kind::First));
sql_function!(strata_last_by, |call| by(call, Kind::Last));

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
            let construct = format!(
                "first, last, arg_min and arg_max cannot keep a value of type {}",
                types::name(unfit)
            );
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

/// A value as a datum (from a row) or in its send format (from a state). It is converted only when needed.
#[derive(Clone, Copy)]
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
    /// If this is empty, the value is in `sent`, or is NULL.
    value: Kept,
    sent: VecIn<u8, Context>,
    is_null: bool,
}

impl Best {
    fn new(types: Types, memory: Context) -> Self {
        Self {
            types,
            by: Kept::new(types.by, memory),
            value: Kept::new(types.value, memory),
            sent: VecIn::new_in(memory),
            is_null: true,
        }
    }

    fn candidate(&self) -> Option<Candidate<'_>> {
        (!self.is_null)
            .then(|| self.value.get().map_or(Candidate::Sent(&self.sent), Candidate::Datum))
    }

    #[inline]
    fn offer(&mut self, kind: Kind, value: Option<Candidate<'_>>, by: Value) {
        let better = if matches!(kind, Kind::ArgMin | Kind::First) {
            Ordering::Less
        } else {
            Ordering::Greater
        };
        let wins_tie = || {
            value.is_some_and(|value| {
                self.candidate().is_none_or(|kept| value.sent().cmp(&kept.sent()) == better)
            })
        };
        let beats = |best| match self.types.order.compare(by, best) {
            Ordering::Equal => wins_tie(),
            order => order == better,
        };
        if self.by.get().is_none_or(beats) {
            self.by.set(Some(by));
            self.sent.clear();
            self.is_null = value.is_none();
            match value {
                Some(Candidate::Datum(value)) => self.value.set(Some(value)),
                Some(Candidate::Sent(bytes)) => {
                    self.value.set(None);
                    self.sent.extend_from_slice(bytes);
                }
                None => self.value.set(None),
            }
        }
    }

    fn store(&self, kind: Kind) -> Vec<u8> {
        let [value_type, by_type, collation] = self.types.identity();
        Extreme {
            value_type: &wire::type_name(value_type),
            by_type: &wire::type_name(by_type),
            collation: &wire::collation_name(collation),
            value: self.candidate().map(|value| value.sent()).as_deref().map(Bytes),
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
    let value = call.typed(1, types.value.type_oid());
    let counts = value.is_some() || matches!(kind, Kind::First | Kind::Last);
    match call.typed(2, types.by.type_oid()).filter(|_| counts) {
        Some(by) => call.transition(
            |memory| Best::new(*types, memory),
            |best| best.offer(kind, value.map(Candidate::Datum), by),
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
                extreme.value.map(|value| Candidate::Sent(value.0)),
                wire::receive(extreme.by.0, types.by.type_oid()),
            );
        },
    )
}

fn answer(call: &Call, value_type: Oid, candidate: Option<Candidate<'_>>) -> Opaque {
    let wanted = call.result_type();
    if types::base_type(wanted) != value_type {
        let name = types::name(value_type);
        let problem =
            format!("the state holds a value of type {name}, not {}", types::name(wanted));
        Error::TypeMismatch { problem, hint: format!("Pass NULL::{name}.") }.raise();
    }
    let Some(candidate) = candidate else { return Opaque::NULL };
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
    answer(
        call,
        named_type(call, extreme.value_type),
        extreme.value.map(|value| Candidate::Sent(value.0)),
    )
}

/// Returns what a state's row was compared by.
fn by(call: &Call, kind: Kind) -> Opaque {
    let Some(stored) = call.bytes(0) else { return Opaque::NULL };
    let extreme = or_raise(Extreme::read(kind, stored));
    answer(call, named_type(call, extreme.by_type), Some(Candidate::Sent(extreme.by.0)))
}

/// Looks a type up once for a run of states that name it.
fn named_type(call: &Call, name: &str) -> Oid {
    let mut last = call.cached(RefCell::<Option<(String, Oid)>>::default).borrow_mut();
    match &*last {
        Some((known, type_oid)) if known == name => *type_oid,
        _ => last.insert((name.into(), wire::find_type(name))).1,
    }
}

/// Converts a state to another family, keeping its row.
fn relabel(call: &Call, from: Kind, to: Kind) -> Option<Vec<u8>> {
    call.bytes(0).map(|stored| or_raise(Extreme::read(from, stored)).store(to))
}

/// Returns the label for a state's text form: the start of a simple value, and otherwise its type's name. A dump prints
/// every state, so this must not fail, or run a domain's check, which is another role's code.
pub fn describe(kind: Kind, stored: &[u8]) -> String {
    const LONGEST: usize = 60;
    let extreme = or_raise(Extreme::read(kind, stored));
    let Some(Bytes(value)) = extreme.value else { return "NULL".into() };
    let simple = wire::look_up_type(extreme.value_type).filter(|&found| wire::is_simple(found));
    let printed = simple.and_then(|type_oid| wire::try_receive(value, type_oid)).map(Value::print);
    let printed = printed.as_deref().unwrap_or(extreme.value_type);
    printed
        .chars()
        .take(LONGEST)
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect()
}
