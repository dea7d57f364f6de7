//! The error that stops a cell at run time.

use std::fmt;
use std::io;

use weir_expr::EvaluationError;

/// The category of a [`CellError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellErrorKind {
    /// See [`CellError::Data`].
    Data,
    /// See [`CellError::Io`].
    Io,
    /// See [`CellError::State`].
    State,
    /// See [`CellError::Internal`].
    Internal,
}

/// An error that stops a cell. An invalid record is not one: it becomes a `Rejected` row.
///
/// Classify an error with [`kind`](Self::kind), which also applies to an error that has a hint.
#[derive(Debug, thiserror::Error)]
pub enum CellError {
    /// The input as a whole is invalid, or a result cannot be computed from it.
    #[error("{0}")]
    Data(String),
    /// An operation on a file or a service failed.
    #[error("cannot {action}: {source}")]
    Io {
        /// The operation, such as `read events.csv`.
        action: String,
        /// The error of the operation.
        source: io::Error,
    },
    /// State cannot be serialized or restored.
    #[error("the saved state is unusable: {0}")]
    State(String),
    /// A bug in Weir or in a custom cell.
    #[error("internal error, please report it: {0}")]
    Internal(String),
    /// Another error with a hint. [`with_hint`](Self::with_hint) creates this variant.
    #[error("{error}; {hint}")]
    WithHint {
        /// The error without its hint.
        error: Box<CellError>,
        /// How to correct the error.
        hint: String,
    },
}

impl CellError {
    /// Creates the error for exporting or merging partial state in a cell that supports neither.
    pub fn cannot_merge() -> Self {
        Self::Internal("the cell's state does not merge".into())
    }

    /// Returns a function for `map_err` that wraps an I/O error as "cannot `verb` `target`".
    pub fn io<'a>(
        verb: &'a str,
        target: impl fmt::Display + 'a,
    ) -> impl FnOnce(io::Error) -> Self + 'a {
        move |source| Self::Io {
            action: format!("{verb} {target}"),
            source,
        }
    }

    /// Sets or replaces the hint.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        let error = match self {
            Self::WithHint { error, .. } => error,
            error => Box::new(error),
        };
        Self::WithHint {
            error,
            hint: hint.into(),
        }
    }

    /// Returns the hint on how to correct the error, if there is one.
    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::WithHint { hint, .. } => Some(hint),
            _ => None,
        }
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> CellErrorKind {
        match self {
            Self::Data(_) => CellErrorKind::Data,
            Self::Io { .. } => CellErrorKind::Io,
            Self::State(_) => CellErrorKind::State,
            Self::Internal(_) => CellErrorKind::Internal,
            Self::WithHint { error, .. } => error.kind(),
        }
    }

    /// Returns the kind of the underlying I/O error, if there is one.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            Self::WithHint { error, .. } => error.io_kind(),
            Self::Data(_) | Self::State(_) | Self::Internal(_) => None,
        }
    }

    /// Returns whether a retry with the same input and state can succeed. That is the case for an
    /// I/O error, unless it reports invalid data or an invalid or unsupported request.
    pub fn is_retryable(&self) -> bool {
        use io::ErrorKind::{InvalidData, InvalidInput, Unsupported};
        match self {
            Self::Io { source, .. } => {
                !matches!(source.kind(), InvalidData | InvalidInput | Unsupported)
            }
            Self::Data(_) | Self::State(_) | Self::Internal(_) => false,
            Self::WithHint { error, .. } => error.is_retryable(),
        }
    }
}

/// Types are checked when a spec is loaded, so an error from an Arrow kernel indicates a bug.
impl From<arrow_schema::ArrowError> for CellError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<EvaluationError> for CellError {
    fn from(error: EvaluationError) -> Self {
        Self::Internal(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_io_error(kind: io::ErrorKind) -> CellError {
        CellError::io("read", "events.csv")(kind.into())
    }

    #[test]
    fn a_hint_preserves_the_kind_and_the_message() {
        let error = create_io_error(io::ErrorKind::TimedOut)
            .with_hint("replaced")
            .with_hint("check the mount");
        assert_eq!(error.kind(), CellErrorKind::Io);
        assert_eq!(error.hint(), Some("check the mount"));
        assert!(error.is_retryable());
        assert_eq!(
            error.to_string(),
            "cannot read events.csv: timed out; check the mount"
        );
    }

    #[test]
    fn invalid_data_is_not_retryable() {
        assert!(!create_io_error(io::ErrorKind::InvalidData).is_retryable());
        assert!(!CellError::Data("no header".into()).is_retryable());
    }
}
