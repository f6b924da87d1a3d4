//! The stored form of `arg_min` and `arg_max`. Comparing values of any type is the server's job.

use crate::{Bytes, Kind, Result};
use serde::{Deserialize, Serialize};

/// Types and collations go by name and values in their binary wire form, with text as UTF-8, so
/// that a state means the same after a restore.
#[derive(Serialize, Deserialize)]
pub struct Extreme<'a> {
    pub value_type: &'a str,
    pub by_type: &'a str,
    /// Empty for a type that has none.
    pub collation: &'a str,
    pub value: Bytes<'a>,
    pub by: Bytes<'a>,
}

impl<'a> Extreme<'a> {
    pub fn read(kind: Kind, stored: &'a [u8]) -> Result<Self> {
        // Two quoted identifiers of 63 bytes, in any encoding, are shorter.
        const LONGEST_NAME: usize = 1_024;
        let extreme: Self = kind.open(stored)?;
        let is_name = |name: &str| name.len() <= LONGEST_NAME && !name.contains('\0');
        kind.require(
            [extreme.value_type, extreme.by_type, extreme.collation].into_iter().all(is_name),
            "a name is malformed",
        )?;
        Ok(extreme)
    }

    pub fn store(&self, kind: Kind) -> Vec<u8> {
        kind.seal(self)
    }
}
