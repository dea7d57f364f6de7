//! Starts the epochs of a system, and assigns their times.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_core::{CellId, Message, Output, PartitionId, PartitionStatus, Signal};

use crate::channel::{BarrierTask, Boundary, Channel, Command, DirectInput, Epoch, EpochCounter};
use crate::clock::{Clock, MAX_CLOCK_LAG};
use crate::error::RunError;
use crate::executor::Executor;
use crate::monitor::Monitor;
use crate::progress::Progress;
use crate::routing::{Item, RoutedOutput, Router};

/// The interval between clock ticks while live input is read.
pub(crate) const CLOCK_TICK_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Driver {
    pub router: Arc<Router>,
    pub monitor: Monitor,
    /// A source locks it to start an epoch, and a checkpoint for its whole duration.
    pub progress: Mutex<Progress>,
    clock: Clock,
    state: Mutex<DriverState>,
    /// It is locked after `state`, which an epoch may hold for long.
    executor: Mutex<Executor>,
}

/// The channel to the actor of a cell that has no inputs.
pub(crate) struct SourceChannel {
    pub cell: usize,
    pub channel: Channel,
}

struct DriverState {
    sources: Vec<SourceChannel>,
    now: i64,
    /// `now` minus the active time.
    inactive_time: i64,
    /// The clock is stopped while a file is read, so that the reading speed cannot affect results.
    is_clock_running: bool,
    /// Whether input has waited for capacity since the last clock tick. That is not idle time.
    was_backpressured: bool,
}

/// The contents of an epoch that is about to start.
#[derive(Default)]
pub(crate) struct EpochRequest {
    /// The index of a source, and its output.
    pub output: Option<(usize, RoutedOutput)>,
    /// The index of a source that ends.
    pub ending_source: Option<usize>,
    pub command: Option<Command>,
    pub direct_input: Option<Arc<DirectInput>>,
    pub counter: Option<EpochCounter>,
    pub barrier_task: Option<BarrierTask>,
    pub is_clock_tick: bool,
    /// Whether to wait until every cell has processed this epoch and all earlier ones.
    pub waits_for_completion: bool,
}

impl Driver {
    /// Starts the tasks of `executor`, to which `sources` lead.
    pub fn new(
        router: Arc<Router>,
        monitor: Monitor,
        clock: Clock,
        mut sources: Vec<SourceChannel>,
        mut executor: Executor,
    ) -> Result<Self, RunError> {
        executor.resume(sources.iter_mut().map(|source| &mut source.channel))?;
        let state = Mutex::new(DriverState {
            sources,
            now: clock(),
            inactive_time: 0,
            is_clock_running: true,
            was_backpressured: false,
        });
        Ok(Self {
            router,
            monitor,
            progress: Mutex::default(),
            clock,
            state,
            executor: Mutex::new(executor),
        })
    }

    /// Waits for all input that has been sent, and stops the actors until the next epoch.
    pub fn suspend_actors(&self) {
        let _state = self.state.lock();
        self.executor.lock().suspend();
    }

    /// Stops the actors permanently.
    pub fn stop_actors(&self) {
        self.executor.lock().stop();
    }

    pub fn cell_name(&self, cell: usize) -> &str {
        &self.router.cells[cell].name
    }

    pub fn set_clock_running(&self, is_running: bool) {
        self.state.lock().is_clock_running = is_running;
    }

    /// Returns the time that an epoch would have if it started now.
    pub fn current_time(&self) -> i64 {
        let state = self.state.lock();
        if state.is_clock_running {
            (self.clock)().max(state.now)
        } else {
            state.now
        }
    }

    /// Sets the time back to the clock if the clock is more than `MAX_CLOCK_LAG` behind, and
    /// returns whether it did. The active time is unchanged.
    pub fn rewind_time(&self) -> bool {
        let mut state = self.state.lock();
        let lag = state.now - (self.clock)();
        let must_rewind = state.is_clock_running && lag > MAX_CLOCK_LAG;
        if must_rewind {
            state.now -= lag;
            state.inactive_time -= lag;
        }
        must_rewind
    }

    pub fn set_inactive_time(&self, inactive_time: i64) {
        self.state.lock().inactive_time = inactive_time;
    }

    /// Converts a clock time to active time.
    pub fn to_active_time(&self, time: i64) -> i64 {
        time - self.state.lock().inactive_time
    }

    /// Starts an epoch. It blocks until the actors of the sources have capacity.
    pub fn start_epoch(&self, mut request: EpochRequest) -> Result<(), RunError> {
        let (completion_guard, completion) = request
            .waits_for_completion
            .then(|| self.monitor.track_completion())
            .unzip();
        let mut state = self.state.lock();
        if request.is_clock_tick && !request.waits_for_completion {
            let was_backpressured = std::mem::take(&mut state.was_backpressured);
            if was_backpressured || !state.is_clock_running {
                return Ok(());
            }
        }
        if state.is_clock_running {
            state.now = (self.clock)().max(state.now);
        }
        let channels = state.sources.iter_mut().map(|source| &mut source.channel);
        self.executor.lock().resume(channels)?;
        let start_time = Instant::now();
        let epoch = Epoch {
            now: state.now,
            active_time: state.now - state.inactive_time,
            command: request.command,
            direct_input: request.direct_input,
            counter: request.counter,
            barrier_task: request.barrier_task.take(),
            is_clock_tick: request.is_clock_tick,
            completion: completion_guard,
        };
        for SourceChannel { cell, channel } in &mut state.sources {
            if let Some((_, output)) = request.output.take_if(|(source, _)| source == cell) {
                channel.push(Item::Routed(Box::new(output)));
            }
            let is_ending = request.ending_source == Some(*cell);
            let boundary = if is_ending {
                Boundary::EndOfData
            } else {
                Boundary::EndOfEpoch
            };
            // The caller may be a task of another tokio runtime, whose budget must not apply here.
            let flush = tokio::task::coop::unconstrained(channel.flush_if_due(&epoch, boundary));
            let result = pollster::block_on(flush);
            self.monitor.check().and(result)?;
        }
        state.was_backpressured |= start_time.elapsed() > CLOCK_TICK_INTERVAL;
        drop(state);
        // The epoch holds a reference to its own completion guard.
        drop(epoch);
        if let Some(completion) = completion {
            self.monitor.wait_for(&completion, Duration::MAX)?;
        }
        Ok(())
    }

    /// Starts an epoch in which `source` sends `output`.
    pub fn send_output(&self, source: usize, output: Output) -> Result<(), RunError> {
        self.send_counted_output(source, output, None)
    }

    /// Like [`Self::send_output`], and adds the record counts of the epoch to `counter`.
    pub fn send_counted_output(
        &self,
        source: usize,
        output: Output,
        counter: Option<EpochCounter>,
    ) -> Result<(), RunError> {
        self.monitor
            .count_nulls(self.cell_name(source), &output.messages);
        let output = self.router.route_output(source, output)?;
        self.start_epoch(EpochRequest {
            output: Some((source, output)),
            counter,
            ..EpochRequest::default()
        })
    }

    /// Starts an epoch in which `source` sends `messages` that are not records.
    pub fn send_signals(&self, source: usize, messages: Vec<Message>) -> Result<(), RunError> {
        self.send_output(
            source,
            Output {
                messages,
                ..Output::default()
            },
        )
    }

    /// Sends the `status` of some `partitions` of `source` downstream.
    pub fn announce_status(
        &self,
        source: usize,
        partitions: Range<usize>,
        status: PartitionStatus,
    ) -> Result<(), RunError> {
        let cell = CellId::from_name(self.cell_name(source));
        let partitions = partitions.map(|index| PartitionId {
            cell,
            index: index as u32,
        });
        let signals =
            partitions.map(|partition| Message::Signal(Signal::Partition(partition, status)));
        self.send_signals(source, signals.collect())
    }

    /// Ends `source`, and waits until all its output has been processed.
    pub fn end_source(&self, source: usize) -> Result<(), RunError> {
        self.start_epoch(EpochRequest {
            ending_source: Some(source),
            waits_for_completion: true,
            ..EpochRequest::default()
        })
    }
}
