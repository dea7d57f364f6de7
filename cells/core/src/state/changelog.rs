//! Incremental checkpoints of a table, at a cost proportional to its changes.

use serde::Serialize;

use super::{SegmentId, StateChange, StateWriter, encode};
use crate::CellError;

/// The estimated storage overhead of one entry.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// Deltas up to this total size never cause a compaction.
const MIN_COMPACTION_BYTES: usize = 4096;

/// Tracks the dirty rows of a table. Its segment holds a snapshot of the table, then one delta for
/// each later checkpoint. When the deltas outgrow the snapshot, a new snapshot replaces them.
#[derive(Clone, Default)]
pub struct Changelog {
    /// `None` until a snapshot is saved or restored. Until then, dirty rows are not tracked.
    snapshot_bytes: Option<usize>,
    delta_bytes: usize,
    dirty_rows: Vec<u32>,
    is_row_dirty: Vec<bool>,
    has_changes: bool,
    /// Whether the segment has rows that the table no longer has.
    is_invalidated: bool,
}

impl Changelog {
    /// Returns whether dirty rows are tracked, which starts with the first checkpoint.
    #[inline]
    pub fn is_tracking(&self) -> bool {
        self.snapshot_bytes.is_some()
    }

    /// Returns whether the table has changed since the last checkpoint, if rows are tracked.
    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    /// Returns whether [`Self::invalidate_ids`] has been called since the last checkpoint.
    pub fn is_invalidated(&self) -> bool {
        self.is_invalidated
    }

    /// Returns the number of dirty rows, if they are tracked.
    pub fn count_dirty(&self) -> Option<usize> {
        self.is_tracking().then_some(self.dirty_rows.len())
    }

    /// Records that the table has changed, and marks `rows` as dirty.
    #[inline]
    pub fn mark_dirty(&mut self, rows: impl IntoIterator<Item = u32>) {
        if !self.is_tracking() {
            return;
        }
        self.has_changes = true;
        for row in rows {
            let index = row as usize;
            if index >= self.is_row_dirty.len() {
                self.is_row_dirty.resize(index + 1, false);
            }
            if !std::mem::replace(&mut self.is_row_dirty[index], true) {
                self.dirty_rows.push(row);
            }
        }
    }

    /// Records that the rows were renumbered, so that the next checkpoint writes a snapshot.
    pub fn invalidate_ids(&mut self) {
        *self = Self {
            is_invalidated: true,
            ..Self::default()
        };
    }

    /// Records that only the ascending `rows` remain, renumbered from 0. The caller must write the
    /// deletion of the others to the segment.
    pub fn retain_rows(&mut self, rows: &[u32]) {
        let dirty_rows = std::mem::take(&mut self.dirty_rows).into_iter();
        self.is_row_dirty.clear();
        let renumbered = dirty_rows.filter_map(|row| rows.binary_search(&row).ok());
        self.mark_dirty(renumbered.map(|row| row as u32));
    }

    /// Records that the segment has another entry, which takes as long to restore as a delta of
    /// `byte_count` bytes.
    pub fn add_replay_cost(&mut self, byte_count: usize) {
        self.delta_bytes += byte_count + ENTRY_OVERHEAD_BYTES;
    }

    /// Writes a snapshot or a delta of a table with `row_count` rows to `segment`. `create_entry`
    /// receives the rows to save, in ascending order, and whether they are a snapshot. A delta may be
    /// discarded for a snapshot.
    pub fn save<T: Serialize>(
        &mut self,
        segment: SegmentId,
        row_count: usize,
        writer: &mut StateWriter,
        create_entry: impl Fn(&[u32], bool) -> Result<T, CellError>,
    ) -> Result<(), CellError> {
        if self.is_tracking() && !self.has_changes {
            return Ok(());
        }
        if let Some(snapshot_bytes) = self.snapshot_bytes {
            let mut rows = std::mem::take(&mut self.dirty_rows);
            rows.sort_unstable();
            for &row in &rows {
                self.is_row_dirty[row as usize] = false;
            }
            let delta = encode(&create_entry(&rows, false)?)?;
            self.mark_restored(&delta);
            // The delta that exceeds the limit is the one that a snapshot replaces. Otherwise a
            // small checkpoint would pay for the large one before it.
            if !self.exceeds_delta_limit(segment, snapshot_bytes) {
                writer.changes.push(StateChange::Append(segment, delta));
                return Ok(());
            }
        }
        let rows: Vec<u32> = (0..row_count as u32).collect();
        let snapshot = encode(&create_entry(&rows, true)?)?;
        *self = Self::default();
        self.mark_restored(&snapshot);
        writer.clear(segment..=segment);
        writer.changes.push(StateChange::Append(segment, snapshot));
        Ok(())
    }

    fn exceeds_delta_limit(&self, segment: SegmentId, snapshot_bytes: usize) -> bool {
        // The segments of one cell grow at the same rate. A threshold between 0.5 and 1.5 times
        // the snapshot size spreads their compactions over different checkpoints.
        let threshold = snapshot_bytes * (64 + segment as usize % 128) / 128;
        self.delta_bytes > MIN_COMPACTION_BYTES + threshold
    }

    /// Records that the segment contains `entry`, and that the table matches the segment.
    pub fn mark_restored(&mut self, entry: &[u8]) {
        match self.snapshot_bytes {
            Some(_) => self.add_replay_cost(entry.len()),
            None => self.snapshot_bytes = Some(entry.len()),
        }
        self.has_changes = false;
    }
}
