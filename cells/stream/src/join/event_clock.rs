//! The event time of a `stream_join` that has `wait`.
//!
//! One watermark covers the partitions of both sides. The *cutoff* is that watermark minus `wait`:
//! no later record has an earlier time, because it would be rejected.

use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::{CellError, RejectReason, Signal, Value};
use weir_time::{TimeDomain, WatermarkTracker};

use super::stage::JoinBatch;

pub struct EventClock {
    tracker: WatermarkTracker,
    wait: i64,
    /// It does not decrease when a reload increases `wait`, because rows have been freed up to it.
    cutoff: i64,
}

impl EventClock {
    pub fn new(wait: i64, idle_timeout: i64) -> Self {
        let tracker = WatermarkTracker::new(TimeDomain::EventTime, idle_timeout);
        Self {
            cutoff: tracker.watermark() - wait,
            tracker,
            wait,
        }
    }

    pub fn cutoff(&self) -> i64 {
        self.cutoff
    }

    /// Advances the cutoff as far as the partitions allow at the clock time `now`.
    pub fn advance(&mut self, now: i64) {
        self.tracker.advance_watermark(now);
        self.cutoff = self.cutoff.max(self.tracker.watermark() - self.wait);
    }

    /// Recovers from a clock that was ahead and has been set back to `now`, so that current records
    /// are not late.
    pub fn rewind_if_ahead(&mut self, now: i64) {
        if self.tracker.is_ahead_of(now) {
            self.tracker.rewind_to(now);
            self.cutoff = self.cutoff.min(self.tracker.watermark() - self.wait);
        }
    }

    pub fn observe_signal(&mut self, signal: &Signal, now: i64) {
        match *signal {
            Signal::Partition(partition, status) => {
                self.tracker.set_partition_status(partition, status, now);
            }
            Signal::Watermark(watermark) => self.tracker.set_upstream_watermark(watermark),
            _ => {}
        }
    }

    /// Adds the late records of `batch` to its errors, advances past the others, and returns the
    /// cutoff after each record. Neither result depends on batch boundaries.
    pub fn observe_batch(&mut self, batch: &mut JoinBatch, now: i64) -> Vec<i64> {
        let partition = batch.records.origin.partition;
        let initial_cutoff = self.cutoff;
        let partition_watermark = self.tracker.get_partition_watermark(partition);
        let mut partition_cutoff = initial_cutoff.max(partition_watermark - self.wait);
        let mut max_time = None;
        let valid_rows = batch.errors.valid_row_mask(batch.times.len());
        let mut cutoffs = Vec::with_capacity(batch.times.len());
        for (row, (&time, is_valid)) in batch.times.iter().zip(&valid_rows).enumerate() {
            if is_valid && time < partition_cutoff {
                let message = format!(
                    "the event time {} is late: the join accepts times from {} on; increase `wait`, \
                     or `idle` on live input, to accept such records",
                    Value::Time(time),
                    Value::Time(partition_cutoff),
                );
                batch.errors.push(row, RejectReason::Late, message);
            } else if is_valid {
                partition_cutoff = partition_cutoff.max(time.min(now) - self.wait);
                max_time = max_time.max(Some(time));
            }
            cutoffs.push(partition_cutoff);
        }
        if let Some(max_time) = max_time {
            self.tracker.observe_record(partition, max_time, now);
            self.advance(now);
        }
        // The other partitions did not move, so the final cutoff is their limit on each earlier one.
        for cutoff in &mut cutoffs {
            *cutoff = self.cutoff.min(*cutoff);
        }
        cutoffs
    }

    pub fn save_state(
        &self,
        segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        let tracker = &self.tracker;
        writer.replace(
            segment,
            &(self.cutoff, &tracker.progress, &tracker.upstream_windows),
        )
    }

    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        let tracker = &mut self.tracker;
        (self.cutoff, tracker.progress, tracker.upstream_windows) = state::decode(entry)?;
        Ok(())
    }
}
