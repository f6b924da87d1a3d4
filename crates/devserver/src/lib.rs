//! Private PostgreSQL servers, reachable only through a Unix socket in their own folder.

mod objects;

use anyhow::{Context, Result, ensure};
pub use objects::compare_objects;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

/// The superuser of every private server.
pub const SUPERUSER: &str = "postgres";
const PORT: u16 = 5432;

/// Runs a command and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("could not run {command:?}"))?;
    let [printed, complaint] =
        [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(done.status.success(), "{command:?} failed:\n{printed}{complaint}");
    Ok(printed.trim_end().to_owned())
}

/// The SQL examples of a Markdown page.
pub fn sql_blocks(page: &str) -> Vec<&str> {
    page.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect()
}

pub fn user_id() -> Result<u32> {
    Ok(output(Command::new("id").arg("-u"))?.parse()?)
}

/// The account that servers run under when we are root, which PostgreSQL refuses to be.
pub struct Account {
    pub name: &'static str,
    user: u32,
    group: u32,
}

impl Account {
    pub fn for_servers() -> Result<Option<Self>> {
        let find = |name| {
            let id = |flag| output(Command::new("id").args([flag, name])).ok()?.parse().ok();
            Some(Self { name, user: id("-u")?, group: id("-g")? })
        };
        match user_id()? {
            0 => ["postgres", "nobody"]
                .into_iter()
                .find_map(find)
                .context("no account to run a server as")
                .map(Some),
            _ => Ok(None),
        }
    }
}

/// Makes an empty folder that only a server's account can enter.
pub fn fresh_private_folder(path: &Path) -> Result<()> {
    if path.exists() {
        std::fs::remove_dir_all(path)?;
    }
    std::fs::DirBuilder::new().mode(0o700).create(path)?;
    if let Some(account) = Account::for_servers()? {
        chown(path, Some(account.user), Some(account.group))?;
    }
    Ok(())
}

pub struct Server {
    programs: PathBuf,
    folder: PathBuf,
    /// Removes the server when its input closes, which it does however this process ends.
    janitor: Option<Child>,
    /// The value that owns the folder, if that is another, so that its janitor waits for this one.
    _owner: Option<Arc<Self>>,
}

impl Server {
    /// The server in `folder`, whether or not there is one yet.
    pub fn at(pg_config: &Path, folder: &Path) -> Result<Self> {
        let programs = output(Command::new(pg_config).arg("--bindir"))?.into();
        Ok(Self { programs, folder: folder.to_owned(), janitor: None, _owner: None })
    }

    /// The same cluster under another installation of the same PostgreSQL, which has its own extensions.
    pub fn under(self: &Arc<Self>, pg_config: &Path) -> Result<Self> {
        let mut server = Self::at(pg_config, &self.folder)?;
        server._owner = Some(Arc::clone(self));
        Ok(server)
    }

    /// Replaces what is in the folder with a new cluster, and starts it.
    pub fn create(&self, settings: &[&str]) -> Result<()> {
        self.initialize(settings)?;
        self.start()
    }

    /// As `create`, but it follows another server.
    pub fn create_standby_of(&self, primary: &Self) -> Result<()> {
        fresh_private_folder(&self.folder)?;
        let mut copy = self.as_server("pg_basebackup")?;
        copy.args([
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--username",
            SUPERUSER,
            "--host",
        ]);
        output(copy.arg(&primary.folder).arg("--pgdata").arg(self.data()))?;
        let configuration = self.data().join("postgresql.conf");
        let settings = std::fs::read_to_string(&configuration)?;
        std::fs::write(
            configuration,
            settings.replace(&*primary.folder.to_string_lossy(), &self.folder.to_string_lossy()),
        )?;
        self.start()
    }

    pub fn has_extension(pg_config: &Path, name: &str) -> Result<bool> {
        let shared = output(Command::new(pg_config).arg("--sharedir"))?;
        Ok(Path::new(&shared).join(format!("extension/{name}.control")).exists())
    }

    /// As `create`, as a node of a Citus cluster with Citus in the database `postgres`.
    pub fn create_node(&self, settings: &[&str]) -> Result<()> {
        let own_name = format!("citus.local_hostname = '{}'", self.folder.display());
        let own = [
            "shared_preload_libraries = 'citus, pg_strata'",
            "citus.node_conninfo = 'sslmode=prefer'",
            &own_name,
            "wal_level = logical",
            "max_prepared_transactions = 100",
            "max_worker_processes = 32",
        ];
        self.create(&[settings, &own].concat())?;
        Ok(self.connect("postgres")?.batch_execute("CREATE EXTENSION citus")?)
    }

    /// Its host and port, as the arguments of Citus's functions.
    pub fn address(&self) -> String {
        format!("'{}', {PORT}", self.folder.display())
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub fn programs(&self) -> &Path {
        &self.programs
    }

    /// As `create`, without starting it.
    pub fn initialize(&self, settings: &[&str]) -> Result<()> {
        self.stop("immediate")?;
        fresh_private_folder(&self.folder)?;
        output(self.as_server("initdb")?.args([
            "--no-sync",
            "--data-checksums",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--username",
            SUPERUSER,
        ]))?;
        self.configure(settings)
    }

    /// As `create`, but quicker: a copy of one that has only been initialized.
    pub fn create_like(&self, fresh: &Self, settings: &[&str]) -> Result<()> {
        fresh_private_folder(&self.folder)?;
        output(Command::new("cp").arg("--archive").arg(fresh.data()).arg(self.data()))?;
        self.configure(settings)?;
        self.start()
    }

    fn configure(&self, settings: &[&str]) -> Result<()> {
        let sockets = format!("unix_socket_directories = '{}'", self.folder.display());
        let own = [
            &sockets,
            "listen_addresses = ''",
            "timezone = 'UTC'",
            "fsync = off",
            "shared_preload_libraries = 'pg_strata'",
        ];
        Ok(std::fs::write(
            self.data().join("postgresql.conf"),
            [&own[..], settings, &[""]].concat().join("\n"),
        )?)
    }

    /// Has the server and its folder removed when this value is dropped or the process ends.
    pub fn make_temporary(&mut self) -> Result<()> {
        const SCRIPT: &str =
            r#"trap '' INT; read -r line; "$0" stop --silent --mode immediate; rm -rf "$1""#;
        let mut janitor = self.with_account(Command::new("sh"))?;
        janitor.args(["-c", SCRIPT]).arg(self.programs.join("pg_ctl")).arg(&self.folder);
        self.janitor = Some(
            janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?,
        );
        Ok(())
    }

    fn with_account(&self, mut command: Command) -> Result<Command> {
        if let Some(account) = Account::for_servers()? {
            command.uid(account.user).gid(account.group);
        }
        // The caller's PGPORT and the like are about some other server.
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("PGDATA", self.data())
            .current_dir("/");
        Ok(command)
    }

    /// One of PostgreSQL's programs, or any other by its full path, as the server's account.
    pub fn as_server(&self, program: &str) -> Result<Command> {
        self.with_account(Command::new(self.programs.join(program)))
    }

    pub fn is_running(&self) -> bool {
        self.as_server("pg_ctl").is_ok_and(|mut status| output(status.arg("status")).is_ok())
    }

    pub fn start(&self) -> Result<()> {
        let started = output(
            self.as_server("pg_ctl")?
                .args(["start", "--wait", "--log"])
                .arg(self.folder.join("log")),
        );
        started.map(drop).with_context(|| self.log())
    }

    /// `mode` is `fast`, or `immediate` for what amounts to a crash.
    pub fn stop(&self, mode: &str) -> Result<()> {
        if self.is_running() {
            output(self.as_server("pg_ctl")?.args(["stop", "--wait", "--mode", mode]))?;
        }
        Ok(())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join("log")).unwrap_or_default())
            .into_owned()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn config(&self, database: &str) -> postgres::Config {
        let mut config = postgres::Config::new();
        config.host_path(&self.folder).port(PORT).user(SUPERUSER).dbname(database);
        config
    }

    pub fn connect(&self, database: &str) -> Result<postgres::Client> {
        Ok(self.config(database).connect(postgres::NoTls)?)
    }

    /// With psql, up to the first error.
    pub fn run_script(&self, database: &str, script: &str) -> Result<()> {
        let file = self.folder.join(format!("{database}.sql"));
        std::fs::write(&file, script)?;
        output(
            self.client("psql", database)
                .args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file"])
                .arg(file),
        )
        .map(drop)
    }

    /// `psql`, `pg_dump` or another client, pointed at a database of this server.
    pub fn client(&self, program: &str, database: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(name);
        }
        command.env("PGHOST", &self.folder).env("PGUSER", SUPERUSER).env("PGDATABASE", database);
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(janitor) = &mut self.janitor {
            // Waiting closes its input first. If it fails, a folder is left behind.
            janitor.wait().ok();
        }
    }
}
