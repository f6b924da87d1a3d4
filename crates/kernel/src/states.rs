//! The states of one aggregate, one for each group. Each gives the very result that PostgreSQL's does on rows in the same order.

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
        use {Number::*, Operation::*};
        self.words.resize(count, (self.operation == Count).then_some(0));
        let rows = present(groups, column);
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

    pub fn get(&self, group: Group) -> Option<Decimal> {
        self.0[group as usize]
    }
}
