//! Tracks the offsets and the partition statuses of a system's unbounded sources.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::state::StoredBatch;
use weir_core::{
    CellError, CellId, Fields, Message, PartitionId, PartitionStatus, Signal, SourceBatch,
    rejected_fields,
};
use weir_engine::{RunError, System};

use crate::ingest_log::SourceInput;
use crate::schema::SystemSchema;
use crate::stored::{InputBatch, PartitionUpdate, RecordOrigin, SourceUpdate, StreamProgress};

/// Stands for the partitions that a source has not discovered yet.
const UNKNOWN_PARTITION: u32 = u32::MAX;

/// The progress of each unbounded source, as the next checkpoint will store it.
pub(super) struct StreamTracker {
    pub progress: BTreeMap<String, StreamProgress>,
}

fn create_backlogged_update(index: u32) -> PartitionUpdate {
    PartitionUpdate {
        index,
        is_live: Some(false),
    }
}

fn create_signal(cell: &str, update: PartitionUpdate) -> Message {
    let status = match update.is_live {
        Some(true) => PartitionStatus::Live,
        Some(false) => PartitionStatus::Backlogged,
        None => PartitionStatus::Ended,
    };
    let partition = PartitionId {
        cell: CellId::from_name(cell),
        index: update.index,
    };
    Message::Signal(Signal::Partition(partition, status))
}

impl StreamTracker {
    /// Records `updates` for the source `cell`, and signals them to the cells.
    fn send_updates(
        &mut self,
        engine: &System,
        cell: &str,
        updates: impl IntoIterator<Item = PartitionUpdate>,
    ) -> Result<(), RunError> {
        let partitions = &mut self.progress.entry(cell.to_owned()).or_default().partitions;
        let mut signals = Vec::new();
        for update in updates {
            match update.is_live {
                Some(is_live) => partitions.insert(update.index, is_live),
                None => partitions.remove(&update.index),
            };
            signals.push(create_signal(cell, update));
        }
        if signals.is_empty() {
            return Ok(());
        }
        engine.send_messages(cell, signals)
    }

    /// Ends all partitions, after adding one for each source that holds back the watermark until
    /// the source's first batch.
    ///
    /// Under a new spec, a cell may lack the status of a source, or wait for a source that no
    /// longer reaches it.
    pub fn reset_partitions(
        &mut self,
        engine: &System,
        schema: &SystemSchema,
        dropped_cells: &BTreeSet<String>,
    ) -> Result<(), RunError> {
        let mut end_signals = Vec::new();
        for (cell, progress) in &mut self.progress {
            for index in std::mem::take(&mut progress.partitions).into_keys() {
                if index != UNKNOWN_PARTITION || !schema.is_unbounded_source(cell) {
                    end_signals.push(create_signal(
                        cell,
                        PartitionUpdate {
                            index,
                            is_live: None,
                        },
                    ));
                }
            }
        }
        self.progress
            .retain(|cell, _| !dropped_cells.contains(cell));
        for cell in schema.list_unbounded_sources() {
            let progress = self.progress.entry(cell.name.clone()).or_default();
            if progress.kind != cell.kind {
                *progress = StreamProgress {
                    kind: cell.kind.clone(),
                    ..StreamProgress::default()
                };
            }
            self.send_updates(
                engine,
                &cell.name,
                [create_backlogged_update(UNKNOWN_PARTITION)],
            )?;
        }
        if end_signals.is_empty() {
            return Ok(());
        }
        engine.broadcast(&end_signals)
    }

    /// Marks every live partition as backlogged. The log does not record this change, so a
    /// checkpoint must.
    pub fn mark_all_backlogged(&mut self, engine: &System) -> Result<(), RunError> {
        for (cell, progress) in self.progress.clone() {
            let live = progress
                .partitions
                .into_iter()
                .filter(|(_, is_live)| *is_live);
            self.send_updates(
                engine,
                &cell,
                live.map(|(index, _)| create_backlogged_update(index)),
            )?;
        }
        Ok(())
    }

    /// Precedes the records of `update`, so that a partition holds back the watermark from before
    /// its first record.
    pub fn begin_update(&mut self, engine: &System, update: &SourceUpdate) -> Result<(), RunError> {
        let backlogged = update
            .partitions
            .iter()
            .map(|partition| create_backlogged_update(partition.index));
        self.send_updates(engine, &update.cell, backlogged)
    }

    /// Follows the records of `update`, so that a partition becomes idle only after its last
    /// record.
    pub fn finish_update(
        &mut self,
        engine: &System,
        update: &SourceUpdate,
    ) -> Result<(), RunError> {
        engine.count_skipped(&update.cell, update.skipped)?;
        let offsets = &mut self
            .progress
            .entry(update.cell.clone())
            .or_default()
            .offsets;
        for offset in &update.offsets {
            offset.apply_to(offsets);
        }
        let remaining = update
            .partitions
            .iter()
            .filter(|partition| partition.is_live != Some(false));
        self.send_updates(engine, &update.cell, remaining.copied())
    }

    /// Returns the changes that `batch` makes to the partition statuses of the source `cell`. A
    /// `batch` of `None` means that the source is disconnected.
    fn diff_partitions(&self, cell: &str, batch: Option<&SourceBatch>) -> Vec<PartitionUpdate> {
        let old = self
            .progress
            .get(cell)
            .map(|progress| progress.partitions.clone())
            .unwrap_or_default();
        let new: BTreeMap<u32, bool> = match batch {
            None => old.keys().map(|&index| (index, false)).collect(),
            Some(batch) => {
                let mut partitions = batch.partitions.clone();
                // An error may hide a partition.
                if partitions.is_empty() || batch.error.is_some() {
                    partitions.insert(UNKNOWN_PARTITION, batch.error.is_none());
                }
                partitions
            }
        };
        let mut updates = Vec::new();
        for (&index, &is_live) in &new {
            if old.get(&index) != Some(&is_live) {
                updates.push(PartitionUpdate {
                    index,
                    is_live: Some(is_live),
                });
            }
        }
        for &index in old.keys() {
            if !new.contains_key(&index) {
                updates.push(PartitionUpdate {
                    index,
                    is_live: None,
                });
            }
        }
        updates
    }

    /// Converts `batch` to the content of a log entry, or returns `None` if it changes nothing.
    pub fn build_input(
        &self,
        cell: &str,
        fields: &Fields,
        batch: Option<&SourceBatch>,
    ) -> Result<Option<SourceInput>, CellError> {
        let mut inputs = Vec::new();
        for message in batch.map_or(&[][..], |batch| &batch.messages) {
            match message {
                Message::Records(records) => inputs.push(InputBatch {
                    cell: cell.to_owned(),
                    records: StoredBatch::from_records(fields, records),
                    origin: Some(RecordOrigin::from_records(records)),
                    rejected: None,
                    counted_key: None,
                }),
                Message::Rejected(rows) => inputs.push(InputBatch {
                    cell: cell.to_owned(),
                    records: StoredBatch::concat(fields, [].iter())?,
                    origin: None,
                    rejected: Some(StoredBatch::from_records(&rejected_fields(), rows)),
                    counted_key: None,
                }),
                _ => {}
            }
        }
        let update = SourceUpdate {
            cell: cell.to_owned(),
            offsets: batch.map(|batch| batch.offsets.clone()).unwrap_or_default(),
            partitions: self.diff_partitions(cell, batch),
            skipped: batch.map(|batch| batch.skipped).unwrap_or_default(),
        };
        if inputs.is_empty() && update.offsets.is_empty() && update.partitions.is_empty() {
            return Ok(None);
        }
        Ok(Some(SourceInput {
            inputs,
            update: Some(update),
        }))
    }
}
