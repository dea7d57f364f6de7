//! Passes deletions on to sinks, in an aggregate that is downstream of a cell with `id`.
//!
//! Such an aggregate loses a group when the upstream rows behind it disappear. It sends all groups
//! in each release, so a key that one release had and the next lacks has been deleted.

use weir_core::state::{HISTORY_SEGMENT, SegmentId, StateWriter};
use weir_core::{CellError, ErasedKey, Fields, KeyCondition, KeyValues};
use weir_state::{KeyedState, Keys, all_ids, create_key_matcher};

use crate::key_filter::KeyFilter;

/// The segment exists once the cell has received a deletion signal.
pub(super) const SENT_KEYS_SEGMENT: SegmentId = HISTORY_SEGMENT - 4;

/// The keys of the rows that cumulative releases have sent, and that no reset has closed.
pub(super) struct SentKeys {
    fields: Fields,
    keys: KeyedState<()>,
}

impl SentKeys {
    pub fn new(fields: &Fields) -> Self {
        let types = fields.iter().map(|field| field.ty).collect();
        Self {
            fields: fields.clone(),
            keys: KeyedState::new(types, ()),
        }
    }

    pub fn insert_keys(&mut self, values: &KeyValues) {
        let keys = Keys::encode(self.keys.key_types(), &values.columns, values.row_count);
        self.keys.intern_for_update(&keys, 0..values.row_count);
    }

    /// Removes and returns the keys that `filter` selects, or all keys.
    pub fn take_keys(&mut self, filter: Option<&KeyFilter>) -> Result<KeyValues, CellError> {
        let ids = match filter {
            Some(filter) => filter.find_ids(&self.keys)?,
            None => all_ids(self.keys.len()),
        };
        let values = KeyValues {
            fields: self.fields.clone(),
            columns: self.keys.keys().decode(&ids),
            row_count: ids.len(),
        };
        if ids.len() == self.keys.len() {
            self.keys.retain_ids(&[]);
        } else if !ids.is_empty() {
            self.keys.remove_ids(&ids);
        }
        Ok(values)
    }

    /// Forgets the keys that an upstream reset with this `condition` may close, so that their rows
    /// stay. If the condition names other fields, those are all keys.
    pub fn close_keys(&mut self, condition: Option<&KeyCondition>) -> Result<(), CellError> {
        let filter = condition.and_then(|condition| KeyFilter::bind(condition, &self.fields).ok());
        self.take_keys(filter.as_ref()).map(drop)
    }

    pub fn erase_key(&mut self, key: &ErasedKey) {
        if let Some(matcher) = create_key_matcher(key, self.fields.names()) {
            self.keys.erase_keys(&*matcher);
        }
    }

    pub fn save_state(&self, writer: &mut StateWriter) -> Result<(), CellError> {
        self.keys.save_state(SENT_KEYS_SEGMENT, writer)
    }

    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        self.keys.restore_state(entry)
    }
}
