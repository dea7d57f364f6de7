//! Checkpoints, queries and partial states of a [`WindowCell`].

use std::sync::Arc;

use weir_aggregate::{
    KeyFilter, Retention, SavedGroups, restore_release_number, save_release_number,
};
use weir_core::state::{self, HISTORY_SEGMENT, SegmentId, StateStorage, StateWriter};
use weir_core::{
    CellError, CellState, Context, EraseOutcome, ErasedKey, MergeableState, QueryableState,
    ResultStream, StateQuery, Workers,
};
use weir_state::encode_partials;

use super::WindowCell;
use crate::buckets::GroupFilter;
use crate::window::carry::ScanSource;
use crate::window::scan::WindowBatches;
use crate::window::segments;
use crate::window::store::WindowStore;

impl WindowCell {
    /// Returns the open windows of the keys that match `filter`, with their readings integrated.
    pub(super) fn scan_open_windows(
        &mut self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<WindowBatches, CellError> {
        self.refresh_latest_record(workers)?;
        let snapshot = self.create_overlap_snapshot(None, workers)?;
        let batches = self.store.scan_open_windows(filter.clone(), workers)?;
        match &self.integrator {
            Some(integrator) => {
                integrator.scan_windows(ScanSource { batches, snapshot }, filter.as_deref())
            }
            None => Ok(batches),
        }
    }
}

impl CellState for WindowCell {
    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        self.initialize_integrator(workers)?;
        self.with_retention(|retention, groups| retention.save_state(groups, writer, workers))?;
        let min_firing_time = if self.has_input_ended {
            self.min_firing_time
        } else {
            self.get_firing_time()
        };
        let progress = (
            self.arrived_row_count,
            self.emitter.emitted_window_count,
            min_firing_time,
            &self.watermarks.progress,
        );
        writer.replace(segments::PROGRESS, &progress)?;
        let chain_progress = (
            self.emitter.max_emitted_start,
            &self.watermarks.upstream_windows,
        );
        writer.replace(segments::CHAIN_PROGRESS, &chain_progress)?;
        save_release_number(self.command_count, writer)?;
        self.store.save_state(writer, workers)?;
        for segment in std::mem::take(&mut self.obsolete_segments) {
            writer.clear(segment..=segment);
        }
        if let Some(router) = &self.late_router {
            router.save_changes(writer)?;
        }
        if let Some(integrator) = &self.integrator {
            integrator.save_changes(writer)?;
        }
        Ok(())
    }

    fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        if let Some(corrections) = &mut self.corrections
            && Retention::owns_segment(segment)
        {
            return corrections.retention.restore_state(segment, bytes);
        }
        match segment {
            segments::PROGRESS => {
                (
                    self.arrived_row_count,
                    self.emitter.emitted_window_count,
                    self.min_firing_time,
                    self.watermarks.progress,
                ) = state::decode(bytes)?;
            }
            segments::CHAIN_PROGRESS => {
                (
                    self.emitter.max_emitted_start,
                    self.watermarks.upstream_windows,
                ) = state::decode(bytes)?;
            }
            segments::CLOSED_GROUPS => match &mut self.late_router {
                Some(router) => router.restore_entry(bytes)?,
                None => _ = self.obsolete_segments.insert(segment),
            },
            segments::CARRIED_READINGS | segments::CARRY_PROGRESS => match &mut self.integrator {
                Some(integrator) => integrator.restore_entry(segment, bytes)?,
                None => _ = self.obsolete_segments.insert(segment),
            },
            HISTORY_SEGMENT => self.command_count = restore_release_number(bytes)?,
            _ => self.store.restore_state(segment, bytes)?,
        }
        Ok(())
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.evaluator.storage = storage.clone();
        if let Some(corrections) = &mut self.corrections {
            corrections.retention.attach_storage(storage.clone());
        }
        if let WindowStore::Sessions(sessions) = &mut self.store {
            sessions.attach_storage(storage);
        } else if let Some(buckets) = self.store.buckets_mut() {
            buckets.attach_storage(storage);
        }
    }

    fn erase_key(&mut self, key: &ErasedKey, workers: &Workers) -> Result<EraseOutcome, CellError> {
        let records_outcome = self
            .with_retention(|retention, groups| retention.erase_key(key, groups, workers))?
            .unwrap_or(EraseOutcome::FieldNotInKey);
        let query = self.stage.query();
        let Some(condition) = KeyFilter::for_erased_key(key, &query.key_fields()) else {
            // A carried reading outlives its record, and only its key is known.
            let integrator = self.integrator.as_ref();
            let has_readings =
                integrator.is_some_and(|integrator| integrator.count_carrying_keys() > 0);
            return Ok(match records_outcome {
                EraseOutcome::Removed(_) if has_readings => EraseOutcome::Unsearchable,
                outcome => outcome,
            });
        };
        let filter = GroupFilter::from_condition(condition, query);
        let mut erased_count = self.store.erase_keys(&filter, workers)?;
        if let Some(router) = &mut self.late_router {
            router.erase_keys(&filter)?;
        }
        if let Some(integrator) = &mut self.integrator {
            erased_count += integrator.erase_keys(&filter)?;
        }
        Ok(records_outcome.add_removed(erased_count))
    }

    fn as_queryable(&mut self) -> Option<&mut dyn QueryableState> {
        Some(self)
    }

    fn as_mergeable(&mut self) -> Option<&mut dyn MergeableState> {
        Some(self)
    }
}

impl QueryableState for WindowCell {
    /// Returns the current results of the windows that are still open.
    fn query_state(
        &mut self,
        state_query: &StateQuery,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        if state_query.lists_records {
            let cell = self.emitter.formatter().cell_name().to_owned();
            let stream = self.with_retention(|retention, _| {
                retention.list_records(&cell, state_query, workers)
            })?;
            return stream.ok_or_else(|| CellError::Data("the window has no `id`".into()));
        }
        let prefixes = self.stage.query().find_queried_prefixes(state_query);
        self.refresh_keys(prefixes.as_ref(), workers)?;
        let query = self.stage.query();
        let key_filter = prefixes.map(|prefixes| GroupFilter::from_prefixes(prefixes, query));
        let batches = self.scan_open_windows(key_filter, workers)?;
        let mut scan = self
            .evaluator
            .start_scan(batches, state_query.filter.clone());
        let formatter = self.emitter.formatter().clone();
        Ok(Box::new(move |workers| {
            let batches = scan.poll_results(workers)?.into_iter();
            Ok(batches
                .flat_map(|results| formatter.format_open_windows(results))
                .collect())
        }))
    }
}

impl MergeableState for WindowCell {
    fn split_state(
        &mut self,
        shard_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        let buckets = self
            .store
            .buckets_mut()
            .ok_or_else(CellError::cannot_merge)?;
        let shards = buckets.save_partitioned(shard_count, workers)?;
        encode_partials(&self.arrived_row_count, &[shards], shard_count)
    }

    fn merge_state(&mut self, partial: &[u8], context: &mut Context<'_>) -> Result<(), CellError> {
        let buckets = self
            .store
            .buckets_mut()
            .ok_or_else(CellError::cannot_merge)?;
        let (row_count, tables): (u64, Vec<SavedGroups>) = state::decode(partial)?;
        for groups in tables {
            buckets.merge_saved(groups, self.arrived_row_count, context.workers)?;
        }
        self.arrived_row_count += row_count;
        Ok(())
    }
}
