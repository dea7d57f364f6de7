//! Finds the groups that have had no record for the `ttl`.
//!
//! Each group has the active time of its last record in a hidden accumulator. A scan puts the
//! oldest groups into a queue. When an entry is due, a lookup verifies that its group has had no
//! record since. The next scan happens when a group outside the queue may be due.

use std::ops::Range;

use weir_core::state::{self, HISTORY_SEGMENT, SegmentId, StateWriter};
use weir_core::{CellError, Workers};
use weir_state::{KeySelection, Keys, all_ids};

use super::group_table::GroupTable;
use crate::query::Query;
use crate::retention::{ReadScope, Retention};

/// The segment whose only entry, if the cell has a `ttl`, is [`ExpiryQueue::oldest_time`].
pub(super) const EXPIRY_SEGMENT: SegmentId = HISTORY_SEGMENT - 2;
/// The maximum number of groups that expire in one release.
const MAX_RELEASE_GROUPS: usize = 1 << 16;
/// The queue has room for one in this many groups, which bounds the number of scans per `ttl`.
const GROUPS_PER_ENTRY: usize = 32;
const MIN_QUEUE_LENGTH: usize = 1 << 16;
const MAX_QUEUE_LENGTH: usize = 1 << 20;

/// Keys, each with the time of its last record.
struct TimedKeys {
    keys: Keys,
    times: Vec<i64>,
}

impl TimedKeys {
    fn new(query: &Query) -> Self {
        Self {
            keys: query.create_keys(),
            times: Vec::new(),
        }
    }

    /// Sorts the entries by time, and retains the first `max_count`. Returns the time of the oldest
    /// entry that it has dropped.
    fn retain_oldest(&mut self, max_count: usize) -> Option<i64> {
        let mut rows = all_ids(self.times.len());
        rows.sort_by_key(|&row| self.times[row as usize]);
        let dropped_time = rows.get(max_count).map(|&row| self.times[row as usize]);
        rows.truncate(max_count);
        self.keys = self.keys.take(&rows);
        self.times = rows.iter().map(|&row| self.times[row as usize]).collect();
        dropped_time
    }
}

pub(super) struct ExpiryQueue {
    /// In microseconds.
    ttl: i64,
    /// No group is older than this. It is also the time of each group that predates the `ttl`
    /// setting. `None` until the cell's first epoch with that setting.
    oldest_time: Option<i64>,
    /// In ascending order of time. The entries before `next_entry` have been consumed.
    entries: TimedKeys,
    next_entry: usize,
    /// No group outside the queue is older than this.
    horizon: i64,
}

impl ExpiryQueue {
    pub fn new(ttl: i64, query: &Query) -> Self {
        Self {
            ttl,
            oldest_time: None,
            entries: TimedKeys::new(query),
            next_entry: 0,
            horizon: i64::MIN,
        }
    }

    /// Returns some of the groups that have expired at the active time `now`, or `None` if none
    /// has. The caller must delete them before the next call.
    pub fn find_expired_keys(
        &mut self,
        now: i64,
        query: &Query,
        groups: &mut GroupTable,
        mut retention: Option<&mut Retention>,
        workers: &Workers,
    ) -> Result<Option<Keys>, CellError> {
        let cutoff = now.saturating_sub(self.ttl);
        let oldest_time = *self.oldest_time.get_or_insert(now);
        if oldest_time > cutoff {
            return Ok(None);
        }
        loop {
            let times = &self.entries.times[self.next_entry..];
            let due_count = times.partition_point(|&time| time <= cutoff);
            if due_count > 0 {
                let keys = self.pop_entries(due_count.min(MAX_RELEASE_GROUPS));
                let keys = KeySelection::Prefixes(keys);
                if let Some(retention) = &mut retention {
                    retention.refresh_groups(ReadScope::Keys(&keys), groups, workers)?;
                }
                let expired = verify_expiry(&keys, cutoff, query, groups, workers)?;
                if expired.row_count() > 0 {
                    return Ok(Some(expired));
                }
            } else if self.horizon > cutoff {
                self.oldest_time = Some(times.first().copied().unwrap_or(self.horizon));
                return Ok(None);
            } else {
                // A removal restarts the `ttl`, which a stale group does not show yet.
                if let Some(retention) = &mut retention {
                    retention.refresh_groups(ReadScope::ALL, groups, workers)?;
                }
                self.refill(oldest_time..now, query, groups, workers)?;
            }
        }
    }

    fn pop_entries(&mut self, count: usize) -> Keys {
        let start = self.next_entry as u32;
        self.next_entry += count;
        let rows: Vec<u32> = (start..self.next_entry as u32).collect();
        self.entries.keys.take(&rows)
    }

    /// Scans all groups, and queues the oldest. `times` is from the oldest time to the present.
    fn refill(
        &mut self,
        times: Range<i64>,
        query: &Query,
        groups: &mut GroupTable,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let group_count = groups
            .flush(workers)?
            .create_snapshot(workers)?
            .count_keys()?;
        let capacity = (group_count / GROUPS_PER_ENTRY).clamp(MIN_QUEUE_LENGTH, MAX_QUEUE_LENGTH);
        self.entries = TimedKeys::new(query);
        self.next_entry = 0;
        self.horizon = times.end;
        for page in groups.read_pages(&KeySelection::All, &[], workers)? {
            let page = page?;
            let arrival_times = query.get_arrival_times(&page.groups.states, &page.ids);
            for (&id, arrival_time) in page.ids.iter().zip(arrival_times) {
                let time = arrival_time.max(times.start);
                if time < self.horizon {
                    self.entries.keys.push(page.groups.keys(), id as usize);
                    self.entries.times.push(time);
                }
            }
            if self.entries.times.len() >= 2 * capacity {
                self.horizon = self.entries.retain_oldest(capacity).unwrap_or(self.horizon);
            }
        }
        self.horizon = self.entries.retain_oldest(capacity).unwrap_or(self.horizon);
        Ok(())
    }

    pub fn save_state(&self, writer: &mut StateWriter) -> Result<(), CellError> {
        writer.replace(EXPIRY_SEGMENT, &self.oldest_time)
    }

    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        self.oldest_time = state::decode(entry)?;
        Ok(())
    }
}

/// Returns those of `keys` whose groups exist and have had no record after `cutoff`.
fn verify_expiry(
    keys: &KeySelection,
    cutoff: i64,
    query: &Query,
    groups: &mut GroupTable,
    workers: &Workers,
) -> Result<Keys, CellError> {
    let mut expired = query.create_keys();
    for page in groups.read_pages(keys, &[], workers)? {
        let page = page?;
        let arrival_times = query.get_arrival_times(&page.groups.states, &page.ids);
        for (&id, arrival_time) in page.ids.iter().zip(arrival_times) {
            if arrival_time <= cutoff {
                expired.push(page.groups.keys(), id as usize);
            }
        }
    }
    Ok(expired)
}
