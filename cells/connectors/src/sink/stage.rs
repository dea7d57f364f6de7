//! The parallel half of `file_sink`, which encodes and compresses batches on the workers.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weir_core::state::StoredBatch;
use weir_core::time::Zone;
use weir_core::{CellError, Delivery, Fields, Output, Port, Prepared, Records, Stage};
use weir_formats::{
    Compression, EncodeOptions, EncodedBatch, Encoder, Format, FormatError, OutputKind, RowEncoder,
};

use super::{append, parts};

/// The validated settings that determine a sink's bytes. See [`EncodeOptions`].
#[derive(Clone)]
pub struct OutputFormat {
    pub format: Arc<dyn Format>,
    pub compression: Option<Compression>,
    pub zone: Option<Zone>,
    pub delimiter: u8,
    pub escape_formulas: bool,
    pub is_stream: bool,
}

impl OutputFormat {
    pub fn create_encoder(&self, fields: &Fields) -> Result<Encoder, FormatError> {
        self.format.create_encoder(&EncodeOptions {
            fields,
            zone: self.zone.clone(),
            delimiter: self.delimiter,
            escape_formulas: self.escape_formulas,
            is_stream: self.is_stream,
        })
    }

    pub fn is_appendable(&self) -> bool {
        self.format.descriptor().output == Some(OutputKind::Appendable)
    }

    /// Compresses `bytes` as an independent frame, if the output is compressed.
    pub fn compress(&self, bytes: Vec<u8>) -> Result<Vec<u8>, CellError> {
        match self.compression {
            None => Ok(bytes),
            Some(codec) => codec
                .compress(&bytes)
                .map_err(CellError::io("compress", "the output")),
        }
    }

    /// Encodes `rows` independently of other batches, and compresses the header and the body.
    pub fn encode_stored_batch(&self, rows: &StoredBatch) -> Result<EncodedBatch, CellError> {
        let encoder = self.create_encoder(&rows.fields)?;
        let EncodedBatch { mut header, body } = encoder.encode_stored_batch(rows)?;
        if !header.is_empty() {
            header = self.compress(header)?;
        }
        let body = self.compress(body)?;
        Ok(EncodedBatch { header, body })
    }

    /// Delivers a result of [`Self::encode_stored_batch`] to the regular file `path`, exactly once.
    pub fn deliver_to_file(
        &self,
        path: &Path,
        position: &[u8],
        batch: EncodedBatch,
    ) -> io::Result<Delivery> {
        if self.is_appendable() {
            append::append_batch(path, position, &batch, self.compression)
        } else {
            parts::write_part(path, position, &[batch.header, batch.body].concat())
        }
    }
}

/// Encodes batches into buffers that rarely have to grow.
pub struct BatchEncoder {
    encoder: Arc<dyn RowEncoder>,
    /// The average size of a row in the last batch, rounded up.
    row_bytes: AtomicUsize,
}

impl BatchEncoder {
    /// The largest initial capacity, in case the last batch had unusually long rows.
    const MAX_CAPACITY: usize = 16 << 20;

    pub fn new(encoder: Arc<dyn RowEncoder>) -> Self {
        Self {
            encoder,
            row_bytes: AtomicUsize::new(0),
        }
    }

    pub fn encode_batch(&self, records: &Records) -> Vec<u8> {
        let expected_bytes = records.row_count * self.row_bytes.load(Relaxed);
        let capacity = expected_bytes + expected_bytes / 16 + 64;
        let mut bytes = Vec::with_capacity(capacity.min(Self::MAX_CAPACITY));
        self.encoder.encode_batch(records, &mut bytes);
        if records.row_count > 0 {
            let row_bytes = bytes.len().div_ceil(records.row_count);
            self.row_bytes.store(row_bytes, Relaxed);
        }
        bytes
    }
}

/// A batch on its way from the stage to the sink.
pub enum StagedBatch {
    /// Encoded and compressed rows.
    Final(Vec<u8>),
    /// Encoded rows that the sink may have to adjust before it compresses them.
    Uncompressed(Vec<u8>),
    /// Records for an [`Encoder::Document`].
    Records(Records),
}

pub struct EncodeStage {
    output: OutputFormat,
    /// `None` if the format must encode batches in order.
    row_encoder: Option<BatchEncoder>,
}

impl EncodeStage {
    pub fn new(output: OutputFormat, encoder: &Encoder) -> Self {
        let row_encoder = match encoder {
            Encoder::Rows(encoder) => Some(BatchEncoder::new(encoder.clone())),
            Encoder::Document(_) => None,
        };
        Self {
            output,
            row_encoder,
        }
    }
}

impl Stage for EncodeStage {
    type Output = StagedBatch;

    fn prepare(
        &self,
        _port: Port,
        records: Records,
        _output: &mut Output,
    ) -> Result<Option<Prepared<StagedBatch>>, CellError> {
        let Some(encoder) = &self.row_encoder else {
            let byte_count = records.memory_size();
            let batch = StagedBatch::Records(records);
            return Ok(Some(Prepared::new(batch, byte_count)));
        };
        let bytes = encoder.encode_batch(&records);
        if !self.output.is_appendable() {
            let byte_count = bytes.capacity();
            let batch = StagedBatch::Uncompressed(bytes);
            return Ok(Some(Prepared::new(batch, byte_count)));
        }
        let bytes = self.output.compress(bytes)?;
        let byte_count = bytes.capacity();
        Ok(Some(Prepared::new(StagedBatch::Final(bytes), byte_count)))
    }
}
