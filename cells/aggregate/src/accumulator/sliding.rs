//! The states of one accumulator over a sliding frame of each key's rows.

use std::any::Any;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_core::{CellError, ColumnBuilder, state};
use weir_state::retain_values;

use super::{ResultError, Storable, UpdateBatch};

/// The heap size of a row is estimated from at most this many frames.
const MAX_SAMPLED_FRAMES: usize = 16;

/// The frames of one aggregate call, indexed by key id. An *ordinal* is a row number or an event
/// time, and does not decrease within a key.
pub(crate) trait SlidingColumn: Any + Send + Sync {
    /// Removes the rows before `min_ordinal` from the frame `id`.
    fn evict_rows(&mut self, id: u32, min_ordinal: i64);

    /// Appends the only row of `row`, whose group id must be 0, to the frame `id`.
    fn push_row(&mut self, id: u32, ordinal: i64, row: &UpdateBatch<'_>);

    /// Appends the result of the frame `id` to `results`, unless it cannot be represented.
    fn append_result(
        &self,
        id: u32,
        buffer: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError>;

    /// Returns a column of the same accumulator with no frames.
    fn create_empty(&self) -> Box<dyn SlidingColumn>;

    /// Appends empty frames until there are `key_count`.
    fn resize(&mut self, key_count: usize);

    /// Deletes all frames except the ascending `ids`, and renumbers the remaining ones from 0.
    fn retain_ids(&mut self, ids: &[u32]);

    /// Overwrites the frame `target_ids[n]` with the frame `source_ids[n]` of `source`, a column of
    /// the same accumulator.
    fn copy_frames(&mut self, target_ids: &[u32], source: &dyn SlidingColumn, source_ids: &[u32]);

    fn clear_frame(&mut self, id: u32);

    /// Estimates the allocated bytes.
    fn memory_size(&self) -> usize;

    /// Encodes the frames `ids` with bincode.
    fn save(&self, ids: &[u32]) -> Result<Vec<u8>, CellError>;

    /// Overwrites the frames `ids` with the `bytes` of [`Self::save`].
    fn load(&mut self, ids: &[u32], bytes: &[u8]) -> Result<(), CellError>;
}

/// One row of a frame. It is part of the store format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FrameRow<R> {
    ordinal: i64,
    pub value: R,
}

/// The rows of one key, and what is derived from them.
#[derive(Clone)]
pub(crate) struct Frame<R, S> {
    pub rows: VecDeque<FrameRow<R>>,
    pub summary: S,
}

/// An algorithm that maintains the result of an aggregate function while rows enter and leave.
pub(crate) trait SlidingAggregate: Clone + Send + Sync + 'static {
    /// What is kept of one row. Its bincode encoding is part of the store format.
    type Row: Storable;
    /// What is derived from the rows of a frame. It is not stored.
    type Summary: Clone + Send + Sync + 'static;

    /// Converts the only row of `batch`, whose group id is 0.
    fn create_row(&self, batch: &UpdateBatch<'_>) -> Self::Row;

    /// Returns the summary of no rows.
    fn create_summary(&self) -> Self::Summary;

    /// Adds `row`, which is the newest, to `summary`.
    fn add_row(&self, summary: &mut Self::Summary, row: &Self::Row);

    /// Removes the oldest `row_count` rows of `frame`, and updates its summary.
    fn remove_rows(&self, frame: &mut Frame<Self::Row, Self::Summary>, row_count: usize);

    /// See [`SlidingColumn::append_result`].
    fn append_result(
        &self,
        summary: &Self::Summary,
        buffer: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError>;

    /// Estimates the bytes that `row` has allocated on the heap.
    fn estimate_heap_size(row: &Self::Row) -> usize;

    /// Returns the frame of `rows`.
    fn create_frame(&self, rows: VecDeque<FrameRow<Self::Row>>) -> Frame<Self::Row, Self::Summary> {
        let mut summary = self.create_summary();
        for row in &rows {
            self.add_row(&mut summary, &row.value);
        }
        Frame { rows, summary }
    }
}

struct TypedSlidingColumn<A: SlidingAggregate> {
    aggregate: A,
    frames: Vec<Frame<A::Row, A::Summary>>,
    /// The number of rows in all frames.
    row_count: usize,
}

/// Creates a column of `aggregate` with no frames.
pub(crate) fn create_sliding_column(aggregate: impl SlidingAggregate) -> Box<dyn SlidingColumn> {
    Box::new(TypedSlidingColumn {
        aggregate,
        frames: Vec::new(),
        row_count: 0,
    })
}

impl<A: SlidingAggregate> TypedSlidingColumn<A> {
    fn replace_frame(&mut self, id: u32, frame: Frame<A::Row, A::Summary>) {
        self.row_count += frame.rows.len();
        self.row_count -= std::mem::replace(&mut self.frames[id as usize], frame)
            .rows
            .len();
    }
}

impl<A: SlidingAggregate> SlidingColumn for TypedSlidingColumn<A> {
    fn evict_rows(&mut self, id: u32, min_ordinal: i64) {
        let frame = &mut self.frames[id as usize];
        let row_count = frame
            .rows
            .iter()
            .take_while(|row| row.ordinal < min_ordinal)
            .count();
        if row_count > 0 {
            self.row_count -= row_count;
            self.aggregate.remove_rows(frame, row_count);
        }
    }

    fn push_row(&mut self, id: u32, ordinal: i64, row: &UpdateBatch<'_>) {
        let value = self.aggregate.create_row(row);
        let frame = &mut self.frames[id as usize];
        self.aggregate.add_row(&mut frame.summary, &value);
        // Many keys only ever have one row.
        if frame.rows.capacity() == 0 {
            frame.rows.reserve_exact(1);
        }
        frame.rows.push_back(FrameRow { ordinal, value });
        self.row_count += 1;
    }

    fn append_result(
        &self,
        id: u32,
        buffer: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError> {
        self.aggregate
            .append_result(&self.frames[id as usize].summary, buffer, results)
    }

    fn create_empty(&self) -> Box<dyn SlidingColumn> {
        create_sliding_column(self.aggregate.clone())
    }

    fn resize(&mut self, key_count: usize) {
        let create_empty_frame = || self.aggregate.create_frame(VecDeque::new());
        self.frames.resize_with(key_count, create_empty_frame);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.frames, ids, 1);
        self.row_count = self.frames.iter().map(|frame| frame.rows.len()).sum();
    }

    fn copy_frames(&mut self, target_ids: &[u32], source: &dyn SlidingColumn, source_ids: &[u32]) {
        let Some(source) = (source as &dyn Any).downcast_ref::<Self>() else {
            unreachable!("only columns of the same call are copied")
        };
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.replace_frame(target_id, source.frames[source_id as usize].clone());
        }
    }

    fn clear_frame(&mut self, id: u32) {
        self.replace_frame(id, self.aggregate.create_frame(VecDeque::new()));
    }

    fn memory_size(&self) -> usize {
        let sample = self.frames.iter().rev().take(MAX_SAMPLED_FRAMES);
        let sample = sample.filter_map(|frame| frame.rows.back());
        let row_heap_size = sample.map(|row| A::estimate_heap_size(&row.value)).max();
        let row_size = size_of::<FrameRow<A::Row>>() + row_heap_size.unwrap_or(0);
        // Besides each row there is its share of the summary, and spare capacity.
        self.frames.capacity() * size_of::<Frame<A::Row, A::Summary>>()
            + 3 * self.row_count * row_size
    }

    fn save(&self, ids: &[u32]) -> Result<Vec<u8>, CellError> {
        let frames = ids.iter().map(|&id| &self.frames[id as usize].rows);
        state::encode(&frames.collect::<Vec<_>>())
    }

    fn load(&mut self, ids: &[u32], bytes: &[u8]) -> Result<(), CellError> {
        let saved: Vec<VecDeque<FrameRow<A::Row>>> = state::decode(bytes)?;
        if saved.len() != ids.len() {
            let message = format!("there are {} frames for {} keys", saved.len(), ids.len());
            return Err(CellError::State(message));
        }
        for (&id, rows) in ids.iter().zip(saved) {
            self.replace_frame(id, self.aggregate.create_frame(rows));
        }
        Ok(())
    }
}
