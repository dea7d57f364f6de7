//! The buckets of a rollup, with their retention and checkpoints.

mod corrections;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_aggregate::{GroupPage, GroupPages, KeyFilter, Query, SavedGroups};
use weir_core::state::{self, BucketStore, MemoryPool, SegmentId, StateStorage, StateWriter};
use weir_core::time::{CalendarUnit, DAY};
use weir_core::{CellError, Column, Workers};
use weir_state::{Keys, encode_partials};

use super::granularities::{AggregatedBatch, Granularities};
use super::stored::{LevelRange, MemoryGroups, StoredBuckets, TableStatus};
use crate::buckets::{ALL_TIME, BucketSegments, GroupFilter, ShardedBuckets, TimeIndexedGroups};

/// The segment of the [`Progress`]. One segment for each calendar unit follows.
const PROGRESS_SEGMENT: SegmentId = 1;

/// Retention ignores an event time that is more than this far ahead of the clock, so that a
/// mistyped year does not expire all other buckets.
const MAX_TRUSTED_AHEAD: i64 = DAY;

fn get_unit_segments(unit: CalendarUnit) -> BucketSegments {
    BucketSegments {
        table: PROGRESS_SEGMENT + 1 + unit as SegmentId,
    }
}

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
struct Progress {
    arrived_row_count: u64,
    row_count_at_reset: u64,
    row_count_at_release: u64,
    /// The maximum event time, capped at the clock. Retention is measured back from this instant.
    max_event_time: i64,
    /// The hash of the `select` that computed the results in the bucket store. With `None`, the
    /// contents of the store are obsolete, as after a reset.
    stored_select_hash: Option<String>,
}

impl Progress {
    const INITIAL: Self = Self {
        arrived_row_count: 0,
        row_count_at_reset: 0,
        row_count_at_release: 0,
        max_event_time: i64::MIN,
        stored_select_hash: None,
    };
}

/// The fields that precede the groups in a partial state. Part of the stored format.
#[derive(Serialize, Deserialize)]
struct PartialHeader {
    row_count: u64,
    max_event_time: i64,
}

/// Creates the buckets of `level_count` levels, each of which stays in one table in memory.
fn create_levels(query: &Query, level_count: usize) -> Vec<ShardedBuckets> {
    let create_level = |_| ShardedBuckets::new(query.create_groups(), false);
    (0..level_count).map(create_level).collect()
}

pub struct RollupState {
    query: Arc<Query>,
    granularities: Arc<Granularities>,
    /// The hash of the current `select`.
    select_hash: String,
    /// The buckets of each level. With a bucket store, they have only the records that arrived
    /// since the last checkpoint.
    buckets_by_level: Vec<ShardedBuckets>,
    stored_buckets: Option<StoredBuckets>,
    memory: Arc<MemoryPool>,
    progress: Progress,
}

impl RollupState {
    pub fn new(query: Arc<Query>, granularities: Arc<Granularities>, select_hash: String) -> Self {
        let buckets_by_level = create_levels(&query, granularities.len());
        Self {
            query,
            granularities,
            select_hash,
            buckets_by_level,
            stored_buckets: None,
            memory: Arc::default(),
            progress: Progress::INITIAL,
        }
    }

    /// Lets the buckets split into shards and spill, until [`Self::attach_bucket_store`].
    pub fn attach_storage(&mut self, storage: &StateStorage) {
        self.memory = storage.memory.clone();
        for buckets in &mut self.buckets_by_level {
            buckets.is_parallel = true;
            buckets.attach_storage(storage.clone());
        }
    }

    pub fn attach_bucket_store(&mut self, store: Arc<dyn BucketStore>) {
        self.buckets_by_level = create_levels(&self.query, self.granularities.len());
        let reservation = self.memory.register_table();
        self.stored_buckets = Some(StoredBuckets::new(store, self.query.clone(), reservation));
    }

    /// Returns the number of rows that had arrived at the last release.
    pub fn row_count_at_release(&self) -> u64 {
        self.progress.row_count_at_release
    }

    pub fn mark_released(&mut self) {
        self.progress.row_count_at_release = self.progress.arrived_row_count;
    }

    fn clear_memory(&mut self) {
        for buckets in &mut self.buckets_by_level {
            buckets.clear();
        }
    }

    /// Discards all buckets. The next checkpoint empties the bucket store.
    pub fn reset_buckets(&mut self) {
        self.clear_memory();
        self.progress.row_count_at_reset = self.progress.arrived_row_count;
        self.progress.max_event_time = i64::MIN;
        self.progress.stored_select_hash = None;
    }

    fn get_min_retained_start(&self, level: usize) -> i64 {
        self.granularities
            .get_min_retained_start(level, self.progress.max_event_time)
    }

    /// Returns the part of `bucket_starts` that has not expired at `level`.
    pub fn clamp_to_retention(&self, level: usize, bucket_starts: Range<i64>) -> Range<i64> {
        let start = bucket_starts.start.max(self.get_min_retained_start(level));
        start.min(bucket_starts.end)..bucket_starts.end
    }

    /// Merges `batch` into the buckets, and removes the buckets that have expired.
    pub fn merge_batch(
        &mut self,
        batch: AggregatedBatch,
        now: i64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self.granularities.has_retention() {
            // The previous maximum is later than `now` if the clock has been set back.
            let mut max_event_time = self.progress.max_event_time.min(now);
            for &event_time in Column::new(&batch.timestamps).as_integers() {
                if event_time <= now + MAX_TRUSTED_AHEAD {
                    max_event_time = max_event_time.max(event_time.min(now));
                }
            }
            self.progress.max_event_time = max_event_time;
        }
        for (level, groups) in batch.groups_by_level.into_iter().enumerate() {
            let min_start = self.get_min_retained_start(level);
            let buckets = &mut self.buckets_by_level[level];
            buckets.merge_groups(groups, self.progress.arrived_row_count, workers)?;
            buckets.remove_buckets_before(min_start, workers)?;
            self.granularities[level].set_sharded(buckets.is_sharded());
        }
        self.progress.arrived_row_count += batch.timestamps.len() as u64;
        self.check_unflushed_memory();
        Ok(())
    }

    fn check_unflushed_memory(&mut self) {
        let tables = self
            .buckets_by_level
            .iter()
            .filter_map(ShardedBuckets::as_single_table);
        if let Some(stored_buckets) = &mut self.stored_buckets {
            let measure_bytes = || tables.map(TimeIndexedGroups::memory_size).sum();
            stored_buckets.check_memory(self.progress.arrived_row_count, measure_bytes);
        }
    }

    /// Accumulates the buffered batches. It must precede [`Self::read_levels`].
    pub fn flush_buffers(&mut self, workers: &Workers) -> Result<(), CellError> {
        for buckets in &mut self.buckets_by_level {
            buckets.flush_buffer(workers)?;
        }
        Ok(())
    }

    /// Returns the buckets of `level` if all of them are in one table. Otherwise the caller must use
    /// [`Self::read_levels`].
    pub fn get_resident_buckets(&self, level: usize) -> Option<&TimeIndexedGroups> {
        match self.stored_buckets {
            Some(_) => None,
            None => self.buckets_by_level[level].as_single_table(),
        }
    }

    fn get_table_status(&self) -> TableStatus {
        match &self.progress.stored_select_hash {
            None => TableStatus::Obsolete,
            Some(hash) if *hash == self.select_hash => TableStatus::Current,
            Some(_) => TableStatus::OutdatedResults,
        }
    }

    /// Returns the retained part of `bucket_starts` at `level`, with its groups that match `filter`
    /// and are not in the bucket store.
    fn select_range(
        &self,
        level: usize,
        bucket_starts: Range<i64>,
        filter: Option<&Arc<GroupFilter>>,
    ) -> Result<LevelRange, CellError> {
        let bucket_starts = self.clamp_to_retention(level, bucket_starts);
        let workers = Workers::new(1);
        let table = self.buckets_by_level[level]
            .create_unflushed_snapshot()
            .select_groups(bucket_starts.clone(), filter, &workers)?
            .to_single_table(bucket_starts.clone(), &workers)?;
        Ok(LevelRange {
            table_name: self.granularities[level].unit.name(),
            memory: MemoryGroups {
                groups: table.groups().clone(),
                ids: table.collect_ids(bucket_starts.clone()),
            },
            bucket_starts,
        })
    }

    /// Returns a snapshot of the groups of `levels` whose buckets start in `bucket_starts`, by level
    /// and then by time. With `prefixes`, returns only the keys that start with one of them.
    pub fn read_levels(
        &self,
        levels: Range<usize>,
        bucket_starts: Range<i64>,
        prefixes: Option<&Keys>,
    ) -> GroupPages {
        let filter = prefixes.map(|keys| GroupFilter::from_prefixes(keys.clone(), &self.query));
        let Some(stored_buckets) = &self.stored_buckets else {
            let read_level = |level: usize| {
                self.buckets_by_level[level]
                    .create_unflushed_snapshot()
                    .into_pages(
                        self.clamp_to_retention(level, bucket_starts.clone()),
                        filter.clone(),
                        self.granularities[level].unit.name(),
                    )
            };
            let pages_by_level: Vec<_> = levels.map(read_level).collect();
            return Box::new(pages_by_level.into_iter().flatten());
        };
        levels
            .map(|level| self.select_range(level, bucket_starts.clone(), filter.as_ref()))
            .collect::<Result<_, _>>()
            .and_then(|ranges| {
                stored_buckets.read_levels(self.get_table_status(), ranges, prefixes)
            })
            .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    /// Makes the next checkpoint delete the groups that match `condition` from the bucket store.
    /// Returns the number of those groups, stored or not, or `None` if there is no bucket store.
    fn remove_stored_groups(&mut self, condition: &KeyFilter) -> Result<Option<u64>, CellError> {
        let pages = self.read_levels(0..self.granularities.len(), ALL_TIME, condition.prefixes());
        let Some(stored_buckets) = &mut self.stored_buckets else {
            return Ok(None);
        };
        let mut removed_count = 0;
        for page in pages {
            let GroupPage {
                groups, mut ids, ..
            } = page?;
            condition.retain_ids(groups.keys(), &mut ids)?;
            removed_count += ids.len() as u64;
            stored_buckets.remove_keys(groups.keys(), &ids)?;
        }
        Ok(Some(removed_count))
    }

    /// Removes the groups that match `condition`.
    pub fn remove_groups(
        &mut self,
        condition: KeyFilter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.remove_stored_groups(&condition)?;
        let filter = GroupFilter::from_condition(condition, &self.query);
        for buckets in &mut self.buckets_by_level {
            buckets.remove_groups(&filter, workers)?;
        }
        Ok(())
    }

    /// Like [`Self::remove_groups`], and leaves no trace of the groups. Returns their number.
    pub fn erase_groups(
        &mut self,
        condition: KeyFilter,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        let count_with_store = self.remove_stored_groups(&condition)?;
        let filter = GroupFilter::from_condition(condition, &self.query);
        let mut erased_count = 0;
        for buckets in &mut self.buckets_by_level {
            erased_count += buckets.erase_groups(&filter, workers)?;
        }
        Ok(count_with_store.unwrap_or(erased_count))
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let table_status = self.get_table_status();
        if let Some(mut stored_buckets) = self.stored_buckets.take() {
            let changes = (0..self.granularities.len())
                .map(|level| self.select_range(level, ALL_TIME, None))
                .collect::<Result<_, _>>()
                .and_then(|ranges| stored_buckets.flush_levels(table_status, ranges));
            self.stored_buckets = Some(stored_buckets);
            writer.bucket_changes.extend(changes?);
            self.clear_memory();
        } else {
            for (granularity, buckets) in self.granularities.iter().zip(&mut self.buckets_by_level)
            {
                buckets.spill_before_checkpoint(workers)?;
                buckets.save_state(get_unit_segments(granularity.unit), writer, workers)?;
            }
        }
        self.progress.stored_select_hash = Some(self.select_hash.clone());
        let is_empty = self.progress.arrived_row_count == self.progress.row_count_at_reset;
        writer.key_count = is_empty.then_some(0);
        writer.replace(PROGRESS_SEGMENT, &self.progress)
    }

    pub fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        for (granularity, buckets) in self.granularities.iter().zip(&mut self.buckets_by_level) {
            let segments = get_unit_segments(granularity.unit);
            if segments.contains(segment) {
                return buckets.restore_state(segments, segment, bytes);
            }
        }
        self.progress = state::decode(bytes)?;
        Ok(())
    }

    /// Encodes the buckets as `shard_count` partial states, and reinitializes the state.
    pub fn split_state(
        &mut self,
        shard_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        let mut shards_by_level = Vec::new();
        for buckets in &mut self.buckets_by_level {
            shards_by_level.push(buckets.save_partitioned(shard_count, workers)?);
            buckets.clear();
        }
        self.stored_buckets = None;
        let progress = std::mem::replace(&mut self.progress, Progress::INITIAL);
        let header = PartialHeader {
            row_count: progress.arrived_row_count,
            max_event_time: progress.max_event_time,
        };
        encode_partials(&header, &shards_by_level, shard_count)
    }

    /// Merges one of the partial states that [`Self::split_state`] returned.
    pub fn merge_state(&mut self, partial: &[u8], workers: &Workers) -> Result<(), CellError> {
        let (header, groups_by_level): (PartialHeader, Vec<SavedGroups>) = state::decode(partial)?;
        self.progress.max_event_time = self.progress.max_event_time.max(header.max_event_time);
        for (level, groups) in (0..self.granularities.len()).zip(groups_by_level) {
            let min_start = self.get_min_retained_start(level);
            let buckets = &mut self.buckets_by_level[level];
            buckets.merge_saved(groups, self.progress.arrived_row_count, workers)?;
            buckets.remove_buckets_before(min_start, workers)?;
        }
        self.progress.arrived_row_count += header.row_count;
        self.check_unflushed_memory();
        Ok(())
    }
}
