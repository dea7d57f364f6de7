//! The ordered half of a `running` cell.

use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_aggregate::{KeyFilter, RowFrame, RunningAccumulators};
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{
    Cell, CellError, CellState, Column, ColumnBuilder, Context, EraseOutcome, ErasedKey, Input,
    KeyCondition, Records, RejectReason, RowErrors, Type, Value, Workers,
};
use weir_state::{KeyBatch, KeyedState, Keys, LookupState, UpdatePattern, create_key_matcher};

use super::columns::RunningColumns;
use super::reset::{remove_empty_keys, reset_matching_keys};
use super::stage::{Frame, RunningBatch, RunningPlan};
use crate::key_slot::KeySlot;

const ARRIVAL_COUNT_SEGMENT: SegmentId = 0;

pub struct RunningCell {
    plan: Arc<RunningPlan>,
    state: LookupState<RunningColumns>,
    /// The number of records so far, which orders them for `first` and `last`.
    arrival_count: u64,
    /// The number of keys that have been reset since empty keys were last deleted.
    reset_count: usize,
}

impl RunningCell {
    pub fn new(plan: Arc<RunningPlan>, empty_columns: RunningColumns) -> Self {
        let grows_with_rows = empty_columns.accumulators.grows_with_rows();
        let empty_state = KeyedState::new(plan.key_types.clone(), empty_columns);
        let mut state = LookupState::new(empty_state, UpdatePattern::MostlyUpdates);
        if grows_with_rows {
            state = state.with_growing_values();
        }
        Self {
            plan,
            state,
            arrival_count: 0,
            reset_count: 0,
        }
    }

    /// Loads each of `keys` for an update, and forgets it first if it has expired.
    fn load_keys(&mut self, keys: Keys, context: &Context<'_>) -> Result<Vec<KeySlot>, CellError> {
        let now = context.active_time;
        let ttl = self.plan.ttl;
        let mut slots = vec![KeySlot::default(); keys.row_count()];
        let batch = KeyBatch::new(keys);
        let slots_by_shard = self.state.update_shards(batch, context.workers, |shard| {
            let columns = &mut shard.state.states;
            for &id in &shard.ids {
                let progress = &mut columns.progress[id as usize];
                let last_arrival = std::mem::replace(&mut progress.last_arrival, now);
                if progress.row_count > 0 && ttl.is_some_and(|ttl| last_arrival <= now - ttl) {
                    columns.reset_key(id);
                }
            }
            shard.state.mark_dirty(shard.ids.iter().copied());
            let to_slot = |&id: &u32| KeySlot {
                shard: shard.index as u32,
                id,
            };
            let slots = shard.ids.iter().map(to_slot);
            shard.rows.iter().copied().zip(slots).collect::<Vec<_>>()
        })?;
        for (row, slot) in slots_by_shard.into_iter().flatten() {
            slots[row as usize] = slot;
        }
        Ok(slots)
    }

    fn process_batch(
        &mut self,
        batch: RunningBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let RunningBatch {
            records,
            keys,
            arguments,
            lag_values,
            mut errors,
        } = batch;
        let slots = self.load_keys(keys, context)?;
        let plan = &*self.plan;
        let mut shards = self.state.list_states_mut();
        let (frames, row_numbers) =
            advance_frames(&plan.frame, &records, &slots, &mut shards, &mut errors);

        // The row numbers also fill the columns that no expression reads yet, or at all.
        let mut columns = records.columns.clone();
        columns.resize(plan.layout.first_call, row_numbers);
        for (index, (lag, values)) in plan.lags.iter().zip(&lag_values).enumerate() {
            let values = Column::new(values);
            let mut results = ColumnBuilder::new(lag.value.ty(), records.row_count);
            for (row, frame) in frames.iter().enumerate() {
                match frame {
                    Some(frame) => {
                        let column = &mut shards[frame.shard as usize].lags[index];
                        column.push_value(frame.id, values.get(row), &mut results);
                    }
                    None => results.push(Value::Null),
                }
            }
            columns[plan.layout.first_lag + index] = results.finish();
        }
        let shards = shards.into_iter();
        let mut accumulators: Vec<_> = shards.map(|shard| &mut shard.accumulators).collect();
        columns.extend(RunningAccumulators::scan_rows(
            &mut accumulators,
            &frames,
            &arguments,
            self.arrival_count,
            &mut errors,
        ));
        self.arrival_count += records.row_count as u64;

        let mut extended = records.with_columns(columns);
        for (column, result) in (plan.layout.first_result..).zip(&plan.select) {
            extended.columns[column] = result.evaluate_records(&extended, &mut errors)?;
        }
        let results = records.with_columns(extended.project_columns(&plan.output_columns));
        let results =
            plan.rejecter
                .remove_failed_rows(&records, results, errors, context.output)?;
        context.output.pass_records(results);
        Ok(())
    }

    fn reset_keys(
        &mut self,
        condition: Option<KeyCondition>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        match condition {
            Some(condition) => {
                let filter = KeyFilter::bind(&condition, &self.plan.key_fields)?;
                self.reset_count +=
                    reset_matching_keys(&mut self.state, filter, &self.plan, workers)?;
            }
            None => self.state.reset(),
        }
        Ok(())
    }
}

/// Counts each of `records` in its key, and returns its frame and its row number. A record that has
/// one of `errors` has no frame. Late records are added to `errors`.
fn advance_frames(
    frame: &Frame,
    records: &Records,
    slots: &[KeySlot],
    shards: &mut [&mut RunningColumns],
    errors: &mut RowErrors,
) -> (Vec<Option<RowFrame>>, ArrayRef) {
    let times = match frame {
        Frame::Range { time_column, .. } => {
            Column::new(&records.columns[*time_column]).as_integers()
        }
        Frame::Unbounded | Frame::Rows(_) => &[],
    };
    let mut frames = vec![None; records.row_count];
    let mut row_numbers = vec![0; records.row_count];
    for row in errors.valid_row_mask(records.row_count).set_indices() {
        let KeySlot { shard, id } = slots[row];
        let progress = &mut shards[shard as usize].progress[id as usize];
        let row_number = progress.row_count + 1;
        let ordinals = match *frame {
            Frame::Unbounded => 1..=row_number,
            Frame::Rows(row_count) => row_number - row_count + 1..=row_number,
            Frame::Range { .. } if times[row] < progress.last_time => {
                let message = format!(
                    "the record at {} is older than the previous record of its key, at {}",
                    Value::Time(times[row]),
                    Value::Time(progress.last_time)
                );
                errors.push(row, RejectReason::Late, message);
                continue;
            }
            Frame::Range { length, .. } => {
                progress.last_time = times[row];
                times[row] - length..=times[row]
            }
        };
        progress.row_count = row_number;
        row_numbers[row] = row_number;
        frames[row] = Some(RowFrame {
            shard,
            id,
            ordinal: *ordinals.end(),
            min_ordinal: *ordinals.start(),
        });
    }
    (frames, ColumnBuilder::from_ints(Type::Int, row_numbers))
}

impl Cell for RunningCell {
    type Batch = RunningBatch;

    fn handle_input(
        &mut self,
        input: Input<RunningBatch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        match input {
            Input::Data(batch) => self.process_batch(batch, context),
            // The contract admits only resets.
            Input::Control(control) => self.reset_keys(control.condition, context.workers),
            Input::Signal(_) => Ok(()),
        }
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        if let Some(ttl) = self.plan.ttl {
            self.state.remove_expired(context.active_time, ttl);
        }
        if remove_empty_keys(&mut self.state, self.reset_count) {
            self.reset_count = 0;
        }
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for RunningCell {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        writer.replace(ARRIVAL_COUNT_SEGMENT, &self.arrival_count)?;
        self.state.save_state(writer, workers)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            ARRIVAL_COUNT_SEGMENT => self.arrival_count = state::decode(entry)?,
            _ => self.state.restore_state(segment, entry)?,
        }
        Ok(())
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.state.attach_storage(storage);
    }

    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        match create_key_matcher(key, self.plan.key_fields.names()) {
            Some(matcher) => Ok(EraseOutcome::Removed(self.state.erase_keys(&*matcher)?)),
            None => Ok(EraseOutcome::FieldNotInKey),
        }
    }
}
