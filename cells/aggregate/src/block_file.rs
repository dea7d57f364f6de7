//! State files that consist of independently encoded blocks.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::CellError;
use weir_core::state::StateFile;
use xxhash_rust::xxh3::xxh3_64;

/// The position of a block in its file. Part of the store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BlockExtent {
    offset: u64,
    byte_count: usize,
    checksum: u64,
}

/// A block, which keeps its file open.
#[derive(Clone)]
pub(crate) struct Block {
    pub file: Arc<StateFile>,
    pub extent: BlockExtent,
}

impl Block {
    pub fn read_bytes(&self) -> Result<Vec<u8>, CellError> {
        let location = self.file.describe_location();
        let mut bytes = vec![0; self.extent.byte_count];
        self.file
            .as_file()
            .read_exact_at(&mut bytes, self.extent.offset)
            .map_err(CellError::io("read rows from", &location))?;
        if xxh3_64(&bytes) != self.extent.checksum {
            return Err(CellError::State(format!(
                "a block of {location} is corrupt"
            )));
        }
        Ok(bytes)
    }
}

/// Appends blocks to an empty file, which is complete once the writer is dropped.
pub(crate) struct BlockWriter {
    file: Arc<StateFile>,
    byte_count: u64,
}

impl BlockWriter {
    pub fn new(file: Arc<StateFile>) -> Self {
        Self {
            file,
            byte_count: 0,
        }
    }

    pub fn write_block(&mut self, bytes: &[u8]) -> Result<Block, CellError> {
        let extent = BlockExtent {
            offset: self.byte_count,
            byte_count: bytes.len(),
            checksum: xxh3_64(bytes),
        };
        self.file
            .as_file()
            .write_all_at(bytes, extent.offset)
            .map_err(CellError::io(
                "write rows to",
                self.file.describe_location(),
            ))?;
        self.byte_count += bytes.len() as u64;
        Ok(Block {
            file: self.file.clone(),
            extent,
        })
    }
}

impl Drop for BlockWriter {
    fn drop(&mut self) {
        self.file.finish_writing(Ok(self.byte_count));
    }
}
