//! Carries the last reading of each key into its later windows, for `integral` and
//! `time_weighted_avg`.
//!
//! The store knows nothing of this: its windows pass through a [`ReadingIntegrator`] as they are read.
//! A query or a command reads through a copy of the integrator.

mod columns;
mod overlap;
mod progress;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use weir_aggregate::Query;
use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::{CellError, Workers};
use weir_state::{KeyedState, all_ids};

use super::bounds::{MAX_TIME, MIN_TIME, TimeWindow};
use super::fired::FiredWindows;
use super::scan::WindowBatches;
use super::schedule::WindowSchedule;
use super::segments;
use crate::buckets::{BucketSnapshot, GroupFilter};
use columns::{CarryColumns, KeyCarry};
pub use overlap::BatchTimes;
pub use progress::LatestRecord;
use stream::InputBatch;

/// The windows that have records.
pub trait WindowSource {
    /// Returns the next batches in firing order, or none at the end.
    fn read_batches(&mut self, workers: &Workers) -> Result<Vec<FiredWindows>, CellError>;

    /// Returns a snapshot with the anchored windows that have not been integrated, if there is one.
    fn create_snapshot(&mut self, workers: &Workers) -> Result<Option<BucketSnapshot>, CellError>;
}

/// The windows that a query or a command reads.
pub struct ScanSource {
    pub batches: WindowBatches,
    /// Present if the windows are anchored.
    pub snapshot: Option<BucketSnapshot>,
}

impl WindowSource for ScanSource {
    fn read_batches(&mut self, workers: &Workers) -> Result<Vec<FiredWindows>, CellError> {
        (self.batches)(workers)
    }

    fn create_snapshot(&mut self, _: &Workers) -> Result<Option<BucketSnapshot>, CellError> {
        Ok(self.snapshot.clone())
    }
}

pub struct ReadingIntegrator {
    query: Arc<Query>,
    schedule: WindowSchedule,
    /// The keys have a prefix of zero. A query shares them, until either side changes them.
    keys: Arc<KeyedState<CarryColumns>>,
    /// The keys that get a row in each window even without a record. An entry is obsolete unless it
    /// matches [`KeyCarry::next_window`].
    timers: BTreeMap<TimeWindow, Vec<u32>>,
    /// The windows that have been read from the store and not yet integrated. None has zero rows.
    input: VecDeque<InputBatch>,
    /// The latest time of any record, or the watermark if that is later. With an `id`, it covers
    /// only what no correction can undo: the records of closed windows, and the firing time.
    max_event_time: i64,
    /// With an `id`: the latest record of the open windows, unless a correction has removed it.
    pub latest_record: LatestRecord,
    /// Whether the store may have windows that this integrator has not observed, as after a reload that
    /// adds the first time-weighted call.
    pub has_unobserved_windows: bool,
    /// If the windows are anchored: the id in `keys` of each row of the current input batch.
    batch_key_ids: Vec<u32>,
    /// An upper bound of the number of keys that commands have reset since the last compaction.
    reset_key_count: usize,
}

impl ReadingIntegrator {
    pub fn new(schedule: WindowSchedule, query: Arc<Query>) -> Self {
        let columns = CarryColumns::new(query.time_weighted_tags());
        let keys = KeyedState::new(query.create_keys().types().clone(), columns);
        Self {
            query,
            schedule,
            keys: Arc::new(keys),
            timers: BTreeMap::new(),
            input: VecDeque::new(),
            max_event_time: MIN_TIME,
            latest_record: LatestRecord::NONE,
            has_unobserved_windows: true,
            batch_key_ids: Vec::new(),
            reset_key_count: 0,
        }
    }

    pub fn observe_event_time(&mut self, event_time: i64) {
        self.max_event_time = self.max_event_time.max(event_time);
    }

    /// Sets the timers of the keys `ids`.
    fn insert_timers(&mut self, ids: impl IntoIterator<Item = u32>) {
        for key_id in ids {
            if let Some(window) = self.keys.states.carries[key_id as usize].next_window {
                self.timers.entry(window).or_default().push(key_id);
            }
        }
    }

    fn rebuild_timers(&mut self) {
        self.timers.clear();
        self.insert_timers(0..self.keys.len() as u32);
    }

    /// Integrates `source`, the open windows of the keys that match `filter`, as if the input ended
    /// now. This integrator does not change.
    pub fn scan_windows(
        &self,
        mut source: ScanSource,
        filter: Option<&GroupFilter>,
    ) -> Result<WindowBatches, CellError> {
        let mut copy = Self::new(self.schedule.clone(), self.query.clone());
        copy.max_event_time = self.max_event_time.max(self.latest_record.time);
        match filter {
            Some(filter) => {
                let saved = self.keys.save(&filter.find_keys(&*self.keys)?)?;
                Arc::make_mut(&mut copy.keys).load(saved)?;
            }
            None => copy.keys = self.keys.clone(),
        }
        let mut has_timers = false;
        Ok(Box::new(move |workers| {
            if !std::mem::replace(&mut has_timers, true) {
                copy.rebuild_timers();
            }
            copy.poll_windows(&mut source, MAX_TIME, workers)
        }))
    }

    /// Forgets the readings of the keys that match `filter`, or of all keys.
    pub fn reset_keys(&mut self, filter: Option<&GroupFilter>) -> Result<(), CellError> {
        let Some(filter) = filter else {
            self.retain_keys(&[]);
            return Ok(());
        };
        let ids = filter.find_keys(&*self.keys)?;
        self.reset_key_count += ids.len();
        let keys = Arc::make_mut(&mut self.keys);
        for &key_id in &ids {
            keys.states.carries[key_id as usize] = KeyCarry::default();
        }
        keys.mark_dirty(ids);
        if self.reset_key_count > keys.len() / 2 {
            let mut retained_ids = all_ids(keys.len());
            retained_ids.retain(|&id| !keys.states.carries[id as usize].is_unused());
            self.retain_keys(&retained_ids);
        }
        Ok(())
    }

    /// Deletes the keys that match `filter`, and returns the number of those that carried readings.
    pub fn erase_keys(&mut self, filter: &GroupFilter) -> Result<u64, CellError> {
        let key_count = self.count_carrying_keys();
        let retained_ids = filter.find_other_keys(&*self.keys)?;
        self.retain_keys(&retained_ids);
        self.latest_record.key = None;
        Ok((key_count - self.count_carrying_keys()) as u64)
    }

    /// Returns the number of keys that have had a window integrated.
    pub fn count_carrying_keys(&self) -> usize {
        let carries = self.keys.states.carries.iter();
        carries
            .filter(|carry| carry.covered_until.is_some())
            .count()
    }

    fn retain_keys(&mut self, ids: &[u32]) {
        Arc::make_mut(&mut self.keys).retain_ids(ids);
        self.reset_key_count = 0;
        self.rebuild_timers();
    }

    /// After the clock has been set back to `now`, carries the readings into the windows that end
    /// after `firing_time`, which have been reopened.
    pub fn rewind_to(&mut self, firing_time: i64, now: i64) {
        self.max_event_time = self.max_event_time.min(now);
        let instant = if firing_time > MIN_TIME {
            firing_time
        } else {
            now
        };
        let keys = Arc::make_mut(&mut self.keys);
        keys.mark_dirty(0..keys.len() as u32);
        for carry in &mut keys.states.carries {
            if carry.covered_until.is_some_and(|until| until > instant) {
                let window = self.schedule.find_window(carry.get_alignment(), instant);
                carry.covered_until = Some(window.map_or(instant, |window| window.start));
                carry.next_window = window.filter(|_| carry.has_nonzero_reading());
            }
        }
        self.rebuild_timers();
    }

    pub fn save_changes(&self, writer: &mut StateWriter) -> Result<(), CellError> {
        let progress = (self.max_event_time, self.latest_record.time);
        writer.replace(segments::CARRY_PROGRESS, &progress)?;
        writer.key_count = writer.key_count.max(Some(self.keys.len() as u64));
        self.keys.save_state(segments::CARRIED_READINGS, writer)
    }

    pub fn restore_entry(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        if segment == segments::CARRIED_READINGS {
            return Arc::make_mut(&mut self.keys).restore_state(bytes);
        }
        // This segment is restored after all entries of the keys.
        (self.max_event_time, self.latest_record.time) = state::decode(bytes)?;
        self.has_unobserved_windows = false;
        self.rebuild_timers();
        Ok(())
    }
}
