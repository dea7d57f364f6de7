//! The identifiers of cells, releases and partitions.

use serde::{Deserialize, Serialize};

/// The hash of a cell's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CellId(pub u64);

impl CellId {
    /// Returns the id of the cell `name`, which does not depend on the rest of the spec.
    pub fn from_name(name: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
    }
}

/// One release of an aggregate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseId {
    /// The aggregate.
    pub cell: CellId,
    /// The release number, starting at 1.
    pub number: u64,
}

/// An ordered stream of records: one file of a source, or the results of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    /// The cell that sends it.
    pub cell: CellId,
    /// The partition's index within that cell.
    pub index: u32,
}

impl PartitionId {
    /// The sender of retried records. It is not the id of a cell.
    const RETRY_SENDER: CellId = CellId(u64::MAX);

    /// Returns the partition `index` of the rejected records that a daemon sends again.
    pub fn for_retry(index: u32) -> Self {
        Self {
            cell: Self::RETRY_SENDER,
            index,
        }
    }

    /// Returns whether the partition is from [`Self::for_retry`].
    pub fn is_retry(self) -> bool {
        self.cell == Self::RETRY_SENDER
    }

    /// Returns the single partition in which `cell` sends its results.
    pub fn for_results(cell: &str) -> Self {
        Self {
            cell: CellId::from_name(cell),
            index: 0,
        }
    }
}
