//! The handle through which a program controls a running system.

mod barrier;
mod erasure;
mod resend;
mod timers;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use barrier::{Checkpoint, PartialState};
pub use resend::CellRecords;
use weir_core::{
    CellError, Control, Message, Output, PartitionStatus, RecordCounts, SkippedCounts,
};
use weir_spec::Plan;

use crate::channel::{Command, EpochCounter};
use crate::driver::{CLOCK_TICK_INTERVAL, Driver, EpochRequest};
use crate::error::{RunError, call_cell};
use crate::monitor::{CHANNEL_CAPACITY_BYTES, Completion, Monitor, OutputCollector, Report};
use crate::progress::Progress;
use crate::reading::STACK_BYTES;
use crate::wiring::{self, Endpoints, OpenSink, Options, Wiring};

/// How long a dropped system waits for a sink that is in the middle of a write.
const SINK_LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The running actors of one plan. Dropping it stops them, and leaves its output files unchanged.
///
/// Its methods block under backpressure, so async code must call them from a separate thread.
///
/// # Errors
///
/// Each method that returns a [`RunError`] fails if any cell has failed. The system cannot be used
/// afterwards.
pub struct System {
    driver: Arc<Driver>,
    endpoints: Arc<Endpoints>,
    /// Set when reading starts, and complete when all bounded sources have ended.
    reading: OnceLock<Completion>,
    end_of_data: Completion,
}

impl System {
    /// Starts the actors, as [`SystemBuilder::start`](crate::SystemBuilder::start) describes.
    pub(crate) fn launch(
        plan: Plan,
        options: &Options,
        progress: Option<Progress>,
        output_collector: Option<Arc<dyn OutputCollector>>,
    ) -> Result<Self, RunError> {
        tracing::info!(system = plan.name, workers = options.workers, "starting");
        let is_table: Vec<bool> = plan.nodes.iter().map(|node| node.is_table).collect();
        let Wiring {
            driver,
            endpoints,
            end_of_data,
        } = wiring::start_actors(plan, options)?;
        if let Some(collector) = output_collector {
            driver.monitor.set_output_collector(collector);
        }
        let system = Self {
            driver: Arc::new(driver),
            endpoints: Arc::new(endpoints),
            reading: OnceLock::new(),
            end_of_data,
        };
        let takes_checkpoints = progress.is_some();
        system.restore_progress(progress, &is_table)?;
        if !takes_checkpoints {
            system.start_timers();
            system.announce_status(PartitionStatus::Live)?;
        }
        Ok(system)
    }

    fn restore_progress(
        &self,
        progress: Option<Progress>,
        is_table: &[bool],
    ) -> Result<(), RunError> {
        let driver = &self.driver;
        let Endpoints {
            bounded_inputs,
            timers,
            ..
        } = &*self.endpoints;
        let takes_checkpoints = progress.is_some();
        let mut progress = progress.unwrap_or_default();

        let partitions = bounded_inputs.iter().flat_map(|input| &input.partitions);
        driver
            .monitor
            .set_total_bytes(partitions.map(|partition| partition.byte_count).sum());
        for (name, counts) in &progress.counts {
            driver.monitor.add_counts(name, *counts);
        }
        progress.timers.retain(|name, _| {
            timers
                .iter()
                .any(|timer| driver.cell_name(timer.cell) == name)
        });
        for input in bounded_inputs {
            let name = driver.cell_name(input.cell);
            if is_table[input.cell] {
                progress.sources.remove(name);
            } else if takes_checkpoints {
                let source_progress = progress.sources.entry(name.to_owned()).or_default();
                call_cell(name, || input.restore_progress(source_progress))?;
            }
            driver.announce_status(
                input.cell,
                0..input.partitions.len(),
                PartitionStatus::Backlogged,
            )?;
        }
        *driver.progress.lock() = progress;
        Ok(())
    }

    /// Returns a handle for other threads.
    pub fn monitor(&self) -> Monitor {
        self.driver.monitor.clone()
    }

    /// Stops the worker threads until the cells next have parallel work.
    pub fn stop_workers(&self) {
        self.driver.router.workers.stop_threads();
    }

    /// Waits for all input that has been sent, and stops all threads until there is more.
    pub fn suspend(&self) {
        self.driver.suspend_actors();
        self.stop_workers();
    }

    /// Returns the index of the cell `name`, if it is one of `candidates`.
    fn find_among(
        &self,
        name: &str,
        role: &str,
        mut candidates: impl Iterator<Item = usize>,
    ) -> Result<usize, RunError> {
        candidates
            .find(|&cell| self.driver.cell_name(cell) == name)
            .ok_or_else(|| {
                RunError::from_cell(
                    name,
                    CellError::Data(format!("the system has no {role} of that name")),
                )
            })
    }

    fn find_cell(&self, name: &str) -> Result<usize, RunError> {
        self.find_among(name, "cell", 0..self.driver.router.cells.len())
    }

    fn find_external_source(&self, name: &str) -> Result<usize, RunError> {
        self.find_among(
            name,
            "input",
            self.endpoints.external_sources.iter().copied(),
        )
    }

    /// Sets the status of each single-partition source whose records the caller sends. While a
    /// source is backlogged, event time does not advance during its idle periods.
    pub fn announce_status(&self, status: PartitionStatus) -> Result<(), RunError> {
        for cell in &self.endpoints.external_sources {
            if !self.endpoints.partitioned_sources.contains(cell) {
                self.driver.announce_status(*cell, 0..1, status)?;
            }
        }
        self.drain()
    }

    /// Sends `signals` from every source, so that they reach every cell.
    pub fn broadcast(&self, signals: &[Message]) -> Result<(), RunError> {
        let bounded_sources = self
            .endpoints
            .bounded_inputs
            .iter()
            .map(|input| &input.cell);
        for &cell in self
            .endpoints
            .external_sources
            .iter()
            .chain(bounded_sources)
        {
            self.driver.send_signals(cell, signals.to_vec())?;
        }
        Ok(())
    }

    /// Waits until the cells have processed all input that has been sent.
    pub fn drain(&self) -> Result<(), RunError> {
        self.driver.start_epoch(EpochRequest {
            waits_for_completion: true,
            ..EpochRequest::default()
        })
    }

    /// Returns whether the cells are so far behind that sending more input may block.
    pub fn is_backpressured(&self) -> bool {
        let mut sources = self.endpoints.external_sources.iter();
        sources.any(|&cell| self.driver.monitor.queued_bytes(cell) > CHANNEL_CAPACITY_BYTES / 2)
    }

    /// Sends `message` as the output of `source`, which the engine does not read itself.
    pub fn send_message(&self, source: &str, message: Message) -> Result<(), RunError> {
        self.send_messages(source, vec![message])
    }

    /// Sends records and rejected rows as the output of `source`, in one epoch.
    pub fn send_messages(&self, source: &str, messages: Vec<Message>) -> Result<(), RunError> {
        self.send_counted_messages(source, messages, None)
    }

    /// Like [`Self::send_messages`]. Every cell adds its record counts of that epoch to `counter`.
    pub fn send_counted_messages(
        &self,
        source: &str,
        messages: Vec<Message>,
        counter: Option<EpochCounter>,
    ) -> Result<(), RunError> {
        let source = self.find_external_source(source)?;
        let mut counts = RecordCounts::default();
        for message in &messages {
            match message {
                Message::Records(records) => counts.passed += records.row_count as u64,
                Message::Native(batch) => counts.passed += batch.row_count as u64,
                Message::Rejected(rows) => counts.rejected += rows.row_count as u64,
                _ => {}
            }
        }
        counts.received = counts.passed + counts.rejected;
        counts.sent = counts.passed;
        self.driver
            .send_counted_output(source, Output { messages, counts }, counter)
    }

    /// Adds the messages that `source` has skipped to its record counts.
    pub fn count_skipped(&self, source: &str, skipped: SkippedCounts) -> Result<(), RunError> {
        let counts = RecordCounts {
            received: skipped.filtered + skipped.duplicates,
            filtered: skipped.filtered,
            duplicates: skipped.duplicates,
            ..RecordCounts::default()
        };
        if counts.received == 0 {
            return Ok(());
        }
        let source = self.find_external_source(source)?;
        self.driver.send_output(
            source,
            Output {
                messages: Vec::new(),
                counts,
            },
        )
    }

    /// Ends `source`, and waits until the cells have processed that. [`Self::run_to_end`] must not
    /// be called afterwards.
    pub fn end_source(&self, source: &str) -> Result<(), RunError> {
        let source = self.find_external_source(source)?;
        self.driver
            .announce_status(source, 0..1, PartitionStatus::Ended)?;
        self.driver.end_source(source)
    }

    /// Releases the aggregate `cell`, resets it, or does both atomically. The command covers all
    /// input that was sent before it. When it returns, the sinks have received the results.
    pub fn send_command(&self, cell: &str, release: bool, reset: bool) -> Result<(), RunError> {
        self.send_control(cell, Control::new(release, reset))
    }

    /// Like [`Self::send_command`], for a command that may have a condition. The caller must have
    /// validated it with [`CommandRules`](weir_spec::CommandRules).
    pub fn send_control(&self, cell: &str, control: Control) -> Result<(), RunError> {
        self.driver.start_epoch(EpochRequest {
            command: Some(Command {
                cell: self.find_cell(cell)?,
                control,
            }),
            waits_for_completion: true,
            ..EpochRequest::default()
        })
    }

    /// Starts reading the bounded sources if necessary, and waits for up to `timeout`. Returns
    /// whether all of them have ended.
    pub fn read_sources(&self, timeout: Duration) -> Result<bool, RunError> {
        let reading = self.reading.get_or_init(|| self.start_reading());
        self.driver.monitor.wait_for(reading, timeout)
    }

    fn start_reading(&self) -> Completion {
        let driver = self.driver.clone();
        let endpoints = self.endpoints.clone();
        let (guard, completion) = driver.monitor.track_completion();
        let read_inputs = move || {
            let _guard = guard;
            let mut total_bytes = 0;
            for input in &endpoints.bounded_inputs {
                let read_input = || Ok(input.read_to_end(&driver, &mut total_bytes));
                if let Err(error) = call_cell(driver.cell_name(input.cell), read_input).flatten() {
                    return driver.monitor.fail(error);
                }
            }
        };
        // A read may block indefinitely, so this thread is never joined.
        let thread = std::thread::Builder::new()
            .name("weir-read".into())
            .stack_size(STACK_BYTES);
        if let Err(error) = thread.spawn(read_inputs) {
            self.driver
                .monitor
                .fail(RunError::Thread(error.to_string()));
        }
        completion
    }

    /// Reads all sources to their end, and waits until every cell has finished.
    pub fn run_to_end(&self) -> Result<Report, RunError> {
        while !self.read_sources(CLOCK_TICK_INTERVAL)? {
            self.apply_clock_correction();
            self.fire_due_timers()?;
            self.driver.start_epoch(EpochRequest {
                is_clock_tick: true,
                ..EpochRequest::default()
            })?;
        }
        for &cell in &self.endpoints.external_sources {
            self.driver.end_source(cell)?;
        }
        self.driver
            .monitor
            .wait_for(&self.end_of_data, Duration::MAX)?;
        let report = self.driver.monitor.report();
        if let Some(cell) = report.cells.iter().find(|cell| !cell.counts.is_balanced()) {
            let message = format!("the record counts do not balance: {:?}", cell.counts);
            return Err(RunError::from_cell(
                &cell.name,
                CellError::Internal(message),
            ));
        }
        Ok(report)
    }

    /// Runs to the end, and then commits the output of each sink.
    pub fn finish(self) -> Result<Report, RunError> {
        let report = self.run_to_end()?;
        for OpenSink { cell, sink } in &self.endpoints.sinks {
            call_cell(self.driver.cell_name(*cell), || {
                sink.lock().as_mut().map_or(Ok(()), |sink| sink.commit())
            })?;
        }
        Ok(report)
    }
}

impl Drop for System {
    fn drop(&mut self) {
        self.driver.monitor.cancel();
        // A sink that is blocked in a write has a pipe, and so no temporary file to delete.
        for OpenSink { sink, .. } in &self.endpoints.sinks {
            if let Some(mut sink) = sink.try_lock_for(SINK_LOCK_TIMEOUT) {
                *sink = None;
            }
        }
        self.driver.stop_actors();
    }
}
