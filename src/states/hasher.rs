//! From a SQL value to its frozen hash.

use crate::error::Error;
use crate::pg::call::Call;
use crate::pg::datum::{Interval, Value};
use crate::pg::types::{self, Layout};
use crate::pg::{Oid, text};
use crate::time::TimeType;
use pgrx::pg_sys;
use std::cell::RefCell;
use strata_states::hash;
use strata_time::calendar::DAY;

pub struct Hasher {
    type_oid: Oid,
    layout: Layout,
    method: Method,
}

enum Method {
    Integer(TimeType),
    Float4,
    Float8,
    Numeric,
    Text {
        is_utf8: bool,
        is_padded: bool,
    },
    /// The text form: a name, an enum's label, or an untyped string in a row.
    Printed,
    Binary,
    Uuid,
    Inet,
    Boolean,
    Date,
    Timestamp,
    TimeOfDay,
    ZonedTimeOfDay,
    Interval,
    /// The hashers of the field types met so far.
    Row(RefCell<Vec<(Oid, Hasher)>>),
}

impl Hasher {
    /// `None` if the argument is NULL.
    #[inline]
    pub fn hash_argument(call: &Call, index: usize) -> Option<u64> {
        let hasher = call.cached(|| {
            if !types::compares_bytes(call.collation()) {
                let construct = "cannot count distinct values under a nondeterministic collation";
                Error::unsupported(
                    construct,
                    "Bring equal values to one spelling, as in lower(x) COLLATE \"C\".",
                )
                .raise();
            }
            Self::new(call.argument_type(index))
        });
        call.typed(index, hasher.type_oid).map(|value| hasher.hash(value))
    }

    fn new(declared: Oid) -> Self {
        let type_oid = types::base_type(declared);
        let text = |is_padded| Method::Text { is_utf8: text::database_is_utf8(), is_padded };
        let method = match type_oid {
            pg_sys::INT2OID => Method::Integer(TimeType::SmallInt),
            pg_sys::INT4OID => Method::Integer(TimeType::Integer),
            pg_sys::INT8OID => Method::Integer(TimeType::BigInt),
            pg_sys::FLOAT4OID => Method::Float4,
            pg_sys::FLOAT8OID => Method::Float8,
            pg_sys::NUMERICOID => Method::Numeric,
            pg_sys::TEXTOID | pg_sys::VARCHAROID => text(false),
            pg_sys::BPCHAROID => text(true),
            pg_sys::NAMEOID | pg_sys::UNKNOWNOID => Method::Printed,
            pg_sys::BYTEAOID => Method::Binary,
            pg_sys::UUIDOID => Method::Uuid,
            pg_sys::INETOID | pg_sys::CIDROID => Method::Inet,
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

    #[inline]
    fn hash(&self, value: Value) -> u64 {
        match &self.method {
            Method::Integer(width) => hash::integer(width.tick(value.word()) as i64),
            Method::Text { is_utf8: true, is_padded: false } => {
                hash::text(value.bytes(self.layout))
            }
            _ => self.hash_less_common(value),
        }
    }

    fn hash_less_common(&self, value: Value) -> u64 {
        let (word, bytes) = (value.word(), || value.bytes(self.layout));
        match &self.method {
            Method::Integer(_) => self.hash(value),
            Method::Float4 => hash::float(f32::from_bits(word as u32).into()),
            Method::Float8 => hash::float(value.get()),
            Method::Numeric => hash::decimal(&value.normalized_numeric()),
            Method::Text { is_padded, .. } => {
                let bytes = bytes();
                let padding =
                    bytes.iter().rev().take_while(|&&byte| *is_padded && byte == b' ').count();
                hash::text(&text::to_utf8(&bytes[..bytes.len() - padding]))
            }
            Method::Printed => hash::text(value.print().as_bytes()),
            Method::Binary => hash::binary(bytes()),
            Method::Uuid => hash::uuid(bytes()),
            // The first byte is the address family, which the length tells as well.
            Method::Inet => hash::inet(&bytes()[1..]),
            Method::Boolean => hash::boolean(value.get()),
            Method::Date => hash::instant(match word as i32 {
                i32::MIN | i32::MAX => TimeType::Date.tick(word),
                days => i128::from(days) * DAY,
            }),
            Method::Timestamp => hash::instant(word.into()),
            Method::TimeOfDay => hash::time_of_day(word),
            Method::ZonedTimeOfDay => {
                let (time, zone) = bytes().split_first_chunk().expect("timetz starts with a time");
                let zone = zone.first_chunk().expect("timetz ends with a zone");
                hash::zoned_time_of_day(i64::from_ne_bytes(*time), i32::from_ne_bytes(*zone))
            }
            Method::Interval => {
                let interval: Interval = value.get();
                hash::interval(i128::from(interval.months) * 30 * DAY + interval.elapsed())
            }
            Method::Row(known) => hash::row(value.fields().into_iter().map(|field| {
                let field = field?;
                let mut known = known.borrow_mut();
                let position = known.iter().position(|(type_oid, _)| *type_oid == field.type_oid());
                let position = position.unwrap_or_else(|| {
                    known.push((field.type_oid(), Self::new(field.type_oid())));
                    known.len() - 1
                });
                let hasher = &known[position].1;
                Some(hasher.hash(if hasher.type_oid == field.type_oid() {
                    field
                } else {
                    field.as_base_type()
                }))
            })),
        }
    }
}
