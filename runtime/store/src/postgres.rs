//! A store in a schema of a PostgreSQL database.
//!
//! The session that writes holds an advisory lock. After a reconnect, a daemon that has the store to itself compares the
//! server with its [`RedoLog`]. Daemons that share the store hold the lock together, and restore their cells from the store.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_sql::{Connection, Server, SqlError, params, quote_identifier};

use crate::checksum::CURRENT_FORMAT;
use crate::directory::retry_lock;
use crate::error::StoreError;
use crate::files::{self, LocalFiles};
use crate::log_sessions::{LogSession, LogSessions};
use crate::migrations;
use crate::migrations::PayloadMigration;
use crate::redo::{
    RecordedWrite, Recording, Recovery, RedoLog, WriteId, generate_unique_id, read_commit_id,
};
use crate::sqlite::APPLICATION_ID;
use crate::transaction::Transaction;

/// A reset is verified for this long after its commit, which is less than the time that its row is kept.
const RESET_VERIFICATION_PERIOD: Duration = Duration::from_secs(7 * 24 * 3600);

/// Any daemon that was using the store alone then finds a commit id that is not its own.
const COUNT_START: &str = "UPDATE store SET starts = starts + 1, commit_id = $1 RETURNING starts";

/// The class of the advisory lock that all [`LogSessions`] hold in shared mode.
const LOG_SESSION_LOCK_CLASS: i64 = APPLICATION_ID + 2;

/// Identifies the row of a reset that has been committed.
#[derive(Clone)]
pub struct CommittedReset {
    pub system_id: i64,
    pub cell: String,
    pub number: i64,
    pub at: i64,
    pub committed_at: Instant,
}

pub struct PostgresStore {
    server: Server,
    /// The number of this start.
    start_number: i64,
    /// The id of the server process that last held this daemon's lock.
    backend_pid: AtomicI64,
    /// For a shared store: how long an unresponsive daemon keeps its locks.
    pub lock_timeout: Option<Duration>,
    /// Present unless the store is shared.
    pub redo_log: Option<Mutex<RedoLog>>,
    log_sessions: LogSessions,
    /// The last reset that this process has committed.
    pub last_reset: Mutex<Option<CommittedReset>>,
}

fn get_schema_name(server: &Server) -> &str {
    server.schema().unwrap_or("weir")
}

impl PostgresStore {
    /// Returns the address of the store, without credentials.
    pub fn describe_address(server: &Server) -> String {
        format!("{}?schema={}", server.name(), get_schema_name(server))
    }

    pub fn connect(&self) -> Result<Connection, StoreError> {
        let connected = self.server.connect().and_then(|connection| {
            connection
                .execute_script(&format!(
                    "SET lock_timeout = '30s'; SET search_path = {}",
                    quote_identifier(get_schema_name(&self.server))
                ))
                .map(|()| connection)
        });
        connected.map_err(|error| StoreError::Failed(format!("{}: {error}", self.server.name())))
    }

    fn in_use_error(&self) -> StoreError {
        StoreError::InUse(
            Self::describe_address(&self.server),
            "`?schema=` in `--store`, or start both with `--shared`",
        )
    }

    /// Returns the part of an advisory lock's key that identifies the schema.
    fn lock_key(&self) -> i64 {
        (xxhash_rust::xxh3::xxh3_64(get_schema_name(&self.server).as_bytes()) >> 33) as i64
    }

    /// Opens a session, and takes the store's lock.
    fn connect_locked(&self) -> Result<Connection, StoreError> {
        let writer = self.connect()?;
        let lock_key = self.lock_key();
        // The server may not have noticed yet that the previous session has ended.
        writer.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND pid = $3 AND granted",
            &params![APPLICATION_ID, lock_key, self.backend_pid.load(Relaxed)],
        )?;
        if let Some(lock_timeout) = self.lock_timeout {
            writer.execute_script(&format!(
                "SET idle_in_transaction_session_timeout = {}",
                lock_timeout.as_millis()
            ))?;
        }
        let kind = self.lock_timeout.map_or("", |_| "_shared");
        let sql =
            format!("SELECT pg_backend_pid()::bigint WHERE pg_try_advisory_lock{kind}($1, $2)");
        let try_lock = || {
            writer.query_optional(&sql, &params![APPLICATION_ID, lock_key], |row| {
                row.get_int(0)
            })
        };
        let is_locked = retry_lock(|| {
            Ok(try_lock()?
                .inspect(|&backend| self.backend_pid.store(backend, Relaxed))
                .is_some())
        })?;
        if !is_locked {
            return Err(self.in_use_error());
        }
        self.end_log_sessions(&writer)?;
        Ok(writer)
    }

    /// Ends the log sessions of the lock's previous holder, and waits until they can write no more.
    fn end_log_sessions(&self, writer: &Connection) -> Result<(), SqlError> {
        let lock = params![LOG_SESSION_LOCK_CLASS, self.lock_key()];
        writer.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND mode = 'ShareLock'
             AND datname = current_database() AND usename = session_user",
            &lock,
        )?;
        writer.execute("SELECT pg_advisory_xact_lock($1, $2)", &lock)
    }

    /// Opens a log session. It is `None` unless this process holds the lock of the same server.
    fn connect_log_session(&self) -> Result<Option<Connection>, StoreError> {
        let connection = self.connect()?;
        let lock_key = self.lock_key();
        // A daemon that takes over after the check below finds this lock, and ends the session.
        connection.execute(
            "SELECT pg_advisory_lock_shared($1, $2)",
            &params![LOG_SESSION_LOCK_CLASS, lock_key],
        )?;
        let select = "SELECT 1 FROM pg_locks, store WHERE locktype = 'advisory' AND granted
                      AND classid = $1 AND objid = $2 AND pid = $3 AND starts = $4";
        let writer_pid = self.backend_pid.load(Relaxed);
        let values = params![APPLICATION_ID, lock_key, writer_pid, self.start_number];
        let found = connection.query_optional(select, &values, |_| Ok(()))?;
        Ok(found.map(|()| connection))
    }

    /// Runs the idempotent `work` of the system `system_id` on a log session, and then adds `write`
    /// to the redo log. Returns `None` if the writer must run it instead.
    pub fn run_on_log_session<T>(
        &self,
        system_id: i64,
        work: impl FnOnce(&Connection) -> Result<T, SqlError>,
        write: &mut Option<RecordedWrite>,
    ) -> Option<Result<T, SqlError>> {
        let redo_log = self.redo_log.as_ref()?;
        let generation = redo_log.lock().get_generation()?;
        let mut slot = self.log_sessions.lock_slot(system_id, generation);
        if slot.is_none() {
            let connection = self.connect_log_session().ok()??;
            *slot = Some(LogSession {
                connection,
                generation,
            });
        }
        let result = work(&slot.as_ref()?.connection);
        let mut redo_log = redo_log.lock();
        // After a reconnect, the statement may have run on a server that has been replaced.
        if redo_log.get_generation() != Some(generation) {
            return None;
        }
        if let Err(SqlError::Unavailable(_)) = result {
            // The statement may still be running. A reconnect ends it before it is repeated.
            redo_log.end_generation();
            return None;
        }
        if let Some(write) = write.take_if(|_| result.is_ok()) {
            redo_log.push(write);
        }
        Some(result)
    }

    /// Reads the format of the store, which is 0 if its tables do not exist.
    fn read_format(connection: &Connection) -> Result<u8, StoreError> {
        if connection
            .query_optional("SELECT 1 WHERE to_regclass('store') IS NULL", &[], |_| {
                Ok(())
            })?
            .is_some()
        {
            return Ok(0);
        }
        migrations::check_format(
            connection
                .query_optional("SELECT format FROM store", &[], |row| row.get_int(0))?
                .unwrap_or_default(),
        )
    }

    /// Creates or upgrades the tables in one transaction.
    fn migrate(
        &self,
        may_be_new: bool,
        payload_migrations: &[PayloadMigration],
    ) -> Result<(), StoreError> {
        let connection = self.connect()?;
        connection.transaction(|| {
            // Of daemons that start together, one migrates while the others wait here.
            connection.execute_script("SET LOCAL lock_timeout = 0")?;
            connection.execute(
                "SELECT pg_advisory_xact_lock($1, $2)",
                &params![APPLICATION_ID + 1, self.lock_key()],
            )?;
            let stored_format = Self::read_format(&connection)?;
            if stored_format == CURRENT_FORMAT {
                return Ok(());
            }
            if stored_format == 0 && !may_be_new {
                return Err(StoreError::Corrupt(format!(
                    "{} is missing or empty",
                    Self::describe_address(&self.server)
                )));
            }
            // A running daemon of an earlier version would go on writing the earlier format.
            let try_lock = "SELECT 1 WHERE pg_try_advisory_xact_lock($1, $2)";
            if !retry_lock(|| {
                Ok(connection
                    .query_optional(try_lock, &params![APPLICATION_ID, self.lock_key()], |_| {
                        Ok(())
                    })?
                    .is_some())
            })? {
                return Err(StoreError::UpgradeBlocked(Self::describe_address(
                    &self.server,
                )));
            }
            // Creating a schema takes more privileges than using one.
            if connection
                .query_optional("SELECT 1 WHERE current_schema IS NULL", &[], |_| Ok(()))?
                .is_some()
            {
                connection.execute_ddl(&format!(
                    "CREATE SCHEMA {}",
                    quote_identifier(get_schema_name(&self.server))
                ))?;
            }
            migrations::migrate(&connection, stored_format, payload_migrations)
        })
    }

    /// Migrates and locks the store, and returns the session that writes. With `may_be_new`, missing tables are created.
    pub fn open(
        server: &Server,
        may_be_new: bool,
        lock_timeout: Option<Duration>,
        payload_migrations: &[PayloadMigration],
    ) -> Result<(Self, Connection), StoreError> {
        let mut schema = Self {
            server: server.clone(),
            start_number: 0,
            backend_pid: AtomicI64::new(0),
            lock_timeout,
            redo_log: None,
            log_sessions: LogSessions::default(),
            last_reset: Mutex::default(),
        };
        schema.migrate(may_be_new, payload_migrations)?;
        let writer = schema.connect_locked()?;
        let mut redo_log = RedoLog::new(read_commit_id(&writer)?);
        let commit_id = generate_unique_id();
        let transaction = Transaction::new(&writer, Some(Recording::default()));
        let start = writer.transaction(|| {
            if lock_timeout.is_none() {
                transaction.execute("DELETE FROM groups", &[])?;
            }
            transaction.query_all(COUNT_START, &params![commit_id], |row| row.get_int(0))
        })?;
        let recording = transaction.into_recording().unwrap_or_default();
        redo_log.push(RecordedWrite {
            id: WriteId::Commit(commit_id),
            recording,
        });
        schema.start_number = start.first().copied().unwrap_or_default();
        schema.redo_log = lock_timeout.is_none().then(|| Mutex::new(redo_log));
        Ok((schema, writer))
    }

    /// Replaces the session that writes, once the server is known to have all that this process has committed.
    pub fn reconnect(&self, local_files: &LocalFiles) -> Result<Connection, StoreError> {
        match &self.redo_log {
            Some(redo_log) => self.reconnect_exclusive(redo_log, local_files),
            None => self.reconnect_shared(),
        }
    }

    fn reconnect_exclusive(
        &self,
        redo_log: &Mutex<RedoLog>,
        local_files: &LocalFiles,
    ) -> Result<Connection, StoreError> {
        redo_log.lock().end_generation();
        // This is checked without the lock first, since attempts to take it would hinder a daemon that has taken over.
        let connection = self.connect()?;
        let stored_id = read_commit_id(&connection)?;
        if !redo_log.lock().contains(stored_id) {
            return Err(self.explain_divergence(&connection)?);
        }
        let writer = self.connect_locked()?;
        let upload_missing_files = || match files::upload_missing_files(&writer, local_files) {
            Err(StoreError::Corrupt(reason)) => {
                Err(self.report_loss(format!("a state file, and {reason}")))
            }
            result => result,
        };
        let recovery = redo_log.lock().recover(&writer, upload_missing_files)?;
        match recovery {
            Recovery::Complete { redone_count } => {
                tracing::info!(
                    "reconnected to {}, and repeated {redone_count} recent writes",
                    self.server.name()
                );
                Ok(writer)
            }
            Recovery::Impossible => Err(self.explain_divergence(&writer)?),
        }
    }

    /// The error for a server whose last commit is not in the redo log.
    fn explain_divergence(&self, connection: &Connection) -> Result<StoreError, StoreError> {
        let start_count = connection
            .query_optional("SELECT starts FROM store", &[], |row| row.get_int(0))?
            .unwrap_or_default();
        Ok(match start_count > self.start_number {
            true => self.in_use_error(),
            false => self.report_loss("more acknowledged data than Weir keeps in memory".into()),
        })
    }

    /// Lost records are fetched again from the stored offsets. A lost reset would release its records a second time.
    fn reconnect_shared(&self) -> Result<Connection, StoreError> {
        let writer = self.connect_locked()?;
        // No daemon may write a checkpoint from cells that it restored before, since the state may be older now.
        writer.execute(
            "UPDATE groups SET turn = $1",
            &params![generate_unique_id()],
        )?;
        writer.execute(COUNT_START, &params![generate_unique_id()])?;
        let last_reset = self.last_reset.lock().clone();
        if let Some(reset) =
            last_reset.filter(|reset| reset.committed_at.elapsed() < RESET_VERIFICATION_PERIOD)
        {
            let select = "SELECT 1 FROM releases WHERE system = $1 AND cell = $2 AND number = $3 AND at = $4";
            let values = params![reset.system_id, &*reset.cell, reset.number, reset.at];
            if writer
                .query_optional(select, &values, |_| Ok(()))?
                .is_none()
            {
                return Err(
                    self.report_loss(format!("release {} of `{}`", reset.number, reset.cell))
                );
            }
        }
        Ok(writer)
    }

    fn report_loss(&self, missing: String) -> StoreError {
        StoreError::DataLost {
            server: Self::describe_address(&self.server),
            missing,
        }
    }

    /// Opens a session for reading. It is `None` if the server lacks a commit of this process.
    pub fn connect_reader(&self) -> Result<Option<Connection>, StoreError> {
        let connection = self.connect()?;
        let Some(redo_log) = &self.redo_log else {
            return Ok(Some(connection));
        };
        let required_id = redo_log.lock().last_commit_id();
        let stored_id = read_commit_id(&connection)?;
        Ok(redo_log
            .lock()
            .is_at_least(stored_id, required_id)
            .then_some(connection))
    }
}
