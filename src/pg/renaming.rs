//! What a command tells that the catalogs no longer do once it has run.

use super::event::Ddl;
use super::{list, text};
use pgrx::pg_sys::{self, NodeTag, ObjectType};

// SAFETY, for this file: a command is a live parse tree, whose tags tell the types of its nodes.

impl Ddl {
    fn renaming(&self) -> Option<&pg_sys::RenameStmt> {
        unsafe { ((*self.0).type_ == NodeTag::T_RenameStmt).then(|| &*self.0.cast()) }
    }

    /// The name that ALTER SCHEMA … RENAME has given.
    pub fn new_schema_name(&self) -> Option<String> {
        let rename = self.renaming().filter(|it| it.renameType == ObjectType::OBJECT_SCHEMA)?;
        unsafe { text::read(rename.newname) }
    }

    /// Whether it changes the name, the labels or the fields of a type that is no table's, or the name of a collation.
    pub fn may_alter_type(&self) -> bool {
        use ObjectType::*;
        let kind = unsafe {
            match (*self.0).type_ {
                NodeTag::T_AlterEnumStmt => return self.changes_meaning(),
                NodeTag::T_RenameStmt => (*self.0.cast::<pg_sys::RenameStmt>()).renameType,
                NodeTag::T_AlterTableStmt => (*self.0.cast::<pg_sys::AlterTableStmt>()).objtype,
                NodeTag::T_AlterObjectSchemaStmt => {
                    (*self.0.cast::<pg_sys::AlterObjectSchemaStmt>()).objectType
                }
                _ => return false,
            }
        };
        [OBJECT_TYPE, OBJECT_DOMAIN, OBJECT_ATTRIBUTE, OBJECT_COLLATION, OBJECT_SCHEMA]
            .contains(&kind)
    }

    /// The name that ALTER … RENAME has taken from a schema, a relation, a function, a type or the like.
    pub fn former_name(&self) -> Option<String> {
        unsafe {
            let rename = self.renaming()?;
            if !rename.subname.is_null() {
                let is_schema = rename.renameType == ObjectType::OBJECT_SCHEMA;
                return text::read(rename.subname).filter(|_| is_schema);
            }
            if let Some(relation) = rename.relation.as_ref() {
                return text::read(relation.relname);
            }
            let parts = match rename.object.as_ref()?.type_ {
                NodeTag::T_List => rename.object.cast(),
                NodeTag::T_ObjectWithArgs => {
                    (*rename.object.cast::<pg_sys::ObjectWithArgs>()).objname
                }
                _ => return None,
            };
            text::read(list::items::<pg_sys::String>(parts).last()?.sval)
        }
    }
}
