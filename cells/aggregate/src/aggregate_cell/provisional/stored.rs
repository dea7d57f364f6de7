//! Batches and keys that are either in memory or in a file.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use weir_core::state::{StateFiles, StateStorage, StoredBatch};
use weir_core::{CellError, KeyValues};

use crate::aggregate_state::AggregateState;
use crate::block_file::{Block, BlockWriter};

/// Writes blocks to a file that it creates for the first of them.
pub struct LazyWriter {
    files: Arc<dyn StateFiles>,
    writer: Option<BlockWriter>,
}

impl LazyWriter {
    pub fn new(storage: &StateStorage) -> Self {
        Self {
            files: storage.files.clone(),
            writer: None,
        }
    }

    pub fn write_block(&mut self, bytes: &[u8]) -> Result<Block, CellError> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            absent => absent.insert(BlockWriter::new(self.files.create_file()?)),
        };
        writer.write_block(bytes)
    }

    /// Completes the file, and returns whether there is one.
    pub fn finish(self) -> bool {
        self.writer.is_some()
    }
}

pub enum Stored<T> {
    Resident(T),
    Spilled(Block),
}

impl<T> Stored<T> {
    pub fn as_resident(&self) -> Option<&T> {
        match self {
            Self::Resident(value) => Some(value),
            Self::Spilled(_) => None,
        }
    }

    pub fn as_block(&self) -> Option<&Block> {
        match self {
            Self::Resident(_) => None,
            Self::Spilled(block) => Some(block),
        }
    }

    /// Moves the value to `writer`, unless it is in a file already.
    pub fn spill(
        &mut self,
        writer: &mut LazyWriter,
        encode: impl FnOnce(&T) -> Result<Vec<u8>, CellError>,
    ) -> Result<(), CellError> {
        if let Self::Resident(value) = self {
            *self = Self::Spilled(writer.write_block(&encode(value)?)?);
        }
        Ok(())
    }

    /// Moves the value to `writer`, if it is in another file.
    pub fn rewrite(&mut self, writer: &mut LazyWriter) -> Result<(), CellError> {
        if let Self::Spilled(block) = self {
            *block = writer.write_block(&block.read_bytes()?)?;
        }
        Ok(())
    }

    /// Returns `value` in memory if `self` is, and otherwise in `writer`.
    fn store_alike(
        &self,
        value: T,
        writer: &mut LazyWriter,
        encode: impl FnOnce(&T) -> Result<Vec<u8>, CellError>,
    ) -> Result<Self, CellError> {
        let mut stored = Self::Resident(value);
        if let Self::Spilled(_) = self {
            stored.spill(writer, encode)?;
        }
        Ok(stored)
    }

    /// Calls `visit` with the value, which is a provisional batch of `state`.
    pub fn read_batch<S: AggregateState<Batch = T>, R>(
        &self,
        state: &S,
        visit: impl FnOnce(&T) -> Result<R, CellError>,
    ) -> Result<R, CellError> {
        match self {
            Self::Resident(batch) => visit(batch),
            Self::Spilled(block) => visit(&state.load_batch(&block.read_bytes()?)?),
        }
    }

    /// Returns the rows of a provisional batch of `state` whose bit is set in `mask`.
    pub fn filter_batch<S: AggregateState<Batch = T>>(
        &self,
        state: &S,
        mask: &BooleanBuffer,
        writer: &mut LazyWriter,
    ) -> Result<Self, CellError> {
        let filtered = self.read_batch(state, |batch| state.filter_batch(batch, mask))?;
        self.store_alike(filtered, writer, |batch| state.save_batch(batch))
    }
}

impl Stored<KeyValues> {
    pub fn load_keys(&self) -> Result<KeyValues, CellError> {
        match self {
            Self::Resident(keys) => Ok(keys.clone()),
            Self::Spilled(block) => decode_keys(&block.read_bytes()?),
        }
    }

    /// Returns the keys whose bit is set in `mask`.
    pub fn filter_keys(
        &self,
        mask: &BooleanBuffer,
        writer: &mut LazyWriter,
    ) -> Result<Self, CellError> {
        self.store_alike(self.load_keys()?.filter(mask)?, writer, encode_keys)
    }

    /// Returns the size of the keys in memory.
    pub fn measure_keys(&self) -> usize {
        let columns = self
            .as_resident()
            .into_iter()
            .flat_map(|keys| &keys.columns);
        columns.map(|column| column.get_buffer_memory_size()).sum()
    }
}

pub fn encode_keys(keys: &KeyValues) -> Result<Vec<u8>, CellError> {
    let batch = StoredBatch {
        fields: keys.fields.clone(),
        columns: keys.columns.clone(),
        row_count: keys.row_count,
    };
    batch.encode()
}

pub fn decode_keys(bytes: &[u8]) -> Result<KeyValues, CellError> {
    let batch = StoredBatch::decode(bytes)?;
    Ok(KeyValues {
        fields: batch.fields,
        columns: batch.columns,
        row_count: batch.row_count,
    })
}
