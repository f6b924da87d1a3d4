//! Which expressions can give values that are equal and yet differ, as 1.0 and 1.00 do.

use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys::{
    BOOLOID, BPCHAROID, BYTEAOID, CHAROID, CIDROID, DATEOID, INETOID, INT2OID, INT4OID, INT8OID,
    MACADDROID, MONEYOID, NAMEOID, NUMERICOID, OIDOID, TEXTOID, TIMEOID, TIMESTAMPOID,
    TIMESTAMPTZOID, UUIDOID, VARCHAROID,
};

/// Whether all values of a number have the same digits after the point, as their sum then does.
pub fn has_fixed_scale(number: Expr) -> bool {
    const KEEPING: [&str; 6] =
        ["numeric", "numeric_add", "numeric_sub", "numeric_mul", "numeric_uminus", "numeric_abs"];
    const FIXING: [&str; 6] = ["floor", "ceil", "ceiling", "round", "trunc", "extract"];
    let call = |node: Expr| {
        let (NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. }) =
            node.node_kind()
        else {
            return None;
        };
        Some((
            routine::name(node.functions().pop().filter(|&it| routine::is_builtin(it))?),
            arguments,
        ))
    };
    let fixes = |(name, arguments): (String, Vec<Expr>)| {
        let mut precision = arguments.iter().skip(usize::from(name != "extract")).take(1);
        FIXING.contains(&&*name) && precision.all(|it| it.constant().is_some())
    };
    let is_fixed = |node: Expr| match node.type_oid() {
        INT2OID | INT4OID | INT8OID => true,
        NUMERICOID => {
            node.modifier() >= 0 || node.constant().is_some() || call(node).is_some_and(fixes)
        }
        _ => false,
    };
    let keeps = |node: Expr| call(node).is_some_and(|(name, _)| KEEPING.contains(&&*name));
    number
        .nodes_down_to(|node| is_fixed(node) || !keeps(node))
        .into_iter()
        .all(|node| is_fixed(node) || keeps(node))
}

/// Whether equal values of the key are identical. A group shows only one of the values that its rows have.
pub fn has_one_spelling(key: Expr) -> bool {
    let numbers = [INT2OID, INT4OID, INT8OID, OIDOID, MONEYOID];
    let times = [DATEOID, TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID];
    let others = [
        BOOLOID, BYTEAOID, INETOID, CIDROID, MACADDROID, TEXTOID, VARCHAROID, NAMEOID, CHAROID,
        UUIDOID,
    ];
    let own = types::base_type(key.type_oid());
    let scalar = types::element_type(own).map_or(own, types::base_type);
    let is_plain = numbers.into_iter().chain(times).chain(others).any(|plain| plain == scalar);
    let is_padded = own == BPCHAROID && key.modifier() >= 0;
    (is_plain || is_padded || types::is_enum(scalar) || own == NUMERICOID && has_fixed_scale(key))
        && types::compares_bytes(key.collation())
}

/// Whether a type's values read back from their portable text, and `=` is its equality.
pub fn has_plain_text(type_oid: Oid) -> bool {
    use pgrx::pg_sys::*;
    let numbers = [INT2OID, INT4OID, INT8OID, NUMERICOID, FLOAT4OID, FLOAT8OID];
    let times = [DATEOID, TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID];
    let others = [BOOLOID, TEXTOID, VARCHAROID, BPCHAROID, UUIDOID, INETOID, BYTEAOID];
    numbers.into_iter().chain(times).chain(others).any(|plain| plain == type_oid)
}
