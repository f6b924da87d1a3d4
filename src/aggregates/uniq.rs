//! The `uniq` and `uniq_exact` families. Over no rows, their states count 0.

use super::keys::with_key;
use super::{load, merge, or_raise, state_type, store};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::memory::Context;
use crate::pg::plan;
use crate::pg::sorter::Sorter;
use std::cell::RefCell;
use strata_states::uniq::{DEFAULT_PRECISION, Uniq};
use strata_states::uniq_exact::{MOST_BYTES, UniqExact};
use strata_states::{Kind, State};

type Sketch = Uniq<Context>;
type Set = UniqExact<Context>;

state_type!(Uniq, strata_uniq_in, strata_uniq_out, strata_uniq_receive);
sql_function!(strata_uniq_add, |call| add(
    call,
    1,
    call.word(2).map_or(DEFAULT_PRECISION, |word| word as i32)
));
// The Toolkit gives the number of registers, before the value.
sql_function!(strata_uniq_add_sized, |call| {
    add(
        call,
        2,
        call.word(1).map_or(DEFAULT_PRECISION, |size| {
            (size as i32).max(1).cast_unsigned().next_power_of_two().ilog2() as i32
        }),
    )
});
sql_function!(strata_uniq_merge, merge::<Sketch>);
sql_function!(strata_uniq_store, store_or_empty::<Sketch>);
sql_function!(strata_uniq_finish, |call| call.state().map_or(0, Sketch::estimate));
sql_function!(strata_uniq_value, |call| load(call).as_ref().map(Sketch::estimate));

state_type!(UniqExact, strata_uniq_exact_in, strata_uniq_exact_out, strata_uniq_exact_receive);
sql_function!(strata_uniq_exact_add, add_exact);
sql_function!(strata_uniq_exact_merge, merge::<Set>);
sql_function!(strata_uniq_exact_store, store_or_empty::<Set>);
sql_function!(strata_uniq_exact_finish, |call| call.state().map_or(0, Set::count));
sql_function!(strata_uniq_exact_value, |call| load(call).as_ref().map(Set::count));

fn store_or_empty<S: State<Context> + 'static>(call: &Call) -> Vec<u8> {
    store::<S>(call).unwrap_or_else(|| S::empty(Context::current()).store())
}

#[inline]
fn add(call: &Call, index: usize, precision: i32) -> Opaque {
    let Some(hash) = with_key(call, index, |key| key.hash()) else { return call.unchanged() };
    call.transition(Sketch::empty, |sketch| {
        or_raise(sketch.limit_precision(precision));
        sketch.add(hash);
    })
}

fn add_exact(call: &Call) -> Opaque {
    with_key(call, 1, |key| call.transition(Set::empty, |set| or_raise(set.add(key))))
        .unwrap_or_else(|| call.unchanged())
}

sql_function!(strata_count_distinct_merge, merge_distinct);
sql_function!(strata_count_distinct_finish, |call| call.state().map_or(0, Distinct::count));

/// The state of a routed `count(DISTINCT x)`. Like that aggregate, and unlike `uniq_exact`, it spills at `work_mem`.
struct Distinct {
    memory: Context,
    set: RefCell<Set>,
    spilled: Option<Sorter>,
}

impl Distinct {
    fn count(&self) -> i64 {
        let mut set = self.set.borrow_mut();
        let Some(sorter) = self.spilled else { return set.count() };
        set.drain(|entry| sorter.add(entry));
        sorter.count_distinct()
    }
}

fn merge_distinct(call: &Call) -> Opaque {
    let Some(stored) = call.bytes(1) else { return call.unchanged() };
    let start = |memory| Distinct { memory, set: Set::empty(memory).into(), spilled: None };
    call.transition(start, |Distinct { memory, set, spilled }| {
        let set = set.get_mut();
        if set.bytes() + stored.len() > plan::hash_memory().min(MOST_BYTES) {
            let sorter = *spilled.get_or_insert_with(|| Sorter::new(call, *memory));
            set.drain(|entry| sorter.add(entry));
        }
        or_raise(set.merge(stored));
    })
}
