//! Finds the records that are behind the watermark or too far ahead of the clock.

use weir_core::{RejectReason, RowErrors, Value};

use super::bounds::{MAX_TIME, MIN_TIME};

/// How a record relates to the windows that have fired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lateness {
    /// None of the record's windows has fired.
    OnTime,
    /// A window has fired but is within the allowed lateness (`keep`), so it fires again.
    LateUpdate,
    /// The record is rejected.
    TooLate,
}

/// A row that is more than `wait` behind the earlier rows of its partition. Whether the row is late
/// depends on the end of its window.
#[derive(Clone, Copy)]
pub struct LateCandidate {
    pub row: usize,
    pub event_time: i64,
    /// The windows that end at or before this instant had fired when the row arrived.
    pub firing_time: i64,
}

impl LateCandidate {
    /// Classifies the row by `window_end`, the end of its earliest window. `allowed_lateness` is the
    /// `keep` setting.
    pub fn classify(self, window_end: i64, allowed_lateness: Option<i64>) -> Lateness {
        if window_end > self.firing_time {
            Lateness::OnTime
        } else if allowed_lateness.is_some_and(|keep| window_end + keep > self.firing_time) {
            Lateness::LateUpdate
        } else {
            Lateness::TooLate
        }
    }
}

/// The tolerated distance of a record's time from the watermark and from the clock.
#[derive(Clone, Copy)]
pub struct TimeTolerance {
    /// The `wait` setting: the bound on out-of-orderness. With `None`, windows fire only at the end
    /// of the input, and no record is late.
    pub wait: Option<i64>,
    /// The `max_ahead` setting.
    pub max_ahead: i64,
}

impl TimeTolerance {
    /// Returns the rows of `event_times` that may be late, and adds the rows that are more than
    /// `max_ahead` after `now` to `errors`.
    ///
    /// Each row is tested against the rows before it, starting from `partition_watermark`, so the
    /// result does not depend on batch boundaries. The firing time is at least `min_firing_time`.
    pub fn find_late_candidates(
        &self,
        event_times: &[i64],
        partition_watermark: i64,
        min_firing_time: i64,
        now: i64,
        errors: &mut RowErrors,
    ) -> Vec<LateCandidate> {
        let wait = self.wait.unwrap_or(MAX_TIME);
        let max_event_time = now + self.max_ahead;
        let mut watermark = partition_watermark;
        if min_firing_time > MIN_TIME {
            watermark = watermark.max(min_firing_time + wait);
        }
        let mut candidates = Vec::new();
        for (row, &event_time) in event_times.iter().enumerate() {
            if event_time > max_event_time {
                let message = format!(
                    "the event time {} is too far ahead of the clock time {}; increase \
                     `max_ahead` to accept such records",
                    Value::Time(event_time),
                    Value::Time(now),
                );
                errors.push(row, RejectReason::Future, message);
                continue;
            }
            if event_time + wait < watermark {
                candidates.push(LateCandidate {
                    row,
                    event_time,
                    firing_time: watermark - wait,
                });
            }
            watermark = watermark.max(event_time.min(now));
        }
        candidates
    }

    /// Adds `late_row` to `errors`.
    pub fn reject_late_row(&self, late_row: LateCandidate, errors: &mut RowErrors) {
        let message = format!(
            "the event time {} is late: the record's window had closed, because the watermark had \
             reached {}; increase `wait`, or `idle` on live input, to accept such records",
            Value::Time(late_row.event_time),
            Value::Time(late_row.firing_time + self.wait.unwrap_or(0)),
        );
        errors.push(late_row.row, RejectReason::Late, message);
    }
}
