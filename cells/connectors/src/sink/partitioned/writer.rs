//! Writes the partitions of a run. Rows are buffered, so that only one file is open at a time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use weir_core::state::StoredBatch;
use weir_core::{CellError, Fields, Records};
use weir_formats::Encoder;

use super::directory::StagingDirectory;
use crate::sink::destination::start_writeback;
use crate::sink::parts::format_part_path;
use crate::sink::stage::OutputFormat;

/// The encoded rows of one partition are appended to its file when they exceed this size.
const MAX_PARTITION_BYTES: usize = 2 << 20;
/// All partitions are written when their buffers together exceed this size.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// The rows of one batch for one partition.
pub enum PartitionRows {
    /// Encoded and compressed rows of an appendable format.
    Encoded(Vec<u8>),
    /// Records for a binary format, with their share of the batch's memory.
    Records { records: Records, byte_count: usize },
}

impl PartitionRows {
    pub fn byte_count(&self) -> usize {
        match self {
            Self::Encoded(bytes) => bytes.len(),
            Self::Records { byte_count, .. } => *byte_count,
        }
    }
}

#[derive(Default)]
struct PartitionBuffer {
    /// Encoded rows.
    chunks: Vec<Vec<u8>>,
    batches: Vec<Records>,
    byte_count: usize,
    /// The number of times that the buffer has been written.
    write_count: u64,
}

/// The destination of all partitions.
struct PartitionFiles {
    directory: StagingDirectory,
    /// The sink's `path`, for messages.
    path: PathBuf,
    file_name: String,
    fields: Fields,
    output: OutputFormat,
    /// The compressed header of an appendable format.
    header: Vec<u8>,
}

impl PartitionFiles {
    /// Empties `buffer` into the partition's file, or for a binary format into a new part.
    fn write_buffer(
        &self,
        directory: &Path,
        buffer: &mut PartitionBuffer,
    ) -> Result<(), CellError> {
        let mut path = self.directory.staging_path().join(directory);
        path.push(&self.file_name);
        let mut chunks = std::mem::take(&mut buffer.chunks);
        let batches = std::mem::take(&mut buffer.batches);
        if chunks.is_empty() && batches.is_empty() {
            return Ok(());
        }
        buffer.byte_count = 0;
        buffer.write_count += 1;
        if !batches.is_empty() {
            let rows = StoredBatch::concat(&self.fields, batches.iter())?;
            let encoded = self.output.encode_stored_batch(&rows)?;
            chunks = vec![encoded.header, encoded.body];
            path = format_part_path(&path, buffer.write_count);
        } else if buffer.write_count == 1 {
            chunks.insert(0, self.header.clone());
        }
        let target = self.path.join(directory);
        append_chunks(&path, &chunks).map_err(CellError::io("write", target.display()))
    }
}

fn append_chunks(path: &Path, chunks: &[Vec<u8>]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut writer = io::BufWriter::new(File::options().append(true).create(true).open(path)?);
    for chunk in chunks {
        writer.write_all(chunk)?;
    }
    writer.flush()?;
    start_writeback(writer.get_ref());
    Ok(())
}

pub struct PartitionWriter {
    files: PartitionFiles,
    buffers: BTreeMap<PathBuf, PartitionBuffer>,
    buffered_bytes: usize,
}

impl PartitionWriter {
    /// Starts an output that will replace the directory `path`. Its files have `fields`.
    pub fn open(
        path: &Path,
        file_name: &str,
        fields: &Fields,
        output: &OutputFormat,
    ) -> Result<Self, CellError> {
        let header = match output.create_encoder(fields)? {
            Encoder::Rows(encoder) => output.compress(encoder.encode_header())?,
            Encoder::Document(_) => Vec::new(),
        };
        let directory = StagingDirectory::create(path);
        Ok(Self {
            files: PartitionFiles {
                directory: directory.map_err(CellError::io("write", path.display()))?,
                path: path.to_owned(),
                file_name: file_name.to_owned(),
                fields: fields.clone(),
                output: output.clone(),
                header,
            },
            buffers: BTreeMap::new(),
            buffered_bytes: 0,
        })
    }

    pub fn write_rows(&mut self, directory: PathBuf, rows: PartitionRows) -> Result<(), CellError> {
        /// The memory of a buffered item apart from its rows.
        const ITEM_OVERHEAD_BYTES: usize = 256;
        let buffer = self.buffers.entry(directory.clone()).or_default();
        let byte_count = rows.byte_count() + ITEM_OVERHEAD_BYTES;
        buffer.byte_count += byte_count;
        self.buffered_bytes += byte_count;
        match rows {
            PartitionRows::Encoded(bytes) => buffer.chunks.push(bytes),
            PartitionRows::Records { records, .. } => buffer.batches.push(records),
        }
        if buffer.batches.is_empty() && buffer.byte_count > MAX_PARTITION_BYTES {
            self.buffered_bytes -= buffer.byte_count;
            self.files.write_buffer(&directory, buffer)?;
        }
        if self.buffered_bytes > MAX_BUFFERED_BYTES {
            self.write_all_buffers()?;
        }
        Ok(())
    }

    fn write_all_buffers(&mut self) -> Result<(), CellError> {
        for (directory, buffer) in &mut self.buffers {
            self.files.write_buffer(directory, buffer)?;
        }
        self.buffered_bytes = 0;
        Ok(())
    }

    /// Writes the remaining rows, and makes all files durable.
    pub fn finish(&mut self) -> Result<(), CellError> {
        self.write_all_buffers()?;
        let result = self.files.directory.sync();
        result.map_err(CellError::io("write", self.files.path.display()))
    }

    pub fn commit(self) -> Result<(), CellError> {
        let result = self.files.directory.commit();
        result.map_err(CellError::io("write", self.files.path.display()))
    }
}
