//! `package`: a .deb and a tarball, each of which is then unpacked over a copy of PostgreSQL and tried.

use crate::packages;
use crate::script::VERSION;
use crate::toolchain::{Profile, Toolchain, copy_postgres, fresh_folder, run, work_folder};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::Command;
use strata_devserver::{Server, output, sql_blocks};

const FOLDER: &str = "dist";

/// The packages have the paths of that PostgreSQL, or of apt's.
pub fn build(pg_config: Option<&str>) -> Result<()> {
    packages::install_build_packages()?;
    let pg_config = match pg_config {
        Some(given) => PathBuf::from(given),
        None => packages::install_postgres(None)?.1,
    };
    let (toolchain, root) = (Toolchain::of(pg_config, Profile::Release)?, fresh_folder("package")?);
    let name = format!("postgresql-{}-pg-strata", toolchain.version);
    let inside = |path: PathBuf| root.join(path.strip_prefix("/").unwrap_or(&path));
    let (libraries, manual) =
        (inside(toolchain.ask("--pkglibdir")?), root.join("usr/share/doc").join(&name));
    toolchain.build_into(&libraries, &inside(toolchain.extension_folder()?))?;
    run(Command::new("strip").arg("--strip-debug").arg(libraries.join("pg_strata.so")))?;
    std::fs::create_dir_all(&manual)?;
    run(Command::new("cp").args(["--recursive", "README.md", "docs"]).arg(&manual))?;
    std::fs::copy("LICENSE", manual.join("copyright"))?;
    run(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(&root))?;

    std::fs::create_dir_all(FOLDER)?;
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
    let [tarball, deb] =
        ["tar.gz", "deb"].map(|kind| format!("{FOLDER}/{name}_{VERSION}_{architecture}.{kind}"));
    // With no entries for folders, unpacking it changes the owner and mode of none.
    let files = output(Command::new("find").arg(&root).args(["-type", "f", "-printf", "%P\\n"]))?;
    run(Command::new("tar")
        .args(["--create", "--gzip", "--owner=0", "--group=0", "--file", &tarball, "--directory"])
        .arg(&root)
        .args(files.lines()))?;
    std::fs::create_dir(root.join("DEBIAN"))?;
    std::fs::write(root.join("DEBIAN/control"), control(&name, &architecture, toolchain.version)?)?;
    run(Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(&root).arg(&deb))?;

    try_out(
        &toolchain.pg_config,
        Command::new("tar").args(["--extract", "--file", &tarball, "--directory"]),
    )?;
    try_out(&toolchain.pg_config, Command::new("dpkg-deb").args(["--extract", &deb]))?;
    println!("The README's examples run from each of:\n{deb}\n{tarball}");
    Ok(())
}

fn control(name: &str, architecture: &str, version: u32) -> Result<String> {
    let libc = output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?.replace("glibc ", "");
    Ok(format!(
        "Package: {name}\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: The pg_strata project\n\
         Depends: postgresql-{version}, libc6 (>= {libc}), libgcc-s1\nSection: database\nPriority: optional\n\
         Description: continuous and hierarchical aggregates that always equal their query\n"
    ))
}

/// `unpack` takes the folder as its last argument.
fn try_out(pg_config: &Path, unpack: &mut Command) -> Result<()> {
    let root = fresh_folder("package-trial")?;
    let copy = copy_postgres(pg_config, &root)?;
    run(Command::new("find").arg(&root).args(["-name", "pg_strata*", "-delete"]))?;
    run(unpack.arg(&root))?;
    let mut server = Server::at(&copy, &work_folder()?.join("package-server"))?;
    server.make_temporary()?;
    server.create(&[])?;
    server.run_script("postgres", &sql_blocks(&std::fs::read_to_string("README.md")?).concat())
}
