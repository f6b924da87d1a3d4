//! Having a query read one foreign table in place of some of its tables.

use super::expr::Expr;
use super::query::Query;
use super::{compat, list, memory, relation, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, RTEKind};
use std::ptr::null_mut;

// SAFETY, for this file: the query is a live tree of our own, whose lists hold the node types that parsenodes.h states.

fn reference(index: usize) -> *mut Node {
    memory::boxed(pg_sys::RangeTblRef { type_: NodeTag::T_RangeTblRef, rtindex: index as i32 })
        .cast()
}

fn joined(
    items: impl IntoIterator<Item = *mut Node>,
    conditions: &[Expr],
) -> *mut pg_sys::FromExpr {
    unsafe {
        pg_sys::makeFromExpr(
            list::of(items),
            Expr::all(conditions).map_or(null_mut(), Expr::as_ptr),
        )
    }
}

impl Query {
    /// Replaces each output, and HAVING, with what `change` gives for it.
    pub fn change_outputs(self, mut change: impl FnMut(Expr) -> Expr) {
        self.rewrite_outputs(|whole| Some(change(whole)));
    }

    /// The same for the keys, where the query has them apart from its outputs, as it does from PostgreSQL 18 on.
    pub fn change_keys(self, mut change: impl FnMut(Expr) -> Expr) {
        for entry in unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) } {
            let keys = unsafe { Expr::all_of(compat::group_expressions(entry)) };
            compat::set_group_expressions(
                entry,
                Expr::list(&Vec::from_iter(keys.into_iter().map(&mut change))),
            );
        }
    }

    /// The same for each part that AND joins in WHERE, in an ON, and in the policies of `table`. `None` removes it.
    /// `change` is also given the position of the clause among the `conditions`.
    pub fn change_conditions(
        self,
        table: usize,
        mut change: impl FnMut(Expr, Option<usize>) -> Option<Expr>,
    ) {
        let mut changed = |whole: Expr, at| {
            Expr::all(&Vec::from_iter(
                whole.conjuncts().into_iter().filter_map(|it| change(it, at)),
            ))
        };
        for (at, condition) in self.conditions().into_iter().enumerate() {
            unsafe {
                *condition.place =
                    changed(condition.expr, Some(at)).map_or(null_mut(), Expr::as_ptr)
            };
        }
        let policies = Vec::from_iter(
            self.security_conditions(table).into_iter().filter_map(|it| changed(it, None)),
        );
        unsafe { (*self.range_pointer(table)).securityQuals = Expr::list(&policies) };
    }

    /// The same for what its LATERAL items are computed from: subqueries, calls and lists.
    pub fn change_lateral_items(self, mut change: impl FnMut(Expr) -> Expr) {
        for entry in unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) }
            .into_iter()
            .filter(|it| it.lateral)
        {
            let places: [*mut *mut Node; 5] = [
                (&raw mut entry.subquery).cast(),
                (&raw mut entry.functions).cast(),
                (&raw mut entry.values_lists).cast(),
                (&raw mut entry.tablefunc).cast(),
                (&raw mut entry.tablesample).cast(),
            ];
            for place in places {
                unsafe {
                    *place = Expr::new(*place).map(&mut change).map_or(null_mut(), Expr::as_ptr)
                };
            }
        }
    }

    /// Takes tables out of FROM. They stay in the range table, where they are still locked and their rights checked.
    ///
    /// Each outer join must null one table, and have no condition below it on that side. Those of `removed` go with them.
    pub fn remove_items(self, removed: &[usize]) {
        let (outer, inner): (Vec<_>, Vec<_>) =
            self.conditions().into_iter().partition(|it| !it.nullable.is_empty());
        let kept = self
            .from()
            .into_iter()
            .filter(|item| !item.is_nullable && !removed.contains(&item.index));
        let mut tree: *mut Node = joined(kept.map(|item| reference(item.index)), &[]).cast();
        for condition in outer {
            let (join, table) =
                (unsafe { &mut *condition.node.cast::<pg_sys::JoinExpr>() }, condition.nullable[0]);
            let is_removed = removed.contains(&table);
            // The planner expects to find each outer join of the range table.
            join.jointype =
                if is_removed { pg_sys::JoinType::JOIN_INNER } else { pg_sys::JoinType::JOIN_LEFT };
            unsafe { (*self.range_pointer(join.rtindex as usize)).jointype = join.jointype };
            if !is_removed {
                (join.larg, join.rarg) = (tree, reference(table));
                tree = condition.node;
            }
        }
        unsafe {
            (*self.0).jointree = joined([tree], &Vec::from_iter(inner.iter().map(|it| it.expr)))
        };
    }

    /// Reads a foreign table, with no rights on it, under the index and the policies of a table or a view. That moves
    /// to the end of the range table, where it is still locked and its rights checked. `condition` is the scan's own.
    pub fn read_instead(self, index: usize, table: Oid, alias: &str, condition: Expr) {
        if self.subquery_at(index).is_some() {
            self.absorb_range_table(index);
        }
        let name = |number: usize| unsafe {
            pg_sys::makeString(text::c_string(&relation::column_name(table, number as i16)))
        };
        let (place, old) = (self.range_pointer(index), self.range_entry(index));
        unsafe {
            *place = pg_sys::RangeTblEntry {
                type_: NodeTag::T_RangeTblEntry,
                rtekind: RTEKind::RTE_RELATION,
                relid: table,
                relkind: pg_sys::RELKIND_FOREIGN_TABLE as _,
                rellockmode: pg_sys::AccessShareLock as i32,
                alias: pg_sys::makeAlias(text::c_string(alias), null_mut()),
                eref: pg_sys::makeAlias(
                    text::c_string(alias),
                    list::of((1..=relation::column_count(table)).map(name)),
                ),
                securityQuals: old.securityQuals,
                ..Default::default()
            };
            compat::need_no_rights(self.0, place);
            let moved = memory::boxed(pg_sys::RangeTblEntry { securityQuals: null_mut(), ..old });
            (*self.0).rtable = pg_sys::lappend(self.tree().rtable, moved.cast());
        }
        self.replace_item(index, joined([reference(index)], &[condition]).cast());
    }

    /// A UNION ALL of some queries, each of which must have the columns of `like`.
    pub fn union_all(like: Oid, arms: &[Self]) -> Self {
        let text = vec![format!("TABLE {}", relation::qualified_name(like)); arms.len()];
        let union = Self::of(&text.join(" UNION ALL "), None);
        for (&arm, index) in arms.iter().zip(1..) {
            let types =
                |of: Self| Vec::from_iter(of.targets().into_iter().map(|it| it.expr.type_oid()));
            if types(arm) != types(union.subquery(index)) {
                super::error::internals_altered();
            }
            union.subquery(index).assign(arm);
        }
        union
    }

    /// Makes it the same as another query.
    pub fn assign(self, other: Self) {
        self.set_tree(other.tree());
    }
}

impl Expr {
    /// Works out the collations of what `Expr::template` has made.
    pub fn with_collations(self) -> Self {
        unsafe { super::sys::assign_list_collations(null_mut(), Self::list(&[self])) };
        self
    }

    /// A call of a function that takes anything, and returns a boolean.
    pub fn test(function: Oid, arguments: &[Self]) -> Self {
        let (none, form) = (Oid::INVALID, pg_sys::CoercionForm::COERCE_EXPLICIT_CALL);
        Self::of(unsafe {
            pg_sys::makeFuncExpr(function, pg_sys::BOOLOID, Self::list(arguments), none, none, form)
        })
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        let datum = super::datum::varlena(bytes);
        Self::of(unsafe {
            pg_sys::makeConst(pg_sys::BYTEAOID, -1, Oid::INVALID, -1, datum, false, false)
        })
    }

    /// What `of_bytes` was given.
    pub fn bytes(self) -> Vec<u8> {
        self.constant().flatten().expect("it is a constant").get()
    }
}
