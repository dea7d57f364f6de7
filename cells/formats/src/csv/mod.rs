//! The `csv` format.
//!
//! `header` and `layout` determine a [`CsvLayout`] from the start of an input. For each chunk,
//! `index` finds the cell boundaries with SIMD, `rows` selects the lines that are rows, and
//! `decoder` converts them column by column. `record` defines record boundaries after errors.

mod decoder;
mod encoder;
mod header;
mod index;
mod layout;
mod options;
mod record;
mod rows;
mod split;
mod spreadsheet;

use std::sync::Arc;

use decoder::CsvDecoder;
pub(crate) use encoder::CsvEncoder;
use header::{HeaderSearch, search_header};
use layout::CsvLayout;
pub use options::DELIMITERS;
pub use options::{CsvOptions, parse_delimiter};
pub use record::find_last_record_end;
pub(crate) use split::parse_first_rows;
pub use split::{NonEmptyRow, parse_non_empty_rows, parse_rows};
use weir_core::{Field, Type};

use crate::decode::MAX_RECORD_BYTES;
use crate::encode::{EncodeOptions, Encoder};
use crate::error::FormatError;
use crate::format::{
    DecodeContext, DecoderStart, Format, FormatDescriptor, InputKind, OutputKind, TextInput,
};
use crate::input::{Availability, Input};
use crate::schema::{HintStyle, SourceField};

/// The header must be among this many non-empty rows.
const MAX_HEADER_ROWS: usize = 100;

pub(crate) struct CsvFormat;

impl Format for CsvFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &FormatDescriptor {
            name: "csv",
            aliases: &[],
            extensions: &["csv", "tsv"],
            content_types: &["text/csv", "text/tab-separated-values"],
            input: Some(InputKind::Lines),
            output: Some(OutputKind::Appendable),
            supports_messages: true,
            has_nested_values: false,
        }
    }

    fn create_decoder(
        &self,
        input: TextInput<'_>,
        context: &DecodeContext,
    ) -> Result<Option<DecoderStart>, FormatError> {
        let options = context.csv;
        let fields = &context.schema.fields;
        let hint_style = context.schema.notation.hint_style;
        let layout = match input {
            TextInput::File(input) => {
                read_file_layout(input, FileEnd::Final, options, fields, hint_style)?
            }
            TextInput::GrowingFile(input) => {
                read_file_layout(input, FileEnd::Growing, options, fields, hint_style)?
            }
            TextInput::Request(text) => find_request_layout(text, options, fields, hint_style)?,
            TextInput::Messages => Some(CsvLayout::positional(fields, b',', None)),
        };
        Ok(layout.map(|layout| DecoderStart {
            header_end: Some(layout.data_start),
            decoder: Arc::new(CsvDecoder::new(context.schema.clone(), layout)),
        }))
    }

    fn declares_fields(&self, options: CsvOptions) -> bool {
        !options.has_header
    }

    /// Returns the string fields `column1`, `column2` and so on, for a file without a header.
    fn read_fields(
        &self,
        mut input: Input,
        options: CsvOptions,
    ) -> Result<Vec<Field>, FormatError> {
        let layout = read_file_layout(
            &mut input,
            FileEnd::Final,
            options,
            &[],
            HintStyle::default(),
        )?
        .ok_or_else(|| FormatError::malformed("the file is empty"))?;
        Ok((1..=layout.column_count)
            .map(|number| Field::new(format!("column{number}"), Type::String))
            .collect())
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        Ok(Encoder::Rows(Arc::new(CsvEncoder::new(options))))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileEnd {
    /// The last line is complete, even without a line break.
    Final,
    /// The last line may still be extended.
    Growing,
}

/// Determines the layout of a file, or returns `None` if the file has no complete row. Of live
/// input, it waits for no more than the header and one row.
fn read_file_layout(
    input: &mut Input,
    file_end: FileEnd,
    options: CsvOptions,
    fields: &[SourceField],
    hint_style: HintStyle,
) -> Result<Option<CsvLayout>, FormatError> {
    let start = input.find_text_start()?;
    loop {
        let head = if input.is_exhausted() && file_end == FileEnd::Final {
            &[input.head(), b"\n"].concat()
        } else {
            strip_partial_crlf(input.head())
        };
        let is_last_attempt = input.is_exhausted() || head.len() > MAX_RECORD_BYTES;
        match search_header(head, start, options, fields, hint_style) {
            HeaderSearch::Found(layout)
                if is_last_attempt || !layout.needs_more_rows(head.len(), input.availability) =>
            {
                return Ok(Some(layout));
            }
            HeaderSearch::Invalid(error) => return Err(error),
            HeaderSearch::NotYetFound(error) if is_last_attempt => return Err(error),
            HeaderSearch::NoRows
                if input.is_exhausted()
                    && (file_end == FileEnd::Growing || !head.contains(&b'"')) =>
            {
                return Ok(None);
            }
            HeaderSearch::NoRows if is_last_attempt => {
                return Err(FormatError::malformed(
                    "no header ends within 16 MiB, or a quote never closes",
                ));
            }
            _ => input.read_ahead()?,
        }
    }
}

/// Determines the layout of a request body, or returns `None` if the body is blank.
fn find_request_layout(
    text: &[u8],
    options: CsvOptions,
    fields: &[SourceField],
    hint_style: HintStyle,
) -> Result<Option<CsvLayout>, FormatError> {
    let terminated;
    let text = match text.last() {
        None | Some(b'\r' | b'\n') => text,
        Some(_) if options.has_header && memchr::memchr2(b'\r', b'\n', text).is_none() => {
            return Err(FormatError::malformed(
                "the CSV has no line break; with curl, use `--data-binary`",
            ));
        }
        Some(_) => {
            // The search never looks further than this.
            terminated = [&text[..text.len().min(4 * MAX_RECORD_BYTES)], b"\n"].concat();
            &terminated
        }
    };
    // The search indexes all the text that it is given, so it starts with a short prefix.
    let mut length = 4096;
    loop {
        let mut head = &text[..text.len().min(length)];
        let is_last_attempt = head.len() == text.len() || length > MAX_RECORD_BYTES;
        if !is_last_attempt {
            head = strip_partial_crlf(head);
        }
        match search_header(head, 0, options, fields, hint_style) {
            HeaderSearch::Found(layout)
                if is_last_attempt
                    || !layout.needs_more_rows(head.len(), Availability::Complete) =>
            {
                return Ok(Some(layout));
            }
            HeaderSearch::Invalid(error) => return Err(error),
            HeaderSearch::NotYetFound(error) if is_last_attempt => return Err(error),
            HeaderSearch::NoRows if is_last_attempt && text.trim_ascii().is_empty() => {
                return Ok(None);
            }
            HeaderSearch::NoRows if is_last_attempt => {
                return Err(FormatError::malformed(
                    "there is no header, or a quote never closes",
                ));
            }
            _ => length *= 4,
        }
    }
}

/// Removes a final carriage return, whose line feed may be beyond the end of `head`.
fn strip_partial_crlf(head: &[u8]) -> &[u8] {
    head.strip_suffix(b"\r").unwrap_or(head)
}
