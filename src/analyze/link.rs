//! Works out how a lookup table's columns identify the source rows and groups that a changed row can affect.

use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Condition, FromItem, Target};
use crate::pg::routine::{self, Comparison};
use crate::pg::{Oid, generated, types};
use pgrx::pg_sys;
use std::collections::BTreeSet;

/// A lookup column whose values survive a round trip through text, whatever the session's settings.
#[derive(Clone, Copy)]
pub struct Column {
    pub number: i16,
    pub type_oid: Oid,
}

/// An equijoin: a lookup row joins only the source rows that have its `own` value in `source_column`.
pub struct Join {
    pub own: Column,
    pub source_column: i16,
}

/// A lookup row affects only the groups that have its `own` value as the key `output`.
pub struct GroupKeyColumn {
    pub own: Column,
    pub output: usize,
    /// Whether source rows with no match, in an outer join, go to the group whose key is NULL.
    pub has_orphans: bool,
}

#[derive(Default)]
pub struct Link {
    pub join: Option<Join>,
    pub group_key: Option<GroupKeyColumn>,
    /// The lookup columns in join conditions, which decide whether a source row has a match.
    pub matched_columns: BTreeSet<i16>,
}

impl Link {
    pub fn of(
        lookup: &FromItem,
        source: usize,
        targets: &[Target],
        conditions: &[Condition],
    ) -> Self {
        let own = |expr: Expr| {
            use pg_sys::{
                BOOLOID, INT2OID, INT4OID, INT8OID, NUMERICOID, TEXTOID, UUIDOID, VARCHAROID,
            };
            let (table, number) = expr.column()?;
            let type_oid = expr.nodes().last()?.type_oid();
            let is_plain =
                [BOOLOID, INT2OID, INT4OID, INT8OID, NUMERICOID, TEXTOID, UUIDOID, VARCHAROID]
                    .contains(&type_oid);
            let is_stored =
                || lookup.relation.is_some_and(|table| !generated::is_virtual(table, number));
            (table == lookup.index && is_plain && is_stored())
                .then_some(Column { number, type_oid })
        };
        let equality = |condition: Expr| {
            let NodeKind::OpExpr { operator, arguments } = condition.node_kind() else {
                return None;
            };
            let is_equality = routine::is_builtin(operator)
                && Comparison::of(operator) == Some(Comparison::Equal)
                && types::compares_bytes(condition.input_collation());
            let [left, right] = arguments.try_into().ok().filter(|_| is_equality)?;
            [(left, right), (right, left)].into_iter().find_map(|(mine, other): (Expr, Expr)| {
                let (_, source_column) = other.column().filter(|&(table, _)| table == source)?;
                Some(Join { own: own(mine)?, source_column })
            })
        };
        let binding = conditions.iter().filter(|condition| condition.binds.contains(&lookup.index));
        let join = binding.flat_map(|condition| condition.expr.conjuncts()).find_map(equality);

        let keys = || targets.iter().enumerate().filter(|(_, target)| target.is_key);
        let on_source = join.as_ref().and_then(|join| {
            let (output, _) =
                keys().find(|(_, key)| key.expr.column() == Some((source, join.source_column)))?;
            Some(GroupKeyColumn { own: join.own, output, has_orphans: false })
        });
        let on_lookup = keys().filter_map(|(output, key)| {
            Some(GroupKeyColumn { own: own(key.expr)?, output, has_orphans: lookup.is_nullable })
        });
        // Prefer the most selective key: the joined column first, and a boolean last.
        let joined = join.as_ref().map(|join| join.own.number);
        let vagueness = |group_key: &GroupKeyColumn| {
            (Some(group_key.own.number) != joined, group_key.own.type_oid == pg_sys::BOOLOID)
        };
        let matched = conditions
            .iter()
            .filter(|condition| condition.is_join)
            .flat_map(|on| on.expr.columns());
        Self {
            group_key: on_source.or_else(|| on_lookup.min_by_key(vagueness)),
            join,
            matched_columns: matched
                .filter(|&(table, _)| table == lookup.index)
                .map(|(_, column)| column)
                .collect(),
        }
    }

    /// The columns that the trigger records: the joined column, and the group key.
    pub fn columns(&self) -> [Option<Column>; 2] {
        [
            self.join.as_ref().map(|join| join.own),
            self.group_key.as_ref().map(|group_key| group_key.own),
        ]
    }
}
