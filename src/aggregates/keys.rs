//! Converting a SQL value to the canonical key by which `uniq` and `uniq_exact` count it.

use crate::error::Error;
use crate::pg::call::Call;
use crate::pg::datum::{Interval, Value};
use crate::pg::types::{self, Layout};
use crate::pg::{Oid, text};
use crate::time::TimeType;
use allocator_api2::vec::Vec as VecIn;
use pgrx::pg_sys;
use std::cell::RefCell;
use strata_states::key::{self, Class, Key};
use strata_time::calendar::DAY;

pub struct KeyMaker {
    type_oid: Oid,
    layout: Layout,
    method: Method,
}

enum Method {
    Integer(TimeType),
    Float4,
    Float8,
    Numeric,
    /// The datum's own bytes, starting at this offset.
    Bytes(Class, usize),
    /// Text that must be trimmed or converted first.
    Text {
        is_padded: bool,
    },
    /// The text form: a name, an enum's label, or an untyped string in a row.
    Printed,
    Boolean,
    Date,
    Timestamp,
    TimeOfDay,
    ZonedTimeOfDay,
    Interval,
    /// Caches a maker for each field type seen so far.
    Row(RefCell<Vec<(Oid, KeyMaker)>>),
}

/// Calls `with` on the key of an argument. Returns `None` if the argument is NULL.
#[inline]
pub fn with_key<R>(call: &Call, index: usize, with: impl FnOnce(Key<'_>) -> R) -> Option<R> {
    let maker = call.cached(|| KeyMaker::for_argument(call, index));
    maker.with_key(call.typed(index, maker.type_oid)?, with)
}

impl KeyMaker {
    #[inline]
    pub fn with_key<R>(&self, value: Value, with: impl FnOnce(Key<'_>) -> R) -> Option<R> {
        Some(match self.method {
            Method::Integer(width) => key::integer(width.tick(value.word()) as i64, with),
            Method::Bytes(class, start) => with(Key(class, &value.bytes(self.layout)[start..])),
            _ => {
                let (mut with, mut result) = (Some(with), None);
                self.make(value, &mut |key| result = with.take().map(|with| with(key)));
                result?
            }
        })
    }
}

fn require_bytewise(collation: Oid) {
    if !types::compares_bytes(collation) {
        let construct = "cannot count distinct values under a nondeterministic collation";
        Error::unsupported(
            construct,
            "Bring equal values to one spelling, as in lower(x) COLLATE \"C\".",
        )
        .raise();
    }
}

impl KeyMaker {
    #[cold]
    pub fn for_argument(call: &Call, index: usize) -> Self {
        require_bytewise(call.collation());
        Self::new(call.argument_type(index))
    }

    pub fn new(declared: Oid) -> Self {
        let type_oid = types::base_type(declared);
        let method = match type_oid {
            pg_sys::INT2OID => Method::Integer(TimeType::SmallInt),
            pg_sys::INT4OID => Method::Integer(TimeType::Integer),
            pg_sys::INT8OID => Method::Integer(TimeType::BigInt),
            pg_sys::FLOAT4OID => Method::Float4,
            pg_sys::FLOAT8OID => Method::Float8,
            pg_sys::NUMERICOID => Method::Numeric,
            pg_sys::TEXTOID | pg_sys::VARCHAROID if text::database_is_utf8() => {
                Method::Bytes(Class::Text, 0)
            }
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Method::Text { is_padded: false },
            pg_sys::BPCHAROID => Method::Text { is_padded: true },
            pg_sys::NAMEOID | pg_sys::UNKNOWNOID => Method::Printed,
            pg_sys::BYTEAOID => Method::Bytes(Class::Binary, 0),
            pg_sys::UUIDOID => Method::Bytes(Class::Uuid, 0),
            // Skip the first byte, the address family, since the length already implies it.
            pg_sys::INETOID | pg_sys::CIDROID => Method::Bytes(Class::Inet, 1),
            pg_sys::BOOLOID => Method::Boolean,
            pg_sys::DATEOID => Method::Date,
            pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => Method::Timestamp,
            pg_sys::TIMEOID => Method::TimeOfDay,
            pg_sys::TIMETZOID => Method::ZonedTimeOfDay,
            pg_sys::INTERVALOID => Method::Interval,
            _ if types::is_enum(type_oid) => Method::Printed,
            _ if types::is_row(type_oid) => Method::Row(RefCell::default()),
            _ => Error::NotCountable(declared).raise(),
        };
        Self { type_oid, layout: Layout::of(type_oid), method }
    }

    fn make(&self, value: Value, with: &mut dyn FnMut(Key<'_>)) {
        let (word, bytes) = (value.word(), || value.bytes(self.layout));
        match &self.method {
            Method::Integer(width) => key::integer(width.tick(word) as i64, with),
            Method::Float4 => key::float(f32::from_bits(word as u32).into(), with),
            Method::Float8 => key::float(value.get(), with),
            Method::Numeric => key::decimal(&value.normalized_numeric(), with),
            Method::Bytes(class, start) => with(Key(*class, &bytes()[*start..])),
            Method::Text { is_padded } => {
                let bytes = bytes();
                let padding =
                    bytes.iter().rev().take_while(|&&byte| *is_padded && byte == b' ').count();
                with(Key(Class::Text, &text::to_utf8(&bytes[..bytes.len() - padding])));
            }
            Method::Printed => with(Key(Class::Text, &text::to_utf8(&value.print_bytes()))),
            Method::Boolean => with(Key(Class::Boolean, &[value.get::<bool>().into()])),
            Method::Date => {
                let microseconds = match word as i32 {
                    i32::MIN | i32::MAX => TimeType::Date.tick(word),
                    days => i128::from(days) * DAY,
                };
                with(Key(Class::Instant, &microseconds.to_le_bytes()));
            }
            Method::Timestamp => with(Key(Class::Instant, &i128::from(word).to_le_bytes())),
            Method::TimeOfDay => with(Key(Class::TimeOfDay, &word.to_le_bytes())),
            Method::ZonedTimeOfDay => {
                let (time, zone) = bytes().split_first_chunk().expect("timetz starts with a time");
                let zone = zone.first_chunk().expect("timetz ends with a zone");
                let (time, zone) = (i64::from_ne_bytes(*time), i32::from_ne_bytes(*zone));
                with(Key(
                    Class::ZonedTimeOfDay,
                    &[&time.to_le_bytes()[..], &zone.to_le_bytes()].concat(),
                ));
            }
            Method::Interval => {
                let interval: Interval = value.get();
                let microseconds = i128::from(interval.months) * 30 * DAY + interval.elapsed();
                with(Key(Class::Interval, &microseconds.to_le_bytes()));
            }
            Method::Row(known) => {
                with(Key(Class::Row, &row_entries(value, &mut known.borrow_mut())))
            }
        }
    }
}

fn row_entries(row: Value, known: &mut Vec<(Oid, KeyMaker)>) -> VecIn<u8> {
    let mut entries = VecIn::new();
    for (field, collation) in row.fields() {
        require_bytewise(collation);
        let Some(field) = field else {
            Key(Class::Null, &[]).write_entry(&mut entries);
            continue;
        };
        let position = known
            .iter()
            .position(|(type_oid, _)| *type_oid == field.type_oid())
            .unwrap_or_else(|| {
                known.push((field.type_oid(), KeyMaker::new(field.type_oid())));
                known.len() - 1
            });
        let maker = &known[position].1;
        let field = if maker.type_oid == field.type_oid() { field } else { field.as_base_type() };
        maker.make(field, &mut |key| key.write_entry(&mut entries));
    }
    entries
}
