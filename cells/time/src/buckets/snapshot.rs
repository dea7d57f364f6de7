//! Reads buckets that may be spread over shards and runs.

use std::ops::Range;
use std::sync::Arc;

use weir_core::{CellError, Workers};
use weir_state::{KeyOrder, Keys, SHARD_COUNT};

use super::filter::GroupFilter;
use super::ranked::RankedGroups;
use super::spill::RunSnapshot;
use super::table::TimeIndexedGroups;

/// A bucket or window with more groups than this is ordered by shard. The unit tests use a small
/// value, to cover both orders with few records.
pub const MAX_RANK_ORDERED_GROUPS: usize = if cfg!(test) { 8 } else { 1 << 16 };

/// The rows `ids` of `keys` are the results of `group_count` groups, in rank order. Returns the
/// indexes in `ids` in the order of the output, or `None` if that is their present order.
pub fn order_rows(keys: &Keys, ids: &[u32], group_count: usize) -> Option<Vec<u32>> {
    (group_count > MAX_RANK_ORDERED_GROUPS)
        .then(|| KeyOrder::ByTime.partition_rows(&keys.take(ids)).rows)
}

/// A copy of the buckets that start in some range, in one table.
pub struct GatheredBuckets {
    pub table: TimeIndexedGroups,
    /// The end of that range.
    pub end: i64,
}

/// An immutable view of a [`ShardedBuckets`](super::ShardedBuckets).
#[derive(Clone)]
pub struct BucketSnapshot {
    /// One table, or one for each shard. With `runs`, there is one for each shard.
    pub(super) tables: Vec<Arc<TimeIndexedGroups>>,
    pub(super) runs: Option<RunSnapshot>,
}

impl BucketSnapshot {
    /// Returns the table that has all groups, if there is one.
    pub fn as_single_table(&self) -> Option<&TimeIndexedGroups> {
        match self.tables.as_slice() {
            [table] => Some(table),
            _ => None,
        }
    }

    /// Returns whether some groups are on disk.
    pub fn has_runs(&self) -> bool {
        self.runs.is_some()
    }

    /// Returns the first bucket start from `min_start` on. The bucket may be empty if it is on disk.
    pub fn find_next_start(&self, min_start: i64) -> Option<i64> {
        let tables = self.tables.iter();
        let first_buckets = tables.filter_map(|table| table.iter_buckets(min_start..).next());
        let runs = self.runs.as_ref();
        first_buckets
            .map(|bucket| bucket.start)
            .chain(runs.and_then(|runs| runs.find_next_start(min_start)))
            .min()
    }

    /// Returns an upper bound of the number of groups whose buckets start in `starts`. Without
    /// runs, it is exact.
    pub fn estimate_group_count(&self, starts: Range<i64>) -> usize {
        let tables = self.tables.iter();
        let memory_count: usize = tables.map(|table| count_groups(table, &starts)).sum();
        let runs = self.runs.as_ref();
        memory_count + runs.map_or(0, |runs| runs.estimate_group_count(starts))
    }

    /// Returns how many groups a reader may copy into memory at once.
    pub fn get_copy_limit(&self) -> usize {
        let runs = self.runs.as_ref();
        MAX_RANK_ORDERED_GROUPS.max(runs.map_or(0, |runs| runs.copy_limit))
    }

    /// Returns whether more than [`MAX_RANK_ORDERED_GROUPS`] groups have their buckets in `starts`,
    /// so that they can be read with [`Self::read_shard`] in the order of the output.
    pub fn is_ordered_by_shard(&self, starts: Range<i64>) -> Result<bool, CellError> {
        let may_exceed_limit = self.estimate_group_count(starts.clone()) > MAX_RANK_ORDERED_GROUPS;
        if !may_exceed_limit || self.runs.is_none() {
            return Ok(may_exceed_limit);
        }
        let mut group_count = 0;
        for shard in 0..SHARD_COUNT {
            group_count += count_groups(&*self.read_shard(shard, starts.clone())?, &starts);
            if group_count > MAX_RANK_ORDERED_GROUPS {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns how many shards of the buckets in `starts` a reader may load at once.
    pub fn get_loaded_shard_limit(&self, starts: Range<i64>) -> usize {
        if self.runs.is_none() {
            return SHARD_COUNT;
        }
        let groups_per_shard = self.estimate_group_count(starts) / SHARD_COUNT + 1;
        (self.get_copy_limit() / groups_per_shard).clamp(1, SHARD_COUNT)
    }

    /// Returns a table that has the groups of `shard` whose buckets start in `starts`. It may have
    /// other buckets too.
    pub fn read_shard(
        &self,
        shard: usize,
        starts: Range<i64>,
    ) -> Result<Arc<TimeIndexedGroups>, CellError> {
        let table = &self.tables[shard];
        match &self.runs {
            Some(runs) if runs.may_have_groups(shard, starts.clone()) => {
                let mut groups = RankedGroups::from(table.take(&table.collect_ids(starts.clone())));
                runs.merge_shard(shard, starts, &mut groups)?;
                Ok(Arc::new(groups.into()))
            }
            _ => Ok(table.clone()),
        }
    }

    /// Copies the groups whose buckets start in `starts` into one table.
    fn gather_buckets(
        &self,
        starts: Range<i64>,
        workers: &Workers,
    ) -> Result<TimeIndexedGroups, CellError> {
        let read_shard = |shard| self.read_shard(shard, starts.clone());
        let shards = 0..self.tables.len();
        let tables: Result<Vec<_>, _> = match self.runs {
            Some(_) => workers
                .map(shards.collect(), read_shard)
                .into_iter()
                .collect(),
            None => shards.map(read_shard).collect(),
        };
        Ok(concatenate_tables(&tables?, &starts))
    }

    /// Returns a table that has all groups whose buckets start in `starts`, and possibly others.
    pub fn to_single_table(
        &self,
        starts: Range<i64>,
        workers: &Workers,
    ) -> Result<Arc<TimeIndexedGroups>, CellError> {
        match self.tables.as_slice() {
            [table] => Ok(table.clone()),
            _ => self.gather_buckets(starts, workers).map(Arc::new),
        }
    }

    /// Gathers the buckets in `required`, and later ones that start before `max_end`, so that the
    /// cost of visiting every shard is amortized over many groups.
    pub fn gather_with_read_ahead(
        &self,
        required: Range<i64>,
        max_end: i64,
        workers: &Workers,
    ) -> Result<GatheredBuckets, CellError> {
        let required_count = self.estimate_group_count(required.clone());
        let extra_count = required_count.max(MAX_RANK_ORDERED_GROUPS);
        let end = self.find_read_ahead_end(required.clone(), max_end, extra_count);
        let table = self.gather_buckets(required.start..end, workers)?;
        Ok(GatheredBuckets { table, end })
    }

    /// Returns an end to which `required` can be extended by at most `extra_count` groups, whose
    /// buckets start before `max_end`.
    pub(super) fn find_read_ahead_end(
        &self,
        required: Range<i64>,
        max_end: i64,
        extra_count: usize,
    ) -> i64 {
        let mut remaining_count = extra_count;
        let mut end = required.end;
        let mut step = 1_i64;
        // An exponential search for the end, which shortens its step after an overshoot.
        while step > 0
            && let Some(next_start) = self.find_next_start(end).filter(|&start| start < max_end)
        {
            let next_end = next_start.saturating_add(step).min(max_end);
            let group_count = self.estimate_group_count(next_start..next_end);
            if group_count <= remaining_count {
                remaining_count -= group_count;
                step = (next_end - required.start).max(step);
                end = next_end;
            } else if remaining_count < MAX_RANK_ORDERED_GROUPS / 2 {
                break;
            } else {
                step /= 4;
            }
        }
        let next_start = self.find_next_start(end).unwrap_or(max_end);
        next_start.min(max_end).max(end)
    }

    /// Returns a snapshot of the groups that match `filter`, which must not be read outside `starts`.
    /// With a filter, it shares no table with this one.
    pub fn select_groups(
        &self,
        starts: Range<i64>,
        filter: Option<&Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<Self, CellError> {
        let Some(filter) = filter else {
            return Ok(self.clone());
        };
        let empty_table = Arc::new(self.tables[0].take(&[]));
        let mut tables = vec![empty_table; self.tables.len()];
        for matches in find_matches(&self.tables, starts, filter, workers)? {
            tables[matches.shard] = Arc::new(self.tables[matches.shard].take(&matches.ids));
        }
        let mut runs = self.runs.clone();
        if let Some(runs) = &mut runs {
            runs.filter = Some(filter.clone());
        }
        Ok(Self { tables, runs })
    }
}

/// The groups of one table that match a filter.
pub(super) struct ShardMatches {
    pub shard: usize,
    pub ids: Vec<u32>,
}

/// Returns the groups of `tables` that match `filter` and whose buckets start in `starts`.
pub(super) fn find_matches(
    tables: &[Arc<TimeIndexedGroups>],
    starts: Range<i64>,
    filter: &GroupFilter,
    workers: &Workers,
) -> Result<Vec<ShardMatches>, CellError> {
    let mut shards: Vec<usize> = (0..tables.len()).collect();
    if tables.len() == SHARD_COUNT {
        shards.retain(|&shard| filter.may_match_shard(shard));
    }
    let results = workers.map(shards, |shard| {
        let ids = filter.find_groups(&tables[shard], starts.clone())?;
        Ok((!ids.is_empty()).then_some(ShardMatches { shard, ids }))
    });
    results.into_iter().filter_map(Result::transpose).collect()
}

fn count_groups(table: &TimeIndexedGroups, starts: &Range<i64>) -> usize {
    let buckets = table.iter_buckets(starts.clone());
    buckets.map(|bucket| bucket.ids.len()).sum()
}

/// The derived order is that of a table's index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupLocation {
    bucket_start: i64,
    rank: u64,
    table_index: u32,
    id: u32,
}

/// Copies the groups whose buckets start in `starts` from `tables`, which share no key.
pub(super) fn concatenate_tables(
    tables: &[Arc<TimeIndexedGroups>],
    starts: &Range<i64>,
) -> TimeIndexedGroups {
    let mut locations = Vec::new();
    for (table_index, table) in (0..).zip(tables) {
        for bucket in table.iter_buckets(starts.clone()) {
            locations.extend(bucket.ids.iter().map(|&id| GroupLocation {
                bucket_start: bucket.start,
                rank: table.get_rank(id),
                table_index,
                id,
            }));
        }
    }
    // The stable sort merges the runs that are already sorted.
    locations.sort();

    let mut groups = tables[0].groups().take(&[]);
    let mut keys = Keys::new(groups.key_types().clone());
    let mut target_ids = vec![Vec::new(); tables.len()];
    let mut source_ids = vec![Vec::new(); tables.len()];
    for (target_id, location) in (0..).zip(&locations) {
        let table_index = location.table_index as usize;
        keys.push(tables[table_index].groups().keys(), location.id as usize);
        target_ids[table_index].push(target_id);
        source_ids[table_index].push(location.id);
    }
    groups.intern(&keys, 0..locations.len());
    for (index, table) in tables.iter().enumerate() {
        let source = &table.groups().states;
        groups
            .states
            .merge(&target_ids[index], source, &source_ids[index], 0);
    }
    let ranks = locations.iter().map(|location| location.rank).collect();
    TimeIndexedGroups::from_ranked_groups(groups, ranks)
}
