//! The stateful half of the `dedupe` cell.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_buffer::BooleanBufferBuilder;
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{Cell, CellError, CellState, Context, EraseOutcome, ErasedKey, Input, Workers};
use weir_state::{
    KeyedState, LookupState, SavedState, ShardUpdate, UpdatePattern, create_key_matcher,
};

use super::arrival_times::{ArrivalTimes, NEVER, UNKNOWN, encode_times};
use super::stage::{KeyEncoder, KeyedRecords};

/// The segment in which store format 1 has all keys.
const FORMAT_1_SEGMENT: SegmentId = 0;

pub struct DedupeCell {
    stage: Arc<KeyEncoder>,
    seen_keys: LookupState<ArrivalTimes>,
    /// In microseconds.
    ttl: Option<i64>,
    /// Whether the next checkpoint must delete [`FORMAT_1_SEGMENT`].
    has_format_1_segment: bool,
    /// Whether any key may have the time [`UNKNOWN`].
    has_unknown_times: bool,
}

/// Sets the time of each new or expired key of `shard` to `now`, and returns the other rows. A key
/// has expired if its time is at most `expiry_time`.
fn find_duplicate_rows(
    shard: ShardUpdate<'_, ArrivalTimes>,
    now: i64,
    expiry_time: i64,
) -> Vec<u32> {
    let ShardUpdate {
        state,
        rows,
        mut ids,
        ..
    } = shard;
    let mut duplicate_rows = Vec::new();
    let mut rows = rows.iter();
    ids.retain(|&id| {
        let row = rows.next();
        let arrival_time = &mut state.states.0[id as usize];
        let is_forwarded = *arrival_time <= expiry_time;
        if is_forwarded {
            *arrival_time = now;
        } else {
            duplicate_rows.extend(row);
        }
        is_forwarded
    });
    if !ids.is_empty() {
        state.mark_dirty(ids);
    }
    duplicate_rows
}

impl DedupeCell {
    pub fn new(stage: Arc<KeyEncoder>, ttl: Option<i64>) -> Self {
        let empty_state = KeyedState::new(stage.key_types.clone(), ArrivalTimes::default());
        Self {
            stage,
            seen_keys: LookupState::new(empty_state, UpdatePattern::MostlyInserts),
            ttl,
            has_format_1_segment: false,
            has_unknown_times: false,
        }
    }

    /// Counts keys without an arrival time as having arrived at `now`.
    fn assign_unknown_times(&mut self, now: i64) {
        if std::mem::take(&mut self.has_unknown_times) {
            for time in &mut self.seen_keys.get_initial_shard().states.0 {
                *time = if *time == UNKNOWN { now } else { *time };
            }
        }
    }

    fn forward_new_records(
        &mut self,
        batch: KeyedRecords,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let KeyedRecords { records, keys } = batch;
        let now = context.active_time;
        self.assign_unknown_times(now);
        let expiry_time = self.ttl.map_or(NEVER, |ttl| now - ttl);
        let duplicates_by_shard = self
            .seen_keys
            .update_shards(keys, context.workers, |shard| {
                find_duplicate_rows(shard, now, expiry_time)
            })?;
        self.stage
            .is_state_split
            .store(self.seen_keys.is_split(), Relaxed);

        let mut is_forwarded = BooleanBufferBuilder::new(records.row_count);
        is_forwarded.append_n(records.row_count, true);
        for row in duplicates_by_shard.into_iter().flatten() {
            is_forwarded.set_bit(row as usize, false);
        }
        let forwarded = records.filter(&is_forwarded.finish())?;
        context.output.counts.duplicates += (records.row_count - forwarded.row_count) as u64;
        context.output.pass_records(forwarded);
        Ok(())
    }
}

impl Cell for DedupeCell {
    type Batch = KeyedRecords;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        match input {
            Input::Data(batch) => self.forward_new_records(batch, context),
            // The contract admits only resets.
            Input::Control(_) => {
                self.seen_keys.reset();
                self.stage.is_state_split.store(false, Relaxed);
                Ok(())
            }
            Input::Signal(_) => Ok(()),
        }
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.assign_unknown_times(context.active_time);
        if let Some(ttl) = self.ttl {
            self.seen_keys.remove_expired(context.active_time, ttl);
        }
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for DedupeCell {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        if std::mem::take(&mut self.has_format_1_segment) {
            writer.clear(FORMAT_1_SEGMENT..=FORMAT_1_SEGMENT);
        }
        self.seen_keys.save_state(writer, workers)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        if segment != FORMAT_1_SEGMENT {
            return self.seen_keys.restore_state(segment, entry);
        }
        self.has_format_1_segment = true;
        self.has_unknown_times = true;
        let SavedState::<Vec<i64>> { keys, states } = state::decode(entry)?;
        let states = encode_times(states.into_iter());
        self.seen_keys
            .get_initial_shard()
            .load(SavedState { keys, states })?;
        Ok(())
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.seen_keys.attach_storage(storage);
    }

    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        match create_key_matcher(key, self.stage.key_names.iter().map(String::as_str)) {
            Some(matcher) => Ok(EraseOutcome::Removed(self.seen_keys.erase_keys(&*matcher)?)),
            None => Ok(EraseOutcome::FieldNotInKey),
        }
    }
}
