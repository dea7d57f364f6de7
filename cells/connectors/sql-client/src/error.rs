//! Database errors.

/// The cause of a failed statement. No message contains a password.
#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    /// The database has no disk space.
    #[error("the database's disk is full")]
    DiskFull,
    /// The stored data is corrupt, or has an unexpected type.
    #[error("{0}")]
    Corrupt(String),
    /// The server is unreachable, or the error is transient.
    #[error("{0}")]
    Unavailable(String),
    /// The database refused the statement, and a retry would fail too.
    #[error("{0}")]
    Refused(String),
    /// No unique index matches the conflict target of an upsert.
    #[error("{0}")]
    MissingUniqueIndex(String),
    /// The values of some row violate a type, a constraint or a limit. The statement may succeed without that row.
    #[error("{message}")]
    InvalidRow {
        /// The database's error.
        message: String,
        /// The column, if the violated constraint is `NOT NULL`.
        null_column: Option<String>,
    },
}
