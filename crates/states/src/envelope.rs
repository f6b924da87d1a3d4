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
    Histogram = 11,
    TopK = 12,
    Counter = 13,
    TimeAvg = 14,
    Regression = 15,
}

impl Kind {
    pub const ALL: [Self; 15] = [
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
        Self::Histogram,
        Self::TopK,
        Self::Counter,
        Self::TimeAvg,
        Self::Regression,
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
            Self::Histogram => "histogram",
            Self::TopK => "top_k",
            Self::Counter => "counter",
            Self::TimeAvg => "time_avg",
            Self::Regression => "regression",
        }
    }

    /// Whether its state is an `arg::Extreme`: the value of one row, of any type.
    pub fn keeps_a_row(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax | Self::First | Self::Last)
    }

    /// Whether its states are of a series in time, and so merge only if their spans do not overlap.
    pub const fn is_series(self) -> bool {
        matches!(self, Self::Counter | Self::TimeAvg)
    }

    fn newest_version(self) -> u8 {
        match self {
            Self::Ohlc => 3,
            _ if self.keeps_a_row() => 2,
            _ => 1,
        }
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
