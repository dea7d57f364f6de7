//! Decodes and encodes the messages of brokers. Many bodies are concatenated and decoded as one
//! chunk, with their metadata stored beside them.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use weir_core::{
    BuildContext, CellError, Column, ConfigError, Fields, Origin, Output, RejectReason,
    RejectedBuilder, SequenceNumber,
};

use crate::csv::CsvOptions;
use crate::decode::{
    Decoder, MAX_RECORD_BYTES, MessageMetadata, MetadataValue, OVERSIZED_PREFIX_BYTES, PADDING,
    RecordsBuilder, TextChunk,
};
use crate::encode::{EncodeOptions, Encoder, RowEncoder};
use crate::error::{FormatError, MessageError};
use crate::format::{DecodeContext, Format, TextInput};
use crate::registry::FormatRegistry;
use crate::schema::{FieldLocation, FieldSpec, Notation, SourceKind, SourceSchema};

/// The value of the key `format` of a broker source or sink. The default is `json`.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct MessageFormat(String);

impl Default for MessageFormat {
    fn default() -> Self {
        Self("json".into())
    }
}

impl JsonSchema for MessageFormat {
    fn schema_name() -> Cow<'static, str> {
        "MessageFormat".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let formats = FormatRegistry::builtin();
        let formats = formats.select(|descriptor| descriptor.supports_messages);
        formats.to_json_schema()
    }
}

impl MessageFormat {
    fn resolve(
        &self,
        formats: FormatRegistry,
        context: &mut BuildContext<'_>,
    ) -> Option<Arc<dyn Format>> {
        let formats = formats.select(|descriptor| descriptor.supports_messages);
        context.ok_or_report(&["format"], formats.find_by_name(&self.0).cloned())
    }

    /// Looks up the format for a sink. Reports an error and returns `None` if it is unknown.
    pub fn resolve_for_sink(&self, context: &mut BuildContext<'_>) -> Option<Arc<dyn Format>> {
        let formats = FormatRegistry::from_context(context).select_writable();
        self.resolve(formats, context)
    }
}

/// Encodes single rows as the bodies of messages.
pub struct MessageEncoder(Arc<dyn RowEncoder>);

impl MessageEncoder {
    /// Creates an encoder for rows with these `fields`.
    ///
    /// # Errors
    ///
    /// Fails if `format` cannot encode such rows individually.
    pub fn new(fields: &Fields, format: &dyn Format) -> Result<Self, FormatError> {
        let options = EncodeOptions {
            // No spreadsheet opens a message, and a consumer would read the apostrophe as data.
            escape_formulas: false,
            ..EncodeOptions::new(fields)
        };
        match format.create_encoder(&options)? {
            Encoder::Rows(encoder) => Ok(Self(encoder)),
            Encoder::Document(_) => Err(format.descriptor().unsupported("messages")),
        }
    }

    /// Appends one row of `columns` to `output`.
    pub fn encode_row(&self, columns: &[Column<'_>], row: usize, output: &mut Vec<u8>) {
        self.0.encode_row(columns, row, output);
    }
}

/// Messages of one partition that have not been decoded yet.
#[derive(Default)]
pub struct MessageBuffer {
    text: Vec<u8>,
    metadata: MessageMetadata,
    /// Messages and records that are left out of `text`, since they would corrupt their neighbours.
    rejections: Vec<Rejection>,
}

struct Rejection {
    sequence_number: u64,
    reason: RejectReason,
    message: String,
    record: Vec<u8>,
}

/// Decodes the messages of one source.
pub struct MessageDecoder {
    schema: Arc<SourceSchema>,
    /// `None` if all fields are metadata. The bodies may then be anything.
    body_decoder: Option<Arc<dyn Decoder>>,
}

impl MessageDecoder {
    /// Validates the keys `fields`, `nulls` and `format`, and reports errors to `context`.
    pub fn build(
        fields: &IndexMap<String, FieldSpec>,
        nulls: &[String],
        format: &MessageFormat,
        source_kind: SourceKind,
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        let notation = Notation {
            source_kind,
            ..Notation::build(nulls, None, None, context)
        };
        let formats = FormatRegistry::from_context(context).select_readable();
        let format = format.resolve(formats, context);
        let schema = SourceSchema::build_required(fields, notation, context)?;
        let decoder = Self::new(schema, &*format?);
        let decoder = decoder.map_err(|error| ConfigError::new(error.to_string()));
        context.ok_or_report(&["format"], decoder)
    }

    fn new(schema: SourceSchema, format: &dyn Format) -> Result<Self, FormatError> {
        let context = DecodeContext::unbounded(schema, CsvOptions::default());
        let mut body_decoder = None;
        let fields = &context.schema.fields;
        if fields.iter().any(|field| field.from.is_named()) {
            let start = format.create_decoder(TextInput::Messages, &context)?;
            let start = start.ok_or_else(|| format.descriptor().unsupported("messages"))?;
            body_decoder = Some(start.decoder);
        }
        Ok(Self {
            schema: context.schema,
            body_decoder,
        })
    }

    /// Returns the declared fields.
    pub fn schema(&self) -> &SourceSchema {
        &self.schema
    }

    /// Whether any field is read from the body. If none is, an empty message is a record too.
    pub fn has_body_fields(&self) -> bool {
        self.body_decoder.is_some()
    }

    /// Adds a message to `buffer`. Sequence numbers must ascend. `get_metadata` returns the value
    /// for a field that is not in the body.
    #[inline]
    pub fn push<'a>(
        &self,
        buffer: &mut MessageBuffer,
        sequence_number: u64,
        body: &'a [u8],
        get_metadata: impl Fn(&FieldLocation) -> MetadataValue<&'a [u8]>,
    ) {
        if body.len() > MAX_RECORD_BYTES {
            buffer.rejections.push(Rejection {
                sequence_number,
                reason: RejectReason::Limit,
                message: "the message is longer than the limit of 16 MiB".into(),
                record: body[..OVERSIZED_PREFIX_BYTES].into(),
            });
            return;
        }
        let start = buffer.text.len();
        if let Err(error) = self.append_body(buffer, sequence_number, body) {
            buffer.text.truncate(start);
            buffer.rejections.push(Rejection {
                sequence_number,
                reason: RejectReason::Malformed,
                message: error.to_string(),
                record: body.into(),
            });
            return;
        }
        buffer.metadata.push_message(start, sequence_number);
        for field in &self.schema.fields {
            match &field.from {
                FieldLocation::Named(_) => {}
                FieldLocation::Payload => buffer.metadata.push_value(MetadataValue::Text(body)),
                location => buffer.metadata.push_value(get_metadata(location)),
            }
        }
    }

    /// Appends `body` to the text of `buffer` as complete lines.
    #[inline]
    fn append_body(
        &self,
        buffer: &mut MessageBuffer,
        sequence_number: u64,
        body: &[u8],
    ) -> Result<(), MessageError> {
        let Some(decoder) = &self.body_decoder else {
            buffer.text.extend_from_slice(body);
            buffer.text.push(b'\n');
            return Ok(());
        };
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if body.trim_ascii_start().is_empty() {
            return Err(MessageError::Empty);
        }
        let start = buffer.text.len();
        let mut malformed = Vec::new();
        decoder.append_message(body, &mut buffer.text, &mut malformed)?;
        if buffer.text.len() > start && !buffer.text.ends_with(b"\n") {
            buffer.text.push(b'\n');
        }
        for text in malformed {
            buffer.rejections.push(Rejection {
                sequence_number,
                reason: RejectReason::Malformed,
                message: text.message,
                record: text.record,
            });
        }
        Ok(())
    }

    /// Decodes all messages in `buffer`, and empties it.
    ///
    /// # Errors
    ///
    /// Fails only for an internal error. A malformed message is rejected in the output.
    pub fn decode(&self, buffer: &mut MessageBuffer, origin: &Origin) -> Result<Output, CellError> {
        let MessageBuffer {
            mut text,
            metadata,
            rejections,
        } = std::mem::take(buffer);
        let line_count = bytecount::count(&text, b'\n') as u64;
        text.extend([0; PADDING]);
        let chunk = TextChunk {
            messages: Some(&metadata),
            ..TextChunk::new(&text, 1, line_count, origin)
        };
        let mut output = match &self.body_decoder {
            _ if line_count == 0 => Output::default(),
            Some(decoder) => decoder.decode(&chunk)?,
            None => {
                let mut builder = RecordsBuilder::new(&self.schema, &chunk);
                builder.row_spans = metadata.list_spans(chunk.text().len());
                builder.finish(b'\n')?
            }
        };
        let mut rejected = RejectedBuilder::new(&self.schema.cell_name, origin);
        for rejection in &rejections {
            rejected.push(
                SequenceNumber::from_line(rejection.sequence_number),
                rejection.reason,
                &rejection.message,
                &rejection.record,
            );
        }
        rejected.send(&mut output);
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use weir_core::{CellId, PartitionId, RecordCounts};

    use super::*;

    /// Decodes messages with the string fields `k` and `v`.
    fn count_records(format: &str, bodies: &[&str]) -> RecordCounts {
        let fields = ["k", "v"].map(|name| (name.into(), FieldSpec::TypeName("string".into())));
        let decoder = MessageDecoder::build(
            &fields.into(),
            &[],
            &MessageFormat(format.into()),
            SourceKind::Kafka,
            &mut BuildContext::default(),
        )
        .unwrap();
        let mut buffer = MessageBuffer::default();
        for (number, body) in (1..).zip(bodies) {
            decoder.push(&mut buffer, number, body.as_bytes(), |_| {
                MetadataValue::Null
            });
        }
        let origin = Origin {
            name: "topic".into(),
            unit: Some("offset"),
            partition: PartitionId {
                cell: CellId::from_name("in"),
                index: 0,
            },
        };
        decoder.decode(&mut buffer, &origin).unwrap().counts
    }

    #[test]
    fn a_stray_quote_rejects_one_row_and_does_not_pair_with_the_next_message() {
        let counts = count_records("csv", &["a,1\n\"b,2\nc,3", "d\",4", "\"e\nf\",5"]);
        assert_eq!(counts.passed, 4);
        assert_eq!(counts.rejected, 1);
    }

    #[test]
    fn messages_with_misspelled_or_no_declared_keys_are_rejected() {
        let bodies = [
            r#"{"k":"a","v":1}"#,
            r#"{"k":"a","V":1}"#,
            r#"{"payload":{"k":"a","v":1}}"#,
        ];
        let counts = count_records("json", &bodies);
        assert_eq!(counts.passed, 1);
        assert_eq!(counts.rejected, 2);
    }
}
