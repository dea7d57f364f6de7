//! The SQLite backend.

use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_CONSTRAINT_NOTNULL;
use rusqlite::types::Assign;
use weir_core::Value;

use crate::{Param, Row, SqlError};

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Corrupt(error.to_string())
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                Self::Unavailable(error.to_string())
            }
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                Self::InvalidRow {
                    message: error.to_string(),
                    null_column: parse_null_column(&error),
                }
            }
            _ if is_missing_unique_index(&error) => Self::MissingUniqueIndex(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// Returns the column whose `NOT NULL` constraint caused `error`. SQLite names the column only in
/// its message, as `NOT NULL constraint failed: TABLE.COLUMN`.
fn parse_null_column(error: &rusqlite::Error) -> Option<String> {
    if error.sqlite_error()?.extended_code.get() != SQLITE_CONSTRAINT_NOTNULL {
        return None;
    }
    Some(error.to_string().split_once('.')?.1.to_owned())
}

/// Returns whether no unique index matches the conflict target of an upsert. SQLite reports that
/// with its generic error code, so only the message identifies it.
fn is_missing_unique_index(error: &rusqlite::Error) -> bool {
    error
        .to_string()
        .contains("ON CONFLICT clause does not match")
}

/// A number that SQLite cannot represent exactly is stored as text.
impl rusqlite::ToSql for Param<'_> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match *self {
            Self::Bytes(bytes) => slot.assign_transient_blob(bytes),
            Self::Value(Value::Null) => slot.assign_null(),
            Self::Value(Value::Bool(value)) => slot.assign_int(value.into()),
            Self::Value(Value::Int(value)) => slot.assign_int(value),
            Self::Value(Value::Float(value)) => slot.assign_real(value),
            Self::Value(Value::Text(text)) => slot.assign_transient_text(text),
            Self::Value(Value::Decimal(digits, 0)) if let Ok(value) = digits.try_into() => {
                slot.assign_int(value)
            }
            Self::Value(value @ (Value::Decimal(..) | Value::Time(_))) => {
                slot.assign_transient_text(value.to_string())
            }
        }
    }
}

fn to_corrupt_error(error: impl ToString) -> SqlError {
    SqlError::Corrupt(error.to_string())
}

impl Row for rusqlite::Row<'_> {
    fn get_int(&self, column: usize) -> Result<i64, SqlError> {
        self.get_ref(column)?.as_i64().map_err(to_corrupt_error)
    }

    fn get_bytes(&self, column: usize) -> Result<&[u8], SqlError> {
        self.get_ref(column)?.as_bytes().map_err(to_corrupt_error)
    }

    fn get_text(&self, column: usize) -> Result<&str, SqlError> {
        self.get_ref(column)?.as_str().map_err(to_corrupt_error)
    }
}

pub fn for_each_row<'a, E: From<SqlError>>(
    connection: &rusqlite::Connection,
    sql: &str,
    parameter_lists: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>,
    mut visit: impl FnMut(&dyn Row) -> Result<(), E>,
) -> Result<(), E> {
    let mut statement = connection.prepare_cached(sql).map_err(SqlError::from)?;
    debug_assert!(
        (1..=statement.parameter_count())
            .all(|index| statement.parameter_name(index) == Some(&format!("${index}")))
    );
    for values in parameter_lists {
        let mut rows = statement
            .query(rusqlite::params_from_iter(values.as_ref()))
            .map_err(SqlError::from)?;
        while let Some(row) = rows.next().map_err(SqlError::from)? {
            visit(row)?;
        }
    }
    Ok(())
}
