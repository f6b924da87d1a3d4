//! The statements that `pg_dump` writes to remove or create an object, or to fill a table, and its own locks.

use super::utility::{Command, resolve, resolve_path};
use super::{SCHEMA, list, text};
use pgrx::pg_sys::{self, NodeTag, ObjectType, Oid};

// SAFETY, for this file: as for `Command`.

pub enum Replayed {
    /// Of a relation, or of its constraint or default.
    Removal(Oid),
    TriggerRemoval(String),
    Load(Oid),
    /// Of a relation that is there already.
    Creation(Oid),
}

const RELATIONS: [ObjectType::Type; 6] = [
    ObjectType::OBJECT_TABLE,
    ObjectType::OBJECT_VIEW,
    ObjectType::OBJECT_MATVIEW,
    ObjectType::OBJECT_FOREIGN_TABLE,
    ObjectType::OBJECT_SEQUENCE,
    ObjectType::OBJECT_INDEX,
];

impl Command {
    /// The one object that a DROP names, and the parts of its name.
    fn dropped(&self) -> Option<(&pg_sys::DropStmt, *mut pg_sys::List, Vec<String>)> {
        let drop = (self.tag() == NodeTag::T_DropStmt).then(|| self.node::<pg_sys::DropStmt>())?;
        let has_path =
            RELATIONS.contains(&drop.removeType) || drop.removeType == ObjectType::OBJECT_TRIGGER;
        let &[path] = &unsafe { list::pointers::<pg_sys::List>(drop.objects) }[..] else {
            return None;
        };
        let parts = has_path.then(|| unsafe { list::items::<pg_sys::String>(path) })?;
        Some((
            drop,
            path,
            parts.into_iter().filter_map(|part| unsafe { text::read(part.sval) }).collect(),
        ))
    }

    fn removing_step(&self) -> Option<&pg_sys::AlterTableStmt> {
        let alter = (self.tag() == NodeTag::T_AlterTableStmt)
            .then(|| self.node::<pg_sys::AlterTableStmt>())?;
        let [step] = &unsafe { list::items::<pg_sys::AlterTableCmd>(alter.cmds) }[..] else {
            return None;
        };
        let removes = match step.subtype {
            pg_sys::AlterTableType::AT_ColumnDefault => step.def.is_null(),
            other => other == pg_sys::AlterTableType::AT_DropConstraint,
        };
        removes.then_some(alter)
    }

    fn created(&self) -> Option<*mut pg_sys::RangeVar> {
        match self.tag() {
            NodeTag::T_CreateStmt => Some(self.node::<pg_sys::CreateStmt>().relation),
            NodeTag::T_CreateForeignTableStmt => {
                Some(self.node::<pg_sys::CreateForeignTableStmt>().base.relation)
            }
            NodeTag::T_CreateSeqStmt => Some(self.node::<pg_sys::CreateSeqStmt>().sequence),
            NodeTag::T_CreateTableAsStmt => {
                Some(unsafe { (*self.node::<pg_sys::CreateTableAsStmt>().into).rel })
            }
            NodeTag::T_ViewStmt => Some(self.node::<pg_sys::ViewStmt>())
                .filter(|view| !view.replace)
                .map(|view| view.view),
            _ => None,
        }
    }

    /// Whether it creates a relation.
    pub fn creates(&self) -> bool {
        self.created().is_some()
    }

    /// The tables of a LOCK without NOWAIT.
    pub fn awaited_locks(&self) -> Vec<Oid> {
        if self.tag() != NodeTag::T_LockStmt || self.node::<pg_sys::LockStmt>().nowait {
            return Vec::new();
        }
        let names = unsafe { list::pointers(self.node::<pg_sys::LockStmt>().relations) };
        names.into_iter().filter_map(|name| unsafe { resolve(name) }).collect()
    }

    pub fn mentions(&self, words: &str) -> bool {
        unsafe { text::read(self.source) }.is_some_and(|source| source.contains(words))
    }

    pub fn replayed(&self) -> Option<Replayed> {
        if self.tag() == NodeTag::T_CopyStmt {
            let copy = self.node::<pg_sys::CopyStmt>();
            return (copy.is_from && !copy.relation.is_null())
                .then(|| unsafe { resolve(copy.relation) })?
                .map(Replayed::Load);
        }
        if let Some(name) = self.created() {
            return unsafe { resolve(name) }.map(Replayed::Creation);
        }
        if let Some(alter) = self.removing_step() {
            return unsafe { resolve(alter.relation) }.map(Replayed::Removal);
        }
        let (drop, path, mut parts) = self.dropped()?;
        Some(match drop.removeType {
            ObjectType::OBJECT_TRIGGER => Replayed::TriggerRemoval(parts.pop()?),
            _ => Replayed::Removal(unsafe { resolve_path(path) }?),
        })
    }

    /// Adds IF EXISTS to the removal of what a rollup's view may have taken with it.
    pub fn tolerate_missing_internals(&mut self) {
        if let Some(alter) = self.removing_step() {
            let schema = unsafe { text::read((*alter.relation).schemaname) };
            self.node_mut::<pg_sys::AlterTableStmt>().missing_ok |=
                schema.as_deref() == Some(SCHEMA);
        } else if let Some((drop, _, parts)) = self.dropped() {
            let is_our_trigger = drop.removeType == ObjectType::OBJECT_TRIGGER
                && parts.last().is_some_and(|name| name.starts_with("strata_"));
            self.node_mut::<pg_sys::DropStmt>().missing_ok |=
                is_our_trigger || parts.first().is_some_and(|schema| schema == SCHEMA);
        }
    }
}
