//! The extension's SQL scripts, and the check that a release's script never changes.

use anyhow::{Context, Result, ensure};
use std::path::Path;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The files that src/lib.rs names, in its order.
fn current() -> Result<String> {
    let source = std::fs::read_to_string("src/lib.rs")?;
    let paths = source
        .split('"')
        .filter_map(|literal| literal.strip_prefix("../"))
        .filter(|path| path.ends_with(".sql"));
    Ok(paths.map(std::fs::read_to_string).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// With the scripts of earlier releases, and those that upgrade them.
pub fn write_into(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    std::fs::write(
        folder.join("pg_strata.control"),
        std::fs::read_to_string("pg_strata.control")?.replace("@CARGO_VERSION@", VERSION),
    )?;
    for entry in std::fs::read_dir("sql")? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with("pg_strata--") {
            std::fs::copy(entry.path(), folder.join(entry.file_name()))?;
        }
    }
    Ok(std::fs::write(folder.join(format!("pg_strata--{VERSION}.sql")), current()?)?)
}

/// Comment lines and spacing do not count.
fn digest(script: &str) -> String {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with("--"));
    let words: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(words.join(" ").as_bytes()))
}

pub fn check() -> Result<()> {
    let meta = std::fs::read_to_string("META.json")?;
    ensure!(
        meta.matches(&format!("\"version\": \"{VERSION}\"")).count() >= 2,
        "META.json does not have version {VERSION}"
    );
    let read = |name: &str| std::fs::read_to_string(Path::new("sql").join(name)).ok();
    check_against(
        &read("versions.txt").context("sql/versions.txt is missing")?,
        VERSION,
        &current()?,
        read,
    )
}

/// `versions` has a line for each version, with the digest of its script.
fn check_against(
    versions: &str,
    version: &str,
    script: &str,
    read: impl Fn(&str) -> Option<String>,
) -> Result<()> {
    let known: Vec<(&str, &str)> =
        versions.lines().filter_map(|line| line.split_once(' ')).collect();
    ensure!(
        known.last() == Some(&(version, &digest(script))),
        "the SQL is not what sql/versions.txt records. It changes only with a new version and an upgrade script: see \
         docs/development.md. The last line would be: {version} {}",
        digest(script)
    );
    for pair in known.windows(2) {
        let ((old, old_digest), (new, _)) = (pair[0], pair[1]);
        let (whole, upgrade) =
            (format!("pg_strata--{old}.sql"), format!("pg_strata--{old}--{new}.sql"));
        ensure!(
            read(&whole).is_some_and(|script| digest(&script) == old_digest),
            "sql/{whole} is missing, or has changed"
        );
        ensure!(read(&upgrade).is_some(), "sql/{upgrade} is missing");
    }
    Ok(())
}

#[test]
fn the_script_changes_only_with_a_version_and_an_upgrade() {
    let (old, new) = ("CREATE TABLE t ();", "CREATE TABLE t (a int);");
    let (one, two) =
        (format!("1 {}\n", digest(old)), format!("1 {}\n2 {}\n", digest(old), digest(new)));
    assert!(check_against(&one, "1", "-- Why.\nCREATE  TABLE t\n();", |_| None).is_ok());
    assert!(check_against(&one, "1", new, |_| None).is_err());
    assert!(check_against(&one, "2", new, |_| None).is_err());
    assert!(
        check_against(&two, "2", new, |name| (name == "pg_strata--1.sql").then(|| old.into()))
            .is_err()
    );
    assert!(check_against(&two, "2", new, |_| Some(new.into())).is_err());
    assert!(check_against(&two, "2", new, |_| Some(old.into())).is_ok());
}
