//! Reads Arrow IPC, with one group for each stored batch. Reading a batch is serial, but is mostly
//! a copy; decoding is parallel.

use std::io::{BufRead, BufReader, Chain, Cursor, Read};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, SchemaRef};

use crate::batch_reader::{BATCH_ROWS, BatchGroup, BatchReader};
use crate::error::FormatError;
use crate::input::{ByteStream, Input};
use crate::shared_file::SharedFile;

/// Returns the last `row_count` rows of `batch`, in slices of at most [`BATCH_ROWS`].
fn split_batch_suffix(batch: RecordBatch, row_count: u64) -> BatchGroup {
    let end = batch.num_rows();
    let starts = (end - row_count as usize..end).step_by(BATCH_ROWS);
    let slices = starts.map(move |start| Ok(batch.slice(start, BATCH_ROWS.min(end - start))));
    BatchGroup {
        row_count,
        batches: Box::new(slices),
    }
}

/// Reads the IPC file variant, which has an index at its end.
pub struct IpcFileReader {
    file: SharedFile,
    schema: SchemaRef,
    /// Created by the first read, when the projection is known.
    reader: Option<FileReader<SharedFile>>,
    batch_count: usize,
    batches_read: usize,
    rows_read: u64,
}

impl IpcFileReader {
    pub fn open(file: SharedFile) -> Result<Self, ArrowError> {
        let reader = FileReader::try_new(file.clone(), None)?;
        Ok(Self {
            file,
            schema: reader.schema(),
            reader: None,
            batch_count: reader.num_batches(),
            batches_read: 0,
            rows_read: 0,
        })
    }
}

impl BatchReader for IpcFileReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next_group(
        &mut self,
        first_row: u64,
        projection: &[usize],
    ) -> Result<Option<BatchGroup>, FormatError> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => FileReader::try_new(self.file.clone(), Some(projection.to_vec()))?,
        };
        for batch in self.reader.insert(reader) {
            let batch = batch?;
            self.batches_read += 1;
            self.rows_read += batch.num_rows() as u64;
            if self.rows_read > first_row {
                return Ok(Some(split_batch_suffix(batch, self.rows_read - first_row)));
            }
        }
        Ok(None)
    }

    fn fraction_read(&self) -> f64 {
        self.batches_read as f64 / self.batch_count.max(1) as f64
    }
}

/// The bytes of a stream's schema message, and then the rest of the input.
type StreamInput = Chain<Cursor<Vec<u8>>, BufReader<ByteStream>>;

/// Opens a stream after checking its byte order, which `StreamReader` ignores.
fn open_stream(mut input: BufReader<ByteStream>) -> Result<StreamReader<StreamInput>, ArrowError> {
    const CONTINUATION_MARKER: [u8; 4] = [0xff; 4];
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    if length == CONTINUATION_MARKER {
        input.read_exact(&mut length)?;
    }
    let mut message = [CONTINUATION_MARKER, length].concat();
    let prefix_length = message.len();
    input
        .by_ref()
        .take(u32::from_le_bytes(length).into())
        .read_to_end(&mut message)?;
    let schema = arrow_ipc::root_as_message(&message[prefix_length..])
        .ok()
        .and_then(|root| root.header_as_schema());
    if schema.is_some_and(|schema| !schema.endianness().equals_to_target_endianness()) {
        return Err(ArrowError::IpcError(
            "big-endian streams are not supported; write it as little-endian".into(),
        ));
    }
    StreamReader::try_new(Cursor::new(message).chain(input), None)
}

/// Reads the IPC stream variant. Several streams with the same columns may be concatenated.
pub struct IpcStreamReader {
    reader: StreamReader<StreamInput>,
    rows_read: u64,
}

impl IpcStreamReader {
    pub fn open(input: Input) -> Result<Self, ArrowError> {
        Ok(Self {
            reader: open_stream(BufReader::new(input.into_stream(0)))?,
            rows_read: 0,
        })
    }

    fn read_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        loop {
            if let Some(batch) = self.reader.next() {
                return batch.map(Some);
            }
            if self.reader.get_mut().fill_buf()?.is_empty() {
                return Ok(None);
            }
            let (_, input) = self.reader.get_mut().get_mut();
            let empty: ByteStream = Box::new(std::io::empty());
            let rest = std::mem::replace(input, BufReader::with_capacity(0, empty));
            let previous = std::mem::replace(&mut self.reader, open_stream(rest)?);
            if previous.schema().fields() != self.reader.schema().fields() {
                return Err(ArrowError::SchemaError(
                    "a stream follows that has other columns".into(),
                ));
            }
        }
    }
}

impl BatchReader for IpcStreamReader {
    fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    fn next_group(
        &mut self,
        first_row: u64,
        projection: &[usize],
    ) -> Result<Option<BatchGroup>, FormatError> {
        while let Some(batch) = self.read_batch()? {
            let batch = batch.project(projection)?;
            self.rows_read += batch.num_rows() as u64;
            if self.rows_read > first_row {
                return Ok(Some(split_batch_suffix(batch, self.rows_read - first_row)));
            }
        }
        Ok(None)
    }
}
