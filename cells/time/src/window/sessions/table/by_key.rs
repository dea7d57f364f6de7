//! Reads and removes the sessions of selected keys.

use weir_core::CellError;
use weir_state::KeyTable;

use super::SessionTable;
use crate::buckets::GroupFilter;

impl SessionTable {
    /// Returns the open sessions of the keys that match `filter`, or of all keys, in firing order.
    pub fn find_open_slots(&mut self, filter: Option<&GroupFilter>) -> Result<Vec<u32>, CellError> {
        let mut slots = Vec::new();
        match filter {
            Some(filter) => {
                for key_id in filter.find_keys(&self.keys)? {
                    self.index.list_open_slots(key_id, &mut slots);
                }
                // The sessions that fire at the end of the input stay in the index.
                slots.retain(|&slot| self.index.get_session(slot).is_open());
            }
            None => slots.extend(self.index.iter_open_slots()),
        }
        self.sort_by_firing_order(&mut slots);
        Ok(slots)
    }

    /// Adds the keys that match `filter`, or all keys, to `keys`.
    pub fn copy_keys(
        &self,
        filter: Option<&GroupFilter>,
        keys: &mut KeyTable,
    ) -> Result<(), CellError> {
        let matches = match filter {
            Some(filter) => &self.keys().take(&filter.find_keys(&self.keys)?),
            None => self.keys(),
        };
        keys.intern(matches, 0..matches.row_count());
        Ok(())
    }

    /// Removes the open sessions of the keys that match `filter`, or of all keys. They do not count
    /// as fired, so a later record within their bounds is not late.
    pub fn remove_sessions(&mut self, filter: Option<&GroupFilter>) -> Result<(), CellError> {
        let slots = self.find_open_slots(filter)?;
        for &slot in &slots {
            self.index.unlink_session(slot);
        }
        self.release_slots(&slots);
        Ok(())
    }

    /// Deletes the keys that match `filter`.
    pub fn erase_keys(&mut self, filter: &GroupFilter) -> Result<(), CellError> {
        self.remove_sessions(Some(filter))?;
        self.retain_keys(&filter.find_other_keys(&self.keys)?);
        Ok(())
    }
}
