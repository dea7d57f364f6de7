//! Connects a window with `id` to its retained records.

use std::ops::Range;

use weir_aggregate::{
    Changes, EncodedBatch, GroupPages, GroupStore, Groups, KeyFilter, Query, ReadScope, RecordTime,
    Retention,
};
use weir_core::{CellError, Context, Workers};
use weir_state::{KeySelection, Keys};

use super::WindowCell;
use crate::buckets::{GroupFilter, ShardedBuckets, has_intervals};
use crate::window::bounds::MAX_TIME;
use crate::window::store::WindowStore;

/// The part of a [`WindowCell`] that only `id` needs.
pub struct Corrections {
    pub(super) retention: Retention,
    /// The ids and rows of the batch that is being accumulated.
    pub(super) batch: Option<EncodedBatch>,
}

impl Corrections {
    pub fn new(retention: Retention) -> Self {
        Self {
            retention,
            batch: None,
        }
    }
}

/// The groups of the open windows.
struct WindowGroups<'a> {
    store: &'a mut WindowStore,
    arrived_row_count: &'a mut u64,
    query: &'a Query,
}

impl WindowGroups<'_> {
    /// Returns the groups, and discards what a sliding window has cached from them.
    fn buckets_mut(&mut self) -> Result<&mut ShardedBuckets, CellError> {
        if let WindowStore::Panes(panes) = self.store {
            panes.clear_cache();
        }
        let create_error = || CellError::Internal("sessions retain no records".into());
        self.store.buckets_mut().ok_or_else(create_error)
    }
}

impl GroupStore for WindowGroups<'_> {
    fn reserve_arrival_number(&mut self) -> u64 {
        *self.arrived_row_count += 1;
        *self.arrived_row_count - 1
    }

    fn merge_groups(&mut self, groups: Groups, workers: &Workers) -> Result<(), CellError> {
        let first_rank = *self.arrived_row_count;
        *self.arrived_row_count += groups.len() as u64;
        self.buckets_mut()?
            .merge_corrections(groups, first_rank, workers)
    }

    fn read_groups(
        &mut self,
        filter: &KeyFilter,
        min_time: i64,
        workers: &Workers,
    ) -> Result<GroupPages, CellError> {
        let filter = GroupFilter::from_condition(filter.clone(), self.query);
        let snapshot = self.buckets_mut()?.create_snapshot(workers)?;
        Ok(Box::new(snapshot.into_pages(
            min_time..MAX_TIME,
            Some(filter),
            "",
        )))
    }

    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        let filter = GroupFilter::from_condition(filter.clone(), self.query);
        self.buckets_mut()?.remove_groups(&filter, workers)
    }

    fn clear_groups(&mut self) {
        if let Ok(buckets) = self.buckets_mut() {
            buckets.clear();
        }
    }

    fn purge_groups(
        &mut self,
        empty_filter: KeyFilter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let filter = GroupFilter::from_condition(empty_filter, self.query);
        self.buckets_mut()?.erase_groups(&filter, workers).map(drop)
    }
}

fn list_record_times(keys: &Keys, rows: Range<usize>) -> Vec<RecordTime> {
    if !has_intervals(keys) {
        return rows
            .map(|row| RecordTime::at(keys.get_timestamp(row)))
            .collect();
    }
    let to_record_time = |window: Range<i64>| RecordTime {
        timestamp: window.end,
        window_start: window.start,
    };
    rows.map(|row| to_record_time(keys.get_interval(row)))
        .collect()
}

impl WindowCell {
    /// Calls `operation` if the window has an `id`, and returns its result.
    pub(super) fn with_retention<T>(
        &mut self,
        operation: impl FnOnce(&mut Retention, &mut dyn GroupStore) -> Result<T, CellError>,
    ) -> Result<Option<T>, CellError> {
        let Some(Corrections { retention, .. }) = &mut self.corrections else {
            return Ok(None);
        };
        retention.close_records_before(self.store.get_min_open_bucket());
        let mut groups = WindowGroups {
            store: &mut self.store,
            arrived_row_count: &mut self.arrived_row_count,
            query: self.stage.query(),
        };
        operation(retention, &mut groups).map(Some)
    }

    /// Corrects the windows of the keys that start with one of `prefixes`, or of all keys.
    pub(super) fn refresh_keys(
        &mut self,
        prefixes: Option<&Keys>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.with_retention(|retention, groups| {
            let selection = prefixes
                .cloned()
                .map_or(KeySelection::All, KeySelection::Prefixes);
            retention.refresh_groups(ReadScope::Keys(&selection), groups, workers)
        })?;
        Ok(())
    }

    /// Corrects the windows that fire at `firing_time`, and those that may overlap them.
    pub(super) fn refresh_due_windows(
        &mut self,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self.corrections.is_none() {
            return Ok(());
        }
        let get_next_end = self.store.create_end_finder();
        let max_end = self.find_max_read_end(firing_time);
        let is_due = |bucket: i64| get_next_end(bucket) <= max_end;
        self.with_retention(|retention, groups| {
            retention.refresh_groups(ReadScope::Times(&is_due), groups, workers)
        })?;
        Ok(())
    }

    /// Corrects the windows that a command with this `condition` closes, and deletes their records.
    pub(super) fn close_records(
        &mut self,
        condition: Option<&KeyFilter>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.refresh_keys(condition.and_then(KeyFilter::prefixes), workers)?;
        self.with_retention(|retention, _| match condition {
            Some(condition) => retention.remove_records(condition, workers),
            None => {
                retention.reset();
                Ok(())
            }
        })?;
        Ok(())
    }

    /// Ends the next chunk at the first row that makes a window fire, so that no later row corrects
    /// that window. The chunk's arrival numbers follow those that corrections have used.
    pub(super) fn limit_next_chunk(&mut self, now: i64) {
        let (Some(cursor), Some(_)) = (&mut self.cursor, &self.corrections) else {
            return;
        };
        let rows = cursor.get_remaining_rows();
        cursor.arrival_offset = self.arrived_row_count - rows.start as u64;
        self.arrived_row_count += rows.len() as u64;
        let Some(wait) = self.tolerance.wait else {
            return;
        };
        let get_next_end = self.store.create_end_finder();
        let mut min_bucket = self.store.find_first_open_bucket();
        let mut next_end = min_bucket.map_or(MAX_TIME, &get_next_end);
        let partition = cursor.batch.records.origin.partition;
        // If this partition has passed that end, another one holds back the watermark.
        if next_end + wait <= self.watermarks.get_partition_watermark(partition) {
            return;
        }
        let timestamps = cursor.batch.timestamps();
        let keys = &cursor.batch.keyed_rows.keys;
        let firing_row = rows.into_iter().find(|&row| {
            let bucket = keys.get_timestamp(row);
            if min_bucket.is_none_or(|min_bucket| bucket < min_bucket) {
                min_bucket = Some(bucket);
                next_end = get_next_end(bucket);
            }
            timestamps[row].min(now) - wait >= next_end
        });
        cursor.max_chunk_end = firing_row.map_or(usize::MAX, |row| row + 1);
    }

    /// Retains `rows` of the current batch, which have been accumulated, and applies the removals
    /// that precede them.
    pub(super) fn retain_chunk(
        &mut self,
        rows: Range<usize>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let corrections = self.corrections.as_mut();
        let encoded = corrections.and_then(|corrections| corrections.batch.as_mut());
        let (Some(cursor), Some(encoded)) = (&self.cursor, encoded) else {
            return Ok(());
        };
        let changes = encoded.take_changes(cursor.batch.records.slice(rows.start, rows.len()));
        let arrival_offset = cursor.arrival_offset + rows.start as u64;
        let times = list_record_times(&cursor.batch.keyed_rows.keys, rows);
        self.apply_changes(changes, arrival_offset, &times, context)
    }

    /// Applies the removals that follow the last row of the current batch.
    pub(super) fn apply_last_removals(
        &mut self,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let corrections = self.corrections.as_mut();
        let encoded = corrections.and_then(|corrections| corrections.batch.take());
        let (Some(cursor), Some(encoded)) = (&self.cursor, encoded) else {
            return Ok(());
        };
        let changes = encoded.into_changes(cursor.batch.records.slice(0, 0));
        self.apply_changes(changes, self.arrived_row_count, &[], context)
    }

    fn apply_changes(
        &mut self,
        changes: Changes,
        arrival_offset: u64,
        times: &[RecordTime],
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.with_retention(|retention, groups| {
            retention.apply_changes(changes, arrival_offset, times, groups, context)
        })?;
        Ok(())
    }
}
