//! Reads, closes and erases the sessions of selected keys.

use std::sync::Arc;

use weir_core::{CellError, Workers};
use weir_state::{KeyTable, KeyedPage};

use super::SessionStore;
use super::sorted::SortedSessions;
use super::spill::FragmentBatches;
use crate::buckets::GroupFilter;
use crate::window::bounds::MAX_TIME;
use crate::window::scan::WindowBatches;

impl SessionStore {
    /// Returns a snapshot of the open sessions of the keys that match `filter`, or of all keys, in
    /// firing order.
    pub fn scan_open_sessions(
        &mut self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        let mut resident = Vec::new();
        for table in &mut self.shards.tables {
            let slots = table.find_open_slots(filter.as_deref())?;
            resident.push(table.copy_batch(&slots));
        }
        if !self.spilled.has_sessions() {
            let query = self.shards.query.clone();
            let mut sessions = SortedSessions::new(resident);
            return Ok(Box::new(move |workers| {
                Ok(sessions.read_batches(&query, workers))
            }));
        }
        let resident_keys = self.copy_resident_keys(filter.as_deref())?;
        let spilled = self.spilled.scan_sessions(filter, resident_keys, workers);
        Ok(self.merge_and_sort(Box::new(resident.into_iter().map(Ok).chain(spilled))))
    }

    /// Returns the keys in the tables that match `filter`, or all of them.
    fn copy_resident_keys(&self, filter: Option<&GroupFilter>) -> Result<KeyTable, CellError> {
        let mut keys = KeyTable::from_distinct_keys(self.shards.query.create_keys());
        for table in &self.shards.tables {
            table.copy_keys(filter, &mut keys)?;
        }
        Ok(keys)
    }

    /// Returns the sessions that `batches` form, by firing them from a temporary store.
    fn merge_and_sort(&self, batches: FragmentBatches) -> WindowBatches {
        let mut store = Self::new(self.gap(), false, self.shards.query.clone());
        store.attach_storage(self.spilled.schedule.storage().clone());
        let mut batches = Some(batches);
        Box::new(move |workers| {
            for batch in batches.take().into_iter().flatten() {
                store.merge_fragments(&batch?, workers)?;
                store.enforce_budget(workers)?;
            }
            store.fire_batches(MAX_TIME, workers)
        })
    }

    /// Like [`Self::scan_open_sessions`] with a condition, and removes the sessions. They do not
    /// count as fired, so a later record within their bounds is not late.
    pub fn close_sessions(
        &mut self,
        filter: Option<&Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        let sessions = self.scan_open_sessions(filter.cloned(), workers)?;
        let table_filter = filter.map(Arc::as_ref);
        for table in &mut self.shards.tables {
            table.remove_sessions(table_filter)?;
        }
        if !self.spilled.has_sessions() {
            return Ok(sessions);
        }
        match filter {
            Some(filter) => self.spilled.remove_fragments(filter, workers)?,
            None => self.spilled.clear_schedule(),
        }
        // Loading a key without its session makes the stored session obsolete.
        let resident_keys = self.copy_resident_keys(table_filter)?;
        for page in self
            .spilled
            .scan_active_keys(filter.cloned(), resident_keys, workers)
        {
            let KeyedPage { state, ids } = page?;
            let keys = state.keys().take(&ids);
            self.begin_update(ids.len());
            for (table, rows) in self.shards.assign_rows(&keys) {
                let key_ids = table.intern_keys(&keys.take(&rows), 0..rows.len());
                let state_ids: Vec<u32> = rows.iter().map(|&row| ids[row as usize]).collect();
                table.load_histories(&key_ids, &state.states, &state_ids);
            }
            self.enforce_budget(workers)?;
        }
        Ok(sessions)
    }

    /// Deletes the keys that match the condition `filter`, and returns the number of their open
    /// sessions.
    pub fn erase_keys(
        &mut self,
        filter: &Arc<GroupFilter>,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        let mut session_count = 0;
        let mut read_batches = self.scan_open_sessions(Some(filter.clone()), workers)?;
        loop {
            let batches = read_batches(workers)?;
            if batches.is_empty() {
                break;
            }
            session_count += batches
                .iter()
                .map(|batch| batch.row_count() as u64)
                .sum::<u64>();
        }
        drop(read_batches);
        for table in &mut self.shards.tables {
            table.erase_keys(filter)?;
        }
        self.spilled.erase_keys(filter)?;
        Ok(session_count)
    }
}
