//! The commands on a table of raw rows that we take part in: TimescaleDB's options, and ALTER TABLE.

use super::commands::{namespaces, split};
use super::unrelated;
use crate::catalog;
use crate::ddl::options::is_of_segments;
use crate::ddl::replace;
use crate::error::Error;
use crate::hypertable::{self, Hypertable, Request};
use crate::pg::relation::{self, Kind};
use crate::pg::utility::{Command, Outcome, Setting, Statement};
use crate::pg::{Oid, role, setting, text, transaction};
use crate::storage::views;
use crate::time::TimeType;

#[derive(Default)]
struct Options {
    is_hypertable: bool,
    column: Option<String>,
    chunk_interval: Option<String>,
    omits_indexes: bool,
    compresses: bool,
}

impl Options {
    fn parse(settings: Vec<(String, Option<String>)>) -> Self {
        let mut options = Self::default();
        for (name, value) in settings {
            let is_on = || {
                value.as_deref().is_some_and(|it| {
                    text::parse_bool(it).unwrap_or_else(|| {
                        Error::invalid(
                            format!("option \"{name}\" needs a boolean"),
                            "Use true or false.",
                        )
                        .raise()
                    })
                })
            };
            match &*name.to_ascii_lowercase() {
                "hypertable" => options.is_hypertable = is_on(),
                "partition_column" | "partitioning_column" => options.column = value,
                "chunk_interval" | "chunk_time_interval" => options.chunk_interval = value,
                "create_default_indexes" => options.omits_indexes = !is_on(),
                "compress" | "columnstore" | "enable_columnstore" => options.compresses |= is_on(),
                "associated_schema" | "associated_table_prefix" => {}
                name if is_of_segments(name) => options.compresses |= value.is_some(),
                _ => Error::invalid(
                    format!("unrecognized hypertable option \"{name}\""),
                    "The options are hypertable, partition_column, chunk_interval and create_default_indexes, and those for compression.",
                )
                .raise(),
            }
        }
        options
    }
}

/// Takes our options out of a CREATE TABLE, and has them applied after it.
pub fn before_creating(command: &mut Command, existing: Option<Oid>, settings: Vec<Setting>) {
    let (ours, _) = split(settings);
    if ours.is_empty() {
        return;
    }
    if !catalog::is_installed() {
        Error::NotInstalled.raise();
    }
    if !Options::parse(ours).is_hypertable {
        Error::invalid(
            "these options are for hypertables only",
            "Add tsdb.hypertable to the options.",
        )
        .raise();
    }
    command.remove_settings(namespaces());
    command.finish = existing.is_none().then_some(after_creating);
}

fn after_creating(command: &Command) {
    let Some(Statement::CreateTable { existing: Some(table), settings }) = command.statement()
    else {
        return;
    };
    let options = Options::parse(split(settings).0);
    let is_timestamp = |(number, _): &(i16, String)| {
        matches!(
            TimeType::of(relation::column_type(table, *number)),
            Some(TimeType::Timestamp | TimeType::Timestamptz)
        )
    };
    let column = options
        .column
        .or_else(|| Some(views::live_column_names(table).into_iter().find(is_timestamp)?.1));
    let column = column.unwrap_or_else(|| {
        Error::invalid(
            "the table has no timestamp to be partitioned by",
            "Name its time with tsdb.partition_column.",
        )
        .raise()
    });
    let request = Request {
        table,
        column,
        chunk_interval: options.chunk_interval,
        creates_indexes: !options.omits_indexes,
        second_column: None,
    };
    let table = Hypertable::create(&request).rows.table;
    if options.compresses {
        hypertable::warn_of_no_compression(table);
    }
}

/// For an ALTER TABLE with SET or RESET.
pub fn alter(
    command: &mut Command,
    table: Oid,
    settings: Vec<Setting>,
    does_more: bool,
) -> Outcome {
    let (ours, others) = split(settings);
    let kind = relation::kind(table);
    if !(kind == Some(Kind::Partitioned) || kind == Some(Kind::Table) && !ours.is_empty())
        || !catalog::is_installed()
    {
        return Outcome::Proceed;
    }
    transaction::require_writable(c"ALTER TABLE");
    role::require_owner(table);
    let (options, hypertable) = (Options::parse(ours), Hypertable::of(table));
    if options.is_hypertable || options.column.is_some() {
        Error::unsupported(
            "ALTER TABLE cannot make a hypertable, or change its column",
            "Use create_hypertable.",
        )
        .raise();
    }
    if let Some(interval) = &options.chunk_interval {
        hypertable
            .as_ref()
            .unwrap_or_else(|| Error::NotAHypertable(table).raise())
            .set_chunk_interval(interval);
    }
    if options.compresses {
        hypertable::warn_of_no_compression(table);
    }
    command.remove_settings(namespaces());
    let Some(hypertable) = hypertable.filter(|_| !does_more) else { return Outcome::Proceed };
    others.iter().for_each(|it| {
        hypertable.set_parameter((it.namespace.as_deref(), &it.name), it.value.as_deref())
    });
    Outcome::Done
}

/// Has an ALTER TABLE reach the rollups that use a column whose type changes, and a hypertable's chunks.
pub fn before_altering(command: &mut Command) {
    let ddl = command.as_ddl();
    let retyped = ddl
        .relation_with_other_types()
        .filter(|&it| catalog::is_installed() && !unrelated::is_relation(it));
    if retyped.is_some_and(|table| replace::before_retyping(table, &ddl.retypings())) {
        command.finish = Some(after_retyping);
    } else if ddl.table_with_other_access().and_then(relation::kind) == Some(Kind::Partitioned)
        && catalog::is_installed()
        && !setting::is_replaying_dump()
    {
        command.finish = Some(pass_on_to_chunks);
    }
}

fn after_retyping(command: &Command) {
    let ddl = command.as_ddl();
    ddl.relation_with_other_types()
        .into_iter()
        .for_each(|table| replace::after_retyping(table, &ddl.retypings()));
    pass_on_to_chunks(command);
}

fn pass_on_to_chunks(command: &Command) {
    command
        .as_ddl()
        .table_with_other_access()
        .and_then(Hypertable::of)
        .iter()
        .for_each(Hypertable::follow_table);
}
