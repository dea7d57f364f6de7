//! A batch of records, with the origin and the sequence number of each.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::FilterBuilder;
use weir_expr::Column;
use weir_expr::expr::ColumnBatch;

use crate::error::CellError;
use crate::ids::{PartitionId, ReleaseId};
use crate::key_condition::KeyValues;
use crate::sequence_number::{SequenceNumber, SequenceNumbers};

/// The input that a batch came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The name of a file, or of the release of a cell.
    pub name: Arc<str>,
    /// What the sequence numbers count, such as `line`. `None` for the results of a cell.
    pub unit: Option<&'static str>,
    /// The ordered stream that the batch is part of.
    pub partition: PartitionId,
}

impl Origin {
    /// Formats the location of `sequence_number` in this input, as in `events.csv, line 42`.
    pub fn describe_location(&self, sequence_number: SequenceNumber) -> String {
        match self.unit {
            Some(unit) => format!("{}, {unit} {}", self.name, sequence_number.line()),
            None => self.name.to_string(),
        }
    }
}

/// The cumulative release that a batch belongs to.
#[derive(Clone, Debug)]
pub struct CumulativeRelease {
    /// The release.
    pub id: ReleaseId,
    /// For each row, the key of the released group that it derives from. A retraction with a
    /// condition selects its rows by these keys. `None` if they are unknown.
    pub keys: Option<KeyValues>,
    /// Whether the sender has a `ttl`, and so will send these records again without a command.
    pub may_expire: bool,
}

impl CumulativeRelease {
    /// Returns the same release for rows with other `keys`.
    pub fn with_keys(&self, keys: Option<KeyValues>) -> Self {
        Self { keys, ..*self }
    }
}

/// A batch of records as Arrow columns, in the order of their [`Fields`](crate::Fields).
#[derive(Clone, Debug)]
pub struct Records {
    /// One array for each field.
    pub columns: Vec<ArrayRef>,
    /// The length of every column.
    pub row_count: usize,
    /// The input that the records came from.
    pub origin: Origin,
    /// The position of each record in that input.
    pub sequence_numbers: SequenceNumbers,
    /// The cumulative release that the records belong to, if any. The next release replaces them.
    pub cumulative: Option<CumulativeRelease>,
}

impl Records {
    /// Returns the same records with `columns` instead of their own.
    pub fn with_columns(&self, columns: Vec<ArrayRef>) -> Self {
        Self {
            columns,
            row_count: self.row_count,
            origin: self.origin.clone(),
            sequence_numbers: self.sequence_numbers.clone(),
            cumulative: self.cumulative.clone(),
        }
    }

    /// Returns the id of the cumulative release that the records belong to, if any.
    pub fn cumulative_id(&self) -> Option<ReleaseId> {
        self.cumulative.as_ref().map(|release| release.id)
    }

    /// Returns [`CumulativeRelease::keys`], if the records have them.
    pub fn upstream_keys(&self) -> Option<&KeyValues> {
        self.cumulative.as_ref()?.keys.as_ref()
    }

    /// Returns a batch with other rows, but the same origin and release.
    fn with_rows(
        &self,
        columns: Vec<ArrayRef>,
        row_count: usize,
        sequence_numbers: SequenceNumbers,
        keys: Option<KeyValues>,
    ) -> Self {
        Self {
            columns,
            row_count,
            origin: self.origin.clone(),
            sequence_numbers,
            cumulative: self
                .cumulative
                .as_ref()
                .map(|release| release.with_keys(keys)),
        }
    }

    /// Returns the columns at `indexes`, in that order.
    pub fn project_columns(&self, indexes: &[usize]) -> Vec<ArrayRef> {
        indexes
            .iter()
            .map(|&index| self.columns[index].clone())
            .collect()
    }

    /// Returns a typed view of each column.
    pub fn column_views(&self) -> Vec<Column<'_>> {
        self.columns.iter().map(Column::new).collect()
    }

    /// Returns `row_count` records from row `start` on, without copying.
    pub fn slice(&self, start: usize, row_count: usize) -> Self {
        let columns = self
            .columns
            .iter()
            .map(|column| column.slice(start, row_count))
            .collect();
        let sequence_numbers = self.sequence_numbers.slice(start, row_count);
        let keys = self
            .upstream_keys()
            .map(|keys| keys.slice(start..start + row_count));
        self.with_rows(columns, row_count, sequence_numbers, keys)
    }

    /// Returns the records whose bit is set in `mask`.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if `mask` is longer than the batch.
    pub fn filter(&self, mask: &BooleanBuffer) -> Result<Self, CellError> {
        let row_count = mask.count_set_bits();
        if row_count == self.row_count {
            return Ok(self.clone());
        }
        let predicate = FilterBuilder::new(&BooleanArray::new(mask.clone(), None))
            .optimize()
            .build();
        let mut columns = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            columns.push(predicate.filter(column)?);
        }
        let sequence_numbers = self.sequence_numbers.filter(mask, &predicate)?;
        let keys = self.upstream_keys().map(|keys| keys.filter(mask));
        Ok(self.with_rows(columns, row_count, sequence_numbers, keys.transpose()?))
    }

    /// Returns the records at the indexes `rows`, which may repeat.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if Arrow cannot build a column.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self, CellError> {
        let columns = arrow_select::take::take_arrays(&self.columns, rows, None)?;
        let indexes = rows.values().iter().map(|&row| row as usize);
        let sequence_numbers = self.sequence_numbers.take(indexes);
        let keys = self.upstream_keys().map(|keys| keys.take(rows));
        Ok(self.with_rows(columns, rows.len(), sequence_numbers, keys.transpose()?))
    }

    /// Builds one batch from several `batches` with the same fields. Each of `rows` is a
    /// `(batch index, row index)` pair, as in Arrow. The result has the origin of the first batch.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if the batches have different column types.
    pub fn interleave(batches: &[Self], rows: &[(usize, usize)]) -> Result<Self, CellError> {
        let first_batch = &batches[0];
        let inputs: Vec<_> = batches.iter().map(|batch| &batch.columns[..]).collect();
        let columns = interleave_columns(&inputs, rows)?;
        let mut keys = None;
        let all_keys: Option<Vec<_>> = batches.iter().map(Self::upstream_keys).collect();
        if let Some(all_keys) = all_keys
            && all_keys
                .iter()
                .all(|keys| keys.fields == all_keys[0].fields)
        {
            let inputs: Vec<_> = all_keys.iter().map(|keys| &keys.columns[..]).collect();
            keys = Some(all_keys[0].with_rows(interleave_columns(&inputs, rows)?, rows.len()));
        }
        let sequence_numbers = rows
            .iter()
            .map(|&(batch, row)| batches[batch].sequence_numbers.get(row))
            .collect();
        Ok(first_batch.with_rows(columns, rows.len(), sequence_numbers, keys))
    }

    /// Returns the size in bytes of the buffers that the batch references.
    pub fn memory_size(&self) -> usize {
        self.columns
            .iter()
            .map(|column| column.get_buffer_memory_size())
            .sum()
    }

    /// Formats the location of the record in `row`, as in `events.csv, line 42`.
    pub fn describe_location(&self, row: usize) -> String {
        self.origin
            .describe_location(self.sequence_numbers.get(row))
    }
}

/// Interleaves each column of `inputs`. Each of `rows` is an `(input index, row index)` pair.
fn interleave_columns(
    inputs: &[&[ArrayRef]],
    rows: &[(usize, usize)],
) -> Result<Vec<ArrayRef>, CellError> {
    let mut columns = Vec::with_capacity(inputs[0].len());
    for index in 0..inputs[0].len() {
        let arrays: Vec<_> = inputs.iter().map(|input| &*input[index]).collect();
        columns.push(arrow_select::interleave::interleave(&arrays, rows)?);
    }
    Ok(columns)
}

impl ColumnBatch for Records {
    fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    fn row_count(&self) -> usize {
        self.row_count
    }
}
