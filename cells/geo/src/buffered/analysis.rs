//! The traits that the computation of a buffering cell implements.

use std::sync::Arc;

use weir_aggregate::Release;
use weir_core::{CellError, IterativeCell, Records, ResultStream, RowErrors, Workers};

/// A computation over all buffered records. Its batches have only the buffered columns.
pub trait Analysis: Send + Sync + 'static {
    /// Adds an error for each of `records` that the analysis cannot process.
    fn validate_records(&self, _records: &Records, _errors: &mut RowErrors) {}

    /// Computes the results of `batches`. There is at least one batch, and none is empty.
    fn stream_results(self: Arc<Self>, batches: Vec<Records>, release: Release) -> ResultStream;

    /// Creates the distributed form of the analysis. With `None`, the partial state of a
    /// distributed run consists of its records.
    fn create_distributed(self: Arc<Self>) -> Option<Box<dyn DistributedAnalysis>> {
        None
    }
}

/// An iterative analysis in which runs exchange summaries of their records instead of the records.
pub trait DistributedAnalysis: IterativeCell + Send {
    /// Encodes the partial result of `batches` for the current iteration.
    fn compute_partial(&self, batches: &[Records], workers: &Workers)
    -> Result<Vec<u8>, CellError>;

    /// Merges a result of [`Self::compute_partial`].
    fn merge_partial(&mut self, partial: &[u8]) -> Result<(), CellError>;

    /// Returns the results of the merged partials, or `None` if none has been merged.
    fn build_results(&self, release: &Release) -> Option<Records>;
}
