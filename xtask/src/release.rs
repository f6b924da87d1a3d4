//! A build of the first release, from its commit, for the tests of upgrades.

use crate::script;
use crate::toolchain::{Toolchain, run, target_folder, work_folder};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;
use strata_devserver::output;

/// The `pg_config` of a copy of the toolchain's PostgreSQL that has the release installed, or `None`
/// if the clone lacks its commit.
pub fn install(toolchain: &Toolchain) -> Result<Option<PathBuf>> {
    let releases = script::releases()?;
    let release = releases.first().context("sql/versions.txt has no release")?;
    let commit = format!("{}^{{commit}}", release.commit);
    if output(Command::new("git").args(["cat-file", "-e", &commit])).is_err() {
        println!(
            "This clone lacks the commit of {}, so the tests of upgrades are skipped.",
            release.version
        );
        return Ok(None);
    }
    let source = target_folder()?.join("releases").join(&release.commit);
    let library = source.join(format!("pg_strata-{}.so", toolchain.version));
    if !library.exists() {
        println!("Building release {} for the tests of upgrades.", release.version);
        unpack(&release.commit, &source)?;
        std::fs::rename(build(toolchain, &source)?, &library)?;
    }
    let folder = work_folder()?.join(format!("{}-released", toolchain.version));
    let copy = toolchain.copied_to(&folder)?;
    copy.remove_extension()?;
    std::fs::copy(library, copy.ask("--pkglibdir")?.join("pg_strata.so"))?;
    script::write_from(&source, &release.version, &copy.extension_folder()?)?;
    Ok(Some(copy.pg_config))
}

fn unpack(commit: &str, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let archive = folder.join("source.tar");
    run(Command::new("git").args(["archive", "--output"]).arg(&archive).arg(commit))?;
    run(Command::new("tar").args(["--extract", "--file"]).arg(&archive).current_dir(folder))
}

/// It builds in our target folder, to reuse the dependencies.
fn build(toolchain: &Toolchain, source: &Path) -> Result<PathBuf> {
    // Under its own name it would replace this version's library, which cargo would still take for fresh.
    let manifest = std::fs::read_to_string(source.join("Cargo.toml"))?;
    std::fs::write(
        source.join("Cargo.toml"),
        manifest.replace("[lib]\n", "[lib]\nname = \"released\"\n"),
    )?;
    let mut cargo = toolchain.cargo_on_workspace("build")?;
    cargo.args(["--lib", "--locked"]).env("CARGO_TARGET_DIR", target_folder()?);
    run(cargo.current_dir(source))?;
    Ok(target_folder()?.join("debug/libreleased.so"))
}
