//! Deciding whether a statement must stop, and when to measure it again.

use crate::MB;

/// The limits on a statement, in bytes or rows. 0 means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ceilings {
    pub query: u64,
    pub user: u64,
    pub server: u64,
    pub rows: u64,
    /// Limits the bytes that a statement holds beyond `before_refresh`, its use when the refresh began.
    pub refresh: u64,
    pub before_refresh: u64,
    /// A statement is logged if its peak reaches this many bytes.
    pub logged_from: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub bytes: u64,
    pub statements: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub statement: u64,
    pub processes: u64,
    pub user: Share,
    pub server: Share,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Query = 1,
    Refresh,
    User,
    Server,
    Rows,
}

impl Limit {
    pub const ALL: [Self; 5] = [Self::Query, Self::Refresh, Self::User, Self::Server, Self::Rows];

    pub fn setting(self) -> &'static str {
        match self {
            Self::Query => "strata.max_query_memory",
            Self::Refresh => "strata.refresh_memory",
            Self::User => "strata.max_user_memory",
            Self::Server => "strata.max_server_memory",
            Self::Rows => "strata.max_rows_to_read",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breach {
    pub limit: Limit,
    pub ceiling: u64,
    /// The use that counts toward the limit, and how many statements it comes from.
    pub used: Share,
}

/// Shared ceilings spare smaller statements: stopping one frees little, and it may be looking for the cause.
pub const SPARED_BYTES: u64 = MB;

/// About as fast as a process can touch new memory.
const BYTES_PER_MICROSECOND: u64 = 2_000;
const SHORTEST_PAUSE: u64 = 200;
const LONGEST_PAUSE: u64 = 10_000;
const LONGEST_PAUSE_WHILE_WAITING: u64 = 100_000;

impl Ceilings {
    pub fn is_any_set(&self) -> bool {
        *self != Self::default()
    }

    pub fn is_any_shared(&self) -> bool {
        self.user != 0 || self.server != 0
    }

    pub fn logs(&self, peak_bytes: u64) -> bool {
        self.logged_from != 0 && peak_bytes.max(1) >= self.logged_from
    }

    fn on_memory(&self, usage: &Usage) -> impl Iterator<Item = Breach> {
        let alone = |bytes| Share { bytes, statements: 1 };
        let in_refresh = usage.statement.saturating_sub(self.before_refresh);
        [
            (Limit::Query, self.query, alone(usage.statement)),
            (Limit::Refresh, self.refresh, alone(in_refresh)),
            (Limit::User, self.user, usage.user),
            (Limit::Server, self.server, usage.server),
        ]
        .into_iter()
        .filter(|&(_, ceiling, _)| ceiling != 0)
        .map(|(limit, ceiling, used)| Breach { limit, ceiling, used })
    }

    /// Returns the first ceiling exceeded. A role's or the server's ceiling stops only a statement that is growing.
    pub fn judge(&self, usage: &Usage, has_grown: bool) -> Option<Breach> {
        let is_to_blame = has_grown && usage.statement >= SPARED_BYTES;
        let applies = |limit| is_to_blame || matches!(limit, Limit::Query | Limit::Refresh);
        self.on_memory(usage).find(|one| one.used.bytes > one.ceiling && applies(one.limit))
    }

    pub fn judge_rows(&self, rows: u64) -> Option<Breach> {
        let used = Share { bytes: rows, statements: 1 };
        (self.rows != 0 && rows > self.rows).then_some(Breach {
            limit: Limit::Rows,
            ceiling: self.rows,
            used,
        })
    }

    /// Returns the microseconds until the next measurement: too few to overshoot a ceiling by more than a tenth.
    pub fn pause(&self, usage: &Usage) -> u64 {
        self.time_to_overshoot(usage).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Like `pause`, before other processes have been measured. It assumes the worst: that they have filled the shared
    /// ceilings, and that the statement has parallel workers.
    pub fn first_pause(&self, held: u64) -> u64 {
        const PROCESSES: u64 = 4;
        let [user, server] = [self.user, self.server].map(|bytes| Share { bytes, statements: 1 });
        let worst = Usage { statement: held, processes: PROCESSES, user, server };
        self.time_to_overshoot(&worst).clamp(SHORTEST_PAUSE / PROCESSES, LONGEST_PAUSE)
    }

    fn time_to_overshoot(&self, usage: &Usage) -> u64 {
        let room = |Breach { ceiling, used, .. }| {
            (ceiling.saturating_sub(used.bytes) + ceiling / 10) / usage.processes.max(1)
        };
        self.on_memory(usage).map(room).min().unwrap_or(u64::MAX) / BYTES_PER_MICROSECOND
    }

    /// Returns the bytes left under the query and refresh ceilings, or `None` if neither is set.
    pub fn room(&self, held: u64) -> Option<u64> {
        let usage = Usage { statement: held, ..Usage::default() };
        let own =
            self.on_memory(&usage).filter(|one| matches!(one.limit, Limit::Query | Limit::Refresh));
        own.map(|one| one.ceiling.saturating_sub(one.used.bytes).max(one.ceiling / 8)).min()
    }
}

/// Returns a longer pause for a process that is waiting for a lock or a client, since it is not growing.
pub fn pause_while_waiting(last_pause: u64) -> u64 {
    (last_pause + last_pause / 4).min(LONGEST_PAUSE_WHILE_WAITING)
}
