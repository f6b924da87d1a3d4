//! Chooses between the plan on the tables and a routed one, by what PostgreSQL's planner says each costs.

use super::candidates;
use super::cost::STARTUP;
use super::fit::time_conditions;
use super::history::Expired;
use super::premise::Premise;
use super::router::{ATTEMPT, Routed, Router, Verdict};
use crate::catalog::RollupId;
use crate::pg::expr::Expr;
use crate::pg::planner::{Planned, Planning};
use crate::pg::query::{Clause, FromItem, Query};
use crate::pg::{relation, role, trial};
use crate::rollup::Rollup;
use crate::scan::filters::BucketColumn;
use crate::settings;
use crate::time::TimeType;
use strata_time::{FIRST, LAST};

/// What it costs to plan a statement again, for each of its relations, and to plan a partition, in the planner's units.
const RELATION: f64 = 20.0;
const PARTITION: f64 = 5.0;
/// How many times its cost in memory the planner may charge for a scattered read.
const MOST_MARKUP: f64 = 25.0;

pub struct Decision {
    pub planned: Planned,
    /// The rollups that it reads.
    pub rollups: Vec<RollupId>,
    /// Why a statement whose sites have fitting rollups is not routed.
    pub refusal: Option<String>,
    premise: Premise,
}

/// Keeps a copy of a statement that may be routed, as the planner spoils it. If only planning it would cost more
/// than a routed plan does in all, returns that plan instead.
pub fn before_planner(planning: &Planning) -> Option<Result<Planned, Query>> {
    // The body of a function may sum up a table whose rows have expired.
    let has_functions = settings::ROUTE_HISTORY.get();
    ((planning.may_summarize() || has_functions) && settings::ROUTE.get() && planning.is_free())
        .then_some(())?;
    let statement =
        if has_functions { planning.query.with_functions_inlined() } else { planning.query };
    let queries = statement.and_inner();
    queries
        .iter()
        .any(|query| query.tables().into_iter().chain(query.views()).any(candidates::is_source))
        .then_some(())?;
    let partitions: usize = queries
        .into_iter()
        .filter(|it| it.has_groups())
        .map(|it| partitions_read(it, planning))
        .sum();
    let cost = PARTITION * partitions as f64;
    if cost > 4.0 * STARTUP && !wants_history(statement) {
        let mut router =
            Router::new(planning.parameters, false, Some(1 + (cost / ATTEMPT) as usize));
        let routed = router.route(statement, &|_| true);
        let plan = || trial::attempt(|| planning.plan(routed.statement)).ok();
        if let Some(planned) =
            (!routed.optional.is_empty()).then(plan).flatten().filter(|it| it.cost() < cost)
        {
            let decision = Decision {
                planned,
                rollups: routed.rollups,
                refusal: None,
                premise: router.premise,
            };
            return Some(Ok(decision.into_plan(planning, statement.copy())));
        }
    }
    Some(Err(statement.copy()))
}

/// How many partitions by time the planner must look at, of the sources that a query names itself.
fn partitions_read(query: Query, planning: &Planning) -> usize {
    let of_item = |item: FromItem| {
        let table = item.relation.filter(|&it| !item.is_only && candidates::is_source(it))?;
        let number = relation::range_key(table)?;
        let column =
            BucketColumn { number, time_type: TimeType::of(relation::column_type(table, number))? };
        let known = |it: Expr| trial::attempt(|| planning.parameters.estimate(it)).unwrap_or(it);
        let asked = column
            .passing(&Vec::from_iter(time_conditions(query, item.index).into_iter().map(known)));
        let tick = |word| column.time_type.tick(word);
        let spans = relation::partition_bounds(table)
            .into_iter()
            .map(|(start, end)| start.map_or(FIRST, tick)..end.map_or(LAST, tick));
        let hull = asked.hull()?;
        Some(spans.filter(|span| span.start < hull.end && hull.start < span.end).count())
    };
    query.from().into_iter().filter_map(of_item).sum()
}

impl Decision {
    fn into_plan(self, planning: &Planning, statement: Query) -> Planned {
        if !self.rollups.is_empty() {
            self.planned.depend_on_role();
        }
        if !planning.is_starting && (!self.rollups.is_empty() || self.premise.has_heavy_backlog()) {
            self.planned.keep_premise(planning, statement, &self.premise.dated());
        }
        self.planned
    }
}

pub fn after_planner(planning: &Planning, statement: Query, plain: Planned) -> Planned {
    if wants_history(statement) && !planning.is_starting {
        plain.keep_premise(planning, statement, &Premise::never_true());
        return plain;
    }
    decide(planning, statement, plain)
        .unwrap_or_else(|(expired, cause)| expired.refuse(&cause))
        .into_plan(planning, statement)
}

/// Returns the rollups that a statement would read if it ran now, and what its plan on the tables costs in memory.
pub fn outlook(statement: Query) -> (Vec<RollupId>, f64) {
    let rollups = decide_now(statement).map(|decision| decision.rollups).unwrap_or_default();
    (rollups, cost_in_memory(&Planning::of(statement), statement))
}

pub fn decide_now(statement: Query) -> Result<Decision, (Expired, String)> {
    let planning = Planning::of(statement);
    decide(&planning, statement, planning.plan(statement.copy()))
}

/// Whether expired rows count for a statement: one that only fetches rows gets those that are there.
pub fn wants_history(statement: Query) -> bool {
    let sums_up = |it: Query| {
        it.has_groups()
            || it.has(Clause::Window)
            || it.has(Clause::Distinct) && it.distinct_on().is_none()
    };
    settings::ROUTE_HISTORY.get() && statement.and_inner().into_iter().any(sums_up)
}

/// Fails with the expired rows that the statement would leave out, and with what the rollups lack.
fn decide(
    planning: &Planning,
    statement: Query,
    plain: Planned,
) -> Result<Decision, (Expired, String)> {
    let mut decision = Decision {
        planned: plain,
        rollups: Vec::new(),
        refusal: None,
        premise: Premise::default(),
    };
    let with_history = wants_history(statement);
    if with_history {
        let mut router = Router::new(planning.parameters, true, None);
        let routed = router.route(statement, &|_| false);
        require_no_expired_rows(planning, &routed, &router)?;
        if routed.has_history {
            (decision.planned, decision.rollups) =
                (planning.plan(routed.statement), routed.rollups);
        }
    }
    let cost = decision.planned.cost();
    let relations: usize =
        statement.and_inner().into_iter().map(|query| query.tables().len()).sum();
    let least = STARTUP + RELATION * (relations.max(1) - 1) as f64;
    if cost <= least {
        decision.refusal =
            Some("the table is cheaper: the query costs less than reading any rollup would".into());
        return Ok(decision);
    }

    let attempts = (!with_history).then_some(1 + (cost / ATTEMPT) as usize);
    let mut premise = Premise::default();
    let mut plan_with = |is_wanted: &dyn Fn(usize) -> bool| {
        let mut router = Router::new(planning.parameters, with_history, attempts);
        let routed = router.route(statement, is_wanted);
        let is_whole = !with_history || require_no_expired_rows(planning, &routed, &router).is_ok();
        premise = router.premise;
        let is_worth_planning = is_whole && !routed.optional.is_empty() && routed.least_cost < cost;
        Some((
            is_worth_planning
                .then(|| trial::attempt(|| planning.plan(routed.statement)).ok())??,
            routed,
        ))
    };
    let mut best = plan_with(&|_| true);
    // One site that is better left to its table must not keep the others from being routed.
    let (sites, mut left_out) = (
        best.iter().flat_map(|(_, routed)| routed.optional.clone()).collect::<Vec<_>>(),
        Vec::new(),
    );
    if (2..=4).contains(&sites.len())
        && cost > 10.0 * least * sites.len() as f64
        && best.as_ref().is_some_and(|it| it.0.cost() > cost / 10.0)
    {
        for site in sites {
            let other = plan_with(&|it| it != site && !left_out.contains(&it));
            if other
                .as_ref()
                .zip(best.as_ref())
                .is_some_and(|(other, best)| other.0.cost() < best.0.cost())
            {
                left_out.push(site);
                best = other;
            }
        }
    }
    decision.premise = premise;
    decision.refusal = Some(format!("the table is cheaper: its plan costs {cost:.0}"));
    let Some((planned, routed)) = best else { return Ok(decision) };
    // The planner takes a probe of an index to read from disk. The routed plan must also win where the table is in memory.
    let is_close =
        decision.rollups.is_empty() && planned.cost() < cost && planned.cost() * MOST_MARKUP > cost;
    let cost = if is_close && plain.has_random_reads(0.2) {
        cost_in_memory(planning, statement)
    } else {
        cost
    };
    if planned.cost() < cost {
        return Ok(Decision { planned, rollups: routed.rollups, refusal: None, ..decision });
    }
    decision.refusal = Some(format!(
        "the table is cheaper: its plan costs {cost:.0}, and the routed one {:.0}",
        planned.cost()
    ));
    Ok(decision)
}

fn cost_in_memory(planning: &Planning, statement: Query) -> f64 {
    role::with_settings(&[("seq_page_cost", "0.25"), ("random_page_cost", "0.25")], || {
        planning.plan(statement.copy()).cost()
    })
}

/// Fails if a routed statement still reads a table in a range where it has lost rows.
fn require_no_expired_rows(
    planning: &Planning,
    routed: &Routed,
    router: &Router,
) -> Result<(), (Expired, String)> {
    for query in routed.statement.and_inner().into_iter().filter(|query| query.is_select()) {
        for (item, table) in
            query.from().into_iter().filter_map(|item| Some((item.index, item.relation?)))
        {
            let Some(expired) = Expired::reached_by(query, item, table, planning.parameters) else {
                continue;
            };
            let cause = |(id, verdict): &(RollupId, Verdict)| {
                let rollup = Rollup::find(*id)
                    .filter(|it| it.definition.source() == table && !it.is_level())?;
                let Verdict::Unfit(reason) = verdict else { return None };
                Some(format!("for \"{}\", {reason}", rollup.view_name()))
            };
            let causes = Vec::from_iter(router.verdicts.iter().filter_map(cause).take(3));
            let otherwise = "the query reads those rows one by one, or reads the table twice";
            return Err((
                expired,
                if causes.is_empty() { otherwise.into() } else { causes.join("; ") },
            ));
        }
    }
    Ok(())
}
