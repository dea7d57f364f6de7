//! Batches of output, which move to a temporary file when there are too many for memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use weir_core::state::StoredBatch;
use weir_store::{EncodedBatch, StoreError};

/// The size of the batches that one [`Spool`] keeps in memory.
const MAX_MEMORY_BYTES: usize = 8 << 20;

/// One batch of the output of a checkpoint. Clones share the rows.
#[derive(Clone)]
pub(crate) struct OutputBatch {
    pub row_count: usize,
    pub column_count: usize,
    location: BatchLocation,
}

#[derive(Clone)]
enum BatchLocation {
    Memory(StoredBatch),
    /// A range of an anonymous file, which exists as long as any of its batches.
    File {
        file: Arc<File>,
        offset: u64,
        length: usize,
    },
}

impl OutputBatch {
    pub fn read_rows(&self) -> Result<StoredBatch, StoreError> {
        match &self.location {
            BatchLocation::Memory(batch) => Ok(batch.clone()),
            BatchLocation::File { .. } => Ok(StoredBatch::decode(&self.read_encoded()?.bytes)?),
        }
    }

    pub fn read_encoded(&self) -> Result<EncodedBatch, StoreError> {
        match &self.location {
            BatchLocation::Memory(batch) => EncodedBatch::encode(batch),
            BatchLocation::File {
                file,
                offset,
                length,
            } => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(EncodedBatch {
                    row_count: self.row_count,
                    bytes,
                })
            }
        }
    }
}

/// Creates the [`OutputBatch`]es of one checkpoint.
#[derive(Default)]
pub(crate) struct Spool {
    memory_bytes: usize,
    file: Option<Arc<File>>,
    file_length: u64,
}

impl Spool {
    /// Returns whether some batches did not fit in memory.
    pub fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Keeps `batch`, which takes `memory_bytes`, in memory or in a file in `directory`.
    pub fn add_batch(
        &mut self,
        batch: StoredBatch,
        memory_bytes: usize,
        directory: &Path,
    ) -> Result<OutputBatch, StoreError> {
        let row_count = batch.row_count;
        let column_count = batch.columns.len();
        let location = if self.memory_bytes + memory_bytes <= MAX_MEMORY_BYTES {
            self.memory_bytes += memory_bytes;
            BatchLocation::Memory(batch)
        } else {
            self.write_bytes(&batch.encode()?, directory)?
        };
        Ok(OutputBatch {
            row_count,
            column_count,
            location,
        })
    }

    fn write_bytes(&mut self, bytes: &[u8], directory: &Path) -> Result<BatchLocation, StoreError> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(Arc::new(tempfile::tempfile_in(directory)?)),
        };
        let offset = self.file_length;
        file.write_all_at(bytes, offset)?;
        self.file_length += bytes.len() as u64;
        Ok(BatchLocation::File {
            file: file.clone(),
            offset,
            length: bytes.len(),
        })
    }
}
