//! Reads bounded sources to their end.

mod parallel;
mod sequential;

use std::sync::Arc;

use weir_core::{CellError, ChunkedSource, Partition, Source};

use crate::driver::Driver;
use crate::error::RunError;
use crate::progress::SourceProgress;

/// The stack size of a reading thread. Stages recurse along the routes, and expressions into their
/// operands.
pub(crate) const STACK_BYTES: usize = 16 << 20;

/// A bounded source, which the engine reads itself.
pub(crate) struct BoundedInput {
    pub cell: usize,
    /// The partitions of a chunked source. Any other source has one placeholder, which holds back
    /// the watermark until its reader reports the real partitions.
    pub partitions: Vec<Partition>,
    source: Arc<dyn Source>,
    chunked: Option<Arc<dyn ChunkedSource>>,
}

impl BoundedInput {
    pub fn new(cell: usize, source: Arc<dyn Source>) -> Result<Self, CellError> {
        let chunked = source.clone().into_chunked();
        let partitions = match &chunked {
            Some(chunked) => chunked.list_partitions()?,
            None => vec![Partition {
                name: String::new(),
                byte_count: None,
            }],
        };
        Ok(Self {
            cell,
            partitions,
            source,
            chunked,
        })
    }

    /// Prepares to continue from `progress`, which is from a checkpoint or empty.
    pub fn restore_progress(&self, progress: &mut SourceProgress) -> Result<(), CellError> {
        if let Some(chunked) = &self.chunked {
            chunked.restore_schema_stats(&progress.source_state);
            progress.match_partitions(&**chunked, &self.partitions)?;
        }
        Ok(())
    }

    /// Completes `progress` for a checkpoint.
    pub fn prepare_checkpoint(&self, progress: &mut SourceProgress) {
        if let Some(chunked) = &self.chunked {
            progress.update_fingerprints(&**chunked, &self.partitions);
        }
    }

    /// Reads all input, and ends the source. Its size is added to `total_bytes`, which counts the
    /// bytes read from all sources.
    pub fn read_to_end(&self, driver: &Driver, total_bytes: &mut u64) -> Result<(), RunError> {
        match &self.chunked {
            Some(chunked) => {
                parallel::read_source(driver, self.cell, &**chunked, &self.partitions, total_bytes)?
            }
            None => sequential::read_source(driver, self.cell, self.source.clone())?,
        }
        // The end may release results, so it must not fall between the state of a checkpoint and
        // that checkpoint's output.
        let _checkpoint_lock = driver.progress.lock();
        driver.end_source(self.cell)
    }
}
