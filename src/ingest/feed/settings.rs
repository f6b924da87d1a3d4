//! The settings that a feed keeps from its author's session. With each writer's own settings, `at::date` could put the
//! same instant into different days.

use super::Feed;
use crate::error;
use crate::pg::expr::Expr;
use crate::pg::sql::sql;
use crate::pg::{role, routine};
use pgrx::pg_sys::TIMESTAMPTZOID;

/// Returns this session's values, each as `name=value`.
pub(super) fn current() -> Vec<String> {
    const CURRENT: &str = "SELECT name || '=' || current_setting(name)
        FROM unnest('{TimeZone, DateStyle, IntervalStyle, bytea_output}'::text[]) AS name";
    sql(CURRENT).column()
}

impl Feed {
    pub(super) fn with_settings<R>(&self, work: impl FnOnce() -> R) -> R {
        let pairs = self.settings.iter().filter_map(|setting| setting.split_once('='));
        role::with_settings(&pairs.collect::<Vec<_>>(), work)
    }

    /// Warns about a feed from version 0.1.0, which kept no settings, if its result may depend on TimeZone.
    pub(super) fn warn_of_missing_settings(&self) {
        let may_use_zone = |node: Expr| {
            let inner = node.nodes();
            node.functions().into_iter().any(|function| !routine::is_immutable(function))
                && inner.len() > 1
                && inner.iter().any(|part| part.type_oid() == TIMESTAMPTZOID)
        };
        let mut nodes = self.query().expressions().into_iter().flat_map(Expr::nodes);
        if self.settings.is_empty() && nodes.any(may_use_zone) {
            error::warning(
                format!("feed \"{}\" may depend on each writer's TimeZone", self.name),
                "Drop it and create it again with backfill => false, in one transaction. It then keeps that session's.".into(),
            );
        }
    }
}
