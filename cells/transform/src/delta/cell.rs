//! Applies batches of readings to the meters, and saves and restores the meters.

use std::sync::Arc;

use serde::Deserialize;
use weir_core::expr::Expr;
use weir_core::state::{self, SegmentId, StateStorage, StateWriter, convert_number};
use weir_core::{
    Cell, CellError, CellState, Column, ColumnBuilder, Context, EraseOutcome, ErasedKey, Input,
    Records, RejectReason, Rejecter, RowErrors, Scalar, Type, Value, Workers,
};
use weir_state::{KeyBatch, Keys, LookupState, SavedState, create_key_matcher};

use super::columns::{MeterColumns, SavedMeters};
use super::meter::{Amount, Meter, OnFall};

/// The segment in which store format 1 has [`Format1Readings`].
const FORMAT_1_SEGMENT: SegmentId = 0;

/// The state of one key in store format 1.
#[derive(Deserialize)]
struct Format1Readings {
    last_time: i64,
    /// The last reading of each counter.
    readings: Vec<Scalar>,
}

/// One entry of the `set` setting.
pub struct Counter {
    pub name: String,
    pub reading: Expr,
    pub growth_type: Type,
    /// The input column that the growth replaces. With `None`, the growth is appended.
    pub replaced_column: Option<usize>,
}

impl Counter {
    /// Returns the reading of each record, and adds an error to `errors` for each negative reading.
    fn evaluate_readings(
        &self,
        records: &Records,
        errors: &mut RowErrors,
    ) -> Result<Vec<Option<Amount>>, CellError> {
        let array = self.reading.evaluate_records(records, errors)?;
        let column = Column::new(&array);
        let readings: Vec<_> = (0..records.row_count)
            .map(|row| Amount::from_value(column.get(row)))
            .collect();
        for (row, reading) in readings.iter().enumerate() {
            if reading.is_some_and(Amount::is_negative) {
                let value = column.get(row);
                let message = format!("the reading {value} for `{}` is negative", self.name);
                errors.push(row, RejectReason::Malformed, message);
            }
        }
        Ok(readings)
    }
}

/// The input field that the `time` setting names.
pub struct TimeField {
    pub name: String,
    pub column: usize,
}

/// The location of one key in [`DeltaCell::meters`].
#[derive(Clone, Copy, Default)]
struct KeySlot {
    shard: usize,
    id: u32,
}

pub struct DeltaCell {
    pub key_names: Vec<String>,
    pub key_types: Arc<[Type]>,
    pub key_columns: Vec<usize>,
    pub time_field: Option<TimeField>,
    pub counters: Vec<Counter>,
    pub on_fall: OnFall,
    pub rejecter: Rejecter,
    /// In microseconds.
    pub ttl: Option<i64>,
    pub meters: LookupState<MeterColumns>,
    /// Whether the next checkpoint must delete [`FORMAT_1_SEGMENT`].
    pub has_format_1_segment: bool,
    /// Whether the keys were restored from store format 1, which has no arrival times.
    pub lacks_arrival_times: bool,
}

impl DeltaCell {
    /// Counts keys without an arrival time as having arrived at `now`.
    fn assign_arrival_times(&mut self, now: i64) {
        if std::mem::take(&mut self.lacks_arrival_times) {
            self.meters
                .get_initial_shard()
                .states
                .arrival_times
                .fill(now);
        }
    }

    /// Loads the key of each of `records` for an update, and forgets it first if it has expired.
    fn load_keys(
        &mut self,
        records: &Records,
        context: &Context<'_>,
    ) -> Result<Vec<KeySlot>, CellError> {
        let now = context.active_time;
        self.assign_arrival_times(now);
        let key_arrays = records.project_columns(&self.key_columns);
        let keys = KeyBatch::new(Keys::encode(
            &self.key_types,
            &key_arrays,
            records.row_count,
        ));
        let ttl = self.ttl;
        let slots_by_shard = self.meters.update_shards(keys, context.workers, |shard| {
            let states = &mut shard.state.states;
            for &id in &shard.ids {
                let arrival_time = std::mem::replace(&mut states.arrival_times[id as usize], now);
                if ttl.is_some_and(|ttl| arrival_time <= now - ttl) {
                    states.forget_key(id);
                }
            }
            shard.state.mark_dirty(shard.ids.iter().copied());
            let to_slot = |id| KeySlot {
                shard: shard.index,
                id,
            };
            let slots = shard.ids.iter().copied().map(to_slot);
            shard.rows.iter().copied().zip(slots).collect::<Vec<_>>()
        })?;
        let mut slots = vec![KeySlot::default(); records.row_count];
        for (row, slot) in slots_by_shard.into_iter().flatten() {
            slots[row as usize] = slot;
        }
        Ok(slots)
    }

    /// Adds an error for each row whose time is null or precedes the last time of its key, and
    /// advances the last times. `slots` has the key of each row.
    fn reject_late_rows(&mut self, records: &Records, slots: &[KeySlot], errors: &mut RowErrors) {
        let Some(TimeField { name, column }) = &self.time_field else {
            return;
        };
        let time_array = &records.columns[*column];
        errors.push_null_rows(time_array, RejectReason::Malformed, || {
            format!("the time `{name}` is null")
        });
        let mut states_by_shard = self.meters.list_states_mut();
        let times = Column::new(time_array).as_integers();
        for row in errors.valid_row_mask(records.row_count).set_indices() {
            let KeySlot { shard, id } = slots[row];
            let last_time = &mut states_by_shard[shard].last_times[id as usize];
            if times[row] < *last_time {
                let message = format!(
                    "the reading at {} is older than the previous reading of its key, at {}",
                    Value::Time(times[row]),
                    Value::Time(*last_time)
                );
                errors.push(row, RejectReason::Late, message);
            }
            *last_time = times[row].max(*last_time);
        }
    }

    /// Converts an `entry` of [`FORMAT_1_SEGMENT`]. Each last reading becomes a baseline.
    fn restore_format_1(&mut self, entry: &[u8]) -> Result<(), CellError> {
        let stored: SavedState<Vec<Format1Readings>> = state::decode(entry)?;
        let mut states = Vec::with_capacity(stored.states.len());
        for Format1Readings {
            last_time,
            readings,
        } in stored.states
        {
            let mut meters = Vec::with_capacity(readings.len());
            for (reading, counter) in readings.iter().zip(&self.counters) {
                let baseline = convert_number(reading.as_value(), counter.growth_type)?;
                meters.push(Meter::with_baseline(Amount::from_value(baseline)));
            }
            states.push(SavedMeters {
                last_time,
                arrival_time: i64::MIN,
                meters,
            });
        }
        self.has_format_1_segment = true;
        self.lacks_arrival_times = true;
        self.meters.get_initial_shard().load(SavedState {
            keys: stored.keys,
            states,
        })?;
        Ok(())
    }
}

impl Cell for DeltaCell {
    type Batch = Records;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let Input::Data(records) = input else {
            return Ok(());
        };
        let slots = self.load_keys(&records, context)?;

        let mut errors = RowErrors::default();
        let mut readings_by_counter = Vec::with_capacity(self.counters.len());
        for counter in &self.counters {
            readings_by_counter.push(counter.evaluate_readings(&records, &mut errors)?);
        }
        self.reject_late_rows(&records, &slots, &mut errors);
        let valid_rows = errors.valid_row_mask(records.row_count);

        let mut states_by_shard = self.meters.list_states_mut();
        let mut columns = records.columns.clone();
        for (counter_index, readings) in readings_by_counter.into_iter().enumerate() {
            let counter = &self.counters[counter_index];
            let mut growths = ColumnBuilder::new(counter.growth_type, records.row_count);
            for (row, (slot, reading)) in slots.iter().zip(readings).enumerate() {
                let meter = states_by_shard[slot.shard].get_meter_mut(slot.id, counter_index);
                let growth = match reading {
                    Some(reading) if valid_rows.value(row) => meter.update(reading, self.on_fall),
                    _ => None,
                };
                let value = growth.and_then(|growth| growth.to_value(counter.growth_type));
                if growth.is_some() && value.is_none() {
                    let message = format!(
                        "the growth of `{}` overflows {}",
                        counter.name, counter.growth_type
                    );
                    errors.push(row, RejectReason::Expression, message);
                }
                growths.push(value.unwrap_or(Value::Null));
            }
            match counter.replaced_column {
                Some(column) => columns[column] = growths.finish(),
                None => columns.push(growths.finish()),
            }
        }
        let results = records.with_columns(columns);
        let results =
            self.rejecter
                .remove_failed_rows(&records, results, errors, context.output)?;
        context.output.pass_records(results);
        Ok(())
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.assign_arrival_times(context.active_time);
        if let Some(ttl) = self.ttl {
            self.meters.remove_expired(context.active_time, ttl);
        }
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for DeltaCell {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        if self.has_format_1_segment {
            writer.clear(FORMAT_1_SEGMENT..=FORMAT_1_SEGMENT);
            self.has_format_1_segment = false;
        }
        self.meters.save_state(writer, workers)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            FORMAT_1_SEGMENT => self.restore_format_1(entry),
            _ => self.meters.restore_state(segment, entry),
        }
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.meters.attach_storage(storage);
    }

    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        match create_key_matcher(key, self.key_names.iter().map(String::as_str)) {
            Some(matcher) => Ok(EraseOutcome::Removed(self.meters.erase_keys(&*matcher)?)),
            None => Ok(EraseOutcome::FieldNotInKey),
        }
    }
}
