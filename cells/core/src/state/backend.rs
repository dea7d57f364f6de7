//! Where the checkpointed state of cells is read from.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    BucketStore, SegmentId, StateChange, StateFile, StateFiles, StateWriter, TemporaryFiles,
};
use crate::error::CellError;

/// Receives one entry of a segment, as [`CellState::restore_state`](crate::CellState) does.
pub type RestoreEntry<'a> = dyn FnMut(SegmentId, &[u8]) -> Result<(), CellError> + 'a;

/// The last checkpoint of one system.
pub trait StateBackend {
    /// The error of the underlying storage.
    type Error;

    /// Passes each stored entry of `cell` to `restore_entry`, in ascending order of segments, and
    /// within a segment in the order written.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read, or if `restore_entry` fails.
    fn restore_cell(
        &self,
        cell: &str,
        restore_entry: &mut RestoreEntry<'_>,
    ) -> Result<(), Self::Error>;

    /// Returns the files of `cell`, from which it can reopen those of the last checkpoint.
    fn open_state_files(&self, cell: &str) -> Arc<dyn StateFiles>;

    /// Returns the storage for the buckets of `cell`, if this backend keeps any outside memory.
    fn open_bucket_store(&self, _cell: &str) -> Option<Arc<dyn BucketStore>> {
        None
    }
}

/// A backend that keeps checkpoints in memory, for tests.
#[derive(Default)]
pub struct MemoryBackend {
    cells: BTreeMap<String, BTreeMap<SegmentId, Vec<Vec<u8>>>>,
    files: Arc<TemporaryFiles>,
    /// Keeps the files of each cell's last checkpoint open.
    saved_files: BTreeMap<String, Vec<Arc<StateFile>>>,
}

impl MemoryBackend {
    /// Applies the changes that `cell` wrote for one checkpoint.
    pub fn save_cell(&mut self, cell: &str, writer: StateWriter) {
        self.saved_files.insert(cell.to_owned(), writer.files);
        let segments = self.cells.entry(cell.to_owned()).or_default();
        for change in writer.changes {
            match change {
                StateChange::Append(segment, entry) => {
                    segments.entry(segment).or_default().push(entry)
                }
                StateChange::Clear(range) => segments.retain(|segment, _| !range.contains(segment)),
            }
        }
    }
}

impl StateBackend for MemoryBackend {
    type Error = CellError;

    fn restore_cell(
        &self,
        cell: &str,
        restore_entry: &mut RestoreEntry<'_>,
    ) -> Result<(), CellError> {
        for (&segment, entries) in self.cells.get(cell).into_iter().flatten() {
            for entry in entries {
                restore_entry(segment, entry)?;
            }
        }
        Ok(())
    }

    fn open_state_files(&self, _cell: &str) -> Arc<dyn StateFiles> {
        self.files.clone()
    }
}
