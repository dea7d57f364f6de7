//! Writes records as JSON objects.

use weir_core::text::JsonRowWriter;
use weir_core::{Column, Records};

use crate::encode::{EncodeOptions, RowEncoder};

pub struct JsonLinesEncoder(JsonRowWriter);

impl JsonLinesEncoder {
    pub fn new(options: &EncodeOptions<'_>) -> Self {
        Self(JsonRowWriter::new(options.fields, options.zone.clone()))
    }
}

impl RowEncoder for JsonLinesEncoder {
    #[inline]
    fn encode_row(&self, columns: &[Column<'_>], row: usize, output: &mut Vec<u8>) {
        self.0.write(output, columns, row);
    }
}

/// Writes a comma before every object, so that batches can be encoded in parallel. The first comma
/// of the output is then replaced with the opening bracket.
pub struct JsonArrayEncoder(JsonLinesEncoder);

impl JsonArrayEncoder {
    pub fn new(options: &EncodeOptions<'_>) -> Self {
        Self(JsonLinesEncoder::new(options))
    }
}

impl RowEncoder for JsonArrayEncoder {
    fn encode_row(&self, columns: &[Column<'_>], row: usize, output: &mut Vec<u8>) {
        self.0.encode_row(columns, row, output);
    }

    fn encode_batch(&self, records: &Records, output: &mut Vec<u8>) {
        let columns = records.column_views();
        for row in 0..records.row_count {
            output.extend_from_slice(b",\n");
            self.0.encode_row(&columns, row, output);
        }
    }

    fn adjust_first_batch(&self, batch: &mut Vec<u8>) {
        if let Some(comma) = batch.first_mut() {
            *comma = b'[';
        }
    }

    fn encode_footer(&self, has_rows: bool) -> Vec<u8> {
        let footer = if has_rows { "\n]\n" } else { "[]\n" };
        footer.into()
    }
}
