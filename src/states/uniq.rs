//! The `uniq` family.

use super::hasher::Hasher;
use super::{from_binary, from_text, merge, or_raise, store, to_text};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::memory::Context;
use allocator_api2::alloc::Global;
use strata_states::uniq::{DEFAULT_PRECISION, Uniq};
use strata_states::{Kind, State};

type Sketch = Uniq<Context>;

sql_function!(strata_uniq_in, |call| from_text(call, Kind::Uniq));
sql_function!(strata_uniq_out, |call| to_text(call, Kind::Uniq));
sql_function!(strata_uniq_receive, |call| from_binary(call, Kind::Uniq));

sql_function!(strata_uniq_add, add);
sql_function!(strata_uniq_merge, merge::<Sketch>);
sql_function!(strata_uniq_store, |call| store::<Sketch>(call)
    .unwrap_or_else(|| Uniq::empty(Global).store()));
sql_function!(strata_uniq_finish, |call| call.state::<Sketch>().map_or(0, Uniq::estimate));
sql_function!(strata_uniq_value, |call| call
    .bytes(0)
    .map(|stored| or_raise(Uniq::load(stored, Global)).estimate()));

#[inline]
fn add(call: &Call) -> Opaque {
    let Some(hash) = Hasher::hash_argument(call, 1) else { return call.unchanged() };
    let precision = call.word(2).map_or(DEFAULT_PRECISION, |word| word as i32);
    call.transition(Sketch::empty, |sketch| {
        or_raise(sketch.limit_precision(precision));
        sketch.add(hash);
    })
}
