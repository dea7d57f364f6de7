//! Decodes chunks of CSV.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use weir_core::{CellError, Output, Type};

use super::index::CellIndex;
use super::layout::CsvLayout;
use super::record::{QuoteError, RecordExtent, mask_escaped_quotes, unquote};
use super::rows::RowFilter;
use super::spreadsheet::is_formula;
use crate::decode::{
    Decoder, MAX_RECORD_BYTES, MalformedText, RecordsBuilder, ScanState, Span, TextChunk,
    ValueSyntax,
};
use crate::error::MessageError;
use crate::schema::{HintStyle, SourceSchema, Token, ValueError};

/// Text is indexed and converted in windows of this size, so that it stays in the L1 cache.
const WINDOW_BYTES: usize = 16 << 10;
/// A quoting error invalidates the rest of the index. Indexing resumes with this smaller window,
/// since errors may be frequent.
const RECOVERY_WINDOW_BYTES: usize = 256;

thread_local!(static CELL_INDEX: RefCell<CellIndex> = RefCell::default());

pub struct CsvDecoder {
    schema: Arc<SourceSchema>,
    layout: CsvLayout,
    /// The column names, joined by commas. A broker message may start with this line.
    message_header: String,
}

impl Decoder for CsvDecoder {
    fn decode(&self, chunk: &TextChunk<'_>) -> Result<Output, CellError> {
        let mut builder = RecordsBuilder::new(&self.schema, chunk);
        CELL_INDEX.with_borrow_mut(|index| {
            self.decode_windows(chunk.text(), index, &mut builder);
            // Release the memory that a very long record has needed.
            if index.cell_starts().len() > 32 * WINDOW_BYTES {
                *index = CellIndex::default();
            }
        });
        builder.finish(self.layout.newline)
    }

    fn newline(&self) -> u8 {
        self.layout.newline
    }

    fn find_boundary(&self, pending: &[u8], block: &[u8]) -> Option<usize> {
        let dialect = self.layout.to_dialect();
        dialect.find_boundary(pending, block, self.layout.newline)
    }

    fn scan_records(&self, state: &mut ScanState, text: &[u8]) -> usize {
        let dialect = self.layout.to_dialect();
        dialect.scan_records(state.get_or_default(), text, self.layout.newline)
    }

    fn append_message(
        &self,
        mut body: &[u8],
        text: &mut Vec<u8>,
        malformed: &mut Vec<MalformedText>,
    ) -> Result<(), MessageError> {
        let first_line_length = memchr::memchr(b'\n', body).map_or(body.len(), |index| index + 1);
        let first_line = body[..first_line_length].trim_ascii();
        if first_line.eq_ignore_ascii_case(self.message_header.as_bytes()) {
            body = &body[first_line_length..];
        }
        if memchr::memchr(b'"', body).is_none() {
            text.extend_from_slice(body);
            return Ok(());
        }
        // Rows with a quoting error are removed, so that a stray quote cannot pair with a quote in
        // the next message.
        let mut body = body.to_vec();
        if !body.ends_with(b"\n") {
            body.push(b'\n');
        }
        for (record, cell_count) in self.layout.to_dialect().split_records(&body) {
            match cell_count {
                Ok(_) => text.extend_from_slice(record),
                Err(error) => {
                    malformed.push(MalformedText {
                        record: record.trim_ascii_end().into(),
                        message: error.to_string(),
                    });
                    text.push(b'\n');
                }
            }
        }
        Ok(())
    }
}

impl CsvDecoder {
    pub fn new(schema: Arc<SourceSchema>, layout: CsvLayout) -> Self {
        let fields = schema.fields.iter();
        let names: Vec<_> = fields.filter_map(|field| field.from.as_name()).collect();
        Self {
            message_header: names.join(","),
            schema,
            layout,
        }
    }

    fn decode_windows(&self, text: &[u8], index: &mut CellIndex, builder: &mut RecordsBuilder<'_>) {
        let layout = &self.layout;
        let hint_style = self.schema.notation.hint_style;
        let row_filter = RowFilter {
            layout,
            total_rows: self.schema.notation.total_rows,
            hint_style,
        };
        let masked = mask_escaped_quotes(text, layout.escape);
        let mut first_cells = Vec::new();
        let mut spans = Vec::new();
        let mut start = 0;
        let mut window_bytes = WINDOW_BYTES;
        while start < text.len() {
            let end = text.len().min(start + window_bytes);
            index.build(&masked[..end], start, layout.delimiter);
            let mut next_record = self.truncate_at_quote_error(index, text);
            if let Some(last_line) = index.lines().next_back() {
                row_filter.find_rows(index, builder, &mut first_cells);
                if index.has_quotes || layout.is_padded {
                    self.convert_rows::<true>(index, &first_cells, &mut spans, builder);
                } else {
                    self.convert_rows::<false>(index, &first_cells, &mut spans, builder);
                }
                start = index.cell_starts()[last_line.end] as usize;
            } else if next_record.is_none() {
                next_record = Some(layout.to_dialect().scan_record(&text[start..]));
            }
            match next_record {
                Some(RecordExtent {
                    length,
                    cell_count: Err(error),
                }) => {
                    let message = error.format_message(
                        &text[start..start + length],
                        layout.escape,
                        hint_style,
                    );
                    builder.reject_record(Span::new(start, start + length - 1), message);
                    start += length;
                    window_bytes = RECOVERY_WINDOW_BYTES;
                }
                // The record is valid, but longer than the window.
                Some(RecordExtent { length, .. }) => window_bytes = length.max(2 * window_bytes),
                None if window_bytes < WINDOW_BYTES => window_bytes *= 2,
                None => {}
            }
        }
    }

    /// Returns the first record with a quoting error, and removes it and all later lines from
    /// `index`.
    fn truncate_at_quote_error(&self, index: &mut CellIndex, text: &[u8]) -> Option<RecordExtent> {
        if !index.has_text_after_quote && !index.has_quoted_breaks {
            return None;
        }
        let (line_index, record) = self.find_quote_error(index, text)?;
        index.truncate(line_index);
        Some(record)
    }

    fn find_quote_error(&self, index: &CellIndex, text: &[u8]) -> Option<(usize, RecordExtent)> {
        let starts = index.cell_starts();
        for (line_index, cells) in index.lines().enumerate() {
            let rest = &text[starts[cells.start] as usize..];
            let length = (starts[cells.end] - starts[cells.start]) as usize;
            let needs_scan = index.has_text_after_quote
                || cells.len() != self.layout.regular_cell_count()
                || length > MAX_RECORD_BYTES;
            if needs_scan && memchr::memchr(b'"', &rest[..length]).is_some() {
                let record = self.layout.to_dialect().scan_record(rest);
                if record.cell_count.is_err() {
                    return Some((line_index, record));
                }
            }
        }
        None
    }

    /// Converts the rows that start at `first_cells`, column by column. `spans` is a scratch
    /// buffer.
    fn convert_rows<const WRAPPED: bool>(
        &self,
        index: &CellIndex,
        first_cells: &[u32],
        spans: &mut Vec<Span>,
        builder: &mut RecordsBuilder<'_>,
    ) {
        let layout = &self.layout;
        let syntax = CellSyntax::<WRAPPED> {
            layout,
            is_padded: layout.is_padded,
            has_inner_quotes: index.has_inner_quotes || layout.is_padded || layout.escape.is_some(),
            unescapes_formulas: self.schema.notation.unescapes_formulas,
            decimal_mark: self.schema.notation.decimal_mark(),
            hint_style: &self.schema.notation.hint_style,
        };
        for (field_index, column) in layout.field_columns.iter().enumerate() {
            let Some(column) = *column else { continue };
            let starts = &index.cell_starts()[column..];
            spans.clear();
            spans.extend(first_cells.iter().map(|&cell| {
                match starts.get(cell as usize..cell as usize + 2) {
                    Some(&[start, next_start]) => Span {
                        start,
                        end: next_start.wrapping_sub(1),
                    },
                    _ => unreachable!("a row has a cell for each column"),
                }
            }));
            builder.extend_column(field_index, syntax, spans);
        }
    }
}

/// The syntax of CSV cells. With `WRAPPED`, a cell may have quotes or padding around its value.
#[derive(Clone, Copy)]
struct CellSyntax<'a, const WRAPPED: bool> {
    layout: &'a CsvLayout,
    is_padded: bool,
    /// Whether a quoted cell may contain quotes besides the enclosing pair.
    has_inner_quotes: bool,
    unescapes_formulas: bool,
    decimal_mark: u8,
    hint_style: &'a HintStyle,
}

impl<const WRAPPED: bool> CellSyntax<'_, WRAPPED> {
    #[inline(always)]
    fn trim_padding(&self, bytes: &[u8], range: Range<usize>) -> Range<usize> {
        if !WRAPPED || !self.is_padded {
            return range;
        }
        let cell = bytes[range.clone()].trim_ascii_start();
        let start = range.end - cell.len();
        start..start + cell.trim_ascii_end().len()
    }
}

impl<const WRAPPED: bool> ValueSyntax for CellSyntax<'_, WRAPPED> {
    fn decimal_mark(&self) -> u8 {
        self.decimal_mark
    }

    #[inline(always)]
    fn locate_number(&self, bytes: &[u8], range: Range<usize>) -> Range<usize> {
        let range = self.trim_padding(bytes, range);
        let is_quoted = WRAPPED && matches!(bytes[range.clone()], [b'"', .., b'"']);
        if is_quoted {
            range.start + 1..range.end - 1
        } else {
            range
        }
    }

    #[inline(always)]
    fn locate_text(&self, bytes: &[u8], range: Range<usize>) -> Option<Range<usize>> {
        let content = self.locate_number(bytes, range.clone());
        let may_have_escapes =
            WRAPPED && self.has_inner_quotes && (self.is_padded || bytes[range.start] == b'"');
        let has_escapes = may_have_escapes && {
            let text = &bytes[content.clone()];
            let escape = self.layout.escape;
            text.contains(&b'"') || escape.is_some_and(|escape| text.contains(&escape))
        };
        (!content.is_empty() && !has_escapes && bytes[content.start] != b'\'').then_some(content)
    }

    #[inline(always)]
    fn is_null(&self, raw: &[u8]) -> bool {
        raw.is_empty()
    }

    fn parse_token<'a>(
        &self,
        raw: &'a [u8],
        ty: Type,
        unquoted: &'a mut Vec<u8>,
    ) -> Result<Token<'a>, ValueError> {
        let raw = &raw[self.trim_padding(raw, 0..raw.len())];
        let escape = self.layout.escape;
        // The index does not treat a quote after padding as an opening quote, so such cells are
        // validated here.
        let error = match unquote(raw, escape, unquoted) {
            None => Some(QuoteError::Unclosed),
            Some(suffix) if suffix.trim_ascii().is_empty() => None,
            Some(_) => Some(QuoteError::TextAfterQuote),
        };
        if let Some(error) = error {
            return Err(ValueError::Syntax(error.format_message(
                raw,
                escape,
                *self.hint_style,
            )));
        }
        Ok(match &unquoted[..] {
            // If every cell is quoted, quotes cannot distinguish an empty string from null.
            [] if raw.is_empty() || self.layout.is_all_quoted => Token::Null,
            [b'\'', rest @ ..]
                if ty == Type::String && self.unescapes_formulas && is_formula(rest) =>
            {
                Token::Untyped(rest)
            }
            text => Token::Untyped(text),
        })
    }
}
