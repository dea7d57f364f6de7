//! Saves and restores an aggregate cell.

use std::sync::Arc;

use weir_core::state::{self, BucketStore, HISTORY_SEGMENT, SegmentId, StateStorage, StateWriter};
use weir_core::{
    CellError, CellState, EraseOutcome, ErasedKey, IterativeCell, MergeableState, QueryableState,
    Workers,
};

use super::provisional::{PROVISIONAL_SEGMENT, UPSTREAM_KEYS_SEGMENT};
use super::sent_keys::SENT_KEYS_SEGMENT;
use super::{AggregateCell, ReleaseHistory};
use crate::aggregate_state::AggregateState;
use crate::key_filter::KeyFilter;

/// Saves the last release number of a cell that is not an [`AggregateCell`], so that the numbers
/// continue if a reload changes the type of the cell.
///
/// # Errors
///
/// Fails if the entry cannot be encoded.
pub fn save_release_number(number: u64, writer: &mut StateWriter) -> Result<(), CellError> {
    let history = ReleaseHistory {
        last_release_number: number,
        ..ReleaseHistory::default()
    };
    writer.replace(HISTORY_SEGMENT, &history)
}

/// Returns the last release number in an `entry` of [`HISTORY_SEGMENT`].
///
/// # Errors
///
/// Fails if `entry` is corrupt.
pub fn restore_release_number(entry: &[u8]) -> Result<u64, CellError> {
    Ok(state::decode::<ReleaseHistory>(entry)?.last_release_number)
}

#[derive(Clone, Copy)]
pub(super) struct GroupCounts {
    without_provisional: Option<u64>,
    with_provisional: Option<u64>,
}

impl<S: AggregateState> AggregateCell<S> {
    /// Counts the groups including the provisional batches. Counting accumulates those batches, so
    /// the result is cached until they or `without_provisional` change.
    fn count_all_groups(
        &mut self,
        without_provisional: Option<u64>,
        workers: &Workers,
    ) -> Result<Option<u64>, CellError> {
        if let Some(counts) = self.group_counts
            && counts.without_provisional == without_provisional
        {
            return Ok(counts.with_provisional);
        }
        let with_provisional = self.count_groups(workers)?;
        self.group_counts = Some(GroupCounts {
            without_provisional,
            with_provisional,
        });
        Ok(with_provisional)
    }
}

impl<S: AggregateState> CellState for AggregateCell<S> {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        self.provisional.enforce_budget(&self.state)?;
        self.provisional.list_files(writer);
        if self.provisional.is_dirty {
            self.group_counts = None;
            self.provisional.save_state(&self.state, writer)?;
        }
        writer.replace(HISTORY_SEGMENT, &self.history)?;
        if let Some(sent_keys) = &self.sent_keys {
            sent_keys.save_state(writer)?;
        }
        self.state.save_state(writer, workers)?;
        if !self.provisional.is_empty() {
            writer.key_count = self.count_all_groups(writer.key_count, workers)?;
        }
        Ok(())
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            PROVISIONAL_SEGMENT => self.provisional.restore_batches(&self.state, entry),
            UPSTREAM_KEYS_SEGMENT => self.provisional.restore_upstream_keys(&self.state, entry),
            SENT_KEYS_SEGMENT => self.track_sent_keys().restore_state(entry),
            HISTORY_SEGMENT => {
                self.history = state::decode(entry)?;
                Ok(())
            }
            _ => self.state.restore_state(segment, entry),
        }
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.storage = storage.clone();
        self.provisional.attach_storage(storage.clone());
        self.state.attach_storage(storage);
    }

    fn attach_bucket_store(&mut self, store: Arc<dyn BucketStore>) {
        self.state.attach_bucket_store(store);
    }

    fn erase_key(&mut self, key: &ErasedKey, workers: &Workers) -> Result<EraseOutcome, CellError> {
        if let Some(sent_keys) = &mut self.sent_keys {
            sent_keys.erase_key(key);
        }
        let has_provisional = !self.provisional.is_empty();
        let count_groups = |cell: &mut Self| -> Result<u64, CellError> {
            if !has_provisional {
                return Ok(0);
            }
            let provisional = cell.provisional.list_batches();
            Ok(cell.state.count_groups(&provisional, workers)?.unwrap_or(0))
        };
        let initial_count = count_groups(self)?;
        let filter = KeyFilter::for_erased_key(key, &self.key_layout.fields);
        if filter.is_some() {
            self.provisional
                .remove_groups(&self.state, filter.as_ref())?;
        }
        self.provisional.erase_upstream_key(&self.state, key)?;
        // These groups were only in provisional batches, so the state does not count them.
        let provisional_count = initial_count.saturating_sub(count_groups(self)?);
        Ok(match self.state.erase_key(key, workers)? {
            EraseOutcome::Removed(count) => EraseOutcome::Removed(count + provisional_count),
            outcome => outcome,
        })
    }

    fn as_queryable(&mut self) -> Option<&mut dyn QueryableState> {
        Some(self)
    }

    fn as_mergeable(&mut self) -> Option<&mut dyn MergeableState> {
        Some(self)
    }

    fn as_iterative(&mut self) -> Option<&mut dyn IterativeCell> {
        self.state.as_iterative()
    }
}
