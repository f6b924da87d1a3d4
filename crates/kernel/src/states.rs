//! The states of one aggregate, one for each group. Each gives the very result that PostgreSQL's does on rows in the same order.

use crate::runs::{self, Run, in_order};
use crate::{Column, Decimal, Group, SKIP};
use allocator_api2::alloc::Allocator;
use allocator_api2::vec::Vec as VecIn;

/// What a word stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer,
    Float,
    Double,
}

/// An aggregate whose state is one word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Count,
    Sum(Number),
    Min(Number),
    Max(Number),
}

/// A sum has left the range of its type.
#[derive(Debug, PartialEq)]
pub struct Overflow;

pub struct States<A: Allocator> {
    operation: Operation,
    words: VecIn<Option<i64>, A>,
}

fn float(word: i64) -> f32 {
    f32::from_bits(word as u32)
}

fn double(word: i64) -> f64 {
    f64::from_bits(word as u64)
}

/// PostgreSQL's order, in which NaN is the greatest.
fn is_less(one: f64, other: f64) -> bool {
    !one.is_nan() && (other.is_nan() || one < other)
}

fn overflows(sum: f64, one: f64, other: f64) -> bool {
    sum.is_infinite() && one.is_finite() && other.is_finite()
}

/// The rows that count, each with its group and its word.
#[inline]
fn present<'a>(groups: &'a [Group], column: Column<'a>) -> impl Iterator<Item = (usize, i64)> + 'a {
    let rows = groups.iter().zip(column.words).zip(column.nulls);
    rows.filter(|&((&group, _), &is_null)| group != SKIP && !is_null)
        .map(|((&group, &word), _)| (group as usize, word))
}

impl<A: Allocator> States<A> {
    pub fn new(operation: Operation, memory: A) -> Self {
        Self { operation, words: VecIn::new_in(memory) }
    }

    /// Adds a batch. `count` is the number of groups that there are by now.
    pub fn update(
        &mut self,
        count: usize,
        groups: &[Group],
        column: Column<'_>,
    ) -> Result<(), Overflow> {
        self.grow(count);
        self.add(present(groups, column))
    }

    /// As `update`, for long runs of words that are not NULL.
    pub fn update_runs(
        &mut self,
        count: usize,
        runs: &[Run],
        words: &[i64],
    ) -> Result<(), Overflow> {
        self.grow(count);
        runs.iter().try_for_each(|(group, rows)| {
            let (group, words) = (*group as usize, &words[rows.clone()]);
            match self.at_once(self.words[group], words) {
                Some(state) => self.words[group] = Some(state),
                None => self.add(words.iter().map(|&word| (group, word)))?,
            }
            Ok(())
        })
    }

    fn grow(&mut self, count: usize) {
        self.words.resize(count, (self.operation == Operation::Count).then_some(0));
    }

    /// Returns the state after a run, or `None` if that has to go a word at a time.
    fn at_once(&self, state: Option<i64>, words: &[i64]) -> Option<i64> {
        use {Number::*, Operation::*};
        let extreme = |order: fn(i64) -> i64, (min, max): (i64, i64)| {
            let (min, max) = state.map(order).map_or((min, max), |it| (min.min(it), max.max(it)));
            (order(if let Min(_) = self.operation { min } else { max }), [min, max].map(order))
        };
        match self.operation {
            Count => Some(state? + words.len() as i64),
            Sum(Integer) => runs::sum(state.unwrap_or(0), words),
            // The order of the rows decides the last bits, so these are added one by one. A sum that has overflowed stays infinite or NaN.
            Sum(Double) => {
                let sum =
                    words.iter().fold(state.map_or(-0.0, double), |sum, &word| sum + double(word));
                sum.is_finite().then_some(sum.to_bits() as i64)
            }
            Min(Integer) | Max(Integer) => {
                Some(extreme(|word| word, runs::bounds(words, |word| word)).0)
            }
            Min(Double) | Max(Double) => {
                let (found, bounds) = extreme(in_order, runs::bounds(words, in_order));
                (double(found) != 0.0 && !bounds.into_iter().any(|it| double(it).is_nan()))
                    .then_some(found)
            }
            Sum(Float) | Min(Float) | Max(Float) => None,
        }
    }

    #[inline]
    fn add(&mut self, rows: impl Iterator<Item = (usize, i64)>) -> Result<(), Overflow> {
        use {Number::*, Operation::*};
        // Of two that tie, as 0 and -0 do, PostgreSQL keeps the later.
        let pick = |keeps: bool, kept: i64, new: i64| Some(if keeps { kept } else { new });
        match self.operation {
            Count => self.fold(rows, |count, _| Some(count + 1)),
            Sum(Integer) => self.fold(rows, i64::checked_add),
            Sum(Float) => self.fold(rows, |one, other| {
                let (one, other, sum) = (float(one), float(other), float(one) + float(other));
                (!overflows(sum.into(), one.into(), other.into()))
                    .then_some((sum.to_bits() as i32).into())
            }),
            Sum(Double) => self.fold(rows, |one, other| {
                let sum = double(one) + double(other);
                (!overflows(sum, double(one), double(other))).then_some(sum.to_bits() as i64)
            }),
            Min(Integer) => self.fold(rows, |kept, new| Some(kept.min(new))),
            Max(Integer) => self.fold(rows, |kept, new| Some(kept.max(new))),
            Min(Float) => self.fold(rows, |kept, new| {
                pick(is_less(float(kept).into(), float(new).into()), kept, new)
            }),
            Max(Float) => self.fold(rows, |kept, new| {
                pick(is_less(float(new).into(), float(kept).into()), kept, new)
            }),
            Min(Double) => {
                self.fold(rows, |kept, new| pick(is_less(double(kept), double(new)), kept, new))
            }
            Max(Double) => {
                self.fold(rows, |kept, new| pick(is_less(double(new), double(kept)), kept, new))
            }
        }
    }

    /// A group's first word becomes its state. `step` returns `None` for an overflow.
    #[inline]
    fn fold(
        &mut self,
        mut rows: impl Iterator<Item = (usize, i64)>,
        step: impl Fn(i64, i64) -> Option<i64>,
    ) -> Result<(), Overflow> {
        let states = &mut self.words[..];
        rows.try_for_each(|(group, word)| {
            let state = &mut states[group];
            *state = Some(state.map_or(Some(word), |state| step(state, word)).ok_or(Overflow)?);
            Ok(())
        })
    }

    pub fn get(&self, group: Group) -> Option<i64> {
        self.words[group as usize]
    }
}

/// The sums of `bigint` and `numeric`, which are exact.
pub struct Totals<A: Allocator>(VecIn<Option<Decimal>, A>);

impl<A: Allocator> Totals<A> {
    pub fn new(memory: A) -> Self {
        Self(VecIn::new_in(memory))
    }

    /// As `States::update`, with the number that `read` gives for each row. A row that is added has its group
    /// replaced by `SKIP`. Those that are left have too many digits, and the caller must sum them another way.
    #[inline]
    pub fn update(
        &mut self,
        count: usize,
        groups: &mut [Group],
        nulls: &[bool],
        read: impl Fn(usize) -> Option<Decimal>,
    ) {
        self.0.resize(count, None);
        for (row, (group, &is_null)) in groups.iter_mut().zip(nulls).enumerate() {
            if *group == SKIP || is_null {
                *group = SKIP;
                continue;
            }
            let total = &mut self.0[*group as usize];
            if let Some(sum) = read(row).and_then(|number| total.unwrap_or_default().plus(number)) {
                (*total, *group) = (Some(sum), SKIP);
            }
        }
    }

    /// As `update`, for long runs of integers that are not NULL.
    pub fn update_runs(&mut self, count: usize, groups: &mut [Group], runs: &[Run], words: &[i64]) {
        self.0.resize(count, None);
        for (group, rows) in runs {
            let total = &mut self.0[*group as usize];
            if let Some(sum) = runs::sum(0, &words[rows.clone()])
                .and_then(|sum| total.unwrap_or_default().plus(sum.into()))
            {
                *total = Some(sum);
                groups[rows.clone()].fill(SKIP);
            }
        }
    }

    pub fn get(&self, group: Group) -> Option<Decimal> {
        self.0[group as usize]
    }
}
