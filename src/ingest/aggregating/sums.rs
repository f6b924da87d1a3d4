//! The types of an aggregating table's sums.
//!
//! A sum is stored without its type modifier, and the view rounds the total once. A `numeric(12, 2)` column therefore
//! shows the same value however the rows were split.

use super::Aggregating;
use super::rules::Rule;
use super::view::{self, Column};
use crate::catalog::Part;
use crate::error;
use crate::pg::modifier::Declared;
use crate::pg::{Oid, relation, text};
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID};
use strata_core::family::PlainRule;

/// The type to use in place of one that sums would soon outgrow.
pub fn wide_type(declared: Declared, rule: Rule) -> Option<Declared> {
    match declared.type_oid {
        INT2OID | INT4OID if rule == Rule::Plain(PlainRule::Sum) => Some(Declared::plain(INT8OID)),
        FLOAT4OID if rule == Rule::Plain(PlainRule::Sum) => Some(Declared::plain(FLOAT8OID)),
        _ => None,
    }
}

impl Column {
    /// Widens a new column's type if its sums would soon outgrow it, with a notice.
    pub(super) fn widen_for(&mut self, rule: Rule) {
        let Some(wide) = wide_type(self.declared, rule) else { return };
        self.declared = wide;
        error::notice(format!(
            "column \"{}\" becomes {}, to hold its sums",
            self.name,
            self.declared.spelling()
        ));
    }

    fn stored(&self, rule: Rule) -> Declared {
        if rule == Rule::Plain(PlainRule::Sum) {
            Declared::plain(self.declared.type_oid)
        } else {
            self.declared
        }
    }
}

/// Returns the ALTER TABLE subcommands that give `table` the types to store `columns`, if it needs any.
pub fn storage_steps(table: Oid, rules: &[Rule], columns: &[Column]) -> Option<String> {
    let step = |((column, &rule), now): ((&Column, &Rule), Column)| {
        let stored = Some(column.stored(rule)).filter(|&stored| stored != now.declared)?;
        Some(format!("ALTER {} TYPE {}", text::quote(&column.name), stored.spelling()))
    };
    let steps: Vec<String> =
        columns.iter().zip(rules).zip(view::columns_of(table)).filter_map(step).collect();
    (!steps.is_empty()).then(|| steps.join(", "))
}

impl Aggregating {
    /// Returns the type in which the underlying tables store a column of the view.
    pub fn stored_type(&self, output: usize) -> Declared {
        let storage = self.id.oid(Part::Storage);
        let name = relation::column_name(self.view, output as i16 + 1);
        let number = relation::column_number(storage, &name);
        Declared::of_column(storage, number.unwrap_or_else(|| error::internals_altered()))
    }
}
