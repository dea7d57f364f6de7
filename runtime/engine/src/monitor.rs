//! The state that all threads of a system share: record counts, pending output and the first error.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::{Condvar, Mutex};
use tokio::sync::Semaphore;
use weir_core::{Message, RecordCounts};
use weir_spec::Plan;

use crate::error::RunError;

/// The credits of one channel. A larger envelope takes all of them, so an empty channel accepts any
/// envelope.
pub(crate) const CHANNEL_CAPACITY_BYTES: usize = 8 << 20;

/// The record counts of one cell.
#[derive(Clone, Debug)]
pub struct CellReport {
    /// The name of the cell.
    pub name: String,
    /// The type of the cell.
    pub kind: String,
    /// The outcomes of its input records.
    pub counts: RecordCounts,
    /// For a source: the number of nulls in each of its fields since the system started. It is
    /// empty for other cells.
    pub null_counts: Vec<u64>,
    index: usize,
    is_source: bool,
    is_sink: bool,
}

/// The record counts of a system.
#[derive(Clone, Debug)]
pub struct Report {
    /// The counts of each cell, in topological order.
    pub cells: Vec<CellReport>,
}

impl Report {
    /// Returns the number of records that the sources have read.
    pub fn records_in(&self) -> u64 {
        let sources = self.cells.iter().filter(|cell| cell.is_source);
        sources.map(|cell| cell.counts.received).sum()
    }

    /// Returns the number of rows that the sinks have received.
    pub fn records_out(&self) -> u64 {
        let sinks = self.cells.iter().filter(|cell| cell.is_sink);
        sinks.map(|cell| cell.counts.received).sum()
    }

    /// Returns the number of records that any cell has rejected.
    pub fn rejected(&self) -> u64 {
        self.cells.iter().map(|cell| cell.counts.rejected).sum()
    }
}

/// Receives the output that waits for the next checkpoint, instead of
/// [`Checkpoint::pending_output`](crate::Checkpoint::pending_output).
pub trait OutputCollector: Send + Sync {
    /// Keeps a `message` of the cell with the index `cell`. Each cell calls this in order.
    fn collect_message(&self, cell: usize, message: Message);
}

/// Observes or cancels a running system, from any thread.
#[derive(Clone)]
pub struct Monitor {
    state: Arc<MonitorState>,
}

#[derive(Default)]
struct MonitorState {
    cells: DashMap<String, CellReport>,
    bytes_read: AtomicU64,
    total_bytes: Mutex<Option<u64>>,
    has_failed: AtomicBool,
    error: Mutex<Option<RunError>>,
    /// Notified, with the lock of `error`, after a failure or a completion.
    changed: Condvar,
    channels: Mutex<Vec<ChannelCredits>>,
    pending_output: Mutex<PendingOutput>,
    output_collector: OnceLock<Arc<dyn OutputCollector>>,
}

struct ChannelCredits {
    receiving_cell: usize,
    credits: Arc<Semaphore>,
}

/// The messages that wait for the next checkpoint.
#[derive(Default)]
struct PendingOutput {
    /// Each message, with the index of the cell that sent it.
    messages: Vec<(usize, Message)>,
    estimated_bytes: usize,
}

/// Becomes complete when its [`CompletionGuard`] is dropped.
#[derive(Clone, Default)]
pub(crate) struct Completion(Arc<AtomicBool>);

/// Shared, through an `Arc`, by all participants in one operation.
pub(crate) struct CompletionGuard {
    monitor: Monitor,
    completion: Completion,
}

impl Drop for CompletionGuard {
    fn drop(&mut self) {
        // With the lock held, no waiter is between its check and its wait.
        let _lock = self.monitor.state.error.lock();
        self.completion.0.store(true, Relaxed);
        self.monitor.state.changed.notify_all();
    }
}

impl Monitor {
    pub(crate) fn new(plan: &Plan) -> Self {
        let state = MonitorState::default();
        for (index, node) in plan.nodes.iter().enumerate() {
            let is_source = node.contract.receives.is_empty();
            let field_count = if is_source {
                node.built.fields.len()
            } else {
                0
            };
            let report = CellReport {
                name: node.name.clone(),
                kind: node.kind.clone(),
                counts: RecordCounts::default(),
                null_counts: vec![0; field_count],
                index,
                is_source,
                is_sink: node.contract.sends.is_empty(),
            };
            state.cells.insert(node.name.clone(), report);
        }
        Self {
            state: Arc::new(state),
        }
    }

    /// Returns the current record counts.
    pub fn report(&self) -> Report {
        let mut cells: Vec<_> = self
            .state
            .cells
            .iter()
            .map(|cell| cell.value().clone())
            .collect();
        cells.sort_by_key(|cell| cell.index);
        Report { cells }
    }

    /// Returns the number of input bytes that have been read, and their total if it is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (
            self.state.bytes_read.load(Relaxed),
            *self.state.total_bytes.lock(),
        )
    }

    /// Stops the system, and leaves its output files unchanged.
    pub fn cancel(&self) {
        self.fail(RunError::Cancelled);
    }

    /// Stops the system with `error`, unless it has already failed.
    pub fn fail(&self, error: RunError) {
        self.state.error.lock().get_or_insert(error);
        self.state.has_failed.store(true, Relaxed);
        self.state.changed.notify_all();
        for channel in self.state.channels.lock().iter() {
            channel.credits.close();
        }
    }

    /// Checks whether the system is still running or has ended normally.
    ///
    /// # Errors
    ///
    /// Returns the error that stopped the system.
    pub fn check(&self) -> Result<(), RunError> {
        if self.state.has_failed.load(Relaxed)
            && let Some(error) = &*self.state.error.lock()
        {
            return Err(error.clone());
        }
        Ok(())
    }

    /// Returns the approximate size of the output that waits for the next checkpoint.
    pub fn pending_output_bytes(&self) -> usize {
        self.state.pending_output.lock().estimated_bytes
    }

    /// Returns the approximate size of the input that is queued for the cell with the index `cell`.
    pub fn queued_bytes(&self, cell: usize) -> usize {
        let channels = self.state.channels.lock();
        let inputs = channels
            .iter()
            .filter(|channel| channel.receiving_cell == cell);
        inputs
            .map(|channel| CHANNEL_CAPACITY_BYTES - channel.credits.available_permits())
            .sum()
    }

    /// Keeps `messages` of the cell with the index `cell` for the next checkpoint.
    pub(crate) fn add_pending_output(&self, cell: usize, messages: Vec<Message>) {
        const BYTES_PER_VALUE: usize = 16;
        const BYTES_PER_MESSAGE: usize = 256;
        for message in messages {
            let value_count = match &message {
                Message::Records(rows)
                | Message::Rejected(rows)
                | Message::Discarded(rows)
                | Message::RejectedResults(rows) => rows.row_count * rows.columns.len(),
                _ => 0,
            };
            match self.state.output_collector.get() {
                Some(collector) => collector.collect_message(cell, message),
                None => self
                    .state
                    .pending_output
                    .lock()
                    .messages
                    .push((cell, message)),
            }
            self.state.pending_output.lock().estimated_bytes +=
                value_count * BYTES_PER_VALUE + BYTES_PER_MESSAGE;
        }
    }

    /// Must be called before the first epoch.
    pub(crate) fn set_output_collector(&self, collector: Arc<dyn OutputCollector>) {
        let _ = self.state.output_collector.set(collector);
    }

    pub(crate) fn take_pending_output(&self) -> Vec<(usize, Message)> {
        std::mem::take(&mut *self.state.pending_output.lock()).messages
    }

    /// Returns the counts of each cell, by index, and resets them to zero.
    pub(crate) fn take_counts(&self) -> Vec<(usize, RecordCounts)> {
        let cells = self.state.cells.iter_mut();
        cells
            .map(|mut cell| (cell.index, std::mem::take(&mut cell.counts)))
            .collect()
    }

    pub(crate) fn add_counts(&self, cell: &str, counts: RecordCounts) {
        if let Some(mut report) = self.state.cells.get_mut(cell) {
            report.counts += counts;
        }
    }

    /// Adds the nulls in the records of `messages` to the counts of the cell `source`.
    pub(crate) fn count_nulls(&self, source: &str, messages: &[Message]) {
        for message in messages {
            // Arrow stores the null count of a column, so no value is read.
            if let Message::Records(records) = message
                && records.columns.iter().any(|column| column.null_count() > 0)
                && let Some(mut cell) = self.state.cells.get_mut(source)
            {
                for (count, column) in cell.null_counts.iter_mut().zip(&records.columns) {
                    *count += column.null_count() as u64;
                }
            }
        }
    }

    pub(crate) fn set_total_bytes(&self, total_bytes: Option<u64>) {
        *self.state.total_bytes.lock() = total_bytes;
    }

    pub(crate) fn advance_bytes_read(&self, bytes_read: u64) {
        self.state.bytes_read.fetch_max(bytes_read, Relaxed);
    }

    /// Creates the credits of a new channel. A failure closes them, which wakes any blocked sender.
    pub(crate) fn create_credits(&self, receiving_cell: usize) -> Arc<Semaphore> {
        let credits = Arc::new(Semaphore::new(CHANNEL_CAPACITY_BYTES));
        self.state.channels.lock().push(ChannelCredits {
            receiving_cell,
            credits: credits.clone(),
        });
        credits
    }

    /// Starts tracking an operation, which is complete when the last clone of the guard is dropped.
    pub(crate) fn track_completion(&self) -> (Arc<CompletionGuard>, Completion) {
        let completion = Completion::default();
        let guard = CompletionGuard {
            monitor: self.clone(),
            completion: completion.clone(),
        };
        (Arc::new(guard), completion)
    }

    /// Waits for `completion`, a failure or the `timeout`, and returns whether it is complete.
    pub(crate) fn wait_for(
        &self,
        completion: &Completion,
        timeout: Duration,
    ) -> Result<bool, RunError> {
        let mut error = self.state.error.lock();
        let must_wait =
            |error: &mut Option<RunError>| error.is_none() && !completion.0.load(Relaxed);
        self.state
            .changed
            .wait_while_for(&mut error, must_wait, timeout);
        match &*error {
            Some(error) => Err(error.clone()),
            None => Ok(completion.0.load(Relaxed)),
        }
    }
}
