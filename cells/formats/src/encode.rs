//! The traits for encoding records.

use std::sync::Arc;

use weir_core::state::StoredBatch;
use weir_core::time::Zone;
use weir_core::{CellError, Column, Fields, Records};

/// The settings of one output.
#[derive(Clone)]
pub struct EncodeOptions<'a> {
    /// The fields of the records.
    pub fields: &'a Fields,
    /// The zone in which timestamps are written. `None` means UTC.
    pub zone: Option<Zone>,
    /// The separator between CSV cells.
    pub delimiter: u8,
    /// Whether CSV text that a spreadsheet would run as a formula gets a leading apostrophe.
    pub escape_formulas: bool,
    /// Whether the consumer reads the output sequentially, and so cannot use a trailing index.
    pub is_stream: bool,
}

impl<'a> EncodeOptions<'a> {
    /// Returns the default settings of a `file_sink` that writes a file.
    pub fn new(fields: &'a Fields) -> Self {
        Self {
            fields,
            zone: None,
            delimiter: b',',
            escape_formulas: true,
            is_stream: false,
        }
    }
}

/// The encoder of one output.
pub enum Encoder {
    /// Each row is encoded independently, so that batches can be encoded in parallel.
    Rows(Arc<dyn RowEncoder>),
    /// The encoding of a row depends on other rows, so that batches are encoded in order.
    Document(Box<dyn DocumentEncoder>),
}

/// A stateless encoder. An output is its header, its encoded batches, and its footer.
pub trait RowEncoder: Send + Sync {
    /// Appends one row of `columns` to `output`, without a terminator. This is the body of a
    /// broker message.
    fn encode_row(&self, columns: &[Column<'_>], row: usize, output: &mut Vec<u8>);

    /// Appends all `records` to `output`. By default, each row is followed by a line feed.
    fn encode_batch(&self, records: &Records, output: &mut Vec<u8>) {
        let columns = records.column_views();
        for row in 0..records.row_count {
            self.encode_row(&columns, row, output);
            output.push(b'\n');
        }
    }

    /// Returns the bytes that precede the first row.
    fn encode_header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Adjusts the first encoded batch of an [`OutputKind::Document`](crate::OutputKind), whose
    /// first row must not have a leading separator.
    fn adjust_first_batch(&self, _batch: &mut Vec<u8>) {}

    /// Returns the bytes that end an [`OutputKind::Document`](crate::OutputKind).
    fn encode_footer(&self, _has_rows: bool) -> Vec<u8> {
        Vec::new()
    }
}

/// A stateful encoder. Each method returns the bytes that have become ready.
pub trait DocumentEncoder: Send {
    /// Adds `records` to the document.
    ///
    /// # Errors
    ///
    /// Fails if `records` cannot be encoded.
    fn write_batch(&mut self, records: &Records) -> Result<Vec<u8>, CellError>;

    /// Encodes buffered rows that a user should see without waiting for more input.
    fn flush(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// Ends the document.
    ///
    /// # Errors
    ///
    /// Fails if buffered records cannot be encoded.
    fn finish(&mut self) -> Result<Vec<u8>, CellError>;
}

/// One batch, encoded independently of other batches.
pub struct EncodedBatch {
    /// The bytes that precede `body` if it is the start of an output.
    pub header: Vec<u8>,
    /// The rows of an [`Encoder::Rows`], or the complete document of an [`Encoder::Document`].
    pub body: Vec<u8>,
}

impl Encoder {
    /// Encodes `rows`, whose fields are those for which the encoder was created.
    ///
    /// # Errors
    ///
    /// Fails if a [`DocumentEncoder`] fails.
    pub fn encode_stored_batch(self, rows: &StoredBatch) -> Result<EncodedBatch, CellError> {
        let records = rows.to_records(&rows.fields, &"".into(), 1);
        match self {
            Self::Rows(encoder) => {
                let mut body = Vec::new();
                encoder.encode_batch(&records, &mut body);
                let header = encoder.encode_header();
                Ok(EncodedBatch { header, body })
            }
            Self::Document(mut encoder) => {
                let mut body = encoder.write_batch(&records)?;
                body.append(&mut encoder.finish()?);
                let header = Vec::new();
                Ok(EncodedBatch { header, body })
            }
        }
    }
}
