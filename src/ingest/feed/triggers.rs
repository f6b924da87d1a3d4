//! The triggers on a table that a feed reads.
//!
//! A WHEN clause buffers each inserted row, and returns true only for a statement's first row. That one event runs the
//! feed when the statement ends. Unlike a statement trigger, this works on partitions and for a subscription.

use super::Feed;
use crate::capture::triggers;
use crate::catalog::Part;
use crate::error;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{relation, text};

impl Feed {
    fn trigger_names(&self) -> [String; 2] {
        ["feed", "miss"].map(|role| format!("strata_{}_{role}", self.id))
    }

    fn has_table(&self) -> bool {
        relation::kind(self.source).is_some_and(|kind| kind != relation::Kind::View)
    }

    /// Does nothing if the source is a stream or an aggregating table, whose own triggers run all its feeds.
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

    /// Called after DDL on the source. Sets the triggers back to ENABLE ALWAYS, since a missed row is never counted.
    pub fn follow_source(&self, may_stay_disabled: bool) {
        super::check::require_followable(self.source);
        const NOT_ALWAYS: &str = "SELECT tgrelid, tgname FROM pg_trigger JOIN strata_internal.family($1, NULL) ON tgrelid = relation
            WHERE tgname = ANY ($2::name[]) AND tgenabled <> 'A' AND (tgenabled <> 'D' OR NOT $3)";
        let found = sql(NOT_ALWAYS)
            .bind(self.source)
            .bind(Vec::from(self.trigger_names().map(Some)))
            .bind(may_stay_disabled);
        for (table, name) in found.rows(|row| (row.get(0), row.get::<String>(1))) {
            triggers::enable_always(table, &name);
        }
    }

    /// Warns that an UPDATE or a DELETE on the source does not reach the target.
    pub fn warn_of_miss(&self) {
        let [source, target] = [self.source, self.target].map(relation::name);
        error::warning(
            format!("feed \"{}\" follows only inserts into \"{source}\", so \"{target}\" keeps the old rows", self.name),
            "A rollup follows updates and deletes too, and needs no time bucket: CREATE MATERIALIZED VIEW ... WITH (strata.continuous).".into(),
        );
    }

    pub fn has_triggers(&self) -> bool {
        const COUNT: &str =
            "SELECT count(*) FROM pg_trigger WHERE tgrelid = $1 AND tgname = ANY ($2::name[])";
        !self.has_table()
            || sql(COUNT).bind(self.source).bind(Vec::from(self.trigger_names().map(Some))).value()
                == Some(2_i64)
    }

    /// Waits for the source's writers even if there is no trigger to drop, since they may have buffered rows.
    pub fn drop_triggers(&self) {
        if relation::kind(self.source).is_some() {
            lock::trees_without_queueing(
                &[self.source],
                if self.has_table() { Mode::AccessExclusive } else { Mode::ShareRowExclusive },
            );
        }
        self.trigger_names()
            .iter()
            .filter(|_| self.has_table())
            .for_each(|name| triggers::drop_one(self.source, name));
    }
}
