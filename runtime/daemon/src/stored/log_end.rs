//! The end of the log that a group of daemons shares.

use serde::{Deserialize, Serialize};
use weir_core::{SourceOffsets, state};
use weir_store::{Commit, GroupState, StoreError, SystemStore};

/// The position of a group's log, and the conditions for appending to it, in store format 2.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LogEnd {
    /// Distinguishes this group from the groups of other systems and stores, which must not be
    /// assigned any of its partitions.
    pub group_id: u64,
    /// The plan fingerprint of the last checkpoint. A member with another plan may not append.
    pub fingerprint: u64,
    pub is_paused: bool,
    /// The sequence number of the last entry.
    pub log_sequence: u64,
    /// The source's offsets after the last entry.
    pub offsets: SourceOffsets,
    /// The size of the entries that no checkpoint includes.
    pub log_bytes: u64,
    pub state_bytes: u64,
    pub checkpoint_count: u64,
}

impl LogEnd {
    pub fn from_group_state(group: &GroupState) -> Result<Option<Self>, StoreError> {
        Ok(group.log_end.as_deref().map(state::decode).transpose()?)
    }

    /// Returns `None` if `store` is not shared, or the group has no checkpoint yet.
    pub fn read(store: &SystemStore) -> Result<Option<Self>, StoreError> {
        if !store.is_shared() {
            return Ok(None);
        }
        Self::from_group_state(&store.read_group_state()?)
    }

    pub fn write(&self, commit: &Commit<'_>) -> Result<(), StoreError> {
        commit.set_log_end(state::encode(self)?)
    }
}
