//! The stored state of `first`, `last`, `arg_min` and `arg_max`. Values are opaque here; the server compares them.

use crate::{Bytes, Kind, Result};

/// The winning row's value, and what it is compared by. Types and collations are stored by name, and values in their
/// binary send format with text as UTF-8, so that a state means the same after a restore.
pub struct Extreme<'a> {
    pub value_type: &'a str,
    pub by_type: &'a str,
    /// Empty if `by_type` is not collatable.
    pub collation: &'a str,
    /// `None` for NULL, which is stored as version 2: the same body without the value.
    pub value: Option<Bytes<'a>>,
    pub by: Bytes<'a>,
}

impl<'a> Extreme<'a> {
    pub fn read(kind: Kind, stored: &'a [u8]) -> Result<Self> {
        // Longer than any schema-qualified name: two quoted identifiers of 63 bytes, in any encoding.
        const LONGEST_NAME: usize = 1_024;
        let (names, value, by): ([&str; 3], _, _) = match kind.body(stored)?.0 {
            1 => kind.open(stored).map(|(names, value, by)| (names, Some(value), by))?,
            _ => kind.open(stored).map(|(names, by)| (names, None, by))?,
        };
        let is_name = |name: &str| name.len() <= LONGEST_NAME && !name.contains('\0');
        kind.require(names.into_iter().all(is_name), "a name is malformed")?;
        let [value_type, by_type, collation] = names;
        Ok(Self { value_type, by_type, collation, value, by })
    }

    pub fn store(&self, kind: Kind) -> Vec<u8> {
        let names = [self.value_type, self.by_type, self.collation];
        match self.value {
            Some(value) => kind.seal(&(names, value, self.by)),
            None => kind.seal_as(2, &(names, self.by)),
        }
    }
}
