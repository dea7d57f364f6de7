//! The cells that aggregate over time: `window`, `rollup`, `rollup_join` and `period`, and the
//! `timer` cell that sends commands on a schedule.
//!
//! All instants in this crate are microseconds since 1970-01-01 UTC, and all durations of type
//! `i64` are microseconds.

mod buckets;
mod event_time;
mod period;
mod rollup;
#[cfg(test)]
mod tests;
mod timer;
mod window;

pub use period::{Bookmark, PeriodError, PeriodRow, PeriodSettings, Periods};
use weir_core::{Contract, Kind, MessageType, Registry};
pub use window::{
    DEFAULT_IDLE_TIMEOUT, TimeDomain, UpstreamProgress, WatermarkProgress, WatermarkTracker,
};

/// The contract of a cell that emits its results as time advances, and accepts no commands.
const TIME_TRIGGERED: Contract = Contract {
    receives: &[MessageType::Record],
    ..Contract::AGGREGATE
};

/// Adds the cell types `window`, `rollup`, `rollup_join`, `period` and `timer` to `registry`.
pub fn register(registry: &mut Registry) {
    registry
        .add(
            "window",
            Kind::of::<window::WindowSettings>(Contract::AGGREGATE),
        )
        .add(
            "rollup",
            Kind::of::<rollup::RollupSettings>(Contract::AGGREGATE),
        )
        .add(
            "rollup_join",
            Kind::of::<rollup::RollupJoinSettings>(Contract::TRANSFORM),
        )
        .add("period", Kind::of::<PeriodSettings>(TIME_TRIGGERED))
        .add("timer", Kind::of::<timer::TimerSettings>(timer::CONTRACT));
}
