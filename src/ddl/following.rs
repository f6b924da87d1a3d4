//! Following DDL on the views that a rollup's query reads.

use super::create;
use super::options::Options;
use super::outer::{self, Maker};
use super::redefine::{self, Revision};
use super::{remove, replace};
use crate::catalog::{Entry, Part, RollupId, inner, jobs, paths, rollups};
use crate::code::claims;
use crate::decompose::{self, Shape, decompose};
use crate::error::{self, Error};
use crate::pg::edit::as_portable_text;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::{Oid, depend, relation, role};
use crate::rollup::Rollup;
use crate::rollup::outer::{inner_rollups, relations_in, written_query};
use crate::storage::{self, views};

/// The user's view that a written query belongs to, and the rollups that keep it.
pub fn rollups_of(written: Oid) -> Option<(Oid, Vec<Rollup>)> {
    let user =
        depend::views_on(written).into_iter().find(|&it| written_query(it) == Some(written))?;
    Some(match RollupId::of_part(user, Part::Definition) {
        Some(id) => (Entry::of(id, None)?.view, vec![Rollup::find(id)?]),
        None => (user, inner_rollups(user)),
    })
}

/// Gives the rollups that read a replaced view what their queries now mean.
pub fn follow_replacement(replaced: Oid) {
    for written in inner::written_on(&[replaced]) {
        let Some((view, old)) = rollups_of(written).filter(|(_, all)| {
            !all.is_empty() && all.iter().all(|it| Entry::of(it.id, None).is_some())
        }) else {
            continue;
        };
        old.iter().for_each(|it| storage::lock(it.id).acquire(Mode::AccessExclusive));
        role::run_as(old[0].owner, || Replacement { replaced, written, view, old: &old }.follow());
    }
    remove::drop_unused_accessories();
}

struct Replacement<'a> {
    replaced: Oid,
    written: Oid,
    view: Oid,
    old: &'a [Rollup],
}

impl Replacement<'_> {
    fn refuse(&self, reason: &str) -> ! {
        let (name, replaced) = (relation::name(self.view), relation::name(self.replaced));
        Error::unsupported(
            format!("rollup \"{name}\" cannot follow the new query of view \"{replaced}\", because {reason}"),
            "Drop the rollup first, and create it again afterwards.",
        )
        .raise()
    }

    fn require_no_history(&self, base: &Rollup) {
        if base.entry().horizon.is_some() {
            self.refuse("it has history, which cannot be computed again");
        }
    }

    fn decompose(&self, needs_outer: bool) -> (Maker, Shape) {
        let maker = Maker::new(rollups::trusts_aggregates(self.old[0].id), self.old.to_vec());
        let shape =
            decompose(Query::of_view(self.written).expect("it is a view"), &maker, needs_outer);
        (maker, shape)
    }

    fn follow(&self) {
        let first = &self.old[0];
        let is_outer = first.entry().view != self.view;
        let (mut maker, mut shape) = self.decompose(is_outer);
        if let Shape::Rewritten(query) = shape {
            if outer::has_query(first, query) {
                return;
            }
            self.require_no_history(first);
            if redefine::can_replace(first, query) {
                redefine::redefine(first, query, Revision::Replace, Some(self.written));
                return replace::fill(&Rollup::get(first.id));
            }
            (maker, shape) = self.decompose(true);
        }
        let Shape::Outer(text) = shape else { error::internals_altered() };
        if !is_outer {
            self.require_no_more_than_its_view(first);
        }
        let (new, path) = (maker.new.take(), paths::recorded(first.id));
        for defined in &new {
            path.iter().for_each(|path| claims::record(defined.rollup.id, path));
            outer::build_inner(defined, &Options::default());
            inner::inherit(defined.rollup.id, first.id);
        }
        lock::without_queueing(&[self.view], &[], Mode::AccessExclusive);
        let columns = views::column_names(self.view);
        as_portable_text(|| {
            views::replace(
                self.view,
                &columns,
                &outer::view_query(&text, self.written),
                &mut Vec::new(),
                &[],
            )
        });
        let (kept, new) =
            (inner_rollups(self.view), Vec::from_iter(new.into_iter().map(|it| it.rollup)));
        for gone in self.old.iter().filter(|old| kept.iter().all(|it| it.id != old.id)) {
            self.require_no_history(gone);
            remove::remove(gone.id);
        }
        create::start(&new);
        new.iter().for_each(replace::fill);
    }

    /// A rollup that is to be read from inner rollups loses its own storage.
    fn require_no_more_than_its_view(&self, base: &Rollup) {
        let has_policy = [jobs::Kind::Retention, jobs::Kind::Columnstore]
            .into_iter()
            .any(|kind| jobs::find(self.view, kind).is_some());
        if has_policy
            || base.entry().cut.is_some()
            || views::readers(base.id.oid(Part::Live)).len() > 1
            || !base.levels(None).is_empty()
            || !base.above().is_empty()
        {
            self.refuse("its levels, state views, policies or stacked rollups need the buckets and keys that it has now");
        }
        error::notice(format!(
            "rollup \"{}\" is now read from inner rollups, without any index that was made on it",
            relation::name(self.view)
        ));
    }
}

/// Refuses DDL on tables or views after which a rollup could not apply the row security that its query does.
pub fn require_same_policies(touched: &[Oid]) {
    fn check(view: Oid, owner: Option<Oid>) {
        for read in relations_in(view) {
            match decompose::is_expanded(read) {
                true => check(
                    read,
                    relation::owner(read).filter(|_| !relation::is_security_invoker(read)),
                ),
                false => {
                    owner.into_iter().for_each(|owner| decompose::require_unfiltered(read, owner))
                }
            }
        }
    }
    let may_matter = |&it: &Oid| {
        relation::has_row_security(it) || relation::kind(it) == Some(relation::Kind::View)
    };
    for written in inner::written_on(&Vec::from_iter(touched.iter().copied().filter(may_matter))) {
        check(written, None);
        let outer =
            depend::views_on(written).into_iter().filter(|&it| !inner_rollups(it).is_empty());
        outer.flat_map(relations_in).for_each(decompose::require_no_row_security);
    }
}
