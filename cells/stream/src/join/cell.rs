//! The ordered half of a `stream_join`: it schedules the updates of the state, and checkpoints it.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::time::SECOND;
use weir_core::{
    Cell, CellError, CellState, Context, EraseOutcome, ErasedKey, Input, Message, Origin,
    PartitionId, PartitionStatus, SequenceNumber, Side, Sides, Signal, Workers,
};
use weir_state::{KeyedState, LookupState, UpdatePattern, create_key_matcher};

use super::columns::{ExpiryClock, JoinColumns};
use super::event_clock::EventClock;
use super::output::PairEmitter;
use super::pairs::{DuePair, Pair, PairCursor, RowLocation};
use super::plan::JoinPlan;
use super::probe::{AcceptedBatch, Probe, RowRange};
use super::rows::Position;
use super::stage::JoinBatch;
use super::timers::{DueTimer, Timers};

const ARRIVAL_COUNT_SEGMENT: SegmentId = 0;
/// This and the next segment follow those of the [`LookupState`].
const CLOCK_SEGMENT: SegmentId = 1024;
const TIMER_SEGMENT: SegmentId = 1025;

/// The maximum number of keys that are loaded at once for timers that no record has triggered.
const MAX_TIMERS_PER_UPDATE: usize = 8192;
/// A sweep visits every key in memory. It waits for as many records, or for this active time.
const MAX_SWEEP_INTERVAL: i64 = 10 * SECOND;

/// A pending left row that is due.
struct DueRow {
    position: Position,
    location: RowLocation,
}

/// `handle_input` only queues a batch. `poll_output` then emits, in this order, the left rows of
/// the keys that have expired, the rows that the batch causes, and the other left rows that are due.
pub struct JoinCell {
    plan: Arc<JoinPlan>,
    rows: LookupState<JoinColumns>,
    /// Empty in an inner join.
    timers: Timers,
    /// `None` without `wait`.
    clock: Option<EventClock>,
    /// The latest cutoff whose timers have all fired.
    retention_cutoff: Option<i64>,
    arrival_count: u64,
    /// A side is not stored once nothing can need its rows.
    is_stored: Sides<bool>,
    queued_batch: Option<JoinBatch>,
    emitter: Option<PairEmitter>,
    /// The partition of the signal that is being processed, to which the rows that it makes due
    /// belong. Other rows without a triggering record have a partition of their own.
    signal_partition: Option<PartitionId>,
    /// Whether that own partition has rows, and would hold back a downstream watermark.
    has_open_partition: bool,
    is_epoch_ending: bool,
    has_input_ended: bool,
    /// The `arrival_count` at the last sweep.
    swept_arrival_count: u64,
    next_sweep_time: i64,
}

impl JoinCell {
    pub fn new(plan: Arc<JoinPlan>, idle_timeout: i64) -> Self {
        let expiry_clock = match plan.wait {
            Some(_) => ExpiryClock::Watermark,
            None => ExpiryClock::ArrivalTime,
        };
        let empty_state = KeyedState::new(plan.key_types.clone(), JoinColumns::new(expiry_clock));
        Self {
            rows: LookupState::new(empty_state, UpdatePattern::MostlyUpdates).with_growing_values(),
            timers: Timers::new(plan.key_types.clone(), plan.ttl.is_some()),
            clock: plan.wait.map(|wait| EventClock::new(wait, idle_timeout)),
            retention_cutoff: None,
            arrival_count: 0,
            is_stored: Sides::from_fn(|_| true),
            queued_batch: None,
            emitter: None,
            signal_partition: None,
            has_open_partition: false,
            is_epoch_ending: false,
            has_input_ended: false,
            swept_arrival_count: 0,
            next_sweep_time: i64::MIN,
            plan,
        }
    }

    /// Returns the position before which a left row can have no further match.
    fn get_due_end(&self) -> Position {
        match &self.clock {
            _ if self.has_input_ended => Position::END,
            Some(clock) => Position::from_time(clock.cutoff() - self.plan.interval.upper),
            None => Position::from_time(i64::MIN),
        }
    }

    /// Inserts `input`, and returns the range of each of its records. Also returns the pending rows
    /// of `due_timers` before `due_end`, timer by timer, and sets those timers to their next rows.
    fn update_state(
        &mut self,
        input: Option<&AcceptedBatch>,
        due_timers: &[DueTimer],
        due_end: Position,
        context: &Context<'_>,
    ) -> Result<(Vec<RowRange>, Vec<DueRow>), CellError> {
        let probe = Probe {
            plan: &self.plan,
            input,
            due_timers,
            due_end,
            is_stored: self.is_stored.clone(),
            retention_cutoff: self.retention_cutoff,
            active_time: context.active_time,
        };
        let mut ranges = probe.run(&mut self.rows, self.timers.keys(), context.workers)?;
        let timer_ranges = ranges.split_off(ranges.len() - due_timers.len());
        let shards = self.rows.list_states_mut();
        let mut due_rows = Vec::new();
        for (timer, RowRange { slot, indexes }) in due_timers.iter().zip(timer_ranges) {
            let entries = shards[slot.shard as usize]
                .get_rows(slot.id, Side::Left)
                .entries();
            if let Some(next) = entries.get(indexes.end) {
                self.timers.set_timer(timer.id, next.position);
            }
            for index in indexes.filter(|&index| entries[index].is_pending) {
                due_rows.push(DueRow {
                    position: entries[index].position,
                    location: RowLocation::Stored {
                        slot,
                        index: index as u32,
                    },
                });
            }
        }
        Ok((ranges, due_rows))
    }

    /// Numbers the records of `batch`, sets their timers, and counts those that are not rejected.
    fn accept_batch(&mut self, batch: JoinBatch, context: &mut Context<'_>) -> AcceptedBatch {
        let row_count = batch.records.row_count;
        let valid_rows = batch.errors.valid_row_mask(row_count);
        let input = AcceptedBatch {
            arrival_offset: self.arrival_count,
            active_rows: &valid_rows & &batch.has_key,
            valid_rows,
            batch,
        };
        self.arrival_count += row_count as u64;
        let counts = &mut context.output.counts;
        counts.absorbed += input.active_rows.count_set_bits() as u64;
        for row in (&input.valid_rows ^ &input.active_rows).set_indices() {
            match input.batch.get_side(row) {
                Side::Left if self.plan.is_left_join => counts.absorbed += 1,
                _ => counts.filtered += 1,
            }
        }
        if self.plan.is_left_join {
            let keys = &input.batch.keys;
            for row in input.active_rows.set_indices() {
                let is_left = input.batch.get_side(row) == Side::Left;
                let left_position = is_left.then(|| input.get_position(row));
                self.timers
                    .observe_record(keys, row, left_position, context.active_time);
            }
        }
        input
    }

    fn begin_batch(
        &mut self,
        mut batch: JoinBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let cutoffs = match &mut self.clock {
            Some(clock) => clock.observe_batch(&mut batch, context.now),
            None => Vec::new(),
        };
        let mut input = self.accept_batch(batch, context);
        let due_end = self.get_due_end();
        let due_timers: Vec<_> = std::iter::from_fn(|| self.timers.pop_before(due_end)).collect();
        let (ranges, mut due_rows) =
            self.update_state(Some(&input), &due_timers, due_end, context)?;

        due_rows.sort_unstable_by_key(|row| row.position);
        let create_pair = |DueRow { position, location }| {
            let last_match = self
                .plan
                .interval
                .get_last_match_time(Side::Left, position.time);
            let trigger_row = cutoffs.partition_point(|&cutoff| cutoff <= last_match);
            // If the interval is in the past, a row may be due as soon as it arrives.
            let own_row = position.arrival_number.checked_sub(input.arrival_offset);
            let own_row = own_row
                .map(|row| row as usize)
                .filter(|&row| row >= trigger_row);
            DuePair {
                pair: Pair::without_match(own_row.unwrap_or(trigger_row), location),
                next_input_row: own_row.map_or(trigger_row, |row| row + 1),
            }
        };
        let mut due_pairs: Vec<_> = due_rows.into_iter().map(create_pair).collect();
        due_pairs.sort_by_key(|due| (due.pair.trigger_row, due.next_input_row));

        self.emitter = Some(PairEmitter {
            origin: input.batch.records.origin.clone(),
            sequence_number: SequenceNumber::END,
            input_errors: std::mem::take(&mut input.batch.errors).into_rows().into(),
            cursor: PairCursor::new(Some(input), ranges, due_pairs, self.plan.is_left_join),
        });
        Ok(())
    }

    fn begin_due_rows(&mut self, due_rows: Vec<DueRow>, sequence_number: SequenceNumber) {
        let cell_name = &self.plan.cell_name;
        let partition = self.signal_partition.unwrap_or_else(|| {
            self.has_open_partition = true;
            PartitionId::for_results(cell_name)
        });
        let create_pair = |row: DueRow| DuePair {
            pair: Pair::without_match(0, row.location),
            next_input_row: 0,
        };
        let due_pairs = due_rows.into_iter().map(create_pair).collect();
        self.emitter = Some(PairEmitter {
            origin: Origin {
                name: format!("an unmatched record of `{cell_name}`").into(),
                unit: None,
                partition,
            },
            sequence_number,
            input_errors: VecDeque::new(),
            cursor: PairCursor::new(None, Vec::new(), due_pairs, true),
        });
    }

    /// Starts to emit the pending rows of some keys that `ttl` has expired. Returns whether there
    /// are such keys.
    fn fire_expired_keys(&mut self, context: &Context<'_>) -> Result<bool, CellError> {
        let Some(ttl) = self.plan.ttl else {
            return Ok(false);
        };
        let expired = std::iter::from_fn(|| self.timers.pop_expired(context.active_time - ttl));
        let due_timers: Vec<_> = expired.take(MAX_TIMERS_PER_UPDATE).collect();
        if due_timers.is_empty() {
            return Ok(false);
        }
        let (_, due_rows) = self.update_state(None, &due_timers, Position::END, context)?;
        // Expiry precedes all input of the epoch.
        self.begin_due_rows(due_rows, SequenceNumber::from_line(0));
        Ok(true)
    }

    /// Starts to emit the earliest left rows that are due. Returns whether a timer was due.
    fn fire_due_timers(&mut self, context: &Context<'_>) -> Result<bool, CellError> {
        let due_end = self.get_due_end();
        let due = std::iter::from_fn(|| self.timers.pop_before(due_end));
        let due_timers: Vec<_> = due.take(MAX_TIMERS_PER_UPDATE).collect();
        if due_timers.is_empty() {
            return Ok(false);
        }
        let next_timer = self.timers.peek_first();
        let due_end = next_timer.map_or(due_end, |next| next.start.min(due_end));
        let (_, mut due_rows) = self.update_state(None, &due_timers, due_end, context)?;
        due_rows.sort_unstable_by_key(|row| row.position);
        self.begin_due_rows(due_rows, SequenceNumber::END);
        Ok(true)
    }

    /// Frees the keys that can have no further match. All due timers must have fired.
    fn remove_expired_keys(&mut self, active_time: i64) {
        self.timers.compact();
        match (self.retention_cutoff, self.plan.wait, self.plan.ttl) {
            (Some(cutoff), Some(wait), _) => {
                let shards = self.rows.list_states_mut();
                let key_count: usize = shards.iter().map(|shard| shard.times.len()).sum();
                let record_count = self.arrival_count - self.swept_arrival_count;
                if record_count >= key_count as u64 || active_time >= self.next_sweep_time {
                    self.swept_arrival_count = self.arrival_count;
                    self.next_sweep_time = active_time + MAX_SWEEP_INTERVAL;
                    let lifetime = self.plan.interval.get_span() + wait + 1;
                    self.rows.remove_expired(cutoff - 1 + lifetime, lifetime);
                }
            }
            (_, None, Some(ttl)) => self.rows.remove_expired(active_time, ttl),
            _ => {}
        }
    }

    fn end_epoch(&mut self, context: &mut Context<'_>) {
        self.remove_expired_keys(context.active_time);
        if std::mem::take(&mut self.has_open_partition) {
            let partition = PartitionId::for_results(&self.plan.cell_name);
            let signal = Signal::Partition(partition, PartitionStatus::Ended);
            context.output.messages.push(Message::Signal(signal));
        }
    }
}

impl Cell for JoinCell {
    type Batch = JoinBatch;

    fn handle_input(
        &mut self,
        input: Input<JoinBatch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        if let Some(clock) = &mut self.clock {
            clock.rewind_if_ahead(context.now);
        }
        match (input, &mut self.clock) {
            (Input::Data(batch), _) => self.queued_batch = Some(batch),
            (Input::Signal(signal), Some(clock)) => {
                clock.observe_signal(&signal, context.now);
                // The engine forwards the signal after the rows, so their partition ends too.
                if let Signal::Partition(partition, PartitionStatus::Ended) = signal {
                    clock.advance(context.now);
                    self.signal_partition = Some(partition);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        if let Some(clock) = &mut self.clock {
            clock.rewind_if_ahead(context.now);
            clock.advance(context.now);
        }
        self.is_epoch_ending = true;
        Ok(())
    }

    fn end_side(&mut self, side: Side) {
        // A left join keeps its left rows, to emit them in the same order as a resumable run.
        let opposite = side.opposite();
        self.is_stored[opposite] = opposite == Side::Left && self.plan.is_left_join;
    }

    fn finish(&mut self, _: &mut Context<'_>) -> Result<(), CellError> {
        self.has_input_ended = true;
        self.is_epoch_ending = true;
        Ok(())
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        if let Some(emitter) = &mut self.emitter {
            emitter.emit_chunk(&self.plan, &mut self.rows.list_states_mut(), context.output)?;
            if emitter.cursor.is_exhausted() {
                self.emitter = None;
            }
            return Ok(true);
        }
        self.timers.finish_restore();
        if self.fire_expired_keys(context)? {
            return Ok(true);
        }
        if let Some(batch) = self.queued_batch.take() {
            self.begin_batch(batch, context)?;
            return Ok(true);
        }
        if self.fire_due_timers(context)? {
            return Ok(true);
        }
        self.retention_cutoff = self.clock.as_ref().map(EventClock::cutoff);
        self.signal_partition = None;
        if std::mem::take(&mut self.is_epoch_ending) {
            self.end_epoch(context);
        }
        Ok(false)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for JoinCell {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        writer.replace(ARRIVAL_COUNT_SEGMENT, &self.arrival_count)?;
        self.rows.save_state(writer, workers)?;
        for shard in self.rows.list_states_mut() {
            shard.begin_generation();
        }
        if let Some(clock) = &self.clock {
            clock.save_state(CLOCK_SEGMENT, writer)?;
        }
        self.timers.save_state(TIMER_SEGMENT, writer)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match (segment, &mut self.clock) {
            (ARRIVAL_COUNT_SEGMENT, _) => self.arrival_count = state::decode(entry)?,
            (CLOCK_SEGMENT, Some(clock)) => {
                clock.restore_state(entry)?;
                self.retention_cutoff = Some(clock.cutoff());
            }
            (TIMER_SEGMENT, _) => self.timers.restore_state(entry)?,
            _ => self.rows.restore_state(segment, entry)?,
        }
        Ok(())
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.rows.attach_storage(storage);
    }

    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        let create_matcher = |side: Side| {
            create_key_matcher(key, self.plan.key_names[side].iter().map(String::as_str))
        };
        let matchers: Vec<_> = Side::ALL.into_iter().filter_map(create_matcher).collect();
        if matchers.is_empty() {
            return Ok(EraseOutcome::FieldNotInKey);
        }
        let mut erased_count = 0;
        for matcher in matchers {
            self.timers.erase_keys(&*matcher);
            erased_count += self.rows.erase_keys(&*matcher)?;
        }
        Ok(EraseOutcome::Removed(erased_count))
    }
}
