//! The `window` cell: tumbling, sliding and session windows, in event time or arrival time.
//!
//! A batch of records passes through these modules:
//!
//! 1. [`stage`] runs on any worker. It assigns timestamps, encodes keys and pre-aggregates.
//! 2. [`cell`] receives the batches in input order. [`lateness`] finds the records that are late or
//!    too far in the future, and [`batch_cursor`] splits the batch at each late update. With
//!    `late = "next"`, [`late_router`] moves the late records to open windows.
//! 3. [`store`] accumulates the records, in [`panes`] for windows of a fixed size (whose bounds
//!    come from [`assigner`]), in [`anchored`] if the bounds depend on the record, or in
//!    [`sessions`].
//! 4. [`watermarks`] advances event time. A window *fires* when the *firing time*, which is the
//!    watermark minus the `wait` setting, reaches the window's end.
//! 5. [`reader`] merges the panes of the windows that fire, and [`fill`] adds rows for absent keys.
//!    [`carry`] integrates the readings of time-weighted functions.
//! 6. [`fired`] and [`scan`] evaluate the windows, and [`emitter`] sends the results, rejections and
//!    watermarks downstream in a deterministic order.

mod anchored;
mod assigner;
mod batch_cursor;
mod bounds;
mod carry;
mod cell;
mod emitter;
mod fill;
mod fired;
mod key_prefix;
mod late_router;
mod lateness;
mod pane_merger;
mod panes;
mod reader;
mod scan;
mod schedule;
mod segments;
mod sessions;
mod settings;
mod stage;
mod store;
mod watermarks;

pub use settings::WindowSettings;
pub use watermarks::{
    DEFAULT_IDLE_TIMEOUT, TimeDomain, UpstreamProgress, WatermarkProgress, WatermarkTracker,
};
