//! Repairs the groups of stale keys before they are read.

use weir_core::{CellError, Workers};
use weir_state::{Keys, all_ids};

use super::Retention;
use super::group_store::GroupStore;
use super::stale_keys::{ReadScope, Repair, StaleKeyTable, copy_entries};
use crate::key_filter::KeyFilter;

/// The number of pages that each worker aggregates between two merges.
const PAGES_PER_WORKER: usize = 8;

impl Retention {
    /// Makes the groups in `scope` equal to the aggregates of their records, and removes those that
    /// have no record. It must precede each read of `groups`.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    pub fn refresh_groups(
        &mut self,
        scope: ReadScope<'_>,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.backfill_groups(groups, workers)?;
        let Some(mut stale_keys) = self.stale_keys.take_keys(scope) else {
            return Ok(());
        };
        let emptied_ids = self.find_emptied_keys(&stale_keys, groups, workers)?;
        if self.reader.query.has_timestamp_key() {
            // A cell removes all groups of a key at once, so the others must be rebuilt.
            for id in emptied_ids {
                stale_keys.states.0[id as usize].repair = Repair::Rebuild;
            }
        } else if !emptied_ids.is_empty() {
            let filter = self.create_filter(&stale_keys.keys().take(&emptied_ids))?;
            groups.remove_groups(&filter, workers)?;
        }
        let outdated_keys = select_by_repair(&stale_keys, Repair::Rebuild);
        if !outdated_keys.is_empty() {
            groups.remove_groups(&self.create_filter(outdated_keys.keys())?, workers)?;
            self.aggregate_records(Some(&outdated_keys), groups, workers)?;
        }
        Ok(())
    }

    /// Rebuilds all groups if a reload has added a call.
    pub(super) fn backfill_groups(
        &mut self,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if std::mem::take(&mut self.needs_backfill) {
            self.stale_keys.clear();
            groups.clear_groups();
            self.aggregate_records(None, groups, workers)?;
        }
        Ok(())
    }

    /// Selects the groups whose `group_by` values are among `keys`.
    pub(super) fn create_filter(&self, keys: &Keys) -> Result<KeyFilter, CellError> {
        KeyFilter::from_keys(keys, &self.reader.key_fields)
    }

    /// Returns the ids of the `stale_keys` in which subtraction has left a group without records.
    fn find_emptied_keys(
        &self,
        stale_keys: &StaleKeyTable,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<Vec<u32>, CellError> {
        let candidates = select_by_repair(stale_keys, Repair::RemoveIfEmpty);
        let Some(min_time) = candidates.states.0.iter().map(|entry| entry.min_time).min() else {
            return Ok(Vec::new());
        };
        let query = &self.reader.query;
        let filter = self.create_filter(candidates.keys())?;
        let mut emptied_ids = Vec::new();
        for page in groups.read_groups(&filter, min_time, workers)? {
            let page = page?;
            let ids = query.find_empty_groups(&page.groups.states, &page.ids);
            let keys = query.strip_timestamps(page.groups.keys(), &ids);
            emptied_ids.extend(stale_keys.find_all(&keys).flatten());
        }
        Ok(emptied_ids)
    }

    /// Merges the records of `stale_keys`, or all records, into `groups`.
    fn aggregate_records(
        &mut self,
        stale_keys: Option<&StaleKeyTable>,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let reader = &self.reader;
        let prefixes = stale_keys.map(StaleKeyTable::keys);
        let snapshot = self.records.select_records(prefixes, reader, workers)?;
        let mut pages = snapshot.into_pages(workers);
        let change_number = groups.reserve_arrival_number();
        loop {
            let next_pages = pages.by_ref().take(PAGES_PER_WORKER * workers.count());
            let next_pages: Vec<_> = next_pages.collect::<Result<_, _>>()?;
            if next_pages.is_empty() {
                return Ok(());
            }
            for rebuilt in workers.map(next_pages, |page| reader.aggregate_page(&page, stale_keys))
            {
                let mut rebuilt = rebuilt?;
                if !rebuilt.is_empty() {
                    reader
                        .query
                        .mark_changed(&mut rebuilt.states, change_number);
                    groups.merge_groups(rebuilt, workers)?;
                }
            }
        }
    }
}

fn select_by_repair(stale_keys: &StaleKeyTable, repair: Repair) -> StaleKeyTable {
    let mut ids = all_ids(stale_keys.len());
    ids.retain(|&id| stale_keys.states.0[id as usize].repair == repair);
    copy_entries(stale_keys, &ids)
}
