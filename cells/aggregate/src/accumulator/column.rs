//! A type-erased column with the state of one accumulator for each group.

use std::any::Any;

use arrow_array::ArrayRef;
use parking_lot::Mutex;
use weir_core::{CellError, ColumnBuilder, Type, Value, state};
use weir_state::{retain_values, warm_cache};

use super::increments::Increments;
use super::sliding::SlidingColumn;
use super::{Accumulator, ResultError, UpdateBatch};

/// The heap size of states that do not grow is estimated from at most this many of them.
const MAX_SAMPLED_STATES: usize = 256;

/// The states of one column in a checkpoint entry.
pub(crate) struct CheckpointedStates {
    /// The encoded states, as from [`AccumulatorColumn::save`].
    pub bytes: Vec<u8>,
    /// The ascending indexes of the encoded states that are increments. `None` if no state is large
    /// enough to have an increment.
    pub increment_indexes: Option<Vec<u32>>,
}

/// The states of one [`Accumulator`], indexed by group id. Each method processes many groups, so
/// that dynamic dispatch happens once per batch.
pub(crate) trait AccumulatorColumn: Any + Send + Sync {
    fn grows_with_rows(&self) -> bool;

    /// Estimates the allocated bytes.
    fn memory_size(&self) -> usize;

    fn resize(&mut self, group_count: usize);

    fn update(&mut self, batch: &UpdateBatch<'_>);

    fn can_subtract(&self) -> bool;

    fn subtract(&mut self, batch: &UpdateBatch<'_>);

    /// Merges the state `source_ids[n]` of `source`, a column of the same accumulator, into the
    /// state `target_ids[n]`.
    fn merge(
        &mut self,
        target_ids: &[u32],
        source: &dyn AccumulatorColumn,
        source_ids: &[u32],
        arrival_offset: u64,
    );

    /// Merges the state `source_id` into the state `target_id`, and resets the former.
    fn merge_within(&mut self, target_id: u32, source_id: u32);

    /// Returns the results of the states `ids`, as type `ty`. A result that cannot be represented
    /// is null, and `report_error` receives its index in `ids`.
    fn evaluate(
        &self,
        ids: &[u32],
        ty: Type,
        report_error: &mut dyn FnMut(usize, ResultError),
    ) -> ArrayRef;

    /// Appends the result of the state `id` to `results`, unless it cannot be represented. `buffer`
    /// must be empty.
    fn append_result(
        &self,
        id: u32,
        buffer: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError>;

    /// Returns a column of sliding frames of the same accumulator, with no keys.
    fn create_sliding_column(&self) -> Box<dyn SlidingColumn>;

    /// Returns a copy of the states `ids`.
    fn take(&self, ids: &[u32]) -> Box<dyn AccumulatorColumn>;

    /// Returns a copy of all states and their increments.
    fn clone_column(&self) -> Box<dyn AccumulatorColumn>;

    /// Deletes all states except the ascending `ids`, and renumbers the remaining states from 0.
    fn retain_ids(&mut self, ids: &[u32]);

    /// Resets the states `ids` to their initial value.
    fn reset_states(&mut self, ids: &[u32]);

    fn warm_cache(&self);

    /// Encodes the states `ids` with bincode.
    fn save(&self, ids: &[u32]) -> Result<Vec<u8>, CellError>;

    /// Like `save`, but unless `is_snapshot`, encodes the increment of each state that has one.
    /// Starts a new increment for each large state.
    fn save_checkpoint(
        &self,
        ids: &[u32],
        is_snapshot: bool,
    ) -> Result<CheckpointedStates, CellError>;

    /// Loads `bytes` from `save` or `save_checkpoint` into the states `ids`. Merges the encoded
    /// states at `increment_indexes`, and overwrites with the others.
    fn load(
        &mut self,
        ids: &[u32],
        bytes: &[u8],
        increment_indexes: Option<&[u32]>,
    ) -> Result<(), CellError>;
}

struct TypedColumn<A: Accumulator> {
    accumulator: A,
    states: Vec<A::State>,
    /// The mutex lets a checkpoint run while a reader shares the column. Updates do not lock.
    increments: Mutex<Increments<A>>,
}

/// Creates a column of `accumulator` with no groups.
pub(crate) fn create_column(accumulator: impl Accumulator) -> Box<dyn AccumulatorColumn> {
    Box::new(TypedColumn {
        accumulator,
        states: Vec::new(),
        increments: Mutex::default(),
    })
}

/// Returns the states of `column`, if it is a column of `A`.
pub(crate) fn downcast_states<A: Accumulator>(
    column: &dyn AccumulatorColumn,
) -> Option<&[A::State]> {
    let column = (column as &dyn Any).downcast_ref::<TypedColumn<A>>()?;
    Some(&column.states)
}

/// Like [`downcast_states`]. Changes to the states are not tracked for
/// incremental checkpoints.
pub(crate) fn downcast_states_mut<A: Accumulator>(
    column: &mut dyn AccumulatorColumn,
) -> Option<&mut [A::State]> {
    let column = (column as &mut dyn Any).downcast_mut::<TypedColumn<A>>()?;
    Some(&mut column.states)
}

impl<A: Accumulator> AccumulatorColumn for TypedColumn<A> {
    fn grows_with_rows(&self) -> bool {
        A::GROWS_WITH_ROWS
    }

    fn memory_size(&self) -> usize {
        // The sizes of growing states are too skewed for a sample.
        let step = if A::GROWS_WITH_ROWS {
            1
        } else {
            self.states.len() / MAX_SAMPLED_STATES + 1
        };
        let sample = self.states.iter().step_by(step);
        let heap_bytes = sample.map(A::estimate_heap_size).sum::<usize>() * step;
        self.states.capacity() * size_of::<A::State>()
            + heap_bytes
            + self.increments.lock().memory_size()
    }

    fn resize(&mut self, group_count: usize) {
        self.increments.get_mut().truncate(group_count);
        self.states
            .resize(group_count, self.accumulator.create_state());
    }

    fn update(&mut self, batch: &UpdateBatch<'_>) {
        self.accumulator.update(&mut self.states, batch);
        self.increments.get_mut().update(&self.accumulator, batch);
    }

    fn can_subtract(&self) -> bool {
        A::CAN_SUBTRACT
    }

    fn subtract(&mut self, batch: &UpdateBatch<'_>) {
        self.accumulator.subtract(&mut self.states, batch);
    }

    fn merge(
        &mut self,
        target_ids: &[u32],
        source: &dyn AccumulatorColumn,
        source_ids: &[u32],
        arrival_offset: u64,
    ) {
        let Some(source) = (source as &dyn Any).downcast_ref::<Self>() else {
            unreachable!("only columns of the same query are merged")
        };
        let increments = self.increments.get_mut();
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            let source = &source.states[source_id as usize];
            let target = &mut self.states[target_id as usize];
            self.accumulator.merge(target, source, arrival_offset);
            if let Some(increment) = increments.get_mut(target_id) {
                self.accumulator.merge(increment, source, arrival_offset);
            }
        }
    }

    fn merge_within(&mut self, target_id: u32, source_id: u32) {
        let initial_state = self.accumulator.create_state();
        let mut source = std::mem::replace(&mut self.states[source_id as usize], initial_state);
        let target = &mut self.states[target_id as usize];
        let increments = self.increments.get_mut();
        increments.remove(&self.accumulator, source_id);
        // Copying the smaller state keeps a long chain of merges from taking quadratic time.
        if A::count_values(&source) > A::count_values(target) {
            std::mem::swap(target, &mut source);
            increments.remove(&self.accumulator, target_id);
        }
        self.accumulator.merge(target, &source, 0);
        if let Some(increment) = increments.get_mut(target_id) {
            self.accumulator.merge(increment, &source, 0);
        }
    }

    fn evaluate(
        &self,
        ids: &[u32],
        ty: Type,
        report_error: &mut dyn FnMut(usize, ResultError),
    ) -> ArrayRef {
        let mut results = ColumnBuilder::new(ty, ids.len());
        let mut buffer = Vec::new();
        for (row, &id) in ids.iter().enumerate() {
            buffer.clear();
            match self
                .accumulator
                .evaluate(&self.states[id as usize], &mut buffer)
            {
                Ok(value) => results.push(value),
                Err(error) => {
                    report_error(row, error);
                    results.push(Value::Null);
                }
            }
        }
        results.finish()
    }

    fn append_result(
        &self,
        id: u32,
        buffer: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError> {
        results.push(
            self.accumulator
                .evaluate(&self.states[id as usize], buffer)?,
        );
        Ok(())
    }

    fn create_sliding_column(&self) -> Box<dyn SlidingColumn> {
        self.accumulator.create_sliding_column()
    }

    fn take(&self, ids: &[u32]) -> Box<dyn AccumulatorColumn> {
        let states = ids.iter().map(|&id| self.states[id as usize].clone());
        Box::new(Self {
            accumulator: self.accumulator.clone(),
            states: states.collect(),
            increments: Mutex::default(),
        })
    }

    fn clone_column(&self) -> Box<dyn AccumulatorColumn> {
        Box::new(Self {
            accumulator: self.accumulator.clone(),
            states: self.states.clone(),
            increments: Mutex::new(self.increments.lock().clone()),
        })
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.states, ids, 1);
        self.increments.get_mut().retain_ids(ids);
    }

    fn reset_states(&mut self, ids: &[u32]) {
        for &id in ids {
            self.states[id as usize] = self.accumulator.create_state();
            self.increments.get_mut().remove(&self.accumulator, id);
        }
    }

    fn warm_cache(&self) {
        warm_cache(&self.states);
    }

    fn save(&self, ids: &[u32]) -> Result<Vec<u8>, CellError> {
        let states: Vec<_> = ids.iter().map(|&id| &self.states[id as usize]).collect();
        state::encode(&states)
    }

    fn save_checkpoint(
        &self,
        ids: &[u32],
        is_snapshot: bool,
    ) -> Result<CheckpointedStates, CellError> {
        let mut increments = self.increments.lock();
        let mut increment_indexes = Vec::new();
        let mut states = Vec::with_capacity(ids.len());
        for (index, &id) in (0..).zip(ids) {
            states.push(match increments.get(id) {
                Some(increment) if !is_snapshot => {
                    increment_indexes.push(index);
                    increment
                }
                _ => &self.states[id as usize],
            });
        }
        let bytes = state::encode(&states)?;
        let mut has_large_state = false;
        for &id in ids {
            has_large_state |= increments.restart(&self.accumulator, id, &self.states[id as usize]);
        }
        Ok(CheckpointedStates {
            bytes,
            increment_indexes: has_large_state.then_some(increment_indexes),
        })
    }

    fn load(
        &mut self,
        ids: &[u32],
        bytes: &[u8],
        increment_indexes: Option<&[u32]>,
    ) -> Result<(), CellError> {
        let saved: Vec<A::State> = state::decode(bytes)?;
        if saved.len() != ids.len() {
            let message = format!("there are {} states for {} keys", saved.len(), ids.len());
            return Err(CellError::State(message));
        }
        let increments = self.increments.get_mut();
        for ((index, &id), saved_state) in (0..).zip(ids).zip(saved) {
            let state = &mut self.states[id as usize];
            let Some(increment_indexes) = increment_indexes else {
                *state = saved_state;
                increments.remove(&self.accumulator, id);
                continue;
            };
            if increment_indexes.binary_search(&index).is_ok() {
                self.accumulator.merge(state, &saved_state, 0);
            } else {
                *state = saved_state;
            }
            increments.restart(&self.accumulator, id, state);
        }
        Ok(())
    }
}
