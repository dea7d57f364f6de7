//! Collects the output that waits for the next checkpoint, in bounded memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::state::StoredBatch;
use weir_core::{AppliedCommand, Fields, Message, Records, Signal, rejected_fields};
use weir_engine::OutputCollector;
use weir_store::StoreError;

use crate::output_batch::{OutputBatch, Spool};
use crate::retry::target::get_stored_rejected_fields;
use crate::schema::{CellSchema, SystemSchema};
use crate::sink::deletion::encode_deleted_keys;

/// The target size of a stored batch. A sink may take long to deliver a larger batch, and each
/// batch costs one sync.
const TARGET_BATCH_ROWS: usize = 16_384;

/// Consecutive rows, concatenated into batches of up to [`TARGET_BATCH_ROWS`]. No batch is empty.
#[derive(Default)]
pub(super) struct BatchList {
    pub batches: Vec<OutputBatch>,
    /// The rows of the next batch.
    tail: Vec<Records>,
    tail_row_count: usize,
}

/// The rows of one release or reset, or if `command` is `None`, any other rows.
#[derive(Default)]
pub(super) struct OutputSegment {
    pub command: Option<AppliedCommand>,
    pub sent: BatchList,
    pub discarded: BatchList,
    pub rejected_results: BatchList,
}

/// The pending output of one cell.
#[derive(Default)]
pub(super) struct CellOutput {
    pub segments: Vec<OutputSegment>,
    pub rejected: BatchList,
}

/// The output of all cells between two barriers.
#[derive(Default)]
pub(crate) struct PendingOutput {
    /// The output of each cell, by its index in the plan.
    pub(super) cells: BTreeMap<usize, CellOutput>,
    pub(super) spool: Spool,
    /// The first failure of the spool, which fails the checkpoint.
    error: Option<StoreError>,
}

/// Appends the rows of one cell to its lists.
struct BatchWriter<'a> {
    cell: &'a CellSchema,
    spool: &'a mut Spool,
    directory: &'a Path,
}

impl<'a> BatchWriter<'a> {
    fn get_sent_fields(&self) -> &'a Fields {
        self.cell.sink_fields.as_ref().unwrap_or(&self.cell.fields)
    }

    fn append_message(
        &mut self,
        output: &mut CellOutput,
        message: Message,
    ) -> Result<(), StoreError> {
        let fields = self.get_sent_fields();
        if matches!(message, Message::Records(_) | Message::Signal(_)) && output.segments.is_empty()
        {
            output.segments.push(OutputSegment::default());
        }
        match (message, output.segments.last_mut()) {
            (Message::AppliedCommand(command), _) => self.start_segment(output, Some(command)),
            (Message::EndOfCommand, _) => self.start_segment(output, None),
            (Message::Records(rows), Some(segment)) => {
                self.append_rows(&mut segment.sent, fields, rows)
            }
            (Message::Signal(Signal::Deletion { keys, .. }), Some(segment)) => {
                self.flush_list(&mut segment.sent, fields)?;
                self.append_batch(&mut segment.sent, encode_deleted_keys(keys))
            }
            (Message::Discarded(rows), Some(segment)) => {
                self.append_rows(&mut segment.discarded, fields, rows)
            }
            (Message::RejectedResults(rows), Some(segment)) => {
                self.append_rows(&mut segment.rejected_results, &rejected_fields(), rows)
            }
            (Message::Rejected(rows), _) => {
                let rows = self.cell.retry_target.append_retryable_column(rows);
                self.append_rows(&mut output.rejected, &get_stored_rejected_fields(), rows)
            }
            _ => Ok(()),
        }
    }

    fn start_segment(
        &mut self,
        output: &mut CellOutput,
        command: Option<AppliedCommand>,
    ) -> Result<(), StoreError> {
        if let Some(previous) = output.segments.last_mut() {
            self.flush_segment(previous)?;
        }
        output.segments.push(OutputSegment {
            command,
            ..OutputSegment::default()
        });
        Ok(())
    }

    fn append_rows(
        &mut self,
        list: &mut BatchList,
        fields: &Fields,
        rows: Records,
    ) -> Result<(), StoreError> {
        if list.tail_row_count + rows.row_count > TARGET_BATCH_ROWS {
            self.flush_list(list, fields)?;
        }
        list.tail_row_count += rows.row_count;
        list.tail.push(rows);
        Ok(())
    }

    fn flush_list(&mut self, list: &mut BatchList, fields: &Fields) -> Result<(), StoreError> {
        let tail = std::mem::take(&mut list.tail);
        if std::mem::take(&mut list.tail_row_count) > 0 {
            self.append_batch(list, StoredBatch::concat(fields, tail.iter())?)?;
        }
        Ok(())
    }

    fn append_batch(&mut self, list: &mut BatchList, batch: StoredBatch) -> Result<(), StoreError> {
        let columns = batch.columns.iter();
        let memory_bytes = columns.map(|column| column.get_array_memory_size()).sum();
        list.batches
            .push(self.spool.add_batch(batch, memory_bytes, self.directory)?);
        Ok(())
    }

    fn flush_segment(&mut self, segment: &mut OutputSegment) -> Result<(), StoreError> {
        self.flush_list(&mut segment.sent, self.get_sent_fields())?;
        self.flush_list(&mut segment.discarded, self.get_sent_fields())?;
        self.flush_list(&mut segment.rejected_results, &rejected_fields())
    }
}

/// Receives the pending output of an engine, on the threads of its cells.
pub(crate) struct OutputBuffer {
    schema: Arc<SystemSchema>,
    spool_directory: PathBuf,
    pending: Mutex<PendingOutput>,
}

impl OutputBuffer {
    pub fn new(schema: Arc<SystemSchema>, spool_directory: &Path) -> Self {
        Self {
            schema,
            spool_directory: spool_directory.to_owned(),
            pending: Mutex::default(),
        }
    }

    fn create_writer<'a>(&'a self, cell: usize, spool: &'a mut Spool) -> BatchWriter<'a> {
        BatchWriter {
            cell: &self.schema.cells[cell],
            spool,
            directory: &self.spool_directory,
        }
    }

    /// Removes and returns all output. The cells must be at a barrier.
    pub fn take_output(&self) -> Result<PendingOutput, StoreError> {
        let mut pending = std::mem::take(&mut *self.pending.lock());
        if let Some(error) = pending.error {
            return Err(error);
        }
        for (&cell, output) in &mut pending.cells {
            let mut writer = self.create_writer(cell, &mut pending.spool);
            writer.flush_list(&mut output.rejected, &get_stored_rejected_fields())?;
            if let Some(segment) = output.segments.last_mut() {
                writer.flush_segment(segment)?;
            }
        }
        Ok(pending)
    }
}

impl OutputCollector for OutputBuffer {
    fn collect_message(&self, cell: usize, message: Message) {
        let pending = &mut *self.pending.lock();
        if pending.error.is_none() {
            let output = pending.cells.entry(cell).or_default();
            let mut writer = self.create_writer(cell, &mut pending.spool);
            pending.error = writer.append_message(output, message).err();
        }
    }
}
