//! Runs a GROUP BY with the kernel, in passes that each fit in the memory that a hash table may have.
//!
//! Once a pass is full, the rows of new groups go to spills by their hash, and each spill gets a pass of its own.

mod accumulator;

use crate::pg::datum::Value;
use crate::pg::expr::Expr;
use crate::pg::grouping::{Aggregator, GroupKey, Inputs, state_number};
use crate::pg::input_batch::{InputBatch, Spill};
use crate::pg::memory::{Context, Refillable};
use crate::pg::types::{self, Layout};
use crate::pg::{Oid, plan, routine};
use accumulator::{Accumulator, Method};
use allocator_api2::vec::Vec as VecIn;
use std::collections::BTreeSet;
use strata_kernel::{Group, Groups, Key, SKIP, run_ends};

const SPILLS: usize = 32;
/// From this many rows on average, runs of one group are reduced as a whole.
const LONG_RUN: usize = 16;

/// The equalities under which only the same bytes are equal.
const BY_BYTES: [&str; 13] = [
    "booleq",
    "int2eq",
    "int4eq",
    "int8eq",
    "cash_eq",
    "date_eq",
    "time_eq",
    "timestamp_eq",
    "timestamptz_eq",
    "enum_eq",
    "uuid_eq",
    "byteaeq",
    "texteq",
];

struct Pass {
    groups: Groups<Context>,
    accumulators: VecIn<Accumulator, Context>,
    /// How many groups have been returned.
    returned: usize,
    /// Whether it has all the groups of the query.
    is_whole: bool,
}

pub struct Kernel {
    inputs: Inputs,
    key_layouts: Vec<Layout>,
    methods: Vec<Method>,
    pass: Refillable<Pass>,
    /// The spills that wait for their pass, each with the number of times that its rows have been spilled.
    waiting: Vec<(Spill, u64)>,
    key_bytes: Vec<u8>,
    passes: u64,
    most_bytes: u64,
}

impl Aggregator for Kernel {
    fn takes(keys: &[GroupKey], aggregates: &[Expr]) -> bool {
        let is_by_bytes = |&(key, equality): &GroupKey| {
            routine::is_builtin(equality)
                && BY_BYTES.contains(&&*routine::name(equality))
                && Layout::of(key.type_oid()).fits_batch()
                && (key.collation() != Oid::INVALID || routine::name(equality) != "texteq")
                && types::compares_bytes(key.collation())
        };
        // We would update a state that several aggregates share once for each of them.
        let mut states = BTreeSet::new();
        let is_taken = |&call: &Expr| {
            Method::of(call)
                .is_some_and(|it| !it.calls_functions() || states.insert(state_number(call)))
        };
        (1..=Key::MOST).contains(&keys.len())
            && keys.iter().all(is_by_bytes)
            && aggregates.iter().all(is_taken)
    }

    fn begin(
        inputs: Inputs,
        aggregates: Vec<Expr>,
        batch: &mut InputBatch,
        memory: Context,
    ) -> Self {
        let methods = Vec::from_iter(
            aggregates.into_iter().map(|it| Method::of(it).expect("the planner has checked it")),
        );
        let summed = methods
            .iter()
            .zip(&inputs.aggregates)
            .filter(|(method, _)| method.reads_bytes())
            .flat_map(|(_, it)| &it.columns);
        inputs.keys.iter().chain(summed).for_each(|&column| batch.detoast(column));
        Self {
            key_layouts: inputs.keys.iter().map(|&column| batch.layout(column)).collect(),
            inputs,
            methods,
            pass: Refillable::new(memory),
            waiting: Vec::new(),
            key_bytes: Vec::new(),
            passes: 0,
            most_bytes: 0,
        }
    }

    fn advance(&mut self, batch: &mut InputBatch) -> bool {
        loop {
            match self.pass.get() {
                None => self.run_pass(batch, None, 0),
                Some(pass) if pass.returned < pass.groups.count() => {
                    pass.returned += 1;
                    return true;
                }
                Some(_) => {
                    let Some((spill, depth)) = self.waiting.pop() else { return false };
                    self.run_pass(batch, Some(&spill), depth);
                    spill.close();
                }
            }
        }
    }

    fn emit(&mut self, row: &mut Vec<Option<Value>>) {
        let pass = self.pass.get().expect("a group has been found");
        let group = pass.returned as Group - 1;
        let mut keys = pass.groups.keys(group);
        row.extend(self.key_layouts.iter().map(|layout| match layout.is_by_value() {
            true => keys.word().map(|word| layout.of_word(word)),
            false => keys.bytes(&mut self.key_bytes).map(|bytes| layout.of_bytes(bytes)),
        }));
        row.extend(pass.accumulators.iter().map(|it| it.finish(group)));
    }

    fn rewind(&mut self) -> bool {
        self.pass.get().filter(|pass| pass.is_whole).map(|pass| pass.returned = 0).is_some()
    }

    fn reset(&mut self) {
        self.pass.clear();
        self.waiting.drain(..).for_each(|(spill, _)| spill.close());
    }

    fn explain(&self, batch: &InputBatch) -> Vec<(&'static str, u64)> {
        let all = [
            ("Passes", self.passes),
            ("Peak Memory in kB", self.most_bytes.div_ceil(1024)),
            ("Rows Read as Columns", batch.decoded_rows),
        ];
        all.into_iter().filter(|&(_, value)| value > 0).collect()
    }
}

impl Kernel {
    fn run_pass(&mut self, batch: &mut InputBatch, spill: Option<&Spill>, depth: u64) {
        let (pass, memory) = self.pass.refill(|memory| {
            let mut accumulators = VecIn::new_in(memory);
            accumulators
                .extend(self.methods.iter().map(|&method| Accumulator::new(method, memory)));
            Pass { groups: Groups::new(memory), accumulators, returned: 0, is_whole: false }
        });
        let mut spills: [Option<Spill>; SPILLS] = Default::default();
        let (mut key, mut may_add) = (Key::default(), true);
        let (mut differs, mut ends, mut runs, mut groups, mut chosen) = Default::default();
        while batch.fill(spill) {
            let keys = Vec::from_iter(
                self.inputs
                    .keys
                    .iter()
                    .map(|&at| (at, batch.column(at), batch.layout(at).is_by_value())),
            );
            run_ends(keys.iter().map(|key| key.1), &mut differs, &mut ends);
            let has_long_runs = ends.len() * LONG_RUN <= batch.rows();
            Vec::clear(&mut runs);
            Vec::clear(&mut groups);
            for &end in &ends {
                let row = groups.len();
                key.clear();
                for &(at, column, is_by_value) in &keys {
                    match column.nulls[row] {
                        true => key.push_null(),
                        false if is_by_value => key.push_word(column.words[row]),
                        false => key.push_bytes(batch.bytes(at, row)),
                    }
                }
                let group = pass.groups.find(&key, may_add);
                match group {
                    Some(group) if has_long_runs => runs.push((group, row..end)),
                    Some(_) => {}
                    None => (row..end).for_each(|row| {
                        batch.spill(row, &mut spills[key.hash(depth + 1) as usize % SPILLS])
                    }),
                }
                groups.extend((row..end).map(|_| group.unwrap_or(SKIP)));
            }
            for (accumulator, arguments) in
                pass.accumulators.iter_mut().zip(&self.inputs.aggregates)
            {
                Vec::clone_from(&mut chosen, &groups);
                if let Some(filter) = arguments.filter.map(|at| batch.column(at)) {
                    let rows = chosen.iter_mut().zip(filter.words).zip(filter.nulls);
                    rows.for_each(|((group, &word), &is_null)| {
                        *group = if is_null || word == 0 { SKIP } else { *group }
                    });
                }
                let runs = (has_long_runs && arguments.filter.is_none()).then_some(&runs[..]);
                accumulator.update(
                    pass.groups.count(),
                    &mut chosen,
                    runs,
                    batch,
                    &arguments.columns,
                );
            }
            let bytes = memory.bytes();
            self.most_bytes = self.most_bytes.max(bytes);
            // A group that has spilled a row must not start in this pass, even if states shrink.
            may_add &=
                bytes < plan::hash_memory() as u64 && pass.groups.count() < SKIP as usize / 4;
        }
        pass.is_whole = spill.is_none() && spills.iter().all(Option::is_none);
        self.waiting.extend(spills.into_iter().flatten().map(|spill| (spill, depth + 1)));
        self.passes += 1;
    }
}
