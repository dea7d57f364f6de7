//! The buckets of a rollup that are in the tables of a [`BucketStore`].

mod keys;
mod merger;
mod scan;

use std::ops::Range;
use std::sync::Arc;

use keys::{EncodedPrefixes, encode_keys};
pub use merger::MemoryGroups;
use merger::{BucketMerger, StoredSource};
use parking_lot::Mutex;
use scan::TableScan;
use weir_aggregate::{GroupPages, Query};
use weir_core::CellError;
use weir_core::state::{BucketStore, BucketTableChange, BucketWrite, TableReservation};
use weir_state::Keys;

use crate::buckets::ALL_TIME;

/// The buckets in memory are measured again after one record for each so many of their bytes.
const BYTES_PER_UNMEASURED_ROW: usize = 2048;
/// A flush needs about as much memory again, for the encoded keys.
const FLUSH_MEMORY_FACTOR: usize = 2;

/// What the tables hold, relative to the cell's current state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableStatus {
    /// The tables are missing, or hold the buckets from before a reset.
    Obsolete,
    /// The accumulators are valid, but another `select` has computed the results.
    OutdatedResults,
    Current,
}

/// The part of one granularity that is read or flushed.
pub struct LevelRange {
    pub table_name: &'static str,
    pub bucket_starts: Range<i64>,
    /// The selected groups that have had records since the last checkpoint.
    pub memory: MemoryGroups,
}

pub struct StoredBuckets {
    store: Arc<dyn BucketStore>,
    query: Arc<Query>,
    /// The keys that have been removed since the last checkpoint. Reads ignore their stored groups,
    /// and the next checkpoint deletes them.
    removed_keys: Arc<EncodedPrefixes>,
    /// The memory of the buckets that the next checkpoint flushes.
    reservation: TableReservation,
    /// The arrival number at which that memory is next measured.
    next_measured_row: u64,
}

impl StoredBuckets {
    pub fn new(
        store: Arc<dyn BucketStore>,
        query: Arc<Query>,
        reservation: TableReservation,
    ) -> Self {
        Self {
            store,
            query,
            removed_keys: Arc::default(),
            reservation,
            next_measured_row: 0,
        }
    }

    /// Requests a checkpoint if the buckets in memory have outgrown their share of the budget.
    /// `measure_bytes` returns their size. It may visit every group, so its calls are amortized.
    pub fn check_memory(&mut self, arrived_row_count: u64, measure_bytes: impl FnOnce() -> usize) {
        if arrived_row_count < self.next_measured_row {
            return;
        }
        let byte_count = measure_bytes();
        self.next_measured_row = arrived_row_count + (byte_count / BYTES_PER_UNMEASURED_ROW) as u64;
        self.reservation.set_size(byte_count * FLUSH_MEMORY_FACTOR);
        if self.reservation.should_spill() {
            self.store.request_flush();
        }
    }

    fn encode_prefixes(&self, prefixes: Option<&Keys>) -> Result<Arc<EncodedPrefixes>, CellError> {
        let field_count = self.query.selection.key_columns().len();
        Ok(Arc::new(EncodedPrefixes::new(prefixes, field_count)?))
    }

    /// Returns the stored groups of `levels` whose keys start with one of `prefixes`, merged with
    /// the groups in memory. All levels share one snapshot of the store.
    pub fn read_levels(
        &self,
        status: TableStatus,
        levels: Vec<LevelRange>,
        prefixes: Option<&Keys>,
    ) -> Result<GroupPages, CellError> {
        let prefixes = self.encode_prefixes(prefixes)?;
        let snapshot = match status {
            TableStatus::Obsolete => None,
            _ => Some(Arc::new(Mutex::new(self.store.open_snapshot()?))),
        };
        let removed_keys = self.removed_keys.clone();
        let pages = levels.into_iter().flat_map(move |level| {
            let source = snapshot.clone().map(|snapshot| {
                let scan = TableScan::new(
                    snapshot,
                    level.table_name,
                    level.bucket_starts,
                    prefixes.clone(),
                );
                StoredSource::Scan(scan)
            });
            BucketMerger::new(level.table_name, source, removed_keys.clone(), level.memory)
        });
        Ok(Box::new(pages.map(|page| Ok(page?.into_group_page()))))
    }

    /// Removes the keys at the `rows` of `keys` from all buckets of all granularities.
    pub fn remove_keys(&mut self, keys: &Keys, rows: &[u32]) -> Result<(), CellError> {
        Arc::make_mut(&mut self.removed_keys).extend(encode_keys(keys, rows)?);
        Ok(())
    }

    /// Returns the changes that delete the removed keys and the buckets before each level's range,
    /// and add the groups in memory. Tables that are not current are rebuilt. The store computes
    /// the rows when it iterates over them.
    pub fn flush_levels(
        &mut self,
        status: TableStatus,
        levels: Vec<LevelRange>,
    ) -> Result<Vec<BucketTableChange>, CellError> {
        self.reservation.set_size(0);
        self.next_measured_row = 0;
        let removed_keys = std::mem::take(&mut self.removed_keys);
        let has_changes = removed_keys.first().is_some()
            || levels.iter().any(|level| !level.memory.ids.is_empty());
        let snapshot = match status {
            TableStatus::Obsolete => None,
            TableStatus::Current if !has_changes => None,
            _ => Some(Arc::new(Mutex::new(self.store.open_checkpoint_reader()?))),
        };
        let all_keys = self.encode_prefixes(None)?;
        let mut changes = Vec::new();
        for LevelRange {
            table_name,
            bucket_starts,
            memory,
        } in levels
        {
            let scan_table =
                |snapshot, keys| TableScan::new(snapshot, table_name, ALL_TIME, Arc::clone(keys));
            let mut removed_groups = None;
            let source = snapshot.clone().map(|snapshot| {
                if status == TableStatus::OutdatedResults {
                    return StoredSource::Scan(scan_table(snapshot, &all_keys));
                }
                removed_groups = Some(scan_table(snapshot.clone(), &removed_keys));
                StoredSource::UpdatedGroups(snapshot)
            });
            let deletions = removed_groups
                .into_iter()
                .flatten()
                .map(|groups| groups.map(BucketWrite::Delete));
            let query = self.query.clone();
            let upserts = BucketMerger::new(table_name, source, removed_keys.clone(), memory)
                .map(move |page| page?.into_bucket_page(&query).map(BucketWrite::Upsert));
            // The table's name replaces the first column, `per`.
            let fields = &self.query.selection.result_fields()[1..];
            changes.push(BucketTableChange {
                table: table_name,
                fields: fields.iter().cloned().collect(),
                is_new: status != TableStatus::Current,
                min_start: bucket_starts.start,
                writes: Box::new(deletions.chain(upserts)),
                staged: None,
            });
        }
        Ok(changes)
    }
}
