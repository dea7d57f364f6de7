//! The sliding aggregation of any [`Accumulator`], as a queue of two stacks.
//!
//! A row costs a constant number of merges on average, and nothing is ever subtracted.

use weir_core::ColumnBuilder;

use super::sliding::{Frame, SlidingAggregate};
use super::{Accumulator, ResultError, UpdateBatch};

#[derive(Clone)]
pub(super) struct TwoStacks<A>(pub A);

#[derive(Clone)]
pub(super) struct Stacks<S> {
    /// For the oldest `suffixes.len()` rows: element `n` aggregates the last `n + 1` of them.
    ///
    /// For states that grow with their rows, this would take quadratic memory. It then stays empty,
    /// and an eviction recomputes `newest`.
    suffixes: Vec<S>,
    /// The aggregate of the remaining rows.
    newest: S,
}

impl<A: Accumulator> SlidingAggregate for TwoStacks<A> {
    /// The state of the row alone.
    type Row = A::State;
    type Summary = Stacks<A::State>;

    fn create_row(&self, batch: &UpdateBatch<'_>) -> A::State {
        let mut state = self.0.create_state();
        self.0.update(std::slice::from_mut(&mut state), batch);
        state
    }

    fn create_summary(&self) -> Self::Summary {
        Stacks {
            suffixes: Vec::new(),
            newest: self.0.create_state(),
        }
    }

    fn add_row(&self, stacks: &mut Self::Summary, row: &A::State) {
        self.0.merge(&mut stacks.newest, row, 0);
    }

    fn remove_rows(&self, frame: &mut Frame<A::State, Self::Summary>, row_count: usize) {
        frame.rows.drain(..row_count);
        let stacks = &mut frame.summary;
        if let Some(suffix_count) = stacks.suffixes.len().checked_sub(row_count) {
            stacks.suffixes.truncate(suffix_count);
        } else if A::GROWS_WITH_ROWS {
            *frame = self.create_frame(std::mem::take(&mut frame.rows));
        } else {
            stacks.suffixes.clear();
            stacks.newest = self.0.create_state();
            for row in frame.rows.iter().rev() {
                let mut suffix = row.value.clone();
                if let Some(later_rows) = stacks.suffixes.last() {
                    self.0.merge(&mut suffix, later_rows, 0);
                }
                stacks.suffixes.push(suffix);
            }
        }
    }

    fn append_result(
        &self,
        stacks: &Self::Summary,
        buffer: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError> {
        let merged = stacks.suffixes.last().map(|oldest| {
            let mut merged = oldest.clone();
            self.0.merge(&mut merged, &stacks.newest, 0);
            merged
        });
        let state = merged.as_ref().unwrap_or(&stacks.newest);
        results.push(self.0.evaluate(state, buffer)?);
        Ok(())
    }

    fn estimate_heap_size(row: &A::State) -> usize {
        A::estimate_heap_size(row)
    }
}
