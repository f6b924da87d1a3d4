//! Feeding the rows that a source already has when its feed is created, or that an attached partition brings.
//!
//! Creating the triggers blocks writers until the commit. To keep that short, we first feed the rows of one snapshot
//! while writers go on, and under the lock only the rows inserted since.

use super::Feed;
use crate::catalog::Part;
use crate::code::as_role;
use crate::error::{self, Error};
use crate::ingest::aggregating::Aggregating;
use crate::pg::edit::as_portable_text;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Context;
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, generated, heap, relation, text, transaction};
use crate::settings;
use crate::storage::{parts, views};
use strata_core::sql::Ident;

/// Feeds the source's existing rows. On return, writers to the source are blocked until the commit.
pub fn run(feed: &Feed) {
    lock::tree(feed.source, Mode::AccessShare);
    match transaction::attempt(|| snapshot::with_next(|snapshot| in_two_steps(feed, snapshot))) {
        Ok(()) => {}
        Err(failure) if failure.is_conflict() => {
            lock::trees_without_queueing(&[feed.source], Mode::ShareRowExclusive);
            snapshot::with_latest(|snapshot| feed.run(None, snapshot));
        }
        Err(failure) => failure.raise(),
    }
}

/// Returns the leaf tables that hold the source's inserted rows, as of `snapshot`.
fn leaves(feed: &Feed, snapshot: &Snapshot) -> Vec<Oid> {
    const LEAVES: &str =
        "SELECT relation FROM strata_internal.family($1, NULL) WHERE is_leaf ORDER BY 1";
    match Aggregating::of_view(feed.source) {
        Some(table) => table.id.find(Part::Late).into_iter().collect(),
        None => sql(LEAVES).bind(feed.source).at(snapshot).column(),
    }
}

fn in_two_steps(feed: &Feed, first: &Snapshot) {
    let (before, (columns, _)) = (leaves(feed, first), feed.inputs());
    first.with_own_writes(|snapshot| feed.run(None, snapshot));
    lock::trees_without_queueing(&[feed.source], Mode::ShareRowExclusive);

    let stored = stored_columns(feed.source, &columns);
    let newer = Rows::of_types(
        &stored
            .iter()
            .map(|&number| relation::column_type(feed.source, number))
            .collect::<Vec<_>>(),
        Context::current(),
    );
    let add_newer = |&leaf: &Oid| {
        let position = |&number: &i16| {
            relation::column_number(leaf, &relation::column_name(feed.source, number))
                .map(|number| number as usize - 1)
        };
        let positions: Option<Vec<usize>> = stored.iter().map(position).collect();
        positions.is_some_and(|positions| {
            heap::inserted_since(leaf, first, |row| newer.push_columns(row, &positions))
        })
    };
    if snapshot::with_latest(|latest| leaves(feed, latest)) != before
        || !before.iter().all(add_newer)
    {
        Error::Conflict("partitions or their rows have moved").raise();
    }
    if !newer.is_empty() {
        let names = stored.iter().map(|&number| relation::column_name(feed.source, number));
        let typed = parts::declarations(feed.source, &stored, |at, _, kind| {
            format!("{}::{kind}", Ident::output(at))
        });
        let from = match stored.is_empty() {
            true => "input".into(),
            false => format!(
                "(SELECT {} FROM input) AS stored ({})",
                typed.join(", "),
                text::quote_all(names)
            ),
        };
        count(feed, &from, Some(&newer), feed.owner());
    }
    newer.close();
}

/// Returns the stored columns needed to compute `inputs`: all of them if any input is a virtual generated column.
fn stored_columns(source: Oid, inputs: &[i16]) -> Vec<i16> {
    if !inputs.iter().any(|&number| generated::is_virtual(source, number)) {
        return inputs.to_vec();
    }
    let all = views::live_column_names(source).into_iter().map(|(number, _)| number);
    all.filter(|&number| !generated::is_virtual(source, number)).collect()
}

/// Feeds the rows of `from`, read as the role `reader`. It must have the source's stored columns, by name.
fn count(feed: &Feed, from: &str, input: Option<&Rows>, reader: Oid) {
    const EXPRESSION: &str = "SELECT format('(%s)::%s', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE (adrelid, adnum) = ($1, $2)";
    let (columns, types) = feed.inputs();
    let spelling = |&number: &i16| {
        let computed = || sql(EXPRESSION).bind(feed.source).bind(i32::from(number)).value();
        let computed = generated::is_virtual(feed.source, number).then(computed).flatten();
        computed
            .unwrap_or_else(|| text::quote(&relation::column_name(feed.source, number)).to_string())
    };
    let rows = Rows::of_types(&types, Context::current());
    snapshot::with_latest(|latest| {
        as_role(reader, &[], || {
            let select = || {
                format!(
                    "SELECT {} FROM {from}",
                    columns.iter().map(spelling).collect::<Vec<_>>().join(", ")
                )
            };
            rows.append(as_portable_text(|| Query::of(&select(), input)).expanded(), input, latest)
        });
        feed.run(Some((&rows, &columns)), latest);
    });
    rows.close();
}

impl Feed {
    /// Called after ATTACH PARTITION. The rows may have been fed before, so they count only under `attach_as_new`.
    pub fn follow_attached(&self, partition: Oid) {
        let (name, owner) = (
            relation::qualified_name(partition),
            relation::owner(partition).expect("the table is locked"),
        );
        if !has_rows(&name, owner) {
            return;
        }
        if !settings::ATTACH_AS_NEW.get() {
            let (partition, feed) = (relation::name(partition), &self.name);
            return error::warning(
                format!(
                    "feed \"{feed}\" does not count the rows of \"{partition}\", as it may have done so already"
                ),
                "If they are new, detach it, SET strata.attach_as_new = on, and attach it again."
                    .into(),
            );
        }
        count(&self.clone().with_locked_target(), &name.to_string(), None, owner);
    }
}
