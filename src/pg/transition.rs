//! Running an aggregate by its own functions, on the rows of a batch.
//!
//! Those functions ask their caller for its memory and its call, so each gets as much of an aggregation node as that takes.

use super::datum::Value;
use super::expr::Expr;
use super::input_batch::InputBatch;
use super::memory::{self, Context};
use super::types::Layout;
use super::{list, routine};
use allocator_api2::vec::Vec as VecIn;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, NodeTag, NullableDatum, Oid};
use strata_kernel::{Group, SKIP};

// SAFETY, for this file: everything lives in the context that `Transitions::new` was given, and each
// function is called with the types that the planner has resolved for it.

unsafe extern "C-unwind" {
    fn datumCopy(value: Datum, by_value: bool, length: i32) -> Datum;
    fn pfree(chunk: *mut u8);
    fn MemoryContextReset(context: pg_sys::MemoryContext);
}

const NULL: NullableDatum = NullableDatum { value: Datum::null(), isnull: true };

/// The states of one aggregate, one for each group.
pub struct Transitions {
    step: FunctionCallInfo,
    finish: Option<FunctionCallInfo>,
    state_layout: Layout,
    result_type: Oid,
    initial: Option<Datum>,
    /// `None` until a group's first row.
    states: VecIn<Option<NullableDatum>, Context>,
    memory: Context,
    per_row: Context,
}

/// Prepares calls of a function from `node`, with all arguments NULL.
pub(super) unsafe fn prepare(
    function: Oid,
    types: &[Oid],
    result: Oid,
    collation: Oid,
    node: *mut pg_sys::AggState,
) -> FunctionCallInfo {
    let parameter = |&paramtype: &Oid| {
        let xpr = pg_sys::Expr { type_: NodeTag::T_Param };
        memory::boxed(pg_sys::Param {
            xpr,
            paramkind: pg_sys::ParamKind::PARAM_EXEC,
            paramid: -1,
            paramtype,
            paramtypmod: -1,
            paramcollid: collation,
            location: -1,
        })
    };
    unsafe {
        let info = memory::boxed(pg_sys::FmgrInfo::default());
        pg_sys::fmgr_info(function, info);
        let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
        (*info).fn_expr = pg_sys::makeFuncExpr(
            function,
            result,
            list::of(types.iter().map(parameter)),
            Oid::INVALID,
            collation,
            form,
        )
        .cast();
        let size = size_of::<pg_sys::FunctionCallInfoBaseData>()
            + types.len() * size_of::<NullableDatum>();
        let call: FunctionCallInfo = pg_sys::palloc0(size).cast();
        ((*call).flinfo, (*call).context, (*call).fncollation, (*call).nargs) =
            (info, node.cast(), collation, types.len() as i16);
        (*call).args.as_mut_slice(types.len()).fill(NULL);
        call
    }
}

/// `None` if the function is strict and an argument is NULL.
#[inline]
pub(super) unsafe fn invoke(call: FunctionCallInfo) -> Option<NullableDatum> {
    unsafe {
        let info = (*call).flinfo;
        if (*info).fn_strict
            && (*call).args.as_slice((*call).nargs as usize).iter().any(|it| it.isnull)
        {
            return None;
        }
        (*call).isnull = false;
        let value = (*info).fn_addr.unwrap_unchecked()(call);
        Some(NullableDatum { value, isnull: (*call).isnull })
    }
}

impl Transitions {
    /// `call` is a planned aggregate with no DISTINCT and no ORDER BY.
    pub fn new(call: Expr, memory: Context) -> Self {
        assert!(call.is_aggregate());
        memory.enter(|| unsafe {
            let aggref = call.as_ptr::<pg_sys::Aggref>();
            let pg_sys::Aggref {
                aggfnoid, aggtranstype, aggtype, inputcollid, aggargtypes, ..
            } = *aggref;
            let (steps, per_row) = (routine::aggregate(aggfnoid), memory.child());
            let context = |it: Context| {
                memory::boxed(pg_sys::ExprContext {
                    type_: NodeTag::T_ExprContext,
                    ecxt_per_tuple_memory: it.0,
                    ..Default::default()
                })
            };
            let node = memory::boxed(pg_sys::AggState {
                curaggcontext: context(memory),
                tmpcontext: context(per_row),
                curpertrans: memory::boxed(pg_sys::AggStatePerTransData {
                    aggref,
                    ..Default::default()
                }),
                ..Default::default()
            });
            (*node).ss.ps.type_ = NodeTag::T_AggState;
            let inputs = list::cells(aggargtypes).iter().map(|cell| cell.oid_value);
            let types = Vec::from_iter([aggtranstype].into_iter().chain(inputs));
            let finish_types = &types[..if steps.finish_takes_inputs { types.len() } else { 1 }];
            Self {
                step: prepare(steps.transition, &types, aggtranstype, inputcollid, node),
                finish: steps
                    .finish
                    .map(|it| prepare(it, finish_types, aggtype, inputcollid, node)),
                state_layout: Layout::of(aggtranstype),
                result_type: aggtype,
                initial: steps.initial.map(|text| Value::parse(&text, aggtranstype).datum),
                states: VecIn::new_in(memory),
                memory,
                per_row,
            }
        })
    }

    /// Adds a batch, whose `columns` are the aggregate's arguments. `count` is the number of groups that there are by now.
    pub fn update(
        &mut self,
        count: usize,
        groups: &[Group],
        batch: &InputBatch,
        columns: &[usize],
    ) {
        assert!(
            groups.len() == batch.rows()
                && groups.iter().all(|&it| it == SKIP || (it as usize) < count)
        );
        assert!(
            columns.len() + 1 == unsafe { (*self.step).nargs } as usize
                && columns.iter().all(|&it| it < batch.columns.len())
        );
        self.states.resize(count, None);
        self.per_row.enter(|| unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                for (row, &group) in groups.iter().enumerate().filter(|&(_, &group)| group != SKIP)
                {
                    for (at, &column) in columns.iter().enumerate() {
                        let cells = &batch.columns[column];
                        *(*self.step).args.as_mut_ptr().add(1 + at) = NullableDatum {
                            value: cells.words[row].into(),
                            isnull: cells.nulls[row],
                        };
                    }
                    self.advance(group as usize);
                }
            })
        });
    }

    /// An error jumps over this, so it must neither panic nor have anything to drop.
    #[inline]
    unsafe fn advance(&mut self, group: usize) {
        unsafe {
            let arguments = (*self.step).args.as_mut_slice((*self.step).nargs as usize);
            let is_strict = (*(*self.step).flinfo).fn_strict;
            let old = match (self.states[group], self.initial) {
                _ if is_strict && arguments[1..].iter().any(|it| it.isnull) => return,
                (Some(state), _) => state,
                (None, Some(initial)) => self.kept(initial),
                // A strict function with no initial state starts from the first value.
                (None, None) if is_strict => {
                    return self.states[group] = Some(self.kept(arguments[1].value));
                }
                (None, None) => NULL,
            };
            arguments[0] = old;
            let mut new = invoke(self.step).unwrap_or(NULL);
            if !self.state_layout.by_value && (new.isnull || old.isnull || new.value != old.value) {
                if !new.isnull {
                    new = self.kept(new.value);
                }
                if !old.isnull {
                    pfree(old.value.cast_mut_ptr());
                }
            }
            self.states[group] = Some(new);
            if !(*self.per_row.0).isReset {
                MemoryContextReset(self.per_row.0);
            }
        }
    }

    unsafe fn kept(&self, value: Datum) -> NullableDatum {
        unsafe {
            pg_sys::CurrentMemoryContext = self.memory.0;
            let value =
                datumCopy(value, self.state_layout.by_value, self.state_layout.length.into());
            pg_sys::CurrentMemoryContext = self.per_row.0;
            NullableDatum { value, isnull: false }
        }
    }

    /// The aggregate's result, in the current context or in that of the states.
    pub fn finish(&self, group: Group) -> Option<Value> {
        let initial = self.initial.map_or(NULL, |value| NullableDatum { value, isnull: false });
        let state = self.states.get(group as usize).copied().flatten().unwrap_or(initial);
        let result = self.finish.map_or(Some(state), |call| unsafe {
            *(*call).args.as_mut_ptr() = state;
            pg_sys::ffi::pg_guard_ffi_boundary(|| invoke(call))
        });
        result
            .filter(|it| !it.isnull)
            .map(|it| Value { datum: it.value, type_oid: self.result_type })
    }
}
