//! The header of every stored state: one byte for its kind, and one for its format version.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Uniq = 1,
    Quantile = 2,
    UniqExact = 3,
    Avg = 4,
    Stats = 5,
    ArgMin = 6,
    ArgMax = 7,
    Ohlc = 8,
    First = 9,
    Last = 10,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Uniq,
        Self::Quantile,
        Self::UniqExact,
        Self::Avg,
        Self::Stats,
        Self::ArgMin,
        Self::ArgMax,
        Self::Ohlc,
        Self::First,
        Self::Last,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Uniq => "uniq",
            Self::Quantile => "quantile",
            Self::UniqExact => "uniq_exact",
            Self::Avg => "avg",
            Self::Stats => "stats",
            Self::ArgMin => "arg_min",
            Self::ArgMax => "arg_max",
            Self::Ohlc => "ohlc",
            Self::First => "first",
            Self::Last => "last",
        }
    }

    /// Whether its state is an `arg::Extreme`: the value of one row, of any type.
    pub fn keeps_a_row(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax | Self::First | Self::Last)
    }

    fn newest_version(self) -> u8 {
        if self.keeps_a_row() || self == Self::Ohlc { 2 } else { 1 }
    }

    pub(crate) fn damaged(self, fault: &'static str) -> Error {
        Error::Damaged { kind: self, fault }
    }

    pub(crate) fn require(self, holds: bool, fault: &'static str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.damaged(fault)) }
    }

    pub(crate) fn seal(self, body: &impl Serialize) -> Vec<u8> {
        self.seal_as(1, body)
    }

    pub(crate) fn seal_as(self, version: u8, body: &impl Serialize) -> Vec<u8> {
        let mut stored = vec![self as u8, version];
        bincode::serde::encode_into_std_write(body, &mut stored, bincode::config::standard())
            .expect("writing to memory cannot fail");
        stored
    }

    /// Checks the header, and returns the format version and the bytes after it.
    pub(crate) fn body(self, stored: &[u8]) -> Result<(u8, &[u8])> {
        let found = Self::ALL.into_iter().find(|&kind| stored.first() == Some(&(kind as u8)));
        match stored {
            _ if found != Some(self) => Err(Error::WrongKind { expected: self, found }),
            [_, version, body @ ..] if (1..=self.newest_version()).contains(version) => {
                Ok((*version, body))
            }
            &[_, version, ..] => Err(Error::UnknownVersion { kind: self, version }),
            _ => Err(self.damaged("it is cut short")),
        }
    }

    /// Decodes the body. Variable-length fields are borrowed, so a corrupt length allocates nothing.
    pub(crate) fn open<'a, Body: Deserialize<'a>>(self, stored: &'a [u8]) -> Result<Body> {
        let (_, bytes) = self.body(stored)?;
        let (body, used) =
            bincode::serde::borrow_decode_from_slice(bytes, bincode::config::standard())
                .map_err(|_| self.damaged("it is cut short or malformed"))?;
        self.require(used == bytes.len(), "it has bytes after its end")?;
        Ok(body)
    }
}

/// A byte slice that serde writes in one piece, and not element by element.
#[derive(Clone, Copy, Deserialize, PartialEq)]
pub struct Bytes<'a>(pub &'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}
