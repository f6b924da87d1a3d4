//! Keeps each departed partition's *share* of the history, for as long as its departure can be undone.
//!
//! States cannot be subtracted, so a bucket with history from several departures also stores each one's part
//! separately, tagged with its `cause`. A bucket with no shares has history from one departure at most.

use crate::catalog::Part;
use crate::catalog::departure::Departure;
use crate::exec::PartialRows;
use crate::own_ddl::{ddl, hand_over};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::rollup::Rollup;
use crate::storage::{guards, parts};
use strata_core::sql::{Ident, Predicate};
use strata_time::{Expiry, RangeSet};

/// The `cause` of history that cannot be undone. Any other cause is a departure's id.
pub const LASTING: i32 = 0;

fn is_in(rollup: &Rollup, buckets: &RangeSet) -> Predicate {
    let definition = &rollup.definition;
    definition.bucket_type.condition(&Ident::output(definition.bucket_output), buckets)
}

/// Stores those of `rows` that lie in `buckets` as shares of `cause`. Creates the table on first use.
pub fn insert(rollup: &Rollup, cause: i32, rows: &Rows, buckets: &RangeSet, snapshot: &Snapshot) {
    if rows.is_empty() || buckets.is_empty() {
        return;
    }
    let (table, count) = (rollup.id.qualified(Part::Shares), rollup.definition.output_count());
    if rollup.id.find(Part::Shares).is_none() {
        let columns = parts::columns(
            rollup,
            &Vec::from_iter((0..count).map(|at| Ident::output(at).to_string())),
        );
        ddl(&format!(
            "CREATE TABLE {table} (cause integer NOT NULL, {}) USING heap;
             ALTER TABLE {table} REPLICA IDENTITY FULL; CREATE INDEX ON {table} ({})",
            columns.join(", "),
            Ident::output(rollup.definition.bucket_output),
        ));
        hand_over(&table, rollup.owner);
        guards::guard_part(rollup, rollup.id.oid(Part::Shares));
    }
    let insert = format!(
        "INSERT INTO {table} SELECT {cause}, * FROM input AS given ({}) WHERE {}",
        Ident::outputs(count),
        is_in(rollup, buckets)
    );
    sql(&insert).by(rollup.owner).at(snapshot).with_rows("input", rows).run();
}

/// Returns `table WHERE ...` for the shares that currently count. `None` if there is no table of shares.
fn counted(rollup: &Rollup, undoable: &[Departure], buckets: &RangeSet) -> Option<String> {
    let causes = undoable.iter().filter(|departure| departure.is_counted).map(|it| it.id);
    let causes: Vec<String> = causes.chain([LASTING]).map(|cause| cause.to_string()).collect();
    rollup.id.find(Part::Shares)?;
    let table = rollup.id.qualified(Part::Shares);
    Some(format!("{table} WHERE cause IN ({}) AND {}", causes.join(", "), is_in(rollup, buckets)))
}

/// Adds the shares that currently count in `buckets` to `history`.
pub fn gather(
    history: &PartialRows<'_>,
    rollup: &Rollup,
    undoable: &[Departure],
    buckets: &RangeSet,
    snapshot: &Snapshot,
) {
    if let Some(from) = counted(rollup, undoable, buckets) {
        let names = Ident::outputs(rollup.definition.output_count());
        history.add_query(rollup, &format!("SELECT {names} FROM {from}"), snapshot);
    }
}

/// Copies the existing history of `buckets` into shares, where there are none yet, before `newcomer` adds to it.
pub fn itemize(
    rollup: &Rollup,
    expiry: &Expiry,
    newcomer: Option<&Departure>,
    buckets: &RangeSet,
    snapshot: &Snapshot,
) {
    let (definition, grid) = (&rollup.definition, &rollup.definition.grid);
    let mut rest = buckets.within(expiry.touched(grid));
    let undoable = Departure::undoable(rollup.base_id());
    if let Some(from) = counted(rollup, &undoable, &rest) {
        let query =
            format!("SELECT DISTINCT {} FROM {from}", Ident::output(definition.bucket_output));
        let starts = sql(&query)
            .by(rollup.owner)
            .at(snapshot)
            .rows(|row| definition.bucket_type.tick_or_null(row.word(0)));
        rest = rest.without(&starts.into_iter().map(|at| grid.cover(at..at + 1)).collect());
    }
    let newcomer = newcomer.map(|departure| departure.id);
    let owners = undoable.iter().filter(|it| it.is_counted && Some(it.id) != newcomer);
    let owners = owners.map(|departure| (departure.id, grid.cover_all(&departure.times)));
    for (cause, owned) in owners.chain([(LASTING, RangeSet::everything())]) {
        let buckets = rest.intersection(&owned);
        if !buckets.is_empty() {
            let without_values = rollup.without_values();
            let history = PartialRows::of(&without_values);
            history.add_history(expiry, &buckets, snapshot);
            let rows = history.merged_history(snapshot);
            insert(rollup, cause, &rows, &buckets, snapshot);
            rows.close();
            rest = rest.without(&buckets);
        }
    }
}

fn write(base: &Rollup, statement: impl Fn(&Rollup, Ident) -> String) {
    for member in base.and_levels(None).iter().filter(|it| it.id.find(Part::Shares).is_some()) {
        sql(&statement(member, member.id.qualified(Part::Shares))).by(member.owner).run();
    }
}

pub fn discard(base: &Rollup, cause: i32) {
    write(base, |_, table| format!("DELETE FROM {table} WHERE cause = {cause}"));
}

/// Deletes the shares that no undoable departure needs, and marks those of final departures as `LASTING`.
pub fn tidy(base: &Rollup) {
    let undoable = Departure::undoable(base.id);
    let times: RangeSet = undoable.iter().flat_map(|departure| departure.times.iter()).collect();
    write(base, |member, table| {
        let grid = &member.definition.grid;
        let needed = grid.cover_all(&times).without(&member.entry().cut_off(grid).into());
        format!("DELETE FROM {table} WHERE NOT {}", is_in(member, &needed))
    });
    let causes: String = undoable.iter().map(|departure| format!(", {}", departure.id)).collect();
    write(base, |_, table| {
        format!("UPDATE {table} SET cause = {LASTING} WHERE cause NOT IN ({LASTING}{causes})")
    });
}

/// Makes all departures final and drops the shares, for a change after which they would not add up to the history.
pub fn abandon(base: &Rollup) {
    for departure in Departure::undoable(base.id) {
        Departure { is_undoable: false, ..departure }.save();
    }
    for member in base.and_levels(None).iter().filter(|it| it.id.find(Part::Shares).is_some()) {
        ddl(&format!("DROP TABLE {}", member.id.qualified(Part::Shares)));
    }
}
