//! The number of a rollup, an aggregating table or a feed, and the relations that are named after it.

use crate::error::Error;
use crate::pg::datum::{FromValue, ToValue, Value};
use crate::pg::{Oid, relation};
use strata_core::sql::Ident;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RollupId(i32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The view that computes the rows to store from the source.
    Definition,
    /// For a mergeable rollup, the view of its query with values, and not states.
    Query,
    /// The rows that were inserted below the fence, or an aggregating table's partial rows.
    Late,
    /// The storage table, or an aggregating table's merged rows.
    Storage,
    /// The expired states: the aggregate of the expired rows, for buckets that can still change.
    ExpiredStates,
    /// A second copy of the history, split by the partition that it came from, while that expiry can be undone.
    Shares,
    /// The compressed rows, which have left the storage table for the columnstore.
    Segments,
    /// The foreign table that computes what is not stored.
    Live,
    /// The sequence that tells writers below which time they must log their changes.
    Fence,
    /// A materialized view that is populated only while capture is known to be complete. A restore
    /// populates materialized views last, so a half-restored rollup is neither trusted nor refreshed.
    Ready,
    /// The query of a feed.
    Feed,
    /// A view of the options, from which a schema-only restore registers the object again. The system role owns it.
    Recipe,
    /// The view of an inner rollup.
    Inner,
    /// The query as the user wrote it, where the engine keeps others for it. It has a number of its own.
    Written,
    /// A view that is there for its row type, which holds the rows of DISTINCT ON. It has a number of its own.
    Row,
}

impl Part {
    pub const OF_ROLLUP: [Self; 10] = [
        Self::Definition,
        Self::Query,
        Self::Late,
        Self::Storage,
        Self::ExpiredStates,
        Self::Shares,
        Self::Segments,
        Self::Live,
        Self::Fence,
        Self::Ready,
    ];

    pub const WITH_ROWS: [Self; 5] =
        [Self::Storage, Self::Late, Self::ExpiredStates, Self::Shares, Self::Segments];

    fn prefix(self) -> &'static str {
        match self {
            Self::Definition => "definition",
            Self::Query => "query",
            Self::Late => "late",
            Self::Storage => "storage",
            Self::ExpiredStates => "remains",
            Self::Shares => "shares",
            Self::Segments => "segments",
            Self::Live => "live",
            Self::Fence => "fence",
            Self::Ready => "ready",
            Self::Feed => "feed",
            Self::Recipe => "recipe",
            Self::Inner => "inner",
            Self::Written => "written",
            Self::Row => "row",
        }
    }

    /// The object type to write in DROP and ALTER.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Definition
            | Self::Query
            | Self::Feed
            | Self::Recipe
            | Self::Inner
            | Self::Written
            | Self::Row => "VIEW",
            Self::Storage | Self::Late | Self::ExpiredStates | Self::Shares | Self::Segments => {
                "TABLE"
            }
            Self::Live => "FOREIGN TABLE",
            Self::Fence => "SEQUENCE",
            Self::Ready => "MATERIALIZED VIEW",
        }
    }
}

const DISTRIBUTED: i32 = 1 << 30;

impl RollupId {
    pub fn new(number: i32) -> Self {
        Self(number)
    }

    pub fn number(self) -> i32 {
        self.0
    }

    pub fn name(self, part: Part) -> String {
        format!("{}_{}", part.prefix(), self.0)
    }

    /// Flags the id as a distributed aggregating table's. Its parts are in its view's schema, under other names.
    pub fn for_distributed_table(self) -> Self {
        Self(self.0 | DISTRIBUTED)
    }

    pub fn is_distributed_table(self) -> bool {
        self.0 & DISTRIBUTED != 0
    }

    pub fn qualified(self, part: Part) -> Ident {
        if self.is_distributed_table() {
            return relation::qualified_name(self.oid(part));
        }
        super::qualified(&self.name(part))
    }

    pub fn find(self, part: Part) -> Option<Oid> {
        if self.is_distributed_table() {
            return super::distributed::Distributed::of(self)?.part(part);
        }
        super::find(&self.name(part))
    }

    pub fn oid(self, part: Part) -> Oid {
        self.find(part).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    /// Parses the id from the name of a part, a chunk or a trigger, where it is the second word.
    pub fn in_name(name: &str) -> Option<Self> {
        name.split('_').nth(1)?.parse().ok().map(Self)
    }

    pub fn of_part(relation: Oid, part: Part) -> Option<Self> {
        Self::in_name(&relation::name(relation)).filter(|id| id.find(part) == Some(relation))
    }

    /// Whether capture is complete. Call it on a base, since a level has no capture of its own.
    pub fn is_ready(self) -> bool {
        self.find(Part::Ready).is_some_and(relation::is_populated)
    }
}

impl std::fmt::Display for RollupId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl FromValue for RollupId {
    fn from_value(value: Value) -> Self {
        Self(value.get())
    }
}

impl ToValue for RollupId {
    const TYPE: Oid = i32::TYPE;

    fn to_datum(&self) -> Option<pgrx::pg_sys::Datum> {
        self.0.to_datum()
    }
}
