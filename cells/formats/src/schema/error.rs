//! Why one value cannot be converted. These errors become the messages of rejected records.

use weir_core::{ParseError, Type};

use super::hint_style::HintStyle;

/// Why a token is not a value of a field's type. Each `text` is already quoted for display.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    /// The text is not a number, bool or timestamp, or is out of range.
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error(
        "{text} is not valid text; set {} to that of the file, as in \"windows-1252\"",
        .hint_style.format_key("encoding")
    )]
    InvalidUtf8 { text: String, hint_style: HintStyle },
    #[error("{text} is not JSON: {cause}")]
    InvalidJson {
        text: String,
        cause: serde_json::Error,
    },
    #[error("{text} is not a single value; declare the field as `json`, or point `from` into it")]
    NotScalar { text: String },
    #[error(
        "{text} is a JSON string, not {ty}; if all are so, declare the field as `string` and use \
         `cast`"
    )]
    QuotedValue { text: String, ty: Type },
    #[error("{text} would lose its zeros as {ty}; if it is a code, declare the field as `string`")]
    LeadingZero { text: String, ty: Type },
    #[error(
        "{text} would become `{value}` as {ty}; if it is a code, declare the field as `string`"
    )]
    NotCanonical {
        text: String,
        value: String,
        ty: Type,
    },
    #[error("{text} is not a number in this notation; {}", format_notation_hint(*.hint_style))]
    WrongNotation { text: String, hint_style: HintStyle },
    #[error("{text} may be in thousands; {}", format_notation_hint(*.hint_style))]
    AmbiguousThousands { text: String, hint_style: HintStyle },
    /// The format could not extract the value, as for a CSV cell with an unclosed quote.
    #[error("{0}")]
    Syntax(String),
}

fn format_notation_hint(hint_style: HintStyle) -> String {
    format!(
        "{} names the decimal mark, and {} the thousands separator",
        hint_style.format_key("decimal"),
        hint_style.format_key("thousands")
    )
}

impl ValueError {
    /// Whether the message already tells the user what to change.
    pub fn has_hint(&self) -> bool {
        match self {
            Self::Parse(error) => error.hint.is_some(),
            Self::InvalidJson { .. } => false,
            _ => true,
        }
    }
}

/// Why a record has no valid value for a field.
#[derive(Debug, thiserror::Error)]
pub enum FieldError {
    #[error("field `{field}`: {cause}")]
    Invalid { field: String, cause: ValueError },
    /// The invalid value has no digits, so it may be a placeholder such as `n/a`.
    #[error(
        "field `{field}`: {cause}; if it stands for no value, list it in {}",
        .hint_style.format_key("nulls")
    )]
    PossibleNull {
        field: String,
        cause: ValueError,
        hint_style: HintStyle,
    },
    #[error("field `{field}` is required, but has no value")]
    Missing { field: String },
}
