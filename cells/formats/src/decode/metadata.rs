//! The metadata of broker messages, such as keys and headers, stored beside their bodies.

use weir_core::Value;

use super::Span;

/// The value of one metadata field of a message.
#[derive(Clone, Copy)]
pub enum MetadataValue<T> {
    /// The message has no such metadata.
    Null,
    /// Text, which is converted to the field's type.
    Text(T),
    /// A number or a timestamp that already has the field's type.
    Typed(Value<'static>),
}

struct MessageStart {
    text_offset: u32,
    sequence_number: u64,
}

/// The boundaries and metadata of the messages in one chunk.
#[derive(Default)]
pub struct MessageMetadata {
    starts: Vec<MessageStart>,
    /// For each message, one value for each metadata field. The spans index `value_bytes`.
    values: Vec<MetadataValue<Span>>,
    value_bytes: Vec<u8>,
}

impl MessageMetadata {
    /// Starts a message at `text_offset`. Its values must follow, through [`Self::push_value`].
    #[inline]
    pub(crate) fn push_message(&mut self, text_offset: usize, sequence_number: u64) {
        self.starts.push(MessageStart {
            text_offset: text_offset as u32,
            sequence_number,
        });
    }

    #[inline]
    pub(crate) fn push_value(&mut self, value: MetadataValue<&[u8]>) {
        self.values.push(match value {
            MetadataValue::Null => MetadataValue::Null,
            MetadataValue::Typed(value) => MetadataValue::Typed(value),
            MetadataValue::Text(text) => {
                let start = self.value_bytes.len();
                self.value_bytes.extend_from_slice(text);
                MetadataValue::Text(Span::new(start, self.value_bytes.len()))
            }
        });
    }

    /// Returns the span of each message, without its final line feed.
    pub(crate) fn list_spans(&self, text_length: usize) -> Vec<Span> {
        let mut spans = Vec::with_capacity(self.starts.len());
        for (index, start) in self.starts.iter().enumerate() {
            let next_start = match self.starts.get(index + 1) {
                Some(next) => next.text_offset as usize,
                None => text_length,
            };
            spans.push(Span::new(start.text_offset as usize, next_start - 1));
        }
        spans
    }

    /// Returns the index of the message that contains `text_offset`, searching from `first_index`.
    #[inline]
    pub(super) fn find_message(&self, first_index: usize, text_offset: u32) -> usize {
        let later_starts = self.starts[first_index + 1..].iter();
        first_index
            + later_starts
                .take_while(|start| start.text_offset <= text_offset)
                .count()
    }

    #[inline]
    pub(super) fn get_sequence_number(&self, message_index: usize) -> u64 {
        self.starts[message_index].sequence_number
    }

    /// Returns the number of metadata fields.
    pub(super) fn count_fields(&self) -> usize {
        self.values.len() / self.starts.len().max(1)
    }

    /// Returns the value at `message_index * count_fields() + field_index`.
    #[inline]
    pub(super) fn get_value(&self, value_index: usize) -> MetadataValue<&[u8]> {
        match self.values[value_index] {
            MetadataValue::Null => MetadataValue::Null,
            MetadataValue::Typed(value) => MetadataValue::Typed(value),
            MetadataValue::Text(span) => MetadataValue::Text(&self.value_bytes[span.to_range()]),
        }
    }
}
