//! Errors that affect a whole input or message. An error in one record rejects only that record.

use std::io;

use arrow_schema::ArrowError;
use weir_core::CellError;

/// Why a format cannot read an input or write an output.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// Reading the input failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input is not valid in this format, or does not match the declared fields.
    #[error("{0}")]
    Malformed(String),
    /// The format does not implement the operation.
    #[error("the format `{format}` does not support {operation}")]
    Unsupported {
        /// The name of the format.
        format: &'static str,
        /// The operation, such as `writing`.
        operation: &'static str,
    },
    /// The format needs the named cargo feature.
    #[error("this Weir was built without the feature `{0}`")]
    MissingFeature(&'static str),
}

impl FormatError {
    /// Creates a [`FormatError::Malformed`] from a message or another error.
    pub fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }

    /// Converts to the error of a source that was reading the input called `input_name`.
    pub fn into_cell_error(self, input_name: &str) -> CellError {
        match self {
            Self::Io(error) => CellError::io("read", input_name)(error),
            other => CellError::Data(format!("{input_name}: {other}")),
        }
    }
}

impl From<ArrowError> for FormatError {
    fn from(error: ArrowError) -> Self {
        Self::malformed(error)
    }
}

impl From<FormatError> for CellError {
    fn from(error: FormatError) -> Self {
        Self::Data(error.to_string())
    }
}

/// Why the body of a broker message cannot be split into records.
#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    /// The body is empty or only whitespace.
    #[error("the message is empty")]
    Empty,
    /// The body is not valid in this format.
    #[error("{0}")]
    Malformed(String),
}
