//! The triggers on a table that a feed reads.
//!
//! Each inserted row is taken in a WHEN clause, which says yes only to a statement's first. That one
//! event runs the feed when the statement ends. Unlike a statement trigger, it works on partitions
//! and for a subscription.

use super::Feed;
use super::intake::{self, Intake};
use crate::capture::{notes, triggers};
use crate::catalog::{Part, RollupId};
use crate::error::{self, Error};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, background, heap, relation, replication, setting, text};
use pgrx::pg_sys::{OIDOID, REGCLASSOID, TIDOID};
use std::cell::Cell;

sql_function!(strata_note_for_feed, note_for_feed);
sql_function!(strata_miss_feed, miss_feed);
sql_function!(strata_run_feeds, run_feeds);

const FIRST_INPUT: usize = 2;

impl Feed {
    fn trigger_names(&self) -> [String; 2] {
        ["feed", "miss"].map(|role| format!("strata_{}_{role}", self.id))
    }

    fn has_table(&self) -> bool {
        relation::kind(self.source).is_some_and(|kind| kind != relation::Kind::View)
    }

    /// A view's own triggers serve all its feeds.
    pub(super) fn create_triggers(&self) {
        if !self.has_table() {
            return;
        }
        let ([insert, change], view) =
            (self.trigger_names(), format!("'{}'::regclass", self.id.qualified(Part::Feed)));
        let field = |number: i16| {
            format!(", NEW.{}", text::quote(&relation::column_name(self.source, number)))
        };
        let fields: String = self.inputs().0.into_iter().map(field).collect();
        let action = format!(
            "FOR EACH ROW WHEN (strata_internal.note_for_feed({view}, NEW.tableoid{fields})) EXECUTE FUNCTION strata_internal.run_feeds('{}')",
            self.id
        );
        triggers::create(self.source, &insert, "INSERT", &action);
        let action = format!(
            "FOR EACH ROW WHEN (strata_internal.miss_feed({view}, OLD.tableoid, OLD.ctid)) EXECUTE FUNCTION strata_internal.never_fires()"
        );
        triggers::create(self.source, &change, "UPDATE OR DELETE", &action);
    }

    /// After DDL on its source. Its triggers must always fire, or rows would go uncounted for good. Only
    /// a restore with `--disable-triggers` may turn them off.
    pub fn follow_source(&self) {
        super::check::require_followable(self.source);
        const NOT_ALWAYS: &str = "SELECT tgrelid, tgname FROM pg_trigger JOIN strata_internal.family($1, NULL) ON tgrelid = relation
            WHERE tgname = ANY ($2::name[]) AND tgenabled <> 'A' AND (tgenabled <> 'D' OR NOT $3)";
        let found = sql(NOT_ALWAYS)
            .bind(self.source)
            .bind(Vec::from(self.trigger_names().map(Some)))
            .bind(setting::is_replaying_dump());
        for (table, name) in found.rows(|row| (row.get(0), row.get::<String>(1))) {
            triggers::enable_always(table, &name);
        }
    }

    /// For rows of its source that have changed.
    pub fn warn_of_miss(&self) {
        let [source, target] = [self.source, self.target].map(relation::name);
        error::warning(
            format!("feed \"{}\" follows only inserts into \"{source}\", so \"{target}\" keeps the old rows", self.name),
            "A rollup follows updates and deletes too: CREATE MATERIALIZED VIEW ... WITH (strata.continuous).".into(),
        );
    }

    pub fn has_triggers(&self) -> bool {
        const COUNT: &str =
            "SELECT count(*) FROM pg_trigger WHERE tgrelid = $1 AND tgname = ANY ($2::name[])";
        !self.has_table()
            || sql(COUNT).bind(self.source).bind(Vec::from(self.trigger_names().map(Some))).value()
                == Some(2_i64)
    }

    /// It waits for the writers in any case, since one may have taken rows for the feed.
    pub fn drop_triggers(&self) {
        if relation::kind(self.source).is_some() {
            lock::trees_politely(
                &[self.source],
                if self.has_table() { Mode::Exclusive } else { Mode::NoWrites },
            );
        }
        self.trigger_names()
            .iter()
            .filter(|_| self.has_table())
            .for_each(|name| triggers::drop_one(self.source, name));
    }
}

/// The first two arguments are the feed's view and the row's table. `None` unless the call is from
/// a trigger on its source, since anyone can make one up.
#[inline]
fn intake(call: &Call, has_inputs: bool) -> Option<&Intake> {
    let (view, table) = (call.typed(0, REGCLASSOID)?, call.typed(1, OIDOID)?);
    let find = || {
        call.is_table_of_trigger(1).then_some(())?;
        let feed = crate::restore::or_adopted_for_writer(|| Feed::of_view(view.get()))
            .filter(|feed| relation::is_in_tree(table.get(), feed.source))?;
        let intake = Intake::of(feed, call.query_context());
        let given = (FIRST_INPUT..call.argument_count()).map(|index| call.argument_type(index));
        if has_inputs && !given.eq(intake.0.types.iter().copied()) {
            Error::InternalsAltered.raise();
        }
        Some(intake)
    };
    call.cached(find).as_ref()
}

/// The other arguments are the feed's inputs.
#[inline]
fn note_for_feed(call: &Call) -> Option<bool> {
    let intake = intake(call, true)?;
    if intake.0.expects_moved_row.take() {
        return Some(false);
    }
    Some(intake.take(|_, place| call.typed(FIRST_INPUT + place, intake.0.types[place])))
}

thread_local! {
    /// A subscription applies each row as a statement, and would fill the log.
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
    let is_known = intake.has_warned.replace(true) || notes::is_expiring();
    if !(is_known || background::is_background() && HAS_WORKER_WARNED.replace(true)) {
        intake.feed.warn_of_miss();
    }
    Some(false)
}

/// The trigger's argument is a feed's number, or on a view `all`.
fn run_feeds(call: &Call) -> Opaque {
    let (relation, which) = call.trigger().unwrap_or_else(|| Error::InternalsAltered.raise());
    crate::cluster::aggregating::Outbox::send_all(relation);
    let only = which.parse().ok().map(RollupId::new);
    intake::run(|feed, source| only.map_or(source == relation, |only| only == feed));
    Opaque::no_row()
}
