//! The objects that an event trigger is told of, read without SQL.

use super::datum::Row;
use pgrx::pg_sys::{self, Oid};

/// A row of `pg_event_trigger_ddl_commands()` or of `pg_event_trigger_dropped_objects()`.
pub struct Object {
    /// The relation, if the object is one or a column of one.
    pub relation: Option<Oid>,
    /// As PostgreSQL words it: "table", "table column", "trigger" and so on.
    pub kind: String,
    pub schema: String,
    /// Only a dropped object has one, and then not a trigger or a constraint.
    pub name: String,
    /// The name with its schema, or a trigger's with its table.
    pub identity: String,
    /// False for what is only a part of another dropped object.
    pub is_dropped_for_itself: bool,
}

/// The columns from `kind` on are the kind, the schema, perhaps the name, and the identity.
fn read(row: &Row, kind: usize, is_dropped: bool) -> Object {
    let text = |column| row.optional::<String>(column).unwrap_or_default();
    let is_relation = row.optional(0) == Some(pg_sys::RelationRelationId);
    Object {
        relation: is_relation.then(|| row.get(1)),
        kind: text(kind),
        schema: text(kind + 1),
        name: if is_dropped { text(kind + 2) } else { String::new() },
        identity: text(kind + 2 + usize::from(is_dropped)),
        is_dropped_for_itself: is_dropped && (row.get(3) || row.get(4)),
    }
}

/// For `ddl_command_end`.
pub fn changed() -> Vec<Object> {
    rows_of(pg_sys::F_PG_EVENT_TRIGGER_DDL_COMMANDS.into(), |row| read(row, 4, false))
}

/// For `sql_drop`.
pub fn dropped() -> Vec<Object> {
    rows_of(pg_sys::F_PG_EVENT_TRIGGER_DROPPED_OBJECTS.into(), |row| read(row, 6, true))
}

/// For `table_rewrite`.
pub fn rewritten() -> Oid {
    let function = pg_sys::F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID;
    // SAFETY: it takes no arguments, and returns an OID.
    Oid::from(unsafe { pg_sys::OidFunctionCall0Coll(function, Oid::INVALID) }.value() as u32)
}

/// Calls a built-in function that takes no arguments and returns its rows in a tuplestore.
fn rows_of(function: Oid, read: fn(&Row) -> Object) -> Vec<Object> {
    let mut found = Vec::new();
    // SAFETY: the call has what `InitMaterializedSRF` asks for, and each row is read before the next is fetched.
    unsafe {
        let mut info = pg_sys::FmgrInfo::default();
        pg_sys::fmgr_info(function, &mut info);
        let mut set = pg_sys::ReturnSetInfo {
            type_: pg_sys::NodeTag::T_ReturnSetInfo,
            econtext: pg_sys::CreateStandaloneExprContext(),
            allowedModes: pg_sys::SetFunctionReturnMode::SFRM_Materialize as i32,
            ..Default::default()
        };
        let mut call = pg_sys::FunctionCallInfoBaseData {
            flinfo: &raw mut info,
            resultinfo: (&raw mut set).cast(),
            ..Default::default()
        };
        let address = info.fn_addr.expect("a built-in function has an address");
        pg_sys::ffi::pg_guard_ffi_boundary(|| address(&raw mut call));
        let slot =
            pg_sys::MakeSingleTupleTableSlot(set.setDesc, &raw const pg_sys::TTSOpsMinimalTuple);
        while pg_sys::tuplestore_gettupleslot(set.setResult, true, false, slot) {
            let tuple = pg_sys::ExecFetchSlotHeapTuple(slot, false, std::ptr::null_mut());
            found.push(read(&Row { tuple, descriptor: set.setDesc }));
        }
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::tuplestore_end(set.setResult);
        pg_sys::FreeExprContext(set.econtext, true);
    }
    found
}
