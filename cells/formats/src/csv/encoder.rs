//! Writes CSV. A null is an empty cell, and an empty string is `""`.

use weir_core::text::write_plain;
use weir_core::time::Zone;
use weir_core::{Column, Fields, Value};
use wide::u8x16;

use super::spreadsheet::{is_formula, is_total_label};
use crate::encode::{EncodeOptions, RowEncoder};

pub struct CsvEncoder {
    fields: Fields,
    delimiter: u8,
    escape_formulas: bool,
    zone: Option<Zone>,
}

impl CsvEncoder {
    pub fn new(options: &EncodeOptions<'_>) -> Self {
        Self {
            fields: options.fields.clone(),
            delimiter: options.delimiter,
            escape_formulas: options.escape_formulas,
            zone: options.zone.clone(),
        }
    }

    /// Whether `text` has a delimiter, a quote or a line break.
    #[inline(always)]
    fn has_special_byte(&self, text: &[u8]) -> bool {
        let find_special = |bytes: &[u8; 16]| {
            let compare = |byte| u8x16::from(*bytes).simd_eq(u8x16::splat(byte));
            compare(self.delimiter) | compare(b'"') | compare(b'\n') | compare(b'\r')
        };
        // Overlapping loads cover every length without a loop over single bytes.
        let mut matches;
        if let Some(last) = text.last_chunk() {
            matches = find_special(last);
            for chunk in text.as_chunks().0 {
                matches |= find_special(chunk);
            }
        } else if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
            let (first, last) = (u64::from_le_bytes(*first), u64::from_le_bytes(*last));
            matches = find_special(&(u128::from(first) | u128::from(last) << 64).to_le_bytes());
        } else {
            let is_special =
                |&byte: &u8| (byte == self.delimiter) | matches!(byte, b'"' | b'\n' | b'\r');
            return text.iter().any(is_special);
        }
        matches.to_bitmask() != 0
    }

    #[inline(always)]
    fn write_text(&self, text: &[u8], output: &mut Vec<u8>) {
        let needs_quotes = text.first().is_none_or(u8::is_ascii_whitespace)
            || self.has_special_byte(text)
            || is_total_label(text);
        if needs_quotes {
            output.push(b'"');
        }
        if self.escape_formulas && is_formula(text) {
            output.push(b'\'');
        }
        if !needs_quotes {
            output.extend_from_slice(text);
            return;
        }
        // Each quote ends one segment and also starts the next, which doubles it.
        let mut start = 0;
        for quote_index in memchr::memchr_iter(b'"', text) {
            output.extend_from_slice(&text[start..=quote_index]);
            start = quote_index;
        }
        output.extend_from_slice(&text[start..]);
        output.push(b'"');
    }
}

impl RowEncoder for CsvEncoder {
    #[inline]
    fn encode_row(&self, columns: &[Column<'_>], row: usize, output: &mut Vec<u8>) {
        // These delimiters never occur in a number, a bool or a timestamp.
        let is_safe_delimiter = matches!(self.delimiter, b',' | b';' | b'\t' | b'|');
        for column in columns {
            let start = output.len();
            match column.get(row) {
                Value::Text(text) => self.write_text(text.as_bytes(), output),
                value => {
                    write_plain(output, value, self.zone.as_ref());
                    if !is_safe_delimiter && output[start..].contains(&self.delimiter) {
                        output.insert(start, b'"');
                        output.push(b'"');
                    }
                }
            }
            output.push(self.delimiter);
        }
        output.pop();
    }

    fn encode_header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        for name in self.fields.names() {
            self.write_text(name.as_bytes(), &mut header);
            header.push(self.delimiter);
        }
        header.pop();
        header.push(b'\n');
        header
    }
}
