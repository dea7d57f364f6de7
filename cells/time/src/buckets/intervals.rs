//! Buckets whose keys are prefixed with an interval, instead of with a bucket start.
//!
//! The *end* of the interval takes the role of the bucket start, so one bucket has all intervals
//! that end at the same instant. Such buckets may be as numerous as the keys.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use weir_aggregate::Accumulators;
use weir_core::time::DAY;
use weir_core::{CellError, Type, Workers};
use weir_state::Keys;

use super::sharded::ShardedBuckets;
use super::snapshot::{BucketSnapshot, MAX_RANK_ORDERED_GROUPS};

/// At most this many groups are moved back from disk ahead of their ends.
const MAX_PRELOADED_GROUPS: usize = MAX_RANK_ORDERED_GROUPS / 4;
/// A preloaded interval ends within this duration.
const MAX_PRELOAD_DURATION: i64 = 366 * DAY;

/// The type of a key column that has a result of [`Keys::encode_interval`].
pub const INTERVAL_TYPE: Type = Type::Wide;

/// Returns whether `keys`, which must be the keys of buckets, are prefixed with intervals. A key
/// cannot then be looked up in a bucket, because the start of its interval is unknown.
pub fn has_intervals(keys: &Keys) -> bool {
    keys.types().first() == Some(&INTERVAL_TYPE)
}

/// A copy of some groups, in the order of the output.
pub struct OrderedGroups {
    pub keys: Keys,
    pub accumulators: Accumulators,
}

/// The derived order is that of the output.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IntervalLocation {
    end: i64,
    start: i64,
    rank: u64,
    row: u32,
}

impl BucketSnapshot {
    /// Returns a range of interval ends from `first_end` on and before `max_end`, whose groups
    /// amortize the cost of visiting every shard.
    pub fn find_interval_range(&self, first_end: i64, max_end: i64) -> Range<i64> {
        // While windows fire continuously, few are due at once, and the search is not needed.
        if self.find_next_start(max_end).is_some()
            && self.estimate_group_count(first_end..max_end) <= MAX_RANK_ORDERED_GROUPS
        {
            return first_end..max_end;
        }
        let required = first_end..first_end + 1;
        first_end..self.find_read_ahead_end(required, max_end, MAX_RANK_ORDERED_GROUPS)
    }

    /// Copies the groups whose intervals end in `ends`, ordered by end, start and rank.
    pub fn copy_intervals(&self, ends: Range<i64>) -> Result<OrderedGroups, CellError> {
        let read_shard = |shard| self.read_shard(shard, ends.clone());
        let tables: Result<Vec<_>, _> = (0..self.tables.len()).map(read_shard).collect();
        let tables = tables?;
        // Each table's groups are first copied together, so that the reordering stays in the cache.
        let mut keys = self.tables[0].groups().keys().take(&[]);
        let mut accumulators = self.tables[0].groups().states.take(&[]);
        let mut locations = Vec::new();
        for table in &tables {
            let ids = table.collect_ids(ends.clone());
            if ids.is_empty() {
                continue;
            }
            let groups = table.groups();
            let rows = accumulators.append(&groups.states, &ids);
            for (id, row) in ids.into_iter().zip(rows) {
                keys.push(groups.keys(), id as usize);
                let interval = keys.get_interval(row as usize);
                locations.push(IntervalLocation {
                    end: interval.end,
                    start: interval.start,
                    rank: table.get_rank(id),
                    row,
                });
            }
        }
        // The stable sort merges the runs that are already sorted.
        locations.sort();
        let rows: Vec<u32> = locations.iter().map(|location| location.row).collect();
        Ok(OrderedGroups {
            keys: keys.take(&rows),
            accumulators: accumulators.take(&rows),
        })
    }

    /// Copies the groups of `shard` that have exactly this `interval`, in rank order.
    pub fn copy_shard_interval(
        &self,
        shard: usize,
        interval: Range<i64>,
    ) -> Result<OrderedGroups, CellError> {
        let ends = interval.end..interval.end + 1;
        let table = self.read_shard(shard, ends.clone())?;
        let groups = table.groups();
        let mut ids = table.collect_ids(ends);
        ids.retain(|&id| groups.keys().get_interval(id as usize) == interval);
        Ok(OrderedGroups {
            keys: groups.keys().take(&ids),
            accumulators: groups.states.take(&ids),
        })
    }

    /// Returns the starts of the intervals that end at `end`.
    pub fn collect_interval_starts(
        &self,
        end: i64,
        workers: &Workers,
    ) -> Result<BTreeSet<i64>, CellError> {
        let collect_shard = |shard| {
            let table = self.read_shard(shard, end..end + 1)?;
            let mut starts = BTreeSet::new();
            for id in table.collect_ids(end..=end) {
                starts.insert(table.groups().keys().get_interval(id as usize).start);
            }
            Ok::<_, CellError>(starts)
        };
        let mut starts = BTreeSet::new();
        for shard_starts in workers.map((0..self.tables.len()).collect(), collect_shard) {
            starts.extend(shard_starts?);
        }
        Ok(starts)
    }
}

impl ShardedBuckets {
    /// If an interval on disk ends by `instant`, moves it and the next ones back into memory.
    /// Otherwise each of the many distinct ends would read every shard of every run. This affects
    /// only the speed.
    pub fn preload_intervals(&mut self, instant: i64, workers: &Workers) -> Result<(), CellError> {
        let first_end = self.spilled.iter_starts().next();
        let Some(first_end) = first_end.filter(|&end| end <= instant) else {
            return Ok(());
        };
        self.flush_buffer(workers)?;
        let snapshot = self.create_unflushed_snapshot();
        let first_end = snapshot.find_next_start(i64::MIN).unwrap_or(first_end);
        let due_ends = first_end..instant + 1;
        if !snapshot.has_runs()
            || snapshot.estimate_group_count(due_ends.clone()) > MAX_PRELOADED_GROUPS
        {
            return Ok(());
        }
        let max_end = instant + MAX_PRELOAD_DURATION;
        let end = snapshot.find_read_ahead_end(due_ends, max_end, MAX_PRELOADED_GROUPS);
        let copy_shard = |shard| {
            let table = snapshot.read_shard(shard, first_end..end)?;
            Ok::<_, CellError>(table.take(&table.collect_ids(first_end..end)))
        };
        let copies = workers.map((0..self.tables.len()).collect(), copy_shard);
        let copies = copies.into_iter().collect::<Result<Vec<_>, _>>()?;
        drop(snapshot);
        for (table, copy) in self.tables.iter_mut().zip(copies) {
            Arc::make_mut(table).replace_buckets_before(end, &copy);
        }
        self.spilled.remove_buckets_before(end);
        Ok(())
    }
}
