//! `test` and `lint`.

use crate::toolchain::{Profile, Toolchain, run};
use crate::{families, layers, packages, pgrx, release, script};
use anyhow::{Context, Result};

pub fn lint() -> Result<()> {
    script::check()?;
    families::check()?;
    layers::check()?;
    let toolchain = Toolchain::prepare(Profile::Debug)?;
    run(toolchain.cargo("fmt")?.args(["--all", "--check"]))?;
    // The first has the same dependencies as the second, and shows code that only the tests use.
    for feature in ["pg_strata/pgrx-tests", "pg_strata/pg_test"] {
        let mut clippy = toolchain.cargo_on_workspace("clippy")?;
        run(clippy.args(["--features", feature, "--all-targets", "--", "-D", "warnings"]))?;
    }
    Ok(())
}

pub fn pgrx_test() -> Result<()> {
    pgrx::test(&Toolchain::prepare(Profile::Debug)?)
}

/// `versions` is a list such as `15,18`. `pg_upgrade` is tested from the first to each of the others.
pub fn test(versions: Option<&str>, filters: &[&str]) -> Result<()> {
    let parse = |version: &str| {
        version
            .parse()
            .ok()
            .filter(|version| packages::VERSIONS.contains(version))
            .context("--pg takes versions from 15 to 18, as in 15,18")
    };
    let versions: Vec<Option<u32>> = match versions {
        Some(list) => {
            list.split(',').map(|version| parse(version).map(Some)).collect::<Result<_>>()?
        }
        None => vec![None],
    };
    let mut oldest = None;
    for version in versions {
        let toolchain =
            Toolchain::prepare_with(Profile::Debug, version, packages::install_for_tests)?;
        if filters.is_empty() {
            pgrx::test(&toolchain)?;
        }
        toolchain.install_extension()?;
        let mut test = toolchain.cargo_on_workspace("test")?;
        test.envs(release::install(&toolchain)?.map(|old| ("STRATA_RELEASED_PG_CONFIG", old)));
        if oldest.is_some() || !filters.is_empty() {
            test.args(["--test", "server"]);
        }
        test.envs(oldest.iter().map(|older| ("STRATA_OLDER_PG_CONFIG", older)));
        // Many tests spend their time waiting for a worker.
        let threads = std::thread::available_parallelism()?.get() + 1;
        run(test.args(["--", &format!("--test-threads={threads}")]).args(filters))?;
        oldest.get_or_insert(toolchain.pg_config);
    }
    Ok(())
}
