//! The sessions that have moved to disk.
//!
//! A spill evicts the whole table, into two [`SpilledState`]s:
//!
//! - The *schedule* is ordered by *load time*, and a row returns to memory before the firing time
//!   reaches its load time. A session that starts after the firing time is stored as a fragment
//!   that is loaded at its start. Until then, the key's records form other fragments without
//!   reading it.
//! - A session that contains the firing time is *active*, and a key has at most one. It is stored by
//!   key, and is loaded with the key. Its row in the schedule is an empty fragment at its end, which
//!   acts as a timer.
//!
//! So every session that ends by the firing time is complete in memory. Without `wait`, nothing is
//! read before the input ends.

mod columns;
mod histogram;
mod scan;

use std::sync::Arc;

use columns::append_rows;
pub use columns::{Fragment, FragmentBatch, Fragments, KeyHistory, KeyStates};
use histogram::LoadHistogram;
pub use scan::FragmentBatches;
use serde::{Deserialize, Serialize};
use weir_aggregate::Query;
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{CellError, Type, Workers};
use weir_state::{
    KeyOrder, KeySelection, KeyedState, Keys, MergeableColumns, SpilledState, all_ids,
};

use crate::buckets::GroupFilter;
use crate::event_time::to_timestamp_column;
use crate::window::bounds::MIN_TIME;
use crate::window::segments;

/// The memory that a loaded session takes apart from its fragment.
const SESSION_OVERHEAD_BYTES: usize = 128;
/// A slice of the schedule fills about two buffers of the memory pool, with up to this many rows.
const MAX_SLICE_ROWS: usize = 1 << 18;

/// The contents of a table.
pub struct EvictedTable {
    /// The rows for the schedule.
    pub scheduled: FragmentBatch,
    /// The load time of each of `scheduled`.
    pub load_times: Vec<i64>,
    /// The start of the session that each of `scheduled` belongs to.
    pub session_starts: Vec<i64>,
    /// The keys that must be stored by key.
    pub keys: Keys,
    /// The state of each of `keys`, without an expiry time.
    pub key_states: KeyStates,
}

impl EvictedTable {
    /// Appends the contents of `other`.
    pub fn concatenate(mut self, other: Self) -> Self {
        let FragmentBatch { keys, fragments } = &mut self.scheduled;
        let rows = all_ids(other.load_times.len());
        append_rows(
            keys,
            fragments,
            &other.scheduled.keys,
            &other.scheduled.fragments,
            &rows,
        );
        let rows = all_ids(other.keys.row_count());
        append_rows(
            &mut self.keys,
            &mut self.key_states,
            &other.keys,
            &other.key_states,
            &rows,
        );
        self.load_times.extend(other.load_times);
        self.session_starts.extend(other.session_starts);
        self
    }
}

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
struct Summary {
    histogram: LoadHistogram,
    /// The average size of a row's session in the last spill.
    session_bytes: usize,
    /// No row of the schedule has an earlier load time. It is `i64::MAX` without rows.
    next_load_time: i64,
    /// The rows with a later load time are all timers.
    last_fragment_time: i64,
    /// The expiry time of the newest key states.
    max_expiry_time: i64,
    /// The key states that expire before this instant have been deleted.
    min_expiry_time: i64,
}

impl Summary {
    fn has_key_states(&self) -> bool {
        self.max_expiry_time >= self.min_expiry_time
    }
}

pub struct SpilledSessions {
    /// Each key starts with the load time. It also accounts for the memory of the table.
    pub schedule: SpilledState<Fragments>,
    key_states: SpilledState<KeyStates>,
    key_types: Arc<[Type]>,
    summary: Summary,
    /// Whether `summary` has changed since the last checkpoint.
    is_dirty: bool,
}

impl SpilledSessions {
    pub fn new(query: &Query) -> Self {
        let key_types = query.create_keys().types().clone();
        let scheduled_types = [&[Type::Timestamp], &*key_types].concat();
        let fragments = Fragments {
            bounds: Vec::new(),
            accumulators: query.create_states(),
        };
        let key_states = KeyStates {
            histories: Vec::new(),
            active_sessions: fragments.clone(),
        };
        let empty_schedule = KeyedState::new(scheduled_types.into(), fragments);
        Self {
            schedule: SpilledState::new(empty_schedule, KeyOrder::ByTime),
            key_states: SpilledState::new(
                KeyedState::new(key_types.clone(), key_states),
                KeyOrder::ByHash,
            ),
            key_types,
            summary: Summary {
                histogram: LoadHistogram::default(),
                session_bytes: 0,
                next_load_time: i64::MAX,
                last_fragment_time: i64::MIN,
                max_expiry_time: i64::MIN,
                min_expiry_time: MIN_TIME,
            },
            is_dirty: false,
        }
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.key_states.attach_storage(storage.clone());
        self.schedule.attach_storage(storage);
    }

    /// Returns whether any session may be on disk.
    pub fn has_sessions(&self) -> bool {
        !self.summary.histogram.is_empty()
    }

    /// Returns whether any key may have a state on disk.
    pub fn has_key_states(&self) -> bool {
        self.summary.has_key_states()
    }

    /// Returns the instant before which all rows of the schedule have been loaded.
    pub fn next_load_time(&self) -> i64 {
        self.summary.next_load_time
    }

    /// Returns an upper bound of the number of sessions.
    pub fn estimate_session_count(&self) -> usize {
        self.summary.histogram.count_rows()
    }

    /// Returns a lower bound of the starts of the sessions.
    pub fn find_earliest_start(&self) -> Option<i64> {
        self.summary.histogram.find_earliest_start()
    }

    /// Starts to write `table`, whose sessions have this `gap`.
    pub fn push_table(&mut self, table: EvictedTable, gap: i64) -> Result<(), CellError> {
        let EvictedTable {
            scheduled,
            load_times,
            session_starts,
            keys,
            mut key_states,
        } = table;
        let summary = &mut self.summary;
        self.is_dirty = true;
        let byte_count = scheduled.fragments.memory_size() + key_states.memory_size();
        summary.session_bytes = byte_count / load_times.len().max(1);
        summary.histogram.add_rows(&load_times, &session_starts);
        for (&load_time, fragment) in load_times.iter().zip(&scheduled.fragments.bounds) {
            summary.next_load_time = summary.next_load_time.min(load_time);
            if !fragment.is_empty() {
                summary.last_fragment_time = summary.last_fragment_time.max(load_time);
            }
        }
        let fired_ends = key_states.histories.iter().map(|key| key.last_fired_end);
        let active_ends = key_states.active_sessions.bounds.iter();
        let active_ends = active_ends
            .filter(|session| !session.is_empty())
            .map(|session| session.end);
        if let Some(last_end) = fired_ends.chain(active_ends).max() {
            summary.max_expiry_time = (last_end + gap)
                .max(summary.max_expiry_time)
                .max(summary.min_expiry_time);
        }
        for history in &mut key_states.histories {
            history.expiry_time = summary.max_expiry_time;
        }
        self.key_states.push_states(keys, key_states)?;

        let row_count = load_times.len();
        let mut columns = vec![to_timestamp_column(load_times)];
        columns.extend(scheduled.keys.decode(&all_ids(row_count)));
        let types = self.schedule.create_empty_state().key_types().clone();
        let keys = Keys::encode(&types, &columns, row_count);
        drop((columns, scheduled.keys));
        self.schedule.push_states(keys, scheduled.fragments)
    }

    /// Returns a state for each of the distinct `keys`, and the rows that are really stored.
    pub fn find_key_states(&self, keys: &Keys) -> Result<(KeyStates, Vec<u32>), CellError> {
        let states = self
            .key_states
            .create_snapshot()
            .find_states(keys, &Workers::new(1))?;
        let mut rows = all_ids(keys.row_count());
        rows.retain(|&row| states.get_update_time(row) >= self.summary.min_expiry_time);
        Ok((states, rows))
    }

    /// Removes and returns the first rows of the schedule.
    pub fn remove_slice(&mut self, workers: &Workers) -> Result<FragmentBatch, CellError> {
        let buffer_limit = self.schedule.storage().memory.get_buffer_limit();
        let row_count = MAX_SLICE_ROWS
            .min(2 * buffer_limit / (SESSION_OVERHEAD_BYTES + self.summary.session_bytes));
        let end = self.summary.histogram.remove_slice(row_count);
        let selection = KeySelection::TimeRange(self.summary.next_load_time..end);
        let mut slice = self.schedule.create_empty_state();
        let mut keys = slice.keys().clone();
        for page in self
            .schedule
            .create_snapshot()
            .into_pages(&selection, workers)
        {
            let page = page?;
            append_rows(
                &mut keys,
                &mut slice.states,
                page.state.keys(),
                &page.state.states,
                &page.ids,
            );
        }

        self.is_dirty = true;
        if self.has_sessions() {
            self.summary.next_load_time = end;
            self.schedule.remove_before(end);
        } else {
            self.clear_schedule();
        }
        // A table inserts the sessions of a key fastest in the order of their starts.
        let mut rows = all_ids(keys.row_count());
        rows.sort_by_cached_key(|&row| keys.get_timestamp(row as usize));
        Ok(FragmentBatch {
            keys: scan::remove_load_times(&keys, &rows, &self.key_types),
            fragments: slice.states.take(&rows),
        })
    }

    /// Deletes all fragments and timers.
    pub fn clear_schedule(&mut self) {
        self.is_dirty |= self.summary.next_load_time != i64::MAX;
        self.schedule.clear();
        self.summary.histogram = LoadHistogram::default();
        self.summary.next_load_time = i64::MAX;
        self.summary.last_fragment_time = i64::MIN;
    }

    /// Deletes the key states that have no effect once all sessions have fired that end by
    /// `firing_time`.
    pub fn remove_expired(&mut self, firing_time: i64) {
        if !self.has_key_states() || firing_time <= self.summary.min_expiry_time {
            return;
        }
        self.is_dirty = true;
        self.summary.min_expiry_time = firing_time;
        if self.has_key_states() {
            self.key_states.remove_before(firing_time);
        } else {
            self.key_states.clear();
            self.summary.max_expiry_time = i64::MIN;
            self.summary.min_expiry_time = MIN_TIME;
        }
    }

    /// Deletes the fragments of the keys that match the condition `filter`.
    pub fn remove_fragments(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        for batch in self.scan_fragments(Some(filter.clone()), workers) {
            if batch?.keys.row_count() > 0 {
                return filter.erase_spilled_keys(&mut self.schedule).map(drop);
            }
        }
        Ok(())
    }

    /// Rewrites all runs without the keys that match the condition `filter`.
    pub fn erase_keys(&mut self, filter: &Arc<GroupFilter>) -> Result<(), CellError> {
        filter.erase_spilled_keys(&mut self.schedule)?;
        filter.erase_spilled_keys(&mut self.key_states).map(drop)
    }

    pub fn save_state(&mut self, writer: &mut StateWriter) -> Result<(), CellError> {
        if std::mem::take(&mut self.is_dirty) {
            writer.replace(segments::SESSION_SPILL_SUMMARY, &self.summary)?;
        }
        self.schedule
            .save_manifest(segments::SESSION_FRAGMENT_RUNS, writer)?;
        self.key_states
            .save_manifest(segments::SESSION_KEY_RUNS, writer)
    }

    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            segments::SESSION_FRAGMENT_RUNS => self.schedule.restore_manifest(entry),
            segments::SESSION_KEY_RUNS => self.key_states.restore_manifest(entry),
            _ => state::decode(entry).map(|summary| self.summary = summary),
        }
    }
}
