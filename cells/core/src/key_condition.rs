//! The conditions that restrict a release or a reset to some groups.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, UInt32Array};
use arrow_buffer::BooleanBuffer;
use weir_expr::expr::{Expr, Scope, Sql};
use weir_expr::{Column, ConfigError, Fields, Value, format_names};

use crate::error::CellError;

/// Values of some key fields, as Arrow columns.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyValues {
    /// The name and type of each column.
    pub fields: Fields,
    /// One array for each field.
    pub columns: Vec<ArrayRef>,
    /// The length of every column.
    pub row_count: usize,
}

/// Floats are never NaN.
impl Eq for KeyValues {}

impl KeyValues {
    /// Returns the same fields with the `row_count` rows in `columns`.
    pub(crate) fn with_rows(&self, columns: Vec<ArrayRef>, row_count: usize) -> Self {
        Self {
            fields: self.fields.clone(),
            columns,
            row_count,
        }
    }

    /// Returns `rows`, without copying.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let slice_column = |column: &ArrayRef| column.slice(rows.start, rows.len());
        self.with_rows(self.columns.iter().map(slice_column).collect(), rows.len())
    }

    /// Returns the rows whose bit is set in `mask`.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if `mask` is longer than the columns.
    pub fn filter(&self, mask: &BooleanBuffer) -> Result<Self, CellError> {
        let predicate = BooleanArray::new(mask.clone(), None);
        let mut columns = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            columns.push(arrow_select::filter::filter(column, &predicate)?);
        }
        Ok(self.with_rows(columns, mask.count_set_bits()))
    }

    /// Returns the rows at the indexes `rows`, which may repeat.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if Arrow cannot build a column.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self, CellError> {
        let columns = arrow_select::take::take_arrays(&self.columns, rows, None)?;
        Ok(self.with_rows(columns, rows.len()))
    }

    /// Writes the SQL condition that `row` satisfies.
    fn write_condition(&self, row: usize, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (field, column)) in self.fields.iter().zip(&self.columns).enumerate() {
            if index > 0 {
                formatter.write_str(" and ")?;
            }
            let name = &field.name;
            let is_identifier = !name.starts_with(char::is_numeric)
                && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            if is_identifier {
                formatter.write_str(name)?;
            } else {
                write!(formatter, "\"{}\"", name.replace('"', "\"\""))?;
            }
            match Column::new(column).get(row) {
                Value::Null => formatter.write_str(" is null")?,
                value @ (Value::Text(_) | Value::Time(_)) => {
                    write!(formatter, " = '{}'", value.to_string().replace('\'', "''"))?;
                }
                value => write!(formatter, " = {value}")?,
            }
        }
        Ok(())
    }
}

/// Selects groups by their keys. `Display` writes it as SQL.
#[derive(Clone, Debug)]
pub enum KeyCondition {
    /// A SQL condition over the `group_by` fields.
    Sql(Sql),
    /// The groups that have the values of one of `rows` of `values`. A null matches a null.
    Values {
        /// Values of some `group_by` fields. Consecutive commands may share them, so that a cell
        /// can find the groups of all those commands in one scan.
        values: Arc<KeyValues>,
        /// The rows that belong to this condition.
        rows: Range<usize>,
    },
    /// A `Vec` of the keys of a typed aggregate.
    Native(Arc<dyn Any + Send + Sync>),
}

impl KeyCondition {
    /// Selects the groups that have any row of `values`.
    pub fn from_values(values: KeyValues) -> Self {
        Self::Values {
            rows: 0..values.row_count,
            values: Arc::new(values),
        }
    }
}

impl PartialEq for KeyCondition {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Sql(left), Self::Sql(right)) => left == right,
            (
                Self::Values { values, rows },
                Self::Values {
                    values: other_values,
                    rows: other_rows,
                },
            ) => values.slice(rows.clone()) == other_values.slice(other_rows.clone()),
            (Self::Native(left), Self::Native(right)) => Arc::ptr_eq(left, right),
            _ => false,
        }
    }
}

impl Eq for KeyCondition {}

impl fmt::Display for KeyCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sql(sql) => formatter.write_str(&sql.0),
            Self::Values { values, rows } => {
                for row in rows.clone() {
                    if row > rows.start {
                        formatter.write_str(" or ")?;
                    }
                    values.write_condition(row, formatter)?;
                }
                Ok(())
            }
            Self::Native(_) => formatter.write_str("the listed keys"),
        }
    }
}

/// Resolves only the names of key fields.
struct KeyScope<'a>(&'a Fields);

impl Scope for KeyScope<'_> {
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        let column = find_key_field(self.0, name)?;
        Ok(Expr::column(column, self.0[column].ty))
    }
}

/// Returns the index of the field `name` in `key_fields`.
///
/// # Errors
/// Fails if there is no such field.
pub fn find_key_field(key_fields: &Fields, name: &str) -> Result<usize, ConfigError> {
    key_fields.index_of(name).ok_or_else(|| {
        let hint = if key_fields.is_empty() {
            "the cell has no `group_by`".to_owned()
        } else {
            format!("choose from {}", format_names(key_fields.names()))
        };
        ConfigError::new(format!("`{name}` is not a `group_by` field")).with_hint(hint)
    })
}

/// Compiles the condition `sql`, whose columns are `key_fields`.
///
/// # Errors
/// Fails if `sql` is not a valid condition, or names any other field.
pub fn compile_key_condition(sql: &Sql, key_fields: &Fields) -> Result<Expr, ConfigError> {
    sql.compile(&mut KeyScope(key_fields))?.into_condition()
}
