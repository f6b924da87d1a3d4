//! `strata.import_history`: turns rows in a rollup's columns into rows of its definition, for `history::import`.

use super::redefine::{Revision, redefine};
use super::replace;
use crate::aggregates::{Aggregate, state_kind};
use crate::analyze::forms;
use crate::analyze::gaps::{self, Gap};
use crate::analyze::merging::{Column, Merging};
use crate::catalog::{Part, rollups};
use crate::code::as_owner;
use crate::error::Error;
use crate::exec::PartialRows;
use crate::history::import;
use crate::pg::edit::Output;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::Mode;
use crate::pg::memory::Context;
use crate::pg::modifier::Declared;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role, routine, snapshot, types};
use crate::rollup::Rollup;
use crate::storage::{self, views};
use strata_core::sql::{Ident, list};
use strata_states::Kind;
use strata_time::Tick;

/// For each column of the view, the name and the type of the query's column that has it.
type Given = Vec<(Ident, Oid)>;

/// Returns how many rows `query` has. It runs with the caller's rights.
pub fn import_history(named: &Rollup, query: Query) -> i64 {
    named.require_time("importing history", "Insert the old rows into its table, and expire them.");
    if named.is_level() {
        let hint = format!(
            "Import into {}. For history that only has these buckets, create a rollup of this width.",
            relation::qualified_name(named.base().entry().view)
        );
        Error::unsupported("a level has the history of its base", hint).raise();
    }
    let targets = query.targets();
    let rows = Rows::of_types(
        &Vec::from_iter(targets.iter().map(|it| it.expr.type_oid())),
        Context::current(),
    );
    snapshot::with_next(|snapshot| rows.append(query.copy().expanded(), None, snapshot));

    storage::lock(named.id).acquire(Mode::AccessExclusive);
    let mut base = Rollup::get(named.id);
    base.require_ready();
    let given = match_columns(&base, query);
    let from = format!("FROM input AS given ({})", Ident::outputs(targets.len()));
    let Some(end) = end_of(&base, &rows, &given, &from) else { return 0 };
    let lacking = Derivation::of(&base, &given).lacking;
    if !lacking.is_empty() {
        make_slots(&base, &lacking, end);
        base = Rollup::get(base.id);
    }
    let Derivation { values, counts_rows, .. } = Derivation::of(&base, &given);
    let declared =
        base.query(Part::Definition).targets().into_iter().map(|it| Declared::of(it.expr).base());
    // A cast to a length would cut text short.
    let spelling = |it: Declared| {
        if types::is_number(it.type_oid) { it.spelling() } else { types::spelling(it.type_oid) }
    };
    let columns =
        list(values.iter().zip(declared).map(|(value, it)| {
            format!("({})::{}", value.as_deref().unwrap_or("NULL"), spelling(it))
        }));
    let (partial, count) = (base.no_rows(), rows.count());
    let merged = snapshot::with_latest(|snapshot| {
        as_owner(&base, &[], || {
            partial.append(
                Query::of(&format!("SELECT {columns} {from}"), Some(&rows)),
                Some(&rows),
                snapshot,
            )
        });
        PartialRows::of(&base).with_history(&partial, snapshot).merged_history(snapshot)
    });
    if merged.count() != count {
        Error::invalid(
            "the query has several rows for one group",
            "Group it by the rollup's bucket and keys.",
        )
        .raise();
    }
    import::import(&base, &merged);
    if !counts_rows {
        rollups::set_source_horizon(
            base.id,
            rollups::source_horizon(base.id).map_or(end, |it| it.max(end)),
        );
    }
    [rows, partial, merged].into_iter().for_each(Rows::close);
    replace::fill(&base);
    count
}

/// Columns go by name if the query has the view's, and otherwise by position.
fn match_columns(base: &Rollup, query: Query) -> Given {
    let (names, targets) = (views::column_names(base.entry().view), query.targets());
    if targets.len() != names.len() {
        let problem = format!(
            "the query has {} columns, and rollup \"{}\" has {}",
            targets.len(),
            base.view_name(),
            names.len()
        );
        Error::TypeMismatch { problem, hint: format!("Select {}.", names.join(", ")) }.raise();
    }
    if base.definition.grouping().any(|key| key >= names.len()) {
        Error::unsupported(
            "history cannot be imported into a rollup that does not select all its keys",
            "Select them, with strata.replace_rollup.",
        )
        .raise();
    }
    let by_name: Option<Vec<usize>> = names
        .iter()
        .map(|name| targets.iter().position(|it| it.name.as_ref() == Some(name)))
        .collect();
    by_name
        .unwrap_or_else(|| (0..names.len()).collect())
        .into_iter()
        .map(|at| (Ident::output(at), targets[at].expr.type_oid()))
        .collect()
}

/// Returns the end of the last bucket, after checking that each time starts one.
fn end_of(base: &Rollup, rows: &Rows, given: &Given, from: &str) -> Option<Tick> {
    let (definition, time_type) = (&base.definition, base.definition.bucket_type);
    let (times, mut end) = (Rows::of_types(&[time_type.oid()], Context::current()), None);
    let query = format!(
        "SELECT DISTINCT {}::{} {from}",
        given[definition.bucket_output].0,
        time_type.sql_name()
    );
    snapshot::with_latest(|snapshot| {
        as_owner(base, &[], || times.append(Query::of(&query, Some(rows)), Some(rows), snapshot))
    });
    times.for_each(|row| {
        let time = time_type.tick_or_null(row.word(0));
        if !definition.grid.finite().contains(&time) || definition.grid.cut_below(time) != time {
            let time = row.field(0).map_or("NULL".into(), |it| it.print());
            Error::invalid(
                format!("no bucket of rollup \"{}\" starts at {time}", base.view_name()),
                "Give it the old aggregate's width, origin and time zone.",
            )
            .raise();
        }
        end = end.max(Some(definition.grid.bucket_end(time)));
    });
    times.close();
    end
}

/// How the outputs of the definition follow from the given columns.
struct Derivation {
    /// As SQL. What is not known is `None`, and so are values, which are computed from the states.
    values: Vec<Option<String>>,
    /// The columns whose states do not follow.
    lacking: Vec<usize>,
    counts_rows: bool,
}

impl Derivation {
    fn of(base: &Rollup, given: &Given) -> Self {
        let definition = &base.definition;
        let is_value = |output: usize| {
            definition
                .merging
                .as_ref()
                .is_some_and(|it| matches!(it.columns[output], Column::Value { .. }))
        };
        let own = |output: usize| {
            given.get(output).filter(|_| !is_value(output)).map(|it| it.0.to_string())
        };
        let mut found = Self {
            values: (0..definition.output_count()).map(own).collect(),
            lacking: Vec::new(),
            counts_rows: true,
        };
        if let Some(merging) = &definition.merging {
            let targets =
                Vec::from_iter(base.query(Part::Definition).targets().iter().map(|it| it.expr));
            let columns = Vec::from_iter(
                (0..given.len()).filter_map(|output| Some((output, merging.written(output)?))),
            );
            for &(output, (expr, _)) in &columns {
                match state_kind(given[output].1) {
                    Some(kind) if expr.type_oid() != given[output].1 => {
                        found.take_state(base, &targets, output, expr, (&given[output].0, kind))
                    }
                    _ => found.take_mean(base, &targets, expr, &given[output].0),
                }
            }
            for (output, (expr, gap)) in columns {
                if gap.since.is_some() || !found.knows(merging, expr) {
                    found.fill_slot(base, &targets, output, &given[output]);
                }
            }
            if merging
                .shown_output()
                .and_then(|it| merging.written(it))
                .is_some_and(|(having, _)| !found.knows(merging, having))
            {
                Error::unsupported(
                    "the rollup's HAVING needs an aggregate that the imported columns do not give",
                    "Select that aggregate, with strata.add_column.",
                )
                .raise();
            }
        }
        let row_count = &mut found.values[definition.row_count_output];
        found.counts_rows = row_count.is_some();
        row_count.get_or_insert("1".into());
        found
    }

    fn knows(&self, merging: &Merging, expr: Expr) -> bool {
        inputs(expr)
            .into_iter()
            .all(|it| matches!(merging.columns[it], Column::Key) || self.values[it].is_some())
    }

    fn offer(&mut self, output: usize, value: String) {
        self.values[output].get_or_insert(value);
    }

    /// For a column that is given as a state, as a state view shows it.
    fn take_state(
        &mut self,
        base: &Rollup,
        targets: &[Expr],
        output: usize,
        expr: Expr,
        (given, kind): (&Ident, Kind),
    ) {
        let states =
            Vec::from_iter(inputs(expr).into_iter().filter(|&it| targets[it].is_aggregate()));
        let is_call = |name: &str| expr.nodes().into_iter().any(|node| calls(node, name));
        let stats = |field: &str| {
            format!("({}.stats_value({given})).{field}", crate::catalog::extension_schema())
        };
        let values = match (kind, &states[..]) {
            (_, &[state]) if state_kind(targets[state].type_oid()) == Some(kind) => {
                vec![given.to_string()]
            }
            (Kind::Avg, [_, _]) if is_call("mean") => {
                Vec::from([2, 1].map(|at| format!("(strata_internal.facts({given}))[{at}]")))
            }
            (Kind::Stats, [_, _, _]) if is_call("exact_variance") => {
                let [count, mean, variance] = ["count", "mean", "var_pop"].map(stats);
                vec![
                    count.clone(),
                    format!("{count} * {mean}"),
                    format!("{count} * ({variance}::numeric + {mean}::numeric ^ 2)"),
                ]
            }
            _ => {
                let name = relation::column_name(base.entry().view, output as i16 + 1);
                let problem =
                    format!("column \"{name}\" is not computed from one state of {}", kind.name());
                Error::TypeMismatch { problem, hint: "Give its value instead.".into() }.raise()
            }
        };
        states.into_iter().zip(values).for_each(|(state, value)| self.offer(state, value));
    }

    /// The total of a mean follows from its count, which is the row count if its argument cannot be NULL.
    fn take_mean(&mut self, base: &Rollup, targets: &[Expr], expr: Expr, given: &Ident) {
        let (true, &[total, count]) = (calls(expr, "mean"), &inputs(expr)[..]) else { return };
        let source = base.definition.source_table();
        let is_required = |argument: &Expr| {
            argument.column().is_some_and(|(index, column)| {
                index == source.index && relation::is_required(source.oid, column)
            })
        };
        let counts_all = matches!(targets[count].node_kind(), NodeKind::Aggref { arguments, filter: None, .. } if arguments.iter().all(is_required));
        let row_count =
            self.values[base.definition.row_count_output].clone().filter(|_| counts_all);
        if let Some(rows) = self.values[count].clone().or(row_count) {
            self.offer(total, format!("{given} * ({rows})"));
            self.offer(count, rows);
        }
    }

    fn fill_slot(
        &mut self,
        base: &Rollup,
        targets: &[Expr],
        output: usize,
        (given, given_type): &(Ident, Oid),
    ) {
        if state_kind(*given_type).is_some() && targets[output].type_oid() != *given_type {
            let problem = format!(
                "column \"{}\" has no states in history",
                relation::column_name(base.entry().view, output as i16 + 1)
            );
            Error::TypeMismatch { problem, hint: "Give its value instead.".into() }.raise();
        }
        self.lacking.push(output);
        let Some(slot) = gaps::slot_in(targets[output]) else { return };
        for (state, &expr) in targets
            .iter()
            .enumerate()
            .filter(|&(_, &it)| it.is_aggregate() && gaps::slot_in(it) == Some(slot))
        {
            let is_mark = Aggregate::called_by(expr).is_some_and(|it| it.is_builtin("bool_or"));
            self.offer(state, if is_mark { "true".into() } else { given.to_string() });
        }
    }
}

/// The outputs that a value is computed from, each once.
fn inputs(expr: Expr) -> Vec<usize> {
    let mut all: Vec<usize> = Vec::new();
    for (_, column) in expr.columns() {
        if !all.contains(&(column as usize - 1)) {
            all.push(column as usize - 1);
        }
    }
    all
}

fn calls(node: Expr, name: &str) -> bool {
    matches!(node.node_kind(), NodeKind::FuncExpr { function, .. } if routine::name(function) == name && routine::is_ours(function))
}

/// Gives each of the columns a slot for imported values that reaches to `end`.
fn make_slots(base: &Rollup, columns: &[usize], end: Tick) {
    let query = role::run_as(base.owner, || forms::reparsed(base.query(Part::Query)));
    let mut outputs = forms::outputs(query);
    if columns.iter().all(|&at| gaps::unwrap(outputs[at].expr).1.imported >= Some(end)) {
        return;
    }
    if base.written_query().is_some() {
        let construct = format!(
            "rollup \"{}\" does not keep its query as it was written, and so takes only columns whose states follow from them",
            base.view_name()
        );
        Error::unsupported(construct, "Write its query as a plain GROUP BY on tables.").raise();
    }
    let last_slot = outputs.iter().filter_map(|it| gaps::slot_in(it.expr)).max().unwrap_or(0);
    let wrapped = role::run_as(base.owner, || {
        for (&at, slot) in columns.iter().zip(last_slot + 1..) {
            let (expr, gap) = gaps::unwrap(outputs[at].expr);
            let gap =
                Gap { imported: gap.imported.max(Some(end)), slot: gap.slot.or(Some(slot)), ..gap };
            outputs[at] = Output { expr: gap.wrap(query, expr, false), is_key: false };
        }
        query.regrouped(&outputs, query.where_clause().as_slice(), query.having().as_slice())
    });
    redefine(
        base,
        wrapped,
        Revision::Carry { columns: &views::column_names(base.entry().view) },
        None,
    );
}
