//! `cargo xtask`: everything that a developer or a newcomer runs.

mod bench;
mod checks;
mod demo;
mod packages;
mod toolchain;
mod workload;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo           stream an access log into rollups on a private server, and leave it running
  psql [ARG…]    open psql on the demo's server
  stop           stop the demo's server
  test [FILTER]  run all tests, or the server tests whose names contain FILTER
  lint           run rustfmt and clippy
  bench          measure the sketches beside their peers, and their memory
  bench rollups  measure what a rollup costs writers and readers

Each installs what it needs. Set PG_CONFIG to choose a PostgreSQL from 15 to 18.";

fn main() -> Result<()> {
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo::run(),
        ["psql", ref arguments @ ..] => demo::psql(arguments),
        ["stop"] => demo::stop(),
        ["test", ref filters @ ..] => checks::test(filters),
        ["lint"] => checks::lint(),
        ["bench"] => bench::sketches(),
        ["bench", "rollups"] => bench::rollups(),
        _ => bail!(USAGE),
    }
}
