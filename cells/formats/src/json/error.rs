//! The errors of the JSON decoder.

use jiter::JiterError;
use weir_core::format_names;
use weir_core::text::quote_text;

use crate::schema::HintStyle;

const MISSING_KEY_HINT: &str =
    "check its spelling and letter case, name it with `from`, or set `required = false`";
const NO_DECLARED_KEY_HINT: &str = "send records without an envelope, give their paths with \
     `from`, or set `required = false` on every field";

/// Required keys that no record of a source has had.
#[derive(Debug, thiserror::Error)]
#[error(
    "no record has the key {}; {}",
    format_names(.keys),
    .hint_style.select_missing_field_hint(MISSING_KEY_HINT)
)]
pub struct MissingKeysError {
    pub(super) keys: Vec<String>,
    pub(super) hint_style: HintStyle,
}

/// Why a line is not a record. The references are to declared keys.
pub enum LineError<'a> {
    Syntax(Box<JiterError>),
    DuplicateKey(&'a str),
    NotAnObject,
    /// A declared key is absent, and another differs from it only in letter case or separators.
    MisspelledKey {
        declared: &'a str,
        actual: String,
    },
    /// A CloudEvent has `data_base64` where `data` is declared.
    EncodedData,
    NoDeclaredKey,
}

impl From<JiterError> for LineError<'_> {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

const DOCUMENT_HINT: &str =
    "; for an array, or objects over several lines, set `format = \"json\"`";

impl LineError<'_> {
    /// Returns the rejection message for `line`.
    pub fn format_message(&self, line: &[u8], hint_style: HintStyle) -> String {
        let quoted_line = quote_text(line);
        match self {
            Self::Syntax(error) => {
                let hint = match std::str::from_utf8(line) {
                    Err(_) => &format!(
                        "; it is not UTF-8, so set {}",
                        hint_style.format_key("encoding")
                    ),
                    Ok(line) if line.trim() == "{" => DOCUMENT_HINT,
                    Ok(_) => "",
                };
                let cause = &error.error_type;
                let position = error.index + 1;
                format!("{quoted_line} is not JSON: {cause} at byte {position}{hint}")
            }
            Self::DuplicateKey(key) => {
                format!(
                    "the key {} is there twice in {quoted_line}",
                    quote_text(key)
                )
            }
            Self::NotAnObject if line.starts_with(b"[") => {
                format!("{quoted_line} is not a JSON object{DOCUMENT_HINT}")
            }
            Self::NotAnObject => format!("{quoted_line} is not a JSON object"),
            Self::MisspelledKey { declared, actual } => format!(
                "the record has no key {}, but has {}; correct the key, or read it with `from`",
                quote_text(declared),
                quote_text(actual)
            ),
            Self::EncodedData => "the event has `data_base64` instead of `data`; it is decoded \
                 only if it contains JSON and is posted with a CloudEvents content type"
                .to_owned(),
            Self::NoDeclaredKey => format!(
                "{quoted_line} has none of the declared keys; {}",
                hint_style.select_missing_field_hint(NO_DECLARED_KEY_HINT)
            ),
        }
    }
}
