//! The commands that change the type of a column, or what the values of a type look like.

use super::event::Ddl;
use super::modifier::Declared;
use super::parse::RawTargets;
use super::{list, memory, text};
use pgrx::pg_sys::AlterTableType::{AT_AddColumn, AT_AlterColumnType, AT_DropColumn};
use pgrx::pg_sys::{self, Node, NodeTag, Oid};

// SAFETY, for this file: a command is a live parse tree, whose tags tell the types of its nodes.

/// An ALTER COLUMN … TYPE.
pub struct Retyping {
    pub column: String,
    pub declared: Declared,
    /// It has no COLLATE, and a USING that at most casts the column to the new type.
    pub is_plain: bool,
}

unsafe fn declared(name: *mut pg_sys::TypeName) -> Declared {
    let mut found = Declared::plain(Oid::INVALID);
    let (type_oid, modifier) = (&mut found.type_oid, &mut found.modifier);
    unsafe { pg_sys::typenameTypeIdAndMod(std::ptr::null_mut(), name, type_oid, modifier) };
    found
}

unsafe fn only_casts(using: *mut Node, column: &str, kind: Declared) -> bool {
    unsafe {
        match using.as_ref().map(|node| node.type_) {
            None => true,
            Some(NodeTag::T_TypeCast) => {
                let cast = &*using.cast::<pg_sys::TypeCast>();
                declared(cast.typeName) == kind && only_casts(cast.arg, column, kind)
            }
            Some(NodeTag::T_ColumnRef) => {
                let parts = list::pointers::<Node>((*using.cast::<pg_sys::ColumnRef>()).fields);
                matches!(parts[..], [part] if (*part).type_ == NodeTag::T_String
                    && text::read((*part.cast::<pg_sys::String>()).sval).as_deref() == Some(column))
            }
            Some(_) => false,
        }
    }
}

impl Ddl {
    /// The relation of an ALTER TABLE that does nothing but change the types of columns.
    pub fn retyped_relation(&self) -> Option<Oid> {
        let only_retypes = self.steps().iter().all(|step| step.subtype == AT_AlterColumnType);
        only_retypes.then(|| self.altered_table())?
    }

    /// The relation of an ALTER TABLE that changes the type of a column, whatever else it does.
    pub fn relation_with_other_types(&self) -> Option<Oid> {
        self.steps()
            .iter()
            .any(|step| step.subtype == AT_AlterColumnType)
            .then(|| self.altered_table())?
    }

    /// The columns of an ALTER that only adds generated ones: each name, its expression cast to its type, and whether it may exist.
    pub fn generated_columns(&self) -> Option<Vec<(String, RawTargets, bool)>> {
        let read = |step: &pg_sys::AlterTableCmd| unsafe {
            let new =
                (step.subtype == AT_AddColumn).then(|| &*step.def.cast::<pg_sys::ColumnDef>())?;
            let [only] = &list::items::<pg_sys::Constraint>(new.constraints)[..] else {
                return None;
            };
            (only.contype == pg_sys::ConstrType::CONSTR_GENERATED && new.collClause.is_null())
                .then_some(())?;
            let cast = memory::boxed(pg_sys::TypeCast {
                type_: NodeTag::T_TypeCast,
                arg: only.raw_expr,
                typeName: new.typeName,
                location: -1,
            });
            let target = memory::boxed(pg_sys::ResTarget {
                type_: NodeTag::T_ResTarget,
                val: cast.cast(),
                location: -1,
                ..Default::default()
            });
            Some((text::read(new.colname)?, RawTargets(list::of([target])), step.missing_ok))
        };
        self.steps().into_iter().map(read).collect()
    }

    /// The relation of an ALTER TABLE that adds or drops a column.
    pub fn relation_with_other_columns(&self) -> Option<Oid> {
        let kinds = [AT_AddColumn, AT_DropColumn];
        self.steps()
            .iter()
            .any(|step| kinds.contains(&step.subtype))
            .then(|| self.altered_table())?
    }

    pub fn retypings(&self) -> Vec<Retyping> {
        let read = |step: &pg_sys::AlterTableCmd| unsafe {
            let new = &*step.def.cast::<pg_sys::ColumnDef>();
            let (column, declared) =
                (text::read(step.name).unwrap_or_default(), declared(new.typeName));
            let is_plain =
                new.collClause.is_null() && only_casts(new.raw_default, &column, declared);
            Retyping { column, declared, is_plain }
        };
        self.steps().into_iter().filter(|it| it.subtype == AT_AlterColumnType).map(read).collect()
    }

    /// Whether it changes the binary form of the values of a row type or an enum.
    pub fn changes_binary_form(&self) -> bool {
        let kinds = [AT_AddColumn, AT_DropColumn, AT_AlterColumnType];
        let of_enum = self.node::<pg_sys::AlterEnumStmt>();
        self.steps().iter().any(|step| kinds.contains(&step.subtype))
            || of_enum.is_some_and(|change| !change.oldVal.is_null())
    }
}
