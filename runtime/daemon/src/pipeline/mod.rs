//! The running cells of a system, with their log and their checkpoint coordinator.
//!
//! A pipeline is *live* while it can accept records. While it is not, its sources count as
//! backlogged, so their silence closes no window, and its *active time* is frozen, so nothing
//! expires. The log records neither, so after each change a checkpoint must precede the next entry.

mod checkpoints;
mod clock;
mod deferral;
mod idle;
mod replay;
mod restore;
mod streams;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use actix::Addr;
use weir_core::state::StoredBatch;
use weir_core::time::{MINUTE, SECOND};
use weir_core::{Fields, Message, PartitionStatus, Records, SourceBatch, SourceOffsets};
use weir_engine::{EpochCounter, MAX_CLOCK_LAG, RunError, System};
use weir_store::{IdempotencyRecord, LeaderEpoch, StoreError};

use clock::ProcessingClock;
pub(crate) use deferral::WritePolicy;
pub(crate) use replay::LogReplayer;
pub(crate) use restore::{RestoreOptions, TableSource, restore_pipeline};
use streams::StreamTracker;

use crate::checkpoint::{
    CheckpointCoordinator, MAX_PENDING_OUTPUT_BYTES, PendingCommit, RegisterSinks,
};
use crate::context::SystemContext;
use crate::error::{RequestError, SystemError};
use crate::idempotency::IdempotencyKey;
use crate::ingest_log::{
    AppendRequests, AppendSourceInput, EntryTimes, FindIdempotencyRecord, IngestLogHandle,
    PendingWrite, WriteQueue,
};
use crate::request_counts::RequestCounters;
use crate::schema::SystemSchema;
use crate::sink::OutboxNotifier;
use crate::stored::{InputBatch, SourceUpdate};
use crate::watchdog::ClockReadings;

/// How often cells that follow the clock receive the time, in microseconds.
const CLOCK_TICK_INTERVAL: i64 = 100_000;
/// How often an idle system frees its expired keys, in microseconds.
const IDLE_EXPIRY_INTERVAL: i64 = MINUTE;
const FILE_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// One run of a system's cells. After any error it is dropped, and restored from the store.
pub(crate) struct Pipeline {
    /// It is dropped first, because the commit may wait for files that the cells are writing.
    pending_commit: Option<PendingCommit>,
    pub engine: Arc<System>,
    pub schema: Arc<SystemSchema>,
    pub log: IngestLogHandle,
    pub writes: Rc<WriteQueue>,
    /// In a group, the epoch in which the pipeline was restored.
    pub leader_epoch: Option<LeaderEpoch>,
    pub is_paused: bool,
    /// The fingerprint of the files of the join tables, once the tables are completely loaded.
    pub table_files_fingerprint: Option<u64>,
    pub request_counters: RequestCounters,
    context: Arc<SystemContext>,
    coordinator: Addr<CheckpointCoordinator>,
    clock: ProcessingClock,
    streams: StreamTracker,
    /// The number of rows that each source has received.
    row_counts: HashMap<String, u64>,
    /// Whether any input file is not part of a join table.
    has_input_files: bool,
    has_checkpointed: bool,
    is_live: bool,
    disconnected_sources: BTreeSet<String>,
    /// The last reading of the watchdog clock.
    watchdog_time: i64,
    /// The log's failure count when the time was last advanced.
    store_failure_count: u64,
}

impl Pipeline {
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    pub fn has_checkpointed(&self) -> bool {
        self.has_checkpointed
    }

    pub fn get_pending_output_bytes(&self) -> usize {
        self.engine.monitor().pending_output_bytes()
    }

    pub fn get_source_offsets(&self, cell: &str) -> SourceOffsets {
        self.streams
            .progress
            .get(cell)
            .map(|progress| progress.offsets.clone())
            .unwrap_or_default()
    }

    /// Returns whether another daemon of the group has become the leader.
    pub fn is_fenced(&self) -> Result<bool, StoreError> {
        match self.leader_epoch {
            Some(epoch) => Ok(self.context.store.read_group_state()?.leader_epoch != epoch),
            None => Ok(false),
        }
    }

    /// Fails if another leader may have changed what this pipeline has read from the store.
    pub fn check_leadership(&self) -> Result<(), SystemError> {
        if self.is_fenced()? {
            return Err(StoreError::LeadershipLost.into());
        }
        Ok(())
    }

    /// Reads the input files from the checkpoint to their end, unless the daemon is stopped first.
    pub async fn read_files(&mut self) -> Result<(), SystemError> {
        // Unreplayed entries have earlier times, so the clock must not pass them.
        let next_sequence = self.log.get_status().last_sequence + 1;
        if self.has_input_files && self.context.store.read_log_entry(next_sequence)?.is_none() {
            self.skip_downtime()?;
        }
        let mut last_checkpoint = Instant::now();
        while !self.engine.read_sources(FILE_POLL_INTERVAL)? {
            let is_stopping = self.context.daemon.is_stopping();
            let is_checkpoint_due = is_stopping
                || last_checkpoint.elapsed() > self.context.settings().checkpoint_every
                || self.get_pending_output_bytes() > MAX_PENDING_OUTPUT_BYTES;
            if self.has_input_files && is_checkpoint_due {
                self.take_checkpoint().await?;
                last_checkpoint = Instant::now();
            }
            if is_stopping {
                return Err(SystemError::Interrupted);
            }
        }
        self.engine.run_clock();
        Ok(())
    }

    /// Advances from the end of the log to the present, and becomes live unless paused.
    pub async fn activate(&mut self) -> Result<(), SystemError> {
        let settings = self.context.settings();
        if let Some(timeout) = settings.get_session_timeout() {
            // Members accept records while the leadership moves between daemons.
            let now = settings.read_clock();
            if now - self.clock.get_time() <= 2 * timeout.as_micros() as i64 {
                self.set_time(now);
            }
        } else {
            self.disconnected_sources = self
                .schema
                .list_unbounded_sources()
                .map(|cell| cell.name.clone())
                .collect();
        }
        self.skip_downtime()?;
        self.engine.start_timers();
        self.update_output_capture();
        self.set_live(!self.is_paused).await
    }

    /// Makes checkpoints include the rows of releasable cells and of cells with subscribers.
    pub fn update_output_capture(&self) {
        let subscribed_cells = self.context.subscribers.list_cells();
        for (index, cell) in self.schema.cells.iter().enumerate() {
            self.engine.set_output_capture(
                index,
                cell.is_releasable || subscribed_cells.contains(&cell.name),
            );
        }
    }

    fn set_time(&mut self, time: i64) {
        self.clock.advance_to(time);
        self.engine.set_inactive_time(self.clock.inactive_time);
    }

    fn read_watchdog_clock(&self) -> i64 {
        (self.context.settings().watchdog_clock)()
    }

    /// Returns whether there was a stall, a store failure or a backward clock correction since the
    /// time was last advanced.
    fn has_had_downtime(&self, now: ClockReadings) -> bool {
        now.follows_downtime(self.get_last_readings())
            || self.log.get_status().store_failure_count != self.store_failure_count
    }

    /// Returns the readings of the clocks when the time was last advanced.
    pub fn get_last_readings(&self) -> ClockReadings {
        ClockReadings {
            time: self.clock.get_time(),
            watchdog_time: self.watchdog_time,
        }
    }

    /// Advances the time to the present. After a stall, a store failure or a backward clock
    /// correction, the pipeline is no longer live.
    pub fn synchronize_clock(&mut self) -> Result<(), SystemError> {
        let now = ClockReadings::read(self.context.settings());
        let had_downtime = self.has_had_downtime(now);
        self.watchdog_time = now.watchdog_time;
        self.store_failure_count = self.log.get_status().store_failure_count;
        if had_downtime {
            return self.skip_downtime();
        }
        self.set_time(now.time);
        Ok(())
    }

    /// Moves the time to the present, in either direction, without advancing event or active time.
    fn skip_downtime(&mut self) -> Result<(), SystemError> {
        self.announce_liveness(false)?;
        let now = self.context.settings().read_clock();
        let lead = self.clock.get_time() - now;
        if lead > MAX_CLOCK_LAG {
            tracing::warn!(
                system = self.context.name,
                "the system's time is {} s ahead of the clock, and is set back",
                lead / SECOND
            );
            self.clock.rewind_to(now);
            self.engine.apply_clock_correction();
        }
        self.set_time(now);
        Ok(())
    }

    fn announce_liveness(&mut self, is_live: bool) -> Result<(), RunError> {
        self.is_live = is_live;
        self.clock.is_inactive = !is_live || !self.disconnected_sources.is_empty();
        self.streams.mark_all_backlogged(&self.engine)?;
        self.engine.announce_status(if is_live {
            PartitionStatus::Live
        } else {
            PartitionStatus::Backlogged
        })
    }

    /// Signals to the cells whether records can arrive, and takes a checkpoint.
    pub async fn set_live(&mut self, is_live: bool) -> Result<(), SystemError> {
        self.announce_liveness(is_live)?;
        self.take_checkpoint().await?;
        // Otherwise each slow checkpoint would count as a stall, and cause another checkpoint.
        self.watchdog_time = self.read_watchdog_clock();
        Ok(())
    }

    /// Returns the timer that must fire before any other request is handled, if one is due.
    pub fn find_due_timer(&self) -> Option<String> {
        let (due_time, timer) = self.engine.next_timer()?;
        (due_time <= self.clock.get_time() && !self.is_paused).then_some(timer)
    }

    /// Returns the time until the next timer is due, which is at least one millisecond.
    pub fn get_timer_delay(&self) -> Option<Duration> {
        let (due_time, _) = self.engine.next_timer().filter(|_| !self.is_paused)?;
        let delay = due_time - self.context.settings().read_clock();
        Some(Duration::from_micros(delay.max(1000) as u64))
    }

    /// Returns whether a cell has keys that it may release as the clock advances.
    pub fn has_keys_awaiting_clock(&self) -> bool {
        let gauges = self.context.metrics.lock();
        let mut cells = self.schema.cells.iter();
        cells.any(|cell| cell.follows_clock && !gauges.is_cell_empty(&cell.name))
    }

    /// Sends the time to the cells that need it, once per [`CLOCK_TICK_INTERVAL`]. Unless the tick
    /// `precedes_request`, expiry can wait, because nothing observes it.
    pub async fn tick_clock_if_due(&mut self, precedes_request: bool) -> Result<(), SystemError> {
        let time = self.clock.get_time();
        let tick_age = time - self.clock.last_tick_time;
        let is_expiry_due = precedes_request || tick_age >= IDLE_EXPIRY_INTERVAL;
        let mut cells = self.schema.cells.iter();
        if tick_age >= CLOCK_TICK_INTERVAL
            && cells.any(|cell| cell.follows_clock || (cell.expires_keys && is_expiry_due))
        {
            self.clock.last_tick_time = time;
            // An idle system has little to do, and so needs no other thread.
            if self.has_uncommitted_work() || self.has_keys_awaiting_clock() {
                self.call_engine(System::advance_time).await??;
            } else {
                self.engine.advance_time()?;
            }
        }
        Ok(())
    }

    fn get_entry_times(&self) -> EntryTimes {
        EntryTimes {
            last_tick_time: self.clock.last_tick_time,
            arrival_time: self.clock.get_time(),
            active_time: self.clock.get_active_time(),
        }
    }

    /// Logs and acknowledges `writes`, and then sends their records to the cells. With a
    /// `rejection`, only duplicates are acknowledged.
    pub async fn ingest_writes(
        &mut self,
        writes: Vec<PendingWrite>,
        rejection: Option<RequestError>,
    ) -> Result<(), SystemError> {
        let times = self.get_entry_times();
        for input in self
            .log
            .address
            .send(AppendRequests {
                writes,
                times,
                rejection,
                is_deferred: false,
            })
            .await?
        {
            self.send_input(&input)?;
        }
        Ok(())
    }

    /// Logs a `batch` of the source `cell`, signals `accepted`, and then sends the records to the
    /// cells. A `batch` of `None` means that the source is disconnected.
    pub async fn ingest_source_batch(
        &mut self,
        cell: &str,
        batch: Option<&SourceBatch>,
        accepted: &mpsc::Sender<()>,
    ) -> Result<(), SystemError> {
        if batch.is_some_and(|batch| batch.error.is_none()) {
            self.disconnected_sources.remove(cell);
        } else {
            self.disconnected_sources.insert(cell.to_owned());
        }
        let is_inactive = !self.is_live || !self.disconnected_sources.is_empty();
        if self.clock.is_inactive != is_inactive {
            self.clock.is_inactive = is_inactive;
            self.take_checkpoint().await?;
        }
        let Some(input) = self
            .streams
            .build_input(cell, &self.schema.fields(cell), batch)?
        else {
            let _ = accepted.send(());
            return Ok(());
        };
        let times = self.get_entry_times();
        let input = self
            .log
            .address
            .send(AppendSourceInput { input, times })
            .await??;
        let _ = accepted.send(());
        self.apply_source_update(input.update, |pipeline| {
            for batch in &input.inputs {
                pipeline.send_input(batch)?;
            }
            Ok(())
        })
    }

    /// Calls `send_records` between the partition signals of `update`.
    fn apply_source_update(
        &mut self,
        update: Option<SourceUpdate>,
        send_records: impl FnOnce(&mut Self) -> Result<(), SystemError>,
    ) -> Result<(), SystemError> {
        let Some(update) = update.filter(|update| self.schema.is_unbounded_source(&update.cell))
        else {
            return send_records(self);
        };
        self.streams.begin_update(&self.engine, &update)?;
        send_records(self)?;
        Ok(self.streams.finish_update(&self.engine, &update)?)
    }

    fn number_batch(&mut self, cell: &str, batch: &StoredBatch, fields: &Fields) -> Records {
        let row_count = self.row_counts.entry(cell.to_owned()).or_default();
        let first_number = *row_count + 1;
        *row_count += batch.row_count as u64;
        batch.to_records(fields, &Arc::from(cell), first_number)
    }

    /// Returns the records and the rejected rows of `input`, with their sequence numbers.
    fn number_rows(&mut self, input: &InputBatch) -> (Records, Option<Message>) {
        let cell = &input.cell;
        let mut records = self.number_batch(cell, &input.records, &self.schema.fields(cell));
        if let Some(origin) = &input.origin {
            origin.apply_to(cell, &mut records);
        }
        let rejected = input
            .rejected
            .as_ref()
            .map(|batch| self.number_batch(cell, batch, &batch.fields));
        (records, rejected.map(Message::Rejected))
    }

    /// Registers a counter for `input`, if it is a counted request.
    fn create_counter(&mut self, input: &InputBatch) -> Option<EpochCounter> {
        let key = input.counted_key.as_ref()?;
        Some(self.request_counters.create_counter(key))
    }

    fn send_input(&mut self, input: &InputBatch) -> Result<(), RunError> {
        let (records, rejected) = self.number_rows(input);
        let mut messages = vec![Message::Records(records)];
        messages.extend(rejected);
        let counter = self.create_counter(input);
        self.engine
            .send_counted_messages(&input.cell, messages, counter)
    }

    /// Returns the record of an earlier request with `key`, if there was one.
    pub async fn find_idempotency_record(
        &self,
        key: &IdempotencyKey,
    ) -> Result<Option<IdempotencyRecord>, RequestError> {
        let message = FindIdempotencyRecord {
            key: key.clone(),
            active_time: self.clock.get_active_time(),
        };
        self.log.address.send(message).await?
    }

    pub fn register_sinks(&self, sinks: BTreeMap<String, OutboxNotifier>) {
        self.coordinator.do_send(RegisterSinks(sinks));
    }
}
