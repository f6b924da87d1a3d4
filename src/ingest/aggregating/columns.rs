//! Adding, widening and dropping the columns of an aggregating table.

use super::rules::Rule;
use super::{Aggregating, sums, triggers, view};
use crate::catalog::{self, Part, jobs, recipe};
use crate::error::Error;
use crate::ingest::feed::Feed;
use crate::own_ddl::{ddl, ddl_by};
use crate::pg::lock::{self, Mode};
use crate::pg::modifier::Declared;
use crate::pg::retyping::Retyping;
use crate::pg::{Oid, relation, snapshot, text};
use crate::storage::{parts, views};
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, NUMERICOID};

impl Aggregating {
    /// Blocks readers and writers until the commit.
    fn lock_out(&self) {
        relation::require_not_in_use(self.view, c"ALTER TABLE");
        lock::trees_without_queueing(&[self.view], Mode::AccessExclusive);
        snapshot::with_next(|snapshot| self.claim(0, snapshot));
    }

    fn alter_tables(&self, step: &str) {
        for part in [Part::Storage, Part::Late] {
            ddl_by(self.owner(), &format!("ALTER TABLE {} {step}", self.id.qualified(part)));
        }
    }

    /// Redefines the view with `columns`. Returns its OID, which changes if the view had to be replaced.
    pub fn redefine_view(&self, columns: &[view::Column], replaced: &mut Vec<Oid>) -> Oid {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        views::replace(
            self.view,
            &names,
            &view::query(self.id, &self.rules, columns),
            replaced,
            &[],
        )
    }

    /// Gives the view `columns`, and records its rules.
    fn show(&mut self, columns: &[view::Column]) {
        let mut replaced = Vec::new();
        self.view = self.redefine_view(columns, &mut replaced);
        catalog::aggregating::set_rules(self.id, self.rule_names());
        recipe::save(self.id);
        for &old in &replaced {
            ddl(&format!("DROP VIEW {}", relation::qualified_name(old)));
            triggers::create(self.view);
        }
    }

    /// Alters the underlying tables to the types that store `columns`. PostgreSQL cannot alter a column that a view
    /// reads, so the view is first replaced by one of NULLs. The caller must define it again.
    pub fn store_as(&self, columns: &[view::Column]) {
        let numbers: Vec<i16> = (1..=columns.len() as i16).collect();
        let nulls = parts::declarations(self.view, &numbers, |_, _, kind| format!("NULL::{kind}"));
        let blank = format!("SELECT {}", nulls.join(", "));
        views::replace(self.view, &views::column_names(self.view), &blank, &mut Vec::new(), &[]);
        if let Some(steps) = sums::storage_steps(self.id.oid(Part::Storage), &self.rules, columns) {
            self.alter_tables(&steps);
        }
    }
}

pub fn add(mut table: Aggregating, name: String, type_oid: Oid, rule: Option<&str>) {
    views::require_new_column(table.view, &name);
    let rule = Rule::choose(&name, type_oid, rule, None);
    let mut column = view::Column { name, declared: Declared::plain(type_oid) };
    column.widen_for(rule);
    table.rules.push(rule);
    table.lock_out();
    table.alter_tables(&format!(
        "ADD COLUMN {} {}",
        text::quote(&column.name),
        column.declared.spelling()
    ));
    let mut columns = view::columns_of(table.view);
    columns.push(column);
    table.show(&columns);
}

/// Implements ALTER COLUMN TYPE, which is allowed only to a type that holds every value of the old one.
pub fn widen(mut table: Aggregating, changes: &[Retyping]) {
    let mut columns = view::columns_of(table.view);
    for Retyping { column: name, declared: wider, is_plain } in changes {
        let column = &mut columns[views::position_of(table.view, name)];
        if !is_plain {
            Error::unsupported(
                format!("column \"{name}\" of an aggregating table can only be widened"),
                "Remove USING and COLLATE.",
            )
            .raise();
        }
        if !holds_all(*wider, column.declared.base()) {
            Error::TypeMismatch {
                problem: format!("column \"{name}\" cannot be widened from {} to {}", column.declared.spelling(), wider.spelling()),
                hint: "Choose a type of number that has at least as many digits on each side of the point.".into(),
            }
            .raise();
        }
        column.declared = *wider;
    }
    table.lock_out();
    Feed::parse_again_after(&Feed::reading(table.view), || {
        table.store_as(&columns);
        table.show(&columns);
    });
}

fn holds_all(wider: Declared, narrower: Declared) -> bool {
    // Digits before the point in the longest value, digits before it that always fit, and digits after it.
    let digits = |declared: Declared| match (declared.type_oid, declared.precision_and_scale()) {
        (_, Some((precision, scale))) => Some((precision - scale, precision - scale, scale)),
        (INT2OID, _) => Some((5, 4, 0)),
        (INT4OID, _) => Some((10, 9, 0)),
        (INT8OID, _) => Some((19, 18, 0)),
        (NUMERICOID, _) => Some((i32::MAX, i32::MAX, i32::MAX)),
        _ => None,
    };
    // The stored sums of a `numeric` may have more decimals than it shows.
    let keeps_fractions = narrower.type_oid != NUMERICOID || wider.type_oid == NUMERICOID;
    match digits(wider).zip(digits(narrower)) {
        _ if wider == narrower => true,
        Some(((_, before, after), (needed, _, decimals))) => {
            keeps_fractions && before >= needed && after >= decimals
        }
        None => (wider.type_oid, narrower.type_oid) == (FLOAT8OID, FLOAT4OID),
    }
}

/// Returns whether the column was a key. The rows that it told apart are then partial rows again.
pub fn drop(table: &mut Aggregating, name: &str) -> bool {
    let output = views::position_of(table.view, name);
    if table.keys() == [output] {
        Error::unsupported(
            "an aggregating table cannot do without a key",
            "Drop the table instead.",
        )
        .raise();
    }
    table.lock_out();
    let mut columns = view::columns_of(table.view);
    let loses_time = table.time_key().is_some_and(|(key, _)| key == output);
    if let Some(cut) = table.cut.filter(|_| loses_time) {
        // Without its time key the view cannot hide the rows before the cut, so delete them now.
        while table.expire(cut) {}
        catalog::aggregating::remove_cut(table.id);
        table.cut = None;
    }
    if loses_time {
        jobs::remove(table.view, jobs::Kind::Retention);
    }
    Feed::filling(table.view).iter().for_each(|feed| feed.stop_filling(name));
    columns.remove(output);
    let was_key = table.rules.remove(output) == Rule::Key;
    table.show(&columns);
    table.alter_tables(&format!("DROP COLUMN {}", text::quote(name)));
    if was_key {
        table.index(&table.key_names());
        snapshot::with_latest(|snapshot| table.unmerge_repeated_keys(snapshot));
    }
    was_key
}
