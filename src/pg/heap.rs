//! What the header of a row tells that no query can: whether an INSERT made it, and whether it moved.

use super::datum::{Row, Value};
use super::relation;
use super::snapshot::Snapshot;
use pgrx::pg_sys::{self, HeapTupleHeaderData, Oid};

// SAFETY, for this file: the table is open and a heap, and a header is read while its page is pinned.

fn is_heap(open: pg_sys::Relation) -> bool {
    unsafe { (*open).rd_tableam == pg_sys::GetHeapamTableAmRoutine() }
}

fn block_count(open: pg_sys::Relation) -> u32 {
    unsafe { pg_sys::RelationGetNumberOfBlocksInFork(open, pg_sys::ForkNumber::MAIN_FORKNUM) }
}

fn is_marked_as_moved(header: &HeapTupleHeaderData) -> bool {
    u32::from(header.t_ctid.ip_posid) == pg_sys::MovedPartitionsOffsetNumber
}

/// Whether the row at a `tid` has been deleted in order to go to another partition.
pub fn has_moved(table: Oid, address: Value) -> bool {
    assert!(address.type_oid == pg_sys::TIDOID);
    let place = unsafe { *address.datum.cast_mut_ptr::<pg_sys::ItemPointerData>() };
    let block = u32::from(place.ip_blkid.bi_hi) << 16 | u32::from(place.ip_blkid.bi_lo);
    relation::with_open(table, |open| unsafe {
        let (mut tuple, mut buffer) =
            (pg_sys::HeapTupleData { t_self: place, ..Default::default() }, 0);
        if !is_heap(open) || block >= block_count(open) || place.ip_posid == 0 {
            return false;
        }
        pg_sys::heap_fetch(open, &raw mut pg_sys::SnapshotAnyData, &mut tuple, &mut buffer, false)
            && {
                let has_moved = is_marked_as_moved(&*tuple.t_data);
                pg_sys::ReleaseBuffer(buffer);
                has_moved
            }
    })
}

/// Visits each row that an INSERT has committed after the snapshot, as it was inserted. The snapshot
/// has kept them from being vacuumed, and nobody else may be writing.
///
/// Returns false if they cannot be told from rows that have moved between partitions.
pub fn inserted_since(table: Oid, snapshot: &Snapshot, mut visit: impl FnMut(&Row)) -> bool {
    let is_later = |transaction: pg_sys::TransactionId| unsafe {
        u32::from(transaction) > 2
            && !pg_sys::TransactionIdIsCurrentTransactionId(transaction)
            && pg_sys::XidInMVCCSnapshot(transaction, snapshot.0)
    };
    relation::with_open(table, |open| unsafe {
        let mut is_clear = is_heap(open);
        for blocks in if is_clear { not_all_visible(open) } else { Vec::new() } {
            let (any, flags) = (
                &raw mut pg_sys::SnapshotAnyData,
                pg_sys::ScanOptions::SO_TYPE_SEQSCAN | pg_sys::ScanOptions::SO_ALLOW_STRAT,
            );
            let scan = pg_sys::heap_beginscan(
                open,
                any,
                0,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
                flags,
            );
            pg_sys::heap_setscanlimits(scan, blocks.start, blocks.end - blocks.start);
            while let Some(tuple) =
                pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_mut()
            {
                let header = &*tuple.t_data;
                let (flags, fields) = (u32::from(header.t_infomask), header.t_choice.t_heap);
                is_clear &= !(is_marked_as_moved(header) && is_later(fields.t_xmax));
                let is_old_or_updated = flags & pg_sys::HEAP_XMIN_FROZEN
                    == pg_sys::HEAP_XMIN_FROZEN
                    || flags & pg_sys::HEAP_UPDATED != 0;
                if !is_old_or_updated
                    && is_later(fields.t_xmin)
                    && pg_sys::TransactionIdDidCommit(fields.t_xmin)
                {
                    visit(&Row { tuple, descriptor: (*open).rd_att });
                }
            }
            pg_sys::heap_endscan(scan);
        }
        is_clear
    })
}

/// The runs of pages that may have changed since the oldest snapshot.
fn not_all_visible(open: pg_sys::Relation) -> Vec<std::ops::Range<u32>> {
    let (mut runs, mut map): (Vec<std::ops::Range<u32>>, pg_sys::Buffer) = (Vec::new(), 0);
    for block in 0..block_count(open) {
        if u32::from(unsafe { pg_sys::visibilitymap_get_status(open, block, &mut map) })
            & pg_sys::VISIBILITYMAP_ALL_VISIBLE
            == 0
        {
            match runs.last_mut().filter(|run| run.end == block) {
                Some(run) => run.end += 1,
                None => runs.push(block..block + 1),
            }
        }
    }
    if map != 0 {
        unsafe { pg_sys::ReleaseBuffer(map) };
    }
    runs
}
