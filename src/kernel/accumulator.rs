//! How one aggregate is computed: by one of the kernel's loops, or else by its own functions.

use crate::aggregates::Aggregate;
use crate::error::Error;
use crate::pg::datum::Value;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::input_batch::{InputBatch, MOST_ROWS};
use crate::pg::memory::Context;
use crate::pg::routine;
use crate::pg::transition::Transitions;
use crate::pg::types::{self, Layout};
use pgrx::pg_sys::{
    DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, NUMERICOID, TIMESTAMPOID,
    TIMESTAMPTZOID,
};
use strata_core::family::USER;
use strata_kernel::{Column, Decimal, Group, Number, Operation, Run, SKIP, States, Totals};

#[derive(Clone, Copy)]
enum Loop {
    Words(Operation),
    Totals,
    Functions,
}

#[derive(Clone, Copy)]
pub struct Method {
    call: Expr,
    result: Layout,
    by: Loop,
}

impl Method {
    /// `None` unless it is an aggregate of some family. Others may ask more of their caller than `Transitions` gives.
    pub fn of(call: Expr) -> Option<Self> {
        let NodeKind::Aggref { function, arguments, is_distinct_or_ordered: false, .. } =
            call.node_kind()
        else {
            return None;
        };
        let (name, is_builtin) = (routine::name(function), routine::is_builtin(function));
        let is_merger = || name.starts_with("merge_") && routine::is_ours(function);
        (Aggregate::of(function).is_some_and(|it| it.family.name != USER) || is_merger())
            .then_some(())?;
        arguments.iter().all(|it| Layout::of(it.type_oid()).fits_batch()).then_some(())?;
        let input = arguments.first().map(|it| types::base_type(it.type_oid()));
        let number = match input {
            Some(INT2OID | INT4OID | INT8OID | DATEOID | TIMESTAMPOID | TIMESTAMPTZOID) => {
                Some(Number::Integer)
            }
            Some(FLOAT4OID) => Some(Number::Float),
            Some(FLOAT8OID) => Some(Number::Double),
            _ => None,
        };
        let by = match (&*name, input, number) {
            ("merge_count", ..) => Loop::Words(Operation::Sum(Number::Integer)),
            _ if !is_builtin => Loop::Functions,
            ("count", ..) => Loop::Words(Operation::Count),
            ("sum", Some(INT8OID | NUMERICOID), _) => Loop::Totals,
            ("sum", _, Some(number)) => Loop::Words(Operation::Sum(number)),
            ("min", _, Some(number)) => Loop::Words(Operation::Min(number)),
            ("max", _, Some(number)) => Loop::Words(Operation::Max(number)),
            _ => Loop::Functions,
        };
        Some(Self { call, result: Layout::of(call.type_oid()), by })
    }

    pub fn reads_bytes(self) -> bool {
        matches!(self.by, Loop::Totals)
    }

    pub fn calls_functions(self) -> bool {
        matches!(self.by, Loop::Functions)
    }
}

enum Kept {
    Words(States<Context>),
    /// With the sums of the numbers that have too many digits for the totals.
    Totals(Totals<Context>, Option<Transitions>),
    Functions(Transitions),
}

/// The states of one aggregate in one pass.
pub struct Accumulator {
    method: Method,
    kept: Kept,
    memory: Context,
}

impl Accumulator {
    pub fn new(method: Method, memory: Context) -> Self {
        let kept = match method.by {
            Loop::Words(operation) => Kept::Words(States::new(operation, memory)),
            Loop::Totals => Kept::Totals(Totals::new(memory), None),
            Loop::Functions => Kept::Functions(Transitions::new(method.call, memory)),
        };
        Self { method, kept, memory }
    }

    /// Adds a batch, whose `columns` are the arguments, and spoils `groups`. `count` is the number of groups by now.
    /// `runs` say the same as `groups`, if the batch has only long ones.
    pub fn update(
        &mut self,
        count: usize,
        groups: &mut [Group],
        runs: Option<&[Run]>,
        batch: &InputBatch,
        columns: &[usize],
    ) {
        const EVERY_ROW: Column<'_> = Column { words: &[0; MOST_ROWS], nulls: &[false; MOST_ROWS] };
        let column = columns.first().map_or(EVERY_ROW, |&at| batch.column(at));
        let runs = runs.filter(|_| !column.nulls.iter().fold(false, |any, is_null| any | is_null));
        match &mut self.kept {
            Kept::Words(states) => {
                let outcome = match runs {
                    Some(runs) => states.update_runs(count, runs, column.words),
                    None => states.update(count, groups, column),
                };
                if outcome.is_err() {
                    Error::SumOutOfRange { is_integer: self.method.result.type_oid() == INT8OID }
                        .raise();
                }
            }
            Kept::Totals(totals, rest) => {
                match (batch.layout(columns[0]).is_by_value(), runs) {
                    (true, Some(runs)) => totals.update_runs(count, groups, runs, column.words),
                    (true, None) => totals
                        .update(count, groups, column.nulls, |row| Some(column.words[row].into())),
                    (false, _) => totals.update(count, groups, column.nulls, |row| {
                        Decimal::of_numeric(batch.bytes(columns[0], row))
                    }),
                }
                if groups.iter().fold(SKIP, |all, group| all & group) != SKIP {
                    rest.get_or_insert_with(|| Transitions::new(self.method.call, self.memory))
                        .update(count, groups, batch, columns);
                }
            }
            Kept::Functions(states) => states.update(count, groups, batch, columns),
        }
    }

    pub fn finish(&self, group: Group) -> Option<Value> {
        let result = self.method.result;
        match &self.kept {
            Kept::Words(states) => states.get(group).map(|word| result.of_word(word)),
            Kept::Totals(totals, rest) => {
                let total = totals.get(group).map(|total| result.of_bytes(&total.to_numeric()));
                total
                    .into_iter()
                    .chain(rest.as_ref().and_then(|rest| rest.finish(group)))
                    .reduce(Value::plus_numeric)
            }
            Kept::Functions(states) => states.finish(group),
        }
    }
}
