//! A multiset of rows with signed counts, in which a row that was added and removed cancels.

use super::datum::{Row, Value};
use super::executor::Rows;
use super::memory::Context;
use super::types::Layout;
use pgrx::pg_sys::{self, Oid};
use std::collections::{HashMap, HashSet};

/// Stands in an image for the length of a NULL.
const NULL: u64 = u64::MAX;
/// About what the map and the allocator spend on a row, besides its image.
const OVERHEAD: usize = 64;

/// Rows are the same only if their bytes are, once detoasted, since 1.0 and 1.00 can give different results.
///
/// A row's *image* has, for each field, its length in words and then those words. So a value is aligned, and is used in place.
#[derive(Clone)]
pub struct RowCounts {
    layouts: Vec<Layout>,
    counts: HashMap<Vec<u64>, i64>,
    bytes: usize,
}

fn append_bytes(image: &mut Vec<u64>, header: &[u8], bytes: &[u8]) {
    let (start, length) = (image.len() + 1, header.len() + bytes.len());
    image.push(length.div_ceil(8) as u64);
    image.resize(start + length.div_ceil(8), 0);
    // SAFETY: the words were just added, and any bytes are valid in them.
    let room =
        unsafe { std::slice::from_raw_parts_mut(image[start..].as_mut_ptr().cast(), length) };
    room[..header.len()].copy_from_slice(header);
    room[header.len()..].copy_from_slice(bytes);
}

fn append_value(image: &mut Vec<u64>, value: Value, layout: Layout) {
    assert!(value.type_oid == layout.type_oid);
    if layout.by_value {
        return image.extend([1, value.word() as u64]);
    }
    if !layout.is_variable() {
        return append_bytes(image, &[], value.bytes(layout));
    }
    // SAFETY: the value is a varlena, a header is one aligned word of four bytes, and a detoasted copy is ours to free.
    unsafe {
        let given = value.datum.cast_mut_ptr();
        let plain = pg_sys::pg_detoast_datum_packed(given);
        let (bytes, mut header) = (pgrx::varlena_to_byte_slice(plain), [0_u32; 2]);
        pgrx::set_varsize_4b(header.as_mut_ptr().cast(), bytes.len() as i32 + 4);
        append_bytes(image, &header[0].to_ne_bytes(), bytes);
        if plain != given {
            pg_sys::pfree(plain.cast());
        }
    }
}

/// Each field with its length.
fn fields(mut image: &[u64]) -> impl Iterator<Item = &[u64]> {
    std::iter::from_fn(move || {
        let length = Some(*image.first()?).filter(|&length| length != NULL).unwrap_or(0);
        image.split_off(..=length as usize)
    })
}

impl RowCounts {
    pub fn new(layouts: Vec<Layout>) -> Self {
        Self { layouts, counts: HashMap::new(), bytes: 0 }
    }

    /// No rows yet, with these columns and then a `bigint`.
    pub fn no_rows(&self) -> Rows {
        let types = self.layouts.iter().map(|layout| layout.type_oid).chain([pg_sys::INT8OID]);
        Rows::of_types(&types.collect::<Vec<Oid>>(), Context::current())
    }

    /// Counts the first columns of `row`.
    pub fn add(&mut self, row: &Row, count: i64) {
        let mut image = Vec::with_capacity(2 * self.layouts.len());
        for (column, &layout) in self.layouts.iter().enumerate() {
            match row.field(column) {
                Some(field) => append_value(&mut image, field.0, layout),
                None => image.push(NULL),
            }
        }
        self.add_image(image, count);
    }

    fn add_image(&mut self, image: Vec<u64>, count: i64) {
        use std::collections::hash_map::Entry;
        let bytes = OVERHEAD + 8 * image.len();
        match self.counts.entry(image) {
            Entry::Occupied(known) if *known.get() == -count => {
                known.remove();
                self.bytes -= bytes;
            }
            Entry::Occupied(known) => *known.into_mut() += count,
            Entry::Vacant(new) => {
                new.insert(count);
                self.bytes += bytes;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn has_removed(&self) -> bool {
        self.counts.values().any(|&count| count < 0)
    }

    /// The same rows with NULL in all but `columns`. Rows that differed only in the others cancel.
    pub fn on_columns(&self, columns: &[usize]) -> Self {
        let mut narrow = Self::new(self.layouts.clone());
        for (image, &count) in &self.counts {
            let field = |(at, field)| if columns.contains(&at) { field } else { &[NULL][..] };
            narrow.add_image(fields(image).enumerate().flat_map(field).copied().collect(), count);
        }
        narrow
    }

    /// For a column that is passed by value, the bits that each row has there.
    pub fn words(&self, column: usize) -> impl Iterator<Item = Option<i64>> {
        self.counts.keys().map(move |image| Self::word(image, column))
    }

    /// Whether some row has the same bytes in `column` as one of `other` has in `other_column`. NULL matches nothing.
    pub fn shares_value(&self, column: usize, other: &Self, other_column: usize) -> bool {
        let own: HashSet<&[u64]> = self.values(column).collect();
        other.values(other_column).any(|value| own.contains(value))
    }

    fn values(&self, column: usize) -> impl Iterator<Item = &[u64]> {
        self.counts
            .keys()
            .filter_map(move |image| fields(image).nth(column))
            .filter(|it| it[0] != NULL)
    }

    fn word(image: &[u64], column: usize) -> Option<i64> {
        Some(*fields(image).nth(column)?.get(1)? as i64)
    }

    /// Keeps the rows whose bits in `column` pass `keep`.
    pub fn retain(&mut self, column: usize, keep: impl Fn(Option<i64>) -> bool) {
        self.counts.retain(|image, _| keep(Self::word(image, column)));
    }

    /// Returns each row as many times as `repeats` says for its count, followed by that count.
    pub fn to_rows(&self, repeats: impl Fn(i64) -> i64) -> Rows {
        let rows = self.no_rows();
        let value = |(field, layout): (&[u64], &Layout)| {
            let first = field.get(1)?;
            let datum = if layout.by_value { (*first).into() } else { field[1..].as_ptr().into() };
            Some(Value { datum, type_oid: layout.type_oid })
        };
        for (image, &count) in self.counts.iter().filter(|(_, count)| repeats(**count) > 0) {
            super::transaction::check_for_cancel();
            let values = fields(image).zip(&self.layouts).map(value);
            let values: Vec<Option<Value>> = values.chain([Some(Value::of(count))]).collect();
            (0..repeats(count)).for_each(|_| rows.push(&values));
        }
        rows
    }
}
