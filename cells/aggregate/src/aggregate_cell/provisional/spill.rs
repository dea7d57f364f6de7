//! Moves provisional batches to files.

use weir_core::{CellError, ReleaseId};

use super::stored::{LazyWriter, Stored, encode_keys};
use super::{ProvisionalBatch, ProvisionalInput};
use crate::aggregate_state::AggregateState;

impl<B> ProvisionalBatch<B> {
    /// Returns the memory that moving the batch to a file would free.
    pub(super) fn measure_resident_bytes(&self, state: &impl AggregateState<Batch = B>) -> usize {
        let key_bytes = self.upstream_keys.as_ref().map_or(0, Stored::measure_keys);
        let batch_bytes = self
            .batch
            .as_resident()
            .and_then(|batch| state.measure_batch(batch));
        batch_bytes.map_or(0, |batch_bytes| batch_bytes + key_bytes)
    }
}

impl<S: AggregateState> ProvisionalInput<S> {
    /// Computes [`Self::resident_bytes`].
    pub(super) fn measure_resident_bytes(&self, state: &S) -> usize {
        let batches = self.batches.values().flatten();
        let batch_bytes = batches.map(|provisional| provisional.measure_resident_bytes(state));
        let key_bytes = self
            .finalized_keys
            .values()
            .flatten()
            .map(Stored::measure_keys);
        batch_bytes.chain(key_bytes).sum()
    }

    /// Moves all batches and keys to a file if the memory pool needs that.
    pub fn enforce_budget(&mut self, state: &S) -> Result<(), CellError> {
        self.reservation.set_size(self.resident_bytes);
        if !self.reservation.should_spill() {
            return Ok(());
        }
        self.is_dirty = true;
        let mut writer = LazyWriter::new(&self.storage);
        for (&id, batches) in &mut self.batches {
            for provisional in batches {
                let resident = provisional.batch.as_resident();
                let Some(batch) = resident.filter(|batch| state.measure_batch(batch).is_some())
                else {
                    continue;
                };
                let summary = state.summarize_batch(self.summaries.remove(&id), batch)?;
                self.summaries.insert(id, summary);
                provisional
                    .batch
                    .spill(&mut writer, |batch| state.save_batch(batch))?;
                if let Some(keys) = &mut provisional.upstream_keys {
                    keys.spill(&mut writer, encode_keys)?;
                }
            }
        }
        for keys in self.finalized_keys.values_mut().flatten() {
            keys.spill(&mut writer, encode_keys)?;
        }
        self.resident_bytes = 0;
        self.reservation.set_size(0);
        Ok(())
    }

    /// Computes the summary of the release `id` from its spilled batches.
    pub(super) fn rebuild_summary(&mut self, state: &S, id: ReleaseId) -> Result<(), CellError> {
        self.summaries.remove(&id);
        let mut summary = None;
        for provisional in self.batches.get(&id).into_iter().flatten() {
            if provisional.batch.as_block().is_some() {
                let add_batch = |batch: &S::Batch| state.summarize_batch(summary.take(), batch);
                summary = Some(provisional.batch.read_batch(state, add_batch)?);
            }
        }
        self.summaries.extend(summary.map(|summary| (id, summary)));
        Ok(())
    }

    /// Copies all blocks that are in use to one new file.
    pub(super) fn compact_files(&mut self) -> Result<(), CellError> {
        let mut writer = LazyWriter::new(&self.storage);
        for provisional in self.batches.values_mut().flatten() {
            provisional.batch.rewrite(&mut writer)?;
            if let Some(keys) = &mut provisional.upstream_keys {
                keys.rewrite(&mut writer)?;
            }
        }
        for keys in self.finalized_keys.values_mut().flatten() {
            keys.rewrite(&mut writer)?;
        }
        Ok(())
    }
}
