//! The state columns that session windows store for each key.

use weir_core::CellError;
use weir_state::{StateColumns, retain_values};

#[derive(Default)]
pub struct SessionKeyColumns {
    /// The end of each key's last session that has fired, or `i64::MIN`.
    pub last_fired_ends: Vec<i64>,
    /// Whether each key may have an older state on disk, which deleting the key would reveal.
    pub has_spilled_state: Vec<bool>,
}

impl StateColumns for SessionKeyColumns {
    type Saved = Vec<i64>;

    fn resize(&mut self, key_count: usize) {
        self.last_fired_ends.resize(key_count, i64::MIN);
        self.has_spilled_state.resize(key_count, false);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.last_fired_ends, ids, 1);
        retain_values(&mut self.has_spilled_state, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Vec<i64>, CellError> {
        let ends = ids.iter().map(|&id| self.last_fired_ends[id as usize]);
        Ok(ends.collect())
    }

    fn load(&mut self, ids: &[u32], saved: Vec<i64>) -> Result<(), CellError> {
        for (&id, end) in ids.iter().zip(saved) {
            self.last_fired_ends[id as usize] = end;
            self.has_spilled_state[id as usize] = true;
        }
        Ok(())
    }
}
