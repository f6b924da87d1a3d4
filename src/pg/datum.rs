//! SQL values, with their types.

use super::sys::{self, builtin};
use super::{text, types};
use pgrx::pg_sys::{self, Datum, Oid};
use std::marker::PhantomData;
use strata_core::sql::Ident;

/// A value that is not NULL. The datum is always of the type beside it.
#[derive(Clone, Copy)]
pub struct Value {
    pub(super) datum: Datum,
    pub(super) type_oid: Oid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub microseconds: i64,
}

/// # Safety
/// `datum` must be a varlena. The slice lasts as long as it and the current memory context do.
#[inline]
pub(super) unsafe fn varlena_bytes<'a>(datum: Datum) -> &'a [u8] {
    // SAFETY: the header says whether the bytes are in place.
    unsafe {
        let mut value = datum.cast_mut_ptr::<pg_sys::varlena>();
        if pgrx::varatt_is_1b_e(value)
            || !(pgrx::varatt_is_1b(value) || pgrx::varatt_is_4b_u(value))
        {
            value = pg_sys::pg_detoast_datum_packed(value);
        }
        pgrx::varlena_to_byte_slice(value)
    }
}

/// A varlena in the current memory context.
pub(super) fn varlena(bytes: &[u8]) -> Datum {
    let length = i32::try_from(bytes.len()).unwrap_or(i32::MAX - 8);
    // SAFETY: copies `length` bytes, and refuses more than a varlena can hold.
    unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), length) }.into()
}

/// The fields of a row as PostgreSQL takes them: their datums, and which are NULL.
pub(super) fn unzip(fields: &[Option<Value>]) -> (Vec<Datum>, Vec<bool>) {
    fields
        .iter()
        .map(|field| field.map_or((Datum::null(), true), |field| (field.datum, false)))
        .unzip()
}

impl Value {
    pub fn of<T: ToValue>(value: T) -> Self {
        Self { datum: value.to_datum().expect("the value is not NULL"), type_oid: T::TYPE }
    }

    pub fn type_oid(self) -> Oid {
        self.type_oid
    }

    /// The bits of a type that is passed by value, or the first half of a UUID.
    #[inline]
    pub fn word(self) -> i64 {
        if self.type_oid == pg_sys::UUIDOID {
            // SAFETY: a UUID's datum points to its 16 bytes.
            return unsafe { self.datum.cast_mut_ptr::<i64>().read_unaligned() };
        }
        self.datum.value() as i64
    }

    pub fn get<T: FromValue>(self) -> T {
        T::from_value(self)
    }

    /// A value read from its text form.
    pub fn parse(spelling: &str, type_oid: Oid) -> Self {
        let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: the type's own input function makes the datum.
        let datum = unsafe {
            pg_sys::getTypeInputInfo(type_oid, &mut function, &mut parameter);
            pg_sys::OidInputFunctionCall(function, text::c_string(spelling), parameter, -1)
        };
        Self { datum, type_oid }
    }

    /// The text form.
    pub fn print(self) -> String {
        text::decode(&self.print_bytes())
    }

    /// The text form, in the database's encoding.
    pub fn print_bytes(self) -> Vec<u8> {
        let function = types::output_function(self.type_oid);
        // SAFETY: the type's own output function reads the datum, and returns a terminated string.
        unsafe { std::ffi::CStr::from_ptr(pg_sys::OidOutputFunctionCall(function, self.datum)) }
            .to_bytes()
            .to_vec()
    }

    /// A copy in the current memory context.
    pub fn copy(self) -> Self {
        let layout = types::Layout::of(self.type_oid);
        // SAFETY: the layout is that of the datum's type.
        let datum = unsafe { sys::datumCopy(self.datum, layout.by_value, layout.length.into()) };
        Self { datum, ..self }
    }

    fn require(self, accepted: &[Oid]) -> Self {
        assert!(accepted.contains(&self.type_oid), "unexpected value of type {:?}", self.type_oid);
        self
    }

    /// A `numeric` with no exponent and no trailing zeros.
    pub fn normalized_numeric(self) -> String {
        let datum = self.require(&[pg_sys::NUMERICOID]).datum;
        // SAFETY: the type was just checked.
        let digits = unsafe {
            text::read(pg_sys::numeric_normalize(
                pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast(),
            ))
        };
        digits.unwrap_or_default()
    }

    pub fn plus_numeric(self, other: Self) -> Self {
        let [one, other] = [self, other].map(|it| it.require(&[pg_sys::NUMERICOID]).datum);
        // SAFETY: the types were just checked.
        let datum = unsafe {
            pg_sys::DirectFunctionCall2Coll(builtin!(numeric_add), Oid::INVALID, one, other)
        };
        Self { datum, ..self }
    }

    /// The elements of an array of any shape, in storage order.
    pub fn elements(self) -> Vec<Option<Value>> {
        let type_oid = types::element_type(self.type_oid).expect("the value is an array");
        let layout = types::Layout::of(type_oid);
        let (mut datums, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        // SAFETY: the value is an array of that element type, and both outputs have `count` items.
        unsafe {
            let array = pg_sys::pg_detoast_datum(self.datum.cast_mut_ptr()).cast();
            let (length, by_value, align) = (layout.length.into(), layout.by_value, layout.align);
            pg_sys::deconstruct_array(
                array,
                type_oid,
                length,
                by_value,
                align,
                &mut datums,
                &mut nulls,
                &mut count,
            );
            (0..count as usize)
                .map(|at| (!*nulls.add(at)).then(|| Value { datum: *datums.add(at), type_oid }))
                .collect()
        }
    }

    /// The fields of a row, without dropped columns, each with its collation.
    pub fn fields(self) -> Vec<(Option<Value>, Oid)> {
        assert!(types::is_row(self.type_oid));
        // SAFETY: a row names its own descriptor, which is pinned while it is read.
        unsafe {
            pg_sys::check_stack_depth();
            let row: pg_sys::HeapTupleHeader =
                pg_sys::pg_detoast_datum(self.datum.cast_mut_ptr()).cast();
            let header = (*row).t_choice.t_datum;
            let descriptor =
                pg_sys::lookup_rowtype_tupdesc(header.datum_typeid, header.datum_typmod);
            let mut tuple = pg_sys::HeapTupleData {
                t_len: pgrx::varsize(row.cast()) as u32,
                t_data: row,
                ..Default::default()
            };
            let (row, columns) = (
                Row { tuple: &raw mut tuple, descriptor },
                pgrx::PgTupleDesc::from_pg_unchecked(descriptor),
            );
            let live = columns.iter().enumerate().filter(|(_, column)| !column.attisdropped);
            let fields = live.map(|(at, column)| (row.value(at), column.attcollation)).collect();
            if (*descriptor).tdrefcount >= 0 {
                pg_sys::DecrTupleDescRefCount(descriptor);
            }
            fields
        }
    }

    /// The same value as its domain's base type.
    pub fn as_base_type(self) -> Self {
        Self { type_oid: types::base_type(self.type_oid), ..self }
    }

    /// The bytes of a type that is passed by reference, without any length header.
    #[inline]
    pub fn bytes(&self, layout: types::Layout) -> &[u8] {
        assert!(layout.type_oid == self.type_oid && !layout.by_value && layout.length != -2);
        // SAFETY: the layout was just checked to be the value's.
        unsafe {
            match layout.length {
                -1 => varlena_bytes(self.datum),
                length => std::slice::from_raw_parts(self.datum.cast_mut_ptr(), length as usize),
            }
        }
    }

    /// The value itself, in place of a pointer to it. It stays as it is if that would take over `most` bytes.
    #[inline]
    pub fn in_place(self, layout: types::Layout, most: usize) -> Self {
        // SAFETY: the layout is checked to be the value's, which is then a varlena.
        unsafe {
            let is_pointer = layout.type_oid == self.type_oid
                && layout.is_variable()
                && pgrx::varatt_is_1b_e(self.datum.cast_mut_ptr());
            match is_pointer && self.raw_size(layout) <= most {
                true => Self {
                    datum: pg_sys::pg_detoast_datum(self.datum.cast_mut_ptr()).into(),
                    ..self
                },
                false => self,
            }
        }
    }

    /// The bytes of a value of variable length before any compression, which it reads from its header.
    pub fn raw_size(self, layout: types::Layout) -> usize {
        assert!(layout.type_oid == self.type_oid && layout.is_variable());
        unsafe extern "C-unwind" {
            fn toast_raw_datum_size(value: Datum) -> usize;
        }
        // SAFETY: the value was just checked to be a varlena.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| toast_raw_datum_size(self.datum)) }
    }

    /// Whether two values have the same bytes, once detoasted.
    pub fn is_identical(self, other: Self, layout: types::Layout) -> bool {
        assert!(layout.type_oid == self.type_oid && layout.type_oid == other.type_oid);
        self.datum == other.datum
            // SAFETY: the layout was just checked to be that of both.
            || unsafe { sys::datum_image_eq(self.datum, other.datum, layout.by_value, layout.length.into()) }
    }
}

/// A tuple, while a query's or a scan's callback runs.
pub struct Row {
    pub(super) tuple: pg_sys::HeapTuple,
    pub(super) descriptor: pg_sys::TupleDesc,
}

impl Row {
    /// Columns count from zero.
    pub fn field(&self, column: usize) -> Option<Field<'_>> {
        // SAFETY: the field borrows the row.
        unsafe { self.value(column) }.map(|value| Field(value, PhantomData))
    }

    /// The bits of a column that is passed by value.
    pub fn word(&self, column: usize) -> Option<i64> {
        self.field(column).map(Field::word)
    }

    /// # Safety
    /// The value must not be used once the row is gone.
    pub(super) unsafe fn value(&self, column: usize) -> Option<Value> {
        let (number, mut is_null) = (column as i32 + 1, true);
        // SAFETY: the descriptor is the tuple's, and both calls check the column number.
        unsafe {
            let datum = pg_sys::SPI_getbinval(self.tuple, self.descriptor, number, &mut is_null);
            (!is_null)
                .then(|| Value { datum, type_oid: pg_sys::SPI_gettypeid(self.descriptor, number) })
        }
    }

    pub fn optional<T: FromValue>(&self, column: usize) -> Option<T> {
        self.field(column).map(Field::get)
    }

    pub fn get<T: FromValue>(&self, column: usize) -> T {
        self.optional(column).expect("the column is never NULL")
    }
}

/// A value that is only lent. Unlike a `Value`, it cannot outlive the row that it is in.
#[derive(Clone, Copy)]
pub struct Field<'row>(pub(super) Value, PhantomData<&'row Row>);

impl From<Value> for Field<'_> {
    fn from(value: Value) -> Self {
        Self(value, PhantomData)
    }
}

impl Field<'_> {
    pub fn word(self) -> i64 {
        self.0.word()
    }

    pub fn get<T: FromValue>(self) -> T {
        self.0.get()
    }

    pub fn print(self) -> String {
        self.0.print()
    }

    pub fn raw_size(self, layout: types::Layout) -> usize {
        self.0.raw_size(layout)
    }

    /// The binary form.
    pub fn sent(self) -> Vec<u8> {
        super::wire::send(self.0)
    }

    /// A copy in the current memory context.
    pub fn copy(self) -> Value {
        self.0.copy()
    }
}

/// A Rust type that owns what it reads. Reading a value of another type is a bug, and panics.
pub trait FromValue: Send {
    fn from_value(value: Value) -> Self;
}

impl FromValue for i64 {
    fn from_value(value: Value) -> Self {
        match value.type_oid {
            pg_sys::INT2OID => (value.word() as i16).into(),
            pg_sys::INT4OID => (value.word() as i32).into(),
            _ => value.require(&[pg_sys::INT8OID, pg_sys::TIMESTAMPTZOID]).word(),
        }
    }
}

impl FromValue for i128 {
    fn from_value(value: Value) -> Self {
        value.get::<i64>().into()
    }
}

impl FromValue for i32 {
    fn from_value(value: Value) -> Self {
        value.require(&[pg_sys::INT4OID]).word() as i32
    }
}

impl FromValue for f64 {
    fn from_value(value: Value) -> Self {
        f64::from_bits(value.require(&[pg_sys::FLOAT8OID]).word() as u64)
    }
}

impl FromValue for bool {
    fn from_value(value: Value) -> Self {
        value.require(&[pg_sys::BOOLOID]).word() != 0
    }
}

impl FromValue for Oid {
    fn from_value(value: Value) -> Self {
        (value
            .require(&[pg_sys::OIDOID, pg_sys::REGCLASSOID, pg_sys::REGPROCOID, pg_sys::REGTYPEOID])
            .word() as u32)
            .into()
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Self {
        match value.type_oid {
            // SAFETY: text is a varlena.
            pg_sys::TEXTOID => text::decode(unsafe { varlena_bytes(value.datum) }),
            _ => value.print(),
        }
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: Value) -> Self {
        // SAFETY: the type was just checked to be a varlena.
        unsafe { varlena_bytes(value.require(&[pg_sys::BYTEAOID]).datum) }.to_vec()
    }
}

impl FromValue for Interval {
    #[inline]
    fn from_value(value: Value) -> Self {
        let datum = value.require(&[pg_sys::INTERVALOID]).datum;
        // SAFETY: the type was just checked.
        let interval = unsafe { *datum.cast_mut_ptr::<pg_sys::Interval>() };
        Self { months: interval.month, days: interval.day, microseconds: interval.time }
    }
}

/// Without the NULL elements.
impl FromValue for Vec<String> {
    fn from_value(value: Value) -> Self {
        value.elements().into_iter().flatten().map(Value::get).collect()
    }
}

impl<T: FromValue> FromValue for Vec<Option<T>> {
    fn from_value(value: Value) -> Self {
        value.elements().into_iter().map(|element| element.map(Value::get)).collect()
    }
}

/// A Rust type that can be a parameter or a result.
pub trait ToValue {
    const TYPE: Oid;

    fn to_datum(&self) -> Option<Datum>;
}

macro_rules! to_value {
    ($rust:ty, $type_oid:ident, |$value:ident| $datum:expr) => {
        impl ToValue for $rust {
            const TYPE: Oid = pg_sys::$type_oid;

            #[inline]
            fn to_datum(&self) -> Option<Datum> {
                let $value = self;
                Some($datum.into())
            }
        }
    };
}

/// Microseconds since 2000-01-01, as a `timestamptz`.
#[derive(Clone, Copy)]
pub struct Instant(pub i64);

to_value!((), VOIDOID, |_nothing| 0);
to_value!(bool, BOOLOID, |value| *value);
to_value!(i32, INT4OID, |value| *value);
to_value!(i64, INT8OID, |value| *value);
// A tick, which the catalog keeps as a `bigint`.
to_value!(i128, INT8OID, |value| *value as i64);
to_value!(f64, FLOAT8OID, |value| value.to_bits());
to_value!(Oid, OIDOID, |value| *value);
to_value!(Instant, TIMESTAMPTZOID, |value| value.0);
to_value!(Vec<u8>, BYTEAOID, |value| varlena(value));
// SAFETY: takes a terminated string.
to_value!(&str, TEXTOID, |value| unsafe { pg_sys::cstring_to_text(text::c_string(value)) });
to_value!(String, TEXTOID, |value| value.as_str().to_datum()?);
// As `regclass` and the like read it.
to_value!(Ident, TEXTOID, |value| value.to_string().to_datum()?);
to_value!(Interval, INTERVALOID, |value| {
    let Interval { months, days, microseconds } = *value;
    super::memory::boxed(pg_sys::Interval { time: microseconds, day: days, month: months })
});
to_value!(Vec<Oid>, OIDARRAYOID, |value| array(value));
to_value!(Vec<i64>, INT8ARRAYOID, |value| array(value));
to_value!(Vec<Option<i64>>, INT8ARRAYOID, |value| array(value));
to_value!(Vec<Option<f64>>, FLOAT8ARRAYOID, |value| array(value));
to_value!(Vec<String>, TEXTARRAYOID, |value| array(value));
to_value!(Vec<Option<String>>, TEXTARRAYOID, |value| array(value));

impl<T: ToValue> ToValue for Option<T> {
    const TYPE: Oid = T::TYPE;

    #[inline]
    fn to_datum(&self) -> Option<Datum> {
        self.as_ref()?.to_datum()
    }
}

fn array<T: ToValue>(items: &[T]) -> Datum {
    array_of(&items.iter().map(T::to_datum).collect::<Vec<_>>(), types::Layout::of(T::TYPE))
}

pub(super) fn array_of(items: &[Option<Datum>], layout: types::Layout) -> Datum {
    let mut datums: Vec<Datum> = items.iter().map(|item| item.unwrap_or(Datum::null())).collect();
    let mut nulls: Vec<bool> = items.iter().map(Option::is_none).collect();
    // SAFETY: the datums are of the given type, and both slices have the stated length.
    unsafe {
        pg_sys::construct_md_array(
            datums.as_mut_ptr(),
            nulls.as_mut_ptr(),
            1,
            &mut (items.len() as i32),
            &mut 1,
            layout.type_oid,
            layout.length.into(),
            layout.by_value,
            layout.align,
        )
    }
    .into()
}

/// `now()` minus an interval, on the calendar of the session's time zone.
pub fn before_now(interval: Interval) -> i64 {
    let (now, interval) =
        (super::transaction::started_at().into(), interval.to_datum().unwrap_or(Datum::null()));
    // SAFETY: the arguments are a timestamptz and an interval.
    unsafe {
        pg_sys::DirectFunctionCall2Coll(
            builtin!(timestamptz_mi_interval),
            Oid::INVALID,
            now,
            interval,
        )
    }
    .value() as i64
}

impl Value {
    /// Another integer or float of the same type.
    pub fn with_word(self, word: i64) -> Self {
        Self {
            datum: word.into(),
            ..self.require(&[pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::FLOAT4OID])
        }
    }

    /// An array of values that all have this type.
    pub fn array(values: &[Self], element_type: Oid) -> Self {
        assert!(values.iter().all(|it| it.type_oid == element_type));
        let datums = Vec::from_iter(values.iter().map(|it| Some(it.datum)));
        let type_oid = types::array_type(element_type).expect("the type has arrays");
        Self { datum: array_of(&datums, types::Layout::of(element_type)), type_oid }
    }
}
