//! Reads a topic up to the end offsets that it has when the reader opens.

use std::sync::Arc;

use weir_core::{CellError, SourceBatch, SourceOffsets, SourceReader};

use super::KafkaSource;
use super::reader::KafkaReader;

/// Reads one partition after another, so that the order of the records does not depend on the
/// timing of the brokers.
pub(super) struct BoundedReader {
    reader: KafkaReader,
    /// The partition that is being fetched.
    current_partition: Option<usize>,
}

impl BoundedReader {
    pub fn open(source: Arc<KafkaSource>, offsets: &SourceOffsets) -> Result<Self, CellError> {
        let mut cluster = source.cluster.clone();
        // After compaction or an aborted transaction, no message may be left before the end offset.
        cluster.config.set("enable.partition.eof", "true");
        let consumer = cluster.create_consumer()?;
        Ok(Self {
            reader: KafkaReader::open(source, consumer, offsets, None)?,
            current_partition: None,
        })
    }
}

impl SourceReader for BoundedReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        let next_partition = self.reader.find_unfinished_partition();
        if next_partition != self.current_partition {
            self.current_partition = next_partition;
            self.reader.fetch_only_from(next_partition)?;
        }
        let mut batch = self.reader.fetch()?;
        batch.is_last = self.reader.find_unfinished_partition().is_none();
        Ok(batch)
    }
}
