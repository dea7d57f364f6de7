//! The stored position of a `kafka_source` in one partition.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};
use weir_core::{CellError, SourceOffset, state};
use xxhash_rust::xxh3::xxh3_64;

use crate::kafka::native::get_leader_epoch;

/// The prefix of a format 2 offset. Format 1 starts with the tag of an `Option`, which is 0 or 1.
const FORMAT_2_PREFIX: [u8; 2] = [255, 2];

/// Identifies a message. Two replicas with the same epoch at one offset have the same log up to
/// that offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageIdentity {
    pub offset: i64,
    /// -1 if the broker has no epochs.
    pub leader_epoch: i32,
    payload_hash: u64,
}

impl MessageIdentity {
    pub fn from_message(message: &BorrowedMessage<'_>) -> Self {
        let payload_hash = xxh3_64(message.payload().unwrap_or_default());
        Self {
            offset: message.offset(),
            leader_epoch: get_leader_epoch(message),
            payload_hash,
        }
    }
}

/// The content of one partition's [`SourceOffset`]. The offsets of a topic that the spec no longer
/// names are kept, in case a later spec names it again.
// The fields are stored in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionOffset {
    pub cluster_id: Option<String>,
    pub topic: String,
    pub partition: usize,
    /// The offset of the next message.
    pub next: i64,
    pub topic_id: Option<u128>,
    /// The last message before `next`, if it is known.
    pub last_message: Option<MessageIdentity>,
}

impl PartitionOffset {
    pub fn decode(bytes: &[u8]) -> Result<Self, CellError> {
        if let Some(bytes) = bytes.strip_prefix(&FORMAT_2_PREFIX) {
            return state::decode(bytes);
        }
        let (cluster_id, topic, partition, next) = state::decode(bytes)?;
        Ok(Self {
            cluster_id,
            topic,
            partition,
            next,
            topic_id: None,
            last_message: None,
        })
    }

    pub fn encode(&self) -> Result<SourceOffset, CellError> {
        Ok([&FORMAT_2_PREFIX[..], &state::encode(self)?]
            .concat()
            .into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_both_formats() {
        let mut offset = PartitionOffset::decode(b"\x01\x02id\x05usage\x03\x14").unwrap();
        assert_eq!(
            (offset.cluster_id.as_deref(), &*offset.topic),
            (Some("id"), "usage")
        );
        assert_eq!(
            (offset.partition, offset.next, offset.last_message),
            (3, 10, None)
        );
        offset.topic_id = Some(7);
        offset.last_message = Some(MessageIdentity {
            offset: 9,
            leader_epoch: 2,
            payload_hash: 1,
        });
        assert_eq!(
            PartitionOffset::decode(&offset.encode().unwrap()).unwrap(),
            offset
        );
    }
}
