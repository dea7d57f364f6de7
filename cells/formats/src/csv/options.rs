//! The CSV dialect options of a source.

use weir_core::ConfigError;

/// The delimiters that are detected automatically.
pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// The keys of a source that describe its CSV.
#[derive(Clone, Copy)]
pub struct CsvOptions {
    /// The separator between cells. `None` means that it is detected.
    pub delimiter: Option<u8>,
    /// The character that escapes a quote inside a quoted cell.
    pub escape: Option<u8>,
    /// Whether the input has a header row.
    pub has_header: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            escape: None,
            has_header: true,
        }
    }
}

impl CsvOptions {
    /// Returns the delimiters that the input may have.
    pub fn list_delimiters(&self) -> &[u8] {
        match &self.delimiter {
            Some(delimiter) => std::slice::from_ref(delimiter),
            None => &DELIMITERS,
        }
    }
}

/// Parses the value of the key `delimiter`.
///
/// # Errors
///
/// Fails unless `text` is `tab`, or one ASCII character other than a quote, a line break or NUL.
pub fn parse_delimiter(text: &str) -> Result<u8, ConfigError> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n' | 0) => Ok(*byte),
        _ => Err(ConfigError::new(format!("`{text}` cannot separate cells"))
            .with_hint("give one ASCII character, or `tab`")),
    }
}
