//! A batch of input rows in the form that accumulators consume.

use arrow_array::{ArrayRef, UInt32Array};
use weir_core::CellError;

use crate::columns::all_ids;
use crate::keys::Keys;

/// The columns that accumulators read from a batch.
#[derive(Clone)]
pub struct Arguments {
    /// One array for each argument expression.
    pub columns: Vec<ArrayRef>,
    /// The original index of each row in the batch, if the rows have been reordered.
    pub positions: Option<Vec<u32>>,
}

/// The key and the accumulator arguments of each row of a batch.
#[derive(Clone)]
pub struct KeyedRows {
    /// The key of each row.
    pub keys: Keys,
    /// The arguments of each row.
    pub arguments: Arguments,
}

impl KeyedRows {
    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.keys.row_count()
    }

    /// The size of the keys and arguments, in bytes.
    pub fn memory_size(&self) -> usize {
        let columns = self.arguments.columns.iter();
        let argument_bytes: usize = columns.map(|column| column.get_buffer_memory_size()).sum();
        self.keys.memory_size() + argument_bytes
    }

    /// Returns the rows in the given `order`, with their original positions.
    pub(crate) fn reorder(&self, order: Vec<u32>) -> Result<Self, CellError> {
        let positions = match &self.arguments.positions {
            Some(positions) => order.iter().map(|&row| positions[row as usize]).collect(),
            None => order.clone(),
        };
        let keys = self.keys.take(&order);
        let order = UInt32Array::from(order);
        let arguments = Arguments {
            columns: arrow_select::take::take_arrays(&self.arguments.columns, &order, None)?,
            positions: Some(positions),
        };
        Ok(Self { keys, arguments })
    }

    /// Returns the rows in their order of arrival.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an argument column cannot be reordered.
    pub fn restore_order(&self) -> Result<Self, CellError> {
        let mut order = all_ids(self.row_count());
        if let Some(positions) = &self.arguments.positions {
            order.sort_unstable_by_key(|&row| positions[row as usize]);
        }
        self.reorder(order)
    }
}
