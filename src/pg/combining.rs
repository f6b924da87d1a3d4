//! Calling the functions of a user's aggregate that has a combine function.
//!
//! Anyone can name any aggregate and types here, so each function is checked against the types that it is to get.

use super::call::Call;
use super::datum::Value;
use super::memory::Context;
use super::routine::{self, aggregate_column};
use super::table::with_cached_row;
use super::types;
use super::{compat, sys, transition, wire};
use pgrx::pg_sys::{self, FunctionCallInfo, NullableDatum, Oid};

#[derive(Clone, Copy)]
pub struct Combinable {
    aggregate: Oid,
    pub state_type: Oid,
}

/// One function of such an aggregate. It lives in the memory of the query that it was prepared for.
pub struct Prepared {
    /// `None` for a final function that the aggregate lacks, which returns the state.
    call: Option<FunctionCallInfo>,
    types: Vec<Oid>,
    result: Oid,
    pub state_type: Oid,
    pub is_strict: bool,
    pub initial: Option<Value>,
}

/// Returns what `result`, or else the function's own result type, resolves to. `None` unless it takes these types as they are.
fn resolved(function: Oid, given: &[Oid], result: Option<Oid>) -> Option<Oid> {
    let (mut declared, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: the signature has `count` types, and resolving reads as many of each list.
    unsafe {
        let own = pg_sys::get_func_signature(function, &mut declared, &mut count);
        let fits = || {
            count as usize == given.len()
                && given
                    .iter()
                    .enumerate()
                    .all(|(at, &it)| pg_sys::IsBinaryCoercible(it, *declared.add(at)))
        };
        (fits() && pg_sys::check_generic_type_consistency(given.as_ptr(), declared, count))
            .then_some(())?;
        let result = pg_sys::enforce_generic_type_consistency(
            given.as_ptr(),
            declared,
            count,
            result.unwrap_or(own),
            false,
        );
        fits().then_some(result)
    }
}

fn is_coercible(from: Oid, to: Oid) -> bool {
    // SAFETY: it takes any two types.
    unsafe { pg_sys::IsBinaryCoercible(from, to) }
}

impl Combinable {
    /// `None` unless merging the aggregate's states for these inputs gives what one pass over all the rows does.
    pub fn of(aggregate: Oid, inputs: &[Oid], result: Oid) -> Option<Self> {
        let declared = aggregate_column(aggregate, sys::PG_AGGREGATE_AGGTRANSTYPE, pg_sys::OIDOID)?;
        let found = Self::with_state(aggregate, resolved(aggregate, inputs, Some(declared))?)
            .filter(|_| !inputs.is_empty())?;
        found.transition(inputs, None)?;
        found.finish(result, None)?;
        let combine = found.combine(None).filter(|_| {
            found.function(sys::PG_AGGREGATE_AGGCOMBINEFN).is_some_and(routine::is_immutable)
        })?;
        // Each state starts from the initial condition, so that must add nothing. The function may change its arguments.
        let adds_nothing = |initial: Value| {
            let twice = || {
                combine
                    .call(&[Some(initial.copy()), Some(initial.copy())])
                    .is_some_and(|it| wire::send(it) == wire::send(initial))
            };
            super::trial::attempt(twice).unwrap_or(false)
        };
        combine.initial.is_none_or(adds_nothing).then_some(found)
    }

    pub fn with_state(aggregate: Oid, state_type: Oid) -> Option<Self> {
        let letter = |column| {
            with_cached_row(
                pg_sys::SysCacheIdentifier::AGGFNOID,
                aggregate,
                None,
                column,
                pg_sys::CHAROID,
                |it| it.word() as u8,
            )
        };
        let is_plain = letter(sys::PG_AGGREGATE_AGGKIND) == Some(b'n')
            && letter(sys::PG_AGGREGATE_AGGFINALMODIFY) == Some(b'r');
        let found = Self { aggregate, state_type };
        (is_plain
            && wire::is_portable(state_type)
            && found.function(sys::PG_AGGREGATE_AGGCOMBINEFN).is_some())
        .then_some(found)
    }

    fn function(self, column: u32) -> Option<Oid> {
        aggregate_column(self.aggregate, column, pg_sys::REGPROCOID)
            .filter(|&it| it != Oid::INVALID)
    }

    /// Like the next two, it is prepared for the query that `caller` is part of, or else in the current context.
    pub fn transition(self, inputs: &[Oid], caller: Option<&Call>) -> Option<Prepared> {
        let step = self.prepare(
            self.function(sys::PG_AGGREGATE_AGGTRANSFN),
            [&[self.state_type], inputs].concat(),
            self.state_type,
            caller,
        )?;
        (!step.is_strict
            || step.initial.is_some()
            || is_coercible(*inputs.first()?, self.state_type))
        .then_some(step)
    }

    pub fn combine(self, caller: Option<&Call>) -> Option<Prepared> {
        self.prepare(
            self.function(sys::PG_AGGREGATE_AGGCOMBINEFN),
            vec![self.state_type; 2],
            self.state_type,
            caller,
        )
    }

    pub fn finish(self, result: Oid, caller: Option<&Call>) -> Option<Prepared> {
        self.prepare(
            self.function(sys::PG_AGGREGATE_AGGFINALFN),
            vec![self.state_type],
            result,
            caller,
        )
    }

    fn prepare(
        self,
        function: Option<Oid>,
        types: Vec<Oid>,
        result: Oid,
        caller: Option<&Call>,
    ) -> Option<Prepared> {
        let gives = function.map_or(Some(self.state_type), |it| resolved(it, &types, None))?;
        // PostgreSQL checks these functions for the aggregate's owner. Here the caller chooses their arguments.
        (is_coercible(gives, result)
            && function.is_none_or(|it| compat::may_execute(it, Oid::INVALID)))
        .then_some(())?;
        caller.map_or_else(Context::current, Call::query_context).enter(|| {
            let initial: Option<String> =
                aggregate_column(self.aggregate, sys::PG_AGGREGATE_AGGINITVAL, pg_sys::TEXTOID);
            // SAFETY: the function takes these types, and gets the context that our own call has.
            let (call, is_strict) = unsafe {
                let context = caller.map_or(std::ptr::null_mut(), |it| (*it.0).context);
                let call = function.map(|it| {
                    transition::prepare(
                        it,
                        &types,
                        gives,
                        pg_sys::DEFAULT_COLLATION_OID,
                        context.cast(),
                    )
                });
                (call, call.is_some_and(|it| (*(*it).flinfo).fn_strict))
            };
            let initial = initial.map(|text| Value::parse(&text, self.state_type));
            Some(Prepared { call, types, result, state_type: self.state_type, is_strict, initial })
        })
    }
}

impl Prepared {
    /// The first input, as the state of a strict transition function that has no initial condition.
    pub fn as_state(&self, input: Option<Value>) -> Option<Value> {
        assert!(
            is_coercible(input?.type_oid, types::base_type(self.state_type))
                || input?.type_oid == self.state_type
        );
        input.map(|it| Value { type_oid: self.state_type, ..it })
    }

    pub fn call(&self, arguments: &[Option<Value>]) -> Option<Value> {
        assert!(
            arguments.len() == self.types.len()
                && arguments
                    .iter()
                    .zip(&self.types)
                    .all(|(it, &wanted)| it.is_none_or(|it| it.type_oid == wanted))
        );
        let Some(call) = self.call else {
            return arguments[0].map(|it| Value { type_oid: self.result, ..it });
        };
        // SAFETY: the call has room for these arguments, whose types have been checked.
        let result = unsafe {
            for (place, argument) in
                (*call).args.as_mut_slice(arguments.len()).iter_mut().zip(arguments)
            {
                *place = NullableDatum {
                    value: argument.map_or(pg_sys::Datum::null(), |it| it.datum),
                    isnull: argument.is_none(),
                };
            }
            pg_sys::ffi::pg_guard_ffi_boundary(|| transition::invoke(call))
        };
        result.filter(|it| !it.isnull).map(|it| Value { datum: it.value, type_oid: self.result })
    }
}
