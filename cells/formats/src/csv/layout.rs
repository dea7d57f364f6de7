//! The layout of one CSV input. Trailing delimiters, and the layout of input without a header, are
//! determined from a sample of rows.

use super::record::{CellCountRange, Dialect};
use super::{CsvOptions, DELIMITERS, MAX_HEADER_ROWS};
use crate::input::Availability;
use crate::schema::SourceField;

/// How the rows of one input are written.
#[derive(Clone)]
pub struct CsvLayout {
    pub delimiter: u8,
    pub escape: Option<u8>,
    pub newline: u8,
    pub column_count: usize,
    pub trailing_delimiter: TrailingDelimiter,
    /// The number of rows from which `trailing_delimiter` was determined.
    pub sampled_row_count: usize,
    /// The column index of each declared field that has a column.
    pub field_columns: Vec<Option<usize>>,
    /// Whether a space follows each delimiter of the header. Cells are then trimmed.
    pub is_padded: bool,
    /// Whether every cell of the header is quoted.
    pub is_all_quoted: bool,
    /// The text of the header, if a repetition of it would be a valid record.
    pub header_line: Option<Vec<u8>>,
    /// The offset of the first row after the header.
    pub data_start: usize,
}

/// Which lines have a delimiter after their last cell, if the header and the rows differ in that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrailingDelimiter {
    Neither,
    Header,
    Rows,
}

struct RowShape {
    cell_count: usize,
    ends_in_delimiter: bool,
}

/// Returns the shapes of the first rows of `text` that are complete, well-formed and not blank.
fn sample_rows(text: &[u8], delimiter: u8, escape: Option<u8>) -> Vec<RowShape> {
    let dialect = Dialect {
        delimiter,
        escape,
        cell_counts: None,
    };
    let is_blank = |byte: &u8| *byte == delimiter || byte.is_ascii_whitespace();
    // Malformed rows count towards the limit, since each may be scanned far beyond its own line.
    let rows = dialect
        .split_records(text)
        .filter(|(row, _)| !row.iter().all(is_blank))
        .take(MAX_HEADER_ROWS);
    let mut shapes = Vec::new();
    for (row, cell_count) in rows {
        let Ok(cell_count) = cell_count else { continue };
        let last_byte = row
            .iter()
            .rfind(|&&byte| byte == delimiter || !byte.is_ascii_whitespace());
        shapes.push(RowShape {
            cell_count,
            ends_in_delimiter: last_byte == Some(&delimiter),
        });
    }
    shapes
}

fn count_rows_with_cells(rows: &[RowShape], cell_count: usize) -> usize {
    rows.iter()
        .filter(|row| row.cell_count == cell_count)
        .count()
}

/// Parses `column1`, `column2` and so on into a zero-based index.
fn parse_column_name(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix("column")?.parse::<u16>().ok()?).checked_sub(1)
}

impl CsvLayout {
    /// Returns the layout in which the cells are in the order of `fields`.
    pub fn positional(fields: &[SourceField], delimiter: u8, escape: Option<u8>) -> Self {
        let mut field_columns = Vec::new();
        let mut column_count = 0;
        for field in fields {
            let has_column = field.from.is_named();
            field_columns.push(has_column.then_some(column_count));
            column_count += usize::from(has_column);
        }
        Self {
            delimiter,
            escape,
            newline: b'\n',
            column_count: column_count.max(1),
            trailing_delimiter: TrailingDelimiter::Neither,
            sampled_row_count: 0,
            field_columns,
            is_padded: false,
            is_all_quoted: false,
            header_line: None,
            data_start: 0,
        }
    }

    /// Determines the layout of `head[start..]`, which has no header row. Returns `None` if it has
    /// no complete row.
    pub fn infer_positional(
        head: &[u8],
        start: usize,
        options: CsvOptions,
        fields: &[SourceField],
    ) -> Option<Self> {
        let text = &head[start..];
        memchr::memchr2(b'\r', b'\n', text.trim_ascii_start())?;
        // Returns the layout for `delimiter`, and the number of sampled rows that it splits
        // validly.
        let try_delimiter = |delimiter| {
            let rows = sample_rows(text, delimiter, options.escape);
            let mut layout = Self::positional(fields, delimiter, options.escape);
            if !layout.select_numbered_columns(fields, &rows) {
                layout.fit_rows(&rows, false);
            }
            layout.sampled_row_count = rows.len();
            let valid_rows = rows.iter().filter(|row| {
                row.cell_count > 1 && layout.accepts_row(row.cell_count, row.ends_in_delimiter)
            });
            let valid_count = valid_rows.count();
            (layout, valid_count)
        };
        let (mut layout, mut best_count) = try_delimiter(options.delimiter.unwrap_or(b','));
        if options.delimiter.is_none() {
            for &delimiter in &DELIMITERS[1..] {
                let (candidate, valid_count) = try_delimiter(delimiter);
                // If a comma and another delimiter both fit, the commas are inside the cells.
                let wins_tie = valid_count > 0 && layout.delimiter == b',';
                if valid_count > best_count || (valid_count == best_count && wins_tie) {
                    best_count = valid_count;
                    layout = candidate;
                }
            }
        }
        let first_length = layout.to_dialect().scan_record(text).length;
        if text[first_length - 1] == b'\r' && text.get(first_length) != Some(&b'\n') {
            layout.newline = b'\r';
        }
        layout.data_start = start;
        Some(layout)
    }

    /// If every field is named like `column2`, maps the fields by number, takes the column count
    /// from `rows` and returns true.
    fn select_numbered_columns(&mut self, fields: &[SourceField], rows: &[RowShape]) -> bool {
        let mut field_columns = Vec::new();
        let mut min_column_count = 0;
        for field in fields {
            let column = match field.from.as_name().map(parse_column_name) {
                Some(None) => return false,
                parsed => parsed.flatten(),
            };
            if let Some(index) = column
                && !field.is_optional
            {
                min_column_count = min_column_count.max(index + 1);
            }
            field_columns.push(column);
        }
        // The reversal makes the earliest of equally common cell counts win.
        let cell_counts = rows.iter().rev().map(|row| row.cell_count);
        let common_count = cell_counts.max_by_key(|&count| count_rows_with_cells(rows, count));
        self.column_count = common_count.unwrap_or(1).max(min_column_count);
        for column in &mut field_columns {
            column.take_if(|index| *index >= self.column_count);
        }
        self.field_columns = field_columns;
        true
    }

    /// Sets `trailing_delimiter` from the rows that follow the header in `head`.
    pub fn detect_trailing_delimiter(&mut self, head: &[u8], header_ends_in_delimiter: bool) {
        let rows = sample_rows(&head[self.data_start..], self.delimiter, self.escape);
        self.sampled_row_count = rows.len();
        self.fit_rows(&rows, header_ends_in_delimiter);
    }

    /// The majority of `rows` decides. A single row with an additional empty cell is more likely to
    /// have an unquoted delimiter.
    fn fit_rows(&mut self, rows: &[RowShape], header_ends_in_delimiter: bool) {
        let exact_count = count_rows_with_cells(rows, self.column_count);
        let shorter_count = count_rows_with_cells(rows, self.column_count - 1);
        let longer_count = rows
            .iter()
            .filter(|row| row.cell_count == self.column_count + 1 && row.ends_in_delimiter)
            .count();
        if header_ends_in_delimiter && shorter_count > exact_count {
            self.column_count -= 1;
            self.trailing_delimiter = TrailingDelimiter::Header;
        } else if longer_count > exact_count {
            self.trailing_delimiter = TrailingDelimiter::Rows;
        }
    }

    /// Whether a row with `cell_count` cells, including an empty last one, has exactly one cell for
    /// each column.
    pub fn accepts_row(&self, cell_count: usize, ends_in_delimiter: bool) -> bool {
        let has_extra_empty_cell = ends_in_delimiter && cell_count == self.column_count + 1;
        match self.trailing_delimiter {
            TrailingDelimiter::Rows if ends_in_delimiter => has_extra_empty_cell,
            TrailingDelimiter::Header if has_extra_empty_cell => true,
            _ => cell_count == self.column_count,
        }
    }

    /// Returns the cell count of a regular row, including the empty cell after a trailing
    /// delimiter.
    #[inline]
    pub fn regular_cell_count(&self) -> usize {
        self.column_count + usize::from(self.trailing_delimiter == TrailingDelimiter::Rows)
    }

    pub fn to_dialect(&self) -> Dialect {
        let may_have_extra_cell = self.trailing_delimiter != TrailingDelimiter::Neither;
        Dialect {
            delimiter: self.delimiter,
            escape: self.escape,
            cell_counts: Some(CellCountRange {
                min: self.column_count,
                max: self.column_count + usize::from(may_have_extra_cell),
            }),
        }
    }

    /// Whether the layout should be determined again from more than `head_length` bytes.
    pub fn needs_more_rows(&self, head_length: usize, availability: Availability) -> bool {
        const MAX_SAMPLE_BYTES: usize = 1 << 20;
        let min_row_count = match availability {
            Availability::Live => 1,
            Availability::Complete => 10,
        };
        head_length < MAX_SAMPLE_BYTES && self.sampled_row_count < min_row_count
    }
}
