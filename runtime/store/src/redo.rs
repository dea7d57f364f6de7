//! The recent writes to a PostgreSQL store, kept in memory so that they survive a failover to a replica that lacks them.
//!
//! Each transaction stores a unique commit id. After a reconnect, the stored id shows where in this log the server is, and
//! the later writes are repeated. An append to the ingest log stores no id, which spares it a second row update. It is
//! idempotent, so repeating one that the server already has does no harm.
//!
//! Appends run concurrently with each other and with a transaction. An append precedes a transaction in this log only if
//! it was confirmed before the `COMMIT` was sent, so a server that has a transaction has all writes before it.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use weir_core::Value;
use weir_sql::{Connection, Param, SqlError, params};

/// The most memory that the log takes. Older writes are dropped, and a replica that lacks one of those is refused.
pub const REDO_LOG_BYTES: usize = 64 << 20;

/// Generates an identifier that no other process or transaction has, with overwhelming probability.
pub fn generate_unique_id() -> i64 {
    RandomState::new().hash_one(std::time::SystemTime::now()) as i64
}

enum OwnedParam {
    Scalar(Value<'static>),
    Text(Box<str>),
    Bytes(Box<[u8]>),
}

impl OwnedParam {
    fn new(param: Param<'_>) -> Self {
        match param {
            Param::Bytes(bytes) => Self::Bytes(bytes.into()),
            Param::Value(Value::Text(text)) => Self::Text(text.into()),
            Param::Value(Value::Null) => Self::Scalar(Value::Null),
            Param::Value(Value::Bool(value)) => Self::Scalar(Value::Bool(value)),
            Param::Value(Value::Int(value)) => Self::Scalar(Value::Int(value)),
            Param::Value(Value::Float(value)) => Self::Scalar(Value::Float(value)),
            Param::Value(Value::Decimal(digits, scale)) => {
                Self::Scalar(Value::Decimal(digits, scale))
            }
            Param::Value(Value::Time(value)) => Self::Scalar(Value::Time(value)),
        }
    }

    fn as_param(&self) -> Param<'_> {
        match self {
            Self::Scalar(value) => Param::Value(*value),
            Self::Text(text) => Param::from(&**text),
            Self::Bytes(bytes) => Param::Bytes(bytes),
        }
    }
}

/// The memory that a copy of `param` takes.
fn estimate_size(param: &Param<'_>) -> usize {
    size_of::<OwnedParam>()
        + match param {
            Param::Bytes(bytes) => bytes.len(),
            Param::Value(value) => value.as_text().len(),
        }
}

enum Statement {
    Definition(String),
    Parameterized {
        sql: String,
        value_lists: Vec<Vec<OwnedParam>>,
    },
}

/// The statements of one write.
#[derive(Default)]
pub struct Recording {
    statements: Vec<Statement>,
    /// Past [`REDO_LOG_BYTES`] the statements are dropped, and the log evicts the recording as soon as it is added.
    byte_count: usize,
}

impl Recording {
    /// Counts `byte_count` more bytes, and returns whether the recording still fits in the log.
    fn reserve(&mut self, byte_count: usize) -> bool {
        self.byte_count += byte_count;
        if self.byte_count > REDO_LOG_BYTES {
            self.statements = Vec::new();
        }
        self.byte_count <= REDO_LOG_BYTES
    }

    pub fn add_definition(&mut self, sql: &str) {
        if self.reserve(size_of::<Statement>() + sql.len()) {
            self.statements.push(Statement::Definition(sql.to_owned()));
        }
    }

    pub fn add_statement(&mut self, sql: &str, values: &[Param<'_>]) {
        if !self.reserve(
            size_of::<Statement>() + sql.len() + values.iter().map(estimate_size).sum::<usize>(),
        ) {
            return;
        }
        let values = values.iter().copied().map(OwnedParam::new).collect();
        match self.statements.last_mut() {
            Some(Statement::Parameterized {
                sql: last_sql,
                value_lists,
            }) if last_sql == sql => value_lists.push(values),
            _ => self.statements.push(Statement::Parameterized {
                sql: sql.to_owned(),
                value_lists: vec![values],
            }),
        }
    }

    fn execute(&self, connection: &Connection) -> Result<(), SqlError> {
        for statement in &self.statements {
            match statement {
                Statement::Definition(sql) => connection.execute_ddl(sql)?,
                Statement::Parameterized { sql, value_lists } => {
                    let borrowed = value_lists
                        .iter()
                        .map(|list| list.iter().map(OwnedParam::as_param).collect::<Vec<_>>());
                    connection.execute_many(sql, borrowed)?;
                }
            }
        }
        Ok(())
    }
}

/// What shows that a server has one write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteId {
    /// A transaction that stored this commit id.
    Commit(i64),
    /// A row of the ingest log.
    LogAppend {
        system_id: i64,
        row_id: i64,
        checksum: i64,
    },
}

pub struct RecordedWrite {
    pub id: WriteId,
    pub recording: Recording,
}

/// How a server compares with the writes of this process.
pub enum Recovery {
    /// It has them all, after this many were repeated.
    Complete { redone_count: usize },
    /// It lacks writes that are no longer in the log, or has some that this process did not make.
    Impossible,
}

pub struct RedoLog {
    /// The id of the last commit before `writes`.
    base_commit_id: i64,
    /// The last append of each system between that commit and `writes`, by system id.
    evicted_appends: HashMap<i64, WriteId>,
    writes: VecDeque<RecordedWrite>,
    byte_count: usize,
    /// The id of the last commit, which is in `writes` or is `base_commit_id`.
    last_commit_id: i64,
    /// A transaction whose `COMMIT` has been sent and not confirmed.
    in_doubt: Option<RecordedWrite>,
    /// The appends that have been confirmed since the `COMMIT` of `in_doubt` was sent.
    concurrent_appends: Vec<RecordedWrite>,
    /// The number of completed recoveries.
    generation: u64,
    /// Whether the server may lack some of these writes.
    needs_recovery: bool,
}

/// Reads the id of the last transaction that the server has.
pub fn read_commit_id(connection: &Connection) -> Result<i64, SqlError> {
    Ok(connection
        .query_optional("SELECT commit_id FROM store", &[], |row| row.get_int(0))?
        .unwrap_or_default())
}

impl RedoLog {
    /// An empty log for a store whose last commit has `commit_id`.
    pub fn new(commit_id: i64) -> Self {
        Self {
            base_commit_id: commit_id,
            evicted_appends: HashMap::new(),
            writes: VecDeque::new(),
            byte_count: 0,
            last_commit_id: commit_id,
            in_doubt: None,
            concurrent_appends: Vec::new(),
            generation: 0,
            needs_recovery: false,
        }
    }

    /// Returns a number that changes with each recovery, or `None` while one is needed.
    pub fn get_generation(&self) -> Option<u64> {
        (!self.needs_recovery).then_some(self.generation)
    }

    /// Notes that the server's state is uncertain until [`Self::recover`] has completed.
    pub fn end_generation(&mut self) {
        self.needs_recovery = true;
    }

    /// Adds a write that the server has confirmed.
    pub fn push(&mut self, write: RecordedWrite) {
        if self.in_doubt.is_some() {
            return self.concurrent_appends.push(write);
        }
        if let WriteId::Commit(id) = write.id {
            self.last_commit_id = id;
        }
        self.byte_count += write.recording.byte_count;
        self.writes.push_back(write);
        while self.byte_count > REDO_LOG_BYTES
            && let Some(evicted) = self.writes.pop_front()
        {
            self.byte_count -= evicted.recording.byte_count;
            match evicted.id {
                WriteId::Commit(id) => {
                    self.base_commit_id = id;
                    self.evicted_appends.clear();
                }
                WriteId::LogAppend { system_id, .. } => {
                    self.evicted_appends.insert(system_id, evicted.id);
                }
            }
        }
    }

    /// Notes a transaction that is about to be committed.
    pub fn prepare_commit(&mut self, write: RecordedWrite) {
        self.in_doubt = Some(write);
    }

    /// Notes that the server has that transaction.
    pub fn confirm_commit(&mut self) {
        if let Some(write) = self.in_doubt.take() {
            self.push(write);
        }
        for append in std::mem::take(&mut self.concurrent_appends) {
            self.push(append);
        }
    }

    pub fn last_commit_id(&self) -> i64 {
        self.last_commit_id
    }

    fn is_in_doubt(&self, commit_id: i64) -> bool {
        self.in_doubt
            .as_ref()
            .is_some_and(|write| write.id == WriteId::Commit(commit_id))
    }

    /// The index of the first write after the commit with `commit_id`.
    fn find_next_index(&self, commit_id: i64) -> Option<usize> {
        match self
            .writes
            .iter()
            .rposition(|write| write.id == WriteId::Commit(commit_id))
        {
            Some(index) => Some(index + 1),
            None => (commit_id == self.base_commit_id).then_some(0),
        }
    }

    /// Whether `commit_id` is `oldest_id` or that of a later commit of this process.
    pub fn is_at_least(&self, commit_id: i64, oldest_id: i64) -> bool {
        let index = self.find_next_index(commit_id);
        commit_id == oldest_id
            || self.is_in_doubt(commit_id)
            || index > self.find_next_index(oldest_id)
    }

    /// Whether a server at `commit_id` is at some point of this log.
    pub fn contains(&self, commit_id: i64) -> bool {
        self.is_in_doubt(commit_id) || self.find_next_index(commit_id).is_some()
    }

    fn has_evicted_appends(&self, connection: &Connection) -> Result<bool, SqlError> {
        let select = "SELECT 1 FROM log WHERE id = $1 AND substr(bytes, length(bytes) - 7) = $2";
        for &append in self.evicted_appends.values() {
            if let WriteId::LogAppend {
                row_id, checksum, ..
            } = append
            {
                let checksum = checksum.to_le_bytes();
                let found =
                    connection
                        .query_optional(select, &params![row_id, &checksum[..]], |_| Ok(()))?;
                if found.is_none() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Repeats the writes that the server behind `connection` lacks. The connection must hold the store's lock.
    ///
    /// `complete_redo` runs last in the same transaction, to add the data that is not in this log.
    pub fn recover<E: From<SqlError>>(
        &mut self,
        connection: &Connection,
        complete_redo: impl FnOnce() -> Result<(), E>,
    ) -> Result<Recovery, E> {
        let stored_id = read_commit_id(connection)?;
        if !self.contains(stored_id) {
            return Ok(Recovery::Impossible);
        }
        if !self.is_in_doubt(stored_id) {
            self.in_doubt = None;
        }
        self.confirm_commit();
        let start_index = match self.find_next_index(stored_id) {
            Some(0) if !self.has_evicted_appends(connection)? => {
                return Ok(Recovery::Impossible);
            }
            Some(index) => index,
            None => return Ok(Recovery::Impossible),
        };
        if start_index < self.writes.len() {
            connection.transaction(|| {
                self.writes
                    .range(start_index..)
                    .try_for_each(|write| write.recording.execute(connection))?;
                complete_redo()
            })?;
        }
        self.generation += 1;
        self.needs_recovery = false;
        Ok(Recovery::Complete {
            redone_count: self.writes.len() - start_index,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_write(id: WriteId, byte_count: usize) -> RecordedWrite {
        let mut recording = Recording::default();
        recording.add_statement("INSERT", &params![&vec![0_u8; byte_count][..]]);
        RecordedWrite { id, recording }
    }

    #[test]
    fn a_commit_before_an_evicted_commit_is_not_recoverable() {
        let mut log = RedoLog::new(10);
        log.push(record_write(WriteId::Commit(11), REDO_LOG_BYTES / 2));
        log.push(record_write(WriteId::Commit(12), REDO_LOG_BYTES / 2));

        assert_eq!([10, 11, 12].map(|id| log.contains(id)), [false, true, true]);
    }

    #[test]
    fn a_write_larger_than_the_log_is_evicted_at_once() {
        let mut log = RedoLog::new(10);
        log.push(record_write(WriteId::Commit(11), REDO_LOG_BYTES + 1));

        assert_eq!(
            (log.byte_count, log.contains(10), log.contains(11)),
            (0, false, true)
        );
    }

    #[test]
    fn an_append_during_a_commit_is_repeated_on_a_server_that_has_the_commit() {
        let mut log = RedoLog::new(10);
        let append = WriteId::LogAppend {
            system_id: 1,
            row_id: 1,
            checksum: 0,
        };
        log.prepare_commit(record_write(WriteId::Commit(11), 1));
        log.push(record_write(append, 1));
        log.confirm_commit();

        assert!(log.writes[log.find_next_index(11).unwrap()].id == append);
    }

    #[test]
    fn a_reader_needs_the_required_commit_or_a_later_one() {
        let mut log = RedoLog::new(10);
        log.push(record_write(WriteId::Commit(11), 1));
        log.push(record_write(WriteId::Commit(12), 1));
        log.prepare_commit(record_write(WriteId::Commit(13), 1));

        assert_eq!(
            [10, 11, 12, 13, 99].map(|id| log.is_at_least(id, 11)),
            [false, true, true, true, false]
        );
    }
}
