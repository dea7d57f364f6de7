//! Buckets that split into shards when they are large, and move to disk when memory is short.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use weir_aggregate::{Groups, SavedGroups};
use weir_core::state::StateStorage;
use weir_core::{CellError, Workers};
use weir_state::{
    KeyOrder, KeyedRows, PartitionedRows, RowBuffer, SHARD_COUNT, all_ids,
    exceeds_checkpoint_limits,
};

use super::buffer::{BufferedBatch, GroupBatch, accumulate_into_shards};
use super::filter::GroupFilter;
use super::intervals::has_intervals;
use super::snapshot::{BucketSnapshot, MAX_RANK_ORDERED_GROUPS, concatenate_tables, find_matches};
use super::spill::SpilledBuckets;
use super::table::{ALL_TIME, TimeIndexedGroups, strip_bucket_starts};

/// Up to this many groups stay in one table.
const MAX_UNSHARDED_GROUPS: usize = MAX_RANK_ORDERED_GROUPS;
/// Shards with fewer groups than this in total are merged into one table again.
const MIN_SHARDED_GROUPS: usize = MAX_UNSHARDED_GROUPS / 4;
/// Buckets with fewer groups than this on average stay in one table. Each shard would index each of
/// them, and each read would have to gather them. Neither applies to intervals.
const MIN_SHARDED_BUCKET_SIZE: usize = MAX_UNSHARDED_GROUPS / 8;

/// Groups by bucket and key, in one table or in [`SHARD_COUNT`] tables that are updated in parallel.
/// All buckets of a key are in the same shard.
pub struct ShardedBuckets {
    /// Snapshots share the tables, which are copied on write. While any group is on disk, there is
    /// one table for each shard.
    pub(super) tables: Vec<Arc<TimeIndexedGroups>>,
    pub(super) spilled: SpilledBuckets,
    /// Empty while there is one table.
    buffer: RowBuffer<BufferedBatch>,
    /// The first bucket start in `buffer`.
    min_buffered_start: Option<i64>,
    /// Whether the state splits for speed, and not only in order to spill.
    pub is_parallel: bool,
    /// Whether `tables` have been replaced since the last checkpoint.
    pub(super) is_layout_changed: bool,
}

impl ShardedBuckets {
    /// Without `is_parallel`, the groups stay in one table until they spill. There is no memory
    /// limit before [`Self::attach_storage`].
    pub fn new(empty_groups: Groups, is_parallel: bool) -> Self {
        let table = TimeIndexedGroups::new(empty_groups);
        Self {
            spilled: SpilledBuckets::new(table.clone()),
            tables: vec![Arc::new(table)],
            buffer: RowBuffer::default(),
            min_buffered_start: None,
            is_parallel,
            is_layout_changed: false,
        }
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.spilled.attach_storage(storage);
    }

    pub fn is_sharded(&self) -> bool {
        self.tables.len() > 1
    }

    /// Returns the table that has all groups, if there is one.
    pub fn as_single_table(&self) -> Option<&TimeIndexedGroups> {
        (!self.is_sharded()).then(|| &*self.tables[0])
    }

    /// Counts the groups in the tables.
    fn count_table_groups(&self) -> usize {
        self.tables.iter().map(|table| table.group_count()).sum()
    }

    /// Returns the number of groups apart from buffered ones. A group counts once for each run that
    /// has had it.
    pub fn estimate_group_count(&self) -> usize {
        self.count_table_groups() + self.spilled.estimate_group_count()
    }

    /// Returns the starts of the buckets, apart from buffered ones.
    pub fn collect_starts(&self) -> BTreeSet<i64> {
        let buckets = self.tables.iter().flat_map(|table| table.iter_buckets(..));
        let starts = buckets.map(|bucket| bucket.start);
        starts.chain(self.spilled.iter_starts()).collect()
    }

    /// Returns the first bucket start among the rows that wait for [`Self::flush_buffer`].
    pub fn min_buffered_start(&self) -> Option<i64> {
        self.min_buffered_start
    }

    /// Accumulates `rows` of `batch`, before which `arrival_offset` rows arrived. `partitioned` may
    /// have the same rows, sorted by shard.
    pub fn accumulate_rows(
        &mut self,
        batch: &KeyedRows,
        rows: Range<usize>,
        partitioned: Option<PartitionedRows>,
        arrival_offset: u64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if !self.is_sharded() {
            self.spilled.runs.record_changes(rows.len());
            Arc::make_mut(&mut self.tables[0]).accumulate_rows(batch, rows, arrival_offset);
            return self.adjust_layout();
        }
        let buffered = match partitioned {
            Some(partitioned) => BufferedBatch::from_rows(partitioned, arrival_offset),
            None if rows.len() == batch.row_count() => {
                let partitioned = PartitionedRows::new(batch, KeyOrder::ByTime)?;
                BufferedBatch::from_rows(partitioned, arrival_offset)
            }
            None => {
                let first_rank = arrival_offset + rows.start as u64;
                let mut groups = self.tables[0].groups().take(&[]);
                groups.accumulate_rows(batch, rows, 0);
                let groups = GroupBatch::new(groups, true);
                BufferedBatch::from_groups(groups, arrival_offset, first_rank)
            }
        };
        self.buffer_batch(buffered, workers)
    }

    /// Merges the groups of a `batch` before which `arrival_offset` rows arrived.
    pub fn merge_groups(
        &mut self,
        batch: GroupBatch,
        arrival_offset: u64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self.is_sharded() {
            let buffered = BufferedBatch::from_groups(batch, arrival_offset, arrival_offset);
            return self.buffer_batch(buffered, workers);
        }
        self.spilled.runs.record_changes(batch.groups.len());
        Arc::make_mut(&mut self.tables[0]).merge_groups(&batch.groups, arrival_offset);
        self.adjust_layout()
    }

    /// Merges `groups`, whose arrival numbers need no offset. New groups are ranked from
    /// `first_rank` on.
    pub fn merge_corrections(
        &mut self,
        groups: Groups,
        first_rank: u64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self.is_sharded() {
            let buffered = BufferedBatch::from_groups(GroupBatch::new(groups, true), 0, first_rank);
            return self.buffer_batch(buffered, workers);
        }
        self.spilled.runs.record_changes(groups.len());
        let ids = all_ids(groups.len());
        Arc::make_mut(&mut self.tables[0]).merge_selected_groups(&groups, &ids, 0, first_rank);
        self.adjust_layout()
    }

    fn buffer_batch(&mut self, batch: BufferedBatch, workers: &Workers) -> Result<(), CellError> {
        let keys = batch.keys();
        let row_count = keys.row_count();
        let starts = (0..row_count).map(|row| keys.get_timestamp(row));
        self.min_buffered_start = starts.chain(self.min_buffered_start).min();
        self.spilled.runs.record_changes(row_count);
        let byte_count = batch.memory_size();
        self.buffer.push(batch, row_count, byte_count);
        let grows_with_rows = self.tables[0].groups().states.grows_with_rows();
        let memory = self.spilled.memory_pool();
        if self
            .buffer
            .is_full(self.count_table_groups(), grows_with_rows, memory)
        {
            self.flush_buffer(workers)?;
        }
        Ok(())
    }

    /// Accumulates all buffered batches.
    pub fn flush_buffer(&mut self, workers: &Workers) -> Result<(), CellError> {
        if self.buffer.batches().is_empty() {
            return Ok(());
        }
        accumulate_into_shards(self.buffer.batches(), &mut self.tables, workers);
        self.clear_buffer();
        self.adjust_layout()
    }

    fn clear_buffer(&mut self) {
        self.buffer = RowBuffer::default();
        self.min_buffered_start = None;
    }

    /// Splits, merges or spills the tables if their size requires it.
    fn adjust_layout(&mut self) -> Result<(), CellError> {
        if !self.buffer.batches().is_empty() {
            return Ok(());
        }
        let group_count = self.count_table_groups();
        let measure_bytes = || match group_count {
            0 => 0,
            _ => self.tables.iter().map(|table| table.memory_size()).sum(),
        };
        if self.spilled.runs.should_spill(group_count, measure_bytes) {
            return self.spill_tables();
        }
        if self.is_sharded() {
            if group_count < MIN_SHARDED_GROUPS && self.spilled.is_empty() {
                let table = concatenate_tables(&self.tables, &ALL_TIME);
                self.replace_tables(vec![Arc::new(table)]);
            }
        } else if self.is_parallel
            && group_count > MAX_UNSHARDED_GROUPS
            && (group_count / self.tables[0].bucket_count() >= MIN_SHARDED_BUCKET_SIZE
                || has_intervals(self.tables[0].groups().keys()))
        {
            self.split_table();
        }
        Ok(())
    }

    /// Returns the previous tables.
    fn replace_tables(
        &mut self,
        tables: Vec<Arc<TimeIndexedGroups>>,
    ) -> Vec<Arc<TimeIndexedGroups>> {
        self.is_layout_changed = true;
        std::mem::replace(&mut self.tables, tables)
    }

    pub(super) fn create_empty_tables(&self, table_count: usize) -> Vec<Arc<TimeIndexedGroups>> {
        let create_table = |_| Arc::new(self.tables[0].take(&[]));
        (0..table_count).map(create_table).collect()
    }

    fn split_table(&mut self) {
        let table = &self.tables[0];
        let order = KeyOrder::ByTime.partition_rows(table.groups().keys());
        let copy_shard = |shard| {
            let mut ids = order.get_rows(shard).to_vec();
            ids.retain(|&id| table.is_live(id));
            Arc::new(table.take(&ids))
        };
        self.replace_tables((0..SHARD_COUNT).map(copy_shard).collect());
    }

    fn spill_tables(&mut self) -> Result<(), CellError> {
        if !self.is_sharded() {
            self.split_table();
        }
        let tables = self.replace_tables(self.create_empty_tables(SHARD_COUNT));
        self.spilled.push_tables(tables)
    }

    /// Spills the shards if they are too large for a quick checkpoint or restart.
    pub fn spill_before_checkpoint(&mut self, workers: &Workers) -> Result<(), CellError> {
        self.flush_buffer(workers)?;
        self.spilled.runs.request_measurement();
        self.adjust_layout()?;
        let group_count = self.count_table_groups();
        let tables = self.tables.iter();
        let dirty_count: usize = tables.map(|table| table.groups().count_dirty()).sum();
        if self.is_sharded() && exceeds_checkpoint_limits(group_count, dirty_count.min(group_count))
        {
            self.spill_tables()?;
        }
        Ok(())
    }

    /// Returns a view of all groups apart from buffered ones. Until it is dropped, each update
    /// copies the table that it changes.
    pub fn create_unflushed_snapshot(&self) -> BucketSnapshot {
        BucketSnapshot {
            tables: self.tables.clone(),
            runs: self.spilled.create_snapshot(),
        }
    }

    /// Like [`Self::create_unflushed_snapshot`], for all groups.
    pub fn create_snapshot(&mut self, workers: &Workers) -> Result<BucketSnapshot, CellError> {
        self.flush_buffer(workers)?;
        Ok(self.create_unflushed_snapshot())
    }

    /// Removes all groups.
    pub fn clear(&mut self) {
        self.clear_buffer();
        self.replace_tables(self.create_empty_tables(1));
        self.spilled.clear();
    }

    /// Removes the buckets that start before `instant`.
    pub fn remove_buckets_before(
        &mut self,
        instant: i64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self
            .min_buffered_start()
            .is_some_and(|start| start < instant)
        {
            self.flush_buffer(workers)?;
        }
        let group_count = self.count_table_groups();
        let mut tables: Vec<_> = self.tables.iter_mut().collect();
        tables.retain(|table| table.iter_buckets(..instant).next().is_some());
        workers.map(tables, |table| {
            Arc::make_mut(table).remove_buckets_before(instant);
        });
        self.spilled.remove_buckets_before(instant);
        let removed_count = group_count - self.count_table_groups();
        self.spilled.runs.record_changes(removed_count);
        self.adjust_layout()
    }

    /// Removes the groups that match `filter`.
    pub fn remove_groups(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.flush_buffer(workers)?;
        for matches in find_matches(&self.tables, ALL_TIME, filter, workers)? {
            self.spilled.runs.record_changes(matches.ids.len());
            Arc::make_mut(&mut self.tables[matches.shard]).remove_groups(&matches.ids);
        }
        self.spilled.remove_groups(filter, workers)?;
        self.adjust_layout()
    }

    /// Like [`Self::remove_groups`], and leaves no removed key in memory, in a run or in the next
    /// checkpoint. Returns the number of groups.
    pub fn erase_groups(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        self.flush_buffer(workers)?;
        if !self.spilled.is_empty() {
            // A group that is both in a table and in a run is then counted once.
            self.spill_tables()?;
            return self.spilled.erase_groups(filter);
        }
        // The files of runs that were deleted earlier may still be in use.
        self.spilled.erase_groups(filter)?;
        let erase_table = |table: &mut Arc<TimeIndexedGroups>| {
            let ids = filter.find_groups(table, ALL_TIME)?;
            Arc::make_mut(table).erase_groups(&ids);
            Ok(ids.len() as u64)
        };
        let tables = self.tables.iter_mut().collect();
        workers.map(tables, erase_table).into_iter().sum()
    }

    /// Returns the groups in stored form, partitioned by key into `partition_count` partitions. All
    /// buckets of a key are in the same partition, because arrival order is comparable only there.
    pub fn save_partitioned(
        &mut self,
        partition_count: usize,
        workers: &Workers,
    ) -> Result<Vec<SavedGroups>, CellError> {
        let table = self
            .create_snapshot(workers)?
            .to_single_table(ALL_TIME, workers)?;
        let ids = table.collect_ids(..);
        let partition_keys = strip_bucket_starts(table.groups().keys(), &ids);
        table
            .groups()
            .save_partitioned(&ids, &partition_keys, partition_count)
    }

    /// Merges one partition from [`Self::save_partitioned`], before which `arrival_offset` rows
    /// arrived.
    pub fn merge_saved(
        &mut self,
        saved: SavedGroups,
        arrival_offset: u64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let mut groups = self.tables[0].groups().take(&[]);
        groups.load(saved)?;
        self.merge_groups(GroupBatch::new(groups, false), arrival_offset, workers)
    }
}
