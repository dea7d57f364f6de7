//! A batch of evaluated result rows.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt32Array};
use weir_core::CellError;

/// Result rows before the `meta` columns are added.
#[derive(Clone)]
pub struct ResultRows {
    /// The leading columns, the keys and the selected results, then the sort keys if any.
    pub columns: Vec<ArrayRef>,
    /// The length of each column.
    pub row_count: usize,
}

impl ResultRows {
    /// Concatenates `batches`. Returns `None` if there are none.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if the batches have different column types.
    pub fn concat(batches: &[Self]) -> Result<Option<Self>, CellError> {
        let Some(first) = batches.first() else {
            return Ok(None);
        };
        let mut columns = Vec::with_capacity(first.columns.len());
        for column in 0..first.columns.len() {
            let arrays: Vec<&dyn Array> = batches
                .iter()
                .map(|batch| &*batch.columns[column])
                .collect();
            columns.push(arrow_select::concat::concat(&arrays)?);
        }
        let row_count = batches.iter().map(|batch| batch.row_count).sum();
        Ok(Some(Self { columns, row_count }))
    }

    /// Returns the rows at the indexes `rows`, in that order.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if the Arrow kernel fails.
    pub fn take(&self, rows: Vec<u32>) -> Result<Self, CellError> {
        let rows = UInt32Array::from(rows);
        Ok(Self {
            columns: arrow_select::take::take_arrays(&self.columns, &rows, None)?,
            row_count: rows.len(),
        })
    }

    /// Returns `row_count` rows from `start` on, without copying.
    pub fn slice(&self, start: usize, row_count: usize) -> Self {
        let columns = self
            .columns
            .iter()
            .map(|column| column.slice(start, row_count));
        Self {
            columns: columns.collect(),
            row_count,
        }
    }

    /// Returns the rows after the first `row_count`, or `None` if there are none.
    pub(crate) fn skip(&self, row_count: usize) -> Option<Self> {
        (row_count < self.row_count).then(|| self.slice(row_count, self.row_count - row_count))
    }

    /// Copies the strings, so that the rows do not keep the buffers of other rows allocated.
    pub(crate) fn compact_strings(mut self) -> Self {
        for column in &mut self.columns {
            if let Some(strings) = column.as_string_view_opt() {
                *column = Arc::new(strings.gc());
            }
        }
        self
    }

    /// Returns the size of the buffers that the columns refer to.
    pub(crate) fn memory_size(&self) -> usize {
        self.columns
            .iter()
            .map(|column| column.get_array_memory_size())
            .sum()
    }
}
