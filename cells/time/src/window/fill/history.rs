//! The state columns that `fill` stores for each key.

use serde::{Deserialize, Serialize};
use weir_core::{CellError, Scalar, Type, state};
use weir_state::{StateColumns, retain_values};

use crate::window::bounds::MIN_TIME;

/// The last window in which each key had records.
pub struct KeyHistory {
    result_types: Vec<Type>,
    /// The end of that window, or [`MIN_TIME`] for a key that has been forgotten.
    pub last_window_ends: Vec<i64>,
    /// The results of that window, with one value for each of `result_types` for each key.
    results: Vec<Scalar>,
}

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
pub struct SavedKeyHistory {
    last_window_end: i64,
    results: Vec<Scalar>,
}

impl KeyHistory {
    pub fn new(result_types: Vec<Type>) -> Self {
        Self {
            result_types,
            last_window_ends: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Gives `key_id` the state of a key that has had no record.
    pub fn reset_key(&mut self, key_id: u32) {
        let result_count = self.result_types.len();
        self.last_window_ends[key_id as usize] = MIN_TIME;
        self.results[key_id as usize * result_count..][..result_count].fill(Scalar::Null);
    }

    #[inline]
    pub fn get_result_mut(&mut self, key_id: u32, result_index: usize) -> &mut Scalar {
        &mut self.results[key_id as usize * self.result_types.len() + result_index]
    }
}

impl StateColumns for KeyHistory {
    type Saved = Vec<SavedKeyHistory>;

    fn resize(&mut self, key_count: usize) {
        self.last_window_ends.resize(key_count, MIN_TIME);
        self.results
            .resize(key_count * self.result_types.len(), Scalar::Null);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.last_window_ends, ids, 1);
        retain_values(&mut self.results, ids, self.result_types.len());
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        let result_count = self.result_types.len();
        let save_key = |&id: &u32| SavedKeyHistory {
            last_window_end: self.last_window_ends[id as usize],
            results: self.results[id as usize * result_count..][..result_count].to_vec(),
        };
        Ok(ids.iter().map(save_key).collect())
    }

    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        let result_count = self.result_types.len();
        for (&id, history) in ids.iter().zip(saved) {
            self.last_window_ends[id as usize] = history.last_window_end;
            for (index, result) in history.results.iter().take(result_count).enumerate() {
                let value = state::convert_number(result.as_value(), self.result_types[index])?;
                *self.get_result_mut(id, index) = value.into();
            }
        }
        Ok(())
    }
}
