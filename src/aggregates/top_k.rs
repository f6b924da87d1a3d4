//! The `top_k` family.

use super::keys::KeyMaker;
use super::{load, merge, or_raise, state_type, store};
use crate::error::{self, Error};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::memory::Context;
use crate::pg::order::Order;
use crate::pg::types::{self, Layout};
use crate::pg::{Oid, text, wire};
use pgrx::pg_sys::{self, INT8OID};
use std::cell::RefCell;
use strata_states::Kind;
use strata_states::top_k::{Frequent, Tracked};

type TopK = strata_states::top_k::TopK<Context>;

state_type!(TopK, strata_top_k_in, strata_top_k_out, strata_top_k_receive);
sql_function!(strata_top_k_add, add);
sql_function!(strata_top_k_merge, merge::<TopK>);
sql_function!(strata_top_k_store, store::<TopK>);
sql_function!(strata_top_k_finish, |call| array(call, call.state()));
sql_function!(strata_top_k_value, |call| array(call, load(call).as_ref()));
sql_function!(strata_top_k_counts, counts);

/// How a value's key is made. For the first three it is the value's binary wire format, which is then stored only once.
enum Form {
    /// The last so many bytes of its word.
    Word(usize),
    Bytes,
    Text,
    Other(KeyMaker),
}

pub(super) struct Input {
    layout: Layout,
    type_name: String,
    form: Form,
}

impl Input {
    #[cold]
    fn of(call: &Call) -> Self {
        Self::new(KeyMaker::for_argument(call, 1), types::base_type(call.argument_type(1)))
    }

    pub(super) fn new(maker: KeyMaker, type_oid: Oid) -> Self {
        if !wire::is_portable(type_oid) {
            Error::unsupported(
                format!("top_k cannot keep a value of type {}", types::name(type_oid)),
                "Cast it to text, or a row to a named type.",
            )
            .raise();
        }
        let form = match type_oid {
            pg_sys::INT2OID => Form::Word(2),
            pg_sys::INT4OID | pg_sys::DATEOID => Form::Word(4),
            INT8OID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => Form::Word(8),
            pg_sys::BYTEAOID | pg_sys::UUIDOID => Form::Bytes,
            pg_sys::TEXTOID | pg_sys::VARCHAROID if text::database_is_utf8() => Form::Bytes,
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Form::Text,
            _ => Form::Other(maker),
        };
        Self { layout: Layout::of(type_oid), type_name: wire::type_name(type_oid), form }
    }

    /// What `add` would keep of a value.
    pub(super) fn tracked(&self, value: Value) -> Option<Tracked> {
        match &self.form {
            Form::Other(maker) => {
                maker.with_key(value, |key| (key.entry().to_vec(), Some(wire::send(value))))
            }
            _ => Some((wire::send(value), None)),
        }
    }
}

#[inline]
fn add(call: &Call) -> Opaque {
    let input = call.cached(|| Input::of(call));
    let Some(value) = call.typed(1, input.layout.type_oid()) else { return call.unchanged() };
    let k = call.word(2).unwrap_or_else(|| error::null_argument("k"));
    let update = |state: &mut TopK| {
        or_raise(state.limit_k(k as i32));
        or_raise(match &input.form {
            Form::Word(length) => state.add(&value.word().to_be_bytes()[8 - length..], || None),
            Form::Bytes => state.add(value.bytes(input.layout), || None),
            Form::Text => state.add(&text::to_utf8(value.bytes(input.layout)), || None),
            Form::Other(maker) => maker
                .with_key(value, |key| state.add(&key.entry(), || Some(wire::send(value))))
                .unwrap_or(Ok(())),
        })
    };
    call.transition(|memory| TopK::of_type(&input.type_name, memory), update)
}

/// Returns the first `k` values, as the type `wanted`. Those with the same count are in the type's order.
fn ranked<'a>(call: &Call, state: &'a TopK, wanted: Oid) -> Vec<(Value, Frequent<'a>)> {
    let mut checked = call.cached(RefCell::<Option<(String, Order)>>::default).borrow_mut();
    let order = match &*checked {
        Some((name, order)) if name == state.value_type() => *order,
        _ => {
            let held = wire::find_type(state.value_type());
            if held != types::base_type(wanted) {
                let name = types::name(held);
                let problem =
                    format!("the state holds values of type {name}, not {}", types::name(wanted));
                Error::TypeMismatch { problem, hint: format!("Pass NULL::{name}.") }.raise();
            }
            checked.insert((state.value_type().into(), Order::of(held, pg_sys::C_COLLATION_OID))).1
        }
    };
    let mut all = Vec::from_iter(
        state.most_frequent().into_iter().map(|it| (wire::receive(it.value, wanted), it)),
    );
    all.sort_by(|(one, its), (other, others)| {
        others
            .count
            .cmp(&its.count)
            .then_with(|| order.compare(one.as_base_type(), other.as_base_type()))
    });
    all.truncate(state.k());
    all
}

fn array(call: &Call, state: Option<&TopK>) -> Opaque {
    let Some(state) = state else { return Opaque::NULL };
    let wanted = types::element_type(call.result_type()).expect("the result is an array");
    Opaque::value(Value::array(
        &Vec::from_iter(ranked(call, state, wanted).into_iter().map(|(value, _)| value)),
        wanted,
    ))
}

fn counts(call: &Call) -> Opaque {
    let (state, wanted) = (load::<TopK>(call), call.argument_type(1));
    let rows = Rows::of_types(&[wanted, INT8OID, INT8OID], Context::current());
    for (value, Frequent { count, error, .. }) in
        state.iter().flat_map(|state| ranked(call, state, wanted))
    {
        rows.push(&[value, Value::of(count as i64), Value::of(error as i64)].map(Some));
    }
    call.return_buffer(rows)
}
