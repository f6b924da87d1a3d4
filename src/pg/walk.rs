//! Walking and copying trees in a loop. A guard takes kilobytes of stack, so recursion through one
//! would fail on an expression that PostgreSQL itself can run.

use super::compat;
use super::expr::Expr;
use super::query::Query;
use super::sublink::SubLinkKind;
use pgrx::pg_sys::{self, Node, NodeTag};
use std::ffi::c_void;

// SAFETY, for this file: the nodes are live, and each callback gets the context that it expects. The
// callbacks cannot fail, so they need no guard.

unsafe extern "C-unwind" fn collect(node: *mut Node, found: *mut c_void) -> bool {
    unsafe { &mut *found.cast::<Vec<Expr>>() }.extend(Expr::new(node));
    false
}

unsafe extern "C-unwind" fn mutator(node: *mut Node, part: *mut c_void) -> *mut Node {
    let part = unsafe { &mut *part.cast::<&mut dyn FnMut(Expr) -> Expr>() };
    Expr::new(node).map_or(node, |node| part(node).as_ptr())
}

/// Gives a node's replacement, if any. It is told how many queries lie between the node and where the rewrite began.
pub type Replacer<'a> = &'a mut dyn FnMut(Expr, usize) -> Option<Expr>;

/// How many levels there are from `level` down.
fn levels_from(mut level: Vec<Expr>) -> usize {
    let mut count = 0;
    while !level.is_empty() {
        (count, level) = (count + 1, level.into_iter().flat_map(Expr::children).collect());
    }
    count
}

impl Expr {
    /// A subquery has none.
    pub fn children(self) -> Vec<Self> {
        let mut children: Vec<Self> = Vec::new();
        let context = (&raw mut children).cast();
        // A rewrite meets the arms of a CASE as nodes, and PostgreSQL's walker does not know those.
        if self.tag() == NodeTag::T_CaseWhen {
            let arm = unsafe { &*self.as_ptr::<pg_sys::CaseWhen>() };
            return vec![Self::of(arm.expr), Self::of(arm.result)];
        }
        unsafe { pg_sys::expression_tree_walker(self.as_ptr(), Some(collect), context) };
        children
    }

    /// One for a column or a constant.
    pub fn depth(self) -> usize {
        levels_from(vec![self])
    }

    pub fn as_query(self) -> Option<Query> {
        (unsafe { (*self.as_ptr::<Node>()).type_ } == NodeTag::T_Query)
            .then(|| Query(self.as_ptr()))
    }

    /// As `nodes`, with those of each query that `is_entered` picks.
    fn nodes_through(self, is_entered: fn(Query) -> bool) -> Vec<Self> {
        let (mut found, mut unvisited) = (Vec::new(), vec![self]);
        while let Some(node) = unvisited.pop() {
            let below = match node.as_query() {
                Some(query) if is_entered(query) => query.parts(),
                Some(_) => Vec::new(),
                None => node.children(),
            };
            found.push(node);
            unvisited.extend(below.into_iter().rev());
        }
        found
    }

    /// As `nodes`, with those of its subqueries, each with the number of queries between it and this node.
    pub fn nodes_at_any_depth(self) -> Vec<(Self, usize)> {
        let (mut found, mut unvisited) = (Vec::new(), vec![(self, 0)]);
        while let Some((node, depth)) = unvisited.pop() {
            let (below, further) =
                node.as_query().map_or_else(|| (node.children(), 0), |it| (it.parts(), 1));
            found.push((node, depth));
            unvisited.extend(below.into_iter().rev().map(|it| (it, depth + further)));
        }
        found
    }

    /// The calls in a `pg_node_tree` from the catalogs, which holds expressions or queries.
    pub fn calls_in(tree: &str) -> Vec<Self> {
        let root = Self::new(unsafe { pg_sys::stringToNode(super::text::c_string(tree)) });
        let nodes = root.into_iter().flat_map(|root| root.nodes_through(|_| true));
        nodes.filter(|node| !node.functions().is_empty()).collect()
    }

    /// A copy of this node alone, with what `part` gives for each of its parts, lists among them.
    #[inline(never)]
    fn with_parts(self, mut part: &mut dyn FnMut(Self) -> Self) -> Self {
        let context = (&raw mut part).cast();
        Self::of(unsafe { compat::mutate_children(self.as_ptr(), mutator, context) })
    }

    /// A copy in which each topmost node that `replace` answers for is replaced, by one of its type.
    pub fn rewrite(self, mut replace: impl FnMut(Self) -> Option<Self>) -> Self {
        enum Task {
            Visit(Expr),
            /// A node whose new parts are the results from this position on.
            Assemble(Expr, usize),
        }
        let (mut tasks, mut results) = (vec![Task::Visit(self)], Vec::new());
        while let Some(task) = tasks.pop() {
            let made = match task {
                Task::Visit(node) => replace(node).or_else(|| {
                    let mut parts = Vec::new();
                    let copy = node.with_parts(&mut |part| {
                        parts.push(part);
                        part
                    });
                    if parts.is_empty() {
                        return Some(copy);
                    }
                    tasks.push(Task::Assemble(node, results.len()));
                    tasks.extend(parts.into_iter().rev().map(Task::Visit));
                    None
                }),
                Task::Assemble(node, first) => {
                    let mut parts = results.drain(first..);
                    Some(node.with_parts(&mut |old| parts.next().unwrap_or(old)))
                }
            };
            results.extend(made);
        }
        results[0]
    }

    /// As `rewrite`, also in its subqueries. `depth` is that of this node.
    pub fn rewrite_at_any_depth(self, depth: usize, replace: Replacer<'_>) -> Self {
        self.rewrite(|node| match node.as_query() {
            Some(query) => Some(Self::of(query.rewritten(depth + 1, replace).0)),
            None => replace(node, depth),
        })
    }
}

impl Query {
    /// Its clauses, and the subqueries in its FROM.
    fn parts(self) -> Vec<Expr> {
        let mut parts: Vec<Expr> = Vec::new();
        let context = (&raw mut parts).cast();
        unsafe { pg_sys::query_tree_walker(self.0, Some(collect), context, 0) };
        parts
    }

    /// A copy with what `change` gives for each of its `parts`. The columns of its joins are left as they are.
    pub(super) fn with_parts(self, change: impl FnMut(Expr) -> Expr) -> Self {
        let with = |mut part: &mut dyn FnMut(Expr) -> Expr| {
            Self(unsafe { compat::mutate_query(self.0, mutator, (&raw mut part).cast()) })
        };
        let mut parts = Vec::new();
        with(&mut |part| {
            parts.push(part);
            part
        });
        let mut changed = Vec::from_iter(parts.into_iter().map(change)).into_iter();
        with(&mut |old| changed.next().unwrap_or(old))
    }

    /// `Expr::rewrite_at_any_depth` of all that it has. `depth` is that of its own expressions.
    pub fn rewritten(self, depth: usize, replace: Replacer<'_>) -> Self {
        unsafe { pg_sys::check_stack_depth() };
        self.with_parts(|part| part.rewrite_at_any_depth(depth, replace))
    }

    /// All that it has, with its own expressions at depth zero.
    pub fn nodes_at_any_depth(self) -> Vec<(Expr, usize)> {
        self.parts().into_iter().flat_map(Expr::nodes_at_any_depth).collect()
    }

    /// How deep its own expressions and joins are nested, with a few levels for the clauses.
    pub fn depth(self) -> usize {
        levels_from(self.parts())
    }

    /// Itself, and its subqueries, CTEs and expanded views at any depth.
    pub fn and_inner(self) -> Vec<Self> {
        let nodes = Expr::of(self.0).nodes_through(Query::has_inner_queries);
        nodes.into_iter().filter_map(Expr::as_query).collect()
    }

    /// Those of `and_inner` that stand under EXISTS, IN, ANY or ALL, each with whether it is EXISTS.
    pub fn tested_subqueries(self) -> Vec<(Self, bool)> {
        let links = Expr::of(self.0)
            .nodes_through(Query::has_inner_queries)
            .into_iter()
            .filter_map(Expr::sublink);
        let tested = links.filter(|link| link.kind != SubLinkKind::Value);
        tested.map(|link| (link.query, link.kind == SubLinkKind::Exists)).collect()
    }
}
