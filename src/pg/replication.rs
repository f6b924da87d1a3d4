//! The workers of logical replication.

/// Whether this process applies a subscription's changes, or copies one of its tables.
pub fn is_subscriber() -> bool {
    unsafe extern "C" {
        // SAFETY: it only compares a pointer with null.
        safe fn IsLogicalWorker() -> bool;
    }
    IsLogicalWorker()
}
