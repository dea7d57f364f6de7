//! Encodes a stream of batches as the chunks of a response body.

use tokio::sync::OwnedSemaphorePermit;
use weir_core::state::StoredBatch;
use weir_core::{ColumnBuilder, Fields};
use weir_daemon::{ResultBatch, ResultRows};

use super::format::{RowFormat, RowOptions};
use crate::error::ApiResult;
use crate::parameter::Query;

/// A body up to this size is one chunk, so an error anywhere in it can still set the status code.
const CHUNK_BYTES: usize = 4 << 20;
/// A JSON body counts all rejected groups, but lists at most this many.
const MAX_LISTED_REJECTIONS: usize = 1000;

/// A part of a response body.
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub is_last: bool,
}

pub struct RowEncoder {
    batches: ResultRows,
    fields: Fields,
    options: RowOptions,
    /// The bytes that precede the rows. The first chunk takes them.
    prefix: Vec<u8>,
    has_written_rows: bool,
    rows_to_skip: usize,
    rows_remaining: usize,
    rejected_count: usize,
    /// The first rejected groups, as the elements of a JSON array.
    rejected_json: Vec<u8>,
    /// A query counts as running for as long as `batches` holds its snapshot.
    _query_permit: Option<OwnedSemaphorePermit>,
}

impl RowEncoder {
    /// In JSON, the properties of the object `metadata` precede `rows`. Other formats omit them.
    pub fn new(
        batches: ResultRows,
        fields: Fields,
        options: RowOptions,
        metadata: &serde_json::Value,
    ) -> Self {
        let mut prefix = String::new();
        if options.format == RowFormat::Json {
            prefix.push('{');
            for (name, value) in metadata.as_object().into_iter().flatten() {
                prefix += &format!("\"{name}\":{value},");
            }
            prefix += "\"rows\":[";
        }
        Self {
            batches,
            fields,
            options,
            prefix: prefix.into_bytes(),
            has_written_rows: false,
            rows_to_skip: 0,
            rows_remaining: usize::MAX,
            rejected_count: 0,
            rejected_json: Vec::new(),
            _query_permit: None,
        }
    }

    /// Holds `permit` until the encoder is dropped.
    pub fn with_permit(mut self, permit: OwnedSemaphorePermit) -> Self {
        self._query_permit = Some(permit);
        self
    }

    /// Applies the `offset` and `limit` parameters of `query`.
    pub fn with_pagination(mut self, query: &Query) -> ApiResult<Self> {
        self.rows_to_skip = query.get_integer("offset")?.unwrap_or(0);
        self.rows_remaining = query.get_integer("limit")?.unwrap_or(usize::MAX);
        Ok(self)
    }

    pub fn format(&self) -> RowFormat {
        self.options.format
    }

    /// Returns the number of rejected groups in the chunks encoded so far.
    pub fn rejected_count(&self) -> usize {
        self.rejected_count
    }

    /// Encodes the next chunk. Blocks while the rows are computed or read from the store.
    pub fn encode_chunk(&mut self) -> ApiResult<Chunk> {
        let mut bytes = std::mem::take(&mut self.prefix);
        while bytes.len() < CHUNK_BYTES {
            let Some(batch) = self.read_batch()? else {
                self.write_suffix(&mut bytes);
                return Ok(Chunk {
                    bytes,
                    is_last: true,
                });
            };
            let start = self.rows_to_skip.min(batch.row_count);
            let row_count = (batch.row_count - start).min(self.rows_remaining);
            self.rows_to_skip -= start;
            self.rows_remaining -= row_count;
            if row_count > 0 {
                self.write_rows(&batch.slice(start, row_count), &mut bytes);
            }
        }
        Ok(Chunk {
            bytes,
            is_last: false,
        })
    }

    /// Returns the next batch of results, and buffers the rejected groups that precede the batch.
    fn read_batch(&mut self) -> ApiResult<Option<StoredBatch>> {
        if self.rows_remaining == 0 {
            return Ok(None);
        }
        while let Some(batch) = self.batches.next().transpose()? {
            match batch {
                ResultBatch::Rows(rows) => return Ok(Some(rows)),
                ResultBatch::Rejected(rejected) => self.buffer_rejected(&rejected),
            }
        }
        Ok(None)
    }

    fn buffer_rejected(&mut self, rejected: &StoredBatch) {
        let capacity = MAX_LISTED_REJECTIONS.saturating_sub(self.rejected_count);
        let listed_count = rejected.row_count.min(capacity);
        if listed_count > 0 && self.format() == RowFormat::Json {
            let is_first = self.rejected_count == 0;
            let json = self
                .options
                .encode_batch(&rejected.slice(0, listed_count), is_first);
            self.rejected_json.extend(json);
        }
        self.rejected_count += rejected.row_count;
    }

    fn write_rows(&mut self, batch: &StoredBatch, bytes: &mut Vec<u8>) {
        bytes.extend(self.options.encode_batch(batch, !self.has_written_rows));
        self.has_written_rows = true;
    }

    /// Writes the header of an empty result. In JSON, also writes the rejected groups and closes
    /// the object.
    fn write_suffix(&mut self, bytes: &mut Vec<u8>) {
        if !self.has_written_rows {
            let fields = self.fields.clone();
            let columns = fields
                .iter()
                .map(|field| ColumnBuilder::new(field.ty, 0).finish())
                .collect();
            self.write_rows(
                &StoredBatch {
                    fields,
                    columns,
                    row_count: 0,
                },
                bytes,
            );
        }
        if self.format() == RowFormat::Json {
            if self.rejected_count > 0 {
                let count = self.rejected_count;
                bytes.extend(format!(r#"],"rejected":{count},"rejected_rows":["#).bytes());
                bytes.extend_from_slice(&self.rejected_json);
            }
            bytes.extend_from_slice(b"]}\n");
        }
    }
}
