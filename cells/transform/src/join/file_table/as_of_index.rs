//! Finds the row of a key that is valid at a time.

use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use weir_core::{Column, Type};
use weir_state::{KeyTable, Keys, all_ids};

/// No row has this id, because a key table has fewer than 2^31 keys.
const NO_ROW: u32 = u32::MAX;

/// The rows of a table, grouped by key and then sorted by `valid_from`.
pub struct AsOfIndex {
    keys: KeyTable,
    /// The rows of the key `id` are at the positions `offsets[id]..offsets[id + 1]`.
    offsets: Vec<u32>,
    /// The `valid_from` at each position.
    times: Vec<i64>,
    /// The id of the table's row at each position.
    row_ids: Vec<u32>,
}

impl AsOfIndex {
    /// Indexes the rows of `row_keys`, whose columns are a key of `key_types`, and `valid_from`.
    pub fn new(row_keys: &Keys, key_types: &Arc<[Type]>) -> Self {
        let row_count = row_keys.row_count();
        let mut keys = KeyTable::new(key_types.clone());
        let key_ids = keys.intern(&row_keys.project_prefix(key_types), 0..row_count);
        let mut row_ids = all_ids(row_count);
        let time_arrays = row_keys.decode_columns(key_types.len().., &row_ids);
        let times = Column::new(&time_arrays[0]).as_integers();

        // A counting sort by key, followed by a sort of each key's rows.
        let mut offsets = vec![0; keys.keys().row_count() + 1];
        for &id in &key_ids {
            offsets[id as usize] += 1;
        }
        let mut end = 0;
        for offset in &mut offsets {
            end += *offset;
            *offset = end;
        }
        for (row, &id) in key_ids.iter().enumerate().rev() {
            offsets[id as usize] -= 1;
            row_ids[offsets[id as usize] as usize] = row as u32;
        }
        for range in offsets.windows(2) {
            let rows = &mut row_ids[range[0] as usize..range[1] as usize];
            rows.sort_unstable_by_key(|&row| times[row as usize]);
        }
        Self {
            keys,
            offsets,
            times: row_ids.iter().map(|&row| times[row as usize]).collect(),
            row_ids,
        }
    }

    /// Returns the id of the row that is valid for each of `keys` at its entry of `times`. It is
    /// null if there is no such row, or if the time is null according to `time_validity`.
    pub fn find_rows(
        &self,
        keys: &Keys,
        times: &[i64],
        time_validity: Option<&NullBuffer>,
    ) -> UInt32Array {
        // In a separate pass, the cache misses of consecutive searches overlap.
        let key_ids: Vec<Option<u32>> = self.keys.find_all(keys).collect();
        let row_ids: Vec<u32> = (key_ids.iter().zip(times))
            .map(|(id, &time)| id.map_or(NO_ROW, |id| self.find_row(id as usize, time)))
            .collect();
        let is_found = BooleanBuffer::collect_bool(row_ids.len(), |row| row_ids[row] != NO_ROW);
        let nulls = NullBuffer::union(Some(&is_found.into()), time_validity);
        UInt32Array::new(row_ids.into(), nulls.filter(|nulls| nulls.null_count() > 0))
    }

    #[inline]
    fn find_row(&self, key_id: usize, time: i64) -> u32 {
        let start = self.offsets[key_id] as usize;
        let times = &self.times[start..self.offsets[key_id + 1] as usize];
        match times.partition_point(|&valid_from| valid_from <= time) {
            0 => NO_ROW,
            started_count => self.row_ids[start + started_count - 1],
        }
    }
}
