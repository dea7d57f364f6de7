//! The ordered half of a window: it accumulates batches, advances the watermark and fires windows.

mod commands;
mod corrections;
mod readings;
mod state;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use weir_core::state::{SegmentId, StateStorage};
use weir_core::{
    Cell, CellError, CellState, Context, Input, Output, RowErrors, SequenceNumber, Signal,
};

use self::commands::PendingClose;
pub use self::corrections::Corrections;
use self::readings::DueWindows;
use super::batch_cursor::BatchCursor;
use super::bounds::{MAX_TIME, MIN_TIME};
use super::carry::{ReadingIntegrator, WindowSource};
use super::emitter::{FiringMode, WindowEmitter};
use super::fired::{FiredWindows, WindowResults};
use super::late_router::LateRouter;
use super::lateness::{LateCandidate, Lateness, TimeTolerance};
use super::scan::WindowEvaluator;
use super::stage::{StagedBatch, StagedRecords, WindowBatch, WindowStage};
use super::store::WindowStore;
use super::watermarks::{TimeDomain, WatermarkTracker};

/// `handle_input` only validates a batch. `poll_output` then alternates between firing windows and
/// accumulating the batch's next chunk, so that a large output respects backpressure.
pub struct WindowCell {
    stage: Arc<WindowStage>,
    store: WindowStore,
    watermarks: WatermarkTracker,
    tolerance: TimeTolerance,
    evaluator: WindowEvaluator,
    emitter: WindowEmitter,
    /// The batch that is being accumulated.
    cursor: Option<BatchCursor>,
    /// The number of rows that have been passed to the store, which orders rows by arrival.
    arrived_row_count: u64,
    /// A lower bound of the firing time: its value at the last restore, or the end of the last
    /// window at the end of the input. It keeps the windows that have fired closed, even if `wait`
    /// is increased or an input file grows.
    min_firing_time: i64,
    has_input_ended: bool,
    /// Whether the epoch is ending, so that a watermark must follow the windows that fire.
    is_watermark_due: bool,
    pending_close: Option<PendingClose>,
    /// The number of commands that have been applied.
    command_count: u64,
    /// Whether a store keeps the rows of each command, as in a daemon.
    archives_commands: bool,
    /// Present with `late = "next"`.
    pub late_router: Option<LateRouter>,
    /// Present if the query has a time-weighted function.
    pub integrator: Option<ReadingIntegrator>,
    /// Present if the window has an `id`.
    pub corrections: Option<Corrections>,
    /// The restored segments that a reload has made unused, and that the next checkpoint deletes.
    obsolete_segments: BTreeSet<SegmentId>,
}

impl WindowCell {
    pub fn new(
        stage: Arc<WindowStage>,
        store: WindowStore,
        watermarks: WatermarkTracker,
        tolerance: TimeTolerance,
        emitter: WindowEmitter,
        archives_commands: bool,
    ) -> Self {
        Self {
            evaluator: WindowEvaluator::new(stage.query().clone(), StateStorage::default(), None),
            stage,
            store,
            watermarks,
            tolerance,
            emitter,
            cursor: None,
            arrived_row_count: 0,
            min_firing_time: MIN_TIME,
            has_input_ended: false,
            is_watermark_due: false,
            pending_close: None,
            command_count: 0,
            archives_commands,
            late_router: None,
            integrator: None,
            corrections: None,
            obsolete_segments: BTreeSet::new(),
        }
    }

    /// Returns the instant at or before which a window must end in order to fire.
    fn get_firing_time(&self) -> i64 {
        if self.has_input_ended {
            return MAX_TIME;
        }
        let watermark = self.watermarks.watermark();
        match self.tolerance.wait {
            Some(wait) if watermark > MIN_TIME => self.min_firing_time.max(watermark - wait),
            _ => MIN_TIME,
        }
    }

    fn find_late_candidates(
        &self,
        batch: &WindowBatch,
        now: i64,
        errors: &mut RowErrors,
    ) -> Vec<LateCandidate> {
        let partition = batch.records.origin.partition;
        self.tolerance.find_late_candidates(
            batch.timestamps(),
            self.watermarks.get_partition_watermark(partition),
            self.min_firing_time,
            now,
            errors,
        )
    }

    /// Rejects the records of `staged` that are too late or too far in the future, and positions
    /// the cursor at the first remaining record.
    fn begin_batch(
        &mut self,
        staged: StagedBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.initialize_integrator(context.workers)?;
        if let Some(corrections) = &mut self.corrections {
            corrections.batch = staged.encoded;
        }
        let mut batch_output = staged.stage_output;
        let mut batch = match staged.records {
            StagedRecords::Timestamped(batch) => *batch,
            StagedRecords::WithoutTimestamps(records) => {
                self.stage
                    .create_batch(records, context.now, &mut batch_output)?
            }
        };
        let rejecter = &self.stage.query().rejecter;
        let mut errors = RowErrors::default();
        let mut candidates = self.find_late_candidates(&batch, context.now, &mut errors);
        if self.late_router.is_none() {
            for late_row in self
                .store
                .select_candidates(&batch, &candidates, Lateness::TooLate)
            {
                self.tolerance.reject_late_row(late_row, &mut errors);
            }
        }
        if !errors.is_empty() {
            let valid_records = rejecter.remove_failed_rows(
                &batch.records,
                batch.records.clone(),
                std::mem::take(&mut errors),
                &mut batch_output,
            )?;
            batch = self
                .stage
                .create_batch(valid_records, context.now, &mut batch_output)?;
            candidates = self.find_late_candidates(&batch, context.now, &mut errors);
        }
        let firing_time = self.get_firing_time();
        if let Some(router) = &mut self.late_router {
            router.remove_expired_groups(firing_time);
            router.move_late_rows(&mut batch, &candidates);
        }
        if let Some(integrator) = &mut self.integrator {
            integrator.insert_open_windows(&batch.keyed_rows.keys);
        }

        let arrival_offset = self.arrived_row_count;
        self.arrived_row_count += batch.records.row_count as u64;
        let mut absorbed_count = batch.records.row_count;
        let mut late_update_rows = VecDeque::new();
        match &mut self.store {
            // The lateness of a record depends on the sessions of the records before it, so the
            // whole batch is accumulated now.
            WindowStore::Sessions(sessions) => {
                let late_rows = sessions.accumulate_batch(
                    &batch,
                    &candidates,
                    arrival_offset,
                    context.workers,
                )?;
                self.stage.set_sharded(sessions.is_sharded());
                absorbed_count -= late_rows.len();
                for late_row in late_rows {
                    self.tolerance.reject_late_row(late_row, &mut errors);
                }
                rejecter.reject_rows(&batch.records, errors, &mut batch_output);
            }
            store if self.emitter.firing_mode() == FiringMode::WithLateUpdates => {
                let updates = store.select_candidates(&batch, &candidates, Lateness::LateUpdate);
                late_update_rows.extend(updates.iter().map(|update| update.row));
            }
            _ => {}
        }
        context.output.counts += batch_output.counts;
        context.output.counts.absorbed += absorbed_count as u64;
        self.emitter.buffer_rejections(batch_output.messages);
        self.cursor = Some(BatchCursor::new(batch, arrival_offset, late_update_rows));
        Ok(())
    }

    /// Accumulates the next chunk of the current batch and advances the watermark past the chunk.
    /// Returns whether there was a chunk.
    fn process_next_chunk(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        self.limit_next_chunk(context.now);
        self.limit_chunk_at_overlap(context.now);
        let Some(cursor) = &mut self.cursor else {
            return Ok(false);
        };
        let Some(chunk) = cursor.next_chunk() else {
            self.apply_last_removals(context)?;
            self.cursor = None;
            self.emitter
                .flush_rejections(SequenceNumber::END, context.output);
            return Ok(false);
        };
        let batch = &mut cursor.batch;
        let timestamps = &batch.timestamps()[chunk.rows.clone()];
        let max_timestamp = timestamps.iter().copied().max().unwrap_or(MIN_TIME);
        self.watermarks
            .observe_record(batch.records.origin.partition, max_timestamp, context.now);
        self.watermarks.advance_watermark(context.now);
        match &mut self.integrator {
            Some(integrator) if self.corrections.is_some() => {
                let keys = &batch.keyed_rows.keys;
                integrator
                    .latest_record
                    .observe_rows(keys, batch.timestamps(), chunk.rows.clone());
            }
            Some(integrator) => integrator.observe_event_time(max_timestamp),
            None => {}
        }

        let Some(buckets) = self.store.buckets_mut() else {
            return Ok(true);
        };
        let first_row = chunk.rows.start;
        batch.accumulate_rows(
            chunk.rows.clone(),
            buckets,
            cursor.arrival_offset,
            context.workers,
        )?;
        self.stage.set_sharded(buckets.is_sharded());
        if chunk.is_late_update
            && let Some(batches) = self
                .store
                .scan_late_update(batch, first_row, context.workers)?
        {
            let mut scan = self.evaluator.start_scan(batches, None);
            loop {
                let batches = scan.poll_results(context.workers)?;
                if batches.is_empty() {
                    break;
                }
                for results in batches {
                    self.emit_results(results, context.output);
                }
            }
        }
        self.retain_chunk(chunk.rows, context)?;
        Ok(true)
    }

    /// Fires, evaluates and emits some of the windows that are due. Returns whether there were any.
    fn emit_due_windows(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        if let Some(results) = self.evaluator.poll_sorted_rows()? {
            self.emit_results(results, context.output);
            return Ok(true);
        }
        let firing_time = self.get_firing_time();
        self.initialize_integrator(context.workers)?;
        self.refresh_due_windows(firing_time, context.workers)?;
        let query = self.stage.query();
        let mut source = DueWindows {
            store: &mut self.store,
            firing_time,
        };
        let mut batches = match &mut self.integrator {
            Some(integrator) => {
                integrator.observe_event_time(match self.corrections {
                    // The record that has advanced the watermark may yet be removed.
                    Some(_) if self.has_input_ended => MIN_TIME,
                    Some(_) => firing_time,
                    None => self.watermarks.watermark(),
                });
                integrator.poll_windows(&mut source, firing_time, context.workers)?
            }
            None => source.read_batches(context.workers)?,
        };
        if batches.is_empty() {
            return Ok(false);
        }
        if self.has_input_ended {
            let window_ends = batches.iter().filter_map(FiredWindows::last_window_end);
            self.min_firing_time = window_ends.fold(self.min_firing_time, i64::max);
        }
        let batch_results = match self.store.filler_mut() {
            Some(filler) => {
                let mut evaluated = batches.remove(0).evaluate_select(query)?;
                filler.fill_results(&mut evaluated.evaluation)?;
                vec![evaluated.into_results(query, None)?]
            }
            None => self.evaluator.evaluate_batches(batches, context.workers)?,
        };
        for results in batch_results {
            self.emit_results(results, context.output);
        }
        Ok(true)
    }

    fn emit_results(&mut self, results: WindowResults, output: &mut Output) {
        let triggers = match (&mut self.cursor, self.tolerance.wait) {
            (Some(cursor), Some(wait)) => Some(cursor.search_triggers(wait)),
            _ => None,
        };
        self.emitter.emit_results(results, triggers, output);
    }

    /// Reports downstream how far the results have advanced, so that a downstream window can fire
    /// without further rows. Bounded input needs no watermark, because its end fires every window.
    fn emit_watermark(&mut self, context: &mut Context<'_>) {
        let Some(wait) = self.tolerance.wait else {
            return;
        };
        if self.has_input_ended || !self.watermarks.has_live_input() {
            return;
        }
        let mut firing_time = self.get_firing_time();
        let is_estimate = firing_time == MIN_TIME;
        if is_estimate && let Some(time) = self.watermarks.estimate_initial_time(context.now) {
            firing_time = time - wait;
        }
        let next_start = match &mut self.store {
            _ if firing_time == MIN_TIME => MIN_TIME,
            WindowStore::Panes(panes) => panes.get_earliest_open_start(firing_time),
            WindowStore::Anchored(anchored) => anchored.get_earliest_open_start(firing_time),
            WindowStore::Sessions(sessions) if is_estimate => firing_time - sessions.gap(),
            WindowStore::Sessions(sessions) => {
                sessions.get_earliest_open_start(firing_time, context.now)
            }
        };
        self.emitter.emit_watermark(next_start, context.output);
    }

    /// Recovers from a clock that was ahead and has been set back to `now`: rewinds event time, so
    /// that current records are not late.
    ///
    /// A window that fired with records stays closed. The exception is the window that contains
    /// `now`, if it uses arrival time or if records have had times later than `now`: that window
    /// reopens, and is emitted a second time.
    fn rewind_if_ahead(&mut self, now: i64) {
        if !self.watermarks.is_ahead_of(now) {
            return;
        }
        let was_watermark_ahead = self.watermarks.watermark() > now;
        let firing_time = self.get_firing_time();
        let max_event_time = self.watermarks.max_event_time();
        self.watermarks.rewind_to(now);
        self.emitter.rewind_to(now);
        if !was_watermark_ahead {
            return;
        }
        let is_event_time_reliable =
            self.watermarks.time_domain() == TimeDomain::EventTime && max_event_time <= now;
        self.min_firing_time = match &mut self.store {
            WindowStore::Panes(panes) => panes
                .reopen_windows(is_event_time_reliable.then_some(max_event_time), now)
                .min(firing_time),
            WindowStore::Anchored(anchored) => anchored
                .reopen_windows(is_event_time_reliable.then_some(max_event_time), now)
                .min(firing_time),
            WindowStore::Sessions(_) => MIN_TIME,
        };
        if let Some(integrator) = &mut self.integrator {
            integrator.rewind_to(self.min_firing_time, now);
        }
    }
}

impl Cell for WindowCell {
    type Batch = StagedBatch;

    fn handle_input(
        &mut self,
        input: Input<StagedBatch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.rewind_if_ahead(context.now);
        match input {
            Input::Data(batch) => self.begin_batch(batch, context)?,
            Input::Signal(Signal::Partition(partition, status)) => {
                self.watermarks
                    .set_partition_status(partition, status, context.now);
            }
            Input::Signal(Signal::Watermark(watermark)) => {
                self.watermarks.set_upstream_watermark(watermark);
            }
            Input::Signal(_) => {}
            Input::Control(command) => self.close_windows(command, context)?,
        }
        Ok(())
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.rewind_if_ahead(context.now);
        self.watermarks.advance_watermark(context.now);
        self.is_watermark_due = true;
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        if !self.has_input_ended {
            self.finalize_event_times(None, context.workers)?;
            self.min_firing_time = self.min_firing_time.max(self.get_firing_time());
        }
        self.has_input_ended = true;
        Ok(())
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        if self.emit_closed_windows(context)? || self.emit_due_windows(context)? {
            return Ok(true);
        }
        if self.is_watermark_due {
            self.is_watermark_due = false;
            self.emit_watermark(context);
        }
        self.process_next_chunk(context)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}
