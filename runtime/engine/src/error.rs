//! The errors that stop a system.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use weir_core::CellError;

/// The reason why a system stopped before the end of its input.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// A cell returned an error.
    #[error("cell `{cell}`: {source}")]
    Cell {
        /// The name of the cell.
        cell: String,
        /// The cell's error.
        source: Arc<CellError>,
    },
    /// A cell rejected a record, and has no `route.Rejected`.
    #[error(
        "{record}\n  help: correct the record, or give cell `{cell}` a `route.Rejected` to receive such records"
    )]
    Rejected {
        /// The name of the cell.
        cell: String,
        /// The location of the record, and the cause of its rejection.
        record: String,
    },
    /// A cell panicked.
    #[error("cell `{cell}` panicked: {message}")]
    Panic {
        /// The name of the cell.
        cell: String,
        /// The panic message.
        message: String,
    },
    /// The process exceeded its memory budget. The fields are the budget and the stateful cells.
    #[error(
        "the run has passed its budget of {0} of memory; state is kept by {1}\n  \
         help: keep fewer keys or values at a time, or raise `--memory-budget` if there is more"
    )]
    Memory(String, String),
    /// The operating system refused to start a thread.
    #[error("cannot start a thread: {0}")]
    Thread(String),
    /// The run was cancelled.
    #[error("the run was stopped, and its output files are unchanged")]
    Cancelled,
}

impl RunError {
    /// Returns whether the only failure is that the reader of the output, such as `head`, exited.
    pub fn is_closed_pipe(&self) -> bool {
        let Self::Cell { source, .. } = self else {
            return false;
        };
        matches!(&**source, CellError::Io { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe)
    }

    /// Attributes `error` to the cell named `cell`.
    pub fn from_cell(cell: &str, error: CellError) -> Self {
        Self::Cell {
            cell: cell.to_owned(),
            source: error.into(),
        }
    }
}

/// Runs code of the cell named `cell`, and attributes its error or panic to that cell.
pub(crate) fn call_cell<T>(
    cell: &str,
    call: impl FnOnce() -> Result<T, CellError>,
) -> Result<T, RunError> {
    // A cell that has panicked is never called again, so its state cannot be observed.
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| RunError::from_cell(cell, error)),
        Err(payload) => {
            let formatted = payload.downcast_ref::<String>().map(String::as_str);
            let message = payload.downcast_ref::<&str>().copied().or(formatted);
            Err(RunError::Panic {
                cell: cell.to_owned(),
                message: message.unwrap_or("no message").to_owned(),
            })
        }
    }
}
