//! Expression trees.

use super::datum::Value;
use super::{list, types};
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use std::ffi::c_void;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::NonNull;

/// A node of an analyzed expression. It is always a live node that the tree walkers know.
#[derive(Clone, Copy)]
pub struct Expr(NonNull<Node>);

pub enum NodeKind {
    Var {
        table: usize,
        column: i16,
    },
    Const(Option<Value>),
    Param(usize),
    FuncExpr {
        function: Oid,
        arguments: Vec<Expr>,
    },
    OpExpr {
        operator: Oid,
        arguments: Vec<Expr>,
    },
    /// `left op ANY (array)`, or `ALL`.
    ScalarArrayOpExpr {
        operator: Oid,
        is_any: bool,
        left: Expr,
        array: Expr,
    },
    Aggref {
        function: Oid,
        arguments: Vec<Expr>,
        filter: Option<Expr>,
        is_distinct_or_ordered: bool,
    },
    /// A cast that changes nothing but the type.
    RelabelType(Expr),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    NullTest {
        argument: Expr,
        is_null: bool,
    },
    /// NOT, IS TRUE and their like, which call no function.
    Logic,
    /// CURRENT_DATE, CURRENT_USER and their like.
    SqlValueFunction,
    XmlExpr(Vec<Expr>),
    Other,
}

impl Expr {
    /// Callers within this module pass only null or a live expression.
    pub(super) fn new<T>(node: *mut T) -> Option<Self> {
        NonNull::new(node.cast()).map(Self)
    }

    pub(super) fn of<T>(node: *mut T) -> Self {
        Self::new(node).expect("the expression is there")
    }

    pub(super) fn as_ptr<T>(self) -> *mut T {
        self.0.as_ptr().cast()
    }

    /// # Safety
    /// `nodes` must be null or a list of expressions.
    pub(super) unsafe fn all_of(nodes: *mut pg_sys::List) -> Vec<Self> {
        // SAFETY: as the caller vouches.
        unsafe { list::pointers::<Node>(nodes) }.into_iter().filter_map(Self::new).collect()
    }

    pub(super) fn list(exprs: &[Self]) -> *mut pg_sys::List {
        list::of(exprs.iter().map(|expr| expr.as_ptr::<Node>()))
    }

    // SAFETY, for the rest of this file: `self` is a live expression, and its tag tells its type.

    pub fn node_kind(self) -> NodeKind {
        macro_rules! node {
            ($kind:ident) => {
                &*self.as_ptr::<pg_sys::$kind>()
            };
        }
        unsafe {
            match self.0.as_ref().type_ {
                NodeTag::T_Var => {
                    let var = node!(Var);
                    NodeKind::Var { table: var.varno as usize, column: var.varattno }
                }
                NodeTag::T_Const => {
                    let constant = node!(Const);
                    let value = Value { datum: constant.constvalue, type_oid: constant.consttype };
                    NodeKind::Const((!constant.constisnull).then_some(value))
                }
                NodeTag::T_Param => NodeKind::Param(node!(Param).paramid as usize),
                NodeTag::T_FuncExpr => {
                    let call = node!(FuncExpr);
                    NodeKind::FuncExpr { function: call.funcid, arguments: Self::all_of(call.args) }
                }
                NodeTag::T_OpExpr => {
                    let call = node!(OpExpr);
                    NodeKind::OpExpr { operator: call.opno, arguments: Self::all_of(call.args) }
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let call = node!(ScalarArrayOpExpr);
                    let sides = Self::all_of(call.args);
                    NodeKind::ScalarArrayOpExpr {
                        operator: call.opno,
                        is_any: call.useOr,
                        left: sides[0],
                        array: sides[1],
                    }
                }
                NodeTag::T_Aggref => {
                    let call = node!(Aggref);
                    let arguments = list::items::<pg_sys::TargetEntry>(call.args);
                    NodeKind::Aggref {
                        function: call.aggfnoid,
                        arguments: arguments
                            .iter()
                            .filter(|entry| !entry.resjunk)
                            .map(|entry| Self::of(entry.expr))
                            .collect(),
                        filter: Self::new(call.aggfilter),
                        is_distinct_or_ordered: !call.aggdistinct.is_null()
                            || !call.aggorder.is_null(),
                    }
                }
                NodeTag::T_RelabelType => NodeKind::RelabelType(Self::of(node!(RelabelType).arg)),
                NodeTag::T_BoolExpr => match node!(BoolExpr).boolop {
                    pg_sys::BoolExprType::AND_EXPR => {
                        NodeKind::And(Self::all_of(node!(BoolExpr).args))
                    }
                    pg_sys::BoolExprType::OR_EXPR => {
                        NodeKind::Or(Self::all_of(node!(BoolExpr).args))
                    }
                    _ => NodeKind::Logic,
                },
                NodeTag::T_NullTest => {
                    let test = node!(NullTest);
                    NodeKind::NullTest {
                        argument: Self::of(test.arg),
                        is_null: test.nulltesttype == pg_sys::NullTestType::IS_NULL,
                    }
                }
                NodeTag::T_BooleanTest | NodeTag::T_List => NodeKind::Logic,
                NodeTag::T_SQLValueFunction | NodeTag::T_NextValueExpr => {
                    NodeKind::SqlValueFunction
                }
                NodeTag::T_XmlExpr => NodeKind::XmlExpr(
                    [Self::all_of(node!(XmlExpr).named_args), Self::all_of(node!(XmlExpr).args)]
                        .concat(),
                ),
                _ => NodeKind::Other,
            }
        }
    }

    /// `Some(None)` for a NULL constant.
    pub fn constant(self) -> Option<Option<Value>> {
        match self.node_kind() {
            NodeKind::Const(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_list(self) -> bool {
        unsafe { self.0.as_ref().type_ == NodeTag::T_List }
    }

    /// Its arguments if it is COALESCE, and otherwise none.
    pub fn coalesced(self) -> Vec<Self> {
        match unsafe { self.0.as_ref().type_ } {
            NodeTag::T_CoalesceExpr => unsafe {
                Self::all_of((*self.as_ptr::<pg_sys::CoalesceExpr>()).args)
            },
            _ => Vec::new(),
        }
    }

    pub fn is_named_argument(self) -> bool {
        unsafe { self.0.as_ref().type_ == NodeTag::T_NamedArgExpr }
    }

    /// AND, OR, CASE and their like, which may evaluate only their first part.
    pub fn is_conditional(self) -> bool {
        use NodeTag::{T_BoolExpr, T_CaseExpr, T_CoalesceExpr, T_RowCompareExpr};
        [T_BoolExpr, T_CaseExpr, T_CoalesceExpr, T_RowCompareExpr]
            .contains(unsafe { &self.0.as_ref().type_ })
    }

    /// Whether it only gives its one part a name, a position or a collation.
    pub fn is_wrapper(self) -> bool {
        use NodeTag::{T_CollateExpr, T_NamedArgExpr, T_TargetEntry};
        [T_CollateExpr, T_NamedArgExpr, T_TargetEntry].contains(unsafe { &self.0.as_ref().type_ })
    }

    /// The domain whose constraints it checks.
    pub fn domain_cast(self) -> Option<Oid> {
        (unsafe { self.0.as_ref().type_ } == NodeTag::T_CoerceToDomain).then(|| self.type_oid())
    }

    /// IS DISTINCT FROM or NULLIF, with a built-in operator.
    pub fn is_distinctness_test(self) -> bool {
        [NodeTag::T_DistinctExpr, NodeTag::T_NullIfExpr].contains(unsafe { &self.0.as_ref().type_ })
            && self.functions().into_iter().all(super::routine::is_builtin)
    }

    /// Whether it is text, or the like, made from parts whose collations conflict.
    pub fn lacks_collation(self) -> bool {
        self.collation() == Oid::INVALID && unsafe { pg_sys::type_is_collatable(self.type_oid()) }
    }

    pub fn collation(self) -> Oid {
        unsafe { pg_sys::exprCollation(self.as_ptr()) }
    }

    /// The collation that the node's function or operator compares with.
    pub fn input_collation(self) -> Oid {
        unsafe { pg_sys::exprInputCollation(self.as_ptr()) }
    }

    /// Whether two columns that are made of these are declared alike.
    pub fn has_type_of(self, other: Self) -> bool {
        let declared = |expr: Self| (expr.type_oid(), expr.modifier(), expr.collation());
        declared(self) == declared(other)
    }

    /// The type modifier, such as the precision and scale of a `numeric`. It is -1 if there is none.
    pub fn modifier(self) -> i32 {
        unsafe { pg_sys::exprTypmod(self.as_ptr()) }
    }

    pub fn type_oid(self) -> Oid {
        unsafe { pg_sys::exprType(self.as_ptr()) }
    }

    /// This node and all below it, in the order in which they are written.
    pub fn nodes(self) -> Vec<Self> {
        self.nodes_down_to(|_| false)
    }

    /// As `nodes`, without what lies below a node for which `is_leaf` holds.
    pub fn nodes_down_to(self, is_leaf: impl Fn(Self) -> bool) -> Vec<Self> {
        let (mut nodes, mut unvisited) = (Vec::new(), vec![self]);
        while let Some(node) = unvisited.pop() {
            nodes.push(node);
            if !is_leaf(node) {
                unvisited.extend(node.children().into_iter().rev());
            }
        }
        nodes
    }

    pub fn is_aggregate(self) -> bool {
        unsafe { self.0.as_ref().type_ == NodeTag::T_Aggref }
    }

    /// The table and the number of the column that it is, under any casts that change nothing.
    pub fn column(self) -> Option<(usize, i16)> {
        match self.node_kind() {
            NodeKind::Var { table, column } => Some((table, column)),
            NodeKind::RelabelType(inner) => inner.column(),
            _ => None,
        }
    }

    /// The parts of a condition that AND joins.
    pub fn conjuncts(self) -> Vec<Self> {
        let is_part = |node: Self| !matches!(node.node_kind(), NodeKind::And(_));
        self.nodes_down_to(is_part).into_iter().filter(|&node| is_part(node)).collect()
    }

    /// `None` if there are no parts.
    pub fn all(parts: &[Self]) -> Option<Self> {
        (!parts.is_empty())
            .then(|| Self::of(unsafe { pg_sys::make_ands_explicit(Self::list(parts)) }))
    }

    /// The table and the number of each column that is mentioned.
    pub fn columns(self) -> impl Iterator<Item = (usize, i16)> {
        self.nodes().into_iter().filter_map(|node| match node.node_kind() {
            NodeKind::Var { table, column } => Some((table, column)),
            _ => None,
        })
    }

    /// The functions that this node itself calls.
    pub fn functions(self) -> Vec<Oid> {
        unsafe extern "C-unwind" fn collect(function: Oid, functions: *mut c_void) -> bool {
            unsafe { &mut *functions.cast::<Vec<Oid>>() }.push(function);
            false
        }
        let mut functions: Vec<Oid> = Vec::new();
        unsafe {
            pg_sys::check_functions_in_node(
                self.as_ptr(),
                Some(collect),
                (&raw mut functions).cast(),
            )
        };
        functions
    }

    /// Whether it has one value for a whole scan, if it mentions no column.
    pub fn is_steady(self) -> bool {
        unsafe {
            !pg_sys::contain_volatile_functions(self.as_ptr())
                && !pg_sys::contain_subplans(self.as_ptr())
        }
    }

    /// A number that is the same for equal expressions, even if their tables are numbered otherwise. It calls none of their functions.
    pub fn fingerprint(self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for node in self.nodes() {
            match node.node_kind() {
                NodeKind::Var { column, .. } => column.hash(&mut hasher),
                NodeKind::Const(Some(value)) => match types::Layout::of(value.type_oid) {
                    layout if layout.by_value => (value.word() as i16).hash(&mut hasher),
                    // A literal of unknown type is a C string.
                    layout if layout.length == -2 => value.print().hash(&mut hasher),
                    layout => value.bytes(layout).hash(&mut hasher),
                },
                _ => {
                    node.functions().iter().for_each(|function| function.to_u32().hash(&mut hasher))
                }
            }
        }
        hasher.finish()
    }

    /// Whether they are the very same node.
    pub fn is(self, other: Self) -> bool {
        self.0 == other.0
    }

    pub fn same_as(self, other: Self) -> bool {
        unsafe { pg_sys::equal(self.as_ptr(), other.as_ptr()) }
    }

    /// With constant parts evaluated, and with named and default arguments in their positions.
    pub fn simplified(self) -> Self {
        Self::of(unsafe { pg_sys::eval_const_expressions(std::ptr::null_mut(), self.as_ptr()) })
    }

    /// A copy in the current memory context.
    pub fn copy(self) -> Self {
        Self::of(unsafe { pg_sys::copyObjectImpl(self.as_ptr()) })
    }

    /// A column that has this expression's type.
    pub fn as_column(self, table: usize, column: i16) -> Self {
        let node = self.as_ptr();
        Self::of(unsafe {
            pg_sys::makeVar(
                table as _,
                column,
                self.type_oid(),
                pg_sys::exprTypmod(node),
                pg_sys::exprCollation(node),
                0,
            )
        })
    }

    /// A parameter that has this expression's type.
    pub fn as_parameter(self, number: usize) -> Self {
        Self::of(super::memory::boxed(pg_sys::Param {
            xpr: pg_sys::Expr { type_: NodeTag::T_Param },
            paramkind: pg_sys::ParamKind::PARAM_EXTERN,
            paramid: number as i32,
            paramtype: self.type_oid(),
            paramtypmod: unsafe { pg_sys::exprTypmod(self.as_ptr()) },
            paramcollid: unsafe { pg_sys::exprCollation(self.as_ptr()) },
            location: -1,
        }))
    }

    /// A constant that has this expression's type.
    pub fn as_constant(self, value: Option<Value>) -> Self {
        let (node, type_oid) = (self.as_ptr(), self.type_oid());
        assert!(value.is_none_or(|value| value.type_oid == type_oid));
        let layout = types::Layout::of(type_oid);
        Self::of(unsafe {
            pg_sys::makeConst(
                type_oid,
                pg_sys::exprTypmod(node),
                pg_sys::exprCollation(node),
                layout.length.into(),
                value.map_or(pg_sys::Datum::null(), |value| value.copy().datum),
                value.is_none(),
                layout.by_value,
            )
        })
    }

    /// A copy of a call or a plain aggregate, with its last argument replaced by one of that type.
    pub fn with_last_argument(self, argument: Self) -> Self {
        let copy = self.copy();
        match copy.node_kind() {
            NodeKind::FuncExpr { mut arguments, .. } => {
                arguments.pop();
                arguments.push(argument);
                unsafe { (*copy.as_ptr::<pg_sys::FuncExpr>()).args = Self::list(&arguments) };
            }
            NodeKind::Aggref { arguments, .. } => unsafe {
                list::items::<pg_sys::TargetEntry>((*copy.as_ptr::<pg_sys::Aggref>()).args)
                    [arguments.len() - 1]
                    .expr = argument.as_ptr();
            },
            _ => panic!("the expression has no arguments"),
        }
        copy
    }

    /// The result of a function that takes and returns this expression's type.
    pub fn passed_through(self, function: Oid) -> Self {
        let (arguments, form) = (Self::list(&[self]), pg_sys::CoercionForm::COERCE_EXPLICIT_CALL);
        Self::of(unsafe {
            pg_sys::makeFuncExpr(
                function,
                self.type_oid(),
                arguments,
                Oid::INVALID,
                Oid::INVALID,
                form,
            )
        })
    }
}

/// An expression that outlives the memory that it was made in.
pub struct SavedExpr(std::ffi::CString);

impl SavedExpr {
    pub fn of(expr: Expr) -> Self {
        Self(unsafe { std::ffi::CStr::from_ptr(pg_sys::nodeToString(expr.as_ptr())) }.to_owned())
    }

    pub fn load(&self) -> Expr {
        Expr::of(unsafe { pg_sys::stringToNode(self.0.as_ptr()) })
    }
}
