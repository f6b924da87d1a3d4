//! Finds the internal tables that have space to reclaim, from PostgreSQL's statistics.

use super::RollupId;
use crate::pg::Oid;
use crate::pg::sql::sql;

/// Returns the logs that have many dead rows, each with whether VACUUM should truncate it.
pub fn logs() -> Vec<(Oid, bool)> {
    // Truncate large tables of partial rows: with no index, readers would keep scanning their empty pages.
    const BLOATED: &str = "SELECT * FROM (
            SELECT oid, false FROM unnest(ARRAY(SELECT to_regclass('strata_internal.late_' || id) FROM strata_internal.rollup)
                || '{strata_internal.invalidation,  strata_internal.job_run}') AS oid
            UNION ALL SELECT oid, pg_relation_size(oid) > 8e6 FROM strata_internal.aggregating, to_regclass('strata_internal.late_' || id) AS oid
        ) AS logs WHERE pg_stat_get_dead_tuples(oid) > 1000";
    sql(BLOATED).rows(|row| (row.get(0), row.get(1)))
}

pub struct Chunk {
    pub rollup: RollupId,
    /// The chunk, and its TOAST table if it has one.
    pub tables: Vec<Oid>,
    /// Those of them that are due for a vacuum.
    pub with_dead_rows: Vec<Oid>,
    /// Whether its pages keep room for updates.
    pub has_room: bool,
}

/// Returns the chunks that have many dead rows, that keep room for updates, or that have just been vacuumed.
///
/// An old transaction can keep rows from being removed, so a table is vacuumed at most once in `pause` microseconds.
pub fn chunks(pause: i64) -> Vec<Chunk> {
    const CHUNKS: &str = "SELECT rollup.id, heap, pg_stat_get_dead_tuples(heap) > 200 + pg_stat_get_live_tuples(heap) / 5
                                     AND coalesce(vacuumed < now() - $1 * interval '1 microsecond', true) AS is_due,
               chunk.oid, chunk.reloptions IS NOT NULL AS has_room, vacuumed > now() - interval '2 minutes' AS is_fresh
        FROM strata_internal.rollup JOIN pg_inherits ON inhparent = to_regclass('strata_internal.storage_' || rollup.id)
        JOIN pg_class AS chunk ON chunk.oid = inhrelid, unnest(array_remove(ARRAY[chunk.oid, chunk.reltoastrelid], 0::oid)) AS heap,
             greatest(pg_stat_get_last_vacuum_time(heap), pg_stat_get_last_autovacuum_time(heap)) AS vacuumed";
    let query = format!(
        "SELECT id, heap, is_due, oid, has_room FROM (
             SELECT *, bool_or(is_due OR has_room OR is_fresh) OVER (PARTITION BY oid) AS is_wanted FROM ({CHUNKS}) AS heaps
         ) AS heaps WHERE is_wanted ORDER BY oid, heap <> oid"
    );
    let heaps: Vec<(RollupId, Oid, bool, Oid, bool)> = sql(&query)
        .bind(pause)
        .rows(|row| (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4)));
    let chunk = |heaps: &[(RollupId, Oid, bool, Oid, bool)]| Chunk {
        rollup: heaps[0].0,
        tables: heaps.iter().map(|it| it.1).collect(),
        with_dead_rows: heaps.iter().filter(|it| it.2).map(|it| it.1).collect(),
        has_room: heaps[0].4,
    };
    heaps.chunk_by(|one, other| one.3 == other.3).map(chunk).collect()
}
