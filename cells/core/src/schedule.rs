//! The interface of a timer cell.

/// The instants at which a timer fires.
pub trait Schedule: Send + Sync {
    /// Returns the first tick after `instant`, if any. Both are in microseconds since 1970.
    fn next_tick_after(&self, instant: i64) -> Option<i64>;
}
