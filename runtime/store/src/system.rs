//! One system's part of the store. Each submodule has the operations on one kind of data.

mod bucket_tables;
mod checkpoint;
mod erasure;
mod group;
mod hidden_batches;
mod idempotency;
mod ingest_log;
mod release_eviction;
mod releases;
mod row_queues;
mod sink_positions;
mod state_files;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use erasure::BatchEdit;
pub use group::{AdvisoryLock, GroupState, LeaderEpoch};
pub use hidden_batches::TRANSACTION_STEP_BYTES;
pub use idempotency::{IdempotencyRecord, Retention};
pub use release_eviction::{EvictedRelease, ReleaseStats};
pub use releases::ReleaseEntry;
pub use row_queues::{EncodedBatch, QueueSize, QueueStats, RowQueue};
use weir_sql::{Dialect, Param, params};

use crate::database::Store;
use crate::error::StoreError;
use crate::files::FileListChange;
use crate::log_files::SystemLog;
use crate::metadata::StoredMetadata;
use crate::postgres::CommittedReset;
use crate::transaction::Transaction;

/// The stored data of one system. Clones share the store.
#[derive(Clone)]
pub struct SystemStore {
    store: Store,
    id: i64,
    name: Arc<str>,
    dialect: Dialect,
    /// How often a commit has replaced a table of a rollup.
    replaced_table_count: Arc<AtomicU64>,
    /// `None` if the ingest log is in the database.
    log_files: Option<Arc<SystemLog>>,
}

/// One transaction on a system's data. [`SystemStore::commit`] creates it.
pub struct Commit<'a> {
    transaction: &'a Transaction<'a>,
    system: &'a SystemStore,
    /// The metadata, once it has been loaded for modification.
    metadata: Option<StoredMetadata>,
    /// The change to the list of state files, once a cell has been saved.
    file_change: Option<FileListChange>,
    /// The last reset that this transaction stores.
    last_reset: Cell<Option<CommittedReset>>,
}

impl Store {
    /// Returns the data of the system `name`, which may have no checkpoint yet.
    pub fn open_system(&self, name: &str) -> Result<SystemStore, StoreError> {
        // Another daemon may be inserting the same name.
        const INSERT_SYSTEM: &str = "INSERT INTO systems (id, name) VALUES ($1, $2)
                                     ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING id";
        let writer = self.lock_writer()?;
        let dialect = writer.dialect();
        let select = "SELECT id FROM systems WHERE name = $1";
        let existing_id = writer.query_optional(select, &params![name], |row| row.get_int(0))?;
        drop(writer);
        let id = match existing_id {
            Some(id) => id,
            None => self.run_transaction(|transaction| {
                let values = params![transaction.allocate_id("systems")?, name];
                let mut ids =
                    transaction.query_all(INSERT_SYSTEM, &values, |row| row.get_int(0))?;
                Ok(ids.pop().unwrap_or_default())
            })?,
        };
        Ok(SystemStore {
            store: self.clone(),
            id,
            name: name.into(),
            dialect,
            replaced_table_count: Arc::default(),
            log_files: self.log_files().map(|files| files.get_log(id)),
        })
    }
}

impl Commit<'_> {
    fn execute(&self, sql: &str, values: &[Param<'_>]) -> Result<(), StoreError> {
        Ok(self.transaction.execute(sql, values)?)
    }
}
