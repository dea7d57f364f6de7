//! Validates the keys that `file_source` and `http_source` share.

use encoding_rs::Encoding;
use weir_core::{BuildContext, ConfigError};
use weir_formats::csv::CsvOptions;
use weir_formats::parse_encoding;

/// Validates the key `encoding`.
pub fn resolve_encoding(
    name: Option<&str>,
    context: &mut BuildContext<'_>,
) -> Option<&'static Encoding> {
    context.ok_or_report(&["encoding"], parse_encoding(name?))
}

/// Validates the key `escape`, and combines it with the other CSV keys.
pub fn build_csv_options(
    delimiter: Option<u8>,
    header: Option<bool>,
    escape: Option<char>,
    context: &mut BuildContext<'_>,
) -> CsvOptions {
    let mut options = CsvOptions {
        delimiter,
        escape: None,
        has_header: header != Some(false),
    };
    match escape {
        // A doubled quote is always accepted.
        None | Some('"') => {}
        Some(escape)
            if escape.is_ascii_punctuation()
                && !options.list_delimiters().contains(&(escape as u8)) =>
        {
            options.escape = Some(escape as u8);
        }
        Some(escape) => {
            let hint = "use an ASCII punctuation character that is not the delimiter, as in \
                        `escape = '\\'`";
            let error = ConfigError::new(format!("`{escape}` cannot be the escape character"));
            context.report_error(&["escape"], error.with_hint(hint));
        }
    }
    options
}
