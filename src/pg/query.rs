//! Analyzed SELECT statements.

use super::expr::Expr;
use super::table::with_cached_row;
use super::{compat, list, memory, role, sys, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, RTEKind};

// SAFETY, for this file: a `Query` is a live tree of our own, whose lists hold the node types that
// parsenodes.h states.

#[derive(Clone, Copy)]
pub struct Query(pub(super) *mut pg_sys::Query);

#[derive(Clone, Copy)]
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
}

pub struct FromItem {
    /// What `Shape::Column` calls it.
    pub index: usize,
    /// `None` for a subquery, a function or anything else that is not a relation.
    pub relation: Option<Oid>,
    pub is_only: bool,
    pub is_sampled: bool,
    /// Whether an outer join can put NULLs in its place.
    pub is_nullable: bool,
}

impl Query {
    /// `None` unless the text is one SELECT that creates nothing.
    pub fn parse(source: &str) -> Option<Self> {
        let source = text::c_string(source);
        unsafe {
            let statements = pg_sys::raw_parser(source, pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
            let &[statement] = &list::pointers::<pg_sys::RawStmt>(statements)[..] else {
                return None;
            };
            if (*(*statement).stmt).type_ != NodeTag::T_SelectStmt {
                return None;
            }
            let query = pg_sys::parse_analyze_fixedparams(
                statement,
                source,
                std::ptr::null(),
                0,
                std::ptr::null_mut(),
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

    fn tree<'a>(self) -> &'a mut pg_sys::Query {
        unsafe { &mut *self.0 }
    }

    fn entries<'a>(self) -> Vec<&'a mut pg_sys::TargetEntry> {
        unsafe { list::items(self.tree().targetList) }
    }

    fn flattened<T>(self, node: *mut T) -> Option<Expr> {
        Expr::new(unsafe { compat::flatten(self.0, node.cast()) })
    }

    /// The first clause that it has beyond SELECT, FROM, WHERE, GROUP BY, HAVING and ORDER BY.
    pub fn unusual_clause(self) -> Option<Clause> {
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
        .find_map(|(is_there, clause)| is_there.then_some(clause))
    }

    pub fn targets(self) -> Vec<Target> {
        let keys = unsafe { list::items::<pg_sys::SortGroupClause>(self.tree().groupClause) };
        let target = |entry: &mut pg_sys::TargetEntry| {
            let key = keys.iter().find(|key| key.tleSortGroupRef == entry.ressortgroupref);
            Target {
                expr: self.flattened(entry.expr).expect("a target has an expression"),
                name: unsafe { text::read(entry.resname) },
                is_output: !entry.resjunk,
                is_key: key.is_some(),
                is_sortable_key: key.is_some_and(|key| key.sortop != Oid::INVALID),
            }
        };
        self.entries().into_iter().map(target).collect()
    }

    pub fn where_clause(self) -> Option<Expr> {
        Expr::new(unsafe { (*self.tree().jointree).quals })
    }

    /// The targets, the conditions of the joins, WHERE and HAVING.
    pub fn expressions(self) -> Vec<Expr> {
        let query = self.tree();
        let mut conditions = vec![query.havingQual];
        self.walk_from(query.jointree.cast(), false, &mut Vec::new(), &mut conditions);
        let targets = self.targets().into_iter().map(|target| target.expr);
        targets
            .chain(conditions.into_iter().filter_map(|condition| self.flattened(condition)))
            .collect()
    }

    pub fn from(self) -> Vec<FromItem> {
        let mut items = Vec::new();
        self.walk_from(self.tree().jointree.cast(), false, &mut items, &mut Vec::new());
        items
    }

    fn walk_from(
        self,
        node: *mut Node,
        is_nullable: bool,
        items: &mut Vec<FromItem>,
        conditions: &mut Vec<*mut Node>,
    ) {
        use pg_sys::JoinType::{JOIN_FULL, JOIN_LEFT, JOIN_RIGHT};
        unsafe {
            pg_sys::check_stack_depth();
            match (*node).type_ {
                NodeTag::T_FromExpr => {
                    let from = &*node.cast::<pg_sys::FromExpr>();
                    conditions.push(from.quals);
                    for item in list::pointers(from.fromlist) {
                        self.walk_from(item, is_nullable, items, conditions);
                    }
                }
                NodeTag::T_JoinExpr => {
                    let join = &*node.cast::<pg_sys::JoinExpr>();
                    conditions.push(join.quals);
                    for (side, nulled_by) in [(join.larg, JOIN_RIGHT), (join.rarg, JOIN_LEFT)] {
                        let is_nullable =
                            is_nullable || [nulled_by, JOIN_FULL].contains(&join.jointype);
                        self.walk_from(side, is_nullable, items, conditions);
                    }
                }
                _ => {
                    let index = (*node.cast::<pg_sys::RangeTblRef>()).rtindex as usize;
                    let entry =
                        &*list::pointers::<pg_sys::RangeTblEntry>(self.tree().rtable)[index - 1];
                    items.push(FromItem {
                        index,
                        relation: (entry.rtekind == RTEKind::RTE_RELATION).then_some(entry.relid),
                        is_only: !entry.inh,
                        is_sampled: !entry.tablesample.is_null(),
                        is_nullable,
                    });
                }
            }
        }
    }

    /// Drops ORDER BY, and makes outputs of the keys that only GROUP BY mentions and of `aggregate`.
    pub fn expose_keys_and_add(self, aggregate: Expr) {
        let query = self.tree();
        let kept = self
            .entries()
            .into_iter()
            .zip(self.targets())
            .filter(|(_, target)| target.is_output || target.is_key);
        let added = unsafe {
            &mut *pg_sys::makeTargetEntry(aggregate.as_ptr(), 0, std::ptr::null_mut(), false)
        };
        let entries =
            kept.map(|(entry, _)| entry).chain([added]).zip(1..).map(|(entry, number)| {
                (entry.resno, entry.resjunk) = (number, false);
                std::ptr::from_mut(entry)
            });
        query.targetList = list::of(entries);
        query.sortClause = std::ptr::null_mut();
        query.hasAggs = true;
    }

    /// Stores the query as a view, without parsing anything again, in a schema that `owner` need
    /// have no right to create in. There must be a name for each target.
    pub fn store_as_view(self, schema: &str, name: &str, columns: &[String], owner: Oid) -> Oid {
        assert_eq!(columns.len(), self.entries().len());
        let definitions = self.entries().into_iter().zip(columns).map(|(entry, name)| unsafe {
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
        role::with_identity(role::SYSTEM, || unsafe {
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
        })
    }

    /// For `SELECT … FROM a_view`: the query with its views expanded, and the view's query in it.
    pub fn expand_view(self) -> (Self, Self) {
        unsafe {
            let outer = Self(list::pointers(pg_sys::QueryRewrite(self.0))[0]);
            let view = &list::items::<pg_sys::RangeTblEntry>(outer.tree().rtable)[0];
            assert!(view.rtekind == RTEKind::RTE_SUBQUERY);
            (outer, Self(view.subquery))
        }
    }

    /// Adds to WHERE a boolean over the query's own tables.
    pub fn add_condition(self, condition: Expr) {
        unsafe {
            let from = self.tree().jointree;
            (*from).quals = pg_sys::make_and_qual((*from).quals, condition.as_ptr());
        }
    }

    /// Makes an output NULL, so that what it came from need not be computed. Columns count from zero.
    pub fn blank_output(self, column: usize) {
        let entry = &mut self.entries()[column];
        entry.expr = Expr::of(entry.expr).as_constant(None).as_ptr();
    }

    /// Applies `Expr::rewrite` to the targets and to HAVING.
    pub fn rewrite_outputs(self, mut replace: impl FnMut(Expr) -> Option<Expr>) {
        for entry in self.entries() {
            entry.expr = Expr::of(entry.expr).rewrite(&mut replace).as_ptr();
        }
        if let Some(having) = Expr::new(self.tree().havingQual) {
            self.tree().havingQual = having.rewrite(&mut replace).as_ptr();
        }
    }
}
