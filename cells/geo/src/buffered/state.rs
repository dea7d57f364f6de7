//! The state of a buffering cell: all records since the last reset.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use weir_aggregate::{AggregateState, Release, ResultView};
use weir_core::state::{self, Bytes, SegmentId, StateWriter, StoredBatch};
use weir_core::{
    CellError, Context, CumulativeRelease, Fields, IterativeCell, Message, Records, ResultStream,
    Workers, stream_messages,
};

use super::analysis::{Analysis, DistributedAnalysis};

/// Each entry has the records that arrived between two checkpoints.
const RECORDS_SEGMENT: SegmentId = 1;

pub struct BufferedRecords {
    cell_name: Arc<str>,
    fields: Fields,
    analysis: Arc<dyn Analysis>,
    distributed: Option<Box<dyn DistributedAnalysis>>,
    batches: Vec<Records>,
    /// The number of leading `batches` that have been checkpointed. With `None`, the segment may
    /// still have records from before a reset.
    saved_batch_count: Option<usize>,
}

impl BufferedRecords {
    pub fn new(cell_name: &str, fields: Fields, analysis: Arc<dyn Analysis>) -> Self {
        Self {
            cell_name: cell_name.into(),
            fields,
            distributed: analysis.clone().create_distributed(),
            analysis,
            batches: Vec::new(),
            saved_batch_count: None,
        }
    }
}

impl AggregateState for BufferedRecords {
    type Input = Records;
    type Batch = Records;

    fn unpack_input(
        &self,
        input: Self::Input,
        _: &mut Context<'_>,
    ) -> Result<(Records, Option<CumulativeRelease>), CellError> {
        let upstream_release = input.cumulative.clone();
        Ok((input, upstream_release))
    }

    fn accumulate_batch(&mut self, batch: Records, _: &mut Context<'_>) -> Result<(), CellError> {
        self.batches.push(batch);
        Ok(())
    }

    fn stream_results(
        &mut self,
        provisional_batches: &[&Records],
        _: ResultView<'_>,
        release: Release,
        _: &Workers,
    ) -> Result<ResultStream, CellError> {
        let mut batches = self.batches.clone();
        batches.extend(provisional_batches.iter().copied().cloned());
        if let Some(distributed) = &self.distributed
            && let Some(results) = distributed.build_results(&release)
        {
            if !batches.is_empty() {
                let message = "a distributed run cannot include the records of a second source";
                return Err(CellError::Data(message.into()));
            }
            return Ok(stream_messages(vec![Message::Records(results)]));
        }
        if batches.is_empty() {
            return Ok(stream_messages(Vec::new()));
        }
        Ok(self.analysis.clone().stream_results(batches, release))
    }

    /// The state has no keys to partition by, so all partitions but the first are empty.
    fn split_state(
        &mut self,
        partition_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        let batches = std::mem::take(&mut self.batches);
        let mut partials = vec![Vec::new(); partition_count];
        partials[0] = match &self.distributed {
            Some(distributed) => distributed.compute_partial(&batches, workers)?,
            None if batches.is_empty() => Vec::new(),
            None => StoredBatch::concat(&self.fields, batches.iter())?.encode()?,
        };
        Ok(partials)
    }

    fn merge_state(&mut self, partial: &[u8], _: &mut Context<'_>) -> Result<(), CellError> {
        if partial.is_empty() {
            return Ok(());
        }
        if let Some(distributed) = &mut self.distributed {
            return distributed.merge_partial(partial);
        }
        self.batches.push(self.load_batch(partial)?);
        Ok(())
    }

    fn as_iterative(&mut self) -> Option<&mut dyn IterativeCell> {
        Some(self.distributed.as_deref_mut()?)
    }

    fn reset(&mut self) {
        self.batches = Vec::new();
        self.saved_batch_count = None;
    }

    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        if self.saved_batch_count.is_none() {
            writer.clear(RECORDS_SEGMENT..=RECORDS_SEGMENT);
        }
        let unsaved_batches = self.batches.split_off(self.saved_batch_count.unwrap_or(0));
        if !unsaved_batches.is_empty() {
            // The concatenation also replaces the small batches of a daemon in memory.
            let stored = StoredBatch::concat(&self.fields, unsaved_batches.iter())?;
            self.batches
                .push(stored.to_records(&self.fields, &self.cell_name, 1));
            writer.append(RECORDS_SEGMENT, &Bytes::from(stored.encode()?))?;
        }
        self.saved_batch_count = Some(self.batches.len());
        Ok(())
    }

    fn restore_state(&mut self, _: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        let encoded_batch: Bytes = state::decode(entry)?;
        self.batches.push(self.load_batch(&encoded_batch)?);
        self.saved_batch_count = Some(self.batches.len());
        Ok(())
    }

    fn filter_batch(&self, batch: &Records, mask: &BooleanBuffer) -> Result<Records, CellError> {
        batch.filter(mask)
    }

    fn save_batch(&self, batch: &Records) -> Result<Vec<u8>, CellError> {
        StoredBatch::from_records(&self.fields, batch).encode()
    }

    fn load_batch(&self, bytes: &[u8]) -> Result<Records, CellError> {
        let stored = StoredBatch::decode(bytes)?.convert_numbers(&self.fields)?;
        Ok(stored.to_records(&self.fields, &self.cell_name, 1))
    }
}
