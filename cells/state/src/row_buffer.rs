//! Collects partitioned batches, so that each shard accumulates many rows at once.

use weir_core::state::MemoryPool;

/// Rows are buffered up to about half the size of the state, within the two bounds below. The more
/// rows a shard accumulates at once, the more of them find the shard in the CPU cache.
const BUFFER_BYTES_PER_KEY: usize = 32;
const MIN_BUFFER_BYTES: usize = 16 << 20;
const MAX_BUFFER_BYTES: usize = 40 << 20;
/// The size of a buffered batch apart from its rows.
const BATCH_OVERHEAD_BYTES: usize = 1024;
/// How much one row may add to a state that grows with its rows.
const GROWTH_BYTES_PER_ROW: usize = 256;

/// Batches of the type `B` that have not been accumulated yet.
pub struct RowBuffer<B> {
    batches: Vec<B>,
    byte_count: usize,
    row_count: usize,
}

impl<B> Default for RowBuffer<B> {
    fn default() -> Self {
        Self {
            batches: Vec::new(),
            byte_count: 0,
            row_count: 0,
        }
    }
}

impl<B> RowBuffer<B> {
    /// Appends a `batch` that has `row_count` rows in `byte_count` bytes.
    pub fn push(&mut self, batch: B, row_count: usize, byte_count: usize) {
        self.batches.push(batch);
        self.row_count += row_count;
        self.byte_count += byte_count + BATCH_OVERHEAD_BYTES;
    }

    /// The batches, in their order of arrival.
    pub fn batches(&self) -> &[B] {
        &self.batches
    }

    /// The number of buffered rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Whether the rows should now be accumulated into a state with `key_count` keys in memory. If
    /// the state `grows_with_rows`, the limit also applies to what the rows may add to it.
    pub fn is_full(&self, key_count: usize, grows_with_rows: bool, memory: &MemoryPool) -> bool {
        let capacity = (key_count * BUFFER_BYTES_PER_KEY).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
        let limit = memory.get_buffer_limit();
        self.byte_count > capacity.min(limit)
            || (grows_with_rows && self.row_count * GROWTH_BYTES_PER_ROW > limit)
    }
}
