//! Transition states of type `internal`.
//!
//! A state lives in the aggregate's memory context, where PostgreSQL counts it, and is never
//! dropped. It carries its Rust type, so a function that expects another one fails.

use super::call::{Call, Opaque, Typed};
use super::expr::Expr;
use super::list;
use super::memory::Context;
use pgrx::pg_sys;

impl Call {
    fn aggregate_context(&self) -> Context {
        let mut context = std::ptr::null_mut();
        // SAFETY: the call is live.
        let is_aggregate = unsafe { pg_sys::AggCheckCallContext(self.0, &mut context) } != 0;
        assert!(is_aggregate, "a transition function was called outside an aggregate");
        Context(context)
    }

    /// Applies `update` to the state in the first argument, made by `start` if there is none yet.
    #[inline]
    pub fn transition<S: 'static>(
        &self,
        start: impl FnOnce(Context) -> S,
        update: impl FnOnce(&mut S),
    ) -> Opaque {
        let state =
            self.datum(0).map_or_else(|| self.start_state(start), |state| state.cast_mut_ptr());
        // SAFETY: `start_state` made the state, and only this call has it.
        update(unsafe { &mut *Typed::value_at(state) });
        Opaque(Some(state.into()))
    }

    #[cold]
    fn start_state<S: 'static>(&self, start: impl FnOnce(Context) -> S) -> *mut Typed<S> {
        let context = self.aggregate_context();
        context.boxed(Typed::new(start(context)))
    }

    /// The collation of the aggregate's last input, where the call's own is that of them all.
    /// `None` if it cannot be told.
    pub fn collation_of_last_input(&self) -> Option<pg_sys::Oid> {
        let inputs: Vec<_> =
            (1..self.argument_count()).map(|index| self.argument_type(index)).collect();
        // SAFETY: the tags tell the nodes' types, and the lists hold what execnodes.h states.
        unsafe {
            if let Some(aggregate) = pg_sys::AggGetAggref(self.0).as_ref() {
                let last = &list::items::<pg_sys::TargetEntry>(aggregate.args)[inputs.len() - 1];
                return Some(pg_sys::exprCollation(last.expr.cast()));
            }
            // A window does not say which of its functions is being called, so all that could be must agree.
            let window =
                self.context::<pg_sys::WindowAggState>(pg_sys::NodeTag::T_WindowAggState)?;
            let mut collations = list::items::<pg_sys::WindowFuncExprState>(window.funcs)
                .into_iter()
                .filter_map(|state| {
                    let (function, arguments) = (&*state.wfunc, Expr::all_of((*state.wfunc).args));
                    let could_be = function.inputcollid == self.collation()
                        && arguments
                            .iter()
                            .map(|argument| argument.type_oid())
                            .eq(inputs.iter().copied());
                    could_be.then(|| pg_sys::exprCollation(arguments[inputs.len() - 1].as_ptr()))
                });
            let first = collations.next()?;
            collations.all(|other| other == first).then_some(first)
        }
    }

    /// The first argument as it is, for a row that adds nothing.
    #[inline]
    pub fn unchanged(&self) -> Opaque {
        Opaque(self.datum(0))
    }

    /// The state in the first argument.
    pub fn state<S: 'static>(&self) -> Option<&S> {
        // SAFETY: `start_state` made the state.
        self.datum(0).map(|state| unsafe { &*Typed::value_at(state.cast_mut_ptr()) })
    }
}
