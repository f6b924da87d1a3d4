//! `Design`: a rollup that does not exist yet. It is grown by matching it to a site, and adding what routing finds lacking.

use super::buckets::Bucket;
use super::proposal::Need;
use crate::analyze::{check, forms, from_states, stability};
use crate::catalog;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, routine, text, types};
use crate::routing::fit::Fit;
use crate::routing::offer::Offer;
use crate::routing::reason::{Reason, Wanted};
use strata_core::sql::list;

/// A key or an aggregate as SQL, and a name for it.
#[derive(Clone, PartialEq)]
pub struct Column {
    pub text: String,
    pub name: String,
}

#[derive(Clone)]
pub struct Design {
    pub table: Oid,
    pub bucket: Option<Bucket>,
    pub keys: Vec<Column>,
    /// Besides `count(*)`.
    pub aggregates: Vec<Column>,
    pub conditions: Vec<String>,
}

/// How a design may grow.
#[derive(Clone, Copy)]
pub struct Growth {
    pub takes_keys: bool,
    /// Whether an aggregate is stored as it is written, where it could also be derived from others.
    pub keeps_written: bool,
}

impl Need<'_> {
    fn is_own(&self, node: Expr) -> bool {
        matches!(node.node_kind(), NodeKind::Var { table, column } if table == self.item.index && column > 0 && !node.is_outer())
    }

    /// Whether a rollup on the table alone can compute it. Without parameters, no constant is known to be the user's.
    fn is_storable(&self, expr: Expr) -> bool {
        let is_known = |node: Expr| match node.node_kind() {
            NodeKind::Var { .. } => self.is_own(node),
            NodeKind::Const(_) => self.parameters.is_some(),
            NodeKind::Param(_) => false,
            _ => {
                node.sublink().is_none() && !node.returns_set() && stability::fault(node).is_none()
            }
        };
        expr.nodes().into_iter().all(is_known) && expr.implied_operator().is_none()
    }

    pub fn spell(&self, expr: Expr) -> String {
        expr.short_text(&|node| Some(text::quote(&self.column_name(node)?).to_string()))
    }

    fn column_name(&self, node: Expr) -> Option<String> {
        Some(relation::column_name(self.table(), node.column().filter(|_| self.is_own(node))?.1))
    }

    /// Names it after its function and its first column.
    pub fn column(&self, expr: Expr) -> Column {
        let function =
            matches!(expr.node_kind(), NodeKind::FuncExpr { .. } | NodeKind::Aggref { .. })
                .then(|| routine::name(expr.functions()[0]));
        let column = expr.nodes().into_iter().find_map(|node| self.column_name(node));
        let suffix = (function.is_none() && expr.column().is_none()).then(|| "key".to_owned());
        Column {
            text: self.spell(expr),
            name: Vec::from_iter(function.into_iter().chain(column).chain(suffix)).join("_"),
        }
    }

    /// The largest expressions of the table alone that the site evaluates for each row, apart from those of `time`.
    pub fn expression_keys(&self, time: Option<i16>) -> Vec<Column> {
        let query = self.site.query;
        let keys = self.keys();
        let is_key = |node: Expr| {
            let columns = Vec::from_iter(node.columns());
            node.is_value()
                && !columns.is_empty()
                && columns.iter().all(|&(_, it)| Some(it) != time)
                && self.is_storable(node)
        };
        let conditions = query.conditions().into_iter().flat_map(|it| it.expr.conjuncts());
        let parts = keys.chain(conditions).flat_map(|expr| expr.nodes_down_to(is_key));
        let computed = parts.filter(|&node| {
            is_key(node) && node.column().is_none() && types::is_groupable(node.type_oid())
        });
        computed.map(|node| self.column(node)).collect()
    }
}

impl Design {
    /// One with only the keys that the table's policies need.
    pub fn on(table: Oid, bucket: Option<Bucket>) -> Self {
        const IN_POLICIES: &str = "SELECT DISTINCT refobjsubid FROM pg_depend WHERE (classid, refclassid, refobjid) = ('pg_policy'::regclass, 'pg_class'::regclass, $1) AND refobjsubid > 0 ORDER BY 1";
        let columns: Vec<i32> = if relation::has_row_security(table) {
            sql(IN_POLICIES).bind(table).column()
        } else {
            Vec::new()
        };
        let names = columns.into_iter().map(|column| relation::column_name(table, column as i16));
        let keys =
            names.map(|name| Column { text: text::quote(&name).to_string(), name }).collect();
        Self { table, bucket, keys, aggregates: Vec::new(), conditions: Vec::new() }
    }

    /// The bucket and the keys, as SQL.
    pub fn grouping(&self) -> Vec<String> {
        self.bucket
            .iter()
            .map(|it| it.text.clone())
            .chain(self.keys.iter().map(|it| it.text.clone()))
            .collect()
    }

    pub fn query(&self) -> String {
        let bucket =
            self.bucket.iter().map(|it| Column { text: it.text.clone(), name: "bucket".into() });
        let count = Column { text: "count(*)".into(), name: "n".into() };
        let mut names = Vec::new();
        let outputs =
            bucket.chain(self.keys.clone()).chain([count]).chain(self.aggregates.clone()).map(
                |column| {
                    names.push(unused_name(&column.name, |name| names.iter().any(|it| it == name)));
                    let name = text::quote(names.last().expect("it was just added")).to_string();
                    if name == column.text { name } else { format!("{} AS {name}", column.text) }
                },
            );
        let (outputs, keys) = (list(outputs), self.grouping().len());
        let filter = if self.conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", self.conditions.join(" AND "))
        };
        let grouping =
            if keys == 0 { String::new() } else { format!(" GROUP BY {}", list(1..=keys)) };
        format!("SELECT {outputs} FROM {}{filter}{grouping}", relation::qualified_name(self.table))
    }

    pub fn fit(&self, need: Need<'_>) -> Result<Fit, Reason> {
        let query = Query::of(&self.query(), None);
        check::clauses(query);
        let definition = forms::with_states(forms::completed(query).0)
            .map_err(|it| format!("{} cannot be merged", it.what))?;
        Fit::of(need.site, Offer::of(definition, need.site, need.item)?)
    }

    /// Adds columns until it fits.
    pub fn grown(mut self, need: Need<'_>, growth: Growth) -> Result<(Self, Fit), Reason> {
        const MOST_COLUMNS: usize = 64;
        loop {
            let reason = match self.fit(need) {
                Ok(fit) => return Ok((self, fit)),
                Err(reason) => reason,
            };
            let mut wanted = reason.wanted.clone();
            if !growth.keeps_written {
                wanted.reverse();
            }
            if self.keys.len() + self.aggregates.len() == MOST_COLUMNS
                || !wanted.into_iter().any(|it| self.add(it, need, growth))
            {
                return Err(
                    format!("no rollup can answer it; with the nearest, {}", reason.text).into()
                );
            }
        }
    }

    /// Returns whether that was possible, and new.
    fn add(&mut self, wanted: Wanted, need: Need<'_>, growth: Growth) -> bool {
        let is_time = |key: Expr| {
            self.bucket
                .as_ref()
                .is_some_and(|it| key.column().is_some_and(|(_, column)| column == it.column))
        };
        let (columns, column) = match wanted {
            Wanted::Key(key)
                if growth.takes_keys && !is_time(key) && types::is_groupable(key.type_oid()) =>
            {
                (&mut self.keys, need.column(key))
            }
            Wanted::Aggregate(call)
                if need.is_storable(call)
                    && from_states(call, catalog::extension_schema).is_ok() =>
            {
                (&mut self.aggregates, need.column(call))
            }
            // A constant of pg_stat_statements may be only an argument of the value, as that of `quantile` is.
            Wanted::Aggregate(call) if need.parameters.is_none() => {
                match stored_state(call, need) {
                    Some(state) => (&mut self.aggregates, need.column(state)),
                    None => return false,
                }
            }
            Wanted::Call(name, first, second)
                if [first].into_iter().chain(second).all(|it| need.is_storable(it)) =>
            {
                let arguments = list([first].into_iter().chain(second).map(|it| need.spell(it)));
                let text = format!("{}.{name}({arguments})", catalog::extension_schema());
                (
                    &mut self.aggregates,
                    Column { text, name: format!("{name}_{}", need.column(first).name) },
                )
            }
            _ => return false,
        };
        let is_new = columns.iter().all(|it| it.text != column.text);
        columns.extend(is_new.then_some(column));
        is_new
    }

    /// One that answers the queries of both, if their buckets allow that.
    pub fn merged(&self, other: &Self) -> Option<Self> {
        let bucket = match (&self.bucket, &other.bucket) {
            (Some(one), Some(other)) => Some(one.common(other)?),
            (one, other) => one.clone().or(other.clone()),
        };
        let all = |one: &[Column], other: &[Column]| {
            one.iter()
                .chain(other.iter().filter(|it| one.iter().all(|own| own.text != it.text)))
                .cloned()
                .collect()
        };
        let (keys, aggregates) =
            (all(&self.keys, &other.keys), all(&self.aggregates, &other.aggregates));
        (self.table == other.table).then(|| Self { bucket, keys, aggregates, ..self.clone() })
    }
}

/// The one state that an aggregate is read from, if a rollup can store that.
fn stored_state(call: Expr, need: Need<'_>) -> Option<Expr> {
    let states = Vec::from_iter(
        from_states(call, catalog::extension_schema)
            .ok()?
            .nodes()
            .into_iter()
            .filter(|it| it.is_aggregate()),
    );
    Some(states[0]).filter(|&state| states.len() == 1 && need.is_storable(state))
}

/// Returns `name`, or that with a number, within the length that a name may have.
pub fn unused_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    const LONGEST: usize = 56;
    let stem = &name[..name.floor_char_boundary(LONGEST)];
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    [stem.to_owned()]
        .into_iter()
        .chain(numbered)
        .find(|it| !is_taken(it))
        .expect("some number is free")
}
