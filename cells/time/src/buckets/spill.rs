//! The buckets that have moved to disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weir_core::state::{self, MemoryPool, SegmentId, StateStorage, StateWriter};
use weir_core::{CellError, Workers};
use weir_state::{
    FrozenShard, KeyOrder, KeySelection, Keys, SHARD_COUNT, SpilledSnapshot, SpilledState, all_ids,
};

use super::filter::GroupFilter;
use super::intervals::has_intervals;
use super::ranked::{RankedAccumulators, RankedGroups};
use super::table::{ALL_TIME, TimeIndexedGroups};

/// The assumed size of a group that a reader has copied into memory.
const COPIED_GROUP_BYTES: usize = 128;
/// Up to this many pairs of bucket and key are looked up, or deleted with tombstones. For more, all
/// groups are scanned.
const MAX_LOOKUP_COUNT: usize = 1 << 18;

/// An upper bound of the number of groups of each bucket in the runs, by bucket start.
type BucketSizes = BTreeMap<i64, usize>;

/// Returns each of `keys` in each of the buckets in `starts`, unless there are too many.
fn list_lookups(keys: &Keys, sizes: &BucketSizes, starts: Range<i64>) -> Option<Keys> {
    let mut lookups = Keys::new(keys.types().clone());
    for (&start, _) in sizes.range(starts) {
        if lookups.row_count() + keys.row_count() > MAX_LOOKUP_COUNT {
            return None;
        }
        for row in 0..keys.row_count() {
            lookups.push(keys, row);
            lookups.set_timestamp(lookups.row_count() - 1, start);
        }
    }
    Some(lookups)
}

pub(super) struct SpilledBuckets {
    pub runs: SpilledState<RankedAccumulators>,
    bucket_sizes: Arc<BucketSizes>,
    /// Whether `bucket_sizes` has changed since the last checkpoint.
    is_dirty: bool,
}

impl SpilledBuckets {
    pub fn new(empty_table: TimeIndexedGroups) -> Self {
        Self {
            runs: SpilledState::new(empty_table.into(), KeyOrder::ByTime),
            bucket_sizes: Arc::default(),
            is_dirty: false,
        }
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.runs.attach_storage(storage);
    }

    pub fn is_empty(&self) -> bool {
        self.bucket_sizes.is_empty()
    }

    fn first_start(&self) -> Option<i64> {
        self.bucket_sizes.keys().next().copied()
    }

    /// Returns an upper bound of the number of groups.
    pub fn estimate_group_count(&self) -> usize {
        self.bucket_sizes.values().sum()
    }

    pub fn iter_starts(&self) -> impl Iterator<Item = i64> {
        self.bucket_sizes.keys().copied()
    }

    pub fn memory_pool(&self) -> &MemoryPool {
        &self.runs.storage().memory
    }

    /// Starts to write `tables`, one for each shard, as a run.
    pub fn push_tables(&mut self, tables: Vec<Arc<TimeIndexedGroups>>) -> Result<(), CellError> {
        let bucket_sizes = Arc::make_mut(&mut self.bucket_sizes);
        let mut shards = Vec::with_capacity(tables.len());
        for table in tables {
            for bucket in table.iter_buckets(..) {
                *bucket_sizes.entry(bucket.start).or_default() += bucket.ids.len();
            }
            let groups = RankedGroups::from(Arc::unwrap_or_clone(table));
            shards.push(FrozenShard::new(Arc::new(groups)));
        }
        self.is_dirty = true;
        self.runs.push_table(shards)
    }

    /// Returns `None` if there are no groups.
    pub fn create_snapshot(&self) -> Option<RunSnapshot> {
        (!self.is_empty()).then(|| RunSnapshot {
            runs: self.runs.create_snapshot(),
            bucket_sizes: self.bucket_sizes.clone(),
            copy_limit: self.memory_pool().get_buffer_limit() / COPIED_GROUP_BYTES,
            filter: None,
        })
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.bucket_sizes = Arc::default();
        self.is_dirty = true;
    }

    pub fn remove_buckets_before(&mut self, instant: i64) {
        if self.first_start().is_none_or(|start| start >= instant) {
            return;
        }
        let bucket_sizes = Arc::make_mut(&mut self.bucket_sizes);
        *bucket_sizes = bucket_sizes.split_off(&instant);
        self.is_dirty = true;
        self.runs.remove_before(instant);
        if self.is_empty() {
            self.clear();
        }
    }

    /// Deletes the groups that match `filter`: with tombstones, unless there are too many.
    pub fn remove_groups(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let Some(mut snapshot) = self.create_snapshot() else {
            return Ok(());
        };
        snapshot.filter = Some(filter.clone());
        let no_groups = Arc::new(self.runs.create_empty_state());
        let match_count = AtomicUsize::new(0);
        let create_shard = |shard| {
            let mut frozen = FrozenShard::new(no_groups.clone());
            if filter.may_match_shard(shard) && match_count.load(Relaxed) <= MAX_LOOKUP_COUNT {
                let mut matches = no_groups.take(&[]);
                snapshot.merge_shard(shard, ALL_TIME, &mut matches)?;
                match_count.fetch_add(matches.len(), Relaxed);
                frozen.tombstones = Some(Arc::new(matches.map_states(drop)));
            }
            Ok::<_, CellError>(frozen)
        };
        let shards = workers.map((0..SHARD_COUNT).collect(), create_shard);
        let shards = shards.into_iter().collect::<Result<_, _>>()?;
        if match_count.into_inner() > MAX_LOOKUP_COUNT {
            return self.erase_groups(filter).map(drop);
        }
        self.runs.push_table(shards)
    }

    /// Rewrites the runs without the groups that match `filter`, and returns their number.
    pub fn erase_groups(&mut self, filter: &Arc<GroupFilter>) -> Result<u64, CellError> {
        filter.erase_spilled_keys(&mut self.runs)
    }

    pub fn save_state(
        &mut self,
        manifest_segment: SegmentId,
        sizes_segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        if std::mem::take(&mut self.is_dirty) {
            writer.replace(sizes_segment, &*self.bucket_sizes)?;
        }
        self.runs.save_manifest(manifest_segment, writer)
    }

    pub fn restore_manifest(&mut self, entry: &[u8]) -> Result<(), CellError> {
        self.runs.restore_manifest(entry)
    }

    pub fn restore_sizes(&mut self, entry: &[u8]) -> Result<(), CellError> {
        self.bucket_sizes = Arc::new(state::decode(entry)?);
        Ok(())
    }
}

/// An immutable view of [`SpilledBuckets`].
#[derive(Clone)]
pub(super) struct RunSnapshot {
    runs: SpilledSnapshot<RankedAccumulators>,
    bucket_sizes: Arc<BucketSizes>,
    /// How many groups fit in one buffer of the memory pool.
    pub copy_limit: usize,
    /// Hides the groups that do not match.
    pub filter: Option<Arc<GroupFilter>>,
}

impl RunSnapshot {
    fn get_candidates(&self) -> Option<&Keys> {
        self.filter.as_ref()?.candidates()
    }

    pub fn find_next_start(&self, min_start: i64) -> Option<i64> {
        let (&start, _) = self.bucket_sizes.range(min_start..).next()?;
        Some(start)
    }

    /// Returns an upper bound of the number of groups whose buckets start in `starts`.
    pub fn estimate_group_count(&self, starts: Range<i64>) -> usize {
        let max_size = self.get_candidates().map_or(usize::MAX, Keys::row_count);
        let sizes = self.bucket_sizes.range(starts);
        sizes.map(|(_, &size)| size.min(max_size)).sum()
    }

    pub fn may_have_groups(&self, shard: usize, starts: Range<i64>) -> bool {
        let filter = self.filter.as_ref();
        self.bucket_sizes.range(starts).next().is_some()
            && filter.is_none_or(|filter| filter.may_match_shard(shard))
    }

    /// Merges the groups of `shard` whose buckets start in `starts` into `groups`.
    pub fn merge_shard(
        &self,
        shard: usize,
        starts: Range<i64>,
        groups: &mut RankedGroups,
    ) -> Result<(), CellError> {
        let filter = self.filter.as_ref();
        let keys = filter.and_then(|filter| filter.copy_candidates(shard));
        let keys = keys.filter(|keys| !has_intervals(keys));
        let lookups = keys.and_then(|keys| list_lookups(&keys, &self.bucket_sizes, starts.clone()));
        let selection = match lookups {
            Some(lookups) => KeySelection::Prefixes(lookups),
            None => KeySelection::TimeRange(starts),
        };
        let selector = self.runs.create_selector(&selection);
        for page in self.runs.plan_shard(shard, &selector, None)? {
            let mut page = page.read()?;
            if let Some(filter) = filter {
                page = page.take(&filter.select_ids(page.keys(), &all_ids(page.len()))?);
            }
            groups.merge_all(&page, 0);
        }
        Ok(())
    }
}
