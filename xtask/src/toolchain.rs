//! A private copy of PostgreSQL, and building the extension for it.

use crate::{packages, script};
use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use strata_devserver::{output, user_id};

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("could not run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// It is outside the checkout because a server's account must be able to read it, and because the
/// path of a socket must be short.
pub fn work_folder() -> Result<PathBuf> {
    let user = user_id()?;
    let chosen = std::env::var_os("STRATA_WORK_FOLDER").map(PathBuf::from);
    let folder = chosen.unwrap_or_else(|| format!("/var/tmp/pg_strata-{user}").into());
    std::fs::create_dir_all(&folder)?;
    ensure!(
        folder.symlink_metadata()?.uid() == user,
        "{} belongs to somebody else",
        folder.display()
    );
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o755))?;
    Ok(folder)
}

/// An empty folder in the work folder.
pub fn fresh_folder(name: &str) -> Result<PathBuf> {
    let folder = work_folder()?.join(name);
    run(Command::new("rm").arg("-rf").arg(&folder))?;
    std::fs::create_dir(&folder)?;
    Ok(folder)
}

pub fn target_folder() -> Result<PathBuf> {
    let this_program = std::env::current_exe()?;
    Ok(this_program.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned())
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
}

impl Toolchain {
    pub fn prepare(profile: Profile) -> Result<Self> {
        Self::prepare_with(profile, None, |_| Ok(()))
    }

    /// With no `wanted` version, it is that of `STRATA_PG_CONFIG` or else apt's. `install_more` gets
    /// the version before apt's PostgreSQL is copied.
    pub fn prepare_with(
        profile: Profile,
        wanted: Option<u32>,
        install_more: fn(u32) -> Result<()>,
    ) -> Result<Self> {
        println!(
            "This needs PostgreSQL, its headers and libclang, and installs those that are missing.\n\
             Its servers are private copies under {}; no existing cluster is touched.",
            work_folder()?.display()
        );
        packages::install_build_packages()?;
        let folder = |version: u32| {
            anyhow::Ok(work_folder()?.join(format!("{version}-{profile:?}").to_lowercase()))
        };
        let pg_config = match (wanted, std::env::var_os("STRATA_PG_CONFIG")) {
            (None, Some(chosen)) => chosen.into(),
            (Some(version), _) if !packages::apt_has_postgres(version) => {
                packages::install_conda_postgres(version, &folder(version)?)?
            }
            _ => {
                let (version, system) = packages::install_postgres(wanted)?;
                install_more(version)?;
                copy_postgres(&system, &folder(version)?)?
            }
        };
        Self::of(pg_config, profile)
    }

    pub fn of(pg_config: PathBuf, profile: Profile) -> Result<Self> {
        let release = output(Command::new(&pg_config).arg("--version"))?;
        let version = release.split([' ', '.']).nth(1).and_then(|major| major.parse().ok());
        let version = version
            .filter(|major| packages::VERSIONS.contains(major))
            .with_context(|| format!("{release} is not supported"))?;
        Ok(Self { pg_config, version, profile })
    }

    /// The same for a copy of its PostgreSQL, in `folder`.
    pub fn copied_to(&self, folder: &Path) -> Result<Self> {
        // conda-forge's programs have their folders written into them.
        let pg_config = match self.ask("--bindir")?.with_file_name("conda-meta").exists() {
            true => packages::install_conda_postgres(self.version, folder)?,
            false => copy_postgres(&self.pg_config, folder)?,
        };
        Ok(Self { pg_config, ..*self })
    }

    pub fn ask(&self, flag: &str) -> Result<PathBuf> {
        Ok(output(Command::new(&self.pg_config).arg(flag))?.into())
    }

    pub fn extension_folder(&self) -> Result<PathBuf> {
        Ok(self.ask("--sharedir")?.join("extension"))
    }

    pub fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut command = self.command("cargo")?;
        command.arg(subcommand);
        Ok(command)
    }

    /// With the environment that builds for this PostgreSQL.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        // conda-forge's headers include this, which glibc no longer has.
        let headers = work_folder()?.join("include");
        if !headers.join("xlocale.h").exists() {
            std::fs::create_dir_all(&headers)?;
            std::fs::write(headers.join("xlocale.h"), "#include <locale.h>\n")?;
        }
        let (mut command, include) = (Command::new(program), format!("-I{}", headers.display()));
        command.env("CFLAGS", &include).env("BINDGEN_EXTRA_CLANG_ARGS", &include);
        command
            .env("PGRX_PG_CONFIG_PATH", &self.pg_config)
            .env("STRATA_PG_CONFIG", &self.pg_config);
        Ok(command)
    }

    /// With the same packages and features, each subcommand reuses what the others have built.
    pub fn cargo_on_workspace(&self, subcommand: &str) -> Result<Command> {
        let mut command = self.cargo(subcommand)?;
        command.args(["--workspace", "--no-default-features", "--features"]);
        command.arg(format!("pg_strata/pg{}", self.version));
        Ok(command)
    }

    pub fn install_extension(&self) -> Result<()> {
        self.build_into(&self.ask("--pkglibdir")?, &self.extension_folder()?)
    }

    pub fn remove_extension(&self) -> Result<()> {
        let folders = [self.ask("--pkglibdir")?, self.extension_folder()?];
        run(Command::new("find").args(folders).args([
            "-maxdepth",
            "1",
            "-name",
            "pg_strata*",
            "-delete",
        ]))
    }

    /// The files that `cargo pgrx install` makes, without that tool, and from the build that the tests share.
    pub fn build_into(&self, libraries: &Path, extensions: &Path) -> Result<()> {
        let is_release = self.profile == Profile::Release;
        if is_release {
            run(self
                .cargo("build")?
                .args(["--lib", "--release", "--no-default-features", "--features"])
                .arg(format!("pg{}", self.version)))?;
        } else {
            run(self.cargo_on_workspace("build")?.args(["--lib", "--tests"]))?;
        }
        let built = target_folder()?
            .join(if is_release { "release" } else { "debug" })
            .join("libpg_strata.so");
        std::fs::create_dir_all(libraries)?;
        // A running server has the old file mapped, so it must not be written over.
        output(Command::new("install").arg(built).arg(libraries.join("pg_strata.so")))?;
        script::write_into(extensions)
    }
}

/// Debian's PostgreSQL finds its folders relative to its programs, so a copy of them all works by itself.
pub fn copy_postgres(pg_config: &Path, folder: &Path) -> Result<PathBuf> {
    let ask = |flag: &str| output(Command::new(pg_config).arg(flag));
    let copy_of = |path: &str| folder.join(path.trim_start_matches('/'));
    for flag in ["--bindir", "--pkglibdir", "--sharedir", "--includedir-server"] {
        let original = ask(flag)?;
        std::fs::create_dir_all(copy_of(&original))?;
        let mut copy = Command::new("cp");
        copy.args(["--archive", "--update", "--remove-destination", "--no-target-directory"]);
        output(copy.arg(&original).arg(copy_of(&original)))?;
    }
    let copy = copy_of(&ask("--bindir")?).join("pg_config");
    let libraries = output(Command::new(&copy).arg("--pkglibdir"))?;
    // Otherwise, what is meant for the copy would be done to the original.
    ensure!(
        Path::new(&libraries).starts_with(folder.canonicalize()?),
        "a copy of the PostgreSQL of {} does not use its own folders",
        pg_config.display()
    );
    Ok(copy)
}
