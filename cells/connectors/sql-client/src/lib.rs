//! A common client for SQLite and PostgreSQL, for Weir's store and its SQL sink. All calls block.
//!
//! Statements take `$1`, `$2` and so on, which must first appear in that order, because SQLite numbers them by first use.

mod dialect;
mod error;
#[cfg_attr(not(feature = "postgres"), path = "postgres/absent.rs")]
mod postgres;
mod sqlite;

pub use dialect::{Dialect, MAX_IDENTIFIER_BYTES, quote_identifier};
pub use error::SqlError;
pub use postgres::Server;
use weir_core::Value;

/// A statement parameter.
#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    /// A field value.
    Value(Value<'a>),
    /// A binary value.
    Bytes(&'a [u8]),
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Value(Value::Int(number))
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Value(Value::Text(text))
    }
}

impl<'a> From<&'a [u8]> for Param<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

/// Creates an array of [`Param`]s from numbers, text and bytes.
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::Param::from($value)),*] };
}

/// One row of a query result.
pub trait Row {
    /// Returns `column` as a 64-bit integer.
    fn get_int(&self, column: usize) -> Result<i64, SqlError>;

    /// Returns `column` as bytes.
    fn get_bytes(&self, column: usize) -> Result<&[u8], SqlError>;

    /// Returns `column` as text.
    fn get_text(&self, column: usize) -> Result<&str, SqlError>;
}

/// A database connection.
pub enum Connection {
    /// A SQLite database file.
    Sqlite(rusqlite::Connection),
    /// A PostgreSQL session.
    Postgres(postgres::Session),
}

impl Connection {
    /// Opens a SQLite file that other processes may share. Creates it and its directory if necessary.
    pub fn open_file(path: &std::path::Path) -> Result<Self, SqlError> {
        let path =
            std::path::absolute(path).map_err(|error| SqlError::Refused(error.to_string()))?;
        std::fs::create_dir_all(path.parent().unwrap_or(&path))
            .map_err(|error| SqlError::Refused(error.to_string()))?;
        let connection = rusqlite::Connection::open(path)?;
        connection.busy_timeout(std::time::Duration::from_secs(30))?;
        Ok(Self::Sqlite(connection))
    }

    /// Returns the SQL dialect.
    pub fn dialect(&self) -> Dialect {
        if let Self::Sqlite(_) = self {
            Dialect::Sqlite
        } else {
            Dialect::Postgres
        }
    }

    /// Returns whether the connection is known to be closed.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Postgres(session) if session.is_closed())
    }

    /// Executes statements that have no parameters and return no rows.
    pub fn execute_script(&self, sql: &str) -> Result<(), SqlError> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            Self::Postgres(session) => session.execute_script(sql),
        }
    }

    /// Executes statements that change the schema, and invalidates the prepared statements.
    pub fn execute_ddl(&self, sql: &str) -> Result<(), SqlError> {
        if let Self::Postgres(session) = self {
            session.clear_statement_cache();
        }
        self.execute_script(sql)
    }

    /// Executes `sql` once for each of `parameter_lists`, and passes the rows to `visit` in order.
    /// The executions are pipelined.
    pub fn for_each_row<'a, E: From<SqlError>>(
        &self,
        sql: &str,
        parameter_lists: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>,
        visit: impl FnMut(&dyn Row) -> Result<(), E>,
    ) -> Result<(), E> {
        match self {
            Self::Sqlite(connection) => {
                sqlite::for_each_row(connection, sql, parameter_lists, visit)
            }
            Self::Postgres(session) => session.for_each_row(sql, parameter_lists, visit),
        }
    }

    /// Executes `sql` once for each of `parameter_lists`, and discards any rows.
    pub fn execute_many<'a>(
        &self,
        sql: &str,
        parameter_lists: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>,
    ) -> Result<(), SqlError> {
        self.for_each_row(sql, parameter_lists, |_| Ok(()))
    }

    /// Executes `sql` once, and discards any rows.
    pub fn execute(&self, sql: &str, values: &[Param<'_>]) -> Result<(), SqlError> {
        self.execute_many(sql, [values])
    }

    /// Returns all rows of `sql`, converted by `read`.
    pub fn query_all<T>(
        &self,
        sql: &str,
        values: &[Param<'_>],
        mut read: impl FnMut(&dyn Row) -> Result<T, SqlError>,
    ) -> Result<Vec<T>, SqlError> {
        let mut rows = Vec::new();
        self.for_each_row(sql, [values], |row| read(row).map(|value| rows.push(value)))?;
        Ok(rows)
    }

    /// Returns the row of a query that has at most one.
    pub fn query_optional<T>(
        &self,
        sql: &str,
        values: &[Param<'_>],
        read: impl FnMut(&dyn Row) -> Result<T, SqlError>,
    ) -> Result<Option<T>, SqlError> {
        Ok(self.query_all(sql, values, read)?.pop())
    }

    /// Inserts rows into `table` by the database's fastest method. `get_value` takes a row and a column index.
    pub fn bulk_insert<'a>(
        &self,
        table: &str,
        row_count: usize,
        column_count: usize,
        get_value: impl Fn(usize, usize) -> Value<'a>,
    ) -> Result<(), SqlError> {
        if let Self::Postgres(session) = self {
            return session.copy_rows(table, row_count, column_count, get_value);
        }
        let get_params = |row| {
            (0..column_count)
                .map(|column| Param::Value(get_value(row, column)))
                .collect::<Vec<_>>()
        };
        self.execute_many(
            &format!(
                "INSERT INTO {table} VALUES ({})",
                format_placeholders(column_count)
            ),
            (0..row_count).map(get_params),
        )
    }

    /// Runs `body` in a transaction, which commits if it returns `Ok`.
    pub fn transaction<T, E: From<SqlError>>(
        &self,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        /// Rolls back after an error or a panic.
        struct RollbackGuard<'a>(&'a Connection);
        impl Drop for RollbackGuard<'_> {
            fn drop(&mut self) {
                let _ = self.0.execute_script("ROLLBACK");
            }
        }
        self.execute_script(self.dialect().choose("BEGIN IMMEDIATE", "BEGIN"))?;
        let guard = RollbackGuard(self);
        let result = body()?;
        self.execute_script("COMMIT")?;
        std::mem::forget(guard);
        Ok(result)
    }
}

/// Returns `$1, $2, …` for `count` parameters.
pub fn format_placeholders(count: usize) -> String {
    (1..=count)
        .map(|number| format!("${number}"))
        .collect::<Vec<_>>()
        .join(", ")
}
