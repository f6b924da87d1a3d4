//! Following ALTER on a rollup's view: its parts and its levels get the same owner and column names.

use crate::catalog::Part;
use crate::error::{self, Error};
use crate::own_ddl::{ddl, hand_over};
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text};
use crate::rollup::{Rollup, outer, security};
use crate::storage::{self, parts, views};

/// Gives the parts and the levels the view's owner, and the storage table the view's column names.
pub fn follow_view(rollup: &Rollup, view: Oid) {
    if let Some(owner) = relation::owner(view).filter(|&owner| owner != rollup.owner) {
        if rollup.is_level() {
            let base = relation::qualified_name(rollup.base().entry().view);
            Error::unsupported(
                "a level has the owner of its base",
                format!("Change the owner of {base}."),
            )
            .raise();
        }
        storage::lock(rollup.id).acquire(Mode::AccessExclusive);
        for member in rollup.and_levels(None) {
            // The member's own view, and its state views.
            for reader in views::readers(member.id.oid(Part::Live))
                .into_iter()
                .filter(|&reader| relation::owner(reader) == Some(rollup.owner))
            {
                ddl(&format!(
                    "ALTER VIEW {} OWNER TO {}",
                    relation::qualified_name(reader),
                    role::quoted_name(owner)
                ));
            }
            parts::hand_over_parts(&member, owner);
        }
        if !security::is_readable_by_owner(&Rollup::get(rollup.id)) {
            let (name, owner) = (rollup.view_name(), role::quoted_name(owner));
            error::warning(
                format!(
                    "rollup \"{name}\" can be neither read nor refreshed until its new owner may read its tables"
                ),
                format!("Grant {owner} SELECT on them, and USAGE on their schemas."),
            );
        }
    }
    for output in 0..relation::column_count(view) {
        let wanted = relation::column_name(view, output as i16 + 1);
        if rollup.stored_name(output) == wanted {
            continue;
        }
        storage::lock(rollup.base_id()).acquire(Mode::AccessExclusive);
        // If a hidden column already has the wanted name, rename that column first.
        if let Some(other) = relation::column_number(rollup.id.oid(Part::Live), &wanted) {
            let free: String =
                sql("SELECT 'strata_' || md5(random()::text)").value().unwrap_or_default();
            rename_column(rollup, other as usize - 1, &free);
        }
        let old = rollup.stored_name(output);
        rename_column(rollup, output, &wanted);
        rename_in_levels(rollup, output, &old, &wanted);
    }
}

/// Gives the inner rollups of an outer view, and its written query, the view's owner.
pub fn follow_outer_view(view: Oid) {
    let owner = relation::owner(view).expect("the view is locked");
    for rollup in
        outer::inner_rollups(view).into_iter().filter(|it| it.owner != owner && it.id.is_ready())
    {
        let own_view = rollup.id.oid(Part::Inner);
        outer::written_query(view)
            .into_iter()
            .chain([own_view])
            .for_each(|part| hand_over(&relation::qualified_name(part), owner));
        follow_view(&rollup, own_view);
    }
}

/// Renames the column in the levels and state views too, where it has the old name and the new one is free.
fn rename_in_levels(rollup: &Rollup, output: usize, old: &str, new: &str) {
    let rename = |view: Oid| {
        if relation::column_number(view, old).is_some()
            && relation::column_number(view, new).is_none()
        {
            let (old, new) = (text::quote(old), text::quote(new));
            ddl(&format!("ALTER VIEW {} RENAME {old} TO {new}", relation::qualified_name(view)));
        }
    };
    views::readers(rollup.id.oid(Part::Live)).into_iter().for_each(rename);
    for level in rollup.base().levels(None) {
        let own = level.definition.output_like(&rollup.definition, output);
        if level.definition.ancestors.last() == Some(&rollup.id)
            && own.is_some_and(|own| level.stored_name(own) == old)
        {
            rename(level.entry().view);
            follow_view(&level, level.entry().view);
        }
    }
}

fn rename_column(rollup: &Rollup, output: usize, name: &str) {
    let (old, new) = (text::quote(&rollup.stored_name(output)), text::quote(name));
    for part in [Part::Storage, Part::Live] {
        ddl(&format!(
            "ALTER {} {} RENAME COLUMN {old} TO {new}",
            part.keyword(),
            rollup.id.qualified(part)
        ));
    }
}
