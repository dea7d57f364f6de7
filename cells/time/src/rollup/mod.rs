//! The `rollup` cell, which aggregates each key in calendar buckets at several granularities, and
//! the `rollup_join` cell, which reads those buckets.
//!
//! [`granularities`] aggregates a batch at each granularity, on any worker. [`state`] merges the
//! result into the buckets in memory. In a daemon, each checkpoint moves those buckets to tables in
//! the store, and [`stored`] merges both sources for a read.

mod cell;
mod granularities;
mod join;
mod settings;
mod state;
mod stored;
mod within;

pub use join::RollupJoinSettings;
pub use settings::RollupSettings;
