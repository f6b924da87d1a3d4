//! Suggests a level or more columns for a rollup that is there, where that is enough.

use super::buckets::Bucket;
use super::design::{Design, Growth};
use super::proposal::{Change, Need, Proposal};
use super::{LEAST_REDUCTION, sample};
use crate::analyze::bucket;
use crate::catalog::{Part, RollupId, inner};
use crate::pg::{relation, role, text};
use crate::rollup::Rollup;
use crate::routing::fit::Fit;
use crate::routing::offer::Offer;
use crate::routing::profile::Profile;
use crate::routing::reason::Reason;
use crate::routing::{self, attempt, candidates};
use strata_core::sql::list;

fn rollups(need: Need<'_>) -> Vec<Rollup> {
    let bases = candidates::bases_of(need.table());
    bases
        .iter()
        .flat_map(|&(base, _)| candidates::levels_of(base))
        .filter_map(|it| candidates::locked(it.id))
        .collect()
}

fn has_nesting_buckets(need: Need<'_>, fit: &Fit, rollup: &Rollup) -> bool {
    let buckets = Vec::from_iter(
        fit.steps()
            .into_iter()
            .filter(|step| !step.is_comparison)
            .map(|step| need.known(step.expr)),
    );
    routing::require_nesting(&buckets, rollup, rollup.entry().watermark.unwrap_or(0)).is_ok()
}

/// Returns the rollups that can answer a site, whatever that costs.
fn fitting(need: Need<'_>) -> Vec<(Rollup, Fit)> {
    let fit = |rollup: Rollup| {
        let fit = attempt(|| routing::fit_of(need.site, need.item, &rollup, false)).ok()?;
        has_nesting_buckets(need, &fit, &rollup).then_some((rollup, fit))
    };
    rollups(need).into_iter().filter_map(fit).collect()
}

/// Refuses a site that has its rollup. `routed` are those that its statement reads. With guessed constants, a good fit has to do.
pub fn require_unserved(need: Need<'_>, routed: &[RollupId]) -> Result<(), Reason> {
    let is_read = |rollup: &Rollup| {
        routed
            .iter()
            .filter_map(|&id| Rollup::find(id))
            .any(|it| it.and_below().any(|it| it.base_id() == rollup.base_id()))
    };
    let serves = |rollup: &Rollup| match need.parameters {
        Some(_) => is_read(rollup),
        None => Profile::of(rollup).reduction >= LEAST_REDUCTION / 2.0,
    };
    match fitting(need).into_iter().find(|(rollup, _)| serves(rollup)) {
        Some((rollup, _)) => {
            Err(format!("it is routed already, to \"{}\"", rollup.view_name()).into())
        }
        None => Ok(()),
    }
}

pub fn is_served(need: Need<'_>) -> bool {
    require_unserved(need, &[]).is_err()
}

fn may_change(rollup: &Rollup) -> bool {
    let view = rollup.entry().view;
    role::has_rights_of(rollup.owner)
        && rollup.definition.merging.is_some()
        && !rollup.has_lookups()
        && inner::shown_view(view) == view
}

pub fn extended(need: Need<'_>) -> Option<Proposal> {
    let levels = fitting(need).into_iter().filter(|(parent, _)| may_change(parent));
    let with_level =
        levels.filter_map(|(parent, fit)| attempt(|| Ok(level(need, &parent, &fit))).ok()?).next();
    let others = || {
        rollups(need).into_iter().filter(|it| may_change(it) && it.base().written_query().is_none())
    };
    with_level
        .or_else(|| others().find_map(|rollup| attempt(|| Ok(columns(need, &rollup))).ok()?))
}

/// For a rollup that fits, and has too many rows.
fn level(need: Need<'_>, parent: &Rollup, fit: &Fit) -> Option<Proposal> {
    let (definition, offer, view) = (&parent.definition, fit.offer(), parent.entry().view);
    let mut design = Design::on(need.table(), None);
    let is_in_policy = |&key: &usize| design.keys.contains(&need.column(offer.outputs[key]));
    let keys = Vec::from_iter(
        offer.keys.iter().copied().filter(|key| fit.used.contains(key) || is_in_policy(key)),
    );
    keys.iter().all(|&key| key < relation::column_count(view)).then_some(())?;
    design.keys = keys.iter().map(|&key| need.column(offer.outputs[key])).collect();
    if let Some(column) = definition.time_column {
        // A level keeps the origin and the zone of its parent, unless it is given a zone.
        let has_options = !bucket::find(&parent.query(Part::Query).targets()).options().is_empty();
        let buckets = (!definition.time_type.is_integer())
            .then(|| Bucket::fitting(need, fit, column, sample::extent(design.table, column)))?;
        let nests =
            |it: &Bucket| (it.zone.is_some() || !has_options) && it.grid.nests(&definition.grid);
        let buckets = Vec::from_iter(buckets.into_iter().filter(nests));
        let pays = |it: &&Bucket| {
            it.is_usual()
                && sample::reduction(&Design { bucket: Some((*it).clone()), ..design.clone() })
                    >= LEAST_REDUCTION
        };
        design.bucket =
            Some(buckets.iter().find(|it| it.is_usual()).filter(pays).or(buckets.first())?.clone());
    }
    let (reduction, known) = (sample::reduction(&design), Profile::of(parent).reduction);
    (reduction >= LEAST_REDUCTION.max(3.0 * known)).then_some(())?;

    let names = keys.iter().map(|&key| text::literal(&relation::column_name(view, key as i16 + 1)));
    let mut arguments =
        vec![text::literal(&relation::qualified_name(view).to_string()).to_string()];
    arguments.extend(design.bucket.iter().map(|it| format!("interval '{}'", it.width)));
    arguments.push(format!("keys => ARRAY[{}]::name[]", list(names)));
    arguments.extend(
        design
            .bucket
            .iter()
            .flat_map(|it| &it.zone)
            .map(|zone| format!("timezone => {}", text::literal(zone))),
    );
    let parts =
        [relation::name(view)].into_iter().chain(design.bucket.iter().map(|it| it.label.into()));
    let stem = Vec::from_iter(parts.chain(design.keys.into_iter().map(|key| key.name))).join("_");
    let reason =
        format!("\"{}\" fits, but has a row for each {known:.1} of the table", parent.view_name());
    Some(Proposal {
        change: Change::Level { stem, arguments: arguments.join(", ") },
        reduction,
        reason,
    })
}

/// For a base or a level that has the keys and the buckets, and lacks an aggregate.
fn columns(need: Need<'_>, rollup: &Rollup) -> Option<Proposal> {
    let (definition, reduction) = (&rollup.definition, Profile::of(rollup).reduction);
    let is_plain = definition.time_type == definition.bucket_type
        && !(definition.has_time() && definition.time_type.is_integer());
    let offer = Offer::of(rollup.query(Part::Definition), need.site, need.item)
        .ok()
        .filter(|_| is_plain && reduction >= LEAST_REDUCTION)?;
    let start = Design {
        table: need.table(),
        bucket: definition.time_column.map(|column| Bucket::daily(need.table(), column)),
        keys: offer.keys.iter().map(|&key| need.column(offer.outputs[key])).collect(),
        aggregates: offer
            .outputs
            .iter()
            .filter(|it| it.is_aggregate())
            .map(|&it| need.column(it))
            .collect(),
        conditions: offer.conditions.iter().map(|&it| need.spell(it)).collect(),
    };
    let (known, lack) = (start.aggregates.len(), start.fit(need).err()?);
    let grown =
        |keeps_written| start.clone().grown(need, Growth { takes_keys: false, keeps_written }).ok();
    let (mut design, fit) = grown(true).or_else(|| grown(false))?;
    let is_fine = |column: i16| {
        let buckets = Bucket::fitting(need, &fit, column, sample::extent(design.table, column));
        let finest = rollup.base().definition.grid.step().mean_width();
        buckets.first().is_some_and(|it| finest <= it.length())
    };
    (has_nesting_buckets(need, &fit, rollup) && definition.time_column.is_none_or(is_fine))
        .then_some(())?;
    let reason =
        format!("\"{}\" has the query's keys and buckets, but {}", rollup.view_name(), lack.text);
    Some(Proposal {
        change: Change::Columns {
            base: rollup.base_id(),
            columns: design.aggregates.split_off(known),
        },
        reduction,
        reason,
    })
}
