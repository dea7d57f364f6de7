//! One batch of an upstream aggregate's cumulative release.

use arrow_array::UInt32Array;
use arrow_buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};
use weir_core::state::{self, Bytes, StoredBatch};
use weir_core::{CellError, ColumnBuilder, Field, Value};
use weir_state::{Arguments, KeyedRows, Keys, SavedKeys, all_ids};

use crate::accumulators::{Groups, SavedGroups};
use crate::key_filter::KeyFilter;
use crate::query::Query;

/// A batch that has been pre-aggregated, with its rows, so that some of them can be removed.
pub(super) struct ProvisionalBatch {
    pub groups: Groups,
    pub row_count: usize,
    /// `None` for a summary, or a batch of store format 1, whose groups then take the place of the rows.
    rows: Option<KeyedRows>,
    /// The indexes of the calls that a reload has added since the batch arrived.
    added_calls: Vec<usize>,
}

/// Follows the groups and the row count in a stored batch. The field order is part of the store
/// format.
#[derive(Serialize, Deserialize)]
struct SavedRows {
    keys: SavedKeys,
    /// An encoded [`StoredBatch`] with the fields of [`Query::list_argument_fields`].
    arguments: Bytes,
    /// The identities of the calls that count the rows.
    calls: Vec<String>,
}

impl ProvisionalBatch {
    pub fn new(query: &Query, rows: KeyedRows) -> Self {
        Self {
            groups: query.aggregate_batch(&rows),
            row_count: rows.row_count(),
            rows: Some(rows),
            added_calls: Vec::new(),
        }
    }

    /// Returns the summary of no batches.
    pub fn create_summary(query: &Query) -> Self {
        Self {
            groups: query.create_groups(),
            row_count: 0,
            rows: None,
            added_calls: Vec::new(),
        }
    }

    /// Merges the groups of the later `batch` into this summary.
    pub fn add_to_summary(&mut self, batch: &Self) {
        self.groups.merge_all(&batch.groups, self.row_count as u64);
        self.row_count += batch.row_count;
    }

    /// Estimates the allocated bytes.
    pub fn memory_size(&self) -> usize {
        self.groups.memory_size() + self.rows.as_ref().map_or(0, KeyedRows::memory_size)
    }

    /// Returns the mask of the rows whose groups `filter` selects.
    pub fn match_rows(&self, filter: &KeyFilter) -> Result<BooleanBuffer, CellError> {
        let keys = self
            .rows
            .as_ref()
            .map_or(self.groups.keys(), |rows| &rows.keys);
        filter.match_keys(keys, &all_ids(keys.row_count()))
    }

    /// Returns the rows whose bit is set in `mask`.
    pub fn filter_rows(&self, query: &Query, mask: &BooleanBuffer) -> Result<Self, CellError> {
        let indexes: Vec<u32> = mask.set_indices_u32().collect();
        let Some(rows) = &self.rows else {
            return Ok(Self {
                groups: self.groups.take(&indexes),
                row_count: self.row_count,
                rows: None,
                added_calls: Vec::new(),
            });
        };
        let keys = rows.keys.take(&indexes);
        let indexes = UInt32Array::from(indexes);
        let arguments = Arguments {
            columns: arrow_select::take::take_arrays(&rows.arguments.columns, &indexes, None)?,
            positions: None,
        };
        let mut batch = Self::new(query, KeyedRows { keys, arguments });
        for &call_index in &self.added_calls {
            batch.groups.states.reset_call(call_index);
        }
        batch.added_calls.clone_from(&self.added_calls);
        Ok(batch)
    }

    pub fn encode(&self, query: &Query) -> Result<Vec<u8>, CellError> {
        let groups = self.groups.save(&all_ids(self.groups.len()))?;
        let mut bytes = state::encode(&(groups, self.row_count))?;
        let Some(rows) = &self.rows else {
            return Ok(bytes);
        };
        let arguments = StoredBatch {
            fields: query.list_argument_fields(),
            columns: rows.arguments.columns.clone(),
            row_count: self.row_count,
        };
        let calls = self.groups.states.calls().iter().enumerate();
        bytes.extend(state::encode(&SavedRows {
            keys: rows.keys.save(&all_ids(self.row_count)),
            arguments: arguments.encode()?.into(),
            calls: calls
                .filter(|(index, _)| !self.added_calls.contains(index))
                .map(|(_, call)| call.identity.clone())
                .collect(),
        })?);
        Ok(bytes)
    }

    pub fn decode(query: &Query, bytes: &[u8]) -> Result<Self, CellError> {
        let ((saved_groups, row_count), rest) = state::decode_prefix::<(SavedGroups, _)>(bytes)?;
        let mut batch = Self {
            row_count,
            ..Self::create_summary(query)
        };
        batch.groups.load(saved_groups)?;
        if rest.is_empty() {
            return Ok(batch);
        }
        let saved: SavedRows = state::decode(rest)?;
        for (index, call) in batch.groups.states.calls().iter().enumerate() {
            if !saved.calls.contains(&call.identity) {
                batch.added_calls.push(index);
            }
        }
        let stored = StoredBatch::decode(&saved.arguments)?;
        // Only an added call reads an argument that was not saved.
        let find_column = |field: &Field| match stored.fields.iter().position(|old| old == field) {
            Some(index) => stored.columns[index].clone(),
            None => ColumnBuilder::repeat(field.ty, Value::Null, row_count),
        };
        batch.rows = Some(KeyedRows {
            keys: Keys::load(batch.groups.key_types(), saved.keys)?,
            arguments: Arguments {
                columns: query
                    .list_argument_fields()
                    .iter()
                    .map(find_column)
                    .collect(),
                positions: None,
            },
        });
        Ok(batch)
    }
}
