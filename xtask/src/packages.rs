//! Installing PostgreSQL and the build's system libraries with apt, and other versions from conda-forge.

use crate::toolchain::run;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;
use strata_devserver::{output, user_id};

pub const VERSIONS: std::ops::RangeInclusive<u32> = 15..=18;

/// pgrx generates its bindings with libclang.
const BUILD_PACKAGES: [&str; 3] = ["build-essential", "clang", "libclang-dev"];

fn is_installed(package: &str) -> bool {
    output(Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]))
        .is_ok_and(|status| status == "installed")
}

fn is_available(package: &str) -> bool {
    output(Command::new("apt-get").args(["install", "--simulate", package])).is_ok()
}

fn as_root(arguments: &[&str]) -> Result<()> {
    let prefix: &[&str] = if user_id()? == 0 { &["env"] } else { &["sudo", "env"] };
    run(Command::new(prefix[0])
        .args(&prefix[1..])
        .arg("DEBIAN_FRONTEND=noninteractive")
        .args(arguments))
}

/// One unreachable source fails the update, and the others may still have all that we need.
fn update_lists() {
    if let Err(error) = as_root(&["apt-get", "update", "--quiet"]) {
        eprintln!("warning: {error}");
    }
}

/// Installs only what is missing, so that no package of a running server is upgraded.
pub fn install(packages: &[&str]) -> Result<()> {
    let missing: Vec<&str> =
        packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    println!("Installing with apt: {}", missing.join(" "));
    update_lists();
    as_root(
        &[
            &["apt-get", "install", "--yes", "--quiet", "--no-install-recommends", "--no-upgrade"],
            &missing[..],
        ]
        .concat(),
    )
}

/// Debian's packages of the extensions that the benchmark measures against, where apt has them.
pub fn install_peers(version: u32) -> Result<()> {
    let peers = ["hll", "tdigest"].map(|name| format!("postgresql-{version}-{name}"));
    install(&peers.iter().map(String::as_str).filter(|peer| is_available(peer)).collect::<Vec<_>>())
}

/// pg_partman, PgBouncer and those peers, where apt has them.
pub fn install_for_tests(version: u32) -> Result<()> {
    install_peers(version)?;
    let partman = format!("postgresql-{version}-partman");
    let wanted = [&*partman, "pgbouncer"]
        .into_iter()
        .filter(|package| is_installed(package) || is_available(package));
    install(&wanted.collect::<Vec<_>>())
}

pub fn install_build_packages() -> Result<()> {
    install(&BUILD_PACKAGES)
}

pub fn apt_has_postgres(version: u32) -> bool {
    let package = format!("postgresql-{version}");
    is_installed(&package) || is_available(&package) || {
        update_lists();
        is_available(&package)
    }
}

/// Returns its `pg_config`.
pub fn install_conda_postgres(version: u32, folder: &Path) -> Result<PathBuf> {
    let pg_config = folder.join("bin/pg_config");
    if !pg_config.exists() {
        let mut create = Command::new("micromamba");
        create.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        run(create.arg(folder).arg(format!("postgresql={version}"))).with_context(|| {
            format!("apt has no PostgreSQL {version}, so it needs micromamba, or STRATA_PG_CONFIG")
        })?;
    }
    Ok(pg_config)
}

/// Installs a supported server and its headers, and returns its version and its `pg_config`.
pub fn install_postgres(wanted: Option<u32>) -> Result<(u32, PathBuf)> {
    let find = |test: fn(&str) -> bool| {
        VERSIONS.into_iter().find(|version| test(&format!("postgresql-{version}")))
    };
    let mut version = wanted.or_else(|| find(is_installed)).or_else(|| {
        update_lists();
        find(is_available)
    });
    if version.is_none() {
        println!(
            "This system has no PostgreSQL 15 to 18. Adding the PostgreSQL project's apt repository."
        );
        install(&["postgresql-common", "ca-certificates", "gnupg"])?;
        as_root(&["/usr/share/postgresql-common/pgdg/apt.postgresql.org.sh", "-y"])?;
        version = find(is_available);
    }
    let version =
        version.context("apt has no PostgreSQL 15 to 18; install one and set STRATA_PG_CONFIG")?;
    install(&[&format!("postgresql-{version}"), &format!("postgresql-server-dev-{version}")])?;
    Ok((version, format!("/usr/lib/postgresql/{version}/bin/pg_config").into()))
}
