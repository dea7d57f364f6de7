//! The error type of all commands.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use weir_api::types::ErrorResponse;
use weir_core::ConfigError;
use weir_daemon::SystemError;
use weir_engine::RunError;
use weir_spec::{Secrets, SpecError};

pub type CliResult<T = ()> = Result<T, CliError>;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    /// The spec is invalid.
    #[error(transparent)]
    Spec(#[from] SpecError),
    /// An argument or a setting is invalid.
    #[error(transparent)]
    Usage(#[from] ConfigError),
    /// The data, a file or a service caused the command to fail.
    #[error("{0}")]
    Failed(String),
    /// A cell without a `route.Rejected` rejected a record.
    #[error("{message}")]
    RejectedRecord {
        /// The location of the record and the cause.
        record: String,
        /// `record` with a hint for the author of the spec.
        message: String,
    },
    /// A daemon refused the records in a request.
    #[error("{}", .0.error)]
    InvalidRecords(ErrorResponse),
    /// The reader of standard output, such as `head`, has exited.
    #[error("standard output is closed")]
    ClosedPipe,
}

impl CliError {
    pub fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }

    /// Converts `error`, and redacts `secrets` from the message.
    pub fn from_run_error(error: &RunError, secrets: &Secrets) -> Self {
        if error.is_closed_pipe() {
            return Self::ClosedPipe;
        }
        let message = secrets.redact_for_display(&error.to_string());
        match error {
            RunError::Rejected { record, .. } => Self::RejectedRecord {
                record: secrets.redact_for_display(record),
                message,
            },
            _ => Self::Failed(message),
        }
    }

    /// Returns the text for standard error, or `None` if the command should exit silently.
    pub fn to_report(&self) -> Option<String> {
        match self {
            Self::ClosedPipe => None,
            Self::Spec(error) => {
                let use_color =
                    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                Some(error.render(use_color))
            }
            error => Some(format!("error: {error}")),
        }
    }

    pub fn to_exit_code(&self) -> ExitCode {
        match self {
            Self::Spec(_) | Self::Usage(_) => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}

impl From<SystemError> for CliError {
    fn from(error: SystemError) -> Self {
        match error {
            SystemError::Spec(error) => Self::Spec(error),
            SystemError::Incompatible(error) => Self::Usage(ConfigError::new(error.to_string())),
            error => Self::Failed(error.to_string()),
        }
    }
}
