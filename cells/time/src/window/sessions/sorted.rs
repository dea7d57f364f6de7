//! Merges the sessions of several tables into batches in firing order.

use weir_aggregate::{MAX_GROUPS_PER_BATCH, Query};
use weir_core::Workers;

use super::spill::{Fragment, FragmentBatch};
use crate::window::fired::{FiredWindows, KeyEncoding};

/// One session of [`SortedSessions::inputs`].
#[derive(Clone, Copy)]
struct Position {
    input: u32,
    row: u32,
}

/// Complete sessions that have left their tables.
#[derive(Default)]
pub struct SortedSessions {
    inputs: Vec<FragmentBatch>,
    /// In firing order: by end, then by start, then by arrival.
    positions: Vec<Position>,
    /// The number of `positions` that have been returned.
    returned_count: usize,
}

impl SortedSessions {
    /// Each of `inputs` must be in firing order.
    pub fn new(inputs: Vec<FragmentBatch>) -> Self {
        let mut entries = Vec::new();
        for (input, batch) in (0..).zip(&inputs) {
            let rows = (0..).zip(&batch.fragments.bounds);
            entries.extend(rows.map(|(row, session)| {
                (
                    (session.end, session.start, session.id),
                    Position { input, row },
                )
            }));
        }
        // The stable sort only merges the sorted inputs.
        entries.sort_by_key(|&(sort_key, _)| sort_key);
        Self {
            positions: entries.iter().map(|&(_, position)| position).collect(),
            inputs,
            returned_count: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.returned_count == self.positions.len()
    }

    fn get_session(&self, position: Position) -> Fragment {
        self.inputs[position.input as usize].fragments.bounds[position.row as usize]
    }

    fn copy_sessions(&self, positions: &[Position], query: &Query) -> FiredWindows {
        let mut fired = FiredWindows::new(query, KeyEncoding::Plain);
        let mut source_rows = vec![Vec::new(); self.inputs.len()];
        let mut target_rows = source_rows.clone();
        for (target_row, &position) in (0..).zip(positions) {
            let input = position.input as usize;
            let window = self.get_session(position).window();
            fired.push_row(window, &self.inputs[input].keys, position.row);
            source_rows[input].push(position.row);
            target_rows[input].push(target_row);
        }
        let accumulators = fired.accumulators_mut();
        for (index, input) in self.inputs.iter().enumerate() {
            let source = &input.fragments.accumulators;
            accumulators.merge(&target_rows[index], source, &source_rows[index], 0);
        }
        fired
    }

    /// Returns the next few batches, or none at the end.
    pub fn read_batches(&mut self, query: &Query, workers: &Workers) -> Vec<FiredWindows> {
        let get_window = |index: usize| self.get_session(self.positions[index]).window();
        let mut chunks = Vec::new();
        let mut start = self.returned_count;
        while start < self.positions.len() && chunks.len() < 2 * workers.count() {
            let mut end = self.positions.len().min(start + MAX_GROUPS_PER_BATCH);
            // Sessions with equal bounds stay in one batch, because `limit` applies to them jointly.
            while end < self.positions.len() && get_window(end) == get_window(end - 1) {
                end += 1;
            }
            chunks.push(&self.positions[start..end]);
            start = end;
        }
        let batches = workers.map(chunks, |positions| self.copy_sessions(positions, query));
        self.returned_count = start;
        if self.is_empty() {
            *self = Self::default();
        }
        batches
    }
}
