//! A write transaction, whose statements are recorded if the store keeps a redo log.

use std::cell::RefCell;

use weir_core::Value;
use weir_sql::{Connection, Dialect, Param, Row, SqlError, params};

use crate::redo::Recording;

/// Runs the statements of one transaction. Every statement that changes the database must go through it.
pub(crate) struct Transaction<'a> {
    connection: &'a Connection,
    recording: RefCell<Option<Recording>>,
}

impl<'a> Transaction<'a> {
    pub fn new(connection: &'a Connection, recording: Option<Recording>) -> Self {
        Self {
            connection,
            recording: RefCell::new(recording),
        }
    }

    /// The connection, for statements that only read.
    pub fn reader(&self) -> &Connection {
        self.connection
    }

    pub fn into_recording(self) -> Option<Recording> {
        self.recording.into_inner()
    }

    fn record_statement(&self, sql: &str, values: &[Param<'_>]) {
        if let Some(recording) = &mut *self.recording.borrow_mut() {
            recording.add_statement(sql, values);
        }
    }

    /// Runs DDL.
    pub fn execute_ddl(&self, sql: &str) -> Result<(), SqlError> {
        if let Some(recording) = &mut *self.recording.borrow_mut() {
            recording.add_definition(sql);
        }
        self.connection.execute_ddl(sql)
    }

    pub fn execute(&self, sql: &str, values: &[Param<'_>]) -> Result<(), SqlError> {
        self.execute_many(sql, [values])
    }

    /// Runs a statement once for each list of values.
    pub fn execute_many<'v>(
        &self,
        sql: &str,
        value_lists: impl IntoIterator<Item = impl AsRef<[Param<'v>]>>,
    ) -> Result<(), SqlError> {
        self.connection.execute_many(
            sql,
            value_lists
                .into_iter()
                .inspect(|values| self.record_statement(sql, values.as_ref())),
        )
    }

    /// Runs a statement with a `RETURNING` clause.
    pub fn query_all<T>(
        &self,
        sql: &str,
        values: &[Param<'_>],
        read: impl FnMut(&dyn Row) -> Result<T, SqlError>,
    ) -> Result<Vec<T>, SqlError> {
        self.record_statement(sql, values);
        self.connection.query_all(sql, values, read)
    }

    /// The value to insert into the `id` column of `table`. It is null in SQLite, which then assigns the id.
    ///
    /// Later statements refer to the id, so a redone insert must not draw another one from the sequence.
    pub fn allocate_id(&self, table: &str) -> Result<Param<'static>, SqlError> {
        if self.connection.dialect() == Dialect::Sqlite {
            return Ok(Param::Value(Value::Null));
        }
        let sequence = format!("pg_get_serial_sequence('{table}', 'id')");
        let id = self
            .connection
            .query_optional(&format!("SELECT nextval({sequence})"), &[], |row| {
                row.get_int(0)
            })?
            .unwrap_or_default();
        self.record_statement(
            &format!("SELECT setval({sequence}, greatest(nextval({sequence}), $1))"),
            &params![id],
        );
        Ok(id.into())
    }
}
