//! The command that fired an event trigger.

use super::call::Call;
use super::{list, utility};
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
        Ddl(self.node::<Node>())
    }
}

impl Ddl {
    fn tag(&self) -> NodeTag {
        unsafe { (*self.0).type_ }
    }

    /// The first step of this kind in an ALTER TABLE, or in an ALTER TYPE of a composite.
    fn step(&self, kind: pg_sys::AlterTableType::Type) -> Option<&pg_sys::AlterTableCmd> {
        let steps = (self.tag() == NodeTag::T_AlterTableStmt).then(|| unsafe {
            list::items::<pg_sys::AlterTableCmd>((*self.0.cast::<pg_sys::AlterTableStmt>()).cmds)
        })?;
        steps.into_iter().find(|step| step.subtype == kind).map(|step| &*step)
    }

    fn detach(&self) -> Option<&pg_sys::PartitionCmd> {
        Some(unsafe { &*self.step(pg_sys::AlterTableType::AT_DetachPartition)?.def.cast() })
    }

    pub fn adds_column(&self) -> bool {
        self.step(pg_sys::AlterTableType::AT_AddColumn).is_some()
    }

    /// The partition of a DETACH PARTITION.
    pub fn detached(&self) -> Option<Oid> {
        unsafe { utility::resolve(self.detach()?.name) }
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
        let drop = (self.tag() == NodeTag::T_DropStmt)
            .then(|| unsafe { &*self.0.cast::<pg_sys::DropStmt>() });
        drop.filter(|drop| drop.removeType == kind)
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
