//! Steps through the batch that a window is accumulating.

use std::collections::VecDeque;
use std::ops::Range;

use weir_core::SequenceNumber;

use super::stage::WindowBatch;

/// Consecutive rows of a batch that are accumulated in one step.
pub struct RowChunk {
    pub rows: Range<usize>,
    /// Whether `rows` is a single row that updates windows which have already fired.
    pub is_late_update: bool,
}

/// Splits a batch at each late update, so that the output does not depend on the batch size.
pub struct BatchCursor {
    pub batch: WindowBatch,
    /// The number of rows that the cell received before this batch.
    pub arrival_offset: u64,
    /// The next chunk ends at or before this row.
    pub max_chunk_end: usize,
    /// The remaining rows that are late updates, in ascending order.
    late_update_rows: VecDeque<usize>,
    /// The rows of the chunk that was returned last.
    current_rows: Range<usize>,
    /// No row before this one has triggered a window that is yet to be emitted.
    trigger_row: usize,
}

impl BatchCursor {
    pub fn new(batch: WindowBatch, arrival_offset: u64, late_update_rows: VecDeque<usize>) -> Self {
        Self {
            batch,
            arrival_offset,
            max_chunk_end: usize::MAX,
            late_update_rows,
            current_rows: 0..0,
            trigger_row: 0,
        }
    }

    /// Returns the rows that no chunk has had yet.
    pub fn get_remaining_rows(&self) -> Range<usize> {
        self.current_rows.end..self.batch.records.row_count
    }

    /// Returns the next late update, or else the rows up to the next late update. Returns `None` at
    /// the end of the batch.
    pub fn next_chunk(&mut self) -> Option<RowChunk> {
        let start = self.current_rows.end;
        let row_count = self.batch.records.row_count;
        if start == row_count {
            return None;
        }
        let is_late_update = self.late_update_rows.front() == Some(&start);
        let end = if is_late_update {
            self.late_update_rows.pop_front();
            start + 1
        } else {
            self.late_update_rows.front().copied().unwrap_or(row_count)
        };
        let end = end.min(std::mem::replace(&mut self.max_chunk_end, usize::MAX));
        self.current_rows = start..end;
        self.trigger_row = start;
        Some(RowChunk {
            rows: start..end,
            is_late_update,
        })
    }

    /// Starts a search for the rows of the current chunk that made windows fire. `wait` is the
    /// setting of that name.
    pub fn search_triggers(&mut self, wait: i64) -> TriggerSearch<'_> {
        TriggerSearch { cursor: self, wait }
    }
}

/// Finds the record that made each window fire. A result takes that record's sequence number, which
/// orders the result among the other messages of the same input.
pub struct TriggerSearch<'a> {
    cursor: &'a mut BatchCursor,
    wait: i64,
}

impl TriggerSearch<'_> {
    /// Returns the first row from `row` on whose time fires the window that ends at `window_end`,
    /// or else the last row of the chunk.
    fn find_trigger_row(&self, mut row: usize, window_end: i64) -> usize {
        let event_times = self.cursor.batch.timestamps();
        while row + 1 < self.cursor.current_rows.end && event_times[row] < window_end + self.wait {
            row += 1;
        }
        row
    }

    /// Returns the sequence number for the window that ends at `window_end`. Windows must be passed
    /// in firing order, because the search continues from the previous result.
    pub fn next_sequence_number(&mut self, window_end: i64) -> SequenceNumber {
        let row = self.find_trigger_row(self.cursor.trigger_row, window_end);
        self.cursor.trigger_row = row;
        self.cursor.batch.records.sequence_numbers.get(row)
    }

    /// Returns what [`Self::next_sequence_number`] would return for each of `window_ends`, without
    /// advancing the search.
    pub fn peek_sequence_numbers(&self, window_ends: &[i64]) -> Vec<SequenceNumber> {
        let mut sequence_numbers = Vec::with_capacity(window_ends.len());
        let mut row = self.cursor.trigger_row;
        for &window_end in window_ends {
            row = self.find_trigger_row(row, window_end);
            sequence_numbers.push(self.cursor.batch.records.sequence_numbers.get(row));
        }
        sequence_numbers
    }
}
