//! The PostgreSQL backend. One thread drives the sockets of all sessions, so a caller may block any runtime.

mod server;
mod values;

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;

use futures_util::{SinkExt, StreamExt, stream};
pub use server::Server;
use tokio_postgres::{Client, Statement};
use weir_core::Value;

use crate::{Param, Row, SqlError};

/// The maximum number of statements in flight.
const PIPELINE_DEPTH: usize = 256;
/// The server reads one chunk of a `COPY` while the next is encoded.
const COPY_CHUNK_BYTES: usize = 64 << 10;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(db_error) = error.as_db_error() else {
            let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
            return Self::Unavailable(format!("{error}{}", cause.unwrap_or_default()));
        };
        let details = db_error.detail().into_iter().chain(db_error.hint());
        let message = details.fold(db_error.message().to_owned(), |message, details| {
            format!("{message}; {details}")
        });
        match db_error.code().code().split_at(2) {
            ("53", "100") => Self::DiskFull,
            // Connections, deadlocks, resources, and a server that starts or stops.
            ("08" | "40" | "53" | "57", _) => Self::Unavailable(message),
            // An exhausted sequence fails every row.
            ("22", "00H") => Self::Refused(message),
            ("23", "502") => Self::InvalidRow {
                message,
                null_column: db_error.column().map(str::to_owned),
            },
            // Cardinality, data exceptions, constraints, a view's check option, limits, and errors raised by a trigger.
            ("21" | "22" | "23" | "44" | "54" | "P0", _) => Self::InvalidRow {
                message,
                null_column: None,
            },
            ("42", "P10") if db_error.routine() == Some("infer_arbiter_indexes") => {
                Self::MissingUniqueIndex(message)
            }
            // A row-level security policy has the same code as a missing privilege.
            ("42", "501") if db_error.routine() == Some("ExecWithCheckOptions") => {
                Self::InvalidRow {
                    message,
                    null_column: None,
                }
            }
            _ => Self::Refused(message),
        }
    }
}

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
}

impl Session {
    pub(crate) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub(crate) fn execute_script(&self, sql: &str) -> Result<(), SqlError> {
        Ok(block_on(self.client.batch_execute(sql))?)
    }

    /// A prepared statement fixes its parameter types, so a schema change invalidates it.
    pub(crate) fn clear_statement_cache(&self) {
        self.statements.borrow_mut().clear();
    }

    fn prepare_cached(&self, sql: &str) -> Result<Statement, SqlError> {
        let mut statements = self.statements.borrow_mut();
        if !statements.contains_key(sql) {
            statements.insert(sql.to_owned(), block_on(self.client.prepare(sql))?);
        }
        Ok(statements[sql].clone())
    }

    pub(crate) fn for_each_row<'a, E: From<SqlError>>(
        &self,
        sql: &str,
        parameter_lists: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>,
        mut visit: impl FnMut(&dyn Row) -> Result<(), E>,
    ) -> Result<(), E> {
        let statement = &self.prepare_cached(sql)?;
        let send_query = |values| async move {
            self.client
                .query_raw(statement, AsRef::<[Param<'_>]>::as_ref(&values))
                .await
        };
        let mut responses = pin!(
            stream::iter(parameter_lists)
                .map(send_query)
                .buffered(PIPELINE_DEPTH)
        );
        while let Some(rows) = block_on(responses.next()) {
            let mut rows = pin!(rows.map_err(SqlError::from)?);
            while let Some(row) = block_on(rows.next()) {
                visit(&row.map_err(SqlError::from)?)?;
            }
        }
        Ok(())
    }

    /// Uses the text format, so that the server parses each value as the type of its column.
    pub(crate) fn copy_rows<'a>(
        &self,
        table: &str,
        row_count: usize,
        column_count: usize,
        get_value: impl Fn(usize, usize) -> Value<'a>,
    ) -> Result<(), SqlError> {
        let sql = format!("COPY {table} FROM STDIN");
        let mut sink = pin!(block_on(self.client.copy_in(&sql))?);
        let mut chunk = Vec::new();
        for row in 0..row_count {
            for column in 0..column_count {
                values::write_escaped(&mut chunk, get_value(row, column));
                chunk.push(if column + 1 == column_count {
                    b'\n'
                } else {
                    b'\t'
                });
            }
            if chunk.len() > COPY_CHUNK_BYTES || row + 1 == row_count {
                block_on(sink.send(bytes::Bytes::from(std::mem::take(&mut chunk))))?;
            }
        }
        Ok(block_on(sink.finish()).map(drop)?)
    }
}

impl Row for tokio_postgres::Row {
    fn get_int(&self, column: usize) -> Result<i64, SqlError> {
        self.try_get(column)
            .map_err(|error| SqlError::Corrupt(error.to_string()))
    }

    fn get_bytes(&self, column: usize) -> Result<&[u8], SqlError> {
        self.try_get(column)
            .map_err(|error| SqlError::Corrupt(error.to_string()))
    }

    fn get_text(&self, column: usize) -> Result<&str, SqlError> {
        self.try_get(column)
            .map_err(|error| SqlError::Corrupt(error.to_string()))
    }
}
