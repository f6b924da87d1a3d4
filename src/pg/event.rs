//! The command that fired an event trigger.

use super::call::Call;
use super::node::{self, Tagged};
use super::table::with_named_row;
use super::{compat, list, text, utility};
use pgrx::pg_sys::{self, Node, NodeTag, Oid};

// SAFETY, for this file: an event has the command's parse tree, whose tag tells its type.

pub struct Ddl(pub(super) *mut Node);

impl Call {
    pub fn ddl(&self) -> Ddl {
        let event = self.context::<pg_sys::EventTriggerData>(NodeTag::T_EventTriggerData);
        Ddl(event.expect("only an event trigger calls this").parsetree)
    }
}

impl utility::Command {
    pub fn as_ddl(&self) -> Ddl {
        Ddl(self.as_ptr())
    }
}

/// Whether an event trigger is there, and fires whatever `session_replication_role` says.
pub fn fires(trigger: &str) -> bool {
    let (cache, state) =
        (pg_sys::SysCacheIdentifier::EVENTTRIGGERNAME, pg_sys::Anum_pg_event_trigger_evtenabled);
    let state = with_named_row(cache, trigger, state, pg_sys::CHAROID, |state| state.word() as u8);
    compat::are_event_triggers_on() && unsafe { pg_sys::IsUnderPostmaster } && state == Some(b'A')
}

impl Ddl {
    pub(super) fn node<T: Tagged>(&self) -> Option<&T> {
        unsafe { node::cast(self.0).map(|node| &*node) }
    }

    fn tag(&self) -> NodeTag {
        unsafe { (*self.0).type_ }
    }

    /// The first step of this kind in an ALTER TABLE, or in an ALTER TYPE of a composite.
    pub(super) fn steps(&self) -> Vec<&pg_sys::AlterTableCmd> {
        let alter = self.node::<pg_sys::AlterTableStmt>();
        let steps = alter.map(|alter| unsafe { list::items::<pg_sys::AlterTableCmd>(alter.cmds) });
        steps.into_iter().flatten().map(|step| &*step).collect()
    }

    fn step(&self, kind: pg_sys::AlterTableType::Type) -> Option<&pg_sys::AlterTableCmd> {
        self.steps().into_iter().find(|step| step.subtype == kind)
    }

    fn detach(&self) -> Option<&pg_sys::PartitionCmd> {
        Some(unsafe { &*self.step(pg_sys::AlterTableType::AT_DetachPartition)?.def.cast() })
    }

    pub fn adds_column(&self) -> bool {
        self.step(pg_sys::AlterTableType::AT_AddColumn).is_some()
    }

    /// Whether it is an ALTER TABLE that only adds or drops columns, without CASCADE.
    pub fn only_adds_or_drops_columns(&self) -> bool {
        let kinds = [pg_sys::AlterTableType::AT_AddColumn, pg_sys::AlterTableType::AT_DropColumn];
        let is_plain = |step: &&pg_sys::AlterTableCmd| {
            kinds.contains(&step.subtype) && step.behavior != pg_sys::DropBehavior::DROP_CASCADE
        };
        let steps = self.steps();
        !steps.is_empty() && steps.iter().all(is_plain)
    }

    pub fn drops_column(&self) -> bool {
        self.step(pg_sys::AlterTableType::AT_DropColumn).is_some()
    }

    /// Whether it can drop or detach anything.
    pub fn may_drop(&self) -> bool {
        [NodeTag::T_DropStmt, NodeTag::T_DropOwnedStmt, NodeTag::T_AlterTableStmt]
            .contains(&self.tag())
    }

    /// Whether PostgreSQL may report what depends on the objects that it names.
    pub fn may_report_dependents(&self) -> bool {
        self.may_drop() || self.tag() == NodeTag::T_DropRoleStmt
    }

    pub fn sets_expression(&self) -> bool {
        compat::SET_EXPRESSION.and_then(|kind| self.step(kind)).is_some()
    }

    /// The table of an ALTER TABLE that changes its owner, its replica identity or turns on row security.
    pub fn table_with_other_access(&self) -> Option<Oid> {
        use pg_sys::AlterTableType::{AT_ChangeOwner, AT_EnableRowSecurity, AT_ReplicaIdentity};
        [AT_ChangeOwner, AT_EnableRowSecurity, AT_ReplicaIdentity]
            .into_iter()
            .find_map(|it| self.step(it))
            .and_then(|_| self.altered_table())
    }

    pub(super) fn altered_table(&self) -> Option<Oid> {
        unsafe { utility::resolve(self.node::<pg_sys::AlterTableStmt>()?.relation) }
    }

    /// The partition of a DETACH PARTITION, if it is one of the table that is named.
    pub fn detached(&self) -> Option<Oid> {
        let (partition, parent) =
            (unsafe { utility::resolve(self.detach()?.name) }?, self.altered_table()?);
        (super::relation::ancestors(partition).first() == Some(&parent)).then_some(partition)
    }

    /// For the end of a command: the table that is no partition any more.
    pub fn former_partition(&self) -> Option<Oid> {
        let at_once = self.detach().and_then(|detach| unsafe { utility::resolve(detach.name) });
        at_once.or_else(|| Some(self.detached_at_last()?.0))
    }

    /// The partition and its parent, if the command ends a concurrent detach.
    pub fn detached_at_last(&self) -> Option<(Oid, Oid)> {
        let finalize = self.step(pg_sys::AlterTableType::AT_DetachPartitionFinalize);
        let finalize = finalize.map(|step| unsafe { &*step.def.cast::<pg_sys::PartitionCmd>() });
        let detach = self.detach().filter(|detach| detach.concurrent).or(finalize)?;
        unsafe { utility::resolve(detach.name) }.zip(self.altered_table())
    }

    /// The roles of a DROP OWNED.
    pub fn dropped_owners(&self) -> Vec<Oid> {
        let roles = self.node::<pg_sys::DropOwnedStmt>().map(|drop| drop.roles);
        let roles = unsafe { list::pointers::<pg_sys::RoleSpec>(roles.unwrap_or_default()) };
        roles.into_iter().map(|role| unsafe { pg_sys::get_rolespec_oid(role, false) }).collect()
    }

    /// By its name, or with the schema that it is in.
    pub fn drops_extension(&self, extension: &str, schema: Oid) -> bool {
        let drop = self.drop_of(pg_sys::ObjectType::OBJECT_EXTENSION);
        let drop = drop.filter(|drop| drop.behavior == pg_sys::DropBehavior::DROP_CASCADE);
        let names = drop.map(|drop| unsafe { list::items::<pg_sys::String>(drop.objects) });
        let is_it = |name: &mut pg_sys::String| {
            unsafe { text::read(name.sval) }.as_deref() == Some(extension)
        };
        names.into_iter().flatten().any(is_it) || self.dropped_schemas().contains(&schema)
    }

    /// The relations that its text names as its subject, as far as they exist.
    pub fn named_relations(&self) -> Vec<Oid> {
        macro_rules! field {
            ($kind:ident . $field:ident) => {
                vec![(*self.0.cast::<pg_sys::$kind>()).$field]
            };
        }
        let names = unsafe {
            match self.tag() {
                NodeTag::T_AlterTableStmt => field!(AlterTableStmt.relation),
                NodeTag::T_RenameStmt => field!(RenameStmt.relation),
                NodeTag::T_AlterObjectSchemaStmt => field!(AlterObjectSchemaStmt.relation),
                NodeTag::T_ViewStmt => field!(ViewStmt.view),
                NodeTag::T_RuleStmt => field!(RuleStmt.relation),
                NodeTag::T_CreateTrigStmt => field!(CreateTrigStmt.relation),
                NodeTag::T_CreatePolicyStmt => field!(CreatePolicyStmt.table),
                NodeTag::T_AlterPolicyStmt => field!(AlterPolicyStmt.table),
                NodeTag::T_RefreshMatViewStmt => field!(RefreshMatViewStmt.relation),
                NodeTag::T_CreateStmt | NodeTag::T_CreateForeignTableStmt => {
                    list::pointers((*self.0.cast::<pg_sys::CreateStmt>()).inhRelations)
                }
                _ => Vec::new(),
            }
        };
        names
            .into_iter()
            .filter(|name| !name.is_null())
            .filter_map(|name| unsafe { utility::resolve(name) })
            .collect()
    }

    /// Whether some query could give other rows afterwards, other than by partitions that come and go.
    pub fn may_change_results(&self) -> bool {
        use NodeTag::*;
        let harmless = [
            T_CreateStmt,
            T_IndexStmt,
            T_CreateTableAsStmt,
            T_RefreshMatViewStmt,
            T_CreateSeqStmt,
            T_AlterSeqStmt,
            T_CreateSchemaStmt,
            T_CreateTrigStmt,
            T_CreatePolicyStmt,
            T_AlterPolicyStmt,
            T_CreateStatsStmt,
            T_CommentStmt,
            T_GrantStmt,
            T_GrantRoleStmt,
            T_CreateRoleStmt,
            T_AlterRoleStmt,
            T_AlterRoleSetStmt,
            T_DropRoleStmt,
            T_CreatedbStmt,
            T_DropdbStmt,
            T_AlterDatabaseStmt,
            T_AlterDatabaseSetStmt,
            T_AlterSystemStmt,
            T_AlterEventTrigStmt,
            T_ClusterStmt,
        ];
        let drops = [pg_sys::ObjectType::OBJECT_TABLE, pg_sys::ObjectType::OBJECT_INDEX];
        !harmless.contains(&self.tag())
            && drops.into_iter().all(|kind| self.drop_of(kind).is_none())
            && self.detach().is_none()
            && self.attached().is_none()
    }

    /// The parent and the partition of an ATTACH PARTITION.
    pub fn attached(&self) -> Option<(Oid, Oid)> {
        let step = self.step(pg_sys::AlterTableType::AT_AttachPartition)?;
        unsafe {
            let parent = utility::resolve((*self.0.cast::<pg_sys::AlterTableStmt>()).relation);
            parent.zip(utility::resolve((*step.def.cast::<pg_sys::PartitionCmd>()).name))
        }
    }

    pub fn detaches_concurrently(&self) -> bool {
        self.detach().is_some_and(|detach| detach.concurrent)
    }

    /// Those that a DROP SCHEMA … CASCADE names.
    pub fn dropped_schemas(&self) -> Vec<Oid> {
        let drop = self
            .drop_of(pg_sys::ObjectType::OBJECT_SCHEMA)
            .filter(|drop| drop.behavior == pg_sys::DropBehavior::DROP_CASCADE);
        let names = drop
            .map(|drop| unsafe { list::items::<pg_sys::String>(drop.objects) })
            .unwrap_or_default();
        names
            .into_iter()
            .filter_map(|name| {
                super::relation::find_schema(&unsafe { super::text::read(name.sval) }?)
            })
            .collect()
    }

    fn drop_of(&self, kind: pg_sys::ObjectType::Type) -> Option<&pg_sys::DropStmt> {
        self.node::<pg_sys::DropStmt>().filter(|drop| drop.removeType == kind)
    }

    /// Those that a DROP TABLE names.
    pub fn dropped_tables(&self) -> Vec<Oid> {
        let drop = self.drop_of(pg_sys::ObjectType::OBJECT_TABLE);
        let paths = drop.map(|drop| unsafe { list::pointers(drop.objects) }).unwrap_or_default();
        paths.into_iter().filter_map(|path| unsafe { utility::resolve_path(path) }).collect()
    }

    /// Whether the functions or types that it names may give other results from now on.
    pub fn changes_meaning(&self) -> bool {
        match self.tag() {
            NodeTag::T_CreateFunctionStmt => unsafe {
                (*self.0.cast::<pg_sys::CreateFunctionStmt>()).replace
            },
            NodeTag::T_DefineStmt => unsafe { (*self.0.cast::<pg_sys::DefineStmt>()).replace },
            // A table's row type changes with it.
            NodeTag::T_AlterFunctionStmt | NodeTag::T_AlterTableStmt => true,
            NodeTag::T_AlterEnumStmt => unsafe {
                !(*self.0.cast::<pg_sys::AlterEnumStmt>()).oldVal.is_null()
            },
            NodeTag::T_RenameStmt => {
                use pg_sys::ObjectType::{OBJECT_ATTRIBUTE, OBJECT_COLUMN};
                [OBJECT_ATTRIBUTE, OBJECT_COLUMN]
                    .contains(&unsafe { (*self.0.cast::<pg_sys::RenameStmt>()).renameType })
            }
            _ => false,
        }
    }

    /// Whether it can give a type or a collation another name or schema.
    pub fn renames(&self) -> bool {
        [NodeTag::T_RenameStmt, NodeTag::T_AlterObjectSchemaStmt].contains(&self.tag())
    }

    pub fn comments(&self) -> bool {
        self.tag() == NodeTag::T_CommentStmt
    }

    pub fn grants(&self) -> bool {
        self.tag() == NodeTag::T_GrantStmt
    }

    pub fn renames_column(&self) -> bool {
        self.tag() == NodeTag::T_RenameStmt && self.changes_meaning()
    }

    pub fn changes_subscription(&self) -> bool {
        [NodeTag::T_CreateSubscriptionStmt, NodeTag::T_AlterSubscriptionStmt].contains(&self.tag())
    }

    /// CREATE OR REPLACE VIEW, or CREATE RULE.
    pub fn redefines_view(&self) -> bool {
        match self.tag() {
            NodeTag::T_ViewStmt => unsafe { (*self.0.cast::<pg_sys::ViewStmt>()).replace },
            tag => tag == NodeTag::T_RuleStmt,
        }
    }
}
