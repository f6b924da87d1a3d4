//! Which of a rollup's history can be carried over to a new query.
//!
//! An aggregate or a key is carried if the new query has the same expression, over columns of the same names whose types
//! are the same or wider. Values are then computed from the states that are carried.

use crate::aggregates::{Aggregate, state_kind};
use crate::analyze::gaps::{self, Gap};
use crate::analyze::{bucket, forms, from_states, is_row_count};
use crate::catalog::{self, Part, rollups};
use crate::error::{self, Error};
use crate::pg::edit::{Output, as_portable_text};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::modifier::Declared;
use crate::pg::query::{FromItem, Query};
use crate::pg::{Oid, relation, routine, types};
use crate::rollup::Rollup;
use crate::settings;
use crate::storage::views;
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use pgrx::pg_sys::{
    BOOLOID, BPCHAROID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, TEXTOID, UUIDOID,
    VARCHAROID,
};
use strata_core::family::USER;
use strata_time::Tick;

/// An expression, in a form that can be compared with one of another query.
struct Shape {
    expr: Expr,
    text: String,
    /// Without the casts that a wider column may no longer need.
    bare_text: String,
    columns: Vec<Expr>,
}

fn without_widening(expr: Expr) -> Expr {
    expr.rewrite(|node| {
        let (input, to) = (node.cast_input()?, Declared::of(node));
        (Declared::of(input).widens_to(to) || to.type_oid == FLOAT8OID)
            .then(|| without_widening(input))
    })
}

/// Whether some function could give another result for the same value, as division does for an integer that becomes `numeric`.
fn computes_otherwise(old: Declared, new: Declared) -> bool {
    let (old, new) = (old.base(), new.base());
    let are_both = |kinds: &[Oid]| kinds.contains(&old.type_oid) && kinds.contains(&new.type_oid);
    old != new && !are_both(&[INT2OID, INT4OID, INT8OID]) && !are_both(&[TEXTOID, VARCHAROID])
}

/// Whether a node gives the same for equal inputs of any type.
fn ignores_type(node: Expr) -> bool {
    match node.node_kind() {
        NodeKind::OpExpr { operator, .. } | NodeKind::ScalarArrayOpExpr { operator, .. } => {
            ["+", "-", "*", "=", "<>", "<", "<=", ">", ">="]
                .contains(&&*routine::operator_name(operator))
        }
        NodeKind::FuncExpr { function, .. } => {
            node.cast_input().is_some() && types::is_number(node.type_oid())
                || routine::name(function) == "time_bucket"
        }
        NodeKind::Other => node.is_conditional() || node.is_wrapper() || node.is_list(),
        _ => true,
    }
}

/// Whether equal values have the same text.
fn has_one_spelling(type_oid: Oid) -> bool {
    let kind = types::base_type(type_oid);
    [INT2OID, INT4OID, INT8OID, BOOLOID, UUIDOID, VARCHAROID, BPCHAROID].contains(&kind)
        || types::is_enum(kind)
}

impl Shape {
    fn of(query: Query, expr: Expr) -> Self {
        let (source, from) = (bucket::find(&query.targets()).source_in(query), query.from());
        Self::named(expr, |index, column| {
            match from.iter().find(|it| it.index == index).and_then(|it| it.relation) {
                Some(table) if index == source => {
                    format!("source.{}", relation::column_name(table, column))
                }
                Some(table) => {
                    let earlier = from
                        .iter()
                        .filter(|it| it.relation == Some(table) && it.index < index)
                        .count();
                    format!("{}_{earlier}.{}", table.to_u32(), relation::column_name(table, column))
                }
                None => {
                    format!("{}.{column}", from.iter().take_while(|it| it.index != index).count())
                }
            }
        })
    }

    fn named(expr: Expr, name: impl Fn(usize, i16) -> String) -> Self {
        let namer = |node: Expr| {
            if let NodeKind::Var { table, column } = node.node_kind() {
                Some(name(table, column))
            } else {
                None
            }
        };
        let [text, bare_text] =
            as_portable_text(|| [expr, without_widening(expr)].map(|it| it.text(&namer)));
        Self {
            expr,
            text,
            bare_text,
            columns: expr.nodes().into_iter().filter(|&it| namer(it).is_some()).collect(),
        }
    }

    /// Whether what was computed for this can stand for `new`. `may_be_text` is for what only tells values apart.
    fn carries_to(&self, new: &Self, may_be_text: bool) -> bool {
        let pairs = || self.columns.iter().zip(&new.columns);
        let fits = |(&old, &new): (&Expr, &Expr)| {
            let keeps_order = old.collation() == new.collation();
            Declared::of(old).widens_to(Declared::of(new)) && keeps_order
                || may_be_text && new.type_oid() == TEXTOID && has_one_spelling(old.type_oid())
        };
        let is_retyped = pairs().any(|(old, new)| old.type_oid() != new.type_oid());
        let changed = Vec::from_iter(
            pairs()
                .filter(|&(&old, &new)| computes_otherwise(Declared::of(old), Declared::of(new)))
                .map(|(&old, _)| old),
        );
        let has_changed = |node: &Expr| {
            node.nodes().into_iter().any(|it| changed.iter().any(|column| column.is(it)))
        };
        if !self.expr.nodes().into_iter().filter(has_changed).all(ignores_type) {
            return false;
        }
        (self.text == new.text || is_retyped && self.bare_text == new.bare_text)
            && pairs().all(fits)
    }

    fn key_carries_to(&self, new: &Self) -> bool {
        self.carries_to(new, self.expr.column().is_some())
    }

    /// Pairs the states of two calls of an aggregate, if they can be carried.
    fn states_carried_to(&self, new: &Self) -> Option<Vec<(Expr, Expr)>> {
        let is_count = Aggregate::called_by(self.expr).is_some_and(|it| it.is_builtin("count"));
        let takes_a_column = matches!(self.expr.node_kind(), NodeKind::Aggref { arguments, filter: None, .. } if arguments.iter().all(|it| it.column().is_some()));
        self.carries_to(new, is_count && takes_a_column).then_some(())?;
        let states =
            |call: Expr| Some(aggregates(from_states(call, catalog::extension_schema).ok()?));
        let (old, new) = (states(self.expr)?, states(new.expr)?);
        let pairs = Vec::from_iter(old.iter().copied().zip(new.iter().copied()));
        (old.len() == new.len() && pairs.iter().all(|&(old, new)| can_convert(old, new)))
            .then_some(pairs)
    }
}

fn aggregates(expr: Expr) -> Vec<Expr> {
    expr.nodes_down_to(Expr::is_aggregate).into_iter().filter(|it| it.is_aggregate()).collect()
}

fn argument_types(call: Expr) -> Vec<Oid> {
    let NodeKind::Aggref { arguments, .. } = call.node_kind() else { return Vec::new() };
    arguments.iter().map(|it| types::base_type(it.type_oid())).collect()
}

/// Whether a state names the types of its arguments.
fn is_typed(state: Expr) -> bool {
    let holds_values = |it: Aggregate| {
        it.family.own_state().is_some_and(|own| own.reading.holds_values()) && it.takes_rows()
    };
    state_kind(state.type_oid()).is_some() && Aggregate::called_by(state).is_some_and(holds_values)
}

fn can_convert(old: Expr, new: Expr) -> bool {
    let family = |state: Expr| Aggregate::called_by(state).map(|it| it.family.name);
    // A held value is converted as text, which for a float is not its cast.
    let is_exact = |(old, new): (Oid, Oid)| old == new || ![FLOAT4OID, FLOAT8OID].contains(&new);
    family(old) == family(new)
        && (family(old) != Some(USER) || argument_types(old) == argument_types(new))
        && (!is_typed(old)
            || argument_types(old).into_iter().zip(argument_types(new)).all(is_exact))
}

/// Returns SQL that turns `column`, a stored value of the output `old`, into one of `new`.
pub fn converted(column: &impl std::fmt::Display, old: Expr, new: Expr) -> String {
    match &argument_types(new)[..] {
        [value, by] if is_typed(new) && argument_types(old) != [*value, *by] => {
            format!(
                "strata_internal.retyped({column}, NULL::{}, NULL::{})",
                types::spelling(*value),
                types::spelling(*by)
            )
        }
        _ => format!("{column}::{}", Declared::of(new).spelling()),
    }
}

/// A query's outputs as their author wrote them.
struct Written {
    query: Query,
    outputs: Vec<(Shape, Gap, bool)>,
    bucket: usize,
}

impl Written {
    fn of(query: Query) -> Self {
        let output = |it: Output| {
            let (expr, gap) = gaps::unwrap(it.expr);
            (Shape::of(query, expr), gap, it.is_key)
        };
        Self {
            query,
            outputs: forms::outputs(query).into_iter().map(output).collect(),
            bucket: bucket::find(&query.targets()).output,
        }
    }

    fn calls_in(&self, expr: Expr) -> Vec<Shape> {
        aggregates(expr).into_iter().map(|it| Shape::of(self.query, it)).collect()
    }

    /// Each call of an aggregate, with the time from which its states count every row.
    fn calls(&self) -> Vec<(Shape, Option<Tick>)> {
        let outputs =
            self.outputs.iter().map(|(shape, gap, _)| (shape.expr, gap.since.max(gap.imported)));
        let all = outputs.chain(self.query.having().map(|it| (it, None)));
        all.flat_map(|(expr, since)| self.calls_in(expr).into_iter().map(move |it| (it, since)))
            .collect()
    }

    /// The conditions, and the calls in FROM.
    fn surroundings(&self) -> Vec<Shape> {
        let own = self.query.targets().len() + usize::from(self.query.having().is_some());
        self.query.expressions().into_iter().skip(own).map(|it| Shape::of(self.query, it)).collect()
    }

    fn bucket_shape(&self) -> Shape {
        Shape::named(self.outputs[self.bucket].0.expr, |_, _| "time".into())
    }

    /// The output of this query that `new`'s output has as a whole.
    fn whole(&self, new: &Self, output: usize) -> Option<usize> {
        let (shape, _, is_key) = &new.outputs[output];
        let is_it = |&at: &usize| {
            let (old, _, was_key) = &self.outputs[at];
            at != self.bucket
                && was_key == is_key
                && if *is_key { old.key_carries_to(shape) } else { old.carries_to(shape, false) }
        };
        if output == new.bucket { Some(self.bucket) } else { (0..self.outputs.len()).find(is_it) }
    }
}

fn refuse(base: &Rollup, reason: &str, instead: &str) -> ! {
    Error::unsupported(
        format!("rollup \"{}\" cannot take this query, because {reason}", base.view_name()),
        instead,
    )
    .raise()
}

/// Wraps the columns of a `completed` query that history lacks, and refuses one that would lose history. Columns in
/// `rewritten` have been given values that do not follow from their old ones. Returns `None` if no column is wrapped.
pub fn with_gaps(
    base: &Rollup,
    query: Query,
    shown: usize,
    rewritten: &[(Oid, i16)],
) -> Option<Query> {
    let (old, new) = (Written::of(base.query(base.query_part())), Written::of(query));
    if old.bucket_shape().bare_text != new.bucket_shape().bare_text {
        refuse(base, "it has other buckets", "Add a level, or create a new rollup.");
    }
    let horizon = base.entry().horizon?;
    let (from, [had, has]) = (old.query.from(), [&old, &new].map(Written::surroundings));
    let has_same_joins = had.len() == has.len()
        && had.iter().zip(&has).all(|(old, new)| old.bare_text == new.bare_text);
    // Only its place and its conditions tell a function in FROM, or a table that is joined twice, from another.
    let source = bucket::find(&old.query.targets()).source_in(old.query);
    let is_vague = |item: &FromItem| {
        item.index != source
            && (item.relation.is_none()
                || from
                    .iter()
                    .filter(|it| it.relation == item.relation && it.index != source)
                    .count()
                    > 1)
    };
    let is_rewritten = |shape: &Shape| {
        let is_it = |item: &FromItem, column| {
            item.relation.is_some_and(|table| rewritten.contains(&(table, column)))
                || !has_same_joins && is_vague(item)
        };
        shape
            .expr
            .columns()
            .any(|(index, column)| from.iter().any(|it| it.index == index && is_it(it, column)))
    };
    let (is_mergeable, shown_before) =
        (base.definition.merging.is_some(), relation::column_count(base.entry().view));
    let has_lost_key = |(at, it): (usize, &(Shape, Gap, bool))| {
        it.2 && (is_rewritten(&it.0) && at != old.bucket
            || !is_mergeable
                && (0..new.outputs.len()).all(|output| old.whole(&new, output) != Some(at)))
    };
    let is_time_changed = is_rewritten(&old.outputs[old.bucket].0)
        || !old.bucket_shape().carries_to(&new.bucket_shape(), false);
    if is_time_changed || old.outputs.iter().enumerate().any(has_lost_key) {
        refuse(
            base,
            "its history is in other groups",
            "Empty it first with TRUNCATE, under strata.discard_history. To keep the figures, copy them to a table, for strata.import_history.",
        );
    }
    let mut calls = old.calls();
    calls.retain(|(shape, _)| !is_rewritten(shape));
    // An import that had no row count has made one up.
    let counts_rows = old.outputs[..shown_before].iter().any(|it| is_row_count(it.0.expr));
    let is_made_up = |shape: &Shape| is_row_count(shape.expr) && !counts_rows;
    calls
        .iter_mut()
        .filter(|it| is_made_up(&it.0))
        .for_each(|it| it.1 = rollups::source_horizon(base.id));
    let since = |expr: Expr| {
        let of_call = |call: &Shape| {
            calls
                .iter()
                .filter(|it| it.0.states_carried_to(call).is_some())
                .map(|it| it.1)
                .min()
                .unwrap_or(Some(horizon))
        };
        new.calls_in(expr).iter().map(of_call).max().flatten()
    };
    let whole =
        |output: usize| old.whole(&new, output).filter(|&at| !is_rewritten(&old.outputs[at].0));
    let gap =
        |output: usize| match (&new.outputs[output], whole(output).map(|at| old.outputs[at].1)) {
            ((shape, _, false), _) if output >= shown && is_row_count(shape.expr) => Gap::default(),
            ((shape, _, false), Some(kept))
                if is_mergeable
                    && kept.imported.is_some()
                    && since(shape.expr) <= kept.since.max(kept.imported) =>
            {
                kept
            }
            ((shape, _, false), _) if is_mergeable => {
                Gap { since: since(shape.expr), ..Gap::default() }
            }
            (_, kept) => kept.unwrap_or(Gap { since: Some(horizon), ..Gap::default() }),
        };
    let gaps = Vec::from_iter((0..new.outputs.len()).map(gap));
    if is_mergeable && query.having().and_then(since).is_some() {
        refuse(
            base,
            "its history lacks an aggregate of that HAVING",
            "Select the aggregate, and filter when you read.",
        );
    }

    let new_calls =
        Vec::from_iter(new.outputs[..shown].iter().flat_map(|it| new.calls_in(it.0.expr)));
    let is_kept = |at: usize| match &old.outputs[at] {
        (shape, ..) if is_rewritten(shape) => false,
        (_, gap, false) if is_mergeable && gap.imported.is_some() => {
            gaps.iter().any(|it| it.slot == gap.slot)
        }
        (shape, _, false) if is_mergeable => old
            .calls_in(shape.expr)
            .iter()
            .all(|call| new_calls.iter().any(|it| call.states_carried_to(it).is_some())),
        _ => (0..new.outputs.len()).any(|output| whole(output) == Some(at)),
    };
    let lost =
        (0..old.outputs.len()).find(|&at| (at < shown_before || old.outputs[at].2) && !is_kept(at));
    if let Some(at) = lost.filter(|_| !settings::DISCARD_HISTORY.get()) {
        let column = views::column_names(base.entry().view)
            .get(at)
            .map_or("a key that it does not select".into(), |name| format!("column \"{name}\""));
        Error::Explained {
            code: ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            message: format!("rollup \"{}\" would lose the history of {column}", base.view_name()),
            hint: "History is kept for the same expression over the same or a wider type. To go on without it, SET strata.discard_history = on.".into(),
        }
        .raise();
    }
    if !has_same_joins
        || had.iter().zip(&has).any(|(old, new)| is_rewritten(old) || !old.carries_to(new, false))
    {
        error::notice(format!(
            "the history of rollup \"{}\" still counts the rows that its former conditions selected",
            base.view_name()
        ));
    }
    gaps.iter().any(|it| it.since.or(it.imported).is_some()).then(|| {
        let wrapped = |((shape, _, is_key), gap): (&(Shape, Gap, bool), &Gap)| Output {
            expr: gap.wrap(query, shape.expr, *is_key),
            is_key: *is_key,
        };
        let outputs = Vec::from_iter(new.outputs.iter().zip(&gaps).map(wrapped));
        query.regrouped(&outputs, query.where_clause().as_slice(), query.having().as_slice())
    })
}

/// For each output of the new definition `stored`, the output of the base's whose stored values it takes over.
pub fn predecessors(base: &Rollup, plain: Query, stored: Query) -> Vec<Option<usize>> {
    let (old, new) = (Written::of(base.query(Part::Definition)), Written::of(stored));
    let (old_plain, new_plain) = (Written::of(base.query(base.query_part())), Written::of(plain));
    let mut states: Vec<(Shape, Shape)> = Vec::new();
    let mut old_calls = old_plain.calls();
    old_calls.sort_by_key(|(_, since)| *since);
    for ((call, _), (new_call, _)) in
        old_calls.iter().flat_map(|call| new_plain.calls().into_iter().map(move |it| (call, it)))
    {
        let pairs = call.states_carried_to(&new_call).into_iter().flatten();
        states.extend(
            pairs.map(|(old, new)| (Shape::of(old_plain.query, old), Shape::of(plain, new))),
        );
    }
    let slot = |expr: Expr| Some((gaps::slot_in(expr)?, Aggregate::called_by(expr)?.family.name));
    let predecessor = |output: usize| match &new.outputs[output] {
        (_, _, is_key) if *is_key || base.definition.merging.is_none() => old.whole(&new, output),
        (shape, ..) if slot(shape.expr).is_some() => {
            old.outputs.iter().position(|it| slot(it.0.expr) == slot(shape.expr))
        }
        (shape, ..) => {
            let (state, _) = states.iter().find(|(_, it)| it.text == shape.text)?;
            let mut stored = old.outputs.iter();
            stored.position(|(it, gap, _)| {
                it.text == state.text && gap.since.or(gap.imported).is_none()
            })
        }
    };
    (0..new.outputs.len()).map(predecessor).collect()
}
