//! Merging a subquery into the query that reads it. The planner does so too, but only after our hook has run.

use super::expr::{Expr, NodeKind};
use super::planner::Parameters;
use super::query::{Clause, Query};
use super::{compat, list, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, RTEKind};
use std::ptr::null_mut;

// SAFETY, for this file: the queries are live trees of our own, whose lists hold the node types that parsenodes.h states.

/// A subquery or an expanded view in FROM.
#[derive(Clone, Copy)]
pub struct Subquery {
    pub query: Query,
    pub view: Option<Oid>,
    /// Whether its conditions must be tested before those around it, as under OFFSET 0 or `security_barrier`.
    pub is_fenced: bool,
    /// Whether it only selects from its tables, row by row.
    pub is_simple: bool,
}

/// Calls `visit` with the place of each reference to a range table entry in a join tree.
pub(super) unsafe fn for_each_reference(
    place: *mut *mut Node,
    visit: &mut dyn FnMut(*mut *mut Node, usize),
) {
    unsafe {
        pg_sys::check_stack_depth();
        let node = *place;
        match (*node).type_ {
            NodeTag::T_FromExpr => {
                let items = (*node.cast::<pg_sys::FromExpr>()).fromlist;
                for at in 0..list::cells(items).len() {
                    for_each_reference((*items).elements.add(at).cast(), visit);
                }
            }
            NodeTag::T_JoinExpr => {
                let join = node.cast::<pg_sys::JoinExpr>();
                for_each_reference(&raw mut (*join).larg, visit);
                for_each_reference(&raw mut (*join).rarg, visit);
            }
            _ => visit(place, (*node.cast::<pg_sys::RangeTblRef>()).rtindex as usize),
        }
    }
}

impl Query {
    pub fn subquery_at(self, index: usize) -> Option<Subquery> {
        let entry = self.range_entry(index);
        let query = (entry.rtekind == RTEKind::RTE_SUBQUERY).then_some(Self(entry.subquery))?;
        let tree = query.tree();
        let count = |node| {
            Expr::new::<Node>(node)
                .filter(|it| it.nodes().len() <= 2)
                .and_then(|it| it.simplified().constant())
        };
        let keeps_all = (tree.limitCount.is_null()
            || count(tree.limitCount).is_some_and(|it| it.is_none()))
            && (tree.limitOffset.is_null()
                || count(tree.limitOffset)
                    .is_some_and(|it| it.is_none_or(|it| it.get::<i64>() == 0)));
        Some(Subquery {
            query,
            view: unsafe { compat::expanded_view(&entry) },
            is_fenced: entry.security_barrier || query.has(Clause::Limit),
            is_simple: keeps_all
                && !entry.lateral
                && !query.has_groups()
                && query.unusual_clauses().all(|it| matches!(it, Clause::Limit | Clause::Subquery)),
        })
    }

    /// Whether an item of FROM refers to another.
    pub fn has_lateral(self) -> bool {
        unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) }
            .iter()
            .any(|entry| entry.lateral)
    }

    /// Writes each column of a join as what it stands for.
    pub fn resolve_join_columns(self) {
        let entries = || unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) };
        if entries().iter().any(|entry| !entry.joinaliasvars.is_null()) {
            let resolved = self.with_parts(|part| {
                Expr::of(unsafe { compat::flatten_joins(self.0, part.as_ptr()) })
            });
            self.set_tree(resolved.tree());
            entries().into_iter().for_each(|entry| entry.joinaliasvars = null_mut());
        }
    }

    /// Has the query read the tables of a simple subquery itself. Both must have their join columns resolved. No
    /// output that is used may have a subquery, and `mark_nullable` must follow if an outer join can null them.
    pub fn pull_up(self, index: usize) {
        let inner = self.absorb_range_table(index);
        let outputs = inner.entries();
        let rewritten = self.rewritten(0, &mut |node, depth| match node.node_kind() {
            NodeKind::Var { table, column } if table == index && node.levels_up() == depth => {
                Some(Expr::of(outputs[column as usize - 1].expr).seen_from(depth))
            }
            _ => None,
        });
        self.set_tree(pg_sys::Query {
            hasSubLinks: self.tree().hasSubLinks || inner.tree().hasSubLinks,
            ..rewritten.tree()
        });
        self.replace_item(index, inner.tree().jointree.cast());
    }

    /// Moves the range table of a subquery into this one, where its rights are still checked. Returns the rest of it.
    pub(super) fn absorb_range_table(self, index: usize) -> Self {
        unsafe {
            let entry = self.range_pointer(index);
            let inner = Self((*entry).subquery);
            (*entry).subquery = Self::empty().0;
            pg_sys::OffsetVarNodes(inner.0.cast(), list::cells(self.tree().rtable).len() as i32, 0);
            pg_sys::IncrementVarSublevelsUp(inner.0.cast(), -1, 1);
            compat::append_range_table(self.0, inner.0);
            (*self.0).hasRowSecurity |= inner.tree().hasRowSecurity;
            inner
        }
    }

    pub(super) fn empty() -> Self {
        Self(super::memory::boxed(pg_sys::Query {
            type_: NodeTag::T_Query,
            commandType: pg_sys::CmdType::CMD_SELECT,
            jointree: unsafe { pg_sys::makeFromExpr(null_mut(), null_mut()) },
            ..Default::default()
        }))
    }

    pub(super) fn replace_item(self, index: usize, item: *mut Node) {
        let mut replace = |place: *mut *mut Node, found| {
            if found == index {
                unsafe { *place = item };
            }
        };
        unsafe { for_each_reference((&raw mut (*self.0).jointree).cast(), &mut replace) };
    }

    /// Makes WHERE into security conditions of the query's one table, which are tested before any others that could fail.
    pub fn secure_conditions(self, index: usize) {
        let entry = self.range_pointer(index);
        for condition in self.conditions() {
            unsafe {
                (*entry).securityQuals =
                    pg_sys::lappend((*entry).securityQuals, condition.expr.as_ptr());
                *condition.place = null_mut();
            }
        }
    }

    /// Tells each column of a table which outer joins can null it. The query must have no LATERAL item.
    pub fn mark_nullable(self) {
        if !compat::MARKS_NULLABLE {
            return;
        }
        let mut joins: Vec<(usize, usize)> = Vec::new();
        let mark = |nodes: Vec<(Expr, usize)>, joins: &[(usize, usize)]| {
            let items = self.from();
            for (node, depth) in nodes {
                if let NodeKind::Var { table, .. } = node.node_kind()
                    && node.levels_up() == depth
                    && items.iter().any(|item| item.index == table)
                {
                    let own =
                        Vec::from_iter(joins.iter().filter(|it| it.0 == table).map(|it| it.1));
                    unsafe { compat::set_nulling_joins(node.as_ptr(), &own) };
                }
            }
        };
        let conditions = self.conditions();
        let of_join = |condition: &super::query::Condition| {
            let join = || unsafe { (*condition.node.cast::<pg_sys::JoinExpr>()).rtindex } as usize;
            Vec::from_iter(condition.nullable.iter().map(|&table| (table, join())))
        };
        // Mark everything as seen from above all joins, and then each condition as seen from its own place.
        mark(self.nodes_at_any_depth(), &Vec::from_iter(conditions.iter().flat_map(of_join)));
        for item in self.from() {
            self.security_conditions(item.index)
                .into_iter()
                .for_each(|it| mark(it.nodes_at_any_depth(), &[]));
        }
        for condition in &conditions {
            Expr::new(unsafe { *condition.place })
                .into_iter()
                .for_each(|it| mark(it.nodes_at_any_depth(), &joins));
            joins.extend(of_join(condition));
        }
    }

    /// The policies of a table in FROM, in the order in which they are tested.
    pub fn security_conditions(self, index: usize) -> Vec<Expr> {
        unsafe { Expr::all_of(self.range_entry(index).securityQuals) }
    }

    /// Puts each CTE that the planner would inline in the places that read it.
    pub fn inline_ctes(self) {
        for query in self.and_inner().into_iter().rev().filter(|query| query.has(Clause::With)) {
            // A CTE can read those before it, which then find it in its new place.
            for cte in unsafe { list::pointers::<pg_sys::CommonTableExpr>(query.tree().cteList) }
                .into_iter()
                .rev()
            {
                if query.is_inlined(unsafe { &*cte }) {
                    query.inline(cte);
                }
            }
        }
    }

    /// The query, or a copy with the body of each SQL function in FROM that the planner would inline.
    pub fn with_functions_inlined(self) -> Self {
        const DEEPEST: usize = 16;
        let calls = |query: Self| {
            let entries = query
                .and_inner()
                .into_iter()
                .flat_map(|it| unsafe { list::items::<pg_sys::RangeTblEntry>(it.tree().rtable) });
            Vec::from_iter(entries.filter(|entry| entry.rtekind == RTEKind::RTE_FUNCTION))
        };
        let query = if calls(self).is_empty() { return self } else { self.copy() };
        for _ in 0..DEEPEST {
            let mut has_inlined = false;
            for entry in calls(query) {
                // Named and default arguments have to be in their places first.
                let planner = Parameters::UNKNOWN.planner();
                entry.functions =
                    unsafe { pg_sys::eval_const_expressions(planner, entry.functions.cast()) }
                        .cast();
                let body = unsafe { pg_sys::inline_set_returning_function(planner, entry) };
                if !body.is_null() {
                    (entry.rtekind, entry.subquery, entry.functions, has_inlined) =
                        (RTEKind::RTE_SUBQUERY, body, null_mut(), true);
                }
            }
            if !has_inlined {
                break;
            }
        }
        query
    }

    fn is_inlined(self, cte: &pg_sys::CommonTableExpr) -> bool {
        use pg_sys::CTEMaterialize::{CTEMaterializeDefault, CTEMaterializeNever};
        let inner = Self(cte.ctequery.cast());
        (cte.ctematerialized == CTEMaterializeNever
            || cte.ctematerialized == CTEMaterializeDefault && cte.cterefcount == 1)
            && !self.tree().hasRecursive
            && self.is_plain_select()
            && inner.and_inner().into_iter().all(Self::is_plain_select)
            && !Expr::of(inner.0).is_volatile()
    }

    fn inline(self, cte: *mut pg_sys::CommonTableExpr) {
        unsafe {
            let others =
                list::pointers(self.tree().cteList).into_iter().filter(|&other| other != cte);
            (*self.0).cteList = list::of(others);
            let name = text::read((*cte).ctename);
            let inner = self
                .nodes_at_any_depth()
                .into_iter()
                .filter_map(|(node, depth)| Some((node.as_query()?, depth + 1)));
            for (query, depth) in Vec::from_iter(inner.chain([(self, 0)])) {
                for entry in list::items::<pg_sys::RangeTblEntry>(query.tree().rtable) {
                    if entry.rtekind == RTEKind::RTE_CTE
                        && entry.ctelevelsup as usize == depth
                        && text::read(entry.ctename) == name
                    {
                        let copy = Self((*cte).ctequery.cast()).copy();
                        pg_sys::IncrementVarSublevelsUp(copy.0.cast(), depth as i32, 1);
                        *entry = pg_sys::RangeTblEntry {
                            type_: NodeTag::T_RangeTblEntry,
                            rtekind: RTEKind::RTE_SUBQUERY,
                            subquery: copy.0,
                            alias: entry.alias,
                            eref: entry.eref,
                            inFromCl: true,
                            ..Default::default()
                        };
                    }
                }
            }
        }
    }

    /// Whether it neither changes nor locks rows itself.
    pub fn is_plain_select(self) -> bool {
        self.is_select() && !self.has(Clause::RowLocking)
    }

    pub fn is_select(self) -> bool {
        self.tree().commandType == pg_sys::CmdType::CMD_SELECT
    }
}
