//! The reasons why a result of a chain cannot become a row.

use weir_core::{ParseError, Type};

/// A Lua value cannot be converted to a field type. Text in these variants is already quoted.
#[derive(Debug, thiserror::Error)]
pub enum ConversionError {
    #[error("the string {0} is not UTF-8; return it as `bytes`")]
    InvalidUtf8(String),
    #[error("{0} is not a finite number")]
    NotFinite(f64),
    #[error("the value is a collection; declare the field as `json`")]
    Collection,
    #[error("{text} is not GeoJSON: {cause}")]
    InvalidGeoJson {
        text: String,
        cause: serde_json::Error,
    },
    #[error("two keys of a map are both {0} in JSON")]
    DuplicateJsonKey(String),
    #[error("the timestamp is outside the years 0 to 9999")]
    TimestampOutOfRange,
    #[error("{text} is not a {expected_type}")]
    TypeMismatch { text: String, expected_type: Type },
    #[error(transparent)]
    Parse(#[from] ParseError),
}

/// A result does not match the `fields` setting.
#[derive(Debug, thiserror::Error)]
pub enum ResultError {
    #[error("a result is not a map, so it cannot fill several `fields`")]
    NotAMap,
    #[error("`fields` has `{name}`, but the script sets no entry of that name; {hint}")]
    UnknownField { name: String, hint: String },
    #[error("the result `{name}`: {cause}")]
    InvalidValue {
        name: String,
        cause: ConversionError,
    },
}
