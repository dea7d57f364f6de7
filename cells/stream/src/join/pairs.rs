//! Enumerates the candidate output rows of one update, in output order.
//!
//! A record first causes the earlier left rows that it has made due, and then its matches among the
//! earlier records, each ordered by time and arrival. In the opposite order, its matches would advance
//! a downstream watermark past those left rows.

use std::collections::VecDeque;

use weir_core::{Side, Sides};

use super::columns::JoinColumns;
use super::probe::{AcceptedBatch, RowRange};
use crate::key_slot::KeySlot;

/// The maximum number of pairs that are evaluated at once.
const MAX_CHUNK_PAIRS: usize = 16_384;

/// The location of one side of a pair.
#[derive(Clone, Copy)]
pub enum RowLocation {
    /// The record that triggers the pair.
    Input,
    /// The row at `index` among the rows of one side of a key.
    Stored { slot: KeySlot, index: u32 },
    /// The right side of a left row that is emitted only if it has had no match.
    Absent,
}

pub struct Pair {
    /// The input record that causes the pair, or 0 if there is no input.
    pub trigger_row: u32,
    pub rows: Sides<RowLocation>,
}

impl Pair {
    /// Pairs `left` with nulls.
    pub fn without_match(trigger_row: usize, left: RowLocation) -> Self {
        Self {
            trigger_row: trigger_row as u32,
            rows: Sides {
                left,
                right: RowLocation::Absent,
            },
        }
    }

    #[inline]
    pub fn has_right_row(&self) -> bool {
        !matches!(self.rows.right, RowLocation::Absent)
    }
}

/// A left row that has become due, paired with nulls.
pub struct DuePair {
    pub pair: Pair,
    /// The first input record whose matches follow the pair.
    pub next_input_row: usize,
}

/// The pairs that remain of one update. The state must not be updated until it is exhausted.
pub struct PairCursor {
    pub input: Option<AcceptedBatch>,
    /// The range of each input record. The start of the current one advances.
    pub ranges: Vec<RowRange>,
    /// The due left rows, in output order.
    due_pairs: VecDeque<DuePair>,
    is_left_join: bool,
    /// The first record that may have further pairs.
    next_row: usize,
}

impl PairCursor {
    pub fn new(
        input: Option<AcceptedBatch>,
        ranges: Vec<RowRange>,
        due_pairs: Vec<DuePair>,
        is_left_join: bool,
    ) -> Self {
        Self {
            input,
            ranges,
            due_pairs: due_pairs.into(),
            is_left_join,
            next_row: 0,
        }
    }

    /// The number of records whose matches have all been returned.
    pub fn completed_row_count(&self) -> usize {
        self.next_row
    }

    pub fn is_exhausted(&self) -> bool {
        self.next_row == self.ranges.len() && self.due_pairs.is_empty()
    }

    /// Returns the next pairs. `shards` has the columns of each shard of the state.
    pub fn next_chunk(&mut self, shards: &[&mut JoinColumns]) -> Vec<Pair> {
        let mut pairs = Vec::with_capacity(self.ranges.len().min(MAX_CHUNK_PAIRS));
        while pairs.len() < MAX_CHUNK_PAIRS && !self.is_exhausted() {
            let has_more_records = self.next_row < self.ranges.len();
            let next_row = self.next_row;
            let is_next = |due: &mut DuePair| !has_more_records || due.next_input_row <= next_row;
            match self.due_pairs.pop_front_if(is_next) {
                Some(due) => pairs.push(due.pair),
                None => self.append_matches(shards, &mut pairs),
            }
        }
        pairs
    }

    /// Appends the matches of `next_row` until `pairs` is full, and advances if none remain.
    #[inline]
    fn append_matches(&mut self, shards: &[&mut JoinColumns], pairs: &mut Vec<Pair>) {
        let Some(input) = &self.input else {
            unreachable!("only an input record has a range")
        };
        let row = self.next_row;
        let side = input.batch.get_side(row);
        let RowRange { slot, indexes } = &mut self.ranges[row];
        if indexes.start < indexes.end {
            let arrival_number = input.get_position(row).arrival_number;
            let stored = shards[slot.shard as usize].get_rows(slot.id, side.opposite());
            for index in indexes.by_ref().take(MAX_CHUNK_PAIRS - pairs.len()) {
                // A later record of the batch finds this one in its own range.
                if stored.entries()[index].position.arrival_number < arrival_number {
                    let mut rows = Sides::from_fn(|_| RowLocation::Input);
                    rows[side.opposite()] = RowLocation::Stored {
                        slot: *slot,
                        index: index as u32,
                    };
                    let trigger_row = row as u32;
                    pairs.push(Pair { trigger_row, rows });
                }
            }
        } else if self.is_left_join
            && side == Side::Left
            && input.valid_rows.value(row)
            && !input.batch.has_key.value(row)
        {
            pairs.push(Pair::without_match(row, RowLocation::Input));
        }
        self.next_row += usize::from(indexes.start >= indexes.end);
    }
}
