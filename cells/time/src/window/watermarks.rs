//! Tracks event time in each input partition, and combines it into the cell's watermark.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::time::MINUTE;
use weir_core::{PartitionId, PartitionStatus, Watermark};

use super::bounds::MIN_TIME;

/// The default of the `idle` setting.
pub const DEFAULT_IDLE_TIMEOUT: i64 = MINUTE;

/// The clock that advances the watermark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeDomain {
    /// The timestamps of the records.
    EventTime,
    /// The clock of the system.
    ArrivalTime,
}

/// What has been observed of one partition, or of all partitions. Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Activity {
    /// The maximum event time of any record, capped at the clock time of its arrival.
    max_event_time: i64,
    /// The clock time of the last record or status change.
    last_active_at: i64,
}

impl Activity {
    fn observe_record(&mut self, event_time: i64, now: i64) {
        self.max_event_time = self.max_event_time.max(event_time.min(now));
        self.last_active_at = now;
    }

    fn rewind_to(&mut self, now: i64) {
        self.max_event_time = self.max_event_time.min(now);
        self.last_active_at = now;
    }
}

/// Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PartitionProgress {
    activity: Activity,
    /// Whether the partition is live. Otherwise it is backlogged, and never becomes idle.
    is_live: bool,
}

impl PartitionProgress {
    fn is_idle(&self, idle_timeout: i64, now: i64) -> bool {
        self.is_live && now - self.activity.last_active_at >= idle_timeout
    }
}

/// The checkpointed state of a [`WatermarkTracker`].
#[derive(Serialize, Deserialize)]
pub struct WatermarkProgress {
    /// The partitions that have not ended.
    partitions: BTreeMap<PartitionId, PartitionProgress>,
    /// The activity of all partitions, including those that have ended.
    overall: Activity,
    /// A lower bound of the event time of every partition that is not idle. It decreases only when
    /// the clock is set back.
    watermark: i64,
}

/// The progress of a partition that is the output of another window. Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UpstreamProgress {
    /// The earliest `window_start` that a later row can have.
    next_start: i64,
    /// How far the `time` field of the latest rows was behind their `window_start`, as when a `map`
    /// has shifted the field.
    lag: i64,
    /// Whether rows have arrived since `lag` was measured.
    has_new_rows: bool,
}

impl UpstreamProgress {
    const INITIAL: Self = Self {
        next_start: MIN_TIME,
        lag: 0,
        has_new_rows: true,
    };
}

/// Computes the watermark: the minimum event time of the partitions that are not idle.
pub struct WatermarkTracker {
    time_domain: TimeDomain,
    /// The duration without records after which a live partition is idle.
    idle_timeout: i64,
    /// The state that a checkpoint stores, together with `upstream_windows`.
    pub progress: WatermarkProgress,
    /// The partitions that have reported a [`Watermark`].
    pub upstream_windows: BTreeMap<PartitionId, UpstreamProgress>,
}

impl WatermarkTracker {
    /// Creates a tracker that has observed no partition.
    pub fn new(time_domain: TimeDomain, idle_timeout: i64) -> Self {
        let progress = WatermarkProgress {
            partitions: BTreeMap::new(),
            overall: Activity {
                max_event_time: MIN_TIME,
                last_active_at: 0,
            },
            watermark: MIN_TIME,
        };
        Self {
            time_domain,
            idle_timeout,
            progress,
            upstream_windows: BTreeMap::new(),
        }
    }

    /// Returns the clock that advances the watermark.
    pub fn time_domain(&self) -> TimeDomain {
        self.time_domain
    }

    /// Returns the watermark. Until it first advances, it precedes every event time.
    pub fn watermark(&self) -> i64 {
        self.progress.watermark
    }

    /// Returns the maximum event time of any record, or `MIN_TIME` before the first record.
    pub fn max_event_time(&self) -> i64 {
        self.progress.overall.max_event_time
    }

    /// Returns the event time against which the next record of `partition` is tested for lateness.
    pub fn get_partition_watermark(&self, partition: PartitionId) -> i64 {
        match self.progress.partitions.get(&partition) {
            Some(progress) => progress.activity.max_event_time.max(self.watermark()),
            None => MIN_TIME.max(self.watermark()),
        }
    }

    fn get_or_insert_partition(
        &mut self,
        partition: PartitionId,
        now: i64,
    ) -> &mut PartitionProgress {
        // A partition that was never announced never ends either, so it is inserted as live, which
        // lets it become idle.
        let initial = PartitionProgress {
            activity: Activity {
                max_event_time: MIN_TIME,
                last_active_at: now,
            },
            is_live: true,
        };
        self.progress.partitions.entry(partition).or_insert(initial)
    }

    /// Returns whether any progress was recorded at a time later than `now`, which means that the
    /// clock has been set back.
    pub fn is_ahead_of(&self, now: i64) -> bool {
        self.progress.watermark > now || self.progress.overall.last_active_at > now
    }

    /// Caps every recorded time at `now`. A watermark that is later than `now` is reset to the
    /// maximum event time.
    pub fn rewind_to(&mut self, now: i64) {
        for partition in self.progress.partitions.values_mut() {
            partition.activity.rewind_to(now);
        }
        self.progress.overall.rewind_to(now);
        if self.progress.watermark > now {
            self.progress.watermark = self.max_event_time();
        }
        for upstream in self.upstream_windows.values_mut() {
            *upstream = UpstreamProgress::INITIAL;
        }
    }

    /// Records that `partition` has `status` from the clock time `now` on.
    pub fn set_partition_status(
        &mut self,
        partition: PartitionId,
        status: PartitionStatus,
        now: i64,
    ) {
        // The time for which a partition was backlogged is not idle time, so it must not advance
        // the watermark later.
        if let Some(progress) = self.progress.partitions.get(&partition)
            && !progress.is_live
        {
            let overall = &mut self.progress.overall;
            let backlogged_since = progress.activity.last_active_at.max(overall.last_active_at);
            overall.last_active_at += (now - backlogged_since).max(0);
        }
        if status == PartitionStatus::Ended {
            self.progress.partitions.remove(&partition);
            self.upstream_windows.remove(&partition);
        } else {
            let progress = self.get_or_insert_partition(partition, now);
            progress.activity.last_active_at = now;
            progress.is_live = status == PartitionStatus::Live;
        }
    }

    /// Records how far the results of an upstream window have advanced.
    pub fn set_upstream_watermark(&mut self, watermark: Watermark) {
        let Some(progress) = self.progress.partitions.get(&watermark.partition) else {
            return;
        };
        let max_event_time = progress.activity.max_event_time;
        let upstream = self
            .upstream_windows
            .entry(watermark.partition)
            .or_insert(UpstreamProgress::INITIAL);
        upstream.next_start = watermark.next_start;
        if upstream.has_new_rows && max_event_time > MIN_TIME {
            upstream.lag = (watermark.last_start - max_event_time).max(0);
        }
        upstream.has_new_rows = false;
    }

    /// Returns whether the watermark can advance without a record, because some input is live.
    pub fn has_live_input(&self) -> bool {
        let mut partitions = self.progress.partitions.values();
        !self.upstream_windows.is_empty() || partitions.any(|partition| partition.is_live)
    }

    /// Estimates the event time of the first record. Returns `None` after the first record, and
    /// until every partition is idle or has reported a watermark.
    ///
    /// The estimate fires no window in this cell. It only prevents a cell without input from
    /// blocking a downstream window.
    pub fn estimate_initial_time(&self, now: i64) -> Option<i64> {
        let mut estimate = now;
        for (partition, progress) in &self.progress.partitions {
            if !progress.is_idle(self.idle_timeout, now) {
                estimate = estimate.min(self.upstream_windows.get(partition)?.next_start);
            }
        }
        (self.max_event_time() == MIN_TIME && estimate > MIN_TIME).then_some(estimate)
    }

    /// Records that `partition` has delivered a record. An `event_time` in the future advances the
    /// partition only to `now`.
    pub fn observe_record(&mut self, partition: PartitionId, event_time: i64, now: i64) {
        let progress = self.get_or_insert_partition(partition, now);
        progress.activity.observe_record(event_time, now);
        self.progress.overall.observe_record(event_time, now);
        if let Some(upstream) = self.upstream_windows.get_mut(&partition) {
            upstream.has_new_rows = true;
        }
    }

    /// Advances the watermark to the slowest partition that is not idle, but never past `now`. When
    /// all partitions are idle, the watermark advances at the speed of the clock.
    pub fn advance_watermark(&mut self, now: i64) {
        let candidate = match self.time_domain {
            TimeDomain::ArrivalTime => Some(now),
            TimeDomain::EventTime => self.compute_event_time(now),
        };
        if let Some(candidate) = candidate {
            self.progress.watermark = self.progress.watermark.max(candidate.min(now));
        }
    }

    /// Returns the event time that the input has reached, or `None` if the watermark cannot
    /// advance.
    fn compute_event_time(&self, now: i64) -> Option<i64> {
        let overall = self.progress.overall;
        let has_records = overall.max_event_time > MIN_TIME;
        let mut slowest: Option<i64> = None;
        for (partition, progress) in &self.progress.partitions {
            if progress.is_idle(self.idle_timeout, now) {
                continue;
            }
            let mut event_time = progress.activity.max_event_time;
            // Before the first row there is no window to fire, and that row may have any time. New
            // rows supersede the preceding upstream watermark, and the next one gives their `lag`.
            if let Some(upstream) = self.upstream_windows.get(partition)
                && has_records
                && !upstream.has_new_rows
            {
                event_time = event_time.max(upstream.next_start - upstream.lag);
            }
            // With thousands of input files, this ends the loop at the first file not yet read.
            if event_time <= self.progress.watermark {
                return None;
            }
            slowest = Some(slowest.map_or(event_time, |slowest| slowest.min(event_time)));
        }
        if slowest.is_none() && has_records && !self.progress.partitions.is_empty() {
            return Some(overall.max_event_time + (now - overall.last_active_at));
        }
        slowest
    }
}
