//! Values as words and dictionaries, and expressions that are tried on many of them.

use super::datum::{self, Field, Value};
use super::expr::Expr;
use super::memory;
use super::types::{self, Layout};
use pgrx::pg_sys::{self, Datum, Oid};
use std::collections::HashMap;

/// A type in which every word is a value.
#[derive(Clone, Copy)]
pub struct Plain(Oid);

impl Plain {
    pub fn of(type_oid: Oid) -> Option<Self> {
        use pg_sys::{
            BOOLOID, DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, MONEYOID,
            TIMESTAMPOID, TIMESTAMPTZOID,
        };
        let all = [
            BOOLOID,
            DATEOID,
            FLOAT4OID,
            FLOAT8OID,
            INT2OID,
            INT4OID,
            INT8OID,
            MONEYOID,
            TIMESTAMPOID,
            TIMESTAMPTZOID,
        ];
        (all.contains(&types::base_type(type_oid)) && Layout::of(type_oid).by_value)
            .then_some(Self(type_oid))
    }

    #[inline]
    pub fn value(self, word: i64) -> Value {
        Value { datum: word.into(), type_oid: self.0 }
    }
}

/// Many values of one type. Past its end, and so all through the default one, they are NULL.
#[derive(Clone, Default)]
pub struct Vector {
    pub(super) type_oid: Oid,
    words: Vec<i64>,
    /// Empty if none is.
    nulls: Vec<bool>,
}

impl Vector {
    pub fn of_words(plain: Plain, words: Vec<i64>, nulls: Vec<bool>) -> Self {
        Self { type_oid: plain.0, words, nulls }
    }

    /// `None` if a code has no entry of the type.
    pub fn of_codes(
        type_oid: Oid,
        entries: &[Option<Value>],
        mut codes: Vec<i64>,
        nulls: Vec<bool>,
    ) -> Option<Self> {
        let entries: Vec<i64> = entries
            .iter()
            .map(|entry| {
                Some(entry.filter(|entry| entry.type_oid == type_oid)?.datum.value() as i64)
            })
            .collect::<Option<_>>()?;
        for (_, code) in
            codes.iter_mut().enumerate().filter(|(at, _)| nulls.get(*at) != Some(&true))
        {
            *code = *entries.get(*code as usize)?;
        }
        Some(Self { type_oid, words: codes, nulls })
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The positions of the first `count` whose datum is not that of the one before.
    pub fn run_starts(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).filter(move |&at| at == 0 || !self.is_same(at - 1, at))
    }

    pub(super) fn is_same(&self, one: usize, other: usize) -> bool {
        let datum = |at: usize| self.get(at).map(|value| value.datum);
        datum(one) == datum(other)
    }

    /// Copies some of its rows, which are in order, to the start of `words` and `nulls`.
    pub(super) fn copy_into(
        &self,
        rows: &[usize],
        layout: Layout,
        words: &mut [i64],
        nulls: &mut [bool],
    ) {
        fn copy<T: Copy>(from: &[T], rows: &[usize], to: &mut [T]) {
            match rows {
                &[first, .., last] if last - first + 1 == rows.len() => {
                    to[..rows.len()].copy_from_slice(&from[first..=last])
                }
                _ => to.iter_mut().zip(rows).for_each(|(to, &row)| *to = from[row]),
            }
        }
        if self.is_empty() || self.nulls.is_empty() {
            nulls[..rows.len()].fill(self.is_empty());
        } else {
            copy(&self.nulls, rows, nulls);
        }
        if !self.is_empty() {
            assert!(Layout::of(self.type_oid).length == layout.length);
            copy(&self.words, rows, words);
        }
    }

    #[inline]
    pub fn get(&self, at: usize) -> Option<Value> {
        let word = self.words.get(at).filter(|_| self.nulls.get(at) != Some(&true))?;
        Some(Value { datum: (*word).into(), type_oid: self.type_oid })
    }
}

/// Some rows of the same vectors.
#[derive(Default)]
pub struct Batch {
    pub columns: Vec<Vector>,
    pub rows: std::vec::IntoIter<usize>,
}

/// Numbers the values of one type by their bytes. It holds none of PostgreSQL's memory.
pub struct Dictionary {
    layout: Layout,
    codes: HashMap<Vec<u8>, usize>,
    pub bytes: usize,
}

impl Dictionary {
    pub fn new(type_oid: Oid) -> Self {
        Self { layout: Layout::of(type_oid), codes: HashMap::new(), bytes: 0 }
    }

    pub fn code(&mut self, field: Field<'_>) -> usize {
        let (value, layout) = (field.0, self.layout);
        assert!(value.type_oid == self.layout.type_oid);
        let bytes = match self.layout.by_value {
            true => value.word().to_ne_bytes().to_vec(),
            false => memory::scratch(|| value.bytes(layout).to_vec()),
        };
        let next = self.codes.len();
        *self.codes.entry(bytes).or_insert_with_key(|bytes| {
            self.bytes += bytes.len();
            next
        })
    }

    /// Empties it into an array, in the order of the codes.
    pub fn take(&mut self) -> Value {
        let mut datums = vec![None; self.codes.len()];
        for (bytes, code) in self.codes.drain() {
            datums[code] = Some(match self.layout.length {
                _ if self.layout.by_value => {
                    Datum::from(i64::from_ne_bytes(bytes.try_into().expect("it is a word")))
                }
                -1 => datum::varlena(&bytes),
                // SAFETY: the allocation is aligned for any type, and as long as the bytes.
                _ => unsafe {
                    let copy = pg_sys::palloc(bytes.len()).cast::<u8>();
                    copy.copy_from(bytes.as_ptr(), bytes.len());
                    copy.into()
                },
            });
        }
        self.bytes = 0;
        let type_oid = types::array_type(self.layout.type_oid).expect("the type has arrays");
        Value { datum: datum::array_of(&datums, self.layout), type_oid }
    }
}

/// An expression that mentions one column. It lives in the current memory context.
pub struct Test {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    result: Layout,
}

impl Test {
    pub fn new(condition: Expr) -> Self {
        let condition = condition.rewrite(|node| {
            matches!(node.node_kind(), super::expr::NodeKind::Var { .. })
                .then(|| node.as_parameter(1))
        });
        // SAFETY: the expression is live, and its one parameter has a place.
        unsafe {
            let context = pg_sys::CreateStandaloneExprContext();
            (*context).ecxt_param_list_info = pg_sys::makeParamList(1);
            let planned = pg_sys::expression_planner(condition.as_ptr());
            Self {
                state: pg_sys::ExecInitExpr(planned, std::ptr::null_mut()),
                context,
                result: Layout::of(condition.type_oid()),
            }
        }
    }

    /// For a condition.
    pub fn holds(&self, value: Option<Value>, type_oid: Oid) -> bool {
        self.evaluate(value, type_oid, Value::get) == Some(true)
    }

    /// The result, in a form that is good for telling it from others.
    pub fn image(&self, value: Value) -> Option<(i64, Vec<u8>)> {
        let read = |result: Value| {
            if self.result.by_value {
                (result.word(), Vec::new())
            } else {
                (0, result.bytes(self.result).to_vec())
            }
        };
        self.evaluate(Some(value), value.type_oid, read)
    }

    /// The executor refuses a `type_oid` that is not the column's.
    fn evaluate<T>(
        &self,
        value: Option<Value>,
        type_oid: Oid,
        read: impl FnOnce(Value) -> T,
    ) -> Option<T> {
        assert!(value.is_none_or(|value| value.type_oid == type_oid));
        // SAFETY: the list has room for one parameter, and the result is read before its memory is freed.
        unsafe {
            *(*(*self.context).ecxt_param_list_info).params.as_mut_ptr() =
                pg_sys::ParamExternData {
                    value: value.map_or(Datum::null(), |value| value.datum),
                    isnull: value.is_none(),
                    pflags: 0,
                    ptype: type_oid,
                };
            let mut is_null = true;
            let result = pg_sys::ExecEvalExprSwitchContext(self.state, self.context, &mut is_null);
            let result =
                (!is_null).then(|| read(Value { datum: result, type_oid: self.result.type_oid }));
            pg_sys::MemoryContextReset((*self.context).ecxt_per_tuple_memory);
            result
        }
    }
}
