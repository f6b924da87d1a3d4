//! Candles: open, high, low, close, volume and the volume-weighted mean price.

use crate::moments::Sum;
use crate::{Error, Kind, Memory, Result, State};
use serde::{Deserialize, Serialize};
use std::cmp::{Ordering, max_by, min_by};

const KIND: Kind = Kind::Ohlc;

pub struct Candle {
    pub open: f64,
    pub high: f64,
    pub low: f64,
    pub close: f64,
    pub volume: Option<f64>,
    pub vwap: Option<f64>,
}

impl Candle {
    pub fn fields(&self) -> [Option<f64>; 6] {
        [Some(self.open), Some(self.high), Some(self.low), Some(self.close), self.volume, self.vwap]
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Trades {
    /// The time and the price of the earliest trade.
    first: (i64, f64),
    last: (i64, f64),
    high: f64,
    low: f64,
    /// The volume and the turnover, of the trades that have a volume.
    traded: Option<(Sum, Sum)>,
    /// Those of the earliest and the latest trade. Only format version 3 has them, after all else.
    #[serde(skip)]
    sequences: [Option<i64>; 2],
}

/// A trade's time, sequence and price.
type Trade = (i64, Option<i64>, f64);

impl Trades {
    fn ends(&self) -> [Trade; 2] {
        [
            (self.first.0, self.sequences[0], self.first.1),
            (self.last.0, self.sequences[1], self.last.1),
        ]
    }
}

/// The type of a state's times. Times of different types cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeType {
    Timestamptz,
    Timestamp,
    Integer,
}

impl TimeType {
    /// How many of its units a rate is given for: a second, or one of an integer.
    pub fn per_rate(self) -> f64 {
        if self == Self::Integer { 1.0 } else { 1e6 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Timestamptz => "timestamptz",
            Self::Timestamp => "timestamp",
            Self::Integer => "bigint",
        }
    }
}

#[derive(Default)]
pub struct Ohlc {
    trades: Option<Trades>,
    /// `None` for format version 1, which does not record the type and so merges with any.
    time_type: Option<TimeType>,
}

/// Orders prices as SQL orders floats, with NaN above all others.
fn by_price(one: &f64, other: &f64) -> Ordering {
    one.partial_cmp(other).unwrap_or_else(|| one.is_nan().cmp(&other.is_nan()))
}

/// Orders trades by time, sequence and price, so that the open and the close do not depend on the order of input.
fn by_time(one: &Trade, other: &Trade) -> Ordering {
    (one.0, one.1).cmp(&(other.0, other.1)).then_with(|| by_price(&one.2, &other.2))
}

impl Ohlc {
    pub fn new(time_type: Option<TimeType>) -> Self {
        Self { trades: None, time_type }
    }

    /// Returns the time types of the two states, if they differ.
    pub fn clash_with(&self, other: &Self) -> Option<(TimeType, TimeType)> {
        self.time_type.zip(other.time_type).filter(|(own, other)| own != other)
    }

    #[inline]
    pub fn add(
        &mut self,
        time: i64,
        price: f64,
        volume: Option<f64>,
        sequence: Option<i64>,
    ) -> Result<()> {
        // Adding zero turns -0 into 0.
        let price = price + 0.0;
        if volume.is_some_and(|volume| {
            (price * volume).is_infinite() && price.is_finite() && volume.is_finite()
        }) {
            return Err(Error::FloatOverflow(KIND));
        }
        let traded = volume.map(|volume| (Sum::of(volume), Sum::of(price * volume)));
        self.absorb(Trades {
            first: (time, price),
            last: (time, price),
            high: price,
            low: price,
            traded,
            sequences: [sequence; 2],
        })
    }

    #[inline]
    fn absorb(&mut self, other: Trades) -> Result<()> {
        let Some(own) = &mut self.trades else {
            self.trades = Some(other);
            return Ok(());
        };
        let (first, last) = (
            min_by(own.ends()[0], other.ends()[0], by_time),
            max_by(own.ends()[1], other.ends()[1], by_time),
        );
        (own.first, own.last, own.sequences) =
            ((first.0, first.2), (last.0, last.2), [first.1, last.1]);
        own.high = max_by(own.high, other.high, by_price);
        own.low = min_by(own.low, other.low, by_price);
        if let Some((more_volume, more_turnover)) = other.traded {
            let (volume, turnover) = own.traded.get_or_insert_default();
            volume.add(more_volume, KIND)?;
            turnover.add(more_turnover, KIND)?;
        }
        Ok(())
    }

    /// The times of the open and the close.
    pub fn times(&self) -> Option<[i64; 2]> {
        self.trades.map(|it| [it.first.0, it.last.0])
    }

    pub fn candle(&self) -> Option<Candle> {
        let Trades { first, last, high, low, traded, .. } = self.trades?;
        let traded = traded.map(|(volume, turnover)| (volume.value(), turnover.value()));
        let vwap =
            traded.filter(|&(volume, _)| volume != 0.0).map(|(volume, turnover)| turnover / volume);
        Some(Candle {
            open: first.1,
            high,
            low,
            close: last.1,
            volume: traded.map(|(volume, _)| volume),
            vwap,
        })
    }
}

impl<A: Memory> State<A> for Ohlc {
    fn empty(_: A) -> Self {
        Self::default()
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let (trades, time_type) = match KIND.body(stored)?.0 {
            1 => (
                KIND.open::<Option<Trades>>(stored)?.ok_or(KIND.damaged("it has no trades"))?,
                None,
            ),
            2 => KIND.open(stored).map(|(time_type, trades)| (trades, Some(time_type)))?,
            _ => KIND.open(stored).map(|(time_type, trades, sequences): (_, Trades, _)| {
                (Trades { sequences, ..trades }, Some(time_type))
            })?,
        };
        let in_range =
            |price| by_price(&trades.low, price).is_le() && by_price(price, &trades.high).is_le();
        let is_possible = by_time(&trades.ends()[0], &trades.ends()[1]).is_le()
            && in_range(&trades.first.1)
            && in_range(&trades.last.1);
        KIND.require(is_possible, "no trades make its candle")?;
        KIND.require(
            self.clash_with(&Self::new(time_type)).is_none(),
            "its time is of another type",
        )?;
        self.time_type = self.time_type.or(time_type);
        self.absorb(trades)
    }

    fn store(&self) -> Vec<u8> {
        match self.time_type.zip(self.trades) {
            Some((time_type, trades)) if trades.sequences != [None; 2] => {
                KIND.seal_as(3, &(time_type, trades, trades.sequences))
            }
            Some(typed) => KIND.seal_as(2, &typed),
            None => KIND.seal(&self.trades),
        }
    }
}
