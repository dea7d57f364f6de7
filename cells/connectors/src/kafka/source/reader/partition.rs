//! The state of one partition in a reader.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use weir_core::time::EpochUnit;
use weir_core::{Origin, Value};
use weir_formats::{FieldLocation, MessageBuffer, MetadataValue};

use crate::kafka::native::find_header;
use crate::kafka::source::partition_offset::{MessageIdentity, PartitionOffset};

pub struct PartitionState {
    /// The key of this partition in the source's stored offsets.
    pub index: u32,
    /// The position after the buffered messages.
    pub offset: PartitionOffset,
    /// The position after the last batch.
    pub batch_offset: PartitionOffset,
    /// The next offset after the last batch that was durably stored.
    pub acknowledged_offset: i64,
    /// For a bounded source, the offset at which reading stops.
    pub stop_offset: Option<i64>,
    /// Whether the next batch must include `offset`.
    pub is_dirty: bool,
    /// Whether this reader fetches the partition.
    pub is_assigned: bool,
    /// Whether librdkafka's position belongs to this reader. A group member's consumer outlives
    /// its readers.
    pub has_valid_position: bool,
    /// Whether the leader has changed, or a connection was lost, since the log was last verified.
    pub needs_verification: bool,
    /// The messages for the next batch.
    pub buffer: MessageBuffer,
    pub origin: Origin,
}

impl PartitionState {
    /// Returns whether a bounded source has read all of the partition.
    pub fn is_finished(&self) -> bool {
        self.stop_offset
            .is_some_and(|stop| self.offset.next >= stop)
    }

    /// Returns whether messages were consumed after the last batch.
    pub fn has_advanced(&self) -> bool {
        self.offset.next > self.batch_offset.next
    }

    /// Advances past `message`.
    pub fn record_message(&mut self, message: &BorrowedMessage<'_>) {
        let identity = MessageIdentity::from_message(message);
        let previous = self.offset.last_message.replace(identity);
        self.needs_verification |=
            previous.is_some_and(|previous| previous.leader_epoch != identity.leader_epoch);
        self.offset.next = identity.offset + 1;
        self.is_dirty = true;
        self.has_valid_position = true;
    }

    /// Advances over offsets that have no message, to `next` or at most to the stop offset.
    pub fn skip_to(&mut self, next: i64) {
        let next = next.min(self.stop_offset.unwrap_or(i64::MAX));
        if next > self.offset.next {
            self.offset.next = next;
            self.is_dirty = true;
        }
    }
}

/// Returns the metadata of `message` that `location` names.
pub fn get_metadata<'a>(
    message: &'a BorrowedMessage<'_>,
    location: &FieldLocation,
) -> MetadataValue<&'a [u8]> {
    let from_text = |text: Option<&'a [u8]>| text.map_or(MetadataValue::Null, MetadataValue::Text);
    match location {
        FieldLocation::Topic(_) => MetadataValue::Text(message.topic().as_bytes()),
        FieldLocation::Key => from_text(message.key()),
        FieldLocation::Partition => MetadataValue::Typed(Value::Int(message.partition().into())),
        FieldLocation::Offset => MetadataValue::Typed(Value::Int(message.offset())),
        FieldLocation::Timestamp => {
            let millis = message.timestamp().to_millis();
            match millis.and_then(|millis| EpochUnit::Ms.to_instant(millis)) {
                Some(instant) => MetadataValue::Typed(Value::Time(instant)),
                None => MetadataValue::Null,
            }
        }
        FieldLocation::Header(name) => from_text(find_header(message, name)),
        _ => MetadataValue::Null,
    }
}
