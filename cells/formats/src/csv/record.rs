//! Defines where a CSV record ends, including after a quoting error.
//!
//! A record with a quoting error consists of its first line only, and parsing resumes on the next
//! line. A stray quote therefore invalidates one row. The vectorized index in `index` gives the
//! same boundaries for well-formed records.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memrchr, memrchr2};

use crate::schema::HintStyle;

use crate::decode::MAX_RECORD_BYTES;

/// Bounds the scan of a multi-line record while the cell count of a row is unknown. It is the
/// column limit of Excel.
const ASSUMED_MAXIMUM_CELL_COUNT: usize = 16_384;

/// The parameters that determine record boundaries.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// Escapes a quote or itself inside a quoted cell.
    pub escape: Option<u8>,
    /// The cell count of a valid row, if known.
    pub cell_counts: Option<CellCountRange>,
}

/// An inclusive range.
#[derive(Clone, Copy)]
pub struct CellCountRange {
    pub min: usize,
    pub max: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuoteError {
    /// A quoted cell is open at the end of the line, and the following lines do not complete a
    /// valid record.
    #[error("a quoted cell has no closing quote")]
    Unclosed,
    #[error("text follows the closing quote of a cell")]
    TextAfterQuote,
}

impl QuoteError {
    /// Returns the rejection message for `line`.
    pub fn format_message(self, line: &[u8], escape: Option<u8>, hint_style: HintStyle) -> String {
        let hint = if escape.is_none() && memchr::memmem::find(line, b"\\\"").is_some() {
            let setting = hint_style.select_text("`escape = '\\'`", "`--escape '\\'`");
            &format!("if a backslash escapes quotes in this input, set {setting}")
        } else {
            "a quote inside a quoted cell must be doubled"
        };
        format!("{self}; {hint}")
    }
}

/// The extent of one record.
#[derive(Clone, Copy)]
pub struct RecordExtent {
    /// Its length in bytes, including one line break byte.
    pub length: usize,
    /// The number of its cells, or its quoting error.
    pub cell_count: Result<usize, QuoteError>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ScannerState {
    #[default]
    CellStart,
    Unquoted,
    Quoted,
    AfterEscape,
    /// After a quote that either closes the cell or is the first of a doubled pair.
    AfterQuote,
    /// In whitespace after a closing quote.
    AfterCell,
    Invalid,
}

/// Scans one record. It can be resumed when more text has arrived.
#[derive(Default)]
struct RecordScanner {
    offset: usize,
    state: ScannerState,
    delimiter_count: usize,
    is_multiline: bool,
}

impl RecordScanner {
    /// Scans the record at the start of `text`. Returns `None` if its extent depends on text that
    /// has not arrived.
    fn resume_scan(&mut self, text: &[u8], dialect: Dialect) -> Option<RecordExtent> {
        let window = &text[..text.len().min(MAX_RECORD_BYTES + 1)];
        // This limit keeps the scan linear when every line closes one quote and opens another.
        let delimiter_limit = 2 * dialect
            .cell_counts
            .map_or(ASSUMED_MAXIMUM_CELL_COUNT, |counts| counts.max);
        while self.state != ScannerState::Invalid && self.offset < window.len() {
            if self.state == ScannerState::Quoted {
                self.skip_quoted_text(window, dialect.escape.unwrap_or(b'"'));
                continue;
            }
            let byte = window[self.offset];
            self.offset += 1;
            self.state = match (self.state, byte) {
                (ScannerState::AfterEscape, _) => {
                    self.is_multiline |= is_line_break(byte);
                    ScannerState::Quoted
                }
                _ if byte == dialect.delimiter => {
                    self.delimiter_count += 1;
                    let is_runaway = self.is_multiline && self.delimiter_count > delimiter_limit;
                    if is_runaway {
                        ScannerState::Invalid
                    } else {
                        ScannerState::CellStart
                    }
                }
                (_, b'\r' | b'\n') if self.has_stray_quote(text, dialect) => ScannerState::Invalid,
                (_, b'\r' | b'\n') => {
                    return Some(RecordExtent {
                        length: self.offset,
                        cell_count: Ok(self.delimiter_count + 1),
                    });
                }
                (ScannerState::CellStart | ScannerState::AfterQuote, b'"') => ScannerState::Quoted,
                (ScannerState::AfterQuote | ScannerState::AfterCell, b' ' | b'\t') => {
                    ScannerState::AfterCell
                }
                (ScannerState::AfterQuote | ScannerState::AfterCell, _) => ScannerState::Invalid,
                _ => ScannerState::Unquoted,
            };
        }
        if self.state != ScannerState::Invalid && text.len() <= MAX_RECORD_BYTES {
            return None;
        }
        let error = if self.is_multiline {
            QuoteError::Unclosed
        } else {
            QuoteError::TextAfterQuote
        };
        Some(RecordExtent {
            length: memchr2(b'\r', b'\n', text)? + 1,
            cell_count: Err(error),
        })
    }

    /// Advances past the next quote or escape character.
    fn skip_quoted_text(&mut self, text: &[u8], escape: u8) {
        let rest = &text[self.offset..];
        let length = memchr2(b'"', escape, rest).map_or(rest.len(), |index| index + 1);
        self.is_multiline = self.is_multiline || memchr2(b'\r', b'\n', &rest[..length]).is_some();
        self.offset += length;
        self.state = match rest[length - 1] {
            b'"' => ScannerState::AfterQuote,
            byte if byte == escape => ScannerState::AfterEscape,
            _ => ScannerState::Quoted,
        };
    }

    /// Whether a complete multi-line record has the wrong cell count, although its first line alone
    /// has enough cells.
    fn has_stray_quote(&self, text: &[u8], dialect: Dialect) -> bool {
        let Some(CellCountRange { min, max }) = dialect.cell_counts else {
            return false;
        };
        if !self.is_multiline || (min..=max).contains(&(self.delimiter_count + 1)) {
            return false;
        }
        let first_line = &text[..memchr2(b'\r', b'\n', text).unwrap_or(0)];
        bytecount::count(first_line, dialect.delimiter) + 1 >= min
    }
}

fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// The progress of [`Dialect::scan_records`] through text that arrives in blocks.
#[derive(Default)]
pub struct ScanProgress {
    record_start: usize,
    scanner: RecordScanner,
}

impl Dialect {
    /// Scans the first record of `text`, which is not empty and is the entire remaining input.
    pub fn scan_record(self, text: &[u8]) -> RecordExtent {
        RecordScanner::default()
            .resume_scan(text, self)
            .unwrap_or_else(|| {
                let length = memchr2(b'\r', b'\n', text).map_or(text.len(), |index| index + 1);
                RecordExtent {
                    length,
                    cell_count: Err(QuoteError::Unclosed),
                }
            })
    }

    /// Iterates over the records of a complete input. Each text includes its line break byte.
    pub fn split_records(
        self,
        mut text: &[u8],
    ) -> impl Iterator<Item = (&[u8], Result<usize, QuoteError>)> {
        std::iter::from_fn(move || {
            let record = (!text.is_empty()).then(|| self.scan_record(text))?;
            Some((text.split_off(..record.length)?, record.cell_count))
        })
    }

    /// Returns the length of the complete records at the start of `text`, up to a `newline` byte.
    /// The next call with this `state` must get the remainder of `text`, followed by new input.
    pub fn scan_records(self, state: &mut ScanProgress, text: &[u8], newline: u8) -> usize {
        let mut complete_length = 0;
        loop {
            let rest = &text[state.record_start..];
            if state.scanner.offset == 0 {
                let unquoted = &rest[..memchr(b'"', rest).unwrap_or(rest.len())];
                if let Some(index) = memrchr(newline, unquoted) {
                    state.record_start += index + 1;
                    complete_length = state.record_start;
                    continue;
                }
            }
            let Some(record) = state.scanner.resume_scan(rest, self) else {
                break;
            };
            state.scanner = RecordScanner::default();
            state.record_start += record.length;
            if text[state.record_start - 1] == newline {
                complete_length = state.record_start;
            }
        }
        state.record_start -= complete_length;
        complete_length
    }

    /// Finds a record boundary near the end of `block` without scanning from its start. `pending`
    /// is the text between the previous boundary and `block`.
    ///
    /// Inside a quoted cell, the nearest preceding odd-length run of quotes is the one that opened
    /// the cell. If that run is not at the start of a cell, the position is outside quotes.
    pub fn find_boundary(self, pending: &[u8], block: &[u8], newline: u8) -> Option<usize> {
        let mut boundary = memrchr(newline, block)?;
        let mut search_end = boundary;
        while let Some(run_end) = memrchr(b'"', &block[..search_end]) {
            search_end = block[..run_end].iter().rposition(|&byte| byte != b'"')?;
            let preceding = block[search_end];
            if (run_end - search_end).is_multiple_of(2) || Some(preceding) == self.escape {
                continue;
            }
            if preceding != self.delimiter && !is_line_break(preceding) {
                return Some(boundary + 1);
            }
            boundary = memrchr(newline, &block[..=search_end])?;
            search_end = boundary;
        }
        memchr(b'"', pending).is_none().then_some(boundary + 1)
    }
}

/// Overwrites each escaped quote with the escape character, so that the index needs no support for
/// escapes.
pub fn mask_escaped_quotes(text: &[u8], escape: Option<u8>) -> Cow<'_, [u8]> {
    let mut masked = Cow::Borrowed(text);
    let Some(escape) = escape else { return masked };
    let mut offset = 0;
    while let Some(index) = text.get(offset..).and_then(|rest| memchr(escape, rest)) {
        offset += index + 2;
        if text.get(offset - 1) == Some(&b'"') {
            masked.to_mut()[offset - 1] = escape;
        }
    }
    masked
}

/// Appends the value of `cell` to `value`. Returns the text after the closing quote, or `None` if
/// that quote is missing.
pub fn unquote<'a>(cell: &'a [u8], escape: Option<u8>, value: &mut Vec<u8>) -> Option<&'a [u8]> {
    let Some(mut rest) = cell.strip_prefix(b"\"") else {
        value.extend_from_slice(cell);
        return Some(b"");
    };
    while let Some(index) = memchr2(b'"', escape.unwrap_or(b'"'), rest) {
        value.extend_from_slice(&rest[..index]);
        let (byte, length) = match rest[index..] {
            [first, second, ..] if second == b'"' || second == first => (second, 2),
            [b'"', ..] => return Some(&rest[index + 1..]),
            _ => (rest[index], 1),
        };
        value.push(byte);
        rest = &rest[index + length..];
    }
    value.extend_from_slice(rest);
    None
}

/// Returns the end of the last complete record of `text`, for a client that knows neither the
/// delimiter nor `escape`.
pub fn find_last_record_end(text: &[u8]) -> Option<usize> {
    // A carriage return at the end may be the first half of CRLF.
    let text = &text[..=memrchr2(b'\n', b'\r', text.strip_suffix(b"\r").unwrap_or(text))?];
    if memchr(b'"', text).is_none() {
        return Some(text.len());
    }
    let mut ends = list_record_ends(text);
    if let Cow::Owned(masked) = mask_escaped_quotes(text, Some(b'\\')) {
        let escaped_ends = list_record_ends(&masked);
        ends.retain(|end| escaped_ends.binary_search(end).is_ok());
    }
    ends.pop()
}

/// Lists the record boundaries of `text`, taking each of the usual delimiters as a cell separator.
fn list_record_ends(text: &[u8]) -> Vec<usize> {
    let normalize = |byte: &u8| {
        if super::DELIMITERS.contains(byte) {
            b','
        } else {
            *byte
        }
    };
    let text: Vec<u8> = text.iter().map(normalize).collect();
    let dialect = Dialect {
        delimiter: b',',
        escape: None,
        cell_counts: None,
    };
    let mut ends = Vec::new();
    let mut offset = 0;
    while let Some(record) = RecordScanner::default().resume_scan(&text[offset..], dialect) {
        offset += record.length;
        if !text[offset - 1..].starts_with(b"\r\n") {
            ends.push(offset);
        }
    }
    ends
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_client_does_not_split_a_quoted_cell() {
        assert_eq!(find_last_record_end(b"a;1\n\"b\nc"), Some(4));
        assert_eq!(find_last_record_end(b"a,1\n\"b\\\"\nc"), Some(4));
        assert_eq!(find_last_record_end(b"\"a\",1\r\n\"b\",2\r"), Some(7));
    }

    #[test]
    fn a_client_resumes_after_a_stray_quote() {
        let text = [&b"\"a,1\n"[..], &b"b,2\n".repeat(MAX_RECORD_BYTES / 4)].concat();
        assert_eq!(find_last_record_end(&text[..1005]), None);
        assert_eq!(find_last_record_end(&text), Some(text.len()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn boundaries_found_in_blocks_match_a_sequential_scan(
            text in "[a,\"\"\\\\\r\n\n ]{0,60}\n",
            block_length in 1..20_usize,
            escape in prop::option::of(Just(b'\\')),
        ) {
            let cell_counts = Some(CellCountRange { min: 2, max: 2 });
            let dialect = Dialect { delimiter: b',', escape, cell_counts };
            let text = text.as_bytes();
            let list_record_shapes = |text| -> Vec<_> {
                let records = dialect.split_records(text);
                records.map(|(record, cell_count)| (record.len(), cell_count)).collect()
            };
            let mut actual = Vec::new();
            let mut state = ScanProgress::default();
            let mut chunk_start = 0;
            for block_start in (0..text.len()).step_by(block_length) {
                let block_end = text.len().min(block_start + block_length);
                let mut chunk_end = chunk_start;
                let pending = &text[chunk_start..block_start];
                let block = &text[block_start..block_end];
                if let Some(boundary) = dialect.find_boundary(pending, block, b'\n') {
                    state = ScanProgress::default();
                    chunk_end = block_start + boundary;
                }
                chunk_end += dialect.scan_records(&mut state, &text[chunk_end..block_end], b'\n');
                actual.extend(list_record_shapes(&text[chunk_start..chunk_end]));
                chunk_start = chunk_end;
            }
            actual.extend(list_record_shapes(&text[chunk_start..]));
            prop_assert_eq!(actual, list_record_shapes(text));
        }
    }
}
