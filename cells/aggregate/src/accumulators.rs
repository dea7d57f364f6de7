//! The accumulator columns of one query.

mod running;

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
pub use running::{RowFrame, RunningAccumulators};
use serde::{Deserialize, Serialize};
use weir_core::state::{self, Bytes};
use weir_core::{CellError, RejectReason, RowErrors, Type, to_row_mask};
use weir_state::{
    AccumulatorColumns, Arguments, KeyedState, MergeableColumns, SavedState, StateColumns, all_ids,
};

use crate::accumulator::column::{AccumulatorColumn, downcast_states, downcast_states_mut};
use crate::accumulator::{Accumulator, MAX_ARGUMENTS, UpdateBatch};
use crate::format_1::Format1Identities;
use crate::state_tag::{StateTag, hash_identity, hash_increment_identity};

/// The groups of a query: each key with its accumulators.
pub type Groups = KeyedState<Accumulators>;

/// The stored form of [`Groups`].
pub type SavedGroups = SavedState<SavedAccumulators>;

/// One bound call of an accumulator. Its column indexes refer to [`Arguments::columns`].
pub(crate) struct AggregateCall {
    /// The canonical text of the call. Calls with the same text share a state.
    pub text: String,
    /// `text` with the argument types. Stored states are tagged with its hash.
    pub identity: String,
    pub format_1_identities: Format1Identities,
    pub argument_columns: [Option<usize>; MAX_ARGUMENTS],
    /// A row with a null in one of these columns is skipped.
    pub non_null_columns: Vec<usize>,
    /// The column with the call's `filter (where …)` condition.
    pub filter_column: Option<usize>,
    pub result_type: Type,
    /// The calls that count the retained records on which its arguments or its filter fail.
    pub failure_calls: Vec<usize>,
}

impl AggregateCall {
    /// Returns the rows of `arguments` from `first_row` on, whose groups are `ids`.
    fn create_batch<'a>(
        &self,
        ids: &'a [u32],
        arguments: &'a Arguments,
        first_row: usize,
        arrival_offset: u64,
    ) -> UpdateBatch<'a> {
        let get_array = |index: Option<usize>| Some(&arguments.columns[index?]);
        UpdateBatch {
            group_ids: ids,
            first_row,
            arguments: self.argument_columns.map(get_array),
            all_arguments: &arguments.columns,
            row_mask: self.compute_row_mask(&arguments.columns, first_row, ids.len()),
            arrival_offset,
            positions: arguments.positions.as_deref(),
        }
    }

    /// Returns which of `row_count` rows from `first_row` on the call accumulates, or `None` if it
    /// accumulates all of them.
    fn compute_row_mask(
        &self,
        columns: &[ArrayRef],
        first_row: usize,
        row_count: usize,
    ) -> Option<BooleanBuffer> {
        let mut mask = self
            .filter_column
            .map(|column| to_row_mask(&columns[column].slice(first_row, row_count)));
        for &column in &self.non_null_columns {
            if let Some(nulls) = columns[column].nulls()
                && nulls.null_count() > 0
            {
                let non_null = nulls.inner().slice(first_row, row_count);
                mask = Some(match mask {
                    Some(mask) => &mask & &non_null,
                    None => non_null,
                });
            }
        }
        mask
    }
}

/// The state of every aggregate call of a query, for each group id.
pub struct Accumulators {
    calls: Arc<[AggregateCall]>,
    /// One column for each of `calls`.
    columns: Vec<Box<dyn AccumulatorColumn>>,
    group_count: usize,
}

/// The stored form of [`Accumulators`]: the encoded states of each call, with the call's tag.
#[derive(Serialize, Deserialize)]
pub struct SavedAccumulators(Vec<(StateTag, Bytes)>);

impl SavedAccumulators {
    fn find_bytes(&self, tag: StateTag) -> Option<&[u8]> {
        let (_, bytes) = self.0.iter().find(|(saved_tag, _)| *saved_tag == tag)?;
        Some(bytes)
    }
}

impl Clone for Accumulators {
    fn clone(&self) -> Self {
        Self {
            calls: self.calls.clone(),
            columns: self
                .columns
                .iter()
                .map(|column| column.clone_column())
                .collect(),
            group_count: self.group_count,
        }
    }
}

impl Accumulators {
    /// `columns` has an empty column for each of `calls`.
    pub(crate) fn new(calls: Vec<AggregateCall>, columns: Vec<Box<dyn AccumulatorColumn>>) -> Self {
        Self {
            calls: calls.into(),
            columns,
            group_count: 0,
        }
    }

    /// The number of groups.
    pub fn len(&self) -> usize {
        self.group_count
    }

    /// Whether there are no groups.
    pub fn is_empty(&self) -> bool {
        self.group_count == 0
    }

    pub(crate) fn calls(&self) -> &[AggregateCall] {
        &self.calls
    }

    /// Returns the states of the call at `call_index`, whose accumulator must be an `A`.
    pub(crate) fn get_states<A: Accumulator>(
        &self,
        call_index: usize,
    ) -> Result<&[A::State], CellError> {
        downcast_states::<A>(&*self.columns[call_index])
            .ok_or_else(|| CellError::Internal("a call has an unexpected accumulator".into()))
    }

    /// Returns the states of the call at `call_index`, if its accumulator is `A`.
    pub(crate) fn get_states_mut<A: Accumulator>(
        &mut self,
        call_index: usize,
    ) -> Option<&mut [A::State]> {
        downcast_states_mut::<A>(&mut *self.columns[call_index])
    }

    /// Whether the size of any state depends on its row count, as for a median.
    pub fn grows_with_rows(&self) -> bool {
        self.columns.iter().any(|column| column.grows_with_rows())
    }

    /// Estimates the allocated bytes, including the values that the states hold on the heap. It
    /// takes constant time, unless [`Self::grows_with_rows`]: then it visits each group.
    pub fn memory_size(&self) -> usize {
        self.columns.iter().map(|column| column.memory_size()).sum()
    }

    /// Appends a copy of the groups `source_ids` of `source`, and returns the new ids.
    pub fn append(&mut self, source: &Self, source_ids: &[u32]) -> Vec<u32> {
        let new_count = self.group_count + source_ids.len();
        let ids: Vec<u32> = (self.group_count as u32..new_count as u32).collect();
        self.resize(new_count);
        self.merge(&ids, source, source_ids, 0);
        ids
    }

    /// Appends empty groups or truncates, so that there are `group_count` groups.
    pub fn resize(&mut self, group_count: usize) {
        if group_count != self.group_count {
            for column in &mut self.columns {
                column.resize(group_count);
            }
            self.group_count = group_count;
        }
    }

    /// Accumulates row `first_row + n` of `arguments` into the group `ids[n]`. `arrival_offset` is
    /// the number of rows that arrived before the batch.
    pub fn update(
        &mut self,
        ids: &[u32],
        arguments: &Arguments,
        first_row: usize,
        arrival_offset: u64,
    ) {
        for (call, column) in self.calls.iter().zip(&mut self.columns) {
            column.update(&call.create_batch(ids, arguments, first_row, arrival_offset));
        }
    }

    /// Whether the call at `call_index` supports [`Self::subtract`].
    pub(crate) fn can_subtract(&self, call_index: usize) -> bool {
        self.columns[call_index].can_subtract()
    }

    /// Takes row `n` of `arguments` out of the group `ids[n]`, in each call that can subtract.
    pub(crate) fn subtract(&mut self, ids: &[u32], arguments: &Arguments) {
        for (call, column) in self.calls.iter().zip(&mut self.columns) {
            column.subtract(&call.create_batch(ids, arguments, 0, 0));
        }
    }

    /// Accumulates one row with this `arrival_number` into each group, in the call at `call_index`,
    /// which has no arguments.
    pub(crate) fn set_arrival_number(&mut self, call_index: usize, arrival_number: u64) {
        self.columns[call_index].update(&UpdateBatch {
            group_ids: &all_ids(self.group_count),
            first_row: 0,
            arguments: [None; MAX_ARGUMENTS],
            all_arguments: &[],
            row_mask: None,
            arrival_offset: arrival_number,
            positions: Some(&vec![0; self.group_count]),
        });
    }

    /// Merges the group `source_ids[n]` of `source` into the group `target_ids[n]`, adding
    /// `arrival_offset` to the arrival numbers of `source`. Both must belong to the same query.
    pub fn merge(
        &mut self,
        target_ids: &[u32],
        source: &Self,
        source_ids: &[u32],
        arrival_offset: u64,
    ) {
        for (column, source_column) in self.columns.iter_mut().zip(&source.columns) {
            column.merge(target_ids, &**source_column, source_ids, arrival_offset);
        }
    }

    /// Merges the group `source_id` into the group `target_id`, and empties the former.
    pub fn merge_within(&mut self, target_id: u32, source_id: u32) {
        for column in &mut self.columns {
            column.merge_within(target_id, source_id);
        }
    }

    /// Returns a copy of the groups `ids`.
    pub fn take(&self, ids: &[u32]) -> Self {
        Self {
            calls: self.calls.clone(),
            columns: self.columns.iter().map(|column| column.take(ids)).collect(),
            group_count: ids.len(),
        }
    }

    /// Deletes all groups except the ascending `ids`, and renumbers the remaining groups from 0.
    pub fn retain_ids(&mut self, ids: &[u32]) {
        for column in &mut self.columns {
            column.retain_ids(ids);
        }
        self.group_count = ids.len();
    }

    /// Resets the groups `ids` to their initial state. No id changes.
    pub fn reset_groups(&mut self, ids: &[u32]) {
        for column in &mut self.columns {
            column.reset_states(ids);
        }
    }

    /// Resets the state of the call at `call_index` in all groups.
    pub(crate) fn reset_call(&mut self, call_index: usize) {
        self.columns[call_index].reset_states(&all_ids(self.group_count));
    }

    /// Replaces the state of the call at `call_index` in each group with that of a single row.
    /// `arguments` has the row's only argument, for each group.
    pub(crate) fn overwrite_call(&mut self, call_index: usize, arguments: &ArrayRef) {
        self.reset_call(call_index);
        self.columns[call_index].update(&UpdateBatch {
            group_ids: &all_ids(self.group_count),
            first_row: 0,
            arguments: [Some(arguments), None],
            all_arguments: &[],
            row_mask: None,
            arrival_offset: 0,
            positions: None,
        });
    }

    /// Returns the results of the call at `call_index` for the groups `ids`. A result that cannot
    /// be represented is null, and is added to `errors` with its index in `ids`.
    pub(crate) fn evaluate_call(
        &self,
        call_index: usize,
        ids: &[u32],
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let call = &self.calls[call_index];
        let mut report_error = |row, error| {
            errors.push(
                row,
                RejectReason::Expression,
                format!("`{}` {error}", call.text),
            );
        };
        for &failure_call in &call.failure_calls {
            self.columns[failure_call].evaluate(ids, Type::Int, &mut report_error);
        }
        self.columns[call_index].evaluate(ids, call.result_type, &mut report_error)
    }

    /// Returns the stored form of the groups `ids`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if a state cannot be serialized.
    pub fn save(&self, ids: &[u32]) -> Result<SavedAccumulators, CellError> {
        let mut saved = Vec::with_capacity(self.calls.len());
        for (call, column) in self.calls.iter().zip(&self.columns) {
            saved.push((hash_identity(&call.identity), column.save(ids)?.into()));
        }
        Ok(SavedAccumulators(saved))
    }

    /// Like [`Self::save`], for the next entry of a checkpoint segment. Unless the entry
    /// `is_snapshot`, it has only the *increment* of each large state: the values since the state
    /// was last saved. All entries since the snapshot must therefore be loaded, in order.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if a state cannot be serialized.
    pub fn save_checkpoint(
        &self,
        ids: &[u32],
        is_snapshot: bool,
    ) -> Result<SavedAccumulators, CellError> {
        let mut saved = Vec::with_capacity(self.calls.len());
        for (call, column) in self.calls.iter().zip(&self.columns) {
            let states = column.save_checkpoint(ids, is_snapshot)?;
            saved.push((hash_identity(&call.identity), states.bytes.into()));
            if let Some(indexes) = states.increment_indexes {
                let tag = hash_increment_identity(&call.identity);
                saved.push((tag, state::encode(&indexes)?.into()));
            }
        }
        Ok(SavedAccumulators(saved))
    }

    /// Overwrites the groups `ids` with `saved`, or merges a saved increment into its group. A call
    /// that `saved` does not have, because a reload added it, keeps its current states.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `saved` is corrupt, or if a state from store format 1 cannot
    /// be converted.
    pub fn load(&mut self, ids: &[u32], saved: &SavedAccumulators) -> Result<(), CellError> {
        for (call, column) in self.calls.iter().zip(&mut self.columns) {
            if let Some(bytes) = saved.find_bytes(hash_identity(&call.identity)) {
                let mut increment_indexes: Option<Vec<u32>> = None;
                if column.grows_with_rows()
                    && let Some(indexes) = saved.find_bytes(hash_increment_identity(&call.identity))
                {
                    increment_indexes = Some(state::decode(indexes)?);
                }
                column.load(ids, bytes, increment_indexes.as_deref())?;
            } else if let Some(bytes) = call.format_1_identities.convert_states(&saved.0)? {
                column.load(ids, &bytes, None)?;
            }
        }
        Ok(())
    }
}

impl StateColumns for Accumulators {
    type Saved = SavedAccumulators;

    fn resize(&mut self, key_count: usize) {
        Accumulators::resize(self, key_count);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        Accumulators::retain_ids(self, ids);
    }

    fn save(&self, ids: &[u32]) -> Result<SavedAccumulators, CellError> {
        Accumulators::save(self, ids)
    }

    fn save_checkpoint(
        &self,
        ids: &[u32],
        is_snapshot: bool,
    ) -> Result<SavedAccumulators, CellError> {
        Accumulators::save_checkpoint(self, ids, is_snapshot)
    }

    fn load(&mut self, ids: &[u32], saved: SavedAccumulators) -> Result<(), CellError> {
        Accumulators::load(self, ids, &saved)
    }
}

impl MergeableColumns for Accumulators {
    fn merge(
        &mut self,
        target_ids: &[u32],
        source: &Self,
        source_ids: &[u32],
        arrival_offset: u64,
    ) {
        Accumulators::merge(self, target_ids, source, source_ids, arrival_offset);
    }

    fn take(&self, ids: &[u32]) -> Self {
        Accumulators::take(self, ids)
    }

    fn memory_size(&self) -> usize {
        Accumulators::memory_size(self)
    }

    fn warm_cache(&self) {
        for column in &self.columns {
            column.warm_cache();
        }
    }
}

impl AccumulatorColumns for Accumulators {
    fn update(
        &mut self,
        ids: &[u32],
        arguments: &Arguments,
        first_row: usize,
        arrival_offset: u64,
    ) {
        Accumulators::update(self, ids, arguments, first_row, arrival_offset);
    }

    fn grows_with_rows(&self) -> bool {
        Accumulators::grows_with_rows(self)
    }
}
