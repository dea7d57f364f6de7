//! One table of groups in memory, with an index by bucket start.

mod checkpoint;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use smallvec::SmallVec;
use weir_aggregate::Groups;
use weir_state::{KeyedRows, Keys, RowRange, all_ids, map_retained_ids, retain_values};

/// The range that includes every bucket start.
pub const ALL_TIME: Range<i64> = i64::MIN..i64::MAX;

/// An estimate of the size of the index, for each group and for each bucket.
const INDEX_BYTES_PER_GROUP: usize = 24;
const INDEX_BYTES_PER_BUCKET: usize = 80;

/// Compaction starts only when there are more removed groups than this.
const COMPACTION_THRESHOLD: usize = 1024;

/// Returns the rows `ids` of `keys` with their bucket starts set to zero, so that a key has the
/// same encoding in every bucket.
pub fn strip_bucket_starts(keys: &Keys, ids: &[u32]) -> Keys {
    let mut keys = keys.take(ids);
    for row in 0..ids.len() {
        keys.set_timestamp(row, 0);
    }
    keys
}

pub struct Bucket<'a> {
    pub start: i64,
    /// The bucket's groups, in rank order.
    pub ids: &'a [u32],
}

/// All buckets share one key table, so a batch is accumulated in one pass however many buckets it
/// spans. A clone is a copy-on-write snapshot.
#[derive(Clone)]
pub struct TimeIndexedGroups {
    /// A release in progress shares the groups, which are copied only if they change meanwhile.
    groups: Arc<Groups>,
    /// A bucket of intervals often has one group, which then needs no allocation.
    ids_by_bucket_start: BTreeMap<i64, SmallVec<[u32; 4]>>,
    /// Whether each group is in a bucket. The other groups are empty, and await compaction.
    is_live: Vec<bool>,
    /// The rank of each live group. Ranks are distinct within a bucket.
    ranks: Vec<u64>,
    removed_count: usize,
    /// The buckets that start before this instant have been removed since the last checkpoint.
    removed_before: i64,
}

impl TimeIndexedGroups {
    /// Indexes all of `groups`, ranked by id.
    pub fn new(groups: Groups) -> Self {
        let ranks = (0..groups.len() as u64).collect();
        Self::from_ranked_groups(groups, ranks)
    }

    /// Indexes all of `groups`, which have these `ranks`.
    pub(super) fn from_ranked_groups(groups: Groups, ranks: Vec<u64>) -> Self {
        let keys = groups.keys();
        let mut ids = all_ids(groups.len());
        let get_sort_key = |&id: &u32| (keys.get_timestamp(id as usize), ranks[id as usize]);
        if !ids.is_sorted_by_key(get_sort_key) {
            ids.sort_by_cached_key(get_sort_key);
        }
        let mut table = Self {
            is_live: vec![true; groups.len()],
            groups: Arc::new(groups),
            ids_by_bucket_start: BTreeMap::new(),
            ranks,
            removed_count: 0,
            removed_before: i64::MIN,
        };
        table.append_to_buckets(&ids);
        table
    }

    /// Returns the groups that have not been removed, and their ranks.
    pub(super) fn into_ranked_groups(mut self) -> (Groups, Vec<u64>) {
        if self.removed_count > 0 {
            self.compact_groups();
        }
        (Arc::unwrap_or_clone(self.groups), self.ranks)
    }

    /// Returns a table with a copy of the groups `ids`.
    pub(super) fn take(&self, ids: &[u32]) -> Self {
        let ranks = ids.iter().map(|&id| self.get_rank(id)).collect();
        Self::from_ranked_groups(self.groups.take(ids), ranks)
    }

    #[inline]
    pub(super) fn get_rank(&self, id: u32) -> u64 {
        self.ranks[id as usize]
    }

    #[inline]
    pub(super) fn is_live(&self, id: u32) -> bool {
        self.is_live[id as usize]
    }

    /// Returns the id of the group at `row` of `keys`, unless it is absent or has been removed.
    pub(super) fn find_group(&self, keys: &Keys, row: usize) -> Option<u32> {
        let id = self.groups.find(keys, row)?;
        self.is_live[id as usize].then_some(id)
    }

    pub(super) fn bucket_count(&self) -> usize {
        self.ids_by_bucket_start.len()
    }

    /// Estimates the allocated bytes.
    pub fn memory_size(&self) -> usize {
        self.groups.memory_size()
            + self.is_live.len() * INDEX_BYTES_PER_GROUP
            + self.bucket_count() * INDEX_BYTES_PER_BUCKET
    }

    /// Returns the table to which ids refer. It may also contain removed groups.
    pub fn groups(&self) -> &Arc<Groups> {
        &self.groups
    }

    /// Returns the number of groups in all buckets.
    pub fn group_count(&self) -> usize {
        self.is_live.len() - self.removed_count
    }

    /// Returns the buckets that start in `starts`, in the order of time.
    pub fn iter_buckets(&self, starts: impl RangeBounds<i64>) -> impl Iterator<Item = Bucket<'_>> {
        self.ids_by_bucket_start
            .range(starts)
            .map(|(&start, ids)| Bucket { start, ids })
    }

    /// Returns the groups of the buckets that start in `starts`, in the order of time.
    pub fn collect_ids(&self, starts: impl RangeBounds<i64>) -> Vec<u32> {
        let mut ids = Vec::new();
        self.find_groups(starts, &mut ids);
        ids
    }

    /// Like [`Self::collect_ids`], but appends to `ids`.
    pub fn find_groups(&self, starts: impl RangeBounds<i64>, ids: &mut Vec<u32>) {
        for bucket in self.iter_buckets(starts) {
            ids.extend_from_slice(bucket.ids);
        }
    }

    /// Like [`Self::find_groups`], for only the key at `row` of `keys`. Overwrites the bucket start
    /// of that row.
    pub fn find_groups_of_key(
        &self,
        starts: Range<i64>,
        keys: &mut Keys,
        row: usize,
        ids: &mut Vec<u32>,
    ) {
        for bucket in self.iter_buckets(starts) {
            keys.set_timestamp(row, bucket.start);
            ids.extend(self.find_group(keys, row));
        }
    }

    /// Accumulates `rows` of `batch`, before which `arrival_offset` rows arrived.
    pub fn accumulate_rows(&mut self, batch: &KeyedRows, rows: Range<usize>, arrival_offset: u64) {
        let first_rank = arrival_offset + rows.start as u64;
        let ids = Arc::make_mut(&mut self.groups).accumulate_rows(batch, rows, arrival_offset);
        self.index_groups(&ids, |index| first_rank + index as u64);
    }

    /// Accumulates `ranges`, which are in their order of arrival.
    pub(super) fn accumulate_ranges(&mut self, ranges: &[RowRange<'_>]) {
        if ranges.is_empty() {
            return;
        }
        let ids_by_range = Arc::make_mut(&mut self.groups).accumulate_ranges(ranges);
        for (range, ids) in ranges.iter().zip(ids_by_range) {
            let positions = range.batch.arguments.positions.as_deref();
            self.index_groups(&ids, |index| {
                let row = range.rows.start + index;
                range.arrival_offset + positions.map_or(row as u64, |rows| rows[row].into())
            });
        }
    }

    /// Merges the `groups` of a batch before which `arrival_offset` rows arrived.
    pub fn merge_groups(&mut self, groups: &Groups, arrival_offset: u64) {
        let ids = Arc::make_mut(&mut self.groups).merge_all(groups, arrival_offset);
        self.index_groups(&ids, |index| arrival_offset + index as u64);
    }

    /// Like [`Self::merge_groups`], for the ascending `source_ids` of `groups`. A new group gets
    /// the rank `first_rank` plus its source id.
    pub(super) fn merge_selected_groups(
        &mut self,
        groups: &Groups,
        source_ids: &[u32],
        arrival_offset: u64,
        first_rank: u64,
    ) {
        let keys = groups.keys().take(source_ids);
        let target = Arc::make_mut(&mut self.groups);
        let ids = target.merge(&keys, &groups.states, source_ids, arrival_offset);
        self.index_groups(&ids, |index| first_rank + u64::from(source_ids[index]));
    }

    /// Adds each of `ids` that is new or was removed to its bucket. `compute_rank` receives an index
    /// in `ids`, and must increase with it within each bucket.
    fn index_groups(&mut self, ids: &[u32], compute_rank: impl Fn(usize) -> u64) {
        self.removed_count += self.groups.len() - self.is_live.len();
        self.is_live.resize(self.groups.len(), false);
        self.ranks.resize(self.groups.len(), 0);
        let mut new_ids = Vec::new();
        for (index, &id) in ids.iter().enumerate() {
            if !std::mem::replace(&mut self.is_live[id as usize], true) {
                self.ranks[id as usize] = compute_rank(index);
                new_ids.push(id);
            }
        }
        self.removed_count -= new_ids.len();
        self.append_to_buckets(&new_ids);
    }

    fn append_to_buckets(&mut self, new_ids: &[u32]) {
        let keys = self.groups.keys();
        let get_bucket_start = |id: u32| keys.get_timestamp(id as usize);
        for run in new_ids.chunk_by(|&a, &b| get_bucket_start(a) == get_bucket_start(b)) {
            self.ids_by_bucket_start
                .entry(get_bucket_start(run[0]))
                .or_default()
                .extend_from_slice(run);
        }
    }

    /// Removes the buckets that start before `instant`. This may compact the table, which reassigns
    /// the ids.
    pub fn remove_buckets_before(&mut self, instant: i64) {
        self.clear_buckets_before(instant);
        self.compact_if_sparse();
    }

    /// Replaces the buckets that start before `instant` with `source`, which has no later bucket.
    pub(super) fn replace_buckets_before(&mut self, instant: i64, source: &Self) {
        self.remove_buckets_before(instant);
        let source_ids = source.collect_ids(..);
        let keys = source.groups.keys().take(&source_ids);
        let groups = Arc::make_mut(&mut self.groups);
        let ids = groups.merge(&keys, &source.groups.states, &source_ids, 0);
        self.index_groups(&ids, |index| source.get_rank(source_ids[index]));
    }

    /// Removes the distinct groups `ids`. This may compact the table, which reassigns the ids.
    pub fn remove_groups(&mut self, ids: &[u32]) {
        self.clear_groups(ids);
        Arc::make_mut(&mut self.groups).log_removal(ids);
        self.compact_if_sparse();
    }

    /// Like [`Self::remove_groups`], and leaves no removed key in memory or in the next checkpoint.
    pub fn erase_groups(&mut self, ids: &[u32]) {
        self.clear_groups(ids);
        self.compact_groups();
    }

    fn compact_if_sparse(&mut self) {
        if self.removed_count > COMPACTION_THRESHOLD.max(self.is_live.len() / 2) {
            self.compact_groups();
        }
    }

    /// Empties the groups of the buckets that start before `instant`, and leaves their keys.
    fn clear_buckets_before(&mut self, instant: i64) {
        while let Some(bucket) = self.ids_by_bucket_start.first_entry()
            && *bucket.key() < instant
        {
            let ids = bucket.remove();
            self.mark_removed(&ids);
            self.removed_before = self.removed_before.max(instant);
        }
    }

    /// Empties the groups `ids` and takes them out of their buckets, but leaves their keys.
    fn clear_groups(&mut self, ids: &[u32]) {
        if ids.is_empty() {
            return;
        }
        self.mark_removed(ids);
        let keys = self.groups.keys();
        let starts = ids.iter().map(|&id| keys.get_timestamp(id as usize));
        for start in BTreeSet::from_iter(starts) {
            let bucket_ids = self.ids_by_bucket_start.entry(start).or_default();
            bucket_ids.retain(|id| self.is_live[*id as usize]);
            if bucket_ids.is_empty() {
                self.ids_by_bucket_start.remove(&start);
            }
        }
    }

    fn mark_removed(&mut self, ids: &[u32]) {
        let groups = Arc::make_mut(&mut self.groups);
        groups.states.reset_groups(ids);
        // The next checkpoint must write an entry for the removal.
        groups.mark_dirty([]);
        for &id in ids {
            self.is_live[id as usize] = false;
        }
        self.removed_count += ids.len();
    }

    /// Deletes the keys of the removed groups.
    fn compact_groups(&mut self) {
        let mut live_ids = all_ids(self.is_live.len());
        live_ids.retain(|&id| self.is_live[id as usize]);
        let new_ids = map_retained_ids(&live_ids, self.is_live.len());
        for id in self.ids_by_bucket_start.values_mut().flatten() {
            *id = new_ids[*id as usize];
        }
        Arc::make_mut(&mut self.groups).retain_ids(&live_ids);
        retain_values(&mut self.ranks, &live_ids, 1);
        self.is_live = vec![true; live_ids.len()];
        self.removed_count = 0;
    }
}

#[cfg(test)]
mod tests {
    use weir_aggregate::{AggregationSettings, Query, QueryShape};
    use weir_core::{BuildContext, Field, Type};

    use super::*;
    use crate::event_time::to_timestamp_column;

    #[test]
    fn compaction_bounds_the_table_and_keeps_the_index_valid() {
        let shape = QueryShape {
            has_timestamp_key: true,
            leading_fields: vec![Field::new("start", Type::Timestamp)],
            ..QueryShape::default()
        };
        let settings = AggregationSettings::default();
        let query = Query::build(&settings, shape, &mut BuildContext::default()).unwrap();
        let mut indexed = TimeIndexedGroups::new(query.create_groups());
        for first_start in (0..100_000).step_by(100) {
            let mut batch = query.create_groups();
            let starts = to_timestamp_column((first_start..first_start + 100).collect());
            batch.intern(&Keys::encode(batch.key_types(), &[starts], 100), 0..100);
            indexed.merge_groups(&batch, 0);
            indexed.remove_buckets_before(first_start);

            assert!(indexed.groups().len() < 2 * COMPACTION_THRESHOLD);
            for bucket in indexed.iter_buckets(..) {
                let keys = indexed.groups().keys();
                assert_eq!(keys.get_timestamp(bucket.ids[0] as usize), bucket.start);
            }
        }
    }
}
