//! The benchmarks. Each prints one table, in Markdown, and its method.

mod memory;
mod rollups;
mod sketches;

use crate::packages;
use crate::toolchain::{Profile, Toolchain, work_folder};
use anyhow::Result;
use postgres::Client;
use strata_devserver::Server;

pub fn sketches() -> Result<()> {
    sketches::run(&start(Toolchain::prepare_with(Profile::Release, packages::install_peers)?)?)
}

pub fn rollups() -> Result<()> {
    rollups::run(&start(Toolchain::prepare(Profile::Release)?)?)
}

fn start(toolchain: Toolchain) -> Result<Server> {
    toolchain.install_extension()?;
    let mut server = Server::at(&toolchain.pg_config, &work_folder()?.join("bench"))?;
    server.make_temporary()?;
    server.create(&[
        "shared_buffers = 2GB",
        "max_wal_size = 8GB",
        "autovacuum = off",
        "strata.worker = off",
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

fn print_row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

fn print_header(cells: &[&str]) {
    println!("\n| {} |\n{}|", cells.join(" | "), "|---".repeat(cells.len()));
}

fn verdict(target: String, is_met: bool) -> String {
    if is_met { target } else { format!("{target}: **missed**") }
}
