//! The families whose state is the plain value. `count` and `sum` need only core's functions.

use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::order::Order;
use std::cmp::Ordering;

sql_function!(strata_least, |call| pick(call, Ordering::Less));
sql_function!(strata_greatest, |call| pick(call, Ordering::Greater));
sql_function!(strata_first_seen, Call::unchanged);

fn pick(call: &Call, better: Ordering) -> Opaque {
    let order = call.cached(|| Order::of(call.argument_type(0), call.collation()));
    let [kept, new] =
        [0, 1].map(|index| call.typed(index, order.type_oid()).expect("the function is strict"));
    Opaque::value(if order.compare(new, kept) == better { new } else { kept })
}
