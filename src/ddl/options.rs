//! Parsing and applying a rollup's options.

use crate::catalog::{log, recipe, rollups};
use crate::columnstore;
use crate::error::Error;
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::{relation, text, transaction};
use crate::rollup::Rollup;
use crate::storage::{self, chunks};
use crate::time::Length;
use strata_time::RangeSet;

#[derive(Default)]
pub struct Options {
    pub continuous: Option<bool>,
    pub create_group_indexes: Option<bool>,
    /// Only `create_rollup` takes this option. CREATE MATERIALIZED VIEW has WITH NO DATA instead.
    pub with_data: Option<bool>,
    pub immutable_aggregates: Option<bool>,
    materialized_only: Option<bool>,
    keep_history: Option<bool>,
    columnstore: Option<bool>,
    /// `Some(None)` resets it to the default.
    chunk_interval: Option<Option<String>>,
}

/// Whether it is one of TimescaleDB's options for the layout of compressed rows. Our segments are sorted by all the keys.
pub fn is_of_segments(option: &str) -> bool {
    let layouts = ["segmentby", "segment_by", "orderby", "order_by", "index", "sparse_index"];
    option == "compress_chunk_time_interval"
        || layouts.contains(&option.strip_prefix("compress_").unwrap_or(option))
}

impl Options {
    /// Parses names and values. A value of `None` means the option's default.
    pub fn parse(settings: impl IntoIterator<Item = (String, Option<String>)>) -> Self {
        let (mut options, mut seen) = (Self::default(), Vec::new());
        for (name, value) in settings {
            let name = match &*name.to_ascii_lowercase() {
                "compress" | "enable_columnstore" => "columnstore".into(),
                "chunk_time_interval" => "chunk_interval".into(),
                name => name.to_owned(),
            };
            let flag = |default: bool| {
                let problem = || {
                    Error::invalid(
                        format!("option \"{name}\" needs a boolean"),
                        "Use true or false.",
                    )
                    .raise()
                };
                Some(
                    value
                        .as_deref()
                        .map_or(default, |value| text::parse_bool(value).unwrap_or_else(problem)),
                )
            };
            match &*name {
                "continuous" => options.continuous = flag(false),
                "materialized_only" => options.materialized_only = flag(false),
                "create_group_indexes" => options.create_group_indexes = flag(true),
                "keep_history" => options.keep_history = flag(true),
                "columnstore" => options.columnstore = flag(false),
                "immutable_aggregates" => options.immutable_aggregates = flag(false),
                "with_data" => options.with_data = flag(true),
                "chunk_interval" => options.chunk_interval = Some(value),
                // TimescaleDB's way of storing an aggregate is its own matter.
                "finalized" | "invalidate_using" => {}
                name if is_of_segments(name) => {}
                _ => Error::UnknownOption(name).raise(),
            }
            if seen.contains(&name) {
                Error::invalid(
                    format!("option \"{name}\" is given more than once"),
                    "Remove one of them.",
                )
                .raise();
            }
            seen.push(name);
        }
        options
    }

    /// Parses a `jsonb` argument. Its keys may have a prefix such as `strata.`, as in a WITH clause.
    pub fn from_json(json: Option<String>) -> Self {
        let json = json.unwrap_or("{}".into());
        if !json.starts_with('{') {
            Error::invalid(
                "the options must be a JSON object",
                "Write them as '{\"materialized_only\": true}'.",
            )
            .raise();
        }
        const ENTRIES: &str = r"SELECT regexp_replace(key, '^(strata|timescaledb|tsdb)\.', '', 'i'), value FROM jsonb_each_text($1::jsonb)";
        Self::parse(sql(ENTRIES).bind(json).rows(|row| (row.get(0), row.optional(1))))
    }

    /// For a distributed rollup: refuses the options that need local storage, and returns `keep_history`.
    pub fn for_shards(&self) -> bool {
        let asked = [
            ("materialized_only", self.materialized_only == Some(true)),
            ("columnstore", self.columnstore == Some(true)),
            ("chunk_interval", self.chunk_interval.is_some()),
            ("immutable_aggregates", self.immutable_aggregates == Some(true)),
            ("create_group_indexes", self.create_group_indexes == Some(false)),
        ];
        if let Some((option, _)) = asked.into_iter().find(|&(_, is_asked)| is_asked) {
            Error::unsupported(
                format!("a rollup on a distributed table cannot have the option {option}"),
                "Remove it.",
            )
            .raise();
        }
        self.keep_history != Some(false)
    }

    pub fn alter(&self, rollup: &Rollup) {
        if self.continuous == Some(false) {
            Error::unsupported(
                "a rollup cannot stop being continuous",
                "Drop it, or set materialized_only and remove its policy.",
            )
            .raise();
        }
        if self.create_group_indexes.is_some() || self.with_data.is_some() {
            let construct =
                "create_group_indexes and with_data can be chosen only when a rollup is created";
            Error::unsupported(
                construct,
                "Use CREATE INDEX, DROP INDEX or REFRESH MATERIALIZED VIEW.",
            )
            .raise();
        }
        if self.immutable_aggregates == Some(false) && rollups::trusts_aggregates(rollup.id) {
            Error::unsupported(
                "immutable_aggregates cannot be turned off",
                "Drop the rollup, and create it again.",
            )
            .raise();
        }
        transaction::require_writable(c"ALTER MATERIALIZED VIEW");
        storage::lock(rollup.base_id()).acquire(Mode::AccessExclusive);
        self.store(rollup);
        recipe::save(rollup.id);
    }

    pub fn store(&self, rollup: &Rollup) {
        if let Some(wanted) = self.keep_history {
            if rollup.is_level() {
                let base = relation::qualified_name(rollup.base().entry().view);
                Error::unsupported(
                    "a level keeps history as its base does",
                    format!("Set keep_history on {base}."),
                )
                .raise();
            }
            rollups::set_keeps_history(rollup.id, wanted);
        }
        if self.immutable_aggregates == Some(true) {
            rollups::set_trusts_aggregates(rollup.base_id());
        }
        match self.columnstore {
            Some(true) => columnstore::enable(rollup),
            Some(false) => columnstore::disable(rollup),
            None => {}
        }
        if let Some(interval) = &self.chunk_interval {
            if interval.is_some() {
                rollup.require_time("chunk_interval", "Remove the option.");
            }
            let length = interval
                .as_deref()
                .map(|spelling| Length::parse(spelling, rollup.definition.bucket_type));
            length.map(chunks::step);
            rollups::set_chunk_interval(rollup.id, length.map(Length::spelling));
        }
        if let Some(wanted) =
            self.materialized_only.filter(|&wanted| wanted != rollup.entry().materialized_only)
        {
            rollups::set_materialized_only(rollup.id, wanted);
            // The rollups above now read different rows wherever this one is pending.
            rollup
                .all_above()
                .into_iter()
                .for_each(|above| log::invalidate(above, &RangeSet::everything()));
        }
    }
}
