//! The structure of an analyzed SELECT: its joins, its range table, its set operations, and the clauses above its groups.

use super::expr::Expr;
use super::query::{Clause, Query};
use super::{compat, list, sys, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, RTEKind};
use std::ptr::null_mut;

// SAFETY, for this file: a `Query` is a live tree of our own, whose lists hold the node types that
// parsenodes.h states.

#[derive(Clone, Copy, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

pub enum JoinTree {
    /// An index in the range table.
    Entry(usize),
    Join {
        kind: JoinKind,
        sides: Box<[JoinTree; 2]>,
        on: Option<Expr>,
    },
}

#[derive(Clone)]
pub struct FunctionCall {
    pub call: Expr,
    /// The column definitions that a function which returns `record` is given, as SQL.
    pub columns: Vec<String>,
}

pub enum RangeEntry {
    Relation {
        oid: Oid,
        is_only: bool,
        is_sampled: bool,
    },
    Subquery(Query),
    Cte {
        name: String,
        levels_up: usize,
    },
    Functions {
        calls: Vec<FunctionCall>,
        has_ordinality: bool,
        width: usize,
    },
    Values(Vec<Vec<Expr>>),
    /// XMLTABLE, JSON_TABLE or a transition table.
    Other,
}

pub enum SetTree {
    /// The index of a subquery in the range table.
    Arm(usize),
    /// `columns` has a Var of the type of each column.
    Operation { keyword: &'static str, sides: Box<[SetTree; 2]>, columns: Vec<Expr> },
}

/// An item of ORDER BY or DISTINCT ON.
pub struct Order {
    pub target: usize,
    /// `None` if it sorts by another operator than its type's own.
    pub is_descending: Option<bool>,
    pub has_nulls_first: bool,
}

unsafe fn join_tree(node: *mut Node) -> JoinTree {
    use pg_sys::JoinType::{JOIN_FULL, JOIN_LEFT, JOIN_RIGHT};
    unsafe {
        pg_sys::check_stack_depth();
        if (*node).type_ != NodeTag::T_JoinExpr {
            return JoinTree::Entry((*node.cast::<pg_sys::RangeTblRef>()).rtindex as usize);
        }
        let join = &*node.cast::<pg_sys::JoinExpr>();
        let kind = match join.jointype {
            JOIN_LEFT => JoinKind::Left,
            JOIN_RIGHT => JoinKind::Right,
            JOIN_FULL => JoinKind::Full,
            _ => JoinKind::Inner,
        };
        let sides = Box::new([join_tree(join.larg), join_tree(join.rarg)]);
        JoinTree::Join { kind, sides, on: Expr::new(join.quals) }
    }
}

/// The types, modifiers and collations of some columns, as Vars.
unsafe fn typed([types, modifiers, collations]: [*mut pg_sys::List; 3]) -> Vec<Expr> {
    unsafe {
        let columns = list::oids(types).into_iter().zip(list::cells(modifiers));
        let var = |((kind, modifier), collation): ((Oid, &pg_sys::ListCell), Oid)| {
            Expr::of(pg_sys::makeVar(1, 1, kind, modifier.int_value, collation, 0))
        };
        columns.zip(list::oids(collations)).map(var).collect()
    }
}

unsafe fn set_tree(node: *mut Node) -> SetTree {
    use pg_sys::SetOperation::{SETOP_INTERSECT, SETOP_UNION};
    unsafe {
        pg_sys::check_stack_depth();
        if (*node).type_ != NodeTag::T_SetOperationStmt {
            return SetTree::Arm((*node.cast::<pg_sys::RangeTblRef>()).rtindex as usize);
        }
        let operation = &*node.cast::<pg_sys::SetOperationStmt>();
        let keywords = match operation.op {
            SETOP_UNION => ["UNION", "UNION ALL"],
            SETOP_INTERSECT => ["INTERSECT", "INTERSECT ALL"],
            _ => ["EXCEPT", "EXCEPT ALL"],
        };
        SetTree::Operation {
            keyword: keywords[usize::from(operation.all)],
            sides: Box::new([set_tree(operation.larg), set_tree(operation.rarg)]),
            columns: typed([operation.colTypes, operation.colTypmods, operation.colCollations]),
        }
    }
}

fn function_call(function: &mut pg_sys::RangeTblFunction) -> FunctionCall {
    let declare = |(name, column): (&mut pg_sys::String, Expr)| unsafe {
        let kind = pg_sys::format_type_with_typemod(column.type_oid(), column.modifier());
        format!(
            "{} {}{}",
            text::quote(&text::read(name.sval).unwrap_or_default()),
            text::read(kind).unwrap_or_default(),
            column.collate_clause()
        )
    };
    let types = [function.funccoltypes, function.funccoltypmods, function.funccolcollations];
    let columns = unsafe { list::items(function.funccolnames).into_iter().zip(typed(types)) };
    FunctionCall { call: Expr::of(function.funcexpr), columns: columns.map(declare).collect() }
}

impl Query {
    pub fn join_trees(self) -> Vec<JoinTree> {
        let from = unsafe { self.tree().jointree.as_ref() }.map_or(null_mut(), |it| it.fromlist);
        unsafe { list::pointers(from).into_iter().map(|node| join_tree(node)).collect() }
    }

    pub fn entry(self, index: usize) -> RangeEntry {
        let entry = self.range_entry(index);
        unsafe {
            match entry.rtekind {
                RTEKind::RTE_RELATION => RangeEntry::Relation {
                    oid: entry.relid,
                    is_only: !entry.inh,
                    is_sampled: !entry.tablesample.is_null(),
                },
                RTEKind::RTE_SUBQUERY => RangeEntry::Subquery(Self(entry.subquery)),
                RTEKind::RTE_CTE => RangeEntry::Cte {
                    name: text::read(entry.ctename).unwrap_or_default(),
                    levels_up: entry.ctelevelsup as usize,
                },
                RTEKind::RTE_FUNCTION => RangeEntry::Functions {
                    calls: list::items(entry.functions).into_iter().map(function_call).collect(),
                    has_ordinality: entry.funcordinality,
                    width: list::cells((*entry.eref).colnames).len(),
                },
                RTEKind::RTE_VALUES => {
                    let rows = list::pointers(entry.values_lists).into_iter();
                    RangeEntry::Values(rows.map(|row| Expr::all_of(row)).collect())
                }
                _ => RangeEntry::Other,
            }
        }
    }

    /// What a column of a join or of the query's groups stands for. `None` for any other entry.
    pub fn aliased(self, index: usize, column: i16) -> Option<Expr> {
        let entry = self.range_entry(index);
        let all = if entry.rtekind == RTEKind::RTE_JOIN {
            entry.joinaliasvars
        } else {
            compat::group_expressions(&entry)
        };
        let at = usize::try_from(column - 1).ok()?;
        Expr::new(*unsafe { list::pointers::<Node>(all) }.get(at)?)
    }

    /// The calls of the functions in FROM.
    pub fn function_calls(self) -> Vec<Expr> {
        let entries = unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) };
        let functions = entries
            .into_iter()
            .flat_map(|entry| unsafe { list::items::<pg_sys::RangeTblFunction>(entry.functions) });
        functions.filter_map(|function| self.flattened(function.funcexpr)).collect()
    }

    /// The query of a CTE. `None` if it is recursive, or changes data.
    pub fn cte(self, name: &str) -> Option<Self> {
        let all = unsafe { list::items::<pg_sys::CommonTableExpr>(self.tree().cteList) };
        let cte = all
            .into_iter()
            .find(|cte| unsafe { text::read(cte.ctename) }.as_deref() == Some(name))?;
        let query = Self(cte.ctequery.cast());
        (!cte.cterecursive && query.tree().commandType == pg_sys::CmdType::CMD_SELECT)
            .then_some(query)
    }

    pub fn set_operation(self) -> Option<SetTree> {
        let top = self.tree().setOperations;
        (!top.is_null()).then(|| unsafe { set_tree(top) })
    }

    /// Whether it makes groups, if only one of all its rows.
    pub fn has_groups(self) -> bool {
        let tree = self.tree();
        self.is_aggregating() || !tree.groupingSets.is_null() || !tree.havingQual.is_null()
    }

    /// Whether it uses columns that it does not group by, because it groups by their primary key.
    pub fn has_dependent_columns(self) -> bool {
        !self.tree().constraintDeps.is_null()
    }

    fn target_of(self, reference: pg_sys::Index) -> usize {
        let found = self.entries().iter().position(|entry| entry.ressortgroupref == reference);
        found.expect("a clause refers to a target")
    }

    /// The targets of each grouping set, with ROLLUP and CUBE written out.
    pub fn grouping_sets(self) -> Option<Vec<Vec<usize>>> {
        let tree = self.tree();
        let targets = |set| unsafe {
            list::cells(set).iter().map(|cell| self.target_of(cell.int_value as _)).collect()
        };
        (!tree.groupingSets.is_null()).then(|| unsafe {
            let sets = sys::expand_grouping_sets(tree.groupingSets, tree.groupDistinct, -1);
            list::pointers::<pg_sys::List>(sets)
                .into_iter()
                .map(|set| targets(set.cast_const()))
                .collect()
        })
    }

    fn orders(self, clauses: *mut pg_sys::List) -> Vec<Order> {
        let order = |clause: &mut pg_sys::SortGroupClause| {
            let target = self.target_of(clause.tleSortGroupRef);
            let kind = Expr::of(self.entries()[target].expr).type_oid();
            let wanted = pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR;
            let own = unsafe { &*pg_sys::lookup_type_cache(kind, wanted as i32) };
            let is_descending = [own.lt_opr, own.gt_opr].iter().position(|&it| it == clause.sortop);
            Order {
                target,
                is_descending: is_descending.map(|at| at == 1),
                has_nulls_first: clause.nulls_first,
            }
        };
        unsafe { list::items(clauses) }.into_iter().map(order).collect()
    }

    pub fn order_by(self) -> Vec<Order> {
        self.orders(self.tree().sortClause)
    }

    /// The targets of DISTINCT ON.
    pub fn distinct_on(self) -> Option<Vec<usize>> {
        let tree = self.tree();
        tree.hasDistinctOn
            .then(|| self.orders(tree.distinctClause).iter().map(|it| it.target).collect())
    }

    /// The expressions of LIMIT, OFFSET and the frames of windows.
    pub fn counts(self) -> Vec<Expr> {
        let tree = self.tree();
        let windows = unsafe { list::items::<pg_sys::WindowClause>(tree.windowClause) };
        let offsets = windows.into_iter().flat_map(|window| [window.startOffset, window.endOffset]);
        [tree.limitCount, tree.limitOffset]
            .into_iter()
            .chain(offsets)
            .filter_map(Expr::new)
            .collect()
    }

    /// Whether it has LIMIT 1, and no OFFSET.
    pub fn keeps_first_row(self) -> bool {
        let tree = self.tree();
        let limit = Expr::new(tree.limitCount).filter(|it| {
            it.nodes().len() <= 2 && it.nodes().pop().and_then(Expr::constant).is_some()
        });
        tree.limitOffset.is_null()
            && tree.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES
            && limit
                .and_then(|it| it.simplified().constant()?)
                .is_some_and(|it| it.get::<i64>() == 1)
    }

    pub fn without_distinct(self) -> Self {
        let copy = self.copy();
        copy.set_tree(pg_sys::Query {
            distinctClause: null_mut(),
            hasDistinctOn: false,
            ..copy.tree()
        });
        copy
    }

    /// The query without the LIMIT, and the outputs, that cannot change whether it has a row.
    pub fn for_existence(self) -> Self {
        let (copy, tree) = (self.copy(), self.tree());
        let limit = Expr::new(tree.limitCount)
            .filter(|it| it.nodes().len() <= 2 && tree.limitOffset.is_null());
        if limit.and_then(|it| it.simplified().constant()?).is_some_and(|it| it.get::<i64>() > 0) {
            copy.set_tree(pg_sys::Query { limitCount: null_mut(), ..copy.tree() });
        }
        if !copy.has_groups()
            && copy.unusual_clauses().all(|it| matches!(it, Clause::With | Clause::Subquery))
        {
            copy.set_tree(pg_sys::Query {
                targetList: null_mut(),
                sortClause: null_mut(),
                ..copy.tree()
            });
        }
        copy
    }
}

impl Expr {
    /// How many queries further out the table of a Var, or the groups of an aggregate, are.
    pub fn levels_up(self) -> usize {
        match self.tag() {
            NodeTag::T_Var => unsafe { (*self.as_ptr::<pg_sys::Var>()).varlevelsup as usize },
            NodeTag::T_Aggref => unsafe { (*self.as_ptr::<pg_sys::Aggref>()).agglevelsup as usize },
            NodeTag::T_GroupingFunc => unsafe {
                (*self.as_ptr::<pg_sys::GroupingFunc>()).agglevelsup as usize
            },
            _ => 0,
        }
    }

    /// Whether it is a column or an aggregate of an enclosing query.
    pub fn is_outer(self) -> bool {
        self.levels_up() > 0
    }

    /// Whether it is an aggregate with DISTINCT.
    pub fn is_distinct(self) -> bool {
        self.is_aggregate() && unsafe { !(*self.as_ptr::<pg_sys::Aggref>()).aggdistinct.is_null() }
    }

    /// The conditions and results of a CASE, and its ELSE.
    pub fn case_arms(self) -> Option<(Vec<(Self, Self)>, Self)> {
        let case = (self.tag() == NodeTag::T_CaseExpr)
            .then(|| unsafe { &*self.as_ptr::<pg_sys::CaseExpr>() })?;
        let operand = Self::new(case.arg);
        let arm = |when: &mut pg_sys::CaseWhen| {
            let test = Self::of(when.expr);
            // The comparison has a placeholder for the operand, and a nested CASE or array cast may have its own.
            let places = test
                .nodes()
                .into_iter()
                .filter(|node| node.tag() == NodeTag::T_CaseTestExpr)
                .count();
            let with_operand = |operand: Self| {
                test.rewrite(|node| (node.tag() == NodeTag::T_CaseTestExpr).then(|| operand.copy()))
            };
            Some((
                operand.map_or(Some(test), |it| (places == 1).then(|| with_operand(it)))?,
                Self::of(when.result),
            ))
        };
        Some((
            unsafe { list::items(case.args) }.into_iter().map(arm).collect::<Option<_>>()?,
            Self::of(case.defresult),
        ))
    }

    /// Whether its value is set by a node above it, as that of a subquery's output is in the test of IN.
    pub fn is_placeholder(self) -> bool {
        match self.tag() {
            NodeTag::T_Param => {
                (unsafe { (*self.as_ptr::<pg_sys::Param>()).paramkind })
                    != pg_sys::ParamKind::PARAM_EXTERN
            }
            tag => [NodeTag::T_CaseTestExpr, NodeTag::T_CoerceToDomainValue].contains(&tag),
        }
    }

    /// Whether it calls a volatile function, at any depth.
    pub fn is_volatile(self) -> bool {
        unsafe { pg_sys::contain_volatile_functions(self.as_ptr()) }
    }

    /// The same comparison with its sides exchanged.
    pub fn commuted(self) -> Option<Self> {
        let copy = (self.is_operator() && self.children().len() == 2).then(|| self.copy())?;
        let call = copy.as_ptr::<pg_sys::OpExpr>();
        (unsafe { pg_sys::get_commutator((*call).opno) } != Oid::INVALID).then(|| {
            unsafe { pg_sys::CommuteOpExpr(call) };
            copy
        })
    }

    /// A copy of it for the query so many levels further out, which all its columns belong to.
    pub fn lifted(self, levels: usize) -> Self {
        let copy = self.copy();
        unsafe { pg_sys::IncrementVarSublevelsUp(copy.as_ptr(), -(levels as i32), 0) };
        copy
    }

    /// A copy of it for a subquery so many levels further in.
    pub fn seen_from(self, levels: usize) -> Self {
        let copy = self.copy();
        unsafe { pg_sys::IncrementVarSublevelsUp(copy.as_ptr(), levels as i32, 0) };
        copy
    }

    pub(super) fn tag(self) -> NodeTag {
        unsafe { (*self.as_ptr::<Node>()).type_ }
    }

    /// Whether it is a call of GROUPING.
    pub fn is_grouping_call(self) -> bool {
        self.tag() == NodeTag::T_GroupingFunc
    }

    pub fn is_window_call(self) -> bool {
        self.tag() == NodeTag::T_WindowFunc
    }

    /// Whether it has a type, which a list, a subquery and the other parts of a larger node do not.
    pub fn is_value(self) -> bool {
        use NodeTag::*;
        let clauses = [
            T_FromExpr,
            T_JoinExpr,
            T_RangeTblFunction,
            T_TableFunc,
            T_TableSampleClause,
            T_CommonTableExpr,
        ];
        ![T_CaseWhen, T_List, T_Query, T_SortGroupClause, T_TargetEntry].contains(&self.tag())
            && !clauses.contains(&self.tag())
    }

    pub fn is_collate(self) -> bool {
        self.tag() == NodeTag::T_CollateExpr
    }

    /// `COLLATE` and its collation, or nothing if it has none.
    pub fn collate_clause(self) -> String {
        let name = (self.collation() != Oid::INVALID)
            .then(|| unsafe { text::read(pg_sys::generate_collation_name(self.collation())) });
        name.flatten().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
    }

    pub fn is_operator(self) -> bool {
        self.tag() == NodeTag::T_OpExpr
    }

    /// Whether it is an operator that gives NULL for a NULL operand.
    pub fn is_strict_operator(self) -> bool {
        self.is_operator()
            && self.functions().into_iter().all(|function| unsafe { pg_sys::func_strict(function) })
    }

    /// Whether this node itself returns a set.
    pub fn returns_set(self) -> bool {
        match self.tag() {
            NodeTag::T_FuncExpr => unsafe { (*self.as_ptr::<pg_sys::FuncExpr>()).funcretset },
            NodeTag::T_OpExpr => unsafe { (*self.as_ptr::<pg_sys::OpExpr>()).opretset },
            _ => false,
        }
    }

    /// Whether it is NULL wherever one of its columns is.
    pub fn is_strict(self) -> bool {
        !unsafe { pg_sys::contain_nonstrict_functions(self.as_ptr()) }
    }

    /// A copy of an aggregate with no FILTER.
    pub fn without_filter(self) -> Self {
        assert!(self.is_aggregate());
        let copy = self.copy();
        unsafe { (*copy.as_ptr::<pg_sys::Aggref>()).aggfilter = null_mut() };
        copy
    }

    /// Its argument, if it is NOT.
    pub fn negated(self) -> Option<Self> {
        let is_not = self.tag() == NodeTag::T_BoolExpr
            && unsafe { (*self.as_ptr::<pg_sys::BoolExpr>()).boolop }
                == pg_sys::BoolExprType::NOT_EXPR;
        is_not.then(|| self.children()[0])
    }
}
