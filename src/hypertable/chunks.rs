//! Making a hypertable's chunks.

use super::Hypertable;
use crate::capture;
use crate::catalog::rollups;
use crate::code::clock;
use crate::error::{self, Error};
use crate::own_ddl::{ddl_by, make_private};
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, snapshot, table, text};
use crate::rollup::Rollup;
use strata_core::sql::{Ident, Literal};
use strata_time::calendar::{DAY, MINUTE, SECOND};
use strata_time::{RangeSet, Span, Tick};

/// How many chunks are kept ready after the present one.
const AHEAD: Tick = 2;
/// The most chunks that one call makes. Each takes several locks.
const MOST_NEW: Tick = 1_000;
/// With no index on the time, a default chunk of more pages would hold writers up while it is searched.
const MOST_SEARCHED_PAGES: u32 = 8_192;
/// Chunks of dates and timestamps count from 1970, as TimescaleDB's do.
const EPOCH: Tick = -10_957 * DAY;

/// Returns a free name for a chunk, beside its table.
pub(super) fn free_name(table: Oid, suffixes: impl Iterator<Item = String>) -> String {
    let name = relation::name(table);
    let mut names =
        suffixes.map(|suffix| format!("{}_chunk_{suffix}", &name[..name.floor_char_boundary(40)]));
    names
        .find(|name| relation::find(relation::schema(table), name).is_none())
        .expect("the suffixes have no end")
}

pub(super) fn default_name(table: Oid) -> String {
    free_name(
        table,
        ["default".into()].into_iter().chain((2..).map(|number| format!("default_{number}"))),
    )
}

impl Hypertable {
    pub fn default_chunk(&self) -> Option<Oid> {
        sql("SELECT nullif(partdefid, 0) FROM pg_partitioned_table WHERE partrelid = $1")
            .bind(self.rows.table)
            .value()
    }

    /// Where the chunk of a time starts, or would.
    pub fn chunk_start(&self, time: Tick) -> Tick {
        let chunks = self.rows.time_partitions();
        let before = chunks.iter().map(|it| it.span.end).filter(|&end| end <= time);
        let own = chunks.iter().find(|it| it.span.contains(&time));
        own.map_or_else(|| before.fold(self.floor(time), Tick::max), |it| it.span.start)
    }

    fn floor(&self, time: Tick) -> Tick {
        time - (time - if self.rows.time_type.is_integer() { 0 } else { EPOCH })
            .rem_euclid(self.width)
    }

    /// Integer time with no clock goes by its newest row.
    pub fn present(&self) -> Option<Tick> {
        let newest =
            || snapshot::with_latest(|it| self.rows.last(&self.rows.time_type.range().into(), it));
        clock::now_of(self.rows.table, self.rows.time_type).or_else(newest)
    }

    /// Microseconds until its job should run again.
    pub fn pause(&self) -> i64 {
        (if self.rows.time_type.is_integer() {
            MINUTE
        } else {
            (self.width / 2).clamp(SECOND / 2, 60 * MINUTE)
        }) as i64
    }

    pub(super) fn start(&self) {
        if self.default_chunk().is_none() {
            self.attach(&self.new_chunk(&default_name(self.rows.table)), "DEFAULT");
        }
        self.present()
            .into_iter()
            .for_each(|now| _ = self.add_chunks(now..now + AHEAD * self.width + 1));
        self.follow_table();
    }

    /// Makes the chunks that lie ahead, unless nothing has been written of late: an idle table would pile up empty ones.
    pub fn keep_up(&self) {
        if let Some(now) = self.present() {
            let recent = RangeSet::from(self.floor(now) - AHEAD * self.width..now + self.width);
            if snapshot::with_latest(|snapshot| self.rows.has_any(&recent, snapshot)) {
                self.add_chunks(now..now + AHEAD * self.width + 1);
            }
        }
        self.follow_table();
    }

    /// Gives the present and coming times chunks of the new length, where their chunks have never had a row.
    pub(super) fn remake_empty_chunks(&self) {
        lock::trees_without_queueing(&[self.rows.table], Mode::AccessExclusive);
        let now = self.present();
        for chunk in self.rows.time_partitions() {
            if now < Some(chunk.span.end)
                && relation::kind(chunk.table) == Some(relation::Kind::Table)
                && relation::is_empty_on_disk(chunk.table)
            {
                let [table, chunk] = [self.rows.table, chunk.table].map(relation::qualified_name);
                ddl_by(
                    self.rows.reader,
                    &format!("ALTER TABLE {table} DETACH PARTITION {chunk}; DROP TABLE {chunk}"),
                );
            }
        }
        self.start();
    }

    /// Makes the chunks that are missing at `times`, but none where the default chunk has rows. Returns how many.
    pub fn add_chunks(&self, times: Span) -> usize {
        if self.missing(&times).is_empty() {
            return 0;
        }
        // A statement that began before a chunk came would send its rows to the default chunk, and fail there.
        lock::retry_on_lock_timeout(&[self.rows.table], || {
            lock::without_queueing(&[self.rows.table], &[], Mode::ShareRowExclusive);
            lock::without_queueing(self.default_chunk().as_slice(), &[], Mode::AccessExclusive);
            let missing = self.missing(&times);
            missing.iter().for_each(|span| self.add_chunk(span));
            self.follow_table();
            missing.len()
        })
    }

    fn missing(&self, times: &Span) -> Vec<Span> {
        let (first, range) = (self.floor(times.start), self.rows.time_type.range());
        let count = (times.end - first + self.width - 1) / self.width;
        if count > MOST_NEW {
            Error::invalid(
                format!("that would be {count} chunks, and one call makes at most {MOST_NEW}"),
                "Give a shorter range, or set a longer chunk interval.",
            )
            .raise();
        }
        let taken: RangeSet = self.rows.time_partitions().into_iter().map(|it| it.span).collect();
        let cells = (0..count)
            .map(|at| RangeSet::from(first + at * self.width..first + (at + 1) * self.width));
        let mut free = Vec::from_iter(
            cells.flat_map(|it| Vec::from_iter(it.within(range.clone()).without(&taken).iter())),
        );
        if let Some(default) = self.default_chunk().filter(|_| !free.is_empty()) {
            let is_vacant = self.vacancy_test(default);
            free.retain(is_vacant);
        }
        free
    }

    /// Tells whether no snapshot can see a row of the default chunk in a span.
    fn vacancy_test(&self, default: Oid) -> impl Fn(&Span) -> bool {
        const INDEX: &str = "SELECT indexrelid FROM pg_index JOIN pg_opclass ON pg_opclass.oid = indclass[0] JOIN pg_am ON pg_am.oid = opcmethod
            WHERE indrelid = $1 AND indkey[0] = $2 AND indisvalid AND indpred IS NULL AND opcdefault AND amname = 'btree'";
        let (time_type, column) =
            (self.rows.time_type, self.rows.in_partition(default).column.unwrap_or_default());
        let index: Option<Oid> = sql(INDEX).bind(default).bind(i32::from(column)).value();
        let can_tell = relation::kind(default) == Some(relation::Kind::Table)
            && (index.is_some() || relation::page_count(default) <= MOST_SEARCHED_PAGES);
        if !can_tell {
            let message = format!(
                "\"{}\" gets no new chunks, because its default chunk cannot be searched by time",
                relation::name(self.rows.table)
            );
            error::warning(message, "Create an index that starts with the time column.".into());
        }
        move |span| {
            let end = (span.end < time_type.range().end).then(|| time_type.value(span.end));
            can_tell
                && !table::has_any_version(default, index, column, time_type.value(span.start), end)
        }
    }

    fn add_chunk(&self, span: &Span) {
        let (time_type, time) = (self.rows.time_type, self.rows.quoted_column());
        let end = time_type.least_from(span.end).filter(|_| span.end < time_type.range().end);
        let start = time_type.least_from(span.start).expect("the span is in the type's range");
        let number = relation::partition_bounds(self.rows.table).len() + 1;
        let chunk =
            self.new_chunk(&free_name(self.rows.table, (number..).map(|it: usize| it.to_string())));
        let outside = format!(
            "{time} < {start}{}",
            end.as_ref().map(|end| format!(" OR {time} >= {end}")).unwrap_or_default()
        );
        let bound = format!(
            "FOR VALUES FROM ({start}) TO ({})",
            end.unwrap_or(Literal::from_sql("MAXVALUE"))
        );
        let Some(default) = self.default_chunk().filter(|&it| !relation::is_empty_on_disk(it))
        else {
            return self.attach(&chunk, &bound);
        };
        // ATTACH reads the whole default chunk, unless a constraint tells it what `vacancy_test` has found under this lock.
        const VOUCH: &str = "UPDATE pg_constraint SET convalidated = true WHERE conrelid = $1 AND conname = 'strata_vacancy'";
        let alter = |step: &str| {
            ddl_by(
                self.rows.reader,
                &format!("ALTER TABLE {} {step}", relation::qualified_name(default)),
            )
        };
        alter(&format!("ADD CONSTRAINT strata_vacancy CHECK ({outside}) NOT VALID"));
        sql(VOUCH).bind(default).run();
        relation::invalidate(default);
        self.attach(&chunk, &bound);
        alter("DROP CONSTRAINT strata_vacancy");
    }

    /// Creates a table with the default chunk's storage, and no rights for others.
    fn new_chunk(&self, name: &str) -> Ident {
        const STORAGE: &str = "SELECT concat('WITH (' || (SELECT string_agg(format('%I = %L', option_name, option_value), ', ') FROM pg_options_to_table(reloptions)) || ')',
            ' TABLESPACE ' || (SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace)) FROM pg_class WHERE oid = $1";
        let (table, chunk) = (
            relation::qualified_name(self.rows.table),
            relation::qualify(relation::schema(self.rows.table), name),
        );
        let storage: String = sql(STORAGE)
            .bind(self.default_chunk().unwrap_or(self.rows.table))
            .value()
            .unwrap_or_default();
        let like = "INCLUDING CONSTRAINTS INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION";
        ddl_by(self.rows.reader, &format!("CREATE TABLE {chunk} (LIKE {table} {like}) {storage}"));
        make_private(&chunk);
        chunk
    }

    fn attach(&self, chunk: &Ident, bound: &str) {
        ddl_by(
            self.rows.reader,
            &format!(
                "ALTER TABLE {} ATTACH PARTITION {chunk} {bound}",
                relation::qualified_name(self.rows.table)
            ),
        );
    }

    /// Gives the chunks what PostgreSQL does not pass on to partitions, and tells the rollups of new ones.
    pub fn follow_table(&self) {
        const STEPS: &str = "SELECT chunk.oid, step FROM pg_class AS own JOIN pg_inherits ON inhparent = own.oid JOIN pg_class AS chunk ON chunk.oid = inhrelid,
            unnest(ARRAY[
                CASE WHEN chunk.relowner <> own.relowner THEN 'OWNER TO ' || own.relowner::regrole END,
                CASE WHEN own.relrowsecurity AND NOT chunk.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
                CASE WHEN own.relreplident = 'f' AND chunk.relreplident <> 'f' THEN 'REPLICA IDENTITY FULL' END,
                (SELECT 'REPLICA IDENTITY USING INDEX ' || quote_ident(relname) FROM pg_index AS whole
                 JOIN pg_inherits AS link ON link.inhparent = whole.indexrelid JOIN pg_index AS part ON part.indexrelid = link.inhrelid
                 JOIN pg_class ON pg_class.oid = part.indexrelid
                 WHERE (whole.indrelid, part.indrelid) = (own.oid, chunk.oid) AND whole.indisreplident AND NOT part.indisreplident)
            ]) AS step WHERE own.oid = $1 AND chunk.relkind = 'r' AND step IS NOT NULL";
        for (chunk, step) in
            sql(STEPS).bind(self.rows.table).rows(|row| (row.get(0), row.get::<String>(1)))
        {
            lock::without_queueing(&[chunk], &[], Mode::AccessExclusive);
            ddl_by(
                role::SYSTEM,
                &format!("ALTER TABLE {} {step}", relation::qualified_name(chunk)),
            );
        }
        let tables = [vec![self.rows.table], relation::ancestors(self.rows.table)].concat();
        // A new chunk is empty, so it brings no expired row back.
        rollups::reading(&tables)
            .into_iter()
            .filter_map(Rollup::find)
            .for_each(|it| capture::reconcile(&it, |_, _| ()));
    }

    /// Runs an ALTER TABLE on each chunk, as a partitioned table has no storage parameters. A value of `None` resets one.
    pub fn set_parameter(&self, (namespace, name): (Option<&str>, &str), value: Option<&str>) {
        role::require_owner(self.rows.table);
        let name = format!(
            "{}{}",
            namespace.map(|it| format!("{}.", text::quote(it))).unwrap_or_default(),
            text::quote(name)
        );
        let step = value.map_or(format!("RESET ({name})"), |value| {
            format!("SET ({name} = {})", text::literal(value))
        });
        for chunk in
            self.rows.time_partitions().into_iter().map(|it| it.table).chain(self.default_chunk())
        {
            ddl_by(
                self.rows.reader,
                &format!("ALTER TABLE {} {step}", relation::qualified_name(chunk)),
            );
        }
    }
}
