//! `Router`: makes a routed form of a statement, with the best rollup for each site that has one.

use super::candidates::{self, UsedColumns};
use super::cost::Estimate;
use super::fit::Fit;
use super::history::Expired;
use super::offer::Offer;
use super::premise::Premise;
use super::reason::Reason;
use super::rights;
use super::site::{self, Site, SiteKind};
use crate::analyze::Fingerprints;
use crate::catalog::{Part, RollupId};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::planner::Parameters;
use crate::pg::query::{FromItem, Query};
use crate::pg::{Oid, generated, private, transaction, trial};
use crate::rollup::Rollup;

/// What trying one rollup costs, in the planner's units.
pub const ATTEMPT: f64 = 100.0;

/// What has been found of one rollup for one site.
#[derive(Clone)]
pub enum Verdict {
    Unfit(String),
    /// It fits, and the site has got the named one.
    Beaten(String),
    Chosen,
}

pub struct Router {
    pub parameters: Parameters,
    /// Whether a site that reaches expired rows must get them from a rollup.
    pub with_history: bool,
    /// How many rollups may be tried for each item. With `None`, all are, for their verdicts.
    pub attempts: Option<usize>,
    pub verdicts: Vec<(RollupId, Verdict)>,
    pub premise: Premise,
}

pub struct Routed {
    pub statement: Query,
    /// The position of each routed site among the statement's queries, unless it is routed for its history.
    pub optional: Vec<usize>,
    pub has_history: bool,
    /// The rollup that each routed site reads most of.
    pub rollups: Vec<RollupId>,
    /// What their scans cost before any rows.
    pub least_cost: f64,
}

struct Choice {
    rollup: Rollup,
    fit: Fit,
    estimate: Estimate,
}

impl Router {
    pub fn new(parameters: Parameters, with_history: bool, attempts: Option<usize>) -> Self {
        Self {
            parameters,
            with_history,
            attempts,
            verdicts: Vec::new(),
            premise: Premise::default(),
        }
    }

    /// Routes a copy of the statement. Only the sites that `is_wanted` picks by their position, and those with history, are tried.
    pub fn route(&mut self, statement: Query, is_wanted: &dyn Fn(usize) -> bool) -> Routed {
        let statement = self.parameters.bind(statement);
        statement.inline_ctes();
        let mut routed = Routed {
            statement,
            optional: Vec::new(),
            has_history: false,
            rollups: Vec::new(),
            least_cost: 0.0,
        };
        // Routing a query copies those inside it, so they go first.
        for (position, (query, kind)) in site::of_statement(statement).into_iter().enumerate().rev()
        {
            let Some(kind) = kind.filter(|_| self.with_history || is_wanted(position)) else {
                continue;
            };
            let Some(Choice { rollup, fit, estimate }) =
                self.choose(query, kind, is_wanted(position))
            else {
                continue;
            };
            match estimate.route.horizon {
                Some(_) => routed.has_history = true,
                None => routed.optional.push(position),
            }
            routed.rollups.push(estimate.supplier.id);
            routed.least_cost = routed.least_cost.max(estimate.route.size.other_cost);
            query.assign(fit.finish(
                rollup.id.oid(Part::Live),
                &estimate.supplier.view_name(),
                &private::encode(&estimate.route),
            ));
        }
        routed
    }

    fn choose(&mut self, query: Query, kind: SiteKind, is_wanted: bool) -> Option<Choice> {
        let reads = |it: Query| {
            Vec::from_iter(
                it.tables().into_iter().chain(it.views()).filter(|&it| candidates::is_source(it)),
            )
        };
        let sources = Vec::from_iter(query.and_inner().into_iter().flat_map(reads));
        sources.first()?;
        let site = attempt(|| Site::of(query, kind, &candidates::is_source));
        let site = site.map_err(|reason| self.reject_all(&sources, &reason)).ok()?;
        if self.with_history {
            // The conditions of the query are then beside its table, for `require_no_expired_rows`.
            query.assign(site.query.copy());
        }
        site.obstacle.iter().for_each(|reason| self.reject_all(&sources, reason));
        let (mut best, mut fitting) = (None::<Choice>, Vec::new());
        for item in site.query.from() {
            let Some(source) =
                site::relation_of(site.query, &item).filter(|&it| candidates::is_source(it))
            else {
                continue;
            };
            let expired = self
                .with_history
                .then(|| Expired::reached_by(site.query, item.index, source, self.parameters))
                .flatten();
            for choice in (is_wanted || expired.is_some())
                .then(|| self.fits(&site, &item, source, expired))
                .into_iter()
                .flatten()
            {
                fitting.push(choice.rollup.clone());
                let rank = |it: &Choice| {
                    (it.estimate.route.horizon.is_none(), it.estimate.ragged, it.estimate.cost())
                };
                best = Some(best.into_iter().chain([choice]).min_by(|a, b| {
                    rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal)
                })?);
            }
        }
        let mut best = best?;
        let is_saving = attempt(|| {
            best.estimate.add_tail(&best.rollup);
            best.estimate.require_saving()
        });
        let (name, supplier) = (best.estimate.supplier.view_name(), best.estimate.supplier.id);
        for rollup in fitting.iter().filter(|it| it.id != supplier).chain([&best.estimate.supplier])
        {
            let is_finer = best.rollup.and_finer().any(|level| level.id == rollup.id);
            let verdict = match &is_saving {
                Err(reason) => Verdict::Unfit(reason.text.clone()),
                Ok(()) if rollup.id == supplier => Verdict::Chosen,
                Ok(()) => Verdict::Beaten(format!(
                    "\"{name}\" is cheaper{}",
                    if is_finer { ", and this one supplies what its buckets cannot" } else { "" }
                )),
            };
            self.verdicts.push((rollup.id, verdict));
        }
        is_saving.ok().map(|()| best)
    }

    fn reject_all(&mut self, sources: &[Oid], reason: &Reason) {
        let bases = sources
            .iter()
            .filter(|_| self.attempts.is_none())
            .flat_map(|&source| candidates::bases_of(source).to_vec());
        let levels = Vec::from_iter(bases.flat_map(|(base, _)| candidates::levels_of(base)));
        self.verdicts.extend(
            levels.into_iter().map(|level| (level.id, Verdict::Unfit(reason.text.clone()))),
        );
    }

    /// Returns the rollups of one item that fit. Of a base and its levels, those that a coarser one would read anyway are not tried.
    fn fits(
        &mut self,
        site: &Site,
        item: &FromItem,
        source: Oid,
        expired: Option<Expired>,
    ) -> Vec<Choice> {
        let (columns, is_thorough, mut found) =
            (UsedColumns::of(site, item.index), self.attempts.is_none(), Vec::<Choice>::new());
        let mut attempts = self.attempts;
        let mut bases = candidates::bases_of(source).to_vec();
        bases.retain(|(_, it)| is_thorough || columns.may_be_in(it));
        if bases.len() > 1 {
            let own = Fingerprints::of(site.query);
            bases.sort_by_key(|(_, it)| own.distance_to(&it.fingerprints));
        }
        for (base, _) in bases {
            if attempts == Some(0) {
                break;
            }
            for level in candidates::levels_of(base) {
                let is_read =
                    found.iter().any(|it| it.rollup.definition.ancestors.contains(&level.id));
                if !is_thorough && (is_read || !columns.may_be_in(&level.definition)) {
                    continue;
                }
                attempts = attempts.map(|left| left.saturating_sub(1));
                match attempt(|| self.consider(site, item, level.id, expired)) {
                    Ok(mut choice) if is_read => {
                        choice.estimate.route.size.other_cost = f64::INFINITY;
                        found.push(choice);
                    }
                    Ok(choice) => {
                        // Looking for a better one must not take longer than reading this one would.
                        attempts = attempts
                            .map(|left| left.min(1 + (choice.estimate.cost() / ATTEMPT) as usize));
                        found.push(choice);
                    }
                    Err(reason) => self.verdicts.push((level.id, Verdict::Unfit(reason.text))),
                }
            }
        }
        found
    }

    fn consider(
        &mut self,
        site: &Site,
        item: &FromItem,
        id: RollupId,
        expired: Option<Expired>,
    ) -> Result<Choice, Reason> {
        let rollup = candidates::locked(id).ok_or("it is being changed")?;
        let fit = fit_of(site, item, &rollup, expired.is_some())?;
        let horizon =
            expired.map(|it| it.horizon_in(&rollup).ok_or("it has not kept them")).transpose()?;
        let estimate = Estimate::of(&fit, &rollup, self.parameters, horizon)?;
        self.premise.add(rollup.base_id(), estimate.times.clone(), estimate.is_backlog_heavy);
        let is_parameter = |node: Expr| matches!(node.node_kind(), NodeKind::Param(_));
        let mut buckets = fit.steps().into_iter().filter(|step| !step.is_comparison);
        self.premise.has_unknown_buckets |=
            buckets.any(|step| step.expr.nodes().into_iter().any(is_parameter));
        estimate.require_saving()?;
        Ok(Choice { rollup, fit, estimate })
    }
}

/// Matches a site to a rollup that is locked, and checks all but the cost.
pub fn fit_of(
    site: &Site,
    item: &FromItem,
    rollup: &Rollup,
    has_history: bool,
) -> Result<Fit, Reason> {
    let definition = &rollup.definition;
    let time_type =
        definition.source_table().used_columns.first().map(|(_, layout)| layout.type_oid());
    let refusal = match definition.time_column {
        _ if transaction::is_serializable() => Some("the transaction is SERIALIZABLE"),
        // Finding the pending rows would compute the virtual column for every row, which may fail.
        Some(time) if generated::is_virtual(definition.source(), time) => {
            Some("its time column is virtual")
        }
        Some(_) if time_type != Some(definition.bucket_type.oid()) => {
            Some("its bucket is not of the time column's type")
        }
        _ if rollup.has_lookups() && rollup.below().is_some() => {
            Some("it is stacked, and joins other tables")
        }
        _ => None,
    };
    refusal.map_or(Ok(()), Err)?;
    let own = Query::of_view(rollup.id.oid(Part::Definition)).ok_or("it is being changed")?;
    let fit = Fit::of(site, Offer { has_history, ..Offer::of(own, site, item)? })?;
    rights::require_usable(rollup)?;
    rights::require_computable(site, &fit, rollup)?;
    Ok(fit)
}

/// Catches errors: matching evaluates parts of the query, at times that no row may have.
pub fn attempt<T>(work: impl FnOnce() -> Result<T, Reason>) -> Result<T, Reason> {
    trial::attempt(work).unwrap_or_else(|error| Err(format!("trying it failed: {error}").into()))
}
