//! The `table` format: aligned columns for people to read. It is output only.

use comfy_table::{CellAlignment, Table, presets};
use weir_core::text::{escape_control_characters, write_plain};
use weir_core::time::Zone;
use weir_core::{CellError, Fields, Records};

use crate::encode::{DocumentEncoder, EncodeOptions, Encoder};
use crate::error::FormatError;
use crate::format::{Format, FormatDescriptor, OutputKind};

/// A longer output is split into several tables, to bound memory use.
const ROWS_PER_PAGE: usize = 1000;

pub struct TableFormat;

impl Format for TableFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &const {
            FormatDescriptor {
                output: Some(OutputKind::Appendable),
                ..FormatDescriptor::new("table")
            }
        }
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        Ok(Encoder::Document(Box::new(TableEncoder::new(options))))
    }
}

pub struct TableEncoder {
    fields: Fields,
    zone: Option<Zone>,
    buffered_rows: Vec<Vec<String>>,
    has_rendered_page: bool,
}

impl TableEncoder {
    pub fn new(options: &EncodeOptions<'_>) -> Self {
        Self {
            fields: options.fields.clone(),
            zone: options.zone.clone(),
            buffered_rows: Vec::new(),
            has_rendered_page: false,
        }
    }

    /// Buffers `records`, and returns the pages that they complete.
    pub fn add_records(&mut self, records: &Records) -> Vec<u8> {
        let columns = records.column_views();
        let mut pages = Vec::new();
        for row in 0..records.row_count {
            let cells = columns.iter().map(|column| {
                let mut text = Vec::new();
                write_plain(&mut text, column.get(row), self.zone.as_ref());
                escape_control_characters(&String::from_utf8_lossy(&text))
            });
            self.buffered_rows.push(cells.collect());
            if self.buffered_rows.len() == ROWS_PER_PAGE {
                pages.append(&mut self.render_page());
            }
        }
        pages
    }

    /// Renders the buffered rows. An output without any rows still shows its header.
    pub fn render_last_page(&mut self) -> Vec<u8> {
        if self.buffered_rows.is_empty() && self.has_rendered_page {
            return Vec::new();
        }
        self.render_page()
    }

    fn render_page(&mut self) -> Vec<u8> {
        let mut table = Table::new();
        table
            .load_style(presets::UTF8_FULL_CONDENSED)
            .set_header(self.fields.names().map(escape_control_characters))
            .add_rows(self.buffered_rows.drain(..));
        for (column, field) in table.column_iter_mut().zip(self.fields.iter()) {
            if field.ty.is_number() {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self.has_rendered_page = true;
        format!("{table}\n").into_bytes()
    }
}

impl DocumentEncoder for TableEncoder {
    fn write_batch(&mut self, records: &Records) -> Result<Vec<u8>, CellError> {
        Ok(self.add_records(records))
    }

    fn flush(&mut self) -> Vec<u8> {
        if self.buffered_rows.is_empty() {
            return Vec::new();
        }
        self.render_page()
    }

    fn finish(&mut self) -> Result<Vec<u8>, CellError> {
        Ok(self.render_last_page())
    }
}
