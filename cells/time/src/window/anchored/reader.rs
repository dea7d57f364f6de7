//! Reads anchored windows in the order of their ends.

use std::collections::BTreeSet;

use weir_core::{CellError, Workers};
use weir_state::SHARD_COUNT;

use crate::buckets::BucketSnapshot;
use crate::window::fired::FiredWindows;

/// Small windows are read many at a time, from all shards. Where very many groups end at the same
/// instant, each of their windows is read one shard at a time.
pub struct AnchoredReader {
    /// Every window that ends before this instant has been read.
    next_end: i64,
    /// The starts of the windows that end at `next_end`, while those are being read by shard.
    pending_starts: BTreeSet<i64>,
    /// The number of shards of the first pending window that have been read.
    next_shard: usize,
}

impl AnchoredReader {
    /// Creates a reader of the windows that end at or after `next_end`.
    pub fn new(next_end: i64) -> Self {
        Self {
            next_end,
            pending_starts: BTreeSet::new(),
            next_shard: 0,
        }
    }

    /// Returns the next few batches of the windows that end at or before `firing_time`, or none if
    /// there is no such window.
    pub fn read_batches(
        &mut self,
        groups: &BucketSnapshot,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        loop {
            let mut ranges = Vec::new();
            while self.pending_starts.is_empty()
                && ranges.len() < 2 * workers.count()
                && let Some(end) = groups.find_next_start(self.next_end)
                && end <= firing_time
            {
                let is_large = groups.as_single_table().is_none()
                    && groups.is_ordered_by_shard(end..end + 1)?;
                if !is_large {
                    let ends = groups.find_interval_range(end, firing_time + 1);
                    self.next_end = ends.end;
                    ranges.push(ends);
                } else if ranges.is_empty() {
                    self.next_end = end;
                    self.pending_starts = groups.collect_interval_starts(end, workers)?;
                } else {
                    break;
                }
            }
            if let Some(&start) = self.pending_starts.first() {
                return self.read_next_shards(groups, start, workers);
            }
            if ranges.is_empty() {
                return Ok(Vec::new());
            }
            let read_range = |ends| {
                groups
                    .copy_intervals(ends)
                    .map(FiredWindows::from_intervals)
            };
            let batches = workers.map(ranges, read_range).into_iter();
            let mut batches = batches.collect::<Result<Vec<_>, _>>()?;
            // A bucket on disk may have been emptied.
            batches.retain(|fired| !fired.is_empty());
            if !batches.is_empty() {
                return Ok(batches);
            }
        }
    }

    /// Reads the next few shards of the pending window that begins at `start`.
    fn read_next_shards(
        &mut self,
        groups: &BucketSnapshot,
        start: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        let end = self.next_end;
        let shard_count = groups
            .get_loaded_shard_limit(end..end + 1)
            .min(2 * workers.count());
        let end_shard = SHARD_COUNT.min(self.next_shard + shard_count);
        let batches = workers.map((self.next_shard..end_shard).collect(), |shard| {
            let shard_groups = groups.copy_shard_interval(shard, start..end)?;
            let mut fired = FiredWindows::from_intervals(shard_groups);
            fired.is_incomplete = shard + 1 < SHARD_COUNT;
            Ok(fired)
        });
        self.next_shard = end_shard % SHARD_COUNT;
        if self.next_shard == 0 {
            self.pending_starts.remove(&start);
            self.next_end += i64::from(self.pending_starts.is_empty());
        }
        batches.into_iter().collect()
    }
}
