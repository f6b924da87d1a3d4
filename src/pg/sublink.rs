//! Subqueries in expressions, and the `[NOT] EXISTS` conditions that a rollup's query may have.

use super::clauses::{JoinTree, RangeEntry};
use super::expr::{Expr, NodeKind};
use super::query::{FromItem, Query};
use super::{list, memory, text};
use pgrx::pg_sys::{self, NodeTag, SubLinkType};

// SAFETY, for this file: the nodes are live, and their tags tell their types.

/// The first of the range table indexes that stand for the tables in EXISTS conditions. No real index is as high.
const FIRST_TESTED: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
pub enum SubLinkKind {
    Exists,
    /// IN, or `op ANY`.
    Any,
    All,
    /// One that gives the value of its row, or an array of its rows.
    Value,
}

#[derive(Clone, Copy)]
pub struct SubLink {
    pub kind: SubLinkKind,
    /// The comparison with the subquery's outputs, for which it has parameters.
    pub test: Option<Expr>,
    pub query: Query,
}

/// A condition `[NOT] EXISTS (SELECT FROM table WHERE ...)`, seen as one more table of its query.
pub struct Existence {
    pub table: FromItem,
    pub is_negated: bool,
    /// The subquery's conditions, as if they stood in the query itself.
    pub conditions: Vec<Expr>,
    conjunct: Expr,
}

impl Expr {
    pub fn sublink(self) -> Option<SubLink> {
        let node = (self.tag() == NodeTag::T_SubLink)
            .then(|| unsafe { *self.as_ptr::<pg_sys::SubLink>() })?;
        let kind = match node.subLinkType {
            SubLinkType::EXISTS_SUBLINK => SubLinkKind::Exists,
            SubLinkType::ANY_SUBLINK => SubLinkKind::Any,
            SubLinkType::ALL_SUBLINK => SubLinkKind::All,
            _ => SubLinkKind::Value,
        };
        Some(SubLink { kind, test: Self::new(node.testexpr), query: Query(node.subselect.cast()) })
    }

    /// A copy of a SubLink with another test, and with only a number for its subquery.
    pub fn with_subquery_number(self, test: Option<Self>, number: usize) -> Self {
        let query = self.sublink().expect("it is a SubLink").query.placeholder(number);
        Self::of(memory::boxed(pg_sys::SubLink {
            testexpr: test.map_or(std::ptr::null_mut(), Self::as_ptr),
            subselect: query.0.cast(),
            ..unsafe { *self.as_ptr::<pg_sys::SubLink>() }
        }))
    }

    /// The number that `with_subquery_number` has put in place of a subquery, if this node is that.
    pub fn subquery_number(self) -> Option<usize> {
        match Self::of(self.as_query()?.entries().first()?.expr).node_kind() {
            NodeKind::Param(number) => Some(number),
            _ => None,
        }
    }
}

impl Query {
    /// `SELECT $number`, with the type of this query's first output.
    pub(super) fn placeholder(self, number: usize) -> Self {
        let first = self.entries().first().map(|entry| Expr::of(entry.expr));
        let output =
            first.unwrap_or_else(|| Expr::of(unsafe { pg_sys::makeBoolConst(true, false) }));
        let entry = unsafe {
            pg_sys::makeTargetEntry(
                output.as_parameter(number).as_ptr(),
                1,
                std::ptr::null_mut(),
                false,
            )
        };
        Self(memory::boxed(pg_sys::Query { targetList: list::of([entry]), ..Self::empty().tree() }))
    }

    /// The parts of WHERE that test whether one table has a row.
    pub fn existences(self) -> Vec<Existence> {
        let conjuncts =
            self.where_clause().filter(|_| self.tree().hasSubLinks).map(Expr::conjuncts);
        let existence = |(conjunct, index): (Expr, usize)| {
            let (negated, whole) =
                (conjunct.negated(), self.flattened(conjunct.as_ptr::<pg_sys::Node>())?);
            let link = whole.negated().unwrap_or(whole).sublink()?;
            let query = (link.kind == SubLinkKind::Exists).then_some(link.query)?;
            let [JoinTree::Entry(entry)] = query.join_trees()[..] else { return None };
            let RangeEntry::Relation { oid, is_only, is_sampled } = query.entry(entry) else {
                return None;
            };
            let lifted = |condition: Expr| {
                condition.rewrite(|node| match node.node_kind() {
                    NodeKind::Var { .. } if node.is_outer() => {
                        let copy = node.copy();
                        unsafe { (*copy.as_ptr::<pg_sys::Var>()).varlevelsup = 0 };
                        Some(copy)
                    }
                    NodeKind::Var { column, .. } => Some(node.as_column(index, column)),
                    _ => None,
                })
            };
            (!query.has_groups() && query.unusual_clause().is_none()).then(|| Existence {
                table: FromItem {
                    index,
                    relation: Some(oid),
                    is_only,
                    is_sampled,
                    is_nullable: true,
                },
                is_negated: negated.is_some(),
                conditions: query
                    .where_clause()
                    .map(lifted)
                    .map(Expr::conjuncts)
                    .unwrap_or_default(),
                conjunct,
            })
        };
        let tests = conjuncts
            .into_iter()
            .flatten()
            .filter(|it| it.negated().unwrap_or(*it).sublink().is_some());
        tests.zip(FIRST_TESTED..).filter_map(existence).collect()
    }

    /// The relations in FROM, and then those of its `existences`.
    pub fn relations(self) -> Vec<FromItem> {
        let tested = self.existences().into_iter().map(|it| it.table);
        self.from().into_iter().filter(|item| item.relation.is_some()).chain(tested).collect()
    }

    /// The parts of WHERE, with the conditions of each of its `existences` in place of the subquery.
    pub fn opened_where(self) -> Vec<Expr> {
        let existences = self.existences();
        let open = |conjunct: Expr| match existences.iter().find(|it| it.conjunct.is(conjunct)) {
            Some(existence) => existence.conditions.clone(),
            None => Vec::from_iter(self.flattened(conjunct.as_ptr::<pg_sys::Node>())),
        };
        self.where_clause().into_iter().flat_map(Expr::conjuncts).flat_map(open).collect()
    }

    /// Removes one of the `existences`, and adds `stand_in` to FROM. Returns its outputs as columns.
    pub fn join_instead(self, existence: &Existence, stand_in: Self) -> Vec<Expr> {
        let mut conjuncts = self.where_clause().map(Expr::conjuncts).unwrap_or_default();
        conjuncts.retain(|conjunct| !conjunct.is(existence.conjunct));
        self.set_where(&conjuncts);
        let (outputs, mut tree) = (stand_in.targets(), self.tree());
        let names = list::of(
            outputs.iter().map(|_| unsafe { pg_sys::makeString(text::c_string("output")) }),
        );
        let entry = memory::boxed(pg_sys::RangeTblEntry {
            type_: NodeTag::T_RangeTblEntry,
            rtekind: pg_sys::RTEKind::RTE_SUBQUERY,
            subquery: stand_in.0,
            eref: unsafe { pg_sys::makeAlias(text::c_string("matches"), names) },
            inFromCl: true,
            ..Default::default()
        });
        tree.rtable = unsafe { pg_sys::lappend(tree.rtable, entry.cast()) };
        let index = unsafe { list::cells(tree.rtable) }.len();
        let reference = memory::boxed(pg_sys::RangeTblRef {
            type_: NodeTag::T_RangeTblRef,
            rtindex: index as i32,
        });
        unsafe {
            (*tree.jointree).fromlist = pg_sys::lappend((*tree.jointree).fromlist, reference.cast())
        };
        self.set_tree(tree);
        outputs
            .iter()
            .zip(1..)
            .map(|(output, column)| output.expr.as_column(index, column))
            .collect()
    }
}
