//! Reads a bounded source through its [`SourceReader`](weir_core::SourceReader), on one thread.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use weir_core::{
    CellError, Message, Output, PartitionStatus, RecordCounts, Source, SourceBatch, SourceOffsets,
};

use crate::driver::Driver;
use crate::error::{RunError, call_cell};

/// How long a reader may report a transient error without making progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Fetches and sends batches until the last one.
pub(super) fn read_source(
    driver: &Driver,
    cell: usize,
    source: Arc<dyn Source>,
) -> Result<(), RunError> {
    let name = driver.cell_name(cell);
    // As for a file, the results must not depend on the speed of reading.
    driver.set_clock_running(false);
    let mut offsets = match driver.progress.lock().sources.get(name) {
        Some(progress) => call_cell(name, || progress.load_offsets())?,
        None => SourceOffsets::new(),
    };
    let mut reader = call_cell(name, || source.open_reader(&offsets))?;
    let mut sender = BatchSender {
        driver,
        cell,
        open_partitions: BTreeSet::from([0]),
    };
    let mut last_success = Instant::now();
    loop {
        driver.monitor.check()?;
        let mut batch = call_cell(name, || reader.fetch())?;
        match batch.error.take() {
            Some(error) if batch.offsets.is_empty() && batch.messages.is_empty() => {
                if last_success.elapsed() > STALL_TIMEOUT {
                    return Err(RunError::from_cell(name, CellError::Data(error)));
                }
            }
            _ => last_success = Instant::now(),
        }
        for update in &batch.offsets {
            update.apply_to(&mut offsets);
        }
        let is_last = batch.is_last;

        // No checkpoint may fall between the records and their offsets.
        let mut progress = driver.progress.lock();
        sender.send_batch(batch)?;
        if let Some(source_progress) = progress.sources.get_mut(name) {
            call_cell(name, || source_progress.store_offsets(&offsets))?;
        }
        MutexGuard::unlock_fair(progress);
        if is_last {
            return Ok(());
        }
    }
}

/// Sends batches, and announces the start and the end of each partition.
struct BatchSender<'a> {
    driver: &'a Driver,
    cell: usize,
    /// The partitions that were announced as backlogged, and have not ended.
    open_partitions: BTreeSet<u32>,
}

impl BatchSender<'_> {
    fn send_batch(&mut self, batch: SourceBatch) -> Result<(), RunError> {
        // A partition holds back the watermark from before its first record.
        let advanced_partitions = batch.offsets.iter().map(|update| update.partition);
        for partition in batch.partitions.keys().copied().chain(advanced_partitions) {
            if self.open_partitions.insert(partition) {
                self.announce_status(partition, PartitionStatus::Backlogged)?;
            }
        }

        let counts = count_records(&batch);
        if counts.received > 0 {
            let messages = batch.messages;
            self.driver
                .send_output(self.cell, Output { messages, counts })?;
        }

        // A reader that lists no partitions ends them all with its last batch.
        let has_ended = |partition: &u32| {
            batch.is_last
                || !(batch.partitions.is_empty() || batch.partitions.contains_key(partition))
        };
        let ended_partitions: Vec<u32> = self.open_partitions.extract_if(.., has_ended).collect();
        for partition in ended_partitions {
            self.announce_status(partition, PartitionStatus::Ended)?;
        }
        Ok(())
    }

    fn announce_status(&self, partition: u32, status: PartitionStatus) -> Result<(), RunError> {
        let index = partition as usize;
        self.driver
            .announce_status(self.cell, index..index + 1, status)
    }
}

fn count_records(batch: &SourceBatch) -> RecordCounts {
    let mut counts = RecordCounts {
        filtered: batch.skipped.filtered,
        duplicates: batch.skipped.duplicates,
        ..RecordCounts::default()
    };
    for message in &batch.messages {
        match message {
            Message::Records(records) => counts.passed += records.row_count as u64,
            Message::Rejected(rows) => counts.rejected += rows.row_count as u64,
            _ => {}
        }
    }
    counts.sent = counts.passed;
    counts.received = counts.passed + counts.rejected + counts.filtered + counts.duplicates;
    counts
}
