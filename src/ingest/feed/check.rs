//! Refusing feeds whose result would depend on how the rows were split into statements.

use super::{Feed, rounding};
use crate::aggregates::{Aggregate, state_kind};
use crate::analyze::{MOST_COPIED_COLUMNS, check, forms};
use crate::catalog::SCHEMA;
use crate::error::{self, Error};
use crate::ingest::aggregating::Aggregating;
use crate::ingest::aggregating::rules::Rule;
use crate::pg::edit::Output;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Clause, Query, Target};
use crate::pg::relation::{self, Kind};
use crate::pg::sql::sql;
use crate::pg::{Oid, role, routine, transaction, types};
use crate::rollup;
use crate::storage::views;
use pgrx::pg_sys::{DATEOID, NUMERICOID, TEXTOID, TIMESTAMPOID, TIMESTAMPTZOID, VARCHAROID};
use strata_core::family::{PlainRule, Verb};

fn refuse(construct: impl std::fmt::Display, instead: &str) -> ! {
    Error::unsupported(format!("a feed cannot use {construct}"), instead).raise()
}

fn mismatch(problem: String, hint: impl Into<String>) -> ! {
    Error::TypeMismatch { problem, hint: hint.into() }.raise()
}

/// Returns the query to store, its source, and the names of its outputs.
pub fn checked(query: Query, target: &Aggregating) -> (Query, Oid, Vec<String>) {
    clauses(query);
    check::no_implied_operator("a feed", query.implied_operator());
    let source = source(query);
    let named = |output: Target| (output.expr, output.name.unwrap_or_default());
    let outputs: Vec<(Expr, String)> =
        query.targets().into_iter().filter(|output| output.is_output).map(named).collect();
    let mut names: Vec<String> = outputs.iter().map(|(_, name)| name.clone()).collect();
    require_mergeable(query, &outputs, source, target);
    require_keys(target, &names);
    // A view cannot have unselected group keys, so select them under names that match no column of the target.
    let all: Vec<Output> = forms::outputs(query);
    names.extend((names.len()..all.len()).map(|at| format!("strata_unused_{at}")));
    (
        role::with_fixed_path(|| query.regrouped(&all, query.where_clause().as_slice(), &[])),
        source,
        names,
    )
}

fn require_mergeable(query: Query, outputs: &[(Expr, String)], source: Oid, target: &Aggregating) {
    let partial = Aggregating::of_view(source).filter(|source| !source.is_stream());
    let shown = Query::of_view(target.view).map(Query::targets).unwrap_or_default();
    for &(output, ref name) in outputs {
        let column = views::position_of(target.view, name);
        let rule = target.rules.get(column).copied();
        fits(output, name, relation::column_type(target.view, column as i16 + 1), rule);
        if query.is_aggregating()
            && rule == Some(Rule::Plain(PlainRule::Sum))
            && counts_groups(output)
        {
            mismatch(
                format!(
                    "column \"{name}\" merges by sum, so it would count a group once for each statement"
                ),
                "Put the value inside sum, or leave out GROUP BY.",
            );
        }
        let is_extreme = rule.is_some_and(|rule| {
            [Rule::Plain(PlainRule::Min), Rule::Plain(PlainRule::Max)].contains(&rule)
        });
        if is_extreme && (partial.is_some() || output.nodes().into_iter().any(Expr::is_aggregate)) {
            require_same_order(output, name, shown[column].expr);
        }
    }
    if let Some(partial) = partial {
        over_partial_rows(query, outputs, &partial, target);
    }
}

/// Whether an output adds a value once for each group, however many rows the group has.
fn counts_groups(output: Expr) -> bool {
    let is_nothing =
        uncast(output).constant().is_some_and(|it| it.is_none_or(|it| it.print() == "0"));
    !is_nothing && !output.nodes().into_iter().any(Expr::is_aggregate)
}

impl Feed {
    /// Warns about a feed that version 0.1.0 accepted and this one would refuse. Stopping the feed would lose rows.
    pub fn audit(&self) {
        let Some(target) = Aggregating::of_view(self.target) else { return };
        let checked = transaction::attempt(|| {
            let mut outputs = self.outputs();
            outputs.retain(|(_, name)| relation::column_number(self.target, name).is_some());
            require_mergeable(self.query(), &outputs, self.source, &target);
            rounding::require_none(self);
            self.require_independent_lookups();
        });
        if let Err(failure) = checked {
            error::warning(
                format!("the result of feed \"{}\" depends on how rows are split into statements: {}", self.name, failure.message()),
                "Drop it, and create it again with another query and backfill => false, in one transaction.".into(),
            );
        }
        self.warn_of_missing_settings();
    }
}

fn clauses(query: Query) {
    const WHEN_READING: &str =
        "It would see only one statement's rows. Use it in the query that reads the target.";
    let aggregates =
        query.expressions().into_iter().flat_map(Expr::nodes).filter_map(Aggregate::called_by);
    if let Some(series) = aggregates.into_iter().find(|it| it.family.is_series()) {
        refuse(
            format!(
                "{}, since the states of two statements overlap as soon as a row is late",
                series.family.name
            ),
            "Use a rollup, which computes such a group again from its rows.",
        );
    }
    match query.unusual_clause() {
        Some(Clause::With | Clause::Subquery) => {
            refuse("a subquery or a CTE", "Write it as a join.")
        }
        Some(Clause::SetOperation) => {
            refuse("UNION, INTERSECT or EXCEPT", "Create a feed for each side.")
        }
        Some(Clause::Distinct) => refuse("SELECT DISTINCT", WHEN_READING),
        Some(Clause::Limit) => refuse("LIMIT or OFFSET", WHEN_READING),
        Some(Clause::Window) => refuse("a window function", WHEN_READING),
        Some(Clause::GroupingSets) => {
            refuse("GROUPING SETS, ROLLUP or CUBE", "Create a feed for each set.")
        }
        Some(Clause::RowLocking) => refuse("FOR UPDATE or FOR SHARE", "Remove the locking clause."),
        Some(Clause::SetFunction) => refuse(
            "a set-returning function in its select list",
            "Feed a stream with rows that are already expanded.",
        ),
        None => {}
    }
    if query.having().is_some() {
        refuse("HAVING", WHEN_READING);
    }
    if query.expressions().into_iter().flat_map(Expr::columns).any(|(_, column)| column <= 0) {
        refuse("a system column or a whole-row reference", "Name the columns that you need.");
    }
}

/// Checks and returns the feed's source, the first table in FROM. The other tables are only looked up.
fn source(query: Query) -> Oid {
    let from = query.from();
    if from.is_empty()
        || from.iter().any(|item| item.relation.is_none() || item.is_sampled || item.is_only)
    {
        refuse(
            "anything but whole tables in FROM",
            "Start FROM with the table to follow, and join others to it.",
        );
    }
    let (source, name) =
        from[0].relation.map(|source| (source, relation::name(source))).expect("it is a relation");
    if from[0].is_nullable {
        refuse(
            format!("an outer join that has its source \"{name}\" on the nullable side"),
            "Use JOIN or LEFT JOIN.",
        );
    }
    let is_table = matches!(relation::kind(source), Some(Kind::Table | Kind::Partitioned))
        && !routine::is_builtin(source)
        && relation::schema_name(relation::schema(source)) != SCHEMA;
    if !is_table && Aggregating::of_view(source).is_none() {
        refuse(
            format!("\"{name}\" as its source"),
            "Start FROM with a table, a stream or an aggregating table.",
        );
    }
    require_followable(source);
    if !relation::may_add_triggers(source) {
        Error::MissingPrivilege { privilege: "TRIGGER", object: format!("table {name}") }.raise();
    }
    source
}

pub fn require_followable(source: Oid) {
    rollup::require_local(source, "a feed");
    let name = relation::name(source);
    const OBSTACLE: &str = "SELECT obstacle FROM strata_internal.family($1, NULL) WHERE obstacle <> 'persistence' LIMIT 1";
    if let Some(obstacle) = sql(OBSTACLE).bind(source).value::<String>() {
        let what = if obstacle == "foreign" { "a foreign partition" } else { &obstacle };
        refuse(
            format!("\"{name}\", which has {what}"),
            "Follow a plain or partitioned table with no row security.",
        );
    }
}

/// Runs the checks that need the feed's view to exist.
pub fn stored(feed: &Feed) {
    if feed.inputs().0.len() > MOST_COPIED_COLUMNS {
        refuse(
            format!("more than {MOST_COPIED_COLUMNS} columns of its source"),
            "Split it into two feeds.",
        );
    }
    // Check the right to read the source now. Later the rows come through a trigger, which checks nothing.
    sql(&format!("SELECT FROM {} LIMIT 0", relation::qualified_name(feed.view())))
        .by(role::current())
        .run();
    const TEMPORARY: &str = "SELECT identity FROM strata_internal.objects_used_by($1), pg_identify_object(classid, objid, 0) WHERE starts_with(schema, 'pg_temp')";
    if let Some(name) = sql(TEMPORARY).bind(feed.view()).value::<String>() {
        refuse(format!("{name}, which is temporary"), "Create it in a lasting schema.");
    }
    rounding::require_none(feed);
    feed.require_independent_lookups();
    let own = typed_states(feed);
    for other in Feed::filling(feed.target) {
        if let Some((column, _)) = typed_states(&other)
            .into_iter()
            .find(|(column, types)| own.iter().any(|own| own.0 == *column && own.1 != *types))
        {
            mismatch(
                format!(
                    "feed \"{}\" fills column \"{column}\" with states of other types",
                    other.name
                ),
                "Cast the arguments, so that both feeds agree.",
            );
        }
    }
}

/// The outputs whose states merge only with those of the same argument types, and those types.
fn typed_states(feed: &Feed) -> Vec<(String, Vec<Oid>)> {
    let of = |(output, name): (Expr, String)| match output.node_kind() {
        NodeKind::Aggref { function, arguments, .. }
            if Aggregate::of(function).is_some_and(|it| {
                it.verb == Verb::State && it.family.own_state().is_some_and(|state| state.is_typed)
            }) =>
        {
            Some((name, arguments.iter().map(|argument| argument.type_oid()).collect()))
        }
        _ => None,
    };
    feed.outputs().into_iter().filter_map(of).collect()
}

/// The rule that merges an aggregate's results: `sum` for `count`, `sum` and `sum_merge_state` alike.
pub fn plain_rule(aggregate: Expr) -> Option<Rule> {
    let NodeKind::Aggref { function, is_distinct_or_ordered: false, .. } = aggregate.node_kind()
    else {
        return None;
    };
    Aggregate::of(function)?
        .family
        .plain_rule()
        .filter(|&rule| rule != PlainRule::Any)
        .map(Rule::Plain)
}

/// Checks that an output can be merged into its target column. `rule` is `None` for a stream.
fn fits(expr: Expr, column: &str, column_type: Oid, rule: Option<Rule>) {
    let (given, wanted) = (state_kind(expr.type_oid()), state_kind(column_type));
    if given != wanted && expr.constant().is_none_or(|constant| constant.is_some()) {
        let problem = format!(
            "column \"{column}\" is of type {}, but the feed gives {}",
            types::name(column_type),
            types::name(expr.type_oid())
        );
        match wanted {
            Some(kind) => mismatch(
                problem,
                format!("Use {0}_state on rows, or {0}_merge_state on states.", kind.name()),
            ),
            None => mismatch(problem, "Give the column the type of the state."),
        }
    }
    let has_aggregates = expr.nodes().into_iter().any(Expr::is_aggregate);
    if let Some(rule) = rule.filter(|&rule| {
        rule != Rule::Plain(PlainRule::Any)
            && has_aggregates
            && !keeps_merging(expr, rule == Rule::Plain(PlainRule::Sum), &Expr::is_aggregate)
    }) {
        mismatch(
            format!(
                "column \"{column}\" merges by {}, so it cannot take an expression of each statement's aggregates",
                rule.name()
            ),
            "Give each aggregate a column, and compute from them when reading.",
        );
    }
    for aggregate in expr.nodes().into_iter().filter(|node| node.is_aggregate()) {
        let NodeKind::Aggref { function, is_distinct_or_ordered, .. } = aggregate.node_kind()
        else {
            continue;
        };
        let is_mergeable = match rule {
            Some(Rule::Key) => false,
            Some(Rule::State(_)) => !is_distinct_or_ordered && routine::is_ours(function),
            Some(Rule::Plain(PlainRule::Any)) | None => true,
            Some(rule) => plain_rule(aggregate) == Some(rule),
        };
        if let Some(rule) = rule.filter(|_| !is_mergeable) {
            let role = if rule == Rule::Key {
                "is a key".into()
            } else {
                format!("merges by {}", rule.name())
            };
            let name = routine::name(function)
                + if is_distinct_or_ordered { " with DISTINCT or ORDER BY" } else { "" };
            mismatch(
                format!(
                    "column \"{column}\" {role}, so it cannot take {name} of each statement's rows"
                ),
                "Use the aggregate that it merges by, or a state column with avg_state, uniq_state or the like.",
            );
        }
    }
}

/// Checks that a `min` or `max` sorts the same way in the feed, for each statement, as in the column that merges it.
fn require_same_order(given: Expr, column: &str, shown: Expr) {
    let order = |expr: Expr| match types::base_type(expr.type_oid()) {
        number if types::is_number(number) => (NUMERICOID, Oid::INVALID),
        DATEOID | TIMESTAMPOID | TIMESTAMPTZOID => (DATEOID, Oid::INVALID),
        TEXTOID | VARCHAROID => (TEXTOID, expr.collation()),
        other => (other, expr.collation()),
    };
    if order(given) != order(shown) && given.constant().is_none() {
        mismatch(
            format!(
                "column \"{column}\" is sorted in another way than the {} that the feed gives",
                types::name(given.type_oid())
            ),
            "Give the values the column's type and collation inside the aggregate.",
        );
    }
}

/// Strips any outer casts between numeric types.
fn uncast(expr: Expr) -> Expr {
    rounding::cast_input(expr).map_or(expr, uncast)
}

/// Whether merging the expression's results gives the same as computing it from merged parts. That holds for a part by
/// itself, and for sums that are added, subtracted or scaled.
fn keeps_merging(expr: Expr, is_sum: bool, is_part: &dyn Fn(Expr) -> bool) -> bool {
    let (expr, has_parts) = (uncast(expr), |node: &Expr| node.nodes().into_iter().any(is_part));
    let keeps = |node: &Expr| keeps_merging(*node, is_sum, is_part);
    let is_zero =
        |node: &Expr| uncast(*node).constant().flatten().is_some_and(|value| value.print() == "0");
    match (expr.node_kind(), &expr.coalesced()[..]) {
        _ if is_part(expr) => true,
        (NodeKind::OpExpr { operator, arguments }, _)
            if is_sum && routine::is_builtin(operator) =>
        {
            match (&*routine::operator_name(operator), &arguments[..]) {
                ("+" | "-", sides) => sides.iter().all(keeps),
                ("*", [one, other]) => {
                    keeps(one) && !has_parts(other) || keeps(other) && !has_parts(one)
                }
                _ => false,
            }
        }
        (_, [value, otherwise]) => is_sum && keeps(value) && is_zero(otherwise),
        _ => false,
    }
}

fn require_keys(target: &Aggregating, names: &[String]) {
    const HAS_DEFAULT: &str =
        "SELECT atthasdef FROM pg_attribute WHERE (attrelid, attnum) = ($1, $2)";
    for number in target.keys().into_iter().map(|key| key as i16 + 1) {
        let name = relation::column_name(target.view, number);
        if !names.contains(&name)
            && sql(HAS_DEFAULT).bind(target.view).bind(i32::from(number)).value() != Some(true)
        {
            Error::invalid(
                format!("the feed gives no column \"{name}\", which is a key of its target"),
                "Columns are matched by name, so add it with AS.",
            )
            .raise();
        }
    }
}

/// Checks a feed on an aggregating table. It sees partial rows, and its backfill merged ones, so both must agree.
fn over_partial_rows(
    query: Query,
    outputs: &[(Expr, String)],
    source: &Aggregating,
    target: &Aggregating,
) {
    let index = query.from()[0].index;
    let rule_of = |(table, number): (usize, i16)| {
        (table == index)
            .then(|| source.rules[number as usize - 1])
            .filter(|rule| ![Rule::Key, Rule::Plain(PlainRule::Any)].contains(rule))
    };
    let require_keys_only = |expr: Expr| {
        if let Some((_, number)) = expr.columns().find(|&column| rule_of(column).is_some()) {
            let name = relation::column_name(source.view, number);
            refuse(
                format!("\"{name}\" other than by merging it, since it sees partial rows"),
                "Use sum, min, max or a *_merge_state aggregate, as the column merges.",
            );
        }
    };
    query.conditions().into_iter().for_each(|condition| require_keys_only(condition.expr));
    query
        .targets()
        .into_iter()
        .filter(|output| output.is_key)
        .for_each(|key| require_keys_only(key.expr));
    // A count would count partial rows, whose number depends on how the inserts were split.
    let refuse_counting = || -> ! {
        refuse(
            "a count of the rows of an aggregating table, since it sees partial rows",
            "Keep a count in the source, and sum that.",
        )
    };
    let is_merged_by = |expr: Expr, rule: Rule| {
        keeps_merging(expr, rule == Rule::Plain(PlainRule::Sum), &|node| {
            node.column().and_then(rule_of) == Some(rule)
        })
    };
    for aggregate in query.expressions().into_iter().flat_map(Expr::nodes) {
        let NodeKind::Aggref { function, arguments, filter, .. } = aggregate.node_kind() else {
            continue;
        };
        let known = Aggregate::of(function);
        let state = arguments
            .first()
            .and_then(|state| state_kind(state.type_oid()))
            .filter(|_| known.is_some_and(|it| it.verb == Verb::MergeState));
        let is_count = known.is_some_and(|it| it.family.name == "count" && it.takes_rows());
        let rule = state.map(Rule::State).or(plain_rule(aggregate)).filter(|_| !is_count);
        filter.into_iter().for_each(require_keys_only);
        if !rule.is_some_and(|rule| is_merged_by(arguments[0], rule)) {
            arguments.into_iter().for_each(require_keys_only);
            if !known.is_some_and(|it| it.family.ignores_duplicates) {
                refuse_counting();
            }
        }
    }
    for &(output, ref name) in outputs.iter().filter(|_| !query.is_aggregating()) {
        let rule = target.rules.get(views::position_of(target.view, name)).copied();
        if !rule.is_some_and(|rule| is_merged_by(output, rule)) {
            require_keys_only(output);
            if rule == Some(Rule::Plain(PlainRule::Sum)) {
                refuse_counting();
            }
        }
    }
}
