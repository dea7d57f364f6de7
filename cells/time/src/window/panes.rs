//! The state of tumbling and sliding windows. Each record is accumulated once, into its pane, and a
//! window is merged from its panes when it fires.

use std::ops::Range;
use std::sync::Arc;

use weir_aggregate::Query;
use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::{CellError, Workers};

use super::assigner::WindowAssigner;
use super::bounds::{MAX_TIME, MIN_TIME};
use super::fill::GapFiller;
use super::fired::FiredWindows;
use super::lateness::{LateCandidate, Lateness};
use super::reader::{ReadRequest, WindowReader};
use super::scan::WindowBatches;
use super::segments;
use super::stage::WindowBatch;
use crate::buckets::{BucketSnapshot, GroupFilter, ShardedBuckets};

pub struct PaneStore {
    assigner: WindowAssigner,
    query: Arc<Query>,
    /// The `keep` setting: how long a window accepts late updates after it has fired.
    allowed_lateness: Option<i64>,
    filler: Option<GapFiller>,
    panes: ShardedBuckets,
    /// Every window that it has read has fired.
    reader: WindowReader,
}

impl PaneStore {
    pub fn new(
        assigner: WindowAssigner,
        allowed_lateness: Option<i64>,
        filler: Option<GapFiller>,
        query: Arc<Query>,
    ) -> Self {
        Self {
            // `fill` needs all keys of a window at once, so shards would have to be gathered.
            panes: ShardedBuckets::new(query.create_groups(), filler.is_none()),
            reader: WindowReader::new(assigner.clone(), MIN_TIME),
            assigner,
            query,
            allowed_lateness,
            filler,
        }
    }

    pub fn panes_mut(&mut self) -> &mut ShardedBuckets {
        &mut self.panes
    }

    pub fn assigner(&self) -> &WindowAssigner {
        &self.assigner
    }

    /// Every window that starts before this instant has fired.
    pub fn next_window_start(&self) -> i64 {
        self.reader.next_window_start
    }

    /// Must be called when a pane of a window that has fired changes.
    pub fn clear_cache(&mut self) {
        self.reader.clear_cache();
    }

    pub fn filler_mut(&mut self) -> Option<&mut GapFiller> {
        self.filler.as_mut()
    }

    /// Classifies `candidate` by its earliest window, so that a record counts in all of its windows
    /// or in none.
    pub fn classify_lateness(&self, candidate: LateCandidate) -> Lateness {
        let window_end = self.assigner.find_earliest_end(candidate.event_time);
        candidate.classify(window_end, self.allowed_lateness)
    }

    /// Returns the start of the earliest window that ends after `firing_time`.
    pub fn get_earliest_open_start(&self, firing_time: i64) -> i64 {
        self.assigner.find_earliest_start(firing_time)
    }

    /// Returns the start of the earliest window that can still change at `firing_time`.
    fn get_earliest_retained_start(&self, firing_time: i64) -> i64 {
        let next_window_start = self.reader.next_window_start;
        match self.allowed_lateness {
            Some(allowed_lateness) if MIN_TIME < firing_time && firing_time < MAX_TIME => self
                .assigner
                .find_earliest_start(firing_time - allowed_lateness)
                .min(next_window_start),
            _ => next_window_start,
        }
    }

    /// Fires a few batches of the windows that end at or before `firing_time`. Returns none if
    /// there is no such window.
    pub fn fire_batches(
        &mut self,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        if let Some(start) = self.panes.min_buffered_start()
            && (self.filler.is_some() || self.assigner.find_earliest_end(start) <= firing_time)
        {
            self.panes.flush_buffer(workers)?;
        }
        let batches = self.reader.read_batches(
            &ReadRequest {
                panes: &self.panes.create_unflushed_snapshot(),
                firing_time,
                query: &self.query,
                workers,
            },
            self.filler.as_mut(),
        )?;
        // After the end of the input, a later run may still update the windows within `keep`.
        if self.allowed_lateness.is_none() || firing_time < MAX_TIME {
            let earliest_start = self.get_earliest_retained_start(firing_time);
            self.panes.remove_buckets_before(earliest_start, workers)?;
        }
        Ok(batches)
    }

    /// Returns the windows of `panes` that are within `range`, without filled rows. With `filter`,
    /// the first poll selects the matching keys.
    fn scan_windows(
        &self,
        mut panes: BucketSnapshot,
        range: Range<i64>,
        mut filter: Option<Arc<GroupFilter>>,
    ) -> WindowBatches {
        let mut reader = WindowReader::new(self.assigner.clone(), range.start);
        let query = self.query.clone();
        Box::new(move |workers| {
            if let Some(filter) = filter.take() {
                panes = panes.select_groups(range.clone(), Some(&filter), workers)?;
            }
            let request = ReadRequest {
                panes: &panes,
                firing_time: range.end,
                query: &query,
                workers,
            };
            reader.read_batches(&request, None)
        })
    }

    /// Returns the open windows of the keys that match `filter`.
    pub fn scan_open_windows(
        &mut self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        let panes = self.panes.create_snapshot(workers)?;
        Ok(self.scan_windows(panes, self.reader.next_window_start..MAX_TIME, filter))
    }

    /// Returns each window that has already fired and contains `row` of `batch`. The row must have
    /// been accumulated.
    pub fn scan_late_update(
        &mut self,
        batch: &WindowBatch,
        row: usize,
        workers: &Workers,
    ) -> Result<Option<WindowBatches>, CellError> {
        let event_time = batch.timestamps()[row];
        let first_start = self.assigner.find_earliest_start(event_time);
        let max_start = event_time.min(self.reader.next_window_start - 1);
        if first_start > max_start {
            return Ok(None);
        }
        // The cached partial results do not include the row.
        self.reader.clear_cache();
        // With a `limit`, the update may change which rows of the window are within it.
        let filter = (!self.query.selection.is_limited())
            .then(|| GroupFilter::from_row(&batch.keyed_rows.keys, row));
        let range = first_start..self.assigner.find_latest_end(max_start);
        let panes = self.panes.create_snapshot(workers)?;
        Ok(Some(self.scan_windows(panes, range, filter)))
    }

    /// Removes the keys that match `filter`, or all keys. Returns those of their windows that could
    /// still have changed at `firing_time`.
    pub fn close_windows(
        &mut self,
        filter: Option<&Arc<GroupFilter>>,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        let range = self.get_earliest_retained_start(firing_time)..MAX_TIME;
        let panes =
            self.panes
                .create_snapshot(workers)?
                .select_groups(range.clone(), filter, workers)?;
        self.reader.clear_cache();
        if let Some(filler) = &mut self.filler {
            filler.keep_emptied_panes(self.panes.collect_starts());
            filler.forget_keys(filter.map(Arc::as_ref))?;
        }
        match filter {
            Some(filter) => self.panes.remove_groups(filter, workers)?,
            None => self.panes.clear(),
        }
        Ok(self.scan_windows(panes, range, None))
    }

    /// Removes all traces of the keys that match `filter`. Returns the number of their groups, and
    /// of those keys that `fill` has tracked.
    pub fn erase_keys(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        self.panes.flush_buffer(workers)?;
        self.reader.clear_cache();
        let mut erased_count = 0;
        if let Some(filler) = &mut self.filler {
            filler.keep_emptied_panes(self.panes.collect_starts());
            erased_count = filler.erase_keys(filter)?;
        }
        Ok(erased_count + self.panes.erase_groups(filter, workers)?)
    }

    /// Reopens the windows that start after `max_event_time`, or without one, the windows that end
    /// after `now`. Returns the minimum firing time that keeps the earlier windows closed.
    pub fn reopen_windows(&mut self, max_event_time: Option<i64>, now: i64) -> i64 {
        if self.reader.next_window_start == MIN_TIME {
            return MIN_TIME;
        }
        let first_open_start = match max_event_time {
            Some(time) if time > MIN_TIME => self.assigner.get_next_start(time),
            _ => self.assigner.find_earliest_start(now),
        };
        let next_window_start = self.reader.next_window_start.min(first_open_start);
        self.reader = WindowReader::new(self.assigner.clone(), next_window_start);
        // The panes of the closed windows may have been removed, so those windows must also be past
        // the allowed lateness.
        self.assigner.get_end(next_window_start) - 1 + self.allowed_lateness.unwrap_or(0)
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let next_window_start = self.reader.next_window_start;
        writer.replace(segments::NEXT_WINDOW_START, &next_window_start)?;
        // A sliding window would read a spilled pane once for each window that contains it.
        if !self.assigner.is_sliding() {
            self.panes.spill_before_checkpoint(workers)?;
        }
        self.panes.save_state(segments::PANES, writer, workers)?;
        let mut key_count = self.panes.estimate_group_count();
        if let Some(filler) = &mut self.filler {
            filler.save_changes(writer)?;
            key_count = key_count.max(filler.key_count());
        }
        writer.key_count = Some(key_count as u64);
        Ok(())
    }

    pub fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        if segment == segments::NEXT_WINDOW_START {
            self.reader.next_window_start = state::decode(bytes)?;
        } else if segments::PANES.contains(segment) {
            self.panes.restore_state(segments::PANES, segment, bytes)?;
        } else if let Some(filler) = &mut self.filler {
            filler.restore_entry(segment, bytes)?;
        }
        Ok(())
    }
}
