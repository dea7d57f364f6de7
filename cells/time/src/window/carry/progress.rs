//! Tracks the latest record of a window with `id`. Readings are carried up to its time, and a
//! correction may remove it.

use std::ops::Range;

use weir_aggregate::Query;
use weir_core::{Column, Value};
use weir_state::Keys;

use super::ReadingIntegrator;
use crate::window::bounds::MIN_TIME;
use crate::window::fired::FiredWindows;

pub struct LatestRecord {
    pub time: i64,
    /// The record's key, as one row with any window prefix. It is unknown after a restore.
    pub key: Option<Keys>,
}

impl LatestRecord {
    pub const NONE: Self = Self {
        time: MIN_TIME,
        key: None,
    };

    /// Observes the `rows` of a batch with these `keys` and `timestamps`.
    pub fn observe_rows(&mut self, keys: &Keys, timestamps: &[i64], rows: Range<usize>) {
        let latest_row = rows.max_by_key(|&row| timestamps[row]);
        if let Some(row) = latest_row.filter(|&row| timestamps[row] >= self.time) {
            self.time = timestamps[row];
            self.key = Some(keys.take(&[row as u32]));
        }
    }

    /// Observes the groups of `fired`. The last carried field of `query` must be the event time.
    pub fn observe_groups(&mut self, fired: &mut FiredWindows, query: &Query) {
        let Some(times) = query
            .evaluate_carried_fields(fired.accumulators_mut())
            .pop()
        else {
            return;
        };
        let times = Column::new(&times);
        let get_time = |row| match times.get(row) {
            Value::Time(time) => time,
            _ => MIN_TIME,
        };
        let timestamps: Vec<i64> = (0..fired.row_count()).map(get_time).collect();
        self.observe_rows(fired.keys(), &timestamps, 0..timestamps.len());
    }
}

impl ReadingIntegrator {
    /// Returns whether a correction of [`Self::latest_record`] can change how far readings are carried.
    pub fn depends_on_latest_record(&self) -> bool {
        self.latest_record.time > self.max_event_time
    }
}
