//! Converts a column of any type to and from the 64-bit words that the codec compresses.

use crate::catalog::Part;
use crate::pg::columnar::{Dictionary, Plain, Vector};
use crate::pg::datum::{Field, Value};
use crate::pg::edit::as_portable_text;
use crate::pg::{Oid, memory, relation, types};
use crate::rollup::Rollup;
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID, TEXTOID};
use strata_columns::Kind;

#[derive(Clone, Copy)]
pub struct Format {
    pub type_oid: Oid,
    /// Set if each word is the value itself. Otherwise each word is an index into a dictionary.
    plain: Option<Plain>,
    kind: Kind,
    /// The dictionary's element type. A dictionary is an array, which PostgreSQL can dump and
    /// restore for any type. There are no arrays of arrays, so those values are kept as text.
    entry_type: Oid,
}

impl Format {
    pub fn of_outputs(rollup: &Rollup) -> Vec<Self> {
        let view = rollup.id.oid(Part::Definition);
        let numbers = 1..=rollup.definition.output_count() as i16;
        numbers.map(|number| Self::of(relation::column_type(view, number))).collect()
    }

    fn of(type_oid: Oid) -> Self {
        let plain = Plain::of(type_oid);
        let kind = match types::base_type(type_oid) {
            FLOAT4OID if plain.is_some() => Kind::Float,
            FLOAT8OID if plain.is_some() => Kind::Double,
            _ => Kind::Integer,
        };
        Self {
            type_oid,
            plain,
            kind,
            entry_type: types::array_type(type_oid).map_or(TEXTOID, |_| type_oid),
        }
    }

    pub fn dictionary_type(self) -> Oid {
        types::array_type(self.entry_type).expect("the type was chosen for its arrays")
    }

    /// Decodes a column into the current memory context. `None` if the bytes are damaged.
    pub fn decode(
        self,
        codes: &[u8],
        dictionary: Option<Field<'_>>,
        count: usize,
    ) -> Option<Vector> {
        let (words, nulls) = strata_columns::decode(self.kind, codes, count).ok()?;
        if let Some(plain) = self.plain {
            return Some(Vector::of_words(plain, words, nulls));
        }
        let mut entries = dictionary
            .map(Field::copy)
            .filter(|array| array.type_oid() == self.dictionary_type())?
            .elements();
        if self.entry_type != self.type_oid {
            let parse = |entry: &mut Value| *entry = Value::parse(&entry.print(), self.type_oid);
            as_portable_text(|| entries.iter_mut().flatten().for_each(parse));
        }
        Vector::of_codes(self.type_oid, &entries, words, nulls)
    }
}

pub struct Builder {
    format: Format,
    words: Vec<Option<i64>>,
    dictionary: Dictionary,
}

impl Builder {
    pub fn new(format: Format) -> Self {
        Self { format, words: Vec::new(), dictionary: Dictionary::new(format.entry_type) }
    }

    /// Appends a value. Call it within `as_portable_text`, since the value may be stored as text.
    pub fn push(&mut self, value: Option<Field<'_>>) {
        let Format { type_oid, plain, entry_type, .. } = self.format;
        self.words.push(value.map(|value| match plain {
            Some(_) => value.word(),
            None if entry_type == type_oid => self.dictionary.code(value) as i64,
            None => memory::scratch_with(&mut self.dictionary, |known| {
                known.code(Value::of(value.print()).into()) as i64
            }),
        }));
    }

    pub fn dictionary_bytes(&self) -> usize {
        self.dictionary.bytes
    }

    /// Returns the encoded words and the dictionary, and empties the builder.
    pub fn take(&mut self) -> (Vec<u8>, Value) {
        (
            strata_columns::encode(self.format.kind, &std::mem::take(&mut self.words)),
            self.dictionary.take(),
        )
    }
}
