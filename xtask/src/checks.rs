//! `test` and `lint`.

use crate::packages;
use crate::toolchain::{Profile, Toolchain, run, work_folder};
use anyhow::Result;
use strata_devserver::{Account, fresh_private_folder};

pub fn lint() -> Result<()> {
    let toolchain = Toolchain::prepare(Profile::Debug)?;
    run(toolchain.cargo("fmt").args(["--all", "--check"]))?;
    let features = format!("pg_strata/pg{},pg_strata/pg_test", toolchain.version);
    run(toolchain.cargo("clippy").args([
        "--workspace",
        "--all-targets",
        "--no-default-features",
        "--features",
        &features,
        "--",
        "-D",
        "warnings",
    ]))
}

pub fn test(filters: &[&str]) -> Result<()> {
    let toolchain = Toolchain::prepare_with(Profile::Debug, packages::install_partman)?;
    if filters.is_empty() {
        run(toolchain.cargo("test").args([
            "--package",
            "strata-time",
            "--package",
            "strata-states",
            "--package",
            "strata-columns",
            "--package",
            "strata-limits",
        ]))?;
        test_inside_server(&toolchain)?;
    }
    toolchain.install_extension()?;
    run(toolchain.cargo("test").args(["--package", "strata-server-tests", "--"]).args(filters))
}

fn test_inside_server(toolchain: &Toolchain) -> Result<()> {
    let data = work_folder()?.join("pgrx-test");
    fresh_private_folder(&data)?;
    let mut test = toolchain.pgrx("test");
    test.arg(format!("pg{}", toolchain.version)).arg("--pgdata").arg(&data);
    run(test.args(Account::for_servers()?.iter().flat_map(|account| ["--runas", account.name])))
}
