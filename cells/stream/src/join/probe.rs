//! Inserts a batch into the state, and finds the stored rows that each record or due timer selects.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use weir_core::{CellError, Column, Side, Sides, Workers};
use weir_state::{KeyBatch, Keys, LookupState, ShardUpdate};

use super::columns::JoinColumns;
use super::plan::JoinPlan;
use super::rows::{Position, SideRows};
use super::stage::JoinBatch;
use super::timers::DueTimer;
use crate::key_slot::KeySlot;

/// A batch whose records have been validated and numbered.
pub struct AcceptedBatch {
    pub batch: JoinBatch,
    /// The arrival number of the first record.
    pub arrival_offset: u64,
    /// The records that are not rejected.
    pub valid_rows: BooleanBuffer,
    /// The valid records that have a key.
    pub active_rows: BooleanBuffer,
}

impl AcceptedBatch {
    pub fn row_count(&self) -> usize {
        self.batch.records.row_count
    }

    #[inline]
    pub fn get_position(&self, row: usize) -> Position {
        Position {
            time: self.batch.times[row],
            arrival_number: self.arrival_offset + row as u64,
        }
    }
}

/// Consecutive stored rows of one key: for a record, those of the opposite side that are within the
/// interval, and for a timer, the left rows that are due.
#[derive(Clone, Default)]
pub struct RowRange {
    pub slot: KeySlot,
    pub indexes: Range<usize>,
}

/// The inputs of one update of the state.
pub struct Probe<'a> {
    pub plan: &'a JoinPlan,
    pub input: Option<&'a AcceptedBatch>,
    pub due_timers: &'a [DueTimer],
    /// The left rows before this position are due.
    pub due_end: Position,
    /// Whether the records of each side are inserted.
    pub is_stored: Sides<bool>,
    /// A row whose last match would precede this time can be removed.
    pub retention_cutoff: Option<i64>,
    pub active_time: i64,
}

impl Probe<'_> {
    /// Updates `state`, and returns one range for each record and then for each due timer.
    /// `timer_keys` has the keys of the timers, by id. The ranges include the rows of the whole batch.
    pub fn run(
        &self,
        state: &mut LookupState<JoinColumns>,
        timer_keys: &Keys,
        workers: &Workers,
    ) -> Result<Vec<RowRange>, CellError> {
        let mut keys = Keys::new(self.plan.key_types.clone());
        let mut stored_columns = Sides::<Vec<Column<'_>>>::default();
        if let Some(AcceptedBatch { batch, .. }) = self.input {
            keys = batch.keys.clone();
            for side in Side::ALL {
                let indexes = self.plan.stored_fields[side].columns.iter();
                let arrays = indexes.map(|&index| &batch.records.columns[index]);
                stored_columns[side].extend(arrays.map(Column::new));
            }
        }
        for timer in self.due_timers {
            keys.push(timer_keys, timer.id as usize);
        }
        let mut ranges = vec![RowRange::default(); keys.row_count()];
        let ranges_by_shard = state.update_shards(KeyBatch::new(keys), workers, |shard| {
            self.update_shard(shard, &stored_columns)
        })?;
        for (row, range) in ranges_by_shard.into_iter().flatten() {
            ranges[row] = range;
        }
        Ok(ranges)
    }

    /// Returns the rows of the shard with their ranges. Each pass covers all rows before the next
    /// starts, so that a key is sorted once, and the ranges stay valid.
    fn update_shard(
        &self,
        shard: ShardUpdate<'_, JoinColumns>,
        stored_columns: &Sides<Vec<Column<'_>>>,
    ) -> Vec<(usize, RowRange)> {
        shard.state.mark_dirty(shard.ids.iter().copied());
        let columns = &mut shard.state.states;
        let rows = shard.rows.iter().map(|&row| row as usize);
        let rows = rows.zip(shard.ids.iter().copied());
        let record_count = self.input.map_or(0, AcceptedBatch::row_count);
        let to_range = |id: u32, indexes: Range<usize>| RowRange {
            slot: KeySlot {
                shard: shard.index as u32,
                id,
            },
            indexes,
        };
        let mut ranges = Vec::with_capacity(shard.ids.len());
        if let Some(input) = self.input {
            let is_active =
                |&(row, _): &(usize, u32)| row < record_count && input.active_rows.value(row);
            let records = rows.clone().filter(is_active);
            for (_, id) in records.clone() {
                self.remove_expired_rows(columns, id);
            }
            for (row, id) in records.clone() {
                let side = input.batch.get_side(row);
                if self.is_stored[side] {
                    let position = input.get_position(row);
                    let last_match = self.plan.interval.get_last_match_time(side, position.time);
                    let times = &mut columns.times[id as usize];
                    times.last_match = times.last_match.max(last_match);
                    columns.update_rows(id, side, |rows, generation| {
                        rows.push(position, &stored_columns[side], row, generation);
                    });
                }
            }
            for (row, id) in records {
                let side = input.batch.get_side(row);
                let indexes = self.find_matches(columns, id, side, input.batch.times[row]);
                ranges.push((row, to_range(id, indexes)));
            }
        }
        for (row, id) in rows.filter(|&(row, _)| row >= record_count) {
            let positions = self.due_timers[row - record_count].start..self.due_end;
            let indexes = columns.update_rows(id, Side::Left, |rows, _| rows.find_range(positions));
            ranges.push((row, to_range(id, indexes)));
        }
        ranges
    }

    /// Applies `ttl` and the watermark to the key `id`, which has a new record.
    #[inline]
    fn remove_expired_rows(&self, columns: &mut JoinColumns, id: u32) {
        let times = &mut columns.times[id as usize];
        let last_arrival = std::mem::replace(&mut times.last_arrival, self.active_time);
        let ttl = self.plan.ttl;
        let has_expired = ttl.is_some_and(|ttl| last_arrival <= self.active_time - ttl);
        for side in Side::ALL {
            if has_expired {
                columns.update_rows(id, side, |rows, generation| {
                    *rows = SideRows::new(generation)
                });
            } else if let Some(cutoff) = self.retention_cutoff {
                let min_time = self
                    .plan
                    .interval
                    .get_first_match_time(side.opposite(), cutoff);
                columns.update_rows(id, side, |rows, generation| {
                    rows.remove_before(min_time, generation);
                });
            }
        }
    }

    #[inline]
    fn find_matches(
        &self,
        columns: &mut JoinColumns,
        id: u32,
        side: Side,
        time: i64,
    ) -> Range<usize> {
        let interval = self.plan.interval;
        let start = Position::from_time(interval.get_first_match_time(side, time));
        let end = Position::from_time(interval.get_last_match_time(side, time) + 1);
        let indexes =
            columns.update_rows(id, side.opposite(), |rows, _| rows.find_range(start..end));
        // A left record that has matches is looked up by its position, to clear `is_pending`.
        if self.plan.is_left_join && side == Side::Left && !indexes.is_empty() {
            columns.update_rows(id, side, |rows, _| rows.sort());
        }
        indexes
    }
}
