//! The protocol between a source and the runtime.
//!
//! Every source implements [`Source`], and opens a [`SourceReader`] at the stored [`SourceOffset`]
//! of each partition. The runtime stores each batch atomically with its offsets, so a source that
//! can seek is exactly once. Readers run on dedicated threads, so their calls may block.

mod chunked;
mod request;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

pub use chunked::{Chunk, ChunkedSource, FileOffset, Partition, PartitionPrefix, PartitionReader};
pub use request::{DecodedRequest, IngestRequest, RequestDecodeError, RequestDecoder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_expr::ConfigError;

use crate::error::CellError;
use crate::message::Message;
use crate::state;

/// An input of a system. Only [`is_bounded`](Self::is_bounded) and
/// [`open_reader`](Self::open_reader) are required; the other methods are optional capabilities.
pub trait Source: Send + Sync {
    /// Returns whether the input ends. The engine reads a bounded source to its end, in a run or
    /// at the start of a daemon. An unbounded source works only in a daemon.
    ///
    /// A source that supports both decides by
    /// [`BuildContext::is_serving`](crate::BuildContext::is_serving), and sets
    /// [`CellDependencies::is_unbounded`](crate::CellDependencies::is_unbounded).
    fn is_bounded(&self) -> bool;

    /// Opens a reader that continues at `offsets`, which is empty at the first start.
    ///
    /// # Errors
    ///
    /// An error ends a bounded read. For an unbounded source, the daemon retries with back-off.
    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError>;

    /// Returns this source if all workers can decode its partitions in parallel.
    fn into_chunked(self: Arc<Self>) -> Option<Arc<dyn ChunkedSource>> {
        None
    }

    /// Returns this source if clients push its records in requests. No reader is opened then.
    fn into_request_decoder(self: Arc<Self>) -> Option<Arc<dyn RequestDecoder>> {
        None
    }

    /// Checks that [`join_group`](Self::join_group) is available.
    ///
    /// # Errors
    ///
    /// Fails if the source cannot distribute its partitions over a group of daemons.
    fn check_group_support(&self) -> Result<(), ConfigError> {
        Err(ConfigError::new(
            "only a `kafka_source` spreads its records over daemons",
        ))
    }

    /// Joins the consumer group of the daemons that pass the same `group_tag`. The readers of the
    /// returned source fetch only this member's partitions. Dropping that source leaves the group.
    ///
    /// # Errors
    ///
    /// Fails if the group cannot be joined. The daemon retries with back-off.
    fn join_group(self: Arc<Self>, _group_tag: &str) -> Result<Arc<dyn Source>, CellError> {
        Err(CellError::Internal(
            "`join_group` was called on a source without group support".into(),
        ))
    }
}

/// An open connection to a [`Source`]. The runtime drops the reader after any error.
pub trait SourceReader {
    /// Returns the records after the previous batch. If there are none yet, it waits for about
    /// 100 ms and returns an empty batch.
    ///
    /// # Errors
    ///
    /// See [`Source::open_reader`]. Return a bad record as a rejected row instead.
    fn fetch(&mut self) -> Result<SourceBatch, CellError>;

    /// Buffers a few records for the next batch without waiting, and returns whether more may be
    /// available. A daemon calls this while it stores the previous batch.
    ///
    /// # Errors
    ///
    /// See [`Source::open_reader`].
    fn prefetch(&mut self) -> Result<bool, CellError> {
        Ok(false)
    }

    /// Called once a daemon has durably stored all fetched batches. It is never called on the
    /// reader of a bounded source.
    ///
    /// # Errors
    ///
    /// See [`Source::open_reader`].
    fn acknowledge(&mut self) -> Result<(), CellError> {
        Ok(())
    }

    /// Called repeatedly while a daemon cannot accept the last batch. It keeps the connection
    /// alive, suspends fetching until the next [`fetch`](Self::fetch), and returns the lag.
    ///
    /// # Errors
    ///
    /// See [`Source::open_reader`].
    fn pause(&mut self) -> Result<u64, CellError> {
        Ok(0)
    }
}

/// A read position in one partition. Only the source that created it interprets the bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SourceOffset(Vec<u8>);

impl SourceOffset {
    /// Serializes `position`.
    ///
    /// # Errors
    ///
    /// Fails if bincode cannot represent `position`.
    pub fn encode(position: &impl Serialize) -> Result<Self, CellError> {
        state::encode(position).map(Self)
    }

    /// Deserializes the position that was passed to [`encode`](Self::encode).
    ///
    /// # Errors
    ///
    /// Fails if the bytes are not a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, CellError> {
        state::decode(&self.0)
    }
}

impl From<Vec<u8>> for SourceOffset {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Deref for SourceOffset {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// The offset of each partition of a source, by partition index.
pub type SourceOffsets = BTreeMap<u32, SourceOffset>;

/// A change to the offset of one partition.
// The ingest log stores the fields in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetUpdate {
    /// The partition index.
    pub partition: u32,
    /// The new offset, or `None` to delete the stored offset.
    pub offset: Option<SourceOffset>,
}

impl OffsetUpdate {
    /// Creates an update that sets the offset of `partition`.
    pub fn new(partition: u32, offset: SourceOffset) -> Self {
        Self {
            partition,
            offset: Some(offset),
        }
    }

    /// Applies this update to `offsets`.
    pub fn apply_to(&self, offsets: &mut SourceOffsets) {
        match &self.offset {
            Some(offset) => offsets.insert(self.partition, offset.clone()),
            None => offsets.remove(&self.partition),
        };
    }
}

/// The result of one [`SourceReader::fetch`]. The runtime stores all of it or none of it.
#[derive(Default)]
pub struct SourceBatch {
    /// Records and rejected rows. Each message belongs to one partition.
    pub messages: Vec<Message>,
    /// The consumed input that produced neither a record nor a rejected row.
    pub skipped: SkippedCounts,
    /// The offsets that this batch changes.
    pub offsets: Vec<OffsetUpdate>,
    /// Each partition that may still produce records, and whether the reader has caught up with
    /// it. A partition that has not been caught up with holds back the watermark.
    pub partitions: BTreeMap<u32, bool>,
    /// The amount of input that is left to fetch, in a unit of the source's choice.
    pub lag: u64,
    /// A transient error that keeps the reader from fetching part of the input.
    pub error: Option<String>,
    /// Whether a bounded source ends with this batch.
    pub is_last: bool,
    /// Whether the consumer group has rebalanced. The batch is then empty, and the reader must be
    /// replaced.
    pub is_reassigned: bool,
}

/// Counts of the valid input messages that a source has skipped.
// The ingest log stores the fields in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedCounts {
    /// Messages that contain no record, such as tombstones.
    pub filtered: u64,
    /// Messages that were received before.
    pub duplicates: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offset_update_has_the_encoding_of_a_partition_and_optional_bytes() {
        let update = OffsetUpdate::new(3, vec![7, 255].into());
        assert_eq!(state::encode(&update).unwrap(), [3, 1, 2, 7, 255]);
    }
}
