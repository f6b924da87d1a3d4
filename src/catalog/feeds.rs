//! The table `feed`: queries that carry a source's inserted rows into a target.

use super::{Part, RollupId, table};
use crate::pg::Oid;
use crate::pg::datum::Row;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};

/// A row of `strata_internal.feed`. The query is a view, whose columns are named after the target's.
#[derive(Clone)]
pub struct Feed {
    pub id: RollupId,
    pub source: Oid,
    pub target: Oid,
    pub name: String,
    /// The settings of the session that created the feed, each as `name=value`.
    pub settings: Vec<String>,
}

impl Feed {
    fn read(row: &Row) -> Self {
        let settings =
            super::is_up_to_date().then(|| row.optional(4)).flatten().unwrap_or_default();
        Self { id: row.get(0), source: row.get(1), target: row.get(2), name: row.get(3), settings }
    }

    pub fn of(id: RollupId) -> Option<Self> {
        scan(table("feed"), table("feed_pkey"), Key::First(id.number()), None, Self::read).pop()
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        Self::of(RollupId::of_part(view, Part::Feed)?)
    }

    pub fn reading(source: Oid) -> Vec<Self> {
        scan(table("feed"), table("feed_source"), Key::Second(source), None, Self::read)
    }

    pub fn all() -> Vec<Self> {
        sql("SELECT * FROM strata_internal.feed ORDER BY id").rows(Self::read)
    }

    pub fn filling(target: Oid) -> Vec<Self> {
        Self::all().into_iter().filter(|feed| feed.target == target).collect()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().into_iter().find(|feed| feed.name == name)
    }

    /// Inserts the row. Returns false if the name is taken.
    pub fn insert(&self) -> bool {
        const ADD: &str =
            "INSERT INTO strata_internal.feed VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let add = sql(ADD).bind(self.id).bind(self.source).bind(self.target);
        add.bind(self.name.as_str()).bind(self.settings.clone()).run() > 0
    }

    pub fn delete(&self) {
        sql("DELETE FROM strata_internal.feed WHERE id = $1").bind(self.id).run();
    }
}

/// Whether a chain of feeds leads from one relation to the other.
pub fn lead(from: Oid, to: Oid) -> bool {
    const REACHES: &str = "WITH RECURSIVE reached (relation) AS (
            SELECT $1 UNION SELECT target FROM reached JOIN strata_internal.feed ON source = relation
        ) SELECT $2 IN (TABLE reached)";
    sql(REACHES).bind(from).bind(to).value() == Some(true)
}

/// Returns the relations that an insert into `starts` can affect, through partitioning, feeds, rollups and views.
pub fn reached_from(starts: &[Oid]) -> Vec<Oid> {
    const REACHED: &str = "WITH RECURSIVE reached (relation) AS (
            SELECT relation::oid FROM unnest($1) AS start, strata_internal.family(start, NULL) UNION SELECT unnest($1)
            UNION
            SELECT next.relation FROM reached, LATERAL (
                SELECT inhparent FROM pg_inherits WHERE inhrelid = reached.relation
                UNION ALL SELECT target::oid FROM strata_internal.feed WHERE source = reached.relation
                UNION ALL SELECT view::oid FROM strata_internal.rollup WHERE reached.relation::regclass = ANY (tables || source)
                UNION ALL SELECT ev_class FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid JOIN pg_class ON pg_class.oid = ev_class
                WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, reached.relation)
                  AND (relkind, rulename) = ('v', '_RETURN')
            ) AS next (relation)
        ) TABLE reached";
    sql(REACHED).bind(starts.to_vec()).column()
}
