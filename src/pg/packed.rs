//! Rows that are kept outside any memory context.

use super::datum::Value;
use super::types::Layout;
use pgrx::pg_sys::{Datum, Oid};

const LONGEST: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Field {
    Null,
    Word(Datum, Oid),
    /// Where its bytes start.
    Bytes(usize, Oid),
}

/// Where a row lies among `PackedRows`.
#[derive(Clone, Copy)]
pub struct Place(usize, usize);

#[derive(Default)]
pub struct PackedRows {
    fields: Vec<Field>,
    /// Words, so that each value is aligned.
    heap: Vec<u64>,
    count: usize,
}

/// With any header. `None` for a pointer to a toasted or an expanded value.
fn image<'a>(value: Value, layout: Layout) -> Option<&'a [u8]> {
    assert!(layout.type_oid == value.type_oid && layout.length != -2);
    let start = value.datum.cast_mut_ptr();
    // SAFETY: the layout is the value's, and the caller copies the bytes at once.
    unsafe {
        let length = match layout.length {
            -1 if pgrx::varatt_is_1b_e(start) => return None,
            -1 => pgrx::varsize_any(start),
            length => length as usize,
        };
        Some(std::slice::from_raw_parts(start.cast(), length))
    }
}

impl PackedRows {
    /// `None` if the row is too long.
    pub fn push(&mut self, row: impl Iterator<Item = (Option<Value>, Layout)>) -> Option<Place> {
        let (first, heap_start) = (self.fields.len(), self.heap.len());
        for (value, layout) in row {
            let used = (self.fields.len() - first + self.heap.len() - heap_start) * 8;
            let field = match value {
                None => Field::Null,
                Some(value) if layout.by_value => Field::Word(value.datum, value.type_oid),
                Some(value) => {
                    let Some(bytes) = image(value.in_place(layout, LONGEST), layout)
                        .filter(|bytes| used + bytes.len() < LONGEST)
                    else {
                        self.fields.truncate(first);
                        self.heap.truncate(heap_start);
                        return None;
                    };
                    let start = self.heap.len();
                    self.heap.extend(bytes.chunks(8).map(|chunk| {
                        let mut word = [0; 8];
                        word[..chunk.len()].copy_from_slice(chunk);
                        u64::from_ne_bytes(word)
                    }));
                    Field::Bytes(start, value.type_oid)
                }
            };
            self.fields.push(field);
        }
        self.count += 1;
        Some(Place(first, self.fields.len()))
    }

    pub fn clear(&mut self) {
        self.fields.clear();
        self.heap.clear();
        self.count = 0;
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.fields[..]) + size_of_val(&self.heap[..])
    }

    /// The values last until the next `push`.
    pub fn get(&self, Place(start, end): Place) -> impl Iterator<Item = Option<Value>> {
        self.fields[start..end].iter().map(|&field| match field {
            Field::Null => None,
            Field::Word(datum, type_oid) => Some(Value { datum, type_oid }),
            Field::Bytes(at, type_oid) => {
                Some(Value { datum: self.heap[at..].as_ptr().into(), type_oid })
            }
        })
    }
}
