//! The `jsonl` and `json` formats.
//!
//! Both use one JSON Lines decoder, since `array` converts a JSON document to lines as it is read.
//! `parser` parses a line in full. `template` is the fast path for a line that has the same keys as
//! an earlier one.

mod array;
mod decoder;
mod encoder;
mod error;
mod parser;
mod template;

use std::io;
use std::sync::Arc;

pub use array::JsonLinesConverter;
pub use decoder::JsonDecoder;
use encoder::JsonArrayEncoder;
pub(crate) use encoder::JsonLinesEncoder;
pub use error::MissingKeysError;

use crate::encode::{EncodeOptions, Encoder};
use crate::error::FormatError;
use crate::format::{
    DecodeContext, DecoderStart, Format, FormatDescriptor, InputKind, OutputKind, TextInput,
};
use crate::input::Input;

/// One JSON object on each line.
pub(crate) struct JsonLinesFormat;

impl Format for JsonLinesFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &FormatDescriptor {
            name: "jsonl",
            aliases: &["ndjson"],
            extensions: &["jsonl", "ndjson"],
            content_types: &[
                "application/x-ndjson",
                "application/ndjson",
                "application/jsonl",
                "application/jsonlines",
            ],
            input: Some(InputKind::Lines),
            output: Some(OutputKind::Appendable),
            supports_messages: true,
            has_nested_values: true,
        }
    }

    fn create_decoder(
        &self,
        _input: TextInput<'_>,
        context: &DecodeContext,
    ) -> Result<Option<DecoderStart>, FormatError> {
        Ok(Some(DecoderStart::without_header(context.json.clone())))
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        Ok(Encoder::Rows(Arc::new(JsonLinesEncoder::new(options))))
    }
}

/// An array of objects. On input, a sequence of objects is accepted too.
pub(crate) struct JsonFormat;

impl Format for JsonFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &FormatDescriptor {
            name: "json",
            aliases: &[],
            extensions: &["json"],
            content_types: &["application/json"],
            input: Some(InputKind::Document),
            output: Some(OutputKind::Document),
            supports_messages: true,
            has_nested_values: true,
        }
    }

    fn convert_to_lines(&self, input: Input) -> io::Result<Input> {
        input.map_text(JsonLinesConverter::new)
    }

    fn create_decoder(
        &self,
        input: TextInput<'_>,
        context: &DecodeContext,
    ) -> Result<Option<DecoderStart>, FormatError> {
        JsonLinesFormat.create_decoder(input, context)
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        Ok(Encoder::Rows(Arc::new(JsonArrayEncoder::new(options))))
    }
}
