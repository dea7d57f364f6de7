//! The record that a checkpoint stores beside the state of the cells.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_core::SourceOffsets;
use weir_core::state::{self, StateLayout};
use weir_engine::Progress;
use weir_spec::Spec;
use weir_store::{StoreError, SystemStore};

use super::saved_settings::SavedSettings;

/// The metadata of a checkpoint, in store format 2. Times are in microseconds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CheckpointMetadata {
    /// The spec under which the log's records were accepted, or `None` in a job. The spec's
    /// parameters are in `settings`.
    pub spec: Option<Spec>,
    /// `None` in a job, and until the first checkpoint after an upgrade from format 1.
    pub settings: Option<SavedSettings>,
    /// The plan's fingerprint.
    pub fingerprint: u64,
    /// The fingerprint of the files of the join tables, once the tables are completely loaded.
    pub table_files_fingerprint: Option<u64>,
    /// The time of the last epoch.
    pub time: i64,
    /// The sequence number of the last log entry that the checkpoint includes.
    pub log_sequence: u64,
    pub is_paused: bool,
    pub progress: Progress,
    /// The progress of each unbounded source.
    pub streams: BTreeMap<String, StreamProgress>,
    pub cells: BTreeMap<String, SavedCell>,
    /// The sinks, each of which may have rows in its outbox.
    pub sinks: BTreeSet<String>,
    /// `time` minus the active time.
    pub inactive_time: i64,
    /// Whether the active time is frozen while `time` advances.
    pub is_inactive: bool,
}

/// The description of one cell's saved state.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedCell {
    pub layout: StateLayout,
    /// See [`StateLayout::get_call_offsets`]. Empty if all calls have counted the same records.
    pub call_offsets: Vec<u64>,
    /// The number of groups or keys, if the cell counts them.
    pub key_count: Option<u64>,
    pub is_table: bool,
    /// Whether the cell was last saved in store format 1, whose expressions had other types.
    pub is_format_1: bool,
}

/// The read position of one unbounded source.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StreamProgress {
    /// The source's `type`, which defines the encoding of `offsets`.
    pub kind: String,
    pub offsets: SourceOffsets,
    /// Whether each partition is live, as last signalled to the cells.
    pub partitions: BTreeMap<u32, bool>,
}

impl SavedCell {
    /// Returns whether the cell is known to have no keys.
    pub fn is_empty(&self) -> bool {
        self.key_count == Some(0)
    }
}

impl CheckpointMetadata {
    /// Reads the metadata of the last checkpoint, if the system has one.
    pub fn read(store: &SystemStore) -> Result<Option<Self>, StoreError> {
        match store.read_metadata()? {
            Some(bytes) => Ok(Some(state::decode(&bytes)?)),
            None => Ok(None),
        }
    }

    /// Returns the time by which keys and past releases expire. That time is frozen while the
    /// system cannot accept records.
    pub fn get_active_time(&self) -> i64 {
        self.time - self.inactive_time
    }

    /// Returns the start offsets that the calls of `layout` have on the saved state of `cell`.
    pub fn get_call_offsets(&self, cell: &str, layout: &StateLayout) -> Vec<u64> {
        match self.cells.get(cell) {
            Some(saved) if !saved.is_empty() => {
                let record_count = self
                    .progress
                    .counts
                    .get(cell)
                    .map_or(0, |counts| counts.received);
                layout.get_call_offsets(&saved.layout, &saved.call_offsets, record_count)
            }
            _ => vec![0; layout.calls.len()],
        }
    }
}
