//! The errors of systems and of requests.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use weir_core::{CellError, format_names};
use weir_engine::RunError;
use weir_spec::{Secrets, SpecError};
use weir_store::StoreError;

/// Why a system cannot start or continue.
#[derive(Debug, thiserror::Error)]
pub enum SystemError {
    /// The spec is invalid.
    #[error("{0}")]
    Spec(#[from] SpecError),
    /// The specs conflict with each other, with the settings or with the saved state.
    #[error("{0}")]
    Incompatible(#[from] Incompatibility),
    /// A cell has failed. The message may contain secrets.
    #[error("{0}")]
    Run(#[from] RunError),
    /// A cell of a served system has failed.
    #[error("system `{system}`: {message}")]
    Cell {
        /// The system's name.
        system: String,
        /// The cell's error, with secrets redacted.
        message: String,
    },
    /// The store has failed.
    #[error("{0}")]
    Store(#[from] StoreError),
    /// The operating system refused to create a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] io::Error),
    /// The HTTP server cannot bind its address.
    #[error("cannot listen on {address}: {source}; choose another address with `--listen`")]
    Listen {
        /// The address.
        address: String,
        /// The operating system's error.
        source: io::Error,
    },
    /// The file with the HTTP server's token is inaccessible.
    #[error("cannot read or create the token file {}: {source}", path.display())]
    TokenFile {
        /// The file's path.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// An actor of the system has stopped.
    #[error("a system has stopped")]
    Stopped,
    /// The daemon was stopped before the system had read its input files.
    #[error("the daemon was stopped while it read its input files")]
    Interrupted,
    /// Another daemon of the group has reloaded the system with a different spec.
    #[error("the group has switched to another spec; give this daemon the same spec, and reload")]
    GroupSpecChanged,
    /// A cell did not respond to a release or reset command.
    #[error("`{cell}` produced no release")]
    MissingRelease {
        /// The cell's name.
        cell: String,
    },
    /// The system refused a request that the daemon made during a reload.
    #[error("{0}")]
    Request(#[from] RequestError),
    /// A reload failed after it had changed some systems.
    #[error(
        "{source}; the changes to {} have been made",
        format_names(changed_systems)
    )]
    PartialReload {
        /// The error that ended the reload.
        source: Box<Self>,
        /// The systems that were changed before the error.
        changed_systems: Vec<String>,
    },
    /// A new spec failed to start after discarded cells were reset. The old spec is still in use.
    #[error(
        "{source}; {} had been reset, and `weir releases` has the totals",
        format_names(reset_cells)
    )]
    ReloadRolledBack {
        /// The error of the new spec.
        source: Box<Self>,
        /// The cells that were reset.
        reset_cells: Vec<String>,
    },
    /// A new spec failed after its first checkpoint, so the system keeps retrying with that spec.
    #[error("the new spec is in use, but fails: {message}")]
    NewSpecFailed {
        /// The error of the new spec.
        message: String,
    },
    /// The input of a resumable run no longer matches the run's checkpoint.
    #[error("{source}; undo the change, or delete {} to start over", state_directory.display())]
    JobInputChanged {
        /// The mismatch that a source found.
        source: RunError,
        /// The directory with the checkpoint.
        state_directory: PathBuf,
    },
}

impl From<CellError> for SystemError {
    fn from(error: CellError) -> Self {
        Self::Store(error.into())
    }
}

impl From<actix::MailboxError> for SystemError {
    fn from(_: actix::MailboxError) -> Self {
        Self::Stopped
    }
}

impl SystemError {
    /// Converts [`Self::Run`] to [`Self::Cell`], which names `system` and contains no `secrets`.
    pub(crate) fn redact(self, system: &str, secrets: &Secrets) -> Self {
        match self {
            Self::Run(error) => Self::Cell {
                system: secrets.redact_for_display(system),
                message: secrets.redact_for_display(&error.to_string()),
            },
            other => other,
        }
    }
}

/// A conflict between specs, settings and saved state, which the operator must resolve.
///
/// Secrets are redacted from all fields.
#[derive(Debug, thiserror::Error)]
#[allow(
    missing_docs,
    reason = "each message explains the fields of its variant"
)]
pub enum Incompatibility {
    /// A spec directory cannot be read.
    #[error("cannot list {}: {source}", directory.display())]
    UnreadableDirectory {
        directory: PathBuf,
        source: io::Error,
    },
    /// The settings name no spec.
    #[error("there is no spec to serve; name a file, or a directory with `.toml` files")]
    NoSpecs,
    /// Two specs use the same system name, rollup tables or output file.
    #[error("{} and {} both have {resource}; rename one", first.display(), second.display())]
    DuplicateResource {
        first: PathBuf,
        second: PathBuf,
        resource: String,
    },
    /// The HTTP server's tokens or TLS files are invalid.
    #[error("{reason}")]
    InvalidAccess { reason: String },
    /// A group of daemons needs PostgreSQL.
    #[error("daemons can share only PostgreSQL; name it with `--store`")]
    SharedSqlite,
    /// A spec cannot be split between the members and the leader of a group.
    #[error("{} cannot be `--shared`: {reason}", spec.display())]
    NotShareable { spec: PathBuf, reason: String },
    /// A spec would lose or misread the saved state of some cells.
    #[error("{}", format_cells(cells))]
    Cells { cells: Vec<IncompatibleCell> },
    /// The state has records of a system that no spec defines.
    #[error(
        "the state has records of the system `{system}`, which no spec has\n  \
         help: serve its spec too, use another `--state`, or give them up with `--discard {system}`"
    )]
    OrphanedSystem { system: String },
    /// In a group, a new system may be an existing system under another name.
    #[error(
        "the store has the system `{stored_name}`, which no spec here has, and `{new_name}` might \
         count its records again\n  \
         help: serve its spec too, or give it up with `--discard {stored_name}`"
    )]
    PossibleRename {
        stored_name: String,
        new_name: String,
    },
    /// The log was written with other parameter or environment values.
    #[error(
        "the log of `{system}` has records that were accepted under other `-p` or \
         `${{env.NAME}}` values\n  \
         help: start once with the previous values, or count those records with the new ones by \
         `--discard {system}`"
    )]
    LogParamsChanged { system: String },
    /// A daemon was given the state directory of an unfinished run.
    #[error(
        "the state has an unfinished `weir run` of `{system}`; give the daemon its own `--state`"
    )]
    UnfinishedJob { system: String },
    /// A run was given the state directory of a different run.
    #[error(
        "the state of `{system}` in {} is that of a run with other settings or parameters; \
         run that to its end, or delete the directory to start over",
        state_directory.display()
    )]
    StateOfOtherJob {
        system: String,
        state_directory: PathBuf,
    },
    /// A run was given the state directory of a daemon.
    #[error(
        "the state of `{system}` in {} is that of a daemon; give this run its own `--state`",
        state_directory.display()
    )]
    StateOfDaemon {
        system: String,
        state_directory: PathBuf,
    },
    /// State of store format 1 does not match the spec.
    #[error("the saved state of `{cell}` does not fit the spec: {reason}")]
    Format1Layout { cell: String, reason: String },
    /// State of store format 1 cannot be converted to the types of the spec.
    #[error("the saved state of `{cell}` cannot be converted: {reason}")]
    Format1Conversion { cell: String, reason: String },
    /// A group's log of store format 1 has partial states whose key type has changed.
    #[error(
        "a key of `{cell}` is now a decimal, and the group's log has partial results with the old \
         type; wrap the key's expression in a `cast` to its old type"
    )]
    Format1GroupLog { cell: String },
}

/// A cell whose saved state a spec would lose or misread.
#[derive(Debug, thiserror::Error)]
#[error(
    "the saved state of `{path}` does not fit the spec: {reason}\n  \
     help: undo the change, or give up that state with `--discard {path}`"
)]
pub struct IncompatibleCell {
    /// The cell, as `SYSTEM/CELL`.
    pub path: String,
    /// The change that makes the state unusable.
    pub reason: String,
}

fn format_cells(cells: &[IncompatibleCell]) -> String {
    let messages: Vec<_> = cells.iter().map(ToString::to_string).collect();
    messages.join("\n")
}

/// Calls the code of a connector, and converts a panic to an error so that its actor survives.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> Result<T, CellError>) -> Result<T, CellError> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(CellError::Internal("the connector panicked".into())))
}

/// Why a request was refused. A refused request has had no effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    /// The request names a system, cell or release that does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request is malformed.
    #[error("{0}")]
    Invalid(String),
    /// A record of the body is malformed. The value has its position in the body and the cause, as
    /// in `line 2: ...`.
    #[error("the request, {0}; no record was taken")]
    MalformedRecord(String),
    /// The body has an unknown format.
    #[error("{0}")]
    UnsupportedFormat(String),
    /// The request exceeds a size limit.
    #[error("{0}")]
    TooLarge(String),
    /// The request would lose totals or count them twice, or the totals cannot be computed.
    #[error("{0}")]
    Conflict(String),
    /// The idempotency key was used for a different request.
    #[error("this `Idempotency-Key` was used for another request; give each request its own")]
    KeyReused,
    /// The request repeats a release, with this number, whose rows are no longer stored.
    #[error(
        "this `Idempotency-Key` was used for release {0}, whose rows have expired; nothing was \
         released or reset again"
    )]
    Expired(u64),
    /// The system is paused or over a budget, and accepts no records for now.
    #[error("{0}")]
    Busy(String),
    /// The system is starting, recovering or stopping.
    #[error("{0}")]
    Unavailable(String),
    /// The store has failed.
    #[error("{0}")]
    Store(String),
}

impl RequestError {
    /// The error for a request to a system that has stopped.
    pub(crate) fn system_stopped() -> Self {
        Self::Unavailable("the system has stopped".into())
    }
}

impl From<StoreError> for RequestError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::WrongLocation(message) => Self::Conflict(message),
            other => Self::Store(other.to_string()),
        }
    }
}

impl From<actix::MailboxError> for RequestError {
    fn from(_: actix::MailboxError) -> Self {
        Self::system_stopped()
    }
}
