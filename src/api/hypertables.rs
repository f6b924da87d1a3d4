//! The SQL functions for hypertables, and for the chunks of hypertables and rollups.

use super::resolve;
use crate::catalog::{self, Part, RollupId};
use crate::ddl::options::Options;
use crate::error::{self, Error};
use crate::expirable::Expirable;
use crate::hypertable::{Hypertable, Request};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::lock::Mode;
use crate::pg::memory::Context;
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, relation, role, snapshot, transaction};
use crate::rollup::{Rollup, TimePartition, Timeline};
use crate::time::TimeType;
use crate::{columnstore, restore, storage};
use pgrx::PgSqlErrorCode::ERRCODE_DUPLICATE_OBJECT;
use pgrx::pg_sys::{REGCLASSOID, TEXTOID};
use strata_time::{FIRST, LAST, NULL, RangeSet, Span};

sql_function!(strata_by_range, |call| {
    refuse_function(call.value(2));
    call.return_row([
        Some(call.required_value(0, "column_name")),
        call.value(1).map(|it| Value::of(it.print())),
    ])
});
sql_function!(strata_create_hypertable, |call| {
    refuse_function(call.value(11));
    let (column, interval) =
        (call.required_value(1, "time_column_name").print(), call.value(6).map(Value::print));
    let (table, is_new) = create(call, column, interval, call.value(2).map(Value::print), [7, 8]);
    let names = [
        relation::schema_name(relation::schema(table.rows.table)),
        relation::name(table.rows.table),
    ];
    call.return_rows([[table.id.to_string()]
        .into_iter()
        .chain(names)
        .chain([is_new.to_string()])
        .map(Some)
        .collect()])
});
sql_function!(strata_create_hypertable_by_range, |call| {
    let fields = Vec::from_iter(
        call.required_value(1, "dimension")
            .fields()
            .into_iter()
            .map(|(it, _)| it.map(Value::print)),
    );
    let column = fields[0].clone().unwrap_or_else(|| error::null_argument("column_name"));
    let (table, is_new) = create(call, column, fields[1].clone(), None, [2, 3]);
    call.return_rows([vec![Some(table.id.to_string()), Some(is_new.to_string())]])
});
sql_function!(strata_set_chunk_time_interval, set_chunk_interval);
sql_function!(strata_add_chunks, add_chunks);
sql_function!(strata_show_chunks, show_chunks);
sql_function!(strata_drop_chunks, drop_chunks);
sql_function!(strata_compress_chunk, |call| on_chunk(call, |rollup, times| _ =
    columnstore::compress(rollup.id, times, 1)));
sql_function!(strata_decompress_chunk, |call| on_chunk(call, |rollup, times| {
    storage::lock(rollup.base_id()).acquire(Mode::AccessExclusive);
    snapshot::with_next(|snapshot| {
        storage::claim(&rollup.base(), snapshot);
        columnstore::thaw(rollup, times, &[], snapshot);
    })
}));

sql_function!(strata_chunk_bounds, |call| {
    let (start, end) = relation::own_bounds(call.optional(0)?)?;
    let tick = |bound: Option<Value>| {
        bound
            .and_then(|it| Some(TimeType::of(it.type_oid())?.tick(it.word())))
            .filter(|&it| FIRST < it && it < LAST)
    };
    Some(vec![tick(start).map(|it| it as i64), tick(end).map(|it| it as i64)])
});
sql_function!(strata_is_compressed, |call| {
    let is_compressed = |(rollup, times): (Rollup, RangeSet)| {
        snapshot::with_active(|it| !columnstore::spans(&rollup, &times, it).is_empty())
    };
    call.optional(0).and_then(of_rollup).is_some_and(is_compressed)
});

/// Returns the rollup that a table is a chunk of, and the chunk's times.
fn of_rollup(chunk: Oid) -> Option<(Rollup, RangeSet)> {
    let rollup =
        Rollup::find(RollupId::of_part(relation::ancestors(chunk).pop()?, Part::Storage)?)?;
    let times = storage::chunks::span_of(&rollup, chunk)?.into();
    Some((rollup, times))
}

fn refuse_function(function: Option<Value>) {
    if function.is_some() {
        Error::unsupported(
            "a hypertable cannot be partitioned by a function of its time",
            "Partition by a column that has the time itself.",
        )
        .raise();
    }
}

fn relation_argument(call: &Call) -> Oid {
    let named = call.required(0, "the relation");
    restore::adopt();
    catalog::successor(named).unwrap_or_else(|| Error::NotAHypertable(named).raise())
}

/// Returns the hypertable, and whether it is new. `flags` are the positions of `create_default_indexes` and `if_not_exists`.
fn create(
    call: &Call,
    column: String,
    chunk_interval: Option<String>,
    second_column: Option<String>,
    flags: [usize; 2],
) -> (Hypertable, bool) {
    let table = relation_argument(call);
    let Some(existing) = Hypertable::of(table) else {
        let creates_indexes = call.optional(flags[0]) != Some(false);
        return (
            Hypertable::create(&Request {
                table,
                column,
                chunk_interval,
                creates_indexes,
                second_column,
            }),
            true,
        );
    };
    let message = format!("table \"{}\" is already a hypertable", relation::name(table));
    if call.optional(flags[1]) != Some(true) {
        Error::Explained {
            code: ERRCODE_DUPLICATE_OBJECT,
            message,
            hint: "Pass if_not_exists => true.".into(),
        }
        .raise();
    }
    error::notice(format!("{message}, skipping"));
    (existing, false)
}

fn hypertable(table: Oid) -> Hypertable {
    Hypertable::of(table).unwrap_or_else(|| Error::NotAHypertable(table).raise())
}

fn set_chunk_interval(call: &Call) {
    transaction::require_writable(c"set_chunk_time_interval");
    let (relation, interval) =
        (relation_argument(call), call.required_value(1, "chunk_time_interval").print());
    // Scripts for TimescaleDB name a continuous aggregate's storage.
    let shown = RollupId::of_part(relation, Part::Storage)
        .map_or(relation, |id| Rollup::get(id).entry().view);
    match relation::kind(shown) {
        Some(relation::Kind::View) => super::rollups::alter(
            shown,
            &Options::parse([("chunk_interval".into(), Some(interval))]),
        ),
        _ => hypertable(relation).set_chunk_interval(&interval),
    }
}

fn add_chunks(call: &Call) -> i32 {
    transaction::require_writable(c"strata.add_chunks");
    let table = hypertable(relation_argument(call));
    role::require_owner(table.rows.table);
    let point = |time: Value| table.rows.time_type.point(time);
    let start = point(call.required_value(1, "since"));
    let end = call.value(2).map(point).or_else(|| Some(table.present()? + 1));
    table.add_chunks(start..end.unwrap_or_else(|| error::null_argument("until"))) as i32
}

/// The chunks that `older_than` and `newer_than` select.
struct Selection {
    rows: Timeline,
    times: Span,
    chunks: Vec<TimePartition>,
}

impl Selection {
    /// `by_creation` are the positions of `created_before` and `created_after`.
    fn of(call: &Call, by_creation: [usize; 2]) -> Self {
        if by_creation.into_iter().any(|index| call.value(index).is_some()) {
            Error::unsupported(
                "chunks cannot be chosen by when they were created, as they are made ahead",
                "Use older_than and newer_than.",
            )
            .raise();
        }
        let named = relation_argument(call);
        let rollup = Rollup::of_view(named)
            .or_else(|| Rollup::find(RollupId::of_part(named, Part::Storage)?));
        let rows = rollup.map_or_else(|| hypertable(named).rows, |it| it.stored_rows());
        let point = |index| call.value(index).map(|time| rows.time_type.point(time));
        let times = point(2).unwrap_or(FIRST)..point(1).unwrap_or(NULL);
        if times.is_empty() {
            Error::invalid(
                "newer_than must be before older_than",
                "They select the chunks between them.",
            )
            .raise();
        }
        let mut chunks = rows.time_partitions();
        chunks.retain(|it| times.start <= it.span.start && it.span.end <= times.end);
        Self { rows, times, chunks }
    }
}

fn return_set(call: &Call, type_oid: Oid, spellings: impl IntoIterator<Item = String>) -> Opaque {
    let rows = Rows::of_types(&[type_oid], Context::current());
    spellings.into_iter().for_each(|it| rows.push(&[Some(Value::parse(&it, type_oid))]));
    call.return_buffer(rows)
}

fn show_chunks(call: &Call) -> Opaque {
    let Selection { rows, times, chunks } = Selection::of(call, [3, 4]);
    let default = Hypertable::of(rows.table)
        .and_then(|it| it.default_chunk())
        .filter(|_| times == (FIRST..NULL));
    let default =
        default.filter(|&it| has_rows(&relation::qualified_name(it), rows.in_partition(it).reader));
    let tables = default.into_iter().chain(chunks.iter().map(|it| it.table));
    return_set(call, REGCLASSOID, tables.map(|it| it.to_u32().to_string()))
}

fn drop_chunks(call: &Call) -> Opaque {
    transaction::require_writable(c"drop_chunks");
    let Selection { rows, times, chunks } = Selection::of(call, [4, 5]);
    role::require_owner(rows.table);
    let names = Vec::from_iter(
        chunks.iter().map(|it| (it.table, relation::qualified_name(it.table).to_string())),
    );
    let (table, target) = (Hypertable::of(rows.table), || resolve::expirable(call));
    match table {
        _ if times == (FIRST..NULL) => Error::invalid(
            "drop_chunks needs older_than or newer_than",
            "To remove all rows, use TRUNCATE.",
        )
        .raise(),
        None if times.start > FIRST => Error::unsupported(
            "only a rollup's oldest chunks can be dropped",
            "Leave out newer_than, or use strata.forget.",
        )
        .raise(),
        None => chunks
            .iter()
            .map(|it| it.span.end)
            .max()
            .into_iter()
            .for_each(|end| target().expire(end)),
        // These are not the oldest, so what happens to their rows is as for any partition.
        Some(_) if times.start > FIRST => names
            .iter()
            .for_each(|(_, name)| _ = sql(&format!("DROP TABLE {name}")).by(rows.reader).run()),
        Some(table) => {
            let target = target();
            if matches!(&target, Expirable::Source { rows: own, .. } if own.description() != rows.description())
            {
                Error::unsupported(
                    "the rollups of this hypertable bucket another time than that of its chunks",
                    "Use strata.expire, which goes by theirs.",
                )
                .raise();
            }
            target.expire(table.chunk_start(times.end))
        }
    }
    return_set(
        call,
        TEXTOID,
        names
            .into_iter()
            .filter(|&(table, _)| relation::kind(table).is_none())
            .map(|(_, name)| name),
    )
}

/// Calls `work` with the rollup and the times of the chunk in the first argument, which it returns.
fn on_chunk(call: &Call, work: fn(&Rollup, &RangeSet)) -> Oid {
    transaction::require_writable(c"compressing or decompressing a chunk");
    let chunk: Oid = call.required(0, "the chunk");
    if !resolve::is_raw_table(chunk) {
        let (rollup, times) = of_rollup(chunk).unwrap_or_else(|| {
            Error::invalid(
                format!("\"{}\" is no chunk", relation::name(chunk)),
                "Name one that show_chunks returns.",
            )
            .raise()
        });
        work(&resolve::rollup(rollup.entry().view), &times);
    }
    chunk
}
