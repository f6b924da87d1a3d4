//! The `quantile` family.

use super::{load, merge, or_raise, state_type, store};
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::memory::Context;
use crate::pg::transaction;
use allocator_api2::vec::Vec as VecIn;
use pgrx::pg_sys::FLOAT8ARRAYOID;
use strata_states::quantile::{DEFAULT_COMPRESSION, Digest, Quantile, check_fraction, rank_error};
use strata_states::{Kind, State};

type Sketch = Quantile<Context>;

state_type!(Quantile, strata_quantile_in, strata_quantile_out, strata_quantile_receive);
sql_function!(strata_quantile_add, |call| add(
    call,
    1,
    call.word(2).map_or(DEFAULT_COMPRESSION, |word| word as i32)
));
// The Toolkit gives a size first, and the value last.
sql_function!(strata_quantile_add_sized, |call| {
    add(
        call,
        call.argument_count() - 1,
        call.word(1).map_or(DEFAULT_COMPRESSION, |size| (size as i32).clamp(10, 10_000)),
    )
});
sql_function!(strata_quantile_merge, merge::<Sketch>);
sql_function!(strata_quantile_store, store::<Sketch>);

sql_function!(strata_quantile_ask_add, |call| ask(
    call,
    Asking::One,
    add_value(call, 1, DEFAULT_COMPRESSION)
));
sql_function!(strata_quantile_ask_add_many, |call| ask(
    call,
    Asking::Many,
    add_value(call, 1, DEFAULT_COMPRESSION)
));
sql_function!(strata_quantile_ask_merge, |call| ask(call, Asking::One, add_state(call)));
sql_function!(strata_quantile_ask_merge_many, |call| ask(call, Asking::Many, add_state(call)));
sql_function!(strata_quantile_ask_serialize, |call| call
    .state::<Question>()
    .map(Question::serialize));
sql_function!(strata_quantile_ask_combine, combine);
sql_function!(strata_quantile_answer, |call| call.state::<Question>()?.answers()?[0]);
sql_function!(strata_quantile_answer_many, |call| call.state::<Question>()?.answers());

sql_function!(strata_quantile_value, |call| value(call, Asking::One)?[0]);
sql_function!(strata_quantile_value_many, |call| value(call, Asking::Many));

sql_function!(strata_quantile_nudge, |call| {
    let (fraction, direction): (f64, f64) = (call.optional(0)?, call.optional(1)?);
    Some((fraction + direction * rank_error(fraction)).clamp(0.0, 1.0))
});

#[inline]
fn add(call: &Call, index: usize, compression: i32) -> Opaque {
    match add_value(call, index, compression) {
        Some(update) => call.transition(Sketch::empty, update),
        None => call.unchanged(),
    }
}

#[inline]
fn add_value(call: &Call, index: usize, compression: i32) -> Option<impl FnOnce(&mut Sketch)> {
    let value = call.float(index)?;
    (!value.is_nan()).then_some(move |sketch: &mut Sketch| {
        or_raise(sketch.limit_compression(compression));
        sketch.add(value);
    })
}

fn add_state(call: &Call) -> Option<impl FnOnce(&mut Sketch)> {
    call.bytes(1).map(|stored| |sketch: &mut Sketch| or_raise(sketch.merge(stored)))
}

#[derive(Clone, Copy)]
enum Asking {
    One,
    Many,
}

impl Asking {
    fn fractions(self, call: &Call, index: usize) -> Option<Vec<Option<f64>>> {
        let fractions = match self {
            Self::One => vec![Some(call.float(index)?)],
            Self::Many => call.typed(index, FLOAT8ARRAYOID)?.get::<Vec<Option<f64>>>(),
        };
        Some(
            fractions
                .into_iter()
                .map(|fraction| fraction.map(|fraction| or_raise(check_fraction(fraction))))
                .collect(),
        )
    }
}

fn answer(digest: &Digest, fractions: &[Option<f64>]) -> Option<Vec<Option<f64>>> {
    let at = |&fraction: &Option<f64>| {
        transaction::check_for_cancel();
        or_raise(digest.quantile(fraction?))
    };
    (digest.count() > 0).then(|| fractions.iter().map(at).collect())
}

fn value(call: &Call, asking: Asking) -> Option<Vec<Option<f64>>> {
    answer(&load::<Sketch>(call)?.digest(), &asking.fractions(call, 1)?)
}

/// A digest, with the quantiles that will be asked of it.
struct Question {
    sketch: Sketch,
    /// The raw bytes of the fraction argument, to check that every row passes the same.
    spelling: VecIn<u8, Context>,
    fractions: Option<VecIn<Option<f64>, Context>>,
}

type Serialized<'a> = (&'a [u8], Option<Vec<Option<f64>>>, &'a [u8]);

impl Question {
    fn new(spelling: &[u8], fractions: Option<Vec<Option<f64>>>, memory: Context) -> Self {
        fn copy<T: Copy>(items: &[T], memory: Context) -> VecIn<T, Context> {
            allocator_api2::SliceExt::to_vec_in(items, memory)
        }
        let fractions = fractions.map(|fractions| copy(&fractions, memory));
        Self { sketch: Sketch::empty(memory), spelling: copy(spelling, memory), fractions }
    }

    #[inline]
    fn require_same(&self, spelling: &[u8]) {
        if self.spelling[..] != *spelling {
            Error::invalid(
                "the quantile must be the same for all rows of a group",
                "Use a constant or a group key.",
            )
            .raise();
        }
    }

    fn answers(&self) -> Option<Vec<Option<f64>>> {
        answer(&self.sketch.digest(), self.fractions.as_ref()?)
    }

    fn serialize(&self) -> Vec<u8> {
        let fractions = self.fractions.as_ref().map(|fractions| fractions[..].to_owned());
        let parts: Serialized<'_> = (&self.spelling, fractions, &self.sketch.store());
        bincode::encode_to_vec(parts, bincode::config::standard())
            .expect("writing to memory cannot fail")
    }
}

#[inline]
fn ask(call: &Call, asking: Asking, update: Option<impl FnOnce(&mut Sketch)>) -> Opaque {
    let Some(update) = update else { return call.unchanged() };
    let word = call.word(2).map(i64::to_ne_bytes);
    let spelling = match asking {
        Asking::One => word.as_ref().map(|word| &word[..]),
        Asking::Many => call.bytes(2),
    };
    let spelling = spelling.unwrap_or_default();
    call.transition(
        |memory| Question::new(spelling, asking.fractions(call, 2), memory),
        |question| {
            question.require_same(spelling);
            update(&mut question.sketch);
        },
    )
}

fn combine(call: &Call) -> Opaque {
    let Some(serialized) = call.bytes(1) else { return call.unchanged() };
    let ((spelling, fractions, stored), _): (Serialized<'_>, _) =
        bincode::borrow_decode_from_slice(serialized, bincode::config::standard())
            .expect("a worker wrote it");
    call.transition(
        |memory| Question::new(spelling, fractions, memory),
        |question| {
            question.require_same(spelling);
            or_raise(question.sketch.merge(stored));
        },
    )
}
