//! Writes Parquet with Snappy compression.

use arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use weir_core::{CellError, Fields, Records};

use crate::arrow::{build_output_schema, convert_to_batch};
use crate::encode::{DocumentEncoder, Encoder};
use crate::error::FormatError;

const MAX_ROW_GROUP_ROWS: usize = 1 << 18;

struct ParquetEncoder {
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

pub fn create_encoder(fields: &Fields) -> Result<Encoder, FormatError> {
    let schema = build_output_schema(fields);
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(MAX_ROW_GROUP_ROWS))
        .build();
    let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))
        .map_err(FormatError::malformed)?;
    let encoder = ParquetEncoder { schema, writer };
    Ok(Encoder::Document(Box::new(encoder)))
}

impl DocumentEncoder for ParquetEncoder {
    fn write_batch(&mut self, records: &Records) -> Result<Vec<u8>, CellError> {
        let batch = convert_to_batch(records, &self.schema)?;
        self.writer.write(&batch).map_err(ArrowError::from)?;
        Ok(std::mem::take(self.writer.inner_mut()))
    }

    fn finish(&mut self) -> Result<Vec<u8>, CellError> {
        self.writer.finish().map_err(ArrowError::from)?;
        Ok(std::mem::take(self.writer.inner_mut()))
    }
}
