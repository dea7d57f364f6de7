//! Converts a JSON array, or a sequence of objects, to JSON Lines as it is read.

use std::io::{self, BufRead, Read};

/// A reader that puts each record on one line, so that line `n` is record `n`. It does not validate
/// the records; the JSON Lines decoder does.
pub struct JsonLinesConverter<R> {
    input: R,
    converted: io::Cursor<Vec<u8>>,
    state: LexerState,
}

#[derive(Default)]
struct LexerState {
    /// Whether a top-level array is open.
    in_array: bool,
    /// The nesting depth within the current record.
    depth: usize,
    in_record: bool,
    in_string: bool,
    after_backslash: bool,
    previous_byte: u8,
    /// The last byte outside strings that is not whitespace.
    last_token_byte: u8,
}

impl LexerState {
    #[inline]
    fn convert_byte(&mut self, byte: u8, lines: &mut Vec<u8>) {
        let previous_byte = std::mem::replace(&mut self.previous_byte, byte);
        if byte == b'{' && previous_byte == b'\n' {
            self.end_malformed_record(lines);
        }
        match byte {
            // A raw tab is as invalid in a string as a line feed, so the record is still rejected.
            b'\n' if self.in_string => lines.push(b'\t'),
            _ if self.in_string => {
                self.in_string = byte != b'"' || self.after_backslash;
                self.after_backslash = byte == b'\\' && !self.after_backslash;
                lines.push(byte);
            }
            b' ' | b'\t' | b'\r' | b'\n' if !self.in_record || lines.last() == Some(&b' ') => {}
            b' ' | b'\t' | b'\r' | b'\n' => lines.push(b' '),
            b'[' if !self.in_array && !self.in_record => self.in_array = true,
            b',' | b']' if self.in_array && self.depth == 0 => {
                self.in_array = byte == b',';
                self.end_record(lines);
            }
            _ => {
                self.last_token_byte = byte;
                self.in_record = true;
                self.in_string = byte == b'"';
                self.depth += usize::from(matches!(byte, b'{' | b'['));
                self.depth = self
                    .depth
                    .saturating_sub(usize::from(matches!(byte, b'}' | b']')));
                lines.push(byte);
                if byte == b'}' && self.depth == 0 {
                    self.end_record(lines);
                }
            }
        }
    }

    /// Called before a line that starts with `{`. If the current top-level object cannot continue
    /// with that, it is truncated or has a stray quote, and ends here so that it does not absorb
    /// the following records.
    fn end_malformed_record(&mut self, lines: &mut Vec<u8>) {
        let expects_value = !self.in_string && matches!(self.last_token_byte, b':' | b',' | b'[');
        if !self.in_array && !expects_value {
            self.end_record(lines);
            *self = Self::default();
        }
    }

    fn end_record(&mut self, lines: &mut Vec<u8>) {
        if std::mem::take(&mut self.in_record) {
            lines.push(b'\n');
        }
    }
}

impl<R> JsonLinesConverter<R> {
    /// Creates a reader that converts `input`.
    pub fn new(input: R) -> Self {
        Self {
            input,
            converted: io::Cursor::default(),
            state: LexerState::default(),
        }
    }
}

impl<R: BufRead> Read for JsonLinesConverter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.converted.fill_buf()?.is_empty() {
            let block = self.input.fill_buf()?;
            let length = block.len();
            if length == 0 {
                if self.state.in_array {
                    let message = "the array never closes, so the file is cut short";
                    return Err(io::Error::other(message));
                }
                break;
            }
            let mut lines = Vec::with_capacity(length + 1);
            for &byte in block {
                self.state.convert_byte(byte, &mut lines);
            }
            self.converted = io::Cursor::new(lines);
            self.input.consume(length);
        }
        self.converted.read(buffer)
    }
}
