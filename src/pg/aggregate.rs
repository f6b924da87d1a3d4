//! Transition states of type `internal`.
//!
//! A state lives in the aggregate's memory context, where PostgreSQL counts it, and is never
//! dropped. Its `CREATE AGGREGATE` must pair functions that agree on the state's Rust type.

use super::call::{Call, Opaque};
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
    pub fn transition<S>(
        &self,
        start: impl FnOnce(Context) -> S,
        update: impl FnOnce(&mut S),
    ) -> Opaque {
        let state = self
            .datum(0)
            .map_or_else(|| self.start_state(start), |state| state.cast_mut_ptr::<S>());
        // SAFETY: the state is an `S`, and only this call has it.
        update(unsafe { &mut *state });
        Opaque(Some(state.into()))
    }

    #[cold]
    fn start_state<S>(&self, start: impl FnOnce(Context) -> S) -> *mut S {
        let context = self.aggregate_context();
        context.boxed(start(context))
    }

    /// The collation of one of the aggregate's inputs, where the call's own is that of them all.
    /// A window aggregate does not tell, and gets the call's.
    pub fn collation_of_input(&self, index: usize) -> pg_sys::Oid {
        // SAFETY: an `Aggref` has a `TargetEntry` for each input.
        unsafe {
            pg_sys::AggGetAggref(self.0).as_ref().map_or(self.collation(), |aggregate| {
                pg_sys::exprCollation(
                    super::list::items::<pg_sys::TargetEntry>(aggregate.args)[index].expr.cast(),
                )
            })
        }
    }

    /// The first argument as it is, for a row that adds nothing.
    #[inline]
    pub fn unchanged(&self) -> Opaque {
        Opaque(self.datum(0))
    }

    /// The state in the first argument.
    pub fn state<S>(&self) -> Option<&S> {
        // SAFETY: the state is an `S`.
        self.datum(0).map(|state| unsafe { &*state.cast_mut_ptr::<S>() })
    }
}
