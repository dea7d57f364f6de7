//! The accumulator that retains the first records of a group.

use std::cmp::Ordering;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_core::state::Bytes;
use weir_core::{Column, Value};
use weir_state::{encode_row, measure_row};

use super::sort_key::encode_sort_value;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch};

/// One item of `top.order_by`.
#[derive(Clone)]
pub struct SortColumn {
    /// An index in [`UpdateBatch::all_arguments`].
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone)]
pub struct TopAccumulator {
    /// At least 1.
    pub limit: usize,
    pub with_ties: bool,
    pub sort_columns: Vec<SortColumn>,
    /// The indexes in [`UpdateBatch::all_arguments`] of the fields of a record.
    pub value_columns: Vec<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TopRecord {
    arrival_number: u64,
    sort_key_length: usize,
    /// The sort key, then the values.
    bytes: Bytes,
}

impl TopRecord {
    #[inline]
    pub fn sort_key(&self) -> &[u8] {
        &self.bytes[..self.sort_key_length]
    }

    #[inline]
    pub fn values(&self) -> &[u8] {
        &self.bytes[self.sort_key_length..]
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TopState {
    /// Sorted by sort key, then by arrival. Ascending or descending input changes only the ends.
    records: VecDeque<TopRecord>,
    /// The total length of the records' bytes.
    byte_count: usize,
}

impl TopState {
    pub fn records(&self) -> &VecDeque<TopRecord> {
        &self.records
    }

    /// Removes the last record, and moves its allocation to `spare_buffer`.
    #[inline]
    fn evict_last(&mut self, spare_buffer: &mut Vec<u8>) {
        if let Some(record) = self.records.pop_back() {
            self.byte_count -= record.bytes.len();
            *spare_buffer = record.bytes.into_vec();
        }
    }
}

impl TopAccumulator {
    /// Returns the index at which a record belongs in `state`, or `None` if it is past the limit.
    #[inline(always)]
    fn find_index(&self, state: &TopState, sort_key: &[u8], arrival_number: u64) -> Option<usize> {
        if let Some(last) = state.records.get(self.limit - 1) {
            match sort_key.cmp(last.sort_key()) {
                Ordering::Greater => return None,
                Ordering::Equal if !self.with_ties && arrival_number >= last.arrival_number => {
                    return None;
                }
                _ if self.limit == 1 && !self.with_ties => return Some(0),
                _ => {}
            }
        }
        Some(state.records.partition_point(|record| {
            let ordering = record.sort_key().cmp(sort_key);
            ordering
                .then(record.arrival_number.cmp(&arrival_number))
                .is_lt()
        }))
    }

    /// Inserts `record` at `index`, and evicts the records that are then past the limit.
    #[inline]
    fn insert_record(
        &self,
        state: &mut TopState,
        index: usize,
        record: TopRecord,
        spare_buffer: &mut Vec<u8>,
    ) {
        if state.records.is_empty() {
            // Most groups of a large state have one record.
            state.records.reserve_exact(1);
        } else if !self.with_ties && state.records.len() == self.limit {
            state.evict_last(spare_buffer);
        }
        state.byte_count += record.bytes.len();
        state.records.insert(index, record);
        while state.records.len() > self.limit
            && let Some(last) = state.records.back()
            && last.sort_key() != state.records[self.limit - 1].sort_key()
        {
            state.evict_last(spare_buffer);
        }
    }
}

impl Accumulator for TopAccumulator {
    type State = TopState;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(state: &TopState) -> usize {
        state.records.len()
    }

    fn estimate_heap_size(state: &TopState) -> usize {
        state.records.capacity() * size_of::<TopRecord>() + state.byte_count
    }

    fn create_state(&self) -> TopState {
        TopState::default()
    }

    fn update(&self, states: &mut [TopState], batch: &UpdateBatch<'_>) {
        let get_column = |index: usize| Column::new(&batch.all_arguments[index]);
        let sort_columns = self.sort_columns.iter();
        let sort_values: Vec<_> = sort_columns.map(|key| get_column(key.column)).collect();
        let values: Vec<_> = self.value_columns.iter().copied().map(get_column).collect();
        let mut sort_key = Vec::new();
        let mut spare_buffer = Vec::new();
        batch.for_each_row(states, |state, row| {
            sort_key.clear();
            for (key, column) in self.sort_columns.iter().zip(&sort_values) {
                let value = column.get(row);
                encode_sort_value(value, key.descending, key.nulls_first, &mut sort_key);
            }
            let arrival_number = batch.get_arrival_number(row);
            let Some(index) = self.find_index(state, &sort_key, arrival_number) else {
                return;
            };
            let sort_key_length = sort_key.len();
            let length = sort_key_length + measure_row(&values, row);
            let mut bytes: Vec<u8> = std::mem::take(&mut spare_buffer);
            if !(length..=2 * length).contains(&bytes.capacity()) {
                bytes = Vec::with_capacity(length);
            }
            bytes.clone_from(&sort_key);
            encode_row(&values, row, &mut bytes);
            let record = TopRecord {
                arrival_number,
                sort_key_length,
                bytes: bytes.into(),
            };
            self.insert_record(state, index, record, &mut spare_buffer);
        });
    }

    fn merge(&self, target: &mut TopState, source: &TopState, arrival_offset: u64) {
        for record in &source.records {
            let arrival_number = record.arrival_number + arrival_offset;
            // The records are sorted, so the rest are past the limit too.
            let Some(index) = self.find_index(target, record.sort_key(), arrival_number) else {
                break;
            };
            let record = TopRecord {
                arrival_number,
                ..record.clone()
            };
            self.insert_record(target, index, record, &mut Vec::new());
        }
    }

    /// The call has no value of its own. [`super::TopRecords::expand_groups`] reads the records.
    fn evaluate<'a>(&self, _: &'a TopState, _: &'a mut Vec<u8>) -> Result<Value<'a>, ResultError> {
        Ok(Value::Null)
    }
}
