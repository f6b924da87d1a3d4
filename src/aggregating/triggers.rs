//! Taking the rows that are inserted into an aggregating table or a stream.

use super::Aggregating;
use crate::catalog::Part;
use crate::cluster::aggregating::Outbox;
use crate::define::ddl;
use crate::error::Error;
use crate::feed::{Feed, Intake};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, table};
use crate::worker;

sql_function!(strata_append_partial, append_partial);

const NAMES: [&str; 2] = ["strata_append", "strata_run_feeds"];

pub fn create(view: Oid) {
    let (name, [append, run_feeds]) = (relation::qualified_name(view), NAMES);
    ddl(&format!(
        "CREATE TRIGGER {append} INSTEAD OF INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION strata_internal.append_partial();
         CREATE TRIGGER {run_feeds} AFTER INSERT ON {name} EXECUTE FUNCTION strata_internal.run_feeds('all')"
    ));
    enable_always(view);
}

impl Aggregating {
    pub fn has_triggers(&self) -> bool {
        const HAS: &str = "SELECT true FROM pg_trigger WHERE (tgrelid, tgname) = ($1, $2::name)";
        sql(HAS).bind(self.view).bind(NAMES[0]).value() == Some(true)
    }
}

/// For an event trigger. Without one of them, rows would go past the table or its feeds.
pub(super) fn require_none_dropped() {
    const DROPPED: &str = "SELECT address_names[3], view FROM pg_event_trigger_dropped_objects()
        JOIN pg_namespace ON nspname = address_names[1] JOIN pg_class ON (relnamespace, relname) = (pg_namespace.oid, address_names[2])
        JOIN strata_internal.aggregating ON view = pg_class.oid WHERE object_type = 'trigger' AND address_names[3] = ANY ($1)";
    let dropped = sql(DROPPED).bind(Vec::from(NAMES.map(|name| Some(name.to_owned()))));
    if let Some((name, view)) = dropped.first(|row| (row.get::<String>(0), row.get(1))) {
        super::follow::refuse_drop(&name, &format!("\"{}\"", relation::name(view)));
    }
}

/// Whether the current role owns the view, and the trigger is one of those above.
pub fn is_ours(view: Oid, trigger: &str) -> bool {
    NAMES.contains(&trigger)
        && relation::kind(view) == Some(relation::Kind::View)
        && relation::owner(view).is_some_and(role::has_rights_of)
}

/// Otherwise rows would vanish under `session_replication_role = replica`. PostgreSQL has no command
/// for it on a view, though pg_dump writes one.
pub fn enable_always(view: Oid) {
    const ENABLE: &str =
        "UPDATE pg_trigger SET tgenabled = 'A' WHERE tgrelid = $1 AND tgname = ANY ($2::name[])";
    sql(ENABLE).bind(view).bind(Vec::from(NAMES.map(|name| Some(name.to_owned())))).run();
    relation::invalidate(view);
}

struct Destination {
    /// `None` for a stream.
    partial_rows: Option<Oid>,
    is_required: Vec<bool>,
    feeds: Vec<Intake>,
    outbox: Option<Outbox>,
}

fn append_partial(call: &Call) -> Opaque {
    let (view, row, result) =
        call.row_for_view().unwrap_or_else(|| Error::InternalsAltered.raise());
    let Destination { partial_rows, is_required, feeds, outbox } = call.cached(|| {
        let table = crate::restore::or_adopted_for_writer(|| Aggregating::of_view(view))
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
    let fields: Vec<Option<Value>> =
        (0..is_required.len()).map(|column| row.value(column)).collect();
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
        worker::stir(1);
    } else if let &Some(partial_rows) = partial_rows {
        table::append(partial_rows, [fields]);
        worker::stir(1);
    }
    result
}
