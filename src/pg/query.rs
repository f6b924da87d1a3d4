//! Analyzed SELECT statements.

use super::executor::Rows;
use super::expr::Expr;
use super::table::with_cached_row;
use super::{compat, list, memory, role, sys, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, RTEKind};

// SAFETY, for this file: a `Query` is a live tree of our own, whose lists hold the node types that
// parsenodes.h states.

/// Two are equal if they are the very same tree.
#[derive(Clone, Copy, PartialEq)]
pub struct Query(pub(super) *mut pg_sys::Query);

#[derive(Clone, Copy, PartialEq)]
pub enum Clause {
    With,
    SetOperation,
    Distinct,
    Limit,
    Window,
    Subquery,
    GroupingSets,
    SetFunction,
    RowLocking,
}

pub struct Target {
    pub expr: Expr,
    pub name: Option<String>,
    /// False for what only GROUP BY or ORDER BY mentions.
    pub is_output: bool,
    pub is_key: bool,
    pub is_sortable_key: bool,
    pub is_hashable_key: bool,
}

pub struct FromItem {
    /// What `NodeKind::Var` calls it.
    pub index: usize,
    /// `None` for a subquery, a function or anything else that is not a relation.
    pub relation: Option<Oid>,
    pub is_only: bool,
    pub is_sampled: bool,
    /// Whether an outer join can put NULLs in its place.
    pub is_nullable: bool,
}

/// WHERE, or the ON of a join.
pub struct Condition {
    pub expr: Expr,
    pub is_join: bool,
    /// For an outer join, the tables that are NULL where it does not hold.
    pub nullable: Vec<usize>,
    /// The items of FROM whose joined rows it is tested on.
    pub items: Vec<usize>,
    /// Where the tree has it, and the `JoinExpr` or `FromExpr` that it belongs to.
    pub(super) place: *mut *mut Node,
    pub(super) node: *mut Node,
}

impl Query {
    /// `None` unless the text is one SELECT that creates nothing.
    pub fn parse(source: &str) -> Option<Self> {
        Self::analyze(source, &[], None)
    }

    /// A SELECT of our own, which can read `input` as the table of that name.
    pub fn of(source: &str, input: Option<&Rows>) -> Self {
        Self::analyze(source, &[], input).expect("the text is one SELECT")
    }

    /// As `of`, with each table in FROM replaced by another, which keeps its name as an alias.
    pub fn on_other_tables(source: &str, other: impl Fn(Oid) -> Oid) -> Self {
        unsafe fn replace(item: *mut Node, other: &dyn Fn(Oid) -> Oid) {
            unsafe {
                pg_sys::check_stack_depth();
                if (*item).type_ == NodeTag::T_JoinExpr {
                    let join = &*item.cast::<pg_sys::JoinExpr>();
                    [join.larg, join.rarg].into_iter().for_each(|side| replace(side, other));
                } else if (*item).type_ == NodeTag::T_RangeVar
                    && let Some(table) = super::utility::resolve(item.cast())
                {
                    let name = &mut *item.cast::<pg_sys::RangeVar>();
                    if name.alias.is_null() {
                        name.alias = pg_sys::makeAlias(name.relname, std::ptr::null_mut());
                    }
                    name.relname = pg_sys::get_rel_name(other(table));
                }
            }
        }
        let adjust = |select: &pg_sys::SelectStmt| unsafe {
            list::pointers(select.fromClause).into_iter().for_each(|item| replace(item, &other))
        };
        Self::adjusted(source, &[], None, &adjust).expect("the text is one SELECT")
    }

    pub(super) fn analyze(source: &str, parameters: &[Oid], input: Option<&Rows>) -> Option<Self> {
        Self::adjusted(source, parameters, input, &|_| ())
    }

    fn adjusted(
        source: &str,
        parameters: &[Oid],
        input: Option<&Rows>,
        adjust: &dyn Fn(&pg_sys::SelectStmt),
    ) -> Option<Self> {
        let source = text::c_string(source);
        unsafe {
            let statements = pg_sys::raw_parser(source, pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
            let &[statement] = &list::pointers::<pg_sys::RawStmt>(statements)[..] else {
                return None;
            };
            if (*(*statement).stmt).type_ != NodeTag::T_SelectStmt {
                return None;
            }
            adjust(&*(*statement).stmt.cast());
            let query = pg_sys::parse_analyze_fixedparams(
                statement,
                source,
                parameters.as_ptr(),
                parameters.len() as i32,
                Rows::environment(input.as_slice()),
            );
            ((*query).commandType == pg_sys::CmdType::CMD_SELECT).then_some(Self(query))
        }
    }

    /// A view's query, read without locking the view.
    pub fn of_view(view: Oid) -> Option<Self> {
        let (cache, column) = (pg_sys::SysCacheIdentifier::RULERELNAME, sys::PG_REWRITE_EV_ACTION);
        with_cached_row(cache, view, Some("_RETURN"), column, pg_sys::TEXTOID, |tree| unsafe {
            let actions = pg_sys::stringToNode(pg_sys::text_to_cstring(tree.datum.cast_mut_ptr()));
            Self(list::pointers(actions.cast())[0])
        })
    }

    pub fn copy(self) -> Self {
        Self(unsafe { pg_sys::copyObjectImpl(self.0.cast()) }.cast())
    }

    /// A copy of the top node. Changes go through the pointer, so no reference to the tree is ever held.
    pub(super) fn tree(self) -> pg_sys::Query {
        unsafe { *self.0 }
    }

    pub(super) fn entry_pointers(self) -> Vec<*mut pg_sys::TargetEntry> {
        unsafe { list::pointers(self.tree().targetList) }
    }

    pub(super) fn entries(self) -> Vec<pg_sys::TargetEntry> {
        self.entry_pointers().into_iter().map(|entry| unsafe { *entry }).collect()
    }

    pub(super) fn flattened<T>(self, node: *mut T) -> Option<Expr> {
        Expr::new(unsafe { compat::flatten(self.0, node.cast()) })
    }

    /// The first clause that it has beyond SELECT, FROM, WHERE, GROUP BY, HAVING and ORDER BY.
    pub fn unusual_clause(self) -> Option<Clause> {
        self.unusual_clauses().next()
    }

    pub fn has(self, clause: Clause) -> bool {
        self.unusual_clauses().any(|it| it == clause)
    }

    pub fn unusual_clauses(self) -> impl Iterator<Item = Clause> {
        let query = self.tree();
        [
            (!query.cteList.is_null(), Clause::With),
            (!query.setOperations.is_null(), Clause::SetOperation),
            (!query.distinctClause.is_null(), Clause::Distinct),
            (!query.limitCount.is_null() || !query.limitOffset.is_null(), Clause::Limit),
            (query.hasWindowFuncs || !query.windowClause.is_null(), Clause::Window),
            (query.hasSubLinks, Clause::Subquery),
            (!query.groupingSets.is_null(), Clause::GroupingSets),
            (query.hasTargetSRFs, Clause::SetFunction),
            (!query.rowMarks.is_null(), Clause::RowLocking),
        ]
        .into_iter()
        .filter_map(|(is_there, clause)| is_there.then_some(clause))
    }

    pub fn targets(self) -> Vec<Target> {
        let keys = unsafe { list::items::<pg_sys::SortGroupClause>(self.tree().groupClause) };
        let target = |entry: pg_sys::TargetEntry| {
            let key = keys.iter().find(|key| key.tleSortGroupRef == entry.ressortgroupref);
            Target {
                expr: self.flattened(entry.expr).expect("a target has an expression"),
                name: unsafe { text::read(entry.resname) },
                is_output: !entry.resjunk,
                is_key: key.is_some(),
                is_sortable_key: key.is_some_and(|key| key.sortop != Oid::INVALID),
                is_hashable_key: key.is_some_and(|key| key.hashable),
            }
        };
        self.entries().into_iter().map(target).collect()
    }

    pub fn where_clause(self) -> Option<Expr> {
        Expr::new(unsafe { self.tree().jointree.as_ref() }?.quals)
    }

    pub fn having(self) -> Option<Expr> {
        self.flattened(self.tree().havingQual)
    }

    /// The targets, HAVING, the conditions of the joins and WHERE, and the calls in FROM.
    pub fn expressions(self) -> Vec<Expr> {
        let (targets, opens) =
            (self.targets().into_iter().map(|target| target.expr), self.has(Clause::Subquery));
        let conditions =
            self.conditions().into_iter().flat_map(|condition| match opens && !condition.is_join {
                true => self.opened_where(),
                false => vec![condition.expr],
            });
        targets.chain(self.having()).chain(conditions).chain(self.function_calls()).collect()
    }

    pub fn from(self) -> Vec<FromItem> {
        if self.tree().jointree.is_null() {
            return Vec::new();
        }
        self.walk_from(self.tree().jointree.cast(), false, &mut Vec::new())
    }

    /// Each comes after those of the joins below it.
    pub fn conditions(self) -> Vec<Condition> {
        let mut conditions = Vec::new();
        self.walk_from(self.tree().jointree.cast(), false, &mut conditions);
        conditions
    }

    /// Replaces WHERE and each ON. `None` is true.
    pub fn rewrite_conditions(self, replace: impl Fn(&Condition) -> Option<Expr>) {
        for condition in self.conditions() {
            unsafe {
                *condition.place = replace(&condition).map_or(std::ptr::null_mut(), Expr::as_ptr)
            };
        }
    }

    fn walk_from(
        self,
        node: *mut Node,
        is_nullable: bool,
        conditions: &mut Vec<Condition>,
    ) -> Vec<FromItem> {
        use pg_sys::JoinType::{JOIN_FULL, JOIN_LEFT, JOIN_RIGHT};
        let (mut items, mut nullable) = (Vec::new(), Vec::new());
        unsafe { pg_sys::check_stack_depth() };
        let (place, is_join) = match unsafe { (*node).type_ } {
            NodeTag::T_FromExpr => {
                let from = unsafe { &*node.cast::<pg_sys::FromExpr>() };
                for item in unsafe { list::pointers(from.fromlist) } {
                    items.extend(self.walk_from(item, is_nullable, conditions));
                }
                (unsafe { &raw mut (*node.cast::<pg_sys::FromExpr>()).quals }, false)
            }
            NodeTag::T_JoinExpr => {
                let join = unsafe { &*node.cast::<pg_sys::JoinExpr>() };
                for (side, nulled_by) in [(join.larg, JOIN_RIGHT), (join.rarg, JOIN_LEFT)] {
                    let is_nulled = [nulled_by, JOIN_FULL].contains(&join.jointype);
                    let below = self.walk_from(side, is_nullable || is_nulled, conditions);
                    nullable.extend(below.iter().map(|item| item.index).filter(|_| is_nulled));
                    items.extend(below);
                }
                (unsafe { &raw mut (*node.cast::<pg_sys::JoinExpr>()).quals }, true)
            }
            _ => {
                let index = unsafe { (*node.cast::<pg_sys::RangeTblRef>()).rtindex } as usize;
                let entry = self.range_entry(index);
                return vec![FromItem {
                    index,
                    relation: (entry.rtekind == RTEKind::RTE_RELATION).then_some(entry.relid),
                    is_only: !entry.inh,
                    is_sampled: !entry.tablesample.is_null(),
                    is_nullable,
                }];
            }
        };
        // An outer join has a condition even if it has no ON, as with NATURAL JOIN on no column.
        let always = || Expr::of(unsafe { pg_sys::makeBoolConst(true, false) });
        let expr =
            self.flattened(unsafe { *place }).or_else(|| (!nullable.is_empty()).then(always));
        let indexes = || items.iter().map(|item| item.index).collect();
        conditions.extend(expr.map(|expr| Condition {
            expr,
            is_join,
            nullable,
            items: indexes(),
            place,
            node,
        }));
        items
    }

    pub(super) fn range_pointer(self, index: usize) -> *mut pg_sys::RangeTblEntry {
        unsafe { list::cells(self.tree().rtable)[index - 1].ptr_value.cast() }
    }

    pub(super) fn range_entry(self, index: usize) -> pg_sys::RangeTblEntry {
        unsafe { *self.range_pointer(index) }
    }

    pub(super) fn set_tree(self, tree: pg_sys::Query) {
        unsafe { *self.0 = tree };
    }

    /// Stores the query as a view, without parsing anything again, in a schema that `owner` need
    /// have no right to create in. There must be a name for each output.
    pub fn store_as_view(self, schema: &str, name: &str, columns: &[String], owner: Oid) -> Oid {
        assert_eq!(columns.len(), self.entries().iter().filter(|entry| !entry.resjunk).count());
        let definitions =
            self.entry_pointers().into_iter().zip(columns).map(|(entry, name)| unsafe {
                let entry = &mut *entry;
                let node = entry.expr.cast();
                entry.resname = text::c_string(name);
                pg_sys::makeColumnDef(
                    entry.resname,
                    pg_sys::exprType(node),
                    pg_sys::exprTypmod(node),
                    pg_sys::exprCollation(node),
                )
            });
        let statement = memory::boxed(pg_sys::CreateStmt {
            type_: NodeTag::T_CreateStmt,
            relation: unsafe {
                pg_sys::makeRangeVar(text::c_string(schema), text::c_string(name), -1)
            },
            tableElts: list::of(definitions),
            ..Default::default()
        });
        let store = || unsafe {
            let kind = pg_sys::RELKIND_VIEW as _;
            let view = pg_sys::DefineRelation(
                statement,
                kind,
                owner,
                std::ptr::null_mut(),
                std::ptr::null(),
            )
            .objectId;
            pg_sys::CommandCounterIncrement();
            sys::StoreViewQuery(view, self.0, false);
            pg_sys::CommandCounterIncrement();
            view
        };
        role::with_identity(role::SYSTEM, || super::snapshot::with_any(store))
    }

    /// Makes it the query of a view that is locked. PostgreSQL checks that the columns are the same.
    pub fn store_in(self, view: Oid) {
        role::with_identity(role::SYSTEM, || unsafe {
            sys::StoreViewQuery(view, self.0, true);
            pg_sys::CommandCounterIncrement();
        });
    }

    /// The query with its views expanded.
    pub fn expanded(self) -> Self {
        Self(unsafe { list::pointers(pg_sys::QueryRewrite(self.0)) }[0])
    }

    /// The arm of a UNION, or the expanded view, that stands at a position in the range table.
    pub fn subquery(self, index: usize) -> Self {
        let entry = self.range_entry(index);
        assert!(entry.rtekind == RTEKind::RTE_SUBQUERY);
        Self(entry.subquery)
    }

    /// Whether its plan has a nested loop that scans some `Rows` again for each outer row.
    pub fn rescans_input(self) -> bool {
        // SAFETY: the planner has just made the tree, whose children are plans or null.
        unsafe {
            let plan = pg_sys::pg_plan_query(self.0, c"".as_ptr(), 0, std::ptr::null_mut());
            let mut left = vec![((*plan).planTree, false)];
            while let Some((node, is_inner)) = left.pop() {
                let Some(node) = node.as_ref() else { continue };
                if is_inner && node.type_ == pg_sys::NodeTag::T_NamedTuplestoreScan {
                    return true;
                }
                let is_loop = node.type_ == pg_sys::NodeTag::T_NestLoop;
                left.extend([(node.lefttree, is_inner), (node.righttree, is_inner || is_loop)]);
            }
        }
        false
    }

    /// How many rows the planner expects of a query on tables.
    pub fn estimate(self) -> f64 {
        self.rows_and_cost().0
    }

    pub fn rows_and_cost(self) -> (f64, f64) {
        let options = pg_sys::CURSOR_OPT_PARALLEL_OK as i32;
        let plan = unsafe {
            &*(*pg_sys::pg_plan_query(self.0, c"".as_ptr(), options, std::ptr::null_mut())).planTree
        };
        (plan.plan_rows, plan.total_cost)
    }
}
