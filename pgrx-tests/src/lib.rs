//! The harness: servers, databases and sessions that panic with the statement that went wrong.

pub mod upgrade;

use postgres::error::DbError;
use postgres::{Client, NoTls, SimpleQueryMessage};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
pub use strata_devserver::{Server, output};

/// Only a test that hangs waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}_{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

fn pg_config(variable: &str) -> std::ffi::OsString {
    std::env::var_os(variable).expect("run these tests with `cargo xtask test`")
}

/// A place for a server of the PostgreSQL that the variable names, which goes when it is dropped.
pub fn place_for_server(variable: &str) -> Server {
    let folder = std::path::Path::new("/tmp").join(unique("pg_strata"));
    let mut server = Server::at(pg_config(variable).as_ref(), &folder).unwrap();
    server.make_temporary().unwrap();
    server
}

/// A server of the test's own, with the worker on unless `settings` say otherwise.
pub fn start_server(settings: &[&str]) -> Arc<Server> {
    static FRESH: LazyLock<Server> = LazyLock::new(|| {
        let fresh = place_for_server("STRATA_PG_CONFIG");
        fresh.initialize(&[]).unwrap();
        fresh
    });
    let server = place_for_server("STRATA_PG_CONFIG");
    server.create_like(&FRESH, &with_common(settings)).unwrap();
    Arc::new(server)
}

pub fn with_common<'a>(settings: &[&'a str]) -> Vec<&'a str> {
    let common = [
        "max_prepared_transactions = 8",
        "max_locks_per_transaction = 256",
        "statement_timeout = 120s",
        // Compiling the oracles would take longer than running them.
        "jit = off",
        "wal_init_zero = off",
        "strata.refresh_interval = 100ms",
    ];
    [&common[..], settings].concat()
}

/// Statements that run `query` with routing off, as an oracle must, or a rollup would be compared with
/// itself. They discard the session's cached plans, and leave routing on until the transaction ends.
pub fn unrouted(query: &str) -> String {
    format!("SET LOCAL strata.route = off; {query}; SET LOCAL strata.route TO DEFAULT")
}

/// Says so past the harness, which shows nothing that a passing test prints.
pub fn skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("SKIPPED {test}: {reason}\n").as_bytes(),
    )
    .unwrap();
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A session in a new database that has the extension, on a shared server whose worker is off.
pub fn database() -> Session {
    static SHARED: LazyLock<(Arc<Server>, String)> = LazyLock::new(|| {
        let template = database_on(&start_server(&["strata.worker = off", "wal_level = logical"]));
        (template.server, template.database)
    });
    let ((server, template), name) = (&*SHARED, unique("test"));
    Session::open(server, "postgres").run(&format!("CREATE DATABASE {name} TEMPLATE {template}"));
    Session::open(server, &name)
}

pub fn database_on(server: &Arc<Server>) -> Session {
    let mut session = empty_database_on(server, "");
    session.run("CREATE EXTENSION pg_strata");
    session
}

pub fn empty_database_on(server: &Arc<Server>, options: &str) -> Session {
    let name = unique("test");
    Session::open(server, "postgres")
        .run(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
    Session::open(server, &name)
}

/// Asserts that the extension's objects in `db` are those of a new installation.
#[track_caller]
pub fn assert_objects_as_new(db: &mut Session) {
    if let Err(error) = strata_devserver::compare_objects(&mut db.client, &mut database().client) {
        panic!("{error:#}");
    }
}

pub struct Session {
    pub client: Client,
    pub server: Arc<Server>,
    pub database: String,
    notices: Arc<Mutex<Vec<String>>>,
    /// The rollups that `Session::rollup` made, each with the query that it must equal.
    oracles: Vec<(String, String)>,
}

impl Session {
    pub fn open(server: &Arc<Server>, database: &str) -> Self {
        Self::open_as(server, database, strata_devserver::SUPERUSER)
    }

    pub fn log_in_as(&self, role: &str) -> Self {
        Self { oracles: self.oracles.clone(), ..Self::open_as(&self.server, &self.database, role) }
    }

    fn open_as(server: &Arc<Server>, database: &str, role: &str) -> Self {
        let notices = Arc::<Mutex<Vec<String>>>::default();
        let inbox = Arc::clone(&notices);
        let note = move |notice: DbError| {
            inbox.lock().unwrap().push(format!(
                "{} {}",
                notice.message(),
                notice.hint().unwrap_or_default()
            ))
        };
        let client =
            server.config(database).user(role).notice_callback(note).connect(NoTls).unwrap();
        Self {
            client,
            server: Arc::clone(server),
            database: database.to_owned(),
            notices,
            oracles: Vec::new(),
        }
    }

    /// Another connection to the same database, which knows the same rollups.
    pub fn another(&self) -> Self {
        self.copy_in(&self.database)
    }

    /// A connection to a database that is a copy of this one.
    pub fn copy_in(&self, database: &str) -> Self {
        Self { oracles: self.oracles.clone(), ..Self::open(&self.server, database) }
    }

    /// The same for a database on another server.
    pub fn copy_on(&self, server: &Arc<Server>, database: &str) -> Self {
        Self { oracles: self.oracles.clone(), ..Self::open(server, database) }
    }

    /// Each row of the last result as its values joined by `|`, with nothing for NULL.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, Box<DbError>> {
        let failed = |error: postgres::Error| match error.as_db_error() {
            Some(error) => Box::new(error.clone()),
            None => panic!("{sql}\nlost the connection: {error}\n{}", self.server.log()),
        };
        let mut rows = Vec::new();
        for message in self.client.simple_query(sql).map_err(failed)? {
            match message {
                SimpleQueryMessage::RowDescription(_) => rows.clear(),
                SimpleQueryMessage::Row(row) => rows.push(
                    (0..row.len())
                        .map(|at| row.get(at).unwrap_or_default())
                        .collect::<Vec<_>>()
                        .join("|"),
                ),
                _ => {}
            }
        }
        Ok(rows)
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\nfailed: {error}\n{:?}", error.where_()),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// All rows, one to a line.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        self.rows(sql).join("\n")
    }

    /// As `value`, from the tables themselves: for a query that gives a test its expected value.
    #[track_caller]
    pub fn plain_value(&mut self, query: &str) -> String {
        self.value(&unrouted(query))
    }

    #[track_caller]
    pub fn expect(&mut self, sql: &str, expected: &str) {
        assert_eq!(self.value(sql), expected, "{sql}");
    }

    /// Asserts the SQLSTATE, and that the message or the hint has `words` in it.
    #[track_caller]
    pub fn expect_error(&mut self, sql: &str, code: &str, words: &str) {
        let Err(error) = self.try_rows(sql) else {
            panic!("{sql}\nshould have failed with {code}")
        };
        assert!(
            error.code().code() == code && error.to_string().contains(words),
            "{sql}\ngave {}: {error}\n{:?}",
            error.code().code(),
            error.where_()
        );
    }

    #[track_caller]
    pub fn wait_for(&mut self, sql: &str, expected: &str) {
        wait_until(sql, || self.value(sql) == expected);
    }

    /// The notices and warnings since the last call, with their hints.
    pub fn notices(&mut self) -> String {
        std::mem::take(&mut *self.notices.lock().unwrap()).join("\n")
    }

    /// Starts a statement on another thread, and returns once it waits for a lock.
    pub fn start_blocked(mut self, sql: &str) -> JoinHandle<Self> {
        let (mut observer, pid, sql) =
            (self.another(), self.value("SELECT pg_backend_pid()"), sql.to_owned());
        let running = std::thread::spawn(move || {
            self.run(&sql);
            self
        });
        let is_waiting = format!("SELECT count(*) FROM pg_locks WHERE pid = {pid} AND NOT granted");
        wait_until("the statement to block", || {
            assert!(!running.is_finished(), "the statement did not block");
            observer.value(&is_waiting) == "1"
        });
        running
    }

    /// Creates a rollup, which `check` then compares with its query.
    #[track_caller]
    pub fn rollup(&mut self, name: &str, query: &str) {
        self.run(&format!("CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS {query}"));
        self.must_equal(name, query);
    }

    pub fn must_equal(&mut self, name: &str, query: &str) {
        self.forget_oracle(name);
        self.oracles.push((name.to_owned(), query.to_owned()));
    }

    pub fn oracles(&self) -> &[(String, String)] {
        &self.oracles
    }

    pub fn change_oracles(&mut self, change: impl Fn(&str) -> String) {
        self.oracles.iter_mut().for_each(|(_, query)| *query = change(query));
    }

    pub fn forget_oracle(&mut self, name: &str) {
        self.oracles.retain(|(known, _)| known != name);
    }

    /// For each rollup, statements that give the rows in which it and its oracle differ, in one snapshot.
    pub fn comparisons(&self) -> Vec<String> {
        let compare = |(name, query): &(String, String)| {
            unrouted(&format!(
                "WITH actual AS MATERIALIZED (SELECT row::text FROM {name} AS row), expected AS MATERIALIZED (SELECT row::text FROM ({query}) AS row)
                 SELECT '{0}', 'has', * FROM (TABLE actual EXCEPT ALL TABLE expected) AS extra
                 UNION ALL SELECT '{0}', 'lacks', * FROM (TABLE expected EXCEPT ALL TABLE actual) AS missing LIMIT 10",
                name.replace('\'', "''")
            ))
        };
        self.oracles.iter().map(compare).collect()
    }

    #[track_caller]
    pub fn check(&mut self) {
        assert!(!self.oracles.is_empty());
        for comparison in self.comparisons() {
            assert_eq!(self.value(&comparison), "", "a rollup differs from its query");
        }
    }

    #[track_caller]
    pub fn refresh_all(&mut self) {
        for (name, _) in self.oracles.clone() {
            self.run(&format!("REFRESH MATERIALIZED VIEW {name}"));
        }
    }

    /// Makes a change, and checks the rollups while it is pending and once it is stored.
    #[track_caller]
    pub fn change(&mut self, sql: &str) {
        self.run(sql);
        self.check();
        self.refresh_all();
        self.expect("SELECT sum(pending_buckets) FROM strata.rollups", "0");
        self.check();
    }

    #[track_caller]
    pub fn status(&mut self, rollup: &str, columns: &str) -> String {
        self.value(&format!(
            "SELECT {columns} FROM strata.rollups WHERE rollup = '{rollup}'::regclass"
        ))
    }

    /// Creates a role that has no rights, and returns its name.
    pub fn new_role(&mut self) -> String {
        let name = unique("role");
        self.run(&format!("CREATE ROLE {name}"));
        name
    }
}
