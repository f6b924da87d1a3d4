//! Functions that SQL calls.
//!
//! Their declarations are written by hand in `sql/`, and these wrappers trust them as a C function
//! does: `Call::typed`, `Call::bytes` and a function's result must match what is declared.

use super::datum::{self, FromValue, Row, ToValue, Value};
use super::memory::Context;
use super::{list, text};
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid};
use std::any::TypeId;

/// Exports `$body: fn(&Call) -> impl Returned` under the symbol `$name`.
macro_rules! sql_function {
    ($name:ident, $body:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($name)))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn entry(
                fcinfo: pgrx::pg_sys::FunctionCallInfo,
            ) -> pgrx::pg_sys::Datum {
                // SAFETY: the function manager made the call.
                unsafe { $crate::pg::call::dispatch(fcinfo, $body) }
            }
        };
    };
}
pub(crate) use sql_function;

/// # Safety
/// `fcinfo` must be a live call.
#[inline]
pub unsafe fn dispatch<R: Returned>(
    fcinfo: FunctionCallInfo,
    body: impl FnOnce(&Call) -> R,
) -> Datum {
    // SAFETY: the guard turns a panic into a PostgreSQL error, with no Rust frame left to skip.
    unsafe {
        pg_sys::panic::pgrx_extern_c_guard(|| {
            let result = body(&Call(fcinfo)).into_datum();
            (*fcinfo).isnull = result.is_none();
            result.unwrap_or(Datum::null())
        })
    }
}

pub trait Returned {
    fn into_datum(self) -> Option<Datum>;
}

impl<T: ToValue> Returned for T {
    #[inline]
    fn into_datum(self) -> Option<Datum> {
        self.to_datum()
    }
}

/// A result whose type only the declaration knows.
pub struct Opaque(pub(super) Option<Datum>);

impl Opaque {
    pub const NULL: Self = Self(None);

    pub fn of(value: impl ToValue) -> Self {
        Self(value.to_datum())
    }

    pub fn value(value: Value) -> Self {
        Self(Some(value.datum))
    }

    pub fn c_string(string: &str) -> Self {
        Self(Some(text::c_string(string).into()))
    }

    /// What a trigger returns when it has no row to return: a null pointer, but not SQL's NULL.
    pub fn no_row() -> Self {
        Self(Some(Datum::null()))
    }
}

impl Returned for Opaque {
    #[inline]
    fn into_datum(self) -> Option<Datum> {
        self.0
    }
}

/// A Rust value behind a pointer that PostgreSQL keeps without a type.
#[repr(C)]
pub(super) struct Typed<T>(TypeId, T);

impl<T: 'static> Typed<T> {
    pub(super) fn new(value: T) -> Self {
        Self(TypeId::of::<T>(), value)
    }

    /// # Safety
    /// `typed` must point to a live `Typed` of any type. It panics unless that type is `T`.
    #[inline]
    pub(super) unsafe fn value_at(typed: *mut Self) -> *mut T {
        unsafe {
            assert!(*typed.cast::<TypeId>() == TypeId::of::<T>(), "the value has another type");
            &raw mut (*typed).1
        }
    }
}

pub struct Call(pub(super) FunctionCallInfo);

impl Call {
    #[inline]
    pub fn argument_count(&self) -> usize {
        // SAFETY: the call is live.
        unsafe { (*self.0).nargs as usize }
    }

    /// `None` for NULL, and for an argument that this overload lacks.
    #[inline]
    pub(super) fn datum(&self, index: usize) -> Option<Datum> {
        // SAFETY: the call has `nargs` arguments.
        let argument = unsafe { (*self.0).args.as_slice(self.argument_count()) }.get(index)?;
        (!argument.isnull).then_some(argument.value)
    }

    /// An argument whose type is already known.
    #[inline]
    pub fn typed(&self, index: usize, type_oid: Oid) -> Option<Value> {
        self.datum(index).map(|datum| Value { datum, type_oid })
    }

    pub fn argument_type(&self, index: usize) -> Oid {
        // SAFETY: the call is live.
        unsafe { pg_sys::get_fn_expr_argtype((*self.0).flinfo, index as i32) }
    }

    pub fn result_type(&self) -> Oid {
        // SAFETY: the call is live.
        unsafe { pg_sys::get_fn_expr_rettype((*self.0).flinfo) }
    }

    pub fn value(&self, index: usize) -> Option<Value> {
        self.datum(index).map(|datum| Value { datum, type_oid: self.argument_type(index) })
    }

    pub fn optional<T: FromValue>(&self, index: usize) -> Option<T> {
        self.value(index).map(|value| value.as_base_type().get())
    }

    /// An argument that must be there.
    pub fn required<T: FromValue>(&self, index: usize, name: &'static str) -> T {
        self.optional(index).unwrap_or_else(|| super::error::null_argument(name))
    }

    /// As `required`, for an argument of any type.
    pub fn required_value(&self, index: usize, name: &'static str) -> Value {
        self.value(index).unwrap_or_else(|| super::error::null_argument(name))
    }

    /// The bits of an argument that is passed by value.
    #[inline]
    pub fn word(&self, index: usize) -> Option<i64> {
        self.datum(index).map(|datum| datum.value() as i64)
    }

    /// A `float8` argument.
    #[inline]
    pub fn float(&self, index: usize) -> Option<f64> {
        self.word(index).map(|word| f64::from_bits(word as u64))
    }

    /// The bytes of a varlena argument.
    #[inline]
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        // SAFETY: the declaration makes it a varlena.
        self.datum(index).map(|datum| unsafe { datum::varlena_bytes(datum) })
    }

    /// What is left of the message that a type's receive function was given.
    pub fn received(&self) -> &[u8] {
        let message = self
            .datum(0)
            .expect("receive functions are strict")
            .cast_mut_ptr::<pg_sys::StringInfoData>();
        // SAFETY: the declaration makes it a message buffer.
        unsafe {
            let length = (*message).len - (*message).cursor;
            std::slice::from_raw_parts(
                pg_sys::pq_getmsgbytes(message, length).cast(),
                length as usize,
            )
        }
    }

    pub fn collation(&self) -> Oid {
        // SAFETY: the call is live.
        unsafe { (*self.0).fncollation }
    }

    /// The memory of the query that the call is part of.
    pub fn query_context(&self) -> Context {
        // SAFETY: the call is live.
        Context(unsafe { (*(*self.0).flinfo).fn_mcxt })
    }

    /// A value that is made once for each place in a query. Its destructor must not call PostgreSQL.
    ///
    /// # Panics
    /// If the function has asked for another type before.
    #[inline]
    pub fn cached<T: 'static>(&self, make: impl FnOnce() -> T) -> &T {
        // SAFETY: only this function writes `fn_extra`, and the context outlives the call.
        unsafe {
            let info = (*self.0).flinfo;
            if (*info).fn_extra.is_null() {
                (*info).fn_extra = self.query_context().keep(Typed::new(make())).cast();
            }
            &*Typed::value_at((*info).fn_extra.cast())
        }
    }

    /// The node that the caller passed as context, if it has the given tag.
    pub(super) fn context<T>(&self, tag: pg_sys::NodeTag) -> Option<&T> {
        // SAFETY: the tag tells the node's type.
        unsafe {
            (*self.0)
                .context
                .as_ref()
                .filter(|node| node.type_ == tag)
                .map(|_| &*(*self.0).context.cast())
        }
    }

    /// Whether this is a procedure that may commit.
    pub fn may_commit(&self) -> bool {
        self.context::<pg_sys::CallContext>(pg_sys::NodeTag::T_CallContext).is_some_and(|call| !call.atomic)
            // SAFETY: reads the transaction's state.
            && !unsafe { pg_sys::IsSubTransaction() }
    }

    /// The table and the one argument of the trigger that is firing.
    pub fn trigger(&self) -> Option<(Oid, String)> {
        let data = self.context::<pg_sys::TriggerData>(pg_sys::NodeTag::T_TriggerData)?;
        // SAFETY: a firing trigger has a relation, and `tgnargs` arguments.
        unsafe {
            let trigger = Some(&*data.tg_trigger).filter(|trigger| trigger.tgnargs == 1)?;
            Some(((*data.tg_relation).rd_id, text::read(*trigger.tgargs)?))
        }
    }

    /// The view and the new row of the INSTEAD OF INSERT trigger that is firing, and that row as its result.
    pub fn row_for_view(&self) -> Option<(Oid, Vec<Option<Value>>, Opaque)> {
        let data = self.context::<pg_sys::TriggerData>(pg_sys::NodeTag::T_TriggerData)?;
        let event =
            data.tg_event & (pg_sys::TRIGGER_EVENT_OPMASK | pg_sys::TRIGGER_EVENT_TIMINGMASK);
        (event == pg_sys::TRIGGER_EVENT_INSERT | pg_sys::TRIGGER_EVENT_INSTEAD).then(|| {
            // SAFETY: such a trigger has a relation, and a row of it that lasts as long as arguments do.
            unsafe {
                let view = &*data.tg_relation;
                let row = Row { tuple: data.tg_trigtuple, descriptor: view.rd_att };
                let fields = (0..(*view.rd_att).natts as usize).map(|column| row.value(column));
                (view.rd_id, fields.collect(), Opaque(Some(data.tg_trigtuple.into())))
            }
        })
    }

    /// Whether an argument is `NEW.tableoid` or `OLD.tableoid` in a trigger's WHEN clause, which no query can fake:
    /// only there does a column keep the executor's name for its row as its syntactic one.
    pub fn is_table_of_trigger(&self, index: usize) -> bool {
        // SAFETY: the call is live, and the tags tell the nodes' types.
        unsafe {
            let call = (*(*self.0).flinfo).fn_expr.as_ref();
            let call = call.filter(|node| node.type_ == pg_sys::NodeTag::T_FuncExpr);
            let arguments =
                call.map(|node| (*std::ptr::from_ref(node).cast::<pg_sys::FuncExpr>()).args);
            arguments.and_then(|all| list::cells(all).get(index)).is_some_and(|cell| {
                let column = cell.ptr_value.cast::<pg_sys::Var>();
                (*column).xpr.type_ == pg_sys::NodeTag::T_Var
                    && [pg_sys::OUTER_VAR, pg_sys::INNER_VAR].contains(&((*column).varnosyn as i32))
                    && i32::from((*column).varattno) == pg_sys::TableOidAttributeNumber
            })
        }
    }

    /// Answers the planner, in a support function, that a condition holds for every row.
    pub fn estimate_always_true(&self) -> Opaque {
        let request =
            self.datum(0).expect("support functions are strict").cast_mut_ptr::<pg_sys::Node>();
        // SAFETY: the tag tells the request's type.
        unsafe {
            if (*request).type_ != pg_sys::NodeTag::T_SupportRequestSelectivity {
                return Opaque::no_row();
            }
            (*request.cast::<pg_sys::SupportRequestSelectivity>()).selectivity = 1.0;
        }
        Opaque(Some(request.into()))
    }

    /// Returns a row of the declared composite type.
    pub fn return_row(&self, fields: impl IntoIterator<Item = Option<Value>>) -> Opaque {
        let fields: Vec<Option<Value>> = fields.into_iter().collect();
        let (mut datums, mut nulls) = datum::unzip(&fields);
        // SAFETY: the fields are checked against the descriptor, which is a copy of our own.
        unsafe {
            let descriptor = pg_sys::lookup_rowtype_tupdesc_copy(self.result_type(), -1);
            let fits = |(field, number): (&Option<Value>, i32)| {
                field
                    .is_none_or(|field| field.type_oid == pg_sys::SPI_gettypeid(descriptor, number))
            };
            assert!(
                fields.len() == (*descriptor).natts as usize && fields.iter().zip(1..).all(fits)
            );
            let tuple =
                pg_sys::heap_form_tuple(descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Opaque(Some(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)))
        }
    }

    /// Returns a set of records, whose columns the caller has declared.
    pub fn return_buffer(&self, rows: super::executor::Rows) -> Opaque {
        // SAFETY: the first call checks that a set may be returned, and prepares its store.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let set = &*(*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            rows.require_columns(set.setDesc);
            rows.for_each(|row| pg_sys::tuplestore_puttuple(set.setResult, row.tuple));
        }
        rows.close();
        Opaque::no_row()
    }

    /// Returns a set of rows whose columns are all text, or can be read from text.
    pub fn return_rows(&self, rows: impl IntoIterator<Item = Vec<Option<String>>>) -> Opaque {
        // SAFETY: the first call checks that a set may be returned, and prepares its store.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, 0);
            let set = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let inputs = pg_sys::TupleDescGetAttInMetadata((*set).setDesc);
            for row in rows {
                assert_eq!(row.len(), (*(*set).setDesc).natts as usize);
                let mut fields: Vec<_> = row
                    .iter()
                    .map(|field| field.as_deref().map_or(std::ptr::null_mut(), text::c_string))
                    .collect();
                let tuple = pg_sys::BuildTupleFromCStrings(inputs, fields.as_mut_ptr());
                pg_sys::tuplestore_puttuple((*set).setResult, tuple);
            }
        }
        Opaque::no_row()
    }
}
