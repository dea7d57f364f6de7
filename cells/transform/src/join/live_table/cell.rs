//! The stateful half of a join with a live table.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use weir_core::state::{SegmentId, StateStorage, StateWriter};
use weir_core::{Cell, CellError, CellState, Context, EraseOutcome, ErasedKey, Input, Workers};
use weir_state::{KeyedState, Keys, LookupState, ShardLookup, UpdatePattern, create_key_matcher};

use super::rows::{NULL_ROW, TableRows};
use super::stage::{JoinBatch, KeyStage, TableUpdate};
use crate::join::keys::KeyedRecords;
use crate::join::sides::RecordSide;

pub struct LiveJoin {
    stage: Arc<KeyStage>,
    key_names: Vec<String>,
    table: LookupState<TableRows>,
    /// The table's rows of the current epoch. A clock tick can make both inputs send rows in one
    /// epoch, in an undefined order, so these apply only after its records.
    pending_updates: Vec<TableUpdate>,
    /// The values of a record that matches no row.
    null_values: Keys,
}

/// The records of one shard that match a row.
struct ShardMatches {
    /// The indexes of the records in their batch.
    record_rows: Vec<u32>,
    /// The values for each of `record_rows`.
    values: Keys,
}

fn find_matches(
    shard: ShardLookup<'_, TableRows>,
    side: &RecordSide,
    batch: &KeyedRecords,
) -> ShardMatches {
    let times = side
        .time
        .as_ref()
        .map(|time| time.get_times(&batch.records));
    let time_validity = side.get_time_validity(&batch.records);
    let mut record_rows = Vec::with_capacity(shard.rows.len());
    let mut value_rows = Vec::with_capacity(shard.rows.len());
    for (&row, id) in shard.rows.iter().zip(shard.ids) {
        let time = times.map_or(i64::MAX, |times| times[row as usize]);
        if time_validity.is_none_or(|validity| validity.is_valid(row as usize))
            && let Some(value_row) = id.and_then(|id| shard.states.find_value_row(id, time))
        {
            record_rows.push(row);
            value_rows.push(value_row);
        }
    }
    ShardMatches {
        record_rows,
        values: shard.states.values().take(&value_rows),
    }
}

impl LiveJoin {
    pub fn new(stage: Arc<KeyStage>, key_names: Vec<String>) -> Self {
        let rows = TableRows::new(stage.table_side.value_fields.clone());
        let null_values = rows.values().take(&[NULL_ROW]);
        let empty_state = KeyedState::new(stage.table_side.key.types.clone(), rows);
        Self {
            stage,
            key_names,
            table: LookupState::new(empty_state, UpdatePattern::MostlyUpdates),
            pending_updates: Vec::new(),
            null_values,
        }
    }

    fn join_records(
        &mut self,
        batch: KeyedRecords,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let side = &self.stage.record_side;
        let matches_by_shard = self.table.read_shards(
            &batch.keys,
            context.workers,
            TableRows::has_no_row,
            |shard| find_matches(shard, side, &batch),
        )?;
        let mut values = self.null_values.clone();
        let mut value_rows = vec![NULL_ROW; batch.records.row_count];
        for matches in matches_by_shard {
            for (index, &row) in matches.record_rows.iter().enumerate() {
                value_rows[row as usize] = values.row_count() as u32;
                values.push(&matches.values, index);
            }
        }
        let matched_rows =
            BooleanBuffer::collect_bool(value_rows.len(), |row| value_rows[row] != NULL_ROW);
        let columns = values.decode(&value_rows);
        side.send_joined(batch, columns, Some(&matched_rows), context.output)
    }
}

impl Cell for LiveJoin {
    type Batch = JoinBatch;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        match input {
            Input::Data(JoinBatch::Records(batch)) => return self.join_records(batch, context),
            Input::Data(JoinBatch::Table(update)) => self.pending_updates.push(update),
            Input::Control(_) | Input::Signal(_) => {}
        }
        Ok(())
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        for update in self.pending_updates.drain(..) {
            let TableUpdate {
                keys,
                times,
                values,
            } = update;
            self.table.update_shards(keys, context.workers, |shard| {
                let rows = &mut shard.state.states;
                rows.upsert_rows(&shard.ids, shard.rows, &times, &values);
                shard.state.mark_dirty(shard.ids);
            })?;
            context.output.counts.absorbed += times.len() as u64;
        }
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for LiveJoin {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        self.table.save_state(writer, workers)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        self.table.restore_state(segment, entry)
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.table.attach_storage(storage);
    }

    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        let value_fields = &self.stage.table_side.value_fields;
        match create_key_matcher(key, self.key_names.iter().map(String::as_str)) {
            Some(matcher) => Ok(EraseOutcome::Removed(self.table.erase_keys(&*matcher)?)),
            None if value_fields.index_of(&key.field).is_some() => Ok(EraseOutcome::Unsearchable),
            None => Ok(EraseOutcome::FieldNotInKey),
        }
    }
}
