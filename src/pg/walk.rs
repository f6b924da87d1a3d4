//! Walking and copying trees in a loop. A guard takes kilobytes of stack, so recursion through one
//! would fail on an expression that PostgreSQL itself can run.

use super::compat;
use super::expr::Expr;
use super::query::Query;
use pgrx::pg_sys::{self, Node, NodeTag};
use std::ffi::c_void;

// SAFETY, for this file: the nodes are live, and each callback gets the context that it expects. The
// callbacks cannot fail, so they need no guard.

unsafe extern "C-unwind" fn collect(node: *mut Node, found: *mut c_void) -> bool {
    unsafe { &mut *found.cast::<Vec<Expr>>() }.extend(Expr::new(node));
    false
}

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
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                pg_sys::expression_tree_walker(self.as_ptr(), Some(collect), context)
            })
        };
        children
    }

    /// One for a column or a constant.
    pub fn depth(self) -> usize {
        levels_from(vec![self])
    }

    pub(super) fn as_query(self) -> Option<Query> {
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

    /// The calls in a `pg_node_tree` from the catalogs, which holds expressions or queries.
    pub fn calls_in(tree: &str) -> Vec<Self> {
        let root = Self::new(unsafe { pg_sys::stringToNode(super::text::c_string(tree)) });
        let nodes = root.into_iter().flat_map(|root| root.nodes_through(|_| true));
        nodes.filter(|node| !node.functions().is_empty()).collect()
    }

    /// A copy of this node alone, with what `part` gives for each of its parts, lists among them.
    #[inline(never)]
    fn with_parts(self, mut part: &mut dyn FnMut(Self) -> Self) -> Self {
        unsafe extern "C-unwind" fn mutator(node: *mut Node, part: *mut c_void) -> *mut Node {
            let part = unsafe { &mut *part.cast::<&mut dyn FnMut(Expr) -> Expr>() };
            Expr::new(node).map_or(node, |node| part(node).as_ptr())
        }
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
}

impl Query {
    /// Its clauses, and the subqueries in its FROM.
    fn parts(self) -> Vec<Expr> {
        let mut parts: Vec<Expr> = Vec::new();
        let context = (&raw mut parts).cast();
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                pg_sys::query_tree_walker(self.0, Some(collect), context, 0)
            })
        };
        parts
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
}
