//! Adding and dropping the columns of an aggregating table.

use super::rules::Rule;
use super::{Aggregating, triggers, view};
use crate::catalog::Part;
use crate::define::{ddl, ddl_by, views};
use crate::error::Error;
use crate::feed::Feed;
use crate::pg::call::{Call, sql_function};
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, snapshot, text, transaction, types};

sql_function!(strata_add_merged_column, add_merged_column);

impl Aggregating {
    /// Readers and writers wait from here to the commit.
    fn lock_out(&self) {
        lock::trees_politely(&[self.view], Mode::Exclusive);
        snapshot::with_next(|snapshot| self.claim(0, snapshot));
    }

    fn alter_tables(&self, step: &str) {
        for part in [Part::Storage, Part::Late] {
            ddl_by(self.owner(), &format!("ALTER TABLE {} {step}", self.id.qualified(part)));
        }
    }

    /// Gives the view `columns`, and records its rules. Returns the views to drop.
    fn show(&mut self, columns: &[view::Column]) -> Vec<Oid> {
        let (names, mut replaced): (Vec<String>, _) =
            (columns.iter().map(|column| column.name.clone()).collect(), Vec::new());
        self.view = views::replace(
            self.view,
            &names,
            &view::query(self.id, &self.rules, columns),
            &mut replaced,
            &[],
        );
        let rules: Vec<Option<String>> =
            self.rules.iter().map(|rule| Some(rule.name().to_owned())).collect();
        sql("UPDATE strata_internal.aggregating SET rules = $2 WHERE id = $1")
            .bind(self.id)
            .bind(rules)
            .run();
        crate::restore::recipe::save(self.id);
        replaced
    }
}

fn add_merged_column(call: &Call) {
    transaction::require_writable(c"strata.add_merged_column");
    let mut table = Aggregating::argument(call);
    let (name, type_oid) = (views::column_argument(call), call.required::<Oid>(2, "the type"));
    views::require_new_column(table.view, &name);
    table.rules.push(Rule::choose(&name, type_oid, call.optional::<String>(3).as_deref(), None));
    table.lock_out();
    table.alter_tables(&format!("ADD COLUMN {} {}", text::quote(&name), types::spelling(type_oid)));
    table.show(&view::columns_of(table.id.oid(Part::Storage)));
}

pub fn drop_column(call: &Call) {
    transaction::require_writable(c"strata.drop_column");
    let mut table = Aggregating::argument(call);
    let name = views::column_argument(call);
    let output = views::position_of(table.view, &name);
    if table.keys() == [output] {
        Error::unsupported(
            "an aggregating table cannot do without a key",
            "Drop the table instead.",
        )
        .raise();
    }
    table.lock_out();
    let mut columns = view::columns_of(table.id.oid(Part::Storage));
    let loses_time = table.time_key().is_some_and(|(key, _)| key == output);
    if let Some(cut) = table.cut.filter(|_| loses_time) {
        // The view could no longer hide them.
        while table.expire(cut) {}
        sql("UPDATE strata_internal.aggregating SET cut = NULL WHERE id = $1").bind(table.id).run();
        table.cut = None;
    }
    if loses_time {
        sql("DELETE FROM strata_internal.chore WHERE (relation, kind) = ($1, 'retention')")
            .bind(table.view)
            .run();
    }
    Feed::filling(table.view).iter().for_each(|feed| feed.stop_filling(&name));
    columns.remove(output);
    let was_key = table.rules.remove(output) == Rule::Key;
    for old in table.show(&columns) {
        ddl(&format!("DROP VIEW {}", relation::qualified_name(old)));
    }
    triggers::create(table.view);
    table.alter_tables(&format!("DROP COLUMN {}", text::quote(&name)));
    if was_key {
        table.index(&table.key_names());
        table.merge_again();
    }
}
