//! The errors of the store.

use weir_core::CellError;
use weir_sql::SqlError;

/// The reason why data could not be stored or read.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Another process has locked the store. The fields are its location and the setting to change.
    #[error("another Weir is using the state in {0}; stop it, or give this one its own {1}")]
    InUse(String, &'static str),
    /// The store needs a migration, and a daemon of an earlier version is running.
    #[error(
        "the state in {0} must be upgraded, but an earlier version of Weir is using it; stop all its daemons first"
    )]
    UpgradeBlocked(String),
    /// Another daemon of its group has become the leader.
    #[error("another daemon has taken over; ask again")]
    LeadershipLost,
    /// After a reconnect, the server lacks writes that were acknowledged.
    #[error(
        "{server} lacks {missing}, as after a failover to a replica that was behind; reconnect the server that has \
         it, or restart Weir to go on from the older state and send the later records again"
    )]
    DataLost {
        /// The store's address.
        server: String,
        /// What is missing.
        missing: String,
    },
    /// The store is not in the configured location, or does not support the operation there.
    #[error("{0}")]
    WrongLocation(String),
    /// Stored data is missing or has been altered.
    #[error(
        "the saved state is damaged: {0}; restore a backup, or move the state directory away to start empty"
    )]
    Corrupt(String),
    /// A later version of Weir wrote the store.
    #[error("the saved state has format {0}, which needs a newer Weir")]
    NewerFormat(i64),
    /// The disk is full.
    #[error("the disk that holds the state is full; free some space")]
    DiskFull,
    /// The disk or the database failed.
    #[error("cannot use the saved state: {0}")]
    Failed(String),
}

impl From<SqlError> for StoreError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::DiskFull => Self::DiskFull,
            SqlError::Corrupt(message) => Self::Corrupt(message),
            SqlError::Unavailable(message)
            | SqlError::Refused(message)
            | SqlError::MissingUniqueIndex(message)
            | SqlError::InvalidRow { message, .. } => Self::Failed(message),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::StorageFull {
            Self::DiskFull
        } else {
            Self::Failed(error.to_string())
        }
    }
}

impl From<CellError> for StoreError {
    fn from(error: CellError) -> Self {
        match error {
            CellError::State(message) => Self::Corrupt(message),
            _ if error.io_kind() == Some(std::io::ErrorKind::StorageFull) => Self::DiskFull,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<StoreError> for CellError {
    fn from(error: StoreError) -> Self {
        Self::io("read", "stored buckets")(std::io::Error::other(error))
    }
}
