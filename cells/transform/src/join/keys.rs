//! The join key: its expressions on both sides, and its values in a batch.

use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_core::expr::Expr;
use weir_core::text::quote_text;
use weir_core::{CellError, Column, ConfigError, Records, RowErrors, Type};
use weir_state::Keys;

/// Computes the join key of one side.
#[derive(Clone)]
pub struct KeyEvaluator {
    expressions: Vec<Expr>,
    pub types: Arc<[Type]>,
}

/// A batch with the join key of each row.
pub struct KeyedRecords {
    pub records: Records,
    pub keys: Keys,
    /// The rows whose key could not be computed.
    pub errors: RowErrors,
}

impl KeyEvaluator {
    pub fn new(expressions: Vec<Expr>) -> Self {
        Self {
            types: expressions.iter().map(Expr::ty).collect(),
            expressions,
        }
    }

    /// Appends the timestamp `column` to the key.
    pub fn with_time_column(mut self, column: usize) -> Self {
        self.expressions.push(Expr::column(column, Type::Timestamp));
        Self::new(self.expressions)
    }

    pub fn evaluate_keys(&self, records: Records) -> Result<KeyedRecords, CellError> {
        let mut errors = RowErrors::default();
        let mut arrays: Vec<ArrayRef> = Vec::with_capacity(self.expressions.len());
        for expression in &self.expressions {
            arrays.push(expression.evaluate_records(&records, &mut errors)?);
        }
        Ok(KeyedRecords {
            keys: Keys::encode(&self.types, &arrays, records.row_count),
            records,
            errors,
        })
    }
}

/// Returns the type in which the key field `name` is compared.
pub fn find_key_type(name: &str, stream_type: Type, table_type: Type) -> Result<Type, ConfigError> {
    let is_fractional =
        |ty: Type| ty == Type::Float || (ty.is_computed_decimal() && ty.scale() > 0);
    // Distinct integers could become equal keys if they were cast to floats.
    let allows_float = is_fractional(stream_type) && is_fractional(table_type);
    match stream_type.common_type(table_type) {
        Some(key_type) if key_type != Type::Float || allows_float => Ok(key_type),
        _ => {
            let message =
                format!("`{name}` is {stream_type} in the records, but {table_type} in the table");
            Err(ConfigError::new(message).with_hint("declare both fields with the same type"))
        }
    }
}

/// Formats the key at `row` of `keys` for an error message.
pub fn format_key(keys: &Keys, row: usize) -> String {
    let mut values = Vec::new();
    for array in keys.decode(&[row as u32]) {
        values.push(quote_text(Column::new(&array).get(0).to_string()));
    }
    values.join(", ")
}
