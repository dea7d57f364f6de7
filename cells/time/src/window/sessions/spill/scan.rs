//! Reads a snapshot of the spilled sessions of selected keys.

use std::sync::Arc;

use weir_core::{CellError, Type, Workers};
use weir_state::{KeySelection, KeyTable, KeyedPage, Keys, MergeableColumns, all_ids};

use super::{FragmentBatch, KeyStates, SpilledSessions};
use crate::buckets::GroupFilter;

/// Fragments in no particular order. None of them is empty.
pub type FragmentBatches = Box<dyn Iterator<Item = Result<FragmentBatch, CellError>> + Send>;

/// Returns the `rows` of `keys` from the schedule as keys with `key_types`.
pub(super) fn remove_load_times(keys: &Keys, rows: &[u32], key_types: &Arc<[Type]>) -> Keys {
    Keys::encode(key_types, &keys.decode_columns(1.., rows), rows.len())
}

impl SpilledSessions {
    /// Returns the fragments in the schedule whose keys match `filter`, or all of them.
    pub fn scan_fragments(
        &self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> FragmentBatches {
        let load_times = self.summary.next_load_time..self.summary.last_fragment_time + 1;
        if load_times.is_empty() {
            return Box::new(std::iter::empty());
        }
        let key_types = self.key_types.clone();
        let snapshot = self.schedule.create_snapshot();
        let pages = snapshot.into_pages(&KeySelection::TimeRange(load_times), workers);
        Box::new(pages.map(move |page| {
            let KeyedPage { state, mut ids } = page?;
            ids.retain(|&id| !state.states.bounds[id as usize].is_empty());
            let mut keys = remove_load_times(state.keys(), &ids, &key_types);
            if let Some(filter) = &filter {
                let rows = filter.select_ids(&keys, &all_ids(ids.len()))?;
                keys = keys.take(&rows);
                ids = rows.iter().map(|&row| ids[row as usize]).collect();
            }
            Ok(FragmentBatch {
                keys,
                fragments: state.states.take(&ids),
            })
        }))
    }

    /// Returns the keys that have an active session on disk and match `filter`, if there is one.
    /// The `resident_keys` are omitted, because their stored states are obsolete.
    pub fn scan_active_keys(
        &self,
        filter: Option<Arc<GroupFilter>>,
        resident_keys: KeyTable,
        workers: &Workers,
    ) -> impl Iterator<Item = Result<KeyedPage<KeyStates>, CellError>> + Send + use<> {
        let candidates = filter
            .as_ref()
            .and_then(|filter| filter.candidates().cloned());
        let selection = candidates.map_or(KeySelection::All, KeySelection::Prefixes);
        let pages = self
            .key_states
            .create_snapshot()
            .into_pages(&selection, workers);
        pages.map(move |page| {
            let KeyedPage { state, mut ids } = page?;
            ids.retain(|&id| {
                !state.states.active_sessions.bounds[id as usize].is_empty()
                    && resident_keys.find(state.keys(), id as usize).is_none()
            });
            if let Some(filter) = &filter {
                ids = filter.select_ids(state.keys(), &ids)?;
            }
            Ok(KeyedPage { state, ids })
        })
    }

    /// Returns all fragments and active sessions of the keys that match `filter`. `resident_keys`
    /// has the matching keys that are in memory.
    pub fn scan_sessions(
        &self,
        filter: Option<Arc<GroupFilter>>,
        resident_keys: KeyTable,
        workers: &Workers,
    ) -> FragmentBatches {
        let active_keys = self.scan_active_keys(filter.clone(), resident_keys, workers);
        let active_sessions = active_keys.map(|page| {
            page.map(|KeyedPage { state, ids }| FragmentBatch {
                keys: state.keys().take(&ids),
                fragments: state.states.active_sessions.take(&ids),
            })
        });
        Box::new(active_sessions.chain(self.scan_fragments(filter, workers)))
    }
}
