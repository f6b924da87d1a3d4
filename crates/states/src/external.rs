//! The text and binary I/O formats of states.
//!
//! Both end in a checksum. States on disk have none, so merging does not pay for it.

use crate::arg::Extreme;
use crate::histogram::Histogram;
use crate::moments::{Average, Stats};
use crate::ohlc::Ohlc;
use crate::quantile::Quantile;
use crate::regression::Regression;
use crate::series::{Counter, TimeAvg};
use crate::top_k::TopK;
use crate::uniq::Uniq;
use crate::uniq_exact::UniqExact;
use crate::{Error, Kind, Result, State};
use allocator_api2::alloc::Global;
use base64::prelude::{BASE64_STANDARD, Engine};

/// Validates a stored state in full, and returns a summary of its value for the text format's label.
fn describe(kind: Kind, stored: &[u8]) -> Result<String> {
    let number = |value: Option<f64>| value.map_or("NULL".to_owned(), |value| format!("{value:?}"));
    Ok(match kind {
        Kind::Uniq => Uniq::load(stored, Global)?.estimate().to_string(),
        Kind::UniqExact => UniqExact::load(stored, Global)?.count().to_string(),
        Kind::Quantile => {
            let digest = Quantile::load(stored, Global)?.digest();
            format!("count={} median={}", digest.count(), number(digest.quantile(0.5)?))
        }
        Kind::Avg => number(Average::load(stored, Global)?.value()),
        Kind::Stats => {
            let stats = Stats::load(stored, Global)?;
            format!(
                "count={} mean={} stddev={}",
                stats.count(),
                number(stats.mean()),
                number(stats.variance(1).map(f64::sqrt))
            )
        }
        Kind::Ohlc => Ohlc::load(stored, Global)?.candle().map_or("NULL".to_owned(), |candle| {
            format!(
                "open={:?} high={:?} low={:?} close={:?}",
                candle.open, candle.high, candle.low, candle.close
            )
        }),
        Kind::Histogram => format!(
            "count={}",
            Histogram::load(stored, Global)?
                .counts()
                .into_iter()
                .flatten()
                .map(|&it| i128::from(it))
                .sum::<i128>()
        ),
        Kind::TopK => {
            let state = TopK::load(stored, Global)?;
            format!(
                "k={} most={}",
                state.k(),
                state.most_frequent().first().map_or(0, |it| it.count)
            )
        }
        Kind::Counter => {
            number(Counter::load_finished(stored, Global)?.whole()?.map(|(span, _)| span.delta()))
        }
        Kind::TimeAvg => number(
            TimeAvg::load_finished(stored, Global)?.whole()?.and_then(|(span, _)| span.average()),
        ),
        Kind::Regression => format!("count={}", Regression::load(stored, Global)?.count()),
        // Only the server can print a value of any type, so it passes its own summary to `to_text_as`.
        Kind::ArgMin | Kind::ArgMax | Kind::First | Kind::Last => {
            Extreme::read(kind, stored)?.value_type.to_owned()
        }
    })
}

/// The checksum covers the label. Input does not compute the label again, so old dumps load if an estimator changes.
fn checksum(label: &str, stored: &[u8]) -> [u8; 4] {
    let seed = xxhash_rust::xxh3::xxh3_64(label.as_bytes());
    (xxhash_rust::xxh3::xxh3_64_with_seed(stored, seed) as u32).to_le_bytes()
}

fn wrap(label: &str, stored: &[u8]) -> Vec<u8> {
    [stored, &checksum(label, stored)].concat()
}

fn unwrap<'a>(kind: Kind, label: &str, wrapped: &'a [u8]) -> Result<&'a [u8]> {
    kind.body(wrapped)?;
    let (stored, sum) = wrapped.split_last_chunk().ok_or(kind.damaged("it is cut short"))?;
    kind.require(*sum == checksum(label, stored), "its checksum does not match")?;
    describe(kind, stored)?;
    Ok(stored)
}

pub fn to_binary(stored: &[u8]) -> Vec<u8> {
    wrap("", stored)
}

pub fn from_binary(kind: Kind, binary: &[u8]) -> Result<&[u8]> {
    unwrap(kind, "", binary)
}

pub fn to_text(kind: Kind, stored: &[u8]) -> Result<String> {
    Ok(to_text_as(kind, &describe(kind, stored)?, stored))
}

/// Returns the text format, `kind(value):base64`.
pub fn to_text_as(kind: Kind, value: &str, stored: &[u8]) -> String {
    let label = format!("{}({value})", kind.name());
    format!("{label}:{}", BASE64_STANDARD.encode(wrap(&label, stored)))
}

pub fn from_text(kind: Kind, text: &str) -> Result<Vec<u8>> {
    let text = text.trim_ascii();
    let name = text.split_once('(').map(|(name, _)| name);
    let found = Kind::ALL.into_iter().find(|kind| name == Some(kind.name()));
    if found != Some(kind) {
        return Err(Error::WrongKind { expected: kind, found });
    }
    let (label, payload) = text.rsplit_once(':').ok_or(kind.damaged("it has no payload"))?;
    let wrapped =
        BASE64_STANDARD.decode(payload).map_err(|_| kind.damaged("its payload is not base64"))?;
    Ok(unwrap(kind, label, &wrapped)?.to_vec())
}
