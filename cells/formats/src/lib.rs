//! Record formats: decoders from bytes to records, and encoders from records to bytes.
//!
//! Each format is one module that implements [`Format`], and one line in
//! [`FormatRegistry::builtin`]. The file, HTTP and broker connectors find formats in the registry
//! by name, file extension or content type. This crate opens nothing: it reads the [`Input`]s that
//! it is given, and returns bytes.
//!
//! A text format only locates values. Converting them to the declared types, and rejecting the
//! records that fail, is shared: see [`RecordsBuilder`] and [`SourceField`].

pub mod arrow;
mod batch_reader;
mod chunk_reader;
pub mod cloudevents;
pub mod csv;
mod decode;
mod encode;
mod error;
mod file_name;
mod format;
pub mod infer;
mod input;
pub mod json;
mod message;
mod nupic;
mod parquet;
mod registry;
mod schema;
mod shared_file;
mod table;
mod text_format;

pub use batch_reader::{BatchChunkReader, BatchGroup, BatchReader, decode_all_batches};
pub use chunk_reader::{ChunkReader, GrowingTail, ReadOptions};
pub use decode::{
    Decoder, MAX_RECORD_BYTES, MalformedText, MetadataValue, PADDING, RecordsBuilder, ScanState,
    Span, TextChunk,
};
pub use encode::{DocumentEncoder, EncodeOptions, EncodedBatch, Encoder, RowEncoder};
pub use error::{FormatError, MessageError};
pub use file_name::{Compression, FileType, InputNames};
pub use format::{
    DecodeContext, DecoderStart, Format, FormatDescriptor, InputKind, OutputKind, TextInput,
};
pub use input::{Availability, ByteStream, Input, SpoolFactory, fill_block, parse_encoding};
pub use json::JsonDecoder;
pub use message::{MessageBuffer, MessageDecoder, MessageEncoder, MessageFormat};
pub use registry::{FormatRegistry, RegisterFormat};
pub use schema::{
    FieldLocation, FieldSpec, HintStyle, Notation, SourceField, SourceKind, SourceSchema, Token,
    TotalRows, find_column_index, has_leading_zero, is_canonical,
};
pub use text_format::{PageOptions, TextFormat};
