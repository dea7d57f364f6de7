//! One plain value for each key.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_core::CellError;
use weir_state::{StateColumns, retain_values};

#[derive(Clone, Default)]
pub(crate) struct ValueColumn<T>(pub Vec<T>);

impl<T: Copy + Default + Serialize + DeserializeOwned> StateColumns for ValueColumn<T> {
    type Saved = Vec<T>;

    fn resize(&mut self, key_count: usize) {
        self.0.resize(key_count, T::default());
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.0, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Vec<T>, CellError> {
        Ok(ids.iter().map(|&id| self.0[id as usize]).collect())
    }

    fn load(&mut self, ids: &[u32], saved: Vec<T>) -> Result<(), CellError> {
        for (&id, value) in ids.iter().zip(saved) {
            self.0[id as usize] = value;
        }
        Ok(())
    }
}
