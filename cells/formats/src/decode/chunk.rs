//! The unit of work of a decoder.

use weir_core::{Origin, RejectReason, RowErrors, Value};

use super::PADDING;
use super::metadata::MessageMetadata;
use crate::schema::{FieldLocation, Notation, SourceField, Token};

/// A run of complete records.
#[derive(Clone, Copy)]
pub struct TextChunk<'a> {
    /// The text, followed by [`PADDING`] arbitrary bytes. The text ends with a line break, unless
    /// its last record is truncated.
    pub padded: &'a [u8],
    /// The one-based number of the first line.
    pub first_line: u64,
    /// The number of line breaks in the text.
    pub line_count: u64,
    /// The input that the text is from.
    pub origin: &'a Origin,
    /// The headers of the HTTP request that the text is from.
    pub headers: &'a [(&'a str, &'a [u8])],
    /// The metadata of the broker messages that the text consists of. If present, records are
    /// numbered by message instead of by line.
    pub messages: Option<&'a MessageMetadata>,
}

impl<'a> TextChunk<'a> {
    /// Creates a chunk without request headers or message metadata.
    pub fn new(padded: &'a [u8], first_line: u64, line_count: u64, origin: &'a Origin) -> Self {
        Self {
            padded,
            first_line,
            line_count,
            origin,
            headers: &[],
            messages: None,
        }
    }

    /// Returns the text without its padding.
    pub fn text(&self) -> &'a [u8] {
        &self.padded[..self.padded.len() - PADDING]
    }

    /// Returns the value of a `field` that is not in the records: the file name, a request header,
    /// or the default. If the header is invalid, all `row_count` rows are added to `errors`.
    pub(crate) fn resolve_constant<'v>(
        &'v self,
        field: &'v SourceField,
        notation: &Notation,
        scratch: &'v mut String,
        row_count: usize,
        errors: &mut RowErrors,
    ) -> Value<'v> {
        let name = match &field.from {
            FieldLocation::Header(name) => name,
            FieldLocation::File => return Value::Text(&self.origin.name),
            _ => return field.default.as_value(),
        };
        let token = match self.headers.iter().find(|(other, _)| other == name) {
            Some((_, value)) => Token::Untyped(value),
            None => Token::Null,
        };
        match field.parse_token(token, notation, scratch) {
            Ok(value) => value,
            Err(error) => {
                let message = error.to_string();
                for row in 0..row_count {
                    errors.push(row, RejectReason::Malformed, message.clone());
                }
                Value::Null
            }
        }
    }
}
