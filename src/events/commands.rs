//! The commands that take a rollup for a materialized view, and an aggregating table for a table.

use super::{internals, tables, unrelated};
use crate::api::{self, resolve};
use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Entry, Part, RollupId};
use crate::citus::aggregating::local;
use crate::citus::follow;
use crate::ddl::create::Request;
use crate::ddl::options::Options;
use crate::error::{self, Error};
use crate::ingest::aggregating::{self, Aggregating};
use crate::pg::lock::{self, Mode};
use crate::pg::parse::{RawTargets, Spelled};
use crate::pg::sql::sql;
use crate::pg::utility::{Command, CreateMaterializedView, Outcome, Setting, Statement};
use crate::pg::{Oid, relation, role, routine, setting, transaction};
use crate::refresh::Window;
use crate::rollup::outer;
use crate::{ddl, own_ddl, restore, storage};

fn is_rollup(relation: Oid) -> bool {
    relation::kind(relation) == Some(relation::Kind::View)
        && catalog::is_installed()
        && number_of(relation).is_some()
}

fn number_of(view: Oid) -> Option<i32> {
    let local = Entry::of_view(view)
        .map(|entry| entry.id)
        .or_else(|| Some(outer::inner_rollups(view).first()?.id));
    Some(local.or_else(|| Some(Distributed::rollup_of_view(view)?.id))?.number())
}

fn is_aggregating(relation: Oid) -> bool {
    relation::kind(relation) == Some(relation::Kind::View)
        && catalog::is_installed()
        && Aggregating::of_view(relation).is_some()
}

fn positions_of_aggregating(relations: &[Option<Oid>]) -> Vec<usize> {
    (0..relations.len()).filter(|&at| relations[at].is_some_and(is_aggregating)).collect()
}

fn is_view(&relation: &Oid) -> bool {
    relation::kind(relation) == Some(relation::Kind::View)
}

/// Whether the statement may be about a rollup or an aggregating table, both of which are views.
fn may_be_ours(statement: &Statement) -> bool {
    match statement {
        Statement::CreateIndex { relation, .. } | Statement::Alter { relation, .. } => {
            is_view(relation)
        }
        Statement::CreateTable { .. } => false,
        Statement::EnableAlways { relation, .. } => !unrelated::is_relation(*relation),
        Statement::DropTables(tables) => tables.iter().flatten().any(is_view),
        Statement::Truncate(tables) => {
            !tables.iter().flatten().copied().all(unrelated::is_relation)
        }
        Statement::DropIndexes(missing) => missing.iter().any(Option::is_some),
        // A registered rollup needs no adoption, and looking for orphans would slow a small refresh.
        Statement::Refresh { view, .. } => !is_rollup(*view),
        _ => true,
    }
}

pub fn on_utility(command: &mut Command) -> Outcome {
    if own_ddl::is_running() {
        return Outcome::Proceed;
    }
    if setting::is_replaying_dump()
        && let Outcome::Done = restore::on_utility(command)
    {
        return Outcome::Done;
    }
    command.rewording = command.as_ddl().may_report_dependents().then_some(super::reports::reword);
    restore::on_lock(command);
    super::missed_ddl::before(command);
    follow::before_altering(&command.as_ddl());
    if let Some(view) = command.as_ddl().retyped_relation().filter(|&it| is_aggregating(it)) {
        transaction::require_writable(c"ALTER TABLE");
        aggregating::columns::widen(
            resolve::aggregating(view).locked(),
            &command.as_ddl().retypings(),
        );
        return Outcome::Done;
    }
    if let Some(view) = command.as_ddl().relation_with_other_columns() {
        match command.as_ddl().generated_columns().filter(|_| is_rollup(view)) {
            Some(columns) => return add_columns(view, columns),
            None => refuse_column_change(view),
        }
    }
    tables::before_altering(command);
    let statement = command.statement();
    if statement.as_ref().is_some_and(may_be_ours) && catalog::is_installed() {
        restore::adopt_for_ddl();
    }
    match statement {
        Some(Statement::Create(creation)) => return on_create(command, creation),
        Some(Statement::Refresh { view, with_data }) if is_rollup(view) => {
            if !with_data {
                Error::unsupported(
                    "a rollup cannot be refreshed WITH NO DATA",
                    "It always equals its query. Drop it to free its storage.",
                )
                .raise();
            }
            api::rollups::refresh_view(view, |_| Window::default(), false, command.may_commit());
            return Outcome::Done;
        }
        Some(Statement::CreateTable { existing, settings }) => {
            tables::before_creating(command, existing, settings)
        }
        Some(Statement::Alter { relation, settings, does_more }) if !is_view(&relation) => {
            return tables::alter(command, relation, settings, does_more);
        }
        Some(Statement::CreateIndex { relation, .. }) if !is_view(&relation) => {
            command.remove_settings(namespaces())
        }
        Some(Statement::Alter { relation, settings, .. }) if is_rollup(relation) => {
            let (ours, _) = split(settings);
            if !ours.is_empty() {
                api::rollups::alter(relation, &Options::parse(ours));
            }
            command.remove_settings(namespaces());
            command.treat_as_view();
        }
        Some(Statement::Mention(relation)) if is_rollup(relation) => command.treat_as_view(),
        Some(Statement::DropViews(views)) if catalog::is_installed() => {
            let number = |position: usize| number_of(views[position]?);
            let mut rollups: Vec<usize> =
                (0..views.len()).filter(|&at| number(at).is_some()).collect();
            // The youngest first: its definition, which is not named, depends on the one below.
            rollups.sort_by_key(|&position| std::cmp::Reverse(number(position)));
            if !rollups.is_empty() {
                command.drop_last_as_views(&rollups);
            }
        }
        Some(Statement::CreateIndex { relation, tablespace }) if is_rollup(relation) => {
            let rollup = resolve::rollup(relation);
            create_index(command, rollup.id, rollup.base_id(), tablespace);
            return Outcome::Done;
        }
        Some(Statement::CreateIndex { relation, tablespace }) if is_aggregating(relation) => {
            let table = resolve::aggregating(relation);
            create_index(command, table.id, table.id, tablespace);
            table.check_indexes();
            return Outcome::Done;
        }
        Some(Statement::DropTables(tables)) => {
            let ours = positions_of_aggregating(&tables);
            if !ours.is_empty() {
                command.drop_last_as_views(&ours);
            }
        }
        Some(Statement::Truncate(tables)) => {
            tables
                .iter()
                .flatten()
                .copied()
                .filter(|&table| catalog::is_internal(table))
                .for_each(internals::require_superuser);
            let ours =
                Vec::from_iter((0..tables.len()).filter(|&at| {
                    tables[at].is_some_and(|it| is_rollup(it) || is_aggregating(it))
                }));
            ours.iter().filter_map(|&at| tables[at]).for_each(truncate);
            if ours.len() == tables.len() {
                return Outcome::Done;
            }
            command.truncate_without(&ours);
        }
        Some(Statement::EnableAlways { relation, trigger })
            if aggregating::triggers::is_ours(relation, &trigger) =>
        {
            aggregating::triggers::enable_always(relation);
            return Outcome::Done;
        }
        Some(Statement::DropIndexes(missing)) => {
            for (position, name) in missing.iter().enumerate() {
                if let Some(index) = name.as_deref().and_then(storage_index) {
                    command.drop_instead(position, index);
                }
            }
        }
        _ => {}
    }
    Outcome::Proceed
}

/// ADD COLUMN … GENERATED ALWAYS AS is how TimescaleDB spells `strata.add_column`.
fn add_columns(view: Oid, columns: Vec<(String, RawTargets, bool)>) -> Outcome {
    transaction::require_writable(c"ALTER MATERIALIZED VIEW");
    for (name, expression, may_exist) in columns {
        let rollup = resolve::rollup(view);
        match may_exist && relation::column_number(rollup.entry().view, &name).is_some() {
            true => error::notice(format!("column \"{name}\" already exists, skipping")),
            false => ddl::columns::add(&rollup, &name, Spelled::Parsed(expression)),
        }
    }
    Outcome::Done
}

/// PostgreSQL refuses this on any view, but cannot say what to do instead.
fn refuse_column_change(view: Oid) {
    let (kind, adder) = match () {
        _ if is_rollup(view) => ("rollup", "add_column"),
        _ if is_aggregating(view) => ("aggregating table", "add_merged_column"),
        _ => return,
    };
    Error::unsupported(
        format!("ALTER cannot add or drop a column of the {kind} \"{}\"", relation::name(view)),
        format!("Use strata.{adder} or strata.drop_column."),
    )
    .raise()
}

pub(super) fn namespaces() -> &'static [&'static str] {
    if routine::extension("timescaledb").is_some() {
        &["strata"]
    } else {
        &["strata", "timescaledb", "tsdb"]
    }
}

/// Our settings as names and values, and the others.
pub(super) fn split(settings: Vec<Setting>) -> (Vec<(String, Option<String>)>, Vec<Setting>) {
    let is_ours = |setting: &Setting| {
        setting.namespace.as_deref().is_some_and(|namespace| namespaces().contains(&namespace))
    };
    let (ours, others): (Vec<_>, Vec<_>) = settings.into_iter().partition(is_ours);
    (ours.into_iter().map(|setting| (setting.name, setting.value)).collect(), others)
}

fn on_create(command: &mut Command, creation: CreateMaterializedView) -> Outcome {
    let (ours, others) = split(creation.settings);
    let count = ours.len();
    if count == 0 {
        return Outcome::Proceed;
    }
    if !catalog::is_installed() {
        Error::NotInstalled.raise();
    }
    let mut options = Options::parse(ours);
    match options.continuous {
        Some(true) => {}
        Some(false) if count == 1 => {
            command.remove_settings(namespaces());
            return Outcome::Proceed;
        }
        _ => Error::invalid(
            "these options are for rollups only",
            "Add strata.continuous to the options.",
        )
        .raise(),
    }
    if let Some(other) = others
        .into_iter()
        .map(|other| other.name)
        .chain(options.with_data.map(|_| "with_data".into()))
        .next()
    {
        Error::UnknownOption(other).raise();
    }
    if creation.chooses_storage {
        Error::unsupported("a rollup cannot have TABLESPACE or USING", "Remove the clause.")
            .raise();
    }
    options.with_data = Some(creation.with_data);
    let CreateMaterializedView { target, columns: column_names, query, if_not_exists, .. } =
        creation;
    api::rollups::create(Request {
        target,
        column_names,
        query,
        options,
        if_not_exists,
        may_commit: command.may_commit(),
    });
    Outcome::Done
}

/// It holds up refreshes, and neither readers nor writers.
fn create_index(command: &mut Command, id: RollupId, base: RollupId, tablespace: Option<String>) {
    transaction::require_writable(c"CREATE INDEX");
    if let Some(tablespace) = tablespace {
        let may_use = sql("SELECT has_tablespace_privilege($1, 'CREATE')")
            .by(role::current())
            .bind(tablespace.as_str())
            .value();
        if may_use != Some(true) {
            Error::MissingPrivilege {
                privilege: "CREATE",
                object: format!("tablespace {tablespace}"),
            }
            .raise();
        }
    }
    storage::lock(base).acquire(Mode::AccessExclusive);
    let storage = id.oid(Part::Storage);
    lock::tree(storage, Mode::ShareRowExclusive);
    command.create_index_on(storage);
}

/// An index lives in its table's schema, where the user who made it on a rollup will not look.
fn storage_index(name: &str) -> Option<Oid> {
    let index = catalog::is_installed().then(|| catalog::find(name))??;
    let table = sql("SELECT indrelid FROM pg_index WHERE indexrelid = $1").bind(index).value()?;
    RollupId::of_part(table, Part::Storage).map(|_| index)
}

fn truncate(view: Oid) {
    transaction::require_writable(c"TRUNCATE");
    if is_rollup(view) {
        return resolve::rollups(view).iter().for_each(ddl::truncate::truncate);
    }
    if sql("SELECT has_table_privilege($1, 'TRUNCATE')").by(role::current()).bind(view).value()
        != Some(true)
    {
        Error::MissingPrivilege {
            privilege: "TRUNCATE",
            object: format!("table {}", relation::name(view)),
        }
        .raise();
    }
    if let Some(table) = Aggregating::of_view(view).filter(|table| !table.is_stream()) {
        local(table).locked().truncate();
    }
}
