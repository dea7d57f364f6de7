//! Decodes the chunks of a partition on all workers, and sends them in input order.

use std::collections::BTreeMap;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};
use weir_core::{ChunkedSource, FileOffset, Output, Partition, PartitionReader, PartitionStatus};

use super::STACK_BYTES;
use crate::driver::{Driver, EpochRequest};
use crate::error::{RunError, call_cell};
use crate::progress::{PartitionProgress, Progress};
use crate::routing::RoutedOutput;

/// The assumed size of a record, which converts the batch size to a chunk size.
const BYTES_PER_ROW: usize = 128;
const MIN_CHUNK_BYTES: usize = 256 << 10;

/// Reads `partitions` one after another, and adds their sizes to `total_bytes`.
pub(super) fn read_source(
    driver: &Driver,
    cell: usize,
    source: &dyn ChunkedSource,
    partitions: &[Partition],
    total_bytes: &mut u64,
) -> Result<(), RunError> {
    let name = driver.cell_name(cell);
    for (index, partition) in partitions.iter().enumerate() {
        tracing::debug!(cell = name, partition = partition.name, "reading");
        let is_live = partition.byte_count.is_none();
        driver.set_clock_running(is_live);
        if is_live {
            driver.announce_status(cell, index..index + 1, PartitionStatus::Live)?;
        }
        let scan = PartitionScan {
            driver,
            cell,
            source,
            partition,
            bytes_before: *total_bytes,
            plan: ScanPlan::new(driver, partition),
            reorder_buffer: Mutex::default(),
            chunk_sent: Condvar::new(),
        };
        scan.read_partition(index)?;
        *total_bytes += partition.byte_count.unwrap_or(0);
        // The end may release results, so it must not fall between the state of a checkpoint and
        // that checkpoint's output.
        let _checkpoint_lock = driver.progress.lock();
        driver.announce_status(cell, index..index + 1, PartitionStatus::Ended)?;
    }
    call_cell(name, || source.finish())
}

/// How a partition is divided among threads.
struct ScanPlan {
    chunk_bytes: usize,
    thread_count: usize,
}

impl ScanPlan {
    fn new(driver: &Driver, partition: &Partition) -> Self {
        let worker_count = driver.router.workers.count();
        let max_chunk_bytes = driver.router.batch_rows * BYTES_PER_ROW;
        let Some(byte_count) = partition.byte_count else {
            return Self {
                chunk_bytes: max_chunk_bytes,
                thread_count: worker_count,
            };
        };
        // Smaller chunks spread a small file over the workers, and touch little fresh memory.
        let chunk_bytes = (byte_count as usize / (8 * worker_count))
            .max(MIN_CHUNK_BYTES)
            .min(max_chunk_bytes);
        Self {
            chunk_bytes,
            thread_count: worker_count.min(1 + byte_count as usize * 4 / chunk_bytes),
        }
    }
}

/// The state that the threads share while they read one partition.
struct PartitionScan<'a> {
    driver: &'a Driver,
    cell: usize,
    source: &'a dyn ChunkedSource,
    partition: &'a Partition,
    /// The size of all earlier partitions, of any source.
    bytes_before: u64,
    plan: ScanPlan,
    reorder_buffer: Mutex<ReorderBuffer>,
    chunk_sent: Condvar,
}

/// The chunks that were decoded before one of their predecessors. Errors are ordered too, so that
/// the first error in the input is the one reported.
#[derive(Default)]
struct ReorderBuffer {
    next_number: u64,
    chunks: BTreeMap<u64, DecodedChunk>,
}

struct DecodedChunk {
    outputs: Result<Vec<RoutedOutput>, RunError>,
    end: FileOffset,
}

impl ReorderBuffer {
    fn remove_next(&mut self) -> Option<DecodedChunk> {
        self.chunks.remove(&self.next_number)
    }
}

impl PartitionScan<'_> {
    fn cell_name(&self) -> &str {
        self.driver.cell_name(self.cell)
    }

    /// Saves the source's schema statistics in `progress`, and returns this partition's entry.
    /// There is none if checkpoints do not track the source.
    fn update_progress<'p>(&self, progress: &'p mut Progress) -> Option<&'p mut PartitionProgress> {
        let source_progress = progress.sources.get_mut(self.cell_name())?;
        source_progress.source_state = self.source.save_schema_stats();
        source_progress.partitions.get_mut(&self.partition.name)
    }

    fn read_partition(&self, index: usize) -> Result<(), RunError> {
        let start = match self.update_progress(&mut self.driver.progress.lock()) {
            Some(progress) => progress.offset,
            None => FileOffset::default(),
        };
        let reader = call_cell(self.cell_name(), || {
            self.source
                .open_partition(index, start, self.plan.chunk_bytes)
        })?;
        thread::scope(|scope| {
            for _ in 1..self.plan.thread_count {
                // If a thread cannot be started, the others read its share.
                let _ = thread::Builder::new()
                    .name("weir-read".into())
                    .stack_size(STACK_BYTES)
                    .spawn_scoped(scope, || self.run_worker(&*reader));
            }
            self.run_worker(&*reader);
        });
        Ok(())
    }

    fn run_worker(&self, reader: &dyn PartitionReader) {
        if let Err(error) = self.read_chunks(reader) {
            self.driver.monitor.fail(error);
            // With the lock held, no worker is between its check of the monitor and its wait.
            let _reorder_buffer = self.reorder_buffer.lock();
            self.chunk_sent.notify_all();
        }
    }

    fn read_chunks(&self, reader: &dyn PartitionReader) -> Result<(), RunError> {
        let monitor = &self.driver.monitor;
        let name = self.cell_name();
        let mut buffer = Vec::new();
        while let Some(chunk) = call_cell(name, || Ok(reader.next(&mut buffer)))? {
            let run_stages = |output: Result<Output, _>| {
                let output = output.map_err(|error| RunError::from_cell(name, error))?;
                monitor.count_nulls(name, &output.messages);
                self.driver.router.route_output(self.cell, output)
            };
            let decoded = DecodedChunk {
                outputs: call_cell(name, || Ok(chunk.outputs.map(run_stages).collect()))?,
                end: chunk.end,
            };
            monitor.advance_bytes_read(self.bytes_before + chunk.progress);

            let mut reorder_buffer = self.reorder_buffer.lock();
            reorder_buffer.chunks.insert(chunk.number, decoded);
            while let Some(next_chunk) = reorder_buffer.remove_next() {
                self.send_chunk(next_chunk)?;
                reorder_buffer.next_number += 1;
                self.chunk_sent.notify_all();
            }
            self.chunk_sent.wait_while(&mut reorder_buffer, |waiting| {
                waiting.chunks.len() > 2 * self.plan.thread_count && monitor.check().is_ok()
            });
            monitor.check()?;
        }
        Ok(())
    }

    /// Sends `chunk` and advances the offset, with no checkpoint in between.
    fn send_chunk(&self, chunk: DecodedChunk) -> Result<(), RunError> {
        let mut progress = self.driver.progress.lock();
        for staged in chunk.outputs? {
            self.driver.start_epoch(EpochRequest {
                output: Some((self.cell, staged)),
                ..EpochRequest::default()
            })?;
        }
        if let Some(partition_progress) = self.update_progress(&mut progress) {
            partition_progress.advance_to(chunk.end);
        }
        MutexGuard::unlock_fair(progress);
        Ok(())
    }
}
