//! The functions that the triggers of aggregating tables, streams and feeds call.

use crate::capture::expiring;
use crate::catalog::feeds::Feed;
use crate::catalog::{Part, RollupId};
use crate::citus::aggregating::Outbox;
use crate::error::{self, Error};
use crate::ingest::aggregating::Aggregating;
use crate::ingest::feed::intake::{self, Intake};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::sql::sql;
use crate::pg::{Oid, background, heap, relation, replication, table, wakeup};
use crate::restore;
use pgrx::pg_sys::{OIDOID, REGCLASSOID, TIDOID};
use std::cell::Cell;

sql_function!(strata_append_partial, append_partial);
sql_function!(strata_note_for_feed, note_for_feed);
sql_function!(strata_miss_feed, miss_feed);
sql_function!(strata_run_feeds, run_feeds);

const FIRST_INPUT: usize = 2;

struct Destination {
    /// `None` for a stream.
    partial_rows: Option<Oid>,
    is_required: Vec<bool>,
    feeds: Vec<Intake>,
    outbox: Option<Outbox>,
}

fn append_partial(call: &Call) -> Opaque {
    let (view, fields, result) = call.row_for_view().unwrap_or_else(|| error::internals_altered());
    let Destination { partial_rows, is_required, feeds, outbox } = call.cached(|| {
        let table = restore::or_adopted_for_writer(|| Aggregating::of_view(view))
            .unwrap_or_else(|| Error::NotAggregating(view).raise());
        let partial_rows = (!table.is_stream()).then(|| table.id.oid(Part::Late));
        Destination {
            partial_rows,
            outbox: partial_rows
                .filter(|_| table.id.is_distributed_table())
                .map(|partial| Outbox::open(view, partial)),
            is_required: relation::required_columns(
                partial_rows.unwrap_or_else(|| table.id.oid(Part::Storage)),
            ),
            feeds: Feed::reading(view)
                .into_iter()
                .map(|feed| Intake::of(feed, call.query_context()))
                .collect(),
        }
    });
    if fields.len() != is_required.len() {
        error::internals_altered();
    }
    if let Some(column) =
        (0..fields.len()).find(|&column| is_required[column] && fields[column].is_none())
    {
        Error::NullInColumn { view, column: relation::column_name(view, column as i16 + 1) }
            .raise();
    }
    for feed in feeds {
        feed.take(|number, _| fields[number as usize - 1]);
    }
    if let Some(outbox) = outbox {
        outbox.push(&fields);
        wakeup::report_pending_rows(1);
    } else if let &Some(partial_rows) = partial_rows {
        table::append(partial_rows, [fields]);
        wakeup::report_pending_rows(1);
    }
    result
}

/// Returns the intake for a WHEN clause whose first two arguments are the feed's view and the row's table. Anyone can
/// call these functions, so it is `None` unless the call comes from a trigger on the feed's source.
#[inline]
fn intake(call: &Call, has_inputs: bool) -> Option<&Intake> {
    let (view, table) = (call.typed(0, REGCLASSOID)?, call.typed(1, OIDOID)?);
    let find = || {
        call.is_table_of_trigger(1).then_some(())?;
        let feed = restore::or_adopted_for_writer(|| Feed::of_view(view.get()))
            .filter(|feed| relation::is_in_tree(table.get(), feed.source))?;
        let intake = Intake::of(feed, call.query_context());
        let given = (FIRST_INPUT..call.argument_count()).map(|index| call.argument_type(index));
        if has_inputs && !given.eq(intake.0.types.iter().copied()) {
            error::internals_altered();
        }
        Some(intake)
    };
    call.cached(find).as_ref()
}

/// Buffers an inserted row, whose input columns are the remaining arguments. True for a statement's first row.
#[inline]
fn note_for_feed(call: &Call) -> Option<bool> {
    let intake = intake(call, true)?;
    if intake.0.expects_moved_row.take() {
        return Some(false);
    }
    Some(intake.take(|_, place| call.typed(FIRST_INPUT + place, intake.0.types[place])))
}

thread_local! {
    /// Limits a subscription worker to one warning. It applies each row as a statement, and would fill the log.
    static HAS_WORKER_WARNED: Cell<bool> = const { Cell::new(false) };
}

fn miss_feed(call: &Call) -> Option<bool> {
    let intake = &intake(call, false)?.0;
    let table: Oid = call.optional(1)?;
    // A subscription applies each change as a statement, so an insert can follow only if the row moves.
    let is_applied =
        || replication::is_subscriber() && sql("SELECT pg_trigger_depth()").value() == Some(0);
    if table != intake.feed.source
        && (heap::has_moved(table, call.typed(2, TIDOID)?) || is_applied())
    {
        Intake::expect_moved_row(intake);
    }
    let is_known = intake.has_warned.replace(true) || expiring::is_expiring();
    if !(is_known || background::is_background() && HAS_WORKER_WARNED.replace(true)) {
        intake.feed.warn_of_miss();
    }
    Some(false)
}

/// Runs the feed whose number is the trigger's argument. On a view the argument is `all`, for all its feeds.
fn run_feeds(call: &Call) -> Opaque {
    let (relation, which) = call.trigger().unwrap_or_else(|| error::internals_altered());
    Outbox::send_all(relation);
    let only = which.parse().ok().map(RollupId::new);
    intake::run(
        |feed, source| only.map_or(source == relation, |only| only == feed),
        restore::aggregating::feeding,
    );
    Opaque::no_row()
}
