//! The database and its connections.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use weir_sql::{Connection, Param, Server, SqlError, params};

use crate::directory::StateDirectory;
use crate::error::StoreError;
use crate::files::{self, LocalFiles};
use crate::log_files::LogFiles;
use crate::migrations::PayloadMigration;
use crate::postgres::{CommittedReset, PostgresStore};
use crate::redo::{RecordedWrite, Recording, RedoLog, WriteId, generate_unique_id};
use crate::sqlite;
use crate::transaction::Transaction;

const MAX_IDLE_READERS: usize = 8;
/// How often an idle store checks its connection, so that it repairs a failover before the process can be killed.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

/// The stored data of all systems of one process. Clones share the connections.
#[derive(Clone)]
pub struct Store(Arc<StoreInner>);

/// The fields are dropped in this order, so that the writer closes last and checkpoints SQLite's
/// write-ahead log.
struct StoreInner {
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    location: Location,
    files: LocalFiles,
    /// `None` if the ingest log is in the database.
    log_files: Option<LogFiles>,
    directory: StateDirectory,
}

enum Location {
    File(PathBuf),
    Server(Box<PostgresStore>),
}

/// A read connection, which returns to the pool when it is dropped.
pub(crate) struct PooledReader {
    connection: Option<Connection>,
    store: Store,
    is_in_transaction: bool,
}

impl PooledReader {
    /// Starts a transaction with `script`. It is rolled back when the reader is dropped.
    pub fn begin_transaction(mut self, script: &str) -> Result<Self, StoreError> {
        self.is_in_transaction = true;
        self.execute_script(script)?;
        Ok(self)
    }

    /// Starts a transaction that sees no later commits.
    pub fn begin_snapshot(self) -> Result<Self, StoreError> {
        let script = self
            .dialect()
            .choose("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ");
        let snapshot = self.begin_transaction(script)?;
        // The snapshot is taken at the first read.
        snapshot.execute("SELECT 1 FROM systems LIMIT 1", &[])?;
        Ok(snapshot)
    }
}

impl Deref for PooledReader {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
            .as_ref()
            .unwrap_or_else(|| unreachable!("the connection is taken only in `drop`"))
    }
}

impl Drop for PooledReader {
    fn drop(&mut self) {
        let reusable = self
            .connection
            .take()
            .filter(|reader| !self.is_in_transaction || reader.execute_script("ROLLBACK").is_ok());
        let mut idle = self.store.0.readers.lock();
        let has_capacity = idle.len() < MAX_IDLE_READERS;
        idle.extend(reusable.filter(|_| has_capacity));
    }
}

/// Replaces a closed writer until the store is dropped. Whoever next uses the store gets any error.
fn keep_connected(store: &Weak<StoreInner>) {
    let mut backoff = weir_core::Backoff::default();
    while let Some(shared) = store.upgrade() {
        let is_connected = Store(shared).lock_writer().is_ok();
        if is_connected {
            backoff = weir_core::Backoff::default();
        }
        std::thread::sleep(if is_connected {
            RECONNECT_INTERVAL
        } else {
            backoff.next_delay()
        });
    }
}

impl Store {
    /// Opens the store in `directory`, which is created if necessary, or in the database of `server`.
    ///
    /// Without `lock_timeout`, other processes are locked out. With it, the database is shared with
    /// other daemons, and one that is unresponsive for that long loses its locks.
    ///
    /// A store in an earlier format is upgraded, with `payload_migrations` for the values that the caller encodes.
    pub fn open(
        directory: &Path,
        server: Option<&Server>,
        lock_timeout: Option<Duration>,
        payload_migrations: &[PayloadMigration],
    ) -> Result<Self, StoreError> {
        let directory =
            StateDirectory::lock(directory, server.map(PostgresStore::describe_address))?;
        let (location, writer) = match server {
            Some(server) => {
                let (postgres, writer) = PostgresStore::open(
                    server,
                    directory.is_new,
                    lock_timeout,
                    payload_migrations,
                )?;
                (Location::Server(postgres.into()), writer)
            }
            None => (
                Location::File(directory.database_path()),
                sqlite::open_writer(
                    &directory.database_path(),
                    directory.is_new,
                    payload_migrations,
                )?,
            ),
        };
        let log_files = match &location {
            Location::File(path) => Some(LogFiles::open(path)?),
            Location::Server(_) => None,
        };
        directory.mark_initialized()?;
        directory.remove_incomplete_backups()?;
        let files = LocalFiles::new(&directory.path);
        files::recover_files(&writer, &files)?;
        let shared = Arc::new(StoreInner {
            readers: Mutex::default(),
            writer: Mutex::new(writer),
            location,
            files,
            log_files,
            directory,
        });
        if server.is_some() {
            let store = Arc::downgrade(&shared);
            std::thread::Builder::new()
                .name("weir-reconnect".into())
                .spawn(move || keep_connected(&store))?;
        }
        Ok(Self(shared))
    }

    /// Returns the state directory.
    pub fn directory(&self) -> &Path {
        &self.0.directory.path
    }

    pub(crate) fn files(&self) -> &LocalFiles {
        &self.0.files
    }

    pub(crate) fn log_files(&self) -> Option<&LogFiles> {
        self.0.log_files.as_ref()
    }

    pub(crate) fn lock_timeout(&self) -> Option<Duration> {
        if let Location::Server(postgres) = &self.0.location {
            postgres.lock_timeout
        } else {
            None
        }
    }

    fn redo_log(&self) -> Option<&Mutex<RedoLog>> {
        if let Location::Server(postgres) = &self.0.location {
            postgres.redo_log.as_ref()
        } else {
            None
        }
    }

    /// The connection that writes. Use it directly only to read, and change the database through [`Self::run_transaction`].
    pub(crate) fn lock_writer(&self) -> Result<MutexGuard<'_, Connection>, StoreError> {
        let mut writer = self.0.writer.lock();
        self.reconnect_if_needed(&mut writer)?;
        Ok(writer)
    }

    /// Runs the idempotent `work` of the system `system_id` on a server that has every commit, and
    /// then adds `write` to the redo log. Unless the store is shared, it waits for no transaction.
    fn run_on_server<T>(
        &self,
        postgres: &PostgresStore,
        system_id: i64,
        work: impl Fn(&Connection) -> Result<T, SqlError>,
        mut write: Option<RecordedWrite>,
    ) -> Result<T, StoreError> {
        let mut writer = match self.0.writer.try_lock() {
            Some(writer) => writer,
            None => match postgres.run_on_log_session(system_id, &work, &mut write) {
                Some(result) => return Ok(result?),
                None => self.0.writer.lock(),
            },
        };
        self.reconnect_if_needed(&mut writer)?;
        let value = work(&writer)?;
        if let (Some(redo_log), Some(write)) = (&postgres.redo_log, write) {
            redo_log.lock().push(write);
        }
        Ok(value)
    }

    /// Runs `read` for the system `system_id` on a connection that has every commit. Unless the
    /// store is shared, it waits for no transaction.
    pub(crate) fn read_latest<T>(
        &self,
        system_id: i64,
        read: impl Fn(&Connection) -> Result<T, SqlError>,
    ) -> Result<T, StoreError> {
        match &self.0.location {
            Location::File(_) => Ok(read(&*self.open_reader()?)?),
            Location::Server(postgres) => self.run_on_server(postgres, system_id, read, None),
        }
    }

    /// Checks that the database responds, and that this process still has its lock.
    pub fn check_connection(&self) -> Result<(), StoreError> {
        self.read_latest(0, |connection| connection.execute("SELECT 1", &[]))
    }

    /// Makes the next use of the writer replace it, because the server's state is uncertain.
    fn request_reconnect(&self) {
        if let Some(redo_log) = self.redo_log() {
            redo_log.lock().end_generation();
        }
    }

    fn is_reconnect_requested(&self) -> bool {
        self.redo_log()
            .is_some_and(|redo_log| redo_log.lock().get_generation().is_none())
    }

    fn reconnect_if_needed(&self, writer: &mut Connection) -> Result<(), StoreError> {
        if let Location::Server(postgres) = &self.0.location
            && (writer.is_closed() || self.is_reconnect_requested())
        {
            *writer = postgres.reconnect(&self.0.files)?;
            // They may be connected to the previous server.
            self.0.readers.lock().clear();
        }
        Ok(())
    }

    /// Runs `work` in one transaction.
    pub(crate) fn run_transaction<T>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let writer = self.lock_writer()?;
        let Some(redo_log) = self.redo_log() else {
            return writer.transaction(|| work(&Transaction::new(&writer, None)));
        };
        let mut is_commit_sent = false;
        let result = writer.transaction(|| {
            let commit_id = generate_unique_id();
            let transaction = Transaction::new(&writer, Some(Recording::default()));
            transaction.execute("UPDATE store SET commit_id = $1", &params![commit_id])?;
            let value = work(&transaction)?;
            let recording = transaction.into_recording().unwrap_or_default();
            redo_log.lock().prepare_commit(RecordedWrite {
                id: WriteId::Commit(commit_id),
                recording,
            });
            is_commit_sent = true;
            Ok(value)
        });
        if result.is_ok() {
            redo_log.lock().confirm_commit();
        } else if is_commit_sent {
            self.request_reconnect();
        }
        result
    }

    /// Runs one idempotent statement that appends to the ingest log, without the round trips of a transaction.
    pub(crate) fn write_log_row(
        &self,
        system_id: i64,
        id: WriteId,
        sql: &str,
        values: &[Param<'_>],
    ) -> Result<(), StoreError> {
        let execute = |connection: &Connection| connection.execute(sql, values);
        let Location::Server(postgres) = &self.0.location else {
            return Ok(execute(&*self.lock_writer()?)?);
        };
        let write = postgres.redo_log.is_some().then(|| {
            let mut recording = Recording::default();
            recording.add_statement(sql, values);
            RecordedWrite { id, recording }
        });
        self.run_on_server(postgres, system_id, execute, write)
    }

    /// Notes a reset whose presence a shared store verifies after each reconnect.
    pub(crate) fn track_reset(&self, reset: CommittedReset) {
        if let Location::Server(postgres) = &self.0.location {
            *postgres.last_reset.lock() = Some(reset);
        }
    }

    pub(crate) fn open_reader(&self) -> Result<PooledReader, StoreError> {
        let idle =
            std::iter::from_fn(|| self.0.readers.lock().pop()).find(|reader| !reader.is_closed());
        let connection = match (idle, &self.0.location) {
            (Some(idle), _) => idle,
            (None, Location::File(path)) => sqlite::open_reader(path)?,
            (None, Location::Server(postgres)) => self.connect_reader(postgres)?,
        };
        Ok(PooledReader {
            connection: Some(connection),
            store: self.clone(),
            is_in_transaction: false,
        })
    }

    /// Opens a session on a server that has every commit of this process.
    fn connect_reader(&self, postgres: &PostgresStore) -> Result<Connection, StoreError> {
        if let Some(connection) = postgres.connect_reader()? {
            return Ok(connection);
        }
        self.request_reconnect();
        // The caller may be inside a transaction, and hold the writer itself.
        if let Some(mut writer) = self.0.writer.try_lock_for(RECONNECT_INTERVAL) {
            self.reconnect_if_needed(&mut writer)?;
        }
        postgres.connect_reader()?.ok_or_else(|| {
            StoreError::Failed(
                "the server lacks recent commits, which Weir is about to repeat".into(),
            )
        })
    }

    /// Returns the names of the systems that have ever had a checkpoint.
    pub fn list_systems(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT name FROM systems WHERE head IS NOT NULL ORDER BY name";
        Ok(self
            .lock_writer()?
            .query_all(sql, &[], |row| Ok(row.get_text(0)?.to_owned()))?)
    }

    /// Rebuilds the database, so that its free pages and SQLite's write-ahead log hold no deleted data.
    pub fn vacuum(&self) -> Result<(), StoreError> {
        let writer = self.lock_writer()?;
        let Location::File(path) = &self.0.location else {
            for table in ["systems", "parts", "log", "batches", "receipts"] {
                writer.execute_script(&format!("VACUUM FULL {table}"))?;
            }
            return Ok(());
        };
        sqlite::vacuum_into_log(&writer)?;
        // Commits proceed while the rebuilt pages are copied to the database file.
        drop(writer);
        sqlite::copy_log_to_database(path)?;
        let writer = self.lock_writer()?;
        match writer.query_optional("PRAGMA wal_checkpoint(TRUNCATE)", &[], |row| row.get_int(0))? {
            Some(0) => Ok(()),
            _ => Err(StoreError::Failed(
                "a reader keeps the write-ahead log from being truncated".into(),
            )),
        }
    }

    /// Writes a consistent copy of the database, with the contents of the state files, to
    /// `destination`, which must be missing or empty.
    pub fn back_up(&self, destination: &Path) -> Result<(), StoreError> {
        match &self.0.location {
            Location::File(_) => {
                let _pin = self.0.files.pin_files();
                // The log is captured first, so that it covers all that the checkpoint lacks.
                let log = self
                    .log_files()
                    .map(LogFiles::create_snapshot)
                    .transpose()?;
                self.open_reader()?
                    .execute("VACUUM INTO $1", &params![&*destination.to_string_lossy()])?;
                if let Some(log) = log {
                    log.embed_entries(destination)?;
                }
                files::embed_files(destination, &self.0.files)
            }
            Location::Server(_) => Err(StoreError::WrongLocation(
                "the state is in PostgreSQL; back it up with `pg_dump`".into(),
            )),
        }
    }
}
