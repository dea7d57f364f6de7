//! The [`Format`] trait, and the types in its signatures.

use std::io;
use std::sync::Arc;

use weir_core::Field;

use crate::batch_reader::BatchReader;
use crate::csv::CsvOptions;
use crate::decode::Decoder;
use crate::encode::{EncodeOptions, Encoder};
use crate::error::FormatError;
use crate::input::{Input, SpoolFactory};
use crate::json::JsonDecoder;
use crate::schema::SourceSchema;

/// A way to represent records as bytes.
///
/// [`Format::descriptor`] declares what the format supports. A text format implements
/// [`Format::create_decoder`], a binary one [`Format::open_batches`], and one that can be written
/// [`Format::create_encoder`]. A connector calls these once for each file, request or cell.
pub trait Format: Send + Sync {
    /// Returns the names and capabilities of the format.
    fn descriptor(&self) -> &FormatDescriptor;

    /// Wraps a file or a request body so that each record is on one line. Only an
    /// [`InputKind::Document`] needs this.
    ///
    /// # Errors
    ///
    /// Fails if `input` cannot be read.
    fn convert_to_lines(&self, input: Input) -> io::Result<Input> {
        Ok(input)
    }

    /// Reads the header of `input`, if the format has one, and creates the decoder for the text
    /// after it. Returns `None` if `input` is empty and a header is needed to decode anything.
    ///
    /// # Errors
    ///
    /// Fails if `input` cannot be read, or its header does not match the declared fields.
    fn create_decoder(
        &self,
        _input: TextInput<'_>,
        _context: &DecodeContext,
    ) -> Result<Option<DecoderStart>, FormatError> {
        Err(self.descriptor().unsupported("text input"))
    }

    /// Opens an [`InputKind::Batches`] input. `create_spool` is for [`Input::into_file`].
    ///
    /// # Errors
    ///
    /// Fails if `input` cannot be read or is not valid in this format.
    fn open_batches(
        &self,
        _input: Input,
        _create_spool: SpoolFactory,
    ) -> Result<Box<dyn BatchReader>, FormatError> {
        Err(self.descriptor().unsupported("binary input"))
    }

    /// Whether [`Format::read_fields`] can replace the key `fields` of a source with these options.
    fn declares_fields(&self, _options: CsvOptions) -> bool {
        false
    }

    /// Reads the fields that a text file declares.
    ///
    /// # Errors
    ///
    /// Fails if `input` cannot be read, or its declarations are invalid.
    fn read_fields(&self, _input: Input, _options: CsvOptions) -> Result<Vec<Field>, FormatError> {
        Err(self.descriptor().unsupported("declaring fields"))
    }

    /// Creates the encoder for one output.
    ///
    /// # Errors
    ///
    /// Fails if the format cannot represent `options.fields`.
    fn create_encoder(&self, _options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        Err(self.descriptor().unsupported("writing"))
    }
}

/// The names and capabilities of a [`Format`].
#[derive(Clone, Copy, Debug)]
pub struct FormatDescriptor {
    /// The value of the spec key `format`.
    pub name: &'static str,
    /// Other accepted values of that key.
    pub aliases: &'static [&'static str],
    /// File extensions, in lower case and without a dot.
    pub extensions: &'static [&'static str],
    /// Media types of HTTP requests, in lower case. Error messages suggest the first.
    pub content_types: &'static [&'static str],
    /// How the format is read, or `None` if it cannot be read.
    pub input: Option<InputKind>,
    /// How the format is written, or `None` if it cannot be written.
    pub output: Option<OutputKind>,
    /// Whether brokers can use the format. Its decoder must then accept [`TextInput::Messages`],
    /// and its encoder must be an [`Encoder::Rows`].
    pub supports_messages: bool,
    /// Whether records have nested values, so that the field key `from` is a path.
    pub has_nested_values: bool,
}

impl FormatDescriptor {
    /// Returns a descriptor with no capabilities, as a base for struct update syntax.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            extensions: &[],
            content_types: &[],
            input: None,
            output: None,
            supports_messages: false,
            has_nested_values: false,
        }
    }

    /// Whether the input is binary. The key `encoding` then applies to values, not to the file.
    pub fn has_binary_input(&self) -> bool {
        self.input == Some(InputKind::Batches)
    }

    /// Returns the error for an `operation` that the format does not implement.
    pub fn unsupported(&self, operation: &'static str) -> FormatError {
        FormatError::Unsupported {
            format: self.name,
            operation,
        }
    }
}

/// How an input is divided into records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// Text whose records end at line breaks. A file can be read while it is being written.
    Lines,
    /// Text that [`Format::convert_to_lines`] must convert first. Errors give record numbers.
    Document,
    /// Binary data that is read as Arrow record batches.
    Batches,
}

/// How a sink can add records to an existing output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// Text to which more records can be appended.
    Appendable,
    /// Text with a closing delimiter. A daemon cannot write it.
    Document,
    /// Binary data with a footer. A daemon writes one file for each batch.
    Binary,
}

/// The text for which [`Format::create_decoder`] is called.
pub enum TextInput<'a> {
    /// A complete file, or a pipe, positioned at its start.
    File(&'a mut Input),
    /// A file that is still being written, so that its last line may be incomplete.
    GrowingFile(&'a mut Input),
    /// The whole body of an HTTP request, in UTF-8.
    Request(&'a [u8]),
    /// The messages of a broker, none of which has arrived yet.
    Messages,
}

/// A decoder, and the position in its input at which the records start.
pub struct DecoderStart {
    /// The decoder for the text after the header.
    pub decoder: Arc<dyn Decoder>,
    /// The byte offset of the first record, or `None` if the format never has a header.
    pub header_end: Option<usize>,
}

impl DecoderStart {
    /// Returns the start of an input in a format that has no header.
    pub fn without_header(decoder: Arc<dyn Decoder>) -> Self {
        Self {
            decoder,
            header_end: None,
        }
    }
}

/// The settings and state of one source, shared by all of its inputs.
#[derive(Clone)]
pub struct DecodeContext {
    /// The declared fields.
    pub schema: Arc<SourceSchema>,
    /// The keys `delimiter`, `escape` and `header`.
    pub csv: CsvOptions,
    /// The source's JSON Lines decoder. It is shared because it records which keys have occurred,
    /// and a required key need only occur in one input.
    pub json: Arc<JsonDecoder>,
}

impl DecodeContext {
    /// Creates the context of a source whose input ends.
    pub fn bounded(schema: SourceSchema, csv: CsvOptions) -> Self {
        let schema = Arc::new(schema);
        let json = Arc::new(JsonDecoder::new(schema.clone()));
        Self { schema, csv, json }
    }

    /// Creates the context of a source whose input never ends.
    pub fn unbounded(schema: SourceSchema, csv: CsvOptions) -> Self {
        let schema = Arc::new(schema);
        let json = Arc::new(JsonDecoder::new(schema.clone()).with_missing_key_warning());
        Self { schema, csv, json }
    }
}
