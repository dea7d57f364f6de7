//! Converts records to portable Arrow types, and writes Arrow IPC.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use weir_core::{CellError, Fields, Records, Type};

use crate::encode::{DocumentEncoder, EncodeOptions};

/// Returns the schema in which records with these `fields` are written.
///
/// Strings are `Utf8`, not views. Older readers lack views, and a view would retain the entire
/// buffer that it points into.
pub fn build_output_schema(fields: &Fields) -> SchemaRef {
    let mut columns = Vec::new();
    for field in fields.iter() {
        let data_type = match field.ty {
            Type::String | Type::Json => DataType::Utf8,
            Type::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            ty => ty.to_arrow(),
        };
        let mut column = Field::new(field.name.as_str(), data_type, true);
        if field.ty == Type::Json {
            column = column.with_metadata([
                ("ARROW:extension:name", "arrow.json"),
                ("ARROW:extension:metadata", ""),
            ]);
        }
        columns.push(column);
    }
    Arc::new(Schema::new(columns))
}

/// Converts `records` to `schema`, which is from [`build_output_schema`].
pub fn convert_to_batch(records: &Records, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for (array, column) in records.columns.iter().zip(schema.fields()) {
        arrays.push(match column.data_type() {
            DataType::Utf8 => Arc::new(array.as_string_view().iter().collect::<StringArray>()),
            data_type @ DataType::Decimal128(..) => {
                let decimals = array.as_primitive::<Decimal128Type>().clone();
                Arc::new(decimals.with_data_type(data_type.clone()))
            }
            _ => array.clone(),
        });
    }
    RecordBatch::try_new(schema.clone(), arrays)
}

enum IpcWriter {
    File(FileWriter<Vec<u8>>),
    Stream(StreamWriter<Vec<u8>>),
}

pub struct IpcEncoder {
    schema: SchemaRef,
    writer: IpcWriter,
}

impl IpcEncoder {
    pub fn new(options: &EncodeOptions<'_>) -> Result<Self, ArrowError> {
        let schema = build_output_schema(options.fields);
        let writer = if options.is_stream {
            IpcWriter::Stream(StreamWriter::try_new(Vec::new(), &schema)?)
        } else {
            IpcWriter::File(FileWriter::try_new(Vec::new(), &schema)?)
        };
        Ok(Self { schema, writer })
    }

    fn take_bytes(&mut self) -> Vec<u8> {
        match &mut self.writer {
            IpcWriter::File(writer) => std::mem::take(writer.get_mut()),
            IpcWriter::Stream(writer) => std::mem::take(writer.get_mut()),
        }
    }
}

impl DocumentEncoder for IpcEncoder {
    fn write_batch(&mut self, records: &Records) -> Result<Vec<u8>, CellError> {
        let batch = convert_to_batch(records, &self.schema)?;
        match &mut self.writer {
            IpcWriter::File(writer) => writer.write(&batch)?,
            IpcWriter::Stream(writer) => writer.write(&batch)?,
        }
        Ok(self.take_bytes())
    }

    fn finish(&mut self) -> Result<Vec<u8>, CellError> {
        match &mut self.writer {
            IpcWriter::File(writer) => writer.finish()?,
            IpcWriter::Stream(writer) => writer.finish()?,
        }
        Ok(self.take_bytes())
    }
}
