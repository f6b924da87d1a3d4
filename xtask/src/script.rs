//! The extension's SQL scripts, and the check that a release's scripts never change.

use anyhow::{Context, Result, ensure};
use std::path::Path;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The files that src/lib.rs names, in its order.
pub fn whole(checkout: &Path) -> Result<String> {
    let read = |path: &str| std::fs::read_to_string(checkout.join(path));
    let source = read("src/lib.rs")?;
    let paths = source
        .split('"')
        .filter_map(|literal| literal.strip_prefix("../"))
        .filter(|path| path.ends_with(".sql"));
    Ok(paths.map(read).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// With the scripts that upgrade earlier releases, and pg_strata_timescale.
pub fn write_into(folder: &Path) -> Result<()> {
    write_from(Path::new("."), VERSION, folder)
}

/// As `write_into`, for the checkout of any version.
pub fn write_from(checkout: &Path, version: &str, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    std::fs::write(
        folder.join("pg_strata.control"),
        std::fs::read_to_string(checkout.join("pg_strata.control"))?
            .replace("@CARGO_VERSION@", version),
    )?;
    for entry in std::fs::read_dir(checkout.join("sql"))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with("pg_strata--") {
            std::fs::copy(entry.path(), folder.join(entry.file_name()))?;
        }
    }
    // The first release has no second extension.
    for entry in std::fs::read_dir(checkout.join("sql/timescale")).into_iter().flatten() {
        let entry = entry?;
        std::fs::copy(entry.path(), folder.join(entry.file_name()))?;
    }
    Ok(std::fs::write(folder.join(format!("pg_strata--{version}.sql")), whole(checkout)?)?)
}

/// Comment lines and spacing do not count.
fn digest(script: &str) -> String {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with("--"));
    let words: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(words.join(" ").as_bytes()))
}

/// A line of sql/versions.txt.
pub struct Release {
    pub version: String,
    pub commit: String,
    /// Of its whole script.
    digest: String,
    /// Of the script that upgrades the release before it.
    upgrade_digest: Option<String>,
}

/// The oldest comes first.
pub fn releases() -> Result<Vec<Release>> {
    parse(&std::fs::read_to_string("sql/versions.txt")?)
}

fn parse(versions: &str) -> Result<Vec<Release>> {
    let release = |line: &str| {
        let mut words = line.split_whitespace().map(String::from);
        Some(Release {
            version: words.next()?,
            commit: words.next()?,
            digest: words.next()?,
            upgrade_digest: words.next(),
        })
    };
    let lines = versions.lines().filter(|line| !line.starts_with('#'));
    lines
        .map(|line| {
            release(line).with_context(|| format!("sql/versions.txt has a bad line: {line}"))
        })
        .collect()
}

pub fn check() -> Result<()> {
    let meta = std::fs::read_to_string("META.json")?;
    ensure!(
        meta.matches(&format!("\"version\": \"{VERSION}\"")).count() >= 2,
        "META.json does not have version {VERSION}"
    );
    let read = |name: &str| std::fs::read_to_string(Path::new("sql").join(name)).ok();
    check_against(&releases()?, VERSION, &whole(Path::new("."))?, read)
}

/// `version` and `script` are those of the checkout, which are free to change until they are released.
fn check_against(
    releases: &[Release],
    version: &str,
    script: &str,
    read: impl Fn(&str) -> Option<String>,
) -> Result<()> {
    let upgrade = |old: &str, new: &str| {
        let name = format!("pg_strata--{old}--{new}.sql");
        read(&name)
            .map(|text| (digest(&text), name.clone()))
            .with_context(|| format!("sql/{name} is missing"))
    };
    for pair in releases.windows(2) {
        let (found, name) = upgrade(&pair[0].version, &pair[1].version)?;
        ensure!(
            pair[1].upgrade_digest.as_ref() == Some(&found),
            "sql/{name} is released and must not change, but its digest is {found}, unlike that in sql/versions.txt"
        );
    }
    match releases.last() {
        Some(last) if last.version == version => ensure!(
            last.digest == digest(script),
            "{version} is released, but its SQL has the digest {}, unlike that in sql/versions.txt. \
             To change it, start a new version: see docs/development.md",
            digest(script)
        ),
        Some(last) => drop(upgrade(&last.version, version)?),
        None => {}
    }
    Ok(())
}

#[test]
fn only_the_unreleased_version_can_change() {
    let (old, new, upgrade) =
        ("CREATE TABLE t ();", "CREATE TABLE t (a int);", "ALTER TABLE t ADD a int;");
    let one = format!("# A heading.\n1 abc {}\n", digest(old));
    let two = format!("{one}2 def {} {}\n", digest(new), digest(upgrade));
    let passes = |versions: &str, version, script, upgrade: Option<&str>| {
        check_against(&parse(versions).unwrap(), version, script, |_| upgrade.map(String::from))
            .is_ok()
    };
    assert!(passes(&one, "1", "-- Why.\nCREATE  TABLE t\n();", None));
    assert!(!passes(&one, "1", new, None));
    assert!(!passes(&one, "2", new, None));
    assert!(passes(&one, "2", "anything", Some("anything")));
    assert!(passes(&two, "2", new, Some(upgrade)));
    assert!(!passes(&two, "2", old, Some(upgrade)));
    assert!(passes(&two, "3", "anything", Some(upgrade)));
    assert!(!passes(&two, "3", "anything", Some("changed")));
}
