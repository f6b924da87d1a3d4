//! A private copy of PostgreSQL, and the pinned cargo-pgrx to install the extension into it.

use crate::packages;
use anyhow::{Context, Result, ensure};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use strata_devserver::{output, user_id};

const PGRX_VERSION: &str = "0.18.1";

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("could not run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// It is outside the checkout because a server's account must be able to read it, and because the
/// path of a socket must be short.
pub fn work_folder() -> Result<PathBuf> {
    let user = user_id()?;
    let folder = PathBuf::from(format!("/var/tmp/pg_strata-{user}"));
    std::fs::create_dir_all(&folder)?;
    ensure!(
        folder.symlink_metadata()?.uid() == user,
        "{} belongs to somebody else",
        folder.display()
    );
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o755))?;
    Ok(folder)
}

/// Each has its own copy of PostgreSQL, so that tests do not replace the library under the demo.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    Debug,
    Release,
}

pub struct Toolchain {
    pub pg_config: PathBuf,
    pub version: u32,
    profile: Profile,
    folder: PathBuf,
    cargo_pgrx: PathBuf,
}

impl Toolchain {
    pub fn prepare(profile: Profile) -> Result<Self> {
        Self::prepare_with(profile, |_| Ok(()))
    }

    /// `install_more` gets the major version, before PostgreSQL is copied.
    pub fn prepare_with(profile: Profile, install_more: fn(u32) -> Result<()>) -> Result<Self> {
        println!(
            "This needs PostgreSQL, its headers, libclang and cargo-pgrx {PGRX_VERSION}, and installs those that are missing.\n\
             Its servers are private copies under {}; no existing cluster is touched.",
            work_folder()?.display()
        );
        packages::install_build_packages()?;
        let chosen = std::env::var_os("STRATA_PG_CONFIG").map(PathBuf::from);
        let system = chosen.clone().map_or_else(packages::install_postgres, Ok)?;
        let release = output(Command::new(&system).arg("--version"))?;
        let version = release.split([' ', '.']).nth(1).and_then(|major| major.parse().ok());
        let version = version
            .filter(|major| packages::VERSIONS.contains(major))
            .with_context(|| format!("{release} is not supported"))?;

        install_more(version)?;
        let folder = work_folder()?.join(format!("{version}-{profile:?}").to_lowercase());
        let toolchain = Self {
            pg_config: chosen.map_or_else(|| copy_postgres(&system, &folder), Ok)?,
            version,
            profile,
            folder,
            cargo_pgrx: install_cargo_pgrx()?,
        };
        // conda-forge's headers include this, which glibc no longer has.
        std::fs::create_dir_all(toolchain.folder.join("include"))?;
        if !toolchain.folder.join("include/xlocale.h").exists() {
            std::fs::write(toolchain.folder.join("include/xlocale.h"), "#include <locale.h>\n")?;
        }
        // Writing the configuration again would make pgrx generate its bindings again.
        let configuration =
            std::fs::read_to_string(toolchain.folder.join("pgrx/config.toml")).unwrap_or_default();
        if !configuration.contains(&*toolchain.pg_config.to_string_lossy()) {
            std::fs::create_dir_all(toolchain.folder.join("pgrx"))?;
            output(toolchain.pgrx("init").arg(format!("--pg{version}")).arg(&toolchain.pg_config))?;
        }
        Ok(toolchain)
    }

    fn with_environment(&self, mut command: Command) -> Command {
        command
            .env("PGRX_HOME", self.folder.join("pgrx"))
            .env("PGRX_PG_CONFIG_PATH", &self.pg_config);
        let include = format!("-I{}", self.folder.join("include").display());
        command.env("CFLAGS", &include).env("BINDGEN_EXTRA_CLANG_ARGS", &include);
        command.env("STRATA_PG_CONFIG", &self.pg_config);
        // Its linker flag would have every dependency built a second time, and x86 does not need it.
        if self.profile == Profile::Debug && cfg!(target_arch = "x86_64") {
            command.env("CARGO_PGRX_DISABLE_GC_SECTIONS_WORKAROUND", "1");
        }
        command
    }

    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = self.with_environment(Command::new("cargo"));
        command.arg(subcommand);
        command
    }

    pub fn pgrx(&self, subcommand: &str) -> Command {
        let mut command = self.with_environment(Command::new(&self.cargo_pgrx));
        command.args(["pgrx", subcommand]);
        command
    }

    pub fn install_extension(&self) -> Result<()> {
        let mut install = self.pgrx("install");
        install
            .args([
                "--no-default-features",
                "--features",
                &format!("pg{}", self.version),
                "--pg-config",
            ])
            .arg(&self.pg_config);
        run(install.args((self.profile == Profile::Release).then_some("--release")))
    }
}

/// Debian's PostgreSQL finds its folders relative to its programs, so a copy of them all works by itself.
fn copy_postgres(pg_config: &Path, folder: &Path) -> Result<PathBuf> {
    let ask = |flag: &str| output(Command::new(pg_config).arg(flag));
    let copy_of = |path: &str| folder.join(path.trim_start_matches('/'));
    for flag in ["--bindir", "--pkglibdir", "--sharedir", "--includedir-server"] {
        let original = ask(flag)?;
        std::fs::create_dir_all(copy_of(&original))?;
        let mut copy = Command::new("cp");
        copy.args(["--archive", "--update", "--remove-destination", "--no-target-directory"]);
        output(copy.arg(&original).arg(copy_of(&original)))?;
    }
    Ok(copy_of(&ask("--bindir")?).join("pg_config"))
}

/// Another version that the user has is left alone.
fn install_cargo_pgrx() -> Result<PathBuf> {
    let version_of =
        |program: &Path| output(Command::new(program).args(["pgrx", "--version"])).ok();
    let is_pinned =
        |program: &Path| version_of(program).is_some_and(|version| version.ends_with(PGRX_VERSION));
    let (shared, private_root) = (PathBuf::from("cargo-pgrx"), work_folder()?.join("tools"));
    let is_private = version_of(&shared).is_some() && !is_pinned(&shared);
    let program = if is_private { private_root.join("bin/cargo-pgrx") } else { shared };
    if !is_pinned(&program) {
        println!("Installing with cargo: cargo-pgrx {PGRX_VERSION}");
        let mut install = Command::new("cargo");
        // A debug build is ready in a third of the time, and runs fast enough.
        install.args(["install", "cargo-pgrx", "--version", PGRX_VERSION, "--locked", "--debug"]);
        install.env("CARGO_PROFILE_DEV_DEBUG", "false");
        run(install.args(
            is_private
                .then_some(["--root".as_ref(), private_root.as_os_str()])
                .into_iter()
                .flatten(),
        ))?;
    }
    Ok(program)
}
