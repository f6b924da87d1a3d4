//! Type modifiers, such as the `(12, 2)` of `numeric(12, 2)`.

use super::executor::Rows;
use super::expr::Expr;
use super::{list, text};
use pgrx::pg_sys::{self, NodeTag, Oid};

// SAFETY, for this file: catalog look-ups take any OID, and raise an error for an unknown one.

/// A type with its modifier, which is -1 if there is none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Declared {
    pub type_oid: Oid,
    pub modifier: i32,
}

impl Declared {
    pub fn plain(type_oid: Oid) -> Self {
        Self { type_oid, modifier: -1 }
    }

    pub fn of_column(relation: Oid, column: i16) -> Self {
        let (mut type_oid, mut modifier, mut collation) = (Oid::INVALID, -1, Oid::INVALID);
        unsafe {
            pg_sys::get_atttypetypmodcoll(
                relation,
                column,
                &mut type_oid,
                &mut modifier,
                &mut collation,
            )
        };
        Self { type_oid, modifier }
    }

    pub fn of(expr: Expr) -> Self {
        // SAFETY: the expression is live.
        Self { type_oid: expr.type_oid(), modifier: unsafe { pg_sys::exprTypmod(expr.as_ptr()) } }
    }

    /// What a domain is declared over, or else itself.
    pub fn base(mut self) -> Self {
        self.type_oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.type_oid, &mut self.modifier) };
        self
    }

    pub fn has_modifier(self) -> bool {
        self.modifier >= 0
    }

    /// The precision and the scale of a `numeric` that has them, as numeric.c packs them.
    pub fn precision_and_scale(self) -> Option<(i32, i32)> {
        let packed = self.modifier - pg_sys::VARHDRSZ as i32;
        (self.type_oid == pg_sys::NUMERICOID && packed >= 0)
            .then_some((packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024))
    }

    /// Whether each value of this type is the same value in `wider`, as a rollup compares and counts them.
    pub fn widens_to(self, wider: Self) -> bool {
        use pg_sys::{
            BPCHAROID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, NUMERICOID, TEXTOID,
            VARCHAROID,
        };
        let (old, new) = (self.base(), wider.base());
        match (old.type_oid, new.type_oid) {
            _ if old == new => true,
            (INT2OID, INT4OID | INT8OID | FLOAT8OID)
            | (INT4OID, INT8OID | FLOAT8OID)
            | (FLOAT4OID, FLOAT8OID) => true,
            (INT2OID | INT4OID | INT8OID, NUMERICOID) => {
                new.precision_and_scale().is_none_or(|(_, scale)| scale >= 0)
            }
            (NUMERICOID, NUMERICOID) => new.precision_and_scale().is_none_or(|(digits, scale)| {
                old.precision_and_scale().is_some_and(|(had, had_scale)| {
                    scale >= had_scale && digits - scale >= had - had_scale
                })
            }),
            (TEXTOID | VARCHAROID | BPCHAROID, TEXTOID | VARCHAROID) => {
                !new.has_modifier() || (0..=new.modifier).contains(&old.modifier)
            }
            (one, other) => one == other && !new.has_modifier() && one != BPCHAROID,
        }
    }

    /// As SQL text.
    pub fn spelling(self) -> String {
        let spell = || unsafe {
            text::read(pg_sys::format_type_with_typemod(self.type_oid, self.modifier))
        };
        super::role::with_fixed_path(spell).unwrap_or_default()
    }
}

impl Expr {
    /// What it casts, if it is a cast by a function or one that changes only the type.
    pub fn cast_input(self) -> Option<Self> {
        let node: *mut pg_sys::Node = self.as_ptr();
        // SAFETY: the expression is live, and its tag tells its type.
        let is_cast = unsafe {
            match (*node).type_ {
                NodeTag::T_FuncExpr => [
                    pg_sys::CoercionForm::COERCE_EXPLICIT_CAST,
                    pg_sys::CoercionForm::COERCE_IMPLICIT_CAST,
                ]
                .contains(&(*node.cast::<pg_sys::FuncExpr>()).funcformat),
                tag => tag == NodeTag::T_RelabelType,
            }
        };
        is_cast.then(|| self.children().first().copied())?
    }

    /// The expressions of which a CASE, a COALESCE, a GREATEST or a LEAST gives one.
    pub fn branches(self) -> Vec<Self> {
        let node: *mut pg_sys::Node = self.as_ptr();
        // SAFETY: the expression is live, and its tag tells its type.
        unsafe {
            match (*node).type_ {
                NodeTag::T_CaseExpr => {
                    let case = &*node.cast::<pg_sys::CaseExpr>();
                    let arms = list::items::<pg_sys::CaseWhen>(case.args).into_iter();
                    arms.map(|arm| arm.result).chain([case.defresult]).map(Self::of).collect()
                }
                NodeTag::T_MinMaxExpr => {
                    let parts = (*node.cast::<pg_sys::MinMaxExpr>()).args;
                    list::pointers::<pg_sys::Node>(parts).into_iter().map(Self::of).collect()
                }
                _ => self.coalesced(),
            }
        }
    }
}

impl Rows {
    /// Gives a column another type, while there are no rows. Nothing applies the modifier to the
    /// values, and a statement that reads them takes it to hold already. Columns count from zero.
    pub fn redeclare(&self, column: usize, declared: Declared) {
        // SAFETY: the descriptor is the rows' own and has the column, and no row has the old type.
        unsafe {
            let descriptor = (*self.named("input")).md.tupdesc;
            assert!(self.is_empty() && column < (*descriptor).natts as usize);
            let number = column as i16 + 1;
            let name = pg_sys::SPI_fname(descriptor, number.into());
            pg_sys::TupleDescInitEntry(
                descriptor,
                number,
                name,
                declared.type_oid,
                declared.modifier,
                0,
            );
        }
    }
}
