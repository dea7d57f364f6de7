//! For `emit = "changes"`: the groups that a release with a condition has sent.

use std::sync::Arc;

use weir_core::CellError;
use weir_core::state::{HISTORY_SEGMENT, SegmentId, StateWriter};
use weir_state::{KeyMatcher, KeyedState, StateColumns};

use crate::key_filter::KeyFilter;
use crate::query::Query;
use crate::result_stream::GroupPages;
use crate::value_column::ValueColumn;

pub(super) const RELEASED_KEYS_SEGMENT: SegmentId = HISTORY_SEGMENT - 3;

/// By key id: the arrival number of the group's last record when it was released.
type LastUpdates = ValueColumn<i64>;

/// The groups that have been released by key since the last release of all groups.
pub(super) struct ReleasedKeys {
    query: Arc<Query>,
    keys: Arc<KeyedState<LastUpdates>>,
    /// Whether the segment is known to be empty.
    is_segment_empty: bool,
}

impl ReleasedKeys {
    pub fn new(query: Arc<Query>) -> Self {
        let key_types = query.create_keys().types().clone();
        Self {
            query,
            keys: Arc::new(KeyedState::new(key_types, LastUpdates::default())),
            is_segment_empty: false,
        }
    }

    pub fn clear(&mut self) {
        if !self.keys.is_empty() {
            *self = Self::new(self.query.clone());
        }
    }

    /// Records that the groups in `pages` that `filter` selects have been released.
    pub fn add_groups(&mut self, pages: GroupPages, filter: &KeyFilter) -> Result<(), CellError> {
        let released = Arc::make_mut(&mut self.keys);
        for page in pages {
            let mut page = page?;
            filter.retain_ids(page.groups.keys(), &mut page.ids)?;
            let keys = page.groups.keys().take(&page.ids);
            let ids = released.intern_for_update(&keys, 0..keys.row_count());
            let last_updates = self.query.get_last_updates(&page.groups.states, &page.ids);
            released.states.load(&ids, last_updates)?;
        }
        Ok(())
    }

    /// Removes from `pages` the released groups that have had no record since.
    pub fn filter_pages(&self, pages: GroupPages) -> GroupPages {
        if self.keys.is_empty() {
            return pages;
        }
        let query = self.query.clone();
        let released = self.keys.clone();
        Box::new(pages.map(move |page| {
            let mut page = page?;
            let mut last_updates = query
                .get_last_updates(&page.groups.states, &page.ids)
                .into_iter();
            page.ids.retain(|&id| {
                let released_id = released.find(page.groups.keys(), id as usize);
                last_updates.next() != released_id.map(|id| released.states.0[id as usize])
            });
            Ok(page)
        }))
    }

    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) {
        Arc::make_mut(&mut self.keys).erase_keys(erased_keys);
    }

    pub fn save_state(&mut self, writer: &mut StateWriter) -> Result<(), CellError> {
        let was_empty = std::mem::replace(&mut self.is_segment_empty, self.keys.is_empty());
        if !self.keys.is_empty() {
            return self.keys.save_state(RELEASED_KEYS_SEGMENT, writer);
        }
        if !was_empty {
            writer.clear(RELEASED_KEYS_SEGMENT..=RELEASED_KEYS_SEGMENT);
        }
        Ok(())
    }

    /// The entry is ignored if a reload has removed `emit = "changes"`.
    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        if !self.query.tracks_last_updates() {
            return Ok(());
        }
        Arc::make_mut(&mut self.keys).restore_state(entry)
    }
}
