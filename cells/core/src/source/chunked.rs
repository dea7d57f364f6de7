//! The capability of a bounded source whose partitions are decoded in parallel, such as files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{OffsetUpdate, Source, SourceBatch, SourceOffset, SourceOffsets, SourceReader};
use crate::cell::Output;
use crate::error::CellError;

/// The chunk size of a [`SequentialReader`].
const SEQUENTIAL_CHUNK_BYTES: usize = 1 << 20;

/// A bounded source that the engine reads one partition at a time, with all workers decoding
/// chunks of that partition. Every implementation is also a [`Source`].
pub trait ChunkedSource: Send + Sync {
    /// Returns the partitions. It is called before any record of the system is read.
    ///
    /// # Errors
    ///
    /// Fails if a partition is missing or unreadable.
    fn list_partitions(&self) -> Result<Vec<Partition>, CellError>;

    /// Opens the partition with index `partition` at `start`, for chunks of about `chunk_bytes`.
    ///
    /// # Errors
    ///
    /// Fails if the partition cannot be opened, or cannot be resumed at `start`.
    fn open_partition(
        &self,
        partition: usize,
        start: FileOffset,
        chunk_bytes: usize,
    ) -> Result<Arc<dyn PartitionReader>, CellError>;

    /// Returns a hash of the first `byte_count` bytes of `partition`, to detect a change to input
    /// that was already read. The hash also changes if the last record in that range was extended.
    ///
    /// # Errors
    ///
    /// Fails if the partition cannot be read, or is shorter than `byte_count`.
    fn compute_fingerprint(&self, _partition: usize, _byte_count: u64) -> Result<u64, CellError> {
        Ok(0)
    }

    /// Returns the start of `partition`, which identifies it after a rename or compression.
    ///
    /// # Errors
    ///
    /// Fails if the partition cannot be read, or the source does not support checkpoints.
    fn read_prefix(&self, _partition: usize) -> Result<PartitionPrefix, CellError> {
        Err(CellError::Data(
            "this type of source cannot resume from a checkpoint".into(),
        ))
    }

    /// Returns the statistics that [`finish`](Self::finish) needs, for a checkpoint.
    fn save_schema_stats(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Restores the statistics that [`save_schema_stats`](Self::save_schema_stats) returned.
    fn restore_schema_stats(&self, _stats: &[u8]) {}

    /// Validates the input as a whole, after all partitions have been read.
    ///
    /// # Errors
    ///
    /// Fails if, for example, a declared field occurred in no record.
    fn finish(&self) -> Result<(), CellError> {
        Ok(())
    }
}

/// Reads one partition of a [`ChunkedSource`]. All workers call it concurrently.
pub trait PartitionReader: Send + Sync {
    /// Reads the next chunk, using the caller's scratch `buffer`. Returns `None` at the end.
    fn next(&self, buffer: &mut Vec<u8>) -> Option<Chunk>;
}

/// One ordered stream of a [`ChunkedSource`].
#[derive(Clone, Debug)]
pub struct Partition {
    /// The name in messages and checkpoints.
    pub name: String,
    /// The size, if it is known.
    pub byte_count: Option<u64>,
}

/// The start of a partition.
pub struct PartitionPrefix {
    /// The first bytes, after decompression.
    pub bytes: Vec<u8>,
    /// Whether the partition is compressed.
    pub is_compressed: bool,
}

/// A record boundary in a partition of a [`ChunkedSource`], and the content of its
/// [`SourceOffset`]. The default is the start of the partition.
// Checkpoints store the fields in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileOffset {
    /// The size of the preceding records, after decompression and conversion to UTF-8.
    pub bytes: u64,
    /// The number of lines in the preceding records.
    pub lines: u64,
    /// The number of raw bytes from which the preceding records were read.
    pub read: u64,
}

/// A contiguous range of a partition.
pub struct Chunk {
    /// The chunk's index. Indices are consecutive from 0.
    pub number: u64,
    /// How many of [`Partition::byte_count`] the reader has consumed.
    pub progress: u64,
    /// The end of the last record.
    pub end: FileOffset,
    /// The records and rejected rows. Each item decodes as many as fit in the CPU cache.
    pub outputs: Box<dyn Iterator<Item = Result<Output, CellError>>>,
}

impl<T: ChunkedSource + 'static> Source for T {
    fn is_bounded(&self) -> bool {
        true
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        Ok(Box::new(SequentialReader {
            partition_count: self.list_partitions()?.len() as u32,
            source: self,
            start_offsets: offsets.clone(),
            partition: 0,
            partition_reader: None,
            buffer: Vec::new(),
        }))
    }

    fn into_chunked(self: Arc<Self>) -> Option<Arc<dyn ChunkedSource>> {
        Some(self)
    }
}

/// Reads a [`ChunkedSource`] on one thread, one chunk for each batch. The checks of
/// [`ChunkedSource::finish`] are left to the caller.
struct SequentialReader {
    source: Arc<dyn ChunkedSource>,
    start_offsets: SourceOffsets,
    partition_count: u32,
    /// The index of the current partition.
    partition: u32,
    partition_reader: Option<Arc<dyn PartitionReader>>,
    buffer: Vec<u8>,
}

impl SequentialReader {
    fn open_current_partition(&self) -> Result<Arc<dyn PartitionReader>, CellError> {
        let start = match self.start_offsets.get(&self.partition) {
            Some(offset) => offset.decode()?,
            None => FileOffset::default(),
        };
        self.source
            .open_partition(self.partition as usize, start, SEQUENTIAL_CHUNK_BYTES)
    }

    fn read_chunk(&mut self) -> Result<Option<Chunk>, CellError> {
        while self.partition < self.partition_count {
            let reader = match self.partition_reader.take() {
                Some(reader) => reader,
                None => self.open_current_partition()?,
            };
            if let Some(chunk) = reader.next(&mut self.buffer) {
                self.partition_reader = Some(reader);
                return Ok(Some(chunk));
            }
            self.partition += 1;
        }
        Ok(None)
    }
}

impl SourceReader for SequentialReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        let mut batch = SourceBatch::default();
        let Some(chunk) = self.read_chunk()? else {
            batch.is_last = true;
            return Ok(batch);
        };
        for output in chunk.outputs {
            let mut output = output?;
            batch.messages.append(&mut output.messages);
            batch.skipped.filtered += output.counts.filtered;
            batch.skipped.duplicates += output.counts.duplicates;
        }
        let offset = SourceOffset::encode(&chunk.end)?;
        batch
            .offsets
            .push(OffsetUpdate::new(self.partition, offset));
        for partition in self.partition..self.partition_count {
            batch.partitions.insert(partition, false);
        }
        Ok(batch)
    }
}
