//! Encodes the rows of HTTP responses and webhook requests, one page at a time.

use weir_core::state::StoredBatch;

use crate::csv::CsvEncoder;
use crate::encode::{EncodeOptions, RowEncoder};
use crate::json::JsonLinesEncoder;
use crate::table::TableEncoder;

/// A format whose pages the caller concatenates, and may embed in a larger document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextFormat {
    /// A header, then one row for each record.
    Csv,
    /// One JSON object on each line.
    Jsonl,
    /// The elements of a JSON array, without its brackets.
    Json,
    /// A table for people to read.
    Table,
}

/// The settings for one page of rows.
#[derive(Clone, Copy)]
pub struct PageOptions {
    /// Whether this page starts the output. It then has the CSV header, and no leading JSON comma.
    pub is_first: bool,
    /// Whether CSV text that a spreadsheet would run as a formula gets a leading apostrophe.
    pub escape_formulas: bool,
}

impl PageOptions {
    /// The first page, with formula escaping.
    pub const FIRST: Self = Self {
        is_first: true,
        escape_formulas: true,
    };
    /// A later page, with formula escaping.
    pub const CONTINUATION: Self = Self {
        is_first: false,
        escape_formulas: true,
    };
}

impl TextFormat {
    /// Encodes `rows`, with timestamps in UTC.
    pub fn encode_page(self, rows: &StoredBatch, page: PageOptions) -> Vec<u8> {
        let records = rows.to_records(&rows.fields, &"".into(), 1);
        let options = EncodeOptions {
            escape_formulas: page.escape_formulas,
            ..EncodeOptions::new(&rows.fields)
        };
        let mut output = Vec::new();
        match self {
            Self::Csv => {
                let encoder = CsvEncoder::new(&options);
                if page.is_first {
                    output = encoder.encode_header();
                }
                encoder.encode_batch(&records, &mut output);
            }
            Self::Jsonl => JsonLinesEncoder::new(&options).encode_batch(&records, &mut output),
            Self::Json => {
                let encoder = JsonLinesEncoder::new(&options);
                let columns = records.column_views();
                for row in 0..records.row_count {
                    if row > 0 || !page.is_first {
                        output.push(b',');
                    }
                    encoder.encode_row(&columns, row, &mut output);
                }
            }
            Self::Table => {
                let mut encoder = TableEncoder::new(&options);
                output = encoder.add_records(&records);
                output.append(&mut encoder.render_last_page());
            }
        }
        output
    }
}
