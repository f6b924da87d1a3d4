//! The time zones that a definition names.
//!
//! An abbreviation's meaning depends on `timezone_abbreviations` and, from PostgreSQL 18, on the session's TimeZone.
//! Stored rows must not, so a definition always reads it with the Default set and TimeZone UTC.

use crate::error::Error;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::zone::{self, TimeZone};
use crate::pg::{role, routine};
use pgrx::pg_sys::TEXTOID;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use strata_time::Zone;

/// A set of zone names. `None` stands for a zone that is not a constant.
#[derive(Default)]
pub struct Zones(BTreeSet<Option<String>>);

const DEFAULT_SET: &str = "Default";

fn is_full_name(name: &str) -> bool {
    name.contains('/')
}

/// Returns the settings to change so that this session reads abbreviations as a definition does.
fn pins() -> Vec<(&'static str, &'static str)> {
    let set = (zone::abbreviation_set() != DEFAULT_SET)
        .then_some(("timezone_abbreviations", DEFAULT_SET));
    let has_own = zone::HAS_OWN_ABBREVIATIONS && TimeZone::of_session().name() != "UTC";
    set.into_iter().chain(has_own.then_some(("TimeZone", "UTC"))).collect()
}

/// The zone that a definition means by a name.
pub fn resolve(name: &str) -> TimeZone {
    let pins = if is_full_name(name) { Vec::new() } else { pins() };
    role::with_settings(&pins, || TimeZone::named(name))
}

fn find_pinned(name: &str) -> Option<TimeZone> {
    role::with_settings(&pins(), || TimeZone::find(name))
}

/// Whether the session reads a name as a definition does. For `None`, whether it so reads every usable name.
fn is_read_alike(name: &Option<String>) -> bool {
    type Question = (TimeZone, String, Option<String>);
    thread_local! {
        static ANSWERS: RefCell<HashMap<Question, bool>> = RefCell::default();
    }
    let question = (TimeZone::of_session(), zone::abbreviation_set(), name.clone());
    ANSWERS.with_borrow(|known| known.get(&question).copied()).unwrap_or_else(|| {
        let is_usable_alike = |name: &String| {
            find_pinned(name).is_none_or(|pinned| TimeZone::find(name) == Some(pinned))
        };
        let answer = match name {
            Some(name) => TimeZone::find(name) == find_pinned(name),
            None => {
                question.1 == DEFAULT_SET && question.0.abbreviations().iter().all(is_usable_alike)
            }
        };
        ANSWERS.with_borrow_mut(|known| known.insert(question, answer));
        answer
    })
}

/// The arguments of a call that are time zones.
fn arguments_of(node: Expr) -> Vec<Expr> {
    let NodeKind::FuncExpr { function, mut arguments } = node.node_kind() else {
        return Vec::new();
    };
    let is_builtin = routine::is_builtin(function);
    let first = match &*routine::name(function) {
        "timezone" | "make_timestamptz" if is_builtin => 0,
        "date_trunc" if is_builtin => 2,
        "time_bucket" if routine::is_ours(function) => 0,
        _ => return Vec::new(),
    };
    arguments.drain(first..).filter(|argument| argument.type_oid() == TEXTOID).collect()
}

impl Zones {
    pub fn of(exprs: &[Expr]) -> Self {
        let mut zones = Self::default();
        exprs.iter().for_each(|expr| zones.add_nodes(&expr.nodes()));
        zones
    }

    pub fn add(&mut self, name: Option<String>) {
        self.0.insert(name);
    }

    /// Returns the zones that may be abbreviations.
    fn short(&self) -> impl Iterator<Item = &Option<String>> {
        self.0.iter().filter(|name| !name.as_deref().is_some_and(is_full_name))
    }

    /// Returns a hash that changes with the rules of any of these zones, or `None` if there are no zones.
    pub fn digest_of_rules(&self) -> Option<i64> {
        let digests = match self.0.contains(&None) {
            true => zone::all_digests(),
            false => self
                .0
                .iter()
                .flatten()
                .filter_map(|name| Some(find_pinned(name)?.digest()))
                .collect(),
        };
        digests.into_iter().reduce(i64::wrapping_add)
    }

    pub fn add_nodes(&mut self, nodes: &[Expr]) {
        let is_cast =
            |node: Expr| node.is_wrapper() || matches!(node.node_kind(), NodeKind::RelabelType(_));
        for argument in nodes.iter().flat_map(|&node| arguments_of(node)) {
            let inner = argument.nodes_down_to(|node| !is_cast(node)).pop();
            match inner.and_then(Expr::constant) {
                Some(name) => name.into_iter().for_each(|name| self.add(Some(name.print()))),
                None => self.add(None),
            }
        }
    }

    /// Whether all the zones are full names, which no setting affects.
    pub fn are_full_names(&self) -> bool {
        self.short().next().is_none()
    }

    /// Whether any zone may be an abbreviation other than UTC, which means the same unless TimeZone redefines it.
    pub fn may_be_ambiguous(&self) -> bool {
        self.short().any(|name| !name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("UTC")))
    }

    /// Returns the settings under which these zones read as a definition means them. Returns none if the session
    /// already agrees, since the settings would also affect functions that are wrongly marked IMMUTABLE.
    pub fn settings(&self) -> Vec<(&'static str, &'static str)> {
        let pins = if self.are_full_names() { Vec::new() } else { pins() };
        if pins.is_empty() || self.short().all(is_read_alike) { Vec::new() } else { pins }
    }

    /// Refuses an abbreviation in a new definition, unless it means the same to its author and to every reader.
    pub fn require_one_meaning(&self) {
        for name in self.short().flatten() {
            let differs_in = |other: &String| {
                role::with_settings(&[("TimeZone", other)], || !is_read_alike(&Some(name.clone())))
            };
            if !is_read_alike(&Some(name.clone()))
                || !name.eq_ignore_ascii_case("UTC")
                    && zone::abbreviating(name).iter().any(differs_in)
            {
                Error::unsupported(
                    format!("the time zone \"{name}\" is an abbreviation whose meaning depends on the session"),
                    "Use a full name from pg_timezone_names, such as 'Asia/Kolkata' or 'Etc/UTC'.",
                )
                .raise();
            }
        }
    }
}
