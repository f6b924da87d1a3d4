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

/// The longest tests, of what does not differ between versions.
const FIRST_VERSION_ONLY: [&str; 9] = [
    "crashes::",
    "crowds::",
    "each_row_can_go_first",
    "every_sql_block_runs",
    "feed_sums::",
    "random::",
    "random_departures::",
    "random_feeds::",
    "random_history::",
];

/// `versions` is a list such as `15,18`. The first gets every test. Each of the others gets `pg_upgrade` from
/// the first, and the server tests that are not above and do not need the first release.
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
        if filters.is_empty() && oldest.is_none() {
            pgrx::test(&toolchain)?;
        }
        toolchain.install_extension()?;
        let mut test = toolchain.cargo_on_workspace("test")?;
        if oldest.is_some() || !filters.is_empty() {
            test.args(["--test", "server"]);
        }
        test.arg("--");
        match &oldest {
            None => test
                .envs(release::install(&toolchain)?.map(|old| ("STRATA_RELEASED_PG_CONFIG", old))),
            Some(older) => test
                .env("STRATA_OLDER_PG_CONFIG", older)
                .args(FIRST_VERSION_ONLY.iter().flat_map(|&tests| ["--skip", tests])),
        };
        // Many tests spend their time waiting for a worker.
        let threads = std::thread::available_parallelism()?.get() + 1;
        run(test.arg(format!("--test-threads={threads}")).args(filters))?;
        oldest.get_or_insert(toolchain.pg_config);
    }
    Ok(())
}
