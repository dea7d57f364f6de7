//! Saves and restores a [`TimeIndexedGroups`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_aggregate::SavedGroups;
use weir_core::CellError;
use weir_core::state::{self, SegmentId, StateWriter};

use super::TimeIndexedGroups;

/// The start of a checkpoint entry, and all of it in format 1. Part of the stored format.
#[derive(Serialize, Deserialize)]
struct EntryHead {
    /// The buckets that start before this instant must be removed before `groups` are loaded.
    removed_before: i64,
    groups: SavedGroups,
}

/// The remainder of a checkpoint entry. Part of the stored format.
#[derive(Serialize, Deserialize)]
struct EntryTail {
    /// The rank of each of [`EntryHead::groups`].
    ranks: Vec<u64>,
}

impl TimeIndexedGroups {
    /// Writes the changes since the last checkpoint to `segment`. Must not be called on a snapshot.
    pub fn save_changes(
        &mut self,
        segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        let removed_before = std::mem::replace(&mut self.removed_before, i64::MIN);
        self.groups
            .save_state_with(segment, writer, |ids, is_snapshot| {
                let mut live_ids = ids.to_vec();
                live_ids.retain(|&id| self.is_live[id as usize]);
                let head = EntryHead {
                    removed_before,
                    groups: self.groups.save_checkpoint(&live_ids, is_snapshot)?,
                };
                let tail = EntryTail {
                    ranks: live_ids.iter().map(|&id| self.get_rank(id)).collect(),
                };
                Ok((head, tail))
            })
    }

    /// Applies one entry that [`Self::save_changes`] wrote.
    pub fn restore_entry(&mut self, bytes: &[u8]) -> Result<(), CellError> {
        if let Some(removed) = Arc::make_mut(&mut self.groups).read_removal(bytes)? {
            let keys = removed.keys();
            let removed_ids = (0..keys.row_count()).filter_map(|row| self.find_group(keys, row));
            self.clear_groups(&Vec::from_iter(removed_ids));
            return Ok(());
        }
        let (head, tail_bytes): (EntryHead, _) = state::decode_prefix(bytes)?;
        // Compaction is deferred, because it would discard the size accounting of the segment.
        self.clear_buckets_before(head.removed_before);
        self.removed_before = i64::MIN;
        let mut saved_ranks = None;
        if !tail_bytes.is_empty() {
            let tail: EntryTail = state::decode(tail_bytes)?;
            saved_ranks = Some(tail.ranks);
        }

        let groups = Arc::make_mut(&mut self.groups);
        let ids = groups.load(head.groups)?;
        groups.mark_restored(bytes);
        // In format 1, the ids are in the order of arrival.
        let ranks = saved_ranks.unwrap_or_else(|| ids.iter().map(|&id| id.into()).collect());
        if ranks.len() != ids.len() {
            let message = format!("there are {} ranks for {} groups", ranks.len(), ids.len());
            return Err(CellError::State(message));
        }
        let mut ranked_ids: Vec<(u64, u32)> = ranks.into_iter().zip(ids).collect();
        ranked_ids.sort_unstable();
        let (ranks, ids): (Vec<u64>, Vec<u32>) = ranked_ids.into_iter().unzip();
        self.index_groups(&ids, |index| ranks[index]);
        Ok(())
    }
}
