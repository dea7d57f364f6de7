//! The compiled form of the settings of a `stream_join`.

use std::sync::Arc;

use weir_core::expr::Expr;
use weir_core::{Rejecter, Side, Sides, Type};

/// The inclusive bounds of the right time minus the left time, in microseconds. Without `between`,
/// both bounds and all times are 0.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub lower: i64,
    pub upper: i64,
}

impl Interval {
    /// Returns the earliest time of a row that matches a row of `side` at `time`.
    #[inline]
    pub fn get_first_match_time(self, side: Side, time: i64) -> i64 {
        match side {
            Side::Left => time + self.lower,
            Side::Right => time - self.upper,
        }
    }

    /// Returns the latest time of a row that matches a row of `side` at `time`.
    #[inline]
    pub fn get_last_match_time(self, side: Side, time: i64) -> i64 {
        match side {
            Side::Left => time + self.upper,
            Side::Right => time - self.lower,
        }
    }

    /// Returns the width of the smallest interval that contains this one and 0.
    pub fn get_span(self) -> i64 {
        self.upper.max(0) - self.lower.min(0)
    }
}

/// The fields of one side that `where` and `select` read, which are the only ones that are stored.
#[derive(Default)]
pub struct StoredFields {
    /// Their indexes in the combined input.
    pub columns: Vec<usize>,
    pub types: Vec<Type>,
}

/// The `time` setting.
pub struct EventTime {
    /// The time of a record of either side.
    pub expression: Expr,
    pub field_names: Sides<String>,
}

pub struct JoinPlan {
    pub cell_name: String,
    /// The key of a record of either side.
    pub keys: Vec<Expr>,
    pub key_types: Arc<[Type]>,
    pub key_names: Sides<Vec<String>>,
    pub event_time: Option<EventTime>,
    pub interval: Interval,
    /// Whether a left row without a match is emitted with nulls.
    pub is_left_join: bool,
    /// In microseconds.
    pub wait: Option<i64>,
    /// In microseconds.
    pub ttl: Option<i64>,
    pub stored_fields: Sides<StoredFields>,
    /// `where`. Like `select`, it reads a *pair*: the stored left fields, then the stored right ones.
    pub condition: Option<Expr>,
    pub select: Vec<Expr>,
    pub input_rejecter: Rejecter,
    pub pair_rejecter: Rejecter,
}
