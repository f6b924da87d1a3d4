//! Converting the rollups of 0.1.0, after ALTER EXTENSION UPDATE or a restore of its dump.

use crate::catalog::RollupId;

pub fn convert(_id: RollupId) {}
