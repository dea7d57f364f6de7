//! Collects the columns and the rejected records of one chunk.

use weir_core::{
    CellError, ColumnBuilder, Output, Records, RejectReason, RejectedBuilder, RowErrors,
    SequenceNumber, SequenceNumbers, Value,
};

use super::chunk::TextChunk;
use super::metadata::{MessageMetadata, MetadataValue};
use super::{MAX_RECORD_BYTES, OVERSIZED_MESSAGE, OVERSIZED_PREFIX_BYTES, Span};
use crate::schema::{SourceField, SourceSchema, Token};

/// A record that is to be rejected.
pub(crate) struct MalformedRecord {
    pub span: Span,
    pub message: String,
}

/// Builds the [`Output`] of a [`Decoder`](super::Decoder). It converts values to the declared
/// types, fills in metadata and defaults, numbers the records, and counts them.
pub struct RecordsBuilder<'a> {
    pub(super) schema: &'a SourceSchema,
    pub(crate) chunk: &'a TextChunk<'a>,
    pub(super) columns: Vec<ColumnBuilder>,
    /// The span of each row.
    pub(crate) row_spans: Vec<Span>,
    /// Rows that have an invalid value.
    pub(super) row_errors: RowErrors,
    /// Records that could not be split into values. They are not rows.
    pub(crate) malformed_records: Vec<MalformedRecord>,
    /// A reusable buffer for the rows of one column that the fast path could not convert.
    pub(super) slow_rows: Vec<usize>,
}

impl<'a> RecordsBuilder<'a> {
    /// Creates a builder for the records of `chunk`.
    pub fn new(schema: &'a SourceSchema, chunk: &'a TextChunk<'a>) -> Self {
        // Empty lines are not rows, so the line count is capped by assuming a byte for each field.
        let max_row_count = chunk.padded.len() / schema.fields.len().max(2);
        let capacity = max_row_count.min(chunk.line_count as usize);
        let columns = schema
            .fields
            .iter()
            .map(|field| ColumnBuilder::new(field.ty, capacity))
            .collect();
        Self {
            schema,
            chunk,
            columns,
            row_spans: Vec::with_capacity(capacity),
            row_errors: RowErrors::default(),
            malformed_records: Vec::new(),
            slow_rows: Vec::new(),
        }
    }

    /// Adds the record at `span`, which must follow the previous record. `find_token` returns the
    /// value for a column name. If a value is invalid, the record is rejected.
    pub fn push_record<'t>(&mut self, span: Span, mut find_token: impl FnMut(&str) -> Token<'t>) {
        let row = self.row_spans.len();
        self.row_spans.push(span);
        for (field, column) in self.schema.fields.iter().zip(&mut self.columns) {
            if let Some(name) = field.from.as_name() {
                let token = find_token(name);
                push_token(self.schema, field, token, row, column, &mut self.row_errors);
            }
        }
    }

    /// Rejects the record at `span`, which could not be split into values.
    pub fn reject_record(&mut self, span: Span, message: String) {
        self.malformed_records
            .push(MalformedRecord { span, message });
    }

    /// Returns the valid and the rejected records. `newline` is the byte that ends a line.
    ///
    /// # Errors
    ///
    /// Fails only for an internal error.
    pub fn finish(mut self, newline: u8) -> Result<Output, CellError> {
        let row_count = self.row_spans.len();
        if let Some(messages) = self.chunk.messages {
            self.fill_metadata_columns(messages);
        }
        self.fill_constant_columns();
        self.reject_oversized_rows();
        let mut records = Records {
            sequence_numbers: self.number_rows(newline),
            columns: self.columns.drain(..).map(ColumnBuilder::finish).collect(),
            row_count,
            origin: self.chunk.origin.clone(),
            cumulative: None,
        };
        let mut output = Output::default();
        output.counts.received = (row_count + self.malformed_records.len()) as u64;
        if !self.row_errors.is_empty() {
            records = records.filter(&self.row_errors.valid_row_mask(row_count))?;
        }
        output.pass_records(records);
        self.send_rejected_records(newline, &mut output);
        Ok(output)
    }

    fn fill_metadata_columns(&mut self, messages: &MessageMetadata) {
        let field_count = messages.count_fields();
        let fields = self.schema.fields.iter().zip(&mut self.columns);
        let metadata_fields = fields.filter(|(field, _)| !field.from.is_named());
        for (field_index, (field, column)) in metadata_fields.enumerate() {
            let mut message_index = 0;
            for (row, span) in self.row_spans.iter().enumerate() {
                message_index = messages.find_message(message_index, span.start);
                let token = match messages.get_value(message_index * field_count + field_index) {
                    MetadataValue::Null => Token::Null,
                    MetadataValue::Text(text) => Token::Untyped(text),
                    MetadataValue::Typed(value) => {
                        column.push(value);
                        continue;
                    }
                };
                push_token(self.schema, field, token, row, column, &mut self.row_errors);
            }
        }
    }

    /// Fills the columns for which the decoder has found no values.
    fn fill_constant_columns(&mut self) {
        let row_count = self.row_spans.len();
        for (field, column) in self.schema.fields.iter().zip(&mut self.columns) {
            if column.row_count() >= row_count {
                continue;
            }
            let mut scratch = String::new();
            let value = self.chunk.resolve_constant(
                field,
                &self.schema.notation,
                &mut scratch,
                row_count,
                &mut self.row_errors,
            );
            for _ in column.row_count()..row_count {
                column.push(value);
            }
        }
    }

    fn reject_oversized_rows(&mut self) {
        if self.chunk.padded.len() <= MAX_RECORD_BYTES {
            return;
        }
        for (row, span) in self.row_spans.iter().enumerate() {
            if span.to_range().len() > MAX_RECORD_BYTES {
                let message = OVERSIZED_MESSAGE.to_owned();
                self.row_errors.push(row, RejectReason::Limit, message);
            }
        }
    }

    fn number_rows(&self, newline: u8) -> SequenceNumbers {
        let is_one_row_per_line = self.row_spans.len() as u64 == self.chunk.line_count
            && self.malformed_records.is_empty()
            && self.chunk.messages.is_none();
        if is_one_row_per_line {
            return SequenceNumbers::from_first_line(self.chunk.first_line);
        }
        let mut cursor = SequenceCursor::new(self.chunk, newline);
        self.row_spans
            .iter()
            .map(|span| cursor.advance_to(span.start))
            .collect()
    }

    fn send_rejected_records(self, newline: u8, output: &mut Output) {
        let mut records = self.malformed_records;
        for error in self.row_errors.into_rows() {
            records.push(MalformedRecord {
                span: self.row_spans[error.row],
                message: error.message,
            });
        }
        if records.is_empty() {
            return;
        }
        records.sort_by_key(|record| record.span.start);
        let mut cursor = SequenceCursor::new(self.chunk, newline);
        let mut rejected = RejectedBuilder::new(&self.schema.cell_name, self.chunk.origin);
        for MalformedRecord { span, message } in records {
            let number = cursor.advance_to(span.start);
            let text = &self.chunk.padded[span.to_range()];
            if text.len() > MAX_RECORD_BYTES {
                let prefix = &text[..OVERSIZED_PREFIX_BYTES];
                rejected.push(number, RejectReason::Limit, OVERSIZED_MESSAGE, prefix);
            } else {
                rejected.push(number, RejectReason::Malformed, &message, text);
            }
        }
        rejected.send(output);
    }
}

/// Appends the value of `token` to `column`. If it is invalid, appends a null and an error.
#[inline]
fn push_token(
    schema: &SourceSchema,
    field: &SourceField,
    token: Token<'_>,
    row: usize,
    column: &mut ColumnBuilder,
    errors: &mut RowErrors,
) {
    match field.parse_token(token, &schema.notation, &mut String::new()) {
        Ok(value) => column.push(value),
        Err(error) => {
            errors.push(row, RejectReason::Malformed, error.to_string());
            column.push(Value::Null);
        }
    }
}

/// Maps ascending text offsets to line numbers, or to the sequence numbers of messages.
struct SequenceCursor<'a> {
    chunk: &'a TextChunk<'a>,
    newline: u8,
    offset: usize,
    line: u64,
    message_index: usize,
}

impl<'a> SequenceCursor<'a> {
    fn new(chunk: &'a TextChunk<'a>, newline: u8) -> Self {
        Self {
            chunk,
            newline,
            offset: 0,
            line: chunk.first_line,
            message_index: 0,
        }
    }

    #[inline]
    fn advance_to(&mut self, offset: u32) -> SequenceNumber {
        if let Some(messages) = self.chunk.messages {
            self.message_index = messages.find_message(self.message_index, offset);
            return SequenceNumber::from_line(messages.get_sequence_number(self.message_index));
        }
        let skipped = &self.chunk.padded[self.offset..offset as usize];
        self.line += bytecount::count(skipped, self.newline) as u64;
        self.offset = offset as usize;
        SequenceNumber::from_line(self.line)
    }
}
