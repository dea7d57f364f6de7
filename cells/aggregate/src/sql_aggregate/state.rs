//! The state of the `aggregate` cell.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use weir_core::state::{SegmentId, StateStorage, StateWriter};
use weir_core::{
    CellError, Context, CumulativeRelease, EraseOutcome, ErasedKey, KeyValues, ResultStream,
    Workers,
};
use weir_state::{KeySelection, Keys, all_ids, create_key_matcher};

use super::expiry::{EXPIRY_SEGMENT, ExpiryQueue};
use super::group_table::GroupTable;
use super::provisional_batch::ProvisionalBatch;
use super::released_keys::{RELEASED_KEYS_SEGMENT, ReleasedKeys};
use super::stage::{AggregateStage, PreparedBatch, SqlBatch};
use crate::aggregate_state::AggregateState;
use crate::key_filter::{KeyFilter, KeyLayout};
use crate::query::Query;
use crate::release::{Release, ResultView};
use crate::result_stream::stream_results;
use crate::retention::{ReadScope, Retention, append_deletions};

pub(super) struct SqlAggregateState {
    query: Arc<Query>,
    stage: Arc<AggregateStage>,
    groups: GroupTable,
    released_keys: ReleasedKeys,
    /// Present if the cell has an `id`.
    retention: Option<Retention>,
    /// Present if the cell has a `ttl`.
    expiry_queue: Option<ExpiryQueue>,
    /// Whether the store has the state of a `ttl` that a reload has removed.
    has_obsolete_expiry: bool,
}

fn list_provisional<'a>(batches: &[&'a SqlBatch]) -> Result<Vec<&'a ProvisionalBatch>, CellError> {
    batches.iter().map(|batch| batch.as_provisional()).collect()
}

impl SqlAggregateState {
    /// `ttl` is in microseconds.
    pub fn new(stage: Arc<AggregateStage>, ttl: Option<i64>, is_serving: bool) -> Self {
        let query = stage.query.clone();
        Self {
            groups: GroupTable::new(query.clone()),
            released_keys: ReleasedKeys::new(query.clone()),
            retention: Retention::new(&query, is_serving),
            expiry_queue: ttl.map(|ttl| ExpiryQueue::new(ttl, &query)),
            has_obsolete_expiry: false,
            query,
            stage,
        }
    }

    /// With `id`, corrects the groups of `selection`. It must precede a read of them.
    fn refresh_groups(
        &mut self,
        selection: &KeySelection,
        workers: &Workers,
    ) -> Result<(), CellError> {
        match &mut self.retention {
            Some(retention) => {
                retention.refresh_groups(ReadScope::Keys(selection), &mut self.groups, workers)
            }
            None => Ok(()),
        }
    }

    fn decode_keys(&self, keys: &Keys) -> KeyValues {
        KeyValues {
            fields: self.query.key_fields(),
            columns: keys.decode(&all_ids(keys.row_count())),
            row_count: keys.row_count(),
        }
    }

    fn publish_group_count(&mut self) {
        let group_count = self.groups.unflushed_state().unsharded_key_count();
        self.stage.set_group_count(group_count);
    }
}

impl AggregateState for SqlAggregateState {
    type Input = PreparedBatch;
    type Batch = SqlBatch;

    fn unpack_input(
        &self,
        input: PreparedBatch,
        _: &mut Context<'_>,
    ) -> Result<(SqlBatch, Option<CumulativeRelease>), CellError> {
        Ok((input.batch, input.upstream_release))
    }

    fn accumulate_batch(
        &mut self,
        batch: SqlBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let (mut input, changes) = match batch {
            SqlBatch::Final(input) => (input, None),
            SqlBatch::Retained(input, changes) => (input, Some(changes)),
            SqlBatch::Provisional(_) => {
                return Err(CellError::Internal("the batch is provisional".into()));
            }
        };
        let arrival_offset = self.groups.unflushed_state().next_arrival_number();
        self.query
            .set_input_arrival_time(&mut input, context.active_time);
        self.groups.accumulate(input, context.workers)?;
        if let (Some(retention), Some(changes)) = (&mut self.retention, changes) {
            retention.apply_changes(*changes, arrival_offset, &[], &mut self.groups, context)?;
        }
        self.publish_group_count();
        Ok(())
    }

    fn stream_results(
        &mut self,
        provisional: &[&SqlBatch],
        view: ResultView<'_>,
        release: Release,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        let mut deletion_candidates = None;
        if let Some(retention) = &mut self.retention {
            if let ResultView::Query(query) = view
                && query.lists_records
            {
                return retention.list_records(&release.cell, query, workers);
            }
            deletion_candidates =
                retention.prepare_results(view, &release, &mut self.groups, workers)?;
        }
        let provisional = list_provisional(provisional)?;
        let mut pages = match &release.key_filter {
            Some(filter) => release.filter_pages(self.groups.read_candidate_pages(
                filter,
                &provisional,
                workers,
            )?),
            None => {
                let prefixes = self.query.find_key_prefixes(view, &release);
                let selection = prefixes.map_or(KeySelection::All, KeySelection::Prefixes);
                self.groups.read_pages(&selection, &provisional, workers)?
            }
        };
        let released_row_count = self.groups.unflushed_state().released_row_count();
        if matches!(view, ResultView::Release) {
            if release.cumulative {
                pages = self.released_keys.filter_pages(pages);
            }
            if release.key_filter.is_none() {
                self.groups.unflushed_state().mark_released();
                self.released_keys.clear();
            }
        }
        let query = self.query.clone();
        let stream = stream_results(query, view, released_row_count, release.clone(), pages);
        let candidates = deletion_candidates.map(|keys| self.decode_keys(&keys));
        Ok(append_deletions(stream, candidates, &release))
    }

    fn count_groups(
        &mut self,
        provisional: &[&SqlBatch],
        workers: &Workers,
    ) -> Result<Option<u64>, CellError> {
        self.refresh_groups(&KeySelection::All, workers)?;
        let mut snapshot = self.groups.flush(workers)?.create_snapshot(workers)?;
        for batch in list_provisional(provisional)? {
            snapshot.merge_batch(&batch.groups, batch.row_count);
        }
        Ok(Some(snapshot.count_keys()? as u64))
    }

    fn may_omit_groups(&self) -> bool {
        self.query.selection.may_omit_groups()
    }

    fn passes_deletions(&self) -> bool {
        self.retention.is_none() && !self.query.tracks_last_updates()
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        if let Some(retention) = &mut self.retention {
            retention.attach_storage(storage.clone());
        }
        self.groups.unflushed_state().attach_storage(storage);
    }

    fn reset(&mut self) {
        self.groups.reset();
        if let Some(retention) = &mut self.retention {
            retention.reset();
        }
        self.released_keys.clear();
        self.publish_group_count();
    }

    fn key_layout(&self) -> KeyLayout {
        self.query.key_layout()
    }

    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        if let Some(retention) = &mut self.retention {
            retention.remove_records(filter, workers)?;
        }
        self.groups.remove_groups(filter, workers)
    }

    fn mark_released(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        if !self.query.tracks_last_updates() {
            return Ok(());
        }
        let pages = self.groups.read_candidate_pages(filter, &[], workers)?;
        self.released_keys.add_groups(pages, filter)
    }

    fn has_ttl(&self) -> bool {
        self.expiry_queue.is_some()
    }

    fn find_expired_keys(&mut self, context: &Context<'_>) -> Result<Option<KeyValues>, CellError> {
        let Some(queue) = &mut self.expiry_queue else {
            return Ok(None);
        };
        let now = context.active_time;
        let retention = self.retention.as_mut();
        let groups = &mut self.groups;
        let keys = queue.find_expired_keys(now, &self.query, groups, retention, context.workers)?;
        Ok(keys.map(|keys| self.decode_keys(&keys)))
    }

    fn end_epoch(&mut self, workers: &Workers) -> Result<(), CellError> {
        self.groups.end_epoch(workers)
    }

    fn match_batch(
        &self,
        batch: &SqlBatch,
        filter: &KeyFilter,
    ) -> Result<BooleanBuffer, CellError> {
        batch.as_provisional()?.match_rows(filter)
    }

    fn filter_batch(&self, batch: &SqlBatch, mask: &BooleanBuffer) -> Result<SqlBatch, CellError> {
        let filtered = batch.as_provisional()?.filter_rows(&self.query, mask)?;
        Ok(SqlBatch::Provisional(filtered))
    }

    fn erase_key(&mut self, key: &ErasedKey, workers: &Workers) -> Result<EraseOutcome, CellError> {
        let records_outcome = match &mut self.retention {
            Some(retention) => retention.erase_key(key, &mut self.groups, workers)?,
            None => EraseOutcome::FieldNotInKey,
        };
        let key_fields = self.query.key_fields();
        let Some(matcher) = create_key_matcher(key, key_fields.names()) else {
            return Ok(records_outcome);
        };
        self.released_keys.erase_keys(&*matcher);
        let group_count = self.groups.flush(workers)?.erase_keys(&*matcher, workers)?;
        Ok(records_outcome.add_removed(group_count))
    }

    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        if let Some(queue) = &self.expiry_queue {
            queue.save_state(writer)?;
        } else if std::mem::take(&mut self.has_obsolete_expiry) {
            writer.clear(EXPIRY_SEGMENT..=EXPIRY_SEGMENT);
        }
        self.released_keys.save_state(writer)?;
        if let Some(retention) = &mut self.retention {
            retention.save_state(&mut self.groups, writer, workers)?;
        }
        self.groups.flush(workers)?.save_state(writer, workers)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        if let Some(retention) = &mut self.retention
            && Retention::owns_segment(segment)
        {
            return retention.restore_state(segment, entry);
        }
        match (segment, &mut self.expiry_queue) {
            (EXPIRY_SEGMENT, Some(queue)) => queue.restore_state(entry),
            (EXPIRY_SEGMENT, None) => {
                self.has_obsolete_expiry = true;
                Ok(())
            }
            (RELEASED_KEYS_SEGMENT, _) => self.released_keys.restore_state(entry),
            _ => self.groups.unflushed_state().restore_state(segment, entry),
        }
    }

    fn split_state(
        &mut self,
        shard_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        let partials = self
            .groups
            .flush(workers)?
            .split_state(shard_count, workers)?;
        self.publish_group_count();
        Ok(partials)
    }

    fn merge_state(&mut self, partial: &[u8], context: &mut Context<'_>) -> Result<(), CellError> {
        // The times in `partial` are from the clock of another process.
        let set_time = |states: &mut _| self.query.set_arrival_time(states, context.active_time);
        let state = self.groups.flush(context.workers)?;
        state.merge_state_with(partial, set_time, context.workers)
    }

    fn measure_batch(&self, batch: &SqlBatch) -> Option<usize> {
        batch
            .as_provisional()
            .ok()
            .map(ProvisionalBatch::memory_size)
    }

    fn summarize_batch(
        &self,
        summary: Option<SqlBatch>,
        batch: &SqlBatch,
    ) -> Result<SqlBatch, CellError> {
        let mut summary = match summary {
            Some(SqlBatch::Provisional(summary)) => summary,
            _ => ProvisionalBatch::create_summary(&self.query),
        };
        summary.add_to_summary(batch.as_provisional()?);
        Ok(SqlBatch::Provisional(summary))
    }

    fn save_batch(&self, batch: &SqlBatch) -> Result<Vec<u8>, CellError> {
        batch.as_provisional()?.encode(&self.query)
    }

    fn load_batch(&self, bytes: &[u8]) -> Result<SqlBatch, CellError> {
        ProvisionalBatch::decode(&self.query, bytes).map(SqlBatch::Provisional)
    }
}
