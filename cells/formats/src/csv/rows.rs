//! Selects the indexed lines that are rows. The other lines are blank, totals or malformed.

use super::index::CellIndex;
use super::layout::{CsvLayout, TrailingDelimiter};
use super::split::iter_cells;
use super::spreadsheet::{TOTAL_LABELS, is_total_label, may_be_total_label};
use crate::decode::{MalformedRecord, RecordsBuilder, Span};
use crate::schema::{HintStyle, TotalRows};

const REPEATED_HEADER_MESSAGE: &str =
    "the row repeats the header, as in concatenated files; read them with a glob";

/// In its methods, `starts` has the offset of each cell of one line, and then that of the next
/// line.
pub struct RowFilter<'a> {
    pub layout: &'a CsvLayout,
    pub total_rows: TotalRows,
    pub hint_style: HintStyle,
}

#[inline(always)]
fn get_line_span(starts: &[u32]) -> Span {
    Span {
        start: starts[0],
        end: starts[starts.len() - 1] - 1,
    }
}

impl RowFilter<'_> {
    /// Adds the span of each row in `index` to `builder`, and replaces `first_cells` with the index
    /// of each row's first cell.
    #[inline(never)]
    pub fn find_rows(
        &self,
        index: &CellIndex,
        builder: &mut RecordsBuilder<'_>,
        first_cells: &mut Vec<u32>,
    ) {
        let starts = index.cell_starts();
        let bytes = builder.chunk.padded;
        let cell_count = self.layout.regular_cell_count();
        let lines = index.lines();
        let previous_row_count = builder.row_spans.len();
        first_cells.resize(lines.len(), 0);
        builder
            .row_spans
            .resize(previous_row_count + lines.len(), Span::ABSENT);
        let span_slots = &mut builder.row_spans[previous_row_count..][..lines.len()];
        let cell_slots = &mut first_cells[..lines.len()];
        let needs_check = self.build_first_byte_table();
        let mut row_count = 0;
        for cells in lines {
            let span = Span {
                start: starts[cells.start],
                end: starts[cells.end] - 1,
            };
            let is_regular = cells.end - cells.start == cell_count
                && !needs_check[usize::from(bytes[span.start as usize])];
            if is_regular
                || (span.start < span.end
                    && self.check_line(
                        &starts[cells.start..=cells.end],
                        bytes,
                        &mut builder.malformed_records,
                    ))
            {
                cell_slots[row_count] = cells.start as u32;
                span_slots[row_count] = span;
                row_count += 1;
            }
        }
        first_cells.truncate(row_count);
        builder.row_spans.truncate(previous_row_count + row_count);
    }

    /// Returns, for each byte, whether a line that starts with it needs [`Self::check_line`]. Any
    /// other line has a value, and is neither the header nor a total.
    #[inline(always)]
    fn build_first_byte_table(&self) -> [bool; 256] {
        let layout = self.layout;
        let mut needs_check = [layout.trailing_delimiter == TrailingDelimiter::Rows; 256];
        for byte in [b' ', b'\r', b'\n', b'"', layout.delimiter] {
            needs_check[usize::from(byte)] = true;
        }
        if let Some([byte, ..]) = layout.header_line.as_deref() {
            needs_check[usize::from(*byte)] = true;
        }
        for label in TOTAL_LABELS {
            needs_check[usize::from(label[0])] = true;
        }
        needs_check
    }

    /// Returns whether a non-empty line is a row. A line to be rejected is added to `malformed`.
    #[inline(always)]
    fn check_line(
        &self,
        starts: &[u32],
        bytes: &[u8],
        malformed: &mut Vec<MalformedRecord>,
    ) -> bool {
        let layout = self.layout;
        let span = get_line_span(starts);
        let line = &bytes[span.to_range()];
        let may_be_total = match line {
            [b'"', rest @ ..] => {
                layout.is_all_quoted && (may_be_total_label(rest) || rest.starts_with(b"\""))
            }
            _ => may_be_total_label(line) || line[0] == layout.delimiter,
        };
        if may_be_total && self.total_rows != TotalRows::Keep && self.has_total_label(starts, bytes)
        {
            if self.total_rows == TotalRows::Reject {
                let message = format!(
                    "the row looks like the totals of others; set {} to \"skip\", or to \"keep\" \
                     if it is data",
                    self.hint_style.format_key("total_rows")
                );
                malformed.push(MalformedRecord { span, message });
            }
            return false;
        }
        if layout.header_line.as_deref() == Some(line) {
            let message = REPEATED_HEADER_MESSAGE.to_owned();
            malformed.push(MalformedRecord { span, message });
            return false;
        }
        let starts_with_value = match line {
            [b'"', b'"', ..] | [b' ' | b'\r' | b'\n', ..] => false,
            _ => line.first() != Some(&layout.delimiter),
        };
        let has_expected_end = layout.trailing_delimiter != TrailingDelimiter::Rows
            || starts[starts.len() - 2] == span.end;
        (starts_with_value && starts.len() - 1 == layout.regular_cell_count() && has_expected_end)
            || self.check_cells(starts, bytes, malformed)
    }

    /// Whether the first non-empty cell is a total label. The last cell is ignored, since no totals
    /// can follow it.
    fn has_total_label(&self, starts: &[u32], bytes: &[u8]) -> bool {
        for cell in iter_cells(bytes, &starts[..starts.len() - 1]) {
            // Quotes mark a label as data, unless every cell has them.
            let value = match cell {
                [b'"', value @ .., b'"'] if self.layout.is_all_quoted => value,
                _ => cell,
            };
            if !value.is_empty() {
                return is_total_label(value);
            }
        }
        false
    }

    /// The slow path of [`Self::check_line`], which examines each cell.
    #[inline(never)]
    fn check_cells(
        &self,
        starts: &[u32],
        bytes: &[u8],
        malformed: &mut Vec<MalformedRecord>,
    ) -> bool {
        let expected_count = self.layout.column_count;
        // With a single column, `""` is a row that holds an empty string.
        let is_blank =
            |cell: &[u8]| cell.trim_ascii().is_empty() || (cell == b"\"\"" && expected_count > 1);
        if iter_cells(bytes, starts).all(is_blank) {
            return false;
        }
        let mut cell_count = starts.len() - 1;
        let last_cell = iter_cells(bytes, starts).next_back().unwrap_or_default();
        let ends_in_delimiter = cell_count > 1 && last_cell.trim_ascii().is_empty();
        if self.layout.accepts_row(cell_count, ends_in_delimiter) {
            return true;
        }
        if ends_in_delimiter && self.layout.trailing_delimiter == TrailingDelimiter::Rows {
            cell_count -= 1;
        }
        let plural = if cell_count == 1 { "" } else { "s" };
        let mut message =
            format!("the row has {cell_count} cell{plural}, but must have {expected_count}");
        if cell_count > expected_count {
            message += "; a cell that holds the delimiter needs quotes";
        }
        let span = get_line_span(starts);
        malformed.push(MalformedRecord { span, message });
        false
    }
}
