//! `file_sink` with `partition_by`. A run replaces the whole directory, and a daemon delivers each
//! partition of a batch as it does an unpartitioned file.

mod directory;
mod partitioner;
mod writer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::{self, StoredBatch};
use weir_core::{
    BuildContext, BuiltCell, CellError, Delivery, Fields, Output, Port, PositionedSink, Prepared,
    Records, Sink, Stage,
};
use weir_formats::{Compression, Encoder, RowEncoder};

use self::directory::FILE_STEM;
use self::partitioner::{Partition, PartitionedBatch, Partitioner};
use self::writer::{PartitionRows, PartitionWriter};
use super::destination::create_durable_directory;
use super::stage::{BatchEncoder, OutputFormat};

/// Builds a sink that writes to the directory `path`. `extension` is that of `path`, if it has one.
pub fn build_partitioned_sink(
    path: PathBuf,
    extension: &str,
    partition_by: &[String],
    output: OutputFormat,
    context: &BuildContext<'_>,
) -> Result<BuiltCell, weir_formats::FormatError> {
    let partitioner = Partitioner::new(&context.input, partition_by, output.zone.clone());
    let row_encoder: Option<Arc<dyn RowEncoder>> =
        match output.create_encoder(&partitioner.file_fields)? {
            Encoder::Rows(encoder) if output.is_appendable() => Some(encoder),
            _ => None,
        };
    let sink = PartitionedSink {
        path,
        file_name: format_file_name(extension, &output),
        partition_by: partition_by.to_vec(),
        file_fields: partitioner.file_fields.clone(),
        output: output.clone(),
        writer: None,
        is_serving: context.is_serving,
    };
    let stage = PartitionStage {
        partitioner,
        encoder: row_encoder.map(BatchEncoder::new),
        output,
    };
    Ok(BuiltCell::staged_sink(sink, Arc::new(stage)))
}

/// Returns the name of the file in each partition, with `extension` if the format has that one.
fn format_file_name(extension: &str, output: &OutputFormat) -> String {
    let descriptor = output.format.descriptor();
    let extension = match descriptor.extensions {
        extensions if extensions.contains(&extension) => extension,
        [first, ..] => first,
        [] => descriptor.name,
    };
    let suffix = match output.compression {
        None => "",
        Some(Compression::Gzip) => ".gz",
        Some(Compression::Zstd) => ".zst",
    };
    format!("{FILE_STEM}.{extension}{suffix}")
}

/// Splits and encodes the batches of a run, on any worker.
struct PartitionStage {
    partitioner: Partitioner,
    /// `None` for a binary format.
    encoder: Option<BatchEncoder>,
    output: OutputFormat,
}

struct StagedPartition {
    directory: PathBuf,
    rows: PartitionRows,
}

impl Stage for PartitionStage {
    type Output = Vec<StagedPartition>;

    fn prepare(
        &self,
        _port: Port,
        batch: Records,
        _output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let split = self.partitioner.split_records(&batch)?;
        if let Some(row) = split.refused_rows.first() {
            let message = format!("{}: {}", batch.describe_location(row.index), row.cause);
            let hint = "shorten the value in a `map`, as in `left(name, 20)`";
            return Err(CellError::Data(message).with_hint(hint));
        }
        let row_bytes = batch.memory_size() / batch.row_count.max(1);
        let mut staged = Vec::with_capacity(split.partitions.len());
        for Partition { directory, records } in split.partitions {
            let rows = match &self.encoder {
                Some(encoder) => {
                    PartitionRows::Encoded(self.output.compress(encoder.encode_batch(&records))?)
                }
                None => PartitionRows::Records {
                    byte_count: row_bytes * records.row_count,
                    records,
                },
            };
            staged.push(StagedPartition { directory, rows });
        }
        let byte_count = staged.iter().map(|item| item.rows.byte_count()).sum();
        Ok(Some(Prepared::new(staged, byte_count)))
    }
}

/// The position of a daemon's sink. It is part of the store format.
#[derive(Default, Serialize, Deserialize)]
struct PartitionedPosition {
    /// The position in each partition of the current or the previous batch. A partition is written
    /// only after its position has been stored, so a repeated delivery finds its own rows there.
    file_positions: BTreeMap<PathBuf, Vec<u8>>,
    refused_row_count: u64,
}

/// Starts each encoded position, to distinguish it from that of an unpartitioned sink.
const POSITION_PREFIX: &[u8] = b"partitions";

impl PartitionedPosition {
    fn decode(bytes: &[u8]) -> Result<Self, CellError> {
        let bytes = bytes.strip_prefix(POSITION_PREFIX);
        bytes.map_or_else(|| Ok(Self::default()), state::decode)
    }

    fn encode(&self) -> Result<Vec<u8>, CellError> {
        Ok([POSITION_PREFIX, &state::encode(self)?].concat())
    }
}

struct PartitionedSink {
    path: PathBuf,
    file_name: String,
    partition_by: Vec<String>,
    file_fields: Fields,
    output: OutputFormat,
    /// In a run, present from `open` to `commit`.
    writer: Option<PartitionWriter>,
    is_serving: bool,
}

impl Sink for PartitionedSink {
    type Batch = Vec<StagedPartition>;

    fn open(&mut self) -> Result<(), CellError> {
        let path = &self.path;
        if self.is_serving {
            return create_durable_directory(path).map_err(CellError::io("write", path.display()));
        }
        let writer = PartitionWriter::open(path, &self.file_name, &self.file_fields, &self.output);
        self.writer = Some(writer?);
        Ok(())
    }

    fn write(&mut self, batch: Self::Batch) -> Result<(), CellError> {
        let Some(writer) = &mut self.writer else {
            return Err(CellError::Internal("the `file_sink` is not open".into()));
        };
        for StagedPartition { directory, rows } in batch {
            writer.write_rows(directory, rows)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), CellError> {
        self.writer.as_mut().map_or(Ok(()), PartitionWriter::finish)
    }

    fn commit(&mut self) -> Result<(), CellError> {
        self.writer.take().map_or(Ok(()), PartitionWriter::commit)
    }

    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        Some(self)
    }
}

impl PositionedSink for PartitionedSink {
    fn deliver(&mut self, batch: &StoredBatch, position: &[u8]) -> Result<Delivery, CellError> {
        // The batch may be from before a reload, so its fields may differ from the sink's.
        let zone = self.output.zone.clone();
        let partitioner = Partitioner::new(&batch.fields, &self.partition_by, zone);
        let PartitionedBatch {
            partitions,
            refused_rows,
        } = partitioner.split_records(&batch.to_records(&batch.fields, &"".into(), 1))?;
        let mut position = PartitionedPosition::decode(position)?;
        let mut end_positions = BTreeMap::new();
        let mut is_complete = true;
        for Partition { directory, records } in partitions {
            let rows = StoredBatch::from_records(&partitioner.file_fields, &records);
            let encoded = self.output.encode_stored_batch(&rows)?;
            let path = self.path.join(&directory).join(&self.file_name);
            let file_position = position.file_positions.entry(directory.clone());
            let file_position = file_position.or_default();
            let delivery = self.output.deliver_to_file(&path, file_position, encoded);
            match delivery.map_err(CellError::io("write", path.display()))? {
                Delivery::Done(end_position) => _ = end_positions.insert(directory, end_position),
                Delivery::Moved(moved)
                | Delivery::Refused {
                    position: moved, ..
                } => {
                    *file_position = moved;
                    is_complete = false;
                }
            }
        }
        if !is_complete {
            return Ok(Delivery::Moved(position.encode()?));
        }
        position.file_positions = end_positions;
        position.refused_row_count += refused_rows.len() as u64;
        if refused_rows.is_empty() {
            return Ok(Delivery::Done(position.encode()?));
        }
        Ok(Delivery::Refused {
            position: position.encode()?,
            is_done: true,
            rows: refused_rows,
        })
    }

    fn count_refused_rows(&self, position: &[u8]) -> u64 {
        PartitionedPosition::decode(position).map_or(0, |position| position.refused_row_count)
    }
}
