//! The FDW handler. A rollup's foreign table is the live branch of its view, the source of a routed query, or its segments alone.

use crate::columnstore::SegmentScan;
use crate::pg::Oid;
use crate::pg::call::sql_function;
use crate::pg::columnar::Batch;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::foreign::{self, Plan, QueryMemory, Request, Scanner, Selectivity, Size};
use crate::routing::scan::RoutedScan;
use crate::scan::live::LiveScan;

sql_function!(strata_live_handler, |_| foreign::handler::<Scan>());

enum Scan {
    Live(Box<LiveScan>),
    Routed(Box<RoutedScan>),
    Segments(Box<SegmentScan>),
}

macro_rules! either {
    ($scan:expr, $inner:ident => $call:expr) => {
        match $scan {
            Scan::Live($inner) => $call,
            Scan::Routed($inner) => $call,
            Scan::Segments($inner) => $call,
        }
    };
}

impl Scanner for Scan {
    fn estimate(table: Oid, carried: Option<Vec<Expr>>, selectivity: Selectivity<'_>) -> Size {
        match &carried {
            Some(arguments) if SegmentScan::is_asked_by(arguments) => {
                SegmentScan::estimate(table, carried, selectivity)
            }
            Some(_) => RoutedScan::estimate(table, carried, selectivity),
            None => LiveScan::estimate(table, None, selectivity),
        }
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let (kind, mut plan) = match &request.carried {
            None => (0, LiveScan::plan(table, request)),
            Some(arguments) if SegmentScan::is_asked_by(arguments) => {
                (1, SegmentScan::plan(table, request))
            }
            Some(_) => (2, RoutedScan::plan(table, request)),
        };
        plan.private.insert(0, kind);
        plan
    }

    fn begin(table: Oid, private: &[u8], filters: Vec<Expr>) -> Self {
        match private[0] {
            0 => Self::Live(Box::new(LiveScan::begin(table, &private[1..], filters))),
            1 => Self::Segments(Box::new(SegmentScan::begin(table, &private[1..], filters))),
            _ => Self::Routed(Box::new(RoutedScan::begin(table, &private[1..], filters))),
        }
    }

    fn admit(&self, reader: Oid) {
        either!(self, scan => scan.admit(reader));
    }

    fn open(&mut self, values: &[Option<Value>], query: QueryMemory) -> Option<&Rows> {
        either!(self, scan => scan.open(values, query))
    }

    #[inline]
    fn rows(&self) -> Option<&Rows> {
        either!(self, scan => scan.rows())
    }

    fn refill(&mut self, query: QueryMemory) -> Option<&Rows> {
        either!(self, scan => scan.refill(query))
    }

    #[allow(unsafe_code)]
    unsafe fn next(&mut self) -> Option<Batch> {
        // SAFETY: our caller makes the same promise.
        unsafe { either!(self, scan => scan.next()) }
    }

    fn explain(&self) -> Vec<(&'static str, String)> {
        either!(self, scan => scan.explain())
    }

    fn end(&mut self) {
        either!(self, scan => scan.end());
    }
}
