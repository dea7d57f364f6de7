//! The result of an erasure.

use std::collections::{BTreeMap, BTreeSet};

/// What an erasure has removed, and where the value may remain.
#[derive(Clone, Debug, Default)]
pub struct ErasureReport {
    /// The counts of each cell that is keyed by the field, or had stored rows with the value.
    pub cells: BTreeMap<String, ErasedCounts>,
    /// The cells that may still hold the value.
    pub unsearchable_cells: BTreeSet<String>,
    /// The number of scoped tokens that were revoked, because their condition had the value.
    pub revoked_token_count: u64,
}

/// What an erasure has removed from one cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErasedCounts {
    /// The number of groups, buckets or keys of its state.
    pub group_count: u64,
    /// The number of rows of its past releases.
    pub released_row_count: u64,
    /// The number of rows that it had rejected.
    pub rejected_row_count: u64,
}

impl ErasureReport {
    pub(crate) fn get_counts_mut(&mut self, cell: &str) -> &mut ErasedCounts {
        self.cells.entry(cell.to_owned()).or_default()
    }
}
