//! Splitting a query in two at its GROUP BY, so that something can run between its groups and what is computed from them.

use super::edit::Output;
use super::expr::{Expr, NodeKind};
use super::query::Query;
use super::{compat, list, memory, text};
use pgrx::pg_sys::{self, NodeTag, RTEKind};
use std::ptr::null_mut;

// SAFETY, for this file: the trees are live, and those that are changed in place are copies or the planner's own.

impl Query {
    /// Moves FROM, WHERE and GROUP BY to a subquery with these `columns` and `having`. It is sorted by its keys, in their order.
    ///
    /// `outputs` replace the query's own, and `condition` is on the subquery. Both read its columns as those of table 1.
    /// Conditions from outside are kept from being pushed into either query.
    pub fn split_at_groups(
        self,
        columns: &[Output],
        having: Option<Expr>,
        outputs: &[Expr],
        condition: Expr,
    ) {
        let zero = || Expr::template("'0'::bigint", &[]).as_ptr();
        let (own, inner) = (self.tree(), self.copy());
        let mut moved = pg_sys::Query {
            cteList: null_mut(),
            windowClause: null_mut(),
            distinctClause: null_mut(),
            limitCount: null_mut(),
            limitOffset: zero(),
            limitOption: pg_sys::LimitOption::LIMIT_OPTION_COUNT,
            hasWindowFuncs: false,
            hasDistinctOn: false,
            hasRecursive: false,
            hasModifyingCTE: false,
            hasTargetSRFs: columns.iter().any(|it| it.expr.has_set()),
            ..inner.tree()
        };
        compat::forget_groups(&mut moved);
        inner.set_tree(moved);
        inner.aggregate(columns, having.map(Expr::copy));
        unsafe {
            for entry in list::pointers::<pg_sys::RangeTblEntry>(moved.rtable) {
                if !compat::group_expressions(&*entry).is_null() {
                    *entry = pg_sys::RangeTblEntry {
                        type_: NodeTag::T_RangeTblEntry,
                        rtekind: RTEKind::RTE_RESULT,
                        eref: (*entry).eref,
                        ..Default::default()
                    };
                }
            }
            inner.set_tree(pg_sys::Query {
                sortClause: pg_sys::copyObjectImpl(inner.tree().groupClause.cast()).cast(),
                ..inner.tree()
            });
            pg_sys::IncrementVarSublevelsUp(inner.0.cast(), 1, 1);
            // The query's own WITH stays outside.
            let below = inner
                .nodes_at_any_depth()
                .into_iter()
                .filter_map(|(node, depth)| Some((node.as_query()?, depth + 1)));
            for (query, depth) in below.chain([(inner, 0)]) {
                for entry in list::pointers::<pg_sys::RangeTblEntry>(query.tree().rtable) {
                    (*entry).ctelevelsup += u32::from(
                        (*entry).rtekind == RTEKind::RTE_CTE
                            && (*entry).ctelevelsup as usize == depth,
                    );
                }
            }
            let names = (1..=columns.len())
                .map(|number| pg_sys::makeString(text::c_string(&format!("c{number}"))));
            let entry = memory::boxed(pg_sys::RangeTblEntry {
                type_: NodeTag::T_RangeTblEntry,
                rtekind: RTEKind::RTE_SUBQUERY,
                subquery: inner.0,
                eref: pg_sys::makeAlias(c"groups".as_ptr(), list::of(names)),
                inFromCl: true,
                ..Default::default()
            });
            let reference =
                memory::boxed(pg_sys::RangeTblRef { type_: NodeTag::T_RangeTblRef, rtindex: 1 });
            self.entry_pointers()
                .into_iter()
                .zip(outputs)
                .for_each(|(entry, output)| (*entry).expr = output.as_ptr());
            let mut outer = pg_sys::Query {
                rtable: list::of([entry]),
                jointree: pg_sys::makeFromExpr(list::of([reference]), condition.as_ptr()),
                groupClause: null_mut(),
                havingQual: null_mut(),
                hasAggs: false,
                hasTargetSRFs: outputs.iter().any(|it| it.has_set()),
                ..own
            };
            if own.limitOffset.is_null() && own.limitCount.is_null() {
                (outer.limitOffset, outer.limitOption) =
                    (zero(), pg_sys::LimitOption::LIMIT_OPTION_COUNT);
            }
            compat::forget_groups(&mut outer);
            compat::forget_rights(&mut outer);
            self.set_tree(outer);
        }
    }

    /// Whether a key of its GROUP BY calls a function that is not PostgreSQL's own. It is quick, and may say so wrongly.
    pub fn may_group_by_extension(self) -> bool {
        let tree = self.tree();
        if tree.groupClause.is_null() {
            return false;
        }
        let is_call = |it: Expr| {
            it.tag() == NodeTag::T_FuncExpr
                && !super::routine::is_builtin(unsafe { (*it.as_ptr::<pg_sys::FuncExpr>()).funcid })
        };
        let in_targets =
            self.entry_pointers().into_iter().map(|entry| Expr::of(unsafe { (*entry).expr }));
        let entries = unsafe { list::pointers::<pg_sys::RangeTblEntry>(tree.rtable) };
        in_targets
            .chain(
                entries
                    .into_iter()
                    .flat_map(|entry| unsafe { Expr::all_of(compat::group_expressions(&*entry)) }),
            )
            .any(is_call)
    }

    /// Whether its FROM has a function that returns a set and is not PostgreSQL's own, which the planner may inline.
    pub fn may_inline_functions(self) -> bool {
        let entries = unsafe { list::pointers::<pg_sys::RangeTblEntry>(self.tree().rtable) };
        let calls = entries.into_iter().flat_map(|entry| unsafe {
            list::items::<pg_sys::RangeTblFunction>((*entry).functions)
        });
        calls.map(|it| Expr::of(it.funcexpr)).any(|call| {
            matches!(call.node_kind(), NodeKind::FuncExpr { function, .. } if call.returns_set() && !super::routine::is_builtin(function))
        })
    }
}

impl Expr {
    fn has_set(self) -> bool {
        unsafe { pg_sys::expression_returns_set(self.as_ptr()) }
    }

    /// The arguments of a function's call, with named ones in their places and defaults for those that are left out.
    pub fn positional_arguments(self) -> Vec<Self> {
        assert!(self.tag() == NodeTag::T_FuncExpr);
        unsafe {
            let call = &*self.copy().as_ptr::<pg_sys::FuncExpr>();
            let row = pg_sys::SearchSysCache1(
                pg_sys::SysCacheIdentifier::PROCOID as i32,
                call.funcid.into(),
            );
            let arguments =
                pg_sys::expand_function_arguments(call.args, false, call.funcresulttype, row);
            pg_sys::ReleaseSysCache(row);
            Self::all_of(arguments)
        }
    }
}
