//! What a state knows beyond its value, for the Toolkit's accessors and for imports. Times are ticks.
//!
//! | family | facts |
//! |---|---|
//! | `avg` | count, total |
//! | `quantile` | count, mean |
//! | `ohlc` | the times of the open and the close |
//! | `counter`, `time_avg` | the first and the last time, the first and the last value, the area |

use super::{load, or_raise, state_kind};
use crate::pg::call::{Call, sql_function};
use crate::pg::memory::Context;
use strata_states::Kind;
use strata_states::moments::Average;
use strata_states::ohlc::Ohlc;
use strata_states::quantile::Quantile;
use strata_states::series::Series;

sql_function!(strata_facts, |call| facts(call)
    .map(|all| Vec::from_iter(all.into_iter().map(Some))));

fn facts(call: &Call) -> Option<Vec<f64>> {
    Some(match (*call.cached(|| state_kind(call.argument_type(0))))? {
        Kind::Avg => load::<Average>(call)?.count_and_total().into(),
        Kind::Quantile => {
            let digest = load::<Quantile<Context>>(call)?.digest();
            [digest.count() as f64].into_iter().chain(digest.mean()).collect()
        }
        Kind::Ohlc => load::<Ohlc>(call)?.times()?.map(|it| it as f64).into(),
        Kind::Counter => of_series::<true>(call)?,
        Kind::TimeAvg => of_series::<false>(call)?,
        _ => return None,
    })
}

fn of_series<const IS_COUNTER: bool>(call: &Call) -> Option<Vec<f64>> {
    let (span, _) = or_raise(load::<Series<Context, IS_COUNTER>>(call)?.whole())?;
    Some(vec![span.first.0 as f64, span.last.0 as f64, span.first.1, span.last.1, span.area()])
}
