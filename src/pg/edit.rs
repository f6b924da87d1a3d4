//! Changing analyzed queries, and making expressions for them.

use super::expr::{Expr, NodeKind};
use super::query::Query;
use super::{list, memory, role, text, types};
use pgrx::pg_sys::{self, NodeTag};

// SAFETY, for this file: a `Query` is a live tree of our own, and what is put into it is a live node.

impl Expr {
    /// A copy whose columns are all of table 1.
    pub fn on_table_1(self) -> Self {
        self.rewrite(|node| match node.node_kind() {
            NodeKind::Var { column, .. } => Some(node.as_column(1, column)),
            _ => None,
        })
    }

    /// A copy with each column replaced. They count from zero here.
    pub fn with_columns(self, replace: impl Fn(usize) -> Self) -> Self {
        self.rewrite(|node| match node.node_kind() {
            NodeKind::Var { column, .. } => Some(replace(column as usize - 1)),
            _ => None,
        })
    }

    /// This value with the type, modifier and collation of `wanted`. They may differ only by a domain, which is not checked.
    pub fn declared_like(self, wanted: Self) -> Self {
        if types::base_type(self.type_oid()) != types::base_type(wanted.type_oid()) {
            super::error::internals_altered();
        }
        let (kind, form) = (wanted.type_oid(), pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        Self::of(unsafe {
            pg_sys::makeRelabelType(
                self.as_ptr(),
                kind,
                wanted.modifier(),
                wanted.collation(),
                form,
            )
        })
    }

    /// The expression that `text` spells, with `arguments` for `$1`, `$2` and so on. Its collations
    /// are not worked out, so it is for `Query::regrouped`, which does that.
    pub fn template(text: &str, arguments: &[Self]) -> Self {
        let types: Vec<_> = arguments.iter().map(|argument| argument.type_oid()).collect();
        let query = Query::analyze(&format!("SELECT {text}"), &types, None);
        query.expect("the text is one expression").targets()[0].expr.rewrite(|node| {
            match node.node_kind() {
                NodeKind::Param(number) => Some(arguments[number - 1].copy()),
                _ => None,
            }
        })
    }
}

/// Runs `work` under settings with which values read back as they were printed.
pub fn as_portable_text<R>(work: impl FnOnce() -> R) -> R {
    let settings = [
        ("extra_float_digits", "1"),
        ("DateStyle", "ISO"),
        ("IntervalStyle", "postgres"),
        ("array_nulls", "on"),
        ("transform_null_equals", "off"),
        ("standard_conforming_strings", "on"),
    ];
    role::with_settings(&settings, work)
}

#[derive(Clone, Copy)]
pub struct Output {
    pub expr: Expr,
    pub is_key: bool,
}

impl Query {
    /// A new query on the same FROM. It is printed and parsed again, so PostgreSQL checks it as it
    /// will after a restore. The caller has fixed `search_path`.
    pub fn regrouped(self, outputs: &[Output], filter: &[Expr], having: &[Expr]) -> Self {
        let copy = self.copy();
        // SAFETY: nothing else has the copy.
        let query = unsafe { &mut *copy.0 };
        let numbered = || outputs.iter().zip(1..);
        query.targetList = list::of(numbered().map(|(output, number)| unsafe {
            let name = text::c_string(&format!("c{number}"));
            let entry = pg_sys::makeTargetEntry(output.expr.copy().as_ptr(), number, name, false);
            (*entry).ressortgroupref = number as _;
            entry
        }));
        query.groupClause =
            list::of(numbered().filter(|(output, _)| output.is_key).map(|(_, number)| {
                memory::boxed(pg_sys::SortGroupClause {
                    type_: NodeTag::T_SortGroupClause,
                    tleSortGroupRef: number as _,
                    ..Default::default()
                })
            }));
        let clause =
            |parts| Expr::all(parts).map_or(std::ptr::null_mut(), |all| all.copy().as_ptr());
        unsafe { (*query.jointree).quals = clause(filter) };
        (query.havingQual, query.sortClause) = (clause(having), std::ptr::null_mut());
        as_portable_text(|| Self::of(&copy.text(), None))
    }

    /// Makes a SELECT of nothing into one that aggregates. Unlike `regrouped`, it parses nothing, and so
    /// looks up no names. The expressions must have their collations.
    pub fn aggregate(self, outputs: &[Output], having: Option<Expr>) {
        self.set_outputs(outputs.iter().map(|output| output.expr.copy()));
        let keys =
            self.entry_pointers().into_iter().zip(outputs).filter(|(_, output)| output.is_key);
        let clause = |(entry, output): (*mut pg_sys::TargetEntry, &Output)| {
            let entry = unsafe { &mut *entry };
            entry.ressortgroupref = entry.resno as _;
            let mut key = pg_sys::SortGroupClause {
                type_: NodeTag::T_SortGroupClause,
                tleSortGroupRef: entry.ressortgroupref,
                ..Default::default()
            };
            unsafe {
                pg_sys::get_sort_group_operators(
                    output.expr.type_oid(),
                    false,
                    true,
                    false,
                    &mut key.sortop,
                    &mut key.eqop,
                    std::ptr::null_mut(),
                    &mut key.hashable,
                );
            }
            memory::boxed(key)
        };
        self.set_tree(pg_sys::Query {
            groupClause: list::of(keys.map(clause)),
            havingQual: having.map_or(std::ptr::null_mut(), Expr::as_ptr),
            hasAggs: true,
            ..self.tree()
        });
    }

    pub fn text(self) -> String {
        unsafe { text::read(pg_sys::pg_get_querydef(self.0, false)) }.unwrap_or_default()
    }

    pub fn set_where(self, conditions: &[Expr]) {
        unsafe {
            (*self.tree().jointree).quals =
                Expr::all(conditions).map_or(std::ptr::null_mut(), Expr::as_ptr)
        };
    }

    pub fn remove_having(self) {
        unsafe { (*self.0).havingQual = std::ptr::null_mut() };
    }

    /// Leaves the outputs from `first` on to GROUP BY.
    pub fn hide_outputs_from(self, first: usize) {
        self.entry_pointers()
            .into_iter()
            .skip(first)
            .for_each(|entry| unsafe { (*entry).resjunk = true });
    }

    /// Shows its first outputs under `names`, and leaves out the keys that `is_unwanted` picks. It is for printing.
    pub fn name_outputs(self, names: &[String], is_unwanted: impl Fn(Expr) -> bool) {
        self.hide_outputs_from(names.len());
        for (entry, name) in self.entry_pointers().into_iter().zip(names) {
            unsafe { (*entry).resname = text::c_string(name) };
        }
        let is_wanted = |&key: &*mut pg_sys::SortGroupClause| {
            !is_unwanted(Expr::of(unsafe {
                pg_sys::get_sortgroupclause_expr(key, self.tree().targetList)
            }))
        };
        let keys = unsafe { list::pointers(self.tree().groupClause) };
        self.set_tree(pg_sys::Query {
            groupClause: list::of(keys.into_iter().filter(is_wanted)),
            ..self.tree()
        });
    }

    /// The subquery, the expanded view or the query's own CTE at a position, unless it is a set operation.
    pub fn inner_select(self, index: usize) -> Option<Self> {
        let entry = self.range_entry(index);
        let inner = match entry.rtekind {
            pg_sys::RTEKind::RTE_SUBQUERY => Self(entry.subquery),
            pg_sys::RTEKind::RTE_CTE if entry.ctelevelsup == 0 => unsafe {
                let mut all =
                    list::items::<pg_sys::CommonTableExpr>(self.tree().cteList).into_iter();
                Self(
                    all.find(|it| text::read(it.ctename) == text::read(entry.ctename))?
                        .ctequery
                        .cast(),
                )
            },
            _ => return None,
        };
        (inner.tree().commandType == pg_sys::CmdType::CMD_SELECT
            && inner.tree().setOperations.is_null())
        .then_some(inner)
    }

    /// The relations that it names itself need no rights.
    pub fn waive_rights(self) {
        unsafe { super::compat::waive_rights(self.0) }
    }

    /// The subquery or expanded view at a position, if a condition on its outputs may be copied into it.
    pub fn plain_subquery(self, index: usize) -> Option<Self> {
        let entry = self.range_entry(index);
        let is_plain = entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY && !entry.security_barrier;
        is_plain.then_some(Self(entry.subquery)).filter(|inner| inner.unusual_clause().is_none())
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
        self.set_output(column, Expr::of(self.entries()[column].expr).as_constant(None));
    }

    /// An expression in which column `n` of table 1 stands for output `n`, written out in full.
    pub fn over_outputs(self, expr: Expr) -> Expr {
        let entries = self.entries();
        expr.with_columns(|output| Expr::of(entries[output].expr).copy())
    }

    /// The output must be no group key.
    pub fn set_output(self, column: usize, expr: Expr) {
        let entry = self.entry_pointers()[column];
        unsafe { (*entry).expr = expr.as_ptr() };
    }

    /// For a query that neither groups nor sorts.
    pub fn set_outputs(self, exprs: impl IntoIterator<Item = Expr>) {
        let outputs = list::of(exprs.into_iter().zip(1..).map(|(expr, number)| unsafe {
            pg_sys::makeTargetEntry(expr.as_ptr(), number, text::c_string("output"), false)
        }));
        unsafe { (*self.0).targetList = outputs };
    }

    /// Applies `Expr::rewrite` to the targets and to HAVING.
    pub fn rewrite_outputs(self, mut replace: impl FnMut(Expr) -> Option<Expr>) {
        for (column, entry) in self.entries().into_iter().enumerate() {
            self.set_output(column, Expr::of(entry.expr).rewrite(&mut replace));
        }
        if let Some(having) = Expr::new(self.tree().havingQual) {
            let having = having.rewrite(&mut replace);
            unsafe { (*self.0).havingQual = having.as_ptr() };
        }
    }

    pub fn set_limit(self, rows: i64) {
        let limit = Expr::template(&format!("'{rows}'::bigint"), &[]);
        self.set_tree(pg_sys::Query { limitCount: limit.as_ptr(), ..self.tree() });
    }

    /// Reads `stand_in` in place of a table. Its first outputs are the table's `columns`, which must be all that the
    /// query uses. A domain's base type will do for it. Returns its other outputs, as more columns of that table.
    pub fn replace_table(self, index: usize, stand_in: Self, columns: &[i16]) -> Vec<Expr> {
        let (entry, outputs) = (self.range_entry(index), stand_in.targets());
        let is_its =
            |node: &Expr| matches!(node.node_kind(), NodeKind::Var { table, .. } if table == index);
        let used: Vec<Expr> =
            self.expressions().into_iter().flat_map(Expr::nodes).filter(is_its).collect();
        let output = |column: i16| {
            let wanted = *used.iter().find(|node| node.column() == Some((index, column)))?;
            let given =
                columns.iter().position(|&known| known == column).and_then(|at| outputs.get(at));
            Some(
                given
                    .unwrap_or_else(|| super::error::internals_altered())
                    .expr
                    .declared_like(wanted),
            )
        };
        let width = unsafe { list::cells((*entry.eref).colnames) }.len() as i16;
        let unused =
            Expr::of(unsafe { pg_sys::makeNullConst(pg_sys::INT4OID, -1, pg_sys::Oid::INVALID) });
        let others = || outputs.iter().skip(columns.len()).map(|other| other.expr);
        let own = (1..=width).map(|column| output(column).unwrap_or(unused));
        stand_in.set_outputs(own.chain(others()));
        let names = unsafe { list::pointers::<pg_sys::String>((*entry.eref).colnames) };
        let more = others().map(|_| unsafe { pg_sys::makeString(text::c_string("other")) });
        let names = list::of(names.into_iter().chain(more));
        let subquery = pg_sys::RangeTblEntry {
            type_: NodeTag::T_RangeTblEntry,
            rtekind: pg_sys::RTEKind::RTE_SUBQUERY,
            subquery: stand_in.0,
            eref: unsafe { pg_sys::makeAlias((*entry.eref).aliasname, names) },
            inFromCl: true,
            ..Default::default()
        };
        unsafe { *self.range_pointer(index) = subquery };
        // From PostgreSQL 16 on, a column says which outer joins can null it, as one that the query selects does already.
        let selected =
            self.targets().into_iter().flat_map(|target| target.expr.nodes()).find(is_its);
        let other = |(other, column): (Expr, i16)| {
            let new = other.as_column(index, column);
            selected.into_iter().for_each(|model| unsafe {
                super::compat::null_like(new.as_ptr(), model.as_ptr())
            });
            new
        };
        others().zip(width + 1..).map(other).collect()
    }
}
