//! Reads Parquet, with one group for each row group, or for each part of a large row group.

use std::io::{BufReader, Read};

use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::types::{Schemas, convert_batch, resolve_schemas};
use crate::batch_reader::{BATCH_ROWS, BatchGroup, BatchReader, catch_panic, create_open_error};
use crate::error::FormatError;
use crate::input::{Input, SpoolFactory};
use crate::shared_file::SharedFile;

/// Bounds memory use: the output for a group is buffered until all earlier groups are processed.
const MAX_GROUP_VALUES: u64 = 4 << 20;

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.length
    }
}

/// The library's implementation for `File` seeks, and all threads would share that offset.
impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        let mut file = self.clone();
        file.offset = offset;
        Ok(BufReader::with_capacity(1024, file))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        if offset.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page ends after the file".into()));
        }
        let mut bytes = vec![0; length];
        self.get_read(offset)?.into_inner().read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

struct ParquetReader {
    file: SharedFile,
    metadata: ArrowReaderMetadata,
    /// See [`Schemas::logical`].
    schema: SchemaRef,
    row_group_index: usize,
    /// The number of rows before the row group at `row_group_index`.
    row_group_start: u64,
}

pub fn open_reader(
    input: Input,
    create_spool: SpoolFactory,
) -> Result<Box<dyn BatchReader>, FormatError> {
    // The metadata is at the end, so the input must be seekable.
    let file = input.into_file(create_spool).and_then(SharedFile::new);
    let file = file.map_err(|cause| create_open_error("Parquet", cause))?;
    match catch_panic(|| ParquetReader::open(file)) {
        Ok(reader) => Ok(Box::new(reader)),
        Err(cause) => Err(create_open_error("Parquet", cause)),
    }
}

impl ParquetReader {
    fn open(file: SharedFile) -> Result<Self, ParquetError> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let stored = ArrowReaderMetadata::load(&file, options)?;
        let Schemas { decoded, logical } = resolve_schemas(&stored);
        let options = ArrowReaderOptions::new().with_schema(decoded);
        Ok(Self {
            file,
            metadata: ArrowReaderMetadata::try_new(stored.metadata().clone(), options)?,
            schema: logical,
            row_group_index: 0,
            row_group_start: 0,
        })
    }

    /// Advances to the row group that contains `row`, and returns its row count.
    fn seek_row_group(&mut self, row: u64) -> Result<Option<u64>, FormatError> {
        let row_groups = self.metadata.metadata().row_groups();
        while let Some(row_group) = row_groups.get(self.row_group_index) {
            let row_count = u64::try_from(row_group.num_rows())
                .map_err(|_| FormatError::malformed("a row group has a negative row count"))?;
            if self.row_group_start + row_count > row {
                return Ok(Some(row_count));
            }
            self.row_group_index += 1;
            self.row_group_start += row_count;
        }
        Ok(None)
    }
}

impl BatchReader for ParquetReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next_group(
        &mut self,
        first_row: u64,
        projection: &[usize],
    ) -> Result<Option<BatchGroup>, FormatError> {
        let Some(row_group_rows) = self.seek_row_group(first_row)? else {
            return Ok(None);
        };
        // The rest of the row group is divided into equal parts within the limit.
        let skipped_rows = first_row - self.row_group_start;
        let remaining_rows = row_group_rows - skipped_rows;
        let max_rows = MAX_GROUP_VALUES / projection.len().clamp(4, 256) as u64;
        let row_count = remaining_rows.div_ceil(remaining_rows.div_ceil(max_rows));

        let metadata = self.metadata.clone();
        let mask = ProjectionMask::roots(metadata.parquet_schema(), projection.iter().copied());
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), metadata)
                .with_projection(mask)
                .with_row_groups(vec![self.row_group_index])
                .with_batch_size(BATCH_ROWS);
        if row_count < row_group_rows {
            builder = builder
                .with_offset(skipped_rows as usize)
                .with_limit(row_count as usize);
        }
        let batches = builder.build().map_err(FormatError::malformed)?;
        let schema = SchemaRef::new(self.schema.project(projection)?);
        Ok(Some(BatchGroup {
            row_count,
            batches: Box::new(batches.map(move |batch| Ok(convert_batch(batch?, &schema)?))),
        }))
    }

    fn fraction_read(&self) -> f64 {
        let total_rows = self.metadata.metadata().file_metadata().num_rows();
        self.row_group_start as f64 / total_rows.max(1) as f64
    }
}
