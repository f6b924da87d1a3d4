//! The benchmarks. Each prints its tables, in Markdown, and their method.

mod chart;
mod clickhouse;
mod cluster;
mod columnstore;
mod contenders;
mod crowd;
mod ddl;
mod families;
mod feeds;
mod kernel;
mod limits;
mod load;
mod memory;
mod orders;
mod rollups;
mod routing;
mod scale;
mod sketches;
mod slowdowns;
mod steady;
mod tpch;
mod writes;

use crate::packages;
use crate::toolchain::{Profile, Toolchain, work_folder};
use anyhow::{Context, Result};
use postgres::Client;
use std::process::Command;
use strata_devserver::{Server, output};

pub fn sketches() -> Result<()> {
    sketches::run(&start(Toolchain::prepare_with(
        Profile::Release,
        None,
        packages::install_peers,
    )?)?)
}

pub fn families() -> Result<()> {
    families::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

pub fn rollups() -> Result<()> {
    rollups::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

pub fn kernel(times: i64) -> Result<()> {
    kernel::run(&start(Toolchain::prepare(Profile::Release)?)?, times)
}

pub fn writes() -> Result<()> {
    let server = start(Toolchain::prepare(Profile::Release)?)?;
    writes::run(&server)?;
    steady::run(&server)
}

pub fn hypertables() -> Result<()> {
    writes::hypertables(&start(Toolchain::prepare(Profile::Release)?)?)
}

pub fn orders() -> Result<()> {
    orders::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

pub fn tpch(numbers: &[&str]) -> Result<()> {
    tpch::run(&start(Toolchain::prepare(Profile::Release)?)?, numbers)
}

pub fn scale() -> Result<()> {
    scale::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

pub fn feeds() -> Result<()> {
    feeds::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

pub fn routing() -> Result<()> {
    let [server, plain] = start_with_and_without()?;
    routing::planning([&server, &plain])?;
    routing::run(&server)?;
    slowdowns::run(&server)
}

pub fn ddl() -> Result<()> {
    let [server, plain] = start_with_and_without()?;
    ddl::run(&server, &plain)
}

pub fn limits() -> Result<()> {
    let [server, plain] = start_with_and_without()?;
    limits::cost(&server, &plain)?;
    limits::greed(&server)?;
    limits::build(&server)
}

/// A server that loads the library, and one that does not.
fn start_with_and_without() -> Result<[Server; 2]> {
    let toolchain = Toolchain::prepare(Profile::Release)?;
    toolchain.install_extension()?;
    let start_with = |folder: &str, libraries: &str| -> Result<Server> {
        let mut server = Server::at(&toolchain.pg_config, &work_folder()?.join(folder))?;
        server.make_temporary()?;
        server.create(&[
            &format!("shared_preload_libraries = '{libraries}'"),
            "shared_buffers = 2GB",
            "max_wal_size = 8GB",
            "max_locks_per_transaction = 256",
            "autovacuum = off",
            "strata.worker = off",
        ])?;
        Ok(server)
    };
    Ok([start_with("bench", "pg_strata")?, start_with("bench-plain", "")?])
}

/// It counts rows and bytes, which a debug build does as well.
pub fn cluster() -> Result<()> {
    let toolchain = Toolchain::prepare(Profile::Debug)?;
    toolchain.install_extension()?;
    cluster::run(&toolchain)
}

pub fn load() -> Result<()> {
    load::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

fn start(toolchain: Toolchain) -> Result<Server> {
    toolchain.install_extension()?;
    let mut server = Server::at(&toolchain.pg_config, &work_folder()?.join("bench"))?;
    server.make_temporary()?;
    let libraries = output(Command::new(&toolchain.pg_config).arg("--pkglibdir"))?;
    let peer = std::path::Path::new(&libraries).join("timescaledb.so").exists();
    server.create(&[
        &format!(
            "shared_preload_libraries = 'pg_strata{}'",
            if peer { ", timescaledb" } else { "" }
        ),
        "timescaledb.max_background_workers = 0",
        "timescaledb.telemetry_level = off",
        "max_locks_per_transaction = 256",
        "shared_buffers = 2GB",
        "max_wal_size = 8GB",
        "autovacuum = off",
        "strata.worker = off",
        "strata.route = off",
    ])?;
    println!(
        "\nRelease build on PostgreSQL {}, shared_buffers = 2GB, fsync = off, warm cache.",
        toolchain.version
    );
    Ok(server)
}

/// A new database with the extensions, or `None` if one is not installed.
fn database_with(server: &Server, name: &str, extensions: &[&str]) -> Result<Option<Client>> {
    let mut admin = server.connect("postgres")?;
    if admin
        .query("SELECT FROM pg_available_extensions WHERE name = ANY ($1)", &[&extensions])?
        .len()
        < extensions.len()
    {
        return Ok(None);
    }
    admin.batch_execute(&format!("CREATE DATABASE {name}"))?;
    let mut client = server.connect(name)?;
    for extension in extensions {
        client.batch_execute(&format!("CREATE EXTENSION {extension}"))?;
    }
    Ok(Some(client))
}

fn strata_database(server: &Server, name: &str) -> Result<Client> {
    database_with(server, name, &["pg_strata"])?.context("pg_strata is not installed")
}

fn set_worker(client: &mut Client, is_on: bool) -> Result<()> {
    client.batch_execute(&format!("ALTER SYSTEM SET strata.worker = {is_on}"))?;
    Ok(client.batch_execute("SELECT pg_reload_conf(), pg_sleep(0.2)")?)
}

/// With about three digits.
fn figure(number: f64) -> String {
    let decimals = if number == 0.0 {
        0
    } else {
        [100.0, 10.0].iter().filter(|&&limit| number.abs() < limit).count()
    };
    format!("{number:.decimals$}")
}

fn print_row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

fn print_header(cells: &[&str]) {
    println!("\n| {} |\n{}|", cells.join(" | "), "|---".repeat(cells.len()));
}

fn verdict(target: String, is_met: bool) -> String {
    if is_met { target } else { format!("{target}: **missed**") }
}
