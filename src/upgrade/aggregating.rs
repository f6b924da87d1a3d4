//! Converting the aggregating tables of version 0.1.0, which stored sums with their type modifiers, and warning about
//! problems that only their owners can fix.

use crate::catalog::{Part, RollupId, recipe};
use crate::error;
use crate::ingest::aggregating::rules::Rule;
use crate::ingest::aggregating::{Aggregating, sums, view};
use crate::ingest::feed::Feed;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, text};

/// Called by ALTER EXTENSION UPDATE.
pub fn convert_all() {
    Aggregating::all_local().iter().for_each(|table| table.locked().convert());
    Feed::all().iter().for_each(Feed::audit);
}

/// Converts a restored table, from the event trigger for its first trigger, when the view has all its parts. A parallel
/// restore may not have loaded the catalog by then, so the rules come from the recipe.
pub fn convert_restored(view: Oid) {
    const STORAGE: &str = "SELECT DISTINCT refobjid FROM pg_rewrite JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
        WHERE ev_class = $1 AND refclassid = 'pg_class'::regclass
          AND ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = $1 AND tgenabled = 'O') = '{strata_append}'";
    const RULES: &str = "SELECT jsonb_array_elements_text($1 -> 'rules')";
    if relation::kind(view) != Some(relation::Kind::View) {
        return;
    }
    let find = |part: Oid| {
        let id = RollupId::of_part(part, Part::Storage)?;
        let recipe = recipe::read(id)?;
        let rules = sql(RULES).bind_value(recipe).rows(|row| Rule::named(&row.get::<String>(0)));
        Some(Aggregating { id, view, rules, cut: None })
    };
    if let Some(table) = sql(STORAGE).bind(view).column().into_iter().find_map(find) {
        table.convert();
        Feed::filling(view).iter().for_each(Feed::audit);
    }
}

impl Aggregating {
    fn convert(&self) {
        let columns = view::columns_of(self.view);
        if sums::storage_steps(self.id.oid(Part::Storage), &self.rules, &columns).is_some() {
            self.store_as(&columns);
            self.redefine_view(&columns, &mut Vec::new());
        }
        // Only warn about a narrow type. Views and clients rely on it, so the owner must widen it.
        for (column, &rule) in columns.iter().zip(&self.rules) {
            if let Some(wide) = sums::wide_type(column.declared, rule) {
                let (table, name) =
                    (relation::qualified_name(self.view), text::quote(&column.name));
                error::warning(
                    format!("the sums in column {name} of {table} may outgrow its type"),
                    format!("Run ALTER TABLE {table} ALTER {name} TYPE {}.", wide.spelling()),
                );
            }
        }
    }
}
