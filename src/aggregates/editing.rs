//! Changing the values that a stored state holds: giving them a wider type, and erasing one.

use super::keys::KeyMaker;
use super::top_k::Input;
use super::{or_raise, state_kind};
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::datum::Value;
use crate::pg::order::Order;
use crate::pg::{Oid, types, wire};
use pgrx::pg_sys::{BPCHAROID, DEFAULT_COLLATION_OID};
use strata_states::arg::Extreme;
use strata_states::{Bytes, Kind, top_k, uniq_exact};

sql_function!(strata_retyped, retyped);
sql_function!(strata_without_value, without_value);

fn kind_of(call: &Call) -> Kind {
    let holds_values =
        |kind: &Kind| kind.keeps_a_row() || matches!(kind, Kind::TopK | Kind::UniqExact);
    let kind = *call.cached(|| state_kind(call.argument_type(0)).filter(holds_values));
    kind.unwrap_or_else(|| {
        Error::invalid(
            "that is no state that holds values",
            "Pass one of uniq_exact, top_k, first, last, arg_min or arg_max.",
        )
        .raise()
    })
}

fn converted(value: Value, type_oid: Oid) -> Value {
    match value.type_oid() {
        own if own == type_oid => value,
        BPCHAROID => Value::parse(value.print().trim_end_matches(' '), type_oid),
        _ => Value::parse(&value.print(), type_oid),
    }
}

/// The arguments are a state, and NULLs of the types of its value and of what it is compared by.
fn retyped(call: &Call) -> Option<Vec<u8>> {
    let (kind, [value_type, by_type]) =
        (kind_of(call), [1, 2].map(|index| types::base_type(call.argument_type(index))));
    let (stored, name) = (call.bytes(0)?, wire::type_name(value_type));
    let cast = |sent: &[u8], from: &str, to: Oid| {
        converted(wire::receive(sent, wire::find_type(from)), to)
    };
    Some(match kind {
        Kind::UniqExact => stored.to_vec(),
        Kind::TopK => {
            let (held, input) = (
                or_raise(top_k::value_type(stored)),
                Input::new(KeyMaker::new(value_type), value_type),
            );
            or_raise(top_k::edited(stored, &name, |_, sent| {
                input.tracked(cast(sent, held, value_type))
            }))
        }
        _ => {
            let old = or_raise(Extreme::read(kind, stored));
            let value = old.value.map(|it| wire::send(cast(it.0, old.value_type, value_type)));
            let by = wire::send(cast(old.by.0, old.by_type, by_type));
            Extreme {
                value_type: &name,
                by_type: &wire::type_name(by_type),
                value: value.as_deref().map(Bytes),
                by: Bytes(&by),
                ..old
            }
            .store(kind)
        }
    })
}

/// Returns a test of whether a wire format is that of `value`, as the type that is named.
fn is_value(value: Value, type_name: &str) -> impl Fn(&[u8]) -> bool + use<> {
    let held = wire::find_type(type_name);
    let (value, order) = (
        converted(value, held),
        types::is_sortable(held).then(|| Order::of(held, DEFAULT_COLLATION_OID)),
    );
    move |sent| {
        order.map_or_else(
            || wire::send(value) == sent,
            |order| order.compare(wire::receive(sent, held), value).is_eq(),
        )
    }
}

/// The state of one row keeps what that row was compared by, so that no other row takes its place.
fn without_value(call: &Call) -> Option<Vec<u8>> {
    let (kind, stored, value) = (kind_of(call), call.bytes(0)?, call.value(1)?.as_base_type());
    Some(match kind {
        Kind::UniqExact => or_raise(
            KeyMaker::new(value.type_oid())
                .with_key(value, |key| uniq_exact::without(stored, key))?,
        ),
        Kind::TopK => {
            let held = or_raise(top_k::value_type(stored));
            let is_it = is_value(value, held);
            or_raise(top_k::edited(stored, held, |tracked, sent| (!is_it(sent)).then_some(tracked)))
        }
        _ => {
            let old = or_raise(Extreme::read(kind, stored));
            let is_it = is_value(value, old.value_type);
            Extreme { value: old.value.filter(|it| !is_it(it.0)), ..old }.store(kind)
        }
    })
}
