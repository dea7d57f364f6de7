//! The per-key state of the `dedupe` cell.

use weir_core::CellError;
use weir_core::state::Bytes;
use weir_state::{MergeableColumns, StateColumns, retain_values, warm_cache};

/// The time of a key that has never been forwarded.
pub const NEVER: i64 = i64::MIN;
/// The time of a key that store format 1 saved without one, because the cell had no `ttl`.
pub const UNKNOWN: i64 = i64::MAX;

/// By key id, the [active time](weir_core::Context::active_time) at which a record with that key
/// was last forwarded.
#[derive(Clone, Default)]
pub struct ArrivalTimes(pub Vec<i64>);

/// Returns the stored form of `times`.
pub fn encode_times(times: impl Iterator<Item = i64>) -> Bytes {
    let encoded: Vec<_> = times.map(i64::to_le_bytes).collect();
    encoded.into_flattened().into()
}

impl StateColumns for ArrivalTimes {
    /// Little-endian times. A lookup decodes a whole block, and this is the fastest form to decode.
    type Saved = Bytes;

    fn resize(&mut self, key_count: usize) {
        self.0.resize(key_count, NEVER);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.0, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        Ok(encode_times(ids.iter().map(|&id| self.0[id as usize])))
    }

    fn load(&mut self, ids: &[u32], times: Self::Saved) -> Result<(), CellError> {
        let times = times.as_chunks().0;
        for (index, &id) in ids.iter().enumerate() {
            self.0[id as usize] = times
                .get(index)
                .copied()
                .map_or(UNKNOWN, i64::from_le_bytes);
        }
        Ok(())
    }
}

impl MergeableColumns for ArrivalTimes {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.0[target_id as usize] = source.0[source_id as usize];
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self(ids.iter().map(|&id| self.0[id as usize]).collect())
    }

    fn memory_size(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }

    fn warm_cache(&self) {
        warm_cache(&self.0);
    }

    fn get_update_time(&self, id: u32) -> i64 {
        self.0[id as usize]
    }
}
