//! Durable storage: checkpoints, the ingest log, the sink outbox, past releases and rollup tables.
//!
//! Everything is in one database, a SQLite file or a PostgreSQL schema, so that a checkpoint is one
//! transaction and a backup is one copy. Every commit is synced before it returns. State that exceeds
//! memory is in immutable files, which are durable before the checkpoint that lists them.
//!
//! [`Store`] is the database, [`SystemStore`] one system's part of it, and [`Commit`] one
//! transaction. Every method that returns a [`StoreError`] fails if the database is unavailable or
//! a stored value is corrupt.

mod checksum;
mod database;
mod directory;
mod error;
mod files;
mod log_files;
mod log_sessions;
mod metadata;
mod migrations;
mod postgres;
mod redo;
mod sqlite;
mod system;
mod tokens;
mod transaction;

pub use database::Store;
pub use directory::BACKUP_FILE_PREFIX;
pub use error::StoreError;
pub use migrations::{ConvertPayload, PayloadMigration};
pub use system::{
    AdvisoryLock, BatchEdit, Commit, EncodedBatch, EvictedRelease, GroupState, IdempotencyRecord,
    LeaderEpoch, QueueSize, QueueStats, ReleaseEntry, ReleaseStats, Retention, RowQueue,
    SystemStore, TRANSACTION_STEP_BYTES,
};
pub use tokens::TokenEntry;
pub use weir_sql::Server;
