//! The traits and types for adding a record format.
//!
//! Implement [`Format`], and pass it to [`RegisterFormat::add_format`]. Files, HTTP requests and
//! broker messages can then use it. This is `examples/custom_format.rs`, a complete program:
//!
#![doc = concat!("```no_run\n", include_str!("../../examples/custom_format.rs"), "```")]

// Declaring and registering a format.
pub use weir_formats::{
    Format, FormatDescriptor, FormatError, InputKind, OutputKind, RegisterFormat,
};

// Decoding text.
pub use weir_formats::{
    DecodeContext, Decoder, DecoderStart, FieldLocation, Input, JsonDecoder, MalformedText,
    MessageError, RecordsBuilder, ScanState, SourceField, SourceSchema, Span, TextChunk, TextInput,
    Token, csv::CsvOptions,
};

// Decoding binary input.
pub use weir_formats::{BatchGroup, BatchReader, SpoolFactory};

// Encoding.
pub use weir_formats::{DocumentEncoder, EncodeOptions, Encoder, RowEncoder};
