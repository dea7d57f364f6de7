//! Access to a cell's state: checkpoints, and optionally queries, merging and iteration.

use std::sync::Arc;

use super::Context;
use crate::erasure::{EraseOutcome, ErasedKey};
use crate::error::CellError;
use crate::expr::Expr;
use crate::message::Message;
use crate::state::{BucketStore, SegmentId, StateStorage, StateWriter};
use crate::workers::Workers;

/// The state of a [`Cell`](super::Cell).
pub trait CellState {
    /// Writes the changes since the previous call to `writer`.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be encoded.
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError>;

    /// Loads one entry that [`Self::save_state`] wrote. A new cell receives the segments in
    /// ascending order, and the entries of each in the order in which they were written.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is not a valid entry of `segment`.
    fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError>;

    /// Provides the memory budget, and files for state that exceeds it. It is called once, before
    /// [`Self::restore_state`] and any input. In `weir merge`, it follows the merge of the partials.
    fn attach_storage(&mut self, _storage: StateStorage) {}

    /// Offers SQL tables for buckets. In a daemon, it is called before [`Self::restore_state`].
    fn attach_bucket_store(&mut self, _store: Arc<dyn BucketStore>) {}

    /// Removes everything that has the value of `key`. The next [`Self::save_state`] must replace
    /// each segment, file and stored bucket that holds the value, and must not record the value as
    /// a deletion.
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

    /// Returns the query interface, if the state has results.
    fn as_queryable(&mut self) -> Option<&mut dyn QueryableState> {
        None
    }

    /// Returns the merge interface. A cell that declares
    /// [`MergeSupport::Mergeable`](crate::MergeSupport::Mergeable) must have one.
    fn as_mergeable(&mut self) -> Option<&mut dyn MergeableState> {
        None
    }

    /// Returns the iteration interface, if the cell needs several passes over its input.
    fn as_iterative(&mut self) -> Option<&mut dyn IterativeCell> {
        None
    }
}

/// State whose current results can be read.
pub trait QueryableState {
    /// Returns the current results without changing them. The caller applies `query.filter`.
    ///
    /// # Errors
    ///
    /// Fails if `query` is invalid for this cell. The system continues.
    fn query_state(
        &mut self,
        query: &StateQuery,
        workers: &Workers,
    ) -> Result<ResultStream, CellError>;
}

/// State that can be computed in parts, by separate processes, and then merged.
pub trait MergeableState {
    /// Declares that this cell only computes partial states, so that it must send no results. It is
    /// called before any input.
    fn begin_first_phase(&mut self) {}

    /// Encodes the whole state as `shard_count` partial states, partitioned by key. In a daemon,
    /// the state must be empty afterwards.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be encoded.
    fn split_state(
        &mut self,
        shard_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError>;

    /// Merges one partial state, as if its records arrived now.
    ///
    /// # Errors
    ///
    /// Fails if `partial` was not written by [`Self::split_state`] of an equal cell.
    fn merge_state(&mut self, partial: &[u8], context: &mut Context<'_>) -> Result<(), CellError>;
}

/// A cell that needs several iterations. Each is a run of the first phase over all records,
/// followed by a merge.
pub trait IterativeCell {
    /// Sets the parameters from [`Self::plan_next_iteration`], before the first record. It is not
    /// called in the first iteration.
    ///
    /// # Errors
    ///
    /// Fails if `parameters` cannot be decoded.
    fn begin_iteration(&mut self, parameters: &[u8]) -> Result<(), CellError>;

    /// Plans the next iteration, after all partial states have been merged.
    ///
    /// # Errors
    ///
    /// Fails if the parameters cannot be encoded.
    fn plan_next_iteration(&self) -> Result<IterationPlan, CellError>;
}

/// The outcome of one iteration.
pub struct IterationPlan {
    /// The parameters of the next iteration. They are unchanged if `has_converged` is true.
    pub parameters: Vec<u8>,
    /// Whether the results are final.
    pub has_converged: bool,
}

/// Selects the results of a query.
#[derive(Clone, Default)]
pub struct StateQuery {
    /// A condition over the results. A cell may use it to skip rows that cannot match.
    pub filter: Option<Expr>,
    /// The caller reads at most this many of the rows that match `filter`. A cell may omit the
    /// later rows.
    pub row_limit: Option<usize>,
    /// For a rollup: a time pattern, or a start and an end.
    pub within: Vec<String>,
    /// For a rollup: one granularity.
    pub per: Option<String>,
    /// Selects the retained records instead of the results. `filter` is then over the cell's
    /// [`retained_fields`](crate::CellProperties::retained_fields).
    pub lists_records: bool,
}

/// Results that are computed a few batches at a time, from a snapshot of the state. An empty list
/// ends the stream.
pub type ResultStream = Box<dyn FnMut(&Workers) -> Result<Vec<Message>, CellError> + Send>;

/// Returns a stream of `messages` that are already computed.
pub fn stream_messages(mut messages: Vec<Message>) -> ResultStream {
    Box::new(move |_| Ok(std::mem::take(&mut messages)))
}
