//! Reads a [`BucketSnapshot`] as pages of groups, with bounded memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weir_aggregate::{GroupPage, GroupPages, MAX_GROUPS_PER_BATCH};
use weir_core::{CellError, Workers};
use weir_state::SHARD_COUNT;

use super::filter::GroupFilter;
use super::snapshot::{BucketSnapshot, order_rows};
use super::table::TimeIndexedGroups;

impl BucketSnapshot {
    /// Returns the groups that match `filter` and whose buckets start in `starts`, in the order of
    /// time. Each page has this `label`.
    pub fn into_pages(
        self,
        starts: Range<i64>,
        filter: Option<Arc<GroupFilter>>,
        label: &'static str,
    ) -> GroupPages {
        Box::new(BucketPages {
            snapshot: self,
            starts,
            filter,
            next_shard: 0,
            label,
            pages: VecDeque::new(),
        })
    }
}

/// An iterator that ends after an error.
struct BucketPages {
    snapshot: BucketSnapshot,
    /// The buckets that have not been loaded completely.
    starts: Range<i64>,
    /// It is applied to `snapshot` before the first page.
    filter: Option<Arc<GroupFilter>>,
    /// The number of shards of the next bucket that have been loaded.
    next_shard: usize,
    label: &'static str,
    /// The pages that have been loaded and not returned.
    pages: VecDeque<GroupPage>,
}

impl BucketPages {
    fn push_pages(&mut self, table: &TimeIndexedGroups, starts: Range<i64>) {
        let mut ids = Vec::new();
        for bucket in table.iter_buckets(starts) {
            match order_rows(table.groups().keys(), bucket.ids, bucket.ids.len()) {
                Some(order) => ids.extend(order.iter().map(|&index| bucket.ids[index as usize])),
                None => ids.extend_from_slice(bucket.ids),
            }
        }
        for ids in ids.chunks(MAX_GROUPS_PER_BATCH) {
            self.pages.push_back(GroupPage {
                label: Some(self.label),
                groups: table.groups().clone(),
                ids: ids.to_vec(),
            });
        }
    }

    /// Loads some small buckets from `start` on, or one shard of the large bucket at `start`.
    fn load_pages(&mut self, start: i64) -> Result<(), CellError> {
        let bucket = start..start + 1;
        let workers = Workers::new(1);
        if let Some(filter) = self.filter.take() {
            self.snapshot =
                self.snapshot
                    .select_groups(self.starts.clone(), Some(&filter), &workers)?;
        } else if self.snapshot.as_single_table().is_some() {
            let table = self.snapshot.read_shard(0, self.starts.clone())?;
            self.push_pages(&table, self.starts.clone());
            self.starts.start = self.starts.end;
        } else if self.next_shard > 0 || self.snapshot.is_ordered_by_shard(bucket.clone())? {
            let table = self.snapshot.read_shard(self.next_shard, bucket.clone())?;
            self.push_pages(&table, bucket.clone());
            self.next_shard = (self.next_shard + 1) % SHARD_COUNT;
            if self.next_shard == 0 {
                self.starts.start = bucket.end;
            }
        } else {
            let gathered =
                self.snapshot
                    .gather_with_read_ahead(bucket, self.starts.end, &workers)?;
            self.push_pages(&gathered.table, start..gathered.end);
            self.starts.start = gathered.end;
        }
        Ok(())
    }
}

impl Iterator for BucketPages {
    type Item = Result<GroupPage, CellError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.pages.is_empty() {
            let next_start = self.snapshot.find_next_start(self.starts.start);
            let start = next_start.filter(|&start| start < self.starts.end)?;
            if let Err(error) = self.load_pages(start) {
                self.starts.start = self.starts.end;
                return Some(Err(error));
            }
        }
        self.pages.pop_front().map(Ok)
    }
}
