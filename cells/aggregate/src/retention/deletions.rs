//! Finds the groups that a cumulative release has sent and that a later release no longer has, so
//! that a sink can delete their rows.
//!
//! A group is a *candidate* once it loses a record that a release has counted. The rows of a
//! release with reset stay, because none of their records is retained.

use std::sync::Arc;

use weir_core::state::StateWriter;
use weir_core::{
    CellError, CellId, Fields, KeyValues, Message, ResultStream, Signal, Type, Workers,
};
use weir_state::{KeyMatcher, KeySelection, KeyTable, KeyedState, Keys, all_ids};

use super::Retention;
use super::group_store::GroupStore;
use super::segments::{DELETION_CANDIDATES_SEGMENT, KEYED_RELEASES_SEGMENT};
use super::stale_keys::ReadScope;
use crate::key_filter::KeyFilter;
use crate::query::Query;
use crate::release::{Release, ResultView};
use crate::result_stream::MAX_GROUPS_PER_BATCH;
use crate::value_column::ValueColumn;

pub(super) struct DeletionTracker {
    /// The last cumulative release of all groups has counted the records with lower arrival numbers.
    pub released_row_count: u64,
    /// The same, by `group_by` values, for the later releases that had a condition.
    pub keyed_releases: KeyedState<ValueColumn<u64>>,
    /// Whole keys of the query.
    pub candidates: KeyedState<()>,
}

impl DeletionTracker {
    pub fn new(query: &Query) -> Self {
        Self {
            released_row_count: 0,
            keyed_releases: KeyedState::new(query.group_by_types(), ValueColumn::default()),
            candidates: KeyedState::new(query.create_keys().types().clone(), ()),
        }
    }

    /// Keeps the candidates, because a reset without release sends no deletions.
    pub fn clear_releases(&mut self) {
        self.keyed_releases.retain_ids(&[]);
    }

    /// Records that each of `keys` has lost a record. `group_by_keys` has their `group_by` values.
    pub fn add_candidates(
        &mut self,
        keys: &Keys,
        group_by_keys: &Keys,
        get_arrival_number: impl Fn(usize) -> u64,
    ) {
        if self.released_row_count == 0 && self.keyed_releases.is_empty() {
            return;
        }
        for (row, id) in self.keyed_releases.find_all(group_by_keys).enumerate() {
            let row_counts = &self.keyed_releases.states.0;
            let row_count = id.map_or(self.released_row_count, |id| row_counts[id as usize]);
            if get_arrival_number(row) < row_count {
                let id = self.candidates.intern_one(keys, row);
                self.candidates.mark_dirty([id]);
            }
        }
    }

    /// Removes and returns the candidates that `filter` selects, or all of them.
    fn take_candidates(&mut self, filter: Option<&KeyFilter>) -> Result<Keys, CellError> {
        let mut ids = all_ids(self.candidates.len());
        if let Some(filter) = filter.filter(|_| !ids.is_empty()) {
            filter.retain_ids(self.candidates.keys(), &mut ids)?;
        }
        let keys = self.candidates.keys().take(&ids);
        if !ids.is_empty() {
            self.candidates.remove_ids(&ids);
        }
        Ok(keys)
    }

    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) {
        self.keyed_releases.erase_keys(erased_keys);
        self.candidates.erase_keys(erased_keys);
    }

    pub fn save_state(&self, writer: &mut StateWriter) -> Result<(), CellError> {
        self.candidates
            .save_state(DELETION_CANDIDATES_SEGMENT, writer)?;
        self.keyed_releases
            .save_state(KEYED_RELEASES_SEGMENT, writer)
    }
}

impl Retention {
    /// Refreshes the groups that `view` reads. If it is a release, returns those of its keys that
    /// have lost a record which an earlier release counted, for [`append_deletions`].
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    pub fn prepare_results(
        &mut self,
        view: ResultView<'_>,
        release: &Release,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<Option<Keys>, CellError> {
        let prefixes = self.reader.query.find_key_prefixes(view, release);
        let selection = prefixes.map_or(KeySelection::All, KeySelection::Prefixes);
        self.refresh_groups(ReadScope::Keys(&selection), groups, workers)?;
        match view {
            ResultView::Release => self.begin_release(release, groups, workers).map(Some),
            _ => Ok(None),
        }
    }

    fn begin_release(
        &mut self,
        release: &Release,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<Keys, CellError> {
        let tracker = &mut self.deletions;
        let filter = release.key_filter.as_deref();
        let candidates = tracker.take_candidates(filter)?;
        match filter {
            _ if !release.cumulative => {}
            None => {
                tracker.released_row_count = self.next_arrival_number;
                if !tracker.keyed_releases.is_empty() {
                    tracker.keyed_releases.retain_ids(&[]);
                }
            }
            Some(filter) => {
                for page in groups.read_groups(filter, i64::MIN, workers)? {
                    let mut page = page?;
                    filter.retain_ids(page.groups.keys(), &mut page.ids)?;
                    let query = &self.reader.query;
                    let keys = query.strip_timestamps(page.groups.keys(), &page.ids);
                    let released = &mut tracker.keyed_releases;
                    for id in released.intern_for_update(&keys, 0..keys.row_count()) {
                        released.states.0[id as usize] = self.next_arrival_number;
                    }
                }
            }
        }
        Ok(candidates)
    }
}

/// Appends to `stream`, the rows of `release`, a [`Signal::Deletion`] for each of `candidates` that
/// it does not have. The fields of `candidates` are the first of a row. With `Some`, a signal without
/// keys follows too, so that downstream aggregates know that their groups may disappear.
pub fn append_deletions(
    mut stream: ResultStream,
    candidates: Option<KeyValues>,
    release: &Release,
) -> ResultStream {
    let Some(candidates) = candidates else {
        return stream;
    };
    let types: Arc<[Type]> = candidates.fields.iter().map(|field| field.ty).collect();
    let mut table = KeyTable::new(types.clone());
    let keys = Keys::encode(&types, &candidates.columns, candidates.row_count);
    table.intern(&keys, 0..keys.row_count());
    let mut is_sent = vec![false; table.keys().row_count()];
    let mut has_ended = false;
    let fields = candidates.fields;
    let cell = CellId::from_name(&release.cell);
    let sequence_number = release.sequence_number;
    Box::new(move |workers| {
        if has_ended {
            return Ok(Vec::new());
        }
        let messages = stream(workers)?;
        for message in &messages {
            if let Message::Records(rows) = message
                && !is_sent.is_empty()
            {
                let keys = Keys::encode(&types, &rows.columns[..types.len()], rows.row_count);
                for id in table.find_all(&keys).flatten() {
                    is_sent[id as usize] = true;
                }
            }
        }
        if !messages.is_empty() {
            return Ok(messages);
        }
        has_ended = true;
        let mut ids = all_ids(is_sent.len());
        ids.retain(|&id| !is_sent[id as usize]);
        let decode_keys = |ids: &[u32]| KeyValues {
            fields: fields.clone(),
            columns: table.keys().decode(ids),
            row_count: ids.len(),
        };
        let no_keys = KeyValues {
            fields: Fields::default(),
            columns: Vec::new(),
            row_count: 0,
        };
        let create_signal = |keys| {
            Message::Signal(Signal::Deletion {
                cell,
                keys,
                sequence_number,
            })
        };
        let batches = ids.chunks(MAX_GROUPS_PER_BATCH).map(decode_keys);
        Ok(batches.chain([no_keys]).map(create_signal).collect())
    })
}
