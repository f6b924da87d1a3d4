//! Finds a block's *inputs*: the largest joins of its tables, with their conditions, that the engine can follow.

use super::existence::{self, Test};
use super::tree::{Block, From, Source, Tree, is_stored, numbers};
use super::window::Bound;
use crate::pg::clauses::JoinKind;
use crate::pg::expr::Expr;
use crate::pg::{Oid, types};

#[derive(Clone, Default)]
pub struct Input {
    pub from: Vec<From>,
    pub filter: Vec<Expr>,
    pub tests: Vec<Test>,
    pub bounds: Vec<Bound>,
    /// Whether an outer join in what is left of the block can null it.
    pub is_nullable: bool,
}

/// A block's inputs, and what is left of its FROM and WHERE.
pub struct Split {
    pub inputs: Vec<Input>,
    pub from: Vec<From>,
    pub filter: Vec<Expr>,
}

impl Input {
    pub fn has_all(&self, items: &[usize]) -> bool {
        let own = numbers(&self.from);
        items.iter().all(|item| own.contains(item))
    }

    pub fn tables(&self) -> impl Iterator<Item = Oid> {
        self.from.iter().flat_map(From::items).filter_map(|(_, source, _)| match source {
            Source::Table { oid, .. } => Some(*oid),
            _ => None,
        })
    }

    /// Adds the conditions of another input.
    pub fn restrict(&mut self, other: Self) {
        self.filter.extend(other.filter);
        self.tests.extend(other.tests);
        self.bounds.extend(other.bounds);
    }
}

impl Split {
    /// The one input, if nothing else is left.
    pub fn into_whole(mut self) -> Option<Input> {
        (matches!(self.from[..], [From::Item(_, Source::Input(_))]) && self.filter.is_empty())
            .then(|| self.inputs.remove(0))
    }

    /// Adds an input, and returns what stands in its place.
    fn add(&mut self, from: Vec<From>, is_nullable: bool) -> From {
        let item = numbers(&from)[0];
        self.inputs.push(Input { from, is_nullable, ..Input::default() });
        From::Item(item, Source::Input(self.inputs.len() - 1))
    }

    /// Makes inputs of the parts of a join that can be stored.
    fn carve(&mut self, tree: &Tree, block: &Block, from: From, is_nullable: bool) -> From {
        if can_store(&from, false)
            && has_source(&from)
            && is_within(tree, &from, &numbers(std::slice::from_ref(&from)))
        {
            return self.add(vec![from], is_nullable);
        }
        let From::Join { kind, sides, mut on } = from else { return from };
        let mut nulls = From::nulls(kind).into_iter();
        let sides = sides
            .map(|side| self.carve(tree, block, side, nulls.next() == Some(true) || is_nullable));
        // A condition on one side alone only picks that side's rows, unless the join keeps those without a match.
        for (side, _) in
            sides.iter().zip(From::nulls(kind).into_iter().rev()).filter(|(_, is_kept)| !is_kept)
        {
            if let From::Item(_, Source::Input(at)) = side {
                let input = &mut self.inputs[*at];
                on.retain(|&part| {
                    condition(tree, block, part)
                        .filter(|_| input.has_all(&tree.items(part)))
                        .map(|it| input.restrict(it))
                        .is_none()
                });
            }
        }
        From::Join { kind, sides: Box::new(sides), on }
    }
}

/// A side of a FULL JOIN, and an operand on it that is NULL just where that side has no row.
pub fn anchor(sides: &[From; 2], on: &[Expr]) -> Option<(usize, Expr)> {
    let operands = on.iter().filter(|it| it.is_strict_operator()).flat_map(|it| it.children());
    operands.filter(|it| it.is_strict() && !types::is_row(it.type_oid())).find_map(|operand| {
        let is_on = |side: &From| {
            operand.columns().all(|(item, _)| numbers(std::slice::from_ref(side)).contains(&item))
        };
        Some((sides.iter().position(is_on)?, operand))
            .filter(|_| operand.columns().next().is_some())
    })
}

fn can_store(from: &From, is_nullable: bool) -> bool {
    match from {
        From::Item(_, Source::Table { .. }) => true,
        From::Item(_, Source::Functions { calls, .. }) => calls.iter().all(|it| is_stored(it.call)),
        From::Item(_, Source::SetOperation { stored, .. }) => stored.is_some() && !is_nullable,
        From::Item(..) => false,
        From::Join { kind, sides, on } => {
            on.iter().all(|&it| is_stored(it))
                && (*kind != JoinKind::Full || is_nullable || anchor(sides, on).is_some())
                && sides
                    .iter()
                    .zip(From::nulls(*kind))
                    .all(|(side, is_nulled)| can_store(side, is_nullable || is_nulled))
        }
    }
}

/// Whether each of its rows has a row of some table, which a rollup needs as its source.
fn has_source(from: &From) -> bool {
    match from {
        From::Item(_, source) => {
            matches!(source, Source::Table { .. } | Source::SetOperation { .. })
        }
        From::Join { kind, sides, .. } => match (kind, sides.each_ref().map(has_source)) {
            (JoinKind::Inner, [left, right]) => left || right,
            (JoinKind::Left, [left, _]) => left,
            (JoinKind::Right, [_, right]) => right,
            (JoinKind::Full, [left, right]) => left && right,
        },
    }
}

fn mentioned(tree: &Tree, from: &From) -> Vec<usize> {
    tree.expressions(from).into_iter().flat_map(|it| tree.items(it)).collect()
}

fn is_within(tree: &Tree, from: &From, items: &[usize]) -> bool {
    mentioned(tree, from).iter().all(|item| items.contains(item))
}

/// A part of WHERE as an input has it, or `None` if it is for the outer query.
fn condition(tree: &Tree, block: &Block, conjunct: Expr) -> Option<Input> {
    if let Some(bound) = Bound::of(tree, conjunct, block.keys()) {
        return Some(Input { bounds: vec![bound], ..Input::default() });
    }
    match is_stored(conjunct) {
        true => Some(Input { filter: vec![conjunct], ..Input::default() }),
        false => Some(Input { tests: existence::tests(tree, conjunct)?, ..Input::default() }),
    }
}

/// Groups the top items of FROM that can be stored by what connects them. Returns their positions.
fn connected(tree: &Tree, block: &Block, links: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let items = |positions: &[usize]| -> Vec<usize> {
        positions.iter().flat_map(|&at| numbers(&block.from[at..=at])).collect()
    };
    let is_sourced = |from: &From| {
        has_source(from) || from.items().iter().all(|it| matches!(it.1, Source::Functions { .. }))
    };
    let mut stored: Vec<usize> = (0..block.from.len())
        .filter(|&at| can_store(&block.from[at], false) && is_sourced(&block.from[at]))
        .collect();
    // A function can mention only the items before it, so one pass finds all that depend on something else.
    for at in stored.clone() {
        if !is_within(tree, &block.from[at], &items(&stored)) {
            stored.retain(|&other| other != at);
        }
    }
    let (all, mut groups) = (items(&stored), Vec::from_iter(stored.iter().map(|&at| vec![at])));
    let lateral =
        stored.iter().map(|&at| [items(&[at]), mentioned(tree, &block.from[at])].concat());
    let is_inside = |link: &Vec<usize>| link.iter().all(|item| all.contains(item));
    let is_whole = stored.len() == block.from.len()
        && links.len() == block.filter.len()
        && links.iter().all(is_inside);
    for link in
        links.iter().cloned().chain(lateral).chain(is_whole.then(|| all.clone())).filter(is_inside)
    {
        let (linked, others): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|group| items(group).iter().any(|it| link.contains(it)));
        groups = [others, vec![linked.concat()]].concat();
    }
    groups.retain(|group| group.iter().any(|&at| has_source(&block.from[at])));
    groups.iter_mut().for_each(|group| group.sort_unstable());
    groups.sort_unstable();
    groups
}

pub fn split(tree: &Tree, block: &Block) -> Split {
    let conditions =
        Vec::from_iter(block.filter.iter().map(|&it| (it, condition(tree, block, it))));
    let links =
        conditions.iter().filter(|(_, stored)| stored.is_some()).map(|&(it, _)| tree.items(it));
    let groups = connected(tree, block, &Vec::from_iter(links));
    let mut split = Split { inputs: Vec::new(), from: Vec::new(), filter: Vec::new() };
    for group in &groups {
        let stand_in = split.add(group.iter().map(|&at| block.from[at].clone()).collect(), false);
        split.from.push(stand_in);
    }
    for (_, from) in block.from.iter().enumerate().filter(|(at, _)| !groups.concat().contains(at)) {
        let left = split.carve(tree, block, from.clone(), false);
        split.from.push(left);
    }
    for (conjunct, stored) in conditions {
        let items = tree.items(conjunct);
        match split
            .inputs
            .iter_mut()
            .find(|input| !input.is_nullable && input.has_all(&items))
            .zip(stored)
        {
            Some((input, stored)) => input.restrict(stored),
            None => split.filter.push(conjunct),
        }
    }
    split
}
