//! The triggers that take the rows inserted into an aggregating table or a stream.

use super::Aggregating;
use crate::own_ddl::ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role};

pub const NAMES: [&str; 2] = ["strata_append", "strata_run_feeds"];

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

/// Whether the current role owns the view, and the trigger is one of `NAMES`.
pub fn is_ours(view: Oid, trigger: &str) -> bool {
    NAMES.contains(&trigger)
        && relation::kind(view) == Some(relation::Kind::View)
        && role::owns(view)
}

/// Makes the triggers fire under `session_replication_role = replica`, where rows would otherwise vanish. It updates
/// `pg_trigger` because ENABLE ALWAYS TRIGGER fails on a view, though pg_dump writes that command.
pub fn enable_always(view: Oid) {
    const ENABLE: &str =
        "UPDATE pg_trigger SET tgenabled = 'A' WHERE tgrelid = $1 AND tgname = ANY ($2::name[])";
    sql(ENABLE).bind(view).bind(Vec::from(NAMES.map(|name| Some(name.to_owned())))).run();
    relation::invalidate(view);
}
