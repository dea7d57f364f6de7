//! The file that holds the sorted runs of an external sort.

use std::sync::Arc;

use weir_core::state::{StateFile, StoredBatch};
use weir_core::{CellError, Fields};

use crate::block_file::{Block, BlockWriter};
use crate::result_rows::ResultRows;

/// A file of runs, each a sequence of blocks. It is deleted when its last reader is dropped.
pub(super) struct RunFile {
    writer: BlockWriter,
    fields: Fields,
    /// The approximate memory size of a decoded block.
    block_bytes: usize,
    runs: Vec<RunReader>,
}

impl RunFile {
    pub fn new(file: Arc<StateFile>, fields: Fields, block_bytes: usize) -> Self {
        Self {
            writer: BlockWriter::new(file),
            fields,
            block_bytes,
            runs: Vec::new(),
        }
    }

    /// Appends the sorted `batches` as one run.
    pub fn write_run(
        &mut self,
        batches: impl IntoIterator<Item = Result<ResultRows, CellError>>,
    ) -> Result<(), CellError> {
        let mut blocks = Vec::new();
        for rows in batches {
            let rows = rows?;
            let row_bytes = rows.memory_size() / rows.row_count.max(1) + 1;
            let block_row_count = (self.block_bytes / row_bytes).max(1);
            for start in (0..rows.row_count).step_by(block_row_count) {
                let row_count = block_row_count.min(rows.row_count - start);
                blocks.push(self.write_block(rows.slice(start, row_count))?);
            }
        }
        self.runs.push(RunReader {
            blocks: blocks.into_iter(),
        });
        Ok(())
    }

    fn write_block(&mut self, rows: ResultRows) -> Result<Block, CellError> {
        let batch = StoredBatch {
            fields: self.fields.clone(),
            columns: rows.columns,
            row_count: rows.row_count,
        };
        let block = self.writer.write_block(&batch.encode()?);
        block.map_err(|error| error.with_hint("free some disk space, or add a `limit`"))
    }

    pub fn into_readers(self) -> Vec<RunReader> {
        self.runs
    }
}

/// Reads the blocks of one run, in order.
pub(super) struct RunReader {
    blocks: std::vec::IntoIter<Block>,
}

impl RunReader {
    /// Returns the next block, which is not empty, or `None` after the last.
    pub fn read_block(&mut self) -> Result<Option<ResultRows>, CellError> {
        let Some(block) = self.blocks.next() else {
            return Ok(None);
        };
        let batch = StoredBatch::decode(&block.read_bytes()?)?;
        Ok(Some(ResultRows {
            columns: batch.columns,
            row_count: batch.row_count,
        }))
    }
}
