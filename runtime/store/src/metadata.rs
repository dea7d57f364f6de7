//! The stored form of a system's checkpoint metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::state::Bytes;

/// The value of the column `systems.head`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredMetadata {
    /// The checksum of each cell's state.
    pub checksums: BTreeMap<String, StateChecksum>,
    /// The daemon's metadata. It is empty if the system has been removed.
    pub payload: Bytes,
}

/// The totals over all state rows of one cell, which reveal a missing or stale row.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StateChecksum {
    pub byte_count: i64,
    checksum_sum: i64,
}

impl StateChecksum {
    pub fn add_row(&mut self, size: i64, checksum: i64) {
        self.byte_count += size;
        self.checksum_sum = self.checksum_sum.wrapping_add(checksum);
    }

    pub fn remove_row(&mut self, size: i64, checksum: i64) {
        self.byte_count -= size;
        self.checksum_sum = self.checksum_sum.wrapping_sub(checksum);
    }
}
