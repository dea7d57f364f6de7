//! The state of the open windows, for each kind of window.

use std::sync::Arc;

use weir_core::state::{SegmentId, StateWriter};
use weir_core::{CellError, Workers};

use super::anchored::AnchoredStore;
use super::bounds::MIN_TIME;
use super::fill::GapFiller;
use super::fired::FiredWindows;
use super::lateness::{LateCandidate, Lateness};
use super::panes::PaneStore;
use super::scan::WindowBatches;
use super::sessions::SessionStore;
use super::stage::WindowBatch;
use crate::buckets::{GroupFilter, ShardedBuckets};

pub enum WindowStore {
    /// Tumbling and sliding windows.
    Panes(Box<PaneStore>),
    /// Tumbling windows with `anchor` or `timezone_field`.
    Anchored(Box<AnchoredStore>),
    Sessions(Box<SessionStore>),
}

impl WindowStore {
    /// Returns the groups of windows of a fixed size.
    pub fn buckets_mut(&mut self) -> Option<&mut ShardedBuckets> {
        match self {
            Self::Panes(panes) => Some(panes.panes_mut()),
            Self::Anchored(anchored) => Some(anchored.groups_mut()),
            Self::Sessions(_) => None,
        }
    }

    /// Returns the least leading timestamp that a key of an open window can have.
    pub fn get_min_open_bucket(&self) -> i64 {
        match self {
            Self::Panes(panes) => panes.next_window_start(),
            Self::Anchored(anchored) => anchored.fired_until() + 1,
            Self::Sessions(_) => MIN_TIME,
        }
    }

    /// Returns the least leading timestamp among the keys of the open windows.
    pub fn find_first_open_bucket(&mut self) -> Option<i64> {
        let min_bucket = self.get_min_open_bucket();
        let buckets = self.buckets_mut()?;
        let snapshot = buckets.create_unflushed_snapshot();
        let first_stored = snapshot.find_next_start(min_bucket);
        first_stored
            .into_iter()
            .chain(buckets.min_buffered_start())
            .min()
    }

    /// Returns a function from the leading timestamp of a key to the end of its first open window.
    pub fn create_end_finder(&self) -> impl Fn(i64) -> i64 + use<> {
        let min_start = self.get_min_open_bucket();
        let assigner = match self {
            Self::Panes(panes) => Some(panes.assigner().clone()),
            Self::Anchored(_) | Self::Sessions(_) => None,
        };
        move |bucket| match &assigner {
            Some(assigner) => assigner.get_end(assigner.find_earliest_start(bucket).max(min_start)),
            None => bucket,
        }
    }

    /// Returns those of `candidates`, which are rows of `batch`, that have this `lateness`. Sessions
    /// classify their records as they accumulate them.
    pub fn select_candidates(
        &self,
        batch: &WindowBatch,
        candidates: &[LateCandidate],
        lateness: Lateness,
    ) -> Vec<LateCandidate> {
        let mut selected = candidates.to_vec();
        selected.retain(|&candidate| match self {
            Self::Panes(panes) => panes.classify_lateness(candidate) == lateness,
            Self::Anchored(anchored) => anchored.classify_lateness(batch, candidate) == lateness,
            Self::Sessions(_) => false,
        });
        selected
    }

    /// Returns each window that has already fired and contains `row` of `batch`. The row must have
    /// been accumulated.
    pub fn scan_late_update(
        &mut self,
        batch: &WindowBatch,
        row: usize,
        workers: &Workers,
    ) -> Result<Option<WindowBatches>, CellError> {
        match self {
            Self::Panes(panes) => panes.scan_late_update(batch, row, workers),
            Self::Anchored(anchored) => anchored.scan_late_update(batch, row, workers),
            Self::Sessions(_) => Ok(None),
        }
    }

    /// Fires a few batches of the windows that end at or before `firing_time`. Returns none if
    /// there is no such window.
    pub fn fire_batches(
        &mut self,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        match self {
            Self::Panes(panes) => panes.fire_batches(firing_time, workers),
            Self::Anchored(anchored) => anchored.fire_batches(firing_time, workers),
            Self::Sessions(sessions) => sessions.fire_batches(firing_time, workers),
        }
    }

    /// Returns the open windows of the keys that match `filter`, in the order of their ends and
    /// without filled rows.
    pub fn scan_open_windows(
        &mut self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        match self {
            Self::Panes(panes) => panes.scan_open_windows(filter, workers),
            Self::Anchored(anchored) => anchored.scan_open_windows(filter, workers),
            Self::Sessions(sessions) => sessions.scan_open_sessions(filter, workers),
        }
    }

    /// Removes and returns the windows of the keys that match `filter`, or of all keys.
    pub fn close_windows(
        &mut self,
        filter: Option<&Arc<GroupFilter>>,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        match self {
            Self::Panes(panes) => panes.close_windows(filter, firing_time, workers),
            Self::Anchored(anchored) => anchored.close_windows(filter, workers),
            Self::Sessions(sessions) => sessions.close_sessions(filter, workers),
        }
    }

    /// Removes all traces of the keys that match `filter`, and returns the number of removed items.
    pub fn erase_keys(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        match self {
            Self::Panes(panes) => panes.erase_keys(filter, workers),
            Self::Anchored(anchored) => anchored.groups_mut().erase_groups(filter, workers),
            Self::Sessions(sessions) => sessions.erase_keys(filter, workers),
        }
    }

    pub fn filler_mut(&mut self) -> Option<&mut GapFiller> {
        match self {
            Self::Panes(panes) => panes.filler_mut(),
            Self::Anchored(_) | Self::Sessions(_) => None,
        }
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        match self {
            Self::Panes(panes) => panes.save_state(writer, workers),
            Self::Anchored(anchored) => anchored.save_state(writer, workers),
            Self::Sessions(sessions) => sessions.save_state(writer, workers),
        }
    }

    pub fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        match self {
            Self::Panes(panes) => panes.restore_state(segment, bytes),
            Self::Anchored(anchored) => anchored.restore_state(segment, bytes),
            Self::Sessions(sessions) => sessions.restore_state(segment, bytes),
        }
    }
}
