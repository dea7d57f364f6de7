//! Reads binary formats, which yield Arrow record batches. Only the needed columns are read, and
//! workers decode several groups of batches in parallel.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::Mutex;
use weir_core::text::escape_control_characters;
use weir_core::{CellError, Chunk, FileOffset, Origin, Output, PartitionReader};

use crate::arrow::BatchDecoder;
use crate::decode::TextChunk;
use crate::error::FormatError;
use crate::schema::SourceSchema;

/// A batch passes through decoding, filtering and aggregation in turn. With this many rows, a few
/// columns stay in the cache meanwhile.
pub const BATCH_ROWS: usize = 8192;

/// An open input with typed columns.
pub trait BatchReader: Send {
    /// Returns the schema of the whole input.
    fn schema(&self) -> SchemaRef;

    /// Returns the group that starts at `first_row`, with only the columns at the ascending indexes
    /// `projection`, or `None` at the end. `first_row` is the end of the previous group, except in
    /// the first call of a resumed run.
    ///
    /// # Errors
    ///
    /// Fails if the input cannot be read or is corrupt.
    fn next_group(
        &mut self,
        first_row: u64,
        projection: &[usize],
    ) -> Result<Option<BatchGroup>, FormatError>;

    /// Returns the fraction of the input that has been returned, or 0 if that is unknown.
    fn fraction_read(&self) -> f64 {
        0.0
    }
}

/// Consecutive batches that one worker decodes.
pub struct BatchGroup {
    /// The total number of rows in `batches`.
    pub row_count: u64,
    /// The batches. The iterator runs outside the reader's lock, so it should do the expensive
    /// work.
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, FormatError>>>,
}

/// Runs a call into the Arrow or Parquet library, which panic on some corrupt input. Their error
/// messages may quote the input, so control characters are escaped.
pub(crate) fn catch_panic<T, E: ToString>(
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T, FormatError> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => {
            let message = escape_control_characters(&error.to_string());
            Err(FormatError::Malformed(message))
        }
        Err(_) => Err(FormatError::malformed("it is damaged")),
    }
}

/// Returns the error for an input that cannot be opened as the format called `title`.
pub(crate) fn create_open_error(title: &str, cause: impl std::fmt::Display) -> FormatError {
    FormatError::Malformed(format!("it is not {title}, or is cut short: {cause}"))
}

/// Decodes the whole input of `reader` in order. Returns `None` if the decoded records would take
/// more than `max_bytes`. `request` has no text, but gives the headers and the first row's number.
///
/// # Errors
///
/// Fails if the input is corrupt, or lacks a required column.
pub fn decode_all_batches(
    mut reader: Box<dyn BatchReader>,
    schema: &Arc<SourceSchema>,
    request: &TextChunk<'_>,
    max_bytes: usize,
) -> Result<Option<Output>, CellError> {
    let decoder = BatchDecoder::new(schema, &reader.schema())
        .map_err(|error| error.into_cell_error(&request.origin.name))?;
    let wrap_error = |cause| CellError::Data(format!("it is corrupt, or is cut short: {cause}"));
    let mut output = Output::default();
    let mut byte_count = 0;
    let mut row = 0;
    loop {
        let group = catch_panic(|| reader.next_group(row, decoder.projection()));
        let Some(group) = group.map_err(wrap_error)? else {
            return Ok(Some(output));
        };
        for batch in group.batches {
            let batch = batch.map_err(wrap_error)?;
            byte_count += batch.num_rows() * (1 + 16 * batch.num_columns());
            if byte_count > max_bytes {
                return Ok(None);
            }
            let chunk = TextChunk {
                first_line: request.first_line + row,
                ..*request
            };
            output.append(decoder.decode(&batch, &chunk)?);
            row += batch.num_rows() as u64;
        }
    }
}

/// The position of a [`BatchChunkReader`], which its workers share.
struct Cursor {
    /// `None` after the end or an error.
    reader: Option<Box<dyn BatchReader>>,
    next_chunk_number: u64,
    next_row: u64,
}

/// Reads a binary file, with one chunk for each [`BatchGroup`].
///
/// Its offsets count rows. They mark the whole file as read, since no prefix is valid by itself.
pub struct BatchChunkReader {
    cursor: Mutex<Cursor>,
    decoder: Arc<BatchDecoder>,
    origin: Origin,
    file_length: u64,
}

impl BatchChunkReader {
    /// Creates a reader that starts at `start_offset` of a file of `file_length` bytes.
    ///
    /// # Errors
    ///
    /// Fails if a column for a field of `schema` is missing or ambiguous.
    pub fn new(
        reader: Box<dyn BatchReader>,
        schema: &Arc<SourceSchema>,
        origin: Origin,
        start_offset: FileOffset,
        file_length: u64,
    ) -> Result<Self, FormatError> {
        Ok(Self {
            decoder: Arc::new(BatchDecoder::new(schema, &reader.schema())?),
            cursor: Mutex::new(Cursor {
                reader: Some(reader),
                next_chunk_number: 0,
                next_row: start_offset.lines,
            }),
            origin,
            file_length,
        })
    }
}

impl PartitionReader for BatchChunkReader {
    fn next(&self, _buffer: &mut Vec<u8>) -> Option<Chunk> {
        let mut cursor = self.cursor.lock();
        let mut reader = cursor.reader.take()?;
        let first_row = cursor.next_row;
        let result = catch_panic(|| reader.next_group(first_row, self.decoder.projection()));
        let progress = (self.file_length as f64 * reader.fraction_read()) as u64;
        let group = match result.transpose()? {
            Ok(group) => {
                cursor.reader = Some(reader);
                group
            }
            Err(error) => BatchGroup {
                row_count: 0,
                batches: Box::new(std::iter::once(Err(error))),
            },
        };
        let number = cursor.next_chunk_number;
        let end_row = first_row + group.row_count;
        cursor.next_chunk_number += 1;
        cursor.next_row = end_row;
        Some(Chunk {
            number,
            progress,
            end: FileOffset {
                bytes: end_row,
                lines: end_row,
                read: self.file_length,
            },
            outputs: Box::new(GroupOutputs {
                group,
                decoder: self.decoder.clone(),
                origin: self.origin.clone(),
                next_row: first_row,
                end_row,
            }),
        })
    }
}

/// Decodes the batches of one group on demand.
struct GroupOutputs {
    group: BatchGroup,
    decoder: Arc<BatchDecoder>,
    origin: Origin,
    next_row: u64,
    end_row: u64,
}

impl Iterator for GroupOutputs {
    type Item = Result<Output, CellError>;

    fn next(&mut self) -> Option<Self::Item> {
        let row_number = self.next_row + 1;
        let cause = match catch_panic(|| self.group.batches.next().transpose()) {
            Ok(Some(batch)) => {
                self.next_row += batch.num_rows() as u64;
                let chunk = TextChunk::new(&[], row_number, 0, &self.origin);
                return Some(self.decoder.decode(&batch, &chunk));
            }
            Ok(None) if self.next_row == self.end_row => return None,
            Ok(None) => FormatError::malformed("rows are missing"),
            Err(error) => error,
        };
        let name = &self.origin.name;
        let message = format!("{name}: cannot read on from row {row_number}: {cause}");
        Some(Err(CellError::Data(message)))
    }
}
