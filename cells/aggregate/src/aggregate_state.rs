//! The trait that a releasable cell implements.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use weir_core::state::{BucketStore, SegmentId, StateStorage, StateWriter};
use weir_core::{
    CellError, Context, CumulativeRelease, EraseOutcome, ErasedKey, IterativeCell, KeyValues,
    ResultStream, Workers,
};

use crate::key_filter::{KeyFilter, KeyLayout};
use crate::release::{Release, ResultView};

/// State that accumulates batches until it is reset. [`AggregateCell`](crate::AggregateCell) adds
/// the release and reset protocol.
///
/// A batch of an upstream aggregate's cumulative release is not accumulated, because the next
/// release replaces it. The cell stores such *provisional* batches, and passes them to the methods
/// that compute results.
pub trait AggregateState: Send {
    /// The output of the cell's stage.
    type Input: Send + 'static;

    /// A batch in the form that is accumulated.
    type Batch: Send;

    /// Converts `input` to a batch, and returns the cumulative release that it belongs to, if any.
    ///
    /// # Errors
    ///
    /// An error fails the system.
    fn unpack_input(
        &self,
        input: Self::Input,
        context: &mut Context<'_>,
    ) -> Result<(Self::Batch, Option<CumulativeRelease>), CellError>;

    /// Adds `batch` to the state.
    ///
    /// # Errors
    ///
    /// An error fails the system. Reject an invalid record instead.
    fn accumulate_batch(
        &mut self,
        batch: Self::Batch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError>;

    /// Returns the results as they would be with the `provisional` batches accumulated. The state
    /// must not change, and a later reset must not affect the stream. With a
    /// [`Release::key_filter`], the stream has only the groups that it selects.
    ///
    /// For a group whose result cannot be computed, the stream has a row from
    /// [`Release::reject_groups`]. In a release with reset it also has the group's row as
    /// [`Message::Discarded`](weir_core::Message::Discarded), with null for each failed value.
    ///
    /// # Errors
    ///
    /// Fails if `view` is an invalid query, or if the state cannot be read.
    fn stream_results(
        &mut self,
        provisional: &[&Self::Batch],
        view: ResultView<'_>,
        release: Release,
        workers: &Workers,
    ) -> Result<ResultStream, CellError>;

    /// Returns the number of groups with the `provisional` batches accumulated, if it is known.
    ///
    /// # Errors
    ///
    /// Fails if a batch cannot be accumulated.
    fn count_groups(
        &mut self,
        _provisional: &[&Self::Batch],
        _workers: &Workers,
    ) -> Result<Option<u64>, CellError> {
        Ok(None)
    }

    /// Whether a release with reset may omit groups, as with `having` or `limit`.
    fn may_omit_groups(&self) -> bool {
        false
    }

    /// Whether the cell should tell sinks about the groups that an upstream deletion removes. Each
    /// release must then have all groups, and its rows must start with their keys.
    fn passes_deletions(&self) -> bool {
        false
    }

    /// See [`CellState::attach_storage`](weir_core::CellState::attach_storage).
    fn attach_storage(&mut self, _storage: StateStorage) {}

    /// See [`CellState::attach_bucket_store`](weir_core::CellState::attach_bucket_store).
    fn attach_bucket_store(&mut self, _store: Arc<dyn BucketStore>) {}

    /// Whether other cells read this state directly, so that it needs no release.
    fn has_readers(&self) -> bool {
        false
    }

    /// Deletes all groups.
    fn reset(&mut self);

    /// Returns the fields that the condition of a command may name.
    fn key_layout(&self) -> KeyLayout {
        KeyLayout::default()
    }

    /// Deletes the groups that `filter` selects. The result streams of the same command have been
    /// dropped.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read. The default implementation always fails.
    fn remove_groups(&mut self, _filter: &KeyFilter, _workers: &Workers) -> Result<(), CellError> {
        Err(CellError::Internal(
            "the cell takes no command with a condition".into(),
        ))
    }

    /// Records that a release without reset has sent the groups that `filter` selects.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read.
    fn mark_released(&mut self, _filter: &KeyFilter, _workers: &Workers) -> Result<(), CellError> {
        Ok(())
    }

    /// Returns the keys of some groups that have expired, if any has. The cell releases them with
    /// reset, and repeats the call, before it processes any input.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read.
    fn find_expired_keys(
        &mut self,
        _context: &Context<'_>,
    ) -> Result<Option<KeyValues>, CellError> {
        Ok(None)
    }

    /// Whether [`Self::find_expired_keys`] can return any keys.
    fn has_ttl(&self) -> bool {
        false
    }

    /// Completes any work that was deferred. It is called after the last input of each epoch.
    ///
    /// # Errors
    ///
    /// An error fails the system.
    fn end_epoch(&mut self, _workers: &Workers) -> Result<(), CellError> {
        Ok(())
    }

    /// Returns the mask of the rows of a provisional `batch` whose groups `filter` selects.
    ///
    /// # Errors
    ///
    /// Fails if `filter` cannot be evaluated. The default implementation always fails.
    fn match_batch(
        &self,
        _batch: &Self::Batch,
        _filter: &KeyFilter,
    ) -> Result<BooleanBuffer, CellError> {
        Err(create_cumulative_input_error())
    }

    /// Returns the rows of a provisional `batch` whose bit is set in `mask`. The rows of a batch
    /// correspond to those of the [`CumulativeRelease::keys`] from [`Self::unpack_input`].
    ///
    /// # Errors
    ///
    /// Fails if an Arrow kernel fails. The default implementation always fails.
    fn filter_batch(
        &self,
        _batch: &Self::Batch,
        _mask: &BooleanBuffer,
    ) -> Result<Self::Batch, CellError> {
        Err(create_cumulative_input_error())
    }

    /// See [`CellState::erase_key`](weir_core::CellState::erase_key). The cell erases the provisional
    /// batches itself.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    fn erase_key(
        &mut self,
        _key: &ErasedKey,
        _workers: &Workers,
    ) -> Result<EraseOutcome, CellError> {
        Ok(EraseOutcome::Unsearchable)
    }

    /// See [`CellState::save_state`](weir_core::CellState::save_state). Segment 0,
    /// [`HISTORY_SEGMENT`](weir_core::state::HISTORY_SEGMENT) and the four before it are reserved.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be encoded.
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError>;

    /// See [`CellState::restore_state`](weir_core::CellState::restore_state).
    ///
    /// # Errors
    ///
    /// Fails if `entry` is not a valid entry of `segment`.
    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError>;

    /// See [`MergeableState::split_state`](weir_core::MergeableState::split_state).
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be encoded. The default implementation always fails.
    fn split_state(
        &mut self,
        _shard_count: usize,
        _workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        Err(CellError::cannot_merge())
    }

    /// See [`MergeableState::merge_state`](weir_core::MergeableState::merge_state).
    ///
    /// # Errors
    ///
    /// Fails if `partial` is invalid. The default implementation always fails.
    fn merge_state(
        &mut self,
        _partial: &[u8],
        _context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        Err(CellError::cannot_merge())
    }

    /// See [`CellState::as_iterative`](weir_core::CellState::as_iterative).
    fn as_iterative(&mut self) -> Option<&mut dyn IterativeCell> {
        None
    }

    /// Returns the size of a provisional `batch` in bytes, if such batches can move to disk. That
    /// requires [`Self::summarize_batch`].
    fn measure_batch(&self, _batch: &Self::Batch) -> Option<usize> {
        None
    }

    /// Returns a provisional batch that has the same effect on results as `summary`, an earlier
    /// result of this method, followed by `batch`. It is never filtered or saved.
    ///
    /// # Errors
    ///
    /// The default implementation always fails.
    fn summarize_batch(
        &self,
        _summary: Option<Self::Batch>,
        _batch: &Self::Batch,
    ) -> Result<Self::Batch, CellError> {
        Err(create_cumulative_input_error())
    }

    /// Encodes a provisional `batch` for a checkpoint. Only a cell that accepts cumulative input
    /// needs to implement it.
    ///
    /// # Errors
    ///
    /// Fails if `batch` cannot be encoded. The default implementation always fails.
    fn save_batch(&self, _batch: &Self::Batch) -> Result<Vec<u8>, CellError> {
        Err(create_cumulative_input_error())
    }

    /// Decodes a batch that [`Self::save_batch`] encoded.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is invalid. The default implementation always fails.
    fn load_batch(&self, _bytes: &[u8]) -> Result<Self::Batch, CellError> {
        Err(create_cumulative_input_error())
    }
}

fn create_cumulative_input_error() -> CellError {
    CellError::Internal("the cell does not accept cumulative releases".into())
}
