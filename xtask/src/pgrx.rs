//! What goes through cargo-pgrx: the `#[pg_test]` tests, and a trial of the README's way to install.

use crate::toolchain::{Profile, Toolchain, fresh_folder, run, work_folder};
use crate::{packages, script};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::process::Command;
use strata_devserver::{
    Account, Server, compare_objects, fresh_private_folder, output, sql_blocks,
};

const VERSION: &str = "0.18.1";

/// Installs it if it is missing. Where the user has another version, ours goes into the work folder.
fn program() -> Result<PathBuf> {
    let version_of =
        |program: &PathBuf| output(Command::new(program).args(["pgrx", "--version"])).ok();
    let is_right = |program: &PathBuf| {
        version_of(program).is_some_and(|name| name.ends_with(&format!(" {VERSION}")))
    };
    let root = work_folder()?.join("cargo-pgrx");
    let (usual, private) = (PathBuf::from("cargo-pgrx"), root.join("bin/cargo-pgrx"));
    if let Some(found) = [&usual, &private].into_iter().find(|program| is_right(program)) {
        return Ok(found.clone());
    }
    // It only starts other programs, so optimizing it would cost minutes and save nothing.
    let mut install = Command::new("cargo");
    install.args(["install", "cargo-pgrx", "--locked", "--debug", "--version", VERSION]);
    install.env("CARGO_PROFILE_DEV_DEBUG", "false");
    if version_of(&usual).is_none() {
        run(&mut install)?;
        // Cargo's folder of programs need not be on the PATH.
        if is_right(&usual) {
            return Ok(usual);
        }
    }
    run(install.arg("--root").arg(root))?;
    Ok(private)
}

/// With a home of its own, so that the user's ~/.pgrx is neither read nor changed.
fn with_own_home(mut command: Command) -> Result<Command> {
    let home = work_folder()?.join("pgrx-home");
    std::fs::create_dir_all(&home)?;
    command.env("PGRX_HOME", home).arg("pgrx");
    if cfg!(target_arch = "x86_64") {
        // Its linker flag would have every dependency built again, and only other linkers need it.
        command.env("CARGO_PGRX_DISABLE_GC_SECTIONS_WORKAROUND", "1");
    }
    Ok(command)
}

/// It leaves a build with the tests' functions in the toolchain's PostgreSQL.
pub fn test(toolchain: &Toolchain) -> Result<()> {
    let mut test = with_own_home(toolchain.command(program()?)?)?;
    let data = work_folder()?.join("pgrx-data");
    fresh_private_folder(&data)?;
    test.args(["test", &format!("pg{}", toolchain.version), "--pgdata"]).arg(data);
    if let Some(account) = Account::for_servers()? {
        packages::install(&["sudo"])?;
        test.args(["--runas", account.name]);
    } else {
        // pgrx logs in under this name, which not every shell sets.
        test.env("USER", output(Command::new("id").arg("-un"))?);
    }

    run(&mut test)
}

/// Runs the README's `cargo pgrx init` and `install` on a copy of PostgreSQL, and tries the result.
pub fn try_install() -> Result<()> {
    const IN_README: &str = "/usr/lib/postgresql/15/bin/pg_config";
    let original = Toolchain::prepare(Profile::Debug)?;
    let copy = original.copied_to(&fresh_folder("pgrx-install")?)?;
    copy.remove_extension()?;
    let readme = std::fs::read_to_string("README.md")?;
    for subcommand in ["init", "install"] {
        let line = (readme.lines().filter_map(|line| line.strip_prefix("cargo pgrx ")))
            .find(|line| line.starts_with(subcommand) && line.contains(IN_README))
            .with_context(|| {
                format!("the README has no `cargo pgrx {subcommand}` for {IN_README}")
            })?;
        // Without `--release` it reuses the dependencies that the tests have built.
        let words = line
            .split_whitespace()
            .take_while(|&word| word != "#")
            .filter(|&word| word != "--release")
            .map(|word| match word {
                IN_README => copy.pg_config.clone().into_os_string(),
                _ => word.replace("pg15", &format!("pg{}", copy.version)).into(),
            });
        let mut command = with_own_home(copy.command(program()?)?)?;
        // As for a reader of the README, `init` is what tells the build of PostgreSQL.
        run(command.env_remove("PGRX_PG_CONFIG_PATH").args(words))?;
    }

    let mut server = Server::at(&copy.pg_config, &work_folder()?.join("pgrx-server"))?;
    server.make_temporary()?;
    server.create(&[])?;
    server.run_script("postgres", &sql_blocks(&readme).concat())?;
    for release in script::releases()?.iter().filter(|release| release.version != script::VERSION) {
        let paths = "SELECT FROM pg_extension_update_paths('pg_strata') WHERE (source, target) = ($1, $2) AND path IS NOT NULL";
        let found =
            server.connect("postgres")?.query(paths, &[&release.version, &script::VERSION])?;
        ensure!(found.len() == 1, "no scripts were installed that update {}", release.version);
    }
    let mut by_pgrx = database_with_extension(&server, "by_pgrx")?;
    script::write_into(&copy.extension_folder()?)?;
    compare_objects(&mut by_pgrx, &mut database_with_extension(&server, "by_xtask")?)
        .context("cargo-pgrx orders the SQL files by `requires` in src/lib.rs, and its script differs from xtask's")?;
    println!(
        "What `cargo pgrx install` installs runs the README, and has the objects of xtask's script."
    );
    Ok(())
}

/// The script takes back default privileges, which shows if that part of it runs too early.
fn database_with_extension(server: &Server, name: &str) -> Result<postgres::Client> {
    server.connect("postgres")?.batch_execute(&format!("CREATE DATABASE {name}"))?;
    let mut client = server.connect(name)?;
    client.batch_execute(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO pg_monitor; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO pg_monitor;
         CREATE EXTENSION pg_strata",
    )?;
    Ok(client)
}
