//! Bucket tables: stored groups that are evicted from memory, ordered by bucket start and key.

use arrow_array::ArrayRef;

use crate::{CellError, Fields};

/// One row of a bucket table.
#[derive(Clone, Debug)]
pub struct StoredBucket {
    /// The start of its bucket.
    pub start: i64,
    /// The encoded group key.
    pub key: Vec<u8>,
    /// The encoded accumulators.
    pub state: Vec<u8>,
}

/// The bucket tables of one cell.
pub trait BucketStore: Send + Sync {
    /// Opens a consistent view of all tables, which later checkpoints do not affect.
    fn open_snapshot(&self) -> Result<Box<dyn BucketSnapshot>, CellError>;

    /// Like [`Self::open_snapshot`], for reads that end before the next commit, so that the store
    /// need not isolate them.
    fn open_checkpoint_reader(&self) -> Result<Box<dyn BucketSnapshot>, CellError> {
        self.open_snapshot()
    }

    /// Asks for an early checkpoint, because the buckets in memory exceed their share of the budget.
    fn request_flush(&self) {}
}

/// A read-only snapshot of a cell's bucket tables.
pub trait BucketSnapshot: Send {
    /// Returns up to `limit` groups from the bucket start and key `from`, with a start before `end`.
    fn scan(
        &mut self,
        table: &str,
        from: (i64, &[u8]),
        end: i64,
        limit: usize,
    ) -> Result<Vec<StoredBucket>, CellError>;

    /// Returns those of `groups`, given as bucket start and key, that are stored.
    fn read_groups(
        &mut self,
        table: &str,
        groups: &mut dyn Iterator<Item = (i64, &[u8])>,
    ) -> Result<Vec<StoredBucket>, CellError>;
}

/// Groups to upsert into a bucket table, by bucket start and key.
pub struct BucketPage {
    /// The groups.
    pub groups: Vec<StoredBucket>,
    /// Their results, for direct SQL queries of the table.
    pub columns: Vec<ArrayRef>,
}

/// A part of a [`BucketTableChange`].
pub enum BucketWrite {
    /// Inserts or overwrites groups.
    Upsert(BucketPage),
    /// Deletes the groups with these bucket starts and keys.
    Delete(Vec<StoredBucket>),
}

/// Writes that the store has put into a table of their own, before the checkpoint's transaction.
pub struct StagedWrites {
    /// The name of that table.
    pub table: String,
    /// Whether any of them is a [`BucketWrite::Delete`].
    pub has_deletions: bool,
}

/// The changes of one checkpoint to one bucket table.
pub struct BucketTableChange {
    /// The table name.
    pub table: &'static str,
    /// The fields of [`BucketPage::columns`].
    pub fields: Fields,
    /// Whether the table is dropped and recreated first.
    pub is_new: bool,
    /// The groups that start before this are removed.
    pub min_start: i64,
    /// The writes, in order. They may be computed lazily. A new table has no deletions.
    pub writes: Box<dyn Iterator<Item = Result<BucketWrite, CellError>> + Send>,
    /// Set by the store, if it has staged `writes`.
    pub staged: Option<StagedWrites>,
}
