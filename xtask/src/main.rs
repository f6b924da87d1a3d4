//! `cargo xtask`: everything that a developer or a newcomer runs.

mod bench;
mod checks;
mod demo;
mod families;
mod layers;
mod package;
mod packages;
mod pgrx;
mod release;
mod script;
mod toolchain;
mod workload;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo           stream an access log into rollups on a private server, and leave it running
  psql [ARG…]    open psql on the demo's server
  stop           stop the demo's server
  test [FILTER]  run all tests, or the server tests whose names contain FILTER
  test --pg 15,18 [FILTER]
                 the same on each of these versions, from apt or else from conda-forge
  lint           run rustfmt and clippy, and check the layers of src and the SQL scripts
  families       write the SQL of the aggregate families from their table
  pgrx-test      run only the #[pg_test] tests, with `cargo pgrx test`
  pgrx-install   run the README's `cargo pgrx install` on a private PostgreSQL, and try what it installs
  package [PG_CONFIG]
                 build a .deb and a tarball into dist/, and try them
  bench          measure the sketches beside their peers, and their memory
  bench families measure histograms, top values, series and filling gaps, beside TimescaleDB and its Toolkit
  bench rollups  measure refreshes, reads and the columnstore, beside TimescaleDB where it is installed
  bench kernel [N]
                 measure first builds and the columnstore on N times the rows, beside TimescaleDB and chdb where they are installed
  bench writes   measure what rollups cost writers, and the WAL and the space of steady writes
  bench orders   measure updates and joins, beside TimescaleDB and pg_ivm where they are installed
  bench tpch [N…]
                 measure TPC-H's queries, or those with these numbers, as rollups under changes
  bench scale    measure ten times the history, many keys, sketches and lookup tables
  bench hypertables
                 measure writes to a hypertable, beside a table that is partitioned by hand
  bench load     measure eight writers on one key, and ten minutes of writes and reads
  bench routing  measure dashboard queries on the table with routing and without, and the worst that routing costs
  bench ddl      measure what the extension adds to DDL on other tables
  bench limits   measure what the limits cost, twenty greedy clients, and a build of ten million groups
  bench cluster  measure rows read and bytes sent on one, two and four Citus workers
  bench feeds    measure COPY through a stream, and eight writers on one key of an aggregating table

Each installs what it needs. To use a PostgreSQL other than a private copy of apt's, set
STRATA_PG_CONFIG to its pg_config; the extension is then installed into that one.";

fn main() -> Result<()> {
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo::run(),
        ["psql", ref arguments @ ..] => demo::psql(arguments),
        ["stop"] => demo::stop(),
        ["test", "--pg", versions, ref filters @ ..] => checks::test(Some(versions), filters),
        ["test", ref filters @ ..] => checks::test(None, filters),
        ["package"] => package::build(None),
        ["package", pg_config] => package::build(Some(pg_config)),
        ["pgrx-test"] => checks::pgrx_test(),
        ["pgrx-install"] => pgrx::try_install(),
        ["families"] => families::write(),
        ["lint"] => checks::lint(),
        ["bench"] => bench::sketches(),
        ["bench", "families"] => bench::families(),
        ["bench", "rollups"] => bench::rollups(),
        ["bench", "kernel"] => bench::kernel(1),
        ["bench", "kernel", times] => bench::kernel(times.parse()?),
        ["bench", "writes"] => bench::writes(),
        ["bench", "hypertables"] => bench::hypertables(),
        ["bench", "orders"] => bench::orders(),
        ["bench", "tpch", ref numbers @ ..] => bench::tpch(numbers),
        ["bench", "scale"] => bench::scale(),
        ["bench", "load"] => bench::load(),
        ["bench", "routing"] => bench::routing(),
        ["bench", "feeds"] => bench::feeds(),
        ["bench", "cluster"] => bench::cluster(),
        ["bench", "ddl"] => bench::ddl(),
        ["bench", "limits"] => bench::limits(),
        _ => bail!(USAGE),
    }
}
