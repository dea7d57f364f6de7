//! The state of *anchored* windows: tumbling windows whose bounds depend on the fields of each
//! record, through `anchor` or `timezone_field`.
//!
//! A group's key is prefixed with its window, and the groups are bucketed by the window's end. They
//! are therefore sharded, spilled and checkpointed like panes, and nothing is stored per key.

mod assigner;
mod reader;

use std::sync::Arc;

use weir_aggregate::Query;
use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::{CellError, Workers};

use super::bounds::{MAX_TIME, MIN_TIME};
use super::fired::FiredWindows;
use super::lateness::{LateCandidate, Lateness};
use super::scan::WindowBatches;
use super::segments;
use super::stage::WindowBatch;
use crate::buckets::{BucketSnapshot, GroupFilter, ShardedBuckets};
pub use assigner::{Alignment, AnchoredAssigner, InputField};
use reader::AnchoredReader;

pub struct AnchoredStore {
    query: Arc<Query>,
    groups: ShardedBuckets,
    /// An upper bound of the duration of a window.
    max_duration: i64,
    /// The `keep` setting: how long a window accepts late updates after it has fired.
    allowed_lateness: Option<i64>,
    /// Every window that ends at or before this instant has fired.
    fired_until: i64,
    reader: AnchoredReader,
}

/// Returns the windows of `groups` that end from `min_end` to `max_end`, inclusive. With `filter`,
/// the first poll selects the matching keys.
fn scan_windows(
    mut groups: BucketSnapshot,
    min_end: i64,
    max_end: i64,
    mut filter: Option<Arc<GroupFilter>>,
) -> WindowBatches {
    let mut reader = AnchoredReader::new(min_end);
    Box::new(move |workers| {
        if let Some(filter) = filter.take() {
            groups = groups.select_groups(min_end..max_end + 1, Some(&filter), workers)?;
        }
        reader.read_batches(&groups, max_end, workers)
    })
}

impl AnchoredStore {
    pub fn new(
        assigner: &AnchoredAssigner,
        allowed_lateness: Option<i64>,
        query: Arc<Query>,
    ) -> Self {
        Self {
            groups: ShardedBuckets::new(query.create_groups(), true),
            query,
            max_duration: assigner.get_max_duration(),
            allowed_lateness,
            fired_until: MIN_TIME,
            reader: AnchoredReader::new(MIN_TIME),
        }
    }

    pub fn groups_mut(&mut self) -> &mut ShardedBuckets {
        &mut self.groups
    }

    pub fn fired_until(&self) -> i64 {
        self.fired_until
    }

    /// Classifies `candidate`, a row of `batch`.
    pub fn classify_lateness(&self, batch: &WindowBatch, candidate: LateCandidate) -> Lateness {
        let window_end = batch.keyed_rows.keys.get_interval(candidate.row).end;
        candidate.classify(window_end, self.allowed_lateness)
    }

    /// Returns a lower bound of the start of any window that ends after `firing_time`.
    pub fn get_earliest_open_start(&self, firing_time: i64) -> i64 {
        firing_time - self.max_duration
    }

    /// Returns the earliest end of a window that can still change.
    fn get_earliest_retained_end(&self) -> i64 {
        self.fired_until + 1 - self.allowed_lateness.unwrap_or(0)
    }

    fn set_fired_until(&mut self, instant: i64) {
        self.fired_until = instant;
        self.reader = AnchoredReader::new(instant + 1);
    }

    /// Fires a few batches of the windows that end at or before `firing_time`. Returns none if
    /// there is no such window.
    pub fn fire_batches(
        &mut self,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        let min_buffered_end = self.groups.min_buffered_start();
        if min_buffered_end.is_some_and(|end| end <= firing_time) {
            self.groups.flush_buffer(workers)?;
        }
        let has_input_ended = firing_time >= MAX_TIME;
        if !has_input_ended && self.allowed_lateness.is_none() {
            self.groups.preload_intervals(firing_time, workers)?;
        }
        let snapshot = self.groups.create_unflushed_snapshot();
        let batches = self.reader.read_batches(&snapshot, firing_time, workers)?;
        drop(snapshot);
        let window_ends = batches.iter().filter_map(FiredWindows::last_window_end);
        self.fired_until = window_ends.fold(self.fired_until, i64::max);
        if !batches.is_empty() {
            return Ok(batches);
        }
        // After the end of the input, a later run may add windows that end after the last one, and
        // may update those within `keep`.
        self.set_fired_until(match has_input_ended {
            true => self.fired_until,
            false => self.fired_until.max(firing_time),
        });
        if self.allowed_lateness.is_none() || !has_input_ended {
            let earliest_end = self.get_earliest_retained_end();
            self.groups.remove_buckets_before(earliest_end, workers)?;
        }
        Ok(batches)
    }

    /// Returns the open windows of the keys that match `filter`.
    pub fn scan_open_windows(
        &mut self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        let groups = self.groups.create_snapshot(workers)?;
        Ok(scan_windows(groups, self.fired_until + 1, MAX_TIME, filter))
    }

    /// Returns the window of `row` of `batch`, if it has already fired. The row must have been
    /// accumulated.
    pub fn scan_late_update(
        &mut self,
        batch: &WindowBatch,
        row: usize,
        workers: &Workers,
    ) -> Result<Option<WindowBatches>, CellError> {
        let keys = &batch.keyed_rows.keys;
        let window = keys.get_interval(row);
        if window.end > self.fired_until {
            return Ok(None);
        }
        // With a `limit`, the update may change which rows of the window are within it.
        let filter = (!self.query.selection.is_limited()).then(|| GroupFilter::from_row(keys, row));
        let groups = self.groups.create_snapshot(workers)?;
        Ok(Some(scan_windows(groups, window.end, window.end, filter)))
    }

    /// Removes the keys that match `filter`, or all keys. Returns those of their windows that could
    /// still have changed.
    pub fn close_windows(
        &mut self,
        filter: Option<&Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        let min_end = self.get_earliest_retained_end();
        let groups = self.groups.create_snapshot(workers)?.select_groups(
            min_end..MAX_TIME,
            filter,
            workers,
        )?;
        match filter {
            Some(filter) => self.groups.remove_groups(filter, workers)?,
            None => self.groups.clear(),
        }
        Ok(scan_windows(groups, min_end, MAX_TIME, None))
    }

    /// Reopens the windows that end too late to contain `max_event_time`, or without one, the windows
    /// that end after `now`. Returns the minimum firing time that keeps the earlier windows closed,
    /// and past the allowed lateness.
    pub fn reopen_windows(&mut self, max_event_time: Option<i64>, now: i64) -> i64 {
        let closed_until = match max_event_time {
            Some(time) if time > MIN_TIME => time + self.max_duration,
            _ => now,
        };
        self.set_fired_until(self.fired_until.min(closed_until));
        closed_until + self.allowed_lateness.unwrap_or(0)
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        writer.replace(segments::FIRED_UNTIL, &self.fired_until)?;
        self.groups.spill_before_checkpoint(workers)?;
        self.groups.save_state(segments::PANES, writer, workers)?;
        writer.key_count = Some(self.groups.estimate_group_count() as u64);
        Ok(())
    }

    pub fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        if segment == segments::FIRED_UNTIL {
            self.set_fired_until(state::decode(bytes)?);
        } else if segments::PANES.contains(segment) {
            self.groups.restore_state(segments::PANES, segment, bytes)?;
        }
        Ok(())
    }
}
